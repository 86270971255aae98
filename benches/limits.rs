//! What identifying, deciding, holding and settling one call costs under several policies: `cargo bench --bench limits`.
#![allow(clippy::unwrap_used)]

use std::time::{Duration, Instant};

use criterion::{Criterion, criterion_group, criterion_main};
use spendgate::accounts::{Accounts, Customer, CustomerKind, CustomerPatch, update_customer};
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
/// Each level of org has a budget and a governor.
const POOLS: &str = "
default_plan: pro
plans:
  pro:
    budgets: { pool: { limit: $1000000, per: org, resets: monthly } }
    governors: { rate: { rate: 100M requests/s, per: org } }";
const ROLLOVER: &str = "
default_plan: pro
plans: { pro: { budgets: { monthly: { limit: $1000000, resets: monthly, rollover: 50% } } } }";
const BODY: &str = r#"{"model":"gpt-6-luna","max_tokens":300,"messages":[{"role":"user","content":"Hello"}]}"#;
/// Rows go to SQL between batches, outside the timing.
const CALLS_PER_BATCH: u64 = 5000;

async fn time_calls(policy: &str, levels: usize, calls: u64) -> Duration {
    let folder = tempfile::tempdir().unwrap();
    let (settings, clock) = (Settings::from_text(CONFIG, policy, folder.path()).unwrap(), Clock::system());
    let db = Db::open(&settings.config).await.unwrap();
    let accounts = Accounts::open(db.clone(), clock.clone()).await.unwrap();
    for level in 0..levels {
        let org = Customer::new(CustomerKind::Org, &format!("org{level}")).unwrap();
        let parent = (level + 1 < levels).then(|| format!("org{}", level + 1));
        let patch = CustomerPatch { plan: Some(Some("pro".into())), parent: Some(parent), ..<_>::default() };
        update_customer(&accounts, "bench", &settings.policy, &org, patch).await.unwrap();
    }
    let meter = Meter::open(db, accounts, &settings.config, clock, &Handle::current()).await.unwrap();
    let named = CallerLabels { user: Some("ada".into()), org: Some("org0".into()), ..CallerLabels::default() };
    let live = LiveSettings::new(settings);
    let settings = live.current();
    let (key, credential) =
        spendgate::meter::authenticate(&meter.identifier.accounts, SecretHash::of(b"sg-0123456789abcdef"), &settings)
            .await
            .unwrap()
            .unwrap();
    let identify = async || meter.identifier.identify(&settings.policy, key.clone(), &named, &"".into()).await.unwrap();
    let task = settings.policy.tasks["default"].clone();
    let request = Request::read(Route::Chat, BODY.into()).unwrap();
    let asked = AdmissionRequest {
        identity: &Identity {
            caller: identify().await,
            task,
            credential,
            named: named.clone(),
            settings: settings.clone(),
        },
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
        identify().await.attribute(&mut draft.call_mut().who);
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
    for (name, policy, levels) in [
        ("one limit", ONE, 0),
        ("one limit with a rollover", ROLLOVER, 0),
        ("six limits", SIX, 0),
        ("one level of org", POOLS, 1),
        ("five levels of org", POOLS, 5),
    ] {
        criterion.bench_function(name, |bencher| {
            bencher.iter_custom(|calls| runtime.block_on(time_calls(policy, levels, calls)))
        });
    }
}

criterion_group!(name = benches; config = Criterion::default().sample_size(20); targets = limits);
criterion_main!(benches);
