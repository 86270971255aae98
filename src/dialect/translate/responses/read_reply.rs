//! Reading a response into the neutral form, whole or event by event.

use std::collections::VecDeque;

use crate::dialect::json::{Json, Malformed, Text};
use crate::dialect::translate::format::PARAGRAPH;
use crate::dialect::translate::reply::{Answer, AnswerReader, CallNumber, Finish};
use crate::dialect::translate::seal::Seal;

/// How many items may be open at once in one stream.
const MAX_OPEN_ITEMS: usize = 128;

#[derive(Default)]
pub struct Reader {
    open: VecDeque<OpenItem>,
    /// Whether any event had output. If none did, the last event's is used.
    has_output: bool,
}

#[derive(Clone, Copy, Default)]
struct OpenItem {
    index: Option<u64>,
    call: Option<CallNumber>,
    has_deltas: bool,
}

impl AnswerReader for Reader {
    fn read_whole(&mut self, body: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        let [id, model, output, status, details] =
            Json::parse_members(body, ["id", "model", "output", "status", "incomplete_details"])?;
        answer.start(id, model);
        output.items().filter(|_| !self.has_output).for_each(|item| end_item(item, OpenItem::default(), answer));
        answer.finish(match details.get("reason").text().raw {
            b"content_filter" => Finish::Filtered,
            _ if status.is("incomplete") => Finish::Length,
            _ => Finish::Stop,
        });
        Ok(())
    }

    fn read_event(&mut self, data: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        let [kind, delta, index, item, response, summary_index] =
            Json::parse_members(data, ["type", "delta", "output_index", "item", "response", "summary_index"])?;
        let (index, delta) = (index.whole_number(), delta.text());
        match kind.text().raw.strip_prefix(b"response.").unwrap_or_default() {
            b"created" => answer.start(response.get("id"), response.get("model")),
            b"output_text.delta" => self.with_delta(index, |_| answer.text(delta)),
            b"refusal.delta" => self.with_delta(index, |_| answer.refusal(delta)),
            b"reasoning_summary_text.delta" | b"reasoning_text.delta" => {
                self.with_delta(index, |_| answer.reasoning(delta))
            }
            b"reasoning_summary_part.added" if summary_index.whole_number() > Some(0) => {
                answer.reasoning(Text::of_escaped(PARAGRAPH.as_bytes()))
            }
            b"function_call_arguments.delta" => {
                self.with_delta(index, |call| call.into_iter().for_each(|call| answer.arguments(call, delta)))
            }
            b"output_item.added" => {
                let [kind, id, name] = item.pick(["type", "call_id", "name"]);
                let call = kind.is("function_call").then(|| answer.call(id.text(), name.text())).flatten();
                self.open_item(OpenItem { index, call, has_deltas: false });
            }
            b"output_item.done" => {
                let open = self.place_of(index).and_then(|place| self.open.remove(place));
                self.has_output = true;
                end_item(item, open.unwrap_or_default(), answer);
            }
            b"completed" | b"incomplete" => self.read_whole(response.raw(), answer)?,
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    /// Some servers don't number their items. An event is then for the last one.
    fn place_of(&self, index: Option<u64>) -> Option<usize> {
        self.open.iter().rposition(|item| item.index == index || item.index.and(index).is_none())
    }

    fn open_item(&mut self, item: OpenItem) -> usize {
        if self.open.len() == MAX_OPEN_ITEMS {
            self.open.pop_front();
        }
        self.has_output |= item.call.is_some();
        self.open.push_back(item);
        self.open.len() - 1
    }

    fn with_delta(&mut self, index: Option<u64>, add: impl FnOnce(Option<CallNumber>)) {
        let place = self.place_of(index).unwrap_or_else(|| self.open_item(OpenItem { index, ..OpenItem::default() }));
        (self.open[place].has_deltas, self.has_output) = (true, true);
        add(self.open[place].call);
    }
}

/// Reads a whole item, less what its deltas have given.
fn end_item(item: Json, OpenItem { call, has_deltas, .. }: OpenItem, answer: &mut Answer) {
    let [kind, id, call_id, name, arguments, content, summary, sealed] =
        item.pick(["type", "id", "call_id", "name", "arguments", "content", "summary", "encrypted_content"]);
    let parts = summary.each(["text", "refusal"]).chain(content.each(["text", "refusal"])).filter(|_| !has_deltas);
    match (kind.text().raw, call) {
        (b"message", _) => parts.for_each(|[text, refusal]| {
            answer.text(text.text());
            answer.refusal(refusal.text());
        }),
        (b"reasoning", _) => {
            parts.for_each(|[text, _]| answer.reasoning(text.text()));
            if sealed.has_text() {
                answer.seal(Seal::Encrypted {
                    id: id.text().decode().into(),
                    content: sealed.text().decode().into(),
                    stamp: 0,
                });
            }
        }
        (b"function_call", Some(call)) => {
            answer.arguments(call, if has_deltas { Json::NULL } else { arguments }.escaped().text());
            answer.end_call(call);
        }
        (b"function_call", None) => answer.whole_call(call_id, name, arguments),
        _ => {}
    }
}
