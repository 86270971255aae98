//! Reading all accounts and keys, with their history, for reports and replays.

use foldhash::HashMap;
use sqlx::AssertSqlSafe;

use super::columns::variant;
use super::customer_id::CustomerKind;
use super::records::{GRANTS, GrantRecord, KeyRecord};
use crate::db::{self, Connection, Db, DbError, FromRow, SqlRow, from_json};
use crate::limits::AccountHistory;
use crate::types::{Account, Grant, Name, Scope, Subject, Time};

/// One change to a user or an org.
#[derive(Debug)]
pub struct PastChange {
    pub time: Time,
    pub subject: Subject,
    /// The account as the change left it, less its grants.
    pub terms: Account,
    /// The grant that it made.
    pub grant: Option<Grant>,
}

/// Oldest first.
pub async fn past_changes(db: &Db) -> Result<Vec<PastChange>, DbError> {
    let statement = format!(
        "SELECT log.time, log.kind AS whose_kind, log.name AS whose_name, account_terms.terms, grants.*
        FROM account_terms JOIN audit_log AS log ON log.number = account_terms.change_number
        LEFT JOIN {GRANTS}
            ON grants.kind = log.kind AND grants.name = log.name AND grants.change_number = log.number
        ORDER BY log.number"
    );
    let decode = |row: &SqlRow| {
        let kind: CustomerKind = variant(&row.get::<String>("whose_kind")?)?;
        let grant = row.get::<Option<String>>("id")?.map(|_| GrantRecord::from_row(row)).transpose()?;
        Ok(PastChange {
            time: row.get("time")?,
            subject: kind.subject(&row.get::<String>("whose_name")?),
            terms: from_json(&row.get::<String>("terms")?)?,
            grant: grant.map(Grant::from),
        })
    };
    db::query(AssertSqlSafe(statement)).try_map(decode).fetch_all(db.pool()).await
}

/// That of one user or org. It is empty if there is no name.
pub async fn account_history(
    sql: &mut Connection,
    kind: Scope,
    name: Option<&Name>,
) -> Result<AccountHistory, DbError> {
    let Some(name) = name else { return Ok(AccountHistory::default()) };
    let statement = "SELECT time, terms FROM audit_log JOIN account_terms ON number = change_number
        WHERE kind = $1 AND name = $2 AND action IN ('update', 'set_override', 'remove_override') ORDER BY number";
    let found: Vec<(Time, String)> =
        db::query_as(statement).bind(kind.as_str()).bind(name.as_str()).fetch_all(sql).await?;
    found.into_iter().map(|(time, terms)| Ok((time, from_json(&terms)?))).collect::<Result<_, _>>().map(AccountHistory)
}

/// Every stored key, revoked or not, oldest first.
pub async fn past_keys(db: &Db) -> Result<Vec<KeyRecord>, DbError> {
    db::query_as("SELECT * FROM api_keys ORDER BY id").fetch_all(db.pool()).await
}

/// When each subject was first seen, by its `Subject::columns`.
pub async fn first_seen_times(db: &Db) -> Result<HashMap<[Name; 3], Time>, DbError> {
    let query = db::query_as::<(String, String, String, Time)>("SELECT kind, name, run, first_seen FROM subjects");
    let seen = query.fetch_all(db.pool()).await?.into_iter();
    Ok(seen.map(|(kind, name, run, time)| ([kind, name, run].map(Name::from), time)).collect())
}
