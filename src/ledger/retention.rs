//! Dropping old rows. Their totals stay.

use sqlx::AssertSqlSafe;

use super::journal::each_in_journal;
use super::recorder::Ledger;
use super::rows::{Query, Reader};
use crate::db::{self, DbError};
use crate::events::Row;
use crate::rollups;
use crate::types::Time;

const ROWS_PER_STATEMENT: usize = 200;

/// The rows that may go, and the time that they are from before. That is earlier than `cutoff` while the journal
/// has an older row: if it were dropped, recovery would take it for new and add it to the totals again.
pub async fn rows_to_drop(ledger: &Ledger, mut cutoff: Time) -> anyhow::Result<(Reader, Time)> {
    let data_dir = ledger.data_dir().to_owned();
    let lower = move || each_in_journal(&data_dir, |row| cutoff = cutoff.min(row.time)).map(|()| cutoff);
    let cutoff = tokio::task::spawn_blocking(lower).await??;
    Ok((Reader::new(ledger.db.clone(), Query { to: Some(cutoff), ..Query::default() }), cutoff))
}

/// Their idempotency keys go with them, and so do users' sums by the quarter of an hour, once no row is as old.
pub async fn drop_rows(ledger: &Ledger, rows: &[Row]) -> Result<(), DbError> {
    let ids: Vec<_> = rows.iter().map(|row| row.id.to_string()).collect();
    let hashes: Vec<_> = rows.iter().filter_map(|row| Some(row.idempotency.as_ref()?.to_string())).collect();
    let mut transaction = ledger.db.write().await?;
    for (table, column, values) in [("ledger", "id", ids), ("idempotency", "hash", hashes)] {
        for group in values.chunks(ROWS_PER_STATEMENT) {
            let statement = format!("DELETE FROM {table} WHERE {column} IN {}", db::placeholders(group.len()));
            let query = db::query(AssertSqlSafe(statement)).persistent(group.len() == ROWS_PER_STATEMENT);
            group.iter().fold(query, |query, value| query.bind(value.as_str())).execute(&mut *transaction).await?;
        }
    }
    rollups::drop_old_quarters(&mut transaction).await?;
    transaction.commit().await
}
