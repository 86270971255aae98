//! The gateway's own errors, in the shape of Google's APIs.

use bytes::Bytes;
use serde_json::{Map, Value, json};

use crate::dialect::ErrorBody;

/// A `google.rpc.Status`. Our own code and figures are in its `ErrorInfo`, whose metadata may hold only strings.
pub(super) fn body(error: &ErrorBody) -> String {
    let Ok(Value::Object(fields)) = serde_json::to_value(error) else { unreachable!("an error is an object") };
    let figures = fields.into_iter().filter(|(name, value)| name != "code" && name != "message" && !value.is_null());
    let as_text = |value: Value| if value.is_string() { value } else { value.to_string().into() };
    let metadata: Map<_, _> = figures.map(|(name, value)| (name, as_text(value))).collect();
    let info = json!({
        "@type": "type.googleapis.com/google.rpc.ErrorInfo",
        "reason": error.code,
        "domain": "spendgate",
        "metadata": metadata,
    });
    // Google's clients take the wait from here, and not from `Retry-After`.
    let retry = error.retry_after.map(|wait| {
        let delay = format!("{}.{:03}s", wait.as_secs(), wait.subsec_millis());
        json!({ "@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": delay })
    });
    let mut body = without_details(error);
    body["error"]["details"] = [info].into_iter().chain(retry).collect();
    body.to_string()
}

fn without_details(error: &ErrorBody) -> Value {
    json!({ "error": { "code": error.status, "message": error.message, "status": status_name(error.status) } })
}

/// The error with no details, for a client that shows its user the whole body.
pub fn plain_gemini_error(error: &ErrorBody) -> Bytes {
    without_details(error).to_string().into()
}

/// Ends a stream with the error's message as text, for a client that skips an error event.
pub fn error_as_gemini_answer(error: &ErrorBody) -> Bytes {
    let chunk = |candidate: Value| format!("data: {}\n\n", json!({ "candidates": [candidate] }));
    let text = format!("\n\n[spendgate] {}", error.message);
    let words = chunk(json!({ "content": { "role": "model", "parts": [{ "text": text }] } }));
    (words + &chunk(json!({ "finishReason": "OTHER" }))).into()
}

pub(super) fn event(error: &ErrorBody) -> String {
    format!("data: {}\n\n", body(error))
}

/// The name of the `google.rpc.Code` that is nearest to an HTTP status.
fn status_name(status: u16) -> &'static str {
    match status {
        401 => "UNAUTHENTICATED",
        403 => "PERMISSION_DENIED",
        404 => "NOT_FOUND",
        409 => "ABORTED",
        402 | 429 => "RESOURCE_EXHAUSTED",
        499 => "CANCELLED",
        408 | 504 => "DEADLINE_EXCEEDED",
        400..500 => "INVALID_ARGUMENT",
        502 | 503 | 529 => "UNAVAILABLE",
        _ => "INTERNAL",
    }
}
