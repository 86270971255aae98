//! From what a caller has shown to the key that it stands for.

use std::sync::Arc;

use crate::accounts::Accounts;
use crate::batches::TokenHolder;
use crate::config::{Config, SecretHash, Settings};
use crate::db::DbError;
use crate::tokens::VerifiedToken;
use crate::types::{Key, Time};

/// What a caller has shown.
#[derive(Clone, Debug)]
pub enum Proof {
    /// The secret that has this hash.
    Key(SecretHash),
    /// A token that an app key minted. The call is that key's, for the token's user.
    Minted { key_hash: SecretHash, expires_at: Time },
    /// An issuer's token.
    Token(Arc<VerifiedToken>),
    /// The issuer's token that a batch was made with. It holds while the issuer is in the config, since a batch
    /// outlives tokens and signing keys.
    PastToken(Arc<TokenHolder>),
}

impl From<SecretHash> for Proof {
    fn from(hash: SecretHash) -> Self {
        Self::Key(hash)
    }
}

impl Proof {
    /// Whether a token has ended. That can happen with no change to the accounts or the settings.
    pub(super) fn has_lapsed(&self, accounts: &Accounts, config: &Config) -> bool {
        match self {
            Self::Key(_) => false,
            Self::Minted { expires_at, .. } => *expires_at <= accounts.now(),
            Self::Token(token) => !token.is_valid(config, accounts.now()),
            Self::PastToken(holder) => !holder.has_issuer_in(config),
        }
    }
}

/// Shows that a key was valid at some moment, and finds it again.
#[derive(Clone, Debug)]
pub struct Credential {
    pub proof: Proof,
    pub(super) accounts_version: u64,
}

/// `None` unless the proof stands for a key, and neither it nor that key is revoked or expired.
pub async fn authenticate(
    accounts: &Accounts,
    proof: impl Into<Proof>,
    settings: &Settings,
) -> Result<Option<(Arc<Key>, Credential)>, DbError> {
    let (credential, config) =
        (Credential { proof: proof.into(), accounts_version: accounts.version() }, &settings.config);
    let key = match &credential.proof {
        proof if proof.has_lapsed(accounts, config) => None,
        Proof::Key(hash) => accounts.key(*hash, config).await?,
        // A reload may have made it a user key, which would be taken for its own user.
        Proof::Minted { key_hash, .. } => accounts.key(*key_hash, config).await?.filter(|key| key.user.is_none()),
        Proof::Token(token) => Some(token.key.clone()),
        Proof::PastToken(holder) => Some(Arc::new(holder.person.key())),
    };
    Ok(key.map(|key| (key, credential)))
}
