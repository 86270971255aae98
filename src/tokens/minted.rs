//! The short-lived tokens that an app mints for its users. All that one says is sealed inside it, so none is stored.

use serde::{Deserialize, Serialize};

use crate::accounts::{AccountError, Accounts};
use crate::config::Person;
use crate::types::{Name, Time};

const PREFIX: &str = "sg-token-";

/// Lets its holder call as the app would for one user.
#[derive(Debug, Serialize, Deserialize)]
pub struct MintedToken {
    /// The hash of the minting key's secret.
    pub key_hash: [u8; 32],
    /// The user, and the org and plan that the minting call named.
    pub person: Person,
    /// The task that the minting call named.
    pub task: Option<Name>,
    pub expires_at: Time,
}

impl MintedToken {
    pub fn has_prefix(secret: &[u8]) -> bool {
        secret.starts_with(PREFIX.as_bytes())
    }

    pub async fn seal(&self, accounts: &Accounts) -> Result<String, AccountError> {
        Ok(PREFIX.to_owned() + &accounts.sealer().await?.seal(PREFIX, self)?)
    }

    /// `None` unless we sealed it. It may have expired.
    pub async fn open(secret: &[u8], accounts: &Accounts) -> Result<Option<Self>, AccountError> {
        let Some(sealed) = secret.strip_prefix(PREFIX.as_bytes()) else { return Ok(None) };
        Ok(accounts.sealer().await?.open(PREFIX, sealed))
    }
}
