//! The counters of one process: the state machine under a lock, loaded from the ledger as it is needed.

use std::sync::Arc;

use moka::policy::EvictionPolicy;
use moka::sync::Cache;
use parking_lot::Mutex;

use super::commit::{Commit, MAX_TRIES};
use super::error::StoreError;
use crate::accounting::{Balance, Counter, CounterKey, State, SteadyClock};
use crate::events::{Event, Hold, Settlement};
use crate::ledger::{self, Ledger, PeriodStarts, Staged};
use crate::limits::{
    EffectiveLimits, LimitUsage, Repeats, Repetition, SeenPrompt, apportion, needs_usage, still_stands, use_earmarks,
};
use crate::policy::LoopRule;
use crate::telemetry::Clock;
use crate::types::{Fingerprint, Subject, Time};

const SHARDS: usize = 128;
const SHARDS_PER_SWEEP: usize = 2;
/// A counter that isn't read for this long is dropped.
const QUIET_MS: u64 = 10 * 60_000;
/// Past about 100,000 subjects in all, counters go after `CROWDED_QUIET_MS`, and sweeps are larger.
const CROWDED_SHARD: usize = 100_000 / SHARDS;
const CROWDED_QUIET_MS: u64 = 5000;
/// Loop detection remembers this many different requests.
const MAX_REQUESTS_REMEMBERED: u64 = 100_000;
/// The bound is for all users together. Each prompt takes about 120 bytes.
const MAX_PROMPTS_REMEMBERED: u64 = 200_000;

/// A value is changed in place, which costs far less than replacing it in the cache.
type Remembered<T> = Cache<Fingerprint, Arc<Mutex<T>>, foldhash::fast::RandomState>;

#[derive(Debug)]
pub struct EmbeddedCounters {
    ledger: Arc<Ledger>,
    clock: Clock,
    /// Events are staged in the ledger under this lock, so that a counter being loaded misses none and repeats none.
    locked: Mutex<Locked>,
    repeats: Remembered<Repeats>,
    prompts: Remembered<Arc<[SeenPrompt]>>,
}

#[derive(Debug)]
struct Locked {
    state: State,
    steady: SteadyClock,
    next_to_sweep: usize,
}

impl EmbeddedCounters {
    pub(super) async fn open(ledger: Arc<Ledger>, clock: Clock) -> Result<Self, StoreError> {
        ledger::store_restart(&ledger.db, clock.new_id()).await?;
        let mut state = State::new(SHARDS);
        for hold in ledger::durable_holds(&mut ledger.db.pool().acquire().await?, &Subject::Global).await? {
            state.apply(&hold, clock.now());
        }
        let repeats = Cache::builder().max_capacity(MAX_REQUESTS_REMEMBERED).eviction_policy(EvictionPolicy::lru());
        let prompts = Cache::builder().max_capacity(MAX_PROMPTS_REMEMBERED).eviction_policy(EvictionPolicy::lru());
        let prompts = prompts.weigher(|_, prompts: &Arc<Mutex<Arc<[SeenPrompt]>>>| prompts.lock().len() as u32);
        let locked = Mutex::new(Locked { state, steady: SteadyClock::default(), next_to_sweep: 0 });
        let (repeats, prompts) = (repeats.build_with_hasher(<_>::default()), prompts.build_with_hasher(<_>::default()));
        Ok(Self { ledger, clock, locked, repeats, prompts })
    }

    pub(super) async fn read(&self, limits: &EffectiveLimits) -> Result<LimitUsage, StoreError> {
        self.with_usage(limits, |_, _, usage| usage).await
    }

    pub(super) async fn peek(&self, limits: &EffectiveLimits) -> Result<(LimitUsage, bool), StoreError> {
        self.with_usage(limits, |_, _, usage| (usage, true)).await
    }

    pub(super) async fn commit(
        &self,
        event: Event,
        limits: &EffectiveLimits,
        seen: &LimitUsage,
    ) -> Result<Commit, StoreError> {
        self.ledger.is_ready().then_some(()).ok_or(StoreError::NotReady)?;
        let is_durable = matches!(&event, Event::Hold(hold) if hold.call().is_durable);
        let applied = self.with_usage(limits, |state, now, usage| {
            let stands = still_stands(&event, limits, seen, &usage) && state.apply(&event, now);
            (stands, (stands && !is_durable).then(|| self.stage(&event, limits)), usage)
        });
        let (usage, saved) = match applied.await? {
            (false, _, usage) => return Ok(Commit::Conflict(usage)),
            (_, Some(staged), usage) => (usage, staged.write_with_others().await.map_err(StoreError::from)),
            (_, None, usage) => (usage, Box::pin(self.insert_durable(&event)).await),
        };
        match (saved, &event) {
            (Err(error), Event::Hold(hold)) => {
                Box::pin(self.release(hold)).await;
                Err(error)
            }
            // The journal logs a failure, and writes any other event when it can.
            _ => Ok(Commit::Done(usage)),
        }
    }

    pub(super) async fn settle(&self, settlement: Arc<Settlement>, limits: &EffectiveLimits) {
        let mut event = Event::Settlement(settlement);
        if needs_usage(&event, limits) {
            let apportioned = self.with_usage(limits, |state, now, usage| {
                apportion(&mut event, limits, &usage);
                state.apply(&event, now).then(|| self.stage(&event, limits))
            });
            match Box::pin(apportioned).await {
                Ok(staged) => return write(staged).await,
                // Spend that has happened is recorded even if the grants can't be read.
                Err(error) => tracing::error!(%error, id = %event.id(), "settled with the draws that its hold foresaw"),
            }
            self.locked.lock().state.hold(event.id()).inspect(|hold| use_earmarks(&mut event, hold));
        }
        write(self.end(&event, limits)).await;
    }

    pub(super) async fn release(&self, hold: &Arc<Hold>) {
        write(self.end(&Event::Release(hold.clone()), &EffectiveLimits::default())).await;
    }

    pub(super) async fn find_by_idempotency_key(&self, hash: &str) -> Result<Option<Event>, StoreError> {
        Ok(self.ledger.find_by_idempotency_key(hash).await?)
    }

    pub(super) fn count_identical_request(&self, request: Fingerprint, rule: &LoopRule, now: Time) -> Repetition {
        self.repeats.get_with(request, Arc::default).lock().count(rule, now)
    }

    pub(super) fn recall_prompts(&self, user: Fingerprint) -> Arc<[SeenPrompt]> {
        self.prompts.get(&user).map(|prompts| prompts.lock().clone()).unwrap_or_default()
    }

    pub(super) fn remember_prompt(&self, user: Fingerprint, prompt: &SeenPrompt) {
        let slot = self.prompts.get_with(user, Arc::default);
        let has_new_size = {
            let prompts = &mut *slot.lock();
            let old_size = prompts.len();
            *prompts = prompt.added_to(prompts).into();
            prompts.len() != old_size
        };
        // The cache weighs an entry only as it is put in.
        if has_new_size {
            self.prompts.insert(user, slot);
        }
    }

    pub(super) fn forget_sums(&self) {
        let mut locked = self.locked.lock();
        locked.state.shards().iter_mut().flat_map(|shard| shard.values_mut()).for_each(|state| state.counters.clear());
    }

    /// Any counter can be loaded again. One with holds stays even so, as its calls may need it while SQL is away.
    pub(super) fn sweep(&self) {
        let Locked { state, steady, next_to_sweep } = &mut *self.locked.lock();
        let (now, shards) = (steady.read(self.clock.now()), state.shards());
        let is_crowded = shards[*next_to_sweep].len() > CROWDED_SHARD;
        let (count, quiet_ms) =
            if is_crowded { (4 * SHARDS_PER_SWEEP, CROWDED_QUIET_MS) } else { (SHARDS_PER_SWEEP, QUIET_MS) };
        let is_wanted = |it: &Counter| it.balance.held != 0 || it.read_at.unix_ms().abs_diff(now.unix_ms()) < quiet_ms;
        for _ in 0..count {
            let shard = &mut shards[*next_to_sweep];
            *next_to_sweep = (*next_to_sweep + 1) % SHARDS;
            shard.retain(|_, state| {
                state.counters.retain(is_wanted);
                state.drop_expired(now)
            });
            shard.shrink_to(2 * shard.len());
        }
    }

    /// Runs `then` under the lock, with the steady time and the usage of these limits.
    async fn with_usage<T>(
        &self,
        limits: &EffectiveLimits,
        then: impl FnOnce(&mut State, Time, LimitUsage) -> T,
    ) -> Result<T, StoreError> {
        for _ in 0..MAX_TRIES {
            {
                let (wall, Locked { state, steady, .. }) = (self.clock.now(), &mut *self.locked.lock());
                let now = steady.read(wall);
                if let Some(usage) = state.usage(limits, now) {
                    return Ok(then(state, now, usage));
                }
            }
            Box::pin(self.load(limits)).await?;
        }
        Err(StoreError::Contended)
    }

    /// A counter is what SQL has, plus the ledger's backlog, plus the open holds.
    async fn load(&self, limits: &EffectiveLimits) -> Result<(), StoreError> {
        let _pinned = self.ledger.pin_backlog().await;
        let missing = self.locked.lock().state.missing(limits);
        for (subject, keys) in missing {
            let mut balances = match keys.iter().all(|key| matches!(key, CounterKey::Slots(_))) {
                true => vec![Balance::default(); keys.len()],
                false => ledger::stored_balances(&mut self.ledger.db.pool().acquire().await?, subject, &keys).await?,
            };
            let Locked { state, steady, .. } = &mut *self.locked.lock();
            let mut add = |event: &Event| {
                keys.iter().zip(&mut balances).for_each(|(key, sums)| sums.add_event(key, subject, event, 1));
            };
            self.ledger.backlog().of_subject(subject).for_each(&mut add);
            state.holds_of(subject).for_each(|hold| add(&Event::Hold(hold.clone())));
            let (now, state) = (steady.read(self.clock.now()), state.get_or_add(subject));
            // A period that has only just ended stays, for the calls that were admitted in it and have yet to hold.
            state.counters.retain(|old| old.balance.held != 0 || limits.now.since(old.key.ends_at()).as_secs() == 0);
            keys.into_iter().zip(balances).for_each(|(key, balance)| state.open(Counter::new(key, balance, now)));
        }
        Ok(())
    }

    /// Applies and stages the end of a hold, unless that has ended already.
    fn end(&self, event: &Event, limits: &EffectiveLimits) -> Option<Staged<'_>> {
        let (wall, Locked { state, steady, .. }) = (self.clock.now(), &mut *self.locked.lock());
        state.apply(event, steady.read(wall)).then(|| self.stage(event, limits))
    }

    fn stage(&self, event: &Event, limits: &EffectiveLimits) -> Staged<'_> {
        self.ledger.stage(event.clone(), PeriodStarts::of(limits), false)
    }

    async fn insert_durable(&self, hold: &Event) -> Result<(), StoreError> {
        let mut transaction = self.ledger.db.write().await?;
        ledger::insert_hold(&mut transaction, "", hold).await?;
        Ok(transaction.commit().await?)
    }
}

/// The journal logs a failure, and writes the event when it can. Until then it has the hold, which is no smaller.
async fn write(staged: Option<Staged<'_>>) {
    if let Some(staged) = staged {
        let _ = staged.write_with_others().await;
    }
}
