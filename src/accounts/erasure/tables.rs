//! Replacing a user's id with a pseudonym in every table, and deleting their batches, files and sessions.

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;

use super::text::Renaming;
use crate::accounts::audit::{Action, Change};
use crate::accounts::columns::ERASURE_KIND;
use crate::accounts::owners::transfer_to_pseudonym;
use crate::accounts::policies::erase_from_drafts;
use crate::accounts::sso_sessions::{actor_name, end_sso_sessions_of};
use crate::accounts::store::Accounts;
use crate::batches::erase_batches_of;
use crate::config::Config;
use crate::db::{self, Connection, DbError, from_json};
use crate::types::Scope;

/// What a column holds, and so how the id is replaced in it.
#[derive(Clone, Copy)]
enum Content {
    Words,
    /// A key's name. A key that other users call with isn't renamed, since its usage is counted by name.
    KeyName,
    Tags,
    Record,
}

struct Table {
    name: &'static str,
    /// The SQL condition for the rows of the user `$1`.
    filter: &'static str,
    /// The column that is the id.
    id: Option<&'static str>,
    /// The columns that may mention it.
    mentions: &'static [(&'static str, Content)],
    /// An indexed column by which to update a row, for tables where `filter` needs a scan.
    row_key: &'static str,
}

const BY_USER: Table =
    Table { name: "", filter: r#""user" = $1"#, id: Some(r#""user""#), mentions: &[], row_key: "''" };
const BY_SUBJECT: Table =
    Table { filter: "kind IN ('user', 'org_of_one', 'run') AND name = $1", id: Some("name"), ..BY_USER };
const KEY_SUBJECTS: Table =
    Table { filter: "kind = 'key' AND $1 <> ''", id: None, mentions: &[("name", Content::KeyName)], ..BY_USER };

const TABLES: &[Table] = &[
    Table {
        name: "ledger",
        mentions: &[("key", Content::KeyName), ("run", Content::Words), ("detail", Content::Record)],
        row_key: "id",
        ..BY_USER
    },
    Table { name: "rollups", mentions: &[("key", Content::KeyName), ("tags", Content::Tags)], ..BY_USER },
    Table { name: "user_quarters", ..BY_USER },
    Table { name: "totals", mentions: &[("run", Content::Words)], ..BY_SUBJECT },
    Table { name: "totals", ..KEY_SUBJECTS },
    Table { name: "subjects", mentions: &[("run", Content::Words)], ..BY_SUBJECT },
    Table { name: "subjects", ..KEY_SUBJECTS },
    Table { name: "grants", mentions: &[("idempotency_key", Content::Words)], ..BY_SUBJECT },
    Table { name: "overrides", ..BY_SUBJECT },
    Table {
        name: "adjustments",
        mentions: &[("reason", Content::Words), ("idempotency_key", Content::Words), ("refusal", Content::Words)],
        ..BY_SUBJECT
    },
    Table { name: "releases", mentions: &[("reason", Content::Words)], ..BY_USER },
    Table { name: "audit_log", mentions: &[("details", Content::Record)], ..BY_SUBJECT },
    Table {
        name: "audit_log",
        filter: r#"kind = 'key' AND name IN (SELECT id FROM api_keys WHERE "user" = $1)"#,
        id: None,
        mentions: &[("details", Content::Record)],
        ..BY_USER
    },
    Table { name: "api_keys", mentions: &[("name", Content::KeyName), ("tags", Content::Tags)], ..BY_USER },
];

#[derive(Debug, Serialize)]
pub struct Erasure {
    pub pseudonym: String,
    /// In all tables together.
    pub records: u64,
}

/// Returns how many records changed.
pub(super) async fn rename_in_tables(
    accounts: &Accounts,
    actor: &str,
    config: &Config,
    renaming: &Renaming<'_>,
) -> anyhow::Result<u64> {
    let mut change = Change::begin(accounts, actor).await?;
    let others_keys = others_keys(&mut change.transaction, config, renaming).await?;
    let mut records = erase_batches_of(&mut change.transaction, renaming.id).await?;
    records += end_sso_sessions_of(&mut change.transaction, renaming.id).await?;
    records += rename_actor(&mut change.transaction, renaming).await?;
    for table in TABLES {
        records += table.rename(&mut change.transaction, renaming, &others_keys).await?;
    }
    transfer_to_pseudonym(&mut change.transaction, renaming.id, renaming.pseudonym).await?;
    for table in ["alert_outbox", "recent_alerts"] {
        drop_alerts(&mut change.transaction, table, renaming).await?;
    }
    erase_from_drafts(&mut change.transaction, renaming.id).await?;
    let erasure = Erasure { pseudonym: renaming.pseudonym.to_owned(), records };
    if records > 0 {
        change.record(Action::Erase, ERASURE_KIND, &erasure.pseudonym, &erasure).await?;
        change.commit().await?;
    }
    Ok(records)
}

/// Renames the user as the author of changes that they made after signing in.
async fn rename_actor(sql: &mut Connection, renaming: &Renaming<'_>) -> Result<u64, DbError> {
    let (old, new) = (actor_name(renaming.id), actor_name(renaming.pseudonym));
    db::query("UPDATE audit_log SET actor = $2 WHERE actor = $1")
        .bind(old.as_str())
        .bind(new.as_str())
        .execute(sql)
        .await
}

/// The names of other people's keys, which must not be renamed even if they mention the id.
pub(super) async fn others_keys(
    sql: &mut Connection,
    config: &Config,
    renaming: &Renaming<'_>,
) -> Result<Vec<String>, DbError> {
    let statement = r#"SELECT name FROM api_keys
        WHERE name <> replace(name, $1, '') AND ("user" IS NULL OR "user" NOT IN ($1, $2))"#;
    let mut names: Vec<String> =
        db::query_scalar(statement).bind(renaming.id).bind(renaming.pseudonym).fetch_all(sql).await?;
    let configured = config.keys.iter().filter(|it| it.key.user.as_deref() != Some(renaming.id));
    names.extend(configured.map(|it| it.key.name.to_string()));
    Ok(names)
}

impl Table {
    async fn rename(
        &self,
        sql: &mut Connection,
        renaming: &Renaming<'_>,
        others_keys: &[String],
    ) -> Result<u64, DbError> {
        let Self { name, filter, row_key, .. } = self;
        for &(column, content) in self.mentions {
            let select = format!(
                "SELECT DISTINCT {row_key}, {column} FROM {name}
                WHERE {filter} AND {column} <> replace({column}, $2, '')"
            );
            let is_json = matches!(content, Content::Tags | Content::Record);
            let mention = if is_json { renaming.escaped_id()? } else { renaming.id.to_owned() };
            let query = db::query_as::<(String, String)>(AssertSqlSafe(select)).bind(renaming.id).bind(mention);
            for (key, old) in query.fetch_all(&mut *sql).await? {
                let new = match content {
                    Content::KeyName if others_keys.contains(&old) => continue,
                    Content::KeyName | Content::Words => renaming.in_words(&old),
                    Content::Tags => renaming.in_tags(&old)?,
                    Content::Record => renaming.in_record(&old)?,
                };
                let update =
                    format!("UPDATE {name} SET {column} = $2 WHERE {filter} AND {row_key} = $3 AND {column} = $4");
                let query = db::query(AssertSqlSafe(update)).bind(renaming.id).bind(new).bind(key).bind(old);
                query.execute(&mut *sql).await?;
            }
        }
        let Some(id) = self.id else { return Ok(0) };
        let query = db::query(AssertSqlSafe(format!("UPDATE {name} SET {id} = $2 WHERE {filter}")));
        query.bind(renaming.id).bind(renaming.pseudonym).execute(sql).await
    }
}

/// Deletes alerts about the user. Their text is escaped and truncated, so renaming could miss part of the id.
async fn drop_alerts(sql: &mut Connection, table: &str, renaming: &Renaming<'_>) -> Result<(), DbError> {
    #[derive(Deserialize)]
    struct Alert {
        scope: Scope,
        subject: String,
        text: String,
    }
    let select = format!("SELECT id, body FROM {table} WHERE body <> replace(body, $1, '')");
    let query = db::query_as::<(String, String)>(AssertSqlSafe(select));
    for (id, body) in query.bind(renaming.escaped_id()?).fetch_all(&mut *sql).await? {
        let Alert { scope, subject, text } = from_json(&body)?;
        let is_theirs = match scope {
            Scope::User | Scope::Org => subject == renaming.id,
            Scope::Key | Scope::Run => [subject, text].iter().any(|words| renaming.in_words(words) != *words),
            Scope::Ip | Scope::Global => false,
        };
        if is_theirs {
            db::query(AssertSqlSafe(format!("DELETE FROM {table} WHERE id = $1"))).bind(id).execute(&mut *sql).await?;
        }
    }
    Ok(())
}
