//! Reading a chat request into the neutral form.

use crate::dialect::json::{Json, exactly};
use crate::dialect::translate::format::fields;
use crate::dialect::translate::openai::mark_of;
use crate::dialect::translate::request::{
    Call, Conversation, Media, NeutralRequest, OutputFormat, Part, Role, Sampling, Schema, Tool, ToolChoice, ToolName,
    ToolResult, Toolbox, refuse_any, type_has_no_equal,
};
use crate::dialect::translate::seal::{Seal, from_envelope};
use crate::dialect::{BadRequest, Request};

/// Fields that the caller depends on and that aren't translated, so the call is refused. Any other field that isn't read
/// here is dropped.
const REFUSED: [&str; 11] = [
    "logprobs",
    "top_logprobs",
    "audio",
    "functions",
    "web_search_options",
    "search_parameters",
    "data_sources",
    "plugins",
    "json_schema",
    "guided_json",
    "structured_outputs",
];

pub fn read(request: &Request) -> Result<NeutralRequest<'_>, BadRequest> {
    refuse_any(REFUSED, fields(request, REFUSED, exactly))?;
    let [messages, tools, choice, parallel, format, stop, bias, mark, cache_key, verbosity] = fields(
        request,
        [
            "messages",
            "tools",
            "tool_choice",
            "parallel_tool_calls",
            "response_format",
            "stop",
            "logit_bias",
            "cache_control",
            "prompt_cache_key",
            "verbosity",
        ],
        exactly,
    );
    refuse_any(["logit_bias"], [if bias.raw() == b"{}" { Json::NULL } else { bias }])?;
    let mut neutral = NeutralRequest::default();
    read_messages(messages, &mut neutral.conversation)?;
    read_tools(tools, choice, &mut neutral.toolbox)?;
    neutral.toolbox.is_one_at_a_time = parallel.raw() == b"false";

    let options = &mut neutral.options;
    let [temperature, top_p, top_k, seed, presence_penalty, frequency_penalty] =
        fields(request, ["temperature", "top_p", "top_k", "seed", "presence_penalty", "frequency_penalty"], exactly);
    options.sampling = Sampling { temperature, top_p, top_k, seed, presence_penalty, frequency_penalty };
    options.format = OutputFormat::read("response_format", format.get("type"), format.get("json_schema"))?;
    options.read_stops("stop", stop)?;
    options.read_cache_key(cache_key);
    (options.mark, options.verbosity, options.shows_reasoning) = (mark, verbosity, true);
    Ok(neutral)
}

fn read_messages<'a>(messages: Json<'a>, conversation: &mut Conversation<'a>) -> Result<(), BadRequest> {
    let names = ["role", "content", "refusal", "tool_calls", "tool_call_id", "cache_control", "reasoning_details"];
    for [role, content, refusal, calls, answered, mark, details] in messages.each(names) {
        if role.is("tool") {
            let mut result = ToolResult::default();
            read_content(content, mark, |part| result.add(part))?;
            conversation.add_result(&answered.text().decode(), "", result);
            continue;
        }
        let role = Role::read("messages", role)?;
        details.each(["data"]).for_each(|[data]| conversation.add_reasoning(from_envelope(data, String::new)));
        let [of_content, of_calls] = if calls.is_on() { [Json::NULL, mark] } else { [mark, Json::NULL] };
        read_content(content.or(refusal), of_content, |part| conversation.add(role, part))?;
        read_calls(calls, of_calls, conversation)?;
    }
    Ok(())
}

/// Reads a string or a list of parts. `mark` is the whole message's, and goes on its last part.
fn read_content<'a>(content: Json<'a>, mark: Json<'a>, mut add: impl FnMut(Part<'a>)) -> Result<(), BadRequest> {
    if content.is_string() {
        add(Part::of_text(content.escaped()).marked(mark));
    }
    let names =
        ["type", "text", "refusal", "image_url", "file", "input_audio", "cache_control", "prompt_cache_breakpoint"];
    let mut parts = content.each(names).peekable();
    while let Some([kind, text, refusal, image, file, audio, cache_control, breakpoint]) = parts.next() {
        let part = match &*kind.text().bytes() {
            b"text" | b"refusal" => Some(Part::of_text(text.or(refusal).escaped())),
            b"image_url" => {
                let [url, detail] = image.pick(["url", "detail"]);
                Media::image_at("image_url", url.or(image)).map(|image| Part::of_media(Media { detail, ..image }))
            }
            b"file" => {
                let [data, filename] = file.pick(["file_data", "filename"]);
                Media::of_file_data("file", data).map(|file| Part::of_media(Media { filename, ..file }))
            }
            b"input_audio" => {
                let [data, format] = audio.pick(["data", "format"]);
                let media_type = format!("audio/{}", format.text().decode());
                data.has_text().then(|| Part::of_media(Media::inline("input_audio", &media_type, data.escaped())))
            }
            _ => None,
        };
        let part = part.ok_or_else(|| type_has_no_equal("messages", &kind.text().decode()))?;
        add(part.marked(mark_of(cache_control, breakpoint).or(if parts.peek().is_none() { mark } else { Json::NULL })));
    }
    Ok(())
}

/// `mark` is the whole message's, and goes on its last call.
fn read_calls<'a>(calls: Json<'a>, mark: Json<'a>, conversation: &mut Conversation<'a>) -> Result<(), BadRequest> {
    let mut calls = calls.each(["type", "id", "function", "custom", "extra_content", "cache_control"]).peekable();
    while let Some([kind, id, function, custom, extra, own_mark]) = calls.next() {
        let mark = own_mark.or(if calls.peek().is_none() { mark } else { Json::NULL });
        if function.or(custom).is_null() {
            return Err(type_has_no_equal("messages", &kind.text().decode()));
        }
        let signature = extra.get("google").get("thought_signature");
        conversation.add_reasoning(signature.has_text().then(|| Seal::Thought(signature.text().decode().into())));
        let [name, arguments, input] = function.or(custom).pick(["name", "arguments", "input"]);
        let (id, name, arguments) = (id.text().decode().into(), ToolName::plain(name), arguments.or(input).escaped());
        conversation.add_call(
            "messages",
            Call { id, name, arguments, is_custom: function.is_null(), mark, result: None },
            false,
        )?;
    }
    Ok(())
}

fn read_tools<'a>(tools: Json<'a>, choice: Json, toolbox: &mut Toolbox<'a>) -> Result<(), BadRequest> {
    for [kind, function, custom, mark] in tools.each(["type", "function", "custom", "cache_control"]) {
        let [name, description, parameters, strict, format] =
            function.or(custom).pick(["name", "description", "parameters", "strict", "format"]);
        let name = ToolName::plain(name);
        let tool = match (function.is_null(), custom.is_null()) {
            (false, _) => Tool::function(name, description, Schema::new(parameters)),
            (true, false) => Tool::custom(name, description, format.get("grammar")),
            (true, true) => return Err(type_has_no_equal("tools", &kind.text().decode())),
        };
        toolbox.add("tools", Tool { is_strict: strict.is_on(), mark, ..tool })?;
    }
    let [mode, allowed] = choice.get("allowed_tools").pick(["mode", "tools"]);
    if !allowed.is_null() {
        toolbox.allow_only(allowed.items().filter_map(name_in));
    }
    let read = ToolChoice::of_word(mode.or(choice)).or_else(|| name_in(choice).map(ToolChoice::Named));
    toolbox.choice =
        read.ok_or_else(|| type_has_no_equal("tool_choice", &choice.get("type").or(choice).text().decode()))?;
    Ok(())
}

/// The name in a reference to a function or a custom tool.
fn name_in(reference: Json) -> Option<ToolName> {
    let name = reference.get("function").or(reference.get("custom")).get("name");
    name.has_text().then(|| ToolName::plain(name))
}
