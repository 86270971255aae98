//! The provider's own limits and outages.

use std::time::Duration;

use serde_json::{Value, json};

use crate::rig::*;

fn rate_limited() -> Reply {
    Reply::error(429, "rate_limit_exceeded")
}

fn attempts(count: u32) -> Value {
    json!({ "providers": { "openai": { "retry": { "attempts": count } } } })
}

/// A gateway whose `standard` falls back to `cheap`, at another provider.
async fn with_fallback(policy: PolicyText) -> (Rig, spendgate::simulator::Simulator) {
    let spare = simulator().await;
    let mut changes = attempts(1);
    changes["providers"]["spare"] = provider_config(&spare);
    changes["models"] = json!({ "standard": { "fallbacks": ["cheap"] }, "cheap": { "provider": "spare" } });
    (Rig::configured(policy, changes).await, spare)
}

#[tokio::test]
async fn a_wait_is_respected_in_every_spelling() {
    let spellings = [
        rate_limited().header("retry-after-ms", 600).header("retry-after", 3600),
        rate_limited().header("retry-after", 0.6),
        Reply::error_saying(429, "rate_limit_exceeded", "Rate limit reached. Please try again in 600ms."),
    ];
    let checks = spellings.map(async |reply| {
        let rig = Rig::start(roomy()).await;
        rig.provider().script([reply]);
        assert_eq!(rig.chat().status().await, 200);
        let calls = rig.provider().calls();
        assert!(calls[1].arrived - calls[0].arrived >= Duration::from_millis(600));
        let row = rig.row().await;
        assert_eq!((row.attempts, row.provider_rate_limits, row.limit, row.cost_usd), (2, 1, None, usd("0.01")));
    });
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn what_cannot_succeed_is_tried_once_and_charged_nothing() {
    let hopeless = [
        rate_limited().header("retry-after", "Fri, 01 Jan 2100 00:00:00 GMT"),
        Reply::error(429, "credit_balance_exhausted"),
        Reply::error_saying(429, "rate_limit_exceeded", "Request too large for standard: Limit 100, Requested 900."),
        Reply::error_saying(403, "forbidden", PROVIDER_KEY),
    ];
    for reply in hopeless {
        let rig = Rig::start(roomy()).await;
        rig.provider().always(reply);
        let answer = rig.chat().await;
        assert!(![200, 401, 403, 429].contains(&answer.status) && !answer.text.contains(PROVIDER_KEY), "{answer:?}");
        assert_eq!(answer.header("x-should-retry"), Some("false"));
        assert_eq!((rig.provider().call_count(), rig.row().await.cost_usd), (1, usd("0")));
    }
}

#[tokio::test]
async fn spent_retries_are_a_503_and_never_the_providers_429() {
    let checks = [rate_limited(), Reply::error(503, "server_is_overloaded"), Reply::error(529, "overloaded")].map(
        async |reply| {
            let rig = Rig::configured(roomy(), attempts(2)).await;
            rig.provider().always(reply);
            rig.chat().await.fails_with(503, "provider_unavailable");
            let row = rig.row().await;
            assert_eq!((row.attempts, row.outcome, row.cost_usd), (2, Outcome::ProviderError, usd("0")));
        },
    );
    futures_util::future::join_all(checks).await;
}

#[tokio::test]
async fn a_500_is_retried_only_once() {
    let rig = Rig::start(roomy()).await;
    rig.provider().always(Reply::error(500, "server_error"));
    assert!([502, 503].contains(&rig.chat().status().await));
    assert_eq!((rig.provider().call_count(), rig.row().await.cost_usd), (2, usd("0")));
}

#[tokio::test]
async fn a_provider_that_takes_no_connections_is_retried_and_costs_nothing() {
    // Bound but not listening, so that connections are refused and nothing else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let mut changes = attempts(2);
    changes["providers"]["openai"]["base_url"] = format!("http://{}/v1", closed.local_addr().unwrap()).into();
    let rig = Rig::configured(roomy(), changes).await;
    rig.chat().await.fails_with(503, "provider_unavailable");
    let row = rig.row().await;
    assert_eq!((row.attempts, row.usage_source), (2, UsageSource::None));
}

#[tokio::test]
async fn a_rate_limit_inside_a_stream_is_retried_unseen_before_any_output() {
    let rig = Rig::start(roomy()).await;
    for (call, opening) in rig.both_routes().into_iter().zip([r#""role":"assistant""#, "event: response.created"]) {
        rig.provider().script([Reply::fails_after(0, "rate_limit_exceeded")]);
        let answer = call.stream().await;
        assert!(answer.error().is_null() && answer.text.matches(opening).count() == 1, "{answer:?}");
    }
    let rows = rig.rows(2).await;
    assert!(rows.iter().all(|row| (row.attempts, row.provider_rate_limits) == (2, 1)));
    assert_eq!(total(&rows), rig.provider().bill());
}

#[tokio::test]
async fn a_429_closes_the_window_for_that_model_alone() {
    let rig = Rig::start(roomy()).await;
    rig.provider().script([rate_limited().header("retry-after", 3600)]);
    for user in ["ada", "bob"] {
        rig.chat().user(user).await.fails_with(503, "provider_unavailable");
    }
    assert_eq!(rig.chat().model("cheap").status().await, 200);
    assert_eq!(rig.sent_models(), ["standard", "cheap"]);
}

#[tokio::test]
async fn interactive_calls_leave_a_closed_window_ahead_of_background_ones() {
    let rig = Rig::start(roomy().and("tasks: { job: { background: true } }")).await;
    rig.provider().script([rate_limited().header("retry-after", 1)]);
    let first = rig.chat().task("job").in_background();
    rig.provider_has(1).await;
    rig.chat().model("cheap").await;
    let jobs = tokio::spawn(rig.chat().task("job").at_once(5));
    eventually("the jobs to be admitted", async || rig.budget("monthly").await["held"] == 0.06).await;
    assert_eq!(rig.chat().cap(7).status().await, 200);
    assert_eq!((first.await.unwrap().status, statuses(&jobs.await.unwrap())), (200, vec![200; 5]));
    assert_eq!(rig.sent_caps()[2], Some(7));
}

#[tokio::test]
async fn a_caller_who_leaves_between_attempts_is_not_sent_again() {
    let rig = Rig::start(roomy()).await;
    rig.provider().script([rate_limited().header("retry-after", 2)]);
    let line = rig.chat().dial().await;
    rig.provider_has(1).await;
    line.hang_up().await;
    assert_eq!((rig.row().await.cost_usd, rig.provider().call_count()), (usd("0"), 1));
}

#[tokio::test]
async fn a_fallback_takes_over_under_one_row_at_its_own_price() {
    let (rig, spare) = with_fallback(roomy()).await;
    rig.provider().always(Reply::error(503, "server_is_overloaded"));
    assert_eq!(rig.chat().await.cost(), spare.bill());
    let row = rig.row().await;
    assert_eq!((row.model_requested.as_deref(), row.model.as_deref()), (Some("standard"), Some("cheap")));
    assert_eq!((row.provider.as_deref(), row.attempts, row.hold_usd), (Some("spare"), 2, usd("0.001")));
    assert_eq!(rig.budget("monthly").await["held"], 0);
}

#[tokio::test]
async fn no_fallback_follows_a_bad_request_or_a_call_that_may_be_billed_or_leaves_the_plan() {
    let (rig, spare) = with_fallback(roomy().and_plan("narrow", "models: [standard]")).await;
    rig.provider().script([Reply::error(400, "bad"), Reply::garbage(), Reply::error(503, "server_is_overloaded")]);
    assert_eq!(rig.chat().times(2).await, [400, 502]);
    assert_eq!(rig.chat().naming("plan", "narrow").status().await, 503);
    assert_eq!(spare.call_count(), 0);
}

#[tokio::test]
async fn a_fallback_spends_one_request_of_a_governor() {
    let (rig, _spare) = with_fallback(plan("governors: { rate: { rate: 2 requests/hr } }")).await;
    rig.provider().always(Reply::error(503, "server_is_overloaded"));
    assert_eq!(rig.chat().times(3).await, [200, 200, 429]);
}

#[tokio::test]
async fn a_fallback_keeps_to_its_own_models_governor() {
    let (rig, _spare) = with_fallback(plan("governors: { rate: { rate: 1 requests/hr, models: [cheap] } }")).await;
    rig.provider().always(Reply::error(503, "server_is_overloaded"));
    assert_eq!(rig.chat().times(2).await, [200, 503]);
}

#[tokio::test]
async fn a_fallback_whose_context_is_too_small_gives_way_to_the_next() {
    let mut changes = attempts(1);
    changes["models"] = json!({ "standard": { "fallbacks": ["free", "cheap"] }, "free": { "max_input_tokens": 50 } });
    let rig = Rig::configured(roomy(), changes).await;
    rig.provider().script([Reply::error(503, "server_is_overloaded")]);
    assert_eq!(rig.chat().prompt(&"word ".repeat(100)).status().await, 200);
    assert_eq!(rig.sent_models(), ["standard", "cheap"]);
}
