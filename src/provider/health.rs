//! What all calls have learned of each deployment and key. Each replica keeps its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use twox_hash::XxHash3_64;

use super::breaker::{Breaker, Witnesses};
use super::pacer::Pacer;
use super::refusal::Refused;
use super::retry::RetryBudget;
use crate::config::Provider;
use crate::pricing::Model;

/// A refused key is given one call after this long, in case it has been mended or its account topped up.
pub const KEY_RETRY: Duration = Duration::from_secs(300);
/// Of the targets that are made for callers' own names, through a pattern. Past it, the idle ones are forgotten.
const MAX_MATCHED_TARGETS: usize = 10_000;

/// The same for all models that are one model at one provider.
pub(super) fn deployment_id(provider: &Provider, model: &Model) -> u64 {
    XxHash3_64::oneshot_with_seed(provider.id, model.upstream_name.as_bytes())
}

/// Targets by deployment and key: first those that the config lists, then those of patterns.
#[derive(Debug, Default)]
pub(super) struct Health([RwLock<Targets>; 2]);

#[derive(Debug, Default)]
struct Targets {
    by_key: HashMap<(u64, u32), Arc<Target>>,
    deployments: HashMap<u64, Arc<Deployment>>,
}

#[derive(Debug, Default)]
pub(super) struct Deployment {
    pub breaker: Breaker,
    pub retries: RetryBudget,
}

/// A deployment under one key.
#[derive(Debug, Default)]
pub(super) struct Target {
    pub deployment: Arc<Deployment>,
    pub pacer: Pacer,
    /// Whether there is a refusal. The usual call reads only this.
    was_refused: AtomicBool,
    refusal: Mutex<Option<KeyRefusal>>,
}

#[derive(Clone, Copy, Debug)]
struct KeyRefusal {
    until: Instant,
    witnesses: Witnesses,
}

impl Health {
    pub fn target(&self, model: &Model, deployment: u64, key: u32) -> Arc<Target> {
        let targets = &self.0[usize::from(model.pattern.is_some())];
        if let Some(target) = targets.read().by_key.get(&(deployment, key)) {
            return target.clone();
        }
        let Targets { by_key, deployments } = &mut *targets.write();
        if model.pattern.is_some() && by_key.len() >= MAX_MATCHED_TARGETS {
            by_key.retain(|_, target| Arc::strong_count(target) > 1);
            deployments.retain(|_, deployment| Arc::strong_count(deployment) > 1);
        }
        let shared = deployments.entry(deployment).or_default().clone();
        by_key
            .entry((deployment, key))
            .or_insert_with(|| Arc::new(Target { deployment: shared, ..<_>::default() }))
            .clone()
    }
}

impl Target {
    /// Whether the key has left the pool, for this user's calls.
    pub fn is_refused(&self, user: u64, now: Instant) -> bool {
        self.was_refused.load(Ordering::Acquire)
            && self.refusal.lock().is_some_and(|refusal| now < refusal.until && refusal.witnesses.binds(user))
    }

    /// A call is about to be sent. If it is the one that tries a refused key again, no other joins it.
    pub fn note_sending(&self, now: Instant) {
        if self.was_refused.load(Ordering::Acquire)
            && let Some(refusal) = self.refusal.lock().as_mut().filter(|refusal| refusal.until <= now)
        {
            refusal.until = now + KEY_RETRY;
        }
    }

    pub fn note_key_refused(&self, refused: &Refused, user: u64) {
        let mut refusal = self.refusal.lock();
        let witnesses = refusal.map_or(Witnesses::One(user), |known| known.witnesses.and(user));
        let witnesses = if refused.is_certain { Witnesses::Several } else { witnesses };
        *refusal = Some(KeyRefusal { until: Instant::now() + KEY_RETRY, witnesses });
        self.was_refused.store(true, Ordering::Release);
    }

    pub fn note_key_accepted(&self) {
        if self.was_refused.load(Ordering::Acquire) {
            let mut refusal = self.refusal.lock();
            *refusal = None;
            self.was_refused.store(false, Ordering::Release);
        }
    }
}
