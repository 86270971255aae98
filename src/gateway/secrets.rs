//! Finding the key that a request's secret stands for: a key itself, a minted token, or an issuer's token.

use std::sync::Arc;

use http::HeaderMap;

use super::failure::Failure;
use super::labels;
use super::state::Gateway;
use crate::config::{SecretHash, Settings};
use crate::meter::{Credential, Proof, authenticate};
use crate::tokens::{MintedToken, TokenError, Verifier};
use crate::types::{Key, Name};

type Found = (Arc<Key>, Credential);

/// Takes the first secret that works. If that is a minted token, the headers are made to name its user. `sender` is the
/// address that the request came from.
pub(super) async fn find_key(
    gateway: &Gateway,
    headers: &mut HeaderMap,
    settings: &Settings,
    sender: &Name,
) -> Result<Found, Failure> {
    let (mut found, mut failure) = (None, None::<Failure>);
    for secret in labels::secrets(headers) {
        let is_token = Verifier::is_token(secret, &settings.config);
        let tried = if is_token {
            issuers_token(gateway, secret, settings, sender).await.map(|found| (found, None))
        } else if MintedToken::has_prefix(secret) {
            Box::pin(minted_token(gateway, secret, settings)).await
        } else {
            key_of(gateway, SecretHash::of(secret).into(), settings).await.map(|found| (found, None))
        };
        match tried {
            Ok(key) => {
                found = Some(key);
                break;
            }
            // The first failure is told, unless a later one says more than a placeholder's would.
            Err(its) if failure.as_ref().is_none_or(|first| first.is_bad_key() && (is_token || !its.is_bad_key())) => {
                failure = Some(its);
            }
            Err(_) => {}
        }
    }
    let no_key = || Failure::bad_key("No API key was given. Send a spendgate key as the API key.");
    let (found, minted) = found.ok_or_else(|| failure.unwrap_or_else(no_key))?;
    if let Some(token) = minted {
        labels::impose(headers, &token)?;
    }
    Ok(found)
}

async fn key_of(gateway: &Gateway, proof: Proof, settings: &Settings) -> Result<Found, Failure> {
    let found = authenticate(&gateway.meter.identifier.accounts, proof, settings).await.map_err(Failure::store)?;
    found.ok_or_else(|| Failure::bad_key("The API key is not a spendgate key, or has been revoked or has expired."))
}

async fn minted_token(
    gateway: &Gateway,
    secret: &[u8],
    settings: &Settings,
) -> Result<(Found, Option<Box<MintedToken>>), Failure> {
    let token = MintedToken::open(secret, &gateway.meter.identifier.accounts).await.map_err(Failure::store)?;
    let proof = match &token {
        Some(token) if token.expires_at <= gateway.meter.identifier.accounts.now() => {
            return Err(Failure::bad_key("The token is refused: it has expired."));
        }
        Some(token) => Proof::Minted { key_hash: SecretHash(token.key_hash), expires_at: token.expires_at },
        // A key may begin as a token does.
        None => SecretHash::of(secret).into(),
    };
    Ok((key_of(gateway, proof, settings).await?, token.map(Box::new)))
}

async fn issuers_token(gateway: &Gateway, secret: &[u8], settings: &Settings, sender: &Name) -> Result<Found, Failure> {
    let config = &settings.config;
    let proof = match gateway.tokens.cached(secret, config) {
        Some(token) => Proof::Token(token),
        None => {
            // A key in the config may look like a token.
            let hash = SecretHash::of(secret);
            if config.keys.iter().any(|configured| configured.hash == hash) {
                hash.into()
            } else {
                Proof::Token(Box::pin(gateway.tokens.verify(secret, config, sender)).await?)
            }
        }
    };
    key_of(gateway, proof, settings).await
}

impl From<TokenError> for Failure {
    fn from(error: TokenError) -> Self {
        match error {
            TokenError::Invalid(reason) => Self::bad_key(&format!("The token is refused: {reason}.")),
            TokenError::IssuerAway => {
                Self::new(503, "issuer_unavailable", "The keys of the token's issuer can't be fetched just now.")
            }
            TokenError::Busy => Self::overloaded("Too many new tokens are waiting to be checked."),
        }
    }
}
