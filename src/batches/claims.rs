//! Which process works on which batch.
//!
//! An embedded gateway has them all. A replica keeps a batch under a lease, which runs on Postgres's clock. Each change of
//! hands raises the batch's `claim`, and a write under an older claim fails.

use std::time::Duration;

use sqlx::AssertSqlSafe;

use super::store::Batches;
use crate::db::{self, DbError};
use crate::types::Name;

const POSTGRES_NOW_MS: &str = "CAST(extract(epoch FROM clock_timestamp()) * 1000 AS BIGINT)";

/// A worker's right to write to one batch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claim {
    pub batch: Name,
    pub(super) number: i64,
}

/// A batch that a worker has yet to end.
pub struct Unended {
    pub claim: Claim,
    pub is_cancelled: bool,
}

impl Batches {
    /// Takes the batches that have no live worker, renews this worker's leases, and lists all that it has. `lease` is
    /// `None` for an embedded gateway. Nothing is written unless there is something to take or renew.
    pub async fn claim_unended(&self, worker: &str, lease: Option<Duration>) -> Result<Vec<Unended>, DbError> {
        let lease_ms = lease.map_or(0, |lease| lease.as_millis() as i64);
        let (now, is_due, lock) = match lease {
            Some(_) => (
                POSTGRES_NOW_MS,
                format!("lease_until < {POSTGRES_NOW_MS} + CASE WHEN worker = $1 THEN {} ELSE 0 END", lease_ms * 2 / 3),
                "FOR UPDATE SKIP LOCKED",
            ),
            None => ("0", "worker <> $1".to_owned(), ""),
        };
        let due = format!("SELECT id FROM batches WHERE ended_at IS NULL AND {is_due}");
        let any_due = db::query(AssertSqlSafe(format!("{due} LIMIT 1"))).bind(worker);
        if any_due.fetch_optional(self.db.pool()).await?.is_some() {
            let statement = format!(
                "UPDATE batches SET claim = claim + CASE WHEN worker = $1 THEN 0 ELSE 1 END, worker = $1,
                    lease_until = {now} + {lease_ms} WHERE id IN ({due} {lock})"
            );
            let mut write = self.write().await?;
            db::query(AssertSqlSafe(statement)).bind(worker).execute(&mut *write.sql).await?;
            write.commit().await?;
        }
        let statement =
            "SELECT id, claim, cancelled_at FROM batches WHERE ended_at IS NULL AND worker = $1 ORDER BY id";
        let rows: Vec<(String, i64, Option<i64>)> =
            db::query_as(statement).bind(worker).fetch_all(self.db.pool()).await?;
        let unended = |(id, number, cancelled_at): (String, _, Option<_>)| Unended {
            claim: Claim { batch: id.into(), number },
            is_cancelled: cancelled_at.is_some(),
        };
        Ok(rows.into_iter().map(unended).collect())
    }

    /// Lets another replica take this worker's batches at once.
    pub async fn end_leases(&self, worker: &str) -> Result<(), DbError> {
        let mut write = self.write().await?;
        let query = db::query("UPDATE batches SET lease_until = 0 WHERE ended_at IS NULL AND worker = $1");
        query.bind(worker).execute(&mut *write.sql).await?;
        write.commit().await
    }
}
