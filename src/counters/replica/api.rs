//! One replica of a fleet: what calls ask of it, and the background work that it must be given time for.

use std::hash::BuildHasher;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::client::{FleetOp, Session, StoreClient};
use super::context::{ReplicaContext, ReplicaSettings};
use super::joining::{JoinState, dismiss, join};
use super::leases::{Leases, RENEWAL_PERIOD};
use super::ledger::FleetLedger;
use super::load::with_usage;
use super::membership::random_stamp;
use super::notes::{Notes, prompts_record, repeats_record};
use super::records::record_name;
use super::upkeep::{check_in_and_repair, run_upkeep};
use super::view::{RecordCache, subjects_of};
use super::{calls, outage};
use crate::counters::commit::{Commit, MAX_TRIES};
use crate::counters::error::StoreError;
use crate::counters::store::{EVERY_ENTRY, RecordOp, Store, Transaction};
use crate::events::{Event, Hold, Settlement};
use crate::limits::{EffectiveLimits, LimitUsage, Repeats, Repetition, SeenPrompt, apportion};
use crate::policy::LoopRule;
use crate::telemetry::{Clock, ErrorLogLimiter};
use crate::types::{Fingerprint, Name, RowId, Subject, Time};

const UPKEEP_PERIOD: Duration = Duration::from_millis(500);
const JOIN_PERIOD: Duration = Duration::from_millis(100);
/// A round of upkeep that takes longer is stuck on a dead connection.
const MAX_UPKEEP_TIME: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Replica {
    context: ReplicaContext,
    leases: Leases,
    notes: Notes,
    join_state: tokio::sync::Mutex<JoinState>,
    /// Rows have changed hands in SQL, so every counter must be loaded again.
    has_stale_sums: AtomicBool,
    has_failed_to_join: AtomicBool,
}

impl Replica {
    /// `predecessor` is the replica that last used this journal, if it never left. Nothing works until `run` is polled.
    pub fn new(
        store: Arc<dyn Store>,
        ledger: Arc<dyn FleetLedger>,
        settings: ReplicaSettings,
        clock: Clock,
        predecessor: Option<Name>,
    ) -> Self {
        let (client, cache) = (StoreClient::new(store, clock), RecordCache::new());
        let context = ReplicaContext { settings, client, ledger, cache, local: <_>::default(), loads: <_>::default() };
        let mut join_state = JoinState::default();
        join_state.predecessors.extend(predecessor);
        let (leases, notes) = (Leases::default(), Notes::new());
        let (has_stale_sums, has_failed_to_join) = (false.into(), false.into());
        Self { context, leases, notes, join_state: join_state.into(), has_stale_sums, has_failed_to_join }
    }

    /// The background work, which never ends. The lease is renewed beside the rest, so a slow database never costs it.
    pub async fn run(&self) {
        futures_util::future::join(self.keep_lease(), self.keep_up()).await;
    }

    /// Call it once `run` has been dropped and the ledger is closed. If it fails, the others do the same after the lease.
    pub async fn leave(&self) -> Result<(), StoreError> {
        let ReplicaContext { client, ledger, .. } = &self.context;
        client.end_session(&client.session(), false);
        let mut join_state = self.join_state.lock().await;
        join(&self.context, &mut join_state).await?;
        let session = client.session();
        run_upkeep(&self.context, &session).await?;
        dismiss(&self.context, &session, &session.replica).await?;
        client.end_session(&session, false);
        Ok(ledger.save_replica_id(None)?)
    }

    /// Whether calls are being admitted from the store.
    pub fn is_admitting(&self) -> bool {
        self.context.client.is_admitting()
    }

    /// Whether a call could be admitted.
    pub fn is_ready(&self) -> bool {
        self.is_admitting() || outage::has_allowance_left(&self.context)
    }

    /// Whether a call in flight was admitted on the outage allowance, and the store has yet to be told of it.
    pub fn is_on_allowance(&self, call: RowId) -> bool {
        self.context.local.lock().in_flight.get(&call).is_some_and(|call| call.posted_in.is_none())
    }

    /// Whether it is open, has no call in flight, and has nothing left to do for those that have ended.
    pub fn is_idle(&self) -> bool {
        let local = self.context.local.lock();
        self.is_admitting() && local.in_flight.is_empty() && local.ended.is_empty() && local.to_undo.is_empty()
    }

    /// The usage as the store has it now.
    pub async fn read(&self, limits: &EffectiveLimits) -> Result<LimitUsage, StoreError> {
        Ok(self.usage(limits, true).await?.0)
    }

    /// The usage as it was last seen, and whether that is as fresh as can be had.
    pub async fn peek(&self, limits: &EffectiveLimits) -> Result<(LimitUsage, bool), StoreError> {
        match self.usage(limits, false).await {
            Err(error @ StoreError::Unreachable(_)) => {
                Ok((outage::guess_usage(&self.context, limits).ok_or(error)?, true))
            }
            usage => usage,
        }
    }

    pub async fn commit(
        &self,
        event: Event,
        limits: &EffectiveLimits,
        seen: &LimitUsage,
    ) -> Result<Commit, StoreError> {
        calls::commit(&self.context, &event, limits, seen).await
    }

    pub async fn settle(&self, settlement: Arc<Settlement>, limits: &EffectiveLimits) {
        if settlement.call.is_durable {
            return Box::pin(self.settle_durable(&[(settlement, limits.clone())])).await;
        }
        calls::end(&self.context, Event::Settlement(settlement), limits).await;
    }

    /// Any replica may settle a durable hold, so SQL decides which came first, and the counters follow by a repair.
    pub async fn settle_durable(&self, settlements: &[(Arc<Settlement>, EffectiveLimits)]) {
        for (settlement, limits) in settlements {
            let has_grants = limits.budgets.iter().any(|budget| !budget.grants.is_empty());
            let mut event = Event::Settlement(settlement.clone());
            if has_grants && let Ok(usage) = self.read(limits).await {
                apportion(&mut event, limits, &usage);
            }
            if let Event::Settlement(settlement) = &mut event {
                Arc::make_mut(settlement).are_draws_estimated = has_grants;
            }
            // The journal logs a failure, and writes the event when it can. If the rest fails, upkeep does it.
            let _ = self.context.ledger.record(event, limits, true).1.await;
        }
        if let (Ok(()), Some(session)) = (self.context.ledger.flush().await, self.context.client.joined_session()) {
            let _ = check_in_and_repair(&self.context, &session).await;
        }
    }

    pub async fn release(&self, hold: &Arc<Hold>) {
        calls::end(&self.context, Event::Release(hold.clone()), &EffectiveLimits::default()).await;
    }

    pub async fn find_by_idempotency_key(&self, hash: &str) -> Result<Option<Event>, StoreError> {
        calls::find_by_idempotency_key(&self.context, &self.wait_for_session().await?, hash).await
    }

    /// When this returns, SQL has every settlement with an amount at risk that any replica has given the store.
    pub async fn flush_rows_at_risk(&self) -> Result<(), StoreError> {
        let mut events = self.context.list(&self.wait_for_session().await?, EVERY_ENTRY.into()).await?;
        events.retain(|event| matches!(event, Event::Settlement(it) if !it.charge.at_risk.is_none()));
        self.context.ledger.insert_ended(events).await
    }

    /// A number for each subject, which changes whenever any replica changes its counters.
    pub async fn versions(&self, subjects: &[Subject]) -> Result<Vec<u64>, StoreError> {
        let records = subjects.iter().map(|subject| RecordOp { name: record_name(subject), ..RecordOp::default() });
        let transaction = Transaction { records: records.collect(), ..Transaction::default() };
        let reply = self.context.client.send(&self.wait_for_session().await?, transaction, FleetOp::default()).await?;
        let hasher = foldhash::fast::FixedState::default();
        Ok(reply.records.iter().map(|record| hasher.hash_one((record.stamp, &record.numbers))).collect())
    }

    pub async fn count_identical_request(
        &self,
        request: Fingerprint,
        rule: &LoopRule,
        wall: Time,
    ) -> Result<Repetition, StoreError> {
        let (client, lifetime) = (&self.context.client, rule.within.max(rule.block_for.unwrap_or_default()));
        let count = |repeats: &mut Repeats| {
            let now = client.now();
            let mut repetition = repeats.count(rule, now);
            if let Repetition::Loop { blocked_until: Some(until), .. } = &mut repetition {
                *until = wall + until.since(now);
            }
            (repetition, lifetime)
        };
        match self.notes.change(client, repeats_record(request), count).await {
            Err(StoreError::Unreachable(_)) if outage::has_allowance_left(&self.context) => Ok(Repetition::Ordinary),
            counted => counted,
        }
    }

    pub async fn recall_prompts(&self, user: Fingerprint) -> Result<Vec<SeenPrompt>, StoreError> {
        self.notes.read(&self.context.client, prompts_record(user)).await
    }

    pub async fn remember_prompt(&self, user: Fingerprint, prompt: SeenPrompt) -> Result<(), StoreError> {
        let add = |prompts: &mut Vec<SeenPrompt>| {
            *prompts = prompt.added_to(prompts);
            ((), prompts.iter().map(SeenPrompt::expires_at).max().unwrap_or_default().since(prompt.seen_at))
        };
        self.notes.change(&self.context.client, prompts_record(user), add).await
    }

    /// Has every counter loaded again, after an erasure has moved rows to another name.
    pub fn forget_sums(&self) {
        self.has_stale_sums.store(true, Ordering::SeqCst);
        // A rebuild would put back an erased user's buckets from these.
        self.context.cache.clear();
    }

    async fn wait_for_session(&self) -> Result<Session, StoreError> {
        self.context.client.wait_for_session(Instant::now()).await
    }

    async fn usage(&self, limits: &EffectiveLimits, must_be_fresh: bool) -> Result<(LimitUsage, bool), StoreError> {
        let (context, asked_at) = (&self.context, Instant::now());
        for _ in 0..MAX_TRIES {
            let session = context.client.wait_for_session(asked_at).await?;
            let read = async {
                let view = match must_be_fresh {
                    true => context.fetch(&session, subjects_of(limits).collect()).await?,
                    false => context.view(&session, subjects_of(limits)),
                };
                with_usage(context, &session, view, limits).await
            };
            match read.await {
                Err(StoreError::Unreachable(_)) if context.client.has_ended(&session) => {}
                read => return read.map(|(view, usage)| (usage, view.is_fresh)),
            }
        }
        Err(StoreError::Contended)
    }

    async fn keep_lease(&self) {
        let (mut errors, mut looked_at) = (ErrorLogLimiter::new("can't reach the counter store"), Instant::now());
        loop {
            // A longer gap means that this replica wasn't watching.
            let watched = std::mem::replace(&mut looked_at, Instant::now()).elapsed().min(2 * RENEWAL_PERIOD);
            if !self.gives_way() {
                errors.note(self.leases.renew(&self.context.client, watched).await);
            }
            sleep(RENEWAL_PERIOD).await;
        }
    }

    /// A replica that can't do its part in a rebuild lets its lease run out, so that the others can go on without it.
    fn gives_way(&self) -> bool {
        let session = self.context.client.session();
        session.membership.awaits(&session.replica)
            && self.has_failed_to_join.load(Ordering::SeqCst)
            && !self.context.local.lock().is_past_unsynced_limit
    }

    async fn keep_up(&self) {
        let client = &self.context.client;
        let mut errors = ErrorLogLimiter::new("can't keep the shared counters in step with the ledger");
        loop {
            let round = timeout(MAX_UPKEEP_TIME, self.run_round()).await;
            errors.note(round.unwrap_or_else(|_| Err(StoreError::Unreachable("its upkeep is stuck".to_owned()))));
            let pause = if client.joined_session().is_some() { UPKEEP_PERIOD } else { JOIN_PERIOD };
            let _ = timeout(pause, client.session_ended.notified()).await;
        }
    }

    async fn run_round(&self) -> Result<(), StoreError> {
        let (context, mut join_state) = (&self.context, self.join_state.lock().await);
        if context.client.joined_session().is_none() {
            let joined = join(context, &mut join_state).await;
            self.has_failed_to_join.store(joined.is_err(), Ordering::SeqCst);
            joined.inspect_err(|_| context.client.expect_join(false))?;
        }
        let session = context.client.joined_session().ok_or_else(StoreError::session_ended)?;
        if self.has_stale_sums.swap(false, Ordering::SeqCst) {
            let voided = context.client.change_membership(&session, |it| it.generation = random_stamp()).await;
            voided.inspect_err(|_| self.has_stale_sums.store(true, Ordering::SeqCst))?;
        }
        // A replica that died while it joined is in SQL alone, where the next rebuild would wait for it.
        let mut gone = run_upkeep(context, &session).await?;
        let members = &context.client.latest(&session)?.membership.members;
        gone.retain(|replica| !members.contains_key(replica));
        for (replica, member) in members {
            let is_gone = member.is_being_dismissed || self.leases.silence_of(replica) >= context.settings.lease;
            gone.extend(is_gone.then(|| replica.clone()));
        }
        for replica in gone {
            let calls = dismiss(context, &session, &replica).await?;
            tracing::warn!(%replica, calls, "booked the last calls of a replica that fell silent");
        }
        Ok(())
    }
}
