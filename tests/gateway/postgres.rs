//! The ledger and the accounts on Postgres.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
#[ignore = "needs Postgres"]
async fn usage_grants_and_adjustments_outlive_a_restart() {
    let rig = Rig::on_postgres(budget("limit: $0.02")).await;
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$0.02" })).await;
    let adjustment = json!({ "budget": "monthly", "amount": "$0.01", "reason": "a test" });
    rig.administer("POST /admin/users/ada/adjustments", adjustment).await;
    assert_eq!(rig.chat().times(2).await, [200, 200]);

    let rig = rig.restart().await;
    assert_eq!(rig.chat().times(2).await, [200, 402]);
    assert_eq!(total(&rig.rows(5).await), usd("0.03"));
    assert_eq!(rig.site.log("--user ada").len(), 5);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn the_longest_labels_are_stored() {
    let (rig, mut random) = (Rig::on_postgres(roomy()).await, fastrand::Rng::with_seed(1));
    let mut noise = |length| (0..length).map(|_| random.alphanumeric()).collect::<String>();
    let tags: Vec<_> = (0..16).map(|_| format!("{}={}", noise(256), noise(256))).collect();
    let call = rig.chat().user(&noise(256)).naming("org", &noise(256)).naming("run", &noise(256));
    assert_eq!(call.naming("tags", &tags.join(",")).times(2).await, [200; 2]);
    assert_eq!(rig.rows(2).await[1].tags.len(), 16);
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn a_nul_in_an_id_is_no_outage() {
    let rig = Rig::on_postgres(roomy()).await;
    assert_eq!(rig.responses().set("previous_response_id", "a\0b").status().await, 400);
    for request in ["GET /admin/users?org=%00", "GET /admin/keys?after=%00", "DELETE /admin/keys/%00"] {
        assert_eq!(rig.admin(request, serde_json::Value::Null).status().await, 400, "{request}");
    }
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn an_embedded_installation_moves_over_whole_and_only_once() {
    let mut site = Site::new(budget("limit: $0.02"), json!({})).await;
    let mut server = site.serve().await;
    server.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$0.02" })).await;
    let key = server.administer("POST /admin/keys", json!({ "name": "it's \"new\"" })).await.json();
    assert_eq!(server.chat().times(3).await, [200; 3]);
    assert_eq!(site.run("migrate").code, Some(2));
    eventually("the rows to be stored", async || site.log("").len() == 3).await;
    let in_use = fresh_postgres().await;
    site.change_config(in_use.clone());
    assert!(site.run("migrate").stderr.contains("is its `serve` stopped?"));
    server.process.stop_with("KILL").await;

    assert!(site.run("serve").stderr.contains("spendgate migrate"));
    Rig::configured(roomy(), in_use).await.running.stop().await.unwrap();
    assert!(site.run("serve").stderr.contains("spendgate migrate"), "another replica's start is no migration");
    site.change_config(fresh_postgres().await);
    let moved = site.run("migrate --format json");
    assert!(moved.code == Some(0) && moved.stdout.contains("0.03"), "{moved:?}");
    assert!(site.run("migrate").stderr.contains("in use already"));
    assert_eq!(site.log("").len(), 3);
    let server = site.serve().await;
    assert_eq!(server.chat().key(key["secret"].as_str().unwrap()).times(2).await, [200, 402]);
    server.administer("PATCH /admin/users/ada", json!({ "blocked": true })).await;
}

#[tokio::test]
async fn check_adds_the_outage_allowance_to_the_worst_case() {
    let changes = json!({ "database": "postgres://db.invalid/spendgate", "outage_allowance": "$0.25" });
    let finished = Site::new(budget("limit: $1"), changes).await.run("check");
    assert!(finished.stdout.contains("$1.75") && finished.stdout.contains("each outage"), "{finished:?}");
}
