//! The fields of a `generateContent` request, and where each is read and edited.

use super::content::read_content;
use super::edit::{self, CONFIG, INSTRUCTION, Spellings};
use super::{Gemini, options};
use crate::dialect::json::{Cursor, JsonWriter, Kind};
use crate::dialect::request::{Editor, FieldKind, FieldTable, InputTally, RequestDialect};
use crate::dialect::{BadRequest, Request};
use crate::facts::{CallFacts, Effort};
use crate::vendors::ProviderQuirks;

const TOOL_CONFIG: Spellings = ["toolConfig", "tool_config"];
const TIER: Spellings = ["serviceTier", "service_tier"];

/// The fields that go in the URL.
pub(super) const PATH_FIELDS: FieldTable = &[("model", FieldKind::Model), ("stream", FieldKind::Stream)];

const FIELDS: FieldTable = &[
    ("contents", FieldKind::Input),
    ("tools", FieldKind::Own),
    (CONFIG[0], FieldKind::Own),
    (CONFIG[1], FieldKind::Own),
    (INSTRUCTION[0], FieldKind::Own),
    (INSTRUCTION[1], FieldKind::Own),
    (TOOL_CONFIG[0], FieldKind::Own),
    (TOOL_CONFIG[1], FieldKind::Own),
    (TIER[0], FieldKind::Own),
    (TIER[1], FieldKind::Own),
    ("cachedContent", FieldKind::Stored),
    ("cached_content", FieldKind::Stored),
    // It resumes an answer, whose text so far becomes input.
    ("continuationToken", FieldKind::Stored),
    ("continuation_token", FieldKind::Stored),
    ("labels", FieldKind::ClientNotes),
];

impl RequestDialect for Gemini {
    fn path(&self) -> &'static str {
        "generateContent"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[PATH_FIELDS, FIELDS]
    }

    fn read_input(&self, contents: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        if contents.kind() == Kind::Array {
            return tally.items(contents, read_content);
        }
        // A lone turn has no list for later turns to join.
        tally.never_known();
        tally.item(contents, read_content)
    }

    fn read_own(
        &self,
        name: &str,
        value: &mut Cursor,
        facts: &mut CallFacts,
        tally: &mut InputTally,
    ) -> Result<(), BadRequest> {
        match name {
            _ if CONFIG.contains(&name) => options::read_generation_config(value, facts, tally),
            _ if INSTRUCTION.contains(&name) => read_content(value, tally).map(drop),
            _ if TOOL_CONFIG.contains(&name) => options::forces_tool(value).map(|forces| facts.forces_tool = forces),
            _ if TIER.contains(&name) => options::read_tier(name, value).map(|tier| facts.service_tier = tier),
            _ => options::read_tools(value, tally),
        }
    }

    fn refine(&self, request: &mut Request) -> Result<(), BadRequest> {
        let is_repeated = |names: &Spellings| names.iter().all(|name| request.has_member(name));
        if let Some([name, _]) = [CONFIG, INSTRUCTION, TOOL_CONFIG, TIER].into_iter().find(is_repeated) {
            return Err(BadRequest::repeated(name));
        }
        request.require("contents")
    }

    fn set_cap(&self, editor: &mut Editor, cap: u64, _: &ProviderQuirks) -> Result<(), BadRequest> {
        edit::set_cap(editor, cap)
    }

    fn follow_cap(&self, editor: &mut Editor, _: u64) -> Result<(), BadRequest> {
        edit::follow_cap(editor)
    }

    fn set_effort(&self, editor: &mut Editor, effort: Effort) -> Result<(), BadRequest> {
        edit::set_effort(editor, effort)
    }

    fn drop_effort(&self, editor: &mut Editor) -> Result<(), BadRequest> {
        edit::drop_effort(editor)
    }

    fn drop_sampling(&self, editor: &mut Editor) -> Result<(), BadRequest> {
        edit::drop_sampling(editor)
    }

    fn names_model_in_path(&self) -> bool {
        true
    }

    fn take_out_path_fields(&self, editor: &mut Editor, model_name: &str) -> Result<(), BadRequest> {
        editor.remove_named(&["model", "stream"]);
        edit::fit_thinking(editor, model_name)
    }

    fn add_instructions(&self, editor: &mut Editor, instructions: &str) -> Result<(), BadRequest> {
        edit::add_instructions(editor, instructions)
    }

    fn write_user_text(&self, turn: &mut JsonWriter, text: &str) {
        turn.key("parts").begin_list().begin_object().key("text").text(text).end_object().end_list();
    }

    fn accepts_blank_text(&self) -> bool {
        false
    }
}
