//! OpenAI's `chat/completions`, and the servers that copy it.

mod client;
mod server;

use anyhow::Result;
use serde_json::{Value, json};

use crate::format::ToolCall;
use crate::json::{Json, parse_arguments};

pub struct Chat;

fn write_call(call: &ToolCall) -> Value {
    let (id, name, input) = (&call.id, &call.name, call.input_text());
    match call.input.is_string() {
        true => json!({ "id": id, "type": "custom", "custom": { "name": name, "input": input } }),
        false => json!({ "id": id, "type": "function", "function": { "name": name, "arguments": input } }),
    }
}

fn read_call(call: &Value) -> Result<ToolCall> {
    let kind = call.string("type")?;
    let input = match kind {
        "custom" => call[kind].string("input")?.into(),
        _ => parse_arguments(call["function"].string("arguments")?)?,
    };
    Ok(ToolCall::new(call.string("id")?, call[kind].string("name")?, input))
}
