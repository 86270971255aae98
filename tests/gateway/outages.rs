//! What a provider's failures and rejections cost: nothing to the user, and no more than the backstop in all.

use serde_json::json;
use spendgate::types::AtRisk;

use crate::rig::*;

fn timeout() -> Reply {
    Reply::error(504, "gateway_timeout")
}

#[tokio::test]
async fn timeouts_count_toward_the_backstop_and_never_toward_a_user() {
    let rig = Rig::start(budget("limit: $0.01").and("global: { budgets: { backstop: { limit: $0.03 } } }")).await;
    rig.provider().always(timeout());
    assert_eq!(rig.chat().times(3).await, [504; 3]);
    assert_eq!(rig.budget("monthly").await["remaining"], 0.01);
    let rig = rig.restart().await;
    assert_eq!(rig.chat().user("bob").await.fails_with(402, "budget_exceeded")["scope"], "global");
}

#[tokio::test]
async fn a_user_with_too_much_at_the_providers_risk_is_paused_until_that_is_an_hour_old_or_released() {
    let rig = Rig::configured(roomy(), json!({ "provider_risk_limit": "$0.03" })).await;
    let peer = rig.peer().await;
    rig.provider().script([timeout(), timeout()]);
    assert_eq!(rig.chat().times(2).await, [504; 2]);
    assert_eq!(peer.chat().status().await, 200);
    rig.pass_seconds(1800);
    rig.provider().script([timeout()]);
    assert_eq!(rig.chat().status().await, 504);
    let paused = peer.chat().await;
    paused.fails_with(503, "paused_after_failures");
    assert_eq!((paused.header("retry-after"), rig.chat().user("bob").status().await), (Some("1800"), 200));

    rig.pass_seconds(1800);
    rig.provider().script([timeout(), timeout()]);
    assert_eq!(rig.chat().times(3).await, [504, 504, 503]);
    rig.administer("POST /admin/at-risk/release", json!({})).await;
    rig.provider().script([timeout(), timeout()]);
    assert_eq!(rig.chat().times(3).await, [504, 504, 200]);
}

#[tokio::test]
async fn a_rejection_inside_a_200_is_free_and_keeps_its_code() {
    let rig = Rig::start(roomy()).await;
    rig.provider().always(Reply::fails_after(0, "context_length_exceeded"));
    for call in [rig.chat().model("reader"), rig.responses().model("thinker"), rig.messages().model("reader")] {
        call.stream().await.fails_with(200, "context_length_exceeded");
    }
    rig.provider().always(Reply::json(&json!({ "error": { "code": 400, "message": "Too long." } })));
    assert_eq!(rig.chat().await.fails_with(400, "provider_rejected")["message"], "Too long.");
    let rows = rig.rows(4).await;
    assert!(rows.iter().all(|row| row.outcome == Outcome::ProviderError && row.most_usd() == usd("0")), "{rows:#?}");
}

#[tokio::test]
async fn a_failure_inside_a_200_before_any_output_is_at_the_providers_risk() {
    let rig = Rig::start(roomy()).await;
    let failures = ["server_error", "InternalServerError", "model_error", "500"]
        .map(|code| Reply::json(&json!({ "error": { "code": code } })));
    rig.provider().script(failures.into_iter().chain([Reply::fails_after(0, "server_error"), Reply::drops_after(0)]));
    assert_eq!(rig.chat().times(4).await, [502; 4]);
    rig.responses().stream().times(2).await;
    assert!(rig.rows(6).await.iter().all(|row| (row.cost_usd, row.at_risk.provider.usd) == (usd("0"), usd("0.01"))));
}

#[tokio::test]
async fn only_azure_bills_a_prompt_that_its_filter_refused() {
    for (kind, code, is_billed) in
        [("azure", "content_filter", true), ("azure", "bad", false), ("openai", "content_filter", false)]
    {
        let rig = Rig::configured(roomy(), json!({ "providers": { "openai": { "kind": kind } } })).await;
        rig.provider().always(Reply::error(400, code));
        let answer = rig.chat().model("reader").prompt(&"x".repeat(4000)).await;
        let row = rig.row().await;
        assert_eq!(
            (answer.status, answer.cost() >= usd("0.01"), row.at_risk != AtRisk::default()),
            (400, is_billed, is_billed)
        );
    }
}
