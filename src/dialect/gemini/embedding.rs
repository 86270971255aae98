//! Gemini's `embedContent` and `batchEmbedContents`.

use super::content::read_content;
use super::count::resource_name;
use super::request::PATH_FIELDS;
use super::spelling::{members, replace_members};
use super::{Gemini, usage};
use crate::dialect::json::{Cursor, Json, JsonWriter, Kind, Malformed};
use crate::dialect::reply::{ReplyDialect, ReplyProgress};
use crate::dialect::request::{Bound, Editor, FieldKind, FieldTable, InputTally, RequestDialect};
use crate::dialect::{BadRequest, ErrorBody, Request, Unreadable};
use crate::facts::Feature;

pub enum Embedding {
    Single,
    Batch,
}

impl RequestDialect for Embedding {
    fn path(&self) -> &'static str {
        match self {
            Self::Single => "embedContent",
            Self::Batch => "batchEmbedContents",
        }
    }

    fn fields(&self) -> &'static [FieldTable] {
        match self {
            Self::Single => &[PATH_FIELDS, &[("content", FieldKind::Input)]],
            Self::Batch => &[PATH_FIELDS, &[("requests", FieldKind::Input)]],
        }
    }

    fn read_input(&self, input: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        match self {
            Self::Single => read_content(input, tally).map(drop),
            Self::Batch if input.kind() != Kind::Array => Err(BadRequest::in_field("requests", "must be a list")),
            Self::Batch => input.array(|request| {
                tally.count(Bound::Messages)?;
                members(request, ["content"], |value, key| match key {
                    b"content" => read_content(value, tally).map(drop),
                    b"model" | b"tasktype" | b"outputdimensionality" => Ok(value.skip()?),
                    _ => Ok(tally.data(value)?),
                })
            }),
        }
    }

    fn refine(&self, request: &mut Request) -> Result<(), BadRequest> {
        request.require(if matches!(self, Self::Single) { "content" } else { "requests" })?;
        // A file of unknown size is held at the model's window, which bounds only one request.
        let has_files = request.facts.features.has(Feature::Files);
        if has_files && Json::parse(request.member("requests"))?.items().nth(1).is_some() {
            return Err(BadRequest::in_field("requests", "has a file or a video, which must be embedded on its own"));
        }
        Ok(())
    }

    fn names_model_in_path(&self) -> bool {
        true
    }

    /// Each request of a batch names the model again, and must name the one in the URL.
    fn take_out_path_fields(&self, editor: &mut Editor, model_name: &str) -> Result<(), BadRequest> {
        editor.remove_named(&["model", "stream"]);
        if matches!(self, Self::Single) {
            return Ok(());
        }
        let (requests, name) = (editor.get("requests"), resource_name(model_name));
        let mut out = JsonWriter::for_request(requests.len());
        out.begin_list();
        for request in Json::parse(requests)?.items() {
            out.raw(replace_members(request.raw(), &[], Some(("model", name.as_bytes())))?);
        }
        out.end_list();
        editor.set("requests", out.finish());
        Ok(())
    }
}

impl ReplyDialect for Embedding {
    fn read_reply(&self, body: &[u8], progress: &mut ReplyProgress) -> Result<(), Unreadable> {
        let mut has_vectors = false;
        Cursor::whole::<_, Malformed>(body, |cursor| {
            cursor.object(|value, key| match key {
                b"embedding" | b"embeddings" => value.non_null().map(|json| has_vectors |= json.is_some()),
                b"usageMetadata" => value.raw().map(|json| progress.usage = usage::read(json)),
                b"error" => value.non_null().map(|error| progress.note_error(error)),
                _ => value.skip(),
            })
        })?;
        if has_vectors || progress.usage.is_some() { Ok(()) } else { Err(Unreadable::NoAnswer) }
    }

    fn error_body(&self, error: &ErrorBody) -> String {
        Gemini.error_body(error)
    }
}
