//! Everyone's batches, as operators list and cancel them.

use super::audit::{Action, Change};
use super::error::AccountError;
use super::page::{Page, PageRequest};
use super::store::Accounts;
use crate::batches::{self, BatchSummary, Batches, Filter, Order, parse_id};

const BATCH_KIND: &str = "batch";

/// Newest first.
pub async fn list_batches(
    accounts: &Accounts,
    filter: &Filter<'_>,
    page: &PageRequest,
) -> Result<Page<BatchSummary>, AccountError> {
    let after = page
        .after
        .as_deref()
        .map(|id| parse_id(id).ok_or_else(|| AccountError::invalid("after", "must be a batch's id")));
    let found = store(accounts).list(filter, (Order::NewestFirst, after.transpose()?), page.rows_to_read()?).await?;
    Ok(page.page(found.into_iter().map(BatchSummary::from).collect(), |batch| batch.id.to_string()))
}

pub async fn find_batch(accounts: &Accounts, id: &str) -> Result<BatchSummary, AccountError> {
    let found = store(accounts).find(&Filter::default(), stored_id(id)?).await?;
    found.map(BatchSummary::from).ok_or_else(|| no_such_batch(id))
}

/// Asks a batch to stop. One that has ended, or is stopping already, is left as it is.
pub async fn cancel_batch(accounts: &Accounts, actor: &str, id: &str) -> Result<BatchSummary, AccountError> {
    let found = find_batch(accounts, id).await?;
    let mut change = Change::begin(accounts, actor).await?;
    if batches::cancel_batch(&mut change.transaction, stored_id(id)?, change.time).await? {
        // The entry names no user, so that an erasure has nothing to change in it.
        let details = serde_json::json!({ "lines": found.lines, "succeeded": found.succeeded });
        change.record(Action::CancelBatch, BATCH_KIND, &found.id, &details).await?;
    }
    change.commit().await?;
    find_batch(accounts, id).await
}

fn store(accounts: &Accounts) -> std::sync::Arc<Batches> {
    Batches::new(accounts.db.clone(), accounts.clock.clone())
}

fn stored_id(id: &str) -> Result<&str, AccountError> {
    parse_id(id).ok_or_else(|| no_such_batch(id))
}

fn no_such_batch(id: &str) -> AccountError {
    AccountError::NotFound(format!("there is no batch `{id}`; it may have expired or been deleted"))
}
