//! The tools that a call offers, wherever in it they are defined.

use super::bounds::Bound;
use super::{InputTally, PieceKind, object_with_unique, options, text_under};
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, Json, Kind, Text};
use crate::facts::Feature;

/// Anthropic's tools that the caller runs. Each has the start of its type, which goes on with a date, and the most
/// tokens of the hidden prompt that it adds.
const ANTHROPIC_CLIENT_TOOLS: [(&str, u64); 7] = [
    ("bash_2", 1300),
    ("text_editor_2", 1300),
    ("computer_2", 1300),
    ("memory_2", 1300),
    ("wait_2", 1300),
    ("computer_toolset_2", 8000),
    ("browser_toolset_2", 8000),
];

/// The most tokens that a translation adds: to the name of each tool in a namespace, and as a custom tool's schema.
const NAMESPACE_TOKENS: u64 = 64;
const CUSTOM_TOOL_TOKENS: u64 = 48;

pub fn read_tools(tools: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    let start = tools.position();
    tools.array(|tool| read_tool(tool, tally))?;
    tally.note(tools.since(start), PieceKind::Data);
    Ok(())
}

/// Reads one tool. A tool of an unknown type is taken to be one that the provider runs.
fn read_tool(tool: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    tally.count(Bound::Tools)?;
    let [mut kind, mut execution, mut environment] = [Text::EMPTY; 3];
    // Gemini names its own tools by a key, and gives them no type.
    let (mut has_keys, mut is_function, mut is_custom) = (false, false, false);
    object_with_unique(tool, ["type", "execution", "environment"], |value, key| {
        has_keys = true;
        is_function |= matches!(key, b"name" | b"function");
        match key {
            b"type" => kind = value.text_or_empty()?,
            b"execution" => execution = value.text_or_empty()?,
            b"environment" => environment = text_under("type", value)?,
            b"cache_control" if value.kind() != Kind::Null => options::read_cache_mark(value, tally)?,
            b"tools" => value.array(|tool| {
                tally.known_tokens += NAMESPACE_TOKENS;
                read_tool(tool, tally)
            })?,
            _ => value.skip()?,
        }
        is_custom |= key == b"custom";
        Ok(())
    })?;
    if is_custom || *kind.bytes() == *b"custom" {
        tally.known_tokens += CUSTOM_TOOL_TOKENS;
    }
    let caller_runs_it = match &*kind.bytes() {
        b"" => is_function || !has_keys,
        b"function" | b"custom" | b"namespace" | b"local_shell" | b"apply_patch" => true,
        b"computer" | b"computer_use_preview" => true,
        b"shell" => matches!(&*environment.bytes(), b"" | b"local"),
        b"tool_search" => execution.decode() == "client",
        kind if kind.starts_with(b"advisor_") => {
            return Err(BadRequest::in_field("tools", "holds an advisor, a second model whose price was not held"));
        }
        kind => {
            let family = ANTHROPIC_CLIENT_TOOLS.iter().find(|(family, _)| kind.starts_with(family.as_bytes()));
            family.inspect(|(_, hidden_tokens)| tally.known_tokens += hidden_tokens).is_some()
        }
    };
    tally.features.insert(Feature::Tools);
    if !caller_runs_it {
        tally.features.insert(Feature::ServerTools);
    }
    Ok(())
}

/// Reads the `tool` of a block that adds a tool within a turn: a definition, or a reference to a deferred one.
pub fn read_added_tool(added: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    let (start, mut again) = (added.position(), added.clone());
    let kind = text_under("type", added)?.bytes();
    tally.note(added.since(start), PieceKind::Data);
    if kind.ends_with(b"_reference") {
        tally.loads_tools = true;
    }
    if *kind != *b"tool_definition" && !kind.ends_with(b"_reference") {
        return read_tool(&mut again, tally);
    }
    again.object(|value, key| match key {
        b"definition" => read_tool(value, tally),
        _ => Ok(value.skip()?),
    })
}

/// Reads an object such as Gemini's `extra_body`, finding stored input and tools at any depth.
pub fn read_vendor_fields(fields: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    fields.object(|value, key| match key {
        b"cached_content" | b"cachedContent" => {
            if Json::take(value)?.is_on() {
                tally.stored(None);
                tally.hide_items();
                tally.never_known();
            }
            Ok(())
        }
        b"tools" => value.array(|tool| read_tool(tool, tally)),
        _ => read_vendor_fields(value, tally),
    })
}
