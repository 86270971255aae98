//! What one hostile user adds to the calls of another, who shares an app key with them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use base64::Engine;
use bytes::Bytes;
use futures_util::future::join_all;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_util::sync::CancellationToken;

use crate::proxies::Proxy;
use crate::traffic::{Answer, Connection, KEY, MODEL, Question, SENTENCE, provide};

const MORE_POLICY: &str = "  poor: { budgets: { monthly: { limit: $0.50, resets: 'monthly:1' } } }
  slow: { governors: { rate: { rate: 1 requests/min } } }
tasks: { job: { background: true, max_wait: 5min } }
";
const CHAT: &str = "/v1/chat/completions";
const COUNT: &str = "/v1/messages/count_tokens";
const CALLS: u32 = 1000;
const GAP: Duration = Duration::from_millis(5);
/// For the hostile user's connections, which are made all at once.
const HEAD_START: Duration = Duration::from_millis(200);

/// What the hostile user does on each of so many connections, again and again.
struct Abuse {
    name: &'static str,
    connections: usize,
    path: &'static str,
    user: &'static str,
    plan: &'static str,
    task: &'static str,
    /// Of the request with this number. With none, it begins an upload and never ends it.
    body: Option<Arc<dyn Fn(usize) -> Bytes + Send + Sync>>,
    /// Whether the other user's call is a count of 70 KB, and not a chat of 1 KB.
    is_beside_counts: bool,
}

fn abuses() -> Vec<Abuse> {
    let always = |body: Bytes| Some(Arc::new(move |_| body.clone()) as Arc<dyn Fn(usize) -> Bytes + Send + Sync>);
    let chat = |model: &str, stream: bool, messages: Value| {
        Bytes::from(json!({ "model": model, "max_tokens": 100, "stream": stream, "messages": messages }).to_string())
    };
    let saying = |text: &str| json!([{ "role": "user", "content": text }]);
    let empty_messages = format!(r#"{{"model":"{MODEL}","messages":[{}{{}}]}}"#, "{},".repeat(2_700_000));
    let short_turns = json!(vec![json!({ "role": "user", "content": SENTENCE }); 90_000]);
    let noise = base64::prelude::BASE64_STANDARD.encode(Vec::from_iter((0..6_000_000).map(|_| fastrand::u8(..))));
    let (long, small) = (saying(&"word ".repeat(80_000)), Question::of_size(1000).0);
    let new_ids = move |number: usize| {
        let ids = Vec::from_iter((0..1000).map(|id| format!("file-{number}-{id}")));
        Bytes::from(json!({ "model": MODEL, "max_tokens": 100, "messages": [], "file_ids": ids }).to_string())
    };
    let abuse = |name, connections, plan, body| Abuse {
        name,
        connections,
        path: CHAT,
        user: "mallory",
        plan,
        task: "default",
        body,
        is_beside_counts: false,
    };
    vec![
        abuse("8 MB of empty messages", 4, "pro", always(empty_messages.into())),
        abuse("10 MB of short turns, translated", 4, "poor", always(chat("claude", false, short_turns))),
        abuse("unfinished uploads of 32 MB", 18, "pro", None),
        Abuse {
            task: "job",
            ..abuse("waiting calls of 400 KB", 700, "slow", always(chat(MODEL, false, long.clone())))
        },
        abuse("open streams of 400 KB", 1400, "pro", always(chat("endless", true, long))),
        Abuse {
            is_beside_counts: true,
            ..abuse("8 MB to tokenize", 12, "poor", always(chat("counted", false, saying(&noise))))
        },
        Abuse { user: "blocked", ..abuse("refusals with new tags", 16, "pro", always(small.clone())) },
        Abuse { path: COUNT, ..abuse("counts", 16, "pro", always(small)) },
        abuse("1,000 new stored ids a call", 16, "poor", Some(Arc::new(new_ids))),
    ]
}

pub async fn measure() -> Result<()> {
    println!("One user's 99th percentile over {CALLS} calls, alone and then beside a user who sends:");
    // The hostile user's provider has a thread of its own, or the honest user would wait for it and not for the gateway.
    let apart = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
    let (plain, endless) = (provide(Answer::Plain).await?, apart.spawn(provide(Answer::EndlessStream)).await??);
    for abuse in abuses() {
        let proxy = gateway(plain, endless).await?;
        let (name, is_counting) = (abuse.name, abuse.is_beside_counts);
        let alone = honest_percentile(proxy.address, is_counting).await?;
        let (address, stop) = (proxy.address, CancellationToken::new());
        let hostile = std::thread::spawn({
            let stop = stop.clone();
            move || {
                anyhow::Ok(
                    tokio::runtime::Builder::new_current_thread()
                        .enable_all()
                        .build()?
                        .block_on(abuse.run(address, stop)),
                )
            }
        });
        tokio::time::sleep(HEAD_START).await;
        let beside = honest_percentile(proxy.address, is_counting).await;
        stop.cancel();
        let (beside, statuses) = (beside?, hostile.join().expect("the hostile user doesn't panic")?);
        let (added, peak) = (beside.saturating_sub(alone), proxy.memory("VmHWM")? / 1_000_000);
        println!("  {name:<33} {alone:>8.2?} {beside:>8.2?}: {added:>8.2?} added, {peak:>4} MB at most, {statuses:?}");
    }
    apart.shutdown_background();
    Ok(())
}

async fn gateway(plain: SocketAddr, endless: SocketAddr) -> Result<Proxy> {
    let proxy = Proxy::spendgate_with(plain, MORE_POLICY, |config| {
        for (name, kind, address) in [("endless", "openai", endless), ("claude", "anthropic", plain)] {
            config["providers"][name] =
                json!({ "kind": kind, "base_url": format!("http://{address}/v1"), "api_key": "none" });
            config["models"][name] = config["models"][MODEL].clone();
            config["models"][name]["provider"] = name.into();
        }
        config["models"]["counted"] = config["models"][MODEL].clone();
        config["models"]["counted"]["tokenizer"] = "o200k_base".into();
    });
    let proxy = proxy.await?;
    proxy.run(&["users", "set", "blocked", "--blocked"])?;
    Ok(proxy)
}

/// Each call is timed from when it is sent. Counts take turns between users, to stay under the rate for those.
pub async fn honest_percentile(address: SocketAddr, is_counting: bool) -> Result<Duration> {
    let messages = json!([{ "role": "user", "content": SENTENCE.repeat(1000) }]);
    let (path, body, users) = match is_counting {
        true => (COUNT, json!({ "model": "counted", "messages": messages }).to_string().into(), CALLS),
        false => (CHAT, Question::of_size(1000).0, 1),
    };
    let (mut connection, mut times) = (Connection::open(address).await?, Vec::new());
    for call in 0..CALLS {
        tokio::time::sleep(GAP).await;
        let (user, sent) = (format!("user{}", call % users), Instant::now());
        let response = connection.post(path, &[("x-spendgate-user", &user)], body.clone()).await?;
        ensure!(response.status() == 200, "the honest user got {}", response.status());
        response.collect().await?;
        times.push(sent.elapsed());
    }
    times.sort_unstable();
    Ok(times[times.len() * 99 / 100])
}

impl Abuse {
    /// Gives how often it got each status.
    async fn run(&self, address: SocketAddr, stop: CancellationToken) -> BTreeMap<u16, usize> {
        let statuses = Mutex::default();
        let keep_on = async |_| {
            // A refusal may close the connection.
            while self.on_one_connection(address, &statuses).await.is_err() {}
        };
        stop.run_until_cancelled(join_all((0..self.connections).map(keep_on))).await;
        statuses.into_inner()
    }

    async fn on_one_connection(&self, address: SocketAddr, statuses: &Mutex<BTreeMap<u16, usize>>) -> Result<()> {
        let Some(body) = &self.body else {
            let mut socket = TcpStream::connect(address).await?;
            let caller = format!("x-api-key: {KEY}\r\nx-spendgate-user: {}", self.user);
            let head =
                format!("POST {} HTTP/1.1\r\nhost: x\r\n{caller}\r\ncontent-length: 32000000\r\n\r\n", self.path);
            socket.write_all(head.as_bytes()).await?;
            tokio::io::copy(&mut tokio::io::repeat(b' ').take(31_000_000), &mut socket).await?;
            return std::future::pending().await;
        };
        let mut connection = Connection::open(address).await?;
        loop {
            let number = fastrand::usize(..);
            let tags = format!("n={number}");
            let headers = [
                ("x-spendgate-user", self.user),
                ("x-spendgate-plan", self.plan),
                ("x-spendgate-task", self.task),
                ("x-spendgate-tags", &tags),
            ];
            let response = connection.post(self.path, &headers, body(number)).await?;
            *statuses.lock().entry(response.status().as_u16()).or_default() += 1;
            response.collect().await?;
        }
    }
}
