//! Reranking, priced by the token or by the search unit.

use serde_json::json;

use crate::rig::*;

async fn start(policy: PolicyText) -> Rig {
    let ranker = json!({ "provider": "openai", "per_search_unit": "$0.002" });
    Rig::configured(policy, json!({ "models": { "ranker": ranker } })).await
}

fn rerank(rig: &Rig, model: &str, query: &str, documents: Vec<String>) -> Call {
    rig.post("rerank", json!({ "model": model, "query": query, "documents": documents, "top_n": 2 }))
}

fn documents(count: usize, bytes: usize) -> Vec<String> {
    vec!["d".repeat(bytes); count]
}

#[tokio::test]
async fn the_ledger_equals_the_bill_and_the_hold_covers_it() {
    let rig = start(roomy()).await;
    let long_query = "q".repeat(2000);
    for model in ["embedder", "ranker"] {
        for (query, documents) in
            [("q", documents(250, 10)), (&long_query, documents(90, 1)), ("q", documents(60, 3000))]
        {
            let answer = rerank(&rig, model, query, documents).at("/v2/rerank").await;
            assert_eq!(answer.json()["results"].as_array().unwrap().len(), 2);
        }
    }
    let rows = rig.rows(6).await;
    assert_eq!(rows.iter().map(|row| row.cost_usd).collect::<Vec<_>>(), rig.provider().bills());
    assert!(rows.iter().all(|row| row.route == "rerank" && row.cost_usd <= row.hold_usd), "{rows:#?}");
    assert_eq!((rows[3].units.search_units, rows[3].cost_usd), (3, usd("0.006")));
    let explained = rig.ask(&format!("explain {}", rows[3].id)).await.to_string();
    assert!(explained.contains("for 3 search units"), "{explained}");
}

#[tokio::test]
async fn a_small_body_is_refused_for_what_its_query_comes_to() {
    let rig = start(budget("limit: $0.10")).await;
    let query = "q".repeat(1000);
    rerank(&rig, "embedder", &query, documents(200, 1)).await.fails_with(402, "call_too_expensive");
    assert_eq!(rerank(&rig, "embedder", &query, documents(20, 1)).status().await, 200);
    assert_eq!(rig.provider().call_count(), 1);
}

#[tokio::test]
async fn a_reply_without_the_unit_that_is_priced_is_never_free() {
    let rig = start(roomy()).await;
    rig.provider().always(Reply::json(&json!({ "results": [], "usage": { "total_tokens": 9 } })));
    assert_eq!(rerank(&rig, "ranker", "q", documents(100, 1600)).await.cost(), usd("0.002"));
    rig.provider().always(Reply::json(&json!({ "results": [], "meta": { "billed_units": { "search_units": 1 } } })));
    rerank(&rig, "embedder", &" word".repeat(100), documents(10, 1)).await;

    let rows = rig.rows(2).await;
    assert_eq!((rows[0].usage_source, rows[0].at_risk.caller.usd), (UsageSource::Counted, usd("0.006")));
    assert!((1000..1300).contains(&rows[1].input_tokens), "{:?}", rows[1]);
}

#[tokio::test]
async fn a_reranker_has_no_price_for_other_routes() {
    let rig = start(roomy()).await;
    rig.chat().model("ranker").await.fails_with(400, "model_not_priced");
    rerank(&rig, "unpriced", "q", documents(1, 1)).await.fails_with(400, "model_not_priced");
}
