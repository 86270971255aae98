//! Translating a provider's reply on its way back to the caller: whole, as a stream, or as an error.

use std::sync::Arc;

use bytes::Bytes;

use super::registry::format_of;
use super::reply::{Answer, AnswerReader, Head, ReplySettings};
use crate::dialect::json::Malformed;
use crate::dialect::reply::SseEvent;
use crate::dialect::{ErrorBody, ProviderFailure, ReplySummary};
use crate::facts::Route;
use crate::types::Time;

/// Words by which vendors say that a prompt doesn't fit the model's window.
const TOO_LONG: [&str; 5] =
    ["context_length_exceeded", "prompt is too long", "maximum context length", "context size", "input token count"];
/// About how many bytes a format adds around one piece of text.
const EVENT_BYTES: usize = 256;

/// What is needed to put one call's reply into its caller's format.
#[derive(Clone, Debug)]
pub struct Translation {
    providers: Route,
    callers: Route,
    settings: Arc<ReplySettings>,
    head: Head,
}

pub struct StreamTranslator {
    translation: Translation,
    reader: Box<dyn AnswerReader>,
    answer: Answer,
}

impl Translation {
    pub(super) fn new(providers: Route, callers: Route, settings: ReplySettings, head: Head) -> Self {
        Self { providers, callers, settings: Arc::new(settings), head }
    }

    pub fn set_time(&mut self, now: Time) {
        self.head.created = (now.unix_ms() / 1000).try_into().unwrap_or(0);
    }

    pub fn reply(&self, body: &[u8], seen: &ReplySummary) -> Result<Bytes, Malformed> {
        let StreamTranslator { mut reader, mut answer, .. } = self.begin(false);
        answer.reserve(body.len() + 2 * EVENT_BYTES);
        reader.read_whole(body, &mut answer)?;
        Ok(answer.close(seen.usage.clone()))
    }

    pub fn stream(&self) -> Box<StreamTranslator> {
        Box::new(self.begin(true))
    }

    pub fn error(&self, status: u16, mut failure: ProviderFailure) -> Bytes {
        self.reword(&mut failure);
        let code = failure.code.unwrap_or_else(|| "provider_rejected".into());
        ErrorBody { status, code, message: failure.message, ..ErrorBody::default() }.to_json(self.callers)
    }

    /// Fits a reply's summary to its caller. A translated call asks its provider to store nothing.
    pub fn amend(&self, seen: &mut ReplySummary) {
        seen.stored_ids.clear();
        seen.failure.iter_mut().for_each(|failure| self.reword(failure));
    }

    /// Says that a prompt is too long in the words on which the caller's agents compact it.
    fn reword(&self, failure: &mut ProviderFailure) {
        if TOO_LONG.iter().any(|words| failure.mentions(words)) {
            failure.code = Some(TOO_LONG[0].into());
            if self.callers == Route::Messages && !failure.mentions(TOO_LONG[1]) {
                failure.message = format!("{}: {}", TOO_LONG[1], failure.message);
            }
        }
    }

    fn begin(&self, is_stream: bool) -> StreamTranslator {
        let (reader, writer) = ((format_of(self.providers).answer_reader)(), (format_of(self.callers).answer_writer)());
        let answer = Answer::new(self.settings.clone(), self.head.clone(), writer, is_stream);
        StreamTranslator { translation: self.clone(), reader, answer }
    }
}

impl StreamTranslator {
    /// Translates `events`, which must be whole events.
    pub fn push(&mut self, events: &[u8]) -> Bytes {
        self.read(events);
        self.answer.take_events()
    }

    pub fn held_bytes(&self) -> usize {
        self.answer.held_bytes()
    }

    pub fn finish(mut self, events: &[u8], seen: &mut ReplySummary) -> Bytes {
        self.translation.amend(seen);
        self.read(events);
        if seen.complete { self.answer.close(seen.usage.clone()) } else { self.answer.take_events() }
    }

    fn read(&mut self, mut events: &[u8]) {
        self.answer.reserve(events.len() + EVENT_BYTES);
        while let Some((event, length)) = SseEvent::first(events) {
            events = &events[length..];
            // What isn't JSON, such as a comment or `[DONE]`, has nothing to translate.
            let _ = self.reader.read_event(&event.data, &mut self.answer);
        }
    }
}
