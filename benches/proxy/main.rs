//! The real binary beside nginx, with budgets, a governor, the journal, the ledger and the cost log on.
//!
//! Run `cargo bench --bench proxy`, or name cases: `cargo bench --bench proxy -- cpu latency streams users neighbours
//! batches`.
//! It needs Linux and `nginx` on the PATH. All traffic stays on loopback.

mod batches;
mod neighbours;
mod proxies;
mod traffic;

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;

use self::proxies::Proxy;
use self::traffic::{Answer, Connection, Question, provide};

const CONNECTIONS: usize = 32;
const ROUNDS: usize = 3;
const ROUND: Duration = Duration::from_secs(3);
const USUAL_USERS: usize = 1000;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    spendgate::gateway::raise_file_limit();
    let named: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let is_wanted = |case: &str| named.is_empty() || named.iter().any(|name| name == case);
    if is_wanted("cpu") {
        println!("CPU a call, the median of {ROUNDS} rounds:");
        cpu("1 KB", Question::of_size(1000), Answer::Plain, USUAL_USERS).await?;
        cpu("1 KB, ten times the users", Question::of_size(1000), Answer::Plain, 10 * USUAL_USERS).await?;
        cpu("10 KB", Question::of_size(10_000), Answer::Plain, USUAL_USERS).await?;
        cpu("100 KB", Question::of_size(100_000), Answer::Plain, USUAL_USERS).await?;
        cpu("1 MB", Question::of_size(1_000_000), Answer::Plain, USUAL_USERS).await?;
        cpu("a stream of 100 events", Question::streamed(), Answer::Stream, USUAL_USERS).await?;
    }
    if is_wanted("latency") {
        latency().await?;
    }
    if is_wanted("streams") {
        open_streams().await?;
    }
    if is_wanted("users") {
        many_users().await?;
    }
    if is_wanted("neighbours") {
        neighbours::measure().await?;
    }
    if is_wanted("batches") {
        batches::measure().await?;
    }
    Ok(())
}

/// Keeps every connection busy until `next_user` runs out, and gives the number of calls.
async fn saturate(proxy: &Proxy, question: &Question, next_user: impl Fn() -> Option<usize>) -> Result<u32> {
    let keep_busy = async |_| {
        let (mut connection, mut calls) = (Connection::open(proxy.address).await?, 0);
        while let Some(user) = next_user() {
            connection.call(question, user).await?;
            calls += 1;
        }
        anyhow::Ok(calls)
    };
    Ok(try_join_all((0..CONNECTIONS).map(keep_busy)).await?.into_iter().sum())
}

/// Counts up from zero.
fn counter() -> impl Fn() -> usize {
    let count = std::cell::Cell::new(0);
    move || count.replace(count.get() + 1)
}

async fn cpu(name: &str, question: Question, answer: Answer, users: usize) -> Result<()> {
    let provider = provide(answer).await?;
    let proxies = [Proxy::nginx(provider, answer).await?, Proxy::spendgate(provider).await?];
    let (mut rounds, next) = (Vec::new(), counter());
    for _ in 0..ROUNDS {
        let mut micros = [0.0; 2];
        for (proxy, micros) in proxies.iter().zip(&mut micros) {
            let (before, end) = (proxy.cpu_time()?, Instant::now() + ROUND);
            let calls = saturate(proxy, &question, || (Instant::now() < end).then(|| next() % users)).await?;
            *micros = (proxy.cpu_time_once_quiet().await? - before).as_secs_f64() * 1e6 / f64::from(calls);
        }
        rounds.push(micros);
    }
    rounds.sort_by(|one, other| (one[1] / one[0]).total_cmp(&(other[1] / other[0])));
    let [nginx, ours] = rounds[ROUNDS / 2];
    println!("  {name:<28} nginx {nginx:>5.0} µs, spendgate {ours:>5.0} µs: {:.2} times", ours / nginx);
    Ok(())
}

/// The proxies take turns, since a shared machine has noisy spells that would otherwise fall on one of them.
async fn latency() -> Result<()> {
    const TURNS: usize = 7;
    let (provider, question) = (provide(Answer::Plain).await?, Question::of_size(1000));
    let mut proxies = [Proxy::nginx(provider, Answer::Plain).await?, Proxy::spendgate(provider).await?]
        .map(|proxy| (proxy, Vec::new()));
    for _ in 0..TURNS {
        for (proxy, turns) in &mut proxies {
            let warm_up = counter();
            saturate(proxy, &question, || Some(warm_up()).filter(|&user| user < USUAL_USERS)).await?;
            turns.push(sorted_call_times(proxy, &question).await?);
        }
    }
    println!("Latency at 1,000 calls a second, the median of {TURNS} turns:");
    for (proxy, turns) in proxies {
        let [median, p99] = [50, 99].map(|rank| {
            let mut of_turns: Vec<_> = turns.iter().map(|times| times[times.len() * rank / 100]).collect();
            of_turns.sort_unstable();
            of_turns[TURNS / 2]
        });
        println!("  {:<10} median {median:.2?}, 99th percentile {p99:.2?}", proxy.name);
    }
    Ok(())
}

/// Of five seconds at 1,000 calls a second, once the ledger has caught up with earlier calls.
async fn sorted_call_times(proxy: &Proxy, question: &Question) -> Result<Vec<Duration>> {
    const CALLERS: u32 = 20;
    const CALLS_EACH: u32 = 250;
    const GAP: Duration = Duration::from_millis(1);
    let (next, start) = (counter(), tokio::time::Instant::now() + Duration::from_secs(2));
    let keep_time = async |caller| {
        let (mut connection, mut times) = (Connection::open(proxy.address).await?, Vec::new());
        for turn in 0..CALLS_EACH {
            tokio::time::sleep_until(start + GAP * (turn * CALLERS + caller)).await;
            let sent = Instant::now();
            connection.call(question, next() % USUAL_USERS).await?;
            times.push(sent.elapsed());
        }
        anyhow::Ok(times)
    };
    let mut times = try_join_all((0..CALLERS).map(keep_time)).await?.concat();
    times.sort_unstable();
    Ok(times)
}

async fn open_streams() -> Result<()> {
    const AT_ONCE: usize = 100;
    // A stream takes two file handles in each process, and each process needs a few more.
    let handles = usize::try_from(rlimit::Resource::NOFILE.get_soft()?)?;
    let streams = (handles.saturating_sub(100) / 2 / AT_ONCE * AT_ONCE).min(10_000);
    ensure!(streams > 0, "the limit on open files, {handles}, is too low");
    let proxy = Proxy::spendgate(provide(Answer::EndlessStream).await?).await?;
    let (idle, question, mut open) = (proxy.memory("VmRSS")?, Question::streamed(), Vec::new());
    for first in (0..streams).step_by(AT_ONCE) {
        let begin = async |user| Connection::open(proxy.address).await?.begin(&question, user).await;
        open.extend(try_join_all((first..first + AT_ONCE).map(begin)).await?);
    }
    let each = (proxy.memory("VmRSS")? - idle) / open.len() as u64;
    println!("Memory: {} MB idle, and {} KB for each of {streams} open streams", idle / 1_000_000, each / 1000);
    Ok(())
}

async fn many_users() -> Result<()> {
    const USERS: usize = 500_000;
    const CALLS_PER_STEP: usize = 200_000;
    let (proxy, question) = (Proxy::spendgate(provide(Answer::Plain).await?).await?, Question::of_size(1000));
    println!("Calls from {USERS} users in turn:");
    for done in (0..2 * USERS).step_by(CALLS_PER_STEP) {
        let (next, before) = (counter(), proxy.cpu_time()?);
        let calls =
            saturate(&proxy, &question, || Some(next()).filter(|&n| n < CALLS_PER_STEP).map(|n| (done + n) % USERS))
                .await?;
        let (each, memory) = ((proxy.cpu_time()? - before) / calls, proxy.memory("VmRSS")? / 1_000_000);
        println!("  after {:>7} calls: {memory} MB, and {each:.0?} of CPU a call", done + CALLS_PER_STEP);
    }
    println!("  at most {} MB", proxy.memory("VmHWM")? / 1_000_000);
    Ok(())
}
