//! Reading a Messages request into the neutral form.

use memchr::memmem;

use crate::dialect::json::{Escaped, Json, exactly};
use crate::dialect::request::BILLING_LINE;
use crate::dialect::translate::format::fields;
use crate::dialect::translate::request::{
    Call, Conversation, Media, NeutralRequest, OutputFormat, Part, Role, Sampling, Schema, Tool, ToolChoice, ToolName,
    ToolResult, Toolbox, no_equal, refuse_any, type_has_no_equal,
};
use crate::dialect::translate::seal::from_envelope;
use crate::dialect::{BadRequest, Request};

/// Fields that the caller depends on and that aren't translated, so the call is refused. Any other field that isn't read
/// here is dropped.
const REFUSED: [&str; 4] = ["container", "mcp_servers", "compaction", "thread"];

const BLOCK_FIELDS: [&str; 14] = [
    "type",
    "cache_control",
    "text",
    "source",
    "content",
    "title",
    "id",
    "name",
    "input",
    "tool_use_id",
    "is_error",
    "thinking",
    "signature",
    "tool_name",
];

pub fn read(request: &Request) -> Result<NeutralRequest<'_>, BadRequest> {
    refuse_any(REFUSED, fields(request, REFUSED, exactly))?;
    if let Some(tier) = &request.facts().service_tier {
        return Err(no_equal(if tier.starts_with("fast") { "speed" } else { "inference_geo" }, ""));
    }
    let [system, messages, tools, choice, output_config, old_format, thinking] = fields(
        request,
        ["system", "messages", "tools", "tool_choice", "output_config", "output_format", "thinking"],
        exactly,
    );
    let mut neutral = NeutralRequest::default();
    read_system(system, &mut neutral.conversation)?;
    for [role, content] in messages.each(["role", "content"]) {
        let role = Role::read("messages", role)?;
        read_turn(role, content, &mut neutral.conversation)?;
    }
    read_tools(tools, choice, &mut neutral.toolbox)?;

    let options = &mut neutral.options;
    let [stops, temperature, top_p, top_k, mark, cache_key] = fields(
        request,
        ["stop_sequences", "temperature", "top_p", "top_k", "cache_control", "prompt_cache_key"],
        exactly,
    );
    options.sampling = Sampling { temperature, top_p, top_k, ..Sampling::default() };
    let schema = output_config.get("format").or(old_format).get("schema");
    if schema.is_object() {
        options.format = OutputFormat::enforced(Schema::new(schema));
    }
    options.read_stops("stop_sequences", stops)?;
    options.read_cache_key(cache_key);
    (options.mark, options.shows_reasoning) = (mark, thinking.is_object() && !thinking.get("type").is("disabled"));
    Ok(neutral)
}

/// Leaves out Claude Code's billing line, which changes on every call and would defeat a prompt cache.
fn read_system<'a>(system: Json<'a>, conversation: &mut Conversation<'a>) -> Result<(), BadRequest> {
    read_parts(system, &mut |mut part| {
        if let Some(text) = part.text().filter(|text| text.starts_with(BILLING_LINE.as_bytes())) {
            let rest = memmem::find(text, br"\n").map(|end| Escaped::borrowed(&text[end..])).unwrap_or_default();
            part = Part::of_text(Escaped::encode(rest.text().decode().trim_start())).marked(part.mark);
        }
        conversation.add(Role::System, part);
    })
}

fn read_turn<'a>(role: Role, content: Json<'a>, conversation: &mut Conversation<'a>) -> Result<(), BadRequest> {
    if content.is_string() {
        conversation.add(role, Part::of_text(content.escaped()));
    }
    for block in content.each(BLOCK_FIELDS) {
        let [kind, mark, _, _, content, _, id, name, input, answered, is_error, thinking, signature, _] = block;
        match &*kind.text().bytes() {
            b"tool_use" => {
                let (id, name, arguments) = (id.text().decode().into(), ToolName::plain(name), input.escaped());
                conversation.add_call("messages", Call { id, name, arguments, mark, ..Call::default() }, false)?;
            }
            b"tool_result" => {
                let mut result = ToolResult { is_error: is_error.is_on(), mark, parts: Vec::new() };
                read_parts(content, &mut |part| result.add(part))?;
                conversation.add_result(&answered.text().decode(), "", result);
            }
            b"thinking" => conversation.add_reasoning(from_envelope(signature, || thinking.text().decode().into())),
            b"redacted_thinking" => {}
            _ => read_part(block, &mut |part| conversation.add(role, part))?,
        }
    }
    Ok(())
}

/// Reads a string, or a list of blocks that have only text and media.
fn read_parts<'a>(content: Json<'a>, add: &mut dyn FnMut(Part<'a>)) -> Result<(), BadRequest> {
    if content.is_string() {
        add(Part::of_text(content.escaped()));
    }
    content.each(BLOCK_FIELDS).try_for_each(|block| read_part(block, add))
}

fn read_part<'a>(block: [Json<'a>; BLOCK_FIELDS.len()], add: &mut dyn FnMut(Part<'a>)) -> Result<(), BadRequest> {
    let [kind, mark, text, source, content, title, .., tool_name] = block;
    let [source_kind, media_type, data, url, pages] = source.pick(["type", "media_type", "data", "url", "content"]);
    let inline = |kind| Media::inline(kind, &media_type.text().decode(), data.escaped());
    let part = match (&*kind.text().bytes(), &*source_kind.text().bytes()) {
        (b"text", _) => Some(Part::of_text(text.escaped())),
        (b"tool_reference", _) => Some(Part::of_text(tool_name.escaped())),
        (b"image", b"base64") => inline("image").if_image().map(Part::of_media),
        (b"image", b"url") => Media::image_at("image", url).map(Part::of_media),
        (b"document", b"base64") => Some(Part::of_media(inline("document"))),
        (b"document", b"url") => Media::file_at("document", url).map(Part::of_media),
        (b"document", b"text") => Some(Part::of_text(data.escaped())),
        (b"search_result", _) | (b"document", b"content") => {
            let listed = content.or(pages);
            let texts = [title, source, listed].into_iter().chain(listed.each(["text"]).map(|[text]| text));
            let lines = texts.filter(|text| text.has_text()).flat_map(|text| [text.text().raw, br"\n"]);
            Some(Part::of_text(Escaped::concat(&lines.collect::<Vec<_>>())))
        }
        _ => None,
    };
    add(part.ok_or_else(|| type_has_no_equal("messages", &kind.text().decode()))?.marked(mark));
    Ok(())
}

/// A tool with a `type` is refused, since only Anthropic's models know its schema.
fn read_tools<'a>(tools: Json<'a>, choice: Json, toolbox: &mut Toolbox<'a>) -> Result<(), BadRequest> {
    let names = ["type", "name", "description", "input_schema", "strict", "cache_control"];
    for [kind, name, description, schema, strict, mark] in tools.each(names) {
        if !kind.is_null() && !kind.is("custom") {
            return Err(type_has_no_equal("tools", &kind.text().decode()));
        }
        let tool = Tool::function(ToolName::plain(name), description, Schema::new(schema));
        toolbox.add("tools", Tool { is_strict: strict.is_on(), mark, ..tool })?;
    }
    let [kind, name, one_at_a_time] = choice.pick(["type", "name", "disable_parallel_tool_use"]);
    toolbox.is_one_at_a_time = one_at_a_time.is_on();
    toolbox.choice = match &*kind.text().bytes() {
        b"any" => ToolChoice::Required,
        b"tool" => ToolChoice::Named(ToolName::plain(name)),
        _ => ToolChoice::of_word(kind).ok_or_else(|| type_has_no_equal("tool_choice", &kind.text().decode()))?,
    };
    Ok(())
}
