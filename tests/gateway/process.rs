//! `serve` as a process: signals, crashes and what it writes.

use std::collections::BTreeSet;
use std::fs;

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn kill_9_loses_no_spend_and_logs_no_row_twice() {
    let mut site = Site::new(budget("limit: $0.66"), json!({})).await;
    for round in 1..=3 {
        let mut server = site.serve().await;
        assert_eq!(statuses(&server.chat().at_once(20).await), [200; 20]);
        site.provider.script(vec![Reply::default().behind(&Gate::default()); 2]);
        let _in_flight = (server.chat().dial().await, server.chat().dial().await);
        patiently("calls to reach the provider", site.provider.received(round * 22)).await;
        assert_eq!(server.process.stop_with("KILL").await, None);
    }
    let mut server = site.serve().await;
    assert_eq!(server.chat().status().await, 402);
    assert_eq!(server.process.stop_with("TERM").await, Some(0));

    let (rows, logged) = (site.log(""), site.cost_log());
    assert_eq!((rows.len(), total(&rows)), (67, site.provider.bill()));
    let interrupted = site.log("--outcome interrupted");
    assert!(interrupted.len() == 6 && interrupted.iter().all(|row| row.usage_source == UsageSource::Hold));
    assert_eq!(logged.len(), rows.len());
    assert_eq!(BTreeSet::from_iter(logged.iter().map(|row| row.id)), rows.iter().map(|row| row.id).collect());
}

#[tokio::test]
async fn grants_overrides_and_credits_survive_kill_9() {
    let policy = plan("budgets: { money: { limit: $0 }, reports: { counts: report, limit: 5 } }");
    let mut site = Site::new(policy.and("credits: { report: {} }"), json!({})).await;
    let mut server = site.serve().await;
    server.administer("POST /admin/users/ada/grants", json!({ "budget": "money", "amount": "$0.05" })).await;
    server.administer("PUT /admin/users/ada/limits/reports", json!({ "limit": "9" })).await;
    server.chat().await;
    server.spend("report", 2).await;
    server.process.stop_with("KILL").await;
    let server = site.serve().await;
    assert_eq!(server.budget("money").await["remaining"], 0.04);
    assert_eq!(server.budget("reports").await["remaining"], 7);
}

#[tokio::test]
async fn once_released_calls_that_died_take_no_more_from_a_limit_and_its_grants_than_they_cost() {
    let mut site = Site::new(budget("limit: $1"), json!({})).await;
    let mut server = site.serve().await;
    server.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$5" })).await;
    site.provider.always(Reply::default().behind(&Gate::default()));
    let _lines = futures_util::future::join_all((0..8).map(|_| server.chat().cap(4000).dial())).await;
    patiently("calls to reach the provider", site.provider.received(8)).await;
    server.process.stop_with("KILL").await;
    let server = site.serve().await;
    server.administer("POST /admin/at-risk/release", json!({})).await;
    let budget = server.budget("monthly").await;
    assert_eq!(json!([budget["used"], budget["at_risk"], budget["remaining"]]), json!([0.8, 0, 5.2]));
}

#[tokio::test]
async fn sigterm_lets_calls_finish_and_settles_those_that_outlast_the_drain() {
    let (mut site, gate) = (Site::new(roomy(), json!({ "drain": "2s" })).await, Gate::default());
    let mut server = site.serve().await;
    site.provider.always_for("quick", Reply::tokens(10).behind(&gate));
    site.provider.always_for("stuck", Reply::default().behind(&Gate::default()));
    let quick = server.chat().set("user", "quick").in_background();
    let _stuck = server.chat().set("user", "stuck").dial().await;
    patiently("calls to reach the provider", site.provider.received(2)).await;
    server.process.signal("TERM");
    eventually("the port to close", async || tokio::net::TcpStream::connect(server.address).await.is_err()).await;
    gate.open();
    assert_eq!(quick.await.unwrap().status, 200);
    assert_eq!(server.process.exit_code().await, Some(0));
    let rows = site.cost_log();
    assert_eq!((rows.len(), total(&rows), most(&rows)), (2, usd("0.001"), site.provider.bill()));
}

#[tokio::test]
async fn sighup_reloads_keys_and_prices_and_reopens_the_cost_log() {
    const NEW_KEY: &str = "sg-new-3b5d7f9a1c2e4068";
    let mut site = Site::new(roomy(), json!({})).await;
    let server = site.serve().await;
    server.chat().await;
    eventually("the first row", async || site.cost_log().len() == 1).await;
    fs::rename(site.path("cost.jsonl"), site.path("cost.old")).unwrap();
    let keys = json!([{ "name": "new", "secret": NEW_KEY }]);
    site.change_config(json!({ "keys": keys, "models": { "standard": { "output": "$200" } } }));
    server.process.signal("HUP");
    eventually("the old key to be dropped", async || server.allowance().status().await == 401).await;
    assert_eq!(server.chat().key(NEW_KEY).await.cost(), usd("0.02"));
    eventually("a row in the new file", async || total(&site.cost_log()) == usd("0.02")).await;
}

#[tokio::test]
async fn a_changed_policy_binds_by_itself_and_a_broken_one_does_not() {
    let mut site = Site::new(budget("limit: $1"), json!({})).await;
    let server = site.serve().await;
    site.write_policy(&budget("limit: $2"));
    eventually("the new limit", async || server.budget("monthly").await["limit"] == 2).await;
    site.write_policy(&budget("limit: $3, misspelt: 1"));
    eventually("the complaint", async || server.process.output().contains("misspelt")).await;
    assert_eq!(server.budget("monthly").await["limit"], 2);
}

#[tokio::test]
async fn a_second_serve_on_the_same_data_is_refused() {
    let rig = Rig::start(roomy()).await;
    let second = rig.site.run("serve");
    assert!(second.code == Some(1) && second.stderr.contains("data"), "{second:?}");
    assert_eq!(rig.chat().status().await, 200);
}

#[tokio::test]
async fn no_secret_prompt_or_answer_is_logged_or_stored() {
    const PROMPT: &str = "confidential-prompt-text";
    const WRONG_KEY: &str = "sg-wrong-8a6c4e2f0b1d3579";
    let mut site = Site::new(plan("loops: { same_request: 1, within: 1min }"), json!({})).await;
    let mut server = site.serve().await;
    let made = server.administer("POST /admin/keys", json!({ "name": "made" })).await.json();
    let made_key = made["secret"].as_str().unwrap();
    let echo = format!("{PROVIDER_KEY} may not send {PROMPT}");
    let replies = [400, 401].map(|status| Reply::error_saying(status, "refused", &echo));
    site.provider.script([Reply::default(), Reply::drops_after(5)].into_iter().chain(replies));
    let call = server.chat().prompt(PROMPT);
    for call in [call.clone().key(made_key), call.clone().key(USER_KEY).stream(), call.clone(), call.clone()] {
        call.await;
    }
    call.clone().key(WRONG_KEY).await;
    call.raw(&format!(r#"{{"model":"standard","messages":"{PROMPT}","n":"{PROMPT}"}}"#)).await;
    server.process.stop_with("TERM").await;

    assert!(server.process.output().to_lowercase().contains("loop"), "a loop is logged as a warning");
    let data = fs::read_dir(site.path("data")).unwrap().map(|entry| entry.unwrap().path());
    for file in data.chain(["output.txt", "cost.jsonl"].map(|name| site.path(name))).filter(|path| path.is_file()) {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        for secret in [PROMPT, " word word", APP_KEY, USER_KEY, WRONG_KEY, ADMIN_TOKEN, PROVIDER_KEY, made_key] {
            assert!(!text.contains(secret), "{secret} is in {}", file.display());
        }
    }
}
