//! Answers in the shapes of `rerank`: Cohere's for a model billed in search units, and otherwise Jina's.

use serde_json::{Value, json};

use super::Manner;
use super::answer::GeneratedAnswer;
use super::prompt::{items, text_tokens};

/// The special tokens around a query and a document.
const TOKENS_PER_PAIR: u64 = 4;
const CHUNK_TOKENS: u64 = 500;
const CHUNKS_PER_UNIT: u64 = 100;

/// A request's input tokens and its search units. The query is read with each document.
pub(super) fn size(body: &Value, manner: Manner) -> (u64, u64) {
    let query = text_tokens(&body["query"], manner);
    let pairs = items(&body["documents"]).iter().map(|document| query + text_tokens(document, manner));
    let chunks: u64 = pairs.clone().map(|tokens| tokens.div_ceil(CHUNK_TOKENS)).sum();
    (pairs.map(|tokens| tokens + TOKENS_PER_PAIR).sum(), chunks.div_ceil(CHUNKS_PER_UNIT))
}

/// The documents keep their order, with falling scores.
pub(super) fn body(answer: &GeneratedAnswer, request: &Value) -> Value {
    let wanted = request["top_n"].as_u64().map_or(usize::MAX, |count| count as usize);
    let ranked = (0..items(&request["documents"]).len().min(wanted))
        .map(|index| json!({ "index": index, "relevance_score": 1.0 / (index + 1) as f64 }));
    let mut body = json!({ "id": format!("rerank-{}", answer.number), "results": ranked.collect::<Vec<_>>() });
    match answer.request.tariff.per_search_unit {
        _ if !answer.reports_usage => {}
        Some(_) => body["meta"] = json!({ "billed_units": { "search_units": answer.request.search_units } }),
        None => body["usage"] = json!({ "total_tokens": answer.input_tokens }),
    }
    body
}
