//! Deleting files and batches, when they expire or their owners ask.

use std::sync::atomic::Ordering::Relaxed;

use super::batch::Batch;
use super::store::Batches;
use crate::db::{self, DbError};
use crate::types::Time;

/// A file goes in steps of so many pieces, so that no other write waits long.
const PIECES_PER_STEP: i64 = 128;
const FILES_PER_READ: i64 = 100;

impl Batches {
    /// Hides a file at once. Its contents are gone when this returns, unless a batch has yet to finish reading them.
    pub async fn delete_file(&self, id: &str) -> Result<(), DbError> {
        let mut write = self.write().await?;
        let query = db::query("UPDATE batch_files SET expires_at = $2 WHERE id = $1");
        query.bind(id).bind(Time::EPOCH).execute(&mut *write.sql).await?;
        write.commit().await?;
        let in_use = db::query("SELECT id FROM batches WHERE ended_at IS NULL AND input_file = $1 LIMIT 1").bind(id);
        if in_use.fetch_optional(self.db.pool()).await?.is_none() {
            self.purge(id).await?;
        }
        self.clear_log().await
    }

    /// Deletes a batch that has ended, and its results.
    pub async fn delete(&self, batch: &Batch) -> Result<(), DbError> {
        for file in [&batch.input_file, &batch.output_file, &batch.error_file] {
            self.delete_file(file).await?;
        }
        let mut write = self.write().await?;
        db::query("DELETE FROM batches WHERE id = $1").bind(&*batch.id).execute(&mut *write.sql).await?;
        write.commit().await
    }

    /// Deletes the files and batches that have expired. With nothing to delete, it writes nothing.
    pub async fn sweep(&self) -> Result<(), DbError> {
        let statement = "SELECT id FROM batch_files WHERE expires_at <= $1
            AND id NOT IN (SELECT input_file FROM batches WHERE ended_at IS NULL) LIMIT $2";
        loop {
            let query = db::query_scalar::<String>(statement).bind(self.clock.now()).bind(FILES_PER_READ);
            let files = query.fetch_all(self.db.pool()).await?;
            for file in &files {
                self.purge(file).await?;
            }
            if files.len() < FILES_PER_READ as usize {
                break;
            }
        }
        let any = db::query("SELECT id FROM batches WHERE kept_until <= $1 LIMIT 1").bind(self.clock.now());
        if any.fetch_optional(self.db.pool()).await?.is_some() {
            let (mut write, query) = (self.write().await?, db::query("DELETE FROM batches WHERE kept_until <= $1"));
            query.bind(self.clock.now()).execute(&mut *write.sql).await?;
            write.commit().await?;
        }
        self.clear_log().await
    }

    async fn purge(&self, file: &str) -> Result<(), DbError> {
        let statement = "DELETE FROM batch_pieces WHERE file = $1
            AND position IN (SELECT position FROM batch_pieces WHERE file = $1 LIMIT $2)";
        loop {
            let mut write = self.write().await?;
            let deleted = db::query(statement).bind(file).bind(PIECES_PER_STEP).execute(&mut *write.sql).await?;
            if deleted == 0 {
                db::query("DELETE FROM batch_files WHERE id = $1").bind(file).execute(&mut *write.sql).await?;
                return write.commit().await;
            }
            write.commit().await?;
            self.has_stale_log.store(true, Relaxed);
        }
    }

    /// If a long read keeps the log in use, the next sweep tries again.
    async fn clear_log(&self) -> Result<(), DbError> {
        if self.has_stale_log.swap(false, Relaxed) {
            let cleared = self.db.try_clearing_log().await;
            self.has_stale_log.fetch_or(!matches!(cleared, Ok(true)), Relaxed);
            cleared?;
        }
        Ok(())
    }
}
