//! Replaying recorded calls under a policy.

use serde_json::{Value, json};

use crate::rig::*;

fn elaborate() -> PolicyText {
    plan(
        "budgets: {
            monthly: { limit: $0.12, resets: 'monthly:1', stop_at: 120%, degrade: [
                { at: 40%, max_tokens: 50 }, { at: 60%, max_input_tokens: 200 }, { at: 80%, model: { standard: cheap } }] },
            pool: { limit: 6000 tokens, per: org, resets: 2days },
            reports: { counts: report, limit: 6, resets: daily } },
        governors: { rate: { rate: 6 requests/min, burst: 3 }, tokens: { rate: 5000 tokens/min } }",
    )
    .and_plan("pro", &monthly("limit: $0.30"))
    .and("credits: { report: {} }")
    .and("global: { budgets: { backstop: { limit: $0.40, resets: daily } } }")
}

async fn reproduces_the_ledger(rig: Rig) {
    let mut random = fastrand::Rng::with_seed(7);
    rig.set_time("2027-01-29T12:00:00Z");
    for turn in 0..300 {
        rig.pass_seconds(if turn % 60 == 59 { 86_400 } else { 1 });
        let user = ["ada", "bob", "cy"][random.usize(..3)];
        let change = match turn % 50 {
            10 => Some(("POST", "/grants", json!({ "budget": "monthly", "amount": "$0.02" }))),
            20 => Some(("PUT", "/limits/monthly", json!({ "limit": format!("$0.{}", random.u8(10..20)) }))),
            30 => {
                Some(("POST", "/adjustments", json!({ "budget": "monthly", "amount": "-$0.03", "reason": "goodwill" })))
            }
            40 => Some(("PATCH", "", json!({ "plan": if random.bool() { "pro" } else { "free" } }))),
            _ => None,
        };
        if let Some((method, route, body)) = change {
            rig.administer(&format!("{method} /admin/users/{user}{route}"), body).await;
            continue;
        }
        let turns = Value::from_iter(
            ["user", "assistant", "user"].map(|role| json!({ "role": role, "content": "word ".repeat(90) })),
        );
        let call = match random.u8(..7) {
            0 => rig.spend("report", 2),
            1 => rig.chat().uncapped(),
            2 => rig.chat().model("reader").set("messages", turns),
            3 => rig.chat().set("messages", turns).stream(),
            4 => rig.responses().naming("degrade", "off"),
            _ => rig.chat().cap(random.u64(20..200)),
        };
        let call = if user == "cy" { call } else { call.naming("org", "acme") };
        call.user(user).await;
    }
    for flags in ["", "--from 2027-01-31"] {
        let replay = assert_reproduced(&rig, flags).await;
        assert!(
            ["served", "degraded", "refused"].iter().all(|fate| replay["actual"][fate].as_u64() > Some(5)),
            "{replay:#}"
        );
    }
    let cost = rig.ask("replay --policy policy.yaml").await["proposed"]["cost_usd"].to_string();
    assert_eq!(usd(&cost), total(&rig.ledger().await));
}

#[tokio::test]
async fn the_policy_in_force_reproduces_the_ledger() {
    reproduces_the_ledger(Rig::start(elaborate()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn so_it_does_on_postgres() {
    reproduces_the_ledger(Rig::on_postgres(elaborate()).await).await;
}

async fn assert_reproduced(rig: &Rig, flags: &str) -> Value {
    let replay = rig.ask(&format!("replay --policy policy.yaml {flags}")).await;
    assert_eq!((&replay["proposed"], &replay["users_affected"]), (&replay["actual"], &json!(0)), "{replay:#}");
    replay
}

#[tokio::test]
async fn a_moved_billing_period_counts_the_rows_that_are_in_it() {
    for per in ["user", "org", "key"] {
        let rig =
            Rig::start(plan(&format!("budgets: {{ paid: {{ limit: $0.03, per: {per}, resets: billing }} }}"))).await;
        let key = rig.administer("POST /admin/keys", json!({ "name": "hers", "user": "ada" })).await.json();
        let call = rig.chat().key(key["secret"].as_str().unwrap());
        rig.set_time("2027-03-10T12:00:00Z");
        assert_eq!(call.clone().times(2).await, [200, 200]);
        // Later, back over the first calls, and later again.
        for (day, anchor, served) in [(15, "03-15", 3), (16, "02-05", 0), (17, "03-16", 3)] {
            rig.set_time(&format!("2027-03-{day}T12:00:00Z"));
            let change = json!({ "billing_anchor": format!("2027-{anchor}T00:00:00Z") });
            rig.administer("PATCH /admin/users/ada", change).await;
            rig.pass_seconds(1);
            assert_eq!(call.clone().times(4).await.iter().filter(|status| **status == 200).count(), served);
        }
        assert_reproduced(&rig, "").await;
        assert_reproduced(&rig, "--from 2027-03-16").await;
    }
}

fn monthly_and_per_run() -> PolicyText {
    plan("budgets: { monthly: { limit: $0.03, resets: 'monthly:1' }, job: { limit: $0.02, per: run } }")
}

async fn remembers_old_spend(rig: Rig) {
    let job = rig.chat().user("bob").naming("run", "job \"1\"");
    rig.set_time("2027-03-10T12:00:00Z");
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$0.02" })).await;
    rig.pass_seconds(1);
    assert_eq!(rig.chat().times(4).await, [200; 4]);
    assert_eq!(job.clone().status().await, 200);
    rig.set_time("2027-05-10T12:00:00Z");
    assert_eq!(rig.chat().times(5).await, [200, 200, 200, 200, 402]);
    assert_eq!(job.clone().times(2).await, [200, 402]);
    rig.set_time("2027-05-20T12:00:00Z");
    assert_eq!(job.status().await, 402);
    for flags in ["", "--from 2027-05", "--from 2027-05-20T11:00"] {
        assert_reproduced(&rig, flags).await;
    }
}

#[tokio::test]
async fn grants_and_runs_that_were_spent_long_before_stay_spent() {
    remembers_old_spend(Rig::start(monthly_and_per_run()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn so_they_do_on_postgres() {
    remembers_old_spend(Rig::on_postgres(monthly_and_per_run()).await).await;
}

#[tokio::test]
async fn a_run_that_was_forgotten_comes_back_as_it_was() {
    let rig = Rig::start(plan("budgets: { job: { limit: $0.02, per: run } }")).await;
    let job = rig.chat().naming("run", "job");
    assert_eq!(job.clone().status().await, 200);
    rig.pass_seconds(8 * 86_400);
    // Idle runs are forgotten between one page of rows and the next.
    rig.chat().times(2000).await;
    rig.pass_seconds(1);
    assert_eq!(job.times(2).await, [200, 402]);
    assert_reproduced(&rig, "").await;
}

#[tokio::test]
async fn a_rotated_key_keeps_its_past() {
    let rig = Rig::start(budget("limit: $1, degrade: [{ at: 1%, model: { standard: cheap } }]")).await;
    let mut calls = Vec::new();
    for model in ["standard", "cheap"] {
        let key = rig.administer("POST /admin/keys", json!({ "name": "web", "models": [model] })).await.json();
        calls.push(rig.chat().key(key["secret"].as_str().unwrap()).model(model));
        for call in &calls {
            rig.pass_seconds(1);
            assert_eq!(call.clone().times(2).await, [200, 200]);
        }
    }
    assert_reproduced(&rig, "").await;
}

#[tokio::test]
async fn a_replay_predicts_a_tighter_policy_and_a_looser_one() {
    let tight = budget("limit: $0.10, degrade: [{ at: 50%, max_tokens: 50 }, { at: 80%, model: { standard: cheap } }]");
    let rigs = [Rig::start(roomy()).await, Rig::start(tight).await];
    for rig in &rigs {
        rig.chat().times(75).await;
        rig.chat().user("bob").times(3).await;
    }
    for (one, other) in [(&rigs[0], &rigs[1]), (&rigs[1], &rigs[0])] {
        let command = format!("replay --policy {}", other.site.path("policy.yaml").display());
        let replay = one.ask(&command).await;
        assert_eq!(replay["proposed"], other.ask(&command).await["actual"]);
        assert_eq!((&replay["users_affected"], &replay["most_affected"][0]["user"]), (&json!(1), &json!("ada")));
    }
    let loosened = rigs[1].site.run(&format!("replay --policy {}", rigs[0].site.path("policy.yaml").display()));
    assert!(loosened.stdout.contains("were refused and would now be served"), "{loosened:?}");
}

#[tokio::test]
async fn a_release_applies_from_when_it_was_made() {
    let rig = Rig::start(roomy().and("global: { budgets: { backstop: { limit: $0.02 } } }")).await;
    rig.provider().script([Reply::error(504, "timeout"), Reply::error(504, "timeout")]);
    assert_eq!(rig.chat().times(2).await, [504; 2]);
    rig.pass_seconds(10);
    assert_eq!(rig.chat().times(3).await, [402; 3]);
    rig.pass_seconds(10);
    rig.administer("POST /admin/at-risk/release", json!({})).await;
    rig.pass_seconds(10);
    assert_eq!(rig.chat().status().await, 200);
    assert_eq!(assert_reproduced(&rig, "").await["proposed"]["refused"], 3);
}

#[tokio::test]
async fn a_call_that_a_tighter_policy_would_have_counted_is_taken_at_its_size() {
    let rig = Rig::with_anthropic(roomy(), json!({})).await;
    rig.provider().always(Reply::tokens(1).input(10_000, 0));
    rig.messages().model("claude-reader").prompt(&" word".repeat(10_000)).await;
    let tight = Rig::start(budget("limit: $0.20")).await;
    let replay = rig.ask(&format!("replay --policy {}", tight.site.path("policy.yaml").display())).await;
    assert_eq!(replay["proposed"]["served"], 1, "{replay:#}");
}

#[tokio::test]
async fn a_restart_that_refilled_a_governor_is_replayed() {
    let rig = Rig::start(plan("governors: { rate: { rate: 2 requests/day } }")).await;
    assert_eq!(rig.chat().times(3).await, [200, 200, 429]);
    rig.pass_seconds(1);
    let rig = rig.restart().await;
    assert_eq!(rig.chat().times(3).await, [200, 200, 429]);
    assert_eq!(assert_reproduced(&rig, "").await["proposed"]["served"], 4);
}

#[tokio::test]
async fn a_fallback_is_replayed_with_the_model_that_failed_and_the_swap_that_followed() {
    let ladder = monthly("limit: $1, degrade: [{ at: 1%, model: { cheap: free } }]");
    let limits = format!("{ladder}, governors: {{ rate: {{ rate: 2 requests/day, models: [standard] }} }}");
    let spare = simulator().await;
    let changes = json!({
        "providers": { "openai": { "retry": { "attempts": 1 } }, "spare": provider_config(&spare) },
        "models": { "standard": { "fallbacks": ["cheap"] }, "cheap": { "provider": "spare" }, "free": { "provider": "spare" } },
    });
    let rig = Rig::configured(plan(&limits), changes).await;
    rig.provider().always(Reply::error(503, "server_is_overloaded"));
    assert_eq!(rig.chat().model("cheap").times(10).await, [200; 10]);
    assert_eq!(rig.chat().times(4).await, [200, 200, 429, 429]);
    assert_eq!(assert_reproduced(&rig, "").await["proposed"]["degraded"], 2);
}

#[tokio::test]
async fn keys_that_share_a_name_keep_their_own_lists_of_models() {
    let rig = Rig::start(budget("limit: $1, degrade: [{ at: 0%, model: { standard: cheap } }]")).await;
    let mut secrets = Vec::new();
    for models in [json!(["standard"]), json!(["standard", "cheap"]), Value::Null] {
        let key = rig.administer("POST /admin/keys", json!({ "name": "twin", "models": models })).await.json();
        secrets.push(key["secret"].as_str().unwrap().to_owned());
    }
    for secret in &secrets {
        assert_eq!(rig.chat().key(secret).status().await, 200);
    }
    assert_eq!(assert_reproduced(&rig, "").await["proposed"]["degraded"], 2);
}

#[tokio::test]
async fn a_carry_is_reproduced_after_an_anchor_is_moved_back() {
    let rig = Rig::start(plan("budgets: { monthly: { limit: $0.10, resets: billing, rollover: $1 } }")).await;
    rig.chat().await;
    rig.set_time("2027-02-07T00:00:00Z");
    rig.chat().times(15).await;
    rig.pass_seconds(1);
    rig.administer("PATCH /admin/users/ada", json!({ "billing_anchor": "2027-02-05T00:00:00Z" })).await;
    rig.pass_seconds(1);
    assert_eq!(rig.chat().times(5).await, [200, 200, 200, 200, 402]);
    assert_reproduced(&rig, "").await;
}

#[tokio::test]
async fn rollover_departments_markups_and_revoked_grants_are_reproduced() {
    let own = "markup: 50%, budgets: { daily: { limit: $0.06, counts: price, resets: daily, rollover: $0.08 } }";
    let department = "budgets: { pool: { limit: $0.07, per: org, resets: daily, rollover: 100% } }";
    let richer = "budgets: { daily: { limit: $0.08, resets: daily, rollover: 50% } }";
    let rig = Rig::start(plan(own).and_plan("department", department).and_plan("pro", richer)).await;
    rig.administer("PATCH /admin/orgs/top", json!({ "plan": "department" })).await;
    let (mut random, mut grant) = (fastrand::Rng::with_seed(3), None);
    for turn in 0..240 {
        rig.pass_seconds(if random.u8(..16) == 0 { random.u64(1..3) * 86_400 } else { 1 });
        let (user, team) = [("ada", "search"), ("bob", "ads"), ("cy", "sales")][random.usize(..3)];
        let (request, body) = match turn % 24 {
            3 => (format!("PATCH /admin/orgs/{team}"), json!({ "parent": (random.u8(..4) > 0).then_some("top") })),
            9 => (format!("PATCH /admin/users/{user}"), json!({ "plan": random.bool().then_some("pro") })),
            13 => ("POST /admin/orgs/top/grants".to_owned(), json!({ "budget": "pool", "amount": "$0.03" })),
            20 => (format!("DELETE /admin/orgs/top/grants/{}", grant.take().unwrap()), Value::Null),
            _ => {
                rig.chat().user(user).naming("org", team).cap(random.u64(50..200)).await;
                continue;
            }
        };
        let answer = rig.administer(&request, body).await.json();
        grant = grant.or(answer["id"].as_str().filter(|_| request.starts_with("POST")).map(str::to_owned));
    }
    for flags in ["", "--from 2027-01-25"] {
        let replay = assert_reproduced(&rig, flags).await;
        assert!(["served", "refused"].iter().all(|fate| replay["actual"][fate].as_u64() > Some(10)), "{replay:#}");
    }
    // Without the rollovers, more is refused.
    let text = std::fs::read_to_string(rig.site.path("policy.yaml")).unwrap();
    std::fs::write(rig.site.path("draft.yaml"), text.replace("rollover: $0.08", "rollover: $0").replace("100%", "0%"))
        .unwrap();
    let replay = rig.ask("replay --policy draft.yaml").await;
    assert!(replay["proposed"]["refused"].as_u64() > replay["actual"]["refused"].as_u64(), "{replay:#}");
}
