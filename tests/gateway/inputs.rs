//! Input that bytes bound loosely or not at all is sized closely before it harms a call.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use crate::rig::*;

const ONE_PAGE: &str = "%PDF-1.4
1 0 obj<</Type/Catalog/Pages 2 0 R>>endobj
2 0 obj<</Type/Pages/Kids[3 0 R]/Count 1>>endobj
3 0 obj<</Type/Page/Parent 2 0 R>>endobj
trailer<</Root 1 0 R>>
%%EOF";

fn with_file(file: &str) -> Value {
    let data = format!("data:application/pdf;base64,{}", STANDARD.encode(file));
    let part = json!({ "type": "file", "file": { "filename": "a.pdf", "file_data": data } });
    json!([{ "role": "user", "content": [{ "type": "text", "text": "Sum it up." }, part] }])
}

#[tokio::test]
async fn a_pdf_on_chat_is_counted_by_openai_as_a_response() {
    let rig = Rig::start(budget("limit: $0.10")).await;
    rig.provider().count_input_as(1000);
    assert_eq!(rig.chat().model("reader").set("messages", with_file("any file")).status().await, 200);
    let count = rig.provider().counts().remove(0);
    let [file, text] = [0, 1].map(|index| &count.body["input"][0]["content"][index]);
    assert_eq!((count.path.as_str(), &file["type"]), ("/v1/responses/input_tokens", &json!("input_file")));
    assert!(file["file_data"].is_string() && text["text"].as_str().unwrap().contains("Sum it up."));
    assert_eq!(rig.row().await.hold_usd, usd("0.014"));
}

#[tokio::test]
async fn with_no_count_route_a_pdf_is_held_by_its_pages_and_any_other_file_as_a_whole_context() {
    let rig = Rig::configured(budget("limit: $0.60"), json!({ "providers": { "openai": { "kind": "gemini" } } })).await;
    let call = rig.chat().model("reader");
    call.clone().set("messages", with_file("no PDF")).await.fails_with(402, "call_too_expensive");
    assert_eq!(call.set("messages", with_file(ONE_PAGE)).status().await, 200);
}

#[tokio::test]
async fn bytes_are_counted_when_they_alone_would_hold_more_than_a_share_and_not_before() {
    let rig = Rig::with_anthropic(budget("limit: $1"), json!({})).await;
    rig.provider().count_input_as(1000);
    rig.provider().always(Reply::tokens(1).input(1000, 0));
    for bytes in [4000, 9000] {
        rig.messages().model("claude-reader").prompt(&"x".repeat(bytes)).await;
    }
    let rows = rig.rows(2).await;
    assert!(rows[0].hold_usd > usd("0.05") && rows[1].hold_usd < usd("0.02"), "{rows:#?}");
    assert_eq!(rig.provider().counts().len(), 1);
}

#[tokio::test]
async fn a_call_that_would_wait_only_for_its_loose_bound_does_not() {
    let (rig, gate) = (Rig::with_anthropic(budget("limit: $0.5"), json!({})).await, Gate::default());
    rig.provider().count_input_as(100);
    rig.provider().script([Reply::tokens(1).behind(&gate)]);
    let holding = rig.chat().cap(4900).in_background();
    rig.provider_has(1).await;
    assert_eq!(rig.messages().model("claude-reader").prompt(&"x".repeat(1500)).status().await, 200);
    gate.open();
    holding.await.unwrap();
}

#[tokio::test]
async fn a_pdf_is_read_for_a_fallback_that_has_no_count_route() {
    let rig = Rig::start(budget("limit: $0.60")).await;
    let google = json!({ "kind": "gemini", "base_url": rig.provider().base_url(), "api_key": "none" });
    let spare = json!({ "provider": "google", "input": "$10", "output": "$30", "max_input_tokens": 1_000_000,
        "features": ["vision"], "upstream_name": "cheap" });
    let changes = json!({
        "providers": { "google": google, "openai": { "retry": { "attempts": 1 } } },
        "models": { "spare": spare, "reader": { "fallbacks": ["spare"] } },
    });
    let gateway = Rig::configured(budget("limit: $0.60"), changes).await;
    gateway.provider().count_input_as(1000);
    gateway.provider().always(Reply::error(503, "overloaded"));
    assert_eq!(gateway.chat().model("reader").set("messages", with_file(ONE_PAGE)).status().await, 200);
    assert_eq!(rig.sent_models(), ["cheap"]);
}

#[tokio::test]
async fn a_long_turn_after_a_known_prefix_is_counted() {
    let rig = Rig::with_anthropic(budget("limit: $1"), json!({})).await;
    rig.provider().count_input_as(5000);
    rig.provider().always(Reply::tokens(1).input(1000, 0));
    let turns = [("user", 4000), ("assistant", 10), ("user", 20_000)]
        .map(|(role, bytes)| json!({ "role": role, "content": "x".repeat(bytes) }));
    for length in [1, 3] {
        rig.messages().model("claude-reader").set("messages", &turns[..length]).await;
    }
    assert!(rig.rows(2).await[1].hold_usd < usd("0.1"));
    assert_eq!(rig.provider().counts().len(), 1);
}

#[tokio::test]
async fn usage_with_output_but_no_input_has_its_input_counted() {
    let rig = Rig::start(roomy()).await;
    let choice = json!({ "index": 0, "finish_reason": "stop", "message": { "role": "assistant", "content": "Hi" } });
    let usage = json!({ "prompt_tokens": 0, "completion_tokens": 90 });
    rig.provider().always(Reply::json(&json!({ "choices": [choice], "usage": usage })));
    rig.chat().model("reader").prompt(&" word".repeat(4000)).await;
    let row = rig.row().await;
    assert!((4000..4020).contains(&row.input_tokens) && row.output_tokens == 90, "{row:#?}");
    assert_eq!(row.most_usd(), row.hold_usd - usd("0.0003"));
}
