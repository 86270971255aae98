//! The latest alerts, which the dashboard shows.

use std::collections::BTreeSet;

use serde::Deserialize;

use super::trigger::from_slack_markup;
use super::webhook::Payload;
use crate::db::{self, Db, DbError, Transaction, from_json, to_json};
use crate::telemetry::{Alert, AlertType};
use crate::types::{Name, Scope, Time};

/// Of each type, so that many about customers' budgets push out none about a provider.
const MOST_KEPT: i64 = 200;

#[derive(Debug, Deserialize)]
pub struct RecentAlert {
    #[serde(rename = "type")]
    pub kind: AlertType,
    pub time: Time,
    pub scope: Scope,
    pub subject: Name,
    /// Plain text.
    pub text: String,
}

/// It comes last in its transaction, and takes the types in order, so that replicas take their locks in the same order.
pub(super) async fn add(transaction: &mut Transaction, alerts: &[&Alert]) -> Result<(), DbError> {
    let mut kinds = BTreeSet::new();
    for alert in alerts {
        let (Payload { id, body }, kind) = (Payload::of(alert)?, to_json(&alert.kind)?);
        let insert = db::query("INSERT INTO recent_alerts (kind, id, body) VALUES ($1, $2, $3) ON CONFLICT DO NOTHING");
        insert.bind(kind.as_str()).bind(id).bind(body).execute(&mut **transaction).await?;
        kinds.insert(kind);
    }
    for kind in kinds {
        let trim = db::query(
            "DELETE FROM recent_alerts WHERE kind = $1
            AND id <= (SELECT id FROM recent_alerts WHERE kind = $1 ORDER BY id DESC LIMIT 1 OFFSET $2)",
        );
        trim.bind(kind).bind(MOST_KEPT).execute(&mut **transaction).await?;
    }
    Ok(())
}

/// Those of every replica, newest first.
pub async fn recent_alerts(db: &Db) -> Result<Vec<RecentAlert>, DbError> {
    let bodies: Vec<String> =
        db::query_scalar("SELECT body FROM recent_alerts ORDER BY id DESC").fetch_all(db.pool()).await?;
    let plain = |alert: RecentAlert| RecentAlert { text: from_slack_markup(&alert.text), ..alert };
    bodies.iter().map(|body| from_json(body).map(plain)).collect()
}
