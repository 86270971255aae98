//! The routes of files and batches: their formats, their owners, their bounds, and what operators see.

use serde_json::{Value, json};

use crate::rig::*;

async fn rig() -> Rig {
    Rig::configured(roomy(), without_batch_api()).await
}

fn ids_in(page: &Value) -> Vec<&str> {
    page["data"].as_array().unwrap().iter().map(|item| item["id"].as_str().unwrap()).collect()
}

#[tokio::test]
async fn a_batch_has_openais_shape_and_its_lines_have_the_creating_calls_labels() {
    let rig = Rig::configured(roomy().and("tasks: { extract: {} }"), without_batch_api()).await;
    let label = |call: Call| call.task("extract").naming("run", "night").naming("tags", "job=import");
    let mut line = chat_line("standard", 0);
    line["body"]["user"] = "bob".into();
    let batch = rig.submit_as("ada", &format!("\u{feff}{line}\r\n\r\n{}", chat_line("standard", 1)), label).await;

    let (ended, results, rows) = (rig.ended(&batch).await, rig.results(&batch).await, rig.rows(2).await);
    assert_eq!(
        (&ended["status"], &ended["request_counts"]),
        (&json!("completed"), &json!({ "total": 2, "completed": 2, "failed": 0 }))
    );
    assert_eq!((&ended["usage"]["output_tokens"], &ended["spendgate"]["cost_usd"]), (&json!(200), &json!(0.02)));
    assert_eq!(
        (&results[1]["custom_id"], &results[1]["response"]["body"]["object"]),
        (&json!("doc-1"), &json!("chat.completion"))
    );
    for (row, result) in rows.iter().zip(&results) {
        assert_eq!([&row.user, &row.task, &row.run].map(|it| it.as_deref().unwrap()), ["ada", "extract", "night"]);
        assert_eq!(
            (row.tags["job"].as_str(), row.request.as_ref().unwrap().batch.as_deref()),
            ("import", Some(&*batch.id))
        );
        assert_eq!(result["response"]["request_id"], row.id.to_string());
    }
}

#[tokio::test]
async fn a_file_comes_back_as_it_was_sent_however_many_pieces_it_takes() {
    let rig = rig().await;
    for bytes in [0, 1, 65_536, 1 << 20, (1 << 20) + 70_000] {
        let text: String = "é\0\r\n--cu-".chars().cycle().take(bytes).collect();
        let file = rig.upload(&text).await.json();
        assert_eq!((&file["bytes"], &file["purpose"]), (&json!(text.len()), &json!("batch")));
        assert!(rig.get(&format!("files/{}/content", file["id"].as_str().unwrap())).await.text == text, "{bytes}");
    }
}

#[tokio::test]
async fn lists_page_in_each_vendors_way() {
    let rig = rig().await;
    let (mut openai, mut anthropic) = (Vec::new(), Vec::new());
    for _ in 0..3 {
        openai.insert(0, rig.submit(&chat_lines(1)).await.id);
        anthropic.insert(0, rig.submit_messages(message_requests("standard", 1)).await.id);
    }
    let page = async |path: String| rig.get(&path).await.json();
    let first = page("batches?limit=2".into()).await;
    assert_eq!(
        (ids_in(&first), &first["has_more"], &first["last_id"]),
        (vec![&*openai[0], &openai[1]], &json!(true), &json!(openai[1]))
    );
    let last = page(format!("batches?limit=2&after={}", openai[1])).await;
    assert_eq!((ids_in(&last), &last["has_more"]), (vec![&*openai[2]], &json!(false)));
    assert_eq!(ids_in(&page(format!("messages/batches?after_id={}", anthropic[0])).await), anthropic[1..]);
    assert_eq!(ids_in(&page(format!("messages/batches?before_id={}", anthropic[2])).await), anthropic[..2]);
    let (newest, oldest) =
        (page("files?purpose=batch".into()).await, page("files?purpose=batch&order=asc&limit=1".into()).await);
    assert_eq!((ids_in(&newest).len(), ids_in(&oldest)), (3, ids_in(&newest)[2..].to_vec()));
    for query in ["limit=0", "limit=101", "after=x"] {
        rig.get(&format!("batches?{query}")).await.fails_with(400, "invalid_request");
    }
}

#[tokio::test]
async fn anthropics_api_runs_on_any_provider_and_keeps_the_callers_key_at_the_gateway() {
    let rig = rig().await;
    let mut body = message_requests("standard", 2);
    body["requests"][1]["params"]["model"] = "unknown".into();
    let batch = rig.submit_messages(body).await;
    let (ended, results) = (rig.ended(&batch).await, rig.results(&batch).await);
    assert_eq!(
        ended["request_counts"],
        json!({ "processing": 0, "succeeded": 1, "errored": 1, "canceled": 0, "expired": 0 })
    );
    assert_eq!(ended["results_url"], format!("http://{}/v1/{}", rig.address, batch.path("/results")));
    assert_eq!(
        (&results[0]["result"]["message"]["type"], &results[1]["result"]["error"]["type"]),
        (&json!("message"), &json!("error"))
    );

    let proxied = rig.get("").at(&format!("/anthropic/v1/{}", batch.path(""))).header("x-forwarded-proto", "https");
    let url = proxied.header("x-forwarded-host", "llm.example.com").await.json()["results_url"].take();
    assert_eq!(url, format!("https://llm.example.com/anthropic/v1/{}", batch.path("/results")));
}

#[tokio::test]
async fn files_and_batches_are_their_makers_alone() {
    const ACME: &str = "sg-acme-0123456789abcdef";
    let keys = json!([{ "name": "web", "secret": APP_KEY }, { "name": "acme", "secret": ACME, "org": "acme" }]);
    let rig = Rig::configured(roomy(), json!({ "keys": keys })).await;
    // Made outside any org, by a user who has yet to spend anything.
    let (batch, of_anthropic) = (rig.submit("{bad").await, rig.submit_messages(message_requests("unknown", 1)).await);
    let file = rig.ended(&batch).await["input_file_id"].take();
    let path = format!("files/{}", file.as_str().unwrap());
    let strangers: [fn(Call) -> Call; 2] = [|call| call.user("bob"), |call| call.key(ACME)];
    for stranger in strangers {
        for call in [
            rig.get(&path),
            rig.get(&format!("{path}/content")),
            rig.get(&path).method("DELETE"),
            rig.batch_from(&file),
            rig.get(&batch.path("")),
            rig.post(&batch.path("/cancel"), Value::Null),
            rig.get(&of_anthropic.path("/results")),
            rig.get(&of_anthropic.path("")).method("DELETE"),
        ] {
            stranger(call).await.fails_with(404, "not_found");
        }
        for list in ["files", "batches", "messages/batches"] {
            assert_eq!(stranger(rig.get(list)).await.json()["data"], json!([]));
        }
    }
    assert_eq!(rig.get(&path).status().await, 200);
}

#[tokio::test]
async fn a_bad_file_fails_with_its_line_numbers_and_nothing_is_sent() {
    let rig = rig().await;
    let line = chat_line("standard", 1);
    let ended = rig.ended(&rig.submit(&format!("{line}\n\n{{broken\n{line}")).await).await;
    let errors =
        Vec::from_iter(ended["errors"]["data"].as_array().unwrap().iter().map(|it| json!([it["line"], it["code"]])));
    assert_eq!(
        (&ended["status"], errors),
        (&json!("failed"), vec![json!([3, "invalid_json_line"]), json!([4, "duplicate_custom_id"])])
    );

    let mut body = message_requests("standard", 3);
    body["requests"][2]["custom_id"] = "doc-0".into();
    let error = rig.post("messages/batches", body).await.fails_with(400, "invalid_request");
    assert!(error["message"].as_str().unwrap().starts_with("Request 3 (`requests.2`)"), "{error}");
    for body in [json!({ "requests": [] }), json!({ "requests": 1 }), json!([])] {
        rig.post("messages/batches", body).await.fails_with(400, "invalid_request");
    }
    assert_eq!((rig.provider().call_count(), &rig.get("messages/batches").await.json()["data"]), (0, &json!([])));
}

#[tokio::test]
async fn bad_requests_are_refused_and_leave_nothing_stored() {
    let rig = rig().await;
    let form = |text: &str| rig.upload("").raw(text);
    let file = "--cut\r\nContent-Disposition: form-data; name=\"file\"; filename=\"a\"\r\n\r\n{}\r\n--cut";
    for call in [
        rig.post("files", json!({})),
        form(&format!("{file}--\r\n")),
        form(&format!("{file}\r\nContent-Disposition: form-data; name=\"purpose\"\r\n\r\nfine-tune\r\n--cut--\r\n")),
        form(file.strip_suffix("--cut").unwrap()),
        form(&"no boundary ".repeat(200_000)),
    ] {
        call.await.fails_with(400, "invalid_request");
    }
    rig.upload("{}").header("content-encoding", "gzip").await.fails_with(415, "unsupported_encoding");
    assert_eq!(rig.get("files").await.json()["data"], json!([]));

    let file = rig.upload(&chat_lines(1)).await.json()["id"].take();
    let too_much = Value::from_iter((0..17).map(|key| (key.to_string(), "")));
    for (field, value) in
        [("endpoint", json!("/v1/audio/speech")), ("completion_window", json!("1h")), ("metadata", too_much)]
    {
        rig.batch_from(&file).set(field, value).await.fails_with(400, "invalid_request");
    }
    rig.batch_from(&file).task("unknown").await.fails_with(400, "invalid_request");
}

#[tokio::test]
async fn what_is_too_large_is_refused_before_it_is_read() {
    let rig =
        Rig::configured(roomy(), json!({ "batches": { "max_stored_per_user": "100KB", "max_stored": "150KB" } })).await;
    assert_eq!(rig.upload("").begin_upload(201 << 20).await.status().await, 413);
    assert_eq!(rig.post("messages/batches", Value::Null).begin_upload(257 << 20).await.status().await, 413);
    let text = "x".repeat(60_000);
    let first = rig.upload(&text).await.json();
    assert_eq!(rig.upload("").begin_upload(60_000).await.status().await, 413);
    assert_eq!(rig.upload(&text).user("bob").status().await, 200);
    rig.upload(&text).user("eve").await.fails_with(413, "storage_full");
    assert_eq!(rig.get(&format!("files/{}", first["id"].as_str().unwrap())).method("DELETE").status().await, 200);
    assert_eq!(rig.upload(&text).status().await, 200);
}

#[tokio::test]
async fn operators_see_what_a_batch_waits_for_and_can_cancel_it() {
    let (receiver, mut config) = (Receiver::start(), without_batch_api());
    config["alerts"] = json!([{ "url": receiver.url, "types": ["batch_stuck", "batch_ended"] }]);
    let rig = Rig::configured(budget("limit: $0.03"), config).await;
    let batch = rig.submit(&chat_lines(5)).await;
    rig.batch_when(&batch, "it to be stuck", |seen| {
        seen["succeeded"] == 3 && seen["waiting_for"].to_string().contains("top-up")
    })
    .await;

    let listed = rig.administer("GET /admin/batches?user=ada&running=true", Value::Null).await.json();
    let reset = "a top-up of the budget `monthly`, or its reset at 2027-02-01T00:00:00.000Z";
    assert_eq!(
        ["lines", "cost_usd", "waiting_for"].map(|field| &listed[0][field]),
        [&json!(5), &json!(0.03), &json!(reset)]
    );
    assert_eq!(rig.administer("GET /admin/batches?user=bob", Value::Null).await.json(), json!([]));
    assert_eq!(rig.ask(&format!("batches show {}", batch.id)).await, listed[0]);
    assert!(rig.site.run("batches list").stdout.contains("3/5"));
    let metrics = async || rig.admin("GET /metrics", Value::Null).await.text;
    eventually("the gauge", async || metrics().await.contains("spendgate_batches{waiting_for=\"budget\"} 1")).await;

    assert_eq!(rig.ask(&format!("batches cancel {}", batch.id)).await["id"], batch.id);
    assert_eq!(rig.results(&batch).await[4]["error"]["code"], "batch_cancelled");
    assert_eq!(rig.administer("GET /admin/audit", Value::Null).await.json()[0]["action"], "cancel_batch");
    let posts = receiver.at_least(2).await;
    assert_eq!(Vec::from_iter(posts.iter().map(|post| &post.json["type"])), ["batch_stuck", "batch_ended"]);
    assert!(posts[1].json["text"].as_str().unwrap().contains("cancelled: 3 of 5 lines succeeded, for $0.03"));
    assert!(metrics().await.contains("spendgate_batch_lines_total{result=\"canceled\"} 2"));
    assert_eq!(rig.site.run("batches show batch_0").code, Some(1));
}
