//! Background work in bulk: a flood of calls against a provider's rate limit, and the cost of calls that only wait.
//!
//! Run with `cargo bench --bench background`. It needs Linux, for CPU time, and `ulimit -n` above 11,000.
//! The callers, the gateway and the provider share this process, so the CPU figures cover all three.

use std::fs;
use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use spendgate::cli::Running;
use spendgate::config::Settings;
use spendgate::simulator::{Gate, Reply, Setup, Simulator, Tariff, loopback_client};
use spendgate::telemetry::Clock;
use tempfile::TempDir;
use tokio::task::JoinSet;

const BATCH_CALLS: usize = 1000;
const PROVIDER_CALLS_PER_SECOND: u32 = 50;
const WAITING_CALLS: usize = 5000;
/// One subject's queue is bounded, so the waiting calls belong to several users.
const WAITING_USERS: usize = 10;
const WATCH: Duration = Duration::from_secs(5);
const QUEUEING_DEADLINE: Duration = Duration::from_secs(60);
/// Linux reports CPU time in hundredths of a second on every architecture in use.
const CPU_TICK: Duration = Duration::from_millis(10);

const KEY: &str = "sg-bench-key-0123456789";
const MODEL: &str = "gpt-6-luna";
const POLICY: &str = "
default_plan: jobs
tasks:
  batch: { background: true, max_wait: 5min }
  queued: { background: true, max_wait: 5min }
plans:
  jobs:
    budgets: { monthly: { limit: $1000, resets: 'monthly:1' } }
    concurrency: { workers: { limit: 1, tasks: [queued] } }
";

struct Bench {
    provider: Simulator,
    gateway: Running,
    client: reqwest::Client,
    calls: JoinSet<bool>,
    _folder: TempDir,
}

impl Bench {
    async fn start(calls_per_second: Option<NonZeroU32>) -> Result<Self> {
        let setup = Setup { calls_per_second, ..Setup::selling([(MODEL, Tariff::cents(10, 50))]) };
        let (provider, folder) = (Simulator::start(setup).await?, TempDir::new()?);
        let config = json!({
            "listen": "127.0.0.1:0",
            "admin": { "listen": "127.0.0.1:0" },
            "data_dir": "data",
            "keys": [{ "name": "bench", "secret": KEY }],
            "providers": { "openai": { "kind": "openai", "base_url": provider.base_url(), "api_key": "simulated" } },
        });
        let settings = Settings::from_text(&config.to_string(), POLICY, folder.path())?;
        let gateway = Running::start(settings, Clock::system()).await?;
        Ok(Self { provider, gateway, client: loopback_client()?, calls: JoinSet::new(), _folder: folder })
    }

    fn send(&mut self, task: &str, user: usize) {
        let messages = json!([{ "role": "user", "content": format!("Summarize document {}.", self.calls.len()) }]);
        let body =
            json!({ "model": MODEL, "messages": messages, "max_completion_tokens": 20, "user": user.to_string() });
        let request = self.client.post(format!("http://{}/v1/chat/completions", self.gateway.address));
        let request = request.bearer_auth(KEY).header("x-spendgate-task", task).body(body.to_string());
        self.calls.spawn(async { request.send().await.is_ok_and(|reply| reply.status().is_success()) });
    }

    /// Waits for every call sent so far, and counts those that weren't served.
    async fn failures(&mut self) -> usize {
        std::mem::take(&mut self.calls).join_all().await.into_iter().filter(|was_served| !was_served).count()
    }
}

async fn batch_against_a_rate_limit() -> Result<()> {
    let mut bench = Bench::start(NonZeroU32::new(PROVIDER_CALLS_PER_SECOND)).await?;
    let began = Instant::now();
    (0..BATCH_CALLS).for_each(|_| bench.send("batch", 0));
    let failures = bench.failures().await;
    let seconds = began.elapsed().as_secs_f64();

    // The provider takes its first second's calls at once.
    let ideal_seconds = BATCH_CALLS as f64 / f64::from(PROVIDER_CALLS_PER_SECOND) - 1.0;
    let extra_attempts = bench.provider.call_count().saturating_sub(BATCH_CALLS);
    println!("{BATCH_CALLS} background calls at once, to a provider that allows {PROVIDER_CALLS_PER_SECOND} a second");
    println!("  time            {seconds:.1} s, {:.2} times the ideal {ideal_seconds} s", seconds / ideal_seconds);
    println!("  failed          {failures}");
    println!("  extra attempts  {extra_attempts}, {:.1}%", 100.0 * extra_attempts as f64 / BATCH_CALLS as f64);
    bench.gateway.stop().await
}

async fn cpu_while_calls_wait() -> Result<()> {
    let (mut bench, gate) = (Bench::start(None).await?, Gate::default());
    bench.provider.always(Reply::default().behind(&gate));
    (0..WAITING_USERS).for_each(|user| bench.send("queued", user));
    let slots_taken = tokio::time::timeout(QUEUEING_DEADLINE, bench.provider.received(WAITING_USERS));
    slots_taken.await.context("the first calls never reached the provider")?;
    let idle = cpu_over(WATCH).await?;

    (0..WAITING_CALLS).for_each(|call| bench.send("queued", call % WAITING_USERS));
    let deadline = Instant::now() + QUEUEING_DEADLINE;
    while bench.gateway.meter.levels().waiting_calls < WAITING_CALLS {
        ensure!(Instant::now() < deadline, "not every call was queued; is `ulimit -n` high enough?");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    let waiting = cpu_over(WATCH).await?;

    let began = Instant::now();
    gate.open();
    let failures = bench.failures().await;
    println!("{WAITING_CALLS} calls waiting for a concurrency slot");
    println!("  CPU in {WATCH:?}       {waiting:?}, against {idle:?} with none waiting (in steps of {CPU_TICK:?})");
    println!("  then served in  {:.1?}, with {failures} failed", began.elapsed());
    bench.gateway.stop().await
}

async fn cpu_over(span: Duration) -> Result<Duration> {
    let before = cpu_time()?;
    tokio::time::sleep(span).await;
    Ok(cpu_time()? - before)
}

/// User and system time are the 12th and 13th fields after the command's name.
fn cpu_time() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat").context("CPU time is read from Linux's /proc")?;
    let (_, fields) = stat.rsplit_once(')').context("/proc/self/stat has no command name")?;
    let ticks = fields.split_whitespace().skip(11).take(2).map(str::parse::<u32>).sum::<Result<u32, _>>()?;
    Ok(CPU_TICK * ticks)
}

#[tokio::main]
async fn main() -> Result<()> {
    batch_against_a_rate_limit().await?;
    cpu_while_calls_wait().await
}
