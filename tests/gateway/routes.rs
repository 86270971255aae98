//! No route goes round the meter, and the free ones give nothing away.

use serde_json::{Value, json};
use spendgate::facts::Route;
use spendgate::gateway::METERED_ROUTES;

use crate::media::form;
use crate::rig::*;

fn response(status: &str, usage: Value) -> Reply {
    Reply::json(&json!({ "id": "resp_1", "status": status, "output": [], "usage": usage }))
}

#[tokio::test]
async fn every_route_of_the_router_is_stopped_by_a_limit() {
    let rig = Rig::with_gemini(budget("limit: 0 requests"), json!({})).await;
    for (path, route) in METERED_ROUTES {
        let json = |model| rig.post(path, json!({ "model": model, "input": "Hello.", "max_tokens": 100 }));
        let call = match route {
            Route::Chat | Route::Responses | Route::Messages | Route::Completions => json("standard"),
            Route::Embeddings => json("embedder"),
            Route::Images | Route::ImageEdits => json("gpt-image-2"),
            Route::Speech => json("tts-1"),
            Route::Transcriptions | Route::Translations => form(&rig, path, &[("model", "whisper-1"), ("file", "x")]),
            Route::Moderations => json("omni-moderation-latest"),
            Route::Rerank => json("embedder").set("query", "Hello.").set("documents", json!(["Hi."])),
            Route::GenerateContent | Route::EmbedContent | Route::BatchEmbedContents => {
                let body = json!({ "contents": [], "content": {}, "requests": [] });
                rig.post(&(path.replace("{model}", "gemini") + "?alt=sse"), body)
            }
        };
        assert_eq!(call.status().await, 402, "{path}");
    }
    for path in ["uploads", "threads/runs", "fine_tuning/jobs", "realtime/client_secrets", "responses/compact"] {
        assert_eq!([rig.post(path, json!({})).status().await, rig.get(path).status().await], [404; 2], "{path}");
    }
    assert!(rig.rows(METERED_ROUTES.len() as u64).await.iter().all(|row| row.outcome == Outcome::Refused));
    assert_eq!(rig.provider().call_count(), 0);
}

#[tokio::test]
async fn counting_is_free_and_names_the_model_as_its_provider_does() {
    for (kind, path) in [("openai", "responses/input_tokens"), ("anthropic", "messages/count_tokens")] {
        let models = json!({ "standard": { "upstream_name": "theirs" } });
        let config = json!({ "models": models, "providers": { "openai": { "kind": kind } } });
        let rig = Rig::configured(budget("limit: $0"), config).await;
        rig.provider().count_input_as(42);
        let count = |model| rig.post(path, json!({ "model": model }));
        assert_eq!(count("standard").await.json()["input_tokens"], 42);
        let asked = rig.provider().counts().pop().unwrap();
        assert_eq!((&asked.path, &asked.body), (&format!("/v1/{path}"), &json!({ "model": "theirs" })));
        assert_eq!([count("unknown").status().await, count("standard").key("wrong").status().await], [400, 401]);
        assert!(rig.ledger().await.is_empty());
    }
}

#[tokio::test]
async fn messages_for_another_vendor_are_counted_here() {
    let rig = Rig::start(plan("")).await;
    let messages = json!([{ "role": "user", "content": " word".repeat(100) }]);
    let answer = rig.post("messages/count_tokens", json!({ "model": "standard", "messages": messages })).await;
    assert!((100..120).contains(&answer.json()["input_tokens"].as_u64().unwrap()), "{answer:?}");
}

#[tokio::test]
async fn the_provider_counts_before_a_call_is_refused_for_its_bytes() {
    let rig = Rig::start(budget("limit: $0.10")).await;
    rig.provider().always(Reply::tokens(100).input(5000, 0));
    let call = rig.responses().model("reader");
    let long = call.clone().prompt(&"word ".repeat(5000));
    long.clone().await.fails_with(402, "call_too_expensive");
    rig.provider().count_input_as(5000);
    assert_eq!([call.user("bob").status().await, long.status().await], [200; 2]);

    let counts = rig.provider().counts();
    assert_eq!((counts.len(), counts[0].cap()), (1, None));
    assert_eq!(rig.rows(3).await[2].hold_usd, usd("0.058"));
}

#[tokio::test]
async fn input_that_bytes_cannot_bound_is_counted_first() {
    let rig = Rig::start(plan("")).await;
    rig.provider().count_input_as(1000);
    let file = json!([{ "role": "user", "content": [{ "type": "input_file", "file_id": "file_1" }] }]);
    rig.responses().model("reader").set("input", file).await;
    assert_eq!(rig.row().await.hold_usd, usd("0.014"));
}

#[tokio::test]
async fn a_stored_response_is_its_makers_alone_even_after_a_restart() {
    let rig = Rig::start(plan("")).await;
    rig.provider().always(response("completed", json!({ "input_tokens": 1, "output_tokens": 100 })));
    rig.responses().await;
    let rig = rig.restart().await;
    let requests = [
        rig.get("responses/resp_1?include%5B%5D=a"),
        rig.get("responses/resp_1/input_items"),
        rig.post("responses/resp_1/cancel", Value::Null),
        rig.get("responses/resp_1").method("DELETE"),
        rig.responses().set("previous_response_id", "resp_1"),
    ];
    for request in requests.clone() {
        request.user("bob").await.fails_with(404, "not_found");
    }
    rig.get("responses/resp_2").await.fails_with(404, "not_found");
    assert_eq!(rig.provider().call_count(), 1);
    for request in requests {
        assert_eq!(request.await.json()["id"], "resp_1");
    }
    assert_eq!(total(&rig.rows(3).await), usd("0.02"));
}

#[tokio::test]
async fn a_background_response_is_charged_once_though_nobody_polls() {
    let (rig, gate) = (Rig::start(budget("limit: $1")).await, Gate::default());
    rig.provider().script([response("queued", Value::Null), response("in_progress", Value::Null)]);
    rig.provider().always(response("completed", json!({ "input_tokens": 1, "output_tokens": 40 })).behind(&gate));
    assert_eq!(rig.responses().set("background", true).await.json()["status"], "queued");
    assert_eq!(rig.budget("monthly").await["held"], 0.01);

    gate.open();
    assert_eq!(rig.row().await.cost_usd, usd("0.004"));
    assert_eq!(rig.get("responses/resp_1").times(2).await, [200; 2]);
    assert_eq!(rig.row().await.usage_source, UsageSource::Provider);
}

#[tokio::test]
async fn a_background_response_is_followed_past_its_broken_stream() {
    let rig = Rig::start(plan("")).await;
    let created = json!({ "type": "response.created", "response": { "id": "resp_1", "status": "queued" } });
    rig.provider().script([Reply::verbatim("text/event-stream", &format!("data: {created}\n\n"))]);
    rig.provider().always(response("cancelled", Value::Null));
    rig.responses().set("background", true).header("openai-beta", "polled").stream().await;
    let row = rig.row().await;
    assert_eq!(rig.provider().calls()[1].headers["openai-beta"], "polled");
    assert_eq!((row.cost_usd, row.at_risk.caller.usd, rig.provider().call_count()), (usd("0"), usd("0.01"), 2));
}

#[tokio::test]
async fn an_azure_deployment_names_the_model() {
    let rig = Rig::start(roomy()).await;
    let azure = |call: Call, path: &str| {
        call.at(&format!("/openai/{path}?api-version=2024-10-21"))
            .without_header("authorization")
            .header("api-key", APP_KEY)
    };
    let calls = [
        azure(rig.chat(), "deployments/cheap/chat/completions"),
        azure(rig.post("", json!({ "input": "Hello." })), "deployments/embedder/embeddings"),
        azure(rig.responses(), "responses"),
        azure(rig.chat().stream(), "v1/chat/completions"),
    ];
    for call in calls {
        assert_eq!(call.status().await, 200);
    }
    assert_eq!(rig.sent_models(), ["cheap", "embedder", "standard", "standard"]);
    assert_eq!(azure(rig.get(""), "models").await.json()["object"], "list");
    azure(rig.get(""), "deployments/cheap/assistants").await.fails_with(404, "not_found");

    rig.provider().always(Reply::json(&json!({ "text": "Hello." })));
    assert_eq!(
        azure(form(&rig, "", &[("file", "x")]), "deployments/whisper-1/audio/transcriptions").status().await,
        200
    );
    assert_eq!(rig.rows(5).await[4].model.as_deref(), Some("whisper-1"));
}

#[tokio::test]
async fn our_own_query_parameters_never_reach_a_provider() {
    let rig = Rig::start(plan("")).await;
    rig.provider().always(response("completed", json!({ "input_tokens": 1, "output_tokens": 100 })));
    rig.responses().await;
    let path = format!("/openai/responses/resp_1?api-version=1&key={APP_KEY}&stream=false");
    assert_eq!(rig.get("").at(&path).without_header("authorization").status().await, 200);
    assert_eq!(rig.provider().calls()[1].query, "stream=false");
}

async fn with_three_models() -> Rig {
    Rig::start(plan("models: [cheap, free, standard]")).await
}

#[tokio::test]
async fn anthropics_clients_page_through_the_models() {
    let rig = with_three_models().await;
    let get = |path: &str| rig.get(path).header("anthropic-version", "2023-06-01");
    let page = async |query: &str| {
        let page = get(&format!("models?{query}")).await.json();
        json!([page["first_id"], page["last_id"], page["has_more"]])
    };
    assert_eq!(page("").await, json!(["cheap", "standard", false]));
    assert_eq!(page("limit=2").await, json!(["cheap", "free", true]));
    assert_eq!(page("limit=2&after_id=free").await, json!(["standard", "standard", false]));
    assert_eq!(page("limit=1&before_id=standard").await, json!(["free", "free", true]));
    assert_eq!(page("after_id=standard").await, json!([null, null, false]));

    let model = get("models/cheap%5B1m%5D").await.json();
    assert_eq!(json!([model["id"], model["type"], model["max_tokens"]]), json!(["cheap", "model", 16_384]));
    for (path, status) in [("models/reader", 404), ("models?limit=x", 400), ("skills", 404)] {
        let answer = get(path).await;
        assert_eq!((answer.status, &answer.json()["type"]), (status, &json!("error")));
    }
}

#[tokio::test]
async fn googles_clients_page_through_the_models() {
    let rig = with_three_models().await;
    let first = rig.get("").at("/v1beta/models?pageSize=2").await.json();
    assert_eq!(first["models"][1]["name"], "models/free");
    let token = first["nextPageToken"].as_str().unwrap();
    let last = rig.get(&format!("models?pageToken={token}&key={APP_KEY}")).await.json();
    assert_eq!((&last["models"][0]["name"], last.get("nextPageToken")), (&json!("models/standard"), None));

    let model = rig.get("").at("/v1beta/models/cheap").await.json();
    assert_eq!(model["supportedGenerationMethods"], json!(["generateContent", "countTokens"]));
    assert_eq!(rig.get("").at("/v1beta/models/reader").await.error()["status"], "NOT_FOUND");
}
