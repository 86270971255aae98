//! Recommended limits, and explanations.

use std::fs;

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn recommend_proposes_a_policy_that_stops_only_the_loop() {
    let rig =
        Rig::start(plan(&format!("price: $0.20, {}", monthly("limit: $1000"))).and_plan("pro", "price: $20")).await;
    for user in 0..30 {
        rig.set_time(&format!("2027-01-{:02}T12:00:00Z", 31 - user));
        rig.chat().user(&format!("user-{user}")).times(1 + user % 4).await;
    }
    rig.set_time("2027-01-01T12:00:00Z");
    rig.chat().user("script").times(60).await;

    let advice = rig.ask("recommend").await;
    let figures = ["p95_usd", "ceiling_usd", "governor_per_minute", "over_price_share", "too_little_data"];
    assert_eq!(json!(figures.map(|field| &advice["plans"][0][field])), json!([0.04, 0.06, 10, true, false]));
    assert_eq!(advice["plans"][1]["too_little_data"], true);
    assert_eq!(advice["replay"]["users_affected"], 1);

    fs::write(rig.site.path("proposal.yaml"), rig.site.run("recommend").stdout).unwrap();
    assert_eq!(rig.ask("replay --policy proposal.yaml").await, advice["replay"]);
}

#[tokio::test]
async fn recommend_scales_a_plans_own_days_of_use_to_a_month() {
    for (last_day, days, p95) in [("2027-03-16", 7, 0.085714285), ("2027-04-28", 50, 0.012)] {
        let rig = Rig::start(roomy()).await;
        rig.chat().user("tester").await;
        for (day, user) in ["2027-03-10", last_day].into_iter().flat_map(|day| (0..20).map(move |user| (day, user))) {
            rig.set_time(&format!("{day}T12:00:00Z"));
            rig.chat().user(&format!("user-{user}")).await;
        }
        let plan = &rig.ask("recommend").await["plans"][0];
        assert_eq!((&plan["users"], &plan["p95_usd"]), (&json!(20), &json!(p95)), "{plan}");
        assert!(plan["notes"].to_string().contains(&format!("the {days} days of 2027-03-10 to {last_day}")), "{plan}");
    }
}

#[tokio::test]
async fn recommend_leaves_out_spend_that_the_ceiling_would_not_count() {
    for (limits, p95) in [(monthly("limit: $9, except_tasks: [side]"), 0.02), (String::new(), 0.03)] {
        let rig =
            Rig::start(plan(&limits).and("tasks: { chat: {}, search: {}, side: {}, house: { unlimited: true } }"))
                .await;
        for (user, task) in (0..20).flat_map(|user| ["chat", "search", "side", "house"].map(|task| (user, task))) {
            assert_eq!(rig.chat().user(&format!("user-{user}")).task(task).status().await, 200);
        }
        assert_eq!(rig.ask("recommend").await["plans"][0]["p95_usd"], p95);
    }
}

#[tokio::test]
async fn explain_tells_of_the_policy_then_in_force() {
    let rig = Rig::start(budget("limit: $0.011, degrade: [{ at: 50%, model: { standard: cheap } }]")).await;
    assert_eq!(rig.chat().times(3).await, [200, 200, 402]);
    rig.change_policy(roomy());
    let expected = [
        ["It was served.", "charged $0.01 for", "as the provider reported"],
        ["swapped for `cheap`", "stood at $0.01 of $0.011", "step at 50%"],
        ["refused with 402 budget_exceeded", "hard budget of $0.011", "has since been changed"],
    ];
    for (row, phrases) in rig.rows(3).await.iter().zip(expected) {
        let told = rig.site.run(&format!("explain {}", row.id)).stdout;
        assert!(phrases.iter().all(|phrase| told.contains(phrase)), "{told}");
    }
    assert_eq!(rig.site.run(&format!("explain {}", rig.clock.new_id())).code, Some(1));
    assert_eq!(rig.site.run("explain yesterday").code, Some(2));
}
