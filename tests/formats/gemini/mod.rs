//! Gemini's `generateContent`.

mod client;
mod server;

use serde_json::{Value, json};
pub use server::check_signature;

use crate::format::ToolCall;
use crate::json::Json;

const SIGNATURE: &str = "R29vZ2xlIHNpZ25lZCB0aGlz";

pub struct Gemini;

/// The signature is on the first call.
fn write_parts(reasoning: Option<&String>, text: &str, calls: &[ToolCall]) -> Vec<Value> {
    let thought = reasoning.map(|text| json!({ "text": text, "thought": true }));
    let text = (!text.is_empty()).then(|| json!({ "text": text }));
    let calls = calls.iter().enumerate().map(|(index, call)| {
        let mut part = json!({ "functionCall": { "name": call.name, "args": call.input } });
        part["functionCall"].put("id", (!call.id.is_empty()).then_some(&call.id));
        part.put("thoughtSignature", (index == 0).then_some(SIGNATURE));
        part
    });
    thought.into_iter().chain(text).chain(calls).collect()
}

fn read_call(call: &Value) -> ToolCall {
    ToolCall::new(call["id"].text(), call["name"].text(), call.get("args").cloned().unwrap_or(json!({})))
}
