//! The headers that a provider's entry adds to every call.

use std::collections::BTreeMap;

use http::{HeaderMap, HeaderName, HeaderValue};

use super::value::{Environment, Value};
use crate::policy::PolicyError as Fault;
use crate::vendors::ProviderKind;

/// The gateway or its HTTP client sets these, and relies on them to read the reply.
const OURS: [&str; 14] = [
    "accept-encoding",
    "anthropic-version",
    "connection",
    "content-encoding",
    "content-length",
    "content-type",
    "expect",
    "host",
    "keep-alive",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
    "user-agent",
];
/// A cloud takes its key, token or signature in one or more of these.
const CLOUD_CREDENTIALS: [&str; 7] = [
    "api-key",
    "authorization",
    "x-amz-content-sha256",
    "x-amz-date",
    "x-amz-security-token",
    "x-api-key",
    "x-goog-api-key",
];

pub(super) fn read_headers(
    entries: &BTreeMap<String, Value<HeaderValue>>,
    kind: ProviderKind,
    environment: Environment,
) -> Result<HeaderMap, Fault> {
    let mut headers = HeaderMap::new();
    for (name, entry) in entries {
        // It isn't quoted, since a missing space after the colon puts the value into the name.
        let name = HeaderName::try_from(name.as_str())
            .map_err(|_| entry.fault("a header's name has only letters, digits and punctuation such as `-`"))?;
        if let Some(refusal) = header_refusal(&name, kind) {
            return Err(entry.fault(refusal));
        }
        let value = environment.read(entry)?;
        if headers.try_insert(&name, value).map_err(|_| entry.fault("there are too many `headers`"))?.is_some() {
            return Err(entry.fault(format!("`headers` has `{name}` twice")));
        }
    }
    Ok(headers)
}

/// Why a provider of this kind can't have this header, if it can't.
pub fn header_refusal(name: &HeaderName, kind: ProviderKind) -> Option<String> {
    let is_cloud = !kind.facts().resells.is_empty();
    if name == kind.facts().key_header.0 || is_cloud && CLOUD_CREDENTIALS.contains(&name.as_str()) {
        return Some(format!("`headers` can't set `{name}`, which carries the key: use `api_key`"));
    }
    let is_ours = OURS.contains(&name.as_str()) || name.as_str().starts_with("x-spendgate-");
    is_ours.then(|| format!("`headers` can't set `{name}`, which is the gateway's own"))
}
