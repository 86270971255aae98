//! Reading a message, whole or as events.

use super::{Counts, Messages};
use crate::dialect::json::{Json, Malformed, Text};
use crate::dialect::reply::{Answer, Event, Fate, Progress, ReplyDialect};
use crate::dialect::{ErrorBody, Unreadable};

/// A refusal before any output is free in these categories, and in none. The source is Anthropic's page on its pricing.
const FREE_REFUSALS: [&str; 3] = ["cyber", "cryptanalysis", "general_harms"];
/// The most tokens that a message with nothing in it is taken to count as output.
const EMPTY_MESSAGE_TOKENS: u64 = 8;

impl ReplyDialect for Messages {
    fn read_reply(&self, body: &[u8], progress: &mut Progress) -> Result<(), Unreadable> {
        let message = Json::parse(body)?;
        let [content, usage, error] = message.pick(["content", "usage", "error"]);
        progress.note_message_id(message);
        progress.note_error(Some(error.raw()).filter(|_| !error.is_null()));
        content.items().for_each(|block| read_block(block, progress));
        finish(message, usage, progress);
        if content.or(usage).is_null() { Err(Unreadable::NoAnswer) } else { Ok(()) }
    }

    fn read_event(&self, event: &Event, progress: &mut Progress) -> Result<Fate, Malformed> {
        if event.is_done() {
            progress.end(false);
            return Ok(Fate::Keep);
        }
        let data = Json::parse(&event.data)?;
        let [kind, delta] = data.pick(["type", "delta"]);
        Ok(match if kind.is_null() { event.name } else { kind.text().raw } {
            b"message_start" => {
                let message = data.get("message");
                progress.note_message_id(message);
                let [content, stop_reason, usage] = message.pick(["content", "stop_reason", "usage"]);
                content.items().for_each(|block| read_block(block, progress));
                if stop_reason.is_null() {
                    add_counts(usage, progress);
                    return Ok(Fate::Relay);
                }
                // The whole message is here when the model didn't run, so nothing in it belies a usage of zeros.
                progress.has_words = false;
                if finish(message, usage, progress) { Fate::Keep } else { Fate::Relay }
            }
            b"content_block_start" => {
                progress.has_output = true;
                read_block(data.get("content_block"), progress);
                Fate::Release
            }
            b"content_block_delta" => {
                read_block(delta, progress);
                Fate::Release
            }
            // Clients run a tool on this, and it comes before the event that says the cap cut it.
            b"content_block_stop" if progress.reader.guards_structure() => Fate::Defer,
            b"message_delta" => match finish(delta, data.get("usage"), progress) {
                true => Fate::Keep,
                // A notice may have to go before it.
                false if progress.has_hit_our_cap() => Fate::Defer,
                false => Fate::Relay,
            },
            b"message_stop" => {
                progress.end(true);
                Fate::Keep
            }
            b"error" | b"" if kind.is("error") || !data.get("error").is_null() => {
                progress.note_error(Some(&event.data));
                Fate::Keep
            }
            _ => Fate::Relay,
        })
    }

    fn error_body(&self, error: &ErrorBody) -> String {
        let kind = match error.status {
            413 => "request_too_large",
            504 => "timeout_error",
            500.. => "api_error",
            _ => error.usual_type(),
        };
        format!(r#"{{"type":"error","error":{}}}"#, error.details_of_type(kind))
    }

    fn error_event(&self, error: &ErrorBody) -> String {
        format!("event: error\ndata: {}\n\n", self.error_body(error))
    }
}

/// Reads a block, or a piece of one.
fn read_block(block: Json, progress: &mut Progress) {
    let [kind, text, thinking, partial_json, name, input] =
        block.pick(["type", "text", "thinking", "partial_json", "name", "input"]);
    let mut added = Answer { has_tool_call: kind.is("tool_use"), ..Answer::default() };
    progress.note_text(text.text(), &mut added);
    progress.note_words(thinking.text());
    progress.note_output(partial_json.or(name).text());
    progress.has_other_block |= !kind.is("text") && !kind.is("text_delta");
    if !input.is_null() {
        progress.note_output(Text { raw: input.raw(), has_escapes: true });
    }
    progress.add_to_answer(0, added);
}

/// Gives the count of output that `usage` itself has.
fn add_counts(usage: Json, progress: &mut Progress) -> Option<u64> {
    let counts = Counts::read(usage.raw())?;
    let output_tokens = counts.output_tokens();
    progress.opening_counts = Some(Box::new(match progress.opening_counts.take() {
        Some(earlier) => counts.after(*earlier),
        None => counts,
    }));
    output_tokens
}

/// `ending` is a message or its last delta. Says whether the answer ends here, cut short.
fn finish(ending: Json, usage: Json, progress: &mut Progress) -> bool {
    let [stop_reason, details] = ending.pick(["stop_reason", "stop_details"]);
    let category = details.get("category");
    let is_free = stop_reason.is("refusal")
        && !details.is_null()
        && (category.is_null() || FREE_REFUSALS.iter().any(|free| category.is(free)))
        && !(progress.has_words || progress.has_other_block);
    let output_tokens = add_counts(usage, progress);
    if (output_tokens.is_some() || is_free)
        && let Some(mut usage) = progress.opening_counts.as_ref().and_then(|counts| counts.usage())
    {
        usage.is_waived = is_free && usage.output_tokens <= EMPTY_MESSAGE_TOKENS;
        // An output of zero leaves only the opening's count, which is no total.
        let is_stale = output_tokens == Some(0) && progress.usage.is_none() && progress.has_output && !is_free;
        if is_stale && usage.output_tokens <= EMPTY_MESSAGE_TOKENS {
            (usage.output_tokens, usage.reasoning_tokens) = (0, 0);
        }
        progress.set_usage(usage, output_tokens > Some(0));
        if stop_reason.is_null() {
            progress.note_usage_may_grow();
        }
    }
    !stop_reason.is_null() && progress.finish_answer(0, stop_reason.is("max_tokens"))
}
