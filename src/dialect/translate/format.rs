//! What each format provides: a reader and a writer, for requests and for replies.

use super::reply::{AnswerReader, AnswerWriter};
use super::request::{Media, NeutralRequest, Rules, Target};
use crate::dialect::json::{Json, JsonWriter, Spelling};
use crate::dialect::{BadRequest, Request};

/// What goes between the texts of one turn, in a format that has one string for them. It is escaped.
pub const PARAGRAPH: &str = r"\n\n";

pub struct Format {
    /// Reads a request, and refuses what the neutral form has no place for.
    pub read_request: for<'a> fn(&'a Request) -> Result<NeutralRequest<'a>, BadRequest>,
    pub takes_media: fn(&Media) -> bool,
    /// Whether it can ask for JSON that has no schema.
    pub takes_free_json: bool,
    pub rules: fn(Target) -> Rules,
    /// Writes the top-level members that are not the prompt. The gateway then edits those as it does any request's.
    pub write_options: fn(&NeutralRequest, Target, &mut JsonWriter),
    /// Writes the top-level members that hold the system text, the tools and the turns.
    pub write_prompt: fn(&NeutralRequest, Target, &mut JsonWriter),
    pub answer_reader: fn() -> Box<dyn AnswerReader>,
    pub answer_writer: fn() -> Box<dyn AnswerWriter>,
}

/// The top-level members of these names. The long ones were found when the request was read, and aren't read again.
pub fn fields<'a, const N: usize>(request: &'a Request, names: [&str; N], spelling: impl Spelling) -> [Json<'a>; N] {
    let long = [request.input_name(), "tools", "system", "instructions", "systemInstruction"];
    Json::valid(request.body().trim_ascii()).pick_around(
        &long.map(|it| Json::valid(request.member(it))),
        names,
        spelling,
    )
}
