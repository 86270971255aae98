//! Reading and editing a chat request.

use super::Chat;
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, Json, Kind, Text, quoted};
use crate::dialect::request::{
    Editor, FieldKind, FieldTable, GENERATION_FIELDS, InputTally, ItemRole, PieceKind, RequestDialect,
    object_with_unique, read_cache_mark, read_content, read_tools,
};
use crate::facts::{Effort, Feature};
use crate::vendors::{CapField, ProviderQuirks};

const FIELDS: FieldTable = &[
    ("messages", FieldKind::Input),
    ("stream_options", FieldKind::StreamOptions),
    ("response_format", FieldKind::Format),
    ("reasoning_effort", FieldKind::Effort),
    ("reasoning", FieldKind::Uses(Feature::Reasoning)),
    ("functions", FieldKind::Tools),
    ("modalities", FieldKind::Extras),
    ("audio", FieldKind::Uses(Feature::AudioOutput)),
    ("prediction", FieldKind::Prediction),
];

impl RequestDialect for Chat {
    fn path(&self) -> &'static str {
        "chat/completions"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[FIELDS, GENERATION_FIELDS]
    }

    fn read_input(&self, messages: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        tally.items(messages, read_message)
    }

    fn cap_name(&self, quirks: &ProviderQuirks) -> Option<&'static str> {
        Some(match quirks.cap_field {
            CapField::MaxTokens => "max_tokens",
            CapField::MaxCompletionTokens => "max_completion_tokens",
        })
    }

    fn set_effort(&self, editor: &mut Editor, effort: Effort) -> Result<(), BadRequest> {
        editor.set("reasoning_effort", quoted(effort.as_str()));
        Ok(())
    }

    fn add_instructions(&self, editor: &mut Editor, instructions: &str) -> Result<(), BadRequest> {
        editor.prepend_item("messages", &format!(r#"{{"role":"system","content":{}}}"#, quoted(instructions)))
    }
}

fn read_message(message: &mut Cursor, tally: &mut InputTally) -> Result<ItemRole, BadRequest> {
    if message.kind() != Kind::Object {
        tally.data(message)?;
        return Ok(ItemRole::Unknown);
    }
    let (mut role, mut answered_call) = (Text::EMPTY, Text::EMPTY);
    object_with_unique(message, ["role", "content"], |value, key| {
        let start = value.position();
        match key {
            _ if value.kind() == Kind::Null => value.skip()?,
            b"role" => role = tally.string(value, PieceKind::Data)?,
            b"content" => read_content(value, tally)?,
            b"cache_control" => read_cache_mark(value, tally)?,
            b"tools" => read_tools(value, tally)?,
            b"tool_call_id" => answered_call = tally.string(value, PieceKind::Data)?,
            b"tool_calls" => {
                value.array(|call| read_call(call, tally))?;
                tally.note(value.since(start), PieceKind::Data);
            }
            b"reasoning_details" => {
                Json::take(&mut value.clone())?.each(["data"]).for_each(|[data]| tally.note_envelope(data.text()));
                tally.data(value)?;
            }
            // The older form of a tool call. Neither it nor its result has an id.
            b"function_call" => {
                tally.call(Text::EMPTY)?;
                tally.data(value)?;
            }
            // A reference to an earlier spoken answer, which the provider has stored.
            b"audio" => {
                tally.features.insert(Feature::Audio);
                tally.stored(None);
                value.skip()?;
            }
            _ => tally.data(value)?,
        }
        Ok(())
    })?;
    Ok(match &*role.bytes() {
        b"tool" | b"function" => {
            tally.result(answered_call);
            ItemRole::ToolResult
        }
        other => ItemRole::of_message(other),
    })
}

fn read_call(call: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    let mut id = Text::EMPTY;
    object_with_unique(call, ["id"], |value, key| match key {
        b"id" => Ok(value.text_or_empty().map(|text| id = text)?),
        b"cache_control" => read_cache_mark(value, tally),
        _ => Ok(value.skip()?),
    })?;
    tally.call(id)
}
