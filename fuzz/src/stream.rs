//! The readers of replies, with every translation of them. The input is a provider's stream or plain reply.

use bytes::Bytes;
use serde::de::IgnoredAny;
use spendgate::dialect::{ReplyReader, Request};
use spendgate::facts::{Edits, Route};

use super::providers::{FORMATS, Provider};

/// A request with a tool whose name, once translated, has to be restored in the reply.
fn request_on(route: Route) -> Request {
    let tools = match route {
        Route::Responses => r#"[{"type":"namespace","name":"ns","tools":[{"type":"custom","name":"run"}]}]"#,
        Route::Messages => r#"[{"name":"1st","input_schema":{"type":"object"}}]"#,
        Route::GenerateContent => r#"[{"functionDeclarations":[{"name":"look.up"}]}]"#,
        _ => r#"[{"type":"custom","custom":{"name":"run"}}]"#,
    };
    let prompt = match route {
        Route::Responses => r#""input":"Hi""#,
        Route::GenerateContent => r#""contents":[{"parts":[{"text":"Hi"}]}]"#,
        _ => r#""max_tokens":9,"messages":[{"role":"user","content":"Hi"}]"#,
    };
    Request::read(route, format!(r#"{{"model":"swapped","stream":true,"tools":{tools},{prompt}}}"#).into()).unwrap()
}

/// How the stream is cut into chunks must not matter, and whatever a translation writes must be JSON.
pub fn check(stream: &[u8]) {
    for asked in FORMATS {
        for spoken in FORMATS {
            let edits = Edits { cap: Some(9), ..Edits::default() };
            let reader = Provider::native_to(spoken).outgoing(&request_on(asked), &edits).unwrap().reader;
            let whole = watch(&reader, stream, stream.len() + 1);
            for size in [if asked == spoken { 1 } else { 31 }, 7] {
                assert_eq!(watch(&reader, stream, size), whole, "{asked:?} from {spoken:?}, {size} bytes at a time");
            }
            // A provider may answer in one piece, whatever was asked.
            let plain =
                reader.read_plain(Bytes::copy_from_slice(stream)).ok().filter(|(_, seen)| seen.failure.is_none());
            if asked != spoken {
                let events = whole.0.split(|&byte| byte == b'\n').filter_map(|line| line.strip_prefix(b"data: "));
                for json in events.filter(|data| data != b"[DONE]").chain(plain.as_ref().map(|(body, _)| &body[..])) {
                    let read = serde_json::from_slice::<IgnoredAny>(json);
                    assert!(read.is_ok(), "{asked:?} from {spoken:?}: {}", json.escape_ascii());
                }
            }
        }
    }
}

/// What the caller gets, and what the call is charged by.
fn watch(reader: &ReplyReader, stream: &[u8], chunk_size: usize) -> (Bytes, String) {
    let (mut watcher, mut relayed) = (reader.watch_stream(), Vec::new());
    for chunk in stream.chunks(chunk_size) {
        relayed.extend(watcher.push(Bytes::copy_from_slice(chunk)).unwrap());
    }
    let (last, seen) = watcher.finish();
    relayed.extend(last);
    let charged_by = (seen.usage, seen.complete, seen.failure, seen.hit_cap, seen.cut_short);
    (relayed.into(), format!("{charged_by:?}"))
}
