//! What all calls have learned of each deployment and key. Each replica keeps its own.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;
use twox_hash::XxHash3_64;

use super::breaker::{Breaker, Witnesses};
use super::cooldown::Limited;
use super::pacer::Pacer;
use super::refusal::Refused;
use super::retry::RetryBudget;
use super::upstream::Unavailable;
use crate::config::Provider;
use crate::pricing::Model;

/// A refused key is given one call after this long, in case it has been mended or its account topped up.
pub const KEY_RETRY: Duration = Duration::from_secs(60);
/// Of the targets that are made for callers' own names, through a pattern. Past it, the idle ones are forgotten.
const MAX_MATCHED_TARGETS: usize = 10_000;

/// The same for all models that are one model at one provider.
pub(super) fn deployment_id(provider: &Provider, model: &Model) -> u64 {
    XxHash3_64::oneshot_with_seed(provider.id, model.upstream_name.as_bytes())
}

#[derive(Debug, Default)]
pub(super) struct Health {
    /// First those that the config lists, then those of patterns.
    targets: [RwLock<Targets>; 2],
    /// By the ids of a provider and of its key.
    keys: Mutex<HashMap<(u64, u32), Arc<KeyStanding>>>,
}

#[derive(Debug, Default)]
struct Targets {
    by_key: HashMap<(u64, u32), Arc<Target>>,
    deployments: HashMap<u64, Arc<Deployment>>,
}

#[derive(Debug, Default)]
pub(super) struct Deployment {
    pub breaker: Breaker,
    pub retries: RetryBudget,
    /// Whether it has sent a 429 since it last answered a call.
    is_rate_limiting: AtomicBool,
}

/// A deployment under one key.
#[derive(Debug, Default)]
pub(super) struct Target {
    pub deployment: Arc<Deployment>,
    pub pacer: Pacer,
    /// For a refusal that is surely of the key itself, whatever the model.
    key: Arc<KeyStanding>,
    /// For one that may be of this model alone, or have been caused by a request.
    access: KeyStanding,
}

#[derive(Debug, Default)]
struct KeyStanding {
    /// Whether there is a refusal. The usual call reads only this.
    was_refused: AtomicBool,
    /// Until when it holds, and who has met it.
    refusal: Mutex<Option<(Instant, Witnesses<2>)>>,
}

/// How a deployment stands now. The worst comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeploymentState {
    /// Its breaker is open.
    Down(Unavailable),
    /// So many of its provider's keys have left the pool.
    KeysRefused(usize),
    /// Its last attempt failed.
    Failing(Unavailable),
    /// A 429 has paused calls under one of its keys.
    Paused,
    Answering,
    /// This process has sent it no call.
    Unused,
}

impl Health {
    pub fn state_of(&self, provider: &Provider, model: &Model) -> DeploymentState {
        let (id, now) = (deployment_id(provider, model), Instant::now());
        let Targets { by_key, deployments } = &*self.targets[usize::from(model.pattern.is_some())].read();
        let Some(deployment) = deployments.get(&id) else { return DeploymentState::Unused };
        let targets = || provider.keys.iter().filter_map(|key| by_key.get(&(id, key.id)));
        let refused = targets().filter(|it| it.key.refusal().or(it.access.refusal()).is_some()).count();
        match deployment.breaker.trouble() {
            Some((why, true)) => DeploymentState::Down(why),
            _ if refused > 0 => DeploymentState::KeysRefused(refused),
            Some((why, false)) => DeploymentState::Failing(why),
            None if targets().any(|target| target.pacer.is_paused(now)) => DeploymentState::Paused,
            None if deployment.is_rate_limiting.load(Ordering::Relaxed) => {
                DeploymentState::Failing(Unavailable::RateLimited)
            }
            None => DeploymentState::Answering,
        }
    }

    /// `ids` are those of the deployment and of the key.
    pub fn target(&self, provider: &Provider, model: &Model, ids: (u64, u32)) -> Arc<Target> {
        let targets = &self.targets[usize::from(model.pattern.is_some())];
        if let Some(target) = targets.read().by_key.get(&ids) {
            return target.clone();
        }
        let Targets { by_key, deployments } = &mut *targets.write();
        if model.pattern.is_some() && by_key.len() >= MAX_MATCHED_TARGETS {
            by_key.retain(|_, target| Arc::strong_count(target) > 1);
            deployments.retain(|_, deployment| Arc::strong_count(deployment) > 1);
        }
        let deployment = deployments.entry(ids.0).or_default().clone();
        let key = self.keys.lock().entry((provider.id, ids.1)).or_default().clone();
        by_key.entry(ids).or_insert_with(|| Arc::new(Target { deployment, key, ..<_>::default() })).clone()
    }
}

impl Target {
    /// Whether the key has left the pool, for this user's calls.
    pub fn is_refused(&self, user: u64, now: Instant) -> bool {
        let holds = |standing: &KeyStanding| standing.refusal().filter(|&(until, _)| now < until);
        holds(&self.key).is_some() || holds(&self.access).is_some_and(|(_, witnesses)| witnesses.binds(user))
    }

    /// A call is about to be sent. If it is the one that tries a refused key again, no other joins it.
    pub fn note_sending(&self, now: Instant) {
        for standing in [&*self.key, &self.access] {
            if let Some((_, witnesses)) = standing.refusal().filter(|&(until, _)| until <= now) {
                standing.set(Some((now + KEY_RETRY, witnesses)));
            }
        }
    }

    pub fn note_key_refused(&self, refused: &Refused, user: u64) {
        let standing = if refused.is_certain { &*self.key } else { &self.access };
        let mut witnesses = standing.refusal().map_or(Witnesses::NONE, |(_, witnesses)| witnesses);
        witnesses.add(user);
        standing.set(Some((Instant::now() + KEY_RETRY, witnesses)));
    }

    pub fn note_rate_limit(&self, limited: Limited) {
        self.deployment.is_rate_limiting.store(true, Ordering::Relaxed);
        self.pacer.note_rate_limit(limited);
    }

    pub fn note_answered(&self) {
        // The usual call only reads it, so threads share no write.
        if self.deployment.is_rate_limiting.load(Ordering::Relaxed) {
            self.deployment.is_rate_limiting.store(false, Ordering::Relaxed);
        }
        [&*self.key, &self.access].iter().filter(|it| it.refusal().is_some()).for_each(|it| it.set(None));
    }
}

impl KeyStanding {
    fn refusal(&self) -> Option<(Instant, Witnesses<2>)> {
        self.was_refused.load(Ordering::Acquire).then(|| *self.refusal.lock())?
    }

    fn set(&self, refusal: Option<(Instant, Witnesses<2>)>) {
        let mut known = self.refusal.lock();
        self.was_refused.store(refusal.is_some(), Ordering::Release);
        *known = refusal;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_refused_key_gets_one_call_now_and_then_and_returns_once_it_works() {
        let target = Target::default();
        target.note_key_refused(&Refused { is_certain: true, ..Refused::new(Unavailable::KeyRefused) }, 1);
        let is_refused = || target.is_refused(2, Instant::now());
        assert!(is_refused());
        tokio::time::advance(KEY_RETRY).await;
        assert!(!is_refused());
        target.note_sending(Instant::now());
        assert!(is_refused());
        target.note_answered();
        assert!(!is_refused());
    }
}
