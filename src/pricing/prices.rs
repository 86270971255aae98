//! A model's list prices, and the arithmetic on them.

use std::collections::BTreeMap;

use super::{Factor, OffPeak, Per, Rate};
use crate::facts::{Feature, Features};
use crate::types::{Name, Time, Units, Usage};

/// A write to the long-lived prompt cache costs this many times plain input.
const LONG_CACHE_WRITE_FACTOR: u64 = 2;
/// The names that providers use for the standard tier, which has the list prices.
const STANDARD_TIERS: [&str; 5] = ["auto", "default", "standard", "standard_only", "on_demand"];
/// The tier of a line in a vendor's batch, whatever its request or its reply says.
pub(super) const BATCH_TIER: &str = "batch";

/// Once a call's input is over `above` tokens, every token of the call takes these rates.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LongContext {
    pub above: u64,
    pub input: Rate,
    pub output: Rate,
}

/// One of the things that a model may have a rate for.
pub struct Dimension {
    /// The rate's name in the config.
    pub name: &'static str,
    pub per: Per,
    pub rate: fn(&Prices) -> Option<Rate>,
    pub slot: fn(&mut Prices) -> &mut Option<Rate>,
}

macro_rules! prices {
    ($($rate:ident: $per:ident),+ $(,)?) => {
        /// A model's rates as listed. The rates of cached and image input default to `input`.
        #[derive(Clone, Debug, Default, PartialEq, Eq)]
        pub struct Prices {
            $(pub $rate: Option<Rate>,)+
            pub long_context: Option<LongContext>,
            pub off_peak: Option<OffPeak>,
            /// What each tier multiplies the token rates by.
            pub service_tiers: BTreeMap<Name, Factor>,
        }

        impl Prices {
            pub const DIMENSIONS: &[Dimension] = &[$(Dimension {
                name: stringify!($rate),
                per: Per::$per,
                rate: |prices| prices.$rate,
                slot: |prices| &mut prices.$rate,
            }),+];
        }
    };
}

prices! {
    input: Million,
    cached_input: Million,
    cache_write: Million,
    output: Million,
    flex_cached_input: Million,
    audio_input: Million,
    cached_audio_input: Million,
    audio_output: Million,
    image_input: Million,
    cached_image_input: Million,
    characters: Million,
    per_second: One,
    per_image: One,
    per_search_unit: One,
    web_search: One,
    file_search: One,
}

/// The token rates in force for one size of input, with every default filled in.
struct TokenRates {
    input: Rate,
    cached_input: Rate,
    cache_write: Rate,
    long_cache_write: Rate,
    audio_input: Rate,
    image_input: Rate,
    cached_audio_input: Rate,
    cached_image_input: Rate,
    output: Rate,
    audio_output: Rate,
}

impl Prices {
    /// Takes every price that `given` has, and keeps the rest. If the list prices change, the old off-peak rates are
    /// dropped.
    pub fn overlay(&mut self, given: &Self) {
        let is_kept = given.input.or(self.input) == self.input && given.output.or(self.output) == self.output;
        self.off_peak = given.off_peak.clone().or(self.off_peak.take().filter(|_| is_kept));
        for dimension in Self::DIMENSIONS {
            *(dimension.slot)(self) = (dimension.rate)(given).or((dimension.rate)(self));
        }
        self.long_context = given.long_context.or(self.long_context);
        self.service_tiers.extend(given.service_tiers.clone());
    }

    /// Multiplies every rate but the fees of tools.
    pub fn raise(&mut self, factor: Factor) {
        for dimension in Self::DIMENSIONS.iter().filter(|dimension| !dimension.name.ends_with("_search")) {
            *(dimension.slot)(self) = (dimension.rate)(self).map(|rate| rate.by(factor));
        }
        if let Some(long) = &mut self.long_context {
            (long.input, long.output) = (long.input.by(factor), long.output.by(factor));
        }
    }

    /// The off-peak prices, if they apply at that time. No rate is above its list price, so a hold at list prices
    /// bounds a call at any hour.
    pub(super) fn off_peak_at(&self, at: Time) -> Option<Self> {
        let off_peak = self.off_peak.as_ref().filter(|off_peak| off_peak.applies_at(at))?;
        let lower = |listed: Option<Rate>, rate: Option<Rate>| listed.min(rate.or(listed));
        let input = lower(self.input, off_peak.input);
        let cached_input = lower(self.cached_input.or(input), off_peak.cached_input);
        Some(Self { input, cached_input, output: lower(self.output, off_peak.output), ..self.clone() })
    }

    /// The multiplier of a service tier, or `None` if the tier has no price.
    pub(super) fn tier(&self, name: &str) -> Option<Factor> {
        let listed = |name: &str| self.service_tiers.get(name).copied();
        match name {
            _ if STANDARD_TIERS.contains(&name) => listed(name).or(Some(Factor::ONE)),
            // OpenAI has two names for one tier.
            "fast" => listed(name).or_else(|| listed("priority")),
            // The multipliers of a speed and a region are combined, as in `fast_us`.
            _ => listed(name).or_else(|| {
                let (speed, region) = name.split_once('_')?;
                listed(speed)?.and(listed(region)?)
            }),
        }
    }

    /// What a vendor's batch multiplies the token rates by. A pinned region's premium comes on top.
    pub(super) fn batch_factor(&self, region: &str) -> Factor {
        let batch = self.tier(BATCH_TIER).unwrap_or(Factor::HALF);
        self.tier(region).and_then(|region| batch.and(region)).unwrap_or(batch)
    }

    /// The multiplier of the tier that served a call. A tier with no price costs what the most expensive one does.
    pub(super) fn served_factor(&self, tier: &str) -> Factor {
        self.tier(tier).unwrap_or_else(|| self.service_tiers.values().copied().fold(Factor::ONE, Factor::max))
    }

    fn rates_for(&self, input_tokens: u64) -> TokenRates {
        let listed_input = self.input.unwrap_or_default();
        let long = self.long_context.filter(|long| input_tokens > long.above);
        let input = long.map_or(listed_input, |long| long.input);
        let output = long.map_or(self.output.unwrap_or_default(), |long| long.output);
        let scale = |rate: Rate| if long.is_some() { rate.scaled(listed_input, input) } else { rate };
        let cache_write = self.cache_write.map(scale);
        let multiplied = Rate { picodollars: input.picodollars.saturating_mul(LONG_CACHE_WRITE_FACTOR) };
        TokenRates {
            input,
            cached_input: self.cached_input.map_or(input, scale),
            cache_write: cache_write.unwrap_or(input),
            // A model that doesn't charge for cache writes doesn't charge for long ones either.
            long_cache_write: cache_write.map_or(input, |rate| rate.max(multiplied)),
            audio_input: self.audio_input.map_or(input, scale),
            image_input: self.image_input.map_or(input, scale),
            cached_audio_input: self.cached_audio_input.or(self.audio_input).map_or(input, scale),
            cached_image_input: self.cached_image_input.or(self.image_input).map_or(input, scale),
            output,
            audio_output: self.audio_output.unwrap_or(output),
        }
    }

    /// The most that one token of input, and one of output, can cost in a call with these features.
    pub(super) fn dearest_rates(&self, input_bound: u64, features: Features) -> (Rate, Rate) {
        let dearest = |rates: TokenRates| {
            let reachable = |feature, rate| if features.has(feature) { rate } else { Rate::default() };
            let (audio, image) =
                (rates.audio_input.max(rates.cached_audio_input), rates.image_input.max(rates.cached_image_input));
            let input = (rates.input.max(rates.cached_input).max(rates.cache_write))
                .max(reachable(Feature::LongCache, rates.long_cache_write))
                .max(reachable(Feature::Audio, audio).max(reachable(Feature::Files, audio)))
                .max(reachable(Feature::Vision, image).max(reachable(Feature::Files, image)));
            (input, rates.output.max(reachable(Feature::AudioOutput, rates.audio_output)))
        };
        // The real input may fall on either side of the long-context threshold.
        let (short, full) = (dearest(self.rates_for(0)), dearest(self.rates_for(input_bound)));
        (short.0.max(full.0), short.1.max(full.1))
    }

    /// The cost of a call's tokens, in picodollars, on a tier that multiplies the rates by `factor`.
    pub(super) fn of_tokens(&self, usage: &Usage, tier: &str, factor: Factor) -> u128 {
        let rates = self.rates_for(usage.input_tokens);
        // If the reported parts add up to more than the whole input, they are cut to fit, keeping the most expensive.
        let mut plain = usage.input_tokens;
        let mut take = |part: u64| {
            let part = part.min(plain);
            plain -= part;
            part
        };
        // Audio and images with no rate of their own are treated as text, so they may be the cached part.
        let audio = take(self.audio_input.map_or(0, |_| usage.units.audio_input_tokens));
        let image = take(self.image_input.map_or(0, |_| usage.units.image_input_tokens));
        let written = take(usage.cache_write_tokens);
        let said_audio = usage.units.cached_audio_tokens.min(audio).min(usage.cached_input_tokens);
        let said_image = usage.units.cached_image_tokens.min(image).min(usage.cached_input_tokens - said_audio);
        let cached = take(usage.cached_input_tokens - said_audio - said_image);
        // Unless the reply says otherwise, the cached part is text first. Only what is left over is images, and then
        // audio.
        let left = usage.cached_input_tokens - said_audio - said_image - cached;
        let cached_image = (said_image + left).min(image);
        let cached_audio = (said_audio + said_image + left - cached_image).min(audio);
        let written_long = usage.long_cache_write_tokens.min(written);
        let spoken = usage.units.audio_output_tokens.min(usage.output_tokens);
        let flex_rate = self.flex_cached_input.filter(|_| tier == "flex");
        let cached_media =
            (rates.cached_audio_input.times(cached_audio)).saturating_add(rates.cached_image_input.times(cached_image));
        // A flex rate for cached text changes the cached rates of audio and images in the same proportion.
        let on_flex = flex_rate.map(|rate| {
            let change = self.cached_input.and_then(|usual| Factor::between(usual, rate)).unwrap_or(factor);
            let text = rate.scaled(self.input.unwrap_or_default(), rates.input).times(cached);
            text.saturating_add(change.min(Factor::ONE).of(cached_media))
        });
        let parts = [
            rates.input.times(plain),
            rates.audio_input.times(audio - cached_audio),
            rates.image_input.times(image - cached_image),
            on_flex.map_or(rates.cached_input.times(cached).saturating_add(cached_media), |_| 0),
            rates.cache_write.times(written - written_long),
            rates.long_cache_write.times(written_long),
            rates.output.times(usage.output_tokens - spoken),
            rates.audio_output.times(spoken),
        ];
        factor.of(parts.into_iter().fold(0, u128::saturating_add)).saturating_add(on_flex.unwrap_or(0))
    }

    /// The cost of everything that isn't counted in tokens, in picodollars.
    pub(super) fn of_units(&self, units: &Units) -> u128 {
        let cost = |rate: Option<Rate>, count| rate.map_or(0, |rate| rate.times(count));
        let parts = [
            cost(self.characters, units.characters),
            self.per_second.map_or(0, |rate| rate.times(units.audio_ms).div_ceil(1000)),
            cost(self.per_image, units.images),
            cost(self.per_search_unit, units.search_units),
            cost(self.web_search, units.web_searches),
            cost(self.file_search, units.file_searches),
        ];
        parts.into_iter().fold(0, u128::saturating_add)
    }
}
