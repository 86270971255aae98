//! Applying an imported price map to the catalogue.

use std::collections::{BTreeMap, BTreeSet};

use super::names::without_date;
use super::price_map::{IMPORTED_AT, PriceMapEntry, Skip};
use super::{Capability, LongContext, Model, PriceMap, Prices, Rate, Retirement, Zone};
use crate::facts::Route;
use crate::types::{Name, Time, is_pattern};
use crate::vendors::ProviderKind;

const FEATURES: [(&str, Capability); 4] = [
    ("supports_function_calling", Capability::Tools),
    ("supports_vision", Capability::Vision),
    ("supports_response_schema", Capability::JsonSchema),
    ("supports_reasoning", Capability::Reasoning),
];

impl PriceMap {
    /// Applies every entry to `models`. Returns each key with the name of the model that it priced, or why it was
    /// skipped. `providers` are the configured ones, with their kinds.
    pub fn apply(
        &self,
        models: &mut BTreeMap<Name, Model>,
        providers: &BTreeMap<Name, ProviderKind>,
        now: Time,
    ) -> Vec<(&Name, Result<Name, Skip>)> {
        let vendors = models.values().map(|model| model.provider.clone()).collect();
        let mut import = Import { models, providers, vendors, now };
        self.0.iter().map(|(key, json)| (key, import.entry(key, json.get()))).collect()
    }
}

struct Import<'a> {
    models: &'a mut BTreeMap<Name, Model>,
    providers: &'a BTreeMap<Name, ProviderKind>,
    /// The providers whose models are known by their bare names. Other providers' models keep a prefix, as in
    /// `azure/gpt-4o`.
    vendors: BTreeSet<Name>,
    /// The import time to assume for an entry that doesn't record one.
    now: Time,
}

impl Import<'_> {
    fn entry(&mut self, key: &str, json: &str) -> Result<Name, Skip> {
        let entry: PriceMapEntry = serde_json::from_str(json).or(Err(Skip::NotAModel))?;
        if entry.has("alias_of") {
            return Err(Skip::Alias);
        }
        let blank = self.blank_model(key, &entry)?;
        if key.contains("-search-") || key.contains("deep-research") {
            return Err(Skip::AlwaysSearches);
        }
        let mode = entry.keyword("mode")?.unwrap_or_else(|| "chat".into());
        let routes = routes_of(&mode).ok_or(Skip::OtherRoute)?;
        let given = entry.prices(&mode)?;
        let main_rates =
            [given.input, given.output, given.characters, given.per_second, given.per_image, given.per_search_unit];
        let dearest = main_rates.into_iter().flatten().max().ok_or(Skip::NoPrice)?;
        if dearest == Rate::default() && mode != "moderation" && blank.provider != ProviderKind::Ollama.as_str() {
            return Err(Skip::Free);
        }

        let undated = without_date(&blank.name).and_then(|name| self.models.get(name));
        let is_same_price = |model: &Model| (model.prices.input, model.prices.output) == (given.input, given.output);
        // A zone's snapshot is sent upstream by its own name, and a fine-tune's id names its snapshot's entry.
        let keeps_its_name = Zone::split(key).is_some() || key.starts_with("ft:");
        let mut model = match (self.models.get(&blank.name), undated) {
            (Some(known), _) if known.provider != blank.provider => return Err(Skip::NameTaken),
            (Some(known), _) => known.clone(),
            // A snapshot at its base model's price gets no entry, so plans and ladders go on treating it as that model.
            (None, Some(model)) if is_same_price(model) && !keeps_its_name => {
                return Err(Skip::Snapshot);
            }
            (None, Some(model)) if model.provider == blank.provider => {
                let (prices, price_changes) = Default::default();
                Model { name: blank.name, upstream_name: blank.upstream_name, prices, price_changes, ..model.clone() }
            }
            (None, _) => Model { routes: routes.to_vec(), ..blank },
        };
        reprice(&mut model, given, &entry, &mode, entry.get(IMPORTED_AT)?.unwrap_or(self.now))?;
        describe(&mut model, &entry)?;
        let name = model.name.clone();
        self.models.insert(name.clone(), model);
        Ok(name)
    }

    fn blank_model(&self, key: &str, entry: &PriceMapEntry) -> Result<Model, Skip> {
        let provider = entry.keyword("litellm_provider")?.ok_or(Skip::NotAModel)?;
        let configured = self.providers.keys().find(|name| name.eq_ignore_ascii_case(&provider));
        let provider = configured.cloned().unwrap_or(provider);
        let kind = self.providers.get(&provider).copied().or_else(|| ProviderKind::named(&provider));
        let kind = kind.ok_or(Skip::OtherProvider)?;
        // The map lists these clouds' models under other ids, for each region, and for APIs that aren't served.
        if matches!(kind.as_str(), "bedrock" | "vertex") {
            return Err(Skip::Cloud);
        }
        let zonal = Zone::split(key).map(|(_, model)| model).filter(|_| provider.eq_ignore_ascii_case("azure"));
        let own_name = zonal.or_else(|| key.strip_prefix(provider.as_str())?.strip_prefix('/')).unwrap_or(key);
        // Keys such as `low/1024-x-1024/gpt-image-1` price one variant of a model, and aren't models.
        let is_a_variant =
            matches!(provider.as_str(), "openai" | "azure") && own_name.contains('/') || own_name.contains("-x-");
        // Only the config may price a pattern, which would let in models that nobody listed.
        if is_a_variant || own_name.is_empty() || own_name.contains(char::is_control) || is_pattern(key) {
            return Err(Skip::NotAModel);
        }
        let name = if self.vendors.contains(&provider) && zonal.is_none() { own_name } else { key };
        Ok(Model { upstream_name: own_name.into(), ..Model::of_kind(name.into(), provider, kind) })
    }
}

fn routes_of(mode: &str) -> Option<&'static [Route]> {
    Some(match mode {
        "chat" => &[Route::Chat],
        "responses" => &[Route::Responses],
        "completion" => &[Route::Completions],
        "embedding" => &[Route::Embeddings],
        "image_generation" => &[Route::Images, Route::ImageEdits],
        "audio_speech" => &[Route::Speech],
        "audio_transcription" => &[Route::Transcriptions, Route::Translations],
        "moderation" => &[Route::Moderations],
        "rerank" => &[Route::Rerank],
        _ => return None,
    })
}

/// Replaces the prices that were in force at the time of the import. Changes announced for later still apply.
fn reprice(
    model: &mut Model,
    mut given: Prices,
    entry: &PriceMapEntry,
    mode: &str,
    imported_at: Time,
) -> Result<(), Skip> {
    model.prices = model.prices_at(imported_at).clone();
    model.price_changes.retain(|(from, _)| *from > imported_at);
    // The map can't say "200,000 or more", which the catalogue writes as above 199,999. So the known threshold is kept.
    if let Some((long, known)) = given.long_context.zip(model.prices.long_context)
        && known.above + 1 == long.above
    {
        given.long_context = Some(LongContext { above: known.above, ..long });
    }
    model.prices.overlay(&given);
    for change in entry.get::<Vec<PriceMapEntry>>("scheduled_pricing")?.unwrap_or_default() {
        let from: Time = change.get("effective_at")?.ok_or_else(|| Skip::BadField("effective_at".into()))?;
        let mut prices = model.prices_at(from).clone();
        prices.overlay(&change.prices(mode)?);
        model.price_changes.insert(model.price_changes.partition_point(|(other, _)| *other <= from), (from, prices));
    }
    Ok(())
}

fn describe(model: &mut Model, entry: &PriceMapEntry) -> Result<(), Skip> {
    model.max_input_tokens = entry.limit("max_input_tokens")?.or(model.max_input_tokens);
    model.max_output_tokens = entry.limit("max_output_tokens")?.or(model.max_output_tokens);
    for (flag, feature) in FEATURES {
        if entry.get(flag)? == Some(true) && !model.can(feature) {
            model.features.push(feature);
        }
    }
    let endpoints: Vec<Name> = entry.get("supported_endpoints")?.unwrap_or_default();
    if model.routes == [Route::Chat] && model.provider == "openai" && endpoints.contains(&"/v1/responses".into()) {
        model.routes.push(Route::Responses);
    }
    if let Some(on) = entry.get("deprecation_date")? {
        let prefix = format!("{}/", model.provider);
        let successor = entry.get::<Name>("successor_model")?.map(|name| match name.strip_prefix(&prefix) {
            Some(own_name) if !model.name.starts_with(&prefix) => own_name.into(),
            _ => name,
        });
        model.retirement = Some(Retirement { on, successor });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pricing::bundled_models;

    /// Imports these keys, all at one price. Gives each one's name and upstream name, or why it was skipped.
    fn import(provider: &str, keys: &[&str]) -> Vec<String> {
        let entry =
            format!(r#"{{"litellm_provider":"{provider}","input_cost_per_token":1e-6,"output_cost_per_token":2e-6}}"#);
        let entries: Vec<_> = keys.iter().map(|key| format!("{key:?}: {entry}")).collect();
        let map: PriceMap = serde_json::from_str(&format!("{{{}}}", entries.join(","))).unwrap();
        let mut models = bundled_models();
        let outcomes: BTreeMap<_, _> = map.apply(&mut models, &BTreeMap::new(), Time::EPOCH).into_iter().collect();
        let shown = |key: &&str| match &outcomes[&Name::from(*key)] {
            Ok(name) => format!("{name} as {}", models[name].upstream_name),
            Err(skip) => skip.to_string(),
        };
        keys.iter().map(shown).collect()
    }

    #[test]
    fn azures_zones_are_models_and_its_sizes_are_not() {
        let zonal = ["azure/eu/gpt-4o", "azure/eu/gpt-4o-2024-08-06", "azure/global-standard/o3", "azure/us-gov/o3"];
        let expected = zonal.map(|key| format!("{key} as {}", key.rsplit('/').next().unwrap()));
        assert_eq!(import("azure", &zonal), expected);
        let variants =
            ["azure/hd/1024-x-1024/dall-e-3", "azure/eu/low/1024-x-1024/gpt-image-1", "azure/eu/", "azure/low/a"];
        assert_eq!(import("azure", &variants), ["not a model"; 4]);
    }

    #[test]
    fn a_fine_tune_keeps_its_name_and_a_pattern_is_no_model() {
        let keys = ["ft:gpt-4o-mini", "ft:gpt-4o-mini-2024-07-18"];
        assert_eq!(import("openai", &keys), keys.map(|key| format!("{key} as {key}")));
        assert_eq!(import("openai", &["gpt-*", "*"]), ["not a model"; 2]);
    }

    #[test]
    fn the_other_clouds_entries_are_skipped() {
        for provider in ["bedrock", "bedrock_converse", "vertex", "vertex_ai", "vertex_ai-anthropic_models"] {
            let outcome = import(provider, &["anthropic.claude-v9"]).remove(0);
            assert!([Skip::Cloud, Skip::OtherProvider].iter().any(|skip| skip.to_string() == outcome), "{outcome}");
        }
    }
}
