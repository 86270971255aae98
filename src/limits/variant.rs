//! Building one version of a call from the ladder steps that apply, skipping those that it can't take.

use std::borrow::Cow;
use std::sync::Arc;

use super::context::Context;
use super::decision::{Change, Measured, Measurement, Stop};
use super::ladder::{LadderLevels, StepValue, smallest_step_value, swap_candidates};
use super::usage::Headroom;
use crate::facts::{Edits, Effort, Input, Shortened, Shortening};
use crate::policy::Measure;
use crate::pricing::{Model, Quote};
use crate::types::Usage;

/// The smallest cap that few answers reach. Later ladder steps are tried before a call is given less.
pub(super) const USEFUL_CAP: u64 = 4096;

/// The maximum output assumed for a model that states none.
const ASSUMED_MAXIMUM: u64 = 16_384;

/// Providers don't cache prompts shorter than this.
const SMALLEST_CACHED_PROMPT: u64 = 1024;

/// The options that `fit` varies while it looks for an affordable version of the call.
#[derive(Clone, Copy, Debug)]
pub(super) struct FitOptions {
    pub may_swap: bool,
    /// Trim old turns even if losing the provider's prompt cache costs more than the trim saves.
    pub must_trim: bool,
}

/// One version of a call: its model, edits, text and price.
#[derive(Clone, Debug)]
pub(super) struct Variant<'a> {
    pub model: Cow<'a, Arc<Model>>,
    /// The edits to the request, except for the cap, which is chosen later.
    pub edits: Edits,
    /// The caller's cap, as lowered by a step or by another model's maximum.
    pub wanted_cap: Option<u64>,
    /// The smallest cap that the model can answer within, or the wanted cap if that is smaller.
    pub models_floor: u64,
    /// The smallest cap that the budgets must pay for. Only a line of a batch has it above `models_floor`.
    pub smallest_cap: u64,
    pub text: PromptText,
    pub input_bound: u64,
    /// The quote if the provider's cache misses.
    pub quote: Quote,
    /// The quote if the cache hits.
    pub expected: Quote,
    pub changes: Vec<StepValue<Change>>,
}

impl Variant<'_> {
    pub fn largest_cap(&self) -> u64 {
        self.model.max_output_tokens.or(self.wanted_cap).unwrap_or(ASSUMED_MAXIMUM)
    }

    pub fn useful_cap(&self) -> u64 {
        self.wanted_cap.unwrap_or(u64::MAX).min(self.largest_cap()).min(USEFUL_CAP).max(self.smallest_cap)
    }

    /// The wanted cap, or no cap, if that allows at most `most` tokens. Otherwise a lower cap.
    pub fn cap_within(&self, most: u64) -> Option<u64> {
        match self.wanted_cap.or(self.model.max_output_tokens) {
            Some(wanted) if wanted <= most => self.wanted_cap,
            _ => Some(most.min(self.largest_cap())),
        }
    }
}

/// What is known of a variant's text, after any shortening.
#[derive(Clone, Copy, Debug)]
pub(super) struct PromptText {
    pub of: Measurement,
    pub found: Shortened,
    pub input: Input,
    /// Whether the text has been measured. If not, it is bounded by its bytes, and measuring may give a smaller size.
    pub is_measured: bool,
    pub skipped_trim: bool,
}

impl PromptText {
    pub fn is_cut(&self) -> bool {
        self.found.dropped_turns || self.found.dropped_passages
    }
}

/// The version of the call that these ladder levels give, on the best model that it can be swapped to.
pub(super) fn build_variant<'a>(
    cx: &Context<'a>,
    levels: &LadderLevels,
    options: FitOptions,
) -> Result<Variant<'a>, Stop> {
    let asked =
        variant_on_model(cx, Cow::Borrowed(cx.call.model), cx.call.adapted.unwrap_or_default(), levels, options)?;
    if !options.may_swap || !cx.call.facts.route.takes_cap() {
        return Ok(asked);
    }
    for swap in swap_candidates(cx, levels) {
        if let Some(mut swapped) = try_swap(cx, &asked, swap.value, levels, options)? {
            let place = swapped.changes.iter().take_while(|wish| matches!(wish.value, Change::MaxTokens(_))).count();
            let value = Change::Model(swapped.model.name.clone());
            swapped.changes.insert(place, StepValue { value, budget: swap.budget });
            return Ok(swapped);
        }
    }
    Ok(asked)
}

/// The call on `target`, or `None` if that model is not allowed, able to serve it, or cheaper.
fn try_swap<'a>(
    cx: &Context<'a>,
    asked: &Variant<'a>,
    target: &str,
    levels: &LadderLevels,
    options: FitOptions,
) -> Result<Option<Variant<'a>>, Stop> {
    let Some(target) = (cx.call.swap_target)(target) else { return Ok(None) };
    let Some(edits) = target.adapt(cx.call.model, cx.call.facts) else { return Ok(None) };
    let swapped = match variant_on_model(cx, Cow::Owned(target.clone()), edits, levels, options) {
        Err(Stop::Unpriced(_)) => return Ok(None),
        other => other?,
    };
    let smaller_context = (target.max_input_tokens)
        .filter(|&limit| asked.model.max_input_tokens.is_none_or(|asked_limit| limit < asked_limit));
    if smaller_context.is_some_and(|limit| swapped.input_bound >= limit) {
        return if swapped.text.is_measured { Ok(None) } else { Err(Stop::measure(swapped.text.of)) };
    }
    // Both models are priced on the same input, since only one of them may have a measurement or a cached prefix.
    let output = asked.wanted_cap.unwrap_or(USEFUL_CAP).min(USEFUL_CAP).saturating_mul(cx.call.facts.n);
    let price = |model| price_input(cx, model, &swapped.text.input).map(|(_, quote, _)| quote.total(output));
    Ok((price(&target)? < price(&asked.model)?).then_some(swapped))
}

fn variant_on_model<'a>(
    cx: &Context<'a>,
    model: Cow<'a, Arc<Model>>,
    mut edits: Edits,
    levels: &LadderLevels,
    options: FitOptions,
) -> Result<Variant<'a>, Stop> {
    let facts = cx.call.facts;
    let mut changes = Vec::new();
    let mut effort: Option<Effort> = edits.effort.or(facts.effort.filter(|_| !edits.drop_effort));
    if let Some(wish) = smallest_step_value(cx, levels, &model.name, |step| step.reasoning_effort)
        && let Some(lower) = model.lower_effort(facts, effort, wish.value).filter(|_| facts.route.takes_cap())
    {
        (effort, edits.effort) = (Some(lower), Some(lower));
        changes.push(StepValue { value: Change::ReasoningEffort(lower), budget: wish.budget });
    }

    let largest = model.max_output_tokens.unwrap_or(u64::MAX);
    let is_asked_model = cx.call.adapted.is_none() && Arc::ptr_eq(&model, cx.call.model);
    let mut wanted_cap = facts.cap.map(|cap| if is_asked_model { cap } else { cap.min(largest) });
    let floor = model.min_output_tokens(facts.route, effort);
    if let Some(wish) = smallest_step_value(cx, levels, &model.name, |step| step.max_tokens)
        && facts.route.takes_cap()
        && !facts.features.needs_whole_answer()
        && wish.value.max(floor) < wanted_cap.unwrap_or(largest).min(largest)
    {
        wanted_cap = Some(wish.value.max(floor));
        changes.insert(0, StepValue { value: Change::MaxTokens(wish.value.max(floor)), budget: wish.budget });
    }

    let text = shortened_text(cx, &model, levels, options, &mut changes)?;
    let (input_bound, quote, expected) = price_input(cx, &model, &text.input)?;
    let models_floor = floor.min(wanted_cap.unwrap_or(largest));
    let smallest_cap = models_floor;
    let mut variant =
        Variant { model, edits, wanted_cap, models_floor, smallest_cap, text, input_bound, quote, expected, changes };
    if cx.is_line() {
        variant.smallest_cap = smallest_cap_of_line(cx, &variant);
    }
    Ok(variant)
}

/// A line of a batch can wait for a top-up or a reset, which is better than an answer that is cut. But one with no cap, or
/// a large one, needs only a tenth of what a whole budget buys. Otherwise it could never spend a small budget.
fn smallest_cap_of_line(cx: &Context<'_>, variant: &Variant<'_>) -> u64 {
    let budgets = cx.limits.budgets.iter().enumerate();
    budgets
        .filter(|_| variant.wanted_cap.is_none_or(|cap| cap > USEFUL_CAP))
        .filter(|&(index, budget)| cx.refuses(index) && budget.rule.filter.has_model(&variant.model.name))
        .filter_map(|(index, budget)| affordable_output(cx, variant, index, budget.room(&<_>::default(), false)))
        // A budget whose own limit buys no answer is paid for by top-ups.
        .filter(|&buys| buys >= variant.models_floor)
        .map(|buys| (buys / 10).max(variant.models_floor))
        .fold(variant.useful_cap(), u64::min)
}

/// The output tokens for each answer that `room` of this budget pays for. `None` if the input alone is too much.
pub(super) fn affordable_output(cx: &Context<'_>, variant: &Variant<'_>, budget: usize, room: Headroom) -> Option<u64> {
    let uncapped = || variant.model.uncapped_output(cx.call.facts);
    let tokens = match &cx.limits.budgets[budget].rule.measure {
        measure @ (Measure::Usd | Measure::Price) => {
            let on_a_hit = variant.expected.output_tokens_within(cx.limits.cost_within(room.expected, measure))?;
            match variant.expected == variant.quote {
                true => on_a_hit,
                false => on_a_hit.min(variant.quote.output_tokens_within(cx.limits.cost_within(room.worst, measure))?),
            }
        }
        Measure::Tokens => room.expected.unsigned_abs().checked_sub(variant.input_bound)?.checked_sub(uncapped())?,
        Measure::Requests | Measure::Credit(_) => (room.expected >= 1).then_some(u64::MAX)?,
    };
    Some(if tokens == u64::MAX { tokens } else { tokens / cx.call.facts.n })
}

/// The same variant, priced for another input.
pub(super) fn with_input<'a>(cx: &Context<'a>, variant: &Variant<'a>, input: Input) -> Result<Variant<'a>, Stop> {
    let (input_bound, quote, expected) = price_input(cx, &variant.model, &input)?;
    let text = PromptText { input, ..variant.text };
    Ok(Variant { input_bound, quote, expected, text, model: variant.model.clone(), changes: Vec::new(), ..*variant })
}

/// The bound on the input, and the quotes for a cache that misses and for one that hits.
fn price_input(cx: &Context<'_>, model: &Model, input: &Input) -> Result<(u64, Quote, Quote), Stop> {
    let (facts, now) = (cx.call.facts, cx.limits.now);
    let bound = model.input_bound(facts, input).map_err(Stop::Unpriced)?;
    let quote = model.quote(facts, bound, now).map_err(Stop::Unpriced)?;
    Ok((bound, quote, model.expected_quote(facts, quote, bound, input.cached_tokens, now)))
}

fn shortened_text(
    cx: &Context<'_>,
    model: &Model,
    levels: &LadderLevels,
    options: FitOptions,
    changes: &mut Vec<StepValue<Change>>,
) -> Result<PromptText, Stop> {
    let facts = cx.call.facts;
    let known = facts.known_prefix(&model.name);
    let text_bound = known.map_or(facts.text_bound, |known| known.tokens + known.rest.text_bound);
    let trim = smallest_step_value(cx, levels, &model.name, |step| step.max_input_tokens)
        .filter(|wish| facts.route.takes_cap() && text_bound > wish.value);
    let passages = smallest_step_value(cx, levels, &model.name, |step| step.keep_passages)
        .filter(|_| facts.route.takes_cap() && cx.call.task.passage_tag.is_some());
    let mut how =
        Shortening { max_input_tokens: trim.map(|wish| wish.value), keep_passages: passages.map(|wish| wish.value) };
    let mut text = measured_text(cx, model, how)?;
    if let Some(wish) = trim.filter(|_| text.found.dropped_turns) {
        let saves_dollars = cx.limits.budgets[wish.budget].rule.measure.is_dollars();
        if saves_dollars && !options.must_trim && trim_costs_more(cx, model, &text.found) {
            how.max_input_tokens = None;
            text = PromptText { skipped_trim: true, ..measured_text(cx, model, how)? };
        } else {
            changes.push(StepValue { value: Change::MaxInputTokens(wish.value), budget: wish.budget });
        }
    }
    if let Some(wish) = passages.filter(|_| text.found.dropped_passages) {
        changes.push(StepValue { value: Change::KeepPassages(wish.value), budget: wish.budget });
    }
    Ok(text)
}

fn measured_text(cx: &Context<'_>, model: &Model, how: Shortening) -> Result<PromptText, Stop> {
    let (facts, is_uncut) = (cx.call.facts, how == Shortening::default());
    let known = facts.known_prefix(&model.name);
    let known_turns = known.filter(|_| is_uncut).map_or(0, |known| known.turns);
    let of = Measurement { how, tokenizer: model.tokenizer, known_turns };
    let input = if is_uncut { facts.input_for(&model.name) } else { facts.whole_input(&model.name) };
    let text = PromptText { of, found: Shortened::default(), input, is_measured: false, skipped_trim: false };
    match cx.call.measured.iter().find(|measured| measured.of == of) {
        Some(&Measured { found, .. }) => {
            let text = PromptText { found, input: input.measured(&found), is_measured: true, ..text };
            // Nothing was cut, so the known prefix still applies. Use the measurement that takes it into account.
            if is_uncut || text.is_cut() || known.is_none() {
                Ok(text)
            } else {
                measured_text(cx, model, <_>::default())
            }
        }
        None if is_uncut => Ok(text),
        None => Err(Stop::measure(of)),
    }
}

/// Whether trimming costs more than it saves. An untrimmed conversation is read from the provider's cache on every
/// call. A trimmed one is written afresh each time the cut moves, and read in between.
fn trim_costs_more(cx: &Context<'_>, model: &Model, text: &Shortened) -> bool {
    let cost = |tokens, cached| {
        let (cached_input_tokens, cache_write_tokens) = if cached { (tokens, 0) } else { (0, tokens) };
        let usage = Usage { input_tokens: tokens, cached_input_tokens, cache_write_tokens, ..Usage::default() };
        i128::from(model.cost(cx.call.facts, &usage, cx.limits.now).nanodollars())
    };
    let calls = i128::from(text.calls_per_cut.max(1));
    let trimmed = cost(text.text_bound, false) + (calls - 1) * cost(text.text_bound, true);
    text.untrimmed_text_bound >= SMALLEST_CACHED_PROMPT && trimmed > calls * cost(text.untrimmed_text_bound, true)
}
