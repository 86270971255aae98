//! Pools of deployments: the time to choose one, calls while one of two is failing, and pacing by rate-limit headers.
//!
//! Run with `cargo bench --bench pools`. The callers, the gateway and the providers share this process.

use std::hint::black_box;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use spendgate::cli::Running;
use spendgate::config::Settings;
use spendgate::provider::{Providers, Router};
use spendgate::simulator::{Reply, Setup, Simulator, Tariff, loopback_client};
use spendgate::telemetry::Clock;
use tempfile::TempDir;
use tokio::task::JoinSet;

const KEY: &str = "sg-bench-key-0123456789";
const MODEL: &str = "gpt-6-luna";
const POLICY: &str =
    "default_plan: all\nplans: { all: { budgets: { monthly: { limit: $1000, resets: 'monthly:1' } } } }";
const CHOICES: u32 = 1_000_000;
const USERS: u32 = 200;
const PROVIDER_CALLS_PER_SECOND: u32 = 50;

/// One model on providers at these addresses, each with so many keys.
fn settings(addresses: &[String], keys: usize, folder: &Path) -> Result<Settings> {
    let keys: Vec<_> = (0..keys).map(|key| format!("simulated-{key}")).collect();
    let names = || (0..addresses.len()).map(|index| format!("provider{index}"));
    let entries = addresses.iter().map(|address| json!({ "kind": "openai", "base_url": address, "api_key": keys }));
    let config = json!({
        "listen": "127.0.0.1:0",
        "admin": { "listen": "127.0.0.1:0" },
        "keys": [{ "name": "bench", "secret": KEY }],
        "providers": Value::Object(names().zip(entries).collect()),
        "models": { MODEL: { "deployments": Vec::from_iter(names().map(|name| json!({ "provider": name }))) } },
    });
    Ok(Settings::from_text(&config.to_string(), POLICY, folder)?)
}

/// All that one call does to find its target: a deployment before it is admitted, and a key before it is sent.
fn time_choosing() -> Result<()> {
    println!("Choosing a deployment and a key");
    for (deployments, keys) in [(1, 1), (2, 2), (4, 4), (16, 4)] {
        let addresses = vec!["http://127.0.0.1:9/v1".to_owned(); deployments];
        let (config, providers) = (settings(&addresses, keys, Path::new(""))?.config, Providers::new()?);
        let model = config.catalogue.get(MODEL).context("the model is missing")?;
        let (users, began) = (Vec::from_iter((0..USERS).map(|user| format!("user{user}"))), Instant::now());
        for user in users.iter().cycle().take(CHOICES as usize) {
            let mut router = Router::new(user, None, None, None);
            let deployment = providers.choose_deployment(&config, &router, &model, &|_| true);
            black_box(providers.choose_target(&config, &mut router, &deployment).is_ok());
        }
        println!("  {deployments:>2} deployments of {keys} keys  {:?}", began.elapsed() / CHOICES);
    }
    Ok(())
}

/// Sends calls at an even rate, whatever becomes of them. Gives the sorted times of those that were served.
async fn load(providers: &[&Simulator], calls: u32, per_second: u32) -> Result<Vec<Duration>> {
    let (addresses, folder) = (Vec::from_iter(providers.iter().map(|it| it.base_url())), TempDir::new()?);
    let gateway = Running::start(settings(&addresses, 1, folder.path())?, Clock::system()).await?;
    let (client, mut sent, began) = (loopback_client()?, JoinSet::new(), tokio::time::Instant::now());
    for call in 0..calls {
        tokio::time::sleep_until(began + Duration::from_secs(1) * call / per_second).await;
        let messages = json!([{ "role": "user", "content": format!("Summarize document {call}.") }]);
        let body = json!({ "model": MODEL, "messages": messages, "max_completion_tokens": 20, "user": (call % USERS).to_string() });
        let request = client.post(format!("http://{}/v1/chat/completions", gateway.address));
        let (request, began) = (request.bearer_auth(KEY).body(body.to_string()), Instant::now());
        sent.spawn(
            async move { request.send().await.ok().filter(|it| it.status().is_success()).map(|_| began.elapsed()) },
        );
    }
    let mut times: Vec<_> = sent.join_all().await.into_iter().flatten().collect();
    times.sort();
    gateway.stop().await?;
    Ok(times)
}

fn selling() -> Setup {
    Setup::selling([(MODEL, Tariff::cents(10, 50))])
}

async fn one_of_two_failing() -> Result<()> {
    const CALLS: u32 = 3000;
    println!("{CALLS} calls at 300 a second, while one of two deployments answers");
    for (name, reply) in [
        ("normally", Reply::default()),
        ("500", Reply::error(500, "server_error")),
        ("503", Reply::error(503, "server_is_overloaded")),
        ("429", Reply::error(429, "rate_limit_exceeded").header("retry-after", 1)),
        ("401", Reply::error(401, "invalid_api_key")),
        ("by a reset", Reply::reset()),
    ] {
        let (healthy, failing) = (Simulator::start(selling()).await?, Simulator::start(selling()).await?);
        failing.always(reply);
        let times = load(&[&healthy, &failing], CALLS, 300).await?;
        let (failed, p99) = (CALLS as usize - times.len(), times.get(times.len() * 99 / 100).context("all failed")?);
        println!("  {name:<11} {failed} failed, p99 {p99:.1?}, {} attempts there", failing.call_count());
    }
    Ok(())
}

async fn twice_the_limit() -> Result<()> {
    const CALLS: u32 = 1000;
    println!("{CALLS} calls at twice the {PROVIDER_CALLS_PER_SECOND} a second that a provider allows");
    for (name, states_limit) in [("with headers", true), ("without", false)] {
        let setup = Setup { calls_per_second: NonZeroU32::new(PROVIDER_CALLS_PER_SECOND), states_limit, ..selling() };
        let (provider, began) = (Simulator::start(setup).await?, Instant::now());
        let served = load(&[&provider], CALLS, 2 * PROVIDER_CALLS_PER_SECOND).await?.len();
        let (failed, refused, taken) = (CALLS as usize - served, provider.call_count() - served, began.elapsed());
        println!("  {name:<12} {failed} failed, {refused} attempts met a 429, in {taken:.1?}");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    time_choosing()?;
    one_of_two_failing().await?;
    twice_the_limit().await
}
