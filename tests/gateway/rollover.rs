//! What a budget carries from one period into the next.

use serde_json::{Value, json};
use spendgate::accounts::policies::follow_versions;

use crate::rig::*;

async fn left(rig: &Rig) -> f64 {
    rig.budget("monthly").await["remaining"].as_f64().unwrap()
}

async fn carried(call: Call) -> Value {
    call.await.json()["budgets"]["monthly"]["rollover"].take()
}

async fn publish(rig: &Rig, text: &str, to: Option<&str>) {
    let base = rig.administer("GET /admin/policy", Value::Null).await.json()["version"].take();
    rig.administer("POST /admin/policy/versions", json!({ "text": text, "to": to, "base": base })).await;
}

fn two_plans(default: &str) -> String {
    let [free, pro] = ["$0.10", "$1"].map(|limit| monthly(&format!("limit: {limit}, rollover: $5")));
    format!("default_plan: {default}\nplans: {{ free: {{ {free} }}, pro: {{ {pro} }} }}\n")
}

#[tokio::test]
async fn what_is_unspent_rolls_over_up_to_its_bound_and_can_be_spent() {
    let rig = Rig::start(budget("limit: $0.10, rollover: $0.15")).await;
    rig.chat().times(3).await;
    rig.set_time("2027-02-02T00:00:00Z");
    let february = rig.budget("monthly").await;
    assert_eq!([&february["limit"], &february["rollover"], &february["remaining"]], [0.1, 0.07, 0.17]);
    assert_eq!(rig.chat().at_once(20).await.iter().filter(|answer| answer.status == 200).count(), 17);
    rig.set_time("2027-03-02T00:00:00Z");
    assert_eq!(left(&rig).await, 0.1);

    let rig = rig.restart().await;
    rig.set_time("2027-04-02T00:00:00Z");
    assert_eq!(left(&rig).await, 0.2);
    rig.set_time("2029-04-02T00:00:00Z");
    assert_eq!(left(&rig).await, 0.25);
    // Nothing rolls over from before a user was first seen.
    assert_eq!(rig.allowance().user("new").await.json()["budgets"]["monthly"]["remaining"], 0.1);
}

#[tokio::test]
async fn a_saving_lasts_through_months_that_spend_just_their_limit() {
    let rig = Rig::start(budget("limit: $0.02, rollover: 200%")).await;
    rig.chat().await;
    for month in 2..=7 {
        rig.set_time(&format!("2027-{month:02}-10T00:00:00Z"));
        rig.chat().times(2).await;
    }
    let rig = rig.restart().await;
    assert_eq!(left(&rig).await, 0.01);
}

#[tokio::test]
async fn a_call_in_flight_at_the_reset_is_not_carried_over_too() {
    let rig = Rig::start(budget("limit: $0.10, rollover: 100%")).await;
    let gate = Gate::default();
    rig.provider().script([Reply::tokens(100).behind(&gate)]);
    rig.set_time("2027-01-31T23:59:59Z");
    let slow = rig.chat().cap(600).in_background();
    rig.provider_has(1).await;
    rig.pass_seconds(2);
    assert_eq!(left(&rig).await, 0.14);
    gate.open();
    slow.await.unwrap();
    assert_eq!(left(&rig).await, 0.19);
}

#[tokio::test]
async fn each_past_period_rolls_over_on_the_terms_that_it_had() {
    let pro = monthly("limit: $1, rollover: $5");
    let rig = Rig::start(budget("limit: $0.10").and_plan("pro", &pro)).await;
    let change = async |time: &str, request: &str, body| {
        rig.set_time(time);
        rig.administer(request, body).await
    };
    rig.chat().await;
    rig.chat().user("bob").naming("plan", "pro").await;
    // An upgrade brings nothing from the months before it.
    change("2027-03-10T00:00:00Z", "PATCH /admin/users/ada", json!({ "plan": "pro" })).await;
    assert_eq!(left(&rig).await, 1.0);
    let bobs = rig.allowance().user("bob").naming("plan", "pro").await.json();
    assert_eq!(bobs["budgets"]["monthly"]["rollover"], 1.99);

    change("2027-04-10T00:00:00Z", "PUT /admin/users/ada/limits/monthly", json!({ "limit": "$2" })).await;
    assert_eq!(left(&rig).await, 3.0);
    change("2027-05-10T00:00:00Z", "DELETE /admin/users/ada/limits/monthly", Value::Null).await;
    rig.change_policy(budget("limit: $0.10").and_plan("pro", &monthly("limit: $0.50, rollover: $5")));
    follow_versions(&rig.running.accounts, &rig.running.settings).await.unwrap();
    rig.set_time("2027-06-10T00:00:00Z");
    assert_eq!(left(&rig).await, 1.0 + 2.0 + 0.5 + 0.5);

    // A month on a plan with no rollover ends the saving.
    rig.chat().await;
    change("2027-06-11T00:00:00Z", "PATCH /admin/users/ada", json!({ "plan": null })).await;
    change("2027-07-11T00:00:00Z", "PATCH /admin/users/ada", json!({ "plan": "pro" })).await;
    assert_eq!(left(&rig).await, 0.5);
}

#[tokio::test]
async fn a_new_schedule_anchor_or_measure_makes_no_money() {
    let rolling = |terms: &str| format!("budgets: {{ monthly: {{ limit: $0.02, rollover: $1, {terms} }} }}");
    let policy = plan(&format!("markup: 100%, {}", rolling("resets: billing, counts: price")))
        .and_plan("daily", &rolling("resets: daily"))
        .and_plan("at_cost", &rolling("resets: billing"));
    let rig = Rig::start(policy).await;
    let carried_after = async |user: &str, change| {
        rig.administer(&format!("PATCH /admin/users/{user}"), change).await;
        rig.allowance().user(user).await.json()["budgets"]["monthly"]["rollover"].as_f64().unwrap_or(0.0)
    };
    for user in ["ada", "bob"] {
        rig.chat().user(user).await;
    }
    assert_eq!(carried_after("cy", json!({ "seats": null })).await, 0.0);
    rig.set_time("2027-01-25T12:00:00Z");
    assert_eq!(carried_after("ada", json!({ "plan": "daily" })).await, 0.0);

    rig.set_time("2027-02-11T00:00:00Z");
    assert_eq!(carried_after("bob", json!({ "plan": "at_cost" })).await, 0.0);
    // January's saving stays, and the first days of February add nothing.
    assert_eq!(carried_after("cy", json!({ "billing_anchor": "2027-02-05T00:00:00Z" })).await, 0.02);
}

#[tokio::test]
async fn a_subscription_that_starts_in_a_moment_starts_with_one_limit() {
    let rig =
        Rig::start(roomy().and_plan("pro", "budgets: { monthly: { limit: $1, resets: billing, rollover: $5 } }")).await;
    let renews_on = |date: &str| json!({ "plan": "pro", "billing_anchor": format!("2027-{date}T12:00:03Z") });
    rig.administer("PATCH /admin/users/ada", renews_on("01-15")).await;
    rig.pass_seconds(4);
    assert_eq!(left(&rig).await, 1.0);
    // An anchor that only names the next renewal changes no period.
    rig.administer("PATCH /admin/users/ada", renews_on("02-15")).await;
    rig.set_time("2027-02-20T00:00:00Z");
    assert_eq!(left(&rig).await, 2.0);
}

#[tokio::test]
async fn a_member_has_an_orgs_rollover_only_from_joining_it() {
    let rig = Rig::start(budget("limit: $0.10").and_plan("pro", &monthly("limit: $1, rollover: $5"))).await;
    rig.administer("PATCH /admin/orgs/acme", json!({ "plan": "pro" })).await;
    rig.chat().await;
    rig.set_time("2027-03-02T00:00:00Z");
    rig.administer("PATCH /admin/users/ada", json!({ "org": "acme" })).await;
    assert_eq!(left(&rig).await, 1.0);
    rig.set_time("2027-04-02T00:00:00Z");
    assert_eq!(left(&rig).await, 2.0);
}

#[tokio::test]
async fn a_parent_gets_no_rollover_from_its_teams_plan_and_no_use_from_a_grant_without_its_own() {
    let rig = Rig::start(roomy().and_plan("team", &monthly("limit: $1, per: org, rollover: $5"))).await;
    rig.administer("PATCH /admin/orgs/ads", json!({ "plan": "team", "parent": "sales" })).await;
    rig.chat().naming("org", "ads").await;
    let grant = rig.administer("POST /admin/orgs/sales/grants", json!({ "budget": "monthly", "amount": "$1" })).await;
    assert!(grant.text.contains("org `sales` has no plan of its own"), "{grant:?}");
    let pool = async || {
        rig.administer("GET /admin/orgs/sales", Value::Null).await.json()["allowance"]["budgets"]["monthly"].take()
    };
    assert_eq!(pool().await, Value::Null);
    rig.set_time("2027-02-10T00:00:00Z");
    rig.administer("PATCH /admin/orgs/sales", json!({ "plan": "team" })).await;
    assert_eq!(pool().await["rollover"], 0.0);
}

#[tokio::test]
async fn a_pool_rolls_over_by_the_seat_and_grants_are_spent_after_the_carry() {
    let rig = Rig::start(budget("limit: $0.02, per: org, per_seat: true, rollover: $0.01")).await;
    rig.administer("PATCH /admin/orgs/acme", json!({ "seats": 3 })).await;
    rig.administer("POST /admin/orgs/acme/grants", json!({ "budget": "monthly", "amount": "$1" })).await;
    rig.set_time("2027-02-02T00:00:00Z");
    rig.chat().naming("org", "acme").times(10).await;
    let acme = rig.administer("GET /admin/orgs/acme", Value::Null).await.json();
    assert_eq!([&acme["allowance"]["budgets"]["monthly"]["rollover"], &acme["grants"][0]["spent"]], [0.03, 0.01]);
}

#[tokio::test]
async fn an_idle_user_follows_the_default_plan_and_a_new_zone_loses_nothing() {
    let rig = Rig::start(roomy()).await;
    publish(&rig, &two_plans("pro"), None).await;
    rig.chat().await;
    rig.pass_seconds(1);
    publish(&rig, &two_plans("free"), None).await;
    rig.set_time("2027-03-10T00:00:00Z");
    assert_eq!(carried(rig.allowance()).await, 0.19);
    assert_eq!(rig.administer("GET /admin/users/ada", Value::Null).await.json()["allowance"]["plan"], "free");
    for zone in ["Europe/Berlin", "America/Chicago"] {
        publish(&rig, &format!("{}timezone: {zone}", two_plans("free")), None).await;
        assert_eq!(carried(rig.allowance()).await, 0.19, "{zone}");
    }
}

#[tokio::test]
async fn a_shared_budgets_carry_is_not_set_by_whoever_called_last() {
    for (per, org) in [("key", ""), ("org", "acme")] {
        let [free, pro] = ["$0.10", "$1"].map(|limit| format!("limit: {limit}, per: {per}, rollover: $5"));
        let rig = Rig::start(budget(&free).and_plan("pro", &monthly(&pro))).await;
        rig.chat().naming("org", org).await;
        rig.pass_seconds(1);
        rig.chat().user("bob").naming("org", org).naming("plan", "pro").await;
        rig.set_time("2027-02-10T00:00:00Z");
        let asking = || rig.allowance().naming("org", org);
        assert_eq!([carried(asking()).await, carried(asking().naming("plan", "pro")).await], [0.08, 0.98], "{per}");
    }
}

#[tokio::test]
async fn a_call_in_an_org_leaves_a_users_own_pool_its_carry() {
    let rig = Rig::start(budget("limit: $0.10, per: org, rollover: $1")).await;
    rig.chat().await;
    rig.pass_seconds(1);
    rig.chat().naming("org", "acme").await;
    rig.set_time("2027-02-10T00:00:00Z");
    assert_eq!(carried(rig.allowance()).await, 0.09);
}

#[tokio::test]
async fn a_past_trial_counts_for_those_who_were_in_it() {
    let rig = Rig::start(roomy()).await;
    publish(&rig, &two_plans("free"), None).await;
    publish(&rig, &two_plans("free").replace("$0.10", "$2"), Some("50%")).await;
    let mut limits = Vec::new();
    for user in (0..8).map(|number| format!("user{number}")) {
        rig.administer(&format!("PATCH /admin/users/{user}"), json!({ "seats": null })).await;
        limits.push((rig.allowance().user(&user).await.json()["budgets"]["monthly"]["limit"].take(), user));
    }
    assert!(limits.iter().any(|(limit, _)| *limit != limits[0].0));
    rig.set_time("2027-02-10T00:00:00Z");
    rig.administer("POST /admin/policy/rollback", json!({})).await;
    for (limit, user) in limits {
        rig.administer(&format!("PATCH /admin/users/{user}"), json!({ "org": "acme" })).await;
        assert_eq!(carried(rig.allowance().user(&user)).await, limit, "{user}");
    }
}
