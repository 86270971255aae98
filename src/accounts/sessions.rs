//! Sign-ins to the dashboard with an admin token. One works on every replica, and ends when that token is replaced.

use std::time::Duration;

use secrecy::{ExposeSecret, SecretString};

use super::admin_tokens::stored_admin_token;
use super::error::AccountError;
use super::secrets::{generate, hash_text};
use super::store::Accounts;
use crate::config::{AdminToken, Config, SecretHash};
use crate::db::{self, DbError};

pub(super) const SESSION_LIFETIME: Duration = Duration::from_hours(12);

/// Returns the secret for the cookie.
pub async fn begin_session(accounts: &Accounts, token: &AdminToken) -> Result<SecretString, AccountError> {
    let ((secret, _), now) = (generate("")?, accounts.clock.now());
    let mut transaction = accounts.db.write().await?;
    db::query("DELETE FROM sessions WHERE expires_at <= $1").bind(now).execute(&mut *transaction).await?;
    let insert = db::query("INSERT INTO sessions (proof, expires_at) VALUES ($1, $2)");
    insert.bind(proof(secret.expose_secret(), token)).bind(now + SESSION_LIFETIME).execute(&mut *transaction).await?;
    transaction.commit().await?;
    Ok(secret)
}

/// The admin token that began this session, unless the session has expired or the token has been replaced.
pub async fn find_session(accounts: &Accounts, secret: &str, config: &Config) -> Result<Option<AdminToken>, DbError> {
    for token in config.admin_tokens.iter().cloned().chain(stored_admin_token(accounts, config).await?) {
        let find = db::query("SELECT proof FROM sessions WHERE proof = $1 AND expires_at > $2");
        if find
            .bind(proof(secret, &token))
            .bind(accounts.clock.now())
            .fetch_optional(accounts.db.pool())
            .await?
            .is_some()
        {
            return Ok(Some(token));
        }
    }
    Ok(None)
}

pub async fn end_session(accounts: &Accounts, secret: &str, token: &AdminToken) -> Result<(), DbError> {
    let mut transaction = accounts.db.write().await?;
    let delete = db::query("DELETE FROM sessions WHERE proof = $1");
    delete.bind(proof(secret, token)).execute(&mut *transaction).await?;
    transaction.commit().await
}

fn proof(secret: &str, token: &AdminToken) -> String {
    hash_text(SecretHash::of(&[&token.hash.0, secret.as_bytes()].concat()))
}
