//! The limits that bear on one caller at one instant, with their overrides, seats, grants and periods worked out.

use std::sync::Arc;

use super::Caller;
use crate::policy::{Budget, Concurrency, Filter, Flow, Governor, Limits, Measure, Mode, Policy, Schedule, Task};
use crate::types::{Grant, Money, Name, Override, Scope, Subject, Time, Window};

/// Which of a caller's limits are wanted.
#[derive(Clone, Copy, Debug)]
pub enum Purpose<'a> {
    /// Those for every model, since a swap may land on any.
    Call {
        task: &'a str,
    },
    Credit {
        task: &'a str,
        credit: &'a str,
    },
    /// All but the global ones.
    Allowance,
    /// The global ones too.
    Oversight,
}

#[derive(Clone, Debug)]
pub struct EffectiveBudget {
    pub rule: Arc<Budget>,
    pub subject: Subject,
    /// After overrides and seats.
    pub limit: i64,
    pub window: Window,
    /// Those that haven't expired, in the order they are spent.
    pub grants: Vec<Grant>,
}

#[derive(Clone, Debug)]
pub struct EffectiveGovernor {
    pub rule: Arc<Governor>,
    pub subject: Subject,
    pub rate: Flow,
    pub burst: i64,
}

#[derive(Clone, Debug)]
pub struct EffectiveConcurrency {
    pub rule: Arc<Concurrency>,
    pub subject: Subject,
    pub limit: i64,
}

#[derive(Clone, Debug, Default)]
pub struct EffectiveLimits {
    pub now: Time,
    /// For a call, the user whose `UserState` bears on it.
    pub user: Option<Subject>,
    /// For a call, how much its user may have at the provider's risk before their calls are paused.
    pub provider_risk_limit: Option<Money>,
    /// For a line of a batch, what its user's lines in slices hold.
    pub held_in_slices: Money,
    pub budgets: Vec<EffectiveBudget>,
    pub governors: Vec<EffectiveGovernor>,
    pub concurrency: Vec<EffectiveConcurrency>,
}

impl EffectiveLimits {
    /// Budgets on an interval still need `EffectiveBudget::anchor`, since only a store knows when a subject was first seen.
    pub fn new(policy: &Policy, caller: &Caller, purpose: Purpose<'_>, now: Time) -> Self {
        let user = caller.subject(Scope::User).filter(|_| matches!(purpose, Purpose::Call { .. }));
        let mut limits = Self { now, user, ..Self::default() };
        let finder = Finder { policy, caller, purpose, now };
        finder.each(|rule: &Arc<Budget>, subject, change| {
            let account = caller.account(rule.per);
            let seats = account.and_then(|account| account.seats).filter(|_| rule.per_seat).unwrap_or(1);
            let limit = change.and_then(|change| change.limit).unwrap_or(rule.limit).saturating_mul(seats.into());
            let anchor = account.and_then(|account| account.billing_anchor);
            let takes_grants = rule.grants_apply && matches!(rule.per, Scope::User | Scope::Org);
            let grants = (account.filter(|_| takes_grants).into_iter().flat_map(|account| &account.grants))
                .filter(|grant| grant.budget == rule.name && grant.unit == rule.measure.unit())
                .filter(|grant| grant.expires_at.is_none_or(|expiry| now < expiry));
            let window = rule.resets.window(now, &policy.timezone, anchor);
            let grants = grants.cloned().collect();
            limits.budgets.push(EffectiveBudget { rule: rule.clone(), subject, limit, window, grants });
        });
        finder.each(|rule: &Arc<Governor>, subject, change| {
            let rate = change.and_then(|change| change.rate).map(|(amount, period_ms)| Flow { amount, period_ms });
            let burst = change.and_then(|change| change.burst).unwrap_or(rule.burst);
            let rate = rate.unwrap_or(rule.rate);
            limits.governors.push(EffectiveGovernor { rule: rule.clone(), subject, rate, burst });
        });
        finder.each(|rule: &Arc<Concurrency>, subject, change| {
            let limit = change.and_then(|change| change.limit).unwrap_or(rule.limit);
            limits.concurrency.push(EffectiveConcurrency { rule: rule.clone(), subject, limit });
        });
        limits
    }

    /// Each limit that can make a call wait its turn: governors, concurrency caps, and budgets with a pace.
    pub fn throttles(&self) -> impl Iterator<Item = (&Subject, &Name)> {
        self.throttles_with_filters().map(|(subject, name, _)| (subject, name))
    }

    /// The same, with the calls that each counts.
    pub fn throttles_with_filters(&self) -> impl Iterator<Item = (&Subject, &Name, &Filter)> {
        let paced = self.budgets.iter().filter(|budget| budget.rule.degrade.iter().any(|step| step.pace.is_some()));
        (self.governors.iter().map(|it| (&it.subject, &it.rule.name, &it.rule.filter)))
            .chain(self.concurrency.iter().map(|it| (&it.subject, &it.rule.name, &it.rule.filter)))
            .chain(paced.map(|it| (&it.subject, &it.rule.name, &it.rule.filter)))
    }

    /// Takes one slot from each concurrency cap that has several, and that also counts calls which can't wait long.
    pub fn spare_a_slot(&mut self, policy: &Policy) {
        for cap in self.concurrency.iter_mut().filter(|cap| cap.limit > 1) {
            let counts = |task: &Arc<Task>| !task.background && cap.rule.filter.has_task(&task.name);
            cap.limit -= i64::from(policy.tasks.values().any(counts));
        }
    }

    pub(super) fn observes(&self) -> bool {
        self.budgets.iter().any(|budget| budget.rule.mode == Mode::Observe)
            || self.governors.iter().any(|governor| governor.rule.mode == Mode::Observe)
            || self.concurrency.iter().any(|cap| cap.rule.mode == Mode::Observe)
    }
}

impl EffectiveBudget {
    pub fn needs_anchor(&self) -> bool {
        matches!(self.rule.resets, Schedule::Interval { .. })
    }

    /// Lays an interval's grid from when the subject was first seen.
    pub fn anchor(&mut self, first_seen: Time, policy: &Policy, now: Time) {
        self.window = self.rule.resets.window(now, &policy.timezone, Some(first_seen));
    }
}

/// What the three kinds of limit have in common.
trait Rule: Sized {
    fn listed_in(limits: &Limits) -> &[Arc<Self>];
    fn parts(&self) -> (&Name, Scope, &Filter, &Measure);
}

impl Rule for Budget {
    fn listed_in(limits: &Limits) -> &[Arc<Self>] {
        &limits.budgets
    }

    fn parts(&self) -> (&Name, Scope, &Filter, &Measure) {
        (&self.name, self.per, &self.filter, &self.measure)
    }
}

impl Rule for Governor {
    fn listed_in(limits: &Limits) -> &[Arc<Self>] {
        &limits.governors
    }

    fn parts(&self) -> (&Name, Scope, &Filter, &Measure) {
        (&self.name, self.per, &self.filter, &self.measure)
    }
}

impl Rule for Concurrency {
    fn listed_in(limits: &Limits) -> &[Arc<Self>] {
        &limits.concurrency
    }

    fn parts(&self) -> (&Name, Scope, &Filter, &Measure) {
        (&self.name, self.per, &self.filter, &Measure::Requests)
    }
}

struct Finder<'a> {
    policy: &'a Policy,
    caller: &'a Caller,
    purpose: Purpose<'a>,
    now: Time,
}

impl Finder<'_> {
    /// Visits the caller's own limits, then those borrowed from other plans, then the global ones.
    fn each<R: Rule>(&self, mut found: impl FnMut(&Arc<R>, Subject, Option<&Override>)) {
        let of_plan = R::listed_in(&self.caller.plan.limits).iter().filter(|rule| rule.parts().1 != Scope::Org);
        let org_plan = self.caller.org_plan(self.policy);
        let of_org = R::listed_in(&org_plan.limits).iter().filter(|rule| rule.parts().1 == Scope::Org);
        let mut visit = |rule: &Arc<R>, change: Option<&Override>| {
            if let Some(subject) = self.caller.subject(rule.parts().1).filter(|_| self.is_wanted(rule.as_ref())) {
                found(rule, subject, change);
            }
        };
        for rule in of_plan.chain(of_org) {
            let change = self.override_of(rule.as_ref());
            if change.and_then(|change| self.borrowed::<R>(change)).is_none() {
                visit(rule, change);
            }
        }
        for change in self.caller.accounts().flat_map(|account| &account.overrides) {
            if let Some(rule) = self.borrowed::<R>(change) {
                visit(rule, Some(change));
            }
        }
        if !matches!(self.purpose, Purpose::Allowance) {
            R::listed_in(&self.policy.global).iter().for_each(|rule| visit(rule, None));
        }
    }

    fn override_of(&self, rule: &impl Rule) -> Option<&Override> {
        let (name, scope, _, measure) = rule.parts();
        // One that was made when the limit counted something else means nothing now.
        self.caller.override_of(name, scope, self.now).filter(|change| change.unit == measure.unit())
    }

    /// The other plan's limit, if it still exists and this override is the one in force for it.
    fn borrowed<R: Rule>(&self, change: &Override) -> Option<&Arc<R>> {
        let plan = self.policy.plans.get(change.from_plan.as_ref()?)?;
        let rule = R::listed_in(&plan.limits).iter().find(|rule| rule.parts().0 == change.name)?;
        self.override_of(rule.as_ref()).is_some_and(|in_force| std::ptr::eq(in_force, change)).then_some(rule)
    }

    fn is_wanted(&self, rule: &impl Rule) -> bool {
        let (_, _, filter, measure) = rule.parts();
        match (self.purpose, measure) {
            (Purpose::Allowance | Purpose::Oversight, _) => true,
            (Purpose::Credit { task, credit }, Measure::Credit(counted)) => counted == credit && filter.has_task(task),
            (Purpose::Credit { .. }, _) | (Purpose::Call { .. }, Measure::Credit(_)) => false,
            (Purpose::Call { task }, _) => filter.has_task(task),
        }
    }
}
