//! The dashboard's forms that have been sent, so that no replica acts on one twice.

use super::sessions::SESSION_LIFETIME;
use super::store::Accounts;
use crate::db::{self, DbError};

/// Notes that a form is being acted on, and returns whether it is the first time. A form works only in its own session,
/// so it is remembered for as long as one lasts.
pub async fn claim_form(accounts: &Accounts, hash: &str) -> Result<bool, DbError> {
    let (mut transaction, now) = (accounts.db.write().await?, accounts.clock.now());
    db::query("DELETE FROM sent_forms WHERE time < $1").bind(now - SESSION_LIFETIME).execute(&mut *transaction).await?;
    let insert = db::query("INSERT INTO sent_forms (hash, time) VALUES ($1, $2) ON CONFLICT DO NOTHING");
    let is_first = insert.bind(hash).bind(now).execute(&mut *transaction).await? == 1;
    transaction.commit().await.map(|()| is_first)
}

/// For a form that changed nothing, and so may be sent again.
pub async fn release_form(accounts: &Accounts, hash: &str) -> Result<(), DbError> {
    let mut transaction = accounts.db.write().await?;
    db::query("DELETE FROM sent_forms WHERE hash = $1").bind(hash).execute(&mut *transaction).await?;
    transaction.commit().await
}

pub async fn was_form_sent(accounts: &Accounts, hash: &str) -> Result<bool, DbError> {
    let query = db::query("SELECT time FROM sent_forms WHERE hash = $1").bind(hash);
    Ok(query.fetch_optional(accounts.db.pool()).await?.is_some())
}
