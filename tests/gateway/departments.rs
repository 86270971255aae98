//! Orgs that have parents.

use serde_json::{Value, json};

use crate::rig::*;

/// Teams have $0.04, and departments $0.06.
fn pools() -> PolicyText {
    let pool = |limit| format!("budgets: {{ pool: {{ limit: {limit}, per: org, resets: monthly, overdraft: 0% }} }}");
    plan(&pool("$0.04")).and_plan("department", &pool("$0.06"))
}

async fn set(rig: &Rig, org: &str, fields: Value) -> Answer {
    rig.admin(&format!("PATCH /admin/orgs/{org}"), fields).await
}

/// `search` and `ads` are under `engineering`.
async fn company(policy: PolicyText) -> Rig {
    let rig = Rig::start(policy).await;
    assert_eq!(set(&rig, "engineering", json!({ "plan": "department" })).await.status, 200);
    for team in ["search", "ads"] {
        assert_eq!(set(&rig, team, json!({ "parent": "engineering" })).await.json()["parent"], "engineering");
    }
    rig
}

fn chat_in(rig: &Rig, org: &str) -> Call {
    rig.chat().user(&format!("of-{org}")).naming("org", org)
}

async fn pool_of(rig: &Rig, org: &str) -> Value {
    rig.administer(&format!("GET /admin/orgs/{org}"), Value::Null).await.json()["allowance"]["budgets"]["pool"].take()
}

#[tokio::test]
async fn a_department_bounds_its_teams_together_also_after_a_restart() {
    let rig = company(pools()).await;
    assert_eq!(chat_in(&rig, "search").times(5).await, [200, 200, 200, 200, 402]);
    let rig = rig.restart().await;
    let answers = chat_in(&rig, "ads").at_once(10).await;
    assert_eq!(statuses(&answers)[..3], [200, 200, 402]);
    let refusal = chat_in(&rig, "ads").await.fails_with(402, "budget_exceeded");
    assert!(refusal["message"].as_str().unwrap().contains("your parent organization's pool"), "{refusal}");

    // The refusals took nothing from the team's own pool, and the allowance shows the pool that binds.
    let rows = rig.rows(16).await;
    assert_eq!(total(&rows), usd("0.06"));
    assert!(rows.iter().all(|row| row.parents == ["engineering"]));
    assert_eq!(rows.last().unwrap().limit_org.as_deref(), Some("engineering"));
    let explained = rig.ask(&format!("explain {}", rows.last().unwrap().id)).await.to_string();
    assert!(explained.contains("parent org `engineering`") && explained.contains("budget of $0.06"), "{explained}");
    let binding = pool_of(&rig, "ads").await;
    assert_eq!((&binding["parent"], &binding["used"]), (&json!("engineering"), &json!(0.06)));
    set(&rig, "ads", json!({ "parent": null })).await;
    assert_eq!(pool_of(&rig, "ads").await["used"], 0.02);
    // What a team spent stays with the department that it was in.
    assert_eq!(pool_of(&rig, "engineering").await["used"], 0.06);
}

#[tokio::test]
async fn each_level_has_its_own_grants_seats_overrides_and_block() {
    let rig = company(pools()).await;
    rig.administer("PUT /admin/orgs/engineering/limits/pool", json!({ "limit": "$0.01" })).await;
    for (org, amount) in [("engineering", "$0.05"), ("search", "$0.01")] {
        rig.administer(&format!("POST /admin/orgs/{org}/grants"), json!({ "budget": "pool", "amount": amount })).await;
    }
    assert_eq!(chat_in(&rig, "search").times(6).await, [200, 200, 200, 200, 200, 402]);
    let rig = rig.restart().await;
    for (org, balance) in [("engineering", 0.01), ("search", 0.0)] {
        let shown = rig.administer(&format!("GET /admin/orgs/{org}"), Value::Null).await.json();
        assert_eq!(shown["grants"][0]["balance"].as_f64(), Some(balance), "{org}");
    }
    set(&rig, "engineering", json!({ "blocked": true })).await;
    assert_eq!(chat_in(&rig, "ads").status().await, 403);
    set(&rig, "engineering", json!({ "blocked": false })).await;
    assert_eq!(chat_in(&rig, "ads").times(2).await, [200, 402]);
}

#[tokio::test]
async fn governors_and_concurrency_caps_of_a_department_count_all_its_teams() {
    let limits =
        "governors: { rate: { rate: 3 requests/hr, per: org } }, concurrency: { workers: { limit: 1, per: org } }";
    let rig = company(plan("concurrency: { workers: { limit: 5, per: org } }").and_plan("department", limits)).await;
    let gate = Gate::default();
    rig.provider().script([Reply::tokens(100).behind(&gate)]);
    let first = chat_in(&rig, "search").in_background();
    rig.provider_has(1).await;
    assert_eq!(chat_in(&rig, "ads").await.fails_with(429, "rate_limited")["limit"], "workers");
    gate.open();
    first.await.unwrap();
    assert_eq!(chat_in(&rig, "ads").times(3).await, [200, 200, 429]);
    assert_eq!(chat_in(&rig, "elsewhere").status().await, 200);
}

#[tokio::test]
async fn a_parent_with_no_plan_limits_nothing_but_is_counted() {
    let rig = company(pools()).await;
    set(&rig, "engineering", json!({ "plan": null })).await;
    for team in ["search", "ads"] {
        assert_eq!(chat_in(&rig, team).times(4).await, [200; 4]);
    }
    set(&rig, "engineering", json!({ "plan": "department" })).await;
    assert_eq!(pool_of(&rig, "engineering").await["used"], 0.08);
}

#[tokio::test]
async fn cycles_and_a_sixth_level_are_refused_and_change_nothing() {
    let rig = Rig::start(pools()).await;
    for (org, parent) in [("b", "a"), ("c", "b"), ("e", "d"), ("d", "c"), ("y", "x")] {
        assert_eq!(set(&rig, org, json!({ "parent": parent })).await.status, 200);
    }
    for (org, parent, cause) in [
        ("a", "a", "cycle"),
        ("a", "e", "cycle"),
        ("f", "e", "6 levels"),
        ("a", "z", "6 levels"),
        ("x", "d", "6 levels"),
    ] {
        let refused = set(&rig, org, json!({ "parent": parent })).await;
        assert!(refused.status == 422 && refused.text.contains(cause), "{org} under {parent}: {refused:?}");
    }
    assert_eq!(rig.admin("GET /admin/orgs/z", Value::Null).status().await, 404);
    assert_eq!(rig.admin("PATCH /admin/users/ada", json!({ "parent": "a" })).status().await, 400);
    assert_eq!(rig.administer("GET /admin/orgs?parent=c", Value::Null).await.json()[0]["id"], "d");

    // Two changes that would make a cycle only together.
    let both = tokio::join!(set(&rig, "m", json!({ "parent": "n" })), set(&rig, "n", json!({ "parent": "m" })));
    assert_eq!(statuses(&[both.0, both.1]), [200, 422]);
    chat_in(&rig, "e").await;
    assert_eq!(rig.row().await.parents, ["d", "c", "b", "a"]);
}

#[tokio::test]
async fn a_department_whose_period_starts_within_a_day_is_summed_from_its_teams_rows() {
    let department = "budgets: { pool: { limit: $1, per: org, resets: billing } }";
    let rig = company(plan("").and_plan("department", department)).await;
    chat_in(&rig, "search").await;
    rig.pass_seconds(3600);
    chat_in(&rig, "ads").times(2).await;
    rig.rows(3).await;
    set(&rig, "engineering", json!({ "billing_anchor": "2027-01-15T12:30:00Z" })).await;
    assert_eq!(pool_of(&rig, "engineering").await["used"], 0.02);
}
