//! A chat provider: OpenAI, a local server with Qwen's template, Mistral, DeepSeek, or Gemini's OpenAI layer.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use spendgate::vendors::ProviderKind::{self, Deepseek, Gemini, Mistral, Ollama, Openai};

use super::{Chat, read_call, write_call};
use crate::format::{Answer, Server, Usage};
use crate::gemini::check_signature;
use crate::json::{Json, is_among, is_name, media_at};
use crate::prompt::{Declared, Piece, Prompt};
use crate::schema;
use crate::sse::{DONE, deltas, interleave};
use crate::targets::Target;

const SHARED_FIELDS: &str = "model messages stream max_tokens temperature top_p stop tools tool_choice \
    parallel_tool_calls response_format reasoning_effort presence_penalty frequency_penalty n";

fn own_fields(kind: ProviderKind) -> &'static str {
    match kind {
        Mistral => "random_seed prompt_cache_key service_tier metadata prediction",
        Gemini => "max_completion_tokens stream_options user seed extra_body",
        Deepseek => "stream_options thinking user safety_identifier prompt_cache_key store",
        _ => {
            "max_completion_tokens stream_options user safety_identifier seed store metadata prompt_cache_key \
             prompt_cache_options service_tier verbosity"
        }
    }
}

impl Server for Chat {
    fn read_request(&self, body: &Value, &Target { kind, .. }: &Target) -> Result<Prompt> {
        check_options(body, kind)?;
        let messages = body["messages"].items();
        check_order(messages, kind)?;
        let format = &body["response_format"]["json_schema"];
        if !format.is_null() {
            ensure!(kind != Deepseek, "DeepSeek takes no schema");
            ensure!(is_name(format.string("name")?, 64, "_-"), "a bad name for a schema");
            schema::check_for_openai(&format["schema"], kind == Openai && format["strict"] == true)?;
        }
        let mut prompt = Prompt {
            tools: body["tools"].items().iter().map(|tool| read_tool(tool, kind)).collect::<Result<_>>()?,
            forced_tool: body["tool_choice"]["function"]["name"].as_str().map(str::to_owned),
            schema: format["schema"].clone(),
            stops: body["stop"].clone(),
            temperature: body["temperature"].as_f64(),
            cap: body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64()),
            ..Prompt::default()
        };
        for message in messages {
            read_message(message, kind, &mut prompt)?;
            let Some(first_call) = message["tool_calls"].get(0) else { continue };
            if kind == Gemini {
                check_signature(&first_call["extra_content"]["google"]["thought_signature"])?;
            }
            let is_thinking = kind == Deepseek && body["thinking"]["type"] != "disabled";
            ensure!(!is_thinking || message["reasoning_content"].is_string(), "a turn with calls lacks its reasoning");
        }
        prompt.checked()
    }

    fn write_reply(&self, answer: &Answer) -> Value {
        let mut message = json!({ "role": "assistant", "content": (!answer.text.is_empty()).then_some(&answer.text) });
        message.put("reasoning_content", &answer.reasoning);
        message.put("tool_calls", answer.calls.first().map(|_| Vec::from_iter(answer.calls.iter().map(write_call))));
        let choices = json!([{ "index": 0, "message": message, "finish_reason": finish_reason(answer) }]);
        envelope("chat.completion", choices, Some(answer.usage))
    }

    fn write_stream(&self, answer: &Answer, rng: &mut Rng) -> Vec<Value> {
        let mut pieces = vec![json!({ "role": "assistant", "content": "" })];
        let reasoning = deltas(answer.reasoning.as_deref().unwrap_or_default(), rng);
        pieces.extend(reasoning.into_iter().map(|text| json!({ "reasoning_content": text, "content": null })));
        let mut lists = vec![Vec::from_iter(deltas(&answer.text, rng).into_iter().map(|it| json!({ "content": it })))];
        for (index, call) in answer.calls.iter().enumerate() {
            let (kind, field) = if call.input.is_string() { ("custom", "input") } else { ("function", "arguments") };
            let (mut first, input) = (write_call(call), call.input_text());
            (first["index"], first[kind][field]) = (index.into(), "".into());
            let rest = deltas(&input, rng).into_iter().map(|text| json!({ "index": index, kind: { field: text } }));
            lists.push([first].into_iter().chain(rest).map(|piece| json!({ "tool_calls": [piece] })).collect());
        }
        pieces.extend(if rng.bool() { interleave(lists, rng) } else { lists.concat() });
        pieces.insert(rng.usize(1..=pieces.len()), json!({ "novelty": { "level": 1 } }));
        let chunk = |choices, usage| envelope("chat.completion.chunk", choices, usage);
        let delta = |delta, finish| chunk(json!([{ "index": 0, "delta": delta, "finish_reason": finish }]), None);
        let ending = [delta(json!({}), Some(finish_reason(answer))), chunk(json!([]), Some(answer.usage)), DONE];
        pieces.into_iter().map(|piece| delta(piece, None)).chain(ending).collect()
    }

    fn signature(&self) -> Option<&'static str> {
        None
    }
}

fn check_options(body: &Value, kind: ProviderKind) -> Result<()> {
    body.only(&format!("{SHARED_FIELDS} {}", own_fields(kind)))?;
    ensure!(body["max_tokens"].is_null() || body["max_completion_tokens"].is_null(), "two caps");
    ensure!(body["stream_options"].is_null() || body["stream"] == true, "stream_options needs a stream");
    ensure!(body["stop"].items().len() <= 4 || kind != Openai, "more than four stop sequences");
    ensure!(body["safety_identifier"].text().len() <= 64, "the user's id is too long");
    ensure!(body["temperature"].as_f64() <= Some(if kind == Mistral { 1.5 } else { 2.0 }), "too high a temperature");
    ensure!(body["tools"] != json!([]), "an empty list of tools");
    let needs_tools = !body["tool_choice"].is_null() || !body["parallel_tool_calls"].is_null();
    ensure!(!needs_tools || !body["tools"].is_null(), "tool options with no tools");
    Ok(())
}

fn check_order(messages: &[Value], kind: ProviderKind) -> Result<()> {
    ensure!(!messages.is_empty(), "no messages");
    for (before, after) in messages.iter().zip(&messages[1..]) {
        let is_refused = matches!(
            (kind, before["role"].text(), after["role"].text()),
            (Ollama, _, "system")
                | (Mistral, "tool", "user")
                | (Mistral, "assistant" | "tool", "system")
                | (_, "system" | "developer", "tool")
        );
        ensure!(!is_refused, "roles out of order: {} and then {}", before["role"], after["role"]);
    }
    let last = &messages[messages.len() - 1];
    ensure!(kind != Mistral || last["role"] != "assistant" || last["prefix"] == true, "an unmarked prefill");
    Ok(())
}

fn read_message(message: &Value, kind: ProviderKind, prompt: &mut Prompt) -> Result<()> {
    let (role, calls) = (message.string("role")?, message["tool_calls"].items());
    let roles = if kind == Openai { "system developer user assistant tool" } else { "system user assistant tool" };
    ensure!(is_among(role, roles), "an unknown role: {role}");
    let more = if kind == Mistral { "prefix" } else { "reasoning_content novelty" };
    message.only(&format!("role content name tool_calls tool_call_id {more}"))?;
    let content = &message["content"];
    ensure!(*content != json!([]) && (!content.is_null() || !calls.is_empty()), "a message has no content");
    ensure!(message["tool_calls"] != json!([]), "an empty list of calls");
    let (whole, mut result) = ([json!({ "type": "text", "text": content })], String::new());
    for part in if content.is_string() { &whole[..] } else { content.items() } {
        part.only("type text image_url file prompt_cache_breakpoint")?;
        match (part.string("type")?, role) {
            ("text", "user") => prompt.pieces.push(Piece::User(part.string("text")?.into())),
            ("text", "assistant") => prompt.pieces.push(Piece::Assistant(part.string("text")?.into())),
            ("text", "tool") => result += part.string("text")?,
            ("text", _) => prompt.system += part.string("text")?,
            ("image_url", "user") => {
                prompt.pieces.push(Piece::Media(media_at(part["image_url"].string("url")?, "image/png")?))
            }
            ("file", "user") => {
                part["file"].string("filename")?;
                prompt.pieces.push(Piece::Media(media_at(part["file"].string("file_data")?, "application/pdf")?));
            }
            _ => bail!("a part that its role can't have: {part}"),
        }
    }
    for call in calls {
        let call = read_call(call)?;
        let is_good =
            if kind == Mistral { call.id.len() == 9 && is_name(&call.id, 9, "") } else { call.id.len() <= 40 };
        ensure!(is_good, "a bad id for a call: {}", call.id);
        ensure!(is_name(&call.name, 64, "_-"), "a bad name in a call: {}", call.name);
        prompt.pieces.push(Piece::Call(call));
    }
    if role == "tool" {
        prompt.pieces.push(Piece::Result { id: message.string("tool_call_id")?.into(), text: result });
    }
    Ok(())
}

fn read_tool(tool: &Value, kind: ProviderKind) -> Result<Declared> {
    let is_custom = tool["type"] == "custom" && kind == Openai;
    let fields = &tool[if is_custom { "custom" } else { "function" }];
    tool.only("type function custom")?;
    fields.only(if is_custom { "name description format" } else { "name description parameters strict" })?;
    let name = fields.string("name")?;
    let starts_badly = kind == Gemini && name.starts_with(|it: char| it.is_ascii_digit() || it == '-');
    ensure!(is_name(name, 64, "_-") && !starts_badly, "a bad name for a tool: {name}");
    if let Some(parameters) = fields.get("parameters") {
        schema::check_for_openai(parameters, kind == Openai && fields["strict"] == true)?;
    }
    Ok(Declared { is_custom, ..Declared::new(fields, &fields["parameters"]) })
}

fn finish_reason(answer: &Answer) -> &'static str {
    match answer.calls.is_empty() {
        true if answer.is_cut => "length",
        true => "stop",
        false => "tool_calls",
    }
}

/// Like some local servers, it gives every reply the same id.
fn envelope(object: &str, choices: Value, usage: Option<Usage>) -> Value {
    let usage = usage.map(|Usage { input, cached, output }| {
        json!({
            "prompt_tokens": input, "completion_tokens": output, "total_tokens": input + output,
            "prompt_tokens_details": { "cached_tokens": cached },
        })
    });
    json!({ "id": "chatcmpl-1", "object": object, "created": 1, "model": "m", "choices": choices, "usage": usage })
}
