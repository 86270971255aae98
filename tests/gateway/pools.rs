//! One model over several keys and deployments.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use spendgate::simulator::{RecordedCall, Simulator};

use crate::rig::*;

/// A gateway whose `standard` is at `openai`, and at the simulator that is returned, as `west`.
async fn pooled(policy: PolicyText, east: Value, west: Value) -> (Rig, Simulator, Receiver) {
    let (provider, hook, mut deployments) = (simulator().await, Receiver::start(), json!([east, west]));
    (deployments[0]["provider"], deployments[1]["provider"]) = ("openai".into(), "west".into());
    let changes = json!({
        "alerts": [{ "url": hook.url }],
        "providers": { "west": provider_config(&provider) },
        "models": { "standard": { "deployments": deployments } },
    });
    (Rig::configured(policy, changes).await, provider, hook)
}

async fn with_standby(policy: PolicyText) -> (Rig, Simulator, Receiver) {
    pooled(policy, json!({}), json!({ "priority": 2 })).await
}

async fn with_keys(keys: &[&str]) -> (Rig, Receiver) {
    let hook = Receiver::start();
    let changes = json!({ "alerts": [{ "url": hook.url }], "providers": { "openai": { "api_key": keys } } });
    (Rig::configured(roomy(), changes).await, hook)
}

async fn serve_users(rig: &Rig, users: usize) {
    for user in 0..users {
        assert_eq!(rig.chat().user(&format!("user{user}")).status().await, 200);
    }
}

fn key_of(call: &RecordedCall) -> String {
    call.headers["authorization"].to_str().unwrap().replace("Bearer ", "")
}

fn keys_used(rig: &Rig) -> Vec<String> {
    rig.provider().calls().iter().map(|call| key_of(call)).collect()
}

fn long_429() -> Reply {
    Reply::error(429, "rate_limit_exceeded").header("retry-after", 30)
}

async fn metric_lines(rig: &Rig, name: &str) -> Vec<String> {
    let page = rig.admin("GET /metrics", Value::Null).await.text;
    page.lines().filter(|line| line.starts_with(name) && !line.ends_with(" 0")).map(Into::into).collect()
}

#[tokio::test]
async fn users_and_runs_spread_and_each_stays_put() {
    let (rig, west, _) = pooled(roomy(), json!({ "weight": 3 }), json!({})).await;
    for _ in 0..2 {
        serve_users(&rig, 60).await;
        for run in 0..60 {
            rig.chat().naming("run", &format!("run{run}")).await;
        }
    }
    let rows = rig.rows(240).await;
    let homes: BTreeSet<_> = rows.iter().map(|row| (&row.user, &row.run, &row.provider)).collect();
    assert_eq!(homes.len(), 120);
    assert!((10..120).contains(&west.call_count()), "{}", west.call_count());
    assert!(homes.iter().any(|(_, run, provider)| run.is_some() && provider.as_deref() == Some("west")));
}

#[tokio::test]
async fn a_429_moves_the_call_and_counts_against_its_sender_everywhere() {
    let (rig, west, _) = with_standby(roomy()).await;
    rig.provider().always(long_429());
    serve_users(&rig, 3).await;
    assert_eq!((rig.provider().call_count(), west.call_count()), (1, 3));
    let row = rig.rows(3).await.remove(0);
    assert_eq!((row.provider.as_deref(), row.attempts, row.provider_rate_limits), (Some("west"), 2, 0));
    let passed_over = json!([{ "provider": "openai", "model": "standard", "cause": "rate_limited", "attempts": 1, "rate_limits": 1 }]);
    assert_eq!(json!(row.passed_over), passed_over);
    let counted = metric_lines(&rig, "spendgate_provider_rate_limits").await;
    assert_eq!(counted, [r#"spendgate_provider_rate_limits_total{provider="openai",model="standard"} 1"#]);
    let fired = rig.ask("report --view limits --from 2027-01-01 --to 2027-02-01").await;
    assert_eq!((&fired[0]["limit"], &fired[1]), (&json!("openai"), &Value::Null), "{fired}");
}

#[tokio::test]
async fn every_kind_of_failure_moves_the_call_until_the_breaker_opens() {
    let errors = [500, 503, 404, 504].map(|status| Reply::error_saying(status, "error", "The model failed."));
    for reply in errors.into_iter().chain([Reply::garbage(), Reply::reset()]) {
        let (rig, west, hook) = with_standby(roomy()).await;
        rig.provider().always(reply);
        serve_users(&rig, 20).await;
        assert!((5..12).contains(&rig.provider().call_count()) && west.call_count() == 20);
        let alert = hook.at_least(1).await.remove(0).json;
        assert_eq!((&alert["type"], &alert["subject"]), (&json!("provider_down"), &json!("openai")));
    }
}

#[tokio::test]
async fn a_stream_moves_if_it_fails_before_any_output_and_never_after() {
    let (rig, west, _) = with_standby(roomy()).await;
    rig.provider().script([Reply::fails_after(0, "server_error"), Reply::drops_after(0), Reply::drops_after(5)]);
    for is_served in [true, true, false] {
        let answer = rig.chat().stream().await;
        assert!(answer.error().is_null() == is_served && answer.text.matches("assistant").count() == 1, "{answer:?}");
    }
    assert_eq!(west.call_count(), 2);
}

#[tokio::test]
async fn an_attempt_that_may_be_billed_keeps_its_own_row_and_moves_only_once() {
    let (rig, west, _) = with_standby(roomy()).await;
    rig.provider().always(Reply::garbage());
    assert_eq!(rig.chat().await.cost(), usd("0.01"));
    let rows = rig.rows(2).await;
    let mut found: Vec<_> =
        rows.iter().map(|row| (row.provider.as_deref().unwrap(), row.cost_usd, row.at_risk.provider.usd)).collect();
    found.sort();
    assert_eq!(found, [("openai", usd("0"), usd("0.01")), ("west", usd("0.01"), usd("0"))]);
    west.always(Reply::garbage());
    assert_eq!((rig.chat().status().await, rig.provider().call_count(), west.call_count()), (502, 2, 2));
}

#[tokio::test]
async fn with_nowhere_else_to_go_calls_wait_for_the_probe() {
    let rig = Rig::configured(roomy(), json!({ "providers": { "openai": { "retry": { "attempts": 1 } } } })).await;
    rig.provider().script(vec![Reply::error(503, "server_is_overloaded"); 5]);
    assert_eq!(rig.chat().times(5).await, [503; 5]);
    let gate = Gate::default();
    rig.provider().script([Reply::default().behind(&gate)]);
    let waiting = tokio::spawn(rig.chat().at_once(4));
    rig.provider_has(6).await;
    assert_eq!(rig.provider().call_count(), 6);
    gate.open();
    assert_eq!(statuses(&waiting.await.unwrap()), [200; 4]);
}

#[tokio::test]
async fn a_dearer_standby_is_held_at_its_own_price() {
    let (rig, west, _) = pooled(budget("limit: $0.05"), json!({}), json!({ "priority": 2, "output": "$200" })).await;
    rig.provider().always(long_429());
    assert_eq!([rig.chat().await.cost(), rig.chat().await.cost()], [usd("0.02"); 2]);
    assert!(rig.rows(2).await.iter().all(|row| row.hold_usd == usd("0.02")));
    rig.chat().await;
    assert_eq!(west.calls()[2].cap(), Some(50));
}

#[tokio::test]
async fn a_move_spends_one_request_of_a_governor() {
    let (rig, _west, _) = with_standby(plan("governors: { rate: { rate: 2 requests/hr, models: [standard] } }")).await;
    rig.provider().always(Reply::error(503, "server_is_overloaded"));
    assert_eq!(rig.chat().times(3).await, [200, 200, 429]);
}

#[tokio::test]
async fn a_ladders_target_fails_over_too() {
    let ladder = budget("limit: $1, degrade: [{ at: 1%, model: { thinker: standard } }]");
    let (rig, west, _) = pooled(ladder, json!({ "output": "$50" }), json!({ "priority": 2, "output": "$60" })).await;
    rig.chat().model("thinker").await;
    rig.provider().always(long_429());
    assert_eq!((rig.chat().model("thinker").await.cost(), west.call_count()), (usd("0.006"), 1));
}

#[tokio::test]
async fn a_long_wait_takes_the_fallback_and_a_short_one_doesnt() {
    for (seconds, expected) in [(0.1, ["standard", "standard"]), (3.0, ["standard", "cheap"])] {
        let rig = Rig::configured(roomy(), json!({ "models": { "standard": { "fallbacks": ["cheap"] } } })).await;
        rig.provider().script([Reply::error(429, "rate_limit_exceeded").header("retry-after", seconds)]);
        assert_eq!((rig.chat().status().await, rig.sent_models()), (200, expected.map(String::from).to_vec()));
    }
}

#[tokio::test]
async fn a_call_whose_fallback_is_refused_goes_back_to_waiting() {
    let policy = plan("governors: { rate: { rate: 1 requests/hr, models: [cheap] } }");
    let rig = Rig::configured(policy, json!({ "models": { "standard": { "fallbacks": ["cheap"] } } })).await;
    rig.chat().model("cheap").await;
    rig.provider().script([Reply::error(429, "rate_limit_exceeded").header("retry-after", 2.1)]);
    assert_eq!(rig.chat().status().await, 200);
    assert_eq!(rig.sent_models(), ["cheap", "standard", "standard"]);
}

#[tokio::test]
async fn a_refused_key_leaves_its_pool_with_an_alert() {
    let (rig, hook) = with_keys(&["sk-first-key", "sk-dead-key", "sk-third-key"]).await;
    rig.provider().always_by(|call| {
        if key_of(call).contains("dead") { Reply::error(401, "invalid_api_key") } else { Reply::default() }
    });
    serve_users(&rig, 60).await;
    let uses = |part: &str| keys_used(&rig).iter().filter(|key| key.contains(part)).count();
    assert!(uses("dead") == 1 && uses("first") > 10 && uses("third") > 10, "{:?}", keys_used(&rig));
    let alert = hook.at_least(1).await.remove(0).json;
    assert!(alert["type"] == "key_refused" && alert["text"].as_str().unwrap().contains("key 2 of 3"), "{alert}");
    assert!(!alert.to_string().contains("sk-"));
}

#[tokio::test]
async fn a_refusal_that_one_users_request_may_cause_moves_nobody_else() {
    let (rig, west, _) = with_standby(roomy()).await;
    rig.provider().script([Reply::error(403, "forbidden")]);
    assert_eq!(rig.chat().user("eve").times(2).await, [200; 2]);
    serve_users(&rig, 3).await;
    assert_eq!((rig.provider().call_count(), west.call_count()), (4, 2));
}

#[tokio::test]
async fn a_stored_response_goes_back_to_its_key_even_after_a_restart() {
    let (mut rig, _) = with_keys(&["sk-first-key", "sk-second-key"]).await;
    rig.provider().script([long_429()]);
    let id = rig.responses().await.json()["id"].as_str().unwrap().to_owned();
    let home = keys_used(&rig)[1].clone();
    rig.site.change_config(
        json!({ "providers": { "openai": { "api_key": ["sk-new-key", "sk-second-key", "sk-first-key"] } } }),
    );
    let rig = rig.restart().await;
    rig.provider().script([Reply::error(429, "rate_limit_exceeded")]);
    assert_eq!(rig.responses().set("previous_response_id", id.as_str()).status().await, 200);
    rig.get(&format!("responses/{id}")).await;
    assert_eq!(keys_used(&rig)[2..], [home.as_str(); 3]);
}

#[tokio::test]
async fn a_stored_response_never_goes_to_another_deployment() {
    let (rig, west, _) = with_standby(roomy()).await;
    let id = rig.responses().await.json()["id"].clone();
    rig.provider().always(Reply::error(429, "rate_limit_exceeded").header("retry-after", 3600));
    rig.responses().set("previous_response_id", id).await.fails_with(503, "provider_unavailable");
    assert_eq!(west.call_count(), 0);
}

#[tokio::test]
async fn two_deployments_on_one_provider_are_told_apart() {
    let deployments = json!([{ "upstream_name": "standard" }, { "upstream_name": "cheap", "priority": 2 }]);
    let rig = Rig::configured(roomy(), json!({ "models": { "standard": { "deployments": deployments } } })).await;
    rig.provider().script([long_429()]);
    rig.chat().await;
    let row = rig.row().await;
    assert_eq!(
        [row.passed_over[0].deployment.as_deref(), row.deployment.as_deref()],
        [Some("openai/standard"), Some("openai/cheap")]
    );
}

#[tokio::test]
async fn a_callers_own_model_name_is_in_the_row_but_in_no_metric() {
    let local = json!({ "provider": "openai", "input": "$0", "output": "$10" });
    let rig = Rig::configured(roomy(), json!({ "models": { "local/*": local } })).await;
    assert_eq!(rig.chat().model("local/cheap").await.cost(), usd("0.001"));
    assert_eq!((rig.row().await.model.unwrap().as_str(), rig.sent()["model"].as_str()), ("local/cheap", Some("cheap")));
    let lines = metric_lines(&rig, "spendgate_cost_usd").await;
    assert!(matches!(&lines[..], [line] if line.contains(r#"model="local/*""#)), "{lines:?}");
}

#[tokio::test]
async fn headers_that_show_no_room_send_the_next_call_elsewhere() {
    let (rig, west, _) = with_standby(roomy()).await;
    let parts = [
        ("x-ratelimit-limit-requests", "2"),
        ("x-ratelimit-remaining-requests", "0"),
        ("x-ratelimit-reset-requests", "1m"),
    ];
    rig.provider().always(parts.into_iter().fold(Reply::default(), |reply, (name, value)| reply.header(name, value)));
    serve_users(&rig, 3).await;
    assert_eq!((rig.provider().call_count(), west.call_count()), (1, 2));
}

#[tokio::test]
async fn a_404_that_every_deployment_gives_reaches_the_caller_and_opens_no_breaker() {
    let (rig, west, _) = with_standby(roomy()).await;
    let missing = || vec![Reply::error_saying(404, "not_found", "No such image."); 6];
    rig.provider().script(missing());
    west.script(missing());
    for user in 0..6 {
        assert_eq!(rig.chat().user(&format!("eve{user}")).status().await, 404);
    }
    assert_eq!((rig.chat().status().await, rig.provider().call_count()), (200, 7));
}

#[tokio::test]
async fn a_lost_answer_takes_the_fallback_only_in_an_outage() {
    let rig = Rig::configured(roomy(), json!({ "models": { "standard": { "fallbacks": ["cheap"] } } })).await;
    rig.provider().always_by(|call| if call.model() == "standard" { Reply::garbage() } else { Reply::default() });
    assert_eq!(rig.chat().times(7).await, [502, 502, 502, 502, 200, 200, 200]);
}

#[tokio::test]
async fn a_call_that_only_a_cheaper_deployment_fits_goes_there() {
    let (rig, west, _) = pooled(budget("limit: $0.01"), json!({ "output": "$9000" }), json!({ "priority": 2 })).await;
    assert_eq!(rig.chat().times(2).await, [200, 402]);
    assert_eq!((rig.provider().call_count(), west.call_count()), (0, 1));
}

#[tokio::test]
async fn a_dead_key_is_out_for_every_model_and_is_no_stand_in_for_a_limited_one() {
    let (rig, _) = with_keys(&["sk-good-key", "sk-dead-key"]).await;
    rig.provider().always_by(|call| match key_of(call).contains("dead") {
        true => Reply::error(401, "invalid_api_key"),
        false => Reply::error(429, "rate_limit_exceeded").header("retry-after", 3600),
    });
    for model in ["standard", "standard", "cheap"] {
        let answer = rig.chat().model(model).await;
        assert!(answer.status == 503 && answer.header("retry-after").is_some(), "{answer:?}");
    }
    assert_eq!(keys_used(&rig).iter().filter(|key| key.contains("dead")).count(), 1);
}

#[tokio::test]
async fn reconcile_sums_the_deployments_of_one_provider() {
    let deployments = json!([{ "upstream_name": "standard" }, { "upstream_name": "thinker" }]);
    let rig = Rig::configured(roomy(), json!({ "models": { "standard": { "deployments": deployments } } })).await;
    serve_users(&rig, 20).await;
    let lines = rig.sent_models().into_iter().map(|model| format!("2027-01-15,{model},0.01\n"));
    std::fs::write(rig.site.path("bill.csv"), format!("date,model,cost\n{}", String::from_iter(lines))).unwrap();
    let compared = rig.ask("reconcile bill.csv").await;
    assert_eq!((&compared[0]["ledger_usd"], &compared[0]["provider_usd"]), (&json!(0.2), &json!(0.2)), "{compared}");
}

#[tokio::test]
async fn a_filter_counts_its_model_wherever_it_is_bought() {
    let west = simulator().await;
    let changes = json!({
        "providers": { "west": provider_config(&west) },
        "models": { "west/*": { "provider": "west", "input": "$100", "output": "$100" } },
    });
    let rig = Rig::configured(budget("limit: $0.0001, models: [standard]"), changes).await;
    for (model, status) in [("standard", 402), ("west/standard", 402), ("west/cheap", 200)] {
        assert_eq!(rig.chat().model(model).status().await, status, "{model}");
    }
}
