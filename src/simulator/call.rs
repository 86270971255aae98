//! A request that the simulator received.

use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;
use tokio::time::Instant;

/// A request as it arrived.
#[derive(Debug)]
pub struct RecordedCall {
    pub arrived: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub raw: Bytes,
    /// The body as JSON, or null if it isn't JSON.
    pub body: Value,
}

impl RecordedCall {
    pub fn model(&self) -> &str {
        self.body["model"].as_str().or(self.claude_on_vertex()).unwrap_or_default()
    }

    /// The route, such as `chat/completions`, at a vendor's own address or at a cloud's.
    pub fn route(&self) -> &str {
        let after = |start: &str| self.path.strip_prefix(start);
        match self.claude_on_vertex() {
            Some("count-tokens") => "messages/count_tokens",
            Some(_) => "messages",
            None if let Some((_, route)) = self.path.split_once("/endpoints/openapi/") => route,
            None => ["/v1/", "/openai/v1/", "/anthropic/v1/"].into_iter().find_map(after).unwrap_or_default(),
        }
    }

    pub(super) fn claude_on_vertex(&self) -> Option<&str> {
        Some(self.path.split_once("/publishers/anthropic/models/")?.1.split_once(':')?.0)
    }

    pub fn user(&self) -> Option<&str> {
        self.body["user"].as_str().or(self.body["metadata"]["user_id"].as_str())
    }

    pub(super) fn is_count(&self) -> bool {
        self.route().ends_with("_tokens")
    }

    /// The output cap, in any of its spellings.
    pub fn cap(&self) -> Option<u64> {
        ["max_completion_tokens", "max_tokens", "max_output_tokens"].iter().find_map(|field| self.body[field].as_u64())
    }
}
