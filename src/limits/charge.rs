//! What a call is charged, and what it leaves at risk, by how it ended. `docs/guarantee.md` has this as a table.

use std::time::Duration;

use super::Admission;
use crate::events::{Charge, UsageSource};
use crate::facts::{CallFacts, Feature, Input, Route};
use crate::types::{AtRisk, Money, Risk, Time, Units, Usage};

/// An upper bound on how fast any provider writes one answer.
const FASTEST_TOKENS_PER_SECOND: u64 = 1000;
/// How long a provider may take to notice that a stream was closed.
const TIME_TO_STOP: Duration = Duration::from_secs(1);
/// The output charged for each answer if the gateway dies before it sees the usage.
const OUTPUT_TOKENS_IF_WE_DIE: u64 = 1000;

#[derive(Clone, Debug)]
pub enum Ending {
    /// The provider reported the usage, however the reply ended.
    Reported(Usage),
    /// The request was never wholly sent, or the provider rejected it before any output.
    Unbilled,
    /// The provider rejected it, but bills the input of such a call.
    RejectedAndBilled,
    /// The provider failed before any output: a timeout, a reset or a reply that can't be read.
    Failed,
    /// The provider broke its stream off.
    Broken(Partial),
    /// The caller left, the gateway shut down, or a whole reply has no usage and its prompt is no longer there to count.
    Abandoned(Partial),
    /// The gateway died.
    Died,
    /// The reply came whole, with no final usage. These are our counts of its text.
    Unreported { opening: Option<Usage>, text_tokens: u64, output_tokens: u64 },
    /// The usage reports output but no input. `text_tokens` is our count of the input.
    Contradicted { text_tokens: u64, output_tokens: u64 },
}

/// What was seen of a stream that didn't reach its end.
#[derive(Clone, Debug, Default)]
pub struct Partial {
    /// The usage that the provider reported during the stream. It is exact except for the output.
    pub opening: Option<Usage>,
    pub output_tokens: u64,
    /// How long the provider had been at work, if it is known to have stopped then.
    pub stopped_after: Option<Duration>,
}

/// Works out a call's cost and its amount at risk from how it ended. `at` is the time of its admission.
pub fn charge(ending: Ending, admission: &Admission, facts: &CallFacts, at: Time) -> Charge {
    let call = HeldCall { admission, facts, at };
    match ending {
        Ending::Reported(usage) => {
            Charge { cost: call.cost(&usage), usage, source: UsageSource::Provider, at_risk: AtRisk::default() }
        }
        Ending::Unbilled => Charge::nothing(),
        Ending::RejectedAndBilled => call.guess(call.estimate(0), call.most(None, 0), AtRisk::of_caller),
        Ending::Failed => Charge { at_risk: AtRisk::of_provider(call.hold()), ..Charge::nothing() },
        Ending::Broken(partial) => call.of_partial(partial, AtRisk::of_provider),
        Ending::Abandoned(partial) => call.of_partial(partial, AtRisk::of_caller),
        Ending::Died => {
            let usage = call.estimate(OUTPUT_TOKENS_IF_WE_DIE.saturating_mul(facts.n));
            Charge { source: UsageSource::Hold, ..call.guess(usage, call.hold(), AtRisk::of_caller) }
        }
        Ending::Contradicted { text_tokens, output_tokens } => {
            call.guess(call.counted(text_tokens, output_tokens), call.most(None, output_tokens), AtRisk::of_caller)
        }
        Ending::Unreported { opening, text_tokens, output_tokens } => {
            let whose = if call.has_hidden_work() { AtRisk::of_caller } else { |_| AtRisk::default() };
            match opening {
                Some(_) => call.of_partial(Partial { opening, output_tokens, stopped_after: None }, whose),
                None => call.guess(call.counted(text_tokens, output_tokens), call.hold(), whose),
            }
        }
    }
}

#[derive(Clone, Copy)]
struct HeldCall<'a> {
    admission: &'a Admission,
    facts: &'a CallFacts,
    at: Time,
}

impl HeldCall<'_> {
    fn of_partial(self, partial: Partial, whose: fn(Risk) -> AtRisk) -> Charge {
        let Partial { opening, output_tokens, stopped_after } = partial;
        let bound = self.admission.output_bound;
        let seen = output_tokens.max(opening.as_ref().map_or(0, |opening| opening.output_tokens)).min(bound);
        let in_that_time = stopped_after.map_or(u64::MAX, |time| {
            let ms = u64::try_from((time + TIME_TO_STOP).as_millis()).unwrap_or(u64::MAX);
            ms.saturating_mul(FASTEST_TOKENS_PER_SECOND).div_ceil(1000).saturating_mul(self.facts.n)
        });
        // A stated charge is for a whole reply, so it can't be used for part of one.
        let opening = opening.map(|opening| Usage { output_tokens: 0, reported_charge: None, ..opening });
        // If more was seen than the elapsed time allows, this provider is faster than we assume, and only the cap
        // bounds it.
        let most = self.most(opening.as_ref(), if seen > in_that_time { bound } else { in_that_time.min(bound) });
        let usage = opening.map_or_else(|| self.estimate(seen), |opening| Usage { output_tokens: seen, ..opening });
        self.guess(usage, most, whose)
    }

    /// Charges `usage`, and leaves the rest of `most` at risk.
    fn guess(self, usage: Usage, most: Risk, whose: fn(Risk) -> AtRisk) -> Charge {
        let cost = self.cost(&usage);
        let rest = most + -Risk { usd: cost, tokens: tokens(usage.input_tokens, usage.output_tokens) };
        let at_risk = whose(Risk { usd: rest.usd.max(Money::ZERO), tokens: rest.tokens.max(0) });
        Charge { usage, source: UsageSource::Counted, cost, at_risk }
    }

    /// The usage with the input as it was estimated for the hold, and this much output.
    fn estimate(self, output_tokens: u64) -> Usage {
        let Admission { model, input, input_bound, output_bound, .. } = self.admission;
        Usage {
            output_tokens: output_tokens.min(*output_bound),
            ..model.input_estimate(self.facts, input, *input_bound)
        }
    }

    /// The usage of a whole reply, from our own counts. It is charged all the images that were asked for, and no cache
    /// hit is assumed.
    fn counted(self, text_tokens: u64, output_tokens: u64) -> Usage {
        let Admission { model, input_bound, output_bound, input, .. } = self.admission;
        let whole = self.facts.whole_input(&model.name);
        let (text_tokens, counted) =
            (Some(text_tokens + model.overhead_tokens), whole.counted.filter(|_| whole.is_unsized));
        let images = if self.admission.shortened.is_some() { input.images } else { whole.images };
        let usage = model.input_estimate(self.facts, &Input { text_tokens, counted, images, ..whole }, *input_bound);
        let units = Units { images: self.facts.units.images, ..usage.units };
        Usage { output_tokens: output_tokens.min(*output_bound), units, ..usage }
    }

    fn hold(self) -> Risk {
        self.most(None, self.admission.output_bound)
    }

    /// The most that can have been billed for this much output, and for `input` if that is known.
    fn most(self, input: Option<&Usage>, output_tokens: u64) -> Risk {
        let Admission { model, quote, input_bound, .. } = self.admission;
        let all_output = output_tokens.saturating_add(model.uncapped_output(self.facts));
        // The provider's own tools add input after the opening report.
        match input.filter(|_| !self.facts.features.has(Feature::ServerTools)) {
            Some(input) => Risk {
                usd: self.cost(input) + quote.without_input().total(output_tokens),
                tokens: tokens(input.input_tokens, all_output),
            },
            None => Risk { usd: quote.total(output_tokens), tokens: tokens(*input_bound, all_output) },
        }
    }

    fn cost(self, usage: &Usage) -> Money {
        self.admission.model.cost(self.facts, usage, self.at)
    }

    /// Whether the provider bills for anything that no count of the text would show.
    fn has_hidden_work(self) -> bool {
        use Feature::{Audio, AudioOutput, Background, Files, ServerTools, StoredInput, Vision};
        let (Admission { model, edits, .. }, facts) = (self.admission, self.facts);
        let hidden = [ServerTools, Background, Audio, AudioOutput, Vision, Files, StoredInput];
        model.reasons(edits.effort.or(facts.effort))
            || facts.route.is_media() && facts.route != Route::Speech
            || facts.predicted_tokens > 0
            || model.prices.per_search_unit.is_some() && facts.units.search_units > 0
            || hidden.into_iter().any(|feature| facts.features.has(feature))
    }
}

fn tokens(input: u64, output: u64) -> i64 {
    i64::try_from(input.saturating_add(output)).unwrap_or(i64::MAX)
}

#[cfg(test)]
mod tests;
