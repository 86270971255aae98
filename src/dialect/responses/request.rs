//! Reading and editing a responses request.

use super::Responses;
use crate::dialect::json::{Cursor, Kind, Text, quoted};
use crate::dialect::request::{
    Editor, FieldKind, FieldTable, GENERATION_FIELDS, InputTally, ItemRole, PieceKind, RequestDialect,
    object_with_unique, read_content, read_tools, short_name,
};
use crate::dialect::translate::{is_envelope, is_our_id};
use crate::dialect::{BadRequest, Request};
use crate::facts::{Effort, Feature};
use crate::vendors::ProviderQuirks;

const FIELDS: FieldTable = &[
    ("input", FieldKind::Input),
    ("instructions", FieldKind::Instructions),
    ("reasoning", FieldKind::Reasoning),
    ("text", FieldKind::TextOptions),
    ("include", FieldKind::Extras),
    ("previous_response_id", FieldKind::PreviousResponse),
    ("conversation", FieldKind::Stored),
    ("prompt", FieldKind::Stored),
    // Both make the provider run the model again by itself, and it doesn't say that the cap covers that.
    ("multi_agent", FieldKind::Uses(Feature::ServerTools)),
    ("context_management", FieldKind::Uses(Feature::ServerTools)),
    ("background", FieldKind::Uses(Feature::Background)),
    ("store", FieldKind::Own),
];

impl RequestDialect for Responses {
    fn path(&self) -> &'static str {
        "responses"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[FIELDS, GENERATION_FIELDS]
    }

    fn read_input(&self, input: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        match input.kind() {
            Kind::Array => input.array(|item| tally.item(item, read_item)),
            _ => tally.item(input, read_item),
        }
    }

    fn refine(&self, request: &mut Request) -> Result<(), BadRequest> {
        match is_our_id("resp", request.text("previous_response_id").as_bytes()) {
            true => Err(BadRequest::not_stored("previous_response_id")),
            false => Ok(()),
        }
    }

    fn cap_name(&self, _: &ProviderQuirks) -> Option<&'static str> {
        Some("max_output_tokens")
    }

    fn set_effort(&self, editor: &mut Editor, effort: Effort) -> Result<(), BadRequest> {
        editor.set_inside("reasoning", "effort", &quoted(effort.as_str()))
    }

    fn add_instructions(&self, editor: &mut Editor, instructions: &str) -> Result<(), BadRequest> {
        editor.prepend_text("instructions", instructions)
    }
}

/// The members of one input item. Its `type` may come last, so it is classified only once all are read.
#[derive(Default)]
struct ItemFields<'a> {
    kind: Text<'a>,
    role: Text<'a>,
    id: Text<'a>,
    call_id: Text<'a>,
    sealed: Text<'a>,
}

fn read_item(item: &mut Cursor, tally: &mut InputTally) -> Result<ItemRole, BadRequest> {
    if item.kind() != Kind::Object {
        tally.prose(item)?;
        return Ok(ItemRole::Unknown);
    }
    let mut keys = ItemFields::default();
    object_with_unique(item, ["type", "role", "content", "id", "output", "encrypted_content"], |value, key| {
        match key {
            _ if value.kind() == Kind::Null => value.skip()?,
            b"type" => keys.kind = value.text_or_empty()?,
            b"id" => keys.id = value.text_or_empty()?,
            b"role" => keys.role = tally.string(value, PieceKind::Data)?,
            b"call_id" | b"approval_request_id" => keys.call_id = tally.string(value, PieceKind::Data)?,
            b"content" | b"output" | b"summary" => read_content(value, tally)?,
            b"encrypted_content" => keys.sealed = tally.string(value, PieceKind::Sealed)?,
            b"tools" => read_tools(value, tally)?,
            b"status" => value.skip()?,
            _ => tally.data(value)?,
        }
        Ok(())
    })?;
    keys.judge(tally)
}

impl ItemFields<'_> {
    fn judge(&self, tally: &mut InputTally) -> Result<ItemRole, BadRequest> {
        let call_id = if self.call_id.raw.is_empty() { self.id } else { self.call_id };
        // Reasoning from a translated reply is stored nowhere, and its bytes bound it.
        let is_ours = is_our_id("rs", self.id.raw) || is_envelope(self.sealed.raw);
        tally.has_envelope |= is_ours;
        let (has_id, is_sealed) = (!self.id.raw.is_empty() && !is_ours, !self.sealed.raw.is_empty() && !is_ours);
        let mut is_stored = is_sealed;
        let role = match &*self.kind.bytes() {
            b"" | b"message" if !self.role.raw.is_empty() => ItemRole::of_message(&self.role.bytes()),
            // Codex offers its tools in an item, whose id points at nothing stored.
            b"additional_tools" => ItemRole::Instructions,
            b"reasoning" => {
                tally.features.insert(Feature::Reasoning);
                is_stored |= has_id;
                ItemRole::Reasoning
            }
            b"function_call" | b"custom_tool_call" | b"mcp_approval_request" => {
                tally.call(call_id)?;
                ItemRole::Assistant
            }
            // A call of the provider's own tool has no `call_id`, and the provider may add back what it found or made.
            kind if kind.ends_with(b"_call") => {
                tally.call(call_id)?;
                if self.call_id.raw.is_empty() {
                    is_stored = true;
                    tally.pairing.add_result(call_id);
                }
                ItemRole::Assistant
            }
            kind if kind.ends_with(b"_output") || kind == b"mcp_approval_response" => {
                tally.result(call_id);
                ItemRole::ToolResult
            }
            // An `item_reference`, whose type may be left out, a compaction, or something newer.
            _ => {
                is_stored |= has_id;
                ItemRole::Unknown
            }
        };
        if is_sealed && role == ItemRole::Reasoning {
            tally.sealed_reasoning(short_name(self.id));
        } else if is_stored {
            tally.stored(short_name(self.id));
        }
        Ok(role)
    }
}
