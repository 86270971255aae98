//! The `holds` table: durable holds, and those that a replica won't trust to the counter store alone.

use sqlx::AssertSqlSafe;

use crate::db::{self, Connection, Db, DbError};
use crate::events::Event;
use crate::types::{RowId, Subject};

/// 1 if a hold has ended with a row, and else null. A join could scan the ledger, so each hold looks its own row up.
const HAS_ROW: &str = "(SELECT 1 FROM ledger WHERE ledger.id = holds.id)";

/// `replica` is empty for an embedded gateway. In a fleet it must still be listed, and its dismissal waits for this.
/// Returns whether it was.
pub async fn insert_hold(sql: &mut Connection, replica: &str, hold: &Event) -> Result<bool, DbError> {
    let statement = match sql.is_postgres() {
        true => "INSERT INTO holds SELECT $1, $2, $3, $4, $5 FROM replicas WHERE id = $2 FOR KEY SHARE",
        false => "INSERT INTO holds VALUES ($1, $2, $3, $4, $5)",
    };
    let is_durable = matches!(hold, Event::Hold(hold) if hold.call().is_durable);
    let query = db::query(statement).bind(hold.id().to_string()).bind(replica).bind(i64::from(is_durable));
    Ok(query.bind(hold.who().user.as_deref().unwrap_or_default()).bind(hold.to_stored()).execute(sql).await? > 0)
}

/// The durable holds that count toward a subject.
pub async fn durable_holds(sql: &mut Connection, subject: &Subject) -> Result<Vec<Event>, DbError> {
    let user = match subject {
        Subject::User(user) | Subject::OrgOfOne(user) | Subject::Run { user, .. } => Some(user.as_str()),
        _ => None,
    };
    let of_user = if user.is_some() { r#"AND "user" = $1"# } else { "" };
    let statement = format!("SELECT event FROM holds WHERE is_durable = 1 {of_user} AND {HAS_ROW} IS NULL");
    let query = user.into_iter().fold(db::query_scalar(AssertSqlSafe(statement)), db::Query::bind);
    let mut holds = decode(query.fetch_all(sql).await?)?;
    holds.retain(|hold| hold.who().counts_toward(subject));
    Ok(holds)
}

/// Those of these holds that have yet to end.
pub async fn open_holds(db: &Db, ids: &[RowId]) -> Result<Vec<Event>, DbError> {
    let statement =
        format!("SELECT event FROM holds WHERE id IN {} AND {HAS_ROW} IS NULL", db::placeholders(ids.len()));
    let query = db::query_scalar(AssertSqlSafe(statement)).persistent(false);
    decode(ids.iter().fold(query, |query, id| query.bind(id.to_string())).fetch_all(db.pool()).await?)
}

/// Deletes a replica's holds that aren't durable, and returns them.
pub async fn take_holds_of(sql: &mut Connection, replica: &str) -> Result<Vec<Event>, DbError> {
    let query = db::query_scalar("DELETE FROM holds WHERE replica = $1 AND is_durable = 0 RETURNING event");
    decode(query.bind(replica).fetch_all(sql).await?)
}

pub async fn has_holds_of(db: &Db, user: &str) -> Result<bool, DbError> {
    let query = db::query(r#"SELECT id FROM holds WHERE "user" = $1 LIMIT 1"#).bind(user);
    Ok(query.fetch_optional(db.pool()).await?.is_some())
}

/// Deletes the holds that have a row by now, and those that were released.
pub(super) async fn delete_ended(sql: &mut Connection, released: impl Iterator<Item = RowId>) -> Result<(), DbError> {
    db::query(AssertSqlSafe(format!("DELETE FROM holds WHERE {HAS_ROW} = 1"))).execute(&mut *sql).await?;
    for id in released {
        db::query("DELETE FROM holds WHERE id = $1").bind(id.to_string()).execute(&mut *sql).await?;
    }
    Ok(())
}

fn decode(stored: Vec<String>) -> Result<Vec<Event>, DbError> {
    stored.iter().map(|json| Event::from_stored(json).map_err(|error| DbError::Decode(error.into()))).collect()
}
