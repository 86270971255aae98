//! How much of each limit a caller has used, and the room that leaves.

use smallvec::SmallVec;

use super::{Bucket, EffectiveBudget, EffectiveLimits};
use crate::policy::{Mode, Percent};
use crate::types::Time;

/// One budget's counters for the current period, in the smallest parts of its unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct BudgetUsage {
    /// Settled spend, including what grants paid for.
    pub used: i64,
    /// By calls in flight, if the provider's cache hits for each.
    pub held: i64,
    /// What misses would add to that.
    pub held_for_misses: i64,
    /// What ended calls may have cost beyond `used`.
    pub at_risk: i64,
    /// What grants paid for.
    pub drawn: i64,
    /// What is left of each of the budget's `grants`. Calls that a crash interrupted can overdraw one, and the
    /// others then make up for it.
    pub grants_left: SmallVec<[i64; 1]>,
    /// The bucket behind the ladder's `pace`, as last stored.
    pub pace: Bucket,
}

/// The usage of all of a caller's limits. Each list is in the same order as in `EffectiveLimits`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitUsage {
    pub budgets: SmallVec<[BudgetUsage; 2]>,
    /// Refilled to the present.
    pub buckets: SmallVec<[Bucket; 2]>,
    /// Calls in flight under each concurrency cap.
    pub running: SmallVec<[i64; 2]>,
    pub user: UserState,
}

/// What a user's last calls have left behind, beside their spend.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UserState {
    /// Our cap cut an answer, so until this time the next call that needs it gets all that the room buys.
    pub larger_cap_until: Time,
    /// Too much is at the provider's risk, so until this time no call is sent.
    pub paused_until: Time,
}

/// What a call may take from a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Headroom {
    /// Room for the call's cost if the provider's cache hits.
    pub expected: i64,
    /// Room for its cost if the cache misses. This includes what is left of the overdraft.
    pub worst: i64,
}

impl Headroom {
    /// Both results are at least 0, and `expected` is at most `worst`.
    pub fn less(self, expected: i64, worst: i64) -> Self {
        let worst = self.worst.saturating_sub(worst).max(0);
        Self { expected: self.expected.saturating_sub(expected).clamp(0, worst), worst }
    }

    pub fn unheld(self, budget_usage: &BudgetUsage) -> Self {
        self.less(budget_usage.held, budget_usage.held_in_all())
    }
}

impl BudgetUsage {
    /// The most that calls in flight can cost.
    pub fn held_in_all(&self) -> i64 {
        self.held.saturating_add(self.held_for_misses)
    }

    /// What is left of all its grants.
    pub fn balance(&self) -> i64 {
        self.grants_left.iter().copied().fold(0, i64::saturating_add).max(0)
    }
}

impl EffectiveBudget {
    /// What percentages are of. Grants count, so buying more ends degradation.
    pub fn size(&self, budget_usage: &BudgetUsage) -> i64 {
        self.limit.saturating_add(budget_usage.drawn).saturating_add(budget_usage.balance())
    }

    /// Estimated draws may have been too small, which would leave grants to be spent twice. So spend above the limit is
    /// charged to the grants, up to `estimated`: all that the calls with such draws cost.
    pub fn deduct_arrears(&self, usage: &mut BudgetUsage, estimated: i64) {
        let mut arrears = self.grace_used(usage).min(estimated);
        for balance in &mut usage.grants_left {
            let paid = arrears.min(*balance).max(0);
            (*balance, usage.drawn, arrears) = (*balance - paid, usage.drawn + paid, arrears - paid);
        }
    }

    /// Holds are not subtracted.
    pub fn remaining(&self, budget_usage: &BudgetUsage) -> i64 {
        (self.limit - budget_usage.used).max(0).saturating_add(budget_usage.balance())
    }

    /// `remaining`, less any amount at risk that the overdraft doesn't cover.
    pub fn left(&self, budget_usage: &BudgetUsage) -> i64 {
        self.room(budget_usage, false).expected
    }

    pub fn overdraft(&self, budget_usage: &BudgetUsage) -> i64 {
        self.rule.overdraft.of(self.size(budget_usage))
    }

    /// Holds are not subtracted. Amounts at risk take the overdraft first, and then the limit.
    pub(super) fn room(&self, budget_usage: &BudgetUsage, with_grace: bool) -> Headroom {
        let grace_left = self.rule.stop_at.of(self.own_limit()) - self.own_limit() - self.grace_used(budget_usage);
        let expected = self.remaining(budget_usage).saturating_add(if with_grace { grace_left.max(0) } else { 0 });
        let overdraft_left = self.overdraft(budget_usage).saturating_add(grace_left.min(0)).max(0);
        Headroom { expected, worst: expected.saturating_add(overdraft_left) }.less(0, budget_usage.at_risk)
    }

    /// `used`, and the amount at risk that has come out of the limit.
    pub(super) fn taken(&self, budget_usage: &BudgetUsage) -> i64 {
        budget_usage.used.saturating_add(self.remaining(budget_usage) - self.left(budget_usage))
    }

    /// All that is spent past the limit and the grants. What passes the grace zone too is overdrawn.
    pub(super) fn grace_used(&self, budget_usage: &BudgetUsage) -> i64 {
        (budget_usage.used - self.limit).saturating_sub(budget_usage.drawn).max(0)
    }

    pub fn has_reached(&self, mark: Percent, budget_usage: &BudgetUsage) -> bool {
        mark.reached(budget_usage.used, self.size(budget_usage))
    }

    pub fn is_warning(&self, budget_usage: &BudgetUsage) -> bool {
        self.rule.mode != Mode::Observe && self.rule.warn_at.reached(self.taken(budget_usage), self.size(budget_usage))
    }

    /// The share that is spent, in millionths, rounded down. A budget of nothing is full.
    pub fn fullness(&self, budget_usage: &BudgetUsage) -> i64 {
        let millionths = (i128::from(budget_usage.used) * 1_000_000).checked_div(self.size(budget_usage).into());
        millionths.map_or(1_000_000, |share| i64::try_from(share).unwrap_or(i64::MAX))
    }
}

impl EffectiveLimits {
    pub fn with_usage<'a>(
        &'a self,
        limit_usage: &'a LimitUsage,
    ) -> impl Iterator<Item = (&'a EffectiveBudget, &'a BudgetUsage)> + Clone {
        self.budgets.iter().zip(&limit_usage.budgets)
    }
}
