//! Keys made through the admin API or the commands. Only a hash of the secret is kept.

use std::collections::BTreeMap;

use secrecy::SecretString;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::audit::{Action, Change};
use super::columns::KEY_KIND;
use super::customer_id::{Customer, CustomerKind};
use super::error::AccountError;
use super::input::{check_id, check_plan, unknown};
use super::page::{Page, PageRequest};
use super::records::KeyRecord;
use super::secrets::{generate, hash_text};
use super::store::Accounts;
use crate::config::{Config, Settings, check_listed_model};
use crate::db::{self, Connection, DbError, to_json};
use crate::types::{Key, Name, Subject, Time, Usual};

/// A key's tags are copied into every one of its ledger rows.
const MAX_TAGS: usize = 16;

#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewKey {
    /// Keys of one name share their `per: key` limits, so a replacement keeps the old key's usage.
    pub name: String,
    /// Makes it a user key. Without one it is an app key, trusted to say who is calling.
    pub user: Option<String>,
    pub org: Option<String>,
    pub plan: Option<String>,
    /// The tasks it may name; the first is its default. Absent allows all.
    pub tasks: Option<Vec<String>>,
    /// Names, or patterns such as `gpt-*`. Absent allows all.
    pub models: Option<Vec<String>>,
    #[serde(default)]
    pub tags: BTreeMap<String, String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct CreatedKey {
    /// Shown this once.
    #[serde(serialize_with = "super::secrets::reveal")]
    #[schema(value_type = String)]
    pub secret: SecretString,
    #[serde(flatten)]
    pub key: KeyRecord,
}

impl NewKey {
    fn check(&self, Settings { config, policy, .. }: &Settings) -> Result<(), AccountError> {
        check_id("name", self.name.trim())?;
        self.plan.as_deref().map_or(Ok(()), |plan| check_plan(policy, plan))?;
        for (field, list) in [("tasks", &self.tasks), ("models", &self.models)] {
            if list.as_ref().is_some_and(Vec::is_empty) {
                return Err(AccountError::invalid(
                    field,
                    "an empty list would allow no call; leave it out to allow all",
                ));
            }
        }
        if let Some(task) = self.tasks.iter().flatten().find(|task| !policy.tasks.contains_key(task.as_str())) {
            return Err(unknown("task", task, policy.tasks.keys().map(Name::as_str)));
        }
        for model in self.models.iter().flatten() {
            check_id("models", model)?;
            check_listed_model(model, &config.catalogue).map_err(|problem| AccountError::invalid("models", problem))?;
        }
        if self.tags.len() > MAX_TAGS {
            return Err(AccountError::invalid("tags", format!("a key may have at most {MAX_TAGS}")));
        }
        self.tags.iter().try_for_each(|(name, value)| check_id("tag name", name).and(check_id("tag value", value)))
    }
}

pub async fn create_key(
    accounts: &Accounts,
    actor: &str,
    settings: &Settings,
    new: NewKey,
) -> Result<CreatedKey, AccountError> {
    new.check(settings)?;
    let mut change = Change::begin(accounts, actor).await?;
    let created = insert_key(accounts, &mut change, new, &Usual::default()).await?;
    change.commit().await?;
    Ok(created)
}

/// Oldest first, revoked keys included. Those in the config are not stored, so they are not listed.
pub async fn list_keys(accounts: &Accounts, page: &PageRequest) -> Result<Page<KeyRecord>, AccountError> {
    let query = db::query_as("SELECT * FROM api_keys WHERE id > $1 ORDER BY id LIMIT $2");
    let keys = query.bind(page.after()).bind(page.rows_to_read()?).fetch_all(accounts.db.pool()).await?;
    Ok(page.page(keys, |key: &KeyRecord| key.id.clone()))
}

/// The working keys that give a user or an org a plan or an org, newest first, each with when it was made. They are its
/// own, and the app keys named `used`.
pub async fn keys_with_terms(
    accounts: &Accounts,
    config: &Config,
    customer: &Subject,
    used: Option<&Name>,
) -> Result<Vec<(Time, Key)>, DbError> {
    let own =
        (if let Subject::Org(_) = customer { [None, Some(customer.name())] } else { [Some(customer.name()), None] })
            .map(Option::unwrap_or_default);
    let query = db::query_as::<KeyRecord>(
        r#"SELECT * FROM api_keys WHERE revoked_at IS NULL AND ("user" = $1 OR ("user" IS NULL AND (org = $2 OR name = $3)))
        ORDER BY id DESC LIMIT 100"#,
    );
    let query = query.bind(own[0]).bind(own[1]).bind(used.map_or("", Name::as_str));
    let stored = query.fetch_all(accounts.db.pool()).await?.into_iter().map(|key| (key.created_at, key.into()));
    let is_theirs = |key: &&Key| match &key.user {
        Some(user) => user == own[0],
        None => key.org.as_deref() == Some(own[1]) || Some(&key.name) == used,
    };
    let configured = config.keys.iter().map(|it| &*it.key).filter(is_theirs).map(|key| (Time::EPOCH, key.clone()));
    let has_terms = |key: &Key| key.plan.is_some() || (key.user.is_some() && key.org.is_some());
    Ok(stored.chain(configured).filter(|(_, key)| has_terms(key) && !accounts.has_expired(key)).collect())
}

/// Revoking a key again changes nothing.
pub async fn revoke_key(accounts: &Accounts, actor: &str, id: &str) -> Result<KeyRecord, AccountError> {
    let mut change = Change::begin(accounts, actor).await?;
    let mut key = read_key(&mut change.transaction, id).await?;
    if key.revoked_at.is_none() {
        key.revoked_at = Some(change.time);
        let revoke = db::query("UPDATE api_keys SET revoked_at = $1 WHERE id = $2");
        revoke.bind(change.time).bind(id).execute(&mut *change.transaction).await?;
        change.record(Action::RevokeKey, KEY_KIND, id, &key).await?;
        change.commit().await?;
    }
    Ok(key)
}

pub async fn find_key(accounts: &Accounts, id: &str) -> Result<KeyRecord, AccountError> {
    read_key(&mut accounts.db.pool().acquire().await?, id).await
}

async fn read_key(sql: &mut Connection, id: &str) -> Result<KeyRecord, AccountError> {
    // The id is not quoted, in case a secret was pasted in its place.
    let missing = || AccountError::NotFound("no stored key has that id; the list of keys shows ids".to_owned());
    db::query_as("SELECT * FROM api_keys WHERE id = $1").bind(id).fetch_optional(sql).await?.ok_or_else(missing)
}

pub(super) async fn insert_key(
    accounts: &Accounts,
    change: &mut Change<'_>,
    new: NewKey,
    usual: &Usual,
) -> Result<CreatedKey, AccountError> {
    for (kind, id) in [(CustomerKind::User, &new.user), (CustomerKind::Org, &new.org)] {
        if let Some(id) = id {
            change.create_if_new(&Customer::new(kind, id)?).await?;
        }
    }
    let (secret, hash) = generate("sg-")?;
    let key: KeyRecord = db::query_as(
        r#"INSERT INTO api_keys (id, secret_hash, name, "user", org, plan, tasks, models, tags, expires_at, created_at,
        usual_org, usual_plan) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13) RETURNING *"#,
    )
    .bind(accounts.clock.new_id().to_string())
    .bind(hash_text(hash))
    .bind(new.name.trim())
    .bind(new.user)
    .bind(new.org)
    .bind(new.plan)
    .bind(new.tasks.as_ref().map(to_json).transpose()?)
    .bind(new.models.as_ref().map(to_json).transpose()?)
    .bind(to_json(&new.tags)?)
    .bind(new.expires_at)
    .bind(change.time)
    .bind(usual.org.as_deref())
    .bind(usual.plan.as_deref())
    .fetch_one(&mut *change.transaction)
    .await?;
    change.record(Action::CreateKey, KEY_KIND, &key.id, &key).await?;
    Ok(CreatedKey { secret, key })
}
