//! What rolls over in a replay, in which the draft is taken to have been in force all along.

use foldhash::HashMap;

use super::callers::Callers;
use super::counters::ReplayCounters;
use crate::events::Row;
use crate::limits::{Caller, EffectiveBudget, LastCall, LookBack, PastPeriod, PastTerms, account_holder};
use crate::policy::Policy;
use crate::types::{Name, Scope, Subject, Time, Window};

const MAX_LAST_CALLS: usize = 100;

pub(super) struct ReplayCarries {
    /// Those of the budgets that have a rollover.
    scopes: Vec<Scope>,
    /// Each subject's last call in each day, on each plan and in each org. Oldest first.
    calls: HashMap<Subject, Vec<LastCall>>,
    /// By subject, budget's signature and caller's plan: its latest period, and what the one before left unspent.
    known: HashMap<(Subject, u64, Name), (Window, i64)>,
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
            let today = calls.partition_point(|call| call.time < day);
            calls.extract_if(today.., |call| call.plan == plan && call.org == org).for_each(drop);
            calls.push(LastCall { time: row.time, plan: plan.clone(), was_default: false, org });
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
        let key = (budget.subject.clone(), budget.rule.selector.signature, caller.plan.name.clone());
        if let Some(&(_, unspent)) = self.known.get(&key).filter(|(window, _)| *window == budget.window) {
            return unspent;
        }
        let first_seen = callers.first_seen(&budget.subject, now);
        let mut look_back = LookBack::new(budget, first_seen);
        let calls = self.calls.get(&budget.subject).map_or(&[][..], Vec::as_slice);
        let holder = account_holder(budget, caller).cloned().map(Subject::User);
        // Only an anchor's cut is foreseen. A period that another schedule cut short has the use of all its window.
        let mut used_in = |period: &PastPeriod| {
            let counted = period.counted();
            let is_foreseen = callers.has_moved_into(holder.as_ref().unwrap_or(&budget.subject), counted.window);
            counters.used_in(if is_foreseen { &counted } else { &period.budget })
        };
        let period_ending = |end| {
            let user = callers.history(holder.clone());
            let last_calls = calls.iter().rev().filter(|call| call.time < end).take(MAX_LAST_CALLS).cloned().collect();
            let mut terms = PastTerms { caller, budget, first_seen, end, user, last_calls, orgs: Vec::new() };
            while let Some(org) = terms.next_org() {
                terms.orgs.push((org.clone(), callers.history(Some(Subject::Org(org)))));
            }
            terms.period(policy)
        };
        while let Some(mut period) = look_back.next_end().and_then(period_ending) {
            if let Some(due_end) = period.due_end(now) {
                period.reconsider(period_ending(due_end));
            }
            let used = used_in(&period);
            look_back.add(period, used);
        }
        let unspent = look_back.last_period().map_or(0, |last| last.unspent(used_in(&last)));
        self.known.insert(key, (budget.window, unspent));
        unspent
    }
}
