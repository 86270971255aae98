//! Ceilings: holds, caps that fit the room, warnings and refusals.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn a_user_is_served_then_warned_then_told_where_to_upgrade() {
    let fields = format!("upgrade_url: 'https://example.com/up', {}", monthly("limit: $0.04, warn_at: 50%"));
    let rig = Rig::start(plan(&fields)).await;
    for (used, is_warned) in [(0.0, false), (0.25, false), (0.5, true), (0.75, true)] {
        let answer = rig.chat().await;
        assert_eq!(answer.header("x-spendgate-budget-used").unwrap().parse(), Ok(used));
        assert_eq!(answer.header("x-spendgate-warning").is_some(), is_warned);
    }
    let answer = rig.chat().stream().await;
    let error = answer.fails_with(402, "budget_exceeded");
    assert!(error["limit"] == "monthly" && error["scope"] == "user", "{error}");
    assert_eq!(error["upgrade_url"], "https://example.com/up");
    assert_eq!(time_in(&error["resets_at"]), time("2027-02-01T00:00:00Z"));
    assert_eq!(answer.header("x-should-retry"), Some("false"));
    let row = rig.rows(5).await.remove(4);
    assert_eq!((row.outcome, row.limit.as_deref(), row.cost_usd), (Outcome::Refused, Some("monthly"), usd("0")));
    assert_eq!((row.used, row.limit_amount), (Some(usd("0.04").dollars()), Some(usd("0.04").dollars())));
}

#[tokio::test]
async fn fifty_parallel_calls_spend_the_ceiling_and_no_more() {
    let (rig, gate) = (Rig::start(budget("limit: $0.10")).await, Gate::default());
    rig.provider().always(Reply::default().behind(&gate));
    let answers = tokio::spawn(rig.chat().at_once(50));
    rig.waiting(40).await;
    assert_eq!(rig.budget("monthly").await["held"], 0.1);
    gate.open();
    assert_eq!(statuses(&answers.await.unwrap()), [vec![200; 10], vec![402; 40]].concat());
    assert_eq!(rig.provider().bill(), usd("0.10"));
    assert_eq!(rig.budget("monthly").await["held"], 0);
}

#[tokio::test]
async fn a_call_waits_for_held_money_without_delaying_one_that_fits() {
    let (rig, gate) = (Rig::start(budget("limit: $0.015")).await, Gate::default());
    rig.provider().script([Reply::tokens(10).behind(&gate)]);
    let holder = rig.chat().in_background();
    rig.provider_has(1).await;
    let waiter = rig.chat().in_background();
    rig.waiting(1).await;
    assert_eq!(rig.chat().cap(20).status().await, 200);
    gate.open();
    assert_eq!((holder.await.unwrap().status, waiter.await.unwrap().status), (200, 200));
    assert_eq!(rig.sent_caps(), [Some(100), Some(20), Some(100)]);
}

#[tokio::test]
async fn when_the_wait_ends_a_call_takes_a_smaller_cap_and_then_is_told_to_retry() {
    let rig = Rig::start(budget("limit: $0.015").and("tasks: { default: { max_wait: 100ms } }")).await;
    rig.provider().always(Reply::default().behind(&Gate::default()));
    let _holder = rig.chat().dial().await;
    rig.provider_has(1).await;
    let _squeezed = rig.chat().dial().await;
    rig.provider_has(2).await;
    assert_eq!(rig.sent_caps(), [Some(100), Some(50)]);
    let answer = rig.chat().await;
    answer.fails_with(429, "budget_busy");
    assert!(answer.header("retry-after").is_some());
}

#[tokio::test]
async fn a_cap_that_fits_stays_and_one_that_does_not_is_shared_between_choices() {
    let rig = Rig::start(budget("limit: $1")).await;
    rig.provider().always(Reply::tokens(1));
    assert_eq!(rig.chat().cap(10_000).await.header("x-spendgate-cap"), None);
    rig.chat().user("bob").cap(10_000).set("n", 4).await;
    assert_eq!(rig.sent_caps(), [Some(10_000), Some(2500)]);
}

#[tokio::test]
async fn no_cap_goes_under_the_models_minimum_but_the_callers_own_may() {
    let rig = Rig::start(budget("limit: $0.011")).await;
    assert_eq!(rig.chat().times(2).await, [200, 402]);
    assert_eq!(rig.chat().cap(10).status().await, 200);
}

#[tokio::test]
async fn a_row_says_when_our_cap_ended_the_answer() {
    let rig = Rig::start(budget("limit: $0.015")).await;
    assert_eq!(rig.chat().times(2).await, [200, 200]);
    let rows = rig.rows(2).await;
    assert_eq!([(rows[0].cap, rows[0].truncated), (rows[1].cap, rows[1].truncated)], [(None, false), (Some(50), true)]);
}

#[tokio::test]
async fn a_call_too_big_for_a_fresh_budget_says_what_it_needs() {
    let rig = Rig::start(budget("limit: $0.05")).await;
    let error = rig.chat().model("reader").prompt(&"x".repeat(10_000)).await.fails_with(402, "call_too_expensive");
    assert!(error["needed"].as_f64().unwrap() > 0.1 && error["remaining"] == 0.05, "{error}");
    assert_eq!(rig.chat().model("reader").status().await, 200);
}

#[tokio::test]
async fn a_prompt_whose_bytes_do_not_fit_is_counted_before_it_is_refused() {
    let changes = json!({ "models": { "reader": { "tokenizer": "o200k_base" } } });
    let rig = Rig::configured(budget("limit: $0.05"), changes).await;
    rig.provider().always(Reply::default().input(2007, 0));
    assert_eq!(rig.chat().model("reader").prompt(&" language".repeat(2000)).status().await, 200);
    let row = rig.row().await;
    assert!(row.cap.is_none() && row.cost_usd < row.hold_usd && row.hold_usd < usd("0.03"), "{row:#?}");
}

#[tokio::test]
async fn the_tightest_budget_wins_in_its_own_unit() {
    let fields = "budgets: { money: { limit: $1 }, words: { limit: 1000 tokens }, calls: { limit: 9 requests } }";
    let rig = Rig::start(plan(fields)).await;
    rig.chat().cap(5000).await;
    let row = rig.row().await;
    assert!((500..=1000).contains(&(row.input_tokens + row.output_tokens)), "{row:#?}");
    assert_eq!(rig.budget("words").await["used"], row.input_tokens + row.output_tokens);
    assert_eq!(rig.chat().prompt(&"a b ".repeat(400)).await.error()["limit"], "words");
    assert_eq!(rig.budget("calls").await["used"], 1);
}

#[tokio::test]
async fn a_requests_budget_counts_only_calls_that_were_served() {
    let rig = Rig::start(budget("limit: 2 requests")).await;
    rig.provider().script([Reply::error(400, "bad")]);
    assert_eq!(rig.chat().model("free").times(4).await, [400, 200, 200, 402]);
}

#[tokio::test]
async fn the_global_budget_binds_unlimited_tasks_and_offers_no_upgrade() {
    let policy = plan(&format!("upgrade_url: 'https://example.com/up', {}", monthly("limit: $0")))
        .and("tasks: { rerank: { unlimited: true } }")
        .and("global: { budgets: { backstop: { limit: $0.02, resets: daily } } }");
    let rig = Rig::start(policy).await;
    assert_eq!(rig.chat().task("rerank").times(2).await, [200, 200]);
    let error = rig.chat().task("rerank").user("bob").await.fails_with(402, "budget_exceeded");
    assert!(error["scope"] == "global" && error["limit"] == "backstop" && error["upgrade_url"].is_null(), "{error}");
    assert_eq!(rig.budget("monthly").await["used"], 0);
}

#[tokio::test]
async fn usage_is_the_sum_of_rows_whatever_the_policy_was() {
    let rig = Rig::start(plan("")).await;
    rig.chat().times(2).await;
    rig.chat().model("cheap").await;
    rig.change_policy(budget("limit: $1"));
    assert_eq!(rig.budget("monthly").await["used"], 0.021);
    rig.change_policy(budget("limit: $0.03, models: [standard]"));
    assert_eq!(rig.budget("monthly").await["used"], 0.02);
    let rig = rig.restart().await;
    assert_eq!(rig.chat().times(2).await, [200, 402]);
}

#[tokio::test]
async fn a_call_in_flight_counts_under_a_policy_that_arrived_meanwhile() {
    let (rig, gate) = (Rig::start(budget("limit: $1")).await, Gate::default());
    rig.provider().script([Reply::default().behind(&gate)]);
    let call = rig.chat().in_background();
    rig.provider_has(1).await;
    rig.change_policy(plan("budgets: { renamed: { limit: $0.01, resets: daily } }"));
    assert_eq!(rig.budget("renamed").await["held"], 0.01);
    gate.open();
    call.await.unwrap();
    assert_eq!(rig.chat().status().await, 402);
}

#[tokio::test]
async fn a_soft_budget_degrades_and_never_refuses_or_lowers_a_cap() {
    let rig =
        Rig::start(budget("limit: $0.005, mode: soft, degrade: [{ at: 100%, model: { standard: cheap } }]")).await;
    assert_eq!(rig.chat().times(3).await, [200; 3]);
    assert_eq!(rig.sent_models(), ["standard", "cheap", "cheap"]);
    assert_eq!(rig.sent_caps(), [Some(100); 3]);
}

#[tokio::test]
async fn observed_limits_change_nothing_and_record_what_they_would_have_done() {
    let rig = Rig::start(budget("limit: $0.02, mode: observe, degrade: [{ at: 50%, max_tokens: 20 }]")).await;
    for _ in 0..3 {
        let answer = rig.chat().await;
        assert_eq!((answer.cost(), answer.degraded(), answer.header("x-spendgate-warning")), (usd("0.01"), None, None));
    }
    rig.change_policy(plan("governors: { rate: { rate: 1 requests/hr, mode: observe } }"));
    assert_eq!(rig.chat().times(2).await, [200, 200]);
    let would_have: Vec<_> = rig.rows(5).await.into_iter().map(|row| row.would_have).collect();
    let code = |call: usize| would_have[call].as_ref().unwrap().error_code.as_deref();
    assert!(would_have[0].is_none() && would_have[3].is_none(), "{would_have:#?}");
    assert_eq!(would_have[1].as_ref().unwrap().degraded, ["max_tokens"]);
    assert_eq!([code(1), code(2), code(4)], [None, Some("budget_exceeded"), Some("rate_limited")]);
}

#[tokio::test]
async fn the_allowance_says_what_is_left_in_the_customers_units() {
    let rig = Rig::start(budget("limit: $0.105, warn_at: 20%, show_as: answers")).await;
    let fresh = rig.budget("monthly").await;
    assert!(fresh["about"].is_null() && fresh["remaining"] == 0.105, "{fresh}");
    rig.chat().times(3).await;
    rig.rows(3).await;
    rig.pass_seconds(11);
    eventually("the mean cost", async || rig.budget("monthly").await["about"]["count"] == 7).await;
    let allowance = rig.allowance().await.json();
    let monthly = &allowance["budgets"]["monthly"];
    assert!(allowance["user"] == "ada" && allowance["plan"] == "free", "{allowance}");
    assert!(monthly["remaining"] == 0.075 && monthly["about"]["unit"] == "answers", "{allowance}");
    assert_ne!(monthly["warning"], fresh["warning"]);
}
