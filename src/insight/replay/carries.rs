//! What rolls over in a replay, in which the draft is taken to have been in force all along.

use foldhash::HashMap;

use super::callers::Callers;
use super::counters::ReplayCounters;
use crate::events::Row;
use crate::limits::{Caller, EffectiveBudget, LastCall, LookBack, PastTerms, account_holder};
use crate::policy::Policy;
use crate::types::{Scope, Subject, Time, Window};

pub(super) struct ReplayCarries {
    /// Those of the budgets that have a rollover.
    scopes: Vec<Scope>,
    /// Each subject's last call in each day, and before each change of plan or org.
    calls: HashMap<Subject, Vec<LastCall>>,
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
        for parent in &row.parents {
            callers.first_seen(&Subject::Org(parent.clone()), row.time);
        }
        for subject in self.scopes.iter().filter_map(|&scope| row.subject(scope)) {
            callers.first_seen(&subject, row.time);
            let org = row.org.clone().filter(|_| subject.scope() == Scope::User);
            let (calls, day) = (self.calls.entry(subject).or_default(), row.time.start_of_utc_day());
            calls.pop_if(|last| last.plan == plan && last.org == org && last.time.start_of_utc_day() == day);
            calls.push(LastCall { time: row.time, plan: plan.clone(), org });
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
        let first_seen = callers.first_seen(&budget.subject, now);
        let mut look_back = LookBack::new(budget, first_seen);
        let user = callers.history(account_holder(budget, caller).cloned().map(Subject::User));
        let calls = self.calls.get(&budget.subject).map_or(&[][..], Vec::as_slice);
        while let Some(end) = look_back.next_end() {
            let last_call = calls.iter().rfind(|call| call.time < end).cloned();
            let terms = PastTerms { caller, budget, first_seen, end, user, last_call };
            let Some(period) = terms.period(policy, callers.history(terms.org().map(Subject::Org))) else { break };
            let used = counters.used_in(&period.budget);
            look_back.add(period, used);
        }
        let unspent = look_back.last_period().map_or(0, |last| last.unspent(counters.used_in(&last.budget)));
        self.known.insert(key, (budget.window, unspent));
        unspent
    }
}
