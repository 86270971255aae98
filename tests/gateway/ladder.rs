//! Degrading a call, and never breaking it in silence.

use serde_json::json;

use crate::rig::*;

/// A policy whose step applies from the first call.
fn always(step: &str) -> PolicyText {
    budget(&format!("limit: $100, degrade: [{{ at: 0%, {step} }}]"))
}

#[tokio::test]
async fn every_step_reached_applies_and_a_later_one_overrides() {
    let steps = "{ at: 10%, max_tokens: 50 }, { at: 15%, model: { standard: cheap } }, { at: 15.5%, max_tokens: 20 }";
    let rig = Rig::start(budget(&format!("limit: $0.10, degrade: [{steps}]"))).await;
    let mut shown = Vec::new();
    for _ in 0..4 {
        shown.push(rig.responses().await.degraded().unwrap_or_default().to_owned());
    }
    assert_eq!(shown, ["", "max_tokens=50", "max_tokens=50, model=cheap", "max_tokens=20, model=cheap"]);
    let row = rig.rows(4).await.remove(3);
    assert_eq!((row.model_requested.as_deref(), row.model.as_deref()), (Some("standard"), Some("cheap")));
    assert_eq!((row.degraded, row.limit), (vec!["max_tokens".into(), "model".into()], Some("monthly".into())));
}

#[tokio::test]
async fn steps_follow_settled_spend_and_not_holds() {
    let rig = Rig::start(budget("limit: $1, degrade: [{ at: 50%, model: { standard: cheap } }]")).await;
    rig.provider().script([Reply::default().behind(&Gate::default())]);
    let _holder = rig.chat().cap(8000).dial().await;
    rig.provider_has(1).await;
    assert_eq!(rig.chat().await.degraded(), None);
}

#[tokio::test]
async fn a_cap_step_never_raises_a_cap_or_goes_under_the_minimum_or_cuts_a_tool_call() {
    let rig = Rig::start(always("max_tokens: 5")).await;
    rig.chat().await;
    assert_eq!(rig.chat().cap(10).await.degraded(), None);
    rig.chat().set("tools", tools()).await;
    rig.responses().wanting_json().await;
    assert_eq!(rig.sent_caps(), [Some(16), Some(10), Some(100), Some(100)]);
}

#[tokio::test]
async fn swaps_do_not_chain_or_go_to_a_dearer_model() {
    let rig = Rig::start(always("model: { standard: cheap, cheap: free, free: standard }")).await;
    for model in ["standard", "cheap", "free"] {
        rig.chat().model(model).await;
    }
    assert_eq!(rig.sent_models(), ["cheap", "free", "free"]);
}

#[tokio::test]
async fn patterns_pick_the_models_that_are_allowed_counted_and_swapped() {
    let swap = "degrade: [{ at: 0%, model: { '*': cheap } }]";
    let budgets = format!("all: {{ limit: $9, {swap} }}, free: {{ limit: 1 requests, models: [fr*] }}");
    let policy = plan(&format!("models: [stand*, '*e', ch*p, think*], budgets: {{ {budgets} }}"));
    let keys = json!([{ "name": "web", "secret": APP_KEY, "models": ["*d", "c*", "free", "read*"] }]);
    let rig = Rig::configured(policy, json!({ "keys": keys })).await;
    assert_eq!(rig.chat().await.degraded(), Some("model=cheap"));
    assert_eq!(rig.chat().model("cheap").await.degraded(), None);
    rig.chat().model("free").await;
    rig.chat().model("free").await.fails_with(402, "budget_exceeded");
    for barred in ["reader", "thinker"] {
        rig.chat().model(barred).await.fails_with(403, "forbidden");
    }
    assert_eq!(rig.sent_models(), ["cheap", "cheap", "free"]);
}

#[tokio::test]
async fn a_swap_is_skipped_when_its_target_cannot_take_the_call() {
    let changes = json!({ "models": { "cheap": { "features": ["tools"], "max_input_tokens": 1000 } } });
    let rig = Rig::configured(always("model: { standard: cheap }"), changes).await;
    rig.chat().set("tools", tools()).await;
    rig.chat().wanting_json().await;
    rig.chat().prompt(&"a b ".repeat(2000)).await;
    assert_eq!(rig.sent_models(), ["cheap", "standard", "standard"]);
}

#[tokio::test]
async fn a_swap_adapts_the_call_to_its_target() {
    let policy = always("model: { standard: gpt-6-luna, thinker: cheap, reader: gpt-6.2-sol }");
    let rig = Rig::start(policy).await;
    rig.chat().set("tools", tools()).await;
    assert!(rig.sent()["model"] == "gpt-6-luna" && rig.sent()["reasoning_effort"] == "none", "{}", rig.sent());
    rig.chat().model("thinker").set("reasoning_effort", "high").await;
    assert_eq!(rig.sent()["model"], "thinker", "the caller asked for reasoning, which `cheap` lacks");
    rig.chat().model("thinker").set("reasoning_effort", "none").await;
    assert!(rig.sent()["model"] == "cheap" && rig.sent()["reasoning_effort"].is_null(), "{}", rig.sent());
    rig.chat().model("reader").cap(4000).set("temperature", 0.2).await;
    assert!(rig.sent()["model"] == "gpt-6.2-sol" && rig.sent()["temperature"].is_null(), "{}", rig.sent());
    rig.chat().model("reader").cap(4000).set("tools", tools()).await;
    assert_eq!(rig.sent()["model"], "reader", "gpt-6.2-sol can't use tools on chat");
}

#[tokio::test]
async fn an_effort_step_only_ever_lowers_effort() {
    let rig = Rig::start(always("reasoning_effort: low")).await;
    let answer = rig.chat().model("gpt-6-luna").set("reasoning_effort", "high").await;
    assert_eq!((answer.degraded(), &rig.sent()["reasoning_effort"]), (Some("reasoning_effort=low"), &json!("low")));
    rig.responses().model("gpt-6-luna").set("reasoning", json!({ "effort": "high", "summary": "auto" })).await;
    assert_eq!(rig.sent()["reasoning"], json!({ "effort": "low", "summary": "auto" }));
    assert_eq!(rig.chat().model("gpt-6-luna").set("reasoning_effort", "none").await.degraded(), None);
    assert_eq!(rig.chat().await.degraded(), None);
}

#[tokio::test]
async fn across_budgets_the_smallest_cap_wins_and_the_fullest_picks_the_model() {
    let rig = Rig::start(plan(
        "budgets: {
            wide: { limit: $10, degrade: [{ at: 0%, max_tokens: 30, model: { standard: free } }] },
            narrow: { limit: $1, degrade: [{ at: 0%, max_tokens: 60, model: { standard: cheap } }] } }",
    ))
    .await;
    rig.chat().model("thinker").await;
    assert_eq!(rig.chat().await.degraded(), Some("max_tokens=30, model=cheap"));
}

#[tokio::test]
async fn a_later_step_is_tried_before_the_cap_is_squeezed() {
    let rig = Rig::start(budget("limit: $0.005, degrade: [{ at: 90%, model: { standard: cheap } }]")).await;
    assert_eq!(rig.chat().await.degraded(), Some("model=cheap"));
    assert_eq!(rig.sent_caps(), [Some(100)]);
}

#[tokio::test]
async fn the_grace_zone_serves_only_fully_degraded_calls() {
    let fields = "limit: $0.02, stop_at: 110%, degrade: [{ at: 100%, model: { standard: cheap } }]";
    let rig = Rig::start(budget(fields)).await;
    assert_eq!(rig.chat().naming("degrade", "off").times(3).await, [200, 200, 402]);
    assert_eq!(rig.chat().times(3).await, [200, 200, 402]);
    assert_eq!(rig.sent_models(), ["standard", "standard", "cheap", "cheap"]);
    assert_eq!(rig.provider().bill(), usd("0.022"));
}

#[tokio::test]
async fn an_answer_that_our_cap_broke_is_an_error_and_is_charged() {
    let rig = Rig::start(budget("limit: $0.005")).await;
    let flat_tools = json!([{ "type": "function", "name": "look_up" }]);
    let calls = [
        rig.chat().wanting_json(),
        rig.responses().wanting_json(),
        rig.chat().set("tools", tools()),
        rig.responses().set("tools", flat_tools),
    ];
    for (number, call) in calls.into_iter().enumerate() {
        call.clone().user(&format!("plain{number}")).await.fails_with(402, "answer_cut_short");
        let streamed = call.user(&format!("stream{number}")).stream().await;
        streamed.fails_with(200, "answer_cut_short");
        assert!(!streamed.text.contains(r#""finish_reason":"length""#) && !streamed.text.contains("[DONE]"));
    }
    let rows = rig.rows(8).await;
    assert!(rows.iter().all(|row| row.truncated && row.error_code.as_deref() == Some("answer_cut_short")));
    assert_eq!(total(&rows), usd("0.04"));
}

#[tokio::test]
async fn an_answer_that_spent_our_cap_on_thinking_is_an_error() {
    let rig = Rig::start(always("max_tokens: 50")).await;
    rig.provider().always(Reply::default().reasoning(80));
    for call in rig.both_routes() {
        call.model("thinker").await.fails_with(402, "answer_cut_short");
    }
}

#[tokio::test]
async fn cut_prose_whole_json_and_the_callers_own_cap_are_not_errors() {
    let rig = Rig::start(budget("limit: $0.005")).await;
    assert_eq!(rig.chat().await.json()["choices"][0]["finish_reason"], "length");
    assert_eq!(rig.chat().user("bob").wanting_json().cap(20).status().await, 200);
    rig.provider().always(Reply::tokens(30));
    let answer = rig.chat().user("eve").wanting_json().await;
    assert_eq!((answer.status, answer.header("x-spendgate-cap")), (200, Some("50")));
}
