//! Reading from a database without creating, migrating or changing it.

use std::time::Duration;

use sqlx::postgres::{PgConnectOptions, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow};
use sqlx::{ConnectOptions, Connection, Error as DbError, FromRow};

use super::sqlite::database_file;
use crate::config::Config;

/// The longest to wait for `peek`, whose answers only add warnings and remarks.
pub const MAX_PEEK_WAIT: Duration = Duration::from_secs(2);
/// Postgres's code for a table that doesn't exist.
const UNDEFINED_TABLE: &str = "42P01";

/// Runs one query with one parameter. A database that was never set up gives no rows. The caller bounds the wait.
pub async fn peek<T>(config: &Config, sql: &'static str, parameter: i64) -> Result<Vec<T>, DbError>
where
    T: for<'r> FromRow<'r, PgRow> + for<'r> FromRow<'r, SqliteRow> + Send + Unpin,
{
    let file = database_file(&config.data_dir);
    let rows = if let Some(fleet) = &config.fleet {
        let options: PgConnectOptions = fleet.database.expose().parse()?;
        let mut connection = options.disable_statement_logging().connect().await?;
        let rows = sqlx::query_as(sql).bind(parameter).fetch_all(&mut connection).await;
        connection.close().await.and(rows)
    } else if file.try_exists()? {
        // With no write-ahead log, nothing has the database open. `immutable` then keeps SQLite from making one.
        let is_closed = !file.with_extension("db-wal").try_exists()?;
        let options = SqliteConnectOptions::new().filename(&file).read_only(true).immutable(is_closed);
        let mut connection = options.disable_statement_logging().connect().await?;
        let rows = sqlx::query_as(sql).bind(parameter).fetch_all(&mut connection).await;
        connection.close().await.and(rows)
    } else {
        Ok(Vec::new())
    };
    match rows {
        Err(DbError::Database(error))
            if error.code().is_some_and(|code| code == UNDEFINED_TABLE)
                || error.message().starts_with("no such table") =>
        {
            Ok(Vec::new())
        }
        rows => rows,
    }
}
