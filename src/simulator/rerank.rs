//! Answers in the shapes of `rerank`: Cohere's for a model billed in search units, and otherwise Jina's.

use serde_json::{Value, json};

use super::answer::GeneratedAnswer;
use super::prompt::items;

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
