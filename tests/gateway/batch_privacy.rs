//! Where a batch's prompts and answers are kept, and when they go.

use serde_json::{Value, json};

use crate::rig::*;

const DAY: u64 = 24 * 3600;

/// The files in the installation's folder that have a prompt or an answer in them.
fn files_with_content(site: &Site) -> Vec<String> {
    let has_content = |bytes: Vec<u8>| {
        [&b"DOCUMENT-"[..], b"chat.completion", b"\"content\""]
            .iter()
            .any(|it| memchr::memmem::find(&bytes, it).is_some())
    };
    // Closing the database's file here would drop the locks of a gateway in this process, so a child reads it.
    let read = |path: &std::path::PathBuf| std::process::Command::new("cat").arg(path).output().unwrap().stdout;
    let files = site.files_in("").into_iter().filter(|path| has_content(read(path)));
    files.map(|path| path.file_name().unwrap().to_string_lossy().into_owned()).collect()
}

async fn pieces(rig: &Rig) -> i64 {
    spendgate::db::query_scalar("SELECT COUNT(*) FROM batch_pieces").fetch_one(rig.running.db.pool()).await.unwrap()
}

async fn assert_all_gone(rig: &Rig) {
    eventually("every piece to go", async || pieces(rig).await == 0 && files_with_content(&rig.site).is_empty()).await;
}

fn file_path(batch: &Value, field: &str) -> String {
    format!("files/{}", batch[field].as_str().unwrap())
}

#[tokio::test]
async fn deleting_leaves_no_byte_behind() {
    let rig = Rig::start(roomy()).await;
    let (batch, of_anthropic) =
        (rig.submit(&chat_lines(600)).await, rig.submit_messages(message_requests("standard", 3)).await);
    let (ended, _) = (rig.ended(&batch).await, rig.ended(&of_anthropic).await);
    rig.ledger().await;
    let files = files_with_content(&rig.site);
    assert!(
        files.iter().all(|name| name.starts_with("spendgate.db")) && files.is_empty() == rig.running.db.is_postgres(),
        "{files:?}"
    );

    for path in [file_path(&ended, "input_file_id"), file_path(&ended, "output_file_id"), of_anthropic.path("")] {
        assert_eq!(rig.get(&path).method("DELETE").status().await, 200);
        rig.get(&path).await.fails_with(404, "not_found");
    }
    assert_all_gone(&rig).await;
}

#[tokio::test]
async fn a_file_that_is_deleted_under_a_batch_goes_when_the_batch_ends() {
    let rig = Rig::start(budget("limit: $0")).await;
    let batch = rig.submit(&chat_lines(2)).await;
    assert_eq!(rig.get(&file_path(&rig.batch(&batch).await, "input_file_id")).method("DELETE").status().await, 200);
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$1" })).await;
    assert_eq!(rig.ended(&batch).await["request_counts"]["completed"], 2);
    eventually("only the results to be left", async || pieces(&rig).await == 2).await;
}

#[tokio::test]
async fn files_and_batches_expire_after_30_days_or_when_their_owner_says() {
    let rig = Rig::start(roomy()).await;
    let soon = |call: Call| call.set("output_expires_after", json!({ "anchor": "created_at", "seconds": 3600 }));
    let (kept, brief) = (rig.submit(&chat_lines(2)).await, rig.submit_as("ada", &chat_lines(2), soon).await);
    let (ended, of_brief) = (rig.ended(&kept).await, rig.ended(&brief).await);
    rig.pass_seconds(30 * DAY - 1);
    let status = async |batch: &Value, field| rig.get(&file_path(batch, field)).status().await;
    assert_eq!(
        [
            status(&ended, "input_file_id").await,
            status(&ended, "output_file_id").await,
            status(&of_brief, "output_file_id").await
        ],
        [200, 200, 404]
    );
    rig.pass_seconds(1);
    assert_eq!([status(&ended, "input_file_id").await, rig.get(&kept.path("")).status().await], [404; 2]);
    assert_all_gone(&rig).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_erasure_stops_a_users_batches_and_deletes_all_that_they_stored() {
    let rig = Rig::start(roomy()).await;
    rig.ended(&rig.submit(&chat_lines(2)).await).await;
    rig.provider().hold_batches();
    rig.submit(&chat_lines(3)).await;
    patiently("the slice", rig.provider().batches_received(2)).await;
    let of_bob = rig.upload("{}").user("bob").await.json();

    let erased = rig.site.run_beside(&["users", "erase", "ada"]).await;
    assert_eq!(erased.code, Some(0), "{erased:?}");
    assert_eq!((pieces(&rig).await, files_with_content(&rig.site), rig.provider().open_batches()), (1, vec![], 0));
    assert_eq!(rig.administer("GET /admin/batches", Value::Null).await.json(), json!([]));
    assert!(rig.rows(5).await.iter().all(|row| row.user.as_deref() != Some("ada")));
    assert_eq!(rig.get(&file_path(&of_bob, "id")).user("bob").status().await, 200);
}

/// An installation that has stopped with one batch ended, and one stuck after two of its four lines.
async fn stopped_site() -> (Site, [BatchOf; 2]) {
    let mut site = Site::new(budget("limit: $0.05"), without_batch_api()).await;
    let mut server = site.serve().await;
    let ended = server.submit(&chat_lines(3)).await;
    server.ended(&ended).await;
    let stuck = server.submit(&chat_lines(4)).await;
    server.batch_waiting_for(&stuck, "top-up").await;
    assert_eq!(server.process.stop_with("TERM").await, Some(0));
    site.write_policy(&roomy());
    (site, [ended, stuck])
}

async fn assert_carried(mut site: Site, batches: [BatchOf; 2]) {
    let server = site.serve().await;
    assert_eq!([server.results(&batches[0]).await.len(), server.results(&batches[1]).await.len()], [3, 4]);
    assert_eq!(site.provider.call_count(), 7);
}

#[tokio::test]
async fn a_backup_carries_batches() {
    let (site, batches) = stopped_site().await;
    assert_eq!(site.run("backup copy.db").code, Some(0));
    std::fs::remove_dir_all(site.path("data")).unwrap();
    std::fs::create_dir(site.path("data")).unwrap();
    std::fs::rename(site.path("copy.db"), site.path("data/spendgate.db")).unwrap();
    assert_carried(site, batches).await;
}

#[tokio::test]
#[ignore = "needs Postgres: run it under .ci/with-stores"]
async fn a_migration_carries_batches() {
    let (mut site, batches) = stopped_site().await;
    site.change_config(fresh_postgres().await);
    let migrated = site.run("migrate");
    assert_eq!(migrated.code, Some(0), "{migrated:?}");
    assert_carried(site, batches).await;
}
