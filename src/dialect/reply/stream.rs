//! Reading a provider's stream as it passes to the caller, and holding back the events that must wait.

use std::{fmt, mem};

use bytes::Bytes;

use super::context::ReplyContext;
use super::dialect::EventAction;
use super::sse::{self, SseEvent};
use super::{ProviderFailure, ReplyProgress, ReplySummary};
use crate::dialect::Unreadable;
use crate::dialect::json::{ByteRange, Json};
use crate::dialect::registry::dialect_of;
use crate::dialect::translate::{StreamTranslator, Translation};
use crate::facts::Route;
use crate::types::Name;

/// The most bytes held at once: an unfinished event, and those held back. It is large because the last event of a
/// response repeats the whole answer, with any images in it.
const MAX_HELD_BYTES: usize = 32 * 1024 * 1024;

pub struct StreamWatcher {
    progress: ReplyProgress,
    /// The start of an event whose end has not come.
    partial: Vec<u8>,
    deferred: Vec<u8>,
    kept: Vec<u8>,
    /// The action for the last event, if that ended in a CR. An LF that comes next is part of it, and gets the same
    /// action.
    fate_of_line_feed: Option<EventAction>,
    events_read: u64,
    translator: Option<Box<StreamTranslator>>,
}

impl StreamWatcher {
    pub(super) fn new(context: ReplyContext, translation: Option<&Translation>) -> Self {
        let translator = translation.map(Translation::stream);
        let progress = ReplyProgress::new(context);
        Self {
            progress,
            partial: Vec::new(),
            deferred: Vec::new(),
            kept: Vec::new(),
            fate_of_line_feed: None,
            events_read: 0,
            translator,
        }
    }

    /// Reads a chunk, and returns the bytes to relay now. Those are whole events only, so an error event can always
    /// follow. The stream's last events wait for `finish`, since the call is settled before the caller sees it end.
    pub fn push(&mut self, chunk: Bytes) -> Result<Bytes, Unreadable> {
        let relayed = if self.partial.is_empty() {
            self.route_events(chunk)
        } else {
            let searched = self.partial.len();
            self.partial.extend_from_slice(&chunk);
            if sse::has_event_end(&self.partial, searched) {
                let joined = mem::take(&mut self.partial);
                self.route_events(joined.into())
            } else {
                Bytes::new()
            }
        };
        let translating = self.translator.as_ref().map_or(0, |translator| translator.held_bytes());
        if self.partial.len() + self.deferred.len() + self.kept.len() + translating > MAX_HELD_BYTES {
            self.partial = Vec::new();
            return Err(Unreadable::EventTooLarge);
        }
        Ok(match &mut self.translator {
            Some(translator) => translator.push(&relayed),
            None => relayed,
        })
    }

    /// Whether any text, reasoning or tool call has come. The events that open a stream don't count.
    pub fn has_output(&self) -> bool {
        self.progress.has_output
    }

    /// Whether any event could be read. Until one can, the reply may not be a stream at all.
    pub fn has_event(&self) -> bool {
        self.events_read > 0
    }

    pub fn events_read(&self) -> u64 {
        self.events_read
    }

    /// Says that no more bytes will come, so that an error with no blank line after it is read.
    pub fn note_end(&mut self) {
        let rest = mem::take(&mut self.partial);
        if !self.read_bare_error(&rest) {
            self.partial = rest;
        }
    }

    /// Whether the provider is about to report the input, as Messages does when a stream opens.
    pub fn awaits_opening_usage(&self) -> bool {
        let progress = &self.progress;
        progress.context.opens_with_usage() && progress.opening_counts.is_none() && !progress.has_output
    }

    /// A summary of the stream so far.
    pub fn summary(&self) -> ReplySummary {
        self.progress.clone().into_summary()
    }

    /// Whether the last event or an error has come, so that nothing more need be read.
    pub fn is_over(&self) -> bool {
        self.progress.is_over
    }

    /// The id of the stored response, once an event has given it.
    pub fn stored_id(&self) -> Option<&Name> {
        self.progress.stored_ids.first().filter(|_| self.translator.is_none())
    }

    /// The error that the provider sent in the stream, if any.
    pub fn failure(&self) -> Option<&ProviderFailure> {
        self.progress.failure.as_ref()
    }

    /// Ends the stream, and returns the bytes that were held back with the summary. If the stream is broken, failed or
    /// was cut short, send an error event in place of those bytes.
    pub fn finish(mut self) -> (Bytes, ReplySummary) {
        self.note_end();
        // A last event may lack its blank line. One that was broken off in mid-data is dropped.
        let mut last = mem::take(&mut self.partial);
        last.truncate(last.trim_ascii_end().len());
        last.extend_from_slice(b"\n\n");
        if let Some((event, length)) = SseEvent::first(&last)
            && !event.data.is_empty()
            && self.read(&event).is_some_and(|fate| fate != EventAction::Withhold)
        {
            self.route_event(EventAction::Keep, &event, &last, 0..length, &mut Relayed::default());
        }
        self.deferred.append(&mut self.kept);
        let mut seen = self.progress.into_summary();
        match self.translator {
            Some(translator) => (translator.finish(&self.deferred, &mut seen), seen),
            None => (self.deferred.into(), seen),
        }
    }

    fn route_events(&mut self, chunk: Bytes) -> Bytes {
        let mut relayed = Relayed::default();
        let mut start = 0;
        if !chunk.is_empty()
            && let Some(fate) = self.fate_of_line_feed.take()
            && chunk[0] == b'\n'
        {
            self.route(fate, &chunk, 0..1, &mut relayed);
            start = 1;
        }
        while let Some((event, length)) = SseEvent::first(&chunk[start..]) {
            let mut fate = self.fate_of(&event, &chunk[start..start + length]);
            if fate == EventAction::KeepInstead {
                relayed.start_run(&chunk, start..start);
                relayed.copied.append(&mut self.kept);
                fate = EventAction::Keep;
            }
            self.route_event(fate, &event, &chunk, start..start + length, &mut relayed);
            start += length;
            self.fate_of_line_feed = (chunk[start - 1..] == *b"\r").then_some(fate);
        }
        self.partial.extend_from_slice(&chunk[start..]);
        relayed.into_bytes(chunk)
    }

    #[inline]
    fn fate_of(&mut self, event: &SseEvent, raw: &[u8]) -> EventAction {
        let fate = if event.data.is_empty() {
            if self.read_bare_error(raw) || self.takes_only_data() { EventAction::Withhold } else { EventAction::Relay }
        } else {
            self.read(event).unwrap_or_else(|| {
                // An unreadable event still reaches the caller, so all of it is counted as output.
                self.progress.output.push(&event.data);
                EventAction::Relay
            })
        };
        match fate {
            EventAction::Withhold => fate,
            _ if self.progress.is_over => EventAction::Keep,
            EventAction::Relay if !self.deferred.is_empty() && !event.data.is_empty() => EventAction::Defer,
            _ => fate,
        }
    }

    /// Reads one event in the route's format. Returns `None` if its data can't be read.
    #[inline]
    fn read(&mut self, event: &SseEvent) -> Option<EventAction> {
        if event.name == b"error" {
            self.progress.note_error(Some(&event.data));
        }
        self.progress.note_made_ids(&event.data);
        let fate = dialect_of(self.progress.context.route).read_event(event, &mut self.progress).ok();
        self.events_read += u64::from(fate.is_some());
        fate
    }

    /// Google breaks a stream off with an error as plain JSON, outside any event. Returns whether `raw` is one.
    fn read_bare_error(&mut self, raw: &[u8]) -> bool {
        let has_error = |json: Json| !json.items().next().unwrap_or(json).get("error").is_null();
        let is_error = matches!(raw.trim_ascii_start(), [b'{' | b'[', ..]) && Json::parse(raw).is_ok_and(has_error);
        self.progress.note_error(is_error.then_some(raw));
        is_error
    }

    /// Google's SDKs fail on any line but data.
    fn takes_only_data(&self) -> bool {
        self.progress.context.route == Route::GenerateContent
    }

    #[inline]
    fn route_event(&mut self, fate: EventAction, event: &SseEvent, chunk: &[u8], at: ByteRange, relayed: &mut Relayed) {
        if !(event.has_other_lines && self.takes_only_data()) {
            return self.route(fate, chunk, at, relayed);
        }
        for line in sse::data_lines(&chunk[at.clone()]) {
            self.route(fate, chunk, at.start + line.start..at.start + line.end, relayed);
        }
    }

    #[inline]
    fn route(&mut self, fate: EventAction, chunk: &[u8], event: ByteRange, relayed: &mut Relayed) {
        match fate {
            EventAction::Withhold => {}
            EventAction::Defer => self.deferred.extend_from_slice(&chunk[event]),
            EventAction::Keep | EventAction::KeepInstead => self.kept.extend_from_slice(&chunk[event]),
            EventAction::Release if !self.deferred.is_empty() => {
                relayed.start_run(chunk, event);
                relayed.copied.extend(mem::take(&mut self.deferred));
            }
            EventAction::Relay | EventAction::Release if relayed.run.end == event.start => relayed.run.end = event.end,
            EventAction::Relay | EventAction::Release => relayed.start_run(chunk, event),
        }
    }
}

/// The bytes to relay from one chunk: `copied`, then the chunk's range `run`. Usually all are in `run`, and nothing is
/// copied.
#[derive(Default)]
struct Relayed {
    copied: Vec<u8>,
    run: ByteRange,
}

impl Relayed {
    fn start_run(&mut self, chunk: &[u8], run: ByteRange) {
        self.copied.extend_from_slice(&chunk[mem::replace(&mut self.run, run)]);
    }

    fn into_bytes(mut self, chunk: Bytes) -> Bytes {
        if self.copied.is_empty() {
            return chunk.slice(self.run);
        }
        self.start_run(&chunk, 0..0);
        self.copied.into()
    }
}

impl fmt::Debug for StreamWatcher {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("StreamWatcher").field("context", &self.progress.context).finish_non_exhaustive()
    }
}
