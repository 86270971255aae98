//! Taking our envelopes out of a request that is not being translated.
//!
//! That happens when a ladder or a fallback brings a conversation back to a provider of the caller's own format. The
//! provider would refuse an envelope as a bad signature.

use bytes::Bytes;

use super::seal::{NO_THOUGHT_SIGNATURE, is_envelope, is_our_id};
use crate::dialect::json::{ByteRange, Json, JsonWriter, Malformed, Splices, in_either_case, quoted, retain_members};
use crate::facts::Route;

/// Stands in for a turn that had nothing but reasoning, as Anthropic refuses an empty one.
const EMPTY_TURN: &str = r#"[{"type":"text","text":"…"}]"#;

pub fn without_envelopes(route: Route, body: Bytes) -> Result<Bytes, Malformed> {
    let [messages, input, contents] = Json::parse_members(&body, ["messages", "input", "contents"])?;
    let has_envelope = |field: Json| is_envelope(field.text().raw);
    let mut splices = Splices::default();
    let mut replace = |value: Json, json: &[u8]| {
        value.span_in(&body).into_iter().for_each(|span: ByteRange| splices.replace(span, json));
    };
    match route {
        // One item in place of a list, and so the item with the envelope.
        Route::Responses if input.is_object() => replace(input, b"[]"),
        Route::Responses => {
            let is_ours = |item: Json| is_our_id("rs", item.get("id").text().raw);
            let kept = without(input, |item| is_ours(item) || has_envelope(item.get("encrypted_content")));
            kept.into_iter().for_each(|kept| replace(input, &kept));
        }
        Route::Messages => {
            for [content] in messages.each(["content"]) {
                let kept = without(content, |block| has_envelope(block.get("signature")));
                kept.into_iter().for_each(|it| replace(content, if it == "[]" { EMPTY_TURN.as_bytes() } else { &it }));
            }
        }
        Route::GenerateContent => {
            let parts =
                contents.each(["parts"]).flat_map(|[parts]| parts.each_spelled(["thoughtSignature"], in_either_case));
            let placeholder = quoted(NO_THOUGHT_SIGNATURE);
            parts.filter(|[it]| has_envelope(*it)).for_each(|[signature]| replace(signature, placeholder.as_bytes()));
        }
        _ => {
            for message in messages.items() {
                if message.get("reasoning_details").each(["data"]).any(|[data]| has_envelope(data)) {
                    let is_wanted = |key: &[u8]| !matches!(key, b"reasoning_details" | b"reasoning_content");
                    replace(message, &retain_members(&body.slice_ref(message.raw()), is_wanted)?);
                }
            }
        }
    }
    Ok(splices.apply(&body))
}

/// A list without its unwanted items, or `None` if it has none.
fn without(list: Json, is_unwanted: impl Fn(Json) -> bool) -> Option<Bytes> {
    list.items().any(&is_unwanted).then(|| {
        let mut kept = JsonWriter::with_capacity(list.raw().len());
        list.items()
            .filter(|&item| !is_unwanted(item))
            .fold(kept.begin_list(), |kept, item| kept.raw(item.raw()))
            .end_list();
        kept.finish()
    })
}
