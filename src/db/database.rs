//! An open database, and the pool that each kind of work uses.

use std::path::Path;
use std::sync::Arc;

use anyhow::Context;
use sqlx::{Error as DbError, PgConnection};

use super::connection::{Pool, Pools, Transaction};
use super::query::query;
use super::{postgres, sqlite};
use crate::config::Config;

/// Clones share their pools.
#[derive(Clone, Debug)]
pub struct Db {
    pools: Arc<Pools>,
    is_for_reports: bool,
}

impl Db {
    /// Opens Postgres if the config names a database, or else SQLite in `data_dir`, and brings the schema up to date.
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        let Some(fleet) = &config.fleet else { return Self::open_folder(&config.data_dir).await };
        let pools = postgres::open(fleet.database.expose()).await;
        pools.map(Self::new).with_context(|| format!("can't open the Postgres database at {}", fleet.database))
    }

    /// Creates the folder and the SQLite database if need be. Other processes may have it open, or be opening it too.
    pub async fn open_folder(data_dir: &Path) -> anyhow::Result<Self> {
        let pools = sqlite::open(data_dir).await;
        pools.map(Self::new).with_context(|| format!("can't open the database in {}", data_dir.display()))
    }

    pub(super) fn new(pools: Pools) -> Self {
        Self { pools: Arc::new(pools), is_for_reports: false }
    }

    /// The same database, read through the pool for reports and other long reads. Calls never use that pool.
    pub fn for_reports(&self) -> Self {
        Self { pools: self.pools.clone(), is_for_reports: true }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.pools.writes, Pool::Postgres(_))
    }

    /// The pool for reads.
    pub fn pool(&self) -> &Pool {
        if self.is_for_reports { &self.pools.reports } else { &self.pools.calls }
    }

    /// Begins a transaction that may write. On SQLite it is the only one; on Postgres, others run beside it.
    pub async fn write(&self) -> Result<Transaction, DbError> {
        self.pools.writes.begin_write().await
    }

    /// Begins a transaction for several reads that must all see the same state.
    pub async fn snapshot(&self) -> Result<Transaction, DbError> {
        self.pool().acquire().await?.snapshot().await
    }

    /// Opens a Postgres connection outside the pools, for work that must never queue. `settings` is SQL to run first.
    pub async fn connect_unpooled(&self, settings: &'static str) -> Result<PgConnection, DbError> {
        postgres::connect_unpooled(self.pools.writes.postgres()?, settings).await
    }

    /// Copies a SQLite database as it is at one instant, without holding up its writers, and opens the copy.
    pub async fn copy_to(&self, data_dir: &Path) -> anyhow::Result<Self> {
        sqlite::copy_to(&self.pools.reports, data_dir).await?;
        Self::open_folder(data_dir).await
    }

    /// Rewrites the database's files, which keep the bytes of old values. On SQLite, other writers wait meanwhile.
    pub async fn purge_old_values(&self) -> anyhow::Result<()> {
        query("VACUUM").persistent(false).execute(&self.pools.writes).await?;
        if self.is_postgres() { Ok(()) } else { sqlite::empty_log(&self.pools.writes).await }
    }

    /// Clears SQLite's write-ahead log of deleted values, unless a long read is using it. Returns whether none is left.
    pub async fn try_clearing_log(&self) -> Result<bool, DbError> {
        if self.is_postgres() { Ok(true) } else { sqlite::try_emptying_log(&self.pools.writes).await }
    }

    /// Waits for connections in use. The last process to close moves SQLite's log into the main file.
    pub async fn close(&self) {
        self.close_readers().await;
        self.pools.writes.close().await;
    }

    /// Closes a SQLite database, leaving one self-contained file that even read-only storage can open.
    pub async fn close_as_backup(&self) -> anyhow::Result<()> {
        self.close_readers().await;
        sqlite::mark_as_backup(&self.pools.writes).await?;
        self.pools.writes.close().await;
        Ok(())
    }

    async fn close_readers(&self) {
        self.pools.calls.close().await;
        self.pools.reports.close().await;
    }
}
