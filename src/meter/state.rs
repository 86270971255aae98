//! The meter's parts, and its life from opening to closing.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use secrecy::SecretString;
use tokio::runtime::Handle;

use super::allowance::Allowances;
use super::closings::Closings;
use super::fleet::wake_on_remote_changes;
use super::idempotency::IdempotencyLocks;
use super::identity::Identifier;
use super::limit_finder::LimitFinder;
use super::queues::WaitQueues;
use super::throttles::CountTurns;
use super::usage_reader::UsageReader;
use super::watch::BudgetWatcher;
use crate::accounts::{Accounts, Owners};
use crate::alerts::{Alerts, Trigger};
use crate::config::Config;
use crate::counters::{Counters, StoreError};
use crate::db::Db;
use crate::events::{CallResult, Refusal};
use crate::ledger::Ledger;
use crate::telemetry::{Clock, Levels, Metrics};
use crate::types::RowId;

/// A journal that is this far ahead of the database raises an alert. Its writer has failed many times by then.
const MAX_JOURNAL_LAG: Duration = Duration::from_secs(15);

pub struct Meter {
    pub identifier: Arc<Identifier>,
    pub limits: Arc<LimitFinder>,
    pub allowances: Allowances,
    pub ledger: Arc<Ledger>,
    pub alerts: Arc<Alerts>,
    pub metrics: Arc<Metrics>,
    pub counters: Arc<Counters>,
    /// The key for hashes that must be alike on all replicas.
    pub fleet_secret: Option<SecretString>,
    pub(super) clock: Clock,
    pub(super) queues: Arc<WaitQueues>,
    pub(super) closings: Closings,
    pub(super) idempotency: IdempotencyLocks,
    pub(super) watcher: BudgetWatcher,
    pub(super) count_turns: CountTurns,
    is_stopping: AtomicBool,
}

impl Meter {
    /// Fails with `DataDirInUse` if another process has the journal. `calls` is the runtime that will admit calls.
    pub async fn open(
        db: Db,
        accounts: Arc<Accounts>,
        config: &Config,
        clock: Clock,
        calls: &Handle,
    ) -> anyhow::Result<Arc<Self>> {
        let ledger = Ledger::open(db, &config.data_dir, &config.cost_log).await?;
        let (counters, fleet_secret) = Counters::open(ledger.clone(), config, clock.clone(), calls).await?;
        let (alerts, queues) = (Arc::new(Alerts::new(clock.clone())), Arc::<WaitQueues>::default());
        if counters.is_shared() {
            tokio::spawn(wake_on_remote_changes(queues.clone(), Arc::downgrade(&counters)));
        }
        let owners = Owners::new(ledger.clone());
        let limits = LimitFinder::new(accounts.clone(), UsageReader::Live(counters.clone(), ledger.clone()));
        let identifier = Arc::new(Identifier {
            accounts,
            owners,
            limits: limits.clone(),
            alerts: alerts.clone(),
            clock: clock.clone(),
        });
        Ok(Arc::new(Self {
            allowances: Allowances::new(limits.clone(), clock.clone()),
            limits,
            watcher: BudgetWatcher::new(alerts.clone()),
            fleet_secret: fleet_secret.map(Into::into),
            identifier,
            ledger,
            alerts,
            counters,
            clock,
            queues,
            metrics: <_>::default(),
            closings: <_>::default(),
            idempotency: <_>::default(),
            count_turns: <_>::default(),
            is_stopping: AtomicBool::new(false),
        }))
    }

    /// Whether a load balancer should send calls here.
    pub fn is_ready(&self) -> bool {
        !self.is_stopping.load(Ordering::Relaxed) && self.ledger.is_ready() && self.counters.is_ready()
    }

    pub fn levels(&self) -> Levels {
        Levels { is_ready: self.is_ready(), waiting_calls: self.queues.waiting_calls(), ..self.ledger.levels() }
    }

    /// Calls are still admitted, so that those under way can finish.
    pub fn begin_stopping(&self) {
        self.is_stopping.store(true, Ordering::Relaxed);
    }

    /// Calls that are waiting, or would have to, get `store_unavailable`.
    pub fn end_waits(&self) {
        self.queues.closed.cancel();
    }

    /// When this returns, every row so far is in SQL and in the cost log.
    pub async fn flush(&self) -> anyhow::Result<()> {
        self.ledger.flush().await
    }

    /// When this returns, SQL has every call that has ended with an amount at risk, on whichever replica.
    pub async fn flush_rows_at_risk(&self) -> anyhow::Result<()> {
        self.ledger.flush_to_sql().await?;
        Ok(self.counters.flush_rows_at_risk().await?)
    }

    /// Any call still in flight gets the settlement that was recorded with its hold.
    pub async fn close(&self) -> anyhow::Result<()> {
        self.begin_stopping();
        let closed = self.ledger.close().await;
        self.counters.leave().await;
        closed
    }

    /// Drops cached state that has gone quiet, or that an erasure has outdated. Call it twice a second.
    pub fn sweep(&self) {
        if self.identifier.accounts.take_erasure() {
            self.counters.forget_sums();
            self.limits.carries.forget();
            self.identifier.owners.forget_cached();
        }
        self.counters.sweep();
    }

    /// Raises the alerts that no single call does. Call it twice a second.
    pub async fn raise_alerts(&self) {
        let failure = match self.watcher.check(&self.counters).await {
            Err(error) => error.to_string(),
            Ok(()) if !self.ledger.is_ready() => StoreError::NotReady.to_string(),
            Ok(()) if self.ledger.lag() > MAX_JOURNAL_LAG => "rows are not reaching the database".to_owned(),
            Ok(()) => return,
        };
        self.alerts.note(&Trigger::StoreFailed(&failure));
    }

    /// Returns the id that its row is found under, which a flood of refusals shares.
    pub fn record_refusal(&self, refusal: Refusal) -> RowId {
        self.metrics.count_refusal(&refusal);
        self.alert_on_result(&refusal.result);
        self.ledger.record_refusal(refusal)
    }

    pub(super) fn alert_on_result(&self, result: &CallResult) {
        if result.error_code.as_deref() == Some("store_unavailable") {
            self.alerts.note(&Trigger::StoreFailed("calls are being refused with store_unavailable"));
        }
    }
}
