//! Scripted replies: what the simulator does with one call.

use std::num::NonZeroU32;

use http::StatusCode;
use tokio::sync::watch;

/// Holds replies back until it is opened, so that a test orders events without sleeping.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    is_open: watch::Sender<bool>,
}

impl Gate {
    pub fn open(&self) {
        self.is_open.send_replace(true);
    }

    pub(super) async fn pass(&self) {
        // This fails only if every sender is gone, and `self` holds one.
        let _ = self.is_open.subscribe().wait_for(|&is_open| is_open).await;
    }
}

/// What the simulator does with one call. The default is an ordinary answer, in the simulator's `Manner`.
#[derive(Clone, Debug, Default)]
pub struct Reply {
    pub(super) refusal: Option<ErrorReply>,
    /// A content type and a body to send as they are, in place of an answer.
    pub(super) verbatim: Option<(&'static str, String)>,
    pub(super) fault: Option<Fault>,
    pub(super) headers: Vec<(&'static str, String)>,
    pub(super) gate: Option<Gate>,
    pub(super) pause: Option<(u64, Gate)>,
    pub(super) tokens_per_second: Option<NonZeroU32>,
    /// Overrides the kind of answer that the request asks for.
    pub(super) form: Option<AnswerKind>,
    /// The exact text of the answer, or of its tool call's input.
    pub(super) text: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) answer_tokens: Option<u64>,
    pub(super) reasoning_tokens: Option<u64>,
    pub(super) input_tokens: Option<u64>,
    pub(super) cached_tokens: u64,
    pub(super) cache_writes: [u64; 2],
    pub(super) misses_cache: bool,
    pub(super) omits_usage: bool,
    pub(super) ignores_cap: bool,
}

/// A reply with an error status. Nothing is billed for it.
#[derive(Clone, Debug)]
pub(super) struct ErrorReply {
    pub status: StatusCode,
    pub code: &'static str,
    pub message: String,
}

impl ErrorReply {
    pub fn invalid(message: impl Into<String>) -> Self {
        Self { status: StatusCode::BAD_REQUEST, code: "invalid_request_error", message: message.into() }
    }
}

pub(super) fn require(holds: bool, otherwise: &str) -> Result<(), ErrorReply> {
    if holds { Ok(()) } else { Err(ErrorReply::invalid(otherwise)) }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Fault {
    Reset,
    Garbage,
    Break { after_tokens: u64, how: Break },
}

/// How a stream stops early.
#[derive(Clone, Copy, Debug)]
pub(super) enum Break {
    CleanEnd,
    DroppedConnection,
    ErrorEvent { code: &'static str },
}

impl Reply {
    /// An answer of this many tokens, or fewer if the cap cuts it.
    pub fn tokens(count: u64) -> Self {
        Self { answer_tokens: Some(count), ..Self::default() }
    }

    /// An answer of this text, even to a request that offers tools. Four characters are a token, here and in tool calls.
    pub fn saying(text: &str) -> Self {
        Self::written(AnswerKind::Prose, text.to_owned())
    }

    /// An answer that calls this tool with these arguments.
    pub fn calling(name: &str, arguments: &serde_json::Value) -> Self {
        Self::written(AnswerKind::ToolCall { name: name.to_owned(), field: String::new() }, arguments.to_string())
    }

    /// An answer that calls this `custom` tool. Only Responses has them: elsewhere `input` is the answer's text.
    pub fn calling_custom(name: &str, input: &str) -> Self {
        Self::written(AnswerKind::CustomToolCall { name: name.to_owned() }, input.to_owned())
    }

    fn written(form: AnswerKind, text: String) -> Self {
        Self { form: Some(form), text: Some(text), ..Self::default() }
    }

    /// Exactly this body, on any route. Nothing is billed.
    pub fn verbatim(content_type: &'static str, body: &str) -> Self {
        Self { verbatim: Some((content_type, body.to_owned())), ..Self::default() }
    }

    pub fn json(body: &serde_json::Value) -> Self {
        Self::verbatim("application/json", &body.to_string())
    }

    /// An error status, with `code` as the error's code and type.
    pub fn error(status: u16, code: &'static str) -> Self {
        Self::error_saying(status, code, "The simulated provider refused this call.")
    }

    pub fn error_saying(status: u16, code: &'static str, message: &str) -> Self {
        let status = StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        Self { refusal: Some(ErrorReply { status, code, message: message.to_owned() }), ..Self::default() }
    }

    /// Bills the answer, then closes the connection without a reply.
    pub fn reset() -> Self {
        Self::faulty(Fault::Reset)
    }

    /// Bills the answer, then sends a 200 whose body is neither JSON nor events.
    pub fn garbage() -> Self {
        Self::faulty(Fault::Garbage)
    }

    /// A stream whose HTTP body ends cleanly after this many tokens, without the last event.
    pub fn ends_after(tokens: u64) -> Self {
        Self::faulty(Fault::Break { after_tokens: tokens, how: Break::CleanEnd })
    }

    /// A stream whose connection is dropped after this many tokens.
    pub fn drops_after(tokens: u64) -> Self {
        Self::faulty(Fault::Break { after_tokens: tokens, how: Break::DroppedConnection })
    }

    /// A 200 stream that ends in an error event after this many tokens. With none, nothing is billed.
    pub fn fails_after(tokens: u64, code: &'static str) -> Self {
        Self::faulty(Fault::Break { after_tokens: tokens, how: Break::ErrorEvent { code } })
    }

    fn faulty(fault: Fault) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    /// Sends nothing, not even a status, until the gate opens.
    pub fn behind(self, gate: &Gate) -> Self {
        Self { gate: Some(gate.clone()), ..self }
    }

    /// Stops a stream after this many tokens, until the gate opens.
    pub fn pausing_after(self, tokens: u64, gate: &Gate) -> Self {
        Self { pause: Some((tokens, gate.clone())), ..self }
    }

    /// Streams this many tokens a second, hidden reasoning first. With 0 it streams as fast as it is read.
    pub fn paced(self, tokens_per_second: u32) -> Self {
        Self { tokens_per_second: NonZeroU32::new(tokens_per_second), ..self }
    }

    /// Puts the called tool in a namespace. Only Responses has them.
    pub fn in_namespace(self, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..self }
    }

    /// Reads nothing from the prompt cache, and writes the whole prompt to it afresh.
    pub fn missing_cache(self) -> Self {
        Self { misses_cache: true, ..self }
    }

    /// Spends this much of the cap on hidden reasoning before it answers.
    pub fn reasoning(self, tokens: u64) -> Self {
        Self { reasoning_tokens: Some(tokens), ..self }
    }

    /// Bills this input whatever was sent, with `cached` tokens of it read from the cache.
    pub fn input(self, tokens: u64, cached: u64) -> Self {
        Self { input_tokens: Some(tokens), cached_tokens: cached.min(tokens), ..self }
    }

    /// Bills this much more input as cache writes: `short` for five minutes, and `long` for an hour. Only Messages
    /// tells them apart.
    pub fn writing_cache(self, short: u64, long: u64) -> Self {
        Self { cache_writes: [short, long], ..self }
    }

    pub fn without_usage(self) -> Self {
        Self { omits_usage: true, ..self }
    }

    pub fn ignoring_cap(self) -> Self {
        Self { ignores_cap: true, ..self }
    }
}

/// The kind of answer that a request asks for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum AnswerKind {
    Prose,
    Json {
        field: String,
    },
    ToolCall {
        name: String,
        field: String,
    },
    /// A call of one of Responses' `custom` tools, whose input is plain text.
    CustomToolCall {
        name: String,
    },
}

/// The one field that an answer in JSON has: the first in its schema.
pub(super) fn first_field(schema: &serde_json::Value) -> String {
    let name = schema["properties"].as_object().and_then(|fields| fields.keys().next());
    name.map_or("answer", String::as_str).to_owned()
}
