//! Rewriting a conversation's earlier tool calls so that a provider accepts them, though another's model made them.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::dialect::json::{ByteRange, Json, Malformed, Replace, retain_members, rewrite, with_member};
use crate::dialect::translate::NO_THOUGHT_SIGNATURE;
use crate::vendors::ToolHistory;

const AFTER_TOOLS: &[u8] = br#"{"role":"assistant","content":"Done."},"#;
const SHORT_ID_BYTES: usize = 9;
/// The longest id of a tool call that OpenAI takes on chat. vLLM's are longer.
pub const MAX_CALL_ID_BYTES: usize = 40;

/// Rewrites `body` to meet the provider's rule. A body that meets it already is returned as it is.
pub fn fit_tool_history(body: Bytes, demand: ToolHistory) -> Result<Bytes, Malformed> {
    let messages = Json::parse(&body)?.get("messages");
    let fitted = match demand {
        ToolHistory::Signed => rewrite(&body, |replace| sign_calls(&body, messages, replace)),
        ToolHistory::ShortIds => rewrite(&body, |replace| shorten_ids(&body, messages, replace)),
        ToolHistory::WithReasoning if messages.items().any(lacks_reasoning) => return without_thinking(body),
        ToolHistory::WithReasoning => None,
    };
    Ok(fitted.unwrap_or(body))
}

pub fn shorten_long_ids(body: Bytes) -> Result<Bytes, Malformed> {
    let [messages] = Json::parse_members(&body, ["messages"])?;
    let ids = messages.each(["tool_call_id", "tool_calls"]).flat_map(|[answered, calls]| {
        // A message has one or the other, so the ids come in the order of the body.
        calls.each(["id"]).map(|[id]| id).chain(calls.is_null().then_some(answered))
    });
    let long_ids = ids.filter(|id| id.text().raw.len() > MAX_CALL_ID_BYTES);
    Ok(rewrite(&body, |replace| long_ids.clone().for_each(|id| shorten_id(&body, id, replace))).unwrap_or(body.clone()))
}

fn lacks_reasoning(message: Json) -> bool {
    let [calls, reasoning] = message.pick(["tool_calls", "reasoning_content"]);
    calls.is_on() && reasoning.is_null()
}

fn without_thinking(mut body: Bytes) -> Result<Bytes, Malformed> {
    body = retain_members(&body, |key| key != b"reasoning_effort")?;
    Ok(with_member(&body, "thinking", r#"{"type":"disabled"}"#)?.into())
}

/// Gives a placeholder signature to each message's first tool call, the only one that needs it. A call that names no
/// function is skipped, since it is refused either way.
fn sign_calls(body: &[u8], messages: Json, replace: Replace) {
    let placeholder = format!(r#"{{"google":{{"thought_signature":"{NO_THOUGHT_SIGNATURE}"}}}}"#);
    for call in messages.items().filter_map(|message| message.get("tool_calls").items().next()) {
        let [function, signature] = call.pick(["function", "extra_content"]);
        if !signature.is_null() || !function.get("name").has_text() {
            continue;
        }
        if let Some(null) = signature.span_in(body) {
            replace(null, placeholder.as_bytes());
        } else if let Some(ByteRange { end, .. }) = call.span_in(body) {
            replace(end - 1..end - 1, [",\"extra_content\":", &placeholder].concat().as_bytes());
        }
    }
}

fn shorten_ids(body: &[u8], messages: Json, replace: Replace) {
    let mut follows_tool = false;
    for message in messages.items() {
        let [role, answered_call, calls] = message.pick(["role", "tool_call_id", "tool_calls"]);
        if follows_tool
            && role.is("user")
            && let Some(ByteRange { start, .. }) = message.span_in(body)
        {
            replace(start..start, AFTER_TOOLS);
        }
        follows_tool = role.is("tool");
        match follows_tool {
            true => shorten_id(body, answered_call, replace),
            false => calls.items().for_each(|call| shorten_id(body, call.get("id"), replace)),
        }
    }
}

fn shorten_id(body: &[u8], id: Json, replace: Replace) {
    let (Some(span), text) = (id.span_in(body), id.text().bytes()) else { return };
    if text.is_empty() || text.len() == SHORT_ID_BYTES && text.iter().all(u8::is_ascii_alphanumeric) {
        return;
    }
    let mut short = [b'"'; SHORT_ID_BYTES + 2];
    for (letter, byte) in short[1..=SHORT_ID_BYTES].iter_mut().zip(Sha256::digest(&text)) {
        *letter = b'a' + byte % 26;
    }
    replace(span, &short);
}
