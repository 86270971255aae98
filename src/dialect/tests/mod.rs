mod bounds;
mod gemini_replies;
mod gemini_requests;
mod json;
mod messages;
mod prefixes;
mod replies;
mod requests;
mod rerank;
mod shortening;
mod translated_caching;
mod translated_reasoning;
mod translated_replies;
mod translated_requests;
mod translated_tools;
mod trimming;
mod usage;

use bytes::Bytes;
use proptest::test_runner::{Config, RngSeed};
use serde_json::{Value, json};

use super::{BadRequest, Outgoing, ReplyReader, ReplySummary, Request};
use crate::facts::{Edits, Feature, Route};
use crate::pricing::Model;
use crate::vendors::ProviderKind;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}

fn try_read(route: Route, body: &str) -> Result<Request, BadRequest> {
    Request::read(route, Bytes::copy_from_slice(body.as_bytes()))
}

/// A call to the model `m`, with these fields.
fn read(route: Route, mut fields: Value) -> Request {
    fields["model"] = "m".into();
    try_read(route, &fields.to_string()).unwrap()
}

fn features(route: Route, fields: Value) -> Vec<Feature> {
    read(route, fields).facts().features.iter().collect()
}

fn model() -> Model {
    Model::new("m".into(), "provider".into())
}

/// The request as it goes to a provider that speaks its own format.
fn outgoing(request: &Request, edits: Edits) -> Outgoing {
    let kind = if request.facts().route == Route::Messages { ProviderKind::Anthropic } else { ProviderKind::Openai };
    request.outgoing(&model(), &kind.quirks(), &edits).unwrap()
}

/// A model whose provider speaks only this format.
fn speaking(format: Route) -> Model {
    Model { routes: vec![format], states_routes: true, ..model() }
}

/// The request as it goes to this model, on a provider of the kind `compatible`.
fn outgoing_to(model: &Model, route: Route, fields: Value) -> Result<Outgoing, BadRequest> {
    read(route, fields).outgoing(model, &ProviderKind::Compatible.quirks(), &Edits::default())
}

fn translated(route: Route, format: Route, fields: Value) -> Value {
    parsed(&outgoing_to(&speaking(format), route, fields).unwrap().body)
}

fn parsed(body: &[u8]) -> Value {
    serde_json::from_slice(body).unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(body)))
}

fn sent(request: &Request, edits: Edits) -> Value {
    parsed(&outgoing(request, edits).body)
}

fn capped(cap: u64) -> Edits {
    Edits { cap: Some(cap), ..Edits::default() }
}

fn user(text: &str) -> Value {
    json!({ "role": "user", "content": text })
}

fn plain(reader: &ReplyReader, body: &Value) -> (Value, ReplySummary) {
    let (body, seen) = reader.read_plain(body.to_string().into()).unwrap();
    (parsed(&body), seen)
}

/// Encodes events as a stream. An event with a `type` is named after it, and a string is sent as it is.
fn wire(events: &[Value]) -> String {
    let event = |data: &Value| match (data.as_str(), data["type"].as_str()) {
        (Some(text), _) => format!("data: {text}\n\n"),
        (_, Some(name)) => format!("event: {name}\ndata: {data}\n\n"),
        _ => format!("data: {data}\n\n"),
    };
    events.iter().map(event).collect()
}

fn events_in(text: &str) -> Vec<Value> {
    let data = text.lines().filter_map(|line| line.strip_prefix("data: "));
    data.map(|data| serde_json::from_str(data).unwrap_or_else(|_| data.into())).collect()
}

#[derive(Debug)]
struct WatchedStream {
    /// What the caller got before the call was settled.
    relayed: String,
    last: String,
    seen: ReplySummary,
}

impl WatchedStream {
    fn all(&self) -> String {
        format!("{}{}", self.relayed, self.last)
    }
}

fn watch<'a>(reader: &ReplyReader, chunks: impl IntoIterator<Item = &'a [u8]>) -> WatchedStream {
    let mut watcher = reader.watch_stream();
    let relayed = chunks.into_iter().flat_map(|chunk| watcher.push(Bytes::copy_from_slice(chunk)).unwrap()).collect();
    let (last, seen) = watcher.finish();
    WatchedStream { relayed: String::from_utf8(relayed).unwrap(), last: String::from_utf8(last.into()).unwrap(), seen }
}

/// Watches a stream, and checks that the result is the same wherever it is split into chunks.
fn watch_split_everywhere(reader: &ReplyReader, stream: &str) -> WatchedStream {
    let (bytes, whole) = (stream.as_bytes(), watch(reader, [stream.as_bytes()]));
    let outcome = |watched: &WatchedStream| (watched.all(), format!("{:?}", watched.seen));
    for at in 0..bytes.len() {
        assert_eq!(outcome(&watch(reader, [&bytes[..at], &bytes[at..]])), outcome(&whole), "split at {at}");
    }
    assert_eq!(outcome(&watch(reader, bytes.chunks(1))), outcome(&whole));
    whole
}

fn chunk(delta: Value, finish_reason: Option<&str>) -> Value {
    json!({ "id": "c1", "model": "m", "choices": [{ "index": 0, "delta": delta, "finish_reason": finish_reason }] })
}

/// A Messages stream of these blocks, each with its deltas.
fn message_events(blocks: &[(Value, Vec<Value>)], stop_reason: &str) -> Vec<Value> {
    let usage = json!({ "input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 1 });
    let mut events = vec![json!({ "type": "message_start", "message": { "id": "m1", "model": "m", "usage": usage } })];
    for (index, (block, deltas)) in blocks.iter().enumerate() {
        events.push(json!({ "type": "content_block_start", "index": index, "content_block": block }));
        events.extend(
            deltas.iter().map(|delta| json!({ "type": "content_block_delta", "index": index, "delta": delta })),
        );
        events.push(json!({ "type": "content_block_stop", "index": index }));
    }
    events.push(
        json!({ "type": "message_delta", "delta": { "stop_reason": stop_reason }, "usage": { "output_tokens": 7 } }),
    );
    events.push(json!({ "type": "message_stop" }));
    events
}

fn text_block(pieces: &[&str]) -> (Value, Vec<Value>) {
    let deltas = pieces.iter().map(|text| json!({ "type": "text_delta", "text": text }));
    (json!({ "type": "text", "text": "" }), deltas.collect())
}

fn tool_block(id: &str, pieces: &[&str]) -> (Value, Vec<Value>) {
    let deltas = pieces.iter().map(|piece| json!({ "type": "input_json_delta", "partial_json": piece }));
    (json!({ "type": "tool_use", "id": id, "name": "look", "input": {} }), deltas.collect())
}
