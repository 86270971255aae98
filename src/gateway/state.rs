//! What all requests share.

use std::sync::Arc;

use secrecy::ExposeSecret;
use tokio::runtime::Handle;

use super::detach::Tasks;
use super::fingerprints::Fingerprints;
use super::{body, sent_prompt, stored_sizes};
use crate::batches::Batches;
use crate::config::LiveSettings;
use crate::meter::Meter;
use crate::provider::Providers;
use crate::shares::{Pool, Rates, RefusalPacer, TextWork, Turns};
use crate::telemetry::Clock;
use crate::tokens::Verifier;
use crate::traces::TraceExporter;

/// At once. All callers together get three times as many, which leaves some database connections for other work.
const OWNER_LOOKUPS_FOR_A_USER: usize = 2;

/// Each user's rates for what costs no money.
#[derive(Default)]
pub(super) struct FreeRates {
    pub(super) counts: Rates,
    pub(super) lookups: Rates,
    pub(super) claims: Rates,
    pub(super) claims_by_key: Rates,
    /// Counts that the gateway asked for, of calls that were then refused.
    pub(super) wasted_counts: Rates,
}

pub struct Gateway {
    pub settings: Arc<LiveSettings>,
    pub meter: Arc<Meter>,
    pub clock: Clock,
    pub providers: Providers,
    pub batches: Arc<Batches>,
    pub(super) tokens: Verifier,
    /// The memory of the files that are being uploaded.
    pub(super) batch_uploads: Pool,
    /// The runtime for work that must not delay calls.
    pub(super) background: Handle,
    pub(super) text_work: Arc<TextWork>,
    pub(super) fingerprints: Arc<Fingerprints>,
    pub(super) bodies: body::Uploads,
    pub(super) sent_prompts: sent_prompt::SentPrompts,
    pub(super) rates: FreeRates,
    pub(super) refusals: RefusalPacer,
    pub(super) owner_lookups: Turns,
    pub(super) stored_sizes: stored_sizes::Sizes,
    pub(super) tasks: Tasks,
    pub(super) traces: TraceExporter,
}

impl Gateway {
    /// Call it on the runtime that is for background work.
    pub fn new(settings: Arc<LiveSettings>, meter: Arc<Meter>, clock: Clock) -> anyhow::Result<Arc<Self>> {
        let fingerprints = match &meter.fleet_secret {
            Some(secret) => Fingerprints::keyed(secret.expose_secret().as_bytes()),
            None => Fingerprints::new()?,
        };
        Ok(Arc::new(Self {
            traces: TraceExporter::new(settings.clone()),
            batches: Batches::new(meter.ledger.db.clone(), clock.clone()),
            tokens: Verifier::new(clock.clone()),
            batch_uploads: <_>::default(),
            background: Handle::current(),
            settings,
            meter,
            clock,
            providers: Providers::new()?,
            text_work: <_>::default(),
            fingerprints: Arc::new(fingerprints),
            bodies: <_>::default(),
            sent_prompts: <_>::default(),
            rates: <_>::default(),
            refusals: <_>::default(),
            owner_lookups: Turns::new(OWNER_LOOKUPS_FOR_A_USER),
            stored_sizes: <_>::default(),
            tasks: <_>::default(),
        }))
    }

    /// Starts and stops refreshing clouds' credentials and issuers' keys, as they come and go in the config. Call it
    /// twice a second.
    pub fn keep_logins_fresh(&self) {
        let config = &self.settings.current().config;
        self.providers.keep_logins_fresh(config);
        self.tokens.keep_keys_fresh(config);
    }

    /// Answers the calls that no provider is working on, so that they end free of charge.
    pub fn end_waits(&self) {
        self.meter.end_waits();
        self.providers.end_waits();
    }

    /// Ends the calls that providers are still working on. Each is told so, and is charged for what was seen of it.
    pub fn cut_calls(&self) {
        self.providers.cut_calls();
    }

    /// Resolves once every call whose caller has left is settled.
    pub async fn calls_finished(&self) {
        self.tasks.finished().await;
    }

    /// Sends the spans that are still queued. Call it once no call is left.
    pub async fn shut_down_traces(&self) {
        self.traces.shut_down().await;
    }
}
