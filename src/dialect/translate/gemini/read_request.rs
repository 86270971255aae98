//! Reading a request for `generateContent` into the neutral form. Google takes each name in camelCase or snake_case.

use crate::dialect::json::{Cursor, Json, Malformed, in_either_case};
use crate::dialect::translate::format::fields;
use crate::dialect::translate::request::{
    Call, Conversation, Media, NeutralRequest, Options, OutputFormat, Part, Role, Sampling, Schema, Tool, ToolChoice,
    ToolName, ToolResult, Toolbox, no_equal, refuse_any, type_has_no_equal,
};
use crate::dialect::translate::seal::{Seal, from_envelope, is_envelope};
use crate::dialect::{BadRequest, Request};

/// Fields that the caller depends on and that aren't translated, so the call is refused. Any other field that isn't read
/// here is dropped.
const REFUSED: [&str; 2] = ["cachedContent", "continuationToken"];
const REFUSED_SETTINGS: [&str; 4] = ["responseLogprobs", "logprobs", "speechConfig", "imageConfig"];
/// The files under this host are Google's, and no other provider can read them.
const GOOGLES_FILES: &str = "generativelanguage.googleapis.com";

pub fn read(request: &Request) -> Result<NeutralRequest<'_>, BadRequest> {
    refuse_any(REFUSED, fields(request, REFUSED, in_either_case))?;
    let [system, contents, tools, tool_config, settings] =
        fields(request, ["systemInstruction", "contents", "tools", "toolConfig", "generationConfig"], in_either_case);
    let mut neutral = NeutralRequest::default();
    read_parts(Role::System, system.get("parts"), &mut neutral.conversation)?;
    for [role, parts] in one_or_each(contents, ["role", "parts"]) {
        let role = if role.is("model") || role.is("assistant") { Role::Assistant } else { Role::User };
        read_parts(role, parts, &mut neutral.conversation)?;
    }
    one_or_all(tools).try_for_each(|tool| read_tool(tool, &mut neutral.toolbox))?;
    read_choice(pick(tool_config, ["functionCallingConfig"])[0], &mut neutral.toolbox);
    read_settings(settings, &mut neutral.options)?;
    Ok(neutral)
}

fn pick<'a, const N: usize>(object: Json<'a>, names: [&str; N]) -> [Json<'a>; N] {
    object.pick_spelled(names, in_either_case)
}

/// Google takes one object in place of a list of one.
fn one_or_all(list: Json<'_>) -> impl Iterator<Item = Json<'_>> {
    list.is_object().then_some(list).into_iter().chain(list.items())
}

fn one_or_each<'a, const N: usize>(list: Json<'a>, names: [&'static str; N]) -> impl Iterator<Item = [Json<'a>; N]> {
    list.is_object().then(|| pick(list, names)).into_iter().chain(list.each_spelled(names, in_either_case))
}

fn read_parts<'a>(role: Role, parts: Json<'a>, conversation: &mut Conversation<'a>) -> Result<(), BadRequest> {
    let names = [
        "text",
        "thought",
        "thoughtSignature",
        "functionCall",
        "functionResponse",
        "inlineData",
        "fileData",
        "executableCode",
        "codeExecutionResult",
    ];
    for (index, part) in one_or_each(parts, names).enumerate() {
        let [text, thought, signature, call, response, inline, file, code, outcome] = part;
        conversation.add_reasoning(from_envelope(signature, String::new));
        if !call.is_null() {
            if signature.has_text() && !is_envelope(signature.text().raw) {
                conversation.add_reasoning([Seal::Thought(signature.text().decode().into())]);
            }
            let [id, name, arguments] = pick(call, ["id", "name", "args"]);
            let (id, name, arguments) = (id.text().decode().into(), ToolName::plain(name), arguments.escaped());
            conversation.add_call("contents", Call { id, name, arguments, ..Call::default() }, true)?;
        } else if !response.is_null() {
            let [id, name, response, media] = pick(response, ["id", "name", "response", "parts"]);
            conversation.add_result(&id.text().decode(), &name.text().decode(), read_result(response, media)?);
        } else if !inline.or(file).is_null() {
            conversation.add(role, read_media(inline, file)?);
        } else if !thought.is_on() {
            let text = text.or(code.get("code")).or(outcome.get("output"));
            if text.or(signature).or(outcome).is_null() {
                // Only a refusal needs the part's own keys, so only then is the list read again.
                let unknown = one_or_all(parts).nth(index).and_then(|part| members(part).into_iter().next());
                return Err(type_has_no_equal("contents", unknown.as_ref().map_or("empty", |(key, _)| key)));
            }
            conversation.add(role, Part::of_text(text.escaped()));
        }
    }
    Ok(())
}

/// The first few members of an object that are not null, each with its key. No reader here needs more.
fn members(object: Json<'_>) -> Vec<(String, Json<'_>)> {
    const MOST: usize = 3;
    let mut members = Vec::new();
    let read = Cursor::new(object.raw()).object(|value, key| {
        let json = Json::take(value)?;
        if !json.is_null() && members.len() < MOST {
            members.push((String::from_utf8_lossy(key).into_owned(), json));
        }
        Ok::<_, Malformed>(())
    });
    read.map(|()| members).unwrap_or_default()
}

/// A response is an object. If it only wraps a text, as Google's clients do, the text is the result.
fn read_result<'a>(response: Json<'a>, media: Json<'a>) -> Result<ToolResult<'a>, BadRequest> {
    let (text, is_error) = match &members(response)[..] {
        [(key, text)] if text.is_string() && matches!(key.as_str(), "output" | "result" | "content" | "error") => {
            (*text, key == "error")
        }
        _ => (response, false),
    };
    let mut result = ToolResult { is_error, ..ToolResult::default() };
    result.add(Part::of_text(text.escaped()));
    for [inline, file] in one_or_each(media, ["inlineData", "fileData"]) {
        result.add(read_media(inline, file)?);
    }
    Ok(result)
}

fn read_media<'a>(inline: Json<'a>, file: Json<'a>) -> Result<Part<'a>, BadRequest> {
    let [media_type, data, url] = pick(inline.or(file), ["mimeType", "data", "fileUri"]);
    let media_type = media_type.text().decode();
    let media = match inline.is_null() {
        false => Some(Media::inline("inlineData", &media_type, data.escaped())),
        true => Media::at_url("fileData", url, &media_type).filter(|_| !url.text().decode().contains(GOOGLES_FILES)),
    };
    media.map(Part::of_media).ok_or_else(|| type_has_no_equal("contents", "fileData"))
}

/// Any tool but a function is one that Google runs, so it is refused.
fn read_tool<'a>(tool: Json<'a>, toolbox: &mut Toolbox<'a>) -> Result<(), BadRequest> {
    for (key, functions) in members(tool) {
        if !in_either_case("functionDeclarations", key.as_bytes()) {
            return Err(type_has_no_equal("tools", &key));
        }
        let names = ["name", "description", "parameters", "parametersJsonSchema"];
        for [name, description, googles, standard] in one_or_each(functions, names) {
            toolbox.add("tools", Tool::function(ToolName::plain(name), description, read_schema(googles, standard)))?;
        }
    }
    Ok(())
}

fn read_schema<'a>(googles: Json<'a>, standard: Json<'a>) -> Schema<'a> {
    if standard.is_null() { Schema::from_google(googles) } else { Schema::new(standard) }
}

fn read_choice(config: Json, toolbox: &mut Toolbox) {
    let [mode, allowed] = pick(config, ["mode", "allowedFunctionNames"]);
    if allowed.is_on() {
        toolbox.allow_only(allowed.items().map(ToolName::plain));
    }
    toolbox.choice = match (mode.text().decode().to_ascii_uppercase().as_str(), &toolbox.tools[..]) {
        ("ANY", [only]) if allowed.is_on() => ToolChoice::Named(only.name.clone()),
        ("ANY", _) => ToolChoice::Required,
        ("NONE", _) => ToolChoice::None,
        _ => ToolChoice::Default,
    };
}

fn read_settings<'a>(settings: Json<'a>, options: &mut Options<'a>) -> Result<(), BadRequest> {
    refuse_any(REFUSED_SETTINGS, pick(settings, REFUSED_SETTINGS))?;
    let [stops, thinking, modalities, media_type, googles, standard] = pick(
        settings,
        [
            "stopSequences",
            "thinkingConfig",
            "responseModalities",
            "responseMimeType",
            "responseSchema",
            "responseJsonSchema",
        ],
    );
    if modalities.items().any(|modality| !modality.text().decode().eq_ignore_ascii_case("text")) {
        return Err(no_equal("responseModalities", "other than text "));
    }
    options.format = match &*media_type.text().bytes() {
        b"" | b"text/plain" => OutputFormat::Text,
        b"application/json" if standard.or(googles).is_object() => {
            OutputFormat::enforced(read_schema(googles, standard))
        }
        b"application/json" => OutputFormat::Json("responseMimeType", "application/json"),
        _ => return Err(type_has_no_equal("responseMimeType", &media_type.text().decode())),
    };
    let [temperature, top_p, top_k, seed, presence_penalty, frequency_penalty] =
        pick(settings, ["temperature", "topP", "topK", "seed", "presencePenalty", "frequencyPenalty"]);
    options.sampling = Sampling { temperature, top_p, top_k, seed, presence_penalty, frequency_penalty };
    options.shows_reasoning = pick(thinking, ["includeThoughts"])[0].is_on();
    options.read_stops("stopSequences", stops)
}
