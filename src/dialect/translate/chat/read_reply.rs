//! Reading a chat completion into the neutral form, whole or chunk by chunk.

use std::collections::VecDeque;

use crate::dialect::json::{Escaped, Json, Malformed};
use crate::dialect::request::short_name;
use crate::dialect::translate::reply::{Answer, AnswerReader, CallNumber, Finish};
use crate::dialect::translate::seal::Seal;
use crate::types::Name;

/// How many tool calls may be interleaved in one stream.
const MAX_REMEMBERED_CALLS: usize = 128;

#[derive(Default)]
pub struct Reader {
    calls: VecDeque<StreamedCall>,
}

struct StreamedCall {
    index: Option<u64>,
    id: Option<Name>,
    /// `None` until its name has come.
    number: Option<CallNumber>,
}

impl AnswerReader for Reader {
    fn read_whole(&mut self, body: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        self.read_event(body, answer)
    }

    /// A chunk has the shape of a whole completion, with `delta` in place of `message`.
    fn read_event(&mut self, data: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        let [id, model, choices] = Json::parse_members(data, ["id", "model", "choices"])?;
        let Some([message, delta, finish_reason]) = choices.each(["message", "delta", "finish_reason"]).next() else {
            return Ok(());
        };
        answer.start(id, model);
        let [content, refusal, calls, reasoning, reasoning_content] =
            delta.or(message).pick(["content", "refusal", "tool_calls", "reasoning", "reasoning_content"]);
        answer.reasoning(if reasoning_content.has_text() { reasoning_content } else { reasoning }.text());
        answer.text(content.text());
        // Mistral's reasoning models send a list of parts.
        for [text, thinking] in content.each(["text", "thinking"]) {
            thinking.each(["text"]).for_each(|[text]| answer.reasoning(text.text()));
            answer.text(text.text());
        }
        answer.refusal(refusal.text());
        for [index, id, function, extra] in calls.each(["index", "id", "function", "extra_content"]) {
            let signature = extra.get("google").get("thought_signature");
            if signature.has_text() {
                answer.seal(Seal::Thought(signature.text().decode().into()));
            }
            let [name, arguments] = function.pick(["name", "arguments"]);
            match delta.is_null() {
                true => answer.whole_call(id, name, arguments),
                false => self.read_piece(index, id, name, arguments, answer),
            }
        }
        answer.finish(match finish_reason.text().raw {
            b"length" | b"max_tokens" | b"model_length" => Finish::Length,
            b"content_filter" => Finish::Filtered,
            _ => Finish::Stop,
        });
        Ok(())
    }
}

impl Reader {
    /// Reads a piece of a tool call. Some servers number every call 0, and others repeat the id and the name on every
    /// piece. So a piece with a name is a new call if its id differs, or if the last one's arguments are whole.
    fn read_piece(&mut self, index: Json, id: Json, name: Json, arguments: Json, answer: &mut Answer) {
        let (index, id, arguments) = (index.whole_number(), short_name(id.text()), arguments.escaped());
        let starts_anew = |call: &StreamedCall| {
            let follows_whole = |number| answer.has_whole_arguments(number) && !arguments.text().is_blank();
            name.has_text() && call.number.is_some_and(|number| id.is_some() && call.id != id || follows_whole(number))
        };
        let is_same = |call: &StreamedCall| call.index == index && (id.is_none() || call.id == id);
        let known =
            self.calls.iter().rposition(is_same).or_else(|| self.calls.iter().rposition(|it| it.index == index));
        let place = known.filter(|&place| !starts_anew(&self.calls[place])).unwrap_or_else(|| {
            if self.calls.len() == MAX_REMEMBERED_CALLS {
                self.calls.pop_front();
            }
            self.calls.push_back(StreamedCall { index, id, number: None });
            self.calls.len() - 1
        });
        let call = &mut self.calls[place];
        if call.number.is_none() && name.has_text() {
            call.number = answer.call(Escaped::encode(call.id.as_deref().unwrap_or_default()).text(), name.text());
        }
        call.number.into_iter().for_each(|number| answer.arguments(number, arguments.text()));
    }
}
