//! Lines that go to a vendor's batch API: their price, their holds, and what each fault does to a slice.

use serde_json::{Value, json};
use spendgate::simulator::BatchFault;

use crate::rig::*;

/// Both vendors, with the model of each.
const MODELS: [&str; 2] = ["standard", "claude"];

async fn start(policy: PolicyText) -> Rig {
    Rig::with_anthropic(policy, json!({})).await
}

fn lines_of(model: &str, count: usize) -> String {
    chat_lines(count).replace("standard", model)
}

async fn vendor_has(rig: &Rig, batches: usize) {
    patiently("a slice", rig.provider().batches_received(batches)).await;
}

async fn assert_settled(rig: &Rig, bill: &str) {
    let rows = rig.ledger().await;
    assert_eq!([total(&rows), most(&rows), rig.provider().bill()], [usd(bill); 3]);
    eventually("the holds to end", async || rig.budget("monthly").await["held"] == 0).await;
}

#[tokio::test]
async fn either_api_reaches_either_vendor_at_half_price() {
    for model in MODELS {
        let rig = start(roomy()).await;
        let (of_openai, of_anthropic) =
            (rig.submit(&lines_of(model, 3)).await, rig.submit_messages(message_requests(model, 2)).await);
        assert_eq!(rig.results(&of_openai).await[2]["response"]["body"]["object"], "chat.completion");
        assert_eq!(rig.results(&of_anthropic).await[1]["result"]["message"]["type"], "message");
        assert_eq!(rig.batch(&of_openai).await["spendgate"]["cost_usd"], 0.015);
        assert!(rig.provider().calls().iter().all(|call| call.is_batched));
        assert_settled(&rig, "0.025").await;
        assert_eq!((rig.rows(5).await.len(), rig.provider().stored_batch_files()), (5, 0));
    }
}

#[tokio::test]
async fn input_is_half_price_too_and_a_call_cannot_ask_for_that() {
    let rig = start(roomy()).await;
    for model in ["reader", "claude-reader"] {
        rig.results(&rig.submit(&lines_of(model, 2)).await).await;
    }
    assert_eq!(total(&rig.rows(4).await), rig.provider().bill());
    rig.chat().set("service_tier", "batch").await.fails_with(400, "model_not_priced");
}

#[tokio::test]
async fn a_slice_is_what_the_budget_can_hold_and_leaves_room_for_a_call() {
    let rig = start(budget("limit: $0.10")).await;
    rig.provider().hold_batches();
    let batch = rig.submit(&chat_lines(30)).await;
    vendor_has(&rig, 1).await;
    assert_eq!((rig.provider().batch_sizes(), &rig.budget("monthly").await["held"]), (vec![18], &json!(0.09)));
    assert_eq!(rig.chat().status().await, 200);

    rig.provider().release_batches();
    rig.batch_waiting_for(&batch, "top-up").await;
    assert_settled(&rig, "0.10").await;
    rig.administer("POST /admin/users/ada/grants", json!({ "budget": "monthly", "amount": "$1" })).await;
    assert_eq!(rig.results(&batch).await.len(), 30);
    assert_settled(&rig, "0.16").await;
}

#[tokio::test]
async fn a_ladder_applies_to_each_line_and_requests_take_no_turn() {
    let ladder = monthly("limit: $1, degrade: [{ at: 1%, model: { standard: cheap } }]");
    let rig = start(plan(&format!("{ladder}, governors: {{ rate: {{ rate: 2 requests/hr }} }}"))).await;
    assert_eq!(rig.chat().status().await, 200);
    let mixed = lines_of("standard", 4) + &chat_line("free", 4).to_string();
    rig.results(&rig.submit(&mixed).await).await;
    let mut sizes = rig.provider().batch_sizes();
    sizes.sort_unstable();
    assert_eq!((sizes, rig.sent_models().iter().filter(|model| *model == "cheap").count()), (vec![1, 4], 4));
    assert_settled(&rig, "0.012").await;
}

#[tokio::test]
async fn what_is_cancelled_or_expires_is_released_and_what_ran_is_billed() {
    for (model, ending) in
        MODELS.into_iter().flat_map(|model| ["cancelled", "expired", "expired there"].map(|it| (model, it)))
    {
        let rig = start(roomy()).await;
        rig.provider().hold_batches();
        let batch = rig.submit(&lines_of(model, 5)).await;
        vendor_has(&rig, 1).await;
        rig.provider().run_batch_lines(2);
        match ending {
            "cancelled" => drop(rig.cancel(&batch).await),
            "expired" => rig.pass_seconds(24 * 3600),
            _ => rig.provider().expire_batches(),
        }
        let (status, results) = (ending.trim_end_matches(" there"), rig.results(&batch).await);
        assert_eq!(rig.batch(&batch).await["status"], status);
        assert_eq!(
            (&results[1]["error"], &results[2]["error"]["code"]),
            (&Value::Null, &json!(format!("batch_{status}")))
        );
        assert_settled(&rig, "0.01").await;
    }
}

#[tokio::test]
async fn a_rejected_line_costs_nothing_and_fails_no_other() {
    for model in MODELS {
        let rig = start(roomy()).await;
        rig.provider().script([Reply::default(), Reply::error(400, "invalid_request_error")]);
        let results = rig.results(&rig.submit(&lines_of(model, 3)).await).await;
        assert_eq!((&results[2]["custom_id"], &results[2]["response"]["status_code"]), (&json!("doc-1"), &json!(400)));
        assert_settled(&rig, "0.01").await;
    }
}

#[tokio::test]
async fn a_restart_neither_resends_a_slice_nor_loses_its_holds() {
    for model in MODELS {
        let rig = start(roomy()).await;
        rig.provider().hold_batches();
        let batch = rig.submit(&lines_of(model, 4)).await;
        vendor_has(&rig, 1).await;
        let rig = rig.restart().await;
        assert_eq!(rig.budget("monthly").await["held"], 0.02);
        rig.provider().release_batches();
        assert_eq!((rig.results(&batch).await.len(), rig.provider().batch_sizes()), (4, vec![4]));
        assert_settled(&rig, "0.02").await;
    }
}

#[tokio::test]
async fn a_slice_whose_reply_is_lost_is_sent_again_only_if_it_never_arrived() {
    for (model, has_arrived) in MODELS.into_iter().flat_map(|model| [(model, true), (model, false)]) {
        let rig = start(roomy()).await;
        // Another batch of the same size, which the search must tell from ours.
        rig.provider().hold_batches();
        let other = rig.submit_as("bob", &lines_of(model, 3), |call| call).await;
        vendor_has(&rig, 1).await;
        rig.provider().fault_next_batch(if has_arrived { BatchFault::LoseReply } else { BatchFault::LoseRequest });
        let batch = rig.submit(&lines_of(model, 3)).await;
        rig.batch_when(&batch, "the fault", |seen| {
            seen["waiting_for"].to_string().contains("recover") || rig.provider().batch_sizes().len() == 2
        })
        .await;
        rig.pass_seconds(10);
        rig.provider().release_batches();
        assert_eq!([rig.results(&batch).await.len(), rig.results(&other).await.len()], [3, 3]);
        assert_eq!(rig.provider().batch_sizes(), [3, 3]);
        assert_settled(&rig, "0.03").await;
    }
}

#[tokio::test]
async fn lines_that_a_vendor_turns_down_are_sent_as_plain_calls() {
    let faults: [fn(&Rig); 3] = [
        |rig| rig.provider().without_batch_api(),
        |rig| rig.provider().fault_next_batch(BatchFault::Status(400)),
        |rig| rig.provider().fault_next_batch(BatchFault::Fail("model_not_found")),
    ];
    for fault in faults {
        let rig = start(roomy()).await;
        fault(&rig);
        assert_eq!(rig.ended(&rig.submit(&chat_lines(3)).await).await["request_counts"]["completed"], 3);
        assert_settled(&rig, "0.03").await;
    }
}

#[tokio::test]
async fn a_vendor_that_is_busy_or_full_gets_the_lines_later() {
    let rig = start(roomy()).await;
    rig.provider().fault_next_batch(BatchFault::Status(429));
    rig.provider().fault_next_batch(BatchFault::Fail("token_limit_exceeded"));
    assert_eq!(rig.results(&rig.submit(&chat_lines(8)).await).await.len(), 8);
    assert_eq!(rig.provider().batch_sizes(), [8, 4, 4]);
    assert_settled(&rig, "0.04").await;
}

#[tokio::test]
async fn a_slice_that_the_vendor_has_lost_is_at_the_providers_risk() {
    let rig = start(roomy()).await;
    rig.provider().hold_batches();
    let batch = rig.submit(&chat_lines(2)).await;
    vendor_has(&rig, 1).await;
    rig.provider().without_batch_api();
    rig.batch_waiting_for(&batch, "no such route").await;
    rig.pass_seconds(3600);
    assert_eq!(rig.results(&batch).await[0]["response"]["status_code"], 502);
    let rows = rig.rows(2).await;
    assert_eq!((total(&rows), rows[0].at_risk.provider.usd), (usd("0"), usd("0.005")));
}

#[tokio::test]
async fn a_lines_cap_does_not_depend_on_its_place_in_the_file() {
    let rig = start(budget("limit: $10")).await;
    rig.provider().always(Reply::tokens(1));
    rig.results(&rig.submit(&chat_lines(20).replace("\"max_tokens\":100,", "")).await).await;
    assert_eq!(rig.sent_caps(), [None; 20]);
}

#[tokio::test]
async fn one_users_slices_leave_room_in_a_pooled_budget_for_the_next_users() {
    let rig = start(roomy().and("global: { budgets: { all: { limit: $0.40, resets: daily } } }")).await;
    rig.provider().hold_batches();
    for (earlier, user) in ["ada", "bob", "eve"].into_iter().enumerate() {
        rig.submit_as(user, &chat_lines(100), |call| call).await;
        vendor_has(&rig, earlier + 1).await;
    }
    assert_eq!((rig.provider().batch_sizes(), rig.chat().user("zoe").status().await), (vec![40, 20, 10], 200));
}

#[tokio::test]
async fn an_unsent_slice_follows_its_model_to_another_provider() {
    let mut rig = start(roomy()).await;
    (0..100).for_each(|_| rig.provider().fault_next_batch(BatchFault::Status(529)));
    let batch = rig.submit(&lines_of("claude", 2)).await;
    rig.batch_waiting_for(&batch, "it is busy").await;
    rig.site.change_config(json!({ "providers": { "anthropic": { "batches": false } } }));
    let config = std::fs::read_to_string(rig.site.config_file()).unwrap().replace("\"anthropic\"", "\"renamed\"");
    std::fs::write(rig.site.config_file(), config.replace("\"kind\": \"renamed\"", "\"kind\": \"anthropic\"")).unwrap();
    rig.running.reload().await;
    assert_eq!(rig.ended(&batch).await["request_counts"]["completed"], 2);
    assert_settled(&rig, "0.02").await;
}

#[tokio::test]
async fn slices_of_other_models_add_nothing_to_a_pooled_budgets_reserve() {
    let rig =
        start(roomy().and("global: { budgets: { small: { limit: $0.10, resets: daily, models: [cheap] } } }")).await;
    rig.provider().hold_batches();
    for (earlier, model) in ["standard", "cheap"].into_iter().enumerate() {
        rig.submit(&lines_of(model, 50)).await;
        vendor_has(&rig, earlier + 1).await;
    }
    assert_eq!(rig.provider().batch_sizes(), [50, 50]);
}

#[tokio::test]
async fn a_batch_that_is_paid_for_ends_though_storage_is_full() {
    let rig =
        Rig::configured(roomy(), json!({ "batches": { "max_stored_per_user": "100KB", "max_stored": "120KB" } })).await;
    rig.provider().hold_batches();
    let batch = rig.submit(&chat_lines(100)).await;
    vendor_has(&rig, 1).await;
    assert_eq!(rig.upload(&chat_lines(400)).user("bob").status().await, 200);
    rig.provider().release_batches();
    assert_eq!(rig.results(&batch).await.len(), 100);
    rig.upload("{}").user("eve").await.fails_with(413, "storage_full");
}
