//! Google, with a model that checks thought signatures.

use anyhow::{Context, Result, bail, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Gemini, SIGNATURE, read_call, write_parts};
use crate::format::{Answer, Server, ToolCall, Usage};
use crate::json::{Json, is_name};
use crate::prompt::{Declared, Piece, Prompt};
use crate::schema;
use crate::sse::deltas;
use crate::targets::Target;

/// What Google accepts for a call that its model didn't make.
const PLACEHOLDERS: [&str; 2] = ["skip_thought_signature_validator", "context_engineering_is_the_way_to_go"];

pub fn check_signature(signature: &Value) -> Result<()> {
    let is_placeholder = |text: &&str| signature == text || *signature == BASE64_STANDARD.encode(text);
    ensure!(signature == SIGNATURE || PLACEHOLDERS.iter().any(is_placeholder), "a bad thought signature: {signature}");
    Ok(())
}

impl Server for Gemini {
    fn read_request(&self, body: &Value, _: &Target) -> Result<Prompt> {
        body.only("contents systemInstruction tools toolConfig generationConfig safetySettings serviceTier")?;
        let (config, calling) = (&body["generationConfig"], &body["toolConfig"]["functionCallingConfig"]);
        check_config(config)?;
        let declarations = body["tools"].items().iter().flat_map(|tool| tool["functionDeclarations"].items());
        let mut prompt = Prompt {
            system: body["systemInstruction"]["parts"].all_text(),
            tools: declarations.map(read_tool).collect::<Result<_>>()?,
            forced_tool: calling["allowedFunctionNames"][0].as_str().map(str::to_owned),
            schema: read_schema(config, "responseSchema", "responseJsonSchema")?,
            stops: config["stopSequences"].clone(),
            temperature: config["temperature"].as_f64(),
            cap: config["maxOutputTokens"].as_u64(),
            ..Prompt::default()
        };
        ensure!(calling.is_null() || !prompt.tools.is_empty(), "tool options with no tools");
        ensure!(prompt.schema.is_null() || config["responseMimeType"] == "application/json", "a schema needs JSON");
        let (mut open, mut last_role) = (Vec::new(), "");
        for content in body["contents"].items() {
            content.only("role parts")?;
            let (role, parts) = (content.string("role")?, content["parts"].items());
            ensure!(!parts.is_empty(), "a turn has no parts");
            let responses = parts.iter().filter(|part| part.get("functionResponse").is_some()).count();
            ensure!(responses == open.len(), "a turn must answer all of the calls before it");
            if let Some(first_call) = parts.iter().find(|part| part.get("functionCall").is_some()) {
                ensure!(last_role == "user", "a turn with calls must follow a user's");
                check_signature(&first_call["thoughtSignature"])?;
            }
            parts.iter().try_for_each(|part| read_part(part, role, &mut open, &mut prompt))?;
            last_role = role;
        }
        ensure!(last_role == "user", "the last turn must be a user's");
        prompt.checked()
    }

    fn write_reply(&self, answer: &Answer) -> Value {
        chunk(write_parts(answer.reasoning.as_ref(), &answer.text, &answer.calls), answer, true)
    }

    /// A call comes whole. Every chunk has usage, which only the last has in full.
    fn write_stream(&self, answer: &Answer, rng: &mut Rng) -> Vec<Value> {
        let mut parts = Vec::new();
        for part in write_parts(answer.reasoning.as_ref(), &answer.text, &answer.calls) {
            let Some(text) = part["text"].as_str() else {
                parts.push(part);
                continue;
            };
            parts.extend(deltas(text, rng).into_iter().map(|text| {
                let mut piece = part.clone();
                piece["text"] = text.into();
                piece
            }));
        }
        parts.extend(rng.bool().then(|| json!({ "text": "" })));
        let groups = Vec::from_iter(parts.chunks(rng.usize(1..3)));
        groups
            .iter()
            .enumerate()
            .map(|(index, parts)| chunk(parts.to_vec(), answer, index + 1 == groups.len()))
            .collect()
    }

    fn signature(&self) -> Option<&'static str> {
        Some(SIGNATURE)
    }
}

fn chunk(parts: Vec<Value>, answer: &Answer, is_last: bool) -> Value {
    let Usage { input, cached, output } = answer.usage;
    let mut candidate = json!({ "index": 0, "content": { "role": "model", "parts": parts }, "novelty": 1 });
    let mut usage = json!({ "promptTokenCount": input, "totalTokenCount": input });
    if is_last {
        candidate.put("finishReason", if answer.is_cut { "MAX_TOKENS" } else { "STOP" });
        let thoughts = if answer.reasoning.is_some() { output / 3 } else { 0 };
        usage = json!({
            "promptTokenCount": input, "cachedContentTokenCount": cached, "totalTokenCount": input + output,
            "candidatesTokenCount": output - thoughts, "thoughtsTokenCount": thoughts,
        });
    }
    json!({ "candidates": [candidate], "usageMetadata": usage, "modelVersion": "m", "responseId": "r1" })
}

fn check_config(config: &Value) -> Result<()> {
    config.only(
        "maxOutputTokens temperature topP topK seed stopSequences thinkingConfig responseMimeType responseSchema \
         responseJsonSchema presencePenalty frequencyPenalty",
    )?;
    ensure!(config["stopSequences"].items().len() <= 5, "more than five stop sequences");
    let thinking = &config["thinkingConfig"];
    ensure!(thinking["thinkingLevel"].is_null() || thinking["thinkingBudget"].is_null(), "both a level and a budget");
    Ok(())
}

/// A schema is given in Google's dialect or as JSON Schema, and never as both.
fn read_schema(owner: &Value, openapi: &str, json_schema: &str) -> Result<Value> {
    match (owner.get(openapi), owner.get(json_schema)) {
        (Some(_), Some(_)) => bail!("two schemas"),
        (Some(it), None) => schema::check_openapi(it).map(|()| it.clone()),
        (None, Some(it)) => schema::check(it).map(|()| it.clone()),
        (None, None) => Ok(Value::Null),
    }
}

fn read_tool(tool: &Value) -> Result<Declared> {
    tool.only("name description parameters parametersJsonSchema")?;
    let name = tool.string("name")?;
    let starts_well = name.starts_with(|it: char| it.is_ascii_alphabetic() || it == '_');
    ensure!(is_name(name, 128, "_-.:") && starts_well, "a bad name for a tool: {name}");
    Ok(Declared::new(tool, &read_schema(tool, "parameters", "parametersJsonSchema")?))
}

/// A response with no id answers the first call that is open. So calls are told apart by their place in the prompt.
fn read_part(part: &Value, role: &str, open: &mut Vec<(ToolCall, String)>, prompt: &mut Prompt) -> Result<()> {
    if let Some(signature) = part.get("thoughtSignature") {
        check_signature(signature)?;
        prompt.signed += usize::from(signature == SIGNATURE);
    }
    let members = part.as_object().into_iter().flatten().filter(|(name, _)| !name.starts_with("thought"));
    let [(kind, value)] = Vec::from_iter(members)[..] else { bail!("a part must have one kind of data: {part}") };
    match (kind.as_str(), role) {
        ("text", "model") if part["thought"] == true => {}
        ("text", "model") => prompt.pieces.push(Piece::Assistant(value.text().into())),
        ("text", "user") if value != "" => prompt.pieces.push(Piece::User(value.text().into())),
        ("inlineData" | "fileData", "user") => {
            ensure!(value["mimeType"].is_string() || kind == "fileData", "inline data has no type");
            prompt.pieces.push(Piece::Media(value.string(if kind == "fileData" { "fileUri" } else { "data" })?.into()));
        }
        ("functionCall", "model") => {
            value.only("id name args")?;
            let (call, place) = (read_call(value), prompt.pieces.len().to_string());
            ensure!(call.input.is_object(), "arguments must be an object");
            open.push((call.clone(), place.clone()));
            prompt.pieces.push(Piece::Call(ToolCall { id: place, ..call }));
        }
        ("functionResponse", "user") => {
            value.only("id name response parts")?;
            let index = open.iter().position(|(call, _)| value["id"].is_null() || value["id"] == call.id);
            let (call, place) = open.remove(index.context("a result has no call")?);
            ensure!(value["name"] == call.name && value["response"].is_object(), "a bad function response: {value}");
            prompt.pieces.push(Piece::Result { id: place, text: value["response"].all_text() });
            value["parts"].items().iter().try_for_each(|part| read_part(part, role, open, prompt))?;
        }
        _ => bail!("an empty part, or one that its role can't have: {role}, {part}"),
    }
    Ok(())
}
