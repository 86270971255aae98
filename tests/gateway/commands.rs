//! The other commands, and their exit codes.

use std::fs;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::rig::*;

#[test]
fn what_init_writes_passes_check_and_is_never_overwritten() {
    let folder = TempDir::new().unwrap();
    let command = |word| run(spendgate(folder.path()).env("OPENAI_API_KEY", PROVIDER_KEY).arg(word));
    assert_eq!(command("init").code, Some(0));
    let checked = command("check");
    assert!(checked.code == Some(0) && checked.stdout.contains('$'), "{checked:?}");
    let config = folder.path().join("config/spendgate.yaml");
    fs::write(&config, "# mine").unwrap();
    command("init");
    assert_eq!(fs::read_to_string(config).unwrap(), "# mine");
}

#[tokio::test]
async fn a_bad_file_or_flag_exits_2_and_says_where() {
    let mut site = Site::new(budget("limit: $1, warn_et: 50%"), json!({})).await;
    for command in ["check", "serve"] {
        let finished = site.run(command);
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(2), ""));
        assert!(["policy.yaml", "3", "warn_at"].iter().all(|part| finished.stderr.contains(part)), "{finished:?}");
    }
    site.write_policy(&roomy());
    assert_eq!(site.run("log --from someday").code, Some(2));
    site.change_config(json!({ "admin": { "token": "${UNSET_TOKEN}" } }));
    let finished = site.run("check");
    assert!(finished.code == Some(2) && finished.stderr.contains("UNSET_TOKEN"), "{finished:?}");
}

#[tokio::test]
async fn check_exits_1_for_a_task_that_escapes_every_dollar_budget() {
    let site = Site::new(budget("limit: $1, except_tasks: [extract]").and("tasks: { extract: {} }"), json!({})).await;
    let finished = site.run("check");
    assert!(finished.code == Some(1) && format!("{finished:?}").contains("extract"), "{finished:?}");
}

#[tokio::test]
async fn check_warns_of_a_step_that_can_never_apply() {
    let site = Site::new(budget("limit: $1, degrade: [{ at: 50%, model: { cheap: standard } }]"), json!({})).await;
    let finished = site.run("check");
    assert!(finished.code == Some(0) && format!("{finished:?}").contains("never"), "{finished:?}");
}

#[tokio::test]
async fn log_filters_the_ledger_beside_a_running_gateway() {
    let rig = Rig::start(budget("limit: $0.01")).await;
    rig.chat().await;
    rig.set_time("2027-01-16T00:00:00Z");
    rig.chat().await;
    rig.chat().user("bob").await;
    let rows = rig.rows(3).await;
    assert_eq!(rig.site.log(""), rows);
    assert_eq!(rig.site.log("--to 2027-01-16T00:00:00Z"), rows[..1]);
    assert_eq!(rig.site.log("--from 2027-01-16"), rows[1..]);
    assert_eq!(rig.site.log("--user ada --outcome refused"), rows[1..2]);
    assert_eq!(rig.site.log(&format!("--id {}", rows[2].id)), rows[2..]);
}

#[tokio::test]
async fn a_mistake_in_the_policy_stops_only_the_commands_that_need_it() {
    let rig = Rig::start(roomy()).await;
    rig.chat().await;
    let id = rig.row().await.id;
    // No row is made under this one. In its zone the call was on the 16th.
    rig.change_policy(roomy().and("timezone: Pacific/Auckland"));
    let rig = rig.restart().await;
    rig.site.write_policy(&budget("limit: $1, warn_et: 50%"));

    assert_eq!(rig.ask("report --by day").await[0]["day"], "2027-01-16");
    let (explain, working) = (format!("explain {id}"), ["log", "at-risk list", "keys create --name ci", "keys list"]);
    for command in working.into_iter().chain([&explain, "users set ada --blocked", "users show ada", "orgs list"]) {
        let finished = rig.site.run(command);
        assert!(finished.code == Some(0) && finished.stderr.contains("warn_et"), "{command}: {finished:?}");
    }
    assert_eq!(rig.site.run("prices list").code, Some(0));
    for command in ["recommend", "users set ada --plan free", "users grant ada --budget monthly --amount $1"] {
        assert_eq!(rig.site.run(command).code, Some(2), "{command}");
    }
    fs::remove_file(rig.site.path("policy.yaml")).unwrap();
    assert_eq!(rig.site.log("").len(), 1);
}

#[test]
fn a_missing_database_is_named_and_is_made_only_under_a_config() {
    let folder = TempDir::new().unwrap();
    let data = folder.path().canonicalize().unwrap().join("data");
    let code_of = |words: &str| {
        let finished = run(spendgate(folder.path()).args(words.split(' ')));
        assert!(finished.stderr.contains(data.join("spendgate.db").to_str().unwrap()), "{words}: {finished:?}");
        finished.code.unwrap()
    };
    let reads = ["report", "log", "keys list", "users list", "orgs list", "at-risk list"];
    for words in reads.into_iter().chain(["keys create --name ci", "users set ada", "orgs set acme", "backup copy"]) {
        assert_eq!(code_of(words), 1, "{words}");
    }
    assert!(!data.exists());
    fs::write(folder.path().join("own.yaml"), "data_dir: data").unwrap();
    assert_eq!(code_of("keys create --name ci --config own.yaml"), 0);
    assert!(data.join("spendgate.db").exists());
}

#[tokio::test]
async fn a_key_made_and_revoked_from_the_shell_binds_a_running_gateway() {
    let rig = Rig::start(roomy()).await;
    let made: Value = serde_json::from_str(&rig.site.run("keys create --name ci --format json").stdout).unwrap();
    let call = rig.allowance().key(made["secret"].as_str().unwrap());
    eventually("the key to work", async || call.clone().status().await == 200).await;
    assert_eq!(rig.site.run(&format!("keys revoke {}", made["id"].as_str().unwrap())).code, Some(0));
    eventually("the key to stop working", async || call.clone().status().await == 401).await;
}

#[tokio::test]
async fn demo_tells_its_story_then_serves_the_printed_call_and_leaves_nothing_behind() {
    let (home, logs) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    let mut command = spendgate(home.path());
    command.env("TMPDIR", home.path()).args(["demo", "--port", "0", "--days", "1"]);
    let mut demo = Process::start(&mut command, logs.path().join("output.txt"));
    eventually("the demo to finish its story", async || demo.output().contains("Ctrl-C")).await;
    let output = demo.output();
    let stages = [" served ", " warned ", " degraded ", " refused "].map(|stage| output.find(stage));
    assert!(stages[0].is_some() && stages.is_sorted(), "{output}");

    let between = |start, end| between(&output, start, end);
    let address = between("curl -i http://", "/").parse().unwrap();
    let call = Client::new(address, address).chat().key(between("Bearer ", "'")).raw(between("-d '", "'"));
    assert_eq!(call.clone().user(between("x-spendgate-user: ", "'")).status().await, 200);
    assert_eq!(call.user("ada").status().await, 402);

    assert_eq!(demo.stop_with("INT").await, Some(0));
    assert_eq!(fs::read_dir(home.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn check_counts_who_is_on_a_removed_plan_beside_a_gateway_and_after_it() {
    let rig = Rig::start(roomy().and_plan("gold", &monthly("limit: $5"))).await;
    for (customer, plan) in [("users/ada", "gold"), ("users/bob", "gold"), ("users/eve", "free"), ("orgs/acme", "gold")]
    {
        rig.administer(&format!("PATCH /admin/{customer}"), json!({ "plan": plan })).await;
    }
    rig.ask("keys create --name kept --plan gold --models gpt-*").await;
    let revoked = rig.ask("keys create --name revoked --plan gold").await;
    rig.ask(&format!("keys revoke {}", revoked["id"].as_str().unwrap())).await;
    assert!(!rig.site.run("check").stderr.contains("gold"));

    rig.site.write_policy(&roomy());
    let beside = rig.site.run("check");
    rig.running.stop().await.unwrap();
    let files = rig.site.files_in("data").len();
    for checked in [beside, rig.site.run("check")] {
        let warning = "warning: plan `gold` is not in the policy, but is stored for 2 users, 1 org, 1 key.";
        assert!(checked.code == Some(0) && checked.stderr.contains(warning), "{checked:?}");
    }
    assert_eq!(rig.site.files_in("data").len(), files);
}

#[tokio::test]
async fn check_makes_no_database_and_does_not_fail_for_a_silent_one() {
    let mut site = Site::new(roomy(), json!({})).await;
    assert!(!site.run("check").stderr.contains("database") && !site.path("data").exists());
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    site.change_config(json!({ "database": format!("postgres://me:MARKER@{}/it", silent.local_addr().unwrap()) }));
    let checked = site.run("check");
    assert!(checked.code == Some(0) && checked.stderr.contains("gave no answer"), "{checked:?}");
    assert!(!checked.stderr.contains("MARKER"));
}
