//! Making the events that the gateway adds to a Responses stream continue it: its numbers, and its response's id.

use std::borrow::Cow;

use bytes::Bytes;
use memchr::memmem;

use crate::dialect::json::{Cursor, Json, Splices, quoted};
use crate::dialect::reply::SseEvent;
use crate::types::Name;

/// The id in an event of ours, until it is given that of the response.
pub(super) const STAND_IN_ID: &str = "resp_spendgate";
const NUMBER: &str = "sequence_number";
const NUMBER_KEY: &[u8] = br#""sequence_number":"#;

/// Where a Responses stream has got to.
#[derive(Debug, Default)]
pub struct Numbering {
    /// The number of the next event.
    pub next: u64,
    pub response_id: Option<Name>,
}

impl Numbering {
    /// Follows whole events that a translation wrote. A provider's own need no following, since they are counted as
    /// they are read.
    pub fn pass_translated(&mut self, events: &[u8]) {
        if self.response_id.is_none() {
            let id =
                each_event(events).find_map(|event| Some(event.get("response").get("id")).filter(|id| id.has_text()));
            self.response_id = Some(id.map_or(STAND_IN_ID.into(), |id| id.text().decode().into()));
        }
        if let Some(at) = memmem::rfind(events, NUMBER_KEY) {
            let number =
                Json::take(&mut Cursor::new(&events[at + NUMBER_KEY.len()..])).ok().and_then(Json::whole_number);
            self.next = number.map_or(self.next, |number| number.saturating_add(1));
        }
    }

    /// Numbers `last`, which is sent in place of the events that were `held` back, from where those began.
    pub fn apply(self, held: &[u8], last: &Bytes) -> Bytes {
        let first = each_event(held).find_map(|event| event.get(NUMBER).whole_number());
        let (mut next, mut splices) = (first.unwrap_or(self.next), Splices::default());
        for event in each_event(last) {
            let [number, response] = event.pick([NUMBER, "response"]);
            if let Some(span) = number.span_in(last).filter(|_| !number.is_null()) {
                splices.replace(span, next.to_string());
                next = next.saturating_add(1);
            }
            let stand_in = Some(response.get("id")).filter(|id| id.is(STAND_IN_ID)).and_then(|id| id.span_in(last));
            if let Some((span, id)) = stand_in.zip(self.response_id.as_ref()) {
                splices.replace(span, quoted(id));
            }
        }
        splices.apply(last)
    }
}

/// The data of each event that has it on one line.
fn each_event(mut events: &[u8]) -> impl Iterator<Item = Json<'_>> {
    let data = std::iter::from_fn(move || {
        let (event, length) = SseEvent::first(events)?;
        events = &events[length..];
        Some(event.data)
    });
    data.filter_map(|data| match data {
        Cow::Borrowed(data) => Json::parse(data).ok(),
        Cow::Owned(_) => None,
    })
}
