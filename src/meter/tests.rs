//! The whole engine beside a naive model, which keeps a list of rows and adds them up afresh for every question.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use tempfile::TempDir;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::*;
use crate::accounts::{self, Accounts, Customer, CustomerKind, NewGrant};
use crate::config::{LiveSettings, SecretHash, Settings};
use crate::db::Db;
use crate::dialect::Request;
use crate::events::Charge;
use crate::facts::Route;
use crate::telemetry::Clock;
use crate::types::{Money, Name, Subject, Time, Unit};

const CONFIG: &str = "
data_dir: data
cost_log: off
keys: [{ name: web, secret: sg-0123456789abcdef }]
providers: { local: { kind: openai, base_url: 'http://127.0.0.1:9/v1' } }
models: { flat: { provider: local, input: $0, output: $10000, max_output_tokens: 1000, min_output_tokens: 1000 } }";
/// A token of `flat` costs a cent, so every amount here is in cents or in whole credits.
const POLICY: &str = "
default_plan: free
tasks: { default: { max_wait: 0s } }
credits: { pages: {} }
plans:
  free: { budgets: { calls: { limit: $0.30, resets: daily }, pages: { counts: pages, limit: 30, resets: daily } } }
  pro: { budgets: { calls: { limit: $0.90, resets: 'weekly:thu' }, pages: { counts: pages, limit: 90, resets: 'weekly:thu' } } }
  prepaid: { budgets: { calls: { limit: $0 }, pages: { counts: pages, limit: 0 } } }";
/// Each with its limit, and the length of its period in days from 1970, which began on a Thursday.
const PLANS: [(&str, i64, i64); 3] = [("free", 30, 1), ("pro", 90, 7), ("prepaid", 0, 1_000_000)];
const BUDGETS: [(&str, Unit, i64); 2] = [("calls", Unit::Usd, 10_000_000), ("pages", Unit::Credits, 1_000_000)];
const USERS: [&str; 2] = ["ada", "bob"];
const HOUR_MS: i64 = 3_600_000;

/// One user's side of one budget.
#[derive(Default)]
struct Naive {
    rows: Vec<(i64, i64)>,
    /// Each one's expiry and balance.
    grants: Vec<(i64, i64)>,
}

/// What a spend is judged by, fixed when it is admitted.
#[derive(Clone, Copy)]
struct Terms {
    time: i64,
    plan: usize,
    grants_known: usize,
}

impl Terms {
    fn shares_period_with(self, time: i64) -> bool {
        let period = |time: i64| time / (PLANS[self.plan].2 * Time::DAY_MS);
        period(time) == period(self.time)
    }
}

impl Naive {
    fn left_in_plan(&self, terms: Terms) -> i64 {
        (PLANS[terms.plan].1 - self.used(terms)).max(0)
    }

    fn used(&self, terms: Terms) -> i64 {
        self.rows.iter().filter(|(time, _)| terms.shares_period_with(*time)).map(|(_, amount)| amount).sum()
    }

    fn remaining(&self, terms: Terms) -> i64 {
        let usable = self.grants.iter().filter(|(expiry, _)| terms.time < *expiry);
        self.left_in_plan(terms) + usable.map(|(_, balance)| balance).sum::<i64>()
    }

    fn spend(&mut self, terms: Terms, amount: i64) {
        let mut over = (amount - self.left_in_plan(terms)).max(0);
        let mut usable: Vec<_> = self.grants[..terms.grants_known].iter_mut().filter(|it| terms.time < it.0).collect();
        usable.sort_by_key(|(expiry, _)| *expiry);
        for (_, balance) in usable {
            let drawn = over.min(*balance);
            (over, *balance) = (over - drawn, *balance - drawn);
        }
        self.rows.push((terms.time, amount));
    }
}

struct Hold {
    user: usize,
    terms: Terms,
    cents: i64,
    draft: CallDraft,
    guard: HoldGuard,
}

struct Engine {
    live: LiveSettings,
    settings: Arc<Settings>,
    clock: Clock,
    db: Db,
    accounts: Arc<Accounts>,
    meter: Arc<Meter>,
}

impl Engine {
    async fn open(folder: &TempDir, clock: Clock) -> Self {
        let settings = Settings::from_text(CONFIG, POLICY, folder.path()).unwrap();
        let db = Db::open(&settings.config).await.unwrap();
        let accounts = Accounts::open(db.clone(), clock.clone()).await.unwrap();
        let meter = Meter::open(db.clone(), accounts.clone(), &settings.config, clock.clone(), &Handle::current())
            .await
            .unwrap();
        let live = LiveSettings::new(settings);
        Self { settings: live.current(), live, clock, db, accounts, meter }
    }

    /// Calls in flight are charged their holds, as after a crash.
    async fn restart(self, folder: &TempDir) -> Self {
        self.meter.close().await.unwrap();
        self.db.close().await;
        Self::open(folder, self.clock).await
    }

    async fn identity(&self, user: &str) -> (Identity, CallDraft) {
        let (named, settings) =
            (CallerLabels { user: Some(user.into()), ..CallerLabels::default() }, self.settings.clone());
        let (key, credential) =
            super::authenticate(&self.meter.identifier.accounts, SecretHash::of(b"sg-0123456789abcdef"), &settings)
                .await
                .unwrap()
                .unwrap();
        let caller = self.meter.identifier.identify(&settings.policy, key, &named, &"".into()).await.unwrap();
        let identity = Identity { caller, task: settings.policy.tasks["default"].clone(), credential, named, settings };
        let mut draft = CallDraft::default();
        draft.call_mut().who.user = Some(user.into());
        (identity, draft)
    }

    async fn hold(&self, user: &str, cents: i64) -> Option<(CallDraft, HoldGuard)> {
        let body = format!(r#"{{"model":"flat","messages":[],"max_tokens":{cents}}}"#);
        let (request, (identity, mut draft)) =
            (Request::read(Route::Chat, body.into()).unwrap(), self.identity(user).await);
        let asked = AdmissionRequest {
            identity: &identity,
            live: &self.live,
            request: &request,
            model: &self.settings.config.catalogue.get("flat").unwrap(),
            fallback: None,
            admitted_as: &[],
            deployment_of: &|model| Some(model.clone()),
            translation: &TranslationCheck::default(),
            may_be_too_large: false,
            degrade_off: false,
            hangup: &CancellationToken::new(),
            line: None,
        };
        match PendingAdmission::new(&self.meter, asked).advance(request.facts(), &[], &mut draft).await {
            Ok(Progress::Admitted(guard, _)) => Some((draft, guard)),
            Ok(Progress::Needs(question)) => panic!("{question:?}"),
            Err(Denial::Refused(_)) => None,
            Err(other) => panic!("{other:?}"),
        }
    }

    async fn spend_pages(&self, user: &str, pages: i64) -> bool {
        let (identity, mut draft) = self.identity(user).await;
        let (credit, amount, hangup) = (&Name::from("pages"), pages * BUDGETS[1].2, &CancellationToken::new());
        let asked = CreditRequest { identity: &identity, live: &self.live, credit, amount, hangup };
        spend_credit(&self.meter, &asked, None, &mut draft).await.unwrap().is_ok()
    }

    async fn grant(&self, user: &str, budget: usize, amount: i64, expires_at: Option<Time>) {
        let (name, unit, parts) = BUDGETS[budget];
        let amount = unit.to_decimal(amount * parts).to_string().as_str().into();
        let grant = NewGrant { budget: name.into(), amount, expires_at };
        accounts::add_grant(&self.accounts, "test", &self.settings.policy, &customer(user), grant, None).await.unwrap();
    }

    /// What is used, held and remaining.
    async fn figures(&self, user: &str, budget: usize) -> [i64; 3] {
        let allowance = self.meter.allowances.of_customer(&self.settings, &Subject::User(user.into())).await.unwrap();
        let (name, unit, parts) = BUDGETS[budget];
        let left = &allowance.budgets[name];
        [left.used, left.held, left.remaining].map(|amount| unit.to_parts(amount) / parts)
    }
}

fn customer(user: &str) -> Customer {
    Customer::new(CustomerKind::User, user).unwrap()
}

fn start() -> Clock {
    Clock::manual(Time::from_unix_ms(1_800_000_000_000))
}

async fn play(seed: u64) {
    let (mut rng, folder, clock) = (Rng::with_seed(seed), TempDir::new().unwrap(), start());
    let mut engine = Engine::open(&folder, clock.clone()).await;
    let (mut books, mut plans, mut holds) = (<[[Naive; 2]; 2]>::default(), [0; 2], Vec::<Hold>::new());
    for step in 0..150 {
        let (user, budget, amount, now) = (rng.usize(..2), rng.usize(..2), rng.i64(1..25), clock.now().unix_ms());
        let (name, place) = (USERS[user], format!("seed {seed}, step {step}"));
        let terms = |naive: &Naive, plan| Terms { time: now, plan, grants_known: naive.grants.len() };
        let held = |holds: &[Hold], user, terms: Terms| -> i64 {
            let own = holds.iter().filter(|hold| hold.user == user && terms.shares_period_with(hold.terms.time));
            own.map(|hold| hold.cents).sum()
        };
        // A grant outlives periods and plans, so the engine also keeps room in it for calls admitted under others.
        let is_exact =
            |holds: &[Hold], naive: &Naive| naive.grants.is_empty() || holds.iter().all(|it| it.user != user);
        match rng.u32(..20) {
            0..4 => {
                let (naive, terms) = (&books[user][0], terms(&books[user][0], plans[user]));
                let fits = amount <= naive.remaining(terms) - held(&holds, user, terms);
                let admitted = engine.hold(name, amount).await;
                assert!(admitted.is_some() == fits || (fits && !is_exact(&holds, naive)), "{place}");
                holds.extend(admitted.map(|(draft, guard)| Hold { user, terms, cents: amount, draft, guard }));
            }
            4..9 if !holds.is_empty() => {
                let Hold { user, terms, cents, draft, guard } = holds.swap_remove(rng.usize(..holds.len()));
                let cents = rng.i64(0..=cents);
                let cost = Money::from_nanodollars(cents * BUDGETS[0].2);
                guard.settle(draft.to_settlement(Charge { cost, ..Charge::default() })).await;
                books[user][0].spend(terms, cents);
            }
            4..13 => {
                let terms = terms(&books[user][1], plans[user]);
                let fits = amount <= books[user][1].remaining(terms);
                assert_eq!(engine.spend_pages(name, amount).await, fits, "{place}");
                if fits {
                    books[user][1].spend(terms, amount);
                }
            }
            13..15 => {
                let expiry = rng.bool().then(|| now + rng.i64(1..100) * HOUR_MS + step);
                engine.grant(name, budget, amount, expiry.map(Time::from_unix_ms)).await;
                books[user][budget].grants.push((expiry.unwrap_or(i64::MAX), amount));
            }
            15 => {
                plans[user] = rng.usize(..PLANS.len());
                let patch = serde_json::from_str(&format!(r#"{{"plan":"{}"}}"#, PLANS[plans[user]].0)).unwrap();
                accounts::update_customer(&engine.accounts, "test", &engine.settings.policy, &customer(name), patch)
                    .await
                    .unwrap();
            }
            16..18 => {
                clock.set(Time::from_unix_ms(now + rng.i64(-10..60) * HOUR_MS));
                (0..64).for_each(|_| engine.meter.sweep());
            }
            18 => engine.meter.flush().await.unwrap(),
            // What an interrupted call draws on grants has a test of its own.
            _ if holds.iter().any(|hold| hold.terms.grants_known > 0) => {}
            _ => {
                engine = engine.restart(&folder).await;
                holds.drain(..).for_each(|hold| books[hold.user][0].spend(hold.terms, hold.cents));
            }
        }
        for (budget, naive) in books[user].iter().enumerate() {
            let terms = Terms { time: clock.now().unix_ms(), ..terms(naive, plans[user]) };
            let [used, holding, remaining] = engine.figures(name, budget).await;
            assert_eq!((used, remaining), (naive.used(terms), naive.remaining(terms)), "{place}");
            let expected = if budget == 0 { held(&holds, user, terms) } else { 0 };
            assert!(holding == expected || (holding > expected && !is_exact(&holds, naive)), "{place}");
        }
    }
}

#[tokio::test]
async fn the_engine_agrees_with_a_naive_model() {
    for seed in 0..8 {
        play(seed).await;
    }
}

#[tokio::test]
async fn calls_that_a_crash_interrupts_use_up_the_grants_that_they_held() {
    let folder = TempDir::new().unwrap();
    let engine = Engine::open(&folder, start()).await;
    engine.grant("ada", 0, 10, Some(engine.clock.now() + Duration::from_secs(60))).await;
    engine.grant("ada", 0, 15, None).await;
    let in_plan = engine.hold("ada", 25).await.unwrap();
    let (draft, ended) = engine.hold("ada", 15).await.unwrap();
    let in_second_grant = engine.hold("ada", 15).await.unwrap();
    ended.settle(draft.to_settlement(Charge::nothing())).await;
    let in_its_place = engine.hold("ada", 15).await.unwrap();

    let engine = engine.restart(&folder).await;
    assert_eq!(engine.figures("ada", 0).await, [55, 0, 0]);
    drop((in_plan, in_second_grant, in_its_place));
}

#[tokio::test]
async fn a_hold_that_is_dropped_is_charged_its_hold() {
    let folder = TempDir::new().unwrap();
    let engine = Engine::open(&folder, start()).await;
    drop(engine.hold("ada", 7).await);
    tokio::task::yield_now().await;
    assert_eq!(engine.figures("ada", 0).await, [7, 0, 23]);
}
