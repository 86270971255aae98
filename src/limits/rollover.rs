//! What a budget's past periods have left to roll over.
//!
//! Nothing is stored and no timer runs. The carry is worked out from what each past period allowed and what it used.

use std::sync::Arc;
use std::time::Duration;

use super::{EffectiveBudget, EffectiveLimits, LimitUsage};
use crate::types::{Time, Window};

/// What was left before so many periods is forgotten.
const MAX_PERIODS: usize = 400;
/// For so long into a period, a replica whose clock is behind may still admit calls in the one before.
const OVERLAP: Duration = Duration::from_mins(5);
/// How often the period before is read again in that time.
const OVERLAP_CHECK: Duration = Duration::from_secs(1);

/// What the period before a budget's own has left.
#[derive(Clone, Debug)]
pub struct Carry {
    /// That period, which never changes. `None` if nothing can roll over from it.
    pub last: Option<Arc<PastPeriod>>,
    /// What it hasn't used. Its calls in flight count at the most that they can cost.
    pub unspent: i64,
    stale_at: Time,
}

impl Carry {
    pub const NOTHING: Self = Self { last: None, unspent: 0, stale_at: Time::FAR_FUTURE };

    /// `usage` is that of the period's `limits`.
    pub fn new(last: Arc<PastPeriod>, usage: &LimitUsage, now: Time) -> Self {
        let (used, held) = usage.budgets.first().map_or((0, 0), |usage| (usage.used, usage.held_in_all()));
        let stale_at = match held {
            0 if now < last.end + OVERLAP => now + OVERLAP_CHECK,
            0 => Time::FAR_FUTURE,
            _ => Time::EPOCH,
        };
        Self { unspent: last.unspent(used.saturating_add(held)), last: Some(last), stale_at }
    }

    pub fn is_current(&self, now: Time) -> bool {
        now < self.stale_at
    }

    #[must_use]
    pub fn kept_a_moment(self, now: Time) -> Self {
        Self { stale_at: now + OVERLAP_CHECK, ..self }
    }
}

/// A period that has ended.
#[derive(Clone, Debug)]
pub struct PastPeriod {
    /// As it stood at the end.
    pub budget: EffectiveBudget,
    /// Before the end of the budget's window, if a new schedule or anchor took over.
    pub(super) end: Time,
    /// Whether it ran its full length. If not, it passes on no more than was carried into it, or else each change of
    /// schedule would give away one more limit.
    pub(super) is_whole: bool,
}

impl PastPeriod {
    /// The budget up to the period's end.
    pub fn counted(&self) -> EffectiveBudget {
        EffectiveBudget { window: Window { end: self.end, ..self.budget.window }, ..self.budget.clone() }
    }

    /// That, ready to have its usage read.
    pub fn limits(&self) -> EffectiveLimits {
        EffectiveLimits::of_budget(self.counted(), self.budget.window.start)
    }

    /// For one that seems to have been cut short, when it was due to end, if that has passed.
    pub fn due_end(&self, now: Time) -> Option<Time> {
        Some(self.budget.window.end).filter(|&due| self.end < due && due <= now)
    }

    /// `at_due_end` is the period as it stood at `due_end`. If its window is the same, this one did run in full, and a
    /// change made afterward moved the next period's start back.
    pub fn reconsider(&mut self, at_due_end: Option<Self>) {
        if let Some(whole) = at_due_end.filter(|it| it.budget.window == self.budget.window) {
            *self = Self { end: self.end, ..whole };
        }
    }

    pub fn unspent(&self, used: i64) -> i64 {
        self.left_of(self.budget.carried, used)
    }

    fn left_of(&self, offered: i64, used: i64) -> i64 {
        let carried = offered.min(self.budget.most_carried);
        let left = (self.budget.own_limit().saturating_add(carried) - used).max(0);
        if self.is_whole { left } else { left.min(carried) }
    }
}

/// A walk back through the periods that a budget really had. It ends as soon as no earlier one could change the carry,
/// which for most subjects is after two or three.
#[derive(Clone, Debug)]
pub struct LookBack {
    /// That of the earliest period so far.
    start: Time,
    first_seen: Time,
    /// With what each used. Newest first.
    periods: Vec<(PastPeriod, i64)>,
}

impl LookBack {
    /// Starts from the period before this budget's own.
    pub fn new(budget: &EffectiveBudget, first_seen: Time) -> Self {
        Self { start: budget.window.start, first_seen, periods: Vec::new() }
    }

    /// When the next period that must be added ended, if any must.
    pub fn next_end(&self) -> Option<Time> {
        let is_settled = !self.periods.is_empty() && self.offered_to_last(0) == self.offered_to_last(i64::MAX);
        (!is_settled && self.first_seen < self.start && self.periods.len() < MAX_PERIODS).then_some(self.start)
    }

    pub fn add(&mut self, period: PastPeriod, used: i64) {
        self.start = period.budget.window.start;
        self.periods.push((period, used));
    }

    /// The period before the budget's own, with its own carry.
    pub fn last_period(self) -> Option<PastPeriod> {
        let offered = self.offered_to_last(0);
        let (mut last, _) = self.periods.into_iter().next()?;
        last.budget.carry(offered);
        Some(last)
    }

    /// What the last period began with, if the earliest so far was offered `earliest`.
    fn offered_to_last(&self, earliest: i64) -> i64 {
        let Some(((last, _), earlier)) = self.periods.split_first() else { return 0 };
        let offered = earlier.iter().rfold(earliest, |offered, (period, used)| period.left_of(offered, *used));
        offered.min(last.budget.most_carried)
    }
}
