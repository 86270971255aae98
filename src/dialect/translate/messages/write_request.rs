//! Writing a Messages request from the neutral form.

use crate::dialect::json::JsonWriter;
use crate::dialect::translate::reply::write_arguments;
use crate::dialect::translate::request::{
    Call, Content, Media, MediaKind, NeutralRequest, OutputFormat, Part, Role, Rules, Sampling, Source, Target,
    ToolChoice, Toolbox, hashed,
};
use crate::dialect::translate::seal::Seal;
use crate::facts::Effort;

/// The cap to send if neither the call nor the model has one, since Messages requires it.
const USUAL_CAP: u64 = 4096;
const MAX_USER_BYTES: usize = 256;

pub fn takes_media(media: &Media) -> bool {
    matches!(media.kind(), MediaKind::Image | MediaKind::Pdf)
}

pub fn rules(target: Target) -> Rules {
    Rules {
        max_id_bytes: 64,
        takes_own_ids: false,
        max_temperature: "1",
        max_stops: usize::MAX,
        takes_blank_stops: false,
        takes_any_order: false,
        takes_prefill: !asks_for_thinking(target),
        schemas: target.schema_vendor(),
        takes_marks: true,
        needs_marks: true,
    }
}

fn asks_for_thinking(target: Target) -> bool {
    target.facts.effort > Some(Effort::Minimal) && target.effort > Some(Effort::None)
}

pub fn write_options(NeutralRequest { toolbox, options, .. }: &NeutralRequest, target: Target, out: &mut JsonWriter) {
    out.put_count("max_tokens", target.cap().or(target.model.max_output_tokens).unwrap_or(USUAL_CAP));
    out.put_some("stream", target.facts.stream.then_some(true));
    put_choice(toolbox, out);
    if let OutputFormat::Schema { schema, .. } = &options.format {
        out.key("output_config").begin_object().key("format").begin_typed("json_schema");
        out.put("schema", schema.json()).end_object().end_object();
    }
    // Anthropic refuses thinking beside a forced tool call, and sampling beside thinking.
    if asks_for_thinking(target) && !toolbox.choice.is_forced() {
        out.key("thinking").begin_typed("adaptive").end_object();
    } else {
        put_sampling(&options.sampling, out);
    }
    out.put_list("stop_sequences", &options.stops, |stop, out| _ = out.text(stop));
    if let Some(user) = target.user {
        out.key("metadata").begin_object().key("user_id");
        if is_refused_as_user(user) { out.text(&hashed(user)) } else { out.text(user) }.end_object();
    }
    out.copy("cache_control", options.mark);
}

/// Anthropic refuses an id that is long, or that looks like an email address or a phone number.
fn is_refused_as_user(user: &str) -> bool {
    let is_phone_number = user.len() >= 10 && user.bytes().all(|it| it.is_ascii_digit() || b"+-(). ".contains(&it));
    user.len() > MAX_USER_BYTES || user.contains('@') || is_phone_number
}

fn put_sampling(&Sampling { temperature, top_p, top_k, .. }: &Sampling, out: &mut JsonWriter) {
    // Google's SDKs write `top_k` as a fraction.
    let top_k = top_k.as_str().parse().ok().map(|top_k: f64| top_k as u64);
    out.copy("temperature", temperature).copy("top_p", top_p).put_some("top_k", top_k);
}

fn put_choice(&Toolbox { ref choice, is_one_at_a_time, .. }: &Toolbox, out: &mut JsonWriter) {
    match choice {
        ToolChoice::Default if !is_one_at_a_time => return,
        ToolChoice::Default | ToolChoice::Auto => out.key("tool_choice").begin_typed("auto"),
        ToolChoice::None => out.key("tool_choice").begin_typed("none"),
        ToolChoice::Required => out.key("tool_choice").begin_typed("any"),
        ToolChoice::Named(tool) => out.key("tool_choice").begin_typed("tool").key("name").text(&tool.name),
    };
    let is_one_at_a_time = is_one_at_a_time && *choice != ToolChoice::None;
    out.put_some("disable_parallel_tool_use", is_one_at_a_time.then_some(true)).end_object();
}

pub fn write_prompt(NeutralRequest { conversation, toolbox, .. }: &NeutralRequest, _: Target, out: &mut JsonWriter) {
    out.put_list("tools", &toolbox.tools, |tool, out| {
        tool.put_name_and_description(out.begin_object()).put("input_schema", tool.parameters.json());
        out.put_some("strict", tool.is_strict.then_some(true)).copy("cache_control", tool.mark).end_object();
    });
    out.put_list("system", &conversation.system, write_part);
    out.put_list("messages", conversation.turns_with_results(), |(turn, answered), out| {
        let role = if turn.role == Role::Assistant { "assistant" } else { "user" };
        out.begin_object().put_word("role", role).key("content").begin_list();
        answered.iter().for_each(|call| write_result(call, out));
        for (seal, parts, calls) in turn.steps() {
            seal.into_iter().for_each(|seal| write_thinking(seal, out));
            parts.iter().for_each(|part| write_part(part, out));
            for call in calls {
                out.begin_typed("tool_use").key("id").text(&call.id).key("name").text(&call.name.name);
                write_arguments(call.arguments.raw(), out.key("input")).copy("cache_control", call.mark).end_object();
            }
        }
        out.end_list().end_object();
    });
}

/// Writes reasoning that Anthropic has signed. It refuses any other.
fn write_thinking(seal: &Seal, out: &mut JsonWriter) {
    match seal {
        Seal::Thinking { text, signature, .. } => {
            out.begin_typed("thinking").key("thinking").text(text).key("signature").text(signature).end_object();
        }
        Seal::Redacted { data, .. } => _ = out.begin_typed("redacted_thinking").key("data").text(data).end_object(),
        _ => {}
    }
}

fn write_result(call: &Call, out: &mut JsonWriter) {
    let Some(result) = &call.result else { return };
    out.begin_typed("tool_result").key("tool_use_id").text(&call.id).put_list("content", &result.parts, write_part);
    // Anthropic refuses an error that says nothing.
    if result.is_error && result.parts.is_empty() {
        out.put_word("content", "Error");
    }
    out.put_some("is_error", result.is_error.then_some(true)).copy("cache_control", result.mark).end_object();
}

fn write_part(part: &Part, out: &mut JsonWriter) {
    match &part.content {
        Content::Text(text) | Content::Instruction(text) => out.begin_typed("text").key("text").string([text.raw()]),
        Content::Media(media) => {
            out.begin_typed(if media.kind() == MediaKind::Image { "image" } else { "document" }).key("source");
            match &media.source {
                Source::Url(url) => out.begin_typed("url").put("url", *url),
                Source::Inline(data) => {
                    out.begin_typed("base64").key("media_type").text(&media.media_type).key("data").string([data.raw()])
                }
            }
            .end_object()
        }
    };
    out.copy("cache_control", part.mark).end_object();
}
