//! What a budget's past periods have left to roll over.
//!
//! Nothing is stored and no timer runs. The carry is worked out from what each past period allowed and what it used.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, EffectiveBudget, EffectiveLimits, LimitUsage, Purpose};
use crate::policy::Policy;
use crate::types::{Account, Name, Subject, Time};

/// What was left before so many periods is forgotten.
const MAX_PERIODS: usize = 400;
/// For so long into a period, a replica whose clock is behind may still admit calls in the one before.
const OVERLAP: Duration = Duration::from_mins(5);
/// How often the period before is read again in that time.
const OVERLAP_CHECK: Duration = Duration::from_secs(1);

/// What the period before a budget's own has left.
#[derive(Clone, Copy, Debug)]
pub struct Carry {
    /// What that period allowed, which never changes.
    pub allowed: i64,
    /// What it hasn't used of that. Its calls in flight count at the most that they can cost.
    pub unspent: i64,
    stale_at: Time,
}

impl Carry {
    /// `last` is the usage of the budget's `last_period`.
    pub fn new(allowed: i64, last: &LimitUsage, budget: &EffectiveBudget, now: Time) -> Self {
        let (used, held) = last.budgets.first().map_or((0, 0), |last| (last.used, last.held_in_all()));
        let stale_at = match held {
            0 if allowed > 0 && now < budget.window.start + OVERLAP => now + OVERLAP_CHECK,
            0 => Time::FAR_FUTURE,
            _ => Time::EPOCH,
        };
        Self { allowed, unspent: allowed - used.saturating_add(held), stale_at }
    }

    pub fn is_current(&self, now: Time) -> bool {
        now < self.stale_at
    }

    #[must_use]
    pub fn kept_a_moment(self, now: Time) -> Self {
        Self { stale_at: now + OVERLAP_CHECK, ..self }
    }
}

/// A walk back through a budget's periods. It ends as soon as no earlier one could change the carry, which for most
/// subjects is after two or three.
#[derive(Clone, Debug)]
pub struct LookBack {
    /// The budget, in the earliest period so far.
    budget: EffectiveBudget,
    first_seen: Time,
    /// Newest first.
    periods: Vec<PastPeriod>,
    has_ended: bool,
}

#[derive(Clone, Copy, Debug)]
struct PastPeriod {
    limit: i64,
    most_carried: i64,
    used: i64,
}

impl LookBack {
    /// Starts from the period before this budget's own.
    pub fn new(budget: &EffectiveBudget, first_seen: Time) -> Self {
        Self { budget: budget.clone(), first_seen, periods: Vec::new(), has_ended: false }
    }

    /// The budget in the next period that must be added, if any must.
    pub fn next_period(&mut self, policy: &Policy) -> Option<&EffectiveBudget> {
        let is_settled = !self.periods.is_empty() && self.carried_from(0) == self.carried_from(i64::MAX);
        let is_first = self.budget.window.start <= self.first_seen;
        if self.has_ended || is_settled || is_first || self.periods.len() == MAX_PERIODS {
            return None;
        }
        self.budget = self.budget.in_period_before(policy);
        Some(&self.budget)
    }

    /// `terms` is the budget as it stood when that period ended. A period without a rollover carries nothing on.
    pub fn add(&mut self, terms: Option<&EffectiveBudget>, used: i64) {
        match terms.filter(|terms| terms.most_carried > 0) {
            Some(it) => self.periods.push(PastPeriod { limit: it.own_limit(), most_carried: it.most_carried, used }),
            None => self.has_ended = true,
        }
    }

    /// What the last period allowed, with its own carry. What it didn't use of that rolls over.
    pub fn last_allowance(&self) -> i64 {
        self.periods.first().map_or(0, |last| last.limit.saturating_add(self.carried_from(0)))
    }

    /// What the last period began with, if the earliest so far was offered `earliest`.
    fn carried_from(&self, earliest: i64) -> i64 {
        let mut carried = earliest;
        for (index, period) in self.periods.iter().enumerate().rev() {
            carried = carried.min(period.most_carried);
            if index > 0 {
                carried = (period.limit.saturating_add(carried) - period.used).max(0);
            }
        }
        carried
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

/// What is known of a subject's past, from which its budget in an earlier period can be worked out.
pub struct PastTerms<'a> {
    pub caller: &'a Caller,
    /// Those of the accounts that `account_holders` names.
    pub user: AccountHistory<'a>,
    pub org: AccountHistory<'a>,
}

impl PastTerms<'_> {
    /// The budget as it stood when its period ended, under the policy of that time, if the subject had it then.
    /// `last_call` is the time and the plan of its last call before then, since a key or a header may name a plan.
    pub fn of(
        &self,
        budget: &EffectiveBudget,
        policy: &Policy,
        last_call: Option<(Time, &Name)>,
    ) -> Option<EffectiveBudget> {
        let (end, policy, [user, org]) =
            (budget.window.end, self.caller.policy_in(policy), account_holders(budget, self.caller));
        let [user_account, org_account] = [self.user, self.org].map(|history| history.before(end).cloned());
        let is_outdated =
            |time| [self.user, self.org].iter().any(|it| it.has_changed(time, end, |it| it.plan.as_ref()));
        let called = last_call.filter(|&(time, _)| !is_outdated(time)).map(|(_, plan)| plan);
        let stored = [&user_account, &org_account].into_iter().flatten().find_map(|account| account.plan.as_ref());
        let plan = called.or(stored).map_or(&policy.default_plan, |plan| policy.plan_or_default(plan)).clone();
        let (key, user, org) = (self.caller.key.clone(), user.cloned(), org.cloned());
        let then = Caller { key, user, org, user_account, org_account, ..Caller::on_plan(plan) };
        let limits = EffectiveLimits::under(policy, &then, Purpose::Oversight, end - Duration::from_millis(1));
        let (rule, mut budgets) = (&budget.rule, limits.budgets.into_iter());
        budgets.find(|then| then.is(&rule.name, rule.per, None) && then.rule.measure.unit() == rule.measure.unit())
    }
}

/// The user and the org whose accounts bear on a budget. Every caller who shares that budget gives the same.
pub fn account_holders<'a>(budget: &'a EffectiveBudget, caller: &'a Caller) -> [Option<&'a Name>; 2] {
    let is_app_key = caller.key.as_ref().is_some_and(|key| key.user.is_none());
    match &budget.subject {
        Subject::Org(org) => [None, Some(org)],
        Subject::Global => [None, None],
        Subject::Key(_) if is_app_key => [None, None],
        _ => [caller.user.as_ref(), caller.org.as_ref()],
    }
}
