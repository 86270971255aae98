//! A gateway with its admin listener and its background tasks, from start to stop.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::{JoinHandle, JoinSet};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::call_threads::CallThreads;
use super::listeners::Listeners;
use super::migrate::refuse_to_leave_data_behind;
use super::policy_follower::{follow_at_start, keep_following};
use super::price_feed::keep_prices_current;
use super::reload::Reloader;
use super::retention::{drop_old_cost_logs, keep_dropping_old_rows, keep_rotating_cost_log};
use super::startup::Startup;
use super::{erase, first_secrets};
use crate::accounts::{self, Accounts};
use crate::admin::{self, AdminState};
use crate::alerts::{AlertDispatcher, Trigger};
use crate::batch_worker::run_batches;
use crate::config::{Config, LiveSettings, Settings};
use crate::db::Db;
use crate::gateway::{Gateway, Tls};
use crate::meter::Meter;
use crate::telemetry::{Clock, ErrorLogLimiter};

/// Changes made elsewhere must bind within two seconds.
const POLL_PERIOD: Duration = Duration::from_millis(500);
const MAX_WAIT_FOR_ALERTS: Duration = Duration::from_secs(3);
/// The last part of the drain.
const TIME_TO_END_WAITS: Duration = Duration::from_millis(250);
/// After the drain. It allows for loading a tokenizer, to count what each call had written.
const TIME_TO_CUT_CALLS: Duration = Duration::from_secs(2);

pub struct Running {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    pub settings: Arc<LiveSettings>,
    pub accounts: Arc<Accounts>,
    pub meter: Arc<Meter>,
    pub db: Db,
    reloader: Reloader,
    gateway: Arc<Gateway>,
    _call_threads: CallThreads,
    stop_accepting: CancellationToken,
    /// Ends once the last call is settled.
    calls: JoinHandle<()>,
    /// It goes on while calls drain, as do the background tasks.
    admin_task: AbortOnDropHandle<()>,
    background_tasks: JoinSet<()>,
    stop_alerts: CancellationToken,
    /// Ends once the last alert is stored.
    alerts: AbortOnDropHandle<()>,
}

impl Running {
    pub async fn start(settings: Settings, clock: Clock) -> anyhow::Result<Self> {
        Self::start_once_there_is_room(settings, clock, std::future::ready(())).await
    }

    /// On a full disk it answers 503 and keeps trying, until `give_up` makes it fail with `DiskFull`.
    pub(super) async fn start_once_there_is_room(
        settings: Settings,
        clock: Clock,
        give_up: impl Future<Output = ()> + Send,
    ) -> anyhow::Result<Self> {
        let config = &*settings.config.clone();
        let (tls, admin_tls) = (Tls::load(config.tls.as_ref())?, Tls::load(config.admin_tls.as_ref())?);
        let call_threads = CallThreads::start()?;
        let (calls, give_up) = (&call_threads.handle, pin!(give_up));
        let mut startup = Startup { config, tls: &tls, admin_tls: &admin_tls, calls, listeners: None, give_up };
        // This may be what makes room. If it fails, its background task says so later.
        let _ = drop_old_cost_logs(config, clock.now());
        let db = startup.with_room(|| Db::open(config)).await?;
        startup.with_room(|| refuse_to_leave_data_behind(&db, &config.data_dir)).await?;
        let accounts = Accounts::open(db.clone(), clock.clone()).await?;
        if let Err(error) = accounts::store_journal_of_erased(&accounts, config).await {
            tracing::error!("can't look for erased users in the journal, so erase them again: {error:#}");
        }
        let meter =
            startup.with_room(|| Meter::open(db.clone(), accounts.clone(), config, clock.clone(), calls)).await?;
        let base_url = base_url(config, startup.listeners()?.address);
        let settings = Arc::new(LiveSettings::new(settings));
        startup.with_room(|| follow_at_start(&accounts, &settings, &db)).await?;
        startup.with_room(|| first_secrets::make_if_first_start(&accounts, config, &base_url)).await?;

        let gateway = Gateway::new(settings.clone(), meter.clone(), clock.clone())?;
        let state = AdminState {
            settings: settings.clone(),
            accounts: accounts.clone(),
            meter: meter.clone(),
            db: db.clone(),
            clock,
        };
        let listeners = startup.take_listeners()?;
        listeners.serve(gateway.clone(), admin::router(state.clone(), gateway.clone()));
        let Listeners { address, admin_address, stop_accepting, gateway_task, admin_task, .. } = listeners;
        let (drained, batches) = (gateway.clone(), tokio::spawn(run_batches(gateway.clone(), stop_accepting.clone())));
        let calls = calls.spawn(async move {
            let _ = tokio::join!(gateway_task, batches);
            drained.calls_finished().await;
            drained.shut_down_traces().await;
        });

        let mut background_tasks = JoinSet::new();
        let reloader = Reloader { settings: settings.clone(), meter: meter.clone(), certificates: [tls, admin_tls] };
        background_tasks.spawn(reloader.clone().follow_files());
        background_tasks.spawn(keep_prices_current(settings.clone(), state.clock.clone()));
        background_tasks.spawn(keep_dropping_old_rows(settings.clone(), meter.clone(), state.clock.clone()));
        background_tasks.spawn(keep_rotating_cost_log(settings.clone(), state.clock.clone()));
        background_tasks.spawn(keep_following(accounts.clone(), reloader.clone(), db.clone()));
        if config.fleet.is_some() {
            background_tasks.spawn(erase::follow_erasures(state.clone()));
        }
        background_tasks.spawn(follow_logins(gateway.clone()));
        background_tasks.spawn(follow_releases(state.clone()));
        background_tasks.spawn(follow_accounts(state));
        let stop_alerts = CancellationToken::new();
        let dispatcher =
            AlertDispatcher::new(meter.alerts.clone(), meter.metrics.clone(), db.clone(), settings.clone());
        let alerts =
            AbortOnDropHandle::new(tokio::spawn(follow_alerts(meter.clone(), dispatcher, stop_alerts.clone())));
        Ok(Self {
            address,
            admin_address,
            settings,
            accounts,
            meter,
            db,
            reloader,
            gateway,
            _call_threads: call_threads,
            stop_accepting,
            calls,
            admin_task,
            background_tasks,
            stop_alerts,
            alerts,
        })
    }

    /// Reloads both files and the certificates, and reopens the cost log.
    pub async fn reload(&self) {
        self.reloader.reload_all().await;
        self.meter.ledger.reopen_cost_log().await;
    }

    /// Lets calls finish for `drain`, and cuts the rest.
    pub async fn stop(self) -> anyhow::Result<()> {
        self.stop_or_hurry(std::future::pending::<()>()).await
    }

    /// `hurry` ends the drain early.
    pub async fn stop_or_hurry(mut self, hurry: impl Future) -> anyhow::Result<()> {
        self.meter.begin_stopping();
        self.stop_accepting.cancel();
        let drain = self.settings.current().config.drain;
        let has_drained = tokio::select! {
            drained = timeout(drain.saturating_sub(TIME_TO_END_WAITS), &mut self.calls) => drained.is_ok(),
            _ = hurry => false,
        };
        if !has_drained {
            self.gateway.end_waits();
            if timeout(TIME_TO_END_WAITS, &mut self.calls).await.is_err() {
                self.gateway.cut_calls();
                // Whatever is still under way after this is charged as if the gateway had died.
                let _ = timeout(TIME_TO_CUT_CALLS, self.calls).await;
            }
        }
        self.admin_task.abort();
        let _ = self.admin_task.await;
        self.background_tasks.shutdown().await;
        self.stop_alerts.cancel();
        let _ = timeout(MAX_WAIT_FOR_ALERTS, self.alerts).await;
        let closed = self.meter.close().await;
        let stored = self.accounts.refresh().await;
        self.db.close().await;
        closed.and(stored.map_err(Into::into))
    }
}

/// What apps are given, for a gateway that listens at `address`.
pub(super) fn base_url(config: &Config, address: SocketAddr) -> String {
    format!("{}://{address}/v1", if config.tls.is_some() { "https" } else { "http" })
}

/// The dispatcher stops last, so that it stores the alerts of the last calls.
async fn follow_alerts(meter: Arc<Meter>, dispatcher: Arc<AlertDispatcher>, stop: CancellationToken) {
    let stop_dispatcher = CancellationToken::new();
    let raise = async {
        while !stop_dispatcher.is_cancelled() {
            let is_last = stop.run_until_cancelled(tokio::time::sleep(POLL_PERIOD)).await.is_none();
            meter.raise_alerts().await;
            if is_last {
                stop_dispatcher.cancel();
            }
        }
    };
    tokio::join!(raise, dispatcher.run(stop_dispatcher.clone()));
}

/// Has each cloud's credentials and each issuer's keys fetched ahead of their calls, also after a reload.
async fn follow_logins(gateway: Arc<Gateway>) {
    loop {
        gateway.keep_logins_fresh();
        tokio::time::sleep(POLL_PERIOD).await;
    }
}

/// It has its own task, so that a long release delays no change to an account.
async fn follow_releases(state: AdminState) {
    let mut releasing = ErrorLogLimiter::new("can't apply queued releases");
    loop {
        tokio::time::sleep(POLL_PERIOD).await;
        releasing.note(admin::apply_queued_releases(&state).await);
    }
}

async fn follow_accounts(state: AdminState) {
    let mut refreshing = ErrorLogLimiter::new("can't read changes to accounts");
    let mut adjusting = ErrorLogLimiter::new("can't apply queued adjustments");
    loop {
        tokio::time::sleep(POLL_PERIOD).await;
        state.meter.sweep();
        let refreshed = state.accounts.refresh().await;
        refreshing
            .note(refreshed.inspect_err(|error| state.meter.alerts.note(&Trigger::StoreFailed(&error.to_string()))));
        adjusting.note(admin::apply_queued_adjustments(&state).await);
    }
}
