//! Raising alerts about budgets and governors.
//!
//! No call can tell whether its own charge will cross a budget's mark, since others settle beside it, here and on
//! other replicas. So a budget whose holds could take it there is put on watch, and read until they have ended.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::error::Denial;
use crate::alerts::{Alerts, Trigger};
use crate::counters::{Counters, StoreError};
use crate::events::Hold;
use crate::limits::{Amounts, BudgetUsage, Cause, EffectiveBudget, EffectiveLimits, LimitUsage};
use crate::policy::{Mode, Percent};
use crate::types::{Subject, Time};

/// Past this, a budget is put on watch by a later call.
const MAX_WATCHED: usize = 10_000;
/// An alert is raised when more than this share of a global budget is at risk.
const NOTABLE_RISK: Percent = Percent::new(10);

pub(super) struct BudgetWatcher {
    alerts: Arc<Alerts>,
    /// Each with the time at which it applied.
    watched: Mutex<HashMap<CounterKey, (EffectiveBudget, Time)>>,
}

/// A subject, a budget's signature and the start of its period.
type CounterKey = (Subject, u64, Time);

impl BudgetWatcher {
    pub fn new(alerts: Arc<Alerts>) -> Self {
        Self { alerts, watched: <_>::default() }
    }

    pub fn note_denial(&self, denial: &Denial, limits: &EffectiveLimits) {
        let Denial::Refused(refusal) = denial else { return };
        let is_it = |name: &str, subject: &Subject| name == refusal.limit && *subject == refusal.subject;
        let refusing = || limits.budgets.iter().filter(|budget| is_it(&budget.rule.name, &budget.subject));
        // What a crash left at risk was foretold by no hold of this process.
        refusing().filter(|budget| budget.subject == Subject::Global).for_each(|budget| self.watch(budget, limits.now));
        if refusal.cause == Cause::Spent {
            for budget in refusing() {
                let exhausted = Trigger::Exhausted { budget, used: refusal.used };
                if !self.alerts.is_quiet(&exhausted) {
                    // A fast spender gets here before the budget has been looked at.
                    marks_reached(budget, &BudgetUsage::default(), refusal.used)
                        .filter(|_| budget.grants.is_empty())
                        .for_each(|trigger| self.alerts.note(&trigger));
                    self.alerts.note(&exhausted);
                    self.watch(budget, limits.now);
                }
            }
        } else if limits.governors.iter().any(|governor| is_it(&governor.rule.name, &governor.subject)) {
            self.alerts.note(&Trigger::GovernorRefused(refusal));
        }
    }

    /// `usage` is from before the hold.
    pub fn note_hold(&self, hold: &Hold, limits: &EffectiveLimits, usage: &LimitUsage) {
        let amounts = Amounts::at_most(&hold.if_interrupted);
        for (budget, usage) in limits.with_usage(usage) {
            if self.could_alert(budget, usage, amounts.in_measure(&budget.rule.measure)) {
                self.watch(budget, limits.now);
            }
        }
    }

    /// For usage that no call's hold foretold.
    pub fn watch_all(&self, limits: &EffectiveLimits) {
        limits.budgets.iter().for_each(|budget| self.watch(budget, limits.now));
    }

    /// Reads the watched budgets, and raises the alerts that are due.
    pub async fn check(&self, counters: &Counters) -> Result<(), StoreError> {
        let mut failure = Ok(());
        let watched = std::mem::take(&mut *self.watched.lock());
        for (budget, now) in watched.into_values() {
            let limits = EffectiveLimits::of_budget(budget, now);
            let usage = match failure {
                Ok(()) => counters.read(&limits).await.map_err(|error| failure = Err(error)).ok(),
                Err(_) => None,
            };
            let Some(usage) = usage else {
                self.watch_all(&limits);
                continue;
            };
            for (budget, usage) in limits.with_usage(&usage) {
                alerts_due(budget, usage, 0).for_each(|trigger| self.alerts.note(&trigger));
                if self.could_alert(budget, usage, 0) {
                    self.watch(budget, now);
                }
            }
        }
        failure
    }

    /// Whether an alert is due if every hold comes to its worst case, and `more` besides.
    fn could_alert(&self, budget: &EffectiveBudget, usage: &BudgetUsage, more: i64) -> bool {
        let most = usage.held_in_all().saturating_add(more);
        alerts_due(budget, usage, most).any(|trigger| !self.alerts.is_quiet(&trigger))
    }

    fn watch(&self, budget: &EffectiveBudget, now: Time) {
        let mut watched = self.watched.lock();
        if watched.len() < MAX_WATCHED {
            watched.insert(
                (budget.subject.clone(), budget.rule.selector.signature, budget.window.start),
                (budget.clone(), now),
            );
        }
    }
}

/// With `more` taken as spent, and also as at risk, since a hold may end as either.
fn alerts_due<'a>(budget: &'a EffectiveBudget, usage: &BudgetUsage, more: i64) -> impl Iterator<Item = Trigger<'a>> {
    let (rule, at_risk) = (&budget.rule, usage.at_risk.saturating_add(more));
    let counts_all_risk = budget.subject == Subject::Global && rule.measure.can_be_at_risk();
    let is_notable = counts_all_risk && rule.mode != Mode::Observe && at_risk > NOTABLE_RISK.of(budget.limit);
    let marks = marks_reached(budget, usage, usage.used.saturating_add(more));
    marks.chain(is_notable.then_some(Trigger::AtRisk { budget, at_risk }))
}

/// A budget of nothing is full from the start, which is news only when it refuses a call.
fn marks_reached<'a>(budget: &'a EffectiveBudget, usage: &BudgetUsage, used: i64) -> impl Iterator<Item = Trigger<'a>> {
    let size = budget.size(usage);
    let is_alerting = budget.rule.mode != Mode::Observe && used > 0;
    let threshold = is_alerting && budget.rule.warn_at.reached(used, size);
    let threshold = threshold.then_some(Trigger::Threshold { budget, used, size });
    threshold.into_iter().chain((is_alerting && used >= size).then_some(Trigger::Exhausted { budget, used }))
}
