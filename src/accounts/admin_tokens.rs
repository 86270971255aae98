//! Admin tokens, and the first app key: stored in the database when the config names none.

use secrecy::{ExposeSecret, SecretString};

use super::audit::{Action, Change};
use super::error::AccountError;
use super::keys::{NewKey, insert_key};
use super::secrets::{generate, hash_from_text, hash_text};
use super::store::Accounts;
use crate::config::{AdminToken, Config, Role, SecretHash};
use crate::db::{self, DbError};

const STORED_TOKEN_NAME: &str = "admin";
const FIRST_KEY_NAME: &str = "app";

pub struct FirstSecrets<'a> {
    pub app_key: &'a str,
    pub admin_token: &'a str,
}

/// Makes an app key and an admin token if the config has neither, once in the life of a database.
///
/// They are stored only after `hand_over` has succeeded. If that fails, or the process dies, the next start makes
/// new ones.
pub async fn create_first_secrets(
    accounts: &Accounts,
    config: &Config,
    hand_over: impl FnOnce(&FirstSecrets<'_>) -> anyhow::Result<()>,
) -> anyhow::Result<()> {
    if !config.keys.is_empty() || !config.admin_tokens.is_empty() {
        return Ok(());
    }
    let mut change = Change::begin(accounts, "serve").await?;
    if db::query("SELECT name FROM admin_tokens").fetch_optional(&mut *change.transaction).await?.is_some() {
        return Ok(());
    }
    let key = insert_key(
        accounts,
        &mut change,
        NewKey { name: FIRST_KEY_NAME.to_owned(), ..NewKey::default() },
        &<_>::default(),
    )
    .await?;
    let token = store_new_token(&mut change).await?;
    hand_over(&FirstSecrets { app_key: key.secret.expose_secret(), admin_token: token.expose_secret() })?;
    Ok(change.commit().await?)
}

/// The stored token stops working, and the new one is returned this once.
pub async fn replace_admin_token(
    accounts: &Accounts,
    actor: &str,
    config: &Config,
) -> Result<SecretString, AccountError> {
    if has_own_admin(config) {
        let message = "the config names a token with the admin role, so no stored one is used; change it there";
        return Err(AccountError::NotApplicable(message.to_owned()));
    }
    let mut change = Change::begin(accounts, actor).await?;
    let token = store_new_token(&mut change).await?;
    change.commit().await?;
    Ok(token)
}

/// The config's token with this secret, or else the stored one. Giving the config an admin retires the stored one.
pub async fn find_admin_token(
    accounts: &Accounts,
    secret: &[u8],
    config: &Config,
) -> Result<Option<AdminToken>, DbError> {
    let hash = SecretHash::of(secret);
    if let Some(token) = config.admin_tokens.iter().find(|token| token.hash == hash) {
        return Ok(Some(AdminToken { name: token.name.clone(), hash, role: token.role }));
    }
    Ok(stored_admin_token(accounts, config).await?.filter(|token| token.hash == hash))
}

pub(super) async fn stored_admin_token(accounts: &Accounts, config: &Config) -> Result<Option<AdminToken>, DbError> {
    if has_own_admin(config) {
        return Ok(None);
    }
    let query = db::query_scalar("SELECT secret_hash FROM admin_tokens WHERE name = $1");
    let stored: Option<String> = query.bind(STORED_TOKEN_NAME).fetch_optional(accounts.db.pool()).await?;
    let hash = stored.as_deref().and_then(hash_from_text);
    Ok(hash.map(|hash| AdminToken { name: STORED_TOKEN_NAME.into(), hash, role: Role::Admin }))
}

fn has_own_admin(config: &Config) -> bool {
    config.admin_tokens.iter().any(|token| token.role == Role::Admin)
}

async fn store_new_token(change: &mut Change<'_>) -> Result<SecretString, AccountError> {
    let (secret, hash) = generate("sg-admin-")?;
    db::query(
        "INSERT INTO admin_tokens (name, secret_hash, created_at) VALUES ($1, $2, $3)
        ON CONFLICT (name) DO UPDATE SET secret_hash = excluded.secret_hash, created_at = excluded.created_at",
    )
    .bind(STORED_TOKEN_NAME)
    .bind(hash_text(hash))
    .bind(change.time)
    .execute(&mut *change.transaction)
    .await?;
    change.record(Action::ReplaceAdminToken, "admin_token", STORED_TOKEN_NAME, &serde_json::Map::new()).await?;
    Ok(secret)
}
