//! The one interface to the counters, wherever they are.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::commit::Commit;
use super::embedded::EmbeddedCounters;
use super::error::StoreError;
use super::fleet::RunningReplica;
use crate::config::Config;
use crate::events::{Event, Hold, Settlement};
use crate::ledger::Ledger;
use crate::limits::{EffectiveLimits, LimitUsage, Repetition, SeenPrompt};
use crate::policy::LoopRule;
use crate::telemetry::Clock;
use crate::types::{Fingerprint, Subject, Time};

/// Each change covers all of a call's limits at once, and is in the journal when it returns.
#[derive(Debug)]
pub enum Counters {
    Embedded(Box<EmbeddedCounters>),
    Shared(RunningReplica),
}

/// Calls the same method on either kind. A replica's future is boxed, so that it doesn't enlarge every call's.
macro_rules! either {
    ($counters:ident.$method:ident($($argument:expr),*)) => {
        match $counters {
            Self::Embedded(embedded) => embedded.$method($($argument),*).await,
            Self::Shared(shared) => Box::pin(shared.replica.$method($($argument),*)).await,
        }
    };
}

impl Counters {
    /// Also gives the secret that a fleet's replicas share. `calls` is the runtime that will admit calls.
    pub async fn open(
        ledger: Arc<Ledger>,
        config: &Config,
        clock: Clock,
        calls: &Handle,
    ) -> anyhow::Result<(Arc<Self>, Option<String>)> {
        let Some(fleet) = &config.fleet else {
            return Ok((Arc::new(Self::Embedded(EmbeddedCounters::open(ledger, clock).await?.into())), None));
        };
        let (replica, secret) = RunningReplica::start(ledger, fleet, clock, calls).await?;
        Ok((Arc::new(Self::Shared(replica)), Some(secret)))
    }

    /// The usage as it is now.
    pub async fn read(&self, limits: &EffectiveLimits) -> Result<LimitUsage, StoreError> {
        either!(self.read(limits))
    }

    /// The usage to decide on, and whether it is fresh. If not, it is good enough to admit on, but not to refuse on.
    pub async fn peek(&self, limits: &EffectiveLimits) -> Result<(LimitUsage, bool), StoreError> {
        either!(self.peek(limits))
    }

    /// Applies a hold or a standalone event, if the decision that was made on `seen` still stands.
    pub async fn commit(
        &self,
        event: Event,
        limits: &EffectiveLimits,
        seen: &LimitUsage,
    ) -> Result<Commit, StoreError> {
        either!(self.commit(event, limits, seen))
    }

    /// Ends a hold, drawing on grants as needed. It can't fail, and a second settlement of one hold is ignored.
    pub async fn settle(&self, settlement: Arc<Settlement>, limits: &EffectiveLimits) {
        either!(self.settle(settlement, limits));
    }

    /// The same for durable holds, which a fleet ends far faster together than one by one.
    pub async fn settle_durable(&self, settlements: &[(Arc<Settlement>, EffectiveLimits)]) {
        match self {
            Self::Embedded(embedded) => {
                for (settlement, limits) in settlements {
                    embedded.settle(settlement.clone(), limits).await;
                }
            }
            Self::Shared(shared) => shared.replica.settle_durable(settlements).await,
        }
    }

    /// Ends a hold with no row, for a call that goes on under another. Its request stays spent on the governors.
    pub async fn release(&self, hold: &Arc<Hold>) {
        either!(self.release(hold));
    }

    /// The event that was recorded with this hash of an idempotency key.
    pub async fn find_by_idempotency_key(&self, hash: &str) -> Result<Option<Event>, StoreError> {
        either!(self.find_by_idempotency_key(hash))
    }

    pub async fn count_identical_request(
        &self,
        request: Fingerprint,
        rule: &LoopRule,
        now: Time,
    ) -> Result<Repetition, StoreError> {
        match self {
            Self::Embedded(embedded) => Ok(embedded.count_identical_request(request, rule, now)),
            Self::Shared(shared) => Box::pin(shared.replica.count_identical_request(request, rule, now)).await,
        }
    }

    /// The prompts that a user has sent lately. Some may have expired.
    pub async fn recall_prompts(&self, user: Fingerprint) -> Result<Arc<[SeenPrompt]>, StoreError> {
        match self {
            Self::Embedded(embedded) => Ok(embedded.recall_prompts(user)),
            Self::Shared(shared) => Ok(Box::pin(shared.replica.recall_prompts(user)).await?.into()),
        }
    }

    pub async fn remember_prompt(&self, user: Fingerprint, prompt: SeenPrompt) -> Result<(), StoreError> {
        match self {
            Self::Embedded(embedded) => embedded.remember_prompt(user, &prompt),
            Self::Shared(shared) => Box::pin(shared.replica.remember_prompt(user, prompt)).await?,
        }
        Ok(())
    }

    /// A number for each subject, which changes whenever another replica changes its counters.
    pub async fn versions(&self, subjects: &[Subject]) -> Result<Vec<u64>, StoreError> {
        if let Self::Shared(shared) = self {
            shared.replica.versions(subjects).await
        } else {
            Ok(vec![0; subjects.len()])
        }
    }

    /// When this returns, SQL has every settlement with an amount at risk that another replica has made.
    pub async fn flush_rows_at_risk(&self) -> Result<(), StoreError> {
        if let Self::Shared(shared) = self { shared.replica.flush_rows_at_risk().await } else { Ok(()) }
    }

    /// Call it once the ledger is closed.
    pub async fn leave(&self) {
        if let Self::Shared(shared) = self {
            shared.leave().await;
        }
    }

    pub fn is_shared(&self) -> bool {
        matches!(self, Self::Shared(_))
    }

    /// Whether a call could be admitted.
    pub fn is_ready(&self) -> bool {
        if let Self::Shared(shared) = self { shared.replica.is_ready() } else { true }
    }

    /// Has every counter loaded again, after an erasure has moved rows to another name.
    pub fn forget_sums(&self) {
        match self {
            Self::Embedded(embedded) => embedded.forget_sums(),
            Self::Shared(shared) => shared.replica.forget_sums(),
        }
    }

    /// Drops some of what has gone quiet. Call it twice a second. A shared store does this by itself.
    pub fn sweep(&self) {
        if let Self::Embedded(embedded) = self {
            embedded.sweep();
        }
    }
}
