//! The tables through which replicas agree on who raises an alert, and who posts it.

use std::time::Duration;

use super::raise::Raised;
use super::webhook::{Payload, digest};
use crate::db::{self, Db, DbError, Transaction, to_json};
use crate::types::{RowId, Time};
use crate::webhook_client::WebhookClient;

/// After this, an alert that a dead replica was posting is free for another.
const LEASE: Duration = WebhookClient::TIMEOUT.saturating_add(Duration::from_secs(2));
const KEPT_FOR_MS: i64 = 90 * Time::DAY_MS;

/// Whether this replica is the first to raise it.
pub(super) async fn claim_topic(transaction: &mut Transaction, raised: &Raised) -> Result<bool, DbError> {
    let topic = &raised.topic;
    let identity = (topic.kind, topic.subject.columns(), &topic.about, topic.period_start);
    let claimed = db::query(
        "INSERT INTO alert_topics (topic, quiet_until) VALUES ($1, $2)
        ON CONFLICT (topic) DO UPDATE SET quiet_until = excluded.quiet_until WHERE alert_topics.quiet_until <= $3",
    )
    .bind(digest(&to_json(&identity)?))
    .bind(raised.quiet_until)
    .bind(raised.alert.time)
    .execute(&mut **transaction)
    .await?;
    Ok(claimed == 1)
}

pub(super) async fn add(transaction: &mut Transaction, webhook: &str, raised: &Raised) -> Result<(), DbError> {
    let Payload { id, body } = Payload::of(&raised.alert)?;
    let query = db::query(
        "INSERT INTO alert_outbox (webhook, id, severity, body, attempts, leased_until) VALUES ($1, $2, $3, $4, 0, 0)",
    );
    query.bind(webhook).bind(id).bind(raised.alert.severity as i64).bind(body).execute(&mut **transaction).await?;
    Ok(())
}

/// The next alert to post, which no other replica will take meanwhile. The least tried come first, so that one
/// which the webhook always refuses holds up no other.
pub(super) async fn lease(db: &Db, webhook: &str, now: Time) -> Result<Option<Payload>, DbError> {
    let next = db::query_as(
        "SELECT id, body, attempts FROM alert_outbox WHERE webhook = $1 AND leased_until <= $2
        ORDER BY attempts, severity, id LIMIT 1",
    );
    let next: Option<(String, String, i64)> = next.bind(webhook).bind(now).fetch_optional(db.pool()).await?;
    let Some((id, body, attempts)) = next else { return Ok(None) };
    let take = db::query(
        "UPDATE alert_outbox SET attempts = attempts + 1, leased_until = $1
        WHERE webhook = $2 AND id = $3 AND attempts = $4",
    );
    let is_taken = change(db, take.bind(now + LEASE).bind(webhook).bind(&id).bind(attempts)).await? == 1;
    Ok(is_taken.then_some(Payload { id, body }))
}

pub(super) async fn end_lease(db: &Db, webhook: &str, id: &str, is_delivered: bool) -> Result<(), DbError> {
    let statement = match is_delivered {
        true => "DELETE FROM alert_outbox WHERE webhook = $1 AND id = $2",
        false => "UPDATE alert_outbox SET leased_until = 0 WHERE webhook = $1 AND id = $2",
    };
    change(db, db::query(statement).bind(webhook).bind(id)).await.map(drop)
}

pub(super) async fn drop_old(db: &Db, now: Time) -> Result<(), DbError> {
    let before = Time::from_unix_ms(now.unix_ms() - KEPT_FOR_MS);
    change(db, db::query("DELETE FROM alert_topics WHERE quiet_until < $1").bind(before)).await?;
    let first_kept = RowId::first_at(before).to_string();
    change(db, db::query("DELETE FROM recent_alerts WHERE id < $1").bind(first_kept.as_str())).await?;
    let undelivered = db::query("DELETE FROM alert_outbox WHERE id < $1").bind(first_kept);
    let alerts = change(db, undelivered).await?;
    if alerts > 0 {
        tracing::warn!(alerts, "dropped old alerts that their webhook never accepted");
    }
    Ok(())
}

async fn change(db: &Db, query: db::Query) -> Result<u64, DbError> {
    let mut transaction = db.write().await?;
    let changed = query.execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(changed)
}
