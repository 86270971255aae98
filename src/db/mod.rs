//! SQL pools and migrations.
//!
//! Queries go through sqlx's `Any` driver, so they keep to what SQLite and Postgres share:
//! `$1` placeholders, and columns of BIGINT or TEXT.

mod columns;
mod copy;
mod postgres;
mod sqlite;
#[cfg(test)]
mod tests;
mod upkeep;

use std::path::Path;

use anyhow::{Context, anyhow};
use sqlx::migrate::{MigrateError, Migrator};
use sqlx::{Any, AnyConnection, AnyPool};

pub use self::columns::{from_json, to_json};
pub use self::copy::{CopiedTable, copy_into_postgres};
pub use self::postgres::snapshot;
pub use self::sqlite::{FileFault, database_file, file_fault};
use crate::config::{Config, ServerUrl};

pub type DbError = sqlx::Error;
pub type Transaction = sqlx::Transaction<'static, Any>;

static COMMON_MIGRATIONS: Migrator = sqlx::migrate!("migrations/common");

#[derive(Clone, Debug)]
pub struct Db {
    readers: AnyPool,
    writer: AnyPool,
    is_postgres: bool,
}

pub fn is_postgres(connection: &sqlx::AnyConnection) -> bool {
    connection.backend_name() == <sqlx::Postgres as sqlx::Database>::NAME
}

impl Db {
    pub async fn open(config: &Config) -> anyhow::Result<Self> {
        match &config.fleet {
            Some(fleet) => Self::open_postgres(&fleet.database).await,
            None => Self::open_folder(&config.data_dir).await,
        }
    }

    async fn open_postgres(url: &ServerUrl) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        postgres::open(url).await.with_context(|| format!("can't open the Postgres database at {url}"))
    }

    /// Creates the folder and the database if need be, and brings the schema up to date.
    /// Other processes may have it open, or be opening it too.
    pub async fn open_folder(data_dir: &Path) -> anyhow::Result<Self> {
        sqlx::any::install_default_drivers();
        sqlite::open(data_dir).await.with_context(|| format!("can't open the database in {}", data_dir.display()))
    }

    pub fn is_postgres(&self) -> bool {
        self.is_postgres
    }

    /// For reads.
    pub fn pool(&self) -> &AnyPool {
        &self.readers
    }

    /// On SQLite it takes the write lock at once, since a transaction that starts by reading can't wait for it later.
    /// On Postgres, other writers run beside it.
    pub async fn write(&self) -> Result<Transaction, DbError> {
        self.writer.begin_with(if self.is_postgres { "BEGIN" } else { "BEGIN IMMEDIATE" }).await
    }

    /// For several reads that must all see the same state.
    pub async fn snapshot(&self) -> Result<Transaction, DbError> {
        let mut transaction = self.readers.begin().await?;
        if self.is_postgres {
            sqlx::query("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ").execute(&mut *transaction).await?;
        }
        Ok(transaction)
    }

    /// Waits for connections in use. The last process to close folds SQLite's log into the main file.
    pub async fn close(&self) {
        self.readers.close().await;
        self.writer.close().await;
    }
}

async fn migrate(migrator: &Migrator, connection: &mut AnyConnection) -> anyhow::Result<()> {
    migrator.run_direct(None, connection, false).await.map_err(|error| match error {
        MigrateError::VersionMissing(version) => {
            anyhow!("its schema (version {version}) is newer than this spendgate knows; upgrade spendgate")
        }
        other => other.into(),
    })
}

/// The parameters of so many rows, as in `($1, $2), ($3, $4)`.
pub fn placeholders(rows: usize, columns: usize) -> String {
    let row = |row| (1..=columns).map(|column| format!("${}", row * columns + column)).collect::<Vec<_>>().join(", ");
    format!("({})", (0..rows).map(row).collect::<Vec<_>>().join("), ("))
}
