//! The `batch_slices` table. A slice is stored before it is sent, and deleted once each of its holds has ended.

use serde::{Deserialize, Serialize};

use super::claims::Claim;
use super::content::LinePlace;
use super::store::{BatchError, Batches};
use crate::db::{self, DbError, from_json, to_json};
use crate::facts::Route;
use crate::types::{Money, Name, RowId, Time};
use crate::vendors::BatchApi;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Slice {
    pub id: Name,
    pub created_at: Time,
    pub provider: Name,
    /// The id of the provider's key that it is sent under.
    pub key: u32,
    /// The vendor's API, and the route of its lines there. Either may differ from the batch's own.
    pub api: BatchApi,
    pub route: Route,
    /// The vendor's id of the file of its lines, on OpenAI's API.
    pub vendor_file: Option<Name>,
    /// The vendor's id of the batch. Without one, it may or may not have been sent.
    pub vendor_batch: Option<Name>,
    pub lines: Vec<SlicedLine>,
    /// The sum of their holds.
    pub held: Money,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SlicedLine {
    pub place: LinePlace,
    /// The id of its durable hold, which is also its custom id at the vendor.
    pub hold: RowId,
}

impl Batches {
    pub async fn slices_of(&self, batch: &str) -> Result<Vec<Slice>, DbError> {
        let query = db::query("SELECT slice FROM batch_slices WHERE batch = $1 ORDER BY id").bind(batch);
        query.try_map(|row| from_json(&row.get::<String>(0)?)).fetch_all(self.long_reads.pool()).await
    }

    /// The vendors' ids of all slices that are known to have been sent.
    pub async fn vendor_batches(&self) -> Result<Vec<String>, DbError> {
        let query = db::query_scalar("SELECT vendor_batch FROM batch_slices WHERE vendor_batch IS NOT NULL");
        query.fetch_all(self.long_reads.pool()).await
    }

    pub async fn store_slice(&self, claim: &Claim, slice: &Slice) -> Result<(), BatchError> {
        let mut write = self.write_under(claim).await?;
        let statement = "INSERT INTO batch_slices VALUES ($1, $2, $3, $4)
            ON CONFLICT (batch, id) DO UPDATE SET vendor_batch = $3, slice = $4";
        let query = db::query(statement).bind(&*claim.batch).bind(&*slice.id).bind(slice.vendor_batch.as_deref());
        query.bind(to_json(slice)?).execute(&mut *write.sql).await?;
        Ok(write.commit().await?)
    }

    pub async fn delete_slice(&self, claim: &Claim, slice: &Slice) -> Result<(), BatchError> {
        let mut write = self.write_under(claim).await?;
        let query = db::query("DELETE FROM batch_slices WHERE batch = $1 AND id = $2");
        query.bind(&*claim.batch).bind(&*slice.id).execute(&mut *write.sql).await?;
        Ok(write.commit().await?)
    }
}
