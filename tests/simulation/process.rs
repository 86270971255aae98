//! A replica's process: the real `Replica`, over a model of its ledger. It can be paused and killed.

use std::collections::{BTreeMap, VecDeque};
use std::future::{poll_fn, ready};
use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use spendgate::accounting::{Balance, CounterKey};
use spendgate::counters::replica::{CheckIn, FleetLedger, Registration, Registry, Replica, Snapshot};
use spendgate::counters::{Pending, StoreError};
use spendgate::events::Event;
use spendgate::limits::EffectiveLimits;
use spendgate::telemetry::Clock;
use spendgate::types::{Name, RowId, Subject};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::database::{Database, is_durable};
use crate::network::{Link, SimulatedStore};
use crate::world::{Sabotage, Server, World};

/// How often the real ledger moves events to SQL.
const SQL_PERIOD: Duration = Duration::from_millis(1200);

pub struct Process {
    pub link: Link,
    pub replica: Replica,
    pub ledger: Arc<SimulatedLedger>,
    pub clock: Clock,
    /// While it is paused, the tasks that would have run.
    paused: Mutex<Option<Vec<Waker>>>,
    /// `None` once it is dead.
    tasks: Mutex<Option<JoinSet<()>>>,
}

impl Process {
    /// Recovers the machine's journal as the real ledger does, and starts. `None` if SQL or the disk fails that.
    pub async fn start(link: Link) -> Option<Arc<Self>> {
        let ledger = Arc::new(SimulatedLedger { link: link.clone(), queue: <_>::default() });
        let mut open = BTreeMap::new();
        let journal = link.world.lock().machines[link.machine].journal.clone();
        for event in journal {
            if let Event::Hold(_) = event {
                open.insert(event.id(), event.if_interrupted());
            } else {
                open.remove(&event.id());
                ledger.queue.lock().push(event, true);
            }
        }
        open.into_values().for_each(|event| _ = ledger.queue.lock().push(event, true));
        ledger.flush().await.ok().filter(|()| ledger.is_ready())?;

        let (clock, settings, predecessor) = {
            let mut world = link.world.lock();
            world.machines[link.machine].journal.clear();
            (
                Clock::manual(world.wall_time(link.machine)),
                world.settings,
                world.machines[link.machine].replica_id.clone(),
            )
        };
        let store = Arc::new(SimulatedStore { link: link.clone(), identified: 0.into() });
        let replica = Replica::new(store, ledger.clone(), settings, clock.clone(), predecessor);
        let (paused, tasks) = (Mutex::new(None), Mutex::new(Some(JoinSet::new())));
        let process = Arc::new(Self { link, replica, ledger, clock, paused, tasks });
        process.spawn(|process| async move { process.replica.run().await });
        process.spawn(|process| async move {
            loop {
                sleep(SQL_PERIOD).await;
                let _ = process.ledger.flush().await;
            }
        });
        process.spawn(crate::worker::run_batches);
        Some(process)
    }

    /// Runs work inside the process, with its clock kept up with virtual time.
    pub fn spawn<Work: Future<Output = ()> + Send + 'static>(self: &Arc<Self>, work: impl FnOnce(Arc<Self>) -> Work) {
        let (process, work) = (self.clone(), work(self.clone()));
        let task = async move {
            let mut work = pin!(work);
            poll_fn(|context| {
                if let Some(waiting) = &mut *process.paused.lock() {
                    waiting.push(context.waker().clone());
                    return Poll::Pending;
                }
                process.clock.set(process.link.world.lock().wall_time(process.link.machine));
                work.as_mut().poll(context)
            })
            .await;
        };
        self.tasks.lock().as_mut().map(|tasks| tasks.spawn(task));
    }

    pub fn pause(&self) {
        self.paused.lock().get_or_insert_default();
    }

    pub fn resume(&self) {
        self.paused.lock().take().into_iter().flatten().for_each(Waker::wake);
    }

    /// Returns whether any of its tasks had panicked.
    pub fn kill(&self) -> bool {
        let mut tasks = self.tasks.lock().take().unwrap_or_default();
        std::iter::from_fn(|| tasks.try_join_next()).any(|ended| ended.is_err())
    }
}

#[derive(Debug)]
pub struct SimulatedLedger {
    link: Link,
    queue: Mutex<Queue>,
}

#[derive(Debug, Default)]
struct Queue {
    events: VecDeque<(u64, Event, bool)>,
    replica: Option<Name>,
    last_number: u64,
    in_sql_through: u64,
    /// The protocol has seen SQL fail, and hasn't checked in since.
    is_database_away: bool,
    database_returned_at: Option<Instant>,
}

impl Queue {
    fn push(&mut self, event: Event, is_missed: bool) -> u64 {
        self.last_number += 1;
        self.events.push_back((self.last_number, event, is_missed));
        self.last_number
    }
}

impl SimulatedLedger {
    pub fn is_flushed(&self) -> bool {
        self.queue.lock().events.is_empty()
    }

    /// Whether SQL has been thought to be away at any time since `instant`.
    pub fn was_database_away_since(&self, instant: Instant) -> bool {
        let queue = self.queue.lock();
        queue.is_database_away || queue.database_returned_at >= Some(instant)
    }

    fn sql<T: Send + 'static>(&self, request: impl FnMut(&mut World) -> T + Send + 'static) -> Pending<'_, T> {
        Box::pin(async move {
            let mut unanswered = Unanswered(Some(self));
            let answer = self.link.call(Server::Database, request).await.ok_or(StoreError::NotReady)?;
            unanswered.0 = None;
            Ok(answer)
        })
    }
}

/// Notes a request to SQL that failed, or that the protocol stopped waiting for.
struct Unanswered<'a>(Option<&'a SimulatedLedger>);

impl Drop for Unanswered<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|ledger| ledger.queue.lock().is_database_away = true);
    }
}

impl FleetLedger for SimulatedLedger {
    fn is_ready(&self) -> bool {
        !self.link.world.lock().machines[self.link.machine].is_disk_full
    }

    fn record(&self, event: Event, _: &EffectiveLimits, is_missed: bool) -> (u64, Pending<'_, ()>) {
        let is_missed = is_missed && self.link.world.lock().sabotage != Some(Sabotage::SkipRepair);
        let number = if let Event::Hold(_) = event { 0 } else { self.queue.lock().push(event.clone(), is_missed) };
        let journal = async move {
            tokio::task::yield_now().await;
            self.is_ready().then_some(()).ok_or_else(|| io::Error::from(io::ErrorKind::StorageFull))?;
            self.link.world.lock().machines[self.link.machine].journal.push(event);
            Ok(())
        };
        (number, Box::pin(journal))
    }

    fn in_sql_through(&self) -> u64 {
        self.queue.lock().in_sql_through
    }

    fn flush(&self) -> Pending<'_, ()> {
        let batch = self.queue.lock().events.clone();
        let Some(&(last, ..)) = batch.back() else { return Box::pin(ready(Ok(()))) };
        let replica = self.queue.lock().replica.clone();
        let insert = self.sql(move |World { database, .. }| {
            let is_dismissed = replica.as_ref().is_some_and(|replica| !database.replicas.contains_key(replica));
            batch.iter().for_each(|(_, event, is_missed)| database.insert(event, *is_missed || is_dismissed));
        });
        Box::pin(async move {
            insert.await?;
            let mut queue = self.queue.lock();
            queue.events.retain(|&(number, ..)| number > last);
            queue.in_sql_through = queue.in_sql_through.max(last);
            Ok(())
        })
    }

    fn insert_hold<'a>(&'a self, replica: &'a str, hold: &'a Event) -> Pending<'a, bool> {
        let (replica, hold) = (Name::from(replica), hold.clone());
        self.sql(move |world| {
            world.note("written through", ());
            let is_skipped = world.sabotage == Some(Sabotage::SkipWriteThrough) && !is_durable(&hold);
            is_skipped || world.database.insert_hold(&replica, &hold)
        })
    }

    fn insert_ended(&self, events: Vec<Event>) -> Pending<'_, ()> {
        self.sql(move |world| events.iter().for_each(|event| world.database.insert(event, false)))
    }

    fn find(&self, ids: Vec<RowId>) -> Pending<'_, Vec<Event>> {
        self.sql(move |world| ids.iter().filter_map(|id| world.database.events.get(id).cloned()).collect())
    }

    fn find_by_idempotency_key<'a>(&'a self, hash: &'a str) -> Pending<'a, Option<Event>> {
        let hash = Name::from(hash);
        let queued = self.queue.lock().events.iter().map(|it| it.1.clone()).find(|it| it.idempotency() == Some(&hash));
        self.sql(move |world| {
            queued.clone().or(world.database.events.values().find(|it| it.idempotency() == Some(&hash)).cloned())
        })
    }

    fn snapshot(&self) -> Pending<'_, Box<dyn Snapshot>> {
        let link = self.link.clone();
        self.sql(move |world| -> Box<dyn Snapshot> {
            Box::new(SimulatedSnapshot(link.clone(), world.database.clone()))
        })
    }

    fn register_in_sql<'a>(&'a self, registration: &'a Registration) -> Pending<'a, Registry> {
        let registration = registration.clone();
        self.sql(move |world| {
            let registry = world.database.register_in_sql(&registration);
            world.note("registration", (registry.epoch, registry.replicas.len()));
            registry
        })
    }

    fn check_in<'a>(&'a self, replica: &'a str) -> Pending<'a, CheckIn> {
        let replica = Name::from(replica);
        let check_in = self.sql(move |World { database, settings, .. }| CheckIn {
            epoch: database
                .replicas
                .get_mut(&replica)
                .map(|seen_at| *seen_at = Instant::now())
                .and(Some(database.epoch)),
            silent: database.silent_for(settings.lease),
            missed: database.missed.iter().map(|id| database.events[id].clone()).collect(),
            holds: database.holds_of(&replica).filter(|hold| !is_durable(hold)).map(Event::id).collect(),
        });
        Box::pin(async {
            let check_in = check_in.await?;
            let mut queue = self.queue.lock();
            if std::mem::take(&mut queue.is_database_away) {
                queue.database_returned_at = Some(Instant::now());
            }
            Ok(check_in)
        })
    }

    fn clear(&self, ids: Vec<RowId>, holds: Vec<RowId>) -> Pending<'_, ()> {
        self.sql(move |world| {
            world.note("repair", ids.len());
            world.database.missed.retain(|id| !ids.contains(id));
            world.database.holds.retain(|id, _| !holds.contains(id));
        })
    }

    fn dismiss<'a>(&'a self, replica: &'a str, epoch: i64, mut entries: Vec<Event>) -> Pending<'a, bool> {
        let replica = Name::from(replica);
        self.sql(move |world| {
            if world.sabotage == Some(Sabotage::SkipBooking) {
                entries.retain(|entry| !matches!(entry, Event::Hold(_)));
            }
            if world.database.epoch == epoch && world.database.replicas.remove(&replica).is_some() {
                world.note("dismissal", entries.len());
                crate::auditor::note_dismissal(world, &replica);
                world.database.dismiss(&replica, &entries);
            }
            world.database.epoch == epoch
        })
    }

    fn save_replica_id(&self, replica: Option<&str>) -> io::Result<()> {
        if self.queue.lock().replica.as_deref() != replica {
            self.is_ready().then_some(()).ok_or(io::ErrorKind::StorageFull)?;
            self.link.world.lock().machines[self.link.machine].replica_id = replica.map(Name::from);
            self.queue.lock().replica = replica.map(Name::from);
        }
        Ok(())
    }
}

struct SimulatedSnapshot(Link, Database);

impl Snapshot for SimulatedSnapshot {
    fn read<'a>(
        self: Box<Self>,
        subject: &'a Subject,
        keys: &'a [CounterKey],
        ids: Vec<RowId>,
    ) -> Pending<'a, (Vec<Balance>, Vec<Event>)> {
        let Self(link, database) = *self;
        Box::pin(async move {
            link.call(Server::Database, |world| world.note("load", ())).await.ok_or(StoreError::NotReady)?;
            let balances = keys.iter().map(|key| database.balance(subject, key)).collect();
            Ok((balances, database.counted().filter(|event| ids.contains(&event.id())).cloned().collect()))
        })
    }
}
