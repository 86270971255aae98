//! Why a limit said no, and whether waiting would help.

use std::time::Duration;

use super::{BudgetUsage, EffectiveBudget};
use crate::policy::Measure;
use crate::types::{Name, Subject, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// A governor or a pace is empty, and will have refilled enough after `wait`.
    TooFast { wait: Duration },
    /// The call needs more than a governor's whole burst, so waiting won't help.
    OverBurst,
    /// A concurrency cap is full.
    TooManyAtOnce,
    /// The room is there, but other calls hold it.
    Busy,
    /// The call doesn't fit, and the budget has reached `warn_at`.
    Spent,
    /// The budget is under `warn_at`, but even the smallest version of the call doesn't fit.
    TooExpensive { needed: i64, remaining: i64 },
}

/// A refusal by one limit. Amounts are in the smallest parts of the measure's unit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LimitExceeded {
    pub cause: Cause,
    pub limit: Name,
    pub subject: Subject,
    pub measure: Measure,
    pub limit_amount: i64,
    pub used: i64,
    pub held: i64,
    /// What the call would have taken from a bucket. Zero for other limits.
    pub asked: i64,
    pub resets_at: Option<Time>,
    /// Whether the call would have fitted with a shorter prompt.
    pub is_for_input: bool,
    /// Whether it is by a budget that counts only some models, so that a call to another might pass.
    pub is_for_model: bool,
    /// How long a governor or a pace takes to refill what this call wanted.
    pub refill_per_call: Duration,
}

impl Cause {
    pub fn code(self) -> &'static str {
        match self {
            Self::TooFast { .. } | Self::OverBurst | Self::TooManyAtOnce => "rate_limited",
            Self::Busy => "budget_busy",
            Self::Spent => "budget_exceeded",
            Self::TooExpensive { .. } => "call_too_expensive",
        }
    }
}

impl LimitExceeded {
    pub(super) fn by_budget(cause: Cause, budget: &EffectiveBudget, budget_usage: &BudgetUsage) -> Box<Self> {
        Box::new(Self {
            cause,
            limit: budget.rule.name.clone(),
            subject: budget.subject.clone(),
            measure: budget.rule.measure.clone(),
            limit_amount: budget.limit,
            used: budget_usage.used,
            held: budget_usage.held_in_all(),
            asked: 0,
            resets_at: budget.window.resets_at(),
            is_for_input: false,
            is_for_model: budget.rule.filter.models.is_some(),
            refill_per_call: Duration::ZERO,
        })
    }

    pub(super) fn by_throttle(
        cause: Cause,
        (limit, subject): (&Name, &Subject),
        measure: &Measure,
        (used, limit_amount): (i64, i64),
    ) -> Box<Self> {
        let (limit, subject, measure) = (limit.clone(), subject.clone(), measure.clone());
        Box::new(Self {
            cause,
            limit,
            subject,
            measure,
            limit_amount,
            used,
            held: 0,
            asked: 0,
            resets_at: None,
            is_for_input: false,
            is_for_model: false,
            refill_per_call: Duration::ZERO,
        })
    }
}
