//! Bringing SQL up to date with the calls that have ended on other replicas.

use super::SharedCounters;
use crate::counters::StoreError;
use crate::counters::store::{EVERY_ENTRY, Step};

impl SharedCounters {
    /// When this returns, SQL has every row with an amount at risk that any replica has settled in the store. That
    /// replica's own write then finds the row there, as after a crash.
    pub async fn store_rows_at_risk(&self) -> Result<(), StoreError> {
        let step = Step { list: Some(EVERY_ENTRY.into()), ..Step::default() };
        let entries = self.link.insist(&self.link.open_session().await?, step).await?.listed;
        let ended = entries.into_iter().filter(|entry| !entry.is_held && !entry.row.at_risk.is_none());
        Ok(self.ledger.book(ended.map(|entry| entry.row).collect()).await?)
    }
}
