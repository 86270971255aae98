//! The ledger of a running process: it takes events, and keeps moving them to where they finally belong.

use std::cell::RefCell;
use std::future::poll_fn;
use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::task::Poll;
use std::time::{Duration, Instant};

use anyhow::Context;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::{RwLock, RwLockReadGuard};
use tokio::task::AbortHandle;

use super::backlog::{AwaitingSql, Backlog};
use super::cost_log::{CostLogFiles, CostLogWriter};
use super::fold::{Folds, Offered};
use super::insert::{NewRow, RowWriter};
use super::journal::{DataDirInUse, Journal, Ticket, encode_event};
use super::owner_table::OwnerTable;
use super::totals::PeriodStarts;
use super::upkeep::JournalUpkeep;
use super::{outbox, recovery, rows};
use crate::config::CostLog;
use crate::db::{self, Db, DbError};
use crate::events::{Event, Refusal};
use crate::rollups;
use crate::telemetry::{ErrorLogLimiter, Levels};
use crate::types::{Name, RowId, Subject, Time};

/// While SQL is away, events wait in memory as well as in the journal. Past this many, calls are refused.
const MAX_BACKLOG: usize = 250_000;
/// Under a second, which is how often the journal must be synced.
const JOURNAL_PERIOD: Duration = Duration::from_millis(750);
/// A batch updates each user's totals once, so longer batches are cheaper. Rows must be in SQL within two seconds.
const SQL_PERIOD: Duration = Duration::from_millis(1200);
/// A backlog this long goes to SQL before its period is over. A longer one would cost more in memory than it saves in SQL.
const EARLY_FLUSH_EVENTS: usize = 8000;
const FOLD_PERIOD: Duration = Duration::from_secs(1);
/// Bounds how long indexing the backlog keeps calls waiting.
const EVENTS_INDEXED_AT_ONCE: usize = 1024;
/// How long a reply waits for the other replicas to be able to see its ids.
const MAX_WAIT_TO_SHARE: Duration = Duration::from_millis(1500);
/// With rows waiting for longer than this, the database is away, and no reply waits for it.
const MAX_LAG_TO_SHARE: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Ledger {
    pub db: Db,
    pub owners: OwnerTable,
    pub writer: RowWriter,
    /// In a fleet, the replica that the staged events belong to.
    pub replica: Mutex<Option<Name>>,
    journal: Arc<Journal>,
    backlog: Arc<Mutex<Backlog>>,
    upkeep: Arc<JournalUpkeep>,
    folds: Mutex<Folds>,
    /// Taken for writing while events pass from the backlog to SQL, so that a reader sees each in exactly one place.
    handoff: RwLock<()>,
    sql_turn: tokio::sync::Mutex<SqlTurn>,
    /// Every event that was staged before this is in SQL.
    flushed_at: Mutex<Instant>,
    tasks: Mutex<Vec<AbortHandle>>,
}

/// What is kept from one write to SQL to the next.
#[derive(Debug, Default)]
struct SqlTurn {
    /// A full batch takes many megabytes, which the kernel would otherwise map and zero again each time.
    batch: Vec<NewRow>,
    /// See `outbox::drain`.
    in_doubt: Vec<RowId>,
}

/// An event that memory has and the journal hasn't. Staging is quick enough to do under a lock; writing isn't.
#[must_use = "a staged event must be written to the journal"]
pub struct Staged<'a> {
    ledger: &'a Ledger,
    /// `None` once the ledger is closed.
    event: Option<Event>,
    /// Its number in the backlog.
    pub number: u64,
}

impl Staged<'_> {
    /// If this fails, an event that leaves a row is written once the journal recovers. A hold's call must not go ahead.
    pub fn write(self) -> io::Result<()> {
        self.ledger.journal.write_queued(self.queue()?)
    }

    /// The same, but first lets the other calls that are ready run, so that one write serves them all.
    pub async fn write_with_others(self) -> io::Result<()> {
        let (ticket, mut has_given_way) = (self.queue()?, false);
        // Tokio's own yield would also poll the sockets.
        let give_way = poll_fn(|context| {
            if std::mem::replace(&mut has_given_way, true) {
                return Poll::Ready(());
            }
            context.waker().wake_by_ref();
            Poll::Pending
        });
        give_way.await;
        self.ledger.journal.write_queued(ticket)
    }

    /// Encodes the event outside the journal's lock.
    fn queue(&self) -> io::Result<Ticket> {
        thread_local!(static LINE: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });
        let event = self.event.as_ref().ok_or_else(|| io::Error::other("the ledger is closed"))?;
        LINE.with_borrow_mut(|line| {
            line.clear();
            encode_event(event, self.ledger.db.is_postgres(), line);
            self.ledger.journal.queue(line, !matches!(event, Event::Hold(_)))
        })
    }
}

impl Ledger {
    /// Recovers what an earlier process left, and starts the background tasks.
    pub async fn open(db: Db, data_dir: &Path, cost_log: &CostLog) -> anyhow::Result<Arc<Self>> {
        let journal = Arc::new(Journal::open(data_dir).map_err(|error| match error.is::<DataDirInUse>() {
            true => error,
            false => error.context(format!("can't open the journal in {}", data_dir.display())),
        })?);
        let log_name = (db.is_postgres() && *cost_log != CostLog::Off).then(|| fastrand::u64(..).to_string().into());
        let (mut log_writer, last_logged) =
            CostLogWriter::open(cost_log, data_dir).with_context(|| match cost_log {
                CostLog::File(path) => format!("can't open the cost log {}", path.display()),
                CostLog::Stdout | CostLog::Off => String::new(),
            })?;
        let (writer, backlog) = (RowWriter::new(db.clone(), log_name), Arc::<Mutex<Backlog>>::default());
        let recovered = recovery::recover(&journal, &db, &writer, (CostLogFiles::new(cost_log, data_dir), last_logged))
            .await
            .context("can't recover the journal")?;
        log_writer.copied = recovered.copied;
        let ledger = Arc::new(Self {
            owners: OwnerTable::new(db.clone(), journal.clone()),
            upkeep: JournalUpkeep::new(journal.clone(), backlog.clone(), log_writer),
            db,
            writer,
            journal,
            backlog,
            replica: <_>::default(),
            folds: <_>::default(),
            handoff: <_>::default(),
            sql_turn: <_>::default(),
            flushed_at: Instant::now().into(),
            tasks: <_>::default(),
        });
        if let calls @ 1.. = recovered.interrupted.len() {
            tracing::warn!(
                calls,
                "booked an estimate for each call that a crash interrupted, with the rest of its hold at risk"
            );
        }
        recovered.interrupted.into_iter().try_for_each(|event| ledger.stage(event, <_>::default(), true).write())?;
        // A recovered row may be in SQL already, and must not be seen in both places.
        ledger.flush_to_sql().await?;
        ledger.every(SQL_PERIOD, "can't write the ledger; rows wait in the journal", Self::flush_and_log);
        ledger.every(SQL_PERIOD / 6, "", |ledger| async move {
            if ledger.backlog.lock().len() >= EARLY_FLUSH_EVENTS {
                // The task above reports a failure.
                let _ = ledger.flush_to_sql().await;
            }
            Ok(())
        });
        ledger.every(JOURNAL_PERIOD, "can't maintain the journal", |ledger| ledger.upkeep.clone().sync(false));
        ledger.every(JOURNAL_PERIOD, "can't move rows out of the journal", |ledger| {
            ledger.upkeep.clone().copy_and_drop()
        });
        ledger.every(FOLD_PERIOD, "", |ledger| async move {
            ledger.end_folds();
            Ok(())
        });
        Ok(ledger)
    }

    /// Puts an event in the backlog. One that the shared counters have `missed` is listed for repair when it gets to SQL.
    pub fn stage(&self, event: Event, starts: PeriodStarts, is_missed: bool) -> Staged<'_> {
        let mut backlog = self.backlog.lock();
        match backlog.is_closed {
            true => Staged { ledger: self, event: None, number: 0 },
            false => Staged {
                ledger: self,
                number: backlog.push(AwaitingSql { event: event.clone(), starts, is_missed }),
                event: Some(event),
            },
        }
    }

    /// Returns the id that its row is found under, which a flood of refusals shares.
    pub fn record_refusal(&self, refusal: Refusal) -> RowId {
        let id = refusal.id;
        let offered = self.folds.lock().offer(refusal);
        match offered {
            Offered::Folded(shared_id) => return shared_id,
            Offered::Single(refusal) => self.stage_refusal(*refusal),
        }
        id
    }

    /// Whether spend can be recorded.
    pub fn is_ready(&self) -> bool {
        let has_room =
            Some(self.backlog.lock()).is_some_and(|backlog| backlog.len() < MAX_BACKLOG && !backlog.is_closed);
        has_room && self.journal.is_healthy() && self.owners.unwritten() < MAX_BACKLOG
    }

    pub fn data_dir(&self) -> &Path {
        self.journal.data_dir()
    }

    /// Every event with this number or a lower one is in SQL.
    pub fn in_sql_through(&self) -> u64 {
        self.backlog.lock().in_sql()
    }

    /// The longest that an event can have been waiting for SQL.
    pub fn lag(&self) -> Duration {
        let is_waiting = self.backlog.lock().len() > 0;
        if is_waiting { self.flushed_at.lock().elapsed() } else { Duration::ZERO }
    }

    pub fn levels(&self) -> Levels {
        let (journal_lag, backlog) = (self.lag(), self.backlog.lock());
        let held = backlog.holds.values().map(|hold| hold.if_interrupted.charge.most()).sum();
        Levels { holds: backlog.holds.len(), held, unwritten_rows: backlog.len(), journal_lag, ..Levels::default() }
    }

    /// For reading SQL and the backlog as one. Until the guard is dropped, no event passes from one to the other.
    pub async fn pin_backlog(&self) -> RwLockReadGuard<'_, ()> {
        while self.backlog.lock().index_some(EVENTS_INDEXED_AT_ONCE) {
            tokio::task::yield_now().await;
        }
        self.handoff.read().await
    }

    pub fn backlog(&self) -> MutexGuard<'_, Backlog> {
        self.backlog.lock()
    }

    /// The event that was recorded with this hash of an idempotency key.
    pub async fn find_by_idempotency_key(&self, hash: &str) -> Result<Option<Event>, DbError> {
        let _pinned = self.pin_backlog().await;
        if let Some(event) = self.backlog.lock().with_idempotency(hash) {
            return Ok(Some(event));
        }
        let query = db::query_scalar::<String>("SELECT row_id FROM idempotency WHERE hash = $1").bind(hash);
        let Some(id) = query.fetch_optional(self.db.pool()).await?.and_then(|id| id.parse().ok()) else {
            return Ok(None);
        };
        Ok(rows::find(&self.db, id).await?.map(Event::from))
    }

    /// When this returns, SQL has the subject's events from before this time.
    pub async fn flush_subject(&self, subject: &Subject, before: Time) -> Result<(), DbError> {
        drop(self.pin_backlog().await);
        let is_waiting = self.backlog.lock().of_subject(subject).any(|event| event.time() < before);
        if is_waiting { self.flush_to_sql().await } else { Ok(()) }
    }

    /// The orgs under which the user has made calls that weren't refused, over a year. No org is an empty one.
    pub async fn past_orgs(&self, user: &str, now: Time) -> Result<Vec<String>, DbError> {
        // An event leaves the backlog only after it is in SQL, so reading in this order misses none.
        drop(self.pin_backlog().await);
        let was_sent = |event: &&Event| matches!(event, Event::Settlement(it) if it.result.attempts > 0);
        let org = |event: &Event| event.who().org.as_deref().unwrap_or_default().to_owned();
        let mut orgs: Vec<_> =
            self.backlog.lock().of_subject(&Subject::User(user.into())).filter(was_sent).map(org).collect();
        orgs.extend(rollups::past_orgs(&self.db, user, now).await?);
        Ok(orgs)
    }

    /// Lets other replicas see the owners that have been recorded. Should that fail, they see them with the rows.
    pub async fn share_owners(self: &Arc<Self>) {
        if self.db.is_postgres() && self.lag() < MAX_LAG_TO_SHARE {
            let ledger = self.clone();
            let _ =
                tokio::time::timeout(MAX_WAIT_TO_SHARE, tokio::spawn(async move { ledger.owners.store().await })).await;
        }
    }

    /// When this returns, every event staged before it is in SQL.
    pub async fn flush_to_sql(&self) -> Result<(), DbError> {
        let SqlTurn { batch, .. } = &mut *self.sql_turn.lock().await;
        // An event is staged before it is journalled, so every event in an earlier segment is among these.
        let (segment, began) = (self.journal.end().0.segment, Instant::now());
        let mut left = self.backlog.lock().len();
        // Gives the memory back once a burst is over.
        batch.shrink_to(4 * left);
        while left > 0 {
            let oldest = self.backlog.lock().oldest(left.min(self.writer.max_batch()));
            let new = |it: AwaitingSql| NewRow { starts: it.starts, ..NewRow::new(it.event, it.is_missed) };
            // A write that failed has left its rows here.
            batch.clear();
            batch.extend(oldest.into_iter().map(new));
            let replica = self.replica.lock().clone();
            let mut transaction = self.db.write().await?;
            if let Some(replica) = replica {
                // The lock makes a dismissal wait for this transaction.
                let listed = db::query("SELECT id FROM replicas WHERE id = $1 FOR KEY SHARE").bind(replica.as_str());
                let is_dismissed = listed.fetch_optional(&mut *transaction).await?.is_none();
                batch.iter_mut().for_each(|new| new.is_missed |= is_dismissed);
            }
            self.writer.insert(&mut transaction, batch).await?;
            let handoff = self.handoff.write().await;
            transaction.commit().await?;
            let _old_index = self.backlog.lock().drop_oldest(batch.len());
            drop(handoff);
            left -= batch.len();
            batch.clear();
        }
        self.owners.store().await?;
        self.upkeep.in_sql_before.store(segment, Ordering::SeqCst);
        *self.flushed_at.lock() = began;
        Ok(())
    }

    /// When this returns, everything recorded before it is in SQL and in the cost log.
    pub async fn flush(self: &Arc<Self>) -> anyhow::Result<()> {
        self.end_folds();
        let stored = self.clone().flush_and_log().await;
        let synced = self.upkeep.clone().sync(false).await;
        synced.and(self.upkeep.clone().copy_and_drop().await).and(stored)
    }

    /// Books the calls still in flight as interrupted, and empties the journal.
    pub async fn close(self: &Arc<Self>) -> anyhow::Result<()> {
        self.end_folds();
        let interrupted: Vec<_> = {
            let mut backlog = self.backlog.lock();
            let events: Vec<_> = backlog.holds.drain().map(|(_, hold)| Event::Hold(hold).if_interrupted()).collect();
            backlog.is_closed = true;
            let stage = |event: Event| {
                let number =
                    backlog.push(AwaitingSql { event: event.clone(), starts: <_>::default(), is_missed: true });
                Staged { ledger: self, event: Some(event), number }
            };
            events.into_iter().map(stage).collect()
        };
        // The journal logs a failure, and still has the holds.
        interrupted.into_iter().for_each(|staged| drop(staged.write()));
        let stored = self.clone().flush_and_log().await;
        let rotated = self.upkeep.clone().sync(true).await;
        let flushed =
            if stored.is_ok() { self.flush().await } else { self.upkeep.clone().copy_and_drop().await.and(stored) };
        let _turn = self.sql_turn.lock().await;
        self.tasks.lock().drain(..).for_each(|task| task.abort());
        self.journal.unlock_data_dir();
        rotated.and(flushed)
    }

    pub async fn reopen_cost_log(&self) {
        // The next write logs a failure.
        let _ = self.upkeep.clone().with_cost_log(|_, cost_log| cost_log.reopen()).await;
    }

    /// In a fleet, rows get to the cost log once SQL has them. They are copied at once, since a replica that crashes may
    /// never start again on this disk.
    async fn flush_and_log(self: Arc<Self>) -> anyhow::Result<()> {
        self.flush_to_sql().await?;
        if let Some(name) = &self.writer.log_name {
            let mut turn = self.sql_turn.lock().await;
            outbox::drain(&self.db, name, &self.journal, &mut turn.in_doubt).await?;
            // Its own task reports a failure, and a slow cost log must not delay SQL.
            let _ = tokio::time::timeout(JOURNAL_PERIOD / 10, self.upkeep.clone().copy_and_drop()).await;
        }
        Ok(())
    }

    /// Each job has its own task, so that a slow database or cost log never delays the journal's sync.
    fn every<Job>(self: &Arc<Self>, period: Duration, failure: &'static str, job: fn(Arc<Self>) -> Job)
    where
        Job: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let ledger = Arc::downgrade(self);
        let task = tokio::spawn(async move {
            let mut errors = ErrorLogLimiter::new(failure);
            let mut ticks = tokio::time::interval_at(tokio::time::Instant::now() + period, period);
            ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
            loop {
                ticks.tick().await;
                let Some(ledger) = ledger.upgrade() else { return };
                errors.note(job(ledger).await);
            }
        });
        self.tasks.lock().push(task.abort_handle());
    }

    fn end_folds(&self) {
        let folded = self.folds.lock().drain();
        folded.into_iter().for_each(|refusal| self.stage_refusal(refusal));
    }

    /// A refusal isn't worth memory while the ledger can't be written.
    fn stage_refusal(&self, refusal: Refusal) {
        if self.is_ready() {
            // The journal logs its own failure, and keeps the row.
            let _ = self.stage(Event::Refusal(Arc::new(refusal)), <_>::default(), false).write();
        }
    }
}
