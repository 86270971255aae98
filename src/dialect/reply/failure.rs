//! A provider's error, and whether trying again could help.

use std::fmt;
use std::time::Duration;

use jiff::SignedDuration;
use serde_json::Value;

use crate::types::Name;

/// Only this much of an error body is read.
const MAX_BODY_BYTES: usize = 64 * 1024;
const MAX_MESSAGE_BYTES: usize = 2048;
const MAX_CODE_BYTES: usize = 64;
/// Words in an error code that blame the request. A call that failed with any other code may have been billed.
const REQUESTS_FAULTS: &str = "invalid request context length prompt image content policy safety moderation filter \
    blocked flagged too_ max_ exceed not_found notfound unsupported validation precondition permission missing";
/// Words in an error code that blame the provider or our key. They win over `REQUESTS_FAULTS`.
const PROVIDERS_FAULTS: [&str; 8] =
    ["server", "api_error", "internal", "timeout", "deadline", "unavailable", "auth", "api_key"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    RateLimited,
    Overloaded,
    /// Never retry: our account is out of credit.
    NoCredit,
    /// Never retry: the status is 429, but the request is larger than the provider's whole rate limit.
    TooLarge,
    /// The provider rejected the request itself. This is the status to report it with.
    Rejected(u16),
    Other,
}

#[derive(Clone, PartialEq, Eq)]
pub struct ProviderFailure {
    pub kind: FailureKind,
    /// The provider's message. It may echo a key or a prompt, so it is never logged.
    pub message: String,
    pub code: Option<Name>,
    /// All of its codes and types, and the source of a limit, with spaces between them.
    pub labels: String,
    /// How long to wait, if the message says.
    pub retry_after: Option<Duration>,
}

impl ProviderFailure {
    /// Reads any error body, JSON or not. `status` is 200 for an error inside a successful reply.
    pub fn read(status: u16, body: &[u8]) -> Self {
        let body = &body[..body.len().min(MAX_BODY_BYTES)];
        let json = serde_json::from_slice(body).unwrap_or_else(|_| Value::from(String::from_utf8_lossy(body)));
        // Gemini wraps the error in a list. Mistral's errors and flat error events have no `error` object around them.
        let outer = json.get(0).unwrap_or(&json);
        let error = outer.get("error").filter(|error| !error.is_null()).unwrap_or(outer);

        let message = match error.get("message").unwrap_or(error) {
            Value::String(message) => message.trim().to_owned(),
            Value::Object(details) if details.is_empty() => String::new(),
            details => details.to_string(),
        };
        let message = match &message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)] {
            "" => "The provider gave no reason.",
            message => message,
        };
        let labels = [
            &error["code"],
            &error["type"],
            &error["status"],
            &error["details"]["error_code"],
            &error["metadata"]["limit_source"],
        ];
        // In a flat error event, `type` is just the event's own type, `error`.
        let labels: Vec<&str> =
            labels.into_iter().filter_map(Value::as_str).filter(|&label| label != "error").collect();
        // Inside a 200, OpenRouter puts the status that it would have sent in `code`.
        let code_as_status = error["code"].as_u64().or_else(|| error["code"].as_str()?.parse().ok());
        let status =
            code_as_status.filter(|code| (400..600).contains(code)).filter(|_| status == 200).unwrap_or(status.into());
        Self {
            kind: classify(status, &labels, message),
            code: labels.first().filter(|code| code.len() <= MAX_CODE_BYTES).map(|&code| code.into()),
            labels: labels.join(" "),
            retry_after: wait_named_in(message),
            message: message.to_owned(),
        }
    }

    /// Whether its message or its labels have these words, in any case.
    pub fn mentions(&self, words: &str) -> bool {
        let words = words.to_ascii_lowercase();
        [&self.labels, &self.message].iter().any(|text| text.to_ascii_lowercase().contains(&words))
    }
}

fn classify(status: u64, labels: &[&str], message: &str) -> FailureKind {
    let is_unavailable = labels.contains(&"UNAVAILABLE");
    let labels = labels.join(" ").to_ascii_lowercase();
    let has_label = |parts: &[&str]| parts.iter().any(|part| labels.contains(part));
    let inside_reply = |parts: &[&str]| status == 200 && has_label(parts);
    let is_requests_fault =
        REQUESTS_FAULTS.split(' ').any(|word| labels.contains(word)) && !has_label(&PROVIDERS_FAULTS);
    if status == 402 || has_label(&["insufficient_quota", "credit_balance", "usage_limit", "spend_limit", "billing_"]) {
        FailureKind::NoCredit
    } else if status == 429
        || status == 413 && has_label(&["rate_limit"])
        || inside_reply(&["rate_limit", "slow_down", "too_many_requests", "resource_exhausted", "throttling"])
    {
        if message.starts_with("Request too large") { FailureKind::TooLarge } else { FailureKind::RateLimited }
    } else if matches!(status, 503 | 529) || inside_reply(&["overloaded"]) || status == 200 && is_unavailable {
        FailureKind::Overloaded
    } else if matches!(status, 400 | 404 | 413 | 422) {
        FailureKind::Rejected(status as u16)
    } else if status == 403 || status == 200 && is_requests_fault {
        FailureKind::Rejected(400)
    } else {
        FailureKind::Other
    }
}

/// Finds a wait in a message such as "try again in 9.816s", "try again in 6m0s" or "retry after 6 seconds".
fn wait_named_in(message: &str) -> Option<Duration> {
    let message = message.to_ascii_lowercase();
    let (_, rest) = ["try again in ", "retry after ", "retry in "].iter().find_map(|lead| message.split_once(lead))?;
    let words: Vec<&str> = rest.split_whitespace().take(2).collect();
    let wait = (1..=words.len()).find_map(|count| {
        words[..count].join(" ").trim_end_matches(|c: char| c.is_ascii_punctuation()).parse::<SignedDuration>().ok()
    })?;
    wait.try_into().ok()
}

impl fmt::Debug for ProviderFailure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("ProviderFailure").field("kind", &self.kind).field("code", &self.code).finish_non_exhaustive()
    }
}
