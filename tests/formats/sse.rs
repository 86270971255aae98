//! Server-sent events.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::Value;

use crate::json::Json;

/// Stands for `[DONE]`, which is not JSON.
pub const DONE: Value = Value::Null;

/// An event with a `type` gets that as its name.
pub fn write(events: &[Value], rng: &mut Rng) -> String {
    let text = events.iter().map(|event| match event["type"].as_str() {
        Some(name) => format!("event: {name}\ndata: {event}\n\n"),
        None if *event == DONE => "data: [DONE]\n\n".to_owned(),
        None => format!("data: {event}\n\n"),
    });
    let text: String = text.collect();
    if rng.u8(..4) == 0 { text.replace('\n', "\r\n") } else { text }
}

pub fn read(stream: &str) -> Result<Vec<Value>> {
    let stream = stream.replace("\r\n", "\n");
    ensure!(stream.ends_with("\n\n") || stream.ends_with("\n\r"), "the last event is not ended");
    let mut events = Vec::new();
    for block in stream.split("\n\n") {
        let field = |name| block.lines().find_map(|line| line.strip_prefix(name));
        let Some(data) = field("data: ") else { continue };
        let event = if data == "[DONE]" { Ok(DONE) } else { serde_json::from_str(data) };
        let event = event.ok().with_context(|| format!("an event is not JSON: {data}"))?;
        ensure!(field("event: ").unwrap_or_default() == event["type"].text(), "an event is misnamed: {block}");
        events.push(event);
    }
    Ok(events)
}

/// Cuts text into one or more deltas.
pub fn deltas<'a>(mut text: &'a str, rng: &mut Rng) -> Vec<&'a str> {
    let mut pieces = Vec::new();
    while !text.is_empty() {
        let at = text.char_indices().nth(rng.usize(1..24)).map_or(text.len(), |(at, _)| at);
        pieces.push(&text[..at]);
        text = &text[at..];
    }
    pieces
}

/// Merges lists of events at random. Each keeps its own order, and the lists begin in theirs.
pub fn interleave(lists: Vec<Vec<Value>>, rng: &mut Rng) -> Vec<Value> {
    let (mut merged, mut earliest) = (Vec::new(), 0);
    for list in lists {
        let mut at = earliest;
        for (index, event) in list.into_iter().enumerate() {
            at = rng.usize(at..=merged.len());
            merged.insert(at, event);
            at += 1;
            earliest = if index == 0 { at } else { earliest };
        }
    }
    merged
}
