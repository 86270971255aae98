use http::Method;
use serde_json::{Value, json};

use crate::simulator::{BatchFault, Gate, Reply, Setup, Simulator, Tariff, loopback_client};
use crate::types::Money;

const CHAT: &str = "/v1/chat/completions";

/// `hello` costs $1.01 on `plain`, and 2.5 nanodollars on `tiny`.
async fn simulator() -> Simulator {
    let tiny = Tariff { input: Money::from_nanodollars(250_000), ..Tariff::cents(0, 0) };
    Simulator::start(Setup::selling([("plain", Tariff::cents(100_000, 1_000_000)), ("tiny", tiny)])).await.unwrap()
}

fn hello(model: &str) -> Value {
    let messages = json!([{ "role": "user", "content": "héllo!" }]);
    json!({ "model": model, "messages": messages, "max_tokens": 100, "metadata": { "user_id": "ada" } })
}

fn request(simulator: &Simulator, method: Method, route: &str) -> reqwest::RequestBuilder {
    let url = format!("{}/{route}", simulator.base_url());
    loopback_client().unwrap().request(method, url).header("anthropic-version", "2023-06-01")
}

/// Each line of the reply's body, as JSON.
async fn read(request: reqwest::RequestBuilder) -> Vec<Value> {
    let text = request.send().await.unwrap().text().await.unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

async fn ask(simulator: &Simulator, method: Method, route: &str) -> Value {
    read(request(simulator, method, route)).await.remove(0)
}

async fn status(request: reqwest::RequestBuilder) -> Option<u16> {
    Some(request.send().await.ok()?.status().as_u16())
}

fn column(rows: &[Value], pointer: &str) -> Value {
    rows.iter().map(|row| row.pointer(pointer).cloned().unwrap_or_default()).collect()
}

fn line(id: &str, body: Value) -> Value {
    json!({ "custom_id": id, "method": "POST", "url": CHAT, "body": body })
}

fn three_lines() -> [Value; 3] {
    ["a", "b", "c"].map(|id| line(id, hello("plain")))
}

/// Uploads the lines and makes an OpenAI batch of them. Returns the batch's route.
async fn submit(simulator: &Simulator, lines: &[Value]) -> String {
    let content: String = lines.iter().map(|line| format!("{line}\n")).collect();
    let form = format!(
        "--x\r\nContent-Disposition: form-data; name=\"purpose\"\r\n\r\nbatch\r\n\
         --x\r\nContent-Disposition: form-data; name=\"file\"; filename=\"in.jsonl\"\r\n\r\n{content}\r\n--x--\r\n"
    );
    let upload = request(simulator, Method::POST, "files").header("content-type", "multipart/form-data; boundary=x");
    let file = read(upload.body(form)).await.remove(0);
    let body =
        json!({ "input_file_id": file["id"], "endpoint": CHAT, "completion_window": "24h", "metadata": { "k": "v" } });
    let batch = read(request(simulator, Method::POST, "batches").body(body.to_string())).await.remove(0);
    assert_eq!((&batch["status"], &batch["input_file_id"]), (&json!("validating"), &file["id"]));
    format!("batches/{}", batch["id"].as_str().unwrap())
}

async fn file(simulator: &Simulator, id: &Value) -> Vec<Value> {
    read(request(simulator, Method::GET, &format!("files/{}/content", id.as_str().unwrap()))).await
}

fn message_batch(simulator: &Simulator, ids: &[&str], model: &str) -> reqwest::RequestBuilder {
    let requests: Vec<Value> = ids.iter().map(|id| json!({ "custom_id": id, "params": hello(model) })).collect();
    request(simulator, Method::POST, "messages/batches").body(json!({ "requests": requests }).to_string())
}

#[tokio::test]
async fn lines_are_calls_at_half_price_and_a_refused_one_is_free() {
    let simulator = simulator().await;
    simulator.script([Reply::default(), Reply::error(500, "server_error")]);
    let batch = ask(&simulator, Method::GET, &submit(&simulator, &three_lines()).await).await;
    assert_eq!([&batch["status"], &batch["metadata"]["k"]], ["completed", "v"]);
    assert_eq!(batch["request_counts"], json!({ "total": 3, "completed": 2, "failed": 1 }));
    assert_eq!(batch["usage"]["total_tokens"], 220);
    assert_eq!(column(&file(&simulator, &batch["output_file_id"]).await, "/custom_id"), json!(["c", "a"]));
    assert_eq!(column(&file(&simulator, &batch["error_file_id"]).await, "/response/status_code"), json!([500]));
    assert_eq!(simulator.calls().iter().map(|call| call.is_batched).collect::<Vec<_>>(), [true; 3]);
    assert_eq!((simulator.bill_of("ada").to_string(), simulator.bills()[1]), ("$1.01".to_owned(), Money::ZERO));

    assert_eq!(simulator.stored_batch_files(), 3);
    ask(&simulator, Method::DELETE, &format!("files/{}", batch["input_file_id"].as_str().unwrap())).await;
    assert_eq!(simulator.stored_batch_files(), 2);
}

#[tokio::test]
async fn the_half_is_rounded_up_for_each_line() {
    let simulator = simulator().await;
    read(message_batch(&simulator, &["a", "b"], "tiny")).await;
    assert_eq!(simulator.bills(), [Money::from_nanodollars(2); 2]);
}

#[tokio::test]
async fn a_batch_that_ends_early_bills_only_the_lines_that_ran() {
    for ending in ["expired", "cancelled"] {
        let simulator = simulator().await;
        simulator.hold_batches();
        let route = submit(&simulator, &three_lines()).await;
        simulator.run_batch_lines(2);
        assert_eq!(ask(&simulator, Method::GET, &route).await["status"], "in_progress");
        match ending {
            "expired" => simulator.expire_batches(),
            _ => drop(ask(&simulator, Method::POST, &format!("{route}/cancel")).await),
        }
        simulator.release_batches();
        let batch = ask(&simulator, Method::GET, &route).await;
        assert_eq!(batch["status"], ending);
        let unrun = file(&simulator, &batch["error_file_id"]).await;
        assert_eq!(column(&unrun, "/error/code"), json!([format!("batch_{ending}")]));
        assert!(unrun[0]["response"].is_null());
        assert_eq!(simulator.bill().to_string(), "$1.01");
    }
}

#[tokio::test]
async fn one_bad_line_fails_the_whole_file() {
    let simulator = simulator().await;
    let mut elsewhere = line("b", hello("plain"));
    elsewhere["url"] = "/v1/responses".into();
    for (second, code) in [
        (line("a", hello("plain")), "duplicate_custom_id"),
        (line("b", hello("tiny")), "mismatched_model"),
        (line("b", json!({ "model": "plain", "stream": true })), "streaming_unsupported"),
        (elsewhere, "mismatched_endpoint"),
        (json!("text"), "invalid_json_line"),
    ] {
        let batch = ask(&simulator, Method::GET, &submit(&simulator, &[line("a", hello("plain")), second]).await).await;
        assert_eq!([&batch["status"], &batch["errors"]["data"][0]["code"]], ["failed", code]);
    }
    simulator.fault_next_batch(BatchFault::Fail("token_limit_exceeded"));
    let batch = ask(&simulator, Method::GET, &submit(&simulator, &three_lines()).await).await;
    assert_eq!([&batch["status"], &batch["errors"]["data"][0]["code"]], ["failed", "token_limit_exceeded"]);
    assert_eq!((simulator.call_count(), simulator.batch_sizes()), (0, vec![2, 2, 2, 2, 2, 3]));
}

#[tokio::test]
async fn a_message_batch_shows_nothing_until_it_ends() {
    let simulator = simulator().await;
    simulator.hold_batches();
    simulator.script([Reply::default(), Reply::error(529, "overloaded_error")]);
    for ids in [&["a", "a"][..], &["a:b"], &[]] {
        assert_eq!(status(message_batch(&simulator, ids, "plain")).await, Some(400));
    }
    read(message_batch(&simulator, &["a", "b", "c"], "plain")).await;
    simulator.run_batch_lines(2);
    let route = "messages/batches/msgbatch_0";
    assert_eq!(ask(&simulator, Method::GET, route).await["request_counts"]["processing"], 3);
    assert_eq!(status(request(&simulator, Method::DELETE, route)).await, Some(400));

    let batch = ask(&simulator, Method::POST, &format!("{route}/cancel")).await;
    let counts = json!({ "processing": 0, "succeeded": 1, "errored": 1, "canceled": 1, "expired": 0 });
    assert_eq!(batch["request_counts"], counts);
    assert_eq!(batch["results_url"], format!("{}/{route}/results", simulator.base_url()));
    let results = read(request(&simulator, Method::GET, &format!("{route}/results"))).await;
    assert_eq!(column(&results, "/result/type"), json!(["canceled", "errored", "succeeded"]));
    ask(&simulator, Method::DELETE, route).await;
    assert_eq!(status(request(&simulator, Method::GET, route)).await, Some(404));
    assert_eq!(simulator.stored_batch_files(), 0);
}

#[tokio::test]
async fn each_vendor_lists_its_own_batches_newest_first() {
    let simulator = simulator().await;
    for _ in 0..2 {
        submit(&simulator, &three_lines()).await;
        read(message_batch(&simulator, &["a"], "plain")).await;
    }
    for (route, last_id, has_more) in [
        ("batches?limit=1", "batch_2", true),
        ("batches?limit=1&after=batch_2", "batch_0", false),
        ("messages/batches?limit=1", "msgbatch_3", true),
        ("messages/batches?after_id=msgbatch_3", "msgbatch_1", false),
    ] {
        let page = ask(&simulator, Method::GET, route).await;
        assert_eq!((&page["last_id"], &page["has_more"]), (&json!(last_id), &json!(has_more)), "{route}");
    }
    simulator.without_batch_api();
    assert_eq!(status(request(&simulator, Method::GET, "batches")).await, Some(404));
}

#[tokio::test]
async fn each_create_takes_one_fault() {
    let (simulator, gate) = (simulator().await, Gate::default());
    simulator.hold_batches();
    for fault in [BatchFault::LoseRequest, BatchFault::Status(429), BatchFault::LoseReply] {
        simulator.fault_next_batch(fault);
    }
    for (reply, created) in [(None, 0), (Some(429), 0), (None, 1)] {
        assert_eq!(status(message_batch(&simulator, &["a"], "plain")).await, reply);
        assert_eq!(simulator.open_batches(), created);
    }
    simulator.fault_next_batch(BatchFault::Stall(gate.clone()));
    let stalled = tokio::spawn(status(message_batch(&simulator, &["a"], "plain")));
    simulator.batches_received(2).await;
    simulator.finish_batches();
    assert_eq!((stalled.is_finished(), simulator.open_batches(), simulator.call_count()), (false, 0, 2));
    gate.open();
    assert_eq!(stalled.await.unwrap(), Some(200));
}
