//! Finding the best version of a call that the hard budgets can pay for.

use super::cap::{Cap, Fit, Sizing, choose_cap, output_bound, rooms};
use super::context::Context;
use super::decision::Stop;
use super::ladder::{LadderLevels, levels_reached};
use super::usage::Headroom;
use super::variant::{FitOptions, Variant, build_variant, with_input};
use super::{Cause, LimitExceeded};
use crate::facts::{Images, Input};
use crate::policy::Measure;
use crate::types::Scope;

/// New turns with less text than this, after a known prefix, are seldom worth a provider's count.
const SHORT_TURN_BYTES: u64 = 16 * 1024;

pub(super) struct Fitted<'a> {
    pub variant: Variant<'a>,
    pub cap: Cap,
}

/// Finds the least degraded version of the call that fits, and its cap.
pub(super) fn find_fit<'a>(cx: &Context<'a>) -> Result<Fitted<'a>, Stop> {
    let fitted = descend(cx, true);
    // If a swap didn't fit, the model asked for still may: budgets can differ by model, and it may have the prompt
    // cached.
    let may_fit_unswapped = || {
        cx.limits.budgets.iter().any(|budget| budget.rule.filter.models.is_some())
            || cx.call.facts.known_prefix(&cx.call.model.name).is_some()
    };
    if matches!(&fitted, Err(Stop::Refuse(refusal)) if refusal.cause != Cause::Busy) && may_fit_unswapped() {
        return descend(cx, false).or_else(|stop| if let Stop::Ask(_) = stop { Err(stop) } else { fitted });
    }
    fitted
}

/// Starts from the ladder steps already reached, and takes later ones until the call fits or none is left.
fn descend<'a>(cx: &Context<'a>, may_swap: bool) -> Result<Fitted<'a>, Stop> {
    let mut levels = levels_reached(cx);
    let mut options = FitOptions { may_swap, must_trim: false };
    loop {
        let variant = build_variant(cx, &levels, options)?;
        let size = choose_cap(cx, &variant, &levels, may_swap);
        tighten(cx, &variant, size, &levels, may_swap)?;
        if variant.text.skipped_trim && size.is_squeezed() {
            options.must_trim = true;
            continue;
        }
        if let Some(budget) = size.short {
            levels[budget] += 1;
            continue;
        }
        return match size.fit {
            Fit::Fits(cap) => Ok(Fitted { variant, cap }),
            Fit::Busy { budget } => Err(Stop::Refuse(budget_refusal(cx, Cause::Busy, budget))),
            Fit::TooBig { budget } => {
                let mut refusal = budget_refusal(cx, cause_of_shortfall(cx, &variant, budget), budget);
                let empty = with_input(cx, &variant, Input::default())?;
                refusal.is_for_input = cx.call.facts.route.takes_cap()
                    && !matches!(choose_cap(cx, &empty, &levels, may_swap).fit, Fit::TooBig { .. });
                Err(Stop::Refuse(refusal))
            }
        };
    }
}

/// Stops with a question if the input's bound is too loose, and measuring or counting can still tighten it.
fn tighten<'a>(
    cx: &Context<'a>,
    variant: &Variant<'a>,
    size: Sizing,
    levels: &LadderLevels,
    grace: bool,
) -> Result<(), Stop> {
    let (text, model) = (&variant.text, &*variant.model);
    let may_count = || !text.is_cut() && cx.may_count(model);
    if text.is_measured && !may_count() || !is_too_loose(cx, variant, size, levels, grace)? {
        return Ok(());
    }
    // If our own tokenizer is accurate for this input, the provider is asked only before a whole prompt is refused.
    let is_in_doubt = model.tokenizer.is_none() || text.input.images != Images::default() || text.input.is_unsized;
    let is_last_resort = text.input.prefix_tokens == 0 && matches!(size.fit, Fit::TooBig { .. });
    if (is_in_doubt || is_last_resort) && (text.is_measured || model.tokenizer.is_none()) && may_count() {
        return Err(Stop::count(model));
    }
    // Without a tokenizer, measuring can't improve on the provider's count.
    let is_settled = text.is_measured || model.tokenizer.is_none() && text.input.counted.is_some();
    if is_settled { Ok(()) } else { Err(Stop::measure(text.of)) }
}

/// Whether the input's bound is worth tightening: its unmeasured part harms the call, or holds more than the call's
/// share.
fn is_too_loose<'a>(
    cx: &Context<'a>,
    variant: &Variant<'a>,
    size: Sizing,
    levels: &LadderLevels,
    grace: bool,
) -> Result<bool, Stop> {
    let is_over_share = |least: Option<&Variant<'_>>| {
        rooms(cx, variant, levels, grace).any(|(budget, _, unheld)| {
            let loose = needs(cx, variant, budget, 0).worst - least.map_or(0, |it| needs(cx, it, budget, 0).worst);
            cx.limits.budgets[budget].rule.measure != Measure::Requests
                && loose > unheld.expected / i64::from(cx.share_divisor(budget))
        })
    };
    let is_hampered = size.is_squeezed() || size.is_harmed(variant) || size.cap().is_some_and(|cap| cap.is_for_window);
    // The usual call ends here: even its whole input is within its share.
    if !is_hampered && !is_over_share(None) {
        return Ok(false);
    }
    let input = &variant.text.input;
    let least = with_input(cx, variant, input.least())?;
    let at_best = choose_cap(cx, &least, levels, grace);
    if size.is_harmed(variant) && at_best != size {
        return Ok(true);
    }
    // An agent's usual turn isn't worth a round trip to the provider, unless it is harmed.
    let is_short_turn = input.prefix_tokens > 0 && !input.is_unsized && input.text_bound < SHORT_TURN_BYTES;
    if is_short_turn && variant.model.tokenizer.is_none() && input.images == Images::default() {
        return Ok(false);
    }
    // A cap that is already large enough is worth a count only if that could raise it by an eighth or more.
    let tokens = |size: Sizing| size.cap().map(|cap| output_bound(cx, variant, cap.tokens));
    let has_low_cap = tokens(size).zip(tokens(at_best)).is_some_and(|(now, best)| best - best / 8 > now);
    Ok(is_hampered && has_low_cap || is_over_share(Some(&least)))
}

/// What the variant would hold of a budget, with this many output tokens.
fn needs(cx: &Context<'_>, variant: &Variant<'_>, budget: usize, output: u64) -> Headroom {
    let same = |amount| Headroom { expected: amount, worst: amount };
    match &cx.limits.budgets[budget].rule.measure {
        measure @ (Measure::Usd | Measure::Price) => Headroom {
            expected: cx.limits.in_dollars(variant.expected.total(output), measure),
            worst: cx.limits.in_dollars(variant.quote.total(output), measure),
        },
        Measure::Tokens => same(i64::try_from(variant.input_bound.saturating_add(output)).unwrap_or(i64::MAX)),
        Measure::Requests | Measure::Credit(_) => same(1),
    }
}

/// Finds one of the caller's own budgets that may refuse their next call. It assumes that this call fills its cap, and
/// that the next is a quarter larger or misses the cache. A long conversation can get there well before `warn_at`.
pub(super) fn nearly_spent(cx: &Context<'_>, variant: &Variant<'_>, most_output: u64) -> Option<usize> {
    let least_output = output_bound(cx, variant, Some(variant.smallest_cap));
    cx.limits.with_usage(cx.limit_usage).enumerate().position(|(index, (budget, budget_usage))| {
        let rule = &budget.rule;
        if rule.per == Scope::Global || !cx.refuses(index) || !rule.filter.has_model(&variant.model.name) {
            return false;
        }
        let (this, next) = (needs(cx, variant, index, most_output), needs(cx, variant, index, least_output));
        let left = budget.room(budget_usage, !cx.call.degrade_off).less(this.expected, this.expected);
        left.expected < next.worst.saturating_add(next.expected / 4)
            || left.worst < next.worst.saturating_add(next.worst / 4)
    })
}

fn cause_of_shortfall(cx: &Context<'_>, variant: &Variant<'_>, index: usize) -> Cause {
    let (budget, budget_usage) = (&cx.limits.budgets[index], &cx.limit_usage.budgets[index]);
    if budget.rule.warn_at.reached(budget.taken(budget_usage), budget.size(budget_usage)) {
        return Cause::Spent;
    }
    let (least, room) = (
        needs(cx, variant, index, output_bound(cx, variant, Some(variant.smallest_cap))),
        budget.room(budget_usage, false),
    );
    // Whatever a cache miss needs beyond the overdraft must come from the limit too.
    let needed = least.expected.max(least.worst - (room.worst - room.expected));
    Cause::TooExpensive { needed, remaining: room.expected }
}

fn budget_refusal(cx: &Context<'_>, cause: Cause, budget: usize) -> Box<LimitExceeded> {
    LimitExceeded::by_budget(cause, &cx.limits.budgets[budget], &cx.limit_usage.budgets[budget])
}
