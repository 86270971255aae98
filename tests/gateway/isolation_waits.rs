//! A call that waits is sent only if it could still be made, and users who wait for one limit take turns.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::rig::*;

const TASKS: &str = "tasks: { job: { background: true } }";
const ONE_AT_A_TIME: &str = "concurrency: { workers: { limit: 1, per: org } }";

fn policy(models_of_free: &str) -> PolicyText {
    let small = format!("{ONE_AT_A_TIME}, models: [cheap]");
    plan(&format!("{ONE_AT_A_TIME}, models: [{models_of_free}]")).and_plan("small", &small).and(TASKS)
}

/// Each thing that takes a call's leave away, and the status that the call then gets.
const CHANGES: [(&str, u16); 6] =
    [("revoked", 401), ("expired", 401), ("blocked", 403), ("downgraded", 403), ("policy", 403), ("moved", 403)];

/// A tenant's key that expires in an hour.
async fn make_key(rig: &Rig) -> Value {
    let key = json!({ "name": "tenant", "org": "acme", "expires_at": "2027-01-15T13:00:00Z" });
    rig.administer("POST /admin/keys", key).await.json()
}

async fn make(change: &str, rig: &Rig, key: &Value) {
    let patch = match change {
        "revoked" => {
            return drop(
                rig.administer(&format!("DELETE /admin/keys/{}", key["id"].as_str().unwrap()), Value::Null).await,
            );
        }
        "expired" => return rig.pass_seconds(3600),
        "policy" => return rig.change_policy(policy("cheap")),
        "blocked" => json!({ "blocked": true }),
        "downgraded" => json!({ "plan": "small" }),
        _ => json!({ "org": "zenith" }),
    };
    rig.administer("PATCH /admin/users/ada", patch).await;
}

#[tokio::test]
async fn a_change_stops_the_calls_that_wait_for_a_limit() {
    for (change, status) in CHANGES {
        let (rig, gate) = (Rig::start(policy("standard")).await, Gate::default());
        let key = make_key(&rig).await;
        rig.provider().always(Reply::default().behind(&gate));
        let job = rig.chat().task("job").key(key["secret"].as_str().unwrap());
        let running = job.clone().in_background();
        rig.provider_has(1).await;
        let queued = tokio::spawn(job.at_once(3));
        rig.waiting(3).await;
        make(change, &rig, &key).await;
        // One case shows that they don't wait for their turn to be told.
        if change != "revoked" {
            gate.open();
        }
        assert_eq!(statuses(&queued.await.unwrap()), [status; 3], "{change}");
        gate.open();
        assert_eq!((running.await.unwrap().status, rig.provider().call_count()), (200, 1), "{change}");
    }
}

#[tokio::test]
async fn a_change_stops_a_call_that_waits_to_be_tried_again() {
    for (change, status) in CHANGES {
        let (rig, gate) = (Rig::start(policy("standard")).await, Gate::default());
        let key = make_key(&rig).await;
        rig.provider().script([Reply::error(429, "rate_limit_exceeded").header("retry-after-ms", 1).behind(&gate)]);
        let call = rig.chat().key(key["secret"].as_str().unwrap()).in_background();
        rig.provider_has(1).await;
        make(change, &rig, &key).await;
        gate.open();
        assert_eq!((call.await.unwrap().status, rig.provider().call_count()), (status, 1), "{change}");
        let row = rig.row().await;
        assert_eq!((row.outcome, row.most_usd()), (Outcome::Refused, usd("0")), "{change}");
    }
}

#[tokio::test]
async fn a_change_stops_a_request_whose_body_is_still_on_its_way() {
    let rig = Rig::start(policy("standard")).await;
    rig.provider().count_input_as(1);
    for route in ["responses", "responses/input_tokens"] {
        let (key, body) = (make_key(&rig).await, r#"{"model":"standard","input":"Hi."}"#);
        let call = rig.post(route, Value::Null).key(key["secret"].as_str().unwrap()).header("expect", "100-continue");
        let mut line = call.begin_upload(body.len()).await;
        assert_eq!(line.status().await, 100);
        make("revoked", &rig, &key).await;
        line.send(body).await;
        line.read_until("invalid_api_key", 1).await;
    }
    assert_eq!((rig.provider().call_count(), rig.provider().counts().len()), (0, 0));
}

#[tokio::test]
async fn a_newcomer_does_not_wait_out_another_users_backlog() {
    let (rig, gate) = (Rig::start(plan(ONE_AT_A_TIME).and(TASKS)).await, Gate::default());
    rig.provider().script([Reply::default().behind(&gate)]);
    let job = rig.chat().task("job").naming("org", "acme");
    let backlog = tokio::spawn(job.clone().at_once(20));
    rig.waiting(19).await;
    let newcomer = job.user("bob").cap(7).in_background();
    rig.waiting(20).await;
    gate.open();
    assert_eq!((newcomer.await.unwrap().status, statuses(&backlog.await.unwrap())), (200, vec![200; 20]));
    assert_eq!(rig.sent_caps().iter().position(|&cap| cap == Some(7)), Some(2));
}

#[tokio::test]
async fn a_change_that_leaves_a_call_its_permit_leaves_it_its_place() {
    let (rig, gate) = (Rig::start(policy("standard")).await, Gate::default());
    rig.provider().script([Reply::default().behind(&gate)]);
    let mut jobs = Vec::new();
    for place in 0..4 {
        jobs.push(rig.chat().task("job").cap(place + 1).in_background());
        rig.provider_has(1).await;
        rig.waiting(place as usize).await;
    }
    rig.change_policy(policy("standard, cheap"));
    make_key(&rig).await;
    gate.open();
    assert!(join_all(jobs).await.into_iter().all(|answer| answer.unwrap().status == 200));
    assert_eq!(rig.sent_caps(), [1, 2, 3, 4].map(Some));
}
