//! What every step of one decision reads: the call, its limits, and how much of each is used.

use super::decision::DecisionInput;
use super::{EffectiveLimits, LimitUsage};
use crate::policy::{Measure, Mode};
use crate::pricing::Model;
use crate::types::Scope;

/// The steps name a budget by its index in `limits.budgets`, which is also its index in `limit_usage.budgets`.
pub(super) struct Context<'a> {
    pub call: &'a DecisionInput<'a>,
    pub limits: &'a EffectiveLimits,
    pub limit_usage: &'a LimitUsage,
    /// Treat limits in `observe` mode as hard, to learn what they would have done.
    pub rehearsal: bool,
}

impl Context<'_> {
    /// Whether the model's provider can count the input, and hasn't been asked to yet.
    pub fn may_count(&self, model: &Model) -> bool {
        self.call.facts.counts.iter().all(|(asked, _)| *asked != model.name) && (self.call.can_count)(model)
    }

    /// Whether the budget's ladder may change the call.
    pub fn degrades(&self, budget: usize) -> bool {
        self.rehearsal || self.limits.budgets[budget].rule.mode != Mode::Observe
    }

    /// Whether the budget is hard, so that a call must fit it.
    pub fn refuses(&self, budget: usize) -> bool {
        self.degrades(budget) && self.limits.budgets[budget].rule.mode != Mode::Soft
    }

    /// One call's share of a budget is the room that no call holds, divided by this.
    pub fn share_divisor(&self, budget: usize) -> u8 {
        if self.is_pooled(budget) || self.is_line() { 100 } else { 10 }
    }

    pub fn is_line(&self) -> bool {
        self.call.facts.batching.is_line()
    }

    /// The part of a budget's room that a line of a batch leaves unheld, since a slice may hold the rest for hours. Of a
    /// pooled budget, a user's slices leave as much as they hold, so there is always some for the next user's.
    pub fn reserve(&self, budget: usize, room: i64, held: i64) -> i64 {
        match &self.limits.budgets[budget].rule.measure {
            _ if !self.is_line() => 0,
            _ if !self.is_pooled(budget) => room / 10,
            // Some of the user's slices may be of models or tasks that this budget doesn't count.
            measure @ (Measure::Usd | Measure::Price) => {
                self.limits.in_dollars(self.limits.held_in_slices, measure).min(held).max(room / 10)
            }
            _ => room / 2,
        }
    }

    fn is_pooled(&self, budget: usize) -> bool {
        matches!(self.limits.budgets[budget].rule.per, Scope::Org | Scope::Global)
    }
}
