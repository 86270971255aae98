//! Writing a response from the neutral form, whole or event by event.

use super::write_request::MAX_CALL_ID_BYTES;
use crate::dialect::json::JsonWriter;
use crate::dialect::translate::openai::put_usage;
use crate::dialect::translate::reply::{AnswerWriter, Ending, Finish, Head, Item, ItemKind};
use crate::dialect::translate::seal::to_envelope;
use crate::types::Name;

/// The last event repeats the whole output, so that has to be kept. Past this many bytes, which is several times what the
/// largest cap allows, the last event has no output and clients use the items that they were sent.
const MAX_OUTPUT_BYTES: usize = 4 << 20;
const USAGE_FIELDS: [&str; 4] = ["input_tokens", "output_tokens", "input_tokens_details", "output_tokens_details"];

#[derive(Default)]
pub struct Writer {
    head: Head,
    events: u64,
    /// The id of the open item, and whether any of its text has been sent.
    item_id: Name,
    has_text: bool,
    /// The items that have ended, with commas between them. `None` once they are too large.
    output: Option<JsonWriter>,
}

/// The names that differ between the kinds of item.
struct Names {
    id_prefix: &'static str,
    delta_event: &'static str,
    done_event: &'static str,
    /// The field that has the whole text in `done_event`.
    field: &'static str,
    /// For an item whose text is in a part: the events that add and end the part, and the field that numbers it.
    part: Option<[&'static str; 3]>,
}

fn names_of(item: &Item) -> Names {
    let (id_prefix, delta_event, done_event, field, part) = match &item.kind {
        ItemKind::Text => {
            let part = ["response.content_part.added", "response.content_part.done", "content_index"];
            ("msg", "response.output_text.delta", "response.output_text.done", "text", Some(part))
        }
        ItemKind::Reasoning(_) => {
            let part =
                ["response.reasoning_summary_part.added", "response.reasoning_summary_part.done", "summary_index"];
            ("rs", "response.reasoning_summary_text.delta", "response.reasoning_summary_text.done", "text", Some(part))
        }
        ItemKind::Call(call) if call.is_custom => {
            ("ctc", "response.custom_tool_call_input.delta", "response.custom_tool_call_input.done", "input", None)
        }
        ItemKind::Call(_) => {
            let (delta, done) = ("response.function_call_arguments.delta", "response.function_call_arguments.done");
            ("fc", delta, done, "arguments", None)
        }
    };
    Names { id_prefix, delta_event, done_event, field, part }
}

impl AnswerWriter for Writer {
    fn whole(&mut self, head: &Head, items: &[Item], ending: &Ending, out: &mut JsonWriter) {
        begin_response(head, Some(ending), out);
        for item in items {
            let is_cut = ending.finish == Finish::Length && item.index + 1 == items.len() as u64;
            write_item(head, item, Some(is_cut), out);
        }
        out.end_list().end_object();
    }

    fn takes_id(&self, id: &str) -> bool {
        id.len() <= MAX_CALL_ID_BYTES
    }

    fn keeps(&self, _: &ItemKind) -> bool {
        true
    }

    fn start(&mut self, head: &Head, out: &mut JsonWriter) {
        (self.head, self.output) = (head.clone(), Some(JsonWriter::default()));
        for kind in ["response.created", "response.in_progress"] {
            end_event(begin_response(head, None, self.begin_event(kind, out).key("response")).end_list().end_object());
        }
    }

    fn begin(&mut self, item: &Item, out: &mut JsonWriter) {
        (self.item_id, self.has_text) = (self.head.new_id(names_of(item).id_prefix, item.index), false);
        self.begin_event("response.output_item.added", out).put_count("output_index", item.index);
        write_item(&self.head, item, None, out.key("item"));
        end_event(out);
    }

    fn delta(&mut self, item: &Item, piece: &[u8], out: &mut JsonWriter) {
        let names = names_of(item);
        if let Some([added, ..]) = names.part.filter(|_| !std::mem::replace(&mut self.has_text, true)) {
            end_event(write_part(item, b"", self.begin_item_event(added, item, out).key("part")));
        }
        self.write_text_event(names.delta_event, item, "delta", piece, out);
    }

    fn end(&mut self, item: &Item, is_cut: bool, out: &mut JsonWriter) {
        let names = names_of(item);
        if self.has_text || names.part.is_none() {
            self.write_text_event(names.done_event, item, names.field, &item.text, out);
        }
        if let Some([_, done, _]) = names.part.filter(|_| self.has_text) {
            end_event(write_part(item, &item.text, self.begin_item_event(done, item, out).key("part")));
        }
        self.begin_event("response.output_item.done", out).put_count("output_index", item.index).key("item");
        let start = out.bytes().len();
        write_item(&self.head, item, Some(is_cut), out);
        let written = &out.bytes()[start..];
        self.output.take_if(|output| output.bytes().len() + written.len() > MAX_OUTPUT_BYTES);
        self.output.iter_mut().for_each(|output| _ = output.raw(written));
        end_event(out);
    }

    fn finish(&mut self, ending: &Ending, out: &mut JsonWriter) {
        let kind = if incomplete_reason(ending).is_some() { "response.incomplete" } else { "response.completed" };
        self.begin_event(kind, out).key("response");
        begin_response(&self.head, Some(ending), out).raw(self.output.take().unwrap_or_default().bytes());
        end_event(out.end_list().end_object());
    }
}

impl Writer {
    fn begin_event<'w>(&mut self, kind: &str, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        self.events += 1;
        out.begin_event(Some(kind)).begin_typed(kind).put_count("sequence_number", self.events - 1)
    }

    fn begin_item_event<'w>(&mut self, kind: &str, item: &Item, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        self.begin_event(kind, out).put_word("item_id", &self.item_id).put_count("output_index", item.index);
        match names_of(item).part {
            Some([.., index]) => out.put_count(index, 0),
            None => out,
        }
    }

    fn write_text_event(&mut self, kind: &str, item: &Item, field: &str, text: &[u8], out: &mut JsonWriter) {
        self.begin_item_event(kind, item, out).key(field).string([text]);
        end_event(match &item.kind {
            ItemKind::Text => out.key("logprobs").raw("[]"),
            ItemKind::Call(call) if field == "arguments" => out.key("name").text(&call.name.name),
            _ => out,
        });
    }
}

fn end_event(out: &mut JsonWriter) {
    out.end_object().end_event();
}

fn incomplete_reason(ending: &Ending) -> Option<&'static str> {
    match ending.finish {
        Finish::Length => Some("max_output_tokens"),
        Finish::Filtered => Some("content_filter"),
        _ => None,
    }
}

/// Begins a response, up to the inside of its list of output. With no ending it is in progress.
fn begin_response<'w>(head: &Head, ending: Option<&Ending>, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    out.begin_object().put_word("id", &head.new_id("resp", 0)).put_word("object", "response");
    out.put_count("created_at", head.created).key("model").text(&head.model);
    // The SDKs' types require these. The request's own values aren't kept to be repeated.
    out.raw(r#""error":null,"store":false,"parallel_tool_calls":true,"tool_choice":"auto","tools":[]"#);
    match ending.and_then(incomplete_reason) {
        Some(reason) => {
            out.put_word("status", "incomplete").key("incomplete_details").begin_object();
            out.put_word("reason", reason).end_object()
        }
        None => {
            out.put_word("status", if ending.is_some() { "completed" } else { "in_progress" });
            out.key("incomplete_details").raw("null")
        }
    };
    match ending {
        Some(ending) => put_usage(USAGE_FIELDS, &ending.usage.clone().unwrap_or_default(), out),
        None => _ = out.key("usage").raw("null"),
    }
    out.key("output").begin_list()
}

/// `is_cut` is `None` for an item that has only begun, which is written with no text.
fn write_item(head: &Head, item: &Item, is_cut: Option<bool>, out: &mut JsonWriter) {
    let (names, text) = (names_of(item), if is_cut.is_some() { &item.text[..] } else { b"" });
    let status = is_cut.map_or("in_progress", |is_cut| if is_cut { "incomplete" } else { "completed" });
    let put_parts = |name, out: &mut JsonWriter| {
        out.key(name).begin_list();
        if text.is_empty() { out } else { write_part(item, text, out) }.end_list();
    };
    out.begin_object().put_word("id", &head.new_id(names.id_prefix, item.index));
    match &item.kind {
        ItemKind::Text => put_parts(
            "content",
            out.put_word("type", "message").put_word("role", "assistant").put_word("status", status),
        ),
        ItemKind::Reasoning(_) => {
            put_parts("summary", out.put_word("type", "reasoning"));
            if is_cut.is_some() {
                out.put_word("encrypted_content", &to_envelope(&item.seal_or_unsigned()));
            }
        }
        ItemKind::Call(call) => {
            out.put_word("type", if call.is_custom { "custom_tool_call" } else { "function_call" });
            out.put_word("status", status).key("call_id").text(&call.id).key("name").text(&call.name.name);
            if !call.name.namespace.is_empty() {
                out.key("namespace").text(&call.name.namespace);
            }
            out.key(names.field).string([text]);
        }
    }
    out.end_object();
}

fn write_part<'w>(item: &Item, text: &[u8], out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    match item.kind {
        ItemKind::Text => out.begin_typed("output_text").raw(r#""annotations":[],"logprobs":[]"#),
        _ => out.begin_typed("summary_text"),
    };
    out.key("text").string([text]).end_object()
}
