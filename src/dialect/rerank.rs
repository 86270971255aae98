//! `rerank`, as Cohere, Jina, Voyage, vLLM and llama.cpp serve it.
//!
//! A reranker reads the query once with each document, so the body's size alone doesn't bound its input.

use serde::Deserialize;

use super::json::{Cursor, Json, Kind};
use super::reply::{ReplyDialect, ReplyProgress, TokenCount};
use super::request::{
    Bound, FieldKind, FieldTable, InputTally, PieceKind, RepeatedInput, RequestDialect, USER_FIELDS, read_content,
};
use super::{BadRequest, Request, Unreadable};
use crate::facts::{CallFacts, Feature, Images};

pub struct Rerank;

/// The most tokens of the template around one query and document, beyond those that the body's own framing allows for.
/// Qwen3's rerankers have the longest, at about 80.
const TEMPLATE_TOKENS: u64 = 64;
/// A search unit is one query with this many chunks.
const CHUNKS_PER_UNIT: u64 = 100;
/// The most tokens of one chunk: the query, and a piece of a document.
const CHUNK_TOKENS: u64 = 500;
/// Bytes for each token, about right for English. Used for estimates, never for holds.
const USUAL_BYTES_PER_TOKEN: u64 = 4;

const FIELDS: FieldTable = &[
    ("model", FieldKind::Model),
    ("documents", FieldKind::Input),
    // llama.cpp takes the documents under this name too.
    ("texts", FieldKind::Input),
    ("query", FieldKind::Own),
    ("instruction", FieldKind::Own),
];

impl RequestDialect for Rerank {
    fn path(&self) -> &'static str {
        "rerank"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[FIELDS, USER_FIELDS]
    }

    fn read_input(&self, documents: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        if documents.kind() != Kind::Array {
            return read_document(documents, tally);
        }
        documents.array(|document| tally.count(Bound::Documents).and_then(|()| read_document(document, tally)))
    }

    fn read_own(
        &self,
        _: &str,
        value: &mut Cursor,
        _: &mut CallFacts,
        tally: &mut InputTally,
    ) -> Result<(), BadRequest> {
        read_document(value, tally)
    }

    fn refine(&self, request: &mut Request) -> Result<(), BadRequest> {
        if request.has_member("documents") && request.has_member("texts") {
            return Err(BadRequest::in_field("texts", "can't be given together with `documents`"));
        }
        request.require("query")?;
        request.require(if request.has_member("texts") { "texts" } else { "documents" })?;
        if [Feature::Files, Feature::Audio].into_iter().any(|feature| request.facts.features.has(feature)) {
            return Err(BadRequest::in_body("has a file, audio or video, whose size nothing bounds in a rerank"));
        }
        let (query, list) = (request.member("query"), Json::parse(request.member(request.input_name()))?);
        if query.starts_with(b"[") {
            return Err(BadRequest::in_field("query", "must be one query"));
        }
        let lone_document = Some(list).filter(|list| !list.raw().starts_with(b"["));
        let sizes = list.items().chain(lone_document).map(|document| document.raw().len() as u64);
        let (documents, query_bytes) = (sizes.clone().count() as u64, query.len() as u64);
        let times = documents.saturating_sub(1);
        let most_units = search_units(query_bytes, sizes.clone());
        let in_tokens = |bytes| bytes / USUAL_BYTES_PER_TOKEN;
        let usual_units = search_units(in_tokens(query_bytes), sizes.map(in_tokens));

        // Any field but the documents may be a part of each pair's prompt.
        let shared_bytes = (request.body().len() - list.raw().len()) as u64;
        let most_tokens = shared_bytes * times + TEMPLATE_TOKENS * documents;
        let mut of_query = InputTally::default();
        read_document(&mut Cursor::new(query), &mut of_query)?;
        let Images { low, high, auto } = of_query.images;

        let facts = &mut request.facts;
        facts.text_bound += most_tokens;
        facts.images.auto = facts.images.auto.saturating_add((low + high + auto).saturating_mul(times as u32));
        (facts.units.search_units, facts.usual_search_units) = (most_units, usual_units);
        request.repeated = Some(Box::new(RepeatedInput { fields: &["query", "instruction"], times, most_tokens }));
        Ok(())
    }
}

/// Reads a query or a document: a string, or an object of texts, an image or content parts.
fn read_document(document: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    if document.kind() != Kind::Object {
        return Ok(tally.prose(document)?);
    }
    document.object(|value, key| {
        let start = value.position();
        match key {
            b"content" if value.kind() == Kind::Array => read_content(value, tally)?,
            b"image" | b"image_url" => {
                if value.non_null()?.is_some() {
                    tally.image(value.since(start));
                    tally.images.auto += 1;
                    tally.other_bytes += value.since(start).len();
                }
            }
            _ => value.skip().map(|()| tally.note(value.since(start), PieceKind::Data))?,
        }
        Ok(())
    })
}

/// The search units of a query and documents of these sizes in tokens. A long document is split into chunks, each of
/// which has the query again. A query of over half a chunk is cut to that, or else counts once in full.
fn search_units(query: u64, documents: impl Iterator<Item = u64>) -> u64 {
    let room = CHUNK_TOKENS - query.min(CHUNK_TOKENS / 2);
    let chunks =
        documents.map(|document| document.div_ceil(room).max((document + query).div_ceil(CHUNK_TOKENS)).max(1));
    chunks.sum::<u64>().div_ceil(CHUNKS_PER_UNIT).max(1)
}

/// Cohere's `meta.billed_units`. Its resellers put `search_units` in `usage`.
#[derive(Default, Deserialize)]
struct BilledUnits {
    search_units: Option<TokenCount>,
    input_tokens: Option<TokenCount>,
}

impl ReplyDialect for Rerank {
    fn read_reply(&self, body: &[u8], progress: &mut ReplyProgress) -> Result<(), Unreadable> {
        let reply = Json::parse(body)?;
        let [results, data, usage, meta, error] = reply.pick(["results", "data", "usage", "meta", "error"]);
        progress.note_error(Some(error.raw()).filter(|_| !error.is_null()));
        progress.note_usage(Some(usage.raw()));
        let billed: BilledUnits = serde_json::from_slice(meta.get("billed_units").or(usage).raw()).unwrap_or_default();
        let [units, tokens] = [billed.search_units, billed.input_tokens].map(TokenCount::or_zero);
        if units + tokens > 0 {
            let usage = progress.usage.get_or_insert_default();
            (usage.units.search_units, usage.input_tokens) = (units, usage.input_tokens.max(tokens));
            usage.is_contradictory = false;
        }
        // llama.cpp answers `texts` with a bare list.
        let has_answer = !results.or(data).is_null() || reply.raw().starts_with(b"[") || progress.usage.is_some();
        if has_answer { Ok(()) } else { Err(Unreadable::NoAnswer) }
    }
}
