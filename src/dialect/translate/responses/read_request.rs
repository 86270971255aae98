//! Reading a Responses request into the neutral form.

use crate::dialect::json::{Escaped, Json, exactly};
use crate::dialect::translate::format::{PARAGRAPH, fields};
use crate::dialect::translate::openai::mark_of;
use crate::dialect::translate::request::{
    Call, Media, NeutralRequest, OutputFormat, Part, Role, Sampling, Schema, Tool, ToolChoice, ToolName, ToolResult,
    Toolbox, no_equal, refuse_any, type_has_no_equal,
};
use crate::dialect::translate::seal::from_envelope;
use crate::dialect::{BadRequest, Request};

/// Fields that the caller depends on and that aren't translated, so the call is refused. Any other field that isn't read
/// here is dropped.
const REFUSED: [&str; 5] = ["prompt", "background", "top_logprobs", "multi_agent", "context_management"];
/// A bound on the name of a namespace, since each of its tools repeats that.
const MAX_NAMESPACE_BYTES: usize = 256;

const ITEM_FIELDS: [&str; 13] = [
    "type",
    "role",
    "content",
    "id",
    "call_id",
    "namespace",
    "name",
    "arguments",
    "input",
    "output",
    "summary",
    "encrypted_content",
    "tools",
];

pub fn read(request: &Request) -> Result<NeutralRequest<'_>, BadRequest> {
    refuse_any(REFUSED, fields(request, REFUSED, exactly))?;
    let stored = ["previous_response_id", "conversation"];
    if let Some((name, _)) = stored.iter().zip(fields(request, stored, exactly)).find(|(_, value)| value.is_on()) {
        return Err(BadRequest::not_stored(name));
    }
    let [instructions, input, tools, choice, parallel, text, include] = fields(
        request,
        ["instructions", "input", "tools", "tool_choice", "parallel_tool_calls", "text", "include"],
        exactly,
    );
    if include.items().any(|extra| extra.is("message.output_text.logprobs")) {
        return Err(no_equal("include", "asks for `logprobs`, which "));
    }
    let mut neutral = NeutralRequest::default();
    read_tools(tools, &mut neutral.toolbox)?;
    read_content(instructions, |part| neutral.conversation.add(Role::System, part))?;
    if input.is_string() {
        neutral.conversation.add(Role::User, Part::of_text(input.escaped()));
    }
    input.each(ITEM_FIELDS).try_for_each(|item| read_item(item, &mut neutral))?;
    read_choice(choice, &mut neutral.toolbox)?;
    neutral.toolbox.is_one_at_a_time = parallel.raw() == b"false";

    let (options, [format, verbosity]) = (&mut neutral.options, text.pick(["format", "verbosity"]));
    let [temperature, top_p, cache_key, mark] =
        fields(request, ["temperature", "top_p", "prompt_cache_key", "cache_control"], exactly);
    options.sampling = Sampling { temperature, top_p, ..Sampling::default() };
    options.format = OutputFormat::read("text.format", format.get("type"), format)?;
    options.read_cache_key(cache_key);
    (options.mark, options.verbosity, options.shows_reasoning) = (mark, verbosity, true);
    Ok(neutral)
}

fn read_item<'a>(item: [Json<'a>; ITEM_FIELDS.len()], neutral: &mut NeutralRequest<'a>) -> Result<(), BadRequest> {
    let [kind, role, content, id, call_id, namespace, name, arguments, input, output, summary, sealed, tools] = item;
    let conversation = &mut neutral.conversation;
    match &*kind.text().bytes() {
        kind @ (b"" | b"message") if !kind.is_empty() || !role.is_null() || id.is_null() => {
            let role = Role::read("input", role)?;
            read_content(content, |part| conversation.add(role, part))?;
        }
        kind @ (b"function_call" | b"custom_tool_call") => {
            let (id, name) = (call_id.or(id).text().decode().into(), ToolName::new(namespace, name));
            let (arguments, is_custom) = (arguments.or(input).escaped(), kind != b"function_call");
            conversation.add_call("input", Call { id, name, arguments, is_custom, ..Call::default() }, false)?;
        }
        b"function_call_output" | b"custom_tool_call_output" => {
            let mut result = ToolResult::default();
            read_content(output, |part| result.add(part))?;
            conversation.add_result(&call_id.text().decode(), "", result);
        }
        b"reasoning" => {
            let shown = || summary.each(["text"]).map(|[text]| text.text().decode()).collect();
            conversation.add_reasoning(from_envelope(sealed, shown));
        }
        b"additional_tools" => read_tools(tools, &mut neutral.toolbox)?,
        // These hold no words: the record of a search, and Codex's note of a new effort.
        b"web_search_call" | b"configuration_update" => {}
        b"" | b"item_reference" if id.text().raw.starts_with(b"rs_") => {}
        b"" | b"item_reference" => return Err(BadRequest::not_stored("item_reference")),
        _ => return Err(type_has_no_equal("input", &kind.text().decode())),
    }
    Ok(())
}

/// Reads a string or a list of parts.
fn read_content<'a>(content: Json<'a>, mut add: impl FnMut(Part<'a>)) -> Result<(), BadRequest> {
    if content.is_object() {
        return Err(BadRequest::in_field("input", "has content that is neither a string nor a list of parts"));
    }
    if content.is_string() {
        add(Part::of_text(content.escaped()));
    }
    let names = [
        "type",
        "text",
        "refusal",
        "image_url",
        "detail",
        "file_data",
        "file_url",
        "filename",
        "cache_control",
        "prompt_cache_breakpoint",
    ];
    for [kind, text, refusal, url, detail, data, file_url, filename, cache_control, breakpoint] in content.each(names) {
        let part = match &*kind.text().bytes() {
            b"input_text" | b"output_text" | b"text" | b"refusal" => Some(Part::of_text(text.or(refusal).escaped())),
            b"input_image" => {
                Media::image_at("input_image", url).map(|image| Part::of_media(Media { detail, ..image }))
            }
            b"input_file" => {
                let file = Media::of_file_data("input_file", data).or_else(|| Media::file_at("input_file", file_url));
                file.map(|file| Part::of_media(Media { filename, ..file }))
            }
            _ => None,
        };
        let part = part.ok_or_else(|| type_has_no_equal("input", &kind.text().decode()))?;
        add(part.marked(mark_of(cache_control, breakpoint)));
    }
    Ok(())
}

fn read_tools<'a>(tools: Json<'a>, toolbox: &mut Toolbox<'a>) -> Result<(), BadRequest> {
    for tool in tools.items() {
        let [kind, namespace, about, members] = tool.pick(["type", "name", "description", "tools"]);
        if !kind.is("namespace") {
            toolbox.add("tools", read_tool(Json::NULL, tool)?)?;
            continue;
        }
        if namespace.raw().len() > MAX_NAMESPACE_BYTES {
            return Err(BadRequest::in_field("tools", "holds a namespace whose name is too long"));
        }
        for (index, member) in members.items().enumerate() {
            let mut tool = read_tool(namespace, member)?;
            // Only its first tool says what the namespace is for, so that the prompt doesn't grow.
            if index == 0 && about.has_text() {
                tool.description = Escaped::concat(&[about.text().raw, PARAGRAPH.as_bytes(), tool.description.raw()]);
            }
            toolbox.add("tools", tool)?;
        }
    }
    Ok(())
}

fn read_tool<'a>(namespace: Json, tool: Json<'a>) -> Result<Tool<'a>, BadRequest> {
    let [kind, name, description, parameters, strict, format] =
        tool.pick(["type", "name", "description", "parameters", "strict", "format"]);
    let name = ToolName::new(namespace, name);
    match &*kind.text().bytes() {
        b"function" => {
            Ok(Tool { is_strict: strict.is_on(), ..Tool::function(name, description, Schema::new(parameters)) })
        }
        b"custom" => Ok(Tool::custom(name, description, format)),
        _ => Err(type_has_no_equal("tools", &kind.text().decode())),
    }
}

fn read_choice(choice: Json, toolbox: &mut Toolbox) -> Result<(), BadRequest> {
    let [kind, namespace, name, mode, allowed] = choice.pick(["type", "namespace", "name", "mode", "tools"]);
    let read = match &*kind.text().bytes() {
        b"function" | b"custom" => Some(ToolChoice::Named(ToolName::new(namespace, name))),
        b"allowed_tools" => {
            toolbox.allow_only(allowed.each(["name"]).map(|[name]| ToolName::plain(name)));
            ToolChoice::of_word(mode)
        }
        _ => ToolChoice::of_word(choice),
    };
    toolbox.choice = read.ok_or_else(|| type_has_no_equal("tool_choice", &kind.or(choice).text().decode()))?;
    Ok(())
}
