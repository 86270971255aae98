//! A model of the shared SQL database: the tables that the protocol uses, and the transactions on them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use spendgate::accounting::{Balance, CounterKey, reconcile};
use spendgate::counters::replica::{Registration, Registry, to_book};
use spendgate::events::Event;
use spendgate::types::{Name, RowId, Subject};
use tokio::time::Instant;

use crate::batches::Batch;

#[derive(Clone, Default)]
pub struct Database {
    pub events: BTreeMap<RowId, Event>,
    /// Each with the replica that stored it.
    pub holds: BTreeMap<RowId, (Name, Event)>,
    pub missed: BTreeSet<RowId>,
    /// Each with when it last checked in.
    pub replicas: BTreeMap<Name, Instant>,
    pub batches: Vec<Batch>,
    pub epoch: i64,
    store: String,
}

pub fn is_durable(event: &Event) -> bool {
    matches!(event, Event::Hold(hold) if hold.call().is_durable)
}

impl Database {
    pub fn insert(&mut self, offered: &Event, is_missed: bool) {
        self.holds.remove(&offered.id());
        if matches!(offered, Event::Release(_)) {
            return;
        }
        if let Some(event) = reconcile(offered, |id| self.events.get(&id)) {
            if is_missed || event != *offered {
                self.missed.insert(event.id());
            }
            self.events.insert(event.id(), event);
        }
    }

    pub fn register_in_sql(&mut self, registration: &Registration) -> Registry {
        (self.epoch, self.store) = (registration.next_epoch(self.epoch, &self.store), registration.store.clone());
        if registration.is_new || self.replicas.contains_key(&registration.replica) {
            self.replicas.insert(registration.replica.clone(), Instant::now());
        }
        Registry { epoch: self.epoch, replicas: self.replicas.keys().cloned().collect() }
    }

    pub fn insert_hold(&mut self, replica: &Name, hold: &Event) -> bool {
        let is_listed = self.replicas.contains_key(replica);
        if is_listed && !self.events.contains_key(&hold.id()) {
            self.holds.insert(hold.id(), (replica.clone(), hold.clone()));
        }
        is_listed
    }

    pub fn silent_for(&self, lease: Duration) -> Vec<Name> {
        self.replicas.iter().filter(|(_, seen_at)| seen_at.elapsed() > lease).map(|(id, _)| id.clone()).collect()
    }

    pub fn holds_of(&self, replica: &Name) -> impl Iterator<Item = &Event> {
        self.holds.values().filter(move |(owner, _)| owner == replica).map(|(_, hold)| hold)
    }

    pub fn dismiss(&mut self, replica: &Name, entries: &[Event]) {
        let stored = self.holds_of(replica).cloned().collect();
        for (event, is_missed) in to_book(entries.to_vec(), stored) {
            self.insert(&event, is_missed);
        }
        self.holds.retain(|_, (owner, hold)| owner != replica || is_durable(hold));
    }

    /// The events, and the holds that no replica owns.
    pub fn counted(&self) -> impl Iterator<Item = &Event> {
        self.events.values().chain(self.holds.values().map(|(_, hold)| hold).filter(|hold| is_durable(hold)))
    }

    pub fn balance(&self, subject: &Subject, key: &CounterKey) -> Balance {
        let mut balance = Balance::default();
        for event in self.counted().filter(|event| event.who().counts_toward(subject)) {
            balance.add_event(key, subject, event, 1);
        }
        balance
    }
}
