//! Anthropic's Messages as a route, and calls that cross between it and chat.

use serde_json::{Value, json};

use crate::rig::*;

async fn rig(policy: PolicyText) -> Rig {
    Rig::with_anthropic(policy, json!({})).await
}

/// Each format of caller, before each format of provider that involves Messages.
fn crossings(rig: &Rig) -> [(Call, &'static str); 3] {
    [
        (rig.messages().model("claude"), "/v1/messages"),
        (rig.chat().model("claude"), "/v1/messages"),
        (rig.messages(), "/v1/chat/completions"),
    ]
}

fn last_path(rig: &Rig) -> String {
    rig.provider().calls().last().unwrap().path.clone()
}

fn streamed_text(answer: &Answer) -> String {
    let piece = |event: &Value| {
        event["delta"]["text"].as_str().or(event["choices"][0]["delta"]["content"].as_str()).map(str::to_owned)
    };
    answer.events().iter().filter_map(piece).collect()
}

#[tokio::test]
async fn every_crossing_is_answered_and_charged_exactly() {
    let rig = rig(roomy()).await;
    for (call, path) in crossings(&rig) {
        let answer = call.clone().await;
        assert_eq!((answer.cost(), last_path(&rig).as_str()), (usd("0.01"), path));
        assert!(answer.text.contains(&" word".repeat(100)));
        assert_eq!(streamed_text(&call.stream().await), " word".repeat(100));
    }
    let rows = rig.rows(6).await;
    assert_eq!((total(&rows), rig.provider().bill()), (usd("0.06"), usd("0.06")));
    assert_eq!([&rows[0].route, &rows[2].route, &rows[4].route], ["messages", "chat", "messages"]);
}

#[tokio::test]
async fn anthropics_headers_go_only_to_anthropic_with_our_key() {
    let rig = rig(roomy()).await;
    let body = json!({ "model": "claude", "max_tokens": 9, "messages": [{ "role": "user", "content": "Hi." }] });
    let call = rig.post("v1/messages?beta=true", body).without_header("authorization").header("x-api-key", APP_KEY);
    let call = call.header("anthropic-version", "2026-10-21").header("anthropic-beta", "one,two");
    assert_eq!([call.clone().status().await, call.model("standard").status().await], [200, 200]);
    let calls = rig.provider().calls();
    let sent = ["anthropic-version", "anthropic-beta", "x-api-key"].map(|name| &calls[0].headers[name]);
    assert_eq!(sent, ["2026-10-21", "one,two", PROVIDER_KEY]);
    assert!(!calls[1].headers.contains_key("anthropic-beta"));
}

#[tokio::test]
async fn cache_reads_and_both_lifetimes_of_writes_are_priced() {
    let rig = rig(roomy()).await;
    rig.provider().always(Reply::tokens(100).input(1100, 1000).writing_cache(2000, 4000));
    let call = rig.messages().model("claude-reader").prompt(&"a".repeat(8000));
    let call = call.set("cache_control", json!({ "type": "ephemeral", "ttl": "1h" }));
    assert_eq!([call.clone().status().await, call.stream().status().await], [200, 200]);
    for row in rig.rows(2).await {
        assert_eq!((row.input_tokens, row.cached_input_tokens, row.cache_write_tokens), (7100, 1000, 6000));
        assert_eq!(row.cost_usd, usd("0.11"));
        assert!(row.hold_usd >= row.cost_usd);
    }
    assert_eq!(rig.provider().bill(), usd("0.22"));
}

#[tokio::test]
async fn parallel_calls_stay_under_the_ceiling_and_are_refused_in_anthropics_shape() {
    let rig = rig(budget("limit: $0.05")).await;
    let answers = rig.messages().model("claude").at_once(20).await;
    assert_eq!(statuses(&answers), [vec![200; 5], vec![402; 15]].concat());
    assert_eq!(rig.provider().bill(), usd("0.05"));
    let refusal = rig.messages().await;
    assert_eq!(refusal.fails_with(402, "budget_exceeded")["type"], "billing_error");
    assert_eq!(refusal.json()["type"], "error");
    assert_eq!(rig.messages().key("wrong").await.json()["type"], "error");
}

#[tokio::test]
async fn a_thinking_budget_follows_the_cap_that_is_affordable() {
    let rig = rig(budget("limit: $0.30")).await;
    let thinking = json!({ "type": "enabled", "budget_tokens": 8000 });
    assert_eq!(rig.messages().model("claude").cap(16_000).set("thinking", thinking).status().await, 200);
    assert_eq!([&rig.sent()["max_tokens"], &rig.sent()["thinking"]["budget_tokens"]], [3000, 1500]);
}

#[tokio::test]
async fn a_ladder_trims_and_caps_messages_and_a_task_instructs_it() {
    let policy = budget("limit: $1, degrade: [{ at: 0%, max_tokens: 50, max_input_tokens: 100 }]");
    let rig = rig(policy.and("tasks: { default: { instructions: Only Acme. } }")).await;
    let turns = [("user", "word ".repeat(200)), ("assistant", "Yes.".into()), ("user", "And?".into())];
    let turns = turns.map(|(role, content)| json!({ "role": role, "content": content }));
    let answer = rig.messages().model("claude").set("messages", turns.to_vec()).await;
    assert_eq!(answer.degraded(), Some("max_tokens=50, max_input_tokens=100"));
    assert_eq!(
        rig.sent(),
        json!({ "model": "standard", "max_tokens": 50, "system": "Only Acme.", "messages": [turns[2]] })
    );
}

#[tokio::test]
async fn a_ladder_crosses_vendors_unless_something_would_be_lost() {
    let rig = rig(budget("limit: $1, degrade: [{ at: 0%, model: { claude: cheap, standard: claude-cheap } }]")).await;
    let answer = rig.messages().model("claude").await;
    assert_eq!((answer.degraded(), &answer.json()["type"]), (Some("model=cheap"), &json!("message")));
    let answer = rig.chat().await;
    assert_eq!((answer.degraded(), &answer.json()["object"]), (Some("model=claude-cheap"), &json!("chat.completion")));

    let bash = json!([{ "type": "bash_20250124", "name": "bash" }]);
    for call in [rig.messages().model("claude").set("tools", bash), rig.chat().set("logprobs", true)] {
        let answer = call.await;
        assert_eq!((answer.status, answer.degraded()), (200, None));
    }
}

#[tokio::test]
async fn a_fallback_crosses_vendors() {
    let changes = json!({
        "providers": { "anthropic": { "retry": { "attempts": 1 } } },
        "models": { "claude": { "fallbacks": ["cheap"] } },
    });
    let rig = Rig::with_anthropic(roomy(), changes).await;
    rig.provider().script([Reply::error(529, "overloaded_error")]);
    assert_eq!(streamed_text(&rig.messages().model("claude").stream().await), " word".repeat(100));
    assert_eq!((last_path(&rig).as_str(), rig.row().await.cost_usd), ("/v1/chat/completions", usd("0.001")));
}

#[tokio::test]
async fn what_has_no_equal_is_refused_before_anything_is_sent() {
    let rig = rig(roomy()).await;
    assert_eq!(rig.chat().model("claude").set("n", 2).await.fails_with(400, "invalid_request")["param"], "n");
    assert_eq!((rig.row().await.outcome, rig.provider().call_count()), (Outcome::Refused, 0));
}

#[tokio::test]
async fn the_providers_faults_reach_the_caller_in_its_own_format() {
    let rig = rig(roomy()).await;
    for ((call, _), shape) in crossings(&rig).into_iter().zip([json!("error"), Value::Null, json!("error")]) {
        rig.provider().script([Reply::error_saying(400, "invalid_request_error", "Too long."), Reply::ends_after(5)]);
        let rejected = call.clone().await;
        assert_eq!((rejected.status, &rejected.error()["message"]), (400, &json!("Too long.")));
        assert_eq!(rejected.json()["type"], shape);

        let broken = call.stream().await;
        broken.fails_with(200, "provider_error");
        assert_eq!((streamed_text(&broken), &broken.events().pop().unwrap()["type"]), (" word".repeat(5), &shape));
    }
}

#[tokio::test]
async fn a_broken_stream_keeps_the_input_counts_that_it_began_with() {
    let rig = rig(roomy()).await;
    rig.provider().script([Reply::ends_after(5).input(40, 30)]);
    rig.messages().model("claude").stream().await.fails_with(200, "provider_error");
    let row = rig.rows(1).await.remove(0);
    assert_eq!((row.input_tokens, row.cached_input_tokens, row.output_tokens), (40, 30, 5));
}

#[tokio::test]
async fn a_large_call_is_translated_or_refused_like_a_small_one() {
    let rig = rig(roomy()).await;
    let call = rig.chat().model("claude").prompt(&"word ".repeat(60_000));
    assert_eq!(call.clone().status().await, 200);
    call.set("logprobs", true).await.fails_with(400, "invalid_request");
}

#[tokio::test]
async fn a_toolsets_hidden_prompt_is_held_and_an_advisor_is_refused() {
    let rig = rig(roomy()).await;
    let with_tool = |kind: &str| rig.messages().model("claude").set("tools", json!([{ "type": kind, "name": "it" }]));
    assert_eq!(with_tool("browser_toolset_20260801").status().await, 200);
    assert!(rig.rows(1).await[0].request.as_ref().unwrap().input_bound > 8000);
    with_tool("advisor_20260301").await.fails_with(400, "invalid_request");
}

#[tokio::test]
async fn a_tasks_largest_input_asks_the_provider_about_a_file() {
    let rig = rig(roomy().and("tasks: { support: { max_input_tokens: 2000 } }")).await;
    let file = json!({ "type": "document", "source": { "type": "url", "url": "https://example.com/a.pdf" } });
    let call =
        rig.messages().model("claude").task("support").set("messages", json!([{ "role": "user", "content": [file] }]));
    rig.provider().count_input_as(2001);
    call.clone().await.fails_with(413, "request_too_large");
    rig.provider().count_input_as(1600);
    assert_eq!(call.status().await, 200);
}

#[tokio::test]
async fn a_tool_call_that_our_cap_cut_is_an_error_on_every_crossing() {
    let rig = rig(budget("limit: $0.005")).await;
    let ours = json!([{ "name": "look_up", "input_schema": { "type": "object" } }]);
    for (number, ((call, _), tools)) in crossings(&rig).into_iter().zip([ours.clone(), tools(), ours]).enumerate() {
        let call = call.set("tools", tools);
        call.clone().user(&format!("plain{number}")).await.fails_with(402, "answer_cut_short");
        let streamed = call.user(&format!("stream{number}")).stream().await;
        streamed.fails_with(200, "answer_cut_short");
        // The tool's block is left open, so that no client runs it. Any that is closed is our notice.
        let closes = |event: &Value| event["type"] == "content_block_stop" && event["index"] == 0;
        assert!(!streamed.events().iter().any(closes) && !streamed.text.contains("\"length\""));
    }
}

#[tokio::test]
async fn a_forced_tool_call_is_not_moved_to_a_model_that_refuses_it() {
    let policy = budget("limit: $1, degrade: [{ at: 0%, model: { standard: claude-cheap } }]");
    let rig =
        Rig::with_anthropic(policy, json!({ "models": { "claude-cheap": { "refuses": ["forced_tools"] } } })).await;
    let call = rig.chat().set("tools", tools());
    assert_eq!(call.clone().set("tool_choice", "auto").await.degraded(), Some("model=claude-cheap"));
    assert_eq!(call.set("tool_choice", "required").await.degraded(), None);
}
