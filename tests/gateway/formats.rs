//! Calls in one format to a provider that speaks another.

use serde_json::{Value, json};

use crate::rig::*;

/// A model for each format, whose provider speaks only that, and the end of the path that it is called on.
const MODELS: [(&str, &str); 4] =
    [("standard", "/chat/completions"), ("cheap", "/responses"), ("claude", "/messages"), ("gemini", "enerateContent")];

async fn rig(policy: PolicyText) -> Rig {
    let only = |route: &str| json!({ "routes": [route] });
    let models = json!({ "standard": only("chat"), "cheap": only("responses"), "gemini": only("generate_content") });
    Rig::with_vendors(&[Site::add_anthropic, Site::add_gemini], policy, json!({ "models": models })).await
}

/// The usual call to a model in each format.
fn calls(rig: &Rig, model: &str, is_stream: bool) -> [Call; 4] {
    let method = if is_stream { "streamGenerateContent?alt=sse" } else { "generateContent" };
    let named = |call: Call| call.model(model).set("stream", is_stream);
    [named(rig.chat()), named(rig.responses()), named(rig.messages()), rig.gemini(&format!("{model}:{method}"))]
}

#[tokio::test]
async fn any_caller_reaches_any_provider_and_pays_what_was_billed() {
    let rig = rig(roomy()).await;
    rig.provider().always(Reply::tokens(3));
    for ((model, path), is_stream) in MODELS.into_iter().flat_map(|model| [(model, false), (model, true)]) {
        for call in calls(&rig, model, is_stream) {
            let answer = call.await;
            assert!(answer.status == 200 && answer.text.matches(" word").count() >= 3, "{model}: {answer:?}");
            assert!(rig.provider().calls().last().unwrap().path.contains(path), "{model}");
        }
    }
    let rows = rig.rows(32).await;
    assert_eq!(total(&rows), rig.provider().bill());
    assert!(rows.iter().all(|row| row.usage_source == UsageSource::Provider && row.output_tokens == 3));
}

#[tokio::test]
async fn our_cap_and_a_broken_stream_hold_on_every_pair() {
    let rig = rig(budget("limit: $0.005")).await;
    for (model, _) in MODELS.into_iter().filter(|&(model, _)| model != "cheap") {
        for (number, call) in calls(&rig, model, true).into_iter().enumerate() {
            rig.provider().script([Reply::ends_after(5)]);
            let answer = call.user(&format!("{model}{number}")).await;
            assert_eq!(rig.sent_caps().last(), Some(&Some(50)), "{model}");
            assert!(answer.text.contains("broke off") && !answer.text.contains("response.completed"), "{answer:?}");
        }
    }
}

/// Codex's call, after some turns of a tool loop.
fn codex(rig: &Rig, turns: usize) -> Call {
    let mut input = vec![
        json!({ "role": "developer", "content": "Work. ".repeat(2000) }),
        json!({ "role": "user", "content": "Go." }),
    ];
    for turn in 0..turns {
        let (id, found) = (format!("c{turn}"), "found ".repeat(300));
        input.push(json!({ "type": "function_call", "call_id": id, "name": "look", "arguments": "{}" }));
        input.push(json!({ "type": "function_call_output", "call_id": id, "output": found }));
    }
    let call = rig.responses().set("input", input).set("tools", json!([{ "type": "function", "name": "look" }]));
    call.set("store", false).set("prompt_cache_key", "session").set("client_metadata", json!({ "turn": turns }))
}

#[tokio::test]
async fn a_translated_agent_reads_as_much_from_the_cache_as_an_untranslated_one() {
    let rig = Rig::with_anthropic(roomy(), json!({ "models": { "reader": { "cache_write": "$12.50" } } })).await;
    rig.provider().cache_prompts();
    rig.provider().always(Reply::tokens(5));
    for (model, turns) in
        ["reader", "claude-reader"].into_iter().flat_map(|model| (0..8).map(move |turns| (model, turns)))
    {
        assert_eq!(codex(&rig, turns).model(model).user(model).status().await, 200);
    }
    let rows = rig.rows(16).await;
    let [untranslated, translated] = [&rows[..8], &rows[8..]].map(|rows| {
        let (cached, all) =
            rows.iter().fold((0, 0), |sum, row| (sum.0 + row.cached_input_tokens, sum.1 + row.input_tokens));
        100 * cached / all
    });
    assert!(untranslated > 80 && translated + 1 >= untranslated, "{translated}% against {untranslated}%");
    assert_eq!(total(&rows), rig.provider().bill());
}

#[tokio::test]
async fn a_ladder_moves_codex_to_another_vendor_though_it_has_encrypted_reasoning() {
    let policy = budget("limit: $1000, degrade: [{ at: 0%, model: { standard: claude-cheap } }]");
    let rig = Rig::with_anthropic(policy, json!({})).await;
    let reasoning = json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln" });
    let input = json!([{ "role": "user", "content": "Go." }, reasoning, { "role": "assistant", "content": "Yes." }]);
    let answer = codex(&rig, 0).set("input", input).set("tools", Value::Null).await;
    assert_eq!((answer.degraded(), &answer.json()["object"]), (Some("model=claude-cheap"), &json!("response")));
    assert!(!rig.sent().to_string().contains("c2ln"));
    assert_eq!(answer.json()["created_at"], rig.clock.now().unix_ms() / 1000);
}

#[tokio::test]
async fn web_search_is_left_out_beside_other_tools_and_refused_alone() {
    let (rig, search) = (rig(roomy()).await, json!({ "type": "web_search" }));
    rig.provider().always(Reply::tokens(5));
    let call = rig.responses().model("claude");
    assert_eq!(call.clone().set("tools", json!([search, { "type": "function", "name": "look" }])).status().await, 200);
    assert_eq!(rig.sent()["tools"].as_array().unwrap().len(), 1);
    let refusal = call.set("tools", json!([search])).await;
    assert!(refusal.fails_with(400, "invalid_request")["message"].as_str().unwrap().contains("`web_search`"));
}

#[tokio::test]
async fn a_cap_too_small_for_responses_is_raised_before_it_is_held() {
    let rig = rig(roomy()).await;
    assert_eq!(rig.messages().model("cheap").cap(1).status().await, 200);
    let row = rig.row().await;
    assert_eq!((rig.sent_caps(), row.cost_usd), (vec![Some(16)], row.hold_usd));
}

#[tokio::test]
async fn a_translated_call_is_counted_here() {
    let rig = rig(roomy()).await;
    let counted = rig.post("responses/input_tokens", json!({ "model": "claude", "input": "Say hello." })).await;
    assert!(counted.json()["input_tokens"].as_u64() > Some(0) && rig.provider().counts().is_empty(), "{counted:?}");
}
