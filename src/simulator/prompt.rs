//! A request's prompt as the simulated model reads it: turn by turn, with a running count of its tokens.

use std::hash::{DefaultHasher, Hash, Hasher};

use serde_json::Value;

use super::Manner;

const TOKENS_PER_MESSAGE: u64 = 3;
const NATURAL_BYTES_PER_TOKEN: u64 = 4;
/// The special tokens around a query and a document.
const TOKENS_PER_PAIR: u64 = 4;
const CHUNK_TOKENS: u64 = 500;
const CHUNKS_PER_UNIT: u64 = 100;
/// The fields that the model reads before the first turn.
const PREAMBLE: [&str; 4] = ["tools", "system", "instructions", "systemInstruction"];
/// Fields that give a prompt its structure or hold media, and aren't text that the model reads.
const UNREAD_FIELDS: [&str; 11] = [
    "role",
    "type",
    "id",
    "call_id",
    "tool_call_id",
    "image_url",
    "source",
    "inlineData",
    "thoughtSignature",
    "model",
    MARK,
];
const MARK: &str = "cache_control";
/// The start of a system block that Claude Code changes on every call. Anthropic neither caches nor bills it.
const BILLING_LINE: &str = "x-anthropic-billing-header:";

/// The prompt up to the end of one turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Prefix {
    pub hash: u64,
    pub tokens: u64,
    /// The cache lifetime that a `cache_control` mark in its last turn asks for.
    pub mark: Option<Lifetime>,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Lifetime {
    Short,
    Long,
}

/// Every prefix of the prompt: the preamble alone, then one more for each turn. The last is the whole prompt.
pub(super) fn prefixes(model: &str, body: &Value, prompt: &Value, manner: Manner) -> Vec<Prefix> {
    let mut hasher = DefaultHasher::new();
    (model, &body["previous_response_id"]).hash(&mut hasher);
    let (mut bytes, mut messages) = (0, 0);
    let mut extend = |parts: &[&Value], is_message: bool| {
        parts.iter().for_each(|part| hash(part, &mut hasher));
        bytes += parts.iter().map(|part| text_bytes(part)).sum::<u64>();
        messages += u64::from(is_message);
        let tokens = in_tokens(bytes, manner) + messages * TOKENS_PER_MESSAGE;
        Prefix { hash: hasher.finish(), tokens, mark: parts.iter().rev().find_map(|part| last_mark(part)) }
    };
    let mut prefixes = vec![extend(&PREAMBLE.map(|name| &body[name]), false)];
    let turns = if prompt.is_array() { items(prompt) } else { std::slice::from_ref(prompt) };
    prefixes.extend(turns.iter().map(|turn| extend(&[turn], turn.is_object())));
    if let Some(whole) = prefixes.last_mut() {
        whole.mark = lifetime(&body[MARK]).or(whole.mark);
    }
    prefixes
}

/// A rerank's input tokens and its search units. The query is read with each document.
pub(super) fn rerank_size(body: &Value, manner: Manner) -> (u64, u64) {
    let query = in_tokens(text_bytes(&body["query"]), manner);
    let pairs = items(&body["documents"]).iter().map(|document| query + in_tokens(text_bytes(document), manner));
    let chunks: u64 = pairs.clone().map(|tokens| tokens.div_ceil(CHUNK_TOKENS)).sum();
    (pairs.map(|tokens| tokens + TOKENS_PER_PAIR).sum(), chunks.div_ceil(CHUNKS_PER_UNIT))
}

fn in_tokens(bytes: u64, manner: Manner) -> u64 {
    match manner {
        Manner::Dearest => bytes,
        Manner::Natural => bytes.div_ceil(NATURAL_BYTES_PER_TOKEN),
    }
}

fn blocks(list: &[Value]) -> impl Iterator<Item = &Value> {
    list.iter().filter(|block| !block["text"].as_str().is_some_and(|text| text.starts_with(BILLING_LINE)))
}

/// The bytes of text that the model reads in a value. A number counts as one, since it is a token id.
fn text_bytes(value: &Value) -> u64 {
    match value {
        Value::String(text) => text.len() as u64,
        Value::Number(_) => 1,
        Value::Array(list) => blocks(list).map(text_bytes).sum(),
        Value::Object(fields) => {
            let read = fields.iter().filter(|(name, _)| !UNREAD_FIELDS.contains(&name.as_str()));
            read.map(|(_, value)| text_bytes(value)).sum()
        }
        Value::Null | Value::Bool(_) => 0,
    }
}

/// Hashes a value as the model reads it: cache marks are left out, and a lone text block is the same as its string.
fn hash(value: &Value, hasher: &mut DefaultHasher) {
    match value {
        Value::Array(list) => match blocks(list).collect::<Vec<_>>()[..] {
            [block] if block["type"] == "text" || block["type"] == "input_text" => block["text"].hash(hasher),
            ref all => {
                all.len().hash(hasher);
                all.iter().for_each(|block| hash(block, hasher));
            }
        },
        Value::Object(fields) => {
            for (name, field) in fields.iter().filter(|(name, _)| *name != MARK) {
                name.hash(hasher);
                hash(field, hasher);
            }
        }
        _ => value.hash(hasher),
    }
}

fn last_mark(value: &Value) -> Option<Lifetime> {
    match value {
        Value::Array(list) => list.iter().rev().find_map(last_mark),
        _ => lifetime(&value[MARK]).or_else(|| value.get("content").and_then(last_mark)),
    }
}

fn lifetime(mark: &Value) -> Option<Lifetime> {
    mark.is_object().then(|| if mark["ttl"] == "1h" { Lifetime::Long } else { Lifetime::Short })
}

pub(super) fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}
