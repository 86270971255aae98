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
use crate::pricing::{Model, Placement};
use crate::types::Name;
use crate::vendors::Debit;

/// A wait this short is better than a move, which loses the prompt cache.
pub(super) const READY_WITHIN: Duration = Duration::from_millis(50);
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
    /// Whether the call is a line of a batch.
    pub is_line: bool,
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
    /// The places of the deployments that can serve the call, in the order that it prefers them.
    order: Order,
    chosen: Arc<Model>,
}

/// A model has at most 128 deployments.
type Order = SmallVec<[u8; 16]>;

impl Pool {
    fn deployments(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.order.iter().map(|&place| &self.model.deployments[usize::from(place)])
    }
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
            is_line: false,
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
        CallSize { tokens, is_background: self.may_wait_until.is_some(), is_line: self.is_line }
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
        let order = self.order(model, self.able(model, can_serve));
        let mut pool = Pool { model: model.clone(), chosen: model.deployments[usize::from(order[0])].clone(), order };
        if let Ok(best) = self.best_of((health, config), pool.deployments(), Instant::now()) {
            pool.chosen = best.deployment;
        }
        let chosen = pool.chosen.clone();
        self.pools.lock().push(pool);
        chosen
    }

    /// The best key now for a request that must go to this deployment, and that waits for no turn.
    pub(super) fn key_for(&self, shared: (&Health, &Config), deployment: &Arc<Model>) -> usize {
        self.best_of(shared, [deployment], Instant::now()).map_or(0, |choice| choice.key)
    }

    /// The best target now, among all those of this deployment's model.
    pub(super) fn best(&mut self, shared: (&Health, &Config), deployment: &Arc<Model>) -> Result<Choice, NoChoice> {
        let now = Instant::now();
        self.started.get_or_insert(now);
        let pools = std::mem::take(self.pools.get_mut());
        let best = match pools.iter().find(|pool| pool.model.name == deployment.name) {
            Some(pool) => self.best_of(shared, pool.deployments(), now),
            None => self.best_of(shared, [deployment], now),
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
        self.pools.get_mut().iter().any(|pool| pool.model.name == deployment.name && pool.order.len() > 1)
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

    /// `able` has a bit for each deployment that can serve the call.
    fn order(&self, model: &Model, able: u128) -> Order {
        let able = (0..).zip(&model.deployments).filter(|(place, _)| able >> place & 1 == 1);
        let mut ranked: SmallVec<[_; 16]> = SmallVec::new();
        for (place, deployment) in able {
            let Placement { priority, weight, seed, .. } = deployment.placement;
            let is_away = self.home_at(&deployment.provider).is_none();
            ranked.push(((is_away, priority, self.affinity.rank(seed, weight)), place));
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(_, place)| place).collect()
    }

    fn best_of<'a>(
        &self,
        (health, config): (&Health, &Config),
        deployments: impl IntoIterator<Item = &'a Arc<Model>>,
        now: Instant,
    ) -> Result<Choice, NoChoice> {
        let (mut best, mut soonest): (Option<Choice>, NoChoice) = (None, NoChoice::default());
        for deployment in deployments {
            let Some(provider) = config.providers.get(&deployment.provider) else { continue };
            let id = deployment_id(provider, deployment);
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

    fn home_at(&self, provider: &str) -> Option<&Home> {
        self.home.as_deref().filter(|home| home.provider.is_empty() || home.provider == provider)
    }

    fn keys_in_order(&self, provider: &Provider) -> impl Iterator<Item = usize> {
        let home = self.home_at(&provider.name);
        let known = home.and_then(|home| provider.find_key(home.key?));
        let (first, only) = (home.map(|_| known.unwrap_or(0)), known.filter(|_| self.is_bound_to_home()));
        let keys = provider.keys.iter().enumerate().filter(|&(place, _)| only.is_none_or(|only| place == only));
        let mut ranked: SmallVec<[_; 4]> =
            keys.map(|(place, key)| (Some(place) != first, self.affinity.draw(key.id.into()), place)).collect();
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., place)| place)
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
