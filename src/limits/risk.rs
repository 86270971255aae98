//! Whether the hard budgets can take on an amount at risk.

use super::effective::{EffectiveBudget, EffectiveLimits};
use super::tally::{Held, tallies};
use super::usage::LimitUsage;
use crate::events::{Event, Hold};
use crate::policy::Mode;
use crate::types::Scope;

/// Whether a settlement leaves the caller's amounts at risk within half of each of their own overdrafts, so that
/// interrupts never eat a limit. A caller with no such budget may fill half of a global one. `others` are settlements
/// that `usage` may lack.
pub fn can_risk(settlement: &Event, others: &[Event], limits: &EffectiveLimits, usage: &LimitUsage) -> bool {
    let mut counting = (limits.with_usage(usage))
        .filter(|(budget, _)| budget.rule.mode == Mode::Hard && at_risk_on(settlement, budget) > 0);
    let has_own = counting.clone().any(|(budget, _)| budget.rule.per != Scope::Global);
    counting.all(|(budget, usage)| {
        let most = match budget.rule.per {
            Scope::Global if has_own => return true,
            Scope::Global => budget.limit,
            _ => budget.overdraft(usage),
        };
        let events = others.iter().filter(|other| other.who().counts_toward(&budget.subject)).chain([settlement]);
        events.map(|event| at_risk_on(event, budget)).fold(usage.at_risk, i64::saturating_add) <= most / 2
    })
}

/// Whether all of a hold fits beside the others, without grace or overdraft.
pub fn has_room_for(hold: &Hold, limits: &EffectiveLimits, usage: &LimitUsage) -> bool {
    limits.with_usage(usage).filter(|(budget, _)| budget.rule.mode == Mode::Hard).all(|(budget, usage)| {
        let held = Held::on(hold, budget.rule.per, &budget.rule.selector);
        held.worst() <= budget.room(usage, false).unheld(usage).expected
    })
}

/// What an event adds to one budget's amount at risk.
pub fn at_risk_on(event: &Event, budget: &EffectiveBudget) -> i64 {
    tallies(event, &budget.subject)
        .filter_map(|tally| tally.at_risk(&budget.rule.selector))
        .fold(0, i64::saturating_add)
}
