//! The keys that a person makes for themselves. They choose only a label, so a key can give them nothing new.

use std::time::Duration;

use super::audit::Change;
use super::error::AccountError;
use super::input::{check_id, check_text};
use super::keys::{CreatedKey, NewKey, insert_key, revoke_key};
use super::records::KeyRecord;
use super::sso_sessions::actor_name;
use super::store::Accounts;
use crate::config::{Config, Person};
use crate::db::{self, Connection, DbError};
use crate::types::{Key, Name, Time, Usual};

/// The tag that holds a key's label.
pub const LABEL_TAG: &str = "key_label";
const MAX_LABEL_BYTES: usize = 64;
const MAX_LIVE_KEYS: usize = 10;
/// Revoked keys stay in the database and in the audit log, so making them has a rate.
const MAX_NEW_KEYS_A_DAY: i64 = 20;
/// Nothing tells us when a person leaves or changes team, so their keys expire.
const LIFETIME: Duration = Duration::from_hours(90 * 24);
const MAX_KEYS_LISTED: i64 = 100;

/// The user's stored keys that still work, whoever made them, newest first.
pub async fn live_keys_of(accounts: &Accounts, user: &str) -> Result<Vec<KeyRecord>, DbError> {
    read_live_keys(&mut accounts.db.pool().acquire().await?, user, accounts.clock.now()).await
}

/// What a key that the person made now would be. It has their org and plan, and the restrictions of any key that an
/// operator gave them.
pub async fn own_key_terms(
    accounts: &Accounts,
    config: &Config,
    person: &Person,
    usual: Usual,
) -> Result<Key, DbError> {
    let given = given_key(accounts, config, person).await?;
    let own = person.key();
    Ok(Key {
        org: own.org.or(given.org),
        plan: own.plan.or(given.plan),
        tasks: given.tasks,
        models: given.models,
        tags: given.tags,
        expires_at: Some((accounts.now() + LIFETIME).min(given.expires_at.unwrap_or(Time::FAR_FUTURE))),
        usual,
        ..own
    })
}

/// The newest key that an operator gave the person, and one that works if any does. One that has ended still counts,
/// or its end would lift its restrictions.
async fn given_key(accounts: &Accounts, config: &Config, person: &Person) -> Result<Key, DbError> {
    let query = db::query_as::<KeyRecord>(
        r#"SELECT * FROM api_keys WHERE "user" = $1 AND name <> $2 ORDER BY id DESC LIMIT $3"#,
    );
    let name = person.key_name();
    let stored = query
        .bind(person.user.as_str())
        .bind(name.as_str())
        .bind(MAX_KEYS_LISTED)
        .fetch_all(accounts.db.pool())
        .await?;
    let (unrevoked, revoked): (Vec<_>, Vec<_>) = stored.into_iter().partition(|key| key.revoked_at.is_none());
    let configured = config.keys.iter().map(|it| &*it.key).filter(|key| key.user.as_ref() == Some(&person.user));
    let standing =
        unrevoked.into_iter().map(Key::from).chain(configured.cloned()).min_by_key(|key| accounts.has_expired(key));
    let last_revoked = || revoked.into_iter().next().map(Key::from);
    Ok(standing.or_else(last_revoked).unwrap_or_default())
}

/// A label can't be used twice, so a form that is sent again makes no second key.
pub async fn create_own_key(
    accounts: &Accounts,
    config: &Config,
    person: &Person,
    usual: Usual,
    label: &str,
) -> Result<CreatedKey, AccountError> {
    check_text("label", label, MAX_LABEL_BYTES)?;
    let (key, actor) = (own_key_terms(accounts, config, person, usual).await?, actor_name(&person.user));
    let mut change = Change::begin(accounts, &actor).await?;
    if key.expires_at.is_some_and(|expiry| expiry <= change.time) {
        return Err(AccountError::NotApplicable(
            "the key that an operator gave you has expired; ask for another".into(),
        ));
    }
    let mut own = read_live_keys(&mut change.transaction, &person.user, change.time).await?;
    own.retain(|live| live.name == key.name);
    if own.iter().any(|key| key.tags.get(LABEL_TAG).is_some_and(|its| its == label)) {
        return Err(AccountError::Conflict(format!("you have a key labelled `{label}` already")));
    }
    if own.len() >= MAX_LIVE_KEYS {
        return Err(AccountError::NotApplicable(format!("you may have {MAX_LIVE_KEYS} keys; revoke one first")));
    }
    check_name(&mut change, config, person).await?;

    let texts = |names: Vec<Name>| names.into_iter().map(String::from).collect();
    let tags = key.tags.into_iter().map(|(name, value)| (name.into(), value.into()));
    let new = NewKey {
        name: key.name.into(),
        user: key.user.map(String::from),
        org: key.org.map(String::from),
        plan: key.plan.map(String::from),
        tasks: key.tasks.map(texts),
        models: key.models.map(texts),
        tags: tags.chain([(LABEL_TAG.to_owned(), label.to_owned())]).collect(),
        expires_at: key.expires_at,
    };
    let created = insert_key(accounts, &mut change, new, &key.usual).await?;
    change.commit().await?;
    Ok(created)
}

/// A key from an operator is not the person's to revoke: that would lift its restrictions from their next key.
pub async fn revoke_own_key(accounts: &Accounts, person: &Person, id: &str) -> Result<(), AccountError> {
    check_id("id", id)?;
    let query = db::query(r#"SELECT id FROM api_keys WHERE id = $1 AND "user" = $2 AND name = $3"#);
    let query = query.bind(id).bind(person.user.as_str()).bind(person.key_name().as_str());
    if query.fetch_optional(accounts.db.pool()).await?.is_none() {
        return Err(AccountError::NotFound("you have made no key with that id".to_owned()));
    }
    revoke_key(accounts, &actor_name(&person.user), id).await.map(drop)
}

/// Refuses if someone else's key has the person's key name, or if too many keys have been given it today.
async fn check_name(change: &mut Change<'_>, config: &Config, person: &Person) -> Result<(), AccountError> {
    let name = person.key_name();
    let query = db::query_as::<(i64, i64)>(
        r#"SELECT COUNT(*) FILTER (WHERE "user" IS NULL OR "user" <> $2), COUNT(*) FILTER (WHERE created_at > $3)
        FROM api_keys WHERE name = $1"#,
    );
    let query = query.bind(name.as_str()).bind(person.user.as_str()).bind(change.time - Duration::from_hours(24));
    let (of_others, made_today) = query.fetch_one(&mut *change.transaction).await?;
    let is_anothers = |key: &Key| key.name == name && key.user.as_ref() != Some(&person.user);
    if of_others > 0 || config.keys.iter().any(|configured| is_anothers(&configured.key)) {
        return Err(AccountError::Conflict(format!("the name `{name}` is another key's; ask an operator for a key")));
    }
    if made_today >= MAX_NEW_KEYS_A_DAY {
        return Err(AccountError::NotApplicable(format!("you may make {MAX_NEW_KEYS_A_DAY} keys a day")));
    }
    Ok(())
}

async fn read_live_keys(sql: &mut Connection, user: &str, now: Time) -> Result<Vec<KeyRecord>, DbError> {
    let query = db::query_as(
        r#"SELECT * FROM api_keys WHERE "user" = $1 AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > $2)
        ORDER BY id DESC LIMIT $3"#,
    );
    query.bind(user).bind(now).bind(MAX_KEYS_LISTED).fetch_all(sql).await
}
