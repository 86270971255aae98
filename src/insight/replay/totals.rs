//! What some calls came to.

use serde::{Deserialize, Serialize};

use crate::events::{Outcome, Row};
use crate::types::Money;

/// A call that failed at the provider, or whose caller left, is neither served nor refused.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Totals {
    pub cost_usd: Money,
    /// Degraded calls included.
    pub served: u64,
    pub degraded: u64,
    pub refused: u64,
}

impl Totals {
    pub(super) fn of(row: &Row) -> Self {
        let calls_if = |is_so: bool| if is_so { row.count } else { 0 };
        Self {
            cost_usd: row.cost_usd,
            served: calls_if(row.outcome == Outcome::Served),
            degraded: calls_if(!row.degraded.is_empty()),
            refused: calls_if(row.outcome == Outcome::Refused),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.cost_usd += other.cost_usd;
        self.served += other.served;
        self.degraded += other.degraded;
        self.refused += other.refused;
    }
}
