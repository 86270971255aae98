//! The handle through which batches and files are read and written.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use tokio::sync::{Mutex, MutexGuard, Notify};

use super::batch::id_from;
use crate::db::{Db, DbError, Transaction};
use crate::telemetry::Clock;
use crate::types::Name;

#[derive(Debug)]
pub struct Batches {
    pub(super) db: Db,
    /// For contents and sums, which must not take the connections that calls wait on.
    pub(super) long_reads: Db,
    pub(super) clock: Clock,
    /// All writes here take turns, so that the ledger never queues behind more than one of them.
    writing: Mutex<()>,
    /// Whether SQLite's log may still have deleted contents. At the start that isn't known.
    pub(super) has_stale_log: AtomicBool,
    /// Tells this process's worker that a batch was made or cancelled.
    pub changed: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum BatchError {
    /// A bound on what is stored is reached. This is a sentence for the caller.
    #[error("{0}")]
    Full(String),
    /// Likewise for the batches that are under way.
    #[error("{0}")]
    TooMany(String),
    /// The file or the batch has been deleted, or another worker has taken the batch over.
    #[error("it is gone")]
    Gone,
    #[error(transparent)]
    Store(#[from] DbError),
}

/// A transaction, and its turn to write.
pub(super) struct Write<'a> {
    pub sql: Transaction,
    _turn: MutexGuard<'a, ()>,
}

impl Batches {
    pub fn new(db: Db, clock: Clock) -> Arc<Self> {
        let (writing, changed) = <_>::default();
        Arc::new(Self { long_reads: db.for_reports(), db, clock, writing, has_stale_log: true.into(), changed })
    }

    /// For a new batch, file or slice.
    pub fn new_id(&self) -> Name {
        id_from(self.clock.new_id())
    }

    pub(super) async fn write(&self) -> Result<Write<'_>, DbError> {
        let turn = self.writing.lock().await;
        Ok(Write { sql: self.db.write().await?, _turn: turn })
    }
}

impl Write<'_> {
    pub async fn commit(self) -> Result<(), DbError> {
        self.sql.commit().await
    }
}
