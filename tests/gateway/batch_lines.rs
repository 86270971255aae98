//! Lines that are sent as plain calls: what they wait for, whom they give way to, and how each ends.

use serde_json::{Value, json};

use crate::rig::*;

async fn start(policy: PolicyText) -> Rig {
    Rig::configured(policy, without_batch_api()).await
}

fn workers(fields: &str) -> PolicyText {
    plan(&format!("{}, concurrency: {{ workers: {{ {fields} }} }}", monthly("limit: $100")))
}

#[tokio::test]
async fn a_batch_waits_at_a_spent_budget_for_a_top_up_and_for_a_reset() {
    let rig = start(budget("limit: $0.05")).await;
    rig.set_time("2027-01-31T23:00:00Z");
    let batch = rig.submit(&chat_lines(12)).await;
    let stuck_at = async |done: u32| {
        rig.batch_when(&batch, "it to be stuck", |seen| {
            seen["succeeded"] == done && seen["waiting_for"].to_string().contains("top-up")
        })
        .await
    };
    assert_eq!((&stuck_at(5).await["estimated_finish"], rig.provider().bill()), (&Value::Null, usd("0.05")));
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$0.03" })).await;
    stuck_at(8).await;
    rig.set_time("2027-02-01T00:00:01Z");
    assert_eq!(rig.ended(&batch).await["request_counts"]["completed"], 12);
    // No wait left a row.
    assert_eq!(total(&rig.rows(12).await), usd("0.12"));
}

#[tokio::test]
async fn when_the_window_ends_the_unrun_lines_are_listed_with_the_reason() {
    let rig = start(budget("limit: $0.02")).await;
    let (batch, of_anthropic) =
        (rig.submit(&chat_lines(4)).await, rig.submit_messages(message_requests("standard", 3)).await);
    for batch in [&batch, &of_anthropic] {
        rig.batch_waiting_for(batch, "top-up").await;
    }
    rig.pass_seconds(24 * 3600);
    assert_eq!(rig.ended(&batch).await["status"], "expired");
    let (error, result) = (&rig.results(&batch).await[3]["error"], &rig.results(&of_anthropic).await[2]["result"]);
    assert_eq!((&error["code"], &result["type"]), (&json!("batch_expired"), &json!("expired")));
    assert!(
        [&error["message"], &result["reason"]].iter().all(|text| text.to_string().contains("the budget `monthly`"))
    );
    assert_eq!(rig.provider().bill(), usd("0.02"));
}

#[tokio::test]
async fn a_line_that_fails_or_does_not_fit_holds_up_no_other() {
    let dear = json!({ "provider": "openai", "upstream_name": "standard", "input": "$0", "output": "$100", "min_output_tokens": 10_000, "max_output_tokens": 16_384 });
    let mut config = without_batch_api();
    config["models"] = json!({ "dear": dear });
    let rig = Rig::configured(budget("limit: $0.50"), config).await;
    let changed = |number, field: &str, value: Value| {
        let mut line = chat_line("standard", number);
        line["body"][field] = value;
        line.to_string()
    };
    rig.provider().always_by(|call| match call.user() {
        Some("rejected") => Reply::error(400, "bad_prompt"),
        _ => Reply::default(),
    });
    let lines = [
        changed(0, "max_tokens", 10_000.into()).replace("standard", "dear"),
        changed(1, "model", "unknown".into()),
        changed(2, "stream", true.into()),
        changed(3, "user", "rejected".into()),
        changed(4, "temperature", 1.into()),
    ];
    let batch = rig.submit(&lines.join("\n")).await;
    rig.batch_when(&batch, "the others", |seen| seen["succeeded"] == 1 && seen["errored"] == 3).await;
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$1" })).await;
    let results = rig.results(&batch).await;
    let seen =
        Vec::from_iter(results.iter().map(|it| json!([it["custom_id"], it["response"]["body"]["error"]["code"]])));
    let expected = [
        ("doc-0", None),
        ("doc-4", None),
        ("doc-1", Some("model_not_priced")),
        ("doc-2", Some("invalid_request")),
        ("doc-3", Some("bad_prompt")),
    ];
    assert_eq!(json!(seen), json!(expected));
    assert_eq!(total(&rig.rows(5).await), rig.provider().bill());
}

#[tokio::test]
async fn an_outage_slows_a_batch_and_drops_nothing() {
    let mut config = without_batch_api();
    config["providers"]["openai"]["retry"] = json!({ "attempts": 1 });
    let rig = Rig::configured(roomy(), config).await;
    rig.provider().script([Reply::error(503, "overloaded"), Reply::error(500, "server_error")]);
    assert_eq!(rig.ended(&rig.submit(&chat_lines(3)).await).await["request_counts"]["completed"], 3);
    assert_eq!(total(&rig.rows(3).await), usd("0.03"));

    rig.provider().always(Reply::error(500, "server_error"));
    let results = rig.results(&rig.submit(&chat_lines(1)).await).await;
    assert_eq!((&results[0]["response"]["status_code"], rig.provider().call_count()), (&json!(502), 5 + 3));
}

#[tokio::test]
async fn lines_wait_on_a_governor_and_leave_a_reserve_for_calls() {
    let rig = start(plan("governors: { rate: { rate: 20 requests/s } }")).await;
    let batch = rig.submit(&chat_lines(30)).await;
    let waiting =
        rig.batch_when(&batch, "its turn", |seen| seen["succeeded"] == 18 && !seen["waiting_for"].is_null()).await;
    assert_eq!(waiting["waiting_for"], "its turn on the limit `rate`");
    assert_eq!(rig.chat().times(2).await, [200; 2]);
    rig.pass_seconds(1);
    assert_eq!(rig.ended(&batch).await["request_counts"]["completed"], 30);
}

#[tokio::test]
async fn a_call_that_a_batch_crowds_out_waits_ahead_of_its_lines() {
    let (rig, gate) = (start(workers("limit: 1")).await, Gate::default());
    rig.provider().always(Reply::default().behind(&gate));
    let batch = rig.submit(&chat_lines(3)).await;
    rig.waiting(1).await;
    let call = rig.chat().in_background();
    rig.waiting(2).await;
    gate.open();
    assert_eq!((call.await.unwrap().status, rig.results(&batch).await.len()), (200, 3));
    assert!(rig.provider().calls()[1].body.to_string().contains("Say hello"));
    assert_eq!(rig.provider().most_open(), 1);
}

#[tokio::test]
async fn orgs_take_turns_however_many_batches_each_has() {
    let policy = roomy().and("global: { concurrency: { workers: { limit: 1 } } }");
    let (rig, gate) = (start(policy).await, Gate::default());
    rig.provider().always(Reply::default().behind(&gate));
    let mut batches = Vec::new();
    for (user, org) in [("ada", "acme"), ("bob", "acme"), ("eve", "acme"), ("zoe", "zenith")] {
        batches.push(rig.submit_as(user, &chat_lines(10), |call| call.naming("org", org)).await);
    }
    rig.waiting(4).await;
    gate.open();
    for batch in &batches {
        rig.ended(batch).await;
    }
    let rows = rig.rows(40).await;
    let last_of_zenith = rows.iter().rposition(|row| row.org.as_deref() == Some("zenith")).unwrap();
    // Turns by user would put it at the very end.
    assert!(last_of_zenith < 28, "{last_of_zenith}");
}

#[tokio::test]
async fn a_cancel_lets_the_lines_in_flight_finish() {
    let (rig, gate) = (start(workers("limit: 1")).await, Gate::default());
    rig.provider().always(Reply::default().behind(&gate));
    let batch = rig.submit(&chat_lines(3)).await;
    rig.provider_has(1).await;
    rig.waiting(1).await;
    assert_eq!(rig.cancel(&batch).await["status"], "cancelling");
    rig.waiting(0).await;
    gate.open();
    let ended = rig.ended(&batch).await;
    assert_eq!(
        (&ended["status"], &ended["request_counts"]),
        (&json!("cancelled"), &json!({ "total": 3, "completed": 1, "failed": 2 }))
    );
    assert_eq!((rig.row().await.outcome, rig.provider().bill()), (Outcome::Served, usd("0.01")));
}

#[tokio::test]
async fn a_block_pauses_a_batch_and_a_revoked_key_ends_it() {
    let rig = start(budget("limit: $0.01")).await;
    let key = rig.administer("POST /admin/keys", json!({ "name": "laptop", "user": "ada" })).await.json();
    let batch = rig.submit_as("ada", &chat_lines(3), |call| call.key(key["secret"].as_str().unwrap())).await;
    rig.batch_waiting_for(&batch, "top-up").await;
    rig.administer("PATCH /admin/users/ada", json!({ "blocked": true })).await;
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$0.01" })).await;
    rig.batch_waiting_for(&batch, "blocked").await;
    assert_eq!(rig.provider().call_count(), 1);
    rig.administer("PATCH /admin/users/ada", json!({ "blocked": false })).await;
    rig.batch_when(&batch, "a second line", |seen| seen["succeeded"] == 2).await;
    rig.administer(&format!("DELETE /admin/keys/{}", key["id"].as_str().unwrap()), Value::Null).await;
    assert!(rig.results(&batch).await[2]["error"]["message"].as_str().unwrap().contains("revoked"));
}

#[tokio::test]
async fn the_shipped_saas_policy_gets_400_documents_through_on_every_plan() {
    let rig = Rig::configured(roomy(), without_batch_api()).await;
    std::fs::write(rig.site.path("policy.yaml"), include_str!("../../policies/saas.yaml")).unwrap();
    rig.running.settings.reload_policy().unwrap();
    let lines: String = (0..400).map(|number| format!("{}\n", chat_line("gpt-6-luna", number))).collect();
    for plan in ["free", "pro", "team"] {
        let batch = rig.submit_as(plan, &lines, |call| call.task("extract").naming("plan", plan)).await;
        assert_eq!(rig.ended(&batch).await["request_counts"]["completed"], 400, "{plan}");
        rig.pass_seconds(60);
    }
}

#[tokio::test]
async fn few_lines_keep_their_holds_while_the_provider_is_busy() {
    let rig = start(roomy()).await;
    rig.provider().always(Reply::error(429, "rate_limit_exceeded").header("retry-after", 30));
    let batch = rig.submit(&chat_lines(50)).await;
    rig.batch_waiting_for(&batch, "its turn at the provider").await;
    eventually("the others to give up their holds", async || rig.running.meter.levels().holds == 3).await;
    rig.cancel(&batch).await;
    assert_eq!((rig.results(&batch).await.len(), rig.ledger().await.len()), (50, 0));
}

#[tokio::test]
async fn slow_lines_leave_a_slot_for_calls() {
    let (rig, first, rest) = (start(workers("limit: 2")).await, Gate::default(), Gate::default());
    // Replicas leave one from the start.
    let filled = if rig.running.meter.counters.is_shared() { 1 } else { 2 };
    rig.provider().script((0..filled).map(|_| Reply::default().behind(&first)));
    rig.provider().script([Reply::default().behind(&rest)]);
    let batch = rig.submit(&chat_lines(4)).await;
    rig.provider_has(filled).await;
    rig.pass_seconds(60);
    first.open();
    rig.batch_when(&batch, "the slow lines", |seen| seen["succeeded"] == filled).await;
    rig.provider_has(filled + 1).await;
    rig.waiting(1).await;
    assert_eq!((rig.chat().status().await, rig.provider().call_count()), (200, filled + 2));
    rest.open();
    assert_eq!(rig.results(&batch).await.len(), 4);
}

#[tokio::test]
async fn a_line_waits_for_a_top_up_rather_than_have_its_answer_cut() {
    let rig = start(budget("limit: $0.015")).await;
    rig.batch_when(&rig.submit(&chat_lines(2)).await, "it to be stuck", |seen| {
        seen["waiting_for"].to_string().contains("top-up")
    })
    .await;
    assert_eq!(rig.sent_caps(), [Some(100)]);
}

#[tokio::test]
async fn a_key_in_the_config_is_waited_for_and_may_be_rotated() {
    const ROTATED: &str = "sg-rotated-0123456789abcdef";
    let mut rig = start(budget("limit: $0.01")).await;
    let batch = rig.submit(&chat_lines(2)).await;
    rig.batch_waiting_for(&batch, "top-up").await;
    let key_name = rig.batch_when(&batch, "it", |_| true).await["key"].take();
    rig.site.change_config(json!({ "keys": [{ "name": "typo", "secret": APP_KEY }] }));
    rig.running.reload().await;
    rig.batch_waiting_for(&batch, "is not in the config").await;
    rig.site.change_config(json!({ "keys": [{ "name": key_name, "secret": ROTATED }] }));
    rig.running.reload().await;
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$1" })).await;
    rig.batch_when(&batch, "its end", |seen| seen["status"] == "completed").await;
}

#[tokio::test]
async fn results_cannot_fill_the_storage_of_all_users() {
    let mut config = without_batch_api();
    config["batches"] = json!({ "max_stored_per_user": "60KB", "max_stored": "1MB" });
    let rig = Rig::configured(roomy(), config).await;
    let batch = rig.submit(&chat_lines(300).replace(":100,", ":500,")).await;
    assert!(rig.batch_waiting_for(&batch, "room to store").await["succeeded"].as_u64() < Some(300));
    assert_eq!(rig.upload("{}").user("bob").status().await, 200);
}

/// One line on `standard`, with this prompt and cap.
fn line_with(prompt: &str, cap: Option<u64>) -> String {
    let mut line = chat_line("standard", 0);
    (line["body"]["messages"][0]["content"], line["body"]["max_tokens"]) = (prompt.into(), cap.into());
    line.to_string()
}

#[tokio::test]
async fn a_line_gets_the_cap_that_a_call_would_get() {
    let small_window = json!({ "max_input_tokens": 8192, "max_output_tokens": 8192 });
    let long_answers = json!({ "max_input_tokens": 400_000, "max_output_tokens": 128_000 });
    for (limit, model, words, cap) in
        [("$1", small_window, 6000, None), ("$100", long_answers, 1, Some(64_000)), ("$0.30", json!({}), 1, None)]
    {
        let mut config = without_batch_api();
        config["models"] = json!({ "standard": model });
        let (rig, prompt) = (Rig::configured(budget(&format!("limit: {limit}")), config).await, " word".repeat(words));
        rig.provider().always(Reply::tokens(1));
        rig.chat().user("bob").prompt(&prompt).uncapped().set("max_tokens", cap).await;
        rig.ended(&rig.submit(&line_with(&prompt, cap)).await).await;
        let caps = rig.sent_caps();
        assert!(caps[0].is_some() && caps[1] == caps[0], "{limit}: {caps:?}");
    }
}

#[tokio::test]
async fn a_reset_that_cannot_help_is_not_offered() {
    let rig = start(budget("limit: $0.005")).await;
    let stuck = rig.batch_waiting_for(&rig.submit(&chat_lines(1)).await, "top-up").await;
    assert_eq!(stuck["waiting_for"], "a top-up of the budget `monthly`");
}

#[tokio::test]
async fn lines_of_other_models_pass_any_number_that_a_models_budget_stops() {
    let rig = start(budget("limit: $0, models: [standard]")).await;
    let batch = rig.submit(&format!("{}{}", chat_lines(100), chat_line("cheap", 100))).await;
    assert_eq!(rig.batch_waiting_for(&batch, "top-up").await["lines"], 101);
    rig.batch_when(&batch, "the last line", |seen| seen["succeeded"] == 1).await;
}

#[tokio::test]
async fn few_lines_keep_their_holds_while_the_provider_fails() {
    let (rig, gate) = (start(roomy()).await, Gate::default());
    rig.provider().always(Reply::error(500, "server_error").header("retry-after", 30).behind(&gate));
    let batch = rig.submit(&chat_lines(50)).await;
    rig.provider_has(8).await;
    gate.open();
    eventually("the others to give up their holds", async || rig.running.meter.levels().holds <= 3).await;
    assert_eq!(rig.batch(&batch).await["request_counts"]["failed"], 0);
}
