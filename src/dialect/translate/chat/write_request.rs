//! Writing a chat request from the neutral form.

use crate::dialect::chat::MAX_CALL_ID_BYTES;
use crate::dialect::json::{Json, JsonWriter};
use crate::dialect::translate::format::PARAGRAPH;
use crate::dialect::translate::openai::{put_common, put_function, put_identity, put_schema, verbosity_for};
use crate::dialect::translate::request::{
    Call, Content, Media, MediaKind, NeutralRequest, OutputFormat, Part, Role, Rules, Source, Target, ToolChoice, Turn,
    Vendor,
};
use crate::dialect::translate::seal::Seal;
use crate::vendors::{ProviderKind, ToolHistory};

pub fn takes_media(media: &Media) -> bool {
    match media.kind() {
        MediaKind::Image => true,
        MediaKind::Audio | MediaKind::Pdf => media.is_inline(),
        MediaKind::Other => false,
    }
}

/// The limits are OpenAI's, which are the lowest of any kind.
pub fn rules(target: Target) -> Rules {
    let (kind, is_claude) = (target.kind.facts(), target.is_claude());
    Rules {
        max_id_bytes: MAX_CALL_ID_BYTES,
        takes_own_ids: !is_claude && !matches!(target.kind, ProviderKind::Openai | ProviderKind::Azure),
        max_temperature: if is_claude { "1" } else { kind.max_temperature },
        max_stops: 4,
        takes_blank_stops: !is_claude,
        takes_any_order: kind.takes_any_order,
        takes_prefill: kind.takes_prefill && !target.is_gemini(),
        schemas: target.schema_vendor().or(target.is_gemini().then_some(Vendor::GeminiOnChat)),
        takes_marks: kind.takes_marks || is_claude,
        needs_marks: is_claude,
    }
}

pub fn write_options(NeutralRequest { toolbox, options, .. }: &NeutralRequest, target: Target, out: &mut JsonWriter) {
    out.put_some("max_tokens", target.cap());
    put_common(toolbox, target, out);
    put_identity("user", options.cache_key.as_ref(), target, out);
    match (&toolbox.choice, toolbox.choice.word()) {
        (ToolChoice::Named(tool), _) => {
            out.key("tool_choice").begin_typed("function").key("function").begin_object();
            out.key("name").text(&tool.name).end_object().end_object()
        }
        (_, Some(word)) => out.put_word("tool_choice", word),
        _ => out,
    };
    match &options.format {
        OutputFormat::Text => &mut *out,
        OutputFormat::Json(..) => out.key("response_format").begin_typed("json_object").end_object(),
        format @ OutputFormat::Schema { .. } => {
            out.key("response_format").begin_typed("json_schema").key("json_schema").begin_object();
            put_schema(format, out).end_object().end_object()
        }
    };
    let sampling = &options.sampling;
    out.copy("temperature", sampling.temperature).copy("top_p", sampling.top_p);
    if !target.is_gemini() {
        out.copy("presence_penalty", sampling.presence_penalty).copy("frequency_penalty", sampling.frequency_penalty);
        out.copy("seed", sampling.seed);
    }
    out.put_list("stop", &options.stops, |stop, out| _ = out.text(stop));
    out.copy("verbosity", verbosity_for(options.verbosity, target)).copy("cache_control", options.mark);
}

pub fn write_prompt(
    NeutralRequest { conversation, toolbox, .. }: &NeutralRequest,
    target: Target,
    out: &mut JsonWriter,
) {
    // A mark needs a list of parts. Then every turn gets one, so that a mark that moves on changes no text.
    let has_lists = rules(target).takes_marks;
    out.key("messages").begin_list();
    write_message("system", conversation.system.iter(), has_lists, out);
    for (turn, answered) in conversation.turns_with_results() {
        if turn.role == Role::Assistant {
            write_assistant(turn, target, out);
            continue;
        }
        answered.iter().for_each(|call| write_result(call, out));
        // A tool's message holds only text, so its media go in the user's message after it.
        let mut media = Some(answered.iter().flat_map(Call::media_of_result));
        for parts in turn.parts.chunk_by(|one, next| one.is_instruction() == next.is_instruction()) {
            let role = if parts[0].is_instruction() { "system" } else { "user" };
            let before = media.take_if(|_| role == "user").into_iter().flatten();
            write_message(role, before.chain(parts), has_lists, out);
        }
        write_message("user", media.into_iter().flatten(), has_lists, out);
    }
    out.end_list().put_list("tools", &toolbox.tools, |tool, out| {
        put_function(tool, out.begin_typed("function").key("function").begin_object());
        out.put_some("strict", tool.is_strict.then_some(true))
            .end_object()
            .copy("cache_control", tool.mark)
            .end_object();
    });
}

/// Writes a message, unless it has no parts.
fn write_message<'a>(
    role: &str,
    parts: impl Iterator<Item = &'a Part<'a>> + Clone,
    is_list: bool,
    out: &mut JsonWriter,
) {
    if parts.clone().next().is_some() {
        put_content(parts, is_list, out.begin_object().put_word("role", role)).end_object();
    }
}

/// Some servers accept only a string, so that is written wherever it will do.
fn put_content<'a, 'w>(
    parts: impl Iterator<Item = &'a Part<'a>> + Clone,
    is_list: bool,
    out: &'w mut JsonWriter,
) -> &'w mut JsonWriter {
    if is_list || parts.clone().any(|part| part.media().is_some() || !part.mark.is_null()) {
        out.put_list("content", parts, write_part)
    } else {
        out.key("content").joined(parts.filter_map(Part::text), PARAGRAPH)
    }
}

fn write_part(part: &Part, out: &mut JsonWriter) {
    match &part.content {
        Content::Text(text) | Content::Instruction(text) => out.begin_typed("text").key("text").string([text.raw()]),
        Content::Media(media) => match (media.kind(), &media.source) {
            (MediaKind::Audio, Source::Inline(data)) => {
                out.begin_typed("input_audio").key("input_audio").begin_object().key("data").string([data.raw()]);
                out.put_word("format", if media.media_type.ends_with("wav") { "wav" } else { "mp3" })
            }
            (MediaKind::Image, _) => {
                media.write_url(out.begin_typed("image_url").key("image_url").begin_object().key("url"));
                out.copy("detail", if media.detail.is("original") { Json::NULL } else { media.detail })
            }
            _ => {
                out.begin_typed("file").key("file").begin_object().put("filename", media.filename());
                media.write_url(out.key("file_data"))
            }
        }
        .end_object(),
    };
    out.copy("cache_control", part.mark).end_object();
}

fn write_assistant(turn: &Turn, target: Target, out: &mut JsonWriter) {
    let kind = target.kind.facts();
    out.begin_object().put_word("role", "assistant");
    match turn.parts.is_empty() {
        true => out.key("content").raw("null"),
        false => put_content(turn.parts.iter(), rules(target).takes_marks, out),
    };
    let (mut reasoning, mut signature) = (String::new(), None);
    for seal in turn.seals() {
        match seal {
            Seal::Unsigned(text) if kind.takes_reasoning && !turn.calls.is_empty() => reasoning += text,
            Seal::Thought(its) if kind.tool_history == Some(ToolHistory::Signed) || target.is_gemini() => {
                signature = signature.or(Some(its))
            }
            _ => {}
        }
    }
    if !reasoning.is_empty() {
        out.key("reasoning_content").text(&reasoning);
    }
    out.put_list("tool_calls", &turn.calls, |call, out| {
        out.begin_typed("function").key("id").text(&call.id).key("function").begin_object();
        out.key("name").text(&call.name.name).key("arguments").string([call.arguments.raw()]).end_object();
        if let Some(signature) = signature.take() {
            out.key("extra_content").begin_object().key("google").begin_object();
            out.key("thought_signature").text(signature).end_object().end_object();
        }
        out.end_object();
    });
    out.end_object();
}

fn write_result(call: &Call, out: &mut JsonWriter) {
    let Some(result) = &call.result else { return };
    out.begin_object().put_word("role", "tool").key("tool_call_id").text(&call.id).key("content");
    if result.mark.is_null() || result.texts_with_warning().next().is_none() {
        out.joined(result.texts_with_warning(), PARAGRAPH);
    } else {
        out.begin_list().begin_typed("text").key("text").joined(result.texts_with_warning(), PARAGRAPH);
        out.put("cache_control", result.mark).end_object().end_list();
    }
    out.end_object();
}
