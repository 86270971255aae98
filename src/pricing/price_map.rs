//! LiteLLM's price map: a JSON object of entries by model name, with rates in dollars for one token.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Factor, Hours, LongContext, OffPeak, Prices, Rate};
use crate::types::{Name, Time};

const PICODOLLARS_PER_DOLLAR: u64 = 1_000_000_000_000;
/// The highest price accepted for one token, far above any real one. A rate written per million tokens by mistake is
/// usually over it.
const MAX_DOLLARS_PER_TOKEN: Decimal = Decimal::from_parts(1, 0, 0, false, 2);
const MAX_DOLLARS_PER_UNIT: Decimal = Decimal::ONE_HUNDRED;
const INPUT: &str = "input_cost_per_token";
const CACHED: &str = "cache_read_input_token_cost";
const OUTPUT: &str = "output_cost_per_token";
const OFF_PEAK: &str = "off_peak_pricing";
/// The field that we add to a saved entry, with the time of its import.
pub(super) const IMPORTED_AT: &str = "spendgate_imported_at";

/// A price map. Its entries are kept as JSON text, so that no float rounds a price.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct PriceMap(pub(super) BTreeMap<Name, Box<RawValue>>);

#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct PriceMapEntry(BTreeMap<String, Box<RawValue>>);

impl PriceMap {
    pub fn remove(&mut self, key: &str) {
        self.0.remove(key);
    }

    /// Copies the entries with these keys from `other`, replacing any that were here, and stamps them with `now`.
    pub fn adopt<'a>(
        &mut self,
        other: &Self,
        keys: impl Iterator<Item = &'a Name>,
        now: Time,
    ) -> serde_json::Result<()> {
        for (key, json) in keys.filter_map(|key| other.0.get_key_value(key)) {
            let mut entry: PriceMapEntry = serde_json::from_str(json.get())?;
            entry.0.insert(IMPORTED_AT.to_owned(), serde_json::value::to_raw_value(&now)?);
            self.0.insert(key.clone(), serde_json::value::to_raw_value(&entry)?);
        }
        Ok(())
    }

    /// Gives each entry that is the same in `older` its time of import there. Returns whether the maps still differ.
    pub fn keep_import_times(&mut self, older: &Self) -> bool {
        let content = |json: &RawValue| {
            let mut entry: PriceMapEntry = serde_json::from_str(json.get()).ok()?;
            entry.0.remove(IMPORTED_AT);
            serde_json::to_string(&entry).ok()
        };
        let mut differs = self.0.len() != older.0.len();
        for (key, json) in &mut self.0 {
            match older.0.get(key).filter(|old| content(old) == content(json)) {
                Some(old) => json.clone_from(old),
                None => differs = true,
            }
        }
        differs
    }
}

impl PriceMapEntry {
    /// Reads a field. One that is null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, field: &str) -> Result<Option<T>, Skip> {
        let json = self.0.get(field).map_or("null", |json| json.get());
        serde_json::from_str(json).map_err(|_| Skip::BadField(field.into()))
    }

    /// Reads a field as a word, trimmed and in lower case.
    pub fn keyword(&self, field: &str) -> Result<Option<Name>, Skip> {
        Ok(self.get::<Name>(field)?.map(|word| word.trim().to_lowercase().into()))
    }

    pub fn has(&self, field: &str) -> bool {
        self.0.contains_key(field)
    }

    fn number(&self, field: &str) -> Result<Option<Decimal>, Skip> {
        let Some(json) = self.get::<Box<RawValue>>(field)? else { return Ok(None) };
        let number = Decimal::from_scientific(json.get()).or_else(|_| json.get().parse());
        number.ok().filter(|number| *number >= Decimal::ZERO).map(Some).ok_or_else(|| Skip::BadField(field.into()))
    }

    /// Reads a limit on tokens. Zero counts as absent. Whole numbers are sometimes written as `512.0`.
    pub fn limit(&self, field: &str) -> Result<Option<u64>, Skip> {
        Ok(self.number(field)?.and_then(|number| number.try_into().ok()).filter(|&limit| limit > 0))
    }

    fn rate_up_to(&self, field: &str, most: Decimal) -> Result<Option<Rate>, Skip> {
        let Some(dollars) = self.number(field)? else { return Ok(None) };
        // Round to the nearest, since the map was written from floats: 3e-7 may appear as 3.0000000000000004e-7.
        let picodollars = (dollars <= most).then(|| (dollars * Decimal::from(PICODOLLARS_PER_DOLLAR)).round());
        let picodollars = picodollars.and_then(|number| u64::try_from(number).ok());
        let picodollars = picodollars.ok_or_else(|| Skip::BadField(field.into()))?;
        Ok(Some(Rate { picodollars: picodollars.max((!dollars.is_zero()).into()) }))
    }

    fn token_rate(&self, field: &str) -> Result<Option<Rate>, Skip> {
        self.rate_up_to(field, MAX_DOLLARS_PER_TOKEN)
    }

    fn unit_rate(&self, field: &str) -> Result<Option<Rate>, Skip> {
        self.rate_up_to(field, MAX_DOLLARS_PER_UNIT)
    }

    /// Reads the entry's prices. It may list one price in several units, so only those that suit its mode are read.
    pub fn prices(&self, mode: &str) -> Result<Prices, Skip> {
        let text = Prices {
            input: self.token_rate(INPUT)?,
            cached_input: self.token_rate(CACHED)?,
            // A zero here means that a cache write costs the same as plain input.
            cache_write: self.token_rate("cache_creation_input_token_cost")?.filter(|&rate| rate > Rate::default()),
            output: self.token_rate(OUTPUT)?.max(self.token_rate("output_cost_per_reasoning_token")?),
            audio_input: self.token_rate("input_cost_per_audio_token")?,
            audio_output: self.token_rate("output_cost_per_audio_token")?,
            image_input: self.token_rate("input_cost_per_image_token")?,
            cached_audio_input: self.token_rate("cache_read_input_audio_token_cost")?,
            cached_image_input: self.token_rate("cache_read_input_image_token_cost")?,
            ..Prices::default()
        };
        let none = Prices::default();
        Ok(match mode {
            "audio_speech" => Prices { characters: self.token_rate("input_cost_per_character")?, ..none },
            "rerank" => {
                // The unit that a reranker is not billed in is listed at zero.
                let per_search_unit = self.unit_rate("input_cost_per_query")?.filter(|&rate| rate > Rate::default());
                let input = text.input.filter(|&rate| rate > Rate::default() || per_search_unit.is_none());
                Prices { input, per_search_unit, ..none }
            }
            "audio_transcription" if text.audio_input.is_some() => text,
            "audio_transcription" => Prices { per_second: self.unit_rate("input_cost_per_second")?, ..none },
            "image_generation" => match self.token_rate("output_cost_per_image_token")? {
                Some(output) => Prices { output: Some(output), image_input: text.image_input.or(text.input), ..text },
                None => {
                    // Some list a price for each size, as in `output_cost_per_image_2K`.
                    let mut sizes = self.0.keys().filter(|field| field.starts_with("output_cost_per_image"));
                    let dearer = |dearest: Option<Rate>, size: &String| Ok(dearest.max(self.unit_rate(size)?));
                    let per_image = sizes.try_fold(self.unit_rate("input_cost_per_image")?, dearer)?;
                    Prices { per_image, ..none }
                }
            },
            _ => Prices {
                flex_cached_input: self.flex_cached_input()?,
                long_context: self.long_context()?,
                off_peak: self.off_peak()?,
                service_tiers: self.service_tiers()?,
                web_search: self.web_search()?,
                ..text
            },
        })
    }

    fn long_context(&self) -> Result<Option<LongContext>, Skip> {
        let thousands = |field: &String| {
            field.strip_prefix(INPUT)?.strip_prefix("_above_")?.strip_suffix("k_tokens")?.parse::<u32>().ok()
        };
        let thresholds: Vec<u32> = self.0.keys().filter_map(thousands).collect();
        if thresholds.len() > 1 || self.has("tiered_pricing") {
            return Err(Skip::SeveralThresholds);
        }
        let Some(&thousands) = thresholds.first() else { return Ok(None) };
        let rate = |base| Ok(self.token_rate(&format!("{base}_above_{thousands}k_tokens"))?.or(self.token_rate(base)?));
        let rates = rate(INPUT)?.zip(rate(OUTPUT)?);
        Ok(rates.map(|(input, output)| LongContext { above: u64::from(thousands) * 1000, input, output }))
    }

    /// Reads the off-peak rates. Their hours are in `windows`, each for some weekdays, or beside the rates, for every
    /// day.
    fn off_peak(&self) -> Result<Option<OffPeak>, Skip> {
        let Some(rates) = self.get::<Self>(OFF_PEAK)? else { return Ok(None) };
        let (windows, mut hours) = (rates.get::<Vec<Self>>("windows")?.unwrap_or_default(), Vec::new());
        for window in windows.iter().chain([&rates]) {
            let one = |_| window.get::<String>("hours_utc").map(|times| times.map(|times| vec![times]));
            let weekdays = window.get::<Vec<usize>>("weekdays")?.unwrap_or_else(|| (1..=7).collect());
            for times in window.get::<Vec<String>>("hours_utc").or_else(one)?.unwrap_or_default() {
                let on = |&weekday: &usize| times.parse::<Hours>().ok()?.on_weekday(weekday);
                hours.extend(
                    weekdays
                        .iter()
                        .map(on)
                        .collect::<Option<Vec<_>>>()
                        .ok_or_else(|| Skip::BadField(OFF_PEAK.into()))?,
                );
            }
        }
        let (input, cached_input, output) =
            (rates.token_rate(INPUT)?, rates.token_rate(CACHED)?, rates.token_rate(OUTPUT)?);
        Ok(Some(OffPeak { input, cached_input, output, hours: Hours::joined(hours) }))
    }

    fn service_tiers(&self) -> Result<BTreeMap<Name, Factor>, Skip> {
        let mut tiers = BTreeMap::new();
        for tier in ["flex", "priority", "ultrafast"] {
            let factor = |base| {
                let rates = self.token_rate(base)?.zip(self.token_rate(&format!("{base}_{tier}"))?);
                Ok(rates.and_then(|(standard, on_tier)| Factor::between(standard, on_tier)))
            };
            tiers.extend(factor(INPUT)?.max(factor(OUTPUT)?).map(|factor| (tier.into(), factor)));
        }
        if let Some(Self(others)) = self.get("provider_specific_entry")? {
            for (tier, json) in others.iter().filter(|(tier, _)| matches!(tier.as_str(), "fast" | "us")) {
                tiers.insert(tier.into(), json.get().parse().map_err(|_| Skip::BadField(tier.into()))?);
            }
        }
        Ok(tiers)
    }

    /// The rate of cached input on the `flex` tier, if it differs from what the tier's multiplier gives.
    fn flex_cached_input(&self) -> Result<Option<Rate>, Skip> {
        let usual =
            self.token_rate(CACHED)?.zip(self.service_tiers()?.remove("flex")).map(|(rate, flex)| rate.by(flex));
        Ok(self.token_rate(&format!("{CACHED}_flex"))?.filter(|&rate| Some(rate) != usual))
    }

    fn web_search(&self) -> Result<Option<Rate>, Skip> {
        let Some(by_size) = self.get::<Self>("search_context_cost_per_query")? else { return Ok(None) };
        by_size.0.keys().try_fold(None, |dearest, size| Ok(dearest.max(by_size.unit_rate(size)?)))
    }
}

/// Why an entry of a price map changes nothing.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Skip {
    #[error("not a model")]
    NotAModel,
    #[error("another name for a model")]
    Alias,
    #[error("a snapshot that costs what its model does")]
    Snapshot,
    #[error("its provider is neither a known kind nor in the config")]
    OtherProvider,
    #[error("Bedrock and Vertex take the prices of their models' vendors")]
    Cloud,
    #[error("another provider has a model of that name")]
    NameTaken,
    #[error("its route is not served")]
    OtherRoute,
    #[error("it searches unasked, which nothing bounds")]
    AlwaysSearches,
    #[error("no price in a unit that its route is metered in")]
    NoPrice,
    #[error("listed at $0, which often means unknown")]
    Free,
    #[error("more than one long-context threshold")]
    SeveralThresholds,
    #[error("`{0}` is not a valid value")]
    BadField(Name),
}
