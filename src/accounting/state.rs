//! The state machine itself: the open holds, and each subject's counters and buckets.

use std::collections::hash_map::Entry;
use std::hash::BuildHasher;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::counter::CounterKey;
use super::subject::{SubjectState, narrow};
use crate::events::{BucketTake, Event, Hold, Outcome, Settlement};
use crate::limits::{Amounts, EffectiveLimits, LimitUsage};
use crate::policy::Measure;
use crate::types::{Money, RowId, Scope, Subject, Time};

/// How long a cut answer earns the next call a larger cap.
const CUT_MEMORY: Duration = Duration::from_hours(1);

/// Every `now` that it is given is from a `SteadyClock`.
#[derive(Debug)]
pub struct State {
    /// In shards, so that sweeping one, or growing one, is quick.
    shards: Vec<HashMap<Subject, SubjectState>>,
    hasher: foldhash::fast::RandomState,
    /// The scopes that have ever had a subject here. Most policies use two, so the others needn't be looked up.
    has_scope: [bool; 6],
    holds: HashMap<RowId, Arc<Hold>>,
}

impl State {
    pub fn new(shards: usize) -> Self {
        let shards = (0..shards).map(|_| HashMap::default()).collect();
        Self { shards, hasher: <_>::default(), has_scope: [false; 6], holds: HashMap::default() }
    }

    /// Applies an event to every counter that it counts in. That includes those of other plans' budgets, since usage
    /// doesn't depend on the plan. Returns `false`, and changes nothing, for a hold that is open already or for the end
    /// of one that isn't. So settling twice is harmless.
    pub fn apply(&mut self, event: &Event, now: Time) -> bool {
        let ended = match event {
            Event::Hold(hold) => match self.holds.entry(hold.id()) {
                Entry::Occupied(_) => return false,
                Entry::Vacant(place) => {
                    place.insert(hold.clone());
                    None
                }
            },
            Event::Settlement(_) | Event::Release(_) => match self.holds.remove(&event.id()) {
                None => return false,
                ended => ended,
            },
            _ => None,
        };
        self.update_counters(event, ended.as_deref());
        for take in event.takes().into_iter().flat_map(|takes| &takes.buckets) {
            self.take(take, take.amount, now);
        }
        for take in ended.iter().flat_map(|hold| &hold.takes.buckets) {
            self.take(take, further_take(take, event), now);
        }
        self.update_history(event, now);
        true
    }

    /// What a restart does to an embedded gateway, which keeps its buckets and users' histories only in memory.
    pub fn restart(&mut self) {
        for state in self.shards.iter_mut().flat_map(HashMap::values_mut) {
            (state.buckets, state.history) = (Vec::new(), None);
        }
    }

    /// Takes in a hold that the counters have counted already, so that the event which ends it can be applied.
    pub fn adopt(&mut self, hold: Arc<Hold>) {
        self.holds.insert(hold.id(), hold);
    }

    /// `None` if one of the counters must be loaded first.
    pub fn usage(&mut self, limits: &EffectiveLimits, now: Time) -> Option<LimitUsage> {
        let (mut usage, wall) = (LimitUsage::default(), limits.now);
        for budget in &limits.budgets {
            usage.budgets.push(self.get(&budget.subject)?.budget_usage(budget, now, wall)?);
        }
        for governor in &limits.governors {
            let stored = self.get(&governor.subject).map(|state| state.bucket(&governor.rule.name, now, wall));
            usage.buckets.push(stored.unwrap_or_default().refilled(governor.rate, governor.burst, wall));
        }
        for cap in &limits.concurrency {
            let is_it = |key: &CounterKey| matches!(key, CounterKey::Slots(name) if *name == cap.rule.name);
            usage.running.push(narrow(self.get(&cap.subject)?.read(now, is_it)?.held));
        }
        if let Some(history) = limits.user.as_ref().and_then(|user| self.get(user)?.history.as_ref()) {
            usage.user = history.to_state(limits.provider_risk_limit, now, wall);
        }
        Some(usage)
    }

    /// The counters that must be loaded before `usage` can answer, by subject.
    pub fn missing<'a>(&mut self, limits: &'a EffectiveLimits) -> Vec<(&'a Subject, Vec<CounterKey>)> {
        let mut missing: Vec<(&Subject, Vec<CounterKey>)> = Vec::new();
        for (subject, key) in CounterKey::all_of(limits) {
            if self.get(subject).and_then(|state| state.counter(&key)).is_some_and(|it| it.loading.is_none()) {
                continue;
            }
            match missing.iter_mut().find(|(listed, _)| *listed == subject) {
                Some((_, keys)) if keys.contains(&key) => {}
                Some((_, keys)) => keys.push(key),
                None => missing.push((subject, vec![key])),
            }
        }
        missing
    }

    pub fn hold(&self, id: RowId) -> Option<&Arc<Hold>> {
        self.holds.get(&id)
    }

    /// The open holds that count toward a subject.
    pub fn holds_of(&self, subject: &Subject) -> impl Iterator<Item = &Arc<Hold>> {
        self.holds.values().filter(|hold| hold.call().who.counts_toward(subject))
    }

    pub fn get(&mut self, subject: &Subject) -> Option<&mut SubjectState> {
        self.shard_of(subject).get_mut(subject)
    }

    pub fn get_or_add(&mut self, subject: &Subject) -> &mut SubjectState {
        self.has_scope[subject.scope() as usize] = true;
        self.shard_of(subject).entry(subject.clone()).or_default()
    }

    /// For dropping what has gone quiet.
    pub fn shards(&mut self) -> &mut [HashMap<Subject, SubjectState>] {
        &mut self.shards
    }

    fn shard_of(&mut self, subject: &Subject) -> &mut HashMap<Subject, SubjectState> {
        let count = self.shards.len();
        &mut self.shards[if count == 1 { 0 } else { self.hasher.hash_one(subject) as usize % count }]
    }

    fn update_counters(&mut self, event: &Event, ended: Option<&Hold>) {
        let has_scope = self.has_scope;
        for subject in event.who().subjects_in(|scope| has_scope[scope as usize]) {
            let Some(state) = self.get(&subject) else { continue };
            for counter in &mut state.counters {
                counter.balance.add_event(&counter.key, &subject, event, 1);
                if let Some(hold) = ended {
                    counter.balance.add_hold(&counter.key, &subject, hold, -1);
                }
            }
        }
    }

    fn take(&mut self, take: &BucketTake, amount: i64, now: Time) {
        if amount != 0 {
            self.get_or_add(&take.subject).take(take, amount, now);
        }
    }

    fn update_history(&mut self, event: &Event, now: Time) {
        let (larger_cap_until, provider_risk) = match event {
            // The call has used the larger cap up.
            Event::Hold(hold) => (follows_cut(&hold.if_interrupted).then_some(Time::EPOCH), Money::ZERO),
            Event::Settlement(it) => {
                let ended_at = || now.max(event.time() + Duration::from_millis(it.result.duration_ms));
                (earns_larger_cap(it).then(|| ended_at() + CUT_MEMORY), it.charge.at_risk.provider.usd)
            }
            Event::RiskRelease(release) => (None, release.at_risk.provider.usd),
            _ => return,
        };
        let has_news = larger_cap_until.is_some() || provider_risk != Money::ZERO;
        let Some(user) = has_news.then(|| event.who().subject(Scope::User)).flatten() else { return };
        let history = self.get_or_add(&user).history.get_or_insert_default();
        history.larger_cap_until = larger_cap_until.unwrap_or(history.larger_cap_until);
        if provider_risk > Money::ZERO {
            history.add_provider_risk(provider_risk, now);
        } else if provider_risk < Money::ZERO {
            history.provider_risk.clear();
        }
    }
}

/// What the end of a hold takes from a bucket, beyond what the hold took. Negative gives back.
fn further_take(take: &BucketTake, end: &Event) -> i64 {
    let settlement = if let Event::Settlement(settlement) = end { Some(&**settlement) } else { None };
    let was_never_sent =
        settlement.is_some_and(|it| it.result.attempts == 0 && it.result.outcome == Outcome::Cancelled);
    match &take.measure {
        measure @ (Measure::Usd | Measure::Price | Measure::Tokens) => {
            settlement.map_or(0, |settlement| Amounts::of_call(settlement).in_measure(measure)) - take.amount
        }
        Measure::Requests if was_never_sent => -take.amount,
        // A call that reached the provider has spent its request whatever the answer, as has one that falls back.
        Measure::Requests | Measure::Credit(_) => 0,
    }
}

/// Our cap cut this call's answer, or it had the larger cap and got no answer at all.
fn earns_larger_cap(settlement: &Settlement) -> bool {
    let Settlement { charge, result, .. } = settlement;
    result.truncated || charge.usage.output_tokens == 0 && result.outcome != Outcome::Served && follows_cut(settlement)
}

fn follows_cut(settlement: &Settlement) -> bool {
    settlement.call.request.record.as_ref().is_some_and(|request| request.follows_cut)
}
