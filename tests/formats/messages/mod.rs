//! Anthropic's Messages.

mod client;
mod server;

use serde_json::{Value, json};

use crate::format::ToolCall;

const SIGNATURE: &str = "QW50aHJvcGljIHNpZ25lZCB0aGlz";

pub struct Messages;

fn write_blocks(reasoning: Option<&String>, text: &str, calls: &[ToolCall]) -> Vec<Value> {
    let thinking = reasoning.map(|it| json!({ "type": "thinking", "thinking": it, "signature": SIGNATURE }));
    let text = (!text.is_empty()).then(|| json!({ "type": "text", "text": text }));
    let calls = calls.iter().map(|it| json!({ "type": "tool_use", "id": it.id, "name": it.name, "input": it.input }));
    thinking.into_iter().chain(text).chain(calls).collect()
}
