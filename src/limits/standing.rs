//! Where a caller stands against each limit, and the room that leaves.

use smallvec::SmallVec;

use super::{Applied, AppliedBudget, Bucket};
use crate::policy::{Mode, Percent};

/// One budget's counters for the current period, in the smallest parts of its unit.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standing {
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
    pub balances: Vec<i64>,
    /// The bucket behind the ladder's `pace`, as last stored.
    pub pace: Bucket,
}

/// Each list is in the order of its twin in `Applied`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Standings {
    pub budgets: SmallVec<[Standing; 2]>,
    /// Refilled to the present.
    pub buckets: SmallVec<[Bucket; 2]>,
    /// Calls in flight under each concurrency cap.
    pub running: SmallVec<[i64; 2]>,
}

impl Standing {
    fn balance(&self) -> i64 {
        self.balances.iter().copied().fold(0, i64::saturating_add).max(0)
    }
}

impl AppliedBudget {
    /// What percentages are of. Grants count, so buying more ends degradation.
    pub fn size(&self, standing: &Standing) -> i64 {
        self.limit.saturating_add(standing.drawn).saturating_add(standing.balance())
    }

    /// Holds are not subtracted.
    pub fn remaining(&self, standing: &Standing) -> i64 {
        (self.limit - standing.used).max(0).saturating_add(standing.balance())
    }

    /// What the holds in another period are expected to draw on the grants. That period's overdraft covers misses.
    pub fn may_draw(&self, other: &Standing) -> i64 {
        (other.held - (self.limit - other.used).max(0)).max(0)
    }

    pub(super) fn room(&self, standing: &Standing, with_grace: bool) -> i64 {
        let remaining = self.remaining(standing);
        if !with_grace {
            return remaining;
        }
        let grace = self.rule.stop_at.of(self.limit) - self.limit;
        remaining.saturating_add((grace - self.grace_used(standing)).max(0))
    }

    pub(super) fn grace_used(&self, standing: &Standing) -> i64 {
        (standing.used - self.limit).saturating_sub(standing.drawn).max(0)
    }

    pub fn has_reached(&self, mark: Percent, standing: &Standing) -> bool {
        mark.reached(standing.used, self.size(standing))
    }

    pub fn is_warning(&self, standing: &Standing) -> bool {
        self.rule.mode != Mode::Observe && self.has_reached(self.rule.warn_at, standing)
    }

    /// The share that is spent, in millionths, rounded down. A budget of nothing is full.
    pub fn fullness(&self, standing: &Standing) -> i64 {
        let millionths = (i128::from(standing.used) * 1_000_000).checked_div(self.size(standing).into());
        millionths.map_or(1_000_000, |share| i64::try_from(share).unwrap_or(i64::MAX))
    }
}

impl Applied {
    pub fn with_standings<'a>(
        &'a self,
        standings: &'a Standings,
    ) -> impl Iterator<Item = (&'a AppliedBudget, &'a Standing)> + Clone {
        self.budgets.iter().zip(&standings.budgets)
    }
}
