//! From a secret to the key that it stands for.

use std::sync::Arc;

use crate::accounts::Accounts;
use crate::config::{SecretHash, Settings};
use crate::db::DbError;
use crate::types::Key;

/// Shows that a key was valid at some moment, and finds it again.
#[derive(Clone, Copy, Debug)]
pub struct Credential {
    pub hash: SecretHash,
    pub(super) accounts_version: u64,
}

/// `None` unless the hash is that of the secret of a key which is neither revoked nor expired.
pub async fn authenticate(
    accounts: &Accounts,
    hash: SecretHash,
    settings: &Settings,
) -> Result<Option<(Arc<Key>, Credential)>, DbError> {
    let credential = Credential { hash, accounts_version: accounts.version() };
    Ok(accounts.key(credential.hash, &settings.config).await?.map(|key| (key, credential)))
}
