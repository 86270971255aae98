//! Gemini's own API, on a provider that speaks it.

use serde_json::{Value, json};

use crate::rig::*;

const PLAIN: &str = "gemini:generateContent";
const STREAM: &str = "gemini:streamGenerateContent?alt=sse";

async fn start(policy: PolicyText) -> Rig {
    Rig::with_gemini(policy, json!({})).await
}

fn turn(role: &str, text: &str) -> Value {
    json!({ "role": role, "parts": [{ "text": text }] })
}

fn functions() -> Value {
    json!([{ "functionDeclarations": [{ "name": "look_up" }] }])
}

/// Asserts an error in Google's shape, and returns our own code for it.
#[track_caller]
fn reason(answer: &Answer, status: u16, name: &str) -> Value {
    let error = answer.error();
    assert_eq!((answer.status, &error["code"], &error["status"]), (status, &json!(status), &json!(name)), "{answer:?}");
    error["details"][0]["reason"].clone()
}

#[tokio::test]
async fn the_ledger_equals_the_bill_with_thoughts_and_a_cache() {
    let rig = start(roomy()).await;
    rig.provider().always(Reply::tokens(30).reasoning(20).input(1000, 800));
    let two = json!({ "maxOutputTokens": 100, "candidateCount": 2 });
    rig.gemini("gemini-reader:generateContent").set("generationConfig", two).await;
    let events = rig.gemini("gemini-reader:streamGenerateContent?alt=sse").await.events();
    assert_eq!((events.len(), &events[30]["candidates"][0]["finishReason"]), (31, &json!("STOP")));

    let rows = rig.rows(2).await;
    assert_eq!((total(&rows), rig.provider().bill()), (usd("0.0101"), usd("0.0101")));
    let row = &rows[1];
    assert_eq!(
        (row.route.as_str(), row.stream, row.cached_input_tokens, row.reasoning_tokens),
        ("generate_content", true, 800, 20)
    );
    let call = rig.provider().calls().remove(1);
    assert_eq!((&*call.path, &*call.query), ("/v1beta/models/reader:streamGenerateContent", "alt=sse"));
}

#[tokio::test]
async fn a_key_is_taken_from_any_place_and_only_the_providers_goes_on() {
    let rig = start(roomy()).await;
    let keyless = |target: &str| rig.gemini(target).without_header("x-goog-api-key");
    for call in [rig.gemini(PLAIN), keyless(PLAIN).key(APP_KEY), keyless(&format!("{STREAM}&key={APP_KEY}"))] {
        assert_eq!(call.status().await, 200);
    }
    for call in rig.provider().calls() {
        assert_eq!(
            (&call.headers["x-goog-api-key"], call.headers.get("authorization")),
            (&PROVIDER_KEY.parse().unwrap(), None)
        );
        assert!(!call.query.contains("key"));
    }
    reason(&keyless(&format!("{PLAIN}?key=wrong")).await, 401, "UNAUTHENTICATED");
}

#[tokio::test]
async fn the_path_names_the_model_under_any_version() {
    let models =
        json!({ "acme/big:1": { "provider": "gemini", "upstream_name": "cheap", "input": "$0", "output": "$10" } });
    let rig = Rig::with_gemini(roomy(), json!({ "models": models })).await;
    for path in [
        "/v1/models/acme/big:1:generateContent",
        "/v1alpha/models/acme%2Fbig%3A1%3AgenerateContent",
        "/v1/v1beta/models/models/gemini-cheap:generateContent",
    ] {
        assert_eq!(rig.gemini("").at(path).model("gemini").stream().await.cost(), usd("0.001"), "{path}");
    }
    assert_eq!(rig.sent_models(), ["cheap"; 3]);
}

#[tokio::test]
async fn errors_are_in_googles_shape() {
    let rig = start(budget("limit: $0.01")).await;
    rig.provider().script([Reply::error(400, "INVALID_ARGUMENT")]);
    reason(&rig.gemini(PLAIN).await, 400, "INVALID_ARGUMENT");
    rig.gemini(PLAIN).await;
    assert_eq!(reason(&rig.gemini(STREAM).await, 402, "RESOURCE_EXHAUSTED"), "budget_exceeded");
    reason(&rig.gemini(PLAIN).raw("{").await, 400, "INVALID_ARGUMENT");
    reason(&rig.gemini("nobodys:generateContent").await, 400, "INVALID_ARGUMENT");
    for path in
        ["/v1beta/models/gemini:predict", "/v1beta/cachedContents", "/v1beta/models/gemini:batchGenerateContent"]
    {
        reason(&rig.gemini("").at(path).await, 404, "NOT_FOUND");
    }
    let as_list = rig.gemini("gemini:streamGenerateContent").await;
    assert!(as_list.status == 400 && as_list.text.contains("alt=sse"), "{as_list:?}");
    assert_eq!(rig.provider().call_count(), 2);
}

#[tokio::test]
async fn a_call_is_capped_to_what_is_left_for_all_of_its_candidates() {
    let rig = start(budget("limit: $0.014")).await;
    let answer = rig.gemini(PLAIN).set("generationConfig", json!({ "candidateCount": 2 })).await;
    assert_eq!((rig.sent_caps(), answer.cost()), (vec![Some(70)], usd("0.014")));
    assert!(rig.row().await.truncated);
}

#[tokio::test]
async fn a_cut_function_call_is_an_error_and_an_agent_is_told_of_cut_prose() {
    let rig = start(budget("limit: $0.005")).await;
    let agent = |target| rig.gemini(target).set("tools", functions());
    assert_eq!(agent(PLAIN).await.status, 402);

    rig.provider().always(Reply::saying(&"word".repeat(100)));
    let last = agent(STREAM).user("bob").await.events().pop().unwrap();
    let notice = last["candidates"][0]["content"]["parts"][1]["text"].as_str().unwrap();
    assert!(notice.contains("[spendgate]"), "{last}");
    assert_eq!(total(&rig.rows(2).await), rig.provider().bill());
}

#[tokio::test]
async fn the_ladder_swaps_trims_and_lowers_the_effort() {
    let step = "at: 0%, model: { gemini: gemini-cheap }, max_input_tokens: 100, reasoning_effort: low";
    let rig = start(budget(&format!("limit: $100, degrade: [{{ {step} }}]"))).await;
    let turns = json!([turn("user", &" old".repeat(200)), turn("model", "So."), turn("user", "Now?")]);
    rig.gemini(PLAIN).set("contents", turns).await;
    assert_eq!((rig.sent_models(), &rig.sent()["contents"]), (vec!["cheap".into()], &json!([turn("user", "Now?")])));

    let config = json!({ "maxOutputTokens": 100, "thinkingConfig": { "thinkingLevel": "HIGH" } });
    rig.gemini("gemini-thinker:generateContent").set("generationConfig", config).await;
    assert_eq!(rig.sent()["generationConfig"]["thinkingConfig"], json!({ "thinkingLevel": "LOW" }));
}

#[tokio::test]
async fn a_known_prefix_is_held_at_the_cached_rate() {
    let rig = start(budget("limit: $10")).await;
    rig.provider().cache_prompts();
    let mut turns = vec![turn("user", &"x".repeat(10_000))];
    for _ in 0..3 {
        rig.gemini("gemini-reader:streamGenerateContent?alt=sse").set("contents", turns.clone()).await;
        turns.extend([turn("model", "Done."), turn("user", "More.")]);
    }
    let rows = rig.rows(3).await;
    assert!(rows[2].expected_usd.unwrap() < usd("0.02") && rows[2].hold_usd > usd("0.1"), "{:?}", rows[2]);
    assert_eq!(total(&rows), rig.provider().bill());
}

#[tokio::test]
async fn stored_input_is_counted_first_and_is_its_first_users_alone() {
    let rig = start(plan("")).await;
    rig.provider().count_input_as(1000);
    let call = || rig.gemini("gemini-reader:generateContent");
    let file = json!([{ "parts": [{ "fileData": { "fileUri": "files/report" } }] }]);
    for call in [call().set("cachedContent", "cachedContents/notes"), call().set("contents", file)] {
        assert_eq!(call.clone().status().await, 200);
        reason(&call.clone().user("bob").await, 404, "NOT_FOUND");
        reason(&call.at("/v1beta/models/gemini-reader:countTokens").user("bob").await, 404, "NOT_FOUND");
    }
    assert_eq!((rig.provider().call_count(), rig.ledger().await[0].hold_usd), (2, usd("0.014")));
    assert_eq!(rig.provider().counts()[0].body["generateContentRequest"]["cachedContent"], "cachedContents/notes");
}

#[tokio::test]
async fn googles_tools_need_a_hold_and_each_search_is_charged() {
    let searcher = json!({ "holds": { "server_tools": "$0.25" }, "web_search": "$0.01" });
    let rig = Rig::with_gemini(roomy(), json!({ "models": { "gemini-cheap": searcher } })).await;
    let search = |target| rig.gemini(target).set("tools", json!([{ "googleSearch": {} }]));
    reason(&search(PLAIN).await, 400, "INVALID_ARGUMENT");
    let candidate = json!({ "finishReason": "STOP", "groundingMetadata": { "webSearchQueries": ["a", "b"] } });
    let usage = json!({ "promptTokenCount": 5, "candidatesTokenCount": 100 });
    rig.provider().always(Reply::json(&json!({ "candidates": [candidate], "usageMetadata": usage })));
    assert_eq!(search("gemini-cheap:generateContent").await.cost(), usd("0.021"));
}

#[tokio::test]
async fn a_stream_that_breaks_off_ends_in_an_error_and_leaves_the_rest_at_risk() {
    let rig = start(roomy()).await;
    rig.provider().script([Reply::fails_after(0, "UNAVAILABLE"), Reply::ends_after(10)]);
    assert_eq!(rig.gemini(STREAM).await.error()["code"], 502);
    let row = rig.row().await;
    assert_eq!((row.attempts, row.cost_usd, row.at_risk.provider.usd), (2, usd("0.001"), usd("0.009")));
}

#[tokio::test]
async fn counting_is_free_at_google_or_here() {
    let rig = start(budget("limit: $0")).await;
    rig.provider().count_input_as(42);
    let contents = json!([turn("user", &" word".repeat(100))]);
    let count = |model: &str, body: Value| rig.gemini(&format!("{model}:countTokens")).raw(&body.to_string());
    let wrapped =
        json!({ "generateContentRequest": { "model": "models/x", "contents": contents, "tools": functions() } });
    assert_eq!(count("gemini", wrapped).await.json(), json!({ "totalTokens": 42 }));
    let asked = rig.provider().counts().remove(0);
    assert_eq!(
        (asked.model(), &asked.body["generateContentRequest"]["model"]),
        ("standard", &json!("models/standard"))
    );

    let here = count("standard", json!({ "contents": contents })).await.json();
    assert!((100..120).contains(&here["totalTokens"].as_u64().unwrap()), "{here}");
    assert!(rig.ledger().await.is_empty() && rig.provider().counts().len() == 1);
}

#[tokio::test]
async fn embeddings_are_metered_with_or_without_usage() {
    let rig = start(roomy()).await;
    let one = json!({ "model": "models/gemini-embedder", "content": { "parts": [{ "text": " word".repeat(200) }] } });
    let embed = |target, body: &Value| rig.gemini(target).raw(&body.to_string());
    let batch = embed("gemini-embedder:batchEmbedContents", &json!({ "requests": [one, one] })).await;
    assert_eq!((batch.json()["embeddings"].as_array().unwrap().len(), batch.cost()), (2, rig.provider().bill()));
    rig.provider().always(Reply::default().without_usage());
    assert_eq!(embed("gemini-embedder:embedContent", &one).status().await, 200);
    let row = rig.rows(2).await.remove(1);
    assert!(row.usage_source == UsageSource::Counted && (200..400).contains(&row.input_tokens), "{row:?}");

    let elsewhere = embed("embedder:embedContent", &one).await;
    assert!(elsewhere.status == 400 && elsewhere.text.contains("/v1/embeddings"), "{elsewhere:?}");
}

#[tokio::test]
async fn any_provider_is_called_as_the_route_of_its_model_demands() {
    let models = json!({ "standard": { "routes": ["generateContent"] }, "cheap": { "routes": ["messages"] } });
    let config = json!({ "models": models, "providers": { "openai": { "kind": "compatible" } } });
    let rig = Rig::configured(roomy(), config).await;
    for call in [rig.gemini("standard:generateContent"), rig.messages().model("cheap")] {
        assert_eq!(call.status().await, 200);
    }
    let calls = rig.provider().calls();
    assert_eq!([&calls[0].path, &calls[1].path], ["/v1/models/standard:generateContent", "/v1/messages"]);
    assert_eq!([&calls[0].headers["x-goog-api-key"], &calls[1].headers["x-api-key"]], [PROVIDER_KEY; 2]);
    assert!(["authorization", "anthropic-version"].iter().all(|name| calls[1].headers.contains_key(*name)));
}

#[tokio::test]
async fn an_expired_file_or_cache_is_the_requests_fault() {
    let rig = start(roomy()).await;
    let file = "You do not have permission to access the File abc or it may not exist.";
    for message in [file, "CachedContent not found (or permission denied)"] {
        rig.provider().script([Reply::error_saying(403, "PERMISSION_DENIED", message)]);
        let answer = rig.gemini(PLAIN).await;
        assert!(answer.status == 400 && answer.text.contains(message), "{answer:?}");
    }
}

#[tokio::test]
async fn an_error_that_is_no_event_is_told_or_retried_and_costs_nothing() {
    let native = json!({ "provider": "gemini", "input": "$1", "output": "$10", "routes": ["generate_content"] });
    let rig = Rig::with_gemini(roomy(), json!({ "models": { "native": native } })).await;
    let bare = |code: u16| {
        Reply::verbatim("text/event-stream", &format!("{:#}\n", json!({ "error": { "code": code, "message": "No." } })))
    };
    for call in [rig.gemini(STREAM), rig.chat().model("native").stream()] {
        rig.provider().script([bare(503), bare(400)]);
        assert_eq!(call.await.error()["message"], "No.");
    }
    assert!(rig.rows(2).await.iter().all(|row| row.most_usd() == usd("0")));
}

#[tokio::test]
async fn a_model_lists_only_the_methods_that_it_has() {
    let models = json!({
        "by-unit": { "provider": "gemini", "per_search_unit": "$0.002" },
        "by-token": { "provider": "openai", "input": "$1" },
    });
    let rig = Rig::with_gemini(roomy(), json!({ "models": models })).await;
    let (generates, embeds) =
        (json!(["generateContent", "countTokens"]), json!(["embedContent", "batchEmbedContents"]));
    let lacking = ["by-unit", "by-token", "embedder"].map(|name| (name, json!([])));
    for (name, methods) in lacking.into_iter().chain([("free", generates), ("gemini-embedder", embeds)]) {
        let model = rig.get("").at(&format!("/v1beta/models/{name}")).await.json();
        assert_eq!(model["supportedGenerationMethods"], methods, "{name}");
    }
}
