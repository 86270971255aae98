//! The decision on one call: send it as it is, send a smaller version, or refuse it.
//!
//! The steps are in four files, each of which uses only those after it. `fit` searches for a version of the call that
//! the hard budgets can pay for. `cap` chooses one version's output cap. `variant` builds a version from ladder steps,
//! and `ladder` says which steps apply. Governors, paces and concurrency caps are checked here.

use super::cap::output_bound;
use super::context::Context;
use super::decision::{Admission, DecisionInput, Question, Stop, Verdict};
use super::fit::{Fitted, find_fit, nearly_spent};
use super::ladder::{levels_reached, paces};
use super::throttle::Throttle;
use super::variant::USEFUL_CAP;
use super::{EffectiveLimits, LimitExceeded, LimitUsage};
use crate::events::{Takes, WouldHave};
use crate::facts::Edits;
use crate::policy::{Filter, Measure};
use crate::pricing::Model;
use crate::types::Usage;

/// Decides on one call, from facts alone. It changes nothing, so the caller must hold what an admission takes.
/// `docs/policy.md` gives the rules.
pub fn decide(call: &DecisionInput<'_>, limits: &EffectiveLimits, limit_usage: &LimitUsage) -> Verdict {
    if let Some(paused) = paused(limits, limit_usage) {
        return paused;
    }
    let context = |rehearsal| Context { call, limits, limit_usage, rehearsal };
    match admit(&context(false)) {
        Ok(mut admission) => {
            if limits.observes() {
                match admit(&context(true)) {
                    Err(Stop::Ask(question)) => return Verdict::Ask(question),
                    rehearsed => admission.would_have = difference(&admission, rehearsed, limits),
                }
            }
            Verdict::Admit(admission)
        }
        Err(stop) => stop.into(),
    }
}

/// Decides on a call whose files or stored input must be counted before it can be priced. It asks for the count, unless
/// the user is paused or a governor, pace or concurrency cap refuses the call.
pub fn decide_before_count(call: &DecisionInput<'_>, limits: &EffectiveLimits, limit_usage: &LimitUsage) -> Verdict {
    let cx = Context { call, limits, limit_usage, rehearsal: false };
    paused(limits, limit_usage).unwrap_or_else(|| unless_throttled(&cx, Question::Count(call.model.clone())).into())
}

fn paused(limits: &EffectiveLimits, limit_usage: &LimitUsage) -> Option<Verdict> {
    (limits.now < limit_usage.user.paused_until).then_some(Verdict::Paused { until: limit_usage.user.paused_until })
}

/// Returns the question, unless a governor, pace or concurrency cap refuses the call first. A count is a request to the
/// provider, so before one, governors of tokens and dollars judge the call by its estimate. If a ladder step applies
/// they wait for the real size, since the step may make the call smaller.
fn unless_throttled(cx: &Context<'_>, question: Question) -> Stop {
    let is_weighed = matches!(question, Question::Count(_)) && levels_reached(cx).iter().all(|&level| level == 0);
    let cap = cx.call.facts.cap.filter(|&cap| cap < USEFUL_CAP);
    check_throttles(cx, cx.call.model, cap, is_weighed).err().unwrap_or(Stop::Ask(question))
}

fn admit(cx: &Context<'_>) -> Result<Admission, Stop> {
    let Fitted { variant, cap } = match find_fit(cx) {
        Ok(fitted) => fitted,
        Err(stop @ Stop::Unpriced(_)) => return Err(stop),
        // Governors answer before budgets, and before any time is spent on the text.
        Err(stop @ Stop::Refuse(_)) => {
            return check_throttles(cx, cx.call.model, cx.call.facts.cap, true).and(Err(stop));
        }
        Err(Stop::Ask(question)) => return Err(unless_throttled(cx, question)),
    };
    let taken = check_throttles(cx, &variant.model, cap.tokens, true)?;
    let output_bound = output_bound(cx, &variant, cap.tokens);
    let limiting_budget = variant.changes.first().map(|change| change.budget).or(cap.lowered_by);
    Ok(Admission {
        edits: Edits { cap: cap.tokens.filter(|_| cap.tokens != cx.call.facts.cap), ..variant.edits },
        shortened: variant.text.is_cut().then_some(variant.text.of),
        input: variant.text.input,
        input_bound: variant.input_bound,
        output_bound,
        quote: variant.quote,
        hold: variant.quote.total(output_bound),
        expected: variant.expected.total(output_bound),
        follows_cut: cap.follows_cut,
        nearly_spent: nearly_spent(cx, &variant, output_bound),
        model: variant.model.into_owned(),
        changes: variant.changes.into_iter().map(|change| change.value).collect(),
        limiting_budget,
        would_have: None,
        taken,
    })
}

/// Checks the governors, paces and concurrency caps, and returns what the call takes from them. Unless `is_sized`,
/// governors of tokens and dollars are skipped. A line in a slice is no request to the provider, and takes nothing from
/// its rate limits, so only governors of dollars and paces apply to it.
fn check_throttles(cx: &Context<'_>, model: &Model, cap: Option<u64>, is_sized: bool) -> Result<Takes, Stop> {
    let facts = cx.call.facts;
    let input = || model.input_estimate(facts, &facts.input_for(&model.name), u64::MAX);
    let answers = if facts.route.takes_cap() { facts.n } else { 0 };
    let output_tokens = cap.unwrap_or(USEFUL_CAP).saturating_mul(answers);
    let has_paid = |filter: &Filter| cx.call.admitted_as.iter().any(|model| filter.has_model(model));
    let mut throttle = Throttle::new(cx.limits, cx.limit_usage, cx.rehearsal);
    throttle.leaves_reserve = facts.batching.is_line();
    let is_sliced = model.is_sliced(facts);
    throttle.governors(Some(&model.name), |rule, burst| match rule.measure {
        Measure::Requests | Measure::Tokens if is_sliced => 0,
        Measure::Requests | Measure::Credit(_) => (!has_paid(&rule.filter)).into(),
        _ if !is_sized => 0,
        Measure::Tokens => {
            i64::try_from(input().input_tokens.saturating_add(output_tokens)).unwrap_or(burst).min(burst)
        }
        Measure::Usd | Measure::Price => {
            let usage = Usage { output_tokens, ..input() };
            cx.limits.in_dollars(model.cost(facts, &usage, cx.limits.now), &rule.measure).min(burst)
        }
    });
    for pace in paces(cx, &model.name).filter(|pace| !has_paid(&cx.limits.budgets[pace.budget].rule.filter)) {
        throttle.pace(pace.budget, pace.value);
    }
    throttle.concurrency(|filter| !is_sliced && filter.has_model(&model.name));
    throttle.finish().map_err(Stop::Refuse)
}

/// What the limits in `observe` mode would have done, if that differs from what was done.
fn difference(
    actual: &Admission,
    rehearsed: Result<Admission, Stop>,
    limits: &EffectiveLimits,
) -> Option<Box<WouldHave>> {
    match rehearsed {
        Ok(other) if other.changes != actual.changes || other.edits.cap != actual.edits.cap => {
            let degraded = other.changes.iter().map(|change| change.field().into()).collect();
            let limit = limits.budgets[other.limiting_budget?].rule.name.clone();
            Some(Box::new(WouldHave { limit, error_code: None, degraded, cap: other.edits.cap }))
        }
        Err(Stop::Refuse(refusal)) => Some(would_have_refused(&refusal)),
        _ => None,
    }
}

pub(super) fn would_have_refused(refusal: &LimitExceeded) -> Box<WouldHave> {
    let error_code = Some(refusal.cause.code().into());
    Box::new(WouldHave { limit: refusal.limit.clone(), error_code, ..WouldHave::default() })
}

#[cfg(test)]
mod tests;
