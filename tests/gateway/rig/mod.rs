//! Starts a gateway and a simulator, and reads what they recorded.

mod batches;
mod browser;
mod client;
mod cloud;
mod fleet;
mod issuer;
mod process;
mod receiver;
mod servers;
mod site;
mod stores;

use std::future::Future;
use std::ops::Deref;
use std::time::Duration;

use serde_json::{Value, json};
use spendgate::cli::Running;
use spendgate::config::Settings;
use spendgate::events::Row;
pub use spendgate::events::{Outcome, UsageSource};
use spendgate::ledger::{Query, Reader};
pub use spendgate::simulator::{Gate, OnClose, Reply};
use spendgate::telemetry::Clock;
use spendgate::types::{Decimal, Money, Time};

pub use self::batches::{BatchOf, chat_line, chat_lines, message_requests, without_batch_api};
pub use self::browser::Browser;
pub use self::client::{Answer, Call, Client, Line, statuses};
pub use self::cloud::{Behaviour, MADE_UP_KEY, MockCloud, Received, SECRET, aws_keys};
pub use self::fleet::{Fleet, Replica, STORES, Store};
pub use self::issuer::{Issuer, Signer, changed};
pub use self::process::{Process, Server, free_address, run, spendgate};
pub use self::receiver::{Post, Receiver};
pub use self::servers::{Postgres, Redis};
pub use self::site::*;
pub use self::stores::fresh_postgres;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(10);
/// A Friday.
const START: &str = "2027-01-15T12:00:00Z";

/// A gateway in this process. It derefs to a client of that gateway.
pub struct Rig {
    pub running: Running,
    pub site: Site,
    pub clock: Clock,
    client: Client,
}

impl Rig {
    pub async fn start(policy: PolicyText) -> Self {
        Self::configured(policy, json!({})).await
    }

    /// `changes` is merged into the usual config.
    pub async fn configured(policy: PolicyText, changes: Value) -> Self {
        Self::on_clock(policy, changes, Clock::manual(time(START))).await
    }

    pub async fn with_anthropic(policy: PolicyText, changes: Value) -> Self {
        Self::with_vendors(&[Site::add_anthropic], policy, changes).await
    }

    pub async fn with_gemini(policy: PolicyText, changes: Value) -> Self {
        Self::with_vendors(&[Site::add_gemini], policy, changes).await
    }

    pub async fn with_vendors(vendors: &[fn(&mut Site)], policy: PolicyText, changes: Value) -> Self {
        let mut site = Site::new(policy, json!({})).await;
        vendors.iter().for_each(|add| add(&mut site));
        site.change_config(changes);
        site.use_store_under_test().await;
        Self::open(site, Clock::manual(time(START))).await
    }

    /// For calls that wait on a governor, which only a moving clock refills.
    pub async fn in_real_time(policy: PolicyText) -> Self {
        Self::on_clock(policy, json!({}), Clock::system()).await
    }

    async fn on_clock(policy: PolicyText, changes: Value, clock: Clock) -> Self {
        let mut site = Site::new(policy, changes).await;
        site.use_store_under_test().await;
        Self::open(site, clock).await
    }

    pub async fn open(site: Site, clock: Clock) -> Self {
        let settings = Settings::load(Some(&site.config_file())).unwrap_or_else(|error| panic!("{error}"));
        let running = Running::start(settings, clock.clone()).await.unwrap();
        Self { client: Client::new(running.address, running.admin_address), running, site, clock }
    }

    pub async fn restart(self) -> Self {
        self.running.stop().await.unwrap();
        Self::open(self.site, self.clock).await
    }

    pub fn provider(&self) -> &spendgate::simulator::Simulator {
        &self.site.provider
    }

    /// The body of the provider's latest call.
    pub fn sent(&self) -> Value {
        self.provider().calls().last().expect("nothing reached the provider").body.clone()
    }

    pub fn sent_caps(&self) -> Vec<Option<u64>> {
        self.provider().calls().iter().map(|call| call.cap()).collect()
    }

    pub fn sent_models(&self) -> Vec<String> {
        self.provider().calls().iter().map(|call| call.model().to_owned()).collect()
    }

    pub async fn provider_has(&self, calls: usize) {
        patiently("calls to reach the provider", self.provider().received(calls)).await;
    }

    pub fn set_time(&self, text: &str) {
        self.clock.set(time(text));
    }

    pub fn pass_seconds(&self, seconds: u64) {
        self.clock.advance(Duration::from_secs(seconds));
    }

    pub fn change_policy(&self, policy: PolicyText) {
        self.site.write_policy(&policy);
        self.running.settings.reload_policy().unwrap();
    }

    /// Merges `changes` into the config, and reloads it.
    pub fn reconfigure(&mut self, changes: Value) {
        self.site.change_config(changes);
        self.running.settings.reload_all().unwrap();
    }

    /// The ledger, once it accounts for exactly this many calls.
    pub async fn rows(&self, calls: u64) -> Vec<Row> {
        let counted = |rows: &[Row]| rows.iter().map(|row| row.count).sum::<u64>();
        eventually("the ledger to hold every call", async || counted(&self.ledger().await) >= calls).await;
        let rows = self.ledger().await;
        assert_eq!(counted(&rows), calls, "{rows:#?}");
        rows
    }

    /// The row of the only call.
    pub async fn row(&self) -> Row {
        self.rows(1).await.remove(0)
    }

    pub async fn ledger(&self) -> Vec<Row> {
        self.running.meter.flush().await.unwrap();
        let (mut reader, mut rows) = (Reader::new(self.running.db.clone(), Query::default()), Vec::new());
        loop {
            let page = reader.next_page().await.unwrap();
            if page.is_empty() {
                return rows;
            }
            rows.extend(page);
        }
    }

    /// The JSON that a command prints, once every row so far is in the ledger.
    pub async fn ask(&self, command: &str) -> Value {
        self.running.meter.flush().await.unwrap();
        let finished = self.site.run(&format!("{} --format json", command.trim()));
        serde_json::from_str(&finished.stdout).unwrap_or_else(|_| panic!("{finished:?}"))
    }

    /// Resolves once exactly this many calls are queued in the gateway.
    pub async fn waiting(&self, calls: usize) {
        eventually("calls to queue", async || self.running.meter.levels().waiting_calls == calls).await;
    }
}

impl Deref for Rig {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

pub async fn patiently<T>(awaited: &str, work: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, work).await.unwrap_or_else(|_| panic!("gave up waiting for {awaited}"))
}

pub async fn eventually(awaited: &str, mut is_so: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !is_so().await {
            tokio::time::sleep(POLL).await;
        }
    };
    patiently(awaited, poll).await;
}

pub fn usd(dollars: &str) -> Money {
    dollars.parse::<Decimal>().unwrap().into()
}

pub fn total(rows: &[Row]) -> Money {
    rows.iter().map(|row| row.cost_usd).sum()
}

/// With all that is at risk.
pub fn most(rows: &[Row]) -> Money {
    rows.iter().map(Row::most_usd).sum()
}

pub fn time(text: &str) -> Time {
    text.parse().unwrap()
}

pub fn time_in(field: &Value) -> Time {
    time(field.as_str().expect("a time"))
}

pub fn between<'a>(text: &'a str, start: &str, end: &str) -> &'a str {
    let rest = text.split_once(start).unwrap_or_else(|| panic!("no {start} in {text}")).1;
    rest.split_once(end).unwrap().0
}

pub fn json_schema() -> Value {
    json!({ "type": "json_schema", "json_schema": { "name": "reply", "schema": { "type": "object" } } })
}

pub fn tools() -> Value {
    json!([{ "type": "function", "function": { "name": "look_up", "parameters": { "type": "object" } } }])
}

/// Gives the ledger a row behind the counters' back.
pub fn record_row(running: &Running, row: Row) {
    running.meter.ledger.stage(row.into(), <_>::default(), false).write().unwrap();
}
