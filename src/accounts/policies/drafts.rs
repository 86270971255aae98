//! Drafts of the policy, kept in the database so that one outlives a session and opens on any replica.

use std::time::Duration;

use crate::accounts::error::AccountError;
use crate::accounts::input::check_text;
use crate::accounts::sso_sessions::actor_name;
use crate::accounts::store::Accounts;
use crate::db::{self, Connection, DbError, FromRow, SqlRow};
use crate::policy::MAX_YAML_BYTES;
use crate::types::RowId;

/// For each author. Links to older ones stop working.
const MOST_KEPT: i64 = 20;
const KEPT_FOR: Duration = Duration::from_hours(90 * 24);

#[derive(Clone, Debug, Default)]
pub struct Draft {
    pub id: RowId,
    pub author: String,
    pub text: String,
    /// The version that it was made from.
    pub base: i64,
    /// It has been published, discarded, or followed by another of its author's.
    pub is_closed: bool,
    /// The state of its replay, as JSON.
    pub replay: Option<String>,
}

impl FromRow for Draft {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        Ok(Self {
            id: row.get::<String>("id")?.parse().map_err(|cause: String| DbError::Decode(cause.into()))?,
            author: row.get("author")?,
            text: row.get("text")?,
            base: row.get("base")?,
            is_closed: row.get::<i64>("is_closed")? != 0,
            replay: row.get("replay")?,
        })
    }
}

/// Stores it as its author's open draft, whether or not it is a valid policy.
pub async fn save_draft(accounts: &Accounts, draft: &Draft) -> Result<(), AccountError> {
    let Draft { id, author, text, base, replay, .. } = draft;
    check_text("the draft", text, MAX_YAML_BYTES)?;
    let mut transaction = accounts.db.write().await?;
    let trim = db::query(
        "DELETE FROM policy_drafts WHERE id < $3
        OR (author = $1 AND id <= (SELECT id FROM policy_drafts WHERE author = $1 ORDER BY id DESC LIMIT 1 OFFSET $2))",
    );
    let oldest = RowId::first_at(id.time() - KEPT_FOR).to_string();
    trim.bind(author.as_str()).bind(MOST_KEPT - 1).bind(oldest).execute(&mut *transaction).await?;
    let close = db::query("UPDATE policy_drafts SET is_closed = 1 WHERE author = $1");
    close.bind(author.as_str()).execute(&mut *transaction).await?;
    let insert = db::query("INSERT INTO policy_drafts (id, author, text, base, replay) VALUES ($1, $2, $3, $4, $5)");
    let insert = insert.bind(id.to_string()).bind(author.as_str()).bind(text.as_str()).bind(*base);
    insert.bind(replay.as_deref()).execute(&mut *transaction).await?;
    Ok(transaction.commit().await?)
}

pub async fn find_draft(accounts: &Accounts, id: RowId) -> Result<Draft, AccountError> {
    let query = db::query_as("SELECT * FROM policy_drafts WHERE id = $1").bind(id.to_string());
    let missing = || AccountError::NotFound(format!("that draft is gone: each person's last {MOST_KEPT} are kept"));
    query.fetch_optional(accounts.db.pool()).await?.ok_or_else(missing)
}

pub async fn open_draft_of(accounts: &Accounts, author: &str) -> Result<Option<Draft>, DbError> {
    let query =
        db::query_as("SELECT * FROM policy_drafts WHERE author = $1 AND is_closed = 0 ORDER BY id DESC LIMIT 1");
    query.bind(author).fetch_optional(accounts.db.pool()).await
}

/// The ids of all that are kept, newest first.
pub async fn drafts_of(accounts: &Accounts, author: &str) -> Result<Vec<RowId>, DbError> {
    let query = db::query_scalar::<String>("SELECT id FROM policy_drafts WHERE author = $1 ORDER BY id DESC");
    Ok(query.bind(author).fetch_all(accounts.db.pool()).await?.iter().filter_map(|id| id.parse().ok()).collect())
}

/// It changes nothing if the draft is someone else's.
pub async fn close_draft(accounts: &Accounts, author: &str, id: RowId) -> Result<(), DbError> {
    let mut transaction = accounts.db.write().await?;
    let close = db::query("UPDATE policy_drafts SET is_closed = 1 WHERE author = $1 AND id = $2");
    close.bind(author).bind(id.to_string()).execute(&mut *transaction).await?;
    transaction.commit().await
}

/// Stores how far a draft's replay has come, and any new text. Returns whether the draft is still open.
pub async fn update_draft(accounts: &Accounts, id: RowId, text: Option<&str>, replay: &str) -> Result<bool, DbError> {
    let mut transaction = accounts.db.write().await?;
    let update = db::query_scalar::<i64>(
        "UPDATE policy_drafts SET text = COALESCE($2, text), replay = $3
        WHERE id = $1 AND replay IS NOT NULL RETURNING is_closed",
    );
    let is_closed = update.bind(id.to_string()).bind(text).bind(replay).fetch_optional(&mut *transaction).await?;
    transaction.commit().await.map(|()| is_closed == Some(0))
}

/// Deletes the user's own drafts, and every replay. A result may name them, and so would that of one under way.
pub async fn erase_from_drafts(sql: &mut Connection, user: &str) -> Result<(), DbError> {
    db::query("DELETE FROM policy_drafts WHERE author = $1").bind(actor_name(user).as_str()).execute(&mut *sql).await?;
    db::query("UPDATE policy_drafts SET replay = NULL").execute(sql).await.map(drop)
}
