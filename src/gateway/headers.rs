//! The headers that the gateway adds to a reply.

use std::fmt::Display;

use compact_str::ToCompactString;
use http::header::{CACHE_CONTROL, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue};

use crate::limits::Admission;
use crate::meter::{LimitHeaders, RateHeaders};
use crate::types::{Money, RowId};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-spendgate-request-id");
const COST: HeaderName = HeaderName::from_static("x-spendgate-cost-usd");
const DEGRADED: HeaderName = HeaderName::from_static("x-spendgate-degraded");
const CAP: HeaderName = HeaderName::from_static("x-spendgate-cap");
const BUDGET_USED: HeaderName = HeaderName::from_static("x-spendgate-budget-used");
const WARNING: HeaderName = HeaderName::from_static("x-spendgate-warning");
/// Without it, an nginx in front of the gateway holds events back.
const NO_BUFFERING: HeaderName = HeaderName::from_static("x-accel-buffering");
static REQUEST_RATE: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit-requests"),
    HeaderName::from_static("x-ratelimit-remaining-requests"),
    HeaderName::from_static("x-ratelimit-reset-requests"),
];
static TOKEN_RATE: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit-tokens"),
    HeaderName::from_static("x-ratelimit-remaining-tokens"),
    HeaderName::from_static("x-ratelimit-reset-tokens"),
];

pub(super) fn request_id_in(headers: &HeaderMap) -> Option<RowId> {
    headers.get(REQUEST_ID)?.to_str().ok()?.parse().ok()
}

pub(super) fn add_request_id(headers: &mut HeaderMap, id: RowId) {
    add_text(headers, REQUEST_ID, id.encode(&mut [0; _]));
}

/// What the call costs its caller, which under a markup is not what it costs us.
pub(super) fn add_cost(headers: &mut HeaderMap, price: Money) {
    add(headers, COST, price.dollars());
}

pub(super) fn add_for_stream(headers: &mut HeaderMap) {
    headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("text/event-stream"));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-cache"));
    headers.insert(NO_BUFFERING, HeaderValue::from_static("no"));
}

pub(super) fn add_admission(headers: &mut HeaderMap, admission: &Admission) {
    if !admission.changes.is_empty() {
        let changes: Vec<_> = admission.changes.iter().map(ToString::to_string).collect();
        add_text(headers, DEGRADED, &changes.join(", "));
    }
    if let Some(cap) = admission.edits.cap {
        headers.insert(CAP, cap.into());
    }
}

pub(super) fn add_limits(headers: &mut HeaderMap, limits: &LimitHeaders) {
    if let Some(hundredths) = limits.used_millionths.map(|used| used / 10_000) {
        add(headers, BUDGET_USED, format_args!("{}.{:02}", hundredths / 100, hundredths % 100));
    }
    if let Some(warning) = &limits.warning {
        add_text(headers, WARNING, warning);
    }
    for ([limit_name, remaining_name, reset_name], rate) in
        [(&REQUEST_RATE, limits.requests), (&TOKEN_RATE, limits.tokens)]
    {
        let Some(RateHeaders { limit, remaining, full_in }) = rate else { continue };
        headers.insert(limit_name, limit.into());
        headers.insert(remaining_name, remaining.into());
        add(headers, reset_name.clone(), format_args!("{}ms", full_in.as_millis()));
    }
}

/// Codex shows its user no header of ours, but warns them from these, which OpenAI sends for its own plans.
pub(super) fn add_for_codex(headers: &mut HeaderMap, limits: &LimitHeaders) {
    let Some(used) = limits.used_millionths else { return };
    headers.insert("x-codex-primary-used-percent", (used / 10_000).min(100).into());
    if let Some((period, end)) = limits.period.and_then(|period| Some((period, period.resets_at()?))) {
        headers.insert("x-codex-primary-window-minutes", (end.since(period.start).as_secs() / 60).into());
        headers.insert("x-codex-primary-reset-at", (end.unix_ms() / 1000).into());
    }
}

fn add(headers: &mut HeaderMap, name: HeaderName, value: impl Display) {
    add_text(headers, name, &value.to_compact_string());
}

/// Names from the policy hold no control characters, which are all that a header can't carry.
fn add_text(headers: &mut HeaderMap, name: HeaderName, text: &str) {
    if let Ok(value) = HeaderValue::from_bytes(text.as_bytes()) {
        headers.insert(name, value);
    }
}
