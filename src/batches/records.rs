//! What a batch's worker writes: results, progress, and the batch's end. Each write fails with `Gone` unless the claim
//! still stands, and may be repeated after any other failure.

use super::batch::Batch;
use super::claims::Claim;
use super::content::insert_pieces;
use super::files::Purpose;
use super::progress::Progress;
use super::results::LineResult;
use super::store::{BatchError, Batches, Write};
use crate::db::{self, DbError, to_json};
use crate::types::Time;
use crate::vendors::BatchApi;

impl Batches {
    /// The indexes of the lines that have a result.
    pub async fn lines_done(&self, batch: &Batch) -> Result<Vec<i64>, DbError> {
        let query = db::query_scalar("SELECT position FROM batch_pieces WHERE file IN ($1, $2)");
        query.bind(&*batch.output_file).bind(&*batch.error_file).fetch_all(self.long_reads.pool()).await
    }

    /// Stores results together with the progress that counts them. A file that has been erased gets none.
    pub async fn record(
        &self,
        claim: &Claim,
        batch: &Batch,
        progress: &Progress,
        results: &[LineResult],
    ) -> Result<(), BatchError> {
        let mut write = self.write_under(claim).await?;
        let query = db::query("UPDATE batches SET progress = $2 WHERE id = $1").bind(&*batch.id);
        query.bind(to_json(progress)?).execute(&mut *write.sql).await?;
        for (file, bytes, is_for_errors) in
            [(&*batch.output_file, progress.output_bytes, false), (&*batch.error_file, progress.error_bytes, true)]
        {
            let its_own = results.iter().filter(|result| result.kind.is_in_error_file(batch.api) == is_for_errors);
            let pieces = Vec::from_iter(its_own.map(|result| (file, result.index.into(), &*result.text)));
            let count = db::query("UPDATE batch_files SET bytes = $2 WHERE id = $1").bind(file).bind(bytes);
            if !pieces.is_empty() && count.execute(&mut *write.sql).await? > 0 {
                insert_pieces(&mut write.sql, &pieces).await?;
            }
        }
        Ok(write.commit().await?)
    }

    /// Ends a batch, and lets its owner have its results. Returns it as it now is.
    pub async fn end(&self, claim: &Claim, progress: &Progress) -> Result<Batch, BatchError> {
        let (mut write, now) = (self.write_under(claim).await?, self.clock.now());
        let query = db::query_as("UPDATE batches SET ended_at = $2, progress = $3 WHERE id = $1 RETURNING *");
        let batch: Batch =
            query.bind(&*claim.batch).bind(now).bind(to_json(progress)?).fetch_one(&mut *write.sql).await?;
        let (kept_until, is_openai) = (now + batch.submission.kept_for, batch.api == BatchApi::OpenAi);
        let query = db::query("UPDATE batches SET kept_until = $2 WHERE id = $1").bind(&*batch.id).bind(kept_until);
        query.execute(&mut *write.sql).await?;
        // An empty file stays hidden. It is kept all the same, so that the batch counts against its owner's storage.
        db::query(
            "UPDATE batch_files SET purpose = CASE WHEN bytes > 0 THEN $3 END, expires_at = $4 WHERE id IN ($1, $2)",
        )
        .bind(&*batch.output_file)
        .bind(&*batch.error_file)
        .bind(is_openai.then_some(Purpose::Results.as_str()))
        .bind(now + batch.submission.results_kept_for)
        .execute(&mut *write.sql)
        .await?;
        // Anthropic's API has no way to read a batch's requests back, so they needn't be kept.
        if !is_openai {
            let query = db::query("UPDATE batch_files SET expires_at = $2 WHERE id = $1");
            query.bind(&*batch.input_file).bind(Time::EPOCH).execute(&mut *write.sql).await?;
        }
        write.commit().await?;
        Ok(batch)
    }

    /// Begins a transaction in which the batch can't change hands.
    pub(super) async fn write_under(&self, claim: &Claim) -> Result<Write<'_>, BatchError> {
        let mut write = self.write().await?;
        let lock = db::query("UPDATE batches SET claim = claim WHERE id = $1 AND claim = $2 AND ended_at IS NULL");
        match lock.bind(&*claim.batch).bind(claim.number).execute(&mut *write.sql).await? {
            0 => Err(BatchError::Gone),
            _ => Ok(write),
        }
    }
}
