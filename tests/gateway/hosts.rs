//! What differs between the places that serve a model: addresses, key headers, errors, and `check --live`.

use serde_json::{Value, json};

use crate::rig::*;

async fn on(provider: Value) -> Rig {
    let claude = json!({ "provider": "openai", "upstream_name": "standard", "routes": ["messages"], "input": "$0", "output": "$100" });
    Rig::configured(roomy(), json!({ "providers": { "openai": provider }, "models": { "mine": claude } })).await
}

#[tokio::test]
async fn claude_is_called_through_messages_on_each_cloud() {
    let vertex = "/v1/projects/acme/locations/global/publishers/anthropic/models/standard";
    for (provider, paths, key_header) in [
        (json!({ "kind": "bedrock" }), ["/anthropic/v1/messages"; 2].map(String::from), "x-api-key"),
        (json!({ "kind": "azure" }), ["/anthropic/v1/messages"; 2].map(String::from), "x-api-key"),
        (
            json!({ "kind": "vertex", "project": "acme" }),
            [":rawPredict", ":streamRawPredict"].map(|it| [vertex, it].concat()),
            "authorization",
        ),
    ] {
        let (is_vertex, rig) = (provider["kind"] == "vertex", on(provider).await);
        let answer = rig.messages().model("mine").await;
        assert_eq!(answer.cost(), usd("0.01"), "{answer:?}");
        assert!(rig.chat().model("mine").stream().await.text.ends_with("data: [DONE]\n\n"));
        let calls = rig.provider().calls();
        assert_eq!([&calls[0].path, &calls[1].path], paths.each_ref());
        assert!(calls[0].headers[key_header].to_str().unwrap().ends_with(PROVIDER_KEY));
        let expected =
            if is_vertex { json!([null, "vertex-2023-10-16", true]) } else { json!(["standard", null, true]) };
        assert_eq!(json!(["model", "anthropic_version", "stream"].map(|field| &calls[1].body[field])), expected);
        assert_eq!(total(&rig.rows(2).await), rig.provider().bill());

        rig.provider().count_input_as(42);
        let count = rig
            .post(
                "messages/count_tokens",
                json!({ "model": "mine", "messages": [{ "role": "user", "content": "Hi" }] }),
            )
            .await;
        assert!(count.json()["input_tokens"].is_u64(), "{count:?}");
    }
}

#[tokio::test]
async fn the_configs_headers_are_sent_and_never_shown() {
    let headers = json!({ "anthropic-workspace-id": "wrkspc_secret", "anthropic-beta": "ours" });
    let rig = on(json!({ "kind": "anthropic", "headers": headers })).await;
    rig.provider().script([Reply::error_saying(400, "invalid_request_error", "Not in wrkspc_secret.")]);
    let answer = rig.messages().header("anthropic-beta", "theirs").header("anthropic-workspace-id", "other").await;
    let sent = &rig.provider().calls()[0].headers;
    assert_eq!(Vec::from_iter(sent.get_all("anthropic-beta")), ["theirs", "ours"]);
    assert_eq!(Vec::from_iter(sent.get_all("anthropic-workspace-id")), ["wrkspc_secret"]);
    assert!(answer.status == 400 && !answer.text.contains("wrkspc_secret"), "{answer:?}");
}

#[tokio::test]
async fn each_vendors_misleading_status_is_read_rightly() {
    let groq = "Request too large for model in organization `org_acme` on tokens per minute (TPM): Limit 6000";
    let quota = Reply::error(400, "error").header("x-amzn-errortype", "ServiceQuotaExceededException:http://internal");
    for (kind, reply, status) in [
        ("groq", Reply::error_saying(413, "rate_limit_exceeded", groq), 503),
        ("groq", Reply::error(413, "request_too_large"), 413),
        ("bedrock", quota, 200),
        ("openrouter", Reply::error(402, "openrouter_in_flight_budget"), 200),
        ("openrouter", Reply::error(402, "payment_required"), 503),
        ("openrouter", Reply::error_saying(403, "error", "Key limit exceeded"), 503),
        ("openrouter", Reply::error_saying(403, "error", "Your input was refused."), 400),
        ("azure", Reply::error_saying(403, "error", "Your resource is blocked, as it may violate our policy."), 503),
        ("xai", Reply::error_saying(403, "error", "Content violates usage guidelines."), 400),
    ] {
        let rig = on(json!({ "kind": kind })).await;
        rig.provider().script([reply]);
        let answer = rig.chat().await;
        assert!(answer.status == status && !answer.text.contains("org_acme"), "{kind}: {answer:?}");
    }
}

#[tokio::test]
async fn a_caller_who_leaves_a_plain_call_frees_a_local_server() {
    let (rig, gate) = (on(json!({ "kind": "ollama" })).await, Gate::default());
    rig.provider().always(Reply::default().behind(&gate));
    let line = rig.chat().dial().await;
    rig.provider_has(1).await;
    line.hang_up().await;
    assert_eq!(rig.row().await.outcome, Outcome::Cancelled);
    patiently("the provider's connection to close", rig.provider().idle()).await;
}

#[tokio::test]
async fn check_live_tries_each_key_for_free_and_prints_none() {
    let mut site =
        Site::new(roomy(), json!({ "providers": { "openai": { "api_key": ["sk-good-key", "sk-dead-key"] } } })).await;
    site.provider.always_by(|call| match call.headers["authorization"] == "Bearer sk-good-key" {
        true => Reply::json(&json!({ "data": [{ "id": "standard" }] })),
        false => Reply::error_saying(401, "invalid_api_key", "Incorrect API key: sk-dead-key"),
    });
    let finished = site.run_beside(&["check", "--live", "--format", "json"]).await;
    let report: Value = serde_json::from_str(&finished.stdout).unwrap();
    let results = |model: &str| {
        let rows =
            report["live"].as_array().unwrap().iter().filter(|row| row["model"] == model && row["delay_ms"].is_u64());
        rows.map(|row| format!("{}: {}", row["key"].as_str().unwrap(), row["result"].as_str().unwrap()))
            .collect::<Vec<_>>()
    };
    assert_eq!(results("standard"), ["key 1 of 2: key accepted", "key 2 of 2: key refused (401)"]);
    assert!(results("cheap")[0].ends_with("lacks this one") && report["ok"] == false);
    assert!(
        site.provider.calls().iter().all(|call| call.path == "/v1/models") && !format!("{finished:?}").contains("-key")
    );

    site.change_config(json!({ "providers": { "openai": { "api_key": "sk-good-key" } } }));
    assert!(site.run_beside(&["check", "--live", "--format", "json"]).await.stdout.contains(r#""ok": true"#));
    site.change_config(json!({ "providers": { "openai": { "kind": "compatible", "api_key": null } } }));
    site.provider.always(Reply::json(&json!({ "data": [{ "id": "standard" }] })));
    let keyless = site.run_beside(&["check", "--live"]).await.stdout;
    assert!(keyless.contains("reached") && !keyless.contains("key accepted"), "{keyless}");
    site.provider.always(Reply::garbage());
    assert_eq!(site.run_beside(&["check", "--live"]).await.code, Some(1));
}
