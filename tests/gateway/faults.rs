//! Faults of the gateway's own machine. Each is told in the log, loses nothing, and passes with its cause.

use std::fs;
use std::io::Write;
use std::process::Command;

use rlimit::Resource;
use serde_json::{Value, json};

use crate::rig::*;

/// What a pipe holds on Linux.
const PIPE_BYTES: usize = 1 << 16;

async fn log_says(server: &Server, text: &str) {
    eventually(text, async || server.process.output().contains(text)).await;
}

async fn recovers(server: &Server) {
    eventually("calls to be served again", async || server.chat().status().await == 200).await;
}

async fn assert_every_call_is_booked(site: &Site, mut server: Server) {
    assert_eq!(server.process.stop_with("TERM").await, Some(0), "{}", server.process.output());
    assert_eq!([total(&site.log("")), total(&site.cost_log())], [site.provider.bill(); 2]);
}

#[tokio::test]
async fn a_full_disk_refuses_new_calls_and_books_those_in_flight_later() {
    let (mut site, gate) = (Site::new(roomy(), json!({})).await, Gate::default());
    let server = site.serve().await;
    site.provider.script([Reply::tokens(10).behind(&gate)]);
    let in_flight = server.chat().in_background();
    patiently("the call to reach the provider", site.provider.received(1)).await;

    // The log is a file too, so it has just room to say so.
    let room = server.process.output().len() as u64 + 2000;
    let unlimited = server.process.limit(Resource::FSIZE, room);
    eventually("the journal to fill", async || server.chat().status().await != 200).await;
    log_says(&server, "the journal can't be written").await;
    server.process.limit(Resource::FSIZE, 0);
    eventually("a refusal", async || server.chat().status().await != 200).await;
    server.chat().await.fails_with(503, "store_unavailable");
    assert_eq!(server.admin("GET /readyz", Value::Null).status().await, 503);
    gate.open();
    assert_eq!(in_flight.await.unwrap().status, 200);

    server.process.limit(Resource::FSIZE, unlimited);
    recovers(&server).await;
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn a_start_on_a_full_disk_answers_503_and_then_recovers_what_a_crash_left() {
    let mut site = Site::new(roomy(), json!({})).await;
    let mut server = site.serve().await;
    server.chat().times(3).await;
    site.provider.script([Reply::default().behind(&Gate::default())]);
    let _in_flight = server.chat().dial().await;
    patiently("the call to reach the provider", site.provider.received(4)).await;
    server.process.stop_with("KILL").await;

    let mut server = site.serve_on_full_disk().await;
    assert_eq!(server.process.stop_with("TERM").await, Some(0));
    let mut server = site.serve_on_full_disk().await;
    server.chat().await.fails_with(503, "store_unavailable");
    assert_eq!(server.admin("GET /readyz", Value::Null).status().await, 503);
    server.process.limit(Resource::FSIZE, rlimit::INFINITY);
    server.answers("/readyz").await;
    assert_eq!(server.budget("monthly").await["used"], 0.04);
    assert_eq!(server.chat().status().await, 200);
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn a_first_start_on_a_full_disk_makes_its_secrets_once_there_is_room() {
    let mut site = Site::new(roomy(), json!({ "keys": null, "admin": { "token": null } })).await;
    let mut server = site.serve_on_full_disk().await;
    server.chat().await.fails_with(503, "store_unavailable");
    server.process.limit(Resource::FSIZE, rlimit::INFINITY);
    server.answers("/readyz").await;
    let secrets = fs::read_to_string(site.path("data/first-secrets.env")).unwrap();
    assert_eq!(server.chat().key(between(&secrets, "APP_KEY=", "\n")).status().await, 200);
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn calls_that_a_full_disk_refused_are_not_charged_by_a_restart() {
    let mut site = Site::new(roomy(), json!({})).await;
    let mut server = site.serve().await;
    assert_eq!(server.chat().status().await, 200);
    eventually("an empty journal", async || site.files_in("data/journal").len() == 1 && site.log("").len() == 1).await;
    // They arrive together, so one write has all their holds, and there is room for only a few of those.
    server.process.limit(Resource::FSIZE, 4000);
    server.process.signal("STOP");
    let mut calls = futures_util::future::join_all((0..30).map(|_| server.chat().dial())).await;
    server.process.signal("CONT");
    for call in &mut calls {
        call.read_until("HTTP/1.1", 1).await;
    }
    server.process.stop_with("KILL").await;
    let server = site.serve().await;
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn running_out_of_file_handles_passes() {
    let mut site = Site::new(roomy(), json!({})).await;
    let server = site.serve().await;
    let usual = server.process.limit(Resource::NOFILE, 3);
    let mut waiting = server.chat().dial().await;
    log_says(&server, "Too many open files").await;
    server.process.limit(Resource::NOFILE, usual);
    waiting.read_until("200 OK", 1).await;

    // With connections already open, calls go on while the journal can start no new file.
    recovers(&server).await;
    server.process.limit(Resource::NOFILE, 3);
    assert_eq!(server.chat().status().await, 200);
    log_says(&server, "can't maintain the journal").await;
    server.process.limit(Resource::NOFILE, usual);
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn a_failing_cost_log_stops_no_call_and_catches_up_even_after_a_crash() {
    let mut site = Site::new(roomy(), json!({})).await;
    let mut server = site.serve().await;
    fs::remove_file(site.path("cost.jsonl")).unwrap();
    std::os::unix::fs::symlink("/dev/full", site.path("cost.jsonl")).unwrap();
    server.process.signal("HUP");
    log_says(&server, "reloaded").await;
    assert_eq!(server.chat().times(3).await, [200; 3]);
    log_says(&server, "can't write the cost log").await;
    server.process.stop_with("KILL").await;

    fs::remove_file(site.path("cost.jsonl")).unwrap();
    let server = site.serve().await;
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn a_cost_log_that_nobody_reads_holds_up_neither_the_journal_nor_a_shutdown() {
    let mut site = Site::new(roomy(), json!({})).await;
    assert_eq!(run(Command::new("mkfifo").arg(site.path("cost.jsonl"))).code, Some(0));
    let mut pipe = fs::File::options().read(true).write(true).open(site.path("cost.jsonl")).unwrap();
    pipe.write_all(&[b'\n'; PIPE_BYTES]).unwrap();
    let mut server = site.serve().await;
    for segments in 2..=3 {
        assert_eq!(server.chat().status().await, 200);
        eventually("the journal to move on", async || site.files_in("data/journal").len() >= segments).await;
    }
    assert_eq!(server.process.stop_with("TERM").await, Some(1));
    log_says(&server, "the cost log is blocked").await;

    fs::remove_file(site.path("cost.jsonl")).unwrap();
    let server = site.serve().await;
    assert_every_call_is_booked(&site, server).await;
}

#[tokio::test]
async fn a_corrupt_and_torn_journal_is_told_of_and_the_rest_is_kept() {
    let mut site = Site::new(roomy(), json!({})).await;
    let mut server = site.serve().await;
    server.chat().times(3).await;
    server.process.stop_with("KILL").await;
    for file in site.files_in("data/journal") {
        let (sound, mut file) = (fs::read(&file).unwrap(), fs::File::create(file).unwrap());
        file.write_all(&[&b"\0\xff garbage\n"[..], &sound, b"R {\"v\":1,\"i"].concat()).unwrap();
    }
    let server = site.serve().await;
    log_says(&server, "damaged lines in the journal").await;
    log_says(&server, "torn last line").await;
    assert_eq!(server.budget("monthly").await["used"], 0.03);
    assert_eq!(total(&site.log("")), usd("0.03"));
}

#[tokio::test]
async fn a_data_dir_that_cannot_be_used_is_named_and_left_alone() {
    // Not even root can write there.
    let mut site = Site::new(roomy(), json!({ "data_dir": "policy.yaml/data" })).await;
    let refused = site.run("serve");
    assert!(refused.code == Some(1) && refused.stderr.contains("policy.yaml/data"), "{refused:?}");

    site.change_config(json!({ "data_dir": "." }));
    let garbage = "not a database ".repeat(100);
    fs::write(site.path("spendgate.db"), &garbage).unwrap();
    let refused = site.run("serve");
    assert!(refused.code == Some(1) && refused.stderr.contains("not a database"), "{refused:?}");
    assert_eq!(fs::read_to_string(site.path("spendgate.db")).unwrap(), garbage);
}
