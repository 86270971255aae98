//! Telling the user of a coding agent that our cap cut an answer.
//!
//! The notice is added to the stream as text, the only thing that every agent shows. None shows headers. Claude Code
//! blames its own cap for a `max_tokens` ending, and hides an error that comes in a tool call.

use bytes::Bytes;
use memchr::memmem;

use super::json::{Json, quoted};
use super::reply::SseEvent;
use crate::facts::Route;

/// Follows a stream in the caller's format, so that a notice can be given the next block's index.
#[derive(Clone, Copy, Debug)]
pub struct CutNotice {
    route: Route,
    /// How many blocks or items the caller has been sent.
    index: usize,
}

impl CutNotice {
    /// Returns `None` for a format whose clients show a cut themselves.
    pub fn for_route(route: Route) -> Option<Self> {
        matches!(route, Route::Messages | Route::Responses | Route::GenerateContent).then_some(Self { route, index: 0 })
    }

    /// Counts the blocks in events that are being sent to the caller. `events` must be whole events.
    pub fn pass(&mut self, events: &[u8]) {
        let start = match self.route {
            Route::Messages => r#""content_block_start""#,
            Route::Responses => r#""response.output_item.added""#,
            _ => return,
        };
        self.index += memmem::find_iter(events, start).count();
    }

    /// Adds the notice to `last`, the stream's last events, just before the first that ends the answer or reports an
    /// error.
    pub fn insert(mut self, last: &[u8], text: &str) -> Bytes {
        if self.route == Route::GenerateContent {
            return insert_for_gemini(last, text);
        }
        let mut at = 0;
        while let Some((event, length)) = SseEvent::first(&last[at..])
            && !ENDS.iter().any(|end| memmem::find(&event.data, end.as_bytes()).is_some())
        {
            at += length;
        }
        self.pass(&last[..at]);
        [&last[..at], self.events(&quoted(text)).as_bytes(), &last[at..]].concat().into()
    }

    fn events(self, text: &str) -> String {
        let index = self.index;
        let event = |kind: &str, fields: String| format!("event: {kind}\ndata: {{\"type\":\"{kind}\",{fields}}}\n\n");
        if self.route == Route::Messages {
            return event(
                "content_block_start",
                format!(r#""index":{index},"content_block":{{"type":"text","text":""}}"#),
            ) + &event(
                "content_block_delta",
                format!(r#""index":{index},"delta":{{"type":"text_delta","text":{text}}}"#),
            ) + &event("content_block_stop", format!(r#""index":{index}"#));
        }
        let content = format!(r#"[{{"type":"output_text","text":{text},"annotations":[]}}]"#);
        let item = format!(
            r#""id":"msg_spendgate","type":"message","role":"assistant","status":"completed","content":{content}"#
        );
        let fields = format!(r#""sequence_number":0,"output_index":{index},"item":{{{item}}}"#);
        event("response.output_item.added", fields.clone()) + &event("response.output_item.done", fields)
    }
}

/// Gemini's last words come in the chunk that has the finish reason, so the notice joins that chunk as its last part.
/// If there are none, it goes first, in a chunk of its own.
fn insert_for_gemini(last: &[u8], text: &str) -> Bytes {
    let part = format!(r#"{{"text":{}}}"#, quoted(&format!("\n\n{text}")));
    let end_of_last_part = |data: &[u8]| {
        let candidate = Json::parse(data).ok()?.get("candidates").items().next()?;
        Some(candidate.get("content").get("parts").items().last()?.span_in(last)?.end)
    };
    match SseEvent::first(last).and_then(|(event, _)| end_of_last_part(&event.data)) {
        Some(at) => [&last[..at], b",", part.as_bytes(), &last[at..]].concat().into(),
        None => {
            let chunk = format!(r#"{{"candidates":[{{"content":{{"role":"model","parts":[{part}]}},"index":0}}]}}"#);
            [b"data: ", chunk.as_bytes(), b"\n\n", last].concat().into()
        }
    }
}

/// Text that marks an event as ending the answer: its type, in quotes, or an error object.
const ENDS: [&str; 5] = [
    r#""message_delta""#,
    r#""response.incomplete""#,
    r#""response.completed""#,
    r#""response.failed""#,
    r#""error":{"#,
];
