//! Orgs that have parents: keeping them in trees of a bounded depth.

use super::error::AccountError;
use super::records::read_record;
use crate::db::{self, Connection, Db, DbError};
use crate::types::{Account, Subject};

/// Refuses a parent that would make a cycle, or a line of too many orgs. Changes run one at a time, so two that would
/// do so only together can't both pass.
pub(super) async fn check_parent(sql: &mut Connection, org: &str, parent: &str) -> Result<(), AccountError> {
    let mut above = vec![parent.to_owned()];
    while let Some(top) = above.last().filter(|top| *top != org && above.len() <= Account::MAX_ORG_LEVELS)
        && let Some(next) = read_record(sql, &Subject::Org(top.into())).await?.and_then(|record| record.parent)
    {
        above.push(next);
    }
    let line = format!("`{org}` under `{}`", above.join("` under `"));
    if above.iter().any(|name| name == org) {
        return Err(AccountError::NotApplicable(format!("parent: that would make a cycle, with {line}")));
    }
    let statement = "WITH RECURSIVE below (name, level) AS (
            SELECT name, 1 FROM subjects WHERE parent = $1
            UNION ALL SELECT subjects.name, level + 1 FROM subjects JOIN below ON subjects.parent = below.name
        ) SELECT CAST(COALESCE(MAX(level), 0) AS BIGINT) FROM below";
    let below: i64 = db::query_scalar(statement).bind(org).fetch_one(sql).await?;
    let (levels, most) = (below as usize + 1 + above.len(), Account::MAX_ORG_LEVELS);
    if levels > most {
        let lower = if below == 0 { String::new() } else { format!(", and {below} below it") };
        let message = format!("parent: that would make {levels} levels of org, and the most is {most}: {line}{lower}");
        return Err(AccountError::NotApplicable(message));
    }
    Ok(())
}

/// Whether any org is under this one.
pub async fn is_parent(db: &Db, org: &str) -> Result<bool, DbError> {
    let child = db::query("SELECT name FROM subjects WHERE parent = $1 LIMIT 1").bind(org);
    Ok(child.fetch_optional(db.pool()).await?.is_some())
}
