//! Reading a chat completion into the neutral form, whole or chunk by chunk.

use std::collections::VecDeque;

use crate::dialect::json::{Escaped, Json, Malformed, Text};
use crate::dialect::request::short_name;
use crate::dialect::translate::reply::{Answer, AnswerReader, CallNumber, Finish};
use crate::dialect::translate::seal::Seal;
use crate::types::Name;

/// How many tool calls may be interleaved in one stream.
const MAX_REMEMBERED_CALLS: usize = 128;
/// How many bytes of a call's arguments are kept until its name comes.
const MAX_EARLY_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Reader {
    calls: VecDeque<StreamedCall>,
}

#[derive(Default)]
struct StreamedCall {
    index: Option<u64>,
    id: Option<Name>,
    name: Option<Name>,
    /// `None` until it has begun.
    number: Option<CallNumber>,
    /// Arguments that came before its name, escaped.
    early: Vec<u8>,
    has_arguments: bool,
    /// Its arguments started as an object does.
    is_object: bool,
    /// Its server gives every piece a new id.
    has_many_ids: bool,
    /// Its first piece was `{}`, which some servers send before the real arguments.
    may_be_empty: bool,
}

/// One piece of a tool call in a stream.
struct Piece<'a> {
    index: Option<u64>,
    id: Option<Name>,
    name: Option<Name>,
    arguments: Text<'a>,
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
            if delta.is_null() {
                answer.whole_call(id, name, arguments);
            } else {
                let (id, name, arguments) = (short_name(id.text()), short_name(name.text()), arguments.escaped());
                self.read_piece(Piece { index: index.whole_number(), id, name, arguments: arguments.text() }, answer);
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
    fn read_piece(&mut self, piece: Piece, answer: &mut Answer) {
        let has_its_id = |call: &StreamedCall| call.index == piece.index && call.id == piece.id && piece.id.is_some();
        let known = self.calls.iter().rposition(has_its_id);
        let known = known.or_else(|| self.calls.iter().rposition(|call| call.index == piece.index));
        let is_new = known.is_none_or(|place| self.calls[place].is_followed_by(&piece, answer));
        // The same name again with nothing more may start a second call, or only close the first. So that call begins
        // when its arguments do.
        let is_in_doubt = is_new && known.is_some_and(|place| self.calls[place].is_named_as(&piece));
        if is_new {
            if self.calls.len() == MAX_REMEMBERED_CALLS {
                self.calls.pop_front();
            }
            self.calls.push_back(StreamedCall { index: piece.index, id: piece.id.clone(), ..StreamedCall::default() });
        }
        let place = known.filter(|_| !is_new).unwrap_or(self.calls.len() - 1);
        let call = &mut self.calls[place];
        call.has_many_ids |= piece.id.is_some() && piece.id != call.id;
        call.name = call.name.take().or(piece.name);
        if !is_in_doubt || !piece.arguments.is_blank() {
            call.add(piece.arguments, answer);
        }
    }
}

impl StreamedCall {
    /// Whether a piece with this call's index starts another call. Some servers number every call 0. Others repeat the
    /// name on every piece, with the same id, none, or a new one each time.
    fn is_followed_by(&self, piece: &Piece, answer: &Answer) -> bool {
        let (Some(number), Some(_)) = (self.number, &piece.name) else { return false };
        let has_new_id = piece.id.is_some() && piece.id != self.id;
        match self.has_arguments {
            // The rest of a name, which has been sent on already.
            false if self.id.is_some() && piece.id.is_none() && !self.may_be_empty => false,
            _ if piece.name != self.name => true,
            true if has_new_id && (!self.is_object || starts_an_object(piece.arguments)) => true,
            true => answer.has_whole_arguments(number),
            false => has_new_id || self.may_be_empty && piece.arguments.raw == b"{}",
        }
    }

    fn is_named_as(&self, piece: &Piece) -> bool {
        self.name == piece.name && (piece.id.is_none() || piece.id == self.id || self.has_many_ids)
    }

    fn add(&mut self, arguments: Text, answer: &mut Answer) {
        let Some(name) = &self.name else {
            self.early.extend_from_slice(arguments.raw);
            if self.early.len() > MAX_EARLY_BYTES {
                // This is not JSON, so no tool runs on what is left.
                self.early = b"(too long) ".to_vec();
            }
            return;
        };
        if self.number.is_none() {
            let [id, name] = [self.id.as_deref().unwrap_or_default(), name].map(Escaped::encode);
            self.number = answer.call(id.text(), name.text());
        }
        for piece in [Text::of_escaped(&std::mem::take(&mut self.early)), arguments] {
            match self.number {
                _ if !self.has_arguments && piece.raw == b"{}" => self.may_be_empty = true,
                Some(number) if self.has_arguments || !piece.is_blank() => {
                    self.is_object |= !std::mem::replace(&mut self.has_arguments, true) && starts_an_object(piece);
                    answer.arguments(number, piece);
                }
                _ => {}
            }
        }
    }
}

fn starts_an_object(arguments: Text) -> bool {
    arguments.decode().trim_start().starts_with('{')
}
