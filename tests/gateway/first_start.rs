//! The app key and the admin token that a first start makes.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::rig::*;

const FILE: &str = "data/first-secrets.env";

async fn new_site() -> Site {
    Site::new(roomy(), json!({ "keys": null, "admin": { "token": null } })).await
}

#[tokio::test]
async fn away_from_a_terminal_they_go_to_a_private_file_and_only_its_name_is_logged() {
    let mut site = new_site().await;
    let mut server = site.serve().await;
    let text = fs::read_to_string(site.path(FILE)).unwrap();
    assert_eq!(site.path(FILE).metadata().unwrap().permissions().mode() & 0o777, 0o600);
    let [key, token] = ["SPENDGATE_APP_KEY=", "SPENDGATE_ADMIN_TOKEN="].map(|name| between(&text, name, "\n"));
    assert_eq!(server.chat().key(key).status().await, 200);
    assert_eq!(server.admin("GET /admin/keys", Value::Null).key(token).status().await, 200);
    server.process.stop_with("TERM").await;
    let output = server.process.output();
    assert!(output.contains(FILE) && !output.contains(key) && !output.contains(token), "{output}");

    fs::remove_file(site.path(FILE)).unwrap();
    assert_eq!(site.serve().await.chat().key(key).status().await, 200);
    assert!(!site.path(FILE).exists());
}

#[tokio::test]
async fn a_file_that_cannot_be_written_stops_the_start_and_loses_nothing() {
    let mut site = new_site().await;
    fs::create_dir_all(site.path(FILE)).unwrap();
    let refused = site.run("serve");
    assert!(refused.code == Some(1) && refused.stderr.contains(FILE), "{refused:?}");
    assert!(!format!("{refused:?}").contains("sg-"), "{refused:?}");

    fs::remove_dir(site.path(FILE)).unwrap();
    let server = site.serve().await;
    let text = fs::read_to_string(site.path(FILE)).unwrap();
    assert_eq!(server.chat().key(between(&text, "APP_KEY=", "\n")).status().await, 200);
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn on_a_terminal_they_are_printed_and_written_nowhere() {
    let site = new_site().await;
    let serve = format!("exec {} serve --config spendgate.yaml", env!("CARGO_BIN_EXE_spendgate"));
    // util-linux's `script` runs it on a pseudo-terminal, and passes SIGTERM on.
    let mut script = std::process::Command::new("script");
    script.args(["--quiet", "--command", &serve, "/dev/null"]).current_dir(site.folder.path());
    let mut terminal = Process::start(script.stdin(std::process::Stdio::piped()), site.path("output.txt"));
    eventually("the start", async || terminal.output().contains("serving")).await;
    terminal.stop_with("TERM").await;
    assert!(terminal.output().contains("Admin token:  sg-admin-"), "{}", terminal.output());
    assert!(!site.path(FILE).exists());
}
