//! Reading Gemini's reply into the neutral form. Each event of a stream has the shape of a whole reply.

use crate::dialect::json::{Json, Malformed};
use crate::dialect::translate::reply::{Answer, AnswerReader, Finish};
use crate::dialect::translate::seal::Seal;

#[derive(Default)]
pub struct Reader;

impl AnswerReader for Reader {
    fn read_whole(&mut self, body: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        self.read_event(body, answer)
    }

    fn read_event(&mut self, data: &[u8], answer: &mut Answer) -> Result<(), Malformed> {
        let [id, model, candidates, feedback] =
            Json::parse_members(data, ["responseId", "modelVersion", "candidates", "promptFeedback"])?;
        if feedback.get("blockReason").has_text() {
            answer.finish(Finish::Filtered);
        }
        let Some([content, finish_reason]) = candidates.each(["content", "finishReason"]).next() else { return Ok(()) };
        answer.start(id, model);
        let parts = content.get("parts").each(["text", "thought", "functionCall", "thoughtSignature"]);
        for [text, thought, call, signature] in parts {
            if thought.is_on() {
                answer.reasoning(text.text())
            } else {
                answer.text(text.text())
            }
            if call.is_object() {
                // Google needs back only the signatures of calls.
                if signature.has_text() {
                    answer.seal(Seal::Thought(signature.text().decode().into()));
                }
                let [id, name, arguments] = call.pick(["id", "name", "args"]);
                answer.whole_call(id, name, arguments);
            }
        }
        answer.finish(match finish_reason.text().raw {
            b"MAX_TOKENS" | b"CONTINUATION" => Finish::Length,
            b"SAFETY" | b"RECITATION" | b"BLOCKLIST" | b"PROHIBITED_CONTENT" | b"SPII" | b"LANGUAGE" => {
                Finish::Filtered
            }
            _ => Finish::Stop,
        });
        Ok(())
    }
}
