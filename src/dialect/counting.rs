//! The providers' free routes that count a request's input.

use bytes::Bytes;
use serde::Deserialize;

use super::gemini::{COUNT_TOKENS, count_body};
use super::json::{quoted, retain_members};
use super::request::Editor;
use super::{BadRequest, Outgoing, Request};
use crate::facts::{CallFacts, Edits, Feature, Route};
use crate::pricing::Model;
use crate::vendors::{ProviderKind, ProviderQuirks};

const MESSAGES_COUNTER: &str = "messages/count_tokens";
const RESPONSES_COUNTER: &str = "responses/input_tokens";

/// For each generation route: the route that counts its input, and the fields that the count route accepts.
const COUNTERS: [(&str, &str, &[&str]); 2] = [
    (
        "responses",
        RESPONSES_COUNTER,
        // The count route refuses a saved `prompt`. It is sent anyway, since a count without it would be too low.
        &[
            "model",
            "input",
            "instructions",
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "text",
            "reasoning",
            "truncation",
            "personality",
            "previous_response_id",
            "conversation",
            "prompt",
        ],
    ),
    (
        "messages",
        MESSAGES_COUNTER,
        &[
            "model",
            "messages",
            "system",
            "tools",
            "tool_choice",
            "thinking",
            "output_config",
            "output_format",
            "mcp_servers",
            "container",
            "thread",
        ],
    ),
];

/// The route on which a provider counts the input of a call in this format, if it has one.
pub fn count_route(format: Route, quirks: &ProviderQuirks) -> Option<&'static str> {
    match (format, quirks.kind) {
        (Route::GenerateContent, ProviderKind::Gemini | ProviderKind::Vertex) => Some(COUNT_TOKENS),
        (Route::Messages, ProviderKind::Anthropic) if quirks.counts_input => Some(MESSAGES_COUNTER),
        (Route::Responses, _) if quirks.counts_input => Some(RESPONSES_COUNTER),
        _ => None,
    }
}

/// Whether the model's provider can count a call's input. OpenAI can count a chat's files, as those of a response.
pub fn can_be_counted(facts: &CallFacts, model: &Model, quirks: &ProviderQuirks) -> bool {
    match model.format_at(quirks.kind, facts) {
        Route::Chat => quirks.counts_input && facts.features.has(Feature::Files),
        format => count_route(format, quirks).is_some(),
    }
}

impl Request {
    /// The path and the body of a request that counts this one's input.
    pub fn for_counting(&self, model: &Model, quirks: &ProviderQuirks) -> Option<(&'static str, Bytes)> {
        let Outgoing { route, path, body, .. } = self.outgoing(model, quirks, &Edits::default()).ok()?;
        if route == Route::GenerateContent {
            return Some((COUNT_TOKENS, count_body(body, &model.upstream_name, quirks.kind).ok()?));
        }
        let Some((_, path, fields)) = COUNTERS.into_iter().find(|(route, ..)| *route == path) else {
            return Some((RESPONSES_COUNTER, Request::read(Route::Chat, body).ok()?.files_as_responses()?));
        };
        let body = retain_members(&body, |key| fields.iter().any(|field| field.as_bytes() == key));
        Some((path, body.ok()?))
    }

    /// The body to forward when a caller of Gemini's API asks for a count itself.
    pub fn for_count_tokens(&self, model: &Model, quirks: &ProviderQuirks) -> Result<Bytes, BadRequest> {
        count_body(self.outgoing(model, quirks, &Edits::default())?.body, &model.upstream_name, quirks.kind)
    }

    /// The body to forward when the caller asks for a count itself: its own, with the provider's name for the model.
    pub fn renamed(&self, model_name: &str) -> Result<Bytes, BadRequest> {
        let mut editor = Editor::new(self);
        editor.set("model", quoted(model_name));
        self.without_envelopes(editor.finish())
    }
}

pub fn read_count(reply: &[u8]) -> Option<u64> {
    #[derive(Deserialize)]
    struct CountReply {
        #[serde(alias = "totalTokens")]
        input_tokens: u32,
    }
    serde_json::from_slice(reply)
        .ok()
        .map(|CountReply { input_tokens }| input_tokens.into())
        .filter(|&tokens| tokens > 0)
}
