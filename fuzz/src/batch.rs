//! The body that creates one of Anthropic's batches. Cut as it arrives, it must read as serde reads it whole.

use serde_json::{Value, json};
use spendgate::batches::{InputLine, RequestSplitter};
use spendgate::vendors::BatchApi;

/// `None` if the body is refused.
fn split(body: &[u8], part_bytes: usize) -> Option<Vec<Value>> {
    let (mut splitter, mut requests) = (RequestSplitter::new(body.len()), Vec::new());
    for part in body.chunks(part_bytes) {
        for request in splitter.push(part).ok()? {
            assert!(!request.bytes.contains(&b'\n') || serde_json::from_slice::<Value>(&request.bytes).is_err());
            let _ = InputLine::parse(BatchApi::Anthropic, &request.bytes);
            requests.push(serde_json::from_slice(&request.bytes).ok()?);
        }
    }
    splitter.finish().ok().map(|()| requests)
}

pub fn check(input: &[u8]) {
    let requests = split(input, input.len().max(1));
    for part_bytes in [1, 7] {
        assert_eq!(split(input, part_bytes), requests);
    }
    // The splitter also takes a byte-order mark, form feeds and deeper nesting, so serde may refuse what it takes.
    if let (Some(requests), Ok(whole)) = (requests, serde_json::from_slice::<Value>(input)) {
        assert_eq!(json!({ "requests": requests }), whole);
    }
}
