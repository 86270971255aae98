//! The cap that a call gets, so that it is neither cut for nothing nor locks others out.

use serde_json::{Value, json};

use crate::rig::*;

/// `standard` writes 10,000 tokens for a dollar, and here up to 128,000 in all.
async fn rig(policy: PolicyText) -> Rig {
    let long = json!({ "max_output_tokens": 128_000, "max_input_tokens": 1_000_000 });
    let rig = Rig::with_anthropic(policy, json!({ "models": { "standard": long, "claude": long } })).await;
    rig.provider().always(Reply::tokens(1));
    rig
}

fn our_cap(answer: &Answer) -> Option<u64> {
    answer.header("x-spendgate-cap").map(|cap| cap.parse().unwrap())
}

#[tokio::test]
async fn a_large_cap_or_none_gets_its_share_and_a_modest_one_stays() {
    let rig = rig(roomy()).await;
    for (fields, asked, expected) in [
        ("limit: $128", None, None),
        ("limit: $50", None, Some(50_000)),
        ("limit: $50", Some(40_000), None),
        ("limit: $50", Some(128_000), Some(50_000)),
        ("limit: $10", Some(20_000), Some(16_384)),
        ("limit: $2", None, Some(10_000)),
        ("limit: $2", Some(16_384), None),
        ("limit: $1", Some(16_384), Some(5000)),
        ("limit: $0.5", None, Some(4096)),
        ("limit: $0.2", None, Some(2000)),
        ("limit: $50, per: org", None, Some(16_384)),
        ("limit: $500, per: org", None, Some(50_000)),
    ] {
        rig.change_policy(budget(fields));
        let name = format!("{fields} {asked:?}");
        let call = rig.chat().user(&name).naming("org", &name);
        let answer = asked.map_or(call.clone().uncapped(), |cap| call.cap(cap)).await;
        assert_eq!((our_cap(&answer), answer.degraded()), (expected, None), "{name}");
        assert_eq!(rig.sent_caps().pop().unwrap(), expected.or(asked), "{name}");
    }
}

#[tokio::test]
async fn degrade_off_keeps_any_cap_that_fits() {
    let rig = rig(budget("limit: $10")).await;
    let call = rig.chat().naming("degrade", "off");
    assert_eq!([our_cap(&call.clone().cap(90_000).await), our_cap(&call.cap(110_000).await)], [None, Some(16_384)]);
}

#[tokio::test]
async fn after_our_cap_has_cut_an_answer_the_next_call_gets_all_the_room() {
    let rig = rig(budget("limit: $1.2")).await;
    let peer = rig.peer().await;
    peer.chat().uncapped().await;
    rig.provider().script([Reply::default()]);
    assert_eq!(rig.chat().uncapped().await.json()["choices"][0]["finish_reason"], "length");
    let mut caps = Vec::new();
    for call in [rig.chat().user("bob").uncapped(), rig.chat(), peer.chat().uncapped(), rig.chat().uncapped()] {
        caps.push(our_cap(&call.await));
    }
    assert_eq!(caps, [Some(6000), None, Some(5999), Some(4096)]);
    rig.rows(6).await;
    let replay = rig.ask("replay --policy policy.yaml").await;
    assert_eq!(replay["actual"], replay["proposed"]);
}

#[tokio::test]
async fn agents_that_ask_for_everything_do_not_hold_the_whole_backstop() {
    let (rig, gate) =
        (rig(budget("limit: $20").and("global: { budgets: { backstop: { limit: $100 } } }")).await, Gate::default());
    rig.provider().always(Reply::tokens(1).behind(&gate));
    let agents: Vec<_> =
        (0..22).map(|number| rig.chat().user(&number.to_string()).cap(128_000).in_background()).collect();
    rig.provider_has(22).await;
    gate.open();
    assert!(futures_util::future::join_all(agents).await.iter().all(|answer| answer.as_ref().unwrap().status == 200));
}

#[tokio::test]
async fn our_cap_leaves_the_prompt_room_in_the_window() {
    let small = json!({ "max_input_tokens": 8192, "max_output_tokens": 8192 });
    let rig = Rig::configured(budget("limit: $1"), json!({ "models": { "standard": small, "thinker": small } })).await;
    rig.provider().always(Reply::tokens(1));
    // Each prompt's bytes would fill the window. Only `standard` has a tokenizer.
    for (model, words, least) in [("standard", 5000, 2500), ("thinker", 3000, 2000)] {
        let cap = our_cap(&rig.chat().model(model).prompt(&" word".repeat(words as usize)).uncapped().await).unwrap();
        assert!((least..=8192 - words).contains(&cap), "{model}: {cap}");
    }
}

#[tokio::test]
async fn an_agent_is_told_in_text_that_our_cap_cut_its_answer() {
    let rig = rig(budget("limit: $0.005")).await;
    rig.provider().always(Reply::default());
    let types = |answer: &Answer| -> Vec<Value> { answer.events().iter().map(|event| event["type"].clone()).collect() };
    for (user, call) in [("a", rig.messages().model("claude")), ("b", rig.messages())] {
        let answer = call.user(user).header("x-claude-code-session-id", "1").stream().await;
        let [start, delta, _, end, _] = answer.events().last_chunk().cloned().unwrap();
        assert!(delta["delta"]["text"].to_string().contains("cut short"), "{:?}", types(&answer));
        assert_eq!((&start["index"], &end["delta"]["stop_reason"]), (&json!(1), &json!("max_tokens")));
    }
    let answer = rig.responses().user("c").header("session-id", "1").stream().await;
    let [notice, end] = answer.events().last_chunk().cloned().unwrap();
    assert!(notice["item"]["content"][0]["text"].as_str().unwrap().contains("cut short"), "{:?}", types(&answer));
    assert_eq!((&notice["output_index"], &end["type"]), (&json!(1), &json!("response.incomplete")));
    // An app that is no agent gets the provider's text and nothing more.
    assert!(!rig.messages().user("d").stream().await.text.contains("cut short"));
}

#[tokio::test]
async fn codex_is_sent_the_code_and_the_headers_that_it_shows() {
    let rig = rig(budget("limit: $0.005")).await;
    rig.provider().always(Reply::default());
    let tools = json!([{ "type": "function", "name": "look_up", "parameters": { "type": "object" } }]);
    let answer = rig.responses().set("tools", tools).header("originator", "codex_cli_rs").stream().await;
    answer.fails_with(200, "answer_cut_short");
    let [failed, _] = answer.events().last_chunk().cloned().unwrap();
    assert_eq!(failed["response"]["error"]["code"], "invalid_prompt");
    assert_eq!(answer.header("x-codex-primary-window-minutes"), Some("44640"));
}

#[tokio::test]
async fn a_prompt_that_nearly_fills_the_window_still_gets_a_useful_cap() {
    let window = json!({ "max_input_tokens": 200_000, "max_output_tokens": 64_000 });
    let models = json!({ "models": { "claude-reader": window, "thinker": window } });
    let rig = Rig::with_anthropic(budget("limit: $4"), models).await;
    rig.provider().always(Reply::tokens(1).input(183_000, 0));
    rig.provider().count_input_as(183_000);
    // Only Claude's provider counts. The other prompt is guessed to fill the window.
    let prompt = " word".repeat(183_000);
    for (call, expected) in [(rig.messages().model("claude-reader"), 15_170), (rig.chat().model("thinker"), 4096)] {
        assert_eq!(our_cap(&call.prompt(&prompt).cap(64_000).await), Some(expected));
    }
}

#[tokio::test]
async fn a_failed_call_does_not_use_up_the_larger_cap_after_a_cut() {
    let rig = rig(budget("limit: $3")).await;
    rig.provider().script([Reply::tokens(20_000), Reply::error(400, "bad")]);
    assert_eq!(rig.chat().uncapped().times(4).await, [200, 400, 200, 200]);
    assert_eq!(rig.sent_caps(), [15_000, 15_000, 15_000, 7499].map(Some));
}
