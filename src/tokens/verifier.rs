//! From an issuer's token to the user key that it stands for. A token is verified once, and then found in a cache.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::fast::RandomState;
use jsonwebtoken::dangerous::insecure_decode;
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header, TokenData, Validation};
use moka::policy::EvictionPolicy;
use parking_lot::Mutex;

use super::claims::Claims;
use super::issuer_client::IssuerClient;
use super::key_set::{KeySet, PublishedKey};
use crate::config::{Config, Issuer, KeySource, KeysAddress, Person, SharedSecret};
use crate::shares::{Principal, Turns};
use crate::telemetry::Clock;
use crate::types::{Key, Name, Time};

const MAX_TOKEN_BYTES: usize = 64 << 10;
const MAX_CACHED_BYTES: u64 = 64 << 20;
/// About what a cached token takes beside its own text.
const BYTES_OF_AN_ENTRY: usize = 700;
/// The longest that a token waits for its turn to have its signature checked.
const MAX_WAIT_FOR_TURN: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub enum TokenError {
    /// Why, worded as in "it has expired".
    Invalid(String),
    /// The issuer's keys have never been fetched.
    IssuerAway,
    /// Too many signatures are waiting to be checked.
    Busy,
}

impl<Reason: Into<String>> From<Reason> for TokenError {
    fn from(reason: Reason) -> Self {
        Self::Invalid(reason.into())
    }
}

#[derive(Debug)]
pub struct VerifiedToken {
    /// It expires with the token.
    pub key: Arc<Key>,
    pub person: Person,
    pub issuer: Arc<Issuer>,
    /// `None` for a shared secret.
    signer: Option<Arc<PublishedKey>>,
}

impl VerifiedToken {
    /// Whether it has yet to expire, and its issuer and its signing key are as they were when it was verified.
    pub fn is_valid(&self, config: &Config, now: Time) -> bool {
        self.key.expires_at.is_some_and(|expiry| now < expiry)
            && !self.signer.as_ref().is_some_and(|signer| signer.is_withdrawn())
            && config.issuers.contains(&self.issuer)
    }
}

pub struct Verifier {
    clock: Clock,
    client: Arc<IssuerClient>,
    key_sets: Mutex<HashMap<KeysAddress, Arc<KeySet>>>,
    /// By the token's text, since a SHA-256 of a long one would cost more than the rest of a lookup. Only good tokens
    /// are kept, so bad ones can't evict them.
    verified: moka::sync::Cache<Arc<[u8]>, Arc<VerifiedToken>, RandomState>,
    /// For checking signatures, which is done off the threads that serve calls.
    turns: Turns,
}

/// A token as it was sent, with what it says of itself. None of that is to be believed yet.
struct Unverified<'a> {
    text: &'a [u8],
    header: Header,
    claims: Claims,
    /// The address that it came from.
    sender: &'a Name,
}

impl Verifier {
    pub fn new(clock: Clock) -> Self {
        let verified = moka::sync::Cache::builder()
            .max_capacity(MAX_CACHED_BYTES)
            .weigher(|token: &Arc<[u8]>, _| (token.len() + BYTES_OF_AN_ENTRY) as u32)
            .eviction_policy(EvictionPolicy::lru())
            .build_with_hasher(RandomState::default());
        Self { clock, client: <_>::default(), key_sets: <_>::default(), verified, turns: Turns::by_cores() }
    }

    /// Whether a secret is to be taken for a JWT. No key that we make has a dot in it.
    pub fn is_token(secret: &[u8], config: &Config) -> bool {
        !config.issuers.is_empty() && memchr::memchr(b'.', secret).is_some()
    }

    /// A token that was verified before, if it is still valid.
    pub fn cached(&self, token: &[u8], config: &Config) -> Option<Arc<VerifiedToken>> {
        self.verified.get(token).filter(|verified| verified.is_valid(config, self.clock.now()))
    }

    /// `sender` is the address that the token came from.
    pub async fn verify(&self, text: &[u8], config: &Config, sender: &Name) -> Result<Arc<VerifiedToken>, TokenError> {
        if text.len() > MAX_TOKEN_BYTES {
            return Err(format!("it is longer than {MAX_TOKEN_BYTES} bytes").into());
        }
        let TokenData { header, claims } =
            insecure_decode::<Claims>(text).map_err(|_| "it is not a JWT that is signed with a known algorithm")?;
        let token = Unverified { text, header, claims, sender };
        let mut error = TokenError::from("its issuer is not in the config");
        // An issuer may be listed twice, as while its secret is rotated. The entry that fits best is last, and its error is told.
        let mut entries = Vec::from_iter(config.issuers.iter().filter(|it| token.claims.issuer() == Some(&it.name)));
        let is_hmac = token.header.alg.family() == AlgorithmFamily::Hmac;
        entries.sort_by_key(|it| {
            (token.claims.is_for_any(&it.audiences), matches!(it.keys, KeySource::Secret(_)) == is_hmac)
        });
        for issuer in entries {
            match self.verify_for(issuer, &token).await {
                Ok(verified) => {
                    self.verified.insert(text.into(), verified.clone());
                    return Ok(verified);
                }
                Err(its_error) => error = its_error,
            }
        }
        Err(error)
    }

    /// Starts the fetches that are due, and forgets issuers that have left the config. Call it twice a second.
    pub fn keep_keys_fresh(&self, config: &Config) {
        let published = config.issuers.iter().filter_map(|issuer| match &issuer.keys {
            KeySource::Published(address) => Some((issuer, address)),
            KeySource::Secret(_) => None,
        });
        self.key_sets.lock().retain(|address, _| published.clone().any(|(_, listed)| listed == address));
        published.for_each(|(issuer, address)| self.key_set(issuer, address).keep_fresh(self.clock.now()));
    }

    /// The cheap checks come first, so that a token which fails them causes no fetch and no work on its signature.
    async fn verify_for(&self, issuer: &Arc<Issuer>, token: &Unverified<'_>) -> Result<Arc<VerifiedToken>, TokenError> {
        let expiry = token.claims.expiry(self.clock.now())?;
        if !token.claims.is_for_any(&issuer.audiences) {
            return Err("it is for another audience".into());
        }
        let (algorithm, is_hmac) = (token.header.alg, token.header.alg.family() == AlgorithmFamily::Hmac);
        let signer = match &issuer.keys {
            KeySource::Secret(SharedSecret(secret)) if is_hmac => {
                let key = DecodingKey::from_secret(secret).ok();
                key.filter(|key| is_signed_by(token.text, algorithm, key)).ok_or_else(wrong_signature)?;
                None
            }
            KeySource::Published(address) if !is_hmac => {
                Some(self.find_signer(&self.key_set(issuer, address), token).await?)
            }
            _ => return Err("its algorithm is not one that its issuer signs with".into()),
        };
        let person = token.claims.person(&issuer.claims)?;
        let key = Arc::new(Key { expires_at: Some(expiry), ..person.key() });
        Ok(Arc::new(VerifiedToken { key, person, issuer: issuer.clone(), signer }))
    }

    /// If no known key has signed the token, its issuer may have a new one, even under an old id.
    async fn find_signer(&self, set: &Arc<KeySet>, token: &Unverified<'_>) -> Result<Arc<PublishedKey>, TokenError> {
        let known = set.candidates(&token.header).unwrap_or_default();
        if let Some(signer) = self.signer_among(known.clone(), token).await? {
            return Ok(signer);
        }
        set.look_for_new_keys(self.clock.now()).await;
        let mut new = set.candidates(&token.header).ok_or(TokenError::IssuerAway)?;
        new.retain(|key| !known.iter().any(|tried| Arc::ptr_eq(tried, key)));
        self.signer_among(new, token).await?.ok_or_else(wrong_signature)
    }

    /// Senders take turns, so that one's flood of forgeries doesn't hold up another's first call.
    async fn signer_among(
        &self,
        keys: Vec<Arc<PublishedKey>>,
        token: &Unverified<'_>,
    ) -> Result<Option<Arc<PublishedKey>>, TokenError> {
        if keys.is_empty() {
            return Ok(None);
        }
        let sender = Principal { key: token.sender.clone(), user: None };
        let turn = tokio::time::timeout(MAX_WAIT_FOR_TURN, self.turns.take(&sender)).await.or(Err(TokenError::Busy))?;
        let (text, algorithm) = (token.text.to_vec(), token.header.alg);
        let check = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            keys.into_iter().find(|candidate| is_signed_by(&text, algorithm, &candidate.key))
        });
        Ok(check.await.unwrap_or_default())
    }

    fn key_set(&self, issuer: &Issuer, address: &KeysAddress) -> Arc<KeySet> {
        let new = || KeySet::new(issuer.name.clone(), address.clone(), self.client.clone());
        self.key_sets.lock().entry(address.clone()).or_insert_with(new).clone()
    }
}

/// Checks only the header and the signature. The crate would check times by the system's clock, and not by ours.
fn is_signed_by(token: &[u8], algorithm: Algorithm, key: &DecodingKey) -> bool {
    let validation = Validation {
        required_spec_claims: <_>::default(),
        validate_exp: false,
        validate_aud: false,
        ..Validation::new(algorithm)
    };
    jsonwebtoken::decode::<serde::de::IgnoredAny>(token, key, &validation).is_ok()
}

fn wrong_signature() -> TokenError {
    "none of its issuer's keys has signed it".into()
}
