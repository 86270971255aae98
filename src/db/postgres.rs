//! The database that replicas share.

use std::time::Duration;

use anyhow::{anyhow, bail, ensure};
use sqlx::any::{AnyConnectOptions, AnyPoolOptions};
use sqlx::migrate::{Migration, Migrator};
use sqlx::{Any, AnyConnection, AnyPool, AssertSqlSafe, ConnectOptions, Connection, Executor, SqlSafeStr};

use super::{COMMON_MIGRATIONS, Db, DbError, migrate};
use crate::config::ServerUrl;

const MAX_READERS: u32 = 8;
const MAX_WRITERS: u32 = 3;
const MAX_WAIT_AT_START: Duration = Duration::from_secs(10);
/// A connection is tested within this, so it is also how soon a call learns that the server is frozen.
const MAX_WAIT_FOR_CONNECTION: Duration = Duration::from_millis(1500);

/// A replica that is paused inside a transaction must not keep the others waiting on its locks.
const SETTINGS: &str = "SET idle_in_transaction_session_timeout = '3s'; SET client_min_messages = error;
    SET default_transaction_isolation = 'read committed'";

static OWN_MIGRATIONS: Migrator = sqlx::migrate!("migrations/postgres");

pub(super) async fn open(url: &ServerUrl) -> anyhow::Result<Db> {
    let options = url.expose().parse::<AnyConnectOptions>()?.disable_statement_logging();
    // A pool would try until its time is up, and then not say why it failed.
    let connecting = tokio::time::timeout(MAX_WAIT_AT_START, options.connect()).await;
    let mut connection = match connecting.map_err(|_| anyhow!("it gave no answer in {MAX_WAIT_AT_START:?}"))? {
        // In full it names a line of the server's source, which reads like a line of the config.
        Err(DbError::Database(refusal)) => bail!("{}", refusal.message()),
        connected => connected?,
    };
    connection.execute(SETTINGS).await?;
    // Any other would refuse a row for one character, and hold up every row behind it. SQL_ASCII keeps bytes as they are.
    let encoding = sqlx::query_scalar("SELECT current_setting('server_encoding')");
    let encoding: String = encoding.fetch_one(&mut connection).await?;
    ensure!(matches!(&*encoding, "UTF8" | "SQL_ASCII"), "its encoding is {encoding}; create it with ENCODING 'UTF8'");
    // The migrator takes an advisory lock, so replicas that start together go one at a time.
    migrate(&migrations(), &mut connection).await?;
    connection.close().await?;
    Ok(Db { readers: pool(options.clone(), MAX_READERS), writer: pool(options, MAX_WRITERS), is_postgres: true })
}

/// A transaction that sees the database as it is now, whatever is committed later.
pub async fn snapshot(connection: &mut AnyConnection) -> Result<sqlx::Transaction<'_, Any>, DbError> {
    // The first query fixes what it sees.
    connection.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SELECT").await
}

impl Db {
    /// A connection outside the pools, for work that must never queue behind other work.
    pub async fn connect_apart(&self, settings: &'static str) -> Result<AnyConnection, DbError> {
        let mut connection = self.writer.connect_options().connect().await?;
        connection.execute(SETTINGS).await?;
        connection.execute(settings).await?;
        Ok(connection)
    }
}

/// Text sorts by its bytes, as in SQLite, so pages and reports come in the same order on both.
fn migrations() -> Migrator {
    let adapt = |common: &Migration| {
        let sql = common.sql.as_str().replace(" WITHOUT ROWID", "").replace(" TEXT", r#" TEXT COLLATE "C""#);
        Migration { sql: AssertSqlSafe(sql).into_sql_str(), ..common.clone() }
    };
    Migrator::with_migrations(COMMON_MIGRATIONS.iter().chain(OWN_MIGRATIONS.iter()).map(adapt).collect())
}

fn pool(options: AnyConnectOptions, connections: u32) -> AnyPool {
    AnyPoolOptions::new()
        .max_connections(connections)
        .acquire_timeout(MAX_WAIT_FOR_CONNECTION)
        .after_connect(|connection, _| Box::pin(async move { connection.execute(SETTINGS).await.map(drop) }))
        .connect_lazy_with(options)
}
