//! What each route's module provides for reading its replies.

use super::progress::ReplyProgress;
use super::sse::SseEvent;
use crate::dialect::json::Malformed;
use crate::dialect::{ErrorBody, Unreadable};

/// What to do with one event of a provider's stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventAction {
    /// Send it now, or behind any deferred events.
    Relay,
    /// Never send it.
    Withhold,
    /// Hold it back until a later event shows that the answer went on.
    Defer,
    /// Send any deferred events, and then this one.
    Release,
    /// Hold it back until `finish`, after the call is settled.
    Keep,
    /// Send what was kept, since the answer went on, and keep this one.
    KeepInstead,
}

/// The part of reading a reply, and of wording an error, that differs between routes.
pub trait ReplyDialect: Sync {
    fn read_reply(&self, body: &[u8], progress: &mut ReplyProgress) -> Result<(), Unreadable>;

    /// Reads one event that has data, and says what to do with it. The default suits a route that never streams.
    fn read_event(&self, _event: &SseEvent, _progress: &mut ReplyProgress) -> Result<EventAction, Malformed> {
        Ok(EventAction::Relay)
    }

    /// Whether a stream has usage only when `stream_options` asks for it.
    fn streams_usage_on_request(&self) -> bool {
        false
    }

    fn error_body(&self, error: &ErrorBody) -> String {
        format!(r#"{{"error":{}}}"#, error.details())
    }

    fn error_event(&self, error: &ErrorBody) -> String {
        format!("data: {}\n\n", self.error_body(error))
    }
}
