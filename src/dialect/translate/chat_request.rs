//! A Messages request, rewritten for chat.

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::{cap_within, no_equal, refuse_any_of, tool_call, type_has_no_equal};
use crate::dialect::json::{Json, List, Object, joined, quoted};
use crate::dialect::request::BILLING_LINE;
use crate::dialect::{BadRequest, Request};
use crate::pricing::Model;
use crate::types::ProviderKind;

/// OpenAI refuses a longer one.
const MAX_USER_BYTES: usize = 64;
const PARAGRAPH: &str = r"\n\n";

/// The caller would miss these. Any other field with no equal is dropped.
const REFUSED: [&str; 4] = ["container", "mcp_servers", "compaction", "thread"];

pub fn from_messages(request: &Request, body: Json, model: &Model, kind: ProviderKind) -> Result<Object, BadRequest> {
    let facts = request.facts();
    refuse_any_of(REFUSED, body)?;
    if let Some(tier) = &facts.service_tier {
        return Err(no_equal(if tier.starts_with("fast") { "speed" } else { "inference_geo" }, ""));
    }
    let [instructions, turns, tools, choice, output_config, old_format] =
        body.pick(["system", "messages", "tools", "tool_choice", "output_config", "output_format"]);
    let [stops, temperature, top_p] = body.pick(["stop_sequences", "temperature", "top_p"]);

    let mut messages = Vec::new();
    let after_billing_line;
    let mut system = Content::default().read(instructions)?;
    // The billing line changes on every call, and would defeat a prompt cache.
    if let Some(Part::Text(first)) = system.parts.first()
        && first.text().raw.starts_with(BILLING_LINE.as_bytes())
    {
        after_billing_line = first.text().decode().split_once('\n').map(|(_, rest)| quoted(rest.trim_start()));
        let rest = after_billing_line.as_ref().map(|rest| Json::parse(rest.as_bytes())).transpose()?;
        system.parts.splice(..1, rest.filter(|rest| rest.has_text()).map(Part::Text));
    }
    system.write("\"system\"", &mut messages);
    for turn in turns.items() {
        let [role, content] = turn.pick(["role", "content"]);
        Content::default().read(content)?.write(&role.to_string(), &mut messages);
    }
    let tools = List::unless_empty(tools.items().map(tool).collect::<Result<_, _>>()?);
    let choice = if tools.is_some() { choice } else { Json::NULL };
    let schema = output_config.get("format").or(old_format).get("schema");
    let format = (!schema.is_null()).then(|| {
        let named = Object::default().put("name", "\"answer\"").put("schema", schema);
        Object::of_type("json_schema").put("json_schema", named)
    });
    Ok(Object::default()
        .put("model", quoted(&facts.model))
        .put_some("max_tokens", cap_within(model, request))
        .put_some("stream", facts.stream.then_some(true))
        .put("messages", List(messages))
        .put_some("tools", tools)
        .put_some("tool_choice", tool_choice(choice))
        .put_some("parallel_tool_calls", choice.get("disable_parallel_tool_use").is_on().then_some(false))
        .put_some("response_format", format)
        .put_some("stop", stops.is_on().then_some(stops))
        .copy("temperature", temperature)
        .copy("top_p", top_p)
        .put_some("prompt_cache_key", cache_key(body, kind))
        .put_some("user", request.user().filter(|user| user.len() <= MAX_USER_BYTES).map(quoted)))
}

/// The caller's own. Failing that, where the user's id can't go as `user`, a digest of it keeps a session on one cache.
fn cache_key(body: Json, kind: ProviderKind) -> Option<String> {
    let [key, metadata] = body.pick(["prompt_cache_key", "metadata"]);
    if key.has_text() {
        return Some(key.to_string());
    }
    let user = metadata.get("user_id").text().bytes();
    let is_needed = match kind {
        ProviderKind::Mistral => !user.is_empty(),
        ProviderKind::Openai | ProviderKind::Azure => user.len() > MAX_USER_BYTES,
        _ => false,
    };
    is_needed.then(|| quoted(&BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(&*user))))
}

enum Part<'a> {
    Text(Json<'a>),
    Media(Object),
}

/// One turn's blocks, sorted into what chat keeps in separate places.
#[derive(Default)]
struct Content<'a> {
    parts: Vec<Part<'a>>,
    calls: Vec<Object>,
    results: Vec<Object>,
    is_inside_result: bool,
}

impl<'a> Content<'a> {
    fn read(mut self, content: Json<'a>) -> Result<Self, BadRequest> {
        self.parts.extend(content.is_string().then_some(Part::Text(content)));
        content.items().try_for_each(|block| self.add(block))?;
        Ok(self)
    }

    fn add(&mut self, block: Json<'a>) -> Result<(), BadRequest> {
        let [kind, text, source] = block.pick(["type", "text", "source"]);
        match (&*kind.text().bytes(), &*source.get("type").text().bytes()) {
            (b"text", _) => self.parts.push(Part::Text(text)),
            (b"tool_reference", _) => self.parts.push(Part::Text(block.get("tool_name"))),
            (b"document", b"text") => self.parts.push(Part::Text(source.get("data"))),
            (b"document", b"base64") => {
                let file = Object::default().put("filename", "\"document.pdf\"").put("file_data", url(source));
                self.parts.push(Part::Media(Object::of_type("file").put("file", file)));
            }
            (b"image", b"base64" | b"url") => {
                let image = Object::default().put("url", url(source));
                self.parts.push(Part::Media(Object::of_type("image_url").put("image_url", image)));
            }
            (b"tool_use", _) => {
                let [id, name, input] = block.pick(["id", "name", "input"]);
                self.calls.push(tool_call(id, name, &input.to_string()));
            }
            (b"tool_result", _) if !self.is_inside_result => self.add_result(block)?,
            (b"thinking" | b"redacted_thinking", _) => {}
            _ => return Err(type_has_no_equal("messages", kind)),
        }
        Ok(())
    }

    /// A tool's message holds only text, so its images go in the user's message after it.
    fn add_result(&mut self, block: Json<'a>) -> Result<(), BadRequest> {
        let [id, content, is_error] = block.pick(["tool_use_id", "content", "is_error"]);
        let mut texts = Vec::from_iter(is_error.is_on().then_some(Json::parse(b"\"Error:\"")?));
        for part in (Self { is_inside_result: true, ..Self::default() }).read(content)?.parts {
            match part {
                Part::Text(text) => texts.push(text),
                media => self.parts.push(media),
            }
        }
        let result = Object::default().put("role", "\"tool\"").put("tool_call_id", id);
        self.results.push(result.put("content", joined(&texts, PARAGRAPH)));
        Ok(())
    }

    fn write(mut self, role: &str, messages: &mut Vec<Object>) {
        messages.append(&mut self.results);
        if self.parts.is_empty() && self.calls.is_empty() {
            return;
        }
        let message = Object::default().put("role", role).put_some("tool_calls", List::unless_empty(self.calls));
        // Some servers take nothing but a string, so parts are used only where there is media.
        let texts = self.parts.iter().map(|part| if let Part::Text(text) = part { Some(*text) } else { None });
        messages.push(match texts.collect::<Option<Vec<_>>>() {
            Some(texts) if texts.is_empty() => message.put("content", Json::NULL),
            Some(texts) => message.put("content", joined(&texts, PARAGRAPH)),
            None => message.put("content", List(self.parts.into_iter().map(Part::into_object).collect())),
        });
    }
}

impl Part<'_> {
    fn into_object(self) -> Object {
        match self {
            Self::Text(text) => Object::of_type("text").put("text", text),
            Self::Media(media) => media,
        }
    }
}

fn url(source: Json) -> String {
    match source.pick(["url", "media_type", "data"]) {
        [url, ..] if url.is_string() => url.to_string(),
        [_, media_type, data] => joined(&[media_type, data], ";base64,").replacen('"', "\"data:", 1),
    }
}

/// A tool with a type has a schema that only Anthropic's models know.
fn tool(tool: Json) -> Result<Object, BadRequest> {
    let [kind, name, description, schema, strict] =
        tool.pick(["type", "name", "description", "input_schema", "strict"]);
    if !kind.is_null() && !kind.is("custom") {
        return Err(type_has_no_equal("tools", kind));
    }
    let function = Object::default().put("name", name).copy("description", description).copy("parameters", schema);
    Ok(Object::of_type("function").put("function", function.copy("strict", strict)))
}

fn tool_choice(choice: Json) -> Option<String> {
    let [kind, name] = choice.pick(["type", "name"]);
    match &*kind.text().bytes() {
        b"" => None,
        b"any" => Some(quoted("required")),
        b"tool" => Some(Object::of_type("function").put("function", Object::default().put("name", name)).to_string()),
        _ => Some(kind.to_string()),
    }
}
