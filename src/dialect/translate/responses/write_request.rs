//! Writing a Responses request from the neutral form.

use crate::dialect::json::{Json, JsonWriter};
use crate::dialect::translate::format::PARAGRAPH;
use crate::dialect::translate::openai::{put_common, put_function, put_identity, put_schema, verbosity_for};
use crate::dialect::translate::request::{
    Call, Content, Media, MediaKind, NeutralRequest, OutputFormat, Part, Role, Rules, Target, ToolChoice, Turn,
};
use crate::dialect::translate::seal::Seal;
use crate::pricing::Capability;

pub const MAX_CALL_ID_BYTES: usize = 64;

pub fn takes_media(media: &Media) -> bool {
    matches!(media.kind(), MediaKind::Image | MediaKind::Pdf)
}

pub fn rules(target: Target) -> Rules {
    Rules {
        max_id_bytes: MAX_CALL_ID_BYTES,
        takes_own_ids: false,
        max_temperature: target.kind.facts().max_temperature,
        max_stops: 0,
        takes_blank_stops: false,
        takes_any_order: target.kind.facts().takes_any_order,
        takes_prefill: target.kind.facts().takes_prefill,
        schemas: target.schema_vendor(),
        takes_marks: false,
        needs_marks: false,
    }
}

pub fn write_options(NeutralRequest { toolbox, options, .. }: &NeutralRequest, target: Target, out: &mut JsonWriter) {
    // The caller can't name a stored response, so none is stored and the reasoning comes back encrypted.
    out.put_some("max_output_tokens", target.cap()).key("store").raw("false");
    if target.model.can(Capability::Reasoning) && !target.kind.facts().rejects.contains(&"store") {
        out.key("include").raw(r#"["reasoning.encrypted_content"]"#);
    }
    put_common(toolbox, target, out);
    put_identity("safety_identifier", options.cache_key.as_ref(), target, out);
    match (&toolbox.choice, toolbox.choice.word()) {
        (ToolChoice::Named(tool), _) => {
            out.key("tool_choice").begin_typed("function").key("name").text(&tool.name).end_object()
        }
        (_, Some(word)) => out.put_word("tool_choice", word),
        _ => out,
    };
    out.copy("temperature", options.sampling.temperature).copy("top_p", options.sampling.top_p);
    let verbosity = verbosity_for(options.verbosity, target);
    let kind = match options.format {
        OutputFormat::Text if verbosity.is_null() => return,
        OutputFormat::Text => "text",
        OutputFormat::Json(..) => "json_object",
        OutputFormat::Schema { .. } => "json_schema",
    };
    out.key("text").begin_object().copy("verbosity", verbosity).key("format").begin_typed(kind);
    put_schema(&options.format, out).end_object().end_object();
}

pub fn write_prompt(
    NeutralRequest { conversation, toolbox, .. }: &NeutralRequest,
    target: Target,
    out: &mut JsonWriter,
) {
    out.put_list("tools", &toolbox.tools, |tool, out| {
        put_function(tool, out.begin_typed("function")).key("strict").value(tool.is_strict).end_object();
    });
    out.key("input").begin_list();
    // Not in `instructions`, where OpenAI doesn't look for the word that free JSON needs.
    write_message("system", &conversation.system, out);
    for (turn, answered) in conversation.turns_with_results() {
        if turn.role == Role::Assistant {
            write_assistant(turn, target, out);
            continue;
        }
        answered.iter().for_each(|call| write_result(call, out));
        for parts in turn.parts.chunk_by(|one, next| one.is_instruction() == next.is_instruction()) {
            write_message(if parts[0].is_instruction() { "system" } else { "user" }, parts, out);
        }
    }
    out.end_list();
}

/// Writes a message, unless it has no parts.
fn write_message(role: &str, parts: &[Part], out: &mut JsonWriter) {
    if parts.is_empty() {
        return;
    }
    out.begin_typed("message").put_word("role", role);
    match parts.iter().any(|part| part.media().is_some()) {
        true => out.put_list("content", parts, write_part),
        false => out.key("content").joined(parts.iter().filter_map(Part::text), PARAGRAPH),
    }
    .end_object();
}

fn write_assistant(turn: &Turn, target: Target, out: &mut JsonWriter) {
    for (seal, parts, calls) in turn.steps() {
        if let Some(Seal::Encrypted { id, content, .. }) = seal.filter(|_| target.model.can(Capability::Reasoning)) {
            out.begin_typed("reasoning").key("id").text(id).key("summary").raw("[]");
            out.key("encrypted_content").text(content).end_object();
        }
        write_message("assistant", parts, out);
        for call in calls {
            out.begin_typed("function_call").key("call_id").text(&call.id).key("name").text(&call.name.name);
            out.key("arguments").string([call.arguments.raw()]).end_object();
        }
    }
}

fn write_result(call: &Call, out: &mut JsonWriter) {
    let Some(result) = &call.result else { return };
    out.begin_typed("function_call_output").key("call_id").text(&call.id).key("output");
    if call.media_of_result().next().is_none() {
        out.joined(result.texts_with_warning(), PARAGRAPH);
    } else {
        out.begin_list();
        if result.is_error {
            out.begin_typed("input_text").put_word("text", "Error:").end_object();
        }
        result.parts.iter().for_each(|part| write_part(part, out));
        out.end_list();
    }
    out.end_object();
}

fn write_part(part: &Part, out: &mut JsonWriter) {
    match &part.content {
        Content::Text(text) | Content::Instruction(text) => {
            out.begin_typed("input_text").key("text").string([text.raw()])
        }
        Content::Media(media) if media.kind() == MediaKind::Image => {
            out.begin_typed("input_image").put("detail", media.detail.or(Json::valid(br#""auto""#)));
            media.write_url(out.key("image_url"))
        }
        Content::Media(media) if media.is_inline() => {
            media.write_url(out.begin_typed("input_file").put("filename", media.filename()).key("file_data"))
        }
        Content::Media(media) => media.write_url(out.begin_typed("input_file").key("file_url")),
    }
    .end_object();
}
