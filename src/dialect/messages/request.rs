//! Reading and editing a Messages request.

use super::{Messages, tier};
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, Json, Text, quoted};
use crate::dialect::request::{
    Editor, FieldKind, FieldTable, GENERATION_FIELDS, InputTally, ItemRole, PieceKind, RequestDialect,
    object_with_unique, read_content, read_effort, read_format, read_tools, required_name, text_under,
};
use crate::facts::{CallFacts, Effort, Feature};
use crate::vendors::ProviderQuirks;

/// The smallest thinking budget that the provider accepts.
const MIN_THINKING_BUDGET: u64 = 1024;

const FIELDS: FieldTable = &[
    ("messages", FieldKind::Input),
    ("system", FieldKind::Instructions),
    ("thinking", FieldKind::Own),
    ("output_config", FieldKind::Own),
    ("output_format", FieldKind::Format),
    ("context_management", FieldKind::Own),
    ("speed", FieldKind::Own),
    ("inference_geo", FieldKind::Own),
    // On this route the field chooses prepaid capacity, and never a higher price.
    ("service_tier", FieldKind::Own),
    ("stop_sequences", FieldKind::Uses(Feature::OutputControls)),
    ("top_k", FieldKind::Uses(Feature::Sampling)),
    ("container", FieldKind::Uses(Feature::ServerTools)),
    ("mcp_servers", FieldKind::Uses(Feature::ServerTools)),
    ("compaction", FieldKind::Uses(Feature::ServerTools)),
    ("thread", FieldKind::Stored),
    ("fallbacks", FieldKind::Refused("lets a model answer whose price was not held. Use the gateway's `fallbacks`")),
];

impl RequestDialect for Messages {
    fn path(&self) -> &'static str {
        "messages"
    }

    fn fields(&self) -> &'static [FieldTable] {
        &[FIELDS, GENERATION_FIELDS]
    }

    fn read_input(&self, messages: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
        tally.items(messages, read_message)?;
        if tally.last_role == Some(ItemRole::Assistant) {
            tally.features.insert(Feature::Prefill);
        }
        Ok(())
    }

    fn read_own(
        &self,
        name: &str,
        value: &mut Cursor,
        facts: &mut CallFacts,
        tally: &mut InputTally,
    ) -> Result<(), BadRequest> {
        match name {
            "thinking" => match &*text_under("type", value)?.bytes() {
                b"disabled" => facts.effort = Some(Effort::None),
                _ => {
                    tally.features.insert(Feature::Reasoning);
                    facts.effort.get_or_insert(Effort::High);
                }
            },
            "output_config" => read_output_config(value, facts, tally)?,
            "context_management" => read_context_edits(value, tally)?,
            "speed" | "inference_geo" => {
                let (this, other) = (required_name(name, value)?, facts.service_tier.take().unwrap_or_default());
                facts.service_tier = if name == "speed" { tier(&this, &other) } else { tier(&other, &this) };
            }
            _ => value.skip()?,
        }
        Ok(())
    }

    fn cap_name(&self, _: &ProviderQuirks) -> Option<&'static str> {
        Some("max_tokens")
    }

    /// Lowers the thinking budget, which must stay under the cap, so that half of the cap is left for the answer.
    fn follow_cap(&self, editor: &mut Editor, cap: u64) -> Result<(), BadRequest> {
        let Some(budget) = Json::parse(editor.get("thinking"))?.get("budget_tokens").whole_number() else {
            return Ok(());
        };
        if cap <= MIN_THINKING_BUDGET {
            remove_thinking(editor);
            return Ok(());
        }
        editor.set_inside("thinking", "budget_tokens", &budget.min(MIN_THINKING_BUDGET.max(cap / 2)).to_string())
    }

    fn set_effort(&self, editor: &mut Editor, effort: Effort) -> Result<(), BadRequest> {
        if effort == Effort::None {
            editor.drops_thinking = !Json::parse(editor.get("thinking"))?.get("type").is("disabled");
            editor.set("thinking", r#"{"type":"disabled"}"#);
            editor.remove_named(&["context_management"]);
            let has_effort = !Json::parse(editor.get("output_config"))?.get("effort").is_null();
            return if has_effort { editor.set_inside("output_config", "effort", "null") } else { Ok(()) };
        }
        // Only adaptive thinking obeys an effort, so any other kind is removed. Every model accepts a call without it.
        let thinking = Json::parse(editor.get("thinking"))?;
        if !thinking.is_null() && !thinking.get("type").is("adaptive") {
            remove_thinking(editor);
        }
        editor.set_inside("output_config", "effort", &quoted(effort.as_str()))
    }

    fn add_instructions(&self, editor: &mut Editor, instructions: &str) -> Result<(), BadRequest> {
        if editor.get("system").starts_with(b"[") {
            editor.prepend_item("system", &format!(r#"{{"type":"text","text":{}}}"#, quoted(instructions)))
        } else {
            editor.prepend_text("system", instructions)
        }
    }

    fn accepts_blank_text(&self) -> bool {
        false
    }
}

/// Turns thinking off. Context edits go too, since the one that clears old thinking is refused without it.
fn remove_thinking(editor: &mut Editor) {
    editor.drops_thinking = true;
    editor.remove_named(&["thinking", "context_management"]);
}

fn read_output_config(config: &mut Cursor, facts: &mut CallFacts, tally: &mut InputTally) -> Result<(), BadRequest> {
    object_with_unique(config, ["effort", "format"], |value, key| {
        match key {
            b"effort" if facts.effort != Some(Effort::None) => {
                facts.effort = read_effort(value, tally)?.or(facts.effort)
            }
            b"format" => read_format(value, tally)?,
            _ => value.skip()?,
        }
        Ok(())
    })
}

/// Reads `context_management`. An edit that clears only shrinks the input. Any other, such as compaction, may run the
/// model again outside the cap.
fn read_context_edits(options: &mut Cursor, tally: &mut InputTally) -> Result<(), BadRequest> {
    options.object(|edits, _| {
        edits.array(|edit| {
            let keep = Json::take(&mut edit.clone())?.get("keep");
            let keeps_all = keep.get("type").or(keep).is("all");
            let kind = text_under("type", edit)?.bytes();
            if !kind.starts_with(b"clear_") {
                tally.features.insert(Feature::ServerTools);
            }
            // Claude Code always asks for an edit that keeps all thinking. That clears nothing, so its prefix can be
            // known.
            if !(kind.starts_with(b"clear_thinking_") && keeps_all) {
                tally.never_known();
            }
            Ok(())
        })
    })
}

fn read_message(message: &mut Cursor, tally: &mut InputTally) -> Result<ItemRole, BadRequest> {
    let mut role = Text::EMPTY;
    object_with_unique(message, ["role", "content"], |value, key| {
        match key {
            b"role" => role = tally.string(value, PieceKind::Data)?,
            b"content" => read_content(value, tally)?,
            b"tools" => read_tools(value, tally)?,
            _ => tally.data(value)?,
        }
        Ok(())
    })?;
    Ok(match ItemRole::of_message(&role.bytes()) {
        // A system message here is valid only after its own user turn, so trimming can neither drop it nor keep it
        // alone.
        ItemRole::Instructions => ItemRole::Unknown,
        role => role,
    })
}
