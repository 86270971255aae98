//! The keys that one issuer publishes: fetching them, and noticing when one is withdrawn.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Context;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use jsonwebtoken::jwk::{Jwk, PublicKeyUse};
use jsonwebtoken::{Algorithm, AlgorithmFamily, DecodingKey, Header};
use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;

use super::issuer_client::IssuerClient;
use crate::config::KeysAddress;
use crate::limits::Bucket;
use crate::policy::Flow;
use crate::telemetry::ErrorLogLimiter;
use crate::types::{Name, Time};

/// So a key that the issuer withdraws stops working within this time.
const REFRESH_PERIOD: Duration = Duration::from_mins(5);
const RETRY_PERIOD: Duration = Duration::from_secs(10);
/// Tokens that no known key has signed may cause this many fetches at once, and then fetches at this rate.
const ASKED_FETCH_BURST: i64 = 2;
const ASKED_FETCH_RATE: Flow = Flow { amount: 1, period_ms: 3000 };
const MAX_KEYS: usize = 1000;
/// For a token with no `kid`, which could be any key's.
const MAX_KEYS_TRIED: usize = 10;

#[derive(Debug)]
pub(super) struct PublishedKey {
    jwk: Jwk,
    pub key: DecodingKey,
    is_withdrawn: AtomicBool,
}

impl PublishedKey {
    pub fn is_withdrawn(&self) -> bool {
        self.is_withdrawn.load(Ordering::Relaxed)
    }

    /// `None` for a key that is not for signatures, or of an unknown kind. A published HMAC key would be no secret.
    fn read(json: serde_json::Value) -> Option<Self> {
        let jwk: Jwk = serde_json::from_value(json).ok()?;
        let key = DecodingKey::from_jwk(&jwk).ok().filter(|key| key.family() != AlgorithmFamily::Hmac)?;
        let signs = matches!(jwk.common.public_key_use, None | Some(PublicKeyUse::Signature));
        signs.then(|| Self { jwk, key, is_withdrawn: false.into() })
    }

    fn may_have_signed(&self, header: &Header) -> bool {
        let common = &self.jwk.common;
        let is_its_algorithm = |named: &_| format!("{named}").parse::<Algorithm>().is_ok_and(|it| it == header.alg);
        header.kid.as_ref().zip(common.key_id.as_ref()).is_none_or(|(wanted, id)| wanted == id)
            && self.key.family() == header.alg.family()
            && common.key_algorithm.as_ref().is_none_or(is_its_algorithm)
    }
}

pub(super) struct KeySet {
    issuer: Name,
    address: KeysAddress,
    client: Arc<IssuerClient>,
    state: Mutex<State>,
}

struct State {
    /// `None` until a fetch has succeeded. One that fails leaves them as they were.
    keys: Option<Vec<Arc<PublishedKey>>>,
    fetch: Option<Fetch>,
    last_fetch_at: Option<Time>,
    has_failed: bool,
    asked_fetches: Bucket,
    log: ErrorLogLimiter,
}

/// Resolves when the fetch that is under way has ended.
type Fetch = Shared<BoxFuture<'static, ()>>;

impl KeySet {
    pub fn new(issuer: Name, address: KeysAddress, client: Arc<IssuerClient>) -> Arc<Self> {
        let state = State {
            keys: None,
            fetch: None,
            last_fetch_at: None,
            has_failed: false,
            asked_fetches: Bucket::default(),
            log: ErrorLogLimiter::new("can't fetch an issuer's keys"),
        };
        Arc::new(Self { issuer, address, client, state: Mutex::new(state) })
    }

    /// The keys that may have signed a token. `None` if no fetch has ever succeeded.
    pub fn candidates(&self, header: &Header) -> Option<Vec<Arc<PublishedKey>>> {
        let state = self.state.lock();
        let fitting = state.keys.as_ref()?.iter().filter(|key| key.may_have_signed(header));
        Some(fitting.take(MAX_KEYS_TRIED).cloned().collect())
    }

    /// Starts a fetch in the background if one is due.
    pub fn keep_fresh(self: &Arc<Self>, now: Time) {
        let mut state = self.state.lock();
        let period = if state.has_failed { RETRY_PERIOD } else { REFRESH_PERIOD };
        let is_due = state.last_fetch_at.is_none_or(|last| !(last..last + period).contains(&now));
        if is_due && state.fetch.is_none() {
            self.start_fetch(&mut state, now);
        }
    }

    /// For a token that no known key has signed. Waits for the fetch that is under way, or for a new one if the rate
    /// allows.
    pub async fn look_for_new_keys(self: &Arc<Self>, now: Time) {
        let fetch = {
            let mut state = self.state.lock();
            state.asked_fetches = state.asked_fetches.refilled(ASKED_FETCH_RATE, ASKED_FETCH_BURST, now);
            if state.fetch.is_none() && state.asked_fetches.wait_for(1, ASKED_FETCH_RATE).is_zero() {
                state.asked_fetches.take(1);
                self.start_fetch(&mut state, now);
            }
            state.fetch.clone()
        };
        if let Some(fetch) = fetch {
            fetch.await;
        }
    }

    /// The fetch is a task of its own, so that it outlives a caller who leaves.
    fn start_fetch(self: &Arc<Self>, state: &mut State, now: Time) {
        let set = self.clone();
        let task = tokio::spawn(async move {
            let fetched = set.fetch().await.with_context(|| format!("issuer `{}`", set.issuer));
            let mut state = set.state.lock();
            (state.fetch, state.has_failed) = (None, fetched.is_err());
            let stored = fetched.map(|keys| state.replace_keys(keys));
            state.log.note(stored);
        });
        (state.fetch, state.last_fetch_at) = (Some(task.map(drop).boxed().shared()), Some(now));
    }

    async fn fetch(&self) -> anyhow::Result<Vec<PublishedKey>> {
        #[derive(Deserialize)]
        struct Document {
            keys: Vec<serde_json::Value>,
        }
        let url = match &self.address {
            KeysAddress::Discovery(issuer) => self.client.discover::<IgnoredAny>(issuer).await?.jwks_url,
            KeysAddress::Jwks(url) => url.clone(),
        };
        let Document { keys } = self.client.get(&url).await.context("the key set")?;
        Ok(keys.into_iter().filter_map(PublishedKey::read).take(MAX_KEYS).collect())
    }
}

impl State {
    /// A key that is still published stays the same object, since cached tokens refer to it.
    fn replace_keys(&mut self, published: Vec<PublishedKey>) {
        let mut old = self.keys.take().unwrap_or_default();
        let keep = |new: PublishedKey| match old.iter().position(|key| key.jwk == new.jwk) {
            Some(index) => old.swap_remove(index),
            None => Arc::new(new),
        };
        self.keys = Some(published.into_iter().map(keep).collect());
        old.iter().for_each(|key| key.is_withdrawn.store(true, Ordering::Relaxed));
    }
}

/// Nothing would notice the withdrawal of a key whose set is no longer fetched.
impl Drop for State {
    fn drop(&mut self) {
        self.replace_keys(Vec::new());
    }
}
