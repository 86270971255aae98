//! Reading a message into the neutral form, whole or event by event.

use crate::dialect::json::{Json, Malformed, unescape};
use crate::dialect::translate::reply::{Answer, AnswerReader, CallNumber, Finish};
use crate::dialect::translate::seal::Seal;

/// The most bytes kept of one thinking block, for its seal. It is several times what the largest cap allows. A longer
/// block is relayed with no seal.
const MAX_THINKING_BYTES: usize = 4 << 20;

#[derive(Default)]
pub struct Reader {
    /// The call that the open block makes.
    call: Option<CallNumber>,
    /// The text and the signature of the open block, escaped, if it is thinking.
    thinking: [Vec<u8>; 2],
}

impl AnswerReader for Reader {
    fn read_whole(&mut self, body: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        let [id, model, content, stop_reason] = Json::parse_members(body, ["id", "model", "content", "stop_reason"])?;
        answer.start(id, model);
        // Anthropic says to discard such an answer, and to run none of its tools.
        for block in content.items().filter(|_| !stop_reason.is("schema_enforcement_failed")) {
            self.read_block(block, answer);
            self.end_block(answer);
        }
        read_stop_reason(stop_reason, answer);
        Ok(())
    }

    fn read_event(&mut self, data: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        let [kind, delta, block, message] = Json::parse_members(data, ["type", "delta", "content_block", "message"])?;
        match kind.text().raw {
            // A whole message may be in this event, with only `message_stop` to follow.
            b"message_start" => self.read_whole(message.raw(), answer)?,
            b"content_block_start" => {
                self.end_block(answer);
                self.read_block(block, answer);
            }
            b"content_block_delta" => self.read_block(delta, answer),
            b"content_block_stop" => self.end_block(answer),
            b"message_delta" => read_stop_reason(delta.get("stop_reason"), answer),
            _ => {}
        }
        Ok(())
    }
}

impl Reader {
    /// Reads a block, its start, or one delta of it.
    fn read_block(&mut self, block: Json, answer: &mut Answer) {
        let [kind, text, thinking, signature, partial_json] =
            block.pick(["type", "text", "thinking", "signature", "partial_json"]);
        // Some servers give a delta no type.
        if matches!(kind.text().raw, b"text" | b"text_delta" | b"") {
            answer.text(text.text());
        }
        answer.reasoning(thinking.text());
        for (kept, piece) in self.thinking.iter_mut().zip([thinking, signature]) {
            if kept.len() <= MAX_THINKING_BYTES {
                kept.extend_from_slice(piece.text().raw);
            }
        }
        self.call.into_iter().for_each(|call| answer.arguments(call, partial_json.text()));
        match kind.text().raw {
            b"redacted_thinking" => {
                answer.seal(Seal::Redacted { data: block.get("data").text().decode().into(), stamp: 0 })
            }
            b"tool_use" => {
                let [id, name, input] = block.pick(["id", "name", "input"]);
                self.call = answer.call(id.text(), name.text());
                // The input is `{}` if deltas follow. Otherwise it is here whole.
                if let Some(call) = self.call.filter(|_| input.raw().contains(&b':')) {
                    answer.arguments(call, input.escaped().text());
                }
            }
            _ => {}
        }
    }

    fn end_block(&mut self, answer: &mut Answer) {
        self.call.take().into_iter().for_each(|call| answer.end_call(call));
        let [text, signature] = std::mem::take(&mut self.thinking);
        if !signature.is_empty() && text.len().max(signature.len()) <= MAX_THINKING_BYTES {
            answer.seal(Seal::Thinking {
                text: unescape(&text).into(),
                signature: unescape(&signature).into(),
                stamp: 0,
            });
        }
    }
}

fn read_stop_reason(stop_reason: Json, answer: &mut Answer) {
    answer.finish(match stop_reason.text().raw {
        b"max_tokens" | b"model_context_window_exceeded" => Finish::Length,
        b"refusal" | b"schema_enforcement_failed" => Finish::Filtered,
        _ => Finish::Stop,
    });
}
