//! Writing Gemini's reply from the neutral form, whole or event by event.

use crate::dialect::json::{Json, JsonWriter, unescape};
use crate::dialect::translate::reply::{AnswerWriter, Ending, Finish, Head, Item, ItemKind, write_arguments};
use crate::dialect::translate::seal::{Seal, to_envelope};
use crate::types::Usage;

/// How many pieces of reasoning are kept for the next call.
const MAX_SEALS: usize = 16;

#[derive(Default)]
pub struct Writer {
    /// The members that start every reply, as an object.
    envelope: JsonWriter,
    /// The reasoning since the last call. It rides on the next, as clients keep the signatures of calls but drop thoughts.
    seals: Vec<Seal>,
    has_call: bool,
}

impl AnswerWriter for Writer {
    fn whole(&mut self, head: &Head, items: &[Item], ending: &Ending, out: &mut JsonWriter) {
        self.start(head, out);
        self.begin_reply(out);
        for item in items {
            if item.call().is_none() && !item.text.is_empty() {
                write_text(item, &item.text, out);
            }
            self.keep_seal(item);
            if is_sendable_call(item, ending.finish == Finish::Length) {
                self.write_call(item, out);
            }
        }
        end_reply(Some(ending), out);
    }

    /// Gemini sends each call whole.
    fn keeps(&self, kind: &ItemKind) -> bool {
        matches!(kind, ItemKind::Call(_))
    }

    fn start(&mut self, head: &Head, _: &mut JsonWriter) {
        let envelope = self.envelope.begin_object().key("responseId").text(&head.id_or_new("resp"));
        envelope.key("modelVersion").text(&head.model).end_object();
    }

    fn delta(&mut self, item: &Item, piece: &[u8], out: &mut JsonWriter) {
        if item.call().is_none() {
            write_text(item, piece, self.begin_reply(out.begin_event(None)));
            end_reply(None, out).end_event();
        }
    }

    fn end(&mut self, item: &Item, is_cut: bool, out: &mut JsonWriter) {
        self.keep_seal(item);
        if is_sendable_call(item, is_cut) {
            self.begin_reply(out.begin_event(None));
            self.write_call(item, out);
            end_reply(None, out).end_event();
        }
    }

    fn finish(&mut self, ending: &Ending, out: &mut JsonWriter) {
        end_reply(Some(ending), self.begin_reply(out.begin_event(None)).raw(r#"{"text":""}"#)).end_event();
    }
}

impl Writer {
    /// Begins a reply, up to the inside of its list of parts.
    fn begin_reply<'w>(&self, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
        out.reopen(self.envelope.bytes()).raw(r#""candidates":[{"index":0,"content":{"role":"model","parts":["#)
    }

    fn keep_seal(&mut self, item: &Item) {
        self.seals.extend(item.seal().filter(|_| self.seals.len() < MAX_SEALS).cloned());
    }

    /// The first call always has an envelope, which says that Gemini didn't make it if the conversation moves there.
    fn write_call(&mut self, item: &Item, out: &mut JsonWriter) {
        let Some(call) = item.call() else { return };
        out.begin_object()
            .key("functionCall")
            .begin_object()
            .key("id")
            .text(&call.id)
            .key("name")
            .text(&call.name.name);
        write_arguments(&item.text, out.key("args")).end_object();
        if !std::mem::replace(&mut self.has_call, true) || !self.seals.is_empty() {
            out.put_word("thoughtSignature", &to_envelope(&std::mem::take(&mut self.seals)));
        }
        out.end_object();
    }
}

/// Gemini has no form for a call that a cap has cut.
fn is_sendable_call(item: &Item, may_be_cut: bool) -> bool {
    item.call().is_some() && (!may_be_cut || Json::parse(unescape(&item.text).as_bytes()).is_ok())
}

fn write_text(item: &Item, text: &[u8], out: &mut JsonWriter) {
    out.begin_object().key("text").string([text]);
    out.put_some("thought", (item.kind != ItemKind::Text).then_some(true)).end_object();
}

fn end_reply<'w>(ending: Option<&Ending>, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    out.end_list().end_object();
    let Some(ending) = ending else { return out.end_object().end_list().end_object() };
    let reason = match ending.finish {
        Finish::Length => "MAX_TOKENS",
        Finish::Filtered => "SAFETY",
        _ => "STOP",
    };
    out.put_word("finishReason", reason).end_object().end_list();
    ending.usage.iter().for_each(|usage| put_usage(usage, out));
    out.end_object()
}

/// Gemini counts thoughts beside the answer, and leaves out a count of zero.
fn put_usage(usage: &Usage, out: &mut JsonWriter) {
    let unless_zero = |count: u64| (count > 0).then_some(count);
    out.key("usageMetadata").begin_object().put_count("promptTokenCount", usage.input_tokens);
    out.put_count("candidatesTokenCount", usage.output_tokens.saturating_sub(usage.reasoning_tokens));
    out.put_some("thoughtsTokenCount", unless_zero(usage.reasoning_tokens));
    out.put_some("cachedContentTokenCount", unless_zero(usage.cached_input_tokens));
    out.put_count("totalTokenCount", usage.input_tokens + usage.output_tokens).end_object();
}
