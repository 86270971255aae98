//! What the sums know of who has called in which org, under which key and on which plan.

use sqlx::AssertSqlSafe;

use super::span::Span;
use crate::db::{self, Db, DbError};
use crate::types::{Name, Time};

/// This month and the twelve before.
const MONTHS: usize = 13;
const DAYS: usize = 400;

/// The starts of the last `count` spans, as a list for SQL.
fn recent(span: Span, count: usize, now: Time) -> String {
    let previous = |start: &Time| Some(span.around(Time::from_unix_ms(start.unix_ms() - 1)).start);
    let starts = std::iter::successors(Some(span.around(now).start), previous).take(count);
    Vec::from_iter(starts.map(|start| start.unix_ms().to_string())).join(",")
}

/// The orgs under which the user has lately made calls that weren't refused.
pub async fn past_orgs(db: &Db, user: &str, now: Time) -> Result<Vec<String>, DbError> {
    let sql = format!(
        r#"SELECT DISTINCT org FROM rollups
        WHERE by_user = 1 AND span = 'month' AND start IN ({}) AND "user" = $1 AND calls > refused"#,
        recent(Span::Month, MONTHS, now)
    );
    db::query_scalar(AssertSqlSafe(sql)).bind(user).fetch_all(db.pool()).await
}

/// The users who have lately made calls in the org itself.
pub async fn past_members(db: &Db, org: &str, now: Time) -> Result<Vec<String>, DbError> {
    let sql = format!(
        r#"SELECT DISTINCT "user" FROM rollups
        WHERE by_user = 1 AND span = 'month' AND start IN ({}) AND org = $1 AND "user" <> ''"#,
        recent(Span::Month, MONTHS, now)
    );
    db::query_scalar(AssertSqlSafe(sql)).bind(org).fetch_all(db.pool()).await
}

/// The labels of most of a user's calls on the last day that had any, refusals included.
#[derive(Debug, Default)]
pub struct LastLabels {
    pub key: Option<Name>,
    pub plan: Option<Name>,
    pub org: Option<Name>,
}

pub async fn last_labels(db: &Db, user: &str, now: Time) -> Result<LastLabels, DbError> {
    let sql = format!(
        r#"SELECT key, plan, org FROM rollups
        WHERE by_user = 1 AND span = 'day' AND start IN ({}) AND "user" = $1 AND calls > 0
        ORDER BY start DESC, calls DESC LIMIT 1"#,
        recent(Span::Day, DAYS, now)
    );
    let found = db::query_as::<(String, String, String)>(AssertSqlSafe(sql)).bind(user).fetch_optional(db.pool());
    let [key, plan, org] =
        <[_; 3]>::from(found.await?.unwrap_or_default()).map(|it| (!it.is_empty()).then(|| it.into()));
    Ok(LastLabels { key, plan, org })
}
