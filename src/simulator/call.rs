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
    /// What follows the `?`, if anything does.
    pub query: String,
    pub headers: HeaderMap,
    pub raw: Bytes,
    /// The body as JSON, or null if it isn't JSON.
    pub body: Value,
    /// Whether this is a line of a batch. A line arrives when it runs, with the headers that created its batch.
    pub is_batched: bool,
}

impl RecordedCall {
    pub fn model(&self) -> &str {
        let in_path = self.gemini_method().map(|(model, _)| model);
        in_path.or(self.body["model"].as_str()).or(self.claude_on_vertex()).unwrap_or_default()
    }

    /// The route, such as `chat/completions`, at a vendor's own address or at a cloud's. For Gemini's API it is
    /// the method, such as `generateContent`.
    pub fn route(&self) -> &str {
        let after = |start: &str| self.path.strip_prefix(start);
        match self.claude_on_vertex() {
            Some("count-tokens") => "messages/count_tokens",
            Some(_) => "messages",
            None if let Some((_, method)) = self.gemini_method() => method,
            None if let Some((_, route)) = self.path.split_once("/endpoints/openapi/") => route,
            None => ["/v1/", "/v2/", "/v1beta/openai/", "/openai/v1/", "/anthropic/v1/"]
                .into_iter()
                .find_map(after)
                .unwrap_or_default(),
        }
    }

    pub(super) fn claude_on_vertex(&self) -> Option<&str> {
        Some(self.path.split_once("/publishers/anthropic/models/")?.1.split_once(':')?.0)
    }

    /// The model and the method, on a path of Gemini's API.
    pub(super) fn gemini_method(&self) -> Option<(&str, &str)> {
        self.path.split_once("/models/").filter(|_| self.claude_on_vertex().is_none())?.1.rsplit_once(':')
    }

    pub fn user(&self) -> Option<&str> {
        self.body["user"].as_str().or(self.body["metadata"]["user_id"].as_str())
    }

    pub(super) fn is_count(&self) -> bool {
        self.route().ends_with("_tokens") || self.route() == "countTokens"
    }

    /// The output cap, in any of its spellings.
    pub fn cap(&self) -> Option<u64> {
        let caps = ["max_completion_tokens", "max_tokens", "max_output_tokens"].map(|field| &self.body[field]);
        caps.into_iter().chain([&self.body["generationConfig"]["maxOutputTokens"]]).find_map(Value::as_u64)
    }
}
