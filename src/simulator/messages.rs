//! Anthropic's `messages`: what it refuses, and the shapes of its answers.

use serde_json::{Value, json};

use super::answer::Answer;
use super::books::Call;
use super::question::{Form, items, require};
use super::reply::Refusal;
use super::stream::Events;

const MIN_THINKING_BUDGET: u64 = 1024;
const FIELDS: &str = "model max_tokens messages system stream tools tool_choice thinking output_config metadata \
    stop_sequences temperature top_p top_k cache_control context_management service_tier speed inference_geo \
    safeguards";

pub(super) fn check(call: &Call) -> Result<(), Refusal> {
    let (body, turns) = (&call.body, items(&call.body["messages"]));
    require(call.headers.contains_key("anthropic-version"), "The `anthropic-version` header is required.")?;
    let mut names = body.as_object().into_iter().flat_map(|fields| fields.keys());
    require(names.all(|name| FIELDS.split(' ').any(|known| known == name)), "Extra inputs are not permitted.")?;
    let cap = body["max_tokens"].as_u64().or(call.is_count().then_some(u64::MAX));
    let cap = cap.ok_or_else(|| Refusal::invalid("`max_tokens` is required."))?;
    let budget = body["thinking"]["budget_tokens"].as_u64();
    require(budget.is_none_or(|budget| (MIN_THINKING_BUDGET..cap).contains(&budget)), "Bad `budget_tokens`.")?;
    require(turns.first().is_some_and(|turn| turn["role"] == "user"), "The first turn must be the user's.")?;

    let mut calls = Vec::new();
    for turn in turns.iter().filter(|turn| turn["role"] != "system") {
        let blocks = items(&turn["content"]);
        let results = blocks.iter().take_while(|block| block["type"] == "tool_result");
        require(results.map(|result| &result["tool_use_id"]).eq(calls), "Each `tool_use` needs its result next.")?;
        require(blocks.iter().all(|block| block["text"] != ""), "A text block is empty.")?;
        calls = blocks.iter().filter(|block| block["type"] == "tool_use").map(|call| &call["id"]).collect();
    }
    Ok(())
}

pub(super) fn body(answer: &Answer) -> Value {
    let mut message = envelope(answer, answer.output_tokens());
    message["content"] = json!([block(answer, &answer.pieces().concat())]);
    message["stop_reason"] = stop_reason(answer).into();
    message
}

pub(super) fn events(answer: &Answer) -> Events {
    let delta = |piece: String| match answer.question.form {
        Form::ToolCall { .. } => json!({ "type": "input_json_delta", "partial_json": piece }),
        _ => json!({ "type": "text_delta", "text": piece }),
    };
    let pieces = answer.pieces().into_iter();
    let ending = json!({
        "delta": { "stop_reason": stop_reason(answer), "stop_sequence": null },
        "usage": answer.reports_usage.then(|| json!({ "output_tokens": answer.output_tokens() })),
    });
    Events {
        opening: vec![
            event("message_start", json!({ "message": envelope(answer, 1) })),
            event("ping", json!({})),
            event("content_block_start", json!({ "index": 0, "content_block": block(answer, "") })),
        ],
        tokens: pieces
            .map(|piece| event("content_block_delta", json!({ "index": 0, "delta": delta(piece) })))
            .collect(),
        closing: vec![
            event("content_block_stop", json!({ "index": 0 })),
            event("message_delta", ending),
            event("message_stop", json!({})),
        ],
    }
}

pub(super) fn error_body(code: &str, message: &str) -> Value {
    json!({ "type": "error", "error": { "type": code, "message": message } })
}

pub(super) fn failure(code: &str) -> String {
    event("error", error_body(code, "The simulated provider failed mid-stream."))
}

fn event(kind: &str, mut fields: Value) -> String {
    fields["type"] = kind.into();
    format!("event: {kind}\ndata: {fields}\n\n")
}

fn envelope(answer: &Answer, output_tokens: u64) -> Value {
    let [short, long] = answer.cache_writes;
    let usage = json!({
        "input_tokens": answer.input_tokens - answer.cached_tokens - short - long,
        "cache_read_input_tokens": answer.cached_tokens,
        "cache_creation_input_tokens": short + long,
        "cache_creation": { "ephemeral_5m_input_tokens": short, "ephemeral_1h_input_tokens": long },
        "output_tokens": output_tokens,
        "service_tier": "standard",
    });
    json!({
        "id": format!("msg_{}", answer.number),
        "type": "message",
        "role": "assistant",
        "model": answer.question.model,
        "content": [],
        "stop_reason": null,
        "stop_sequence": null,
        "usage": answer.reports_usage.then_some(usage),
    })
}

/// A tool's input is empty until it is whole.
fn block(answer: &Answer, text: &str) -> Value {
    let Form::ToolCall { name, .. } = &answer.question.form else { return json!({ "type": "text", "text": text }) };
    let input = serde_json::from_str(text).unwrap_or_else(|_| json!({}));
    json!({ "type": "tool_use", "id": format!("toolu_{}", answer.number), "name": name, "input": input })
}

fn stop_reason(answer: &Answer) -> &'static str {
    match answer.question.form {
        _ if answer.hit_cap => "max_tokens",
        Form::ToolCall { .. } => "tool_use",
        _ => "end_turn",
    }
}
