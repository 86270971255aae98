//! Writing a chat completion from the neutral form, whole or chunk by chunk.

use crate::dialect::json::JsonWriter;
use crate::dialect::translate::openai;
use crate::dialect::translate::reply::{AnswerWriter, Ending, Finish, Head, Item, ItemKind, ToolCall};
use crate::dialect::translate::seal::{Seal, to_envelope};
use crate::types::Usage;

#[derive(Default)]
pub struct Writer {
    /// The members that start every chunk, as an object.
    envelope: JsonWriter,
    wants_usage: bool,
    /// How many calls and seals have been sent. Each is numbered among its own kind.
    calls: u64,
    seals: u64,
}

impl AnswerWriter for Writer {
    fn whole(&mut self, head: &Head, items: &[Item], ending: &Ending, out: &mut JsonWriter) {
        let texts = |is_wanted: fn(&ItemKind) -> bool| {
            items.iter().filter(move |item| is_wanted(&item.kind) && !item.text.is_empty()).map(|item| &item.text)
        };
        let (text, reasoning) = (texts(|it| *it == ItemKind::Text), texts(|it| matches!(it, ItemKind::Reasoning(_))));
        begin_envelope("chat.completion", head, out).key("choices").begin_list().begin_object().put_count("index", 0);
        out.key("message").begin_object().put_word("role", "assistant").key("content");
        if ending.has_calls && text.clone().next().is_none() {
            out.raw("null")
        } else {
            out.string(text)
        };
        if reasoning.clone().next().is_some() {
            out.key("reasoning_content").string(reasoning);
        }
        out.put_list("reasoning_details", items.iter().filter_map(Item::seal), |seal, out| self.write_seal(seal, out));
        let calls = items.iter().filter_map(|item| Some((item.call()?, &item.text)));
        out.put_list("tool_calls", calls, |(call, text), out| {
            _ = put_call(call, text, out.begin_object()).end_object()
        });
        out.end_object().put_word("finish_reason", finish_reason(ending)).end_object().end_list();
        ending.usage.iter().for_each(|usage| put_usage(usage, out));
        out.end_object();
    }

    fn start(&mut self, head: &Head, out: &mut JsonWriter) {
        self.wants_usage = head.wants_stream_usage;
        begin_envelope("chat.completion.chunk", head, &mut self.envelope).end_object();
        end_chunk(self.begin_chunk(out).put_word("role", "assistant").put_word("content", ""));
    }

    fn begin(&mut self, item: &Item, out: &mut JsonWriter) {
        if let Some(call) = item.call() {
            end_chunk(put_call(call, b"", self.begin_call_piece(out)).end_object().end_list());
        }
    }

    fn delta(&mut self, item: &Item, piece: &[u8], out: &mut JsonWriter) {
        end_chunk(match &item.kind {
            ItemKind::Text => self.begin_chunk(out).key("content").string([piece]),
            ItemKind::Reasoning(_) => self.begin_chunk(out).key("reasoning_content").string([piece]),
            ItemKind::Call(call) => {
                let (kind, field) = call_fields(call);
                self.begin_call_piece(out).key(kind).begin_object().key(field).string([piece]);
                out.end_object().end_object().end_list()
            }
        });
    }

    fn end(&mut self, item: &Item, _is_cut: bool, out: &mut JsonWriter) {
        self.calls += u64::from(item.call().is_some());
        if let Some(seal) = item.seal() {
            self.write_seal(seal, self.begin_chunk(out).key("reasoning_details").begin_list());
            end_chunk(out.end_list());
        }
    }

    fn finish(&mut self, ending: &Ending, out: &mut JsonWriter) {
        self.begin_chunk(out).end_object().put_word("finish_reason", finish_reason(ending));
        out.end_object().end_list().end_object().end_event();
        if let Some(usage) = ending.usage.as_ref().filter(|_| self.wants_usage) {
            put_usage(usage, out.begin_event(None).reopen(self.envelope.bytes()).key("choices").raw("[]"));
            out.end_object().end_event();
        }
        out.begin_event(None).raw("[DONE]").end_event();
    }
}

impl Writer {
    /// Begins a chunk, up to the inside of its delta.
    fn begin_chunk<'w>(&self, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        out.begin_event(None).reopen(self.envelope.bytes()).raw(r#""choices":[{"index":0,"delta":{"#)
    }

    fn begin_call_piece<'w>(&self, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        self.begin_chunk(out).key("tool_calls").begin_list().begin_object().put_count("index", self.calls)
    }

    /// Chat has no field of its own for signed reasoning. This one is OpenRouter's, which many clients send back.
    fn write_seal(&mut self, seal: &Seal, out: &mut JsonWriter) {
        out.begin_typed("reasoning.encrypted").put_word("data", &to_envelope(std::slice::from_ref(seal)));
        out.put_count("index", self.seals).end_object();
        self.seals += 1;
    }
}

fn end_chunk(out: &mut JsonWriter) {
    out.end_object().raw(r#""finish_reason":null}]}"#).end_event();
}

fn begin_envelope<'w>(object: &str, head: &Head, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    out.begin_object().key("id").text(&head.id_or_new("chatcmpl")).put_word("object", object);
    out.put_count("created", head.created).key("model").text(&head.model)
}

/// The call's type, and the name of the field that has its text.
fn call_fields(call: &ToolCall) -> (&'static str, &'static str) {
    if call.is_custom { ("custom", "input") } else { ("function", "arguments") }
}

fn put_call<'w>(call: &ToolCall, text: &[u8], out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    let (kind, field) = call_fields(call);
    out.key("id").text(&call.id).put_word("type", kind).key(kind).begin_object();
    out.key("name").text(&call.name.name).key(field).string([text]).end_object()
}

fn finish_reason(ending: &Ending) -> &'static str {
    match ending.finish {
        Finish::Length => "length",
        Finish::Filtered => "content_filter",
        _ if ending.has_calls => "tool_calls",
        _ => "stop",
    }
}

fn put_usage(usage: &Usage, out: &mut JsonWriter) {
    let names = ["prompt_tokens", "completion_tokens", "prompt_tokens_details", "completion_tokens_details"];
    openai::put_usage(names, usage, out);
}
