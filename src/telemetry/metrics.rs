//! Prometheus metrics. Every label's value comes from the config, the policy or this program, and none from a caller.

use std::fmt;
use std::hash::BuildHasher;
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::RwLock;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::metrics::{MetricType, TypedMetric};
use prometheus_client::registry::{Metric, Registry};

use crate::events::{
    Attribution, CallResult, Charge, CreditSpend, Decision, Outcome, Refusal, RiskRelease, Settlement,
};
use crate::types::{AtRisk, Money, Name, Scope, Unit};

const PREFIX: &str = "spendgate";
const BUCKET_SECONDS: [f64; 13] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 600.0];
const TOKEN_TYPES: [&str; 5] = ["input", "cached_input", "cache_write", "output", "reasoning"];
const WHOSE: [&str; 2] = ["caller", "provider"];

type Labels = Vec<(&'static str, String)>;

/// How things stand at the instant of a scrape.
#[derive(Clone, Copy, Debug, Default)]
pub struct Levels {
    pub is_ready: bool,
    pub waiting_calls: usize,
    pub holds: usize,
    pub held: Money,
    pub unwritten_rows: usize,
    pub journal_lag: Duration,
}

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    calls: Family<Labels, Counter>,
    cost: Family<Labels, Dollars>,
    at_risk: Family<Labels, Dollars>,
    released: Family<Labels, Dollars>,
    tokens: Family<Labels, Counter>,
    duration: Family<Labels, Histogram>,
    first_byte: Family<Labels, Histogram>,
    wait: Family<Labels, Histogram>,
    limit_hits: Family<Labels, Counter>,
    degraded: Family<Labels, Counter>,
    capped: Family<Labels, Counter>,
    truncated: Family<Labels, Counter>,
    observed: Family<Labels, Counter>,
    provider_rate_limits: Family<Labels, Counter>,
    provider_failures: Family<Labels, Counter>,
    above_hold: Family<Labels, Counter>,
    batch_lines: Family<Labels, Counter>,
    batches_ended: Family<Labels, Counter>,
    batches: Family<Labels, Gauge>,
    pub batch_lines_left: Gauge,
    pub failed_reloads: Counter,
    pub failed_alert_deliveries: Counter,
    /// By a hash of a call's labels, so that a call makes one look-up and allocates nothing.
    series: RwLock<HashMap<u64, Series>>,
    hasher: foldhash::quality::RandomState,
}

/// What calls with the same labels add to.
#[derive(Debug)]
struct Series {
    /// Each goes up by one for every call.
    counts: Vec<Counter>,
    forwarded: Option<Forwarded>,
}

#[derive(Debug)]
struct Forwarded {
    cost: Dollars,
    at_risk: [Dollars; WHOSE.len()],
    tokens: [Counter; TOKEN_TYPES.len()],
    duration: Histogram,
    first_byte: Histogram,
    wait: Histogram,
    above_hold: Counter,
    capped: Counter,
    truncated: Counter,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        let timings = || Family::<_, Histogram>::new_with_constructor(|| Histogram::new(BUCKET_SECONDS));
        let mut registry = Registry::with_prefix(PREFIX);
        let to = &mut registry;
        Self {
            calls: add(to, "calls", "Calls and spends of credits, refusals included", <_>::default()),
            cost: add(to, "cost_usd", "Dollars charged", <_>::default()),
            at_risk: add(to, "at_risk_usd", "Dollars that may have been billed beyond those charged", <_>::default()),
            released: add(to, "released_usd", "Dollars at risk that were released", <_>::default()),
            tokens: add(to, "tokens", "Tokens charged; input and output include the other types", <_>::default()),
            duration: add(to, "call_duration_seconds", "Time to the end of a forwarded call", timings()),
            first_byte: add(to, "first_byte_seconds", "Time to the start of the provider's reply", timings()),
            wait: add(to, "wait_seconds", "Time queued, of the calls that were", timings()),
            limit_hits: add(to, "limit_hits", "Calls that one of our limits refused", <_>::default()),
            degraded: add(to, "degraded_calls", "Calls that a ladder step changed", <_>::default()),
            capped: add(to, "capped_calls", "Calls whose cap the gateway set or lowered", <_>::default()),
            truncated: add(to, "truncated_calls", "Calls whose answer that cap cut", <_>::default()),
            observed: add(to, "observed_hits", "Calls that a limit in observe mode would have hit", <_>::default()),
            provider_rate_limits: add(to, "provider_rate_limits", "429s from providers", <_>::default()),
            provider_failures: add(to, "provider_failures", "Other attempts that providers failed", <_>::default()),
            above_hold: add(to, "bills_above_hold", "Calls that cost more than was held", <_>::default()),
            batch_lines: add(to, "batch_lines", "Lines of batches that got their result", <_>::default()),
            batches_ended: add(to, "batches_ended", "Batches that ended", <_>::default()),
            batches: add(to, "batches", "Batches that this gateway is working on", <_>::default()),
            batch_lines_left: add(to, "batch_lines_left", "Lines of those that have no result yet", <_>::default()),
            failed_reloads: add(to, "failed_reloads", "Changed policies and configs refused", <_>::default()),
            failed_alert_deliveries: add(to, "failed_alert_deliveries", "Failed posts to webhooks", <_>::default()),
            series: <_>::default(),
            hasher: <_>::default(),
            registry,
        }
    }
}

impl Metrics {
    pub fn count_settlement(&self, Settlement { call, charge, result, .. }: &Settlement) {
        // A line in a slice takes hours, which says nothing of how fast calls are.
        self.count(&call.who, &call.decision, result, charge, !call.is_durable);
    }

    pub fn count_refusal(&self, refusal: &Refusal) {
        self.count(&refusal.who, &refusal.decision, &refusal.result, &Charge::nothing(), true);
    }

    pub fn count_spend(&self, spend: &CreditSpend) {
        let decision = Decision { would_have: spend.would_have.clone(), ..Decision::default() };
        self.count(&spend.who, &decision, &CallResult::default(), &Charge::nothing(), true);
    }

    /// A release is no call.
    pub fn count_release(&self, release: &RiskRelease) {
        let model = model_labels(&release.provider, &release.model, &None);
        add_risk(&by_whose_risk(&self.released, &model), -release.at_risk);
    }

    /// Counts an attempt against the deployment that turned it away. `cause` is `None` for a 429.
    pub fn count_setback(&self, decision: &Decision, cause: Option<&'static str>) {
        let mut labels = deployment_labels(decision);
        labels.extend(cause.map(|cause| ("cause", cause.to_owned())));
        if cause.is_some() { &self.provider_failures } else { &self.provider_rate_limits }.get_or_create(&labels).inc();
    }

    pub fn count_batch_line(&self, result: &'static str) {
        self.batch_lines.get_or_create(&vec![("result", result.to_owned())]).inc();
    }

    pub fn count_ended_batch(&self, status: &'static str) {
        self.batches_ended.get_or_create(&vec![("status", status.to_owned())]).inc();
    }

    /// Sets how many batches are waiting for this kind of thing.
    pub fn set_batches(&self, waiting_for: &'static str, count: usize) {
        self.batches.get_or_create(&vec![("waiting_for", waiting_for.to_owned())]).set(count as i64);
    }

    fn count(&self, who: &Attribution, decision: &Decision, result: &CallResult, charge: &Charge, is_timed: bool) {
        let limit = result.limit.as_deref().unwrap_or(&decision.limit);
        let observed = decision.would_have.as_ref().map(|would| (&would.limit, &would.error_code));
        let verdict =
            (result.outcome, &result.error_code, &limit.name, limit.scope, decision.degraded.is_empty(), observed);
        let deployment = (&decision.provider, listed_model(decision), &decision.deployment);
        let labels = self.hasher.hash_one((&who.plan, &who.task, deployment, verdict));
        if let Some(series) = self.series.read().get(&labels) {
            return series.add(decision, result, charge, is_timed);
        }
        let mut series = self.series.write();
        series
            .entry(labels)
            .or_insert_with(|| self.series_of(who, decision, result))
            .add(decision, result, charge, is_timed);
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self, levels: Levels) -> Result<String, fmt::Error> {
        let mut gauges = Registry::with_prefix(PREFIX);
        for (name, help, value) in [
            ("ready", "1 while calls can be admitted", f64::from(levels.is_ready)),
            ("queue_depth", "Calls that wait for a limit", levels.waiting_calls as f64),
            ("holds", "Calls in flight", levels.holds as f64),
            ("held_usd", "The most that the calls in flight can cost", dollars(levels.held.nanodollars() as f64)),
            ("journal_rows", "Rows that have yet to reach the database", levels.unwritten_rows as f64),
            ("journal_lag_seconds", "How far the database is behind the journal", levels.journal_lag.as_secs_f64()),
        ] {
            gauges.register(name, help, ConstGauge::new(value));
        }
        let mut page = String::new();
        text::encode_registry(&mut page, &self.registry)?;
        text::encode(&mut page, &gauges)?;
        Ok(page)
    }

    fn series_of(&self, who: &Attribution, decision: &Decision, result: &CallResult) -> Series {
        let reading = result.limit.as_deref().unwrap_or(&decision.limit);
        let (plan, task, code) =
            (named("plan", &who.plan), named("task", &who.task), named("code", &result.error_code));
        let outcome = ("outcome", result.outcome.as_str().to_owned());
        let mut counts = vec![self.calls.get_or_create_owned(&vec![plan.clone(), task.clone(), outcome, code.clone()])];
        let limit = named("limit", &reading.name);
        if result.outcome == Outcome::Refused && reading.name.is_some() {
            let scope = ("scope", reading.scope.map_or("", Scope::as_str).to_owned());
            counts.push(self.limit_hits.get_or_create_owned(&vec![limit, plan.clone(), scope, code]));
        } else if !decision.degraded.is_empty() {
            counts.push(self.degraded.get_or_create_owned(&vec![limit, plan.clone()]));
        }
        if let Some(would) = &decision.would_have {
            let labels = vec![("limit", would.limit.to_string()), plan.clone(), named("code", &would.error_code)];
            counts.push(self.observed.get_or_create_owned(&labels));
        }
        let forwarded = decision.model.is_some().then(|| {
            let model = deployment_labels(decision);
            let model_and = |more: &[(&'static str, String)]| [&model, more].concat();
            let work = [plan, task];
            // So that the first release, and the first 429, show as an increase.
            by_whose_risk(&self.released, &model);
            self.provider_rate_limits.get_or_create_owned(&model);
            Forwarded {
                cost: self.cost.get_or_create_owned(&model_and(&work)),
                at_risk: by_whose_risk(&self.at_risk, &model),
                tokens: TOKEN_TYPES.map(|kind| self.tokens.get_or_create_owned(&model_and(&[("type", kind.into())]))),
                duration: self.duration.get_or_create_owned(&model),
                first_byte: self.first_byte.get_or_create_owned(&model),
                wait: self.wait.get_or_create_owned(&work.to_vec()),
                above_hold: self.above_hold.get_or_create_owned(&model),
                capped: self.capped.get_or_create_owned(&model_and(&work)),
                truncated: self.truncated.get_or_create_owned(&model_and(&work)),
            }
        });
        Series { counts, forwarded }
    }
}

impl Series {
    fn add(&self, decision: &Decision, result: &CallResult, charge: &Charge, is_timed: bool) {
        self.counts.iter().for_each(|count| add(count, 1));
        let Some(forwarded) = &self.forwarded else { return };
        add(&forwarded.cost.nanodollars, charge.cost.nanodollars().unsigned_abs());
        let tokens = [
            charge.usage.input_tokens,
            charge.usage.cached_input_tokens,
            charge.usage.cache_write_tokens,
            charge.usage.output_tokens,
            charge.usage.reasoning_tokens,
        ];
        forwarded.tokens.iter().zip(tokens).for_each(|(count, tokens)| add(count, tokens));
        add(&forwarded.above_hold, (charge.cost > decision.hold).into());
        add(&forwarded.capped, decision.cap.is_some().into());
        add(&forwarded.truncated, result.truncated.into());
        add_risk(&forwarded.at_risk, charge.at_risk);
        for (histogram, ms) in [
            (&forwarded.duration, is_timed.then_some(result.duration_ms)),
            (&forwarded.first_byte, result.first_byte_ms),
            (&forwarded.wait, Some(result.wait_ms).filter(|&ms| ms > 0)),
        ] {
            ms.inspect(|&ms| histogram.observe(ms as f64 / 1000.0));
        }
    }
}

fn named(label: &'static str, name: &Option<Name>) -> (&'static str, String) {
    (label, name.as_deref().unwrap_or_default().to_owned())
}

fn listed_model(decision: &Decision) -> &Option<Name> {
    if decision.pattern.is_some() { &decision.pattern } else { &decision.model }
}

fn deployment_labels(decision: &Decision) -> Labels {
    model_labels(&decision.provider, listed_model(decision), &decision.deployment)
}

fn model_labels(provider: &Option<Name>, model: &Option<Name>, deployment: &Option<Name>) -> Labels {
    let deployment = deployment.is_some().then(|| named("deployment", deployment));
    [named("provider", provider), named("model", model)].into_iter().chain(deployment).collect()
}

fn by_whose_risk(family: &Family<Labels, Dollars>, model: &Labels) -> [Dollars; WHOSE.len()] {
    WHOSE.map(|whose| family.get_or_create_owned(&[model.clone(), vec![("whose", whose.into())]].concat()))
}

fn add_risk(series: &[Dollars; WHOSE.len()], AtRisk { caller, provider }: AtRisk) {
    for (dollars, risk) in series.iter().zip([caller, provider]) {
        add(&dollars.nanodollars, risk.usd.nanodollars().try_into().unwrap_or(0));
    }
}

/// Most amounts are zero, and a write would be felt by the other cores.
fn add(counter: &Counter, amount: u64) {
    if amount > 0 {
        counter.inc_by(amount);
    }
}

/// Summed exactly, and made a float only for Prometheus.
#[derive(Clone, Debug, Default)]
struct Dollars {
    nanodollars: Counter,
}

impl TypedMetric for Dollars {
    const TYPE: MetricType = MetricType::Counter;
}

impl EncodeMetric for Dollars {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        encoder.encode_counter::<NoLabelSet, _, u64>(&dollars(self.nanodollars.get() as f64), None)
    }

    fn metric_type(&self) -> MetricType {
        Self::TYPE
    }
}

pub(super) fn dollars(nanodollars: f64) -> f64 {
    nanodollars / Unit::Usd.one() as f64
}
