//! What replay needs beside the rows: each policy that has been in force, and each restart.

use super::rows::{Order, Query};
use crate::db::{self, Db, DbError};
use crate::policy::Policy;
use crate::types::RowId;

/// A version is a short hash, so two texts may share one. The later is kept.
pub async fn store_policy(db: &Db, policy: &Policy) -> Result<(), DbError> {
    let statement = "INSERT INTO policies (version, text, turn)
        VALUES ($1, $2, (SELECT COALESCE(MAX(turn), 0) + 1 FROM policies))
        ON CONFLICT (version) DO UPDATE SET text = excluded.text, turn = excluded.turn";
    let mut transaction = db.write().await?;
    db::query(statement).bind(policy.version.as_str()).bind(&*policy.text).execute(&mut *transaction).await?;
    transaction.commit().await
}

/// `None` if it was never stored, or this release can't read it.
pub async fn stored_policy(db: &Db, version: &str) -> Result<Option<Policy>, DbError> {
    let query = db::query_scalar::<String>("SELECT text FROM policies WHERE version = $1").bind(version);
    Ok(query.fetch_optional(db.pool()).await?.and_then(|text| Policy::parse(&text).ok()))
}

/// The policy that a gateway last had in force. Where the order wasn't recorded, it is that of the newest row.
pub async fn last_policy(db: &Db) -> Result<Option<Policy>, DbError> {
    let mut newest = Query::default().take(None, Order::NewestFirst, 1, &mut db.pool().acquire().await?).await?;
    let of_newest_row = newest.pop().map(|row| row.policy).unwrap_or_default();
    let query =
        db::query_scalar::<String>("SELECT version FROM policies ORDER BY turn DESC, version = $1 DESC LIMIT 1");
    match query.bind(of_newest_row.as_str()).fetch_optional(db.pool()).await? {
        Some(version) => stored_policy(db, &version).await,
        None => Ok(None),
    }
}

/// Notes that an embedded gateway has started, which refills its governors. The id places that among the rows.
pub async fn store_restart(db: &Db, id: RowId) -> Result<(), DbError> {
    let mut transaction = db.write().await?;
    db::query("INSERT INTO restarts (id) VALUES ($1)").bind(id.to_string()).execute(&mut *transaction).await?;
    transaction.commit().await
}

/// Oldest first.
pub async fn restarts(db: &Db) -> Result<Vec<RowId>, DbError> {
    let ids: Vec<String> = db::query_scalar("SELECT id FROM restarts ORDER BY id").fetch_all(db.pool()).await?;
    Ok(ids.iter().filter_map(|id| id.parse().ok()).collect())
}
