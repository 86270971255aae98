//! Sign-ins through the identity provider. One works on every replica. It keeps the person's groups and not their
//! roles, so a change to the config's mapping binds at once.

use std::collections::BTreeSet;

use secrecy::{ExposeSecret, SecretString};

use super::error::AccountError;
use super::secrets::{generate, hash_text};
use super::sessions::SESSION_LIFETIME;
use super::store::Accounts;
use crate::config::{ClaimNames, Person, Role, SecretHash, Sso};
use crate::db::{self, Connection, DbError, from_json, to_json};
use crate::types::{Name, Subject};

/// Past this, a person's oldest session ends.
const MAX_SESSIONS_OF_A_PERSON: i64 = 20;

/// What the audit log calls a person.
pub fn actor_name(user: &str) -> Name {
    compact_str::format_compact!("sso:{user}")
}

/// Returns the secret for the cookie.
pub async fn begin_sso_session(
    accounts: &Accounts,
    sso: &Sso,
    person: &Person,
    groups: &[Name],
) -> Result<SecretString, AccountError> {
    let ((secret, _), now) = (generate("")?, accounts.clock.now());
    let mut transaction = accounts.db.write().await?;
    let prune = db::query(
        r#"DELETE FROM sso_sessions WHERE expires_at <= $1 OR "user" = $2 AND proof NOT IN
        (SELECT proof FROM sso_sessions WHERE "user" = $2 ORDER BY expires_at DESC LIMIT $3)"#,
    );
    prune.bind(now).bind(person.user.as_str()).bind(MAX_SESSIONS_OF_A_PERSON - 1).execute(&mut *transaction).await?;
    db::query(
        r#"INSERT INTO sso_sessions (proof, "user", org, plan, group_names, expires_at)
        VALUES ($1, $2, $3, $4, $5, $6)"#,
    )
    .bind(proof(secret.expose_secret(), sso)?)
    .bind(person.user.as_str())
    .bind(person.org.as_deref())
    .bind(person.plan.as_deref())
    .bind(to_json(&groups)?)
    .bind(now + SESSION_LIFETIME)
    .execute(&mut *transaction)
    .await?;
    transaction.commit().await?;
    Ok(secret)
}

/// The session's person and their roles, unless it has ended or they may no longer sign in.
pub async fn find_sso_session(
    accounts: &Accounts,
    sso: &Sso,
    secret: &str,
) -> Result<Option<(Person, BTreeSet<Role>)>, DbError> {
    let query = db::query_as::<(String, Option<String>, Option<String>, String)>(
        r#"SELECT "user", org, plan, group_names FROM sso_sessions WHERE proof = $1 AND expires_at > $2"#,
    );
    let found = query.bind(proof(secret, sso)?).bind(accounts.clock.now()).fetch_optional(accounts.db.pool()).await?;
    let Some((user, org, plan, groups)) = found else { return Ok(None) };
    let person = Person { user: user.into(), org: org.map(Name::from), plan: plan.map(Name::from) };
    if is_blocked(accounts, &person).await? {
        return Ok(None);
    }
    Ok(sso.roles_of(&from_json::<Vec<Name>>(&groups)?).map(|roles| (person, roles)))
}

/// Blocking is how an operator shuts out someone who has left, so it ends their use of the dashboard too.
pub async fn is_blocked(accounts: &Accounts, person: &Person) -> Result<bool, DbError> {
    Ok(accounts.account(&Subject::User(person.user.clone())).await?.blocked)
}

pub async fn end_sso_session(accounts: &Accounts, sso: &Sso, secret: &str) -> Result<(), DbError> {
    let mut transaction = accounts.db.write().await?;
    db::query("DELETE FROM sso_sessions WHERE proof = $1").bind(proof(secret, sso)?).execute(&mut *transaction).await?;
    transaction.commit().await
}

/// Returns how many there were.
pub(super) async fn end_sso_sessions_of(sql: &mut Connection, user: &str) -> Result<u64, DbError> {
    db::query(r#"DELETE FROM sso_sessions WHERE "user" = $1"#).bind(user).execute(sql).await
}

/// It depends on the settings by which the person was identified, so a change to any of those ends the session.
fn proof(secret: &str, sso: &Sso) -> Result<String, DbError> {
    let ClaimNames { user, org, plan, user_prefix, .. } = &sso.claims;
    let issuer = sso.issuer.as_str().trim_end_matches('/');
    let parts = (secret, issuer, &sso.client_id, user, org, plan, user_prefix, &sso.groups_claim);
    Ok(hash_text(SecretHash::of(to_json(&parts)?.as_bytes())))
}
