//! Recognising a coding agent, and giving it a refusal in the form that it shows once and doesn't send again.
//!
//! Each agent has its own idea of which errors are worth another try, and only Claude Code reads `x-should-retry`.
//! `docs/clients.md` has what each was seen to do.

use bytes::Bytes;
use http::HeaderMap;
use http::header::USER_AGENT;

use crate::dialect::{ErrorBody, error_as_gemini_answer, plain_gemini_error};
use crate::facts::Route;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Agent {
    ClaudeCode,
    Codex,
    GeminiCli,
}

/// How errors are written for one caller.
#[derive(Clone, Copy, Debug)]
pub(super) struct ErrorShape {
    /// The route whose format they are in.
    pub route: Route,
    pub agent: Option<Agent>,
}

/// An error as a whole response.
pub(super) struct WireError {
    pub status: u16,
    pub is_json: bool,
    pub body: Bytes,
}

impl ErrorShape {
    pub fn new(route: Route, headers: &HeaderMap) -> Self {
        Self { route, agent: Agent::recognise(route, headers) }
    }
}

impl From<Route> for ErrorShape {
    fn from(route: Route) -> Self {
        Self { route, agent: None }
    }
}

impl WireError {
    pub fn new(error: &ErrorBody, route: Route) -> Self {
        Self { status: error.status, is_json: true, body: error.to_json(route) }
    }
}

impl Agent {
    /// An agent counts only on its own route. Elsewhere, a proxy that passes its headers on is reading our reply.
    fn recognise(route: Route, headers: &HeaderMap) -> Option<Self> {
        let starts = |header: &str, product: &str| {
            let start = headers.get(header).and_then(|value| value.as_bytes().get(..product.len()));
            start.is_some_and(|start| start.eq_ignore_ascii_case(product.as_bytes()))
        };
        let is = |product| starts(USER_AGENT.as_str(), product);
        match route {
            Route::Messages => is("claude-cli/").then_some(Self::ClaudeCode),
            // A program that embeds Codex puts its own name in the first two.
            Route::Responses => {
                (starts("originator", "codex") || is("codex") || headers.contains_key("x-codex-turn-metadata"))
                    .then_some(Self::Codex)
            }
            Route::GenerateContent => (is("GeminiCLI") || is("CloudCodeVSCode/")).then_some(Self::GeminiCli),
            _ => None,
        }
    }

    /// The response for an error that another try wouldn't cure.
    pub fn refusal(self, error: &ErrorBody) -> WireError {
        match (self, error.status) {
            // After these it tries older models, or shows words of its own.
            (Self::ClaudeCode, 400 | 403 | 404 | 413) => WireError::new(&as_402(error), Route::Messages),
            (Self::ClaudeCode, _) => WireError::new(error, Route::Messages),
            // It retries every other status, or shows words of its own. A 400's body is shown as it is.
            (Self::Codex, _) => WireError { status: 400, is_json: false, body: error.message.clone().into() },
            // It retries these, or offers another model in words of its own.
            (Self::GeminiCli, 404 | 429 | 500..) => self.refusal(&as_402(error)),
            // It shows the whole body, so that has little but the message.
            (Self::GeminiCli, status) => WireError { status, is_json: true, body: plain_gemini_error(error) },
        }
    }

    /// Claude Code sends the call again with no stream, unless a finished block comes before the error.
    pub fn stops_at_refusal_event(self) -> bool {
        self != Self::ClaudeCode
    }

    /// The last events of a stream, for an error that another try wouldn't cure.
    pub fn refusal_event(self, error: &ErrorBody) -> Bytes {
        match self {
            Self::ClaudeCode => error.to_event(Route::Messages),
            // The event for a 402 has a code that Codex takes as final.
            Self::Codex => as_402(error).to_event(Route::Responses),
            // It skips an error event, and then sends the call again for want of an ending.
            Self::GeminiCli => error_as_gemini_answer(error),
        }
    }
}

fn as_402(error: &ErrorBody) -> ErrorBody {
    ErrorBody { status: 402, ..error.clone() }
}
