//! Writing a request for `generateContent` from the neutral form.

use crate::dialect::json::JsonWriter;
use crate::dialect::translate::format::PARAGRAPH;
use crate::dialect::translate::reply::write_arguments;
use crate::dialect::translate::request::{
    Call, Content, Media, NeutralRequest, OutputFormat, Part, Role, Rules, Source, Target, ToolChoice, Turn,
};
use crate::dialect::translate::seal::{NO_THOUGHT_SIGNATURE, Seal};
use crate::facts::Effort;

pub fn takes_media(_: &Media) -> bool {
    true
}

/// Ids aren't sent, since Vertex refuses them. Google matches a result to its call by name and order.
pub fn rules(_: Target) -> Rules {
    Rules {
        max_id_bytes: usize::MAX,
        takes_own_ids: false,
        max_temperature: "2",
        max_stops: 5,
        takes_blank_stops: true,
        takes_any_order: false,
        takes_prefill: false,
        schemas: None,
        takes_marks: false,
        needs_marks: false,
    }
}

/// The penalties are left out, since most of Google's models refuse them.
pub fn write_options(NeutralRequest { toolbox, options, .. }: &NeutralRequest, target: Target, out: &mut JsonWriter) {
    let sampling = &options.sampling;
    out.put_some("stream", target.facts.stream.then_some(true));
    out.key("generationConfig").begin_object().put_some("maxOutputTokens", target.cap());
    out.copy("temperature", sampling.temperature).copy("topP", sampling.top_p).copy("topK", sampling.top_k);
    out.put_some("seed", sampling.seed.as_str().parse::<i32>().ok());
    out.put_list("stopSequences", &options.stops, |stop, out| _ = out.text(stop));
    if !matches!(options.format, OutputFormat::Text) {
        out.put_word("responseMimeType", "application/json");
    }
    if let OutputFormat::Schema { schema, .. } = &options.format {
        out.put("responseJsonSchema", schema.json());
    }
    if options.shows_reasoning && target.facts.effort > Some(Effort::None) && target.effort > Some(Effort::None) {
        out.key("thinkingConfig").raw(r#"{"includeThoughts":true}"#);
    }
    out.end_object();

    let mode = match toolbox.choice {
        ToolChoice::Default => return,
        ToolChoice::Auto => "AUTO",
        ToolChoice::None => "NONE",
        ToolChoice::Required | ToolChoice::Named(_) => "ANY",
    };
    out.key("toolConfig").begin_object().key("functionCallingConfig").begin_object().put_word("mode", mode);
    if let ToolChoice::Named(tool) = &toolbox.choice {
        out.key("allowedFunctionNames").begin_list().text(&tool.name).end_list();
    }
    out.end_object().end_object();
}

pub fn write_prompt(NeutralRequest { conversation, toolbox, .. }: &NeutralRequest, _: Target, out: &mut JsonWriter) {
    if !toolbox.tools.is_empty() {
        out.key("tools").begin_list().begin_object().put_list("functionDeclarations", &toolbox.tools, |tool, out| {
            tool.put_name_and_description(out.begin_object());
            out.put("parametersJsonSchema", tool.parameters.json()).end_object();
        });
        out.end_object().end_list();
    }
    if !conversation.system.is_empty() {
        out.key("systemInstruction").begin_object().put_list("parts", &conversation.system, write_part).end_object();
    }
    out.put_list("contents", conversation.turns_with_results(), |(turn, answered), out| {
        let role = if turn.role == Role::Assistant { "model" } else { "user" };
        out.begin_object().put_word("role", role).key("parts").begin_list();
        answered.iter().for_each(|call| write_result(call, out));
        answered.iter().flat_map(Call::media_of_result).chain(&turn.parts).for_each(|part| write_part(part, out));
        write_calls(turn, out);
        out.end_list().end_object();
    });
}

/// The first call of each turn must have a signature.
fn write_calls(turn: &Turn, out: &mut JsonWriter) {
    let own = turn.seals().find_map(|seal| if let Seal::Thought(its) = seal { Some(its) } else { None });
    let mut signature = Some(own.map_or(NO_THOUGHT_SIGNATURE, String::as_str));
    for call in &turn.calls {
        out.begin_object().key("functionCall").begin_object().key("name").text(&call.name.name);
        write_arguments(call.arguments.raw(), out.key("args")).end_object();
        if let Some(signature) = signature.take() {
            out.key("thoughtSignature").text(signature);
        }
        out.end_object();
    }
}

fn write_result(call: &Call, out: &mut JsonWriter) {
    let Some(result) = &call.result else { return };
    out.begin_object().key("functionResponse").begin_object().key("name").text(&call.name.name);
    out.key("response").begin_object().key(if result.is_error { "error" } else { "output" });
    out.joined(result.parts.iter().filter_map(Part::text), PARAGRAPH).end_object().end_object().end_object();
}

fn write_part(part: &Part, out: &mut JsonWriter) {
    out.begin_object();
    match &part.content {
        Content::Text(text) | Content::Instruction(text) => out.key("text").string([text.raw()]),
        Content::Media(media) => {
            match &media.source {
                Source::Inline(data) => out.key("inlineData").begin_object().key("data").string([data.raw()]),
                Source::Url(url) => out.key("fileData").begin_object().put("fileUri", *url),
            };
            out.key("mimeType").text(&media.media_type).end_object()
        }
    }
    .end_object();
}
