//! What rolls over in a replay, in which the draft is taken to have been in force all along.

use foldhash::HashMap;

use super::callers::Callers;
use super::counters::ReplayCounters;
use crate::events::Row;
use crate::limits::{Caller, EffectiveBudget, LookBack, PastTerms, account_holders};
use crate::policy::Policy;
use crate::types::{Name, Scope, Subject, Time, Window};

pub(super) struct ReplayCarries {
    /// Those of the budgets that have a rollover.
    scopes: Vec<Scope>,
    /// The time and plan of each subject's last call in each day, and before each change of plan.
    calls: HashMap<Subject, Vec<(Time, Name)>>,
    /// By subject and budget's signature: its latest period, and what the one before left unspent.
    known: HashMap<(Subject, u64), (Window, i64)>,
}

impl ReplayCarries {
    pub fn new(draft: &Policy) -> Self {
        let mut scopes: Vec<_> = draft.all_budgets().filter(|it| it.rolls_over()).map(|it| it.per).collect();
        scopes.sort_unstable();
        scopes.dedup();
        Self { scopes, calls: <_>::default(), known: <_>::default() }
    }

    pub fn is_needed(&self) -> bool {
        !self.scopes.is_empty()
    }

    /// Notes the plan that a row's subjects were on, and that they have been seen.
    pub fn note_call(&mut self, row: &Row, callers: &mut Callers<'_>) {
        if !self.is_needed() {
            return;
        }
        let plan = callers.of(row).plan.name.clone();
        let parents = row.parents.iter().cloned().map(Subject::Org);
        for subject in self.scopes.iter().filter_map(|&scope| row.subject(scope)).chain(parents) {
            callers.first_seen(&subject, row.time);
            let calls = self.calls.entry(subject).or_default();
            calls.pop_if(|(time, last)| *last == plan && time.start_of_utc_day() == row.time.start_of_utc_day());
            calls.push((row.time, plan.clone()));
        }
    }

    /// What the period before the budget's own left unspent.
    pub fn unspent(
        &mut self,
        (callers, counters): (&mut Callers<'_>, &mut ReplayCounters),
        (policy, caller): (&Policy, &Caller),
        budget: &EffectiveBudget,
        now: Time,
    ) -> i64 {
        let key = (budget.subject.clone(), budget.rule.selector.signature);
        if let Some(&(_, unspent)) = self.known.get(&key).filter(|(window, _)| *window == budget.window) {
            return unspent;
        }
        let mut look_back = LookBack::new(budget, callers.first_seen(&budget.subject, now));
        let [user, org] = account_holders(budget, caller).map(Option::<&Name>::cloned);
        let (user, org) = (callers.history(user.map(Subject::User)), callers.history(org.map(Subject::Org)));
        let calls = self.calls.get(&budget.subject).map_or(&[][..], Vec::as_slice);
        while let Some(period) = look_back.next_period(policy) {
            let call = calls.iter().rfind(|(time, _)| *time < period.window.end).map(|(time, plan)| (*time, plan));
            let (terms, used) = (PastTerms { caller, user, org }.of(period, policy, call), counters.used_in(period));
            look_back.add(terms.as_ref(), used);
        }
        let unspent = look_back.last_allowance() - counters.used_in(&budget.in_period_before(policy));
        self.known.insert(key, (budget.window, unspent));
        unspent
    }
}
