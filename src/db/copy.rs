//! Copying the embedded database into an empty Postgres one: all of it or none, and checked before it is committed.

use anyhow::{Context, ensure};
use futures_util::{StreamExt, TryStreamExt};
use indicatif::ProgressBar;
use serde::Serialize;
use sqlx::{AssertSqlSafe, Executor, PgConnection, SqliteConnection};

use super::connection::Connection;
use super::database::Db;
use super::query::{query, query_as, query_scalar};

/// A statement takes rows until it has this many bytes of them.
const BYTES_PER_STATEMENT: usize = 2 << 20;
/// The only table that has a row in a new database. The copy replaces that row.
const PREFILLED_TABLE: &str = "last_change";

#[derive(Debug, Serialize)]
pub struct CopiedTable {
    pub table: String,
    pub rows: i64,
}

/// Fails, changing nothing, unless every table has the same rows and sums on both sides afterwards.
pub async fn copy_into_postgres(from: &Db, to: &Db, progress: &ProgressBar) -> anyhow::Result<Vec<CopiedTable>> {
    let (mut source, mut target) = (from.write().await?, to.write().await?);
    // A replica that starts meanwhile waits for this lock, and then finds the epoch moved on.
    target
        .postgres()?
        .execute("SET LOCAL idle_in_transaction_session_timeout = 0; UPDATE fleet SET epoch = epoch + 1")
        .await?;
    let statement = r"SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT LIKE '\_%' ESCAPE '\'
        AND name NOT LIKE 'sqlite%' ORDER BY name";
    let names: Vec<String> = query_scalar(statement).fetch_all(&mut *source).await?;

    let mut tables = Vec::new();
    for name in names {
        let query = query_as("SELECT name, type FROM pragma_table_info($1)").bind(&name);
        let table = Table { columns: query.fetch_all(&mut *source).await?, name };
        let found = table.checksums(&mut target).await?[0];
        ensure!(
            found == 0 || table.name == PREFILLED_TABLE,
            "the Postgres database is in use already: its table `{}` has {found} rows. Start from an empty one",
            table.name
        );
        let checksums = table.checksums(&mut source).await?;
        progress.inc_length(checksums[0].unsigned_abs());
        tables.push((table, checksums));
    }
    let mut copied = Vec::new();
    for (table, checksums) in tables {
        let copy = table.copy(source.sqlite()?, target.postgres()?, progress);
        copy.await.with_context(|| format!("can't copy the table `{}`", table.name))?;
        ensure!(table.checksums(&mut target).await? == checksums, "the copy of `{}` has other totals", table.name);
        copied.push(CopiedTable { table: table.name, rows: checksums[0] });
    }
    target.commit().await?;
    Ok(copied)
}

/// A table to copy. Its names come from the migrations, never from users, so they are safe to put in SQL.
struct Table {
    name: String,
    /// The name and the type of each.
    columns: Vec<(String, String)>,
}

impl Table {
    /// The count of rows, then what each column adds up to: its numbers, or the length of its text or bytes.
    async fn checksums(&self, sql: &mut Connection) -> anyhow::Result<Vec<i64>> {
        let sums = self.columns.iter().flat_map(|(column, kind)| match kind.as_str() {
            // In two halves, so that no sum overflows.
            "BIGINT" => vec![format!(r#""{column}" >> 32"#), format!(r#""{column}" & 4294967295"#)],
            _ => vec![format!(r#"octet_length("{column}")"#)],
        });
        let sums: Vec<_> = sums.map(|value| format!(", CAST(COALESCE(SUM({value}), 0) AS BIGINT)")).collect();
        let statement = AssertSqlSafe(format!("SELECT COUNT(*){} FROM {}", sums.concat(), self.name));
        let read = query(statement).try_map(|row| (0..row.column_count()).map(|position| row.get(position)).collect());
        Ok(read.fetch_one(sql).await?)
    }

    async fn copy(
        &self,
        from: &mut SqliteConnection,
        to: &mut PgConnection,
        progress: &ProgressBar,
    ) -> anyhow::Result<()> {
        let Self { name, columns } = self;
        to.execute(AssertSqlSafe(format!("DELETE FROM {name}"))).await?;
        let field = |(column, kind): &(String, String)| match kind.as_str() {
            "BLOB" => format!(r#"'{column}', '\x' || hex("{column}")"#),
            _ => format!(r#"'{column}', "{column}""#),
        };
        let fields: Vec<_> = columns.iter().map(field).collect();
        let read = format!("SELECT json_object({}) FROM {name}", fields.join(", "));
        let write = format!("INSERT INTO {name} SELECT * FROM json_populate_recordset(NULL::{name}, $1::json)");
        let mut source = sqlx::query_scalar::<_, String>(AssertSqlSafe(read)).fetch(from).fuse();
        loop {
            let (mut rows, mut bytes) = (Vec::new(), 0);
            while bytes < BYTES_PER_STATEMENT
                && let Some(row) = source.try_next().await?
            {
                bytes += row.len();
                rows.push(row);
            }
            if rows.is_empty() {
                return Ok(());
            }
            sqlx::query(AssertSqlSafe(write.as_str())).bind(format!("[{}]", rows.join(","))).execute(&mut *to).await?;
            progress.inc(rows.len() as u64);
        }
    }
}
