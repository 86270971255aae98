//! Who made each response that a provider keeps. The provider sees only one customer, and would show any to anyone.

use base64::Engine;
use base64::prelude::BASE64_STANDARD_NO_PAD;
use foldhash::HashMap;
use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::Accounts;
use super::input::check_text;
use crate::db::DbError;
use crate::types::{Name, Time};

/// Past this, while the database is away, a new response can't be read back by anyone.
const MAX_UNSTORED: usize = 100_000;
/// An entry of a Postgres index holds little more.
const MAX_ID_BYTES: usize = 2048;
/// OpenAI keeps a response for 30 days.
const KEPT_FOR_MS: i64 = 31 * Time::DAY_MS;

#[derive(Clone, Debug)]
pub struct StoredResponse {
    pub provider: Name,
    maker: String,
}

impl StoredResponse {
    pub fn was_made_by(&self, user: &str) -> bool {
        self.maker == digest(user)
    }
}

#[derive(Debug, Default)]
pub(super) struct UnstoredResponses(Mutex<HashMap<Name, StoredResponse>>);

impl Accounts {
    /// Known here at once, and to other processes after the next `refresh`.
    pub fn note_response(&self, id: &Name, provider: &Name, user: &str) {
        let response = StoredResponse { provider: provider.clone(), maker: digest(user) };
        let mut unstored = self.responses.0.lock();
        if unstored.len() < MAX_UNSTORED && can_be_stored(id) {
            unstored.entry(id.clone()).or_insert(response);
        }
    }

    pub async fn stored_response(&self, id: &str) -> Result<Option<StoredResponse>, DbError> {
        let unstored = self.responses.0.lock().get(id).cloned();
        if unstored.is_some() || !can_be_stored(id) {
            return Ok(unstored);
        }
        let query = sqlx::query_as("SELECT provider, maker FROM stored_responses WHERE id = $1").bind(id);
        let found: Option<(String, String)> = query.fetch_optional(self.db.pool()).await?;
        Ok(found.map(|(provider, maker)| StoredResponse { provider: provider.into(), maker }))
    }

    pub(super) async fn store_responses(&self) -> Result<(), DbError> {
        let batch = self.responses.0.lock().clone();
        if batch.is_empty() {
            return Ok(());
        }
        let (mut transaction, now) = (self.db.write().await?, self.clock.now().unix_ms());
        for (id, StoredResponse { provider, maker }) in &batch {
            sqlx::query("INSERT INTO stored_responses VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING")
                .bind(id.as_str())
                .bind(provider.as_str())
                .bind(maker.as_str())
                .bind(now)
                .execute(&mut *transaction)
                .await?;
        }
        let expired = sqlx::query("DELETE FROM stored_responses WHERE time < $1").bind(now - KEPT_FOR_MS);
        expired.execute(&mut *transaction).await?;
        transaction.commit().await?;
        self.responses.0.lock().retain(|id, _| !batch.contains_key(id));
        Ok(())
    }
}

fn can_be_stored(id: &str) -> bool {
    check_text("id", id, MAX_ID_BYTES).is_ok()
}

/// So that the table holds no names.
pub(super) fn digest(user: &str) -> String {
    BASE64_STANDARD_NO_PAD.encode(Sha256::digest(user))
}
