//! Writing a message from the neutral form, whole or event by event.

use crate::dialect::json::{Escaped, JsonWriter, Text, unescape};
use crate::dialect::translate::reply::{AnswerWriter, Ending, Finish, Head, Item, ItemKind, write_arguments};
use crate::dialect::translate::seal::to_envelope;
use crate::types::Usage;

/// How many bytes are kept of arguments that are not an object.
const MAX_HELD_BYTES: usize = 64 * 1024;

#[derive(Default)]
pub struct Writer {
    /// Whether the open call's arguments have started as an object does.
    is_object: bool,
    /// Its arguments so far if they haven't, escaped. Anthropic's SDKs fail on those, so they are sent wrapped.
    held: Vec<u8>,
}

impl AnswerWriter for Writer {
    fn whole(&mut self, head: &Head, items: &[Item], ending: &Ending, out: &mut JsonWriter) {
        begin_message(head, out).begin_list();
        items.iter().for_each(|item| write_block(item, &item.text, true, out));
        put_usage(ending.usage.as_ref(), put_stop(ending, out.end_list())).end_object();
    }

    /// The other formats report usage last, so the message starts with zeros.
    fn start(&mut self, head: &Head, out: &mut JsonWriter) {
        begin_message(head, begin_event("message_start", out).key("message")).raw("[]");
        end_event(put_usage(None, out.raw(r#""stop_reason":null,"stop_sequence":null"#)).end_object());
    }

    fn begin(&mut self, item: &Item, out: &mut JsonWriter) {
        write_block(item, b"", false, begin_block_event("content_block_start", item, out).key("content_block"));
        end_event(out);
    }

    fn delta(&mut self, item: &Item, piece: &[u8], out: &mut JsonWriter) {
        if item.call().is_some() && !self.is_object {
            self.is_object = Text::of_escaped(&self.held).is_blank() && unescape(piece).trim_start().starts_with('{');
            if !self.is_object {
                return self.held.extend(piece.iter().take(MAX_HELD_BYTES - self.held.len()));
            }
        }
        let (kind, field) = match item.kind {
            ItemKind::Text => ("text_delta", "text"),
            ItemKind::Reasoning(_) => ("thinking_delta", "thinking"),
            ItemKind::Call(_) => ("input_json_delta", "partial_json"),
        };
        write_delta(item, kind, field, piece, out);
    }

    fn end(&mut self, item: &Item, _is_cut: bool, out: &mut JsonWriter) {
        let Self { is_object, held } = std::mem::take(self);
        if !is_object && !held.is_empty() {
            let mut wrapped = JsonWriter::default();
            write_arguments(&held, &mut wrapped);
            write_delta(item, "input_json_delta", "partial_json", Escaped::encode(&String::from(wrapped)).raw(), out);
        }
        if matches!(item.kind, ItemKind::Reasoning(_)) {
            write_delta(item, "signature_delta", "signature", to_envelope(&item.seal_or_unsigned()).as_bytes(), out);
        }
        end_event(begin_block_event("content_block_stop", item, out));
    }

    fn finish(&mut self, ending: &Ending, out: &mut JsonWriter) {
        put_stop(ending, begin_event("message_delta", out).key("delta").begin_object()).end_object();
        end_event(put_usage(ending.usage.as_ref(), out));
        end_event(begin_event("message_stop", out));
    }
}

fn begin_event<'w>(kind: &str, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    out.begin_event(Some(kind)).begin_typed(kind)
}

fn begin_block_event<'w>(kind: &str, item: &Item, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    begin_event(kind, out).put_count("index", item.index)
}

fn end_event(out: &mut JsonWriter) {
    out.end_object().end_event();
}

fn write_delta(item: &Item, kind: &str, field: &str, piece: &[u8], out: &mut JsonWriter) {
    begin_block_event("content_block_delta", item, out).key("delta").begin_typed(kind).key(field).string([piece]);
    end_event(out.end_object());
}

/// Begins a message, up to the key of its content.
fn begin_message<'w>(head: &Head, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    out.begin_typed("message").key("id").text(&head.id_or_new("msg")).put_word("role", "assistant");
    out.key("model").text(&head.model).key("content")
}

fn write_block(item: &Item, text: &[u8], is_whole: bool, out: &mut JsonWriter) {
    match &item.kind {
        ItemKind::Text => out.begin_typed("text").key("text").string([text]),
        ItemKind::Reasoning(_) => {
            let signature = if is_whole { to_envelope(&item.seal_or_unsigned()) } else { String::new() };
            out.begin_typed("thinking").key("thinking").string([text]).put_word("signature", &signature)
        }
        ItemKind::Call(call) => {
            out.begin_typed("tool_use").key("id").text(&call.id).key("name").text(&call.name.name);
            write_arguments(text, out.key("input"))
        }
    }
    .end_object();
}

fn put_stop<'w>(ending: &Ending, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    let reason = match &ending.finish {
        Finish::Length => "max_tokens",
        Finish::Filtered => "refusal",
        _ if ending.has_calls => "tool_use",
        Finish::StopSequence(stop) => {
            return out.put_word("stop_reason", "stop_sequence").key("stop_sequence").text(stop);
        }
        Finish::Stop => "end_turn",
    };
    out.put_word("stop_reason", reason).key("stop_sequence").raw("null")
}

fn put_usage<'w>(usage: Option<&Usage>, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    let Usage { input_tokens, cached_input_tokens, cache_write_tokens, output_tokens, reasoning_tokens, .. } =
        usage.cloned().unwrap_or_default();
    out.key("usage").begin_object();
    out.put_count("input_tokens", input_tokens.saturating_sub(cached_input_tokens + cache_write_tokens));
    out.put_count("cache_read_input_tokens", cached_input_tokens);
    out.put_count("cache_creation_input_tokens", cache_write_tokens).put_count("output_tokens", output_tokens);
    out.key("output_tokens_details").begin_object().put_count("thinking_tokens", reasoning_tokens);
    out.end_object().end_object()
}
