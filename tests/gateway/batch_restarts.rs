//! Batches through a shutdown, a `kill -9` and the loss of a replica.

use serde_json::json;
use spendgate::simulator::{BatchFault, Simulator};

use crate::rig::*;

fn four_workers() -> PolicyText {
    plan(&format!("{}, concurrency: {{ workers: {{ limit: 4 }} }}", monthly("limit: $100")))
}

/// Answers ten lines at once, and keeps the next ones in flight until the gate opens.
fn stall_after_ten(provider: &Simulator) -> Gate {
    let gate = Gate::default();
    provider.script(std::iter::repeat_with(Reply::default).take(10));
    provider.always(Reply::default().behind(&gate));
    gate
}

#[tokio::test]
async fn a_shutdown_sends_no_line_twice() {
    let rig = Rig::configured(four_workers(), without_batch_api()).await;
    let gate = stall_after_ten(rig.provider());
    let batch = rig.submit(&chat_lines(30)).await;
    rig.provider_has(12).await;
    let (rig, ()) = tokio::join!(rig.restart(), async { gate.open() });
    assert_eq!((rig.results(&batch).await.len(), rig.provider().call_count()), (30, 30));
    assert_eq!(total(&rig.rows(30).await), usd("0.30"));
}

#[tokio::test]
async fn after_a_kill_only_the_lines_in_flight_are_sent_again() {
    let mut site = Site::new(four_workers(), without_batch_api()).await;
    let (gate, mut server) = (stall_after_ten(&site.provider), site.serve().await);
    let batch = server.submit(&chat_lines(30)).await;
    patiently("lines in flight", site.provider.received(14)).await;
    server.process.stop_with("KILL").await;
    gate.open();
    let server = site.serve().await;
    assert_eq!((server.results(&batch).await.len(), site.provider.call_count()), (30, 34));
    eventually("the ledger", async || total(&site.log("")) == site.provider.bill()).await;
    assert!(!server.process.output().contains("DOCUMENT"));
}

#[tokio::test]
async fn a_kill_while_a_slice_is_being_sent_neither_loses_nor_repeats_it() {
    for model in ["standard", "claude"] {
        let (mut site, gate) = (Site::new(roomy(), json!({})).await, Gate::default());
        site.add_anthropic();
        site.provider.fault_next_batch(BatchFault::Stall(gate.clone()));
        let mut server = site.serve().await;
        let batch = server.submit_messages(message_requests(model, 5)).await;
        patiently("the slice", site.provider.batches_received(1)).await;
        server.process.stop_with("KILL").await;
        let server = site.serve().await;
        assert_eq!((server.results(&batch).await.len(), site.provider.batch_sizes()), (5, vec![5]));
        assert_eq!([total(&site.log("")), most(&site.log("")), site.provider.bill()], [usd("0.025"); 3]);
    }
}

#[tokio::test]
async fn holds_that_a_kill_leaves_in_no_slice_are_released() {
    // The second line waits for the governor, so the first stays gathered and unsent.
    let limits = format!("{}, governors: {{ spend: {{ rate: $0.008/hr }} }}", monthly("limit: $1"));
    let mut site = Site::new(plan(&limits), json!({})).await;
    let mut server = site.serve().await;
    let batch = server.submit(&chat_lines(2)).await;
    server.batch_waiting_for(&batch, "its turn").await;
    server.process.stop_with("KILL").await;
    site.write_policy(&budget("limit: $1"));
    let server = site.serve().await;
    assert_eq!((server.results(&batch).await.len(), site.provider.batch_sizes()), (2, vec![2]));
    let rows = site.log("");
    assert_eq!(
        (rows[0].outcome, most(&rows), &server.budget("monthly").await["held"]),
        (Outcome::Cancelled, usd("0.01"), &json!(0))
    );
}

/// The replica that says it is working on a batch.
async fn working_replica(fleet: &Fleet) -> usize {
    let mut found = None;
    eventually("a replica to take the batch", async || {
        for (index, replica) in fleet.replicas.iter().enumerate() {
            let metrics = replica.admin("GET /metrics", json!(null)).await.text;
            found = found.or((!metrics.contains("spendgate_batch_lines_left 0")).then_some(index));
        }
        found.is_some()
    })
    .await;
    found.unwrap()
}

#[tokio::test]
#[ignore = "needs Postgres and Redis on the PATH"]
async fn another_replica_takes_over_the_lines_and_the_slices_of_one_that_is_lost() {
    for (store, uses_slices) in STORES.into_iter().flat_map(|store| [(store, false), (store, true)]) {
        let mut fleet = Fleet::stores().await;
        fleet.add(2, store, four_workers(), if uses_slices { json!({}) } else { without_batch_api() }).await;
        let gate = stall_after_ten(&fleet.provider);
        fleet.provider.hold_batches();
        let batch = fleet.replicas[0].submit(&chat_lines(30)).await;
        // One of the four slots is left for calls.
        eventually("lines under way", async || fleet.provider.call_count() == 13 || fleet.provider.open_batches() == 1)
            .await;
        let lost = working_replica(&fleet).await;
        fleet.replicas.remove(lost).lose_with_its_disk().await;
        gate.open();
        fleet.provider.release_batches();

        assert_eq!(fleet.replicas[0].results(&batch).await.len(), 30);
        let (calls, bill) = if uses_slices { (30, 0.15) } else { (33, 0.33) };
        assert_eq!((fleet.provider.call_count(), total(&fleet.spends(calls).await)), (calls, fleet.provider.bill()));
        fleet.replicas[0].comes_to_show(bill, 0.0).await;
    }
}
