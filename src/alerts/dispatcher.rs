//! Takes raised alerts to the database, and from there to each webhook.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use secrecy::ExposeSecret;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;
use tokio_util::task::{AbortOnDropHandle, TaskTracker};

use super::raise::{Alerts, Raised, log};
use super::trigger::Trigger;
use super::webhook::{self, Payload};
use super::{outbox, recent};
use crate::config::{LiveSettings, Webhook};
use crate::db::{Db, DbError};
use crate::telemetry::{AlertType, ErrorLogLimiter, Metrics};
use crate::types::RowId;
use crate::webhook_client::WebhookClient;

const TICK: Duration = Duration::from_millis(250);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const SLOWEST_RETRY: Duration = Duration::from_secs(10);
const TIDY_PERIOD: Duration = Duration::from_hours(1);
const MAX_BATCH: usize = 500;

pub struct AlertDispatcher {
    alerts: Arc<Alerts>,
    metrics: Arc<Metrics>,
    db: Db,
    settings: Arc<LiveSettings>,
    client: WebhookClient,
    /// The alerts, each with its webhook, that were delivered before they could be stored.
    sent_directly: Mutex<HashSet<(RowId, String)>>,
}

impl AlertDispatcher {
    pub fn new(alerts: Arc<Alerts>, metrics: Arc<Metrics>, db: Db, settings: Arc<LiveSettings>) -> Arc<Self> {
        Arc::new(Self { alerts, metrics, db, settings, client: <_>::default(), sent_directly: <_>::default() })
    }

    /// Once `stop` is cancelled, it stores what has been raised, and waits for the posts under way.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let (tracker, mut rounds) = (TaskTracker::new(), HashMap::default());
        let (mut storing, mut next_tidy) = (ErrorLogLimiter::new("can't store alerts"), Instant::now() + TIDY_PERIOD);
        while stop.run_until_cancelled(sleep(TICK)).await.is_some() {
            // Each webhook has its own task, so that a slow one delays no other.
            rounds.retain(|_, round: &mut AbortOnDropHandle<()>| !round.is_finished());
            for (name, _) in self.webhooks() {
                let round = self.clone().serve(name.clone(), stop.clone());
                rounds.entry(name).or_insert_with(|| AbortOnDropHandle::new(tracker.spawn(round)));
            }
            let Some(stored) = stop.run_until_cancelled(self.store_raised()).await else { break };
            if let Err(error) = &stored {
                self.alerts.note(&Trigger::StoreFailed(&error.to_string()));
                stop.run_until_cancelled(self.send_store_failures()).await;
            }
            storing.note(stored);
            if Instant::now() >= next_tidy {
                next_tidy += TIDY_PERIOD;
                storing.note(outbox::drop_old(&self.db, self.alerts.clock.now()).await);
            }
        }
        tracker.close();
        storing.note(self.store_raised().await);
        tracker.wait().await;
    }

    /// Each with its name in the outbox.
    fn webhooks(&self) -> Vec<(String, Webhook)> {
        let named = |webhook: &Webhook| (webhook::digest(webhook.url.expose_secret()), webhook.clone());
        self.settings.current().config.webhooks.iter().map(named).collect()
    }

    /// An alert that a webhook is owed leaves memory only once it is stored, so this may be cut off at any point.
    async fn store_raised(&self) -> Result<(), DbError> {
        loop {
            let mut batch: Vec<Raised> = self.alerts.unstored.lock().iter().take(MAX_BATCH).cloned().collect();
            if batch.is_empty() {
                self.sent_directly.lock().clear();
                return Ok(());
            }
            // Replicas then take their locks in the same order.
            batch.sort_by(|one, other| one.topic.cmp(&other.topic));
            let webhooks = self.webhooks();
            let finish = || {
                self.alerts.unstored.lock().drain(..batch.len());
                batch.iter().for_each(|raised| log(&raised.alert));
            };
            // With no webhook, the log is all that can tell of a database that is away, so it doesn't wait for one.
            if webhooks.is_empty() {
                finish();
                self.store(&batch, &webhooks).await?;
            } else {
                self.store(&batch, &webhooks).await?;
                finish();
            }
        }
    }

    async fn store(&self, batch: &[Raised], webhooks: &[(String, Webhook)]) -> Result<(), DbError> {
        let (mut transaction, mut claimed) = (self.db.write().await?, Vec::new());
        for raised in batch {
            if outbox::claim_topic(&mut transaction, raised).await? {
                claimed.push(&raised.alert);
                for (name, _) in webhooks.iter().filter(|webhook| self.is_owed(raised, webhook)) {
                    outbox::add(&mut transaction, name, raised).await?;
                }
            }
        }
        recent::add(&mut transaction, &claimed).await?;
        transaction.commit().await
    }

    fn is_owed(&self, Raised { alert, .. }: &Raised, (name, webhook): &(String, Webhook)) -> bool {
        webhook.takes(alert.kind) && !self.sent_directly.lock().contains(&(alert.id, name.clone()))
    }

    /// News that the database is away can't wait for the database.
    async fn send_store_failures(&self) {
        let is_news = |raised: &&Raised| raised.alert.kind == AlertType::StoreFailure;
        let Some(raised) = self.alerts.unstored.lock().iter().rfind(is_news).cloned() else { return };
        let Ok(payload) = Payload::of(&raised.alert) else { return };
        let mut has_failed = false;
        for (name, webhook) in self.webhooks().into_iter().filter(|webhook| self.is_owed(&raised, webhook)) {
            match self.post(&webhook, &payload).await {
                Ok(()) => drop(self.sent_directly.lock().insert((raised.alert.id, name))),
                Err(_) => has_failed = true,
            }
        }
        if has_failed {
            sleep(SLOWEST_RETRY).await;
        }
    }

    /// Posts one webhook's alerts for as long as the config lists it.
    async fn serve(self: Arc<Self>, name: String, stop: CancellationToken) {
        let (mut errors, mut retry) =
            (ErrorLogLimiter::new("can't deliver an alert; it will be tried again"), FIRST_RETRY);
        while let Some((number, (_, webhook))) = (1..).zip(self.webhooks()).find(|(_, (listed, _))| *listed == name) {
            let delivered = self.deliver_next(&name, &webhook).await.with_context(|| format!("webhook {number}"));
            let pause;
            (pause, retry) = match delivered {
                Ok(true) => (Duration::ZERO, FIRST_RETRY),
                Ok(false) => (TICK, retry),
                Err(_) => (retry, SLOWEST_RETRY.min(retry * 2)),
            };
            errors.note(delivered.map(drop));
            if stop.run_until_cancelled(sleep(pause)).await.is_none() {
                return;
            }
        }
    }

    /// Whether there was one to deliver.
    async fn deliver_next(&self, name: &str, webhook: &Webhook) -> anyhow::Result<bool> {
        let Some(payload) = outbox::lease(&self.db, name, self.alerts.clock.now()).await? else { return Ok(false) };
        let posted = self.post(webhook, &payload).await;
        outbox::end_lease(&self.db, name, &payload.id, posted.is_ok()).await?;
        posted.map(|()| true)
    }

    async fn post(&self, webhook: &Webhook, payload: &Payload) -> anyhow::Result<()> {
        let posted = webhook::post(&self.client, webhook, payload, self.alerts.clock.now()).await;
        posted.inspect_err(|_| _ = self.metrics.failed_alert_deliveries.inc())
    }
}
