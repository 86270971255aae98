//! What a subject's budget was in an earlier period, worked out from its accounts' histories and its last calls.

use std::sync::Arc;
use std::time::Duration;

use super::{Caller, EffectiveBudget, EffectiveLimits, PastPeriod, Purpose};
use crate::policy::{Policy, Schedule};
use crate::types::{Account, Name, Subject, Time, Window};

/// An account, less its grants, as each change left it. Oldest first.
#[derive(Clone, Debug, Default)]
pub struct AccountHistory(pub Vec<(Time, Arc<Account>)>);

impl AccountHistory {
    /// As it was before this instant.
    pub fn before(&self, time: Time) -> Option<&Arc<Account>> {
        self.0.iter().take_while(|(changed_at, _)| *changed_at < time).last().map(|(_, account)| account)
    }

    /// Whether a field differs between two instants.
    pub fn has_changed(&self, from: Time, to: Time, field: impl Fn(&Account) -> Option<&Name>) -> bool {
        self.before(from).and_then(|it| field(it)) != self.before(to).and_then(|it| field(it))
    }
}

/// A subject's last call on one plan and in one org. A key or a header may name those, and then no account has them.
#[derive(Clone, Debug)]
pub struct LastCall {
    pub time: Time,
    pub plan: Name,
    /// Whether that plan was the default at the time, so that the subject follows any later default.
    pub was_default: bool,
    /// Known only for a user.
    pub org: Option<Name>,
}

impl LastCall {
    /// The plan that the subject keeps until something says otherwise.
    pub fn named_plan(&self) -> Option<&Name> {
        (!self.was_default).then_some(&self.plan)
    }
}

/// What is known of a subject up to the end of an earlier period.
pub struct PastTerms<'a> {
    pub caller: &'a Caller,
    /// As it is now.
    pub budget: &'a EffectiveBudget,
    pub first_seen: Time,
    pub end: Time,
    /// That of `account_holder`.
    pub user: AccountHistory,
    /// Newest first.
    pub last_calls: Vec<LastCall>,
    /// Each that `next_org` has named.
    pub orgs: Vec<(Name, AccountHistory)>,
}

impl PastTerms<'_> {
    /// The org whose account bore on the budget, and then each above it.
    pub fn next_org(&self) -> Option<Name> {
        match (self.orgs.last(), &self.budget.subject) {
            _ if self.orgs.len() == Account::MAX_ORG_LEVELS => None,
            (Some((_, history)), _) => history.before(self.end)?.parent.clone(),
            (None, Subject::Org(org)) => Some(org.clone()),
            (None, _) => {
                let stored = self.user.before(self.end).and_then(|account| account.org.clone());
                stored.or_else(|| self.calls_that_counted().next()?.org.clone())
            }
        }
    }

    /// The period, under the policy of its time. `None` if the subject had no such budget with a rollover then.
    pub fn period(&self, policy: &Policy) -> Option<PastPeriod> {
        let (end, now, user) = (self.end, self.budget, account_holder(self.budget, self.caller));
        let cohort = self.orgs.last().map(|(top, _)| top).or(user);
        let (policy, org) = (cohort.map_or(policy, |cohort| policy.of_cohort(cohort)), self.orgs.first());
        let mut then = Caller {
            key: self.caller.key.clone(),
            user: user.cloned(),
            org: org.map(|(name, _)| name.clone()),
            user_account: self.user.before(end).cloned(),
            org_account: org.and_then(|(_, history)| history.before(end)).cloned(),
            ..Caller::on_plan(policy.default_plan.clone())
        };
        let named = self.last_call(policy).and_then(LastCall::named_plan);
        if let Some(plan) = named.or_else(|| then.accounts().find_map(|account| account.plan.as_ref())) {
            then.plan = policy.plan_or_default(plan).clone();
        }

        let budgets = EffectiveLimits::under(policy, &then, Purpose::Oversight, self.last_instant()).budgets;
        let mut budget = budgets.into_iter().find(|it| it.rule.name == now.rule.name && it.subject == now.subject)?;
        if budget.most_carried == 0 || budget.rule.measure.unit() != now.rule.measure.unit() {
            return None;
        }
        if budget.needs_anchor() {
            budget.anchor(self.first_seen, policy, self.last_instant());
        }
        budget.grants.clear();
        let is_whole = budget.window.end == end && !self.leads_up_to_new_anchor(&budget, policy);
        Some(PastPeriod { budget, end, is_whole })
    }

    fn last_instant(&self) -> Time {
        self.end - Duration::from_millis(1)
    }

    /// The call that tells the plan, unless a stored plan has changed since. Callers on several plans may share a key's
    /// budget or an org's. Each then goes by their own plan, if that was in use in the last period with any calls.
    fn last_call(&self, policy: &Policy) -> Option<&LastCall> {
        let (last, budget) = (self.calls_that_counted().next()?, self.budget);
        let is_shared = account_holder(budget, self.caller).is_none();
        let period = budget.rule.resets.window(last.time.min(self.last_instant()), &policy.timezone, budget.anchor);
        let is_on_own_plan = |call: &&LastCall| call.plan == self.caller.plan.name && call.time >= period.start;
        let call = self.calls_that_counted().find(is_on_own_plan).filter(|_| is_shared).unwrap_or(last);
        let mut histories = self.orgs.first().map(|(_, history)| history).into_iter().chain([&self.user]);
        histories.all(|history| !history.has_changed(call.time, self.end, |it| it.plan.as_ref())).then_some(call)
    }

    /// Those since the user's stored org last changed. An org of one has only its user's calls that named no org.
    fn calls_that_counted(&self) -> impl Iterator<Item = &LastCall> {
        let is_alone = matches!(self.budget.subject, Subject::OrgOfOne(_));
        let calls = self.last_calls.iter().filter(move |call| !is_alone || call.org.is_none());
        calls.filter(|call| !self.user.has_changed(call.time, self.end, |it| it.org.as_ref()))
    }

    /// Whether a billing period is only the time before a subscription that was announced ahead, if only by a second.
    fn leads_up_to_new_anchor(&self, budget: &EffectiveBudget, policy: &Policy) -> bool {
        let Window { start, end } = budget.window;
        let org = self.orgs.first().filter(|_| matches!(budget.subject, Subject::Org(_)));
        let at_start = org.map_or(&self.user, |(_, history)| history).before(start).and_then(|it| it.billing_anchor);
        budget.rule.resets == Schedule::Billing
            && budget.anchor == Some(end)
            && Schedule::Billing.window(start, &policy.timezone, at_start) != budget.window
    }
}

/// The user whose account bears on a budget. Every caller who shares that budget gives the same.
pub fn account_holder<'a>(budget: &EffectiveBudget, caller: &'a Caller) -> Option<&'a Name> {
    match &budget.subject {
        Subject::Org(_) | Subject::Global => None,
        Subject::Key(_) => caller.key.as_ref()?.user.as_ref(),
        _ => caller.user.as_ref(),
    }
}
