//! Publishing a policy, trying it on a share of users, and rolling it back.

use std::fs;

use serde_json::{Value, json};
use spendgate::accounts::policies::follow_versions;

use crate::rig::*;

fn with_limit(dollars: u32) -> String {
    format!(
        "default_plan: free\nplans:\n  free:\n    budgets:\n      monthly: {{ limit: ${dollars}, resets: monthly }}\n"
    )
}

async fn offer(client: &Client, mut body: Value) -> Answer {
    if body["base"].is_null() {
        body["base"] = client.administer("GET /admin/policy", Value::Null).await.json()["version"].take();
    }
    client.admin("POST /admin/policy/versions", body).await
}

async fn publish(client: &Client, dollars: u32, to: Option<&str>) -> Value {
    let answer = offer(client, json!({ "text": with_limit(dollars), "to": to })).await;
    assert_eq!(answer.status, 201, "{answer:?}");
    answer.json()
}

async fn limit_of(call: Call) -> u64 {
    call.await.json()["budgets"]["monthly"]["limit"].as_u64().unwrap()
}

async fn limits(client: &Client) -> Vec<u64> {
    futures_util::future::join_all((0..200).map(|user| limit_of(client.allowance().user(&format!("user{user}"))))).await
}

async fn change_file(rig: &Rig, dollars: u32) {
    rig.change_policy(budget(&format!("limit: ${dollars}")));
    follow_versions(&rig.running.accounts, &rig.running.settings).await.unwrap();
}

#[tokio::test]
async fn a_published_version_stands_until_the_file_itself_changes() {
    let rig = Rig::start(budget("limit: $1")).await;
    let published = offer(&rig, json!({ "text": with_limit(2), "note": "more for free" })).await.json();
    assert_eq!((&published["version"], &published["author"]), (&json!(2), &json!("admin")));
    assert_eq!(limit_of(rig.allowance()).await, 2);
    let entry = rig.administer("GET /admin/audit", Value::Null).await.json()[0].take();
    assert_eq!([&entry["action"], &entry["details"]["note"]], ["publish_policy", "more for free"]);

    // Neither saving the same file again, a reload nor a restart is a change.
    change_file(&rig, 1).await;
    rig.running.reload().await;
    assert_eq!(limit_of(rig.allowance()).await, 2);
    let rig = rig.restart().await;
    assert_eq!(limit_of(rig.allowance()).await, 2);

    for dollars in [3, 1] {
        change_file(&rig, dollars).await;
        assert_eq!(limit_of(rig.allowance()).await, u64::from(dollars));
    }
    publish(&rig, 4, None).await;
    rig.site.write_policy(&budget("limit: $5"));
    let rig = rig.restart().await;
    assert_eq!(limit_of(rig.allowance()).await, 5);
    let versions = rig.administer("GET /admin/policy/versions", Value::Null).await.json();
    let actions = Value::from_iter(versions.as_array().unwrap().iter().map(|it| it["action"].clone()));
    assert_eq!(actions, json!(["file", "publish", "file", "file", "publish", "file"]));
}

#[tokio::test]
async fn a_trial_has_a_stable_share_that_only_grows_and_keeps_orgs_whole() {
    let rig = Rig::start(budget("limit: $1")).await;
    publish(&rig, 2, Some("25%")).await;
    let quarter = limits(&rig).await;
    assert!((35..=65).contains(&quarter.iter().filter(|&&limit| limit == 2).count()));
    let rig = rig.restart().await;
    assert_eq!(limits(&rig).await, quarter);
    publish(&rig, 2, Some("50%")).await;
    let half = limits(&rig).await;
    assert!(half != quarter && half.iter().zip(&quarter).all(|(half, quarter)| half >= quarter));

    let mut of_companies = Vec::new();
    for company in 0..8 {
        let mut seen = std::collections::BTreeSet::new();
        for team in 0..4 {
            let org = format!("team{company}-{team}");
            rig.administer(&format!("PATCH /admin/orgs/{org}"), json!({ "parent": format!("company{company}") })).await;
            seen.insert(limit_of(rig.allowance().user(&format!("user{team}")).naming("org", &org)).await);
        }
        assert_eq!(seen.len(), 1);
        of_companies.extend(seen);
    }
    assert!(of_companies.contains(&1) && of_companies.contains(&2));
}

#[tokio::test]
async fn rows_reports_and_explanations_have_each_callers_own_version() {
    let rig = Rig::start(budget("limit: $1")).await;
    let tried = publish(&rig, 0, Some("50%")).await;
    for (user, limit) in limits(&rig).await.into_iter().enumerate().take(10) {
        let answer = rig.chat().user(&format!("user{user}")).await;
        assert_eq!(answer.status, if limit == 0 { 402 } else { 200 });
    }
    let lines = rig.ask("report --by policy").await;
    let [standing, on_trial] = [&lines[0], &lines[1]];
    assert_eq!((&on_trial["policy"], &on_trial["refused"]), (&tried["policy"], &on_trial["calls"]));
    assert_eq!(standing["refused"], 0);

    fs::write(rig.site.path("draft.yaml"), with_limit(0)).unwrap();
    let replay = rig.ask(&format!("replay --policy {} --share 50%", rig.site.path("draft.yaml").display())).await;
    assert_eq!(replay["proposed"], replay["actual"]);
    let refused = rig.ledger().await.into_iter().find(|row| row.outcome == Outcome::Refused).unwrap();
    let explained = rig.site.run(&format!("explain {}", refused.id)).stdout;
    assert!(explained.contains("budget of $0 ") && explained.contains("still in force"), "{explained}");
}

#[tokio::test]
async fn a_trial_cannot_lift_the_global_limits() {
    let rig = Rig::start(roomy().and("global: { budgets: { backstop: { limit: $0.02 } } }")).await;
    assert!(publish(&rig, 5, Some("99.9%")).await["warnings"].to_string().contains("`global` differs"));
    assert_eq!((limit_of(rig.allowance()).await, rig.chat().times(3).await), (5, vec![200, 200, 402]));
}

#[tokio::test]
async fn nor_can_its_zone_or_a_new_task() {
    let global = |tasks| format!("global: {{ budgets: {{ all: {{ limit: $0.01, resets: daily, tasks: {tasks} }} }} }}");
    let rig = Rig::start(roomy().and(&global("[default]"))).await;
    let on_trial = |more: String| offer(&rig, json!({ "text": with_limit(5) + &more, "to": "99.9%" }));
    let refused = on_trial(format!("tasks: {{ new: {{}} }}\n{}", global("[default, new]"))).await;
    assert!(refused.status == 422 && refused.text.contains("escape them"), "{refused:?}");

    assert_eq!(rig.chat().status().await, 200);
    assert!(on_trial("timezone: Pacific/Honolulu".into()).await.text.contains("`timezone` differs"));
    rig.set_time("2027-01-16T01:00:00Z");
    assert_eq!(rig.chat().status().await, 200);
    rig.set_time("2027-01-16T11:00:00Z");
    assert_eq!(rig.chat().status().await, 402);
}

#[tokio::test]
async fn publishing_says_whose_trial_ends_and_who_loses_a_plan() {
    let rig = Rig::start(budget("limit: $1").and_plan("pro", "")).await;
    rig.administer("PATCH /admin/users/ada", json!({ "plan": "pro" })).await;
    assert!(publish(&rig, 2, Some("10%")).await["warnings"].to_string().contains("is stored for 1 user"));
    assert!(
        publish(&rig, 3, None).await["warnings"].to_string().contains("trial of version 2, which admin gave to 10%")
    );
}

#[tokio::test]
async fn each_rollback_goes_a_step_further_back() {
    let rig = Rig::start(budget("limit: $1")).await;
    let roll_back = async |body| rig.admin("POST /admin/policy/rollback", body).status().await;
    for (dollars, to) in [(2, None), (3, None), (4, Some("99.9%"))] {
        publish(&rig, dollars, to).await;
    }
    assert_eq!(roll_back(json!({ "base": 3 })).await, 409);
    for dollars in [3, 2, 1] {
        assert_eq!((roll_back(json!({})).await, limit_of(rig.allowance()).await), (200, dollars));
    }
    assert_eq!([roll_back(json!({})).await, roll_back(json!({ "version": 99 })).await], [422, 404]);
    assert_eq!((roll_back(json!({ "version": 3 })).await, limit_of(rig.allowance()).await), (200, 3));
    let diff = rig.administer("GET /admin/policy/diff?from=2&to=3", Value::Null).await.json();
    assert!(diff["diff"].as_str().unwrap().contains("\n+      monthly: { limit: $3,"), "{diff}");
}

#[tokio::test]
async fn a_bad_draft_or_a_stale_one_changes_nothing() {
    let rig = Rig::start(budget("limit: $1")).await;
    let escapes = with_limit(2).replace("monthly }", "monthly, models: [cheap] }");
    for (body, status, cause) in [
        (json!({ "text": with_limit(2).replace("resets", "reset") }), 400, "line 5"),
        (json!({ "text": with_limit(2).replace("monthly }", "monthly, models: [nope] }") }), 400, "nope"),
        (json!({ "text": with_limit(2), "to": "0%" }), 400, "over 0%"),
        (json!({ "text": with_limit(2), "to": "10" }), 400, "not a percentage"),
        (json!({ "text": escapes }), 422, "escapes every dollar budget"),
    ] {
        let refused = offer(&rig, body).await;
        assert!(refused.status == status && refused.text.contains(cause), "{refused:?}");
    }
    assert_eq!(rig.admin("POST /admin/policy/versions", json!({ "text": with_limit(2) })).status().await, 400);
    assert_eq!(limit_of(rig.allowance()).await, 1);

    let from_first = |dollars| offer(&rig, json!({ "text": with_limit(dollars), "base": 1 }));
    let (one, other) = tokio::join!(from_first(2), from_first(3));
    assert_eq!(limit_of(rig.allowance()).await, if one.status == 201 { 2 } else { 3 });
    assert_eq!(statuses(&[one, other]), [201, 409]);
    assert_eq!(offer(&rig, json!({ "text": escapes, "force": true })).await.status, 201);
}

#[tokio::test]
async fn only_the_policy_role_publishes_and_only_while_that_is_turned_on() {
    let tokens =
        ["read", "billing", "policy"].map(|role| json!({ "name": role, "secret": role.repeat(8), "role": role }));
    let mut rig = Rig::configured(budget("limit: $1"), json!({ "admin": { "tokens": tokens } })).await;
    for (role, status) in [("read", 403), ("billing", 403), ("policy", 201)] {
        let draft = json!({ "text": with_limit(2), "base": 1 });
        assert_eq!(rig.admin("POST /admin/policy/versions", draft).key(&role.repeat(8)).status().await, status);
    }
    assert_eq!(rig.admin("PATCH /admin/users/ada", json!({})).key(&"policy".repeat(8)).status().await, 403);

    rig.site.change_config(json!({ "policy_publishing": false }));
    rig.running.reload().await;
    assert_eq!(limit_of(rig.allowance()).await, 1);
    assert!(offer(&rig, json!({ "text": with_limit(3) })).await.text.contains("policy_publishing: false"));
}

#[tokio::test]
async fn a_config_that_does_not_suit_the_published_version_is_refused() {
    let mut rig = Rig::start(budget("limit: $1").and_plan("pro", "")).await;
    publish(&rig, 2, None).await;
    rig.site.change_config(json!({ "keys": [{ "name": "web", "secret": APP_KEY, "plan": "pro" }] }));
    assert!(rig.running.settings.reload_all().unwrap_err().to_string().contains("pro"));
    assert_eq!(limit_of(rig.allowance()).await, 2);
    rig.running.stop().await.unwrap();
    let start = rig.site.run("serve");
    assert!(start.stderr.contains("policy rollback"), "{start:?}");
    assert!(rig.site.run("policy rollback").stdout.contains("a copy of version 1"));
}

#[tokio::test]
async fn the_commands_edit_compare_and_publish_with_no_lost_edit() {
    let mut site = Site::new(budget("limit: $1"), json!({})).await;
    let server = site.serve().await;
    let shown = site.run("policy show").stdout;
    let [mine, theirs] = [("mine", "$2"), ("theirs", "$3")].map(|(name, limit)| {
        fs::write(site.path(name), shown.replace("$1", limit)).unwrap();
        site.path(name).display().to_string()
    });
    let diff = site.run(&format!("policy diff {mine}")).stdout;
    assert_eq!(diff.lines().filter(|line| line.starts_with(['+', '-'])).count(), 4, "{diff}");
    assert_eq!(site.run(&format!("policy publish {theirs} --note first")).code, Some(0));
    eventually("it to bind", async || limit_of(server.allowance()).await == 3).await;
    assert!(site.run("check").stdout.contains("$4.50"));

    let conflict = site.run(&format!("policy publish {mine}"));
    assert!(conflict.code == Some(1) && conflict.stderr.contains("version 2 is in force"), "{conflict:?}");
    assert!(site.run(&format!("policy publish {mine} --base 2 --to 10%")).stdout.contains("10% of users"));
    assert!(site.run(&format!("policy diff {mine}")).stdout.contains("$3"));
    assert!(site.run(&format!("policy publish {mine}")).stdout.contains("in force for everyone"));
    assert!(site.run("policy list").stdout.contains("first"));
    fs::write(&mine, "plans: [").unwrap();
    let mistake = site.run(&format!("policy publish {mine}"));
    assert!(mistake.code == Some(2) && mistake.stderr.contains("line 1"), "{mistake:?}");
}

#[tokio::test]
async fn a_version_published_over_a_file_that_no_gateway_has_loaded_yet_stands() {
    let rig = Rig::start(budget("limit: $1")).await;
    rig.running.stop().await.unwrap();
    rig.site.write_policy(&budget("limit: $2"));
    fs::write(rig.site.path("draft"), with_limit(3)).unwrap();
    assert_eq!(rig.site.run(&format!("policy publish {}", rig.site.path("draft").display())).code, Some(0));
    let rig = Rig::open(rig.site, rig.clock).await;
    assert_eq!(limit_of(rig.allowance()).await, 3);
    change_file(&rig, 1).await;
    assert_eq!(limit_of(rig.allowance()).await, 1);
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_version_binds_on_every_replica_and_outlasts_a_late_reload_of_the_file() {
    let mut fleet = Fleet::start(2, Store::Redis, budget("limit: $1")).await;
    let comes_to = async |replica: &Replica, dollars| {
        eventually("the policy to bind", async || limit_of(replica.allowance()).await == dollars).await;
    };
    fleet.replicas[0].site.write_policy(&budget("limit: $2"));
    comes_to(&fleet.replicas[0], 2).await;
    eventually("the file to be stored", async || fleet.replicas[0].site.run("policy show").stdout.contains("$2")).await;
    publish(&fleet.replicas[0], 3, Some("50%")).await;
    publish(&fleet.replicas[0], 3, None).await;
    comes_to(&fleet.replicas[1], 3).await;

    fleet.replicas[1].site.write_policy(&budget("limit: $2"));
    fleet.replicas[1].kill().await;
    fleet.replicas[1].start_again().await;
    assert_eq!(limit_of(fleet.replicas[1].allowance()).await, 3);
    fleet.replicas[1].administer("POST /admin/policy/rollback", json!({})).await;
    comes_to(&fleet.replicas[0], 2).await;
}
