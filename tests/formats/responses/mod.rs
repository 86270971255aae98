//! OpenAI's Responses.

mod client;
mod server;

use anyhow::Result;
use serde_json::{Value, json};

use crate::format::ToolCall;
use crate::json::{Json, parse_arguments};

const SIGNATURE: &str = "gAAAAAT3BlbkFJIHNlYWxlZCB0aGlz";

pub struct Responses;

fn write_items(reasoning: Option<&String>, text: &str, calls: &[ToolCall]) -> Vec<Value> {
    let reasoning = reasoning.map(|text| {
        let summary = json!([{ "type": "summary_text", "text": text }]);
        json!({ "type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": SIGNATURE })
    });
    let content = json!([{ "type": "output_text", "text": text, "annotations": [] }]);
    let message = (!text.is_empty()).then(|| json!({ "type": "message", "role": "assistant", "content": content }));
    let calls = calls.iter().map(|call| {
        let (kind, field) =
            if call.input.is_string() { ("custom_tool_call", "input") } else { ("function_call", "arguments") };
        let mut item = json!({ "type": kind, "call_id": call.id, "name": call.name, field: call.input_text() });
        item.put("namespace", &call.namespace);
        item
    });
    reasoning.into_iter().chain(message).chain(calls).collect()
}

fn read_call(item: &Value) -> Result<ToolCall> {
    let input = match item["type"].text() {
        "custom_tool_call" => item.string("input")?.into(),
        _ => parse_arguments(item.string("arguments")?)?,
    };
    let namespace = item["namespace"].as_str().map(str::to_owned);
    Ok(ToolCall { namespace, ..ToolCall::new(item.string("call_id")?, item.string("name")?, input) })
}

/// How one type of item is streamed.
struct Streamed {
    /// Where its text is in the finished item.
    pointer: &'static str,
    /// The type of its deltas, between `response.` and `.delta`.
    delta: &'static str,
    /// Likewise for the event that adds a part, if it has parts.
    part: Option<&'static str>,
}

fn streamed(item: &Value) -> Streamed {
    let (pointer, delta, part) = match item["type"].text() {
        "message" => ("/content/0/text", "output_text", Some("content_part")),
        "reasoning" => ("/summary/0/text", "reasoning_summary_text", Some("reasoning_summary_part")),
        "custom_tool_call" => ("/input", "custom_tool_call_input", None),
        _ => ("/arguments", "function_call_arguments", None),
    };
    Streamed { pointer, delta, part }
}
