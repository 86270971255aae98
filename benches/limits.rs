//! What deciding, holding and settling one call costs under one limit and under six: `cargo bench --bench limits`.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use spendgate::accounts::Accounts;
use spendgate::config::{LiveSettings, SecretHash, Settings};
use spendgate::db::Db;
use spendgate::dialect::Request;
use spendgate::events::Charge;
use spendgate::facts::Route;
use spendgate::meter::{
    AdmissionRequest, CallDraft, CallerLabels, Identity, Meter, PendingAdmission, Progress, TranslationCheck,
};
use spendgate::telemetry::Clock;
use spendgate::types::Money;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

const CONFIG: &str = "
data_dir: data
cost_log: off
providers: { openai: { api_key: unused } }
keys: [{ name: web, secret: sg-0123456789abcdef }]";
const ONE: &str = "
default_plan: pro
plans: { pro: { budgets: { monthly: { limit: $1000000, resets: 'monthly:1' } } } }";
const SIX: &str = "
default_plan: pro
global: { budgets: { backstop: { limit: $1000000, resets: daily } } }
plans:
  pro:
    budgets:
      monthly: { limit: $1000000, resets: 'monthly:1', degrade: [{ at: 90%, max_tokens: 500 }] }
      pool: { limit: $1000000, per: org, resets: billing }
    governors:
      rate: { rate: 100M requests/s }
      tokens: { rate: 100000M tokens/s }
    concurrency: { workers: { limit: 4, per: org } }";
const BODY: &str = r#"{"model":"gpt-6-luna","max_tokens":300,"messages":[{"role":"user","content":"Hello"}]}"#;
/// Rows go to SQL between batches, outside the timing.
const CALLS_PER_BATCH: u64 = 5000;

async fn time_calls(policy: &str, calls: u64) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    let (settings, clock) = (Settings::from_text(CONFIG, policy, folder.path()).unwrap(), Clock::system());
    let db = Db::open(&settings.config).await.unwrap();
    let accounts = Accounts::open(db.clone(), clock.clone()).await.unwrap();
    let meter = Meter::open(db, accounts, &settings.config, clock, &Handle::current()).await.unwrap();
    let named = CallerLabels { user: Some("ada".into()), org: Some("acme".into()), ..CallerLabels::default() };
    let live = LiveSettings::new(settings);
    let settings = live.current();
    let (key, credential) =
        spendgate::meter::authenticate(&meter.identifier.accounts, SecretHash::of(b"sg-0123456789abcdef"), &settings)
            .await
            .unwrap()
            .unwrap();
    let caller = meter.identifier.identify(&settings.policy, key, &named, &"".into()).await.unwrap();
    let task = settings.policy.tasks["default"].clone();
    let request = Request::read(Route::Chat, BODY.into()).unwrap();
    let asked = AdmissionRequest {
        identity: &Identity { caller: caller.clone(), task, credential, named, settings: settings.clone() },
        live: &live,
        request: &request,
        model: &settings.config.catalogue.get("gpt-6-luna").unwrap(),
        fallback: None,
        admitted_as: &[],
        deployment_of: &|model| Some(model.clone()),
        translation: &TranslationCheck::default(),
        may_be_too_large: false,
        degrade_off: false,
        hangup: &CancellationToken::new(),
        line: None,
    };
    let mut taken = Duration::ZERO;
    // The first call loads the counters, and isn't timed.
    for call in 0..=calls {
        let start = Instant::now();
        let mut draft = CallDraft::default();
        let who = &mut draft.call_mut().who;
        (who.user, who.org) = (caller.user.clone(), caller.org.clone());
        let progress = PendingAdmission::new(&meter, asked).advance(request.facts(), &[], &mut draft).await.unwrap();
        let Progress::Admitted(hold, _) = progress else { panic!("the call needed a count") };
        hold.settle(draft.to_settlement(Charge { cost: Money::from_nanodollars(1), ..Charge::default() })).await;
        taken += start.elapsed() * u32::from(call > 0);
        if call % CALLS_PER_BATCH == 0 {
            meter.flush().await.unwrap();
        }
    }
    taken
}

fn limits(criterion: &mut Criterion) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    for (name, policy) in [("one limit", ONE), ("six limits", SIX)] {
        criterion
            .bench_function(name, |bencher| bencher.iter_custom(|calls| runtime.block_on(time_calls(policy, calls))));
    }
}

criterion_group!(name = benches; config = Criterion::default().sample_size(20); targets = limits);
criterion_main!(benches);
