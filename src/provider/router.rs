//! Choosing where one call goes: which of a model's deployments, and under which key.
//!
//! The call takes the first target that is ready, by priority and then by its user's own order. If none is ready, it takes
//! the one with the shortest wait. A target that is down comes last.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use smallvec::SmallVec;
use tokio::time::Instant;
use twox_hash::XxHash3_64;

use super::affinity::Affinity;
use super::health::{Health, Target, deployment_id};
use super::rate_limits::CallSize;
use super::refusal::Refused;
use super::retry::Backoff;
use super::upstream::Unavailable;
use crate::config::{Config, Provider};
use crate::pricing::Model;
use crate::types::Name;
use crate::vendors::Debit;

/// A wait this short is better than a move, which loses the prompt cache.
const READY_WITHIN: Duration = Duration::from_millis(50);
/// The pacer itself says if the wait is longer. This keeps a call from asking it in a tight loop.
const SHORT_POSTPONEMENT: Duration = Duration::from_millis(100);

/// Where the stored ids that a call names are kept.
#[derive(Clone, Debug, Default)]
pub struct Home {
    /// Empty for an id that was made outside the gateway, which is taken to be at the model's first deployment.
    pub provider: Name,
    /// The id of the key. Without one that the provider still has, its first key is tried first.
    pub key: Option<u32>,
    /// Whether the call can't work anywhere else. If not, its home is only tried first.
    pub is_binding: bool,
}

/// The tokens of a call, which each kind of provider counts toward its limits in its own way.
#[derive(Clone, Copy, Debug, Default)]
pub struct Demand {
    pub input: u64,
    pub cached_input: u64,
    /// For all of its answers together.
    pub cap: u64,
}

/// One call's choices, and what it has met.
pub struct Router {
    pub demand: Demand,
    pub(super) user: u64,
    affinity: Affinity,
    home: Option<Box<Home>>,
    /// When the call was first ready to send. Each provider's deadline counts from then.
    started: Option<Instant>,
    /// For a background call, until when it may wait whatever the deadline.
    may_wait_until: Option<Instant>,
    /// Only models with several deployments are here. It has a lock because `decide()` adds to it.
    pools: Mutex<Vec<Pool>>,
    setbacks: Vec<Tried>,
}

struct Pool {
    model: Arc<Model>,
    /// A bit for each deployment that can serve the call.
    able: u128,
    chosen: Arc<Model>,
}

/// A target that has turned the call away.
struct Tried {
    deployment: u64,
    /// `None` if the whole deployment failed.
    key: Option<u32>,
    backoff: Backoff,
    /// `None` if it isn't to be tried again.
    again_at: Option<Instant>,
    /// The next attempt is paid for from the deployment's budget of retries.
    owes_retry: bool,
}

/// A target for the call's next attempt.
pub struct Choice {
    pub deployment: Arc<Model>,
    /// A place in its provider's `keys`.
    pub key: usize,
    /// About how long the call would wait.
    pub wait: Duration,
    /// Its breaker is open, or its key was refused.
    pub is_down: bool,
    /// The call needn't wait, and hasn't failed there.
    pub is_ready: bool,
    pub has_other_keys: bool,
    pub(super) target: Arc<Target>,
    /// Of the deployment and the key.
    pub(super) ids: (u64, u32),
    /// When the call's own backoff ends.
    pub(super) not_before: Instant,
    pub(super) deadline: Instant,
}

/// Why no target can take the call in time, and when one might.
pub type NoChoice = (Unavailable, Option<Duration>);

impl Router {
    pub fn new(user: &str, run: Option<&str>, home: Option<Box<Home>>, may_wait_until: Option<Instant>) -> Self {
        let user = XxHash3_64::oneshot(user.as_bytes());
        Self {
            demand: Demand::default(),
            user,
            affinity: Affinity::new(user, run),
            home,
            started: None,
            may_wait_until,
            pools: <_>::default(),
            setbacks: Vec::new(),
        }
    }

    /// What the call takes from this deployment's limits.
    pub(super) fn size(&self, provider: &Provider) -> CallSize {
        let Demand { input, cached_input, cap } = self.demand;
        let tokens = match provider.kind.facts().debit {
            Debit::LargerOfInputAndCap => input.max(cap),
            Debit::InputAndCap => input.saturating_add(cap),
            Debit::UncachedInput => input.saturating_sub(cached_input),
        };
        CallSize { tokens, is_background: self.may_wait_until.is_some() }
    }

    pub fn is_bound_to_home(&self) -> bool {
        self.home.as_ref().is_some_and(|home| home.is_binding)
    }

    /// The deployment that the call is decided and held for. It stays the same until `move_to` changes it.
    pub(super) fn deployment(
        &self,
        (health, config): (&Health, &Config),
        model: &Arc<Model>,
        can_serve: &dyn Fn(&Model) -> bool,
    ) -> Arc<Model> {
        if model.deployments.is_empty() {
            return model.clone();
        }
        if let Some(pool) = self.pools.lock().iter().find(|pool| pool.model.name == model.name) {
            return pool.chosen.clone();
        }
        let able = self.able(model, can_serve);
        let best = self.best_of((health, config), &model.deployments, able, Instant::now());
        let chosen =
            best.map_or_else(|_| model.deployments[able.trailing_zeros() as usize].clone(), |it| it.deployment);
        self.pools.lock().push(Pool { model: model.clone(), able, chosen: chosen.clone() });
        chosen
    }

    /// The best key now for a request that must go to this deployment, and that waits for no turn.
    pub(super) fn key_for(&self, shared: (&Health, &Config), deployment: &Arc<Model>) -> usize {
        self.best_of(shared, std::slice::from_ref(deployment), 1, Instant::now()).map_or(0, |choice| choice.key)
    }

    /// The best target now, among all those of this deployment's model.
    pub(super) fn best(&mut self, shared: (&Health, &Config), deployment: &Arc<Model>) -> Result<Choice, NoChoice> {
        let now = Instant::now();
        self.started.get_or_insert(now);
        let pools = std::mem::take(self.pools.get_mut());
        let best = match pools.iter().find(|pool| pool.model.name == deployment.name) {
            Some(pool) => self.best_of(shared, &pool.model.deployments, pool.able, now),
            None => self.best_of(shared, std::slice::from_ref(deployment), 1, now),
        };
        *self.pools.get_mut() = pools;
        best
    }

    /// The deployment that is now chosen for this one's model.
    pub fn chosen(&self, deployment: &Arc<Model>) -> Arc<Model> {
        let pools = self.pools.lock();
        pools.iter().find(|pool| pool.model.name == deployment.name).map_or(deployment, |pool| &pool.chosen).clone()
    }

    pub fn move_to(&mut self, deployment: &Arc<Model>) {
        let pools = self.pools.get_mut().iter_mut();
        pools.filter(|pool| pool.model.name == deployment.name).for_each(|pool| pool.chosen = deployment.clone());
    }

    /// Whether the model of this deployment has another that can serve the call.
    pub fn has_other_deployments(&mut self, deployment: &Model) -> bool {
        self.pools.get_mut().iter().any(|pool| pool.model.name == deployment.name && pool.able.count_ones() > 1)
    }

    /// This deployment's model, if that has several.
    pub fn pool_of(&mut self, deployment: &Model) -> Option<Arc<Model>> {
        self.pools.get_mut().iter().find(|pool| pool.model.name == deployment.name).map(|pool| pool.model.clone())
    }

    /// The call isn't to be sent to this deployment again, or with `key`, not under that key.
    pub fn exclude(&mut self, provider: &Provider, deployment: &Model, key: Option<usize>) {
        self.tried(provider, deployment_id(provider, deployment), key.map(|key| provider.keys[key].id)).again_at = None;
    }

    pub(super) fn back_off(&mut self, provider: &Provider, (deployment, key): (u64, u32), refused: &Refused) {
        let tried = self.tried(provider, deployment, refused.why.is_of_key().then_some(key));
        tried.again_at = tried.backoff.next_wait(refused).map(|wait| Instant::now() + wait);
        // The cooldown already paces retries after a rate limit.
        tried.owes_retry = refused.why != Unavailable::RateLimited;
    }

    /// The target has no turn for the call before this long has passed.
    pub(super) fn postpone(&mut self, provider: &Provider, (deployment, key): (u64, u32), wait: Duration) {
        let tried = self.tried(provider, deployment, Some(key));
        tried.again_at = tried.again_at.map(|_| Instant::now() + wait.min(SHORT_POSTPONEMENT));
    }

    /// Pays for a retry if this is one. If the budget is spent, the call gives up on the deployment.
    pub(super) fn pay_for_retry(&mut self, choice: &Choice) -> bool {
        let owed =
            self.setbacks.iter_mut().find(|it| it.deployment == choice.ids.0 && it.owes_retry && it.key.is_none());
        owed.is_none_or(|tried| {
            tried.owes_retry = false;
            tried.again_at = tried.again_at.filter(|_| choice.target.deployment.retries.spend());
            tried.again_at.is_some()
        })
    }

    pub(super) fn has_tried(&self, deployment: u64) -> bool {
        self.setbacks.iter().any(|tried| tried.deployment == deployment)
    }

    fn tried(&mut self, provider: &Provider, deployment: u64, key: Option<u32>) -> &mut Tried {
        let index = self.setbacks.iter().position(|tried| (tried.deployment, tried.key) == (deployment, key));
        let index = index.unwrap_or_else(|| {
            let (backoff, again_at) = (Backoff::new(provider.retry.attempts), Some(Instant::now()));
            self.setbacks.push(Tried { deployment, key, backoff, again_at, owes_retry: false });
            self.setbacks.len() - 1
        });
        &mut self.setbacks[index]
    }

    /// The deployments that can serve the call, and of those, the ones that have its stored ids. A test that none passes
    /// is left out, so that the provider or the meter can say what is wrong.
    fn able(&self, model: &Model, can_serve: &dyn Fn(&Model) -> bool) -> u128 {
        let narrowed = |able: u128, test: &dyn Fn(&Model) -> bool| {
            let passed = model.deployments.iter().enumerate().filter(|(_, deployment)| test(deployment));
            Some(able & passed.fold(0, |bits, (index, _)| bits | 1 << index)).filter(|&bits| bits != 0).unwrap_or(able)
        };
        let mut able = u128::MAX >> (u128::BITS as usize - model.deployments.len());
        if let Some(home) = self.home.as_ref().filter(|home| home.is_binding) {
            let provider = if home.provider.is_empty() { &model.provider } else { &home.provider };
            able = narrowed(able, &|deployment| deployment.provider == provider);
        }
        narrowed(able, can_serve)
    }

    fn best_of(
        &self,
        (health, config): (&Health, &Config),
        deployments: &[Arc<Model>],
        able: u128,
        now: Instant,
    ) -> Result<Choice, NoChoice> {
        let able = deployments.iter().enumerate().filter(|(index, _)| able >> index & 1 == 1);
        let mut ranked: SmallVec<[_; 4]> = SmallVec::new();
        for (deployment, provider) in able.filter_map(|(_, it)| Some((it, &**config.providers.get(&it.provider)?))) {
            let (id, is_away) = (deployment_id(provider, deployment), self.home_at(provider).is_none());
            let rank = if deployments.len() > 1 { self.affinity.rank(id, deployment.placement.weight) } else { 0 };
            ranked.push(((is_away, deployment.placement.priority, rank), id, deployment, provider));
        }
        ranked.sort_unstable_by_key(|&(order, ..)| order);

        let (mut best, mut soonest): (Option<Choice>, NoChoice) = (None, NoChoice::default());
        for (_, id, deployment, provider) in ranked {
            for key in self.keys_in_order(provider) {
                let target = health.target(provider, deployment, (id, provider.keys[key].id));
                match self.judge(provider, deployment, (id, key), target, now) {
                    Ok(choice) if choice.is_ready => return Ok(choice),
                    Ok(choice)
                        if best.as_ref().is_some_and(|it| (it.is_down, it.wait) <= (choice.is_down, choice.wait)) => {}
                    Ok(choice) => best = Some(choice),
                    Err((why, Some(wait))) if soonest.1.is_none_or(|other| wait < other) => soonest = (why, Some(wait)),
                    Err(_) => {}
                }
            }
        }
        // A refused key is no stand-in for one that is only limited for a while.
        best.filter(|best| soonest.1.is_none() || !best.target.is_refused(self.user, now)).ok_or(soonest)
    }

    fn home_at(&self, provider: &Provider) -> Option<&Home> {
        self.home.as_deref().filter(|home| home.provider.is_empty() || home.provider == provider.name)
    }

    fn keys_in_order(&self, provider: &Provider) -> SmallVec<[usize; 4]> {
        let mut keys: SmallVec<_> = (0..provider.keys.len()).collect();
        if keys.len() > 1 {
            let home = self.home_at(provider);
            let known = home.and_then(|home| provider.find_key(home.key?));
            let first = home.map(|_| known.unwrap_or(0));
            keys.retain(|key| known.is_none_or(|known| *key == known) || !self.is_bound_to_home());
            keys.sort_by_key(|&key| (Some(key) != first, self.affinity.rank(provider.keys[key].id.into(), 1)));
        }
        keys
    }

    /// How one target stands for this call.
    fn judge(
        &self,
        provider: &Provider,
        deployment: &Arc<Model>,
        (id, key): (u64, usize),
        target: Arc<Target>,
        now: Instant,
    ) -> Result<Choice, NoChoice> {
        let (key_id, mut not_before, mut has_failed) = (provider.keys[key].id, now, false);
        for tried in self.setbacks.iter().filter(|it| it.deployment == id && it.key.is_none_or(|it| it == key_id)) {
            (not_before, has_failed) = (not_before.max(tried.again_at.ok_or_else(NoChoice::default)?), true);
        }
        let (paced, probe) =
            (target.pacer.wait(self.size(provider), now), target.deployment.breaker.next_probe(self.user, now));
        let least = paced.least.max(not_before - now);
        let wait = least.max(paced.likely).max(probe.map_or(Duration::ZERO, |(wait, _)| wait));
        let is_down = probe.is_some_and(|(wait, _)| !wait.is_zero()) || target.is_refused(self.user, now);
        let is_ready = !has_failed && !is_down && wait <= READY_WITHIN;

        let deadline = self.started.unwrap_or(now) + provider.retry.deadline;
        let deadline = self.may_wait_until.map_or(deadline, |until| until.max(deadline));
        // A target that needs no wait gets its first attempt however late the call comes to it.
        let is_free = !has_failed && wait <= READY_WITHIN;
        match probe {
            Some((wait, why)) if !is_free && now >= deadline => Err((why, Some(wait))),
            _ if !is_free && now + least >= deadline => Err((Unavailable::RateLimited, Some(least.max(READY_WITHIN)))),
            _ => {
                let (deployment, deadline) = (deployment.clone(), deadline.max(now + 2 * READY_WITHIN));
                let (ids, has_other_keys) = ((id, key_id), provider.keys.len() > 1);
                Ok(Choice {
                    deployment,
                    key,
                    wait,
                    is_down,
                    is_ready,
                    has_other_keys,
                    target,
                    ids,
                    not_before,
                    deadline,
                })
            }
        }
    }
}
