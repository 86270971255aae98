//! The request scanner and all that rewrites a request, against serde_json. The input is a body: JSON, a form whose
//! boundary is `b`, or a PDF, which is sent inline.

use std::collections::BTreeMap;
use std::hash::DefaultHasher;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use serde::de::IgnoredAny;
use serde_json::Value;
use serde_json::value::RawValue;
use spendgate::dialect::{PathFields, Request, can_be_counted};
use spendgate::facts::{Edits, Effort, Route, Shortening};

use super::providers::{PROVIDERS, Provider};

const NOT_JSON: &str = "The request body is not valid JSON";
const CAP: u64 = 7;
const CAP_FIELDS: [&str; 6] =
    ["max_tokens", "max_completion_tokens", "max_output_tokens", "max_new_tokens", "n_predict", "num_predict"];
/// With the caps, all that a new model and a new cap may change.
const EDITED_FIELDS: [&str; 3] = ["model", "stream_options", "thinking"];
/// Likewise on Gemini's routes, where the model goes into the path, and into each request of a batch.
const EDITED_GEMINI_FIELDS: [&str; 4] = ["stream", "generationConfig", "generation_config", "requests"];
const TEXT_ROUTES: [Route; 5] =
    [Route::Chat, Route::Responses, Route::Messages, Route::GenerateContent, Route::Completions];
const OTHER_ROUTES: [Route; 7] = [
    Route::Rerank,
    Route::EmbedContent,
    Route::BatchEmbedContents,
    Route::Embeddings,
    Route::Moderations,
    Route::ImageEdits,
    Route::Speech,
];
/// A rewritten body has at most so many bytes for each of the original's, and some for the gateway's own fields.
const MAX_GROWTH: usize = 4;
const SPARE_BYTES: usize = 512;
/// A shorter prompt is never remembered.
const KNOWABLE_BYTES: usize = 2048;

pub fn check(body: &[u8]) {
    match body {
        [b'-', ..] => check_form(body),
        [b'%', ..] => check_pdf(body),
        _ => check_json(body),
    }
}

fn check_json(body: &[u8]) {
    let tree = serde_json::from_slice::<Value>(body).ok();
    for route in TEXT_ROUTES.into_iter().chain(OTHER_ROUTES) {
        match Request::read(route, Bytes::copy_from_slice(body)) {
            Err(refusal) => assert!(tree.is_none() || !refusal.message.starts_with(NOT_JSON), "{refusal}"),
            Ok(request) => {
                assert_json(body);
                if let Some(tree) = tree.as_ref().filter(|_| TEXT_ROUTES.contains(&route)) {
                    assert_eq!(tree["model"], request.facts().model.as_str());
                    assert_eq!(request.facts().stream, tree["stream"] == true);
                }
                check_splice(&request, route);
                check_other_edits(&request);
                check_shortening(&request);
                check_ids(&request);
                check_prefix(body, route);
            }
        }
    }
}

/// The form that goes upstream is read as the caller's was, but for its model.
fn check_form(body: &[u8]) {
    for route in [Route::Transcriptions, Route::ImageEdits] {
        let read = |body| Request::read_upload(route, "multipart/form-data; boundary=b", body, &<_>::default());
        let Ok(request) = read(Bytes::copy_from_slice(body)) else { continue };
        assert_rewritten(request.body(), body);
        let sent = Provider::native_to(route).outgoing(&request, &Edits::default()).unwrap();
        match read(sent.body) {
            Ok(resent) => {
                let (before, after) = (request.facts(), resent.facts());
                assert_eq!(after.model, "swapped");
                assert_eq!((after.n, after.images, after.units), (before.n, before.images, before.units));
            }
            // The gateway may have added a part.
            Err(refusal) => assert!(refusal.message.contains("256 parts"), "{refusal}"),
        }
    }
}

fn check_pdf(pdf: &[u8]) {
    let part = format!(r#"{{"type":"input_file","file_data":"{}"}}"#, BASE64_STANDARD.encode(pdf));
    let body = format!(r#"{{"model":"m","input":[{{"role":"user","content":[{part}]}}]}}"#);
    assert!(Request::read(Route::Responses, body.into()).unwrap().measure_files().is_none_or(|size| size.pages > 0));
}

fn assert_rewritten(rewritten: &[u8], original: &[u8]) {
    assert_json(rewritten);
    assert!(rewritten.len() <= MAX_GROWTH * original.len() + SPARE_BYTES, "{} bytes", rewritten.len());
}

/// By the grammar alone, which allows `1e400` and half of a surrogate pair.
fn assert_json(body: &[u8]) {
    let text = str::from_utf8(body).unwrap();
    serde_json::from_str::<IgnoredAny>(text).unwrap_or_else(|error| panic!("{error}: {text}"));
}

fn members(body: &[u8]) -> Option<BTreeMap<String, &str>> {
    let members: BTreeMap<String, &RawValue> = serde_json::from_slice(body).ok()?;
    Some(members.into_iter().map(|(name, value)| (name, value.get())).collect())
}

/// The model and the cap are set, and every other member arrives byte for byte.
fn check_splice(request: &Request, route: Route) {
    let edits = Edits { cap: Some(CAP), ..Edits::default() };
    let Ok(sent) = Provider::native_to(route).outgoing(request, &edits) else { return };
    let Some(mut before) = members(request.body()) else { return };
    let mut after = members(&sent.body).unwrap();
    let path = PathFields { model: sent.model_in_path, stream: None };
    let resent = Request::read(route, path.put_into(sent.body.clone()).unwrap()).unwrap();
    assert_eq!(resent.facts().model, "swapped");
    assert_eq!(resent.facts().cap, TEXT_ROUTES.contains(&route).then_some(CAP));
    let for_gemini = EDITED_GEMINI_FIELDS.into_iter().filter(|_| route.is_gemini());
    for name in CAP_FIELDS.into_iter().chain(EDITED_FIELDS).chain(for_gemini) {
        before.remove(name);
        after.remove(name);
    }
    assert_eq!(before, after);
}

/// Every other rewriting, translation included, still gives JSON of about the same size.
fn check_other_edits(request: &Request) {
    let lowered = Edits { effort: Some(Effort::Low), drop_sampling: true, ..Edits::default() };
    for provider in PROVIDERS.iter() {
        for edits in [lowered, Edits { drop_effort: true, cap: Some(CAP), ..lowered }] {
            match provider.outgoing(request, &edits) {
                Ok(sent) => assert_rewritten(&sent.body, request.body()),
                Err(refusal) => assert!(!refusal.message.starts_with(NOT_JSON), "{refusal}"),
            }
        }
        if can_be_counted(request.facts(), &provider.model, &provider.quirks)
            && let Some((_, question)) = request.for_counting(&provider.model, &provider.quirks)
        {
            assert_rewritten(&question, request.body());
        }
    }
    if let Ok(instructed) = request.with_instructions("Say \"no\".") {
        assert_rewritten(instructed.body(), request.body());
    }
    assert!(request.measure_files().is_none_or(|size| size.pages > 0));
}

/// A stored id that the scanner sees is one whose owner will be asked for.
fn check_ids(request: &Request) {
    match request.named_ids() {
        Ok(ids) => {
            assert!(ids.is_sorted_by(|(id, _), (next, _)| id < next), "{ids:?}");
            let is_plain = |id: &str| id.bytes().all(|byte| byte == b'_' || byte.is_ascii_alphanumeric());
            let mut sized =
                request.stored_ids().into_iter().flatten().filter(|id| is_plain(id) && *id != "__fake_id__");
            assert!(sized.all(|sized| ids.iter().any(|(id, _)| id == sized)), "{ids:?}");
        }
        Err(refusal) => assert!(refusal.message.contains("stored id"), "{refusal}"),
    }
}

/// A cut never adds to a body, and never reports less text than it leaves.
fn check_shortening(request: &Request) {
    let how = Shortening { max_input_tokens: Some(40), keep_passages: Some(1) };
    let (shortened, report) = request.shorten(how, Some("doc"), None);
    assert_json(shortened.body());
    assert!(shortened.body().len() <= request.body().len());
    assert_eq!(shortened.facts().route, request.facts().route);
    // The hidden prompt of a tool that a dropped turn defined still counts.
    assert!(report.text_tokens >= Some(shortened.count_input(None)));
}

/// A prompt that is long enough to be remembered can be hashed, and split after any turn.
fn check_prefix(body: &[u8], route: Route) {
    let request = Request::read(route, [body, &[b' '; KNOWABLE_BYTES]].concat().into()).unwrap();
    for (turns, _) in request.hash_prompt(DefaultHasher::new(), vec![1, 2]).by_turns {
        let rest = request.after_turns(turns);
        assert_rewritten(rest.body(), body);
        assert_rewritten(rest.as_one_turn().body(), body);
    }
}
