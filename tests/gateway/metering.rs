//! What a call is charged, above all when the provider doesn't say.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn the_ledger_equals_the_bill_on_every_route() {
    let rig = Rig::start(roomy()).await;
    for call in rig.both_routes() {
        call.clone().model("reader").await;
        call.model("reader").stream().await;
    }
    rig.chat().model("reader").set("n", 3).stream().await;
    for input in [json!("one"), json!(["one", "two"]), json!([[1, 2, 3], [4]])] {
        rig.post("embeddings", json!({ "model": "embedder", "input": input })).await;
    }
    let rows = rig.rows(8).await;
    assert!(rows.iter().all(|row| (row.outcome, row.usage_source) == (Outcome::Served, UsageSource::Provider)));
    assert!(rows.iter().all(|row| usd("0") < row.cost_usd && row.cost_usd <= row.hold_usd), "{rows:#?}");
    assert_eq!(total(&rows), rig.provider().bill());
    assert_eq!(rig.site.cost_log(), rows);
}

#[tokio::test]
async fn a_row_says_who_called_and_what_was_used() {
    let rig = Rig::start(roomy()).await;
    rig.provider().always(Reply::tokens(30).reasoning(20).input(1000, 800));
    let answer = rig.responses().model("reader").prompt(&"x".repeat(1000)).naming("tags", "env=prod, team=a").await;
    let row = rig.row().await;
    assert_eq!(answer.header("x-spendgate-request-id"), Some(row.id.to_string().as_str()));
    assert_eq!((answer.cost(), row.cost_usd), (usd("0.0043"), usd("0.0043")));
    let expected = json!({
        "v": 1, "time": rig.clock.now(), "key": "web", "user": "ada", "plan": "free", "task": "default",
        "tags": { "env": "prod", "team": "a" }, "route": "responses", "stream": false, "provider": "openai",
        "model": "reader", "input_tokens": 1000, "cached_input_tokens": 800, "output_tokens": 50,
        "reasoning_tokens": 20, "status": 200, "attempts": 1, "truncated": false, "cap": null,
        "provider_request_id": "req_0",
    });
    let written = serde_json::to_value(&row).unwrap();
    for (field, value) in expected.as_object().unwrap() {
        assert_eq!(&written[field], value, "{field}");
    }
}

#[tokio::test]
async fn a_long_context_is_charged_at_its_own_rates() {
    let long_context = json!({ "above": 1000, "input": "$20", "output": "$60" });
    let rig = Rig::configured(roomy(), json!({ "models": { "reader": { "long_context": long_context } } })).await;
    rig.provider().script([Reply::default().input(1000, 0), Reply::default().input(1001, 0)]);
    let call = rig.chat().model("reader").prompt(&"x".repeat(1001));
    assert_eq!([call.clone().await.cost(), call.await.cost()], [usd("0.013"), usd("0.02602")]);
}

#[tokio::test]
async fn missing_usage_is_counted_and_hidden_reasoning_is_at_risk() {
    let rig = Rig::start(roomy()).await;
    rig.provider().always(Reply::tokens(40).without_usage());
    for call in rig.both_routes().into_iter().flat_map(|call| [call.clone(), call.stream()]) {
        call.clone().await;
        call.model("thinker").await;
    }
    for pair in rig.rows(8).await.chunks(2) {
        assert_eq!(pair[0].usage_source, UsageSource::Counted);
        assert!((40..=45).contains(&pair[0].output_tokens) && pair[0].input_tokens > 0, "{pair:#?}");
        assert_eq!(
            (pair[0].most_usd(), pair[1].cost_usd, pair[1].most_usd()),
            (usd("0.004"), usd("0.004"), usd("0.01"))
        );
    }
}

#[tokio::test]
async fn a_broken_stream_ends_in_an_error_event_and_is_not_retried() {
    let rig = Rig::start(roomy()).await;
    for reply in [Reply::ends_after(10), Reply::drops_after(10), Reply::fails_after(10, "rate_limit_exceeded")] {
        rig.provider().always(reply);
        for call in rig.both_routes() {
            let answer = call.stream().await;
            assert!(answer.status == 200 && answer.error()["message"].is_string(), "{answer:?}");
            assert_eq!((answer.text.matches(" word").count(), answer.text.contains("[DONE]")), (10, false));
        }
    }
    for row in rig.rows(6).await {
        assert_eq!((row.outcome, row.usage_source), (Outcome::ProviderError, UsageSource::Counted));
        assert!((10..=15).contains(&row.output_tokens), "{row:#?}");
        assert_eq!(row.cost_usd + row.at_risk.provider.usd, usd("0.01"));
    }
    assert_eq!(rig.provider().call_count(), 6);
}

#[tokio::test]
async fn a_call_that_the_provider_may_have_billed_is_at_its_risk_and_tried_once() {
    let rig = Rig::configured(roomy(), json!({ "providers": { "openai": { "timeout": "1s" } } })).await;
    let endings = [
        (Reply::reset(), 502, "provider_error"),
        (Reply::garbage(), 502, "provider_error"),
        (Reply::error(504, "gateway_timeout"), 504, "provider_timeout"),
        (Reply::error(408, "request_timeout"), 504, "provider_timeout"),
        (Reply::error(524, "origin_timeout"), 504, "provider_timeout"),
        (Reply::default().behind(&Gate::default()), 504, "provider_timeout"),
    ];
    for (reply, status, code) in endings {
        rig.provider().script([reply]);
        let answer = rig.chat().await;
        answer.fails_with(status, code);
        assert_eq!(answer.header("x-should-retry"), Some("false"));
    }
    assert!(rig.rows(6).await.iter().all(|row| (row.cost_usd, row.at_risk.provider.usd) == (usd("0"), usd("0.01"))));
    let budget = rig.budget("monthly").await;
    assert_eq!(json!([rig.provider().call_count(), budget["used"], budget["at_risk"]]), json!([6, 0, 0]));
}

#[tokio::test]
async fn a_stream_that_falls_silent_times_out() {
    let rig = Rig::configured(roomy(), json!({ "providers": { "openai": { "timeout": "1s" } } })).await;
    rig.provider().always(Reply::default().pausing_after(5, &Gate::default()));
    rig.chat().stream().await.fails_with(200, "provider_timeout");
    assert_eq!(rig.budget("monthly").await["held"], 0);
}

#[tokio::test]
async fn a_bill_above_its_hold_is_recorded_in_full() {
    let rig = Rig::start(budget("limit: $0.02")).await;
    rig.provider().always(Reply::tokens(500).ignoring_cap());
    assert_eq!(rig.chat().await.cost(), usd("0.05"));
    let monthly = rig.budget("monthly").await;
    assert!(monthly["used"] == 0.05 && monthly["remaining"] == 0, "{monthly}");
}

#[tokio::test]
async fn stored_input_is_held_at_its_remembered_size_or_else_the_models_limit() {
    let rig = Rig::start(roomy()).await;
    let call = rig.responses().model("reader");
    let id = call.clone().prompt(&"x".repeat(5000)).await.json()["id"].take();
    call.clone().set("previous_response_id", id).await;
    call.set("conversation", "conv_unknown").await;
    let rows = rig.rows(3).await;
    assert!(rows[1].input_tokens > 5100 && rows[1].cost_usd <= rows[1].hold_usd && rows[1].hold_usd < usd("0.06"));
    assert!(rows[2].hold_usd >= usd("1"), "{:#?}", rows[2]);
}

#[tokio::test]
async fn an_image_is_held_by_its_pixels_and_not_its_bytes() {
    let rig = Rig::start(roomy()).await;
    for url in ["https://example.com/a.png".to_owned(), format!("data:image/png;base64,{}", "A".repeat(300_000))] {
        let content = json!([{ "type": "image_url", "image_url": { "url": url } }]);
        rig.chat().model("gpt-6-luna").set("messages", json!([{ "role": "user", "content": content }])).await;
    }
    for row in rig.rows(2).await {
        assert!((36_000..40_000).contains(&row.request.unwrap().input_bound));
    }
}

#[tokio::test]
async fn a_flood_of_like_refusals_folds_into_few_rows() {
    let rig = Rig::start(budget("limit: $0")).await;
    let answers = rig.chat().at_once(60).await;
    rig.pass_seconds(2);
    let rows = rig.rows(60).await;
    assert!(rows.len() < 30, "{} rows", rows.len());
    let has_row = |id: &str| rows.iter().any(|row| row.id.to_string() == id);
    assert!(answers.iter().all(|answer| has_row(answer.header("x-spendgate-request-id").unwrap())));
}
