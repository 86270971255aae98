//! Connections to servers: SQLite and Postgres behind one interface, with their migrations, and Redis.
//!
//! A [`Query`] runs on either of sqlx's drivers, so it keeps to the SQL that both have: `$1` placeholders, and columns
//! of BIGINT, TEXT or bytes. Code for Postgres alone uses sqlx directly, on [`Connection::postgres`] or [`Pool::postgres`].

mod bulk;
mod connection;
mod copy;
mod database;
mod migrations;
mod parameters;
mod peek;
mod postgres;
mod query;
mod redis;
mod row;
mod sqlite;
#[cfg(test)]
pub(crate) mod tests;
mod value;

pub use sqlx::Error as DbError;

pub use self::bulk::BulkInsert;
pub use self::connection::{Connection, Dialect, Pool, Transaction};
pub use self::copy::{CopiedTable, copy_into_postgres};
pub use self::database::Db;
pub use self::parameters::Parameters;
pub use self::peek::{MAX_PEEK_WAIT, peek};
pub use self::query::{Query, placeholders, query, query_as, query_scalar};
pub use self::redis::{RedisConnection, upgrade_redis};
pub use self::row::{FromRow, SqlRow};
pub use self::sqlite::{FileFault, database_file, file_fault};
pub use self::value::{BLANK, Value, from_json, texts, to_json};
