//! All that is kept for one subject.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::counter::{Balance, Counter, CounterKey};
use super::gcra::GcraState;
use crate::events::BucketTake;
use crate::limits::{Bucket, BudgetUsage, EffectiveBudget, UserState};
use crate::types::{Money, Time};

/// The span in which a user's amounts at the provider's risk are summed. It slides by the minute.
const RISK_SPAN: Duration = Duration::from_hours(1);
const MINUTE_MS: i64 = 60_000;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SubjectState {
    pub counters: Vec<Counter>,
    pub buckets: Vec<GcraState>,
    /// Few users have any.
    pub history: Option<Box<UserHistory>>,
}

/// What a user's last calls have left behind, beside their spend. Its times are on the steady clock.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct UserHistory {
    /// As in `UserState`.
    pub larger_cap_until: Time,
    /// The end of each open span, and what has been put at the provider's risk since it began.
    pub provider_risk: Vec<(Time, Money)>,
}

impl SubjectState {
    pub fn counter(&mut self, key: &CounterKey) -> Option<&mut Counter> {
        self.counters.iter_mut().find(|counter| counter.key == *key)
    }

    /// Adds a counter, unless it is there already.
    pub fn open(&mut self, counter: Counter) {
        if self.counter(&counter.key).is_none() {
            self.counters.reserve_exact(1);
            self.counters.push(counter);
        }
    }

    /// Takes in another copy of one of its buckets, unless its own is emptier or has another rate.
    pub fn restore_bucket(&mut self, copy: &GcraState) {
        match self.buckets.iter_mut().find(|bucket| bucket.name == copy.name) {
            Some(own) if (own.rate, own.burst) == (copy.rate, copy.burst) && own.full_at < copy.full_at => {
                own.clone_from(copy);
            }
            Some(_) => {}
            None => self.buckets.push(copy.clone()),
        }
    }

    /// Drops the buckets that are full again, and the history that has run out. Returns whether anything is left.
    pub fn drop_expired(&mut self, now: Time) -> bool {
        self.buckets.retain(|bucket| !bucket.is_full(now));
        self.history.take_if(|history| history.ends_at() <= now);
        !self.counters.is_empty() || !self.buckets.is_empty() || self.history.is_some()
    }

    /// `None` unless a counter that passes the test is loaded. It notes that the counter was read.
    pub(super) fn read(&mut self, now: Time, is_it: impl Fn(&CounterKey) -> bool) -> Option<&Balance> {
        let counter = self.counters.iter_mut().find(|counter| counter.loading.is_none() && is_it(&counter.key))?;
        counter.read_at = now;
        Some(&counter.balance)
    }

    pub(super) fn budget_usage(&mut self, budget: &EffectiveBudget, now: Time, wall: Time) -> Option<BudgetUsage> {
        let mut grants_left = SmallVec::new();
        for grant in &budget.grants {
            let drawn = self.read(now, |key| matches!(key, CounterKey::Grant(id) if *id == grant.id))?.used;
            grants_left.push(narrow(i128::from(grant.amount) - drawn));
        }
        let pace = self.bucket(&budget.rule.name, now, wall);
        let period = (&budget.rule.selector, &budget.window);
        let sums =
            self.read(now, |key| matches!(key, CounterKey::Budget(counts, window) if (counts, window) == period))?;
        let mut usage = BudgetUsage {
            used: sums.used_parts(),
            held: 0,
            held_for_misses: narrow(sums.held_for_misses),
            at_risk: narrow(sums.at_risk.max(0)),
            drawn: narrow(sums.drawn),
            grants_left,
            pace,
        };
        budget.deduct_arrears(&mut usage, narrow(sums.estimated));
        usage.held = narrow(sums.held + sums.held_in_other_periods.min(usage.balance().into()));
        Some(usage)
    }

    pub(super) fn bucket(&self, name: &str, now: Time, wall: Time) -> Bucket {
        let stored = self.buckets.iter().find(|bucket| bucket.name == name);
        stored.map(|bucket| bucket.to_bucket(now, wall)).unwrap_or_default()
    }

    pub(super) fn take(&mut self, take: &BucketTake, amount: i64, now: Time) {
        let index = self.buckets.iter().position(|bucket| bucket.name == take.name).unwrap_or_else(|| {
            self.buckets.reserve_exact(1);
            self.buckets.push(GcraState::new(take));
            self.buckets.len() - 1
        });
        self.buckets[index].take(take, amount, now);
    }
}

impl UserHistory {
    /// When nothing in it matters any more.
    pub fn ends_at(&self) -> Time {
        self.provider_risk.iter().map(|&(end, _)| end).fold(self.larger_cap_until, Time::max)
    }

    /// Opens a span for this minute, and adds the amount to every span that is still open.
    pub(super) fn add_provider_risk(&mut self, amount: Money, now: Time) {
        let opened = Time::from_unix_ms(now.unix_ms() - now.unix_ms().rem_euclid(MINUTE_MS)) + RISK_SPAN;
        self.provider_risk.retain(|&(end, _)| now < end);
        if self.provider_risk.iter().all(|&(end, _)| end != opened) {
            self.provider_risk.push((opened, Money::ZERO));
        }
        self.provider_risk.iter_mut().for_each(|(_, sum)| *sum += amount);
    }

    /// The user is paused until the end of the last span that has reached `risk_limit`.
    pub(super) fn to_state(&self, risk_limit: Option<Money>, now: Time, wall: Time) -> UserState {
        let on_wall = |until: Time| if now < until { wall + until.since(now) } else { Time::EPOCH };
        let full = self.provider_risk.iter().filter(|&&(_, sum)| risk_limit.is_some_and(|limit| sum >= limit));
        let paused_until = full.map(|&(end, _)| end).max().unwrap_or_default();
        UserState { larger_cap_until: on_wall(self.larger_cap_until), paused_until: on_wall(paused_until) }
    }
}

pub(super) fn narrow(sum: i128) -> i64 {
    sum.clamp(i64::MIN.into(), i64::MAX.into()) as i64
}
