//! What reaches the provider, and what comes back.

use serde_json::{Value, json};

use crate::rig::*;

#[tokio::test]
async fn a_body_that_needs_no_edit_arrives_byte_for_byte() {
    let rig = Rig::start(roomy()).await;
    let body = r#"{ "future": [1.50, 1e400, 99999999999999999999], "model":"standard",
        "messages":[{"role":"user","content":"caf\u00e9"}], "max_completion_tokens": 20 }"#;
    rig.chat().raw(body).await;
    assert_eq!(rig.provider().calls()[0].raw, body);
}

#[tokio::test]
async fn an_edited_body_keeps_the_fields_that_we_do_not_know() {
    let rig = Rig::start(budget("limit: $0.005")).await;
    let unknown = r#""future":[1.50,99999999999999999999]"#;
    rig.chat().raw(&format!(r#"{{"model":"standard",{unknown},"messages":[],"stream":true}}"#)).await;
    let call = &rig.provider().calls()[0];
    assert!(str::from_utf8(&call.raw).unwrap().contains(unknown));
    assert_eq!((call.cap(), &call.body["stream_options"]["include_usage"]), (Some(50), &json!(true)));
}

#[tokio::test]
async fn the_provider_sees_its_own_key_and_none_of_our_headers() {
    let rig = Rig::start(roomy()).await;
    let call = rig.chat().naming("org", "acme").header("x-api-key", APP_KEY).header("accept-encoding", "gzip");
    assert_eq!(call.status().await, 200);
    let headers = &rig.provider().calls()[0].headers;
    assert_eq!(headers["authorization"], format!("Bearer {PROVIDER_KEY}"));
    let shown = format!("{headers:?}");
    assert!(["x-spendgate", APP_KEY, "gzip"].iter().all(|text| !shown.contains(text)), "{shown}");
}

#[tokio::test]
async fn the_providers_rate_limit_headers_are_removed() {
    let rig = Rig::start(roomy()).await;
    rig.provider().always(Reply::default().header("x-ratelimit-remaining-tokens", 149_984));
    for call in [rig.chat(), rig.chat().stream()] {
        assert_eq!(call.await.header("x-ratelimit-remaining-tokens"), None);
    }
}

#[tokio::test]
async fn a_model_goes_by_its_upstream_name_and_the_cap_by_the_providers_field() {
    for (kind, field) in [("openai", "max_completion_tokens"), ("compatible", "max_tokens")] {
        let alias = json!({ "provider": "local", "upstream_name": "cheap", "input": "$0", "output": "$10" });
        let local = simulator().await;
        let providers = json!({ "local": { "kind": kind, "base_url": local.base_url() } });
        let rig = Rig::configured(roomy(), json!({ "providers": providers, "models": { "alias": alias } })).await;
        for call in [rig.chat(), rig.chat().uncapped().set("max_tokens", 100)] {
            assert_eq!(call.model("alias").await.cost(), usd("0.001"));
        }
        assert!(local.calls().iter().all(|call| call.model() == "cheap" && call.body[field] == 100));
    }
}

#[tokio::test]
async fn stream_events_arrive_while_the_provider_is_still_writing() {
    let rig = Rig::start(roomy()).await;
    for (call, last_event) in rig.both_routes().into_iter().zip(["[DONE]", "event: response.completed"]) {
        let gate = Gate::default();
        rig.provider().script([Reply::tokens(10).pausing_after(3, &gate)]);
        let mut line = call.stream().dial().await;
        line.read_until(" word", 3).await;
        gate.open();
        line.read_until(last_event, 1).await;
    }
    assert_eq!(rig.budget("monthly").await["used"], 0.002, "a call is settled before its last byte");
}

#[tokio::test]
async fn the_usage_chunk_goes_only_to_a_caller_who_asked_for_it() {
    let rig = Rig::start(roomy()).await;
    let usage_chunks = |answer: Answer| answer.events().iter().filter(|event| event["usage"].is_object()).count();
    assert_eq!(usage_chunks(rig.chat().stream().await), 0);
    assert_eq!(usage_chunks(rig.chat().stream().set("stream_options", json!({ "include_usage": true })).await), 1);
}

#[tokio::test]
async fn the_model_list_has_only_what_can_be_called() {
    let rig = Rig::start(roomy()).await;
    let list = rig.get("models").await.json();
    let has = |name: &str| list["data"].as_array().unwrap().iter().any(|model| model["id"] == name);
    assert!(has("standard") && has("gpt-6-luna") && !has("gemini-embedding-001"), "{list}");
    rig.get("models").key("wrong").await.fails_with(401, "invalid_api_key");
    assert_eq!(rig.provider().call_count(), 0);
}

#[tokio::test]
async fn an_unmetered_route_is_never_forwarded() {
    let rig = Rig::start(roomy()).await;
    for route in ["uploads", "threads/runs", "responses/compact", "chat/completions/extra"] {
        let answer = rig.post(route, json!({ "model": "standard" })).await;
        assert_eq!(answer.status, 404, "{route}");
        assert!(answer.error()["message"].as_str().unwrap().contains("meter"), "{answer:?}");
    }
    assert_eq!(rig.provider().call_count(), 0);
}

#[tokio::test]
async fn a_bad_request_is_refused_before_anything_is_sent() {
    let rig = Rig::start(roomy()).await;
    let bodies = [
        "",
        "[]",
        r#"{"model":"standard","messages":["#,
        r#"{"messages":[]}"#,
        r#"{"model":"standard","messages":[],"max_tokens":5,"max_tokens":5000}"#,
        r#"{"model":"standard","messages":[],"stream":false,"str\u0065am":true}"#,
        r#"{"model":"standard","messages":[],"n":1,"n":100}"#,
    ];
    let not_counts = [json!(0), json!(-1), json!(1.5), json!("100")];
    let bad_counts = not_counts.iter().flat_map(|bad| ["n", "max_completion_tokens"].map(|field| (field, bad.clone())));
    let calls = bodies.map(|body| rig.chat().raw(body)).into_iter();
    for call in calls.chain(bad_counts.map(|(field, bad)| rig.chat().set(field, bad))) {
        let answer = call.await;
        answer.fails_with(400, "invalid_request");
        assert_eq!(answer.header("x-should-retry"), Some("false"));
        assert!(answer.header("x-spendgate-request-id").is_some());
    }
    assert_eq!(rig.provider().call_count(), 0);
}

#[tokio::test]
async fn a_call_that_cannot_be_priced_is_never_free() {
    let rig = Rig::start(roomy()).await;
    rig.chat().model("unpriced").await.fails_with(400, "model_not_priced");
    rig.chat().model("no-such-model").await.fails_with(400, "model_not_priced");
    rig.chat().set("service_tier", "priority").await.fails_with(400, "model_not_priced");
    rig.responses().set("tools", json!([{ "type": "web_search" }])).await.fails_with(400, "unbounded_cost");
    assert_eq!(rig.provider().call_count(), 0);
    assert!(rig.rows(4).await.iter().all(|row| row.outcome == Outcome::Refused));
}

#[tokio::test]
async fn a_body_over_the_limit_is_a_413() {
    let rig = Rig::configured(roomy(), json!({ "max_body": "2KB" })).await;
    rig.chat().prompt(&"x".repeat(3000)).await.fails_with(413, "request_too_large");
    assert_eq!(rig.chat().prompt(&"x".repeat(1000)).status().await, 200);
}

#[tokio::test]
async fn the_providers_verdict_on_a_request_passes_through_free_and_without_our_key() {
    let rig = Rig::start(roomy()).await;
    for status in [400, 404, 413, 422] {
        rig.provider().script([Reply::error_saying(status, "their_code", &format!("No good, {PROVIDER_KEY}."))]);
        let answer = rig.chat().await;
        answer.fails_with(status, "their_code");
        assert!(answer.text.contains("No good") && !answer.text.contains(PROVIDER_KEY), "{answer:?}");
    }
    let rows = rig.rows(4).await;
    assert!(rows.iter().all(|row| (row.outcome, row.usage_source) == (Outcome::ProviderError, UsageSource::None)));
    assert_eq!((total(&rows), rig.provider().call_count()), (usd("0"), 4));
}

#[tokio::test]
async fn a_redirect_is_not_followed() {
    let (rig, elsewhere) = (Rig::start(roomy()).await, simulator().await);
    rig.provider().always(Reply::error(307, "moved").header("location", elsewhere.base_url() + "/chat/completions"));
    assert!(rig.chat().status().await >= 500);
    assert_eq!(elsewhere.call_count(), 0);
}

#[tokio::test]
async fn health_routes_need_no_token() {
    let rig = Rig::start(roomy()).await;
    for request in ["GET /healthz", "GET /readyz"] {
        assert_eq!(rig.admin(request, Value::Null).without_header("authorization").status().await, 200);
    }
}

#[tokio::test]
async fn only_fields_that_bear_on_cost_must_be_in_lower_case() {
    let rig = Rig::start(roomy()).await;
    assert_eq!(rig.chat().set("Temperature", 1).set("User", "bob").status().await, 200);
    assert_eq!(rig.sent()["User"], "bob");
    rig.chat().set("Max_Tokens", 9000).await.fails_with(400, "invalid_request");
}
