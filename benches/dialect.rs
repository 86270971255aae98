//! Reading, trimming and translating. Run it with `cargo bench --bench dialect`.

use std::hint::black_box;

use bytes::Bytes;
use criterion::{BenchmarkId, Criterion, Throughput, criterion_group, criterion_main};
use serde_json::{Value, json};
use spendgate::dialect::{Outgoing, PathFields, Request};
use spendgate::facts::{Edits, Route, Shortening};
use spendgate::pricing::{Model, Tokenizer};
use spendgate::vendors::ProviderKind;

const EVENTS: usize = 100;

/// A streamed call of about this size, valid on chat and on Messages.
fn conversation(bytes: usize) -> Bytes {
    let text = "A line of a \"conversation\", in ordinary English.\n".repeat(6);
    let message = |number| json!({ "role": if number % 2 == 0 { "user" } else { "assistant" }, "content": text });
    let messages: Vec<Value> = (0..bytes / message(0).to_string().len()).map(message).collect();
    json!({ "model": "m", "max_tokens": 100, "stream": true, "messages": messages }).to_string().into()
}

fn request(route: Route, body: &Bytes) -> Request {
    Request::read(route, body.clone()).expect("a valid request")
}

fn reading(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("read");
    for (name, body) in [("1 KB", conversation(1100)), ("100 KB", conversation(100_000))] {
        group.throughput(Throughput::Bytes(body.len() as u64));
        group.bench_function(name, |bencher| bencher.iter(|| request(Route::Chat, black_box(&body))));
    }
}

fn trimming(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("trim");
    group.sample_size(10);
    let how = Shortening { max_input_tokens: Some(4000), ..Shortening::default() };
    for (name, body) in [("100 KB", conversation(100_000)), ("1 MB", conversation(1_000_000))] {
        let request = request(Route::Chat, &body);
        group.throughput(Throughput::Bytes(body.len() as u64));
        for (count, tokenizer) in [("estimated", None), ("tokenized", Some(Tokenizer::O200kBase))] {
            group.bench_function(BenchmarkId::new(count, name), |bencher| {
                bencher.iter(|| request.shorten(how, None, tokenizer))
            });
        }
    }
}

/// A model whose provider speaks only this format.
fn speaking(format: Route) -> Model {
    Model { routes: vec![format], states_routes: true, ..Model::new("m".into(), "provider".into()) }
}

/// A conversation of about this size, in any format.
fn conversation_in(format: Route, bytes: usize) -> Request {
    let body = outgoing(&request(Route::Chat, &conversation(bytes)), format).body;
    let in_path = PathFields { model: Some("m".into()), stream: Some(true) };
    request(format, &in_path.put_into(body).expect("a valid request"))
}

fn outgoing(request: &Request, format: Route) -> Outgoing {
    let outgoing = request.outgoing(&speaking(format), &ProviderKind::Compatible.quirks(), &Edits::default());
    outgoing.expect("a call that can be translated")
}

fn pairs() -> impl Iterator<Item = (Route, Route)> {
    Route::FORMATS.into_iter().flat_map(|from| Route::FORMATS.map(|to| (from, to)))
}

fn translating(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("translate 100 KB");
    for (from, to) in pairs().filter(|(from, to)| from != to) {
        let request = conversation_in(from, 100_000);
        let name = format!("{} to {}", from.as_str(), to.as_str());
        group.bench_function(name, |bencher| bencher.iter(|| outgoing(black_box(&request), to)));
    }
}

/// One word of a stream, as the format's vendor sends it.
fn event_in(format: Route) -> Bytes {
    let data = match format {
        Route::Messages => {
            json!({ "type": "content_block_delta", "index": 0, "delta": { "type": "text_delta", "text": " word" } })
        }
        Route::Responses => json!({
            "type": "response.output_text.delta", "sequence_number": 17, "output_index": 0, "content_index": 0,
            "item_id": "msg_0a1b2c3d4e5f60718293a4b5c6d7e8f90a1b2c3d4e5f6071", "delta": " word", "logprobs": [],
            "obfuscation": "x7Qp",
        }),
        Route::GenerateContent => json!({
            "candidates": [{ "content": { "parts": [{ "text": " word" }], "role": "model" }, "index": 0 }],
            "usageMetadata": { "promptTokenCount": 250, "candidatesTokenCount": 17, "totalTokenCount": 267 },
            "modelVersion": "gemini-3.5-flash", "responseId": "B9MHDbslfkBeAs8l4bebGd",
        }),
        _ => json!({
            "id": "chatcmpl-B9MHDbslfkBeAs8l4bebGdFOJ6PeG", "object": "chat.completion.chunk", "created": 1_800_000_000,
            "model": "gpt-6-luna", "service_tier": "default", "usage": null, "obfuscation": "x7Qp",
            "choices": [{ "index": 0, "delta": { "content": " word" }, "logprobs": null, "finish_reason": null }],
        }),
    };
    let name = data["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
    format!("{name}data: {data}\n\n").into()
}

/// Each event comes in a chunk of its own, and is metered. A pair of the same format is not translated.
fn streams(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("100 events");
    group.throughput(Throughput::Elements(EVENTS as u64));
    for (providers, callers) in pairs() {
        let (reader, event) = (outgoing(&conversation_in(callers, 1100), providers).reader, event_in(providers));
        group.bench_function(format!("{} to {}", providers.as_str(), callers.as_str()), |bencher| {
            bencher.iter(|| {
                let mut watcher = reader.watch_stream();
                (0..EVENTS).for_each(|_| drop(black_box(watcher.push(event.clone()))));
                watcher.finish()
            });
        });
    }
}

criterion_group!(benches, reading, trimming, translating, streams);
criterion_main!(benches);
