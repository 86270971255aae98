//! Storing a file as it arrives.

use std::time::Duration;

use super::batch::Maker;
use super::content::{PIECE_BYTES, insert_pieces};
use super::files::{Purpose, StoredFile};
use super::store::{BatchError, Batches};
use crate::config::BatchStorage;
use crate::db;

/// An upload that takes longer fails, and one that a crash cut off expires then.
const MAX_UPLOAD_TIME: Duration = Duration::from_mins(30);

/// A file that is being stored, and that its owner can't see yet. It must be finished or deleted.
pub struct Upload<'a> {
    batches: &'a Batches,
    user: &'a str,
    bounds: BatchStorage,
    /// Its `bytes` are those that count against the bounds, which may not all have arrived.
    pub file: StoredFile,
    stored_bytes: usize,
    unstored: Vec<u8>,
}

impl<'a> Upload<'a> {
    /// About the most that an upload keeps in memory. That much is stored in each transaction.
    pub const BUFFER_BYTES: usize = 16 * PIECE_BYTES;

    /// Fails at once if there is no room for `declared_bytes`.
    pub async fn begin(
        batches: &'a Batches,
        owner: &'a Maker,
        declared_bytes: usize,
        bounds: BatchStorage,
    ) -> Result<Self, BatchError> {
        let (created_at, bytes) = (batches.clock.now(), declared_bytes as i64);
        batches.check_room(&owner.user, bytes, bounds).await?;
        let (id, expires_at) = (batches.new_id(), created_at + MAX_UPLOAD_TIME);
        let file = StoredFile { id, purpose: None, filename: String::new(), bytes, created_at, expires_at };
        let mut write = batches.write().await?;
        file.insert(&mut write.sql, owner).await?;
        write.commit().await?;
        Ok(Self { batches, user: &owner.user, bounds, file, stored_bytes: 0, unstored: Vec::new() })
    }

    pub fn bytes(&self) -> usize {
        self.stored_bytes + self.unstored.len()
    }

    pub async fn write(&mut self, bytes: &[u8]) -> Result<(), BatchError> {
        for part in bytes.chunks(Self::BUFFER_BYTES) {
            self.unstored.extend_from_slice(part);
            if self.unstored.len() >= Self::BUFFER_BYTES {
                self.store(Self::BUFFER_BYTES).await?;
            }
        }
        Ok(())
    }

    /// Stores the rest. Without a purpose, its owner still can't see it.
    pub async fn finish(
        &mut self,
        purpose: Option<Purpose>,
        filename: String,
        kept_for: Duration,
    ) -> Result<(), BatchError> {
        self.store(self.unstored.len()).await?;
        let (bytes, expires_at) = (self.stored_bytes as i64, self.file.created_at + kept_for);
        self.file = StoredFile { purpose, filename, bytes, expires_at, ..self.file.clone() };
        let mut write = self.batches.write().await?;
        db::query("UPDATE batch_files SET purpose = $2, filename = $3, bytes = $4, expires_at = $5 WHERE id = $1")
            .bind(&*self.file.id)
            .bind(purpose.map(Purpose::as_str))
            .bind(&self.file.filename)
            .bind(bytes)
            .bind(expires_at)
            .execute(&mut *write.sql)
            .await?;
        Ok(write.commit().await?)
    }

    async fn store(&mut self, bytes: usize) -> Result<(), BatchError> {
        // Asked again the first time, since other uploads may have begun together with this one.
        let more = ((self.stored_bytes + bytes) as i64 - self.file.bytes).max(0);
        if more > 0 || self.stored_bytes == 0 {
            self.batches.check_room(self.user, more, self.bounds).await?;
        }
        self.file.bytes += more;
        let mut write = self.batches.write().await?;
        let count = db::query("UPDATE batch_files SET bytes = $2 WHERE id = $1 AND expires_at > $3");
        let count = count.bind(&*self.file.id).bind(self.file.bytes).bind(self.batches.clock.now());
        if count.execute(&mut *write.sql).await? == 0 {
            return Err(BatchError::Gone);
        }
        let pieces = ((self.stored_bytes / PIECE_BYTES) as i64..).zip(self.unstored[..bytes].chunks(PIECE_BYTES));
        let pieces = Vec::from_iter(pieces.map(|(position, piece)| (&*self.file.id, position, piece)));
        insert_pieces(&mut write.sql, &pieces).await?;
        write.commit().await?;
        self.unstored.drain(..bytes);
        self.stored_bytes += bytes;
        Ok(())
    }
}
