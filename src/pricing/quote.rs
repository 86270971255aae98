//! The most that a call to a model can cost.

use super::{Model, Prices, Rate};
use crate::facts::{CallFacts, Feature, Route};
use crate::types::{Money, Time, Usage};

/// The most tokens that any known model uses for a second of audio, as input or as a transcript.
const MAX_TOKENS_PER_SECOND: u64 = 32;
/// The tier of a call that names none.
pub(super) const UNNAMED_TIER: &str = "auto";

/// Why a call's worst case can't be priced. Each variant holds a sentence to show to the caller.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unpriced {
    #[error("{0}")]
    NoPrice(String),
    #[error("{0}")]
    Unbounded(String),
}

/// The most that a call can cost, as a function of the output that it is allowed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quote {
    /// The cost that doesn't depend on the cap.
    fixed_picodollars: u128,
    /// The part of `fixed_picodollars` that is for input tokens.
    input_picodollars: u128,
    output: Rate,
}

impl Quote {
    /// The cost with this much output, which is the cap times the number of answers.
    pub fn total(&self, output_tokens: u64) -> Money {
        Money::from_picodollars(self.fixed_picodollars.saturating_add(self.output.times(output_tokens)))
    }

    /// The quote without its input tokens, for a call whose input is known and priced separately.
    pub fn without_input(self) -> Self {
        self.less(self.input_picodollars)
    }

    fn less(self, of_input: u128) -> Self {
        let (fixed_picodollars, input_picodollars) = (self.fixed_picodollars, self.input_picodollars);
        Self {
            fixed_picodollars: fixed_picodollars.saturating_sub(of_input),
            input_picodollars: input_picodollars.saturating_sub(of_input),
            ..self
        }
    }

    /// How many output tokens `room` can pay for. `None` if even the input doesn't fit, and `u64::MAX` if output is
    /// free. A free call fits even an overdrawn budget.
    pub fn output_tokens_within(&self, room: Money) -> Option<u64> {
        let left = picodollars(room).checked_sub(self.fixed_picodollars)?;
        let tokens = left.checked_div(self.output.picodollars.into());
        Some(tokens.and_then(|tokens| tokens.try_into().ok()).unwrap_or(u64::MAX))
    }
}

impl Model {
    /// The quote for a cache hit: `quote`, less the saving when `cached` input tokens are read from the provider's
    /// cache.
    pub fn expected_quote(&self, facts: &CallFacts, quote: Quote, input_bound: u64, cached: u64, at: Time) -> Quote {
        if cached == 0 {
            return quote;
        }
        let cached = cached.min(input_bound);
        let at_dearest = quote.input_picodollars / u128::from(input_bound.max(1)) * u128::from(cached);
        // The cached rate is taken at the largest input, since a long context raises the price of cache reads too.
        let all_read = Usage { input_tokens: input_bound, cached_input_tokens: input_bound, ..Usage::default() };
        let as_read =
            picodollars(self.cost(facts, &all_read, at)).div_ceil(input_bound.max(1).into()) * u128::from(cached);
        quote.less(at_dearest.saturating_sub(as_read))
    }

    /// The call's worst case, with its input at the highest rate that could apply.
    pub fn quote(&self, facts: &CallFacts, input_bound: u64, at: Time) -> Result<Quote, Unpriced> {
        let prices = self.prices_at(at);
        let no_price = |what: &str| Unpriced::NoPrice(format!("Model `{}` has no price for {what}.", self.name));
        if let Some(what) = missing_rate(prices, facts) {
            return Err(no_price(what));
        }
        let tier = prices.tier(asked_tier(facts)).ok_or_else(|| no_price("the service tier asked for"))?;
        let tier =
            if self.is_sliced(facts) { prices.batch_factor(pinned_region(facts, asked_tier(facts))) } else { tier };
        let (input, output) = prices.dearest_rates(input_bound, facts.features);
        let tokens = input.times(input_bound).saturating_add(output.times(self.uncapped_output(facts)));
        let listed = tier.of(tokens).saturating_add(prices.of_units(&facts.units));
        Ok(Quote {
            fixed_picodollars: self.paid.of(listed).saturating_add(picodollars(self.configured_hold(facts)?)),
            input_picodollars: self.paid.of(tier.of(input.times(input_bound))),
            output: if facts.route.takes_cap() { output.by(tier).by(self.paid) } else { Rate::default() },
        })
    }

    /// The most output tokens that a call can be billed beyond those that a cap bounds.
    pub fn uncapped_output(&self, facts: &CallFacts) -> u64 {
        match facts.route {
            _ if self.prices.output.is_none() => 0,
            Route::Transcriptions | Route::Translations => {
                self.audio_tokens(facts) + self.max_output_tokens.unwrap_or(0)
            }
            Route::Images | Route::ImageEdits => {
                self.max_output_tokens.unwrap_or(facts.tokens_an_image).saturating_mul(facts.n)
            }
            _ => facts.predicted_tokens.saturating_mul(facts.n),
        }
    }

    /// A bound on the tokens of the call's inline audio, for a model that counts it in tokens.
    pub(super) fn audio_tokens(&self, facts: &CallFacts) -> u64 {
        self.prices.audio_input.map_or(0, |_| facts.units.audio_ms.div_ceil(1000) * MAX_TOKENS_PER_SECOND)
    }

    fn configured_hold(&self, facts: &CallFacts) -> Result<Money, Unpriced> {
        let required = |hold: Option<Money>, name: &str, why: &str| {
            let advice = format!("To allow it, give model `{}` a `holds.{name}` in the gateway's config", self.name);
            hold.ok_or_else(|| Unpriced::Unbounded(format!("{why}, so nothing bounds its cost. {advice}.")))
        };
        let mut hold = Money::ZERO;
        if facts.features.has(Feature::ServerTools) {
            hold += required(self.holds.server_tools, "server_tools", "This call has the provider run a tool")?;
        }
        if !self.cap_covers_reasoning && self.reasons(facts.effort) {
            hold += required(self.holds.reasoning, "reasoning", "No output cap limits this call's reasoning")?;
        }
        Ok(hold)
    }
}

pub(super) fn picodollars(money: Money) -> u128 {
    u128::from(money.nanodollars().max(0).unsigned_abs()) * 1000
}

pub(super) fn asked_tier(facts: &CallFacts) -> &str {
    facts.service_tier.as_deref().unwrap_or(UNNAMED_TIER)
}

/// The region in a Messages call's tier, such as the `us` of `fast_us`. It is empty if there is none.
pub(super) fn pinned_region<'a>(facts: &CallFacts, tier: &'a str) -> &'a str {
    if facts.route == Route::Messages { tier.trim_start_matches("fast").trim_start_matches('_') } else { "" }
}

fn missing_rate(prices: &Prices, facts: &CallFacts) -> Option<&'static str> {
    let lacks = |rate: Option<Rate>, what| rate.is_none().then_some(what);
    let needs = |feature, rate, what| lacks(rate, what).filter(|_| facts.features.has(feature));
    match facts.route {
        // A text model's rates say nothing of what an image costs, so an image rate is required.
        Route::Images | Route::ImageEdits => {
            lacks(prices.per_image.or(prices.image_input.and(prices.output)), "images")
        }
        Route::Speech => lacks(prices.characters, "speech"),
        Route::Transcriptions | Route::Translations => {
            lacks(prices.per_second.or(prices.audio_input.and(prices.output)), "transcription")
        }
        Route::Rerank => lacks(prices.input.or(prices.per_search_unit), "reranking"),
        route => lacks(prices.input, "input")
            .or(lacks(prices.output, "output").filter(|_| route.takes_cap()))
            .or(needs(Feature::Audio, prices.audio_input, "audio input"))
            .or(needs(Feature::AudioOutput, prices.audio_output, "audio output")),
    }
}
