//! The limits that bear on one caller at one instant, with their overrides, seats, grants and periods worked out.

use std::sync::Arc;

use super::caller::{Caller, Parent, stored_plan};
use crate::policy::{
    Budget, Concurrency, Filter, Flow, Governor, Limits, Measure, Mode, Percent, Policy, Schedule, Task,
};
use crate::types::{Account, Grant, Money, Name, Override, Scope, Subject, Time, Window};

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
    /// Whether the subject is an org above the caller's own.
    pub is_of_parent: bool,
    /// After overrides and seats, and with `carried`.
    pub limit: i64,
    /// What has rolled over from the period before.
    pub carried: i64,
    /// The most that may roll over.
    pub most_carried: i64,
    pub window: Window,
    /// What its periods are counted from, if not from the calendar.
    pub anchor: Option<Time>,
    /// Those that are usable, in the order they are spent.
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
    /// That of the caller's plan.
    pub markup: Percent,
    pub budgets: Vec<EffectiveBudget>,
    pub governors: Vec<EffectiveGovernor>,
    pub concurrency: Vec<EffectiveConcurrency>,
}

impl EffectiveLimits {
    /// Some budgets still need `EffectiveBudget::anchor` and `carry`, since only a store knows a subject's past.
    pub fn new(policy: &Policy, caller: &Caller, purpose: Purpose<'_>, now: Time) -> Self {
        Self::under(caller.policy_in(policy), caller, purpose, now)
    }

    /// The same, under just this policy, whatever trial it has.
    pub(super) fn under(policy: &Policy, caller: &Caller, purpose: Purpose<'_>, now: Time) -> Self {
        let user = caller.subject(Scope::User).filter(|_| matches!(purpose, Purpose::Call { .. }));
        let mut limits = Self { now, user, markup: caller.plan.markup, ..Self::default() };
        let finder = Finder { policy, caller, purpose, now };
        finder.each(|rule: &Arc<Budget>, holder, subject, change| {
            let account = holder.account(rule.per);
            let seats = account.and_then(|account| account.seats).filter(|_| rule.per_seat).unwrap_or(1);
            let for_one = change.and_then(|change| change.limit).unwrap_or(rule.limit);
            let anchor = account.and_then(|account| account.billing_anchor);
            let takes_grants = rule.grants_apply && matches!(rule.per, Scope::User | Scope::Org);
            let grants = (account.filter(|_| takes_grants).into_iter().flat_map(|account| &account.grants))
                .filter(|grant| grant.budget == rule.name && grant.unit == rule.measure.unit() && grant.is_usable(now));
            limits.budgets.push(EffectiveBudget {
                rule: rule.clone(),
                subject,
                is_of_parent: matches!(holder, Holder::Parent(_)),
                limit: for_one.saturating_mul(seats.into()),
                carried: 0,
                most_carried: rule.rollover.of(for_one).saturating_mul(seats.into()),
                window: rule.resets.window(now, &policy.timezone, anchor),
                anchor,
                grants: grants.cloned().collect(),
            });
        });
        finder.each(|rule: &Arc<Governor>, _, subject, change| {
            let rate = change.and_then(|change| change.rate).map(|(amount, period_ms)| Flow { amount, period_ms });
            let burst = change.and_then(|change| change.burst).unwrap_or(rule.burst);
            let rate = rate.unwrap_or(rule.rate);
            limits.governors.push(EffectiveGovernor { rule: rule.clone(), subject, rate, burst });
        });
        finder.each(|rule: &Arc<Concurrency>, _, subject, change| {
            let limit = change.and_then(|change| change.limit).unwrap_or(rule.limit);
            limits.concurrency.push(EffectiveConcurrency { rule: rule.clone(), subject, limit });
        });
        limits
    }

    /// One budget alone, to read its usage.
    pub fn of_budget(budget: EffectiveBudget, now: Time) -> Self {
        Self { now, budgets: vec![budget], ..Self::default() }
    }

    /// Whether the caller is charged a price that isn't the cost, and so must not learn the cost.
    pub fn hides_cost(&self) -> bool {
        self.markup != Percent::default() && self.budgets.iter().any(|budget| budget.rule.measure == Measure::Price)
    }

    #[must_use]
    pub fn without_cost(mut self) -> Self {
        self.budgets.retain(|budget| budget.rule.measure != Measure::Usd);
        self.governors.retain(|governor| governor.rule.measure != Measure::Usd);
        self
    }

    /// A cost in the terms of a limit on dollars.
    pub(super) fn in_dollars(&self, cost: Money, measure: &Measure) -> i64 {
        self.markup_in(measure).added_to(cost.nanodollars())
    }

    /// The highest cost that so much of a limit on dollars pays for.
    pub(super) fn cost_within(&self, room: i64, measure: &Measure) -> Money {
        Money::from_nanodollars(self.markup_in(measure).taken_out_of(room))
    }

    fn markup_in(&self, measure: &Measure) -> Percent {
        if *measure == Measure::Price { self.markup } else { Percent::default() }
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
        self.anchor = Some(first_seen);
        self.window = self.rule.resets.window(now, &policy.timezone, self.anchor);
    }

    /// Adds what the period before left unspent, as far as the rollover allows.
    pub fn carry(&mut self, unspent: i64) {
        self.carried = unspent.clamp(0, self.most_carried);
        self.limit = self.limit.saturating_add(self.carried);
    }

    /// The limit without what has rolled over.
    pub fn own_limit(&self) -> i64 {
        self.limit - self.carried
    }

    /// The org that it counts, if that is above the caller's own.
    pub fn parent(&self) -> Option<&Name> {
        if let (Subject::Org(org), true) = (&self.subject, self.is_of_parent) { Some(org) } else { None }
    }

    /// Whether it is the budget that a row means by these.
    pub fn is(&self, name: &str, scope: Scope, parent: Option<&Name>) -> bool {
        self.rule.name == name && self.rule.per == scope && self.parent() == parent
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

/// Whose accounts a limit takes its overrides, seats and grants from.
#[derive(Clone, Copy)]
enum Holder<'a> {
    Caller(&'a Caller),
    /// It has only limits that are `per: org`.
    Parent(&'a Parent),
}

impl<'a> Holder<'a> {
    fn subject(self, scope: Scope) -> Option<Subject> {
        match self {
            Self::Caller(caller) => caller.subject(scope),
            Self::Parent(parent) => (scope == Scope::Org).then(|| Subject::Org(parent.name.clone())),
        }
    }

    fn account(self, scope: Scope) -> Option<&'a Account> {
        match self {
            Self::Caller(caller) => caller.account(scope),
            Self::Parent(parent) => (scope == Scope::Org).then_some(&parent.account),
        }
    }
}

struct Finder<'a> {
    policy: &'a Policy,
    caller: &'a Caller,
    purpose: Purpose<'a>,
    now: Time,
}

impl<'a> Finder<'a> {
    /// Visits the caller's own limits, then those of each org above, then the global ones.
    fn each<R: Rule + 'a>(&self, mut found: impl FnMut(&Arc<R>, Holder<'a>, Subject, Option<&Override>)) {
        let mut visit = |rule: &Arc<R>, holder: Holder<'a>, change: Option<&Override>| {
            if let Some(subject) = holder.subject(rule.parts().1).filter(|_| self.is_wanted(rule.as_ref())) {
                found(rule, holder, subject, change);
            }
        };
        let (caller, own) = (self.caller, Holder::Caller(self.caller));
        let of_plan = R::listed_in(&caller.plan.limits).iter().filter(|rule| rule.parts().1 != Scope::Org);
        let of_org = R::listed_in(&caller.org_plan(self.policy).limits).iter().filter(|it| it.parts().1 == Scope::Org);
        self.each_of(own, of_plan.chain(of_org), caller.accounts(), &mut visit);
        for parent in &caller.parents {
            let rules = stored_plan(&parent.account, self.policy).into_iter().flat_map(|it| R::listed_in(&it.limits));
            self.each_of(Holder::Parent(parent), rules, [&*parent.account].into_iter(), &mut visit);
        }
        if !matches!(self.purpose, Purpose::Allowance) {
            R::listed_in(&self.policy.global).iter().for_each(|rule| visit(rule, own, None));
        }
    }

    /// Visits a holder's limits, and then those that its accounts have borrowed from other plans.
    fn each_of<R: Rule + 'a>(
        &self,
        holder: Holder<'a>,
        rules: impl Iterator<Item = &'a Arc<R>>,
        accounts: impl Iterator<Item = &'a Account>,
        visit: &mut impl FnMut(&Arc<R>, Holder<'a>, Option<&Override>),
    ) {
        for rule in rules {
            let change = self.override_of(holder, rule.as_ref());
            if change.and_then(|change| self.borrowed::<R>(holder, change)).is_none() {
                visit(rule, holder, change);
            }
        }
        for change in accounts.flat_map(|account| &account.overrides) {
            if let Some(rule) = self.borrowed::<R>(holder, change) {
                visit(rule, holder, Some(change));
            }
        }
    }

    fn override_of(&self, holder: Holder<'a>, rule: &impl Rule) -> Option<&'a Override> {
        let (name, scope, _, measure) = rule.parts();
        let change = holder.account(scope)?.overrides.iter().find(|change| change.name == name)?;
        // One that was made when the limit counted something else means nothing now.
        (change.expires_at.is_none_or(|expiry| self.now < expiry) && change.unit == measure.unit()).then_some(change)
    }

    /// The other plan's limit, if it still exists and this override is the one in force for it.
    fn borrowed<R: Rule>(&self, holder: Holder<'a>, change: &Override) -> Option<&Arc<R>> {
        let plan = self.policy.plans.get(change.from_plan.as_ref()?)?;
        let rule = R::listed_in(&plan.limits).iter().find(|rule| rule.parts().0 == change.name)?;
        self.override_of(holder, rule.as_ref()).is_some_and(|in_force| std::ptr::eq(in_force, change)).then_some(rule)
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
