//! Anthropic, with an older model or a recent one.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Messages, SIGNATURE, write_blocks};
use crate::format::{Answer, Server, ToolCall, Usage};
use crate::json::{Json, is_among, is_name};
use crate::prompt::{Declared, Piece, Prompt};
use crate::schema;
use crate::sse::deltas;
use crate::targets::Target;

impl Server for Messages {
    fn read_request(&self, body: &Value, &Target { is_recent, .. }: &Target) -> Result<Prompt> {
        check_options(body, is_recent)?;
        let mut prompt = Prompt {
            tools: body["tools"].items().iter().map(read_tool).collect::<Result<_>>()?,
            forced_tool: body["tool_choice"]["name"].as_str().map(str::to_owned),
            schema: body["output_config"]["format"]["schema"].clone(),
            stops: body["stop_sequences"].clone(),
            temperature: body["temperature"].as_f64(),
            cap: Some(body.count("max_tokens")?),
            ..Prompt::default()
        };
        if !prompt.schema.is_null() {
            schema::check_enforced_by_anthropic(&prompt.schema)?;
        }
        for block in blocks(&body["system"]) {
            prompt.system += read_text(&block)?;
        }
        for message in body["messages"].items() {
            message.only("role content")?;
            let (role, blocks) = (message.string("role")?, blocks(&message["content"]));
            ensure!(!blocks.is_empty(), "a message has no content");
            let has_thinking = blocks.iter().any(|block| block["type"] == "thinking");
            ensure!(!has_thinking || blocks[0]["type"] == "thinking", "thinking must come first");
            blocks.iter().try_for_each(|block| read_block(block, role, is_recent, &mut prompt))?;
        }
        check_ending(body, &prompt, is_recent)?;
        prompt.check_unique_ids()?;
        prompt.checked()
    }

    fn write_reply(&self, answer: &Answer) -> Value {
        let Usage { input, cached, output } = answer.usage;
        let reason = match answer.calls.is_empty() {
            true if answer.is_cut => "max_tokens",
            true => "end_turn",
            false => "tool_use",
        };
        json!({
            "id": "msg_1", "type": "message", "role": "assistant", "model": "m", "stop_reason": reason,
            "content": write_blocks(answer.reasoning.as_ref(), &answer.text, &answer.calls),
            "usage": { "input_tokens": input - cached, "cache_read_input_tokens": cached, "output_tokens": output },
        })
    }

    fn write_stream(&self, answer: &Answer, rng: &mut Rng) -> Vec<Value> {
        let mut message = self.write_reply(answer);
        let (content, reason) = (std::mem::replace(&mut message["content"], json!([])), message["stop_reason"].take());
        message["usage"]["output_tokens"] = 1.into();
        let mut events = vec![json!({ "type": "message_start", "message": message })];
        for (index, block) in content.items().iter().enumerate() {
            let (start, pieces) = take_apart(block.clone(), rng);
            events.push(json!({ "type": "content_block_start", "index": index, "content_block": start }));
            events
                .extend(pieces.iter().map(|it| json!({ "type": "content_block_delta", "index": index, "delta": it })));
            events.push(json!({ "type": "content_block_stop", "index": index }));
        }
        for other in ["ping", "novelty"] {
            events.insert(rng.usize(1..=events.len()), json!({ "type": other }));
        }
        let usage = json!({ "output_tokens": answer.usage.output });
        events.push(json!({ "type": "message_delta", "delta": { "stop_reason": reason }, "usage": usage }));
        events.push(json!({ "type": "message_stop" }));
        events
    }

    fn signature(&self) -> Option<&'static str> {
        Some(SIGNATURE)
    }
}

/// A block as it starts, and its deltas. A call with no arguments has one empty delta.
fn take_apart(mut block: Value, rng: &mut Rng) -> (Value, Vec<Value>) {
    let (kind, field, text) = match block["type"].text() {
        "text" => ("text_delta", "text", block["text"].text().to_owned()),
        "thinking" => ("thinking_delta", "thinking", block["thinking"].text().to_owned()),
        _ if block["input"] == json!({}) => {
            return (block, vec![json!({ "type": "input_json_delta", "partial_json": "" })]);
        }
        _ => ("input_json_delta", "partial_json", std::mem::replace(&mut block["input"], json!({})).to_string()),
    };
    let mut pieces = Vec::from_iter(deltas(&text, rng).into_iter().map(|text| json!({ "type": kind, field: text })));
    pieces.extend(block.get("signature").map(|it| json!({ "type": "signature_delta", "signature": it })));
    for name in [field, "signature"] {
        block.get_mut(name).into_iter().for_each(|value| *value = "".into());
    }
    (block, pieces)
}

fn check_options(body: &Value, is_recent: bool) -> Result<()> {
    body.only(
        "model messages max_tokens system stream tools tool_choice thinking output_config stop_sequences metadata \
         temperature top_p top_k cache_control service_tier",
    )?;
    ensure!(body.to_string().matches("\"cache_control\":").count() <= 4, "more than four cache marks");
    ensure!(body["stop_sequences"].items().iter().all(|it| !it.text().trim().is_empty()), "a blank stop sequence");
    let user = body["metadata"]["user_id"].text();
    ensure!(user.len() <= 256 && !user.contains('@'), "a bad user id");
    let (temperature, choice) = (body["temperature"].as_f64(), &body["tool_choice"]);
    ensure!(temperature <= (!is_recent).then_some(1.0), "a temperature that the model refuses");
    ensure!(choice.is_null() || !body["tools"].items().is_empty(), "tool options with no tools");
    ensure!(choice["type"] != "none" || choice.only("type").is_ok(), "options beside a choice of none");
    let is_forced = is_among(choice["type"].text(), "any tool");
    ensure!(!is_forced || !is_recent, "a forced tool that the model refuses");
    let modes = if is_recent { "adaptive" } else { "enabled disabled" };
    ensure!(body.get("thinking").is_none_or(|it| is_among(it["type"].text(), modes)), "a mode of thinking it lacks");
    ensure!(is_recent || body["output_config"]["effort"].is_null(), "an effort that the model refuses");
    if body["thinking"]["type"] == "enabled" {
        let budget = body["thinking"].count("budget_tokens")?;
        ensure!((1024..body.count("max_tokens")?).contains(&budget), "a thinking budget out of range");
        ensure!(!is_forced && temperature.is_none_or(|it| it == 1.0), "an option that thinking rules out");
    }
    Ok(())
}

/// The rules for a prefill, and for a tool loop that is still going on.
fn check_ending(body: &Value, prompt: &Prompt, is_recent: bool) -> Result<()> {
    let is_thinking = body["thinking"]["type"] == "enabled";
    match prompt.pieces.last().context("no messages")? {
        Piece::Assistant(text) => {
            ensure!(!is_recent && !is_thinking && prompt.schema.is_null(), "a prefill that the model refuses");
            ensure!(text.trim_end() == text, "a prefill ends in white space");
        }
        Piece::Result { .. } if is_thinking => {
            let is_users_own = |it: &Value| it["role"] == "user" && it["content"][0]["type"] != "tool_result";
            let turn = body["messages"].items().rsplit(is_users_own).next().unwrap();
            ensure!(turn[0]["content"][0]["type"] == "thinking", "a turn with calls lacks its thinking");
        }
        _ => {}
    }
    Ok(())
}

fn blocks(content: &Value) -> Vec<Value> {
    if content.is_string() { vec![json!({ "type": "text", "text": content })] } else { content.items().to_vec() }
}

fn read_text(block: &Value) -> Result<&str> {
    block.only("type text cache_control")?;
    ensure!(!block.string("text")?.trim().is_empty(), "a blank text block");
    block.string("text")
}

fn read_media(block: &Value) -> Result<Piece> {
    block.only("type source title cache_control")?;
    let source = &block["source"];
    let media_type = if block["type"] == "image" { "image/png" } else { "application/pdf" };
    ensure!(source["type"] == "url" || source["media_type"] == media_type, "a wrong media type: {block}");
    Ok(Piece::Media(source.string(if source["type"] == "url" { "url" } else { "data" })?.into()))
}

fn read_block(block: &Value, role: &str, is_recent: bool, prompt: &mut Prompt) -> Result<()> {
    match (block.string("type")?, role) {
        ("text", "user") => prompt.pieces.push(Piece::User(read_text(block)?.into())),
        ("text", "assistant") => prompt.pieces.push(Piece::Assistant(read_text(block)?.into())),
        ("text", "system") if is_recent => prompt.system += read_text(block)?,
        ("image" | "document", "user") => prompt.pieces.push(read_media(block)?),
        ("thinking", "assistant") => {
            block.only("type thinking signature")?;
            ensure!(block["signature"] == SIGNATURE && !block.string("thinking")?.is_empty(), "a bad signature");
            prompt.signed += 1;
        }
        ("tool_use", "assistant") => {
            block.only("type id name input cache_control")?;
            let (id, name) = (block.string("id")?, block.string("name")?);
            ensure!(is_name(id, 256, "_-") && block["input"].is_object(), "a bad id or input in a call: {block}");
            prompt.pieces.push(Piece::Call(ToolCall::new(id, name, block["input"].clone())));
        }
        ("tool_result", "user") => {
            block.only("type tool_use_id content is_error cache_control")?;
            let content = if block["content"] == "" { Vec::new() } else { blocks(&block["content"]) };
            let (texts, media): (Vec<_>, Vec<_>) = content.iter().partition(|part| part["type"] == "text");
            let text = texts.into_iter().map(read_text).collect::<Result<_>>()?;
            prompt.pieces.push(Piece::Result { id: block.string("tool_use_id")?.into(), text });
            prompt.pieces.extend(media.into_iter().map(read_media).collect::<Result<Vec<_>>>()?);
        }
        _ => bail!("a block that its role can't have: {role}, {block}"),
    }
    Ok(())
}

fn read_tool(tool: &Value) -> Result<Declared> {
    tool.only("name description input_schema strict cache_control")?;
    ensure!(is_name(tool.string("name")?, 128, "_-"), "a bad name for a tool: {}", tool["name"]);
    let check = if tool["strict"] == true { schema::check_enforced_by_anthropic } else { schema::check };
    check(&tool["input_schema"])?;
    Ok(Declared::new(tool, &tool["input_schema"]))
}
