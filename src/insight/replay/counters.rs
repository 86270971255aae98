//! The counters of a replay: the gateway's own state machine, with no ledger to load a counter from. So each subject
//! keeps one for every plan's budgets, from its first event in each period.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::callers::Callers;
use crate::accounting::{Balance, Counter, CounterKey, State};
use crate::db::{Db, DbError};
use crate::events::{Event, Hold, Row, Settlement, Takes};
use crate::ledger::{draws_before, runs_before};
use crate::limits::{EffectiveBudget, EffectiveLimits, LimitUsage};
use crate::policy::{Budget, Policy, Schedule};
use crate::types::{Scope, Subject, Time, Window};

/// Runs never end, so one is forgotten after this long without a call. If it comes back, it has what it really spent.
const RUN_MEMORY: Duration = Duration::from_hours(7 * 24);
const SWEEP_PERIOD: Duration = Duration::from_hours(24);

pub(super) struct ReplayCounters {
    /// Budgets that count the same events over the same periods are here once.
    pub budgets: Vec<Arc<Budget>>,
    /// The recorded time of the row in hand. A call that is made to wait runs ahead of it.
    pub now: Time,
    pub state: State,
    /// When each run that is remembered last called.
    runs: HashMap<Subject, Time>,
    next_sweep: Time,
    /// What each ended period used, for the budgets of these signatures, which have a rollover.
    ended: HashMap<u64, HashMap<(Subject, Window), i64>>,
}

impl ReplayCounters {
    pub fn new(policy: &Policy) -> Self {
        let mut budgets: Vec<Arc<Budget>> = Vec::new();
        for budget in policy.all_budgets() {
            if budgets
                .iter()
                .all(|it| (&it.selector, it.per, it.resets) != (&budget.selector, budget.per, budget.resets))
            {
                budgets.push(budget.clone());
            }
        }
        let rolling = policy.all_budgets().filter(|budget| budget.rolls_over());
        let ended = rolling.map(|budget| (budget.selector.signature, HashMap::default())).collect();
        Self { budgets, now: Time::EPOCH, state: State::new(1), runs: <_>::default(), next_sweep: Time::EPOCH, ended }
    }

    pub async fn recall_draws(&mut self, db: &Db, before: Time) -> Result<(), DbError> {
        for (subject, grant, drawn) in draws_before(&mut db.pool().acquire().await?, before).await? {
            self.open(&subject, CounterKey::Grant(grant)).used = drawn.into();
        }
        Ok(())
    }

    /// Forgets idle runs, and reads from the ledger's totals what the page's other runs had spent before it.
    pub async fn keep_runs_of(&mut self, db: &Db, page: &[Row], callers: &mut Callers<'_>) -> Result<(), DbError> {
        if self.now >= self.next_sweep {
            self.next_sweep = self.now + SWEEP_PERIOD;
            self.runs.retain(|_, last_call| self.now < *last_call + RUN_MEMORY);
            self.state.shards()[0].retain(|subject, state| {
                state.counters.retain(|_| subject.scope() != Scope::Run || self.runs.contains_key(subject));
                state.drop_expired(self.now)
            });
        }
        let budgets: Vec<_> = self.budgets.iter().filter(|budget| budget.per == Scope::Run).cloned().collect();
        let Some(last) = page.last().filter(|_| !budgets.is_empty()) else { return Ok(()) };
        let mut first_rows = HashMap::default();
        for (run, row) in page.iter().filter_map(|row| Some((row.subject(Scope::Run)?, row))) {
            if self.runs.insert(run.clone(), row.time).is_none() {
                first_rows.insert(run, row);
            }
        }
        let runs: Vec<_> = first_rows.keys().map(Subject::columns).map(|(_, user, run)| [user, run]).collect();
        for (run, total) in runs_before(&mut db.pool().acquire().await?, &runs, last.time).await? {
            let Some(row) = first_rows.get(&run).filter(|row| total.last < row.time) else { continue };
            let mut keys = Vec::new();
            for budget in &budgets {
                let windows = callers.periods(budget, &run, row).into_iter().filter(|it| it.contains(total.first));
                for key in windows.map(|window| CounterKey::Budget(budget.selector.clone(), window)) {
                    keys.extend((!keys.contains(&key)).then_some(key));
                }
            }
            keys.iter().for_each(|key| self.open(&run, key.clone()).add_tally(key, &total.tally(), 1));
        }
        Ok(())
    }

    /// Nothing is ever held or running, since each call ends before the next begins.
    pub fn usage(&mut self, limits: &EffectiveLimits) -> LimitUsage {
        self.state.usage(limits, limits.now).unwrap_or_else(|| {
            CounterKey::all_of(limits).for_each(|(subject, key)| _ = self.open(subject, key));
            self.state.usage(limits, limits.now).unwrap_or_default()
        })
    }

    /// Opens every counter that an event with this row may count in.
    pub fn open_for(&mut self, row: &Row, callers: &mut Callers<'_>) {
        for index in 0..self.budgets.len() {
            let per = self.budgets[index].per;
            let parents = row.parents.iter().filter(|_| per == Scope::Org).cloned().map(Subject::Org);
            row.subject(per).into_iter().chain(parents).for_each(|it| self.open_periods(index, &it, row, callers));
        }
    }

    fn open_periods(&mut self, index: usize, subject: &Subject, row: &Row, callers: &mut Callers<'_>) {
        let budget = &self.budgets[index];
        // Only a billing period can move, so any other that is open needn't be worked out again.
        let is_open = |counter: &Counter| {
            matches!(&counter.key, CounterKey::Budget(counts, window)
            if Arc::ptr_eq(counts, &budget.selector) && window.contains(row.time))
        };
        if budget.resets == Schedule::Billing || !self.state.get_or_add(subject).counters.iter().any(is_open) {
            let selector = budget.selector.clone();
            for window in callers.periods(budget, subject, row) {
                self.open(subject, CounterKey::Budget(selector.clone(), window));
            }
        }
    }

    /// What a budget with a rollover used in a period that has ended.
    pub fn used_in(&mut self, budget: &EffectiveBudget) -> i64 {
        let open = self.state.get(&budget.subject).and_then(|state| state.counter(&CounterKey::of_budget(budget)));
        let ended = || self.ended.get(&budget.rule.selector.signature)?.get(&(budget.subject.clone(), budget.window));
        open.map(|counter| counter.balance.used_parts()).or_else(|| ended().copied()).unwrap_or(0)
    }

    /// Applies an event with what it takes from buckets. A settlement's hold comes just before it, and holds no money.
    pub fn apply(&mut self, mut event: Event, takes: Takes) {
        for draw in event.draws() {
            event
                .who()
                .subject_named(draw.scope, draw.parent.as_ref())
                .inspect(|subject| _ = self.open(subject, CounterKey::Grant(draw.grant.clone())));
        }
        let now = event.time();
        match &mut event {
            Event::Credit(spend) => Arc::make_mut(spend).takes = takes,
            Event::Settlement(settlement) => {
                let if_interrupted = Settlement::new(settlement.call.clone(), <_>::default(), <_>::default());
                self.state.apply(&Event::Hold(Arc::new(Hold { if_interrupted, takes })), now);
            }
            _ => {}
        }
        self.state.apply(&event, now);
    }

    /// Takes from buckets what a call did whose provider then failed it.
    pub fn hold_and_release(&mut self, row: &Row, takes: Takes) {
        let if_interrupted = Settlement::new(Settlement::from(row.clone()).call, <_>::default(), <_>::default());
        let hold = Arc::new(Hold { if_interrupted, takes });
        self.state.apply(&Event::Hold(hold.clone()), row.time);
        self.state.apply(&Event::Release(hold), row.time);
    }

    fn open(&mut self, subject: &Subject, key: CounterKey) -> &mut Balance {
        let counters = &mut self.state.get_or_add(subject).counters;
        let position = counters.iter().position(|counter| counter.key == key).unwrap_or_else(|| {
            for old in counters.extract_if(.., |counter| counter.key.ends_at() <= self.now) {
                if let CounterKey::Budget(selector, window) = old.key
                    && let Some(ended) = self.ended.get_mut(&selector.signature)
                {
                    ended.insert((subject.clone(), window), old.balance.used_parts());
                }
            }
            counters.push(Counter::new(key, Balance::default(), self.now));
            counters.len() - 1
        });
        &mut counters[position].balance
    }
}
