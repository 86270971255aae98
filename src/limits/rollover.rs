//! What a budget's past periods have left to roll over.
//!
//! Nothing is stored and no timer runs. The carry is worked out from what each past period allowed and what it used.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, EffectiveBudget, EffectiveLimits, LimitUsage, Purpose};
use crate::policy::{Policy, Schedule};
use crate::types::{Account, Name, Subject, Time, Window};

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
    end: Time,
    /// One that wasn't had in full passes on only what it was given. Otherwise each change of schedule would add a limit.
    is_whole: bool,
}

impl PastPeriod {
    /// The budget up to the period's end, ready to have its usage read.
    pub fn limits(&self) -> EffectiveLimits {
        let window = Window { end: self.end, ..self.budget.window };
        EffectiveLimits::of_budget(EffectiveBudget { window, ..self.budget.clone() }, window.start)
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

/// An account, less its grants, as each change left it. Oldest first.
#[derive(Clone, Copy, Debug, Default)]
pub struct AccountHistory<'a>(pub &'a [(Time, Arc<Account>)]);

impl<'a> AccountHistory<'a> {
    /// As it was before this instant.
    pub fn before(self, time: Time) -> Option<&'a Arc<Account>> {
        self.0.iter().take_while(|(changed_at, _)| *changed_at < time).last().map(|(_, account)| account)
    }

    /// Whether a field differs between two instants.
    pub fn has_changed(self, from: Time, to: Time, field: impl Fn(&Account) -> Option<&Name>) -> bool {
        self.before(from).and_then(|it| field(it)) != self.before(to).and_then(|it| field(it))
    }
}

/// The plan and the org that a subject last called under, since a key or a header may name those.
#[derive(Clone, Debug)]
pub struct LastCall {
    pub time: Time,
    pub plan: Name,
    /// Known only for a user.
    pub org: Option<Name>,
}

/// What is known of a subject up to the end of an earlier period, from which its budget then can be worked out.
pub struct PastTerms<'a> {
    pub caller: &'a Caller,
    /// As it is now.
    pub budget: &'a EffectiveBudget,
    pub first_seen: Time,
    pub end: Time,
    /// That of `account_holder`.
    pub user: AccountHistory<'a>,
    pub last_call: Option<LastCall>,
}

impl PastTerms<'_> {
    /// The org whose account bore on the budget.
    pub fn org(&self) -> Option<Name> {
        if let Subject::Org(org) = &self.budget.subject {
            return Some(org.clone());
        }
        let stored = self.user.before(self.end).and_then(|account| account.org.clone());
        stored.or_else(|| self.call_in_same_org()?.org.clone())
    }

    /// The period, under the policy of its time. `None` if the subject had no such budget with a rollover then. `org` is
    /// the history of `self.org()`.
    pub fn period(&self, policy: &Policy, org: AccountHistory<'_>) -> Option<PastPeriod> {
        let (policy, end, now) = (self.caller.policy_in(policy), self.end, self.budget);
        let [user_account, org_account] = [self.user, org].map(|history| history.before(end).cloned());
        let is_on_same_plan = |call: &&LastCall| {
            [self.user, org].iter().all(|history| !history.has_changed(call.time, end, |it| it.plan.as_ref()))
        };
        let called = self.call_in_same_org().filter(is_on_same_plan).map(|call| &call.plan);
        let stored = [&user_account, &org_account].into_iter().flatten().find_map(|account| account.plan.as_ref());
        let plan = called.or(stored).map_or(&policy.default_plan, |plan| policy.plan_or_default(plan)).clone();
        let (key, user) = (self.caller.key.clone(), account_holder(now, self.caller).cloned());
        let then = Caller { key, user, org: self.org(), user_account, org_account, ..Caller::on_plan(plan) };

        let last_instant = end - Duration::from_millis(1);
        let budgets = EffectiveLimits::under(policy, &then, Purpose::Oversight, last_instant).budgets;
        let mut budget = budgets.into_iter().find(|it| it.rule.name == now.rule.name && it.subject == now.subject)?;
        if budget.most_carried == 0 || budget.rule.measure.unit() != now.rule.measure.unit() {
            return None;
        }
        if budget.needs_anchor() {
            budget.anchor(self.first_seen, policy, last_instant);
        }
        budget.grants.clear();
        let payer = if let Subject::Org(_) = budget.subject { org } else { self.user };
        let is_whole = budget.window.end == end && !leads_up_to_new_anchor(&budget, payer, policy);
        Some(PastPeriod { budget, end, is_whole })
    }

    fn call_in_same_org(&self) -> Option<&LastCall> {
        self.last_call.as_ref().filter(|call| !self.user.has_changed(call.time, self.end, |it| it.org.as_ref()))
    }
}

/// Whether a billing period is only the time before a subscription that was announced ahead, if only by a second.
fn leads_up_to_new_anchor(budget: &EffectiveBudget, payer: AccountHistory<'_>, policy: &Policy) -> bool {
    let Window { start, end } = budget.window;
    let at_start = payer.before(start).and_then(|account| account.billing_anchor);
    budget.rule.resets == Schedule::Billing
        && budget.anchor == Some(end)
        && Schedule::Billing.window(start, &policy.timezone, at_start) != budget.window
}

/// The user whose account bears on a budget. Every caller who shares that budget gives the same.
pub fn account_holder<'a>(budget: &EffectiveBudget, caller: &'a Caller) -> Option<&'a Name> {
    match &budget.subject {
        Subject::Org(_) | Subject::Global => None,
        Subject::Key(_) => caller.key.as_ref()?.user.as_ref(),
        _ => caller.user.as_ref(),
    }
}
