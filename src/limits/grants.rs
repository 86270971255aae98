//! Drawing on grants and giving back to them: the parts of an event that depend on the usage just before it.

use std::sync::Arc;

use super::effective::{EffectiveBudget, EffectiveLimits};
use super::tally::tallies;
use super::usage::{BudgetUsage, LimitUsage};
use crate::events::{Event, GrantDraw, Hold, NotReturned};
use crate::types::{Grant, Scope};

/// Whether `apportion` could change this event. Most can be recorded without reading a counter.
pub fn needs_usage(event: &Event, limits: &EffectiveLimits) -> bool {
    limits.budgets.iter().any(|budget| !budget.grants.is_empty() || spend(event, budget) < 0)
}

/// Draws on grants for what passes each limit, and stops a negative amount at zero usage.
pub fn apportion(event: &mut Event, limits: &EffectiveLimits, usage: &LimitUsage) {
    floor_at_zero(event, limits, usage);
    let draws =
        limits.with_usage(usage).flat_map(|(budget, usage)| draws(spend(event, budget), budget, usage)).collect();
    match event {
        Event::Settlement(settlement) => {
            let settlement = Arc::make_mut(settlement);
            (settlement.draws, settlement.are_draws_estimated) = (draws, false);
        }
        Event::Credit(spend) => Arc::make_mut(spend).draws = draws,
        Event::Adjustment(adjustment) => Arc::make_mut(adjustment).draws = draws,
        _ => {}
    }
}

/// Notes what a hold would draw on grants, after the other holds. If the process dies, the call is booked with these
/// draws, so that the grants aren't there to spend again.
pub fn earmark(hold: &mut Hold, limits: &EffectiveLimits, usage: &LimitUsage) {
    for (budget, usage) in limits.with_usage(usage).filter(|(budget, _)| !budget.grants.is_empty()) {
        let amount = spend(&Event::Settlement(Arc::new(hold.if_interrupted.clone())), budget);
        hold.if_interrupted.draws.extend(draws_after(usage.held, amount, budget, usage));
        hold.if_interrupted.are_draws_estimated = true;
    }
}

/// Gives a settlement its hold's earmarks, which are the best guess at its draws until it is apportioned.
pub fn use_earmarks(event: &mut Event, hold: &Hold) {
    if let (Event::Settlement(settlement), true) = (event, hold.if_interrupted.are_draws_estimated) {
        let settlement = Arc::make_mut(settlement);
        (settlement.draws, settlement.are_draws_estimated) = (hold.if_interrupted.draws.clone(), true);
    }
}

/// An interrupted call's draws assumed that the other holds would cost their maximum. This gives back the part that
/// turned out not to be needed.
pub fn unearmark(draws: &[GrantDraw], limits: &EffectiveLimits, usage: &LimitUsage) -> Vec<GrantDraw> {
    let mut returned = Vec::new();
    for (budget, usage) in limits.with_usage(usage) {
        let mut excess = usage.drawn - (usage.used - budget.limit).max(0);
        for drawn in draws.iter().rev().filter(|it| budget.is(&it.budget, it.scope, it.parent.as_ref())) {
            let parts = excess.min(drawn.unit.to_parts(drawn.amount));
            if parts > 0 {
                excess -= parts;
                returned.push(GrantDraw { amount: drawn.unit.to_decimal(-parts), ..drawn.clone() });
            }
        }
    }
    returned
}

/// What an event adds to one budget's usage.
pub fn spend(event: &Event, budget: &EffectiveBudget) -> i64 {
    tallies(event, &budget.subject).filter_map(|tally| tally.used(&budget.rule.selector)).fold(0, i64::saturating_add)
}

/// What spending this amount draws on a budget's grants. A negative one undoes the period's spend in reverse: the grace
/// zone, then the grants, then the plan's limit.
pub(super) fn draws(amount: i64, budget: &EffectiveBudget, usage: &BudgetUsage) -> Vec<GrantDraw> {
    if amount >= 0 {
        return draws_after(0, amount, budget, usage);
    }
    let mut owed = amount.saturating_neg().saturating_sub(budget.grace_used(usage)).min(usage.drawn);
    let give_back = |(grant, &balance): (&Grant, &i64)| {
        let restored = owed.min(grant.amount.saturating_sub(balance)).max(0);
        owed -= restored;
        (restored > 0).then(|| draw(grant, budget, -restored))
    };
    budget.grants.iter().zip(&usage.grants_left).rev().filter_map(give_back).collect()
}

/// The draws of `amount`, if `ahead` is spent first.
fn draws_after(ahead: i64, amount: i64, budget: &EffectiveBudget, usage: &BudgetUsage) -> Vec<GrantDraw> {
    let left_in_plan = (budget.limit - usage.used).max(0).saturating_sub(ahead);
    let mut over = amount.saturating_sub(left_in_plan.max(0));
    let mut spoken_for = left_in_plan.saturating_neg().max(0);
    let take = |(grant, &balance): (&Grant, &i64)| {
        let drawn = over.min(balance.saturating_sub(spoken_for)).max(0);
        (over, spoken_for) = (over - drawn, (spoken_for - balance.max(0)).max(0));
        (drawn > 0).then(|| draw(grant, budget, drawn))
    };
    budget.grants.iter().zip(&usage.grants_left).filter_map(take).collect()
}

fn draw(grant: &Grant, budget: &EffectiveBudget, parts: i64) -> GrantDraw {
    let (amount, scope, parent) = (grant.unit.to_decimal(parts), budget.rule.per, budget.parent().cloned());
    GrantDraw { grant: grant.id.clone(), budget: grant.budget.clone(), scope, parent, amount, unit: grant.unit }
}

/// The event gives back as much as its caller's fullest budget can take, and notes what each emptier one can't.
fn floor_at_zero(event: &mut Event, limits: &EffectiveLimits, usage: &LimitUsage) {
    let giving: Vec<_> = limits.with_usage(usage).filter(|(budget, _)| spend(event, budget) < 0).collect();
    let Some(&(first, _)) = giving.first() else { return };
    let own = giving.iter().filter(|(budget, _)| budget.rule.per != Scope::Global);
    let returned = spend(event, first).saturating_neg().min(own.map(|(_, usage)| usage.used).max().unwrap_or(i64::MAX));
    let kept = |(budget, usage): &(&EffectiveBudget, &BudgetUsage)| NotReturned {
        budget: budget.rule.name.clone(),
        scope: budget.rule.per,
        parent: budget.parent().cloned(),
        amount: budget.rule.measure.unit().to_decimal(returned - usage.used),
    };
    let not_returned = giving.iter().filter(|(_, usage)| usage.used < returned).map(kept).collect();
    match event {
        Event::Credit(spend) => {
            let spend = Arc::make_mut(spend);
            (spend.amount, spend.not_returned) = (-returned, not_returned);
        }
        Event::Adjustment(adjustment) => {
            let adjustment = Arc::make_mut(adjustment);
            (adjustment.amount, adjustment.not_returned) = (-returned, not_returned);
        }
        _ => {}
    }
}
