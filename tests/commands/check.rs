//! `spendgate check`, run as a user runs it.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn spendgate(folder: &Path, arguments: &[&str]) -> Ran {
    let mut command = Command::new(env!("CARGO_BIN_EXE_spendgate"));
    let output = command.args(arguments).current_dir(folder).env_clear().output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    Ran { status: output.status.code().unwrap(), stdout, stderr }
}

fn check(budget: &str, format: &str) -> Ran {
    let folder = tempfile::tempdir().unwrap();
    let policy =
        format!("default_plan: free\ntasks: {{ chat: }}\nplans: {{ free: {{ budgets: {{ day: {budget} }} }} }}");
    std::fs::write(folder.path().join("policy.yaml"), policy).unwrap();
    std::fs::write(folder.path().join("config.yaml"), "policy: policy.yaml").unwrap();
    spendgate(folder.path(), &["check", "--config", "config.yaml", "--format", format])
}

#[test]
fn the_files_that_init_writes_pass() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(spendgate(folder.path(), &["init"]).status, 0);
    let ran = spendgate(folder.path(), &["check"]);
    assert_eq!(ran.status, 0, "{}", ran.stderr);
    assert!(ran.stdout.contains("$3100") && !ran.stdout.contains("unbounded"), "{}", ran.stdout);
}

#[test]
fn each_format_gives_the_worst_case() {
    let budget = "{ limit: $1, resets: daily, stop_at: 120% }";
    assert!(check(budget, "table").stdout.contains("$52.70"));
    assert!(check(budget, "csv").stdout.contains("\nfree,day,user,daily,1,1.7,52.7,,0.5\nfree,,user,,,,52.7,day,\n"));
    let report: Value = serde_json::from_str(&check(budget, "json").stdout).unwrap();
    let months: Vec<_> = report["worst_cases"].as_array().unwrap().iter().map(|case| &case["month_usd"]).collect();
    assert_eq!(json!([report["ok"], months]), json!([true, [52.7, 52.7, null]]));
}

#[test]
fn a_task_that_escapes_exits_1() {
    let ran = check("{ limit: $1, except_tasks: [chat] }", "table");
    assert_eq!(ran.status, 1);
    assert!(ran.stderr.contains("problem: plan `free`: task `chat` escapes"), "{}", ran.stderr);
}

#[test]
fn a_bad_policy_exits_2_with_its_file_and_line() {
    let ran = check("{ limit: $1, reset: daily }", "table");
    assert_eq!((ran.status, ran.stdout.as_str()), (2, ""));
    assert!(["policy.yaml", "line 3", "`resets`"].iter().all(|part| ran.stderr.contains(part)), "{}", ran.stderr);
}
