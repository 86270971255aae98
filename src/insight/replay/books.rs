//! The counters of a replay. With no ledger to load a counter from, each subject keeps one for every plan's budgets.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use smallvec::SmallVec;

use super::callers::Callers;
use crate::ledger::Sums;
use crate::limits::{Applied, Bucket, Item, Standing, Standings, Taken, tallies};
use crate::policy::{Budget, Policy};
use crate::types::{Name, Row, Scope, Subject, Time, Window};

/// Runs never end, so one is forgotten after this long without a call.
const RUN_MEMORY: Duration = Duration::from_hours(7 * 24);

pub(super) struct Books {
    /// Budgets that count the same rows over the same periods are here once.
    pub budgets: Vec<Arc<Budget>>,
    scopes: Vec<Scope>,
    subjects: Subjects,
    next_sweep: Time,
}

#[derive(Default)]
struct Subjects {
    named: HashMap<Subject, Book>,
    global: Book,
}

impl Subjects {
    fn book(&mut self, subject: &Subject) -> &mut Book {
        if matches!(subject, Subject::Global) {
            &mut self.global
        } else {
            self.named.entry(subject.clone()).or_default()
        }
    }
}

/// The usual one is all in one place, since fetching a subject's book from memory is the slowest part of a call.
#[derive(Default)]
struct Book {
    /// By the budget's place in `Books::budgets`.
    counters: SmallVec<[Option<Counter>; 2]>,
    buckets: SmallVec<[(Name, Bucket); 1]>,
    draws: HashMap<Name, i64>,
    last_call: Time,
}

#[derive(Clone, Copy)]
struct Counter {
    window: Window,
    sums: Sums,
}

impl Book {
    fn bucket(&self, name: &Name) -> Bucket {
        self.buckets.iter().find(|(found, _)| found == name).map(|&(_, bucket)| bucket).unwrap_or_default()
    }

    fn put_bucket(&mut self, name: Name, bucket: Bucket) {
        match self.buckets.iter_mut().find(|(found, _)| *found == name) {
            Some((_, stored)) => *stored = bucket,
            None => self.buckets.push((name, bucket)),
        }
    }

    /// A period that only moved, as with a new billing anchor, keeps its sums.
    fn turn(&mut self, index: usize, window: Window) -> &mut Counter {
        if self.counters.len() <= index {
            self.counters.resize(index + 1, None);
        }
        let overlapping = self.counters[index].filter(|counter| window.start < counter.window.end);
        self.counters[index]
            .insert(Counter { window, sums: overlapping.map(|counter| counter.sums).unwrap_or_default() })
    }
}

fn is_alike(one: &Budget, other: &Budget) -> bool {
    (one.signature, one.per, one.resets) == (other.signature, other.per, other.resets)
}

impl Books {
    pub fn new(policy: &Policy) -> Self {
        let mut budgets: Vec<Arc<Budget>> = Vec::new();
        for budget in policy.plans.values().flat_map(|plan| &plan.limits.budgets).chain(&policy.global.budgets) {
            if !budgets.iter().any(|known| is_alike(known, budget)) {
                budgets.push(budget.clone());
            }
        }
        let mut scopes: Vec<_> = budgets.iter().map(|budget| budget.per).collect();
        scopes.sort_unstable();
        scopes.dedup();
        Self { budgets, scopes, subjects: Subjects::default(), next_sweep: Time::EPOCH }
    }

    /// Nothing is ever held or running, since each call ends before the next begins.
    pub fn standings(&mut self, applied: &Applied) -> Standings {
        let mut standings = Standings::default();
        for budget in &applied.budgets {
            let index = self.budgets.iter().take_while(|known| !is_alike(known, &budget.rule)).count();
            let book = self.subjects.book(&budget.subject);
            let Sums { used, drawn, .. } = book.turn(index, budget.window).sums;
            let drawn_from = |grant: &Name| book.draws.get(grant).copied().unwrap_or(0);
            let balances = budget.grants.iter().map(|grant| grant.amount - drawn_from(&grant.id)).collect();
            let pace = book.bucket(&budget.rule.name);
            standings.budgets.push(Standing { used: used.max(0), held: 0, drawn, balances, pace });
        }
        for governor in &applied.governors {
            let stored = self.subjects.book(&governor.subject).bucket(&governor.rule.name);
            standings.buckets.push(stored.refilled(governor.rate, governor.burst, applied.now));
        }
        standings.running.resize(applied.concurrency.len(), 0);
        standings
    }

    pub fn count(&mut self, row: &Row, callers: &mut Callers) {
        for subject in self.scopes.iter().filter_map(|&scope| row.subject(scope)) {
            let scope = subject.scope();
            let book = self.subjects.book(&subject);
            book.last_call = row.time;
            for tally in tallies(row, scope) {
                for (index, budget) in self.budgets.iter().enumerate().filter(|(_, budget)| budget.per == scope) {
                    let known = book.counters.get(index).copied().flatten().map(|counter| counter.window);
                    let window = known.filter(|window| window.contains(row.time));
                    let window = window.unwrap_or_else(|| callers.period(budget, &subject, row.time));
                    book.turn(index, window).sums.add_spend(&tally, budget);
                }
                if let Item::Draw { grant, .. } = tally.item {
                    *book.draws.entry(grant.into()).or_default() += tally.amounts.amount;
                }
            }
        }
        if row.time >= self.next_sweep {
            self.next_sweep = row.time + RUN_MEMORY;
            self.subjects
                .named
                .retain(|subject, book| subject.scope() != Scope::Run || row.time < book.last_call + RUN_MEMORY);
        }
    }

    /// Takes what the settled `row` owes each bucket.
    pub fn take(&mut self, taken: Taken, row: &Row) {
        for take in taken.takes {
            let amount = take.amount + take.correction(row);
            let book = self.subjects.book(&take.subject);
            let mut bucket = book.bucket(&take.name).refilled(take.rate, take.burst, row.time);
            bucket.take(amount);
            book.put_bucket(take.name, bucket);
        }
    }
}
