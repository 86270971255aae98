//! Batches: taking a large one in, draining it, pacing it, and what one adds to other calls.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures_util::stream;
use serde_json::{Value, json};
use spendgate::simulator::{Setup, Simulator, Tariff, loopback_client};

use crate::neighbours::honest_percentile;
use crate::proxies::Proxy;
use crate::traffic::{Answer, KEY, MODEL, SENTENCE, provide};

const MORE_POLICY: &str = "  paced: { governors: { rate: { rate: 50 requests/s } } }
  even: { governors: { rate: { rate: 20 requests/s, burst: 1 } } }
  spent: { budgets: { monthly: { limit: $0, resets: 'monthly:1' } } }
";
const MOST_LINES: usize = 50_000;
/// With so many sentences in each, that many lines are 200 MB.
const SENTENCES_IN_A_LARGE_LINE: usize = 53;
const SENTENCES_IN_A_SMALL_LINE: usize = 13;
const WAITING_BATCHES: usize = 100;
const WATCH: Duration = Duration::from_secs(10);
const MAX_TIME: Duration = Duration::from_secs(300);

struct Caller<'a> {
    proxy: &'a Proxy,
    http: reqwest::Client,
    plan: &'static str,
    /// OpenAI's `batches`, or Anthropic's `messages/batches`.
    route: &'static str,
}

pub async fn measure() -> Result<()> {
    let provider = provide(Answer::Plain).await?;
    let start = async || {
        Proxy::spendgate_with(provider, MORE_POLICY, |config| config["providers"]["local"]["batches"] = false.into())
            .await
    };
    for route in ["batches", "messages/batches"] {
        large(&start().await?, route, "as plain calls").await?;
    }
    let vendor = Simulator::start(Setup::selling([(MODEL, Tariff::cents(100, 300))])).await?;
    let at_vendor = |config: &mut Value| config["providers"]["local"]["base_url"] = vendor.base_url().into();
    large(&Proxy::spendgate_with(provider, "", at_vendor).await?, "batches", "in slices").await?;
    held_at_vendor(&Proxy::spendgate_with(provider, "", at_vendor).await?, &vendor).await?;
    beside_calls(&start().await?).await?;
    paced(&start().await?, "paced", 1000, 50, 50).await?;
    paced(&start().await?, "even", 300, 20, 1).await?;
    waiting(&start().await?).await
}

async fn large(proxy: &Proxy, route: &'static str, how: &str) -> Result<()> {
    let caller = Caller::new(proxy, "pro", route)?;
    caller.until_ended(&caller.submit(1, 1).await?).await?;
    let (memory, began) = (proxy.memory("VmRSS")?, Instant::now());
    let id = caller.submit(MOST_LINES, SENTENCES_IN_A_LARGE_LINE).await?;
    caller.until(&id, |batch| batch["status"] != "validating").await?;
    let (accepted, cpu) = (began.elapsed(), proxy.cpu_time()?);
    let path = caller.until_ended(&id).await?;
    let (drained, cpu) = (began.elapsed() - accepted, (proxy.cpu_time()? - cpu) / MOST_LINES as u32);
    let results = caller.send(caller.http.get(caller.url(&path))).await?.bytes().await?;
    ensure!(results.iter().filter(|&&byte| byte == b'\n').count() == MOST_LINES, "some lines have no answer");
    let (rate, added) =
        (MOST_LINES as f64 / drained.as_secs_f64(), proxy.memory("VmHWM")?.saturating_sub(memory) / 1_000_000);
    println!(
        "200 MB to {route}, {how}: accepted in {accepted:.1?}, {rate:.0} lines/s at {cpu:.0?} of CPU each, {added} MB added"
    );
    Ok(())
}

/// A real vendor takes its time, so the gateway has as many holds as it allows.
async fn held_at_vendor(proxy: &Proxy, vendor: &Simulator) -> Result<()> {
    let (caller, memory) = (Caller::new(proxy, "pro", "batches")?, proxy.memory("VmRSS")?);
    vendor.hold_batches();
    let id = caller.submit(MOST_LINES, SENTENCES_IN_A_LARGE_LINE).await?;
    caller.until(&id, |batch| batch["spendgate"]["waiting_for"].is_string()).await?;
    println!(
        "The same while the vendor has all that it may: {} MB added",
        proxy.memory("VmHWM")?.saturating_sub(memory) / 1_000_000
    );
    Ok(())
}

async fn beside_calls(proxy: &Proxy) -> Result<()> {
    let caller = Caller::new(proxy, "pro", "batches")?;
    let alone = honest_percentile(proxy.address, false).await?;
    // Several, so that lines are running for as long as the calls are timed.
    let mut ids = Vec::new();
    for _ in 0..4 {
        ids.push(caller.submit(MOST_LINES, SENTENCES_IN_A_SMALL_LINE).await?);
    }
    let lines_done = async || {
        let mut done = 0;
        for id in &ids {
            let batch = caller.until(id, |batch| batch["status"] != "validating").await?;
            done += batch["request_counts"]["completed"].as_u64().unwrap_or_default();
        }
        anyhow::Ok(done as usize)
    };
    let (before, began) = (lines_done().await?, Instant::now());
    let beside = honest_percentile(proxy.address, false).await?;
    let done = lines_done().await?;
    ensure!(done < ids.len() * MOST_LINES, "the batches ended before the calls did");
    let rate = (done - before) as f64 / began.elapsed().as_secs_f64();
    println!("A call's 99th percentile: {alone:.2?} alone, and {beside:.2?} beside {rate:.0} lines/s of 1 KB");
    Ok(())
}

async fn paced(proxy: &Proxy, plan: &'static str, lines: usize, per_second: usize, burst: usize) -> Result<()> {
    let (caller, began) = (Caller::new(proxy, plan, "batches")?, Instant::now());
    caller.until_ended(&caller.submit(lines, SENTENCES_IN_A_SMALL_LINE).await?).await?;
    let (took, ideal) = (began.elapsed().as_secs_f64(), (lines - burst) as f64 / per_second as f64);
    println!(
        "{lines} lines at {per_second} a second, with a burst of {burst}: {took:.1} s, {:.2} times the ideal",
        took / ideal
    );
    Ok(())
}

async fn waiting(proxy: &Proxy) -> Result<()> {
    let cpu_while_watched = async || {
        let before = proxy.cpu_time()?;
        tokio::time::sleep(WATCH).await;
        anyhow::Ok(proxy.cpu_time()? - before)
    };
    let (caller, idle) = (Caller::new(proxy, "spent", "batches")?, cpu_while_watched().await?);
    for _ in 0..WAITING_BATCHES {
        let id = caller.submit(1000, SENTENCES_IN_A_SMALL_LINE).await?;
        caller.until(&id, |batch| batch["spendgate"]["waiting_for"].is_string()).await?;
    }
    // By then their tries have slowed down.
    tokio::time::sleep(2 * WATCH).await;
    println!(
        "CPU in {WATCH:?}: {:?} with {WAITING_BATCHES} batches at a spent budget, and {idle:?} with none",
        cpu_while_watched().await?
    );
    Ok(())
}

impl<'a> Caller<'a> {
    fn new(proxy: &'a Proxy, plan: &'static str, route: &'static str) -> Result<Self> {
        Ok(Self { proxy, http: loopback_client()?, plan, route })
    }

    fn url(&self, path: &str) -> String {
        format!("http://{}/v1/{path}", self.proxy.address)
    }

    async fn send(&self, request: reqwest::RequestBuilder) -> Result<reqwest::Response> {
        let request =
            request.bearer_auth(KEY).header("x-spendgate-user", "importer").header("x-spendgate-plan", self.plan);
        Ok(request.send().await?.error_for_status()?)
    }

    async fn json(&self, request: reqwest::RequestBuilder) -> Result<Value> {
        Ok(serde_json::from_slice(&self.send(request).await?.bytes().await?)?)
    }

    /// Returns the batch's id. Its body is made as it is sent.
    async fn submit(&self, lines: usize, sentences: usize) -> Result<String> {
        let is_openai = self.route == "batches";
        let request = json!({ "model": MODEL, "max_tokens": 300, "messages": [{ "role": "user", "content": SENTENCE.repeat(sentences) }] }).to_string();
        let line = move |number| match is_openai {
            true => format!(
                "{{\"custom_id\":\"n{number}\",\"method\":\"POST\",\"url\":\"/v1/chat/completions\",\"body\":{request}}}\n"
            ),
            false => {
                format!("{}{{\"custom_id\":\"n{number}\",\"params\":{request}}}", if number == 0 { "" } else { "," })
            }
        };
        let field = "--b\r\nContent-Disposition: form-data; name=";
        let (before, after) = match is_openai {
            true => (
                format!("{field}\"purpose\"\r\n\r\nbatch\r\n{field}\"file\"; filename=\"in.jsonl\"\r\n\r\n"),
                "\r\n--b--\r\n",
            ),
            false => ("{\"requests\":[".to_owned(), "]}"),
        };
        let parts = [before].into_iter().chain((0..lines).map(line)).chain([after.to_owned()]);
        let body = reqwest::Body::wrap_stream(stream::iter(parts.map(Ok::<_, std::io::Error>)));
        let mut create = self.http.post(self.url(self.route));
        if is_openai {
            let upload = self.http.post(self.url("files")).header("content-type", "multipart/form-data; boundary=b");
            let file = self.json(upload.body(body)).await?;
            create = create.body(
                json!({ "input_file_id": file["id"], "endpoint": "/v1/chat/completions", "completion_window": "24h" })
                    .to_string(),
            );
        } else {
            create = create.body(body);
        }
        Ok(self.json(create).await?["id"].as_str().context("the batch has no id")?.to_owned())
    }

    async fn until(&self, id: &str, is_so: impl Fn(&Value) -> bool) -> Result<Value> {
        let began = Instant::now();
        loop {
            let batch = self.json(self.http.get(self.url(&format!("{}/{id}", self.route)))).await?;
            if is_so(&batch) {
                return Ok(batch);
            }
            ensure!(began.elapsed() < MAX_TIME, "the batch is stuck: {batch}");
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    /// Returns the path of its answers, once every line has succeeded.
    async fn until_ended(&self, id: &str) -> Result<String> {
        let batch =
            self.until(id, |batch| batch["status"] == "completed" || batch["processing_status"] == "ended").await?;
        let counts = &batch["request_counts"];
        ensure!(counts["failed"] == 0 || counts["errored"] == 0, "some lines failed: {batch}");
        Ok(batch["output_file_id"]
            .as_str()
            .map_or(format!("{}/{id}/results", self.route), |file| format!("files/{file}/content")))
    }
}
