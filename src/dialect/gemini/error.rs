//! The gateway's own errors, in the shape of Google's APIs.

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
    let (code, status) = (error.status, status_name(error.status));
    json!({ "error": { "code": code, "message": error.message, "status": status, "details": [info] } }).to_string()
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
