//! Answers in the shapes of Gemini's `generateContent`.

use serde_json::{Value, json};

use super::answer::{GeneratedAnswer, StreamEvents};
use super::reply::AnswerKind;

const THOUGHT: &str = "The simulated model thinks.";
/// It is base64, as Google's SDKs decode it.
const SIGNATURE: &str = "c2ltdWxhdGVk";

pub(super) fn body(answer: &GeneratedAnswer) -> Value {
    let text = answer.pieces().concat();
    let said = if calls_function(answer) { function_call(answer, &text) } else { Some(json!({ "text": text })) };
    let parts = thought(answer).into_iter().chain(said.filter(|_| !text.is_empty()));
    response(answer, parts.collect(), answer.visible_tokens, Some(finish_reason(answer)))
}

/// Every chunk has the usage so far. A function call comes whole, in the last.
pub(super) fn events(answer: &GeneratedAnswer) -> StreamEvents {
    let chunk = |part, tokens, reason| format!("data: {}\r\n\r\n", response(answer, vec![part], tokens, reason));
    let opening = thought(answer).map(|thought| chunk(thought, 0, None)).into_iter().collect();
    let pieces = answer.pieces();
    let last = function_call(answer, &pieces.concat()).unwrap_or_else(|| json!({ "text": "" }));
    let texts = pieces.into_iter().zip(1..).filter(|_| !calls_function(answer));
    let tokens = texts.map(|(text, tokens)| chunk(json!({ "text": text }), tokens, None)).collect();
    StreamEvents { opening, tokens, closing: vec![chunk(last, answer.visible_tokens, Some(finish_reason(answer)))] }
}

pub(super) fn failure(code: &str) -> String {
    let status = match code {
        "RESOURCE_EXHAUSTED" => 429,
        "UNAVAILABLE" => 503,
        _ => 500,
    };
    format!("data: {}\r\n\r\n", error_body(status, code, "The simulated provider failed mid-stream."))
}

pub(super) fn error_body(status: u16, code: &str, message: &str) -> Value {
    json!({ "error": { "code": status, "message": message, "status": code } })
}

fn response(answer: &GeneratedAnswer, parts: Vec<Value>, visible_tokens: u64, finish_reason: Option<&str>) -> Value {
    let candidates = (0..answer.request.choices).map(|index| {
        let mut candidate = json!({ "content": { "role": "model", "parts": parts }, "index": index });
        if let Some(reason) = finish_reason {
            candidate["finishReason"] = reason.into();
        }
        candidate
    });
    let mut response = json!({
        "candidates": candidates.collect::<Vec<_>>(),
        "modelVersion": answer.request.model,
        "responseId": format!("response-{}", answer.number),
    });
    if answer.reports_usage {
        response["usageMetadata"] = usage(answer, visible_tokens * answer.request.choices);
    }
    response
}

fn calls_function(answer: &GeneratedAnswer) -> bool {
    matches!(answer.request.form, AnswerKind::ToolCall { .. })
}

/// `None` if the answer is no function call, or the cap cut its arguments.
fn function_call(answer: &GeneratedAnswer, arguments: &str) -> Option<Value> {
    let AnswerKind::ToolCall { name, .. } = &answer.request.form else { return None };
    let args: Value = serde_json::from_str(arguments).ok()?;
    Some(json!({ "functionCall": { "name": name, "args": args }, "thoughtSignature": SIGNATURE }))
}

fn thought(answer: &GeneratedAnswer) -> Option<Value> {
    (answer.request.shows_thoughts && answer.reasoning_tokens > 0).then(|| json!({ "text": THOUGHT, "thought": true }))
}

fn finish_reason(answer: &GeneratedAnswer) -> &'static str {
    if answer.hit_cap { "MAX_TOKENS" } else { "STOP" }
}

/// Thoughts are counted beside the answer, and a count of zero is left out.
fn usage(answer: &GeneratedAnswer, visible_tokens: u64) -> Value {
    let counts = [
        ("promptTokenCount", answer.input_tokens),
        ("cachedContentTokenCount", answer.cached_tokens),
        ("candidatesTokenCount", visible_tokens),
        ("thoughtsTokenCount", answer.all_reasoning_tokens()),
        ("totalTokenCount", answer.input_tokens + visible_tokens + answer.all_reasoning_tokens()),
    ];
    counts.into_iter().filter(|&(_, count)| count > 0).collect()
}
