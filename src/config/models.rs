//! The catalogue: the bundled models, with imported prices and then the config's entries laid over them.

use std::collections::BTreeMap;

use super::model_entry::ModelEntry;
use super::provider::{ProviderMap, kinds_of, read_holds};
use super::setting::Setting;
use super::value::{Environment, Located, Value};
use crate::policy::{PolicyError as Fault, unknown_name};
use crate::pricing::{
    Capability, Catalogue, ImageTokens, LongContext, Model, OffPeak, Per, PriceMap, Prices, Rate, bundled_models,
};
use crate::types::{Money, Name, Time};
use crate::vendors::ProviderKind;

pub(super) fn read_catalogue(
    entries: &BTreeMap<String, Located<ModelEntry>>,
    imported: &PriceMap,
    providers: &ProviderMap,
    environment: Environment,
) -> Result<Catalogue, Fault> {
    let mut models = bundled_models();
    imported.apply(&mut models, &kinds_of(providers), Time::EPOCH);
    let names: Vec<Name> = models.keys().cloned().chain(entries.keys().map(Name::from)).collect();
    let mut with_own_models = Vec::new();
    for (name, entry) in entries {
        let mut model = starting_point(name, entry, &models, providers, environment)?;
        if entry.value.provider.is_some() {
            with_own_models.push(model.provider.clone());
        }
        override_prices(&mut model, &entry.value, environment)?;
        override_limits(&mut model, &entry.value, environment)?;
        override_swap_rules(&mut model, &entry.value, environment)?;
        let fallbacks = known_models(&entry.value.fallbacks, || names.iter().map(Name::as_str), environment)?;
        model.fallbacks = fallbacks.unwrap_or_default();
        if let Some(contradiction) = contradiction(&model, &entry.value) {
            return Err(entry.fault(format!("model `{name}` {contradiction}")));
        }
        models.insert(model.name.clone(), model);
    }
    for kind in ProviderKind::ALL {
        if let Some(provider) = stand_in_for_vendor(kind, providers, &with_own_models) {
            let vendors = models.values_mut().filter(|model| model.provider == kind.as_str());
            vendors.for_each(|model| model.provider = provider.clone());
        }
    }
    for model in models.values_mut() {
        if let Some(provider) = providers.get(&model.provider) {
            model.paid = provider.paid;
            model.charges_as_reported = provider.quirks.kind.facts().reports_charge;
            model.holds = model.holds.or(provider.holds);
        }
    }
    Ok(Catalogue::new(models.into_values(), |provider| providers.contains_key(provider)))
}

/// Reads a list of model names, each of which must be one of `names`.
pub(super) fn known_models<'a, Names: Iterator<Item = &'a str>>(
    list: &Option<Vec<Value<Name>>>,
    names: impl Fn() -> Names,
    environment: Environment,
) -> Result<Option<Vec<Name>>, Fault> {
    let read = |value| {
        let model: Name = environment.read(value)?;
        if names().any(|name| name == model) { Ok(model) } else { Err(value.unknown("model", names())) }
    };
    list.as_ref().map(|list| list.iter().map(read).collect()).transpose()
}

/// Finds the provider to serve a vendor's bundled models when none has the vendor's name: the only one of that kind. A
/// provider at another address with models of its own doesn't qualify, since it may not charge list prices.
fn stand_in_for_vendor<'a>(
    kind: ProviderKind,
    providers: &'a ProviderMap,
    with_own_models: &[Name],
) -> Option<&'a Name> {
    if providers.contains_key(kind.as_str()) {
        return None;
    }
    let mut candidates = providers.values().filter(|provider| {
        provider.quirks.kind == kind && (provider.is_at_its_vendor() || !with_own_models.contains(&provider.name))
    });
    candidates.next().filter(|_| candidates.next().is_none()).map(|provider| &provider.name)
}

/// The bundled model of this name, or a new one, on the provider that the entry names.
fn starting_point(
    name: &str,
    entry: &Located<ModelEntry>,
    models: &BTreeMap<Name, Model>,
    providers: &ProviderMap,
    environment: Environment,
) -> Result<Model, Fault> {
    let name = Name::parse(name).map_err(|message| entry.fault(message))?;
    let bundled = models.get(&name).cloned();
    let Some(named) = &entry.value.provider else {
        let unknown = || unknown_name("bundled model", &name, models.keys());
        return bundled.ok_or_else(|| entry.fault(format!("{} A model of your own needs a `provider`", unknown())));
    };
    let provider = environment.read(named)?;
    // With no provider configured, naming a vendor is not a mistake: only its key variable is missing.
    let kind = providers.get(&provider).map(|provider| provider.quirks.kind).or_else(|| {
        ProviderKind::named(&provider).filter(|kind| kind.facts().key_variable.is_some() && providers.is_empty())
    });
    let kind = kind.ok_or_else(|| named.unknown("provider", providers.keys()))?;
    Ok(match bundled {
        Some(mut bundled) => {
            // Another host of the model doesn't have its vendor's off-peak rates.
            bundled.prices.off_peak.take_if(|_| kind.as_str() != bundled.provider && provider != bundled.provider);
            Model { provider, ..bundled }
        }
        None => Model::of_kind(name, provider, kind),
    })
}

fn override_prices(model: &mut Model, entry: &ModelEntry, environment: Environment) -> Result<(), Fault> {
    let long_context = entry.long_context.as_ref().map(|long| {
        let (input, output) = (environment.read(&long.input)?, environment.read(&long.output)?);
        Ok::<_, Fault>(LongContext { above: environment.read(&long.above)?, input, output })
    });
    let off_peak = entry.off_peak.as_ref().map(|off_peak| {
        Ok::<_, Fault>(OffPeak {
            input: environment.optional(&off_peak.input)?,
            cached_input: environment.optional(&off_peak.cached_input)?,
            output: environment.optional(&off_peak.output)?,
            hours: off_peak.hours.iter().map(|hours| environment.read(hours)).collect::<Result<_, _>>()?,
        })
    });
    let each = |price: &Option<Value<Money>>| {
        Ok::<_, Fault>(environment.optional(price)?.map(|price| Rate::listed(price, Per::One)))
    };
    let tiers = entry.service_tiers.iter().flatten().map(|(tier, factor)| Ok((tier.into(), environment.read(factor)?)));
    let given = Prices {
        input: environment.optional(&entry.input)?,
        cached_input: environment.optional(&entry.cached_input)?,
        cache_write: environment.optional(&entry.cache_write)?,
        output: environment.optional(&entry.output)?,
        flex_cached_input: environment.optional(&entry.flex_cached_input)?,
        audio_input: environment.optional(&entry.audio_input)?,
        audio_output: environment.optional(&entry.audio_output)?,
        image_input: environment.optional(&entry.image_input)?,
        cached_audio_input: environment.optional(&entry.cached_audio_input)?,
        cached_image_input: environment.optional(&entry.cached_image_input)?,
        characters: environment.optional(&entry.characters)?,
        per_second: each(&entry.per_second)?,
        per_image: each(&entry.per_image)?,
        web_search: each(&entry.web_search)?,
        file_search: each(&entry.file_search)?,
        long_context: long_context.transpose()?,
        off_peak: off_peak.transpose()?,
        service_tiers: tiers.collect::<Result<_, Fault>>()?,
    };
    for prices in model.price_changes.iter_mut().map(|(_, prices)| prices).chain([&mut model.prices]) {
        prices.overlay(&given);
    }
    model.holds = read_holds(&entry.holds, environment)?;
    Ok(())
}

fn override_limits(model: &mut Model, entry: &ModelEntry, environment: Environment) -> Result<(), Fault> {
    replace(&mut model.upstream_name, environment.optional(&entry.upstream_name)?);
    model.max_input_tokens = environment.above_zero(&entry.max_input_tokens)?.or(model.max_input_tokens);
    model.max_output_tokens = environment.above_zero(&entry.max_output_tokens)?.or(model.max_output_tokens);
    model.output_floor = environment.above_zero(&entry.min_output_tokens)?;
    model.tokenizer = environment.optional(&entry.tokenizer)?.or(model.tokenizer);
    replace(&mut model.overhead_tokens, environment.optional(&entry.overhead_tokens)?);
    replace(&mut model.cap_covers_reasoning, environment.optional(&entry.cap_covers_reasoning)?);
    if let Some(image) = &entry.image_tokens {
        let (low, high) = (environment.read(&image.low)?, environment.read(&image.high)?);
        model.image_tokens = ImageTokens { low, high, auto: environment.read(&image.auto)? };
    }
    Ok(())
}

fn override_swap_rules(model: &mut Model, entry: &ModelEntry, environment: Environment) -> Result<(), Fault> {
    replace(&mut model.features, environment.list(entry.features.as_ref())?);
    replace(&mut model.routes, environment.list(entry.routes.as_ref())?);
    replace(&mut model.efforts, environment.filled_list(&entry.efforts)?.map(Some));
    replace(&mut model.refuses, environment.list(entry.refuses.as_ref())?.map(Some));
    model.default_effort = environment.optional(&entry.default_effort)?.or(model.default_effort);
    Ok(())
}

fn replace<T>(field: &mut T, given: Option<T>) {
    if let Some(given) = given {
        *field = given;
    }
}

fn contradiction(model: &Model, entry: &ModelEntry) -> Option<&'static str> {
    let default_effort_refused =
        model.efforts.as_ref().zip(model.default_effort).is_some_and(|(efforts, effort)| !efforts.contains(&effort));
    let prices = &model.prices;
    let is_dearer_off_peak = prices.off_peak.as_ref().filter(|_| entry.off_peak.is_some()).is_some_and(|off_peak| {
        off_peak.input > prices.input
            || off_peak.output > prices.output
            || off_peak.cached_input > prices.cached_input.or(prices.input)
    });
    if is_dearer_off_peak {
        Some("has an `off_peak` rate above its usual one")
    } else if model.output_floor.zip(model.max_output_tokens).is_some_and(|(least, most)| least > most) {
        Some("has a `min_output_tokens` above its `max_output_tokens`")
    } else if (entry.efforts.is_some() || entry.default_effort.is_some()) && !model.can(Capability::Reasoning) {
        Some("has efforts, so needs `reasoning` in its `features`")
    } else if default_effort_refused {
        Some("has a `default_effort` that is not in its `efforts`")
    } else if model.fallbacks.contains(&model.name) {
        Some("can't be its own fallback")
    } else {
        None
    }
}
