//! A counter, and what each event adds to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::events::{Event, Hold};
use crate::limits::{EffectiveBudget, EffectiveLimits, Held, Item, Tally, tallies};
use crate::policy::Selector;
use crate::types::{Name, Subject, Time, Window};

/// What a counter counts, for its subject.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum CounterKey {
    /// One period of a budget.
    Budget(Arc<Selector>, Window),
    /// What has ever been drawn from the grant with this id, as `used`.
    Grant(Name),
    /// The calls in flight under the concurrency cap of this name, as `held`.
    Slots(Name),
}

/// A counter's sums, in the smallest parts of its unit. They are wide enough never to overflow, so lifting a hold
/// exactly undoes placing it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub used: i128,
    /// The part of `used` that grants paid for.
    pub drawn: i128,
    pub at_risk: i128,
    /// By calls in flight, if the provider's cache hits for each.
    pub held: i128,
    /// What misses would add to that.
    pub held_for_misses: i128,
    /// Grants outlive periods, so calls that were admitted in another may yet draw on them.
    pub held_in_other_periods: i128,
    /// The part of `used` whose draws on grants are only an estimate.
    pub estimated: i128,
}

/// A cache of sums over the ledger and the open holds. Any counter can be dropped, and loaded again.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub key: CounterKey,
    /// Set while a load is under way, and it has only what was added since that began. The number names the load.
    pub loading: Option<u64>,
    pub opened_at: Time,
    #[serde(skip)]
    pub read_at: Time,
    #[serde(skip)]
    pub balance: Balance,
}

impl Counter {
    pub fn new(key: CounterKey, balance: Balance, now: Time) -> Self {
        Self { key, loading: None, opened_at: now, read_at: now, balance }
    }
}

impl CounterKey {
    /// Every counter that the usage of these limits is read from.
    pub fn all_of(limits: &EffectiveLimits) -> impl Iterator<Item = (&Subject, Self)> {
        let of_budgets = limits.budgets.iter().flat_map(|budget| {
            let grants = budget.grants.iter().map(|grant| Self::Grant(grant.id.clone()));
            grants.chain([Self::of_budget(budget)]).map(|key| (&budget.subject, key))
        });
        of_budgets.chain(limits.concurrency.iter().map(|cap| (&cap.subject, Self::Slots(cap.rule.name.clone()))))
    }

    pub fn of_budget(budget: &EffectiveBudget) -> Self {
        Self::Budget(budget.rule.selector.clone(), budget.window)
    }

    /// When its period ends, if it has one.
    pub fn ends_at(&self) -> Time {
        if let Self::Budget(_, window) = self { window.end } else { Time::FAR_FUTURE }
    }
}

impl Balance {
    pub const SUMS: usize = 7;

    /// Adds an event of the counter's subject. With a `sign` of -1 it takes the event out again.
    pub fn add_event(&mut self, key: &CounterKey, subject: &Subject, event: &Event, sign: i128) {
        match (event, key) {
            (Event::Hold(hold), _) => self.add_hold(key, subject, hold, sign),
            (_, CounterKey::Budget(_, window)) if !window.contains(event.time()) => {}
            _ => tallies(event, subject).for_each(|tally| self.add_tally(key, &tally, sign)),
        }
    }

    /// The tally must be from the counter's period.
    pub fn add_tally(&mut self, key: &CounterKey, tally: &Tally<'_>, sign: i128) {
        let signed = |amount: Option<i64>| sign * i128::from(amount.unwrap_or(0));
        match (key, tally.item) {
            (CounterKey::Budget(budget, _), _) => {
                self.used += signed(tally.used(budget));
                self.drawn += signed(tally.drawn(budget));
                self.at_risk += signed(tally.at_risk(budget));
                self.estimated += signed(tally.estimated(budget));
            }
            (CounterKey::Grant(id), Item::Draw { grant, .. }) if id == grant => {
                self.used += signed(Some(tally.amounts.amount));
            }
            (CounterKey::Grant(_) | CounterKey::Slots(_), _) => {}
        }
    }

    pub fn add_hold(&mut self, key: &CounterKey, subject: &Subject, hold: &Hold, sign: i128) {
        match key {
            CounterKey::Budget(budget, window) => {
                let Held { expected, for_miss } = Held::on(hold, subject.scope(), budget);
                if window.contains(hold.id().time()) {
                    self.held += sign * i128::from(expected);
                    self.held_for_misses += sign * i128::from(for_miss);
                } else {
                    self.held_in_other_periods += sign * i128::from(expected);
                }
            }
            CounterKey::Slots(cap) => {
                let fills_it = hold.takes.slots.iter().any(|(whose, name)| whose == subject && name == cap);
                self.held += sign * i128::from(fills_it);
            }
            CounterKey::Grant(_) => {}
        }
    }

    /// `used`, which refunds never take below zero.
    pub fn used_parts(&self) -> i64 {
        self.used.clamp(0, i64::MAX.into()) as i64
    }

    /// The sums, in the order of the fields.
    pub fn sums(&mut self) -> [&mut i128; Self::SUMS] {
        let Self { used, drawn, at_risk, held, held_for_misses, held_in_other_periods, estimated } = self;
        [used, drawn, at_risk, held, held_for_misses, held_in_other_periods, estimated]
    }

    pub fn add(&mut self, mut other: Self, sign: i128) {
        self.sums().into_iter().zip(other.sums()).for_each(|(sum, more)| *sum += sign * *more);
    }
}
