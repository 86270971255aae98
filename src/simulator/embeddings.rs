//! Answers in the shapes of `embeddings`, and of Gemini's methods that embed.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::answer::GeneratedAnswer;
use super::prompt::items;

const VECTOR: [f32; 4] = [0.5, -0.5, 0.5, -0.5];

pub(super) fn body(answer: &GeneratedAnswer, request: &Value) -> Value {
    let embedding = if request["encoding_format"] == "base64" {
        json!(STANDARD.encode(VECTOR.map(f32::to_le_bytes).concat()))
    } else {
        json!(VECTOR)
    };
    // A string, or a flat list of token ids, is one input.
    let inputs = items(&request["input"]).iter().filter(|input| !input.is_number()).count().max(1);
    let data: Vec<Value> =
        (0..inputs).map(|index| json!({ "object": "embedding", "index": index, "embedding": embedding })).collect();
    let mut body = json!({ "object": "list", "model": answer.request.model, "data": data });
    if answer.reports_usage {
        body["usage"] = json!({ "prompt_tokens": answer.input_tokens, "total_tokens": answer.input_tokens });
    }
    body
}

pub(super) fn gemini_body(answer: &GeneratedAnswer, request: &Value) -> Value {
    let embedding = json!({ "values": VECTOR });
    let mut body = match request["requests"].as_array() {
        Some(requests) => json!({ "embeddings": vec![embedding; requests.len()] }),
        None => json!({ "embedding": embedding }),
    };
    if answer.reports_usage {
        body["usageMetadata"] = json!({ "promptTokenCount": answer.input_tokens });
    }
    body
}
