//! Erasing all that one user has stored.

use crate::db::{self, Connection, Db, DbError};
use crate::types::Time;

/// Asks each of the user's batches to stop.
pub async fn stop_batches_of(db: &Db, user: &str, now: Time) -> Result<(), DbError> {
    let statement =
        r#"UPDATE batches SET cancelled_at = $2 WHERE "user" = $1 AND ended_at IS NULL AND cancelled_at IS NULL"#;
    let mut transaction = db.write().await?;
    db::query(statement).bind(user).bind(now).execute(&mut *transaction).await?;
    transaction.commit().await
}

pub async fn has_unended_batches_of(db: &Db, user: &str) -> Result<bool, DbError> {
    let query = db::query(r#"SELECT id FROM batches WHERE "user" = $1 AND ended_at IS NULL LIMIT 1"#).bind(user);
    Ok(query.fetch_optional(db.pool()).await?.is_some())
}

/// Deletes the user's files and batches, and returns how many there were. A batch with holds left to end stays, without
/// its files, since nothing else would end them.
pub async fn erase_batches_of(sql: &mut Connection, user: &str) -> Result<u64, DbError> {
    let batches = r#"DELETE FROM batches WHERE "user" = $1
        AND (ended_at IS NOT NULL OR NOT EXISTS (SELECT 1 FROM holds WHERE is_durable = 1 AND holds."user" = $1)
            AND NOT EXISTS (SELECT 1 FROM batch_slices WHERE batch = batches.id))"#;
    let batches = db::query(batches).bind(user).execute(&mut *sql).await?;
    // The files' rows go before their pieces. Their locks keep a worker or an upload from adding any more.
    let query = db::query_scalar::<String>(r#"DELETE FROM batch_files WHERE "user" = $1 RETURNING id"#);
    let files = query.bind(user).fetch_all(&mut *sql).await?;
    for file in &files {
        db::query("DELETE FROM batch_pieces WHERE file = $1").bind(file).execute(&mut *sql).await?;
    }
    Ok(batches + files.len() as u64)
}
