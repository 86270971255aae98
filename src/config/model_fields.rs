//! Laying the prices, bounds and swap rules of an entry over a model.

use super::model_entry::ModelEntry;
use super::provider::read_holds;
use super::value::{Environment, Value};
use crate::policy::PolicyError as Fault;
use crate::pricing::{Capability, ImageTokens, LongContext, Model, OffPeak, Per, Prices, Rate};
use crate::types::Money;

/// Sets the fields that the entry has, and keeps the rest.
pub(super) fn override_fields(model: &mut Model, entry: &ModelEntry, environment: Environment) -> Result<(), Fault> {
    override_prices(model, entry, environment)?;
    override_limits(model, entry, environment)?;
    override_swap_rules(model, entry, environment)
}

/// Whether the entry says what the model's main use costs, and doesn't only adjust a list price.
pub(super) fn has_own_rates(entry: &ModelEntry) -> bool {
    [&entry.input, &entry.output, &entry.characters].iter().any(|rate| rate.is_some())
        || entry.per_second.is_some()
        || entry.per_image.is_some()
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
        per_search_unit: each(&entry.per_search_unit)?,
        web_search: each(&entry.web_search)?,
        file_search: each(&entry.file_search)?,
        long_context: long_context.transpose()?,
        off_peak: off_peak.transpose()?,
        service_tiers: tiers.collect::<Result<_, Fault>>()?,
    };
    for prices in model.price_changes.iter_mut().map(|(_, prices)| prices).chain([&mut model.prices]) {
        prices.overlay(&given);
    }
    model.holds = read_holds(&entry.holds, environment)?.or(model.holds);
    Ok(())
}

fn override_limits(model: &mut Model, entry: &ModelEntry, environment: Environment) -> Result<(), Fault> {
    model.max_input_tokens = environment.above_zero(&entry.max_input_tokens)?.or(model.max_input_tokens);
    model.max_output_tokens = environment.above_zero(&entry.max_output_tokens)?.or(model.max_output_tokens);
    model.output_floor = environment.above_zero(&entry.min_output_tokens)?.or(model.output_floor);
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
    model.states_routes |= entry.routes.is_some();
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

pub(super) fn contradiction(model: &Model, entry: &ModelEntry) -> Option<&'static str> {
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
    } else {
        None
    }
}
