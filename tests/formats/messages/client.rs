//! Writing a Messages request, and reading its reply.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Messages, write_blocks};
use crate::conversation::{Allowed, Choice, Conversation, Input, Part, Tool, Turn, schema};
use crate::format::{Answer, Client, ToolCall, Usage};
use crate::json::{Json, is_among, is_name, parse_arguments};

impl Client for Messages {
    fn allowed(&self) -> Allowed {
        Allowed {
            longest_name: 128,
            name_punctuation: "-",
            ids: &["toolu_#", "toolu_01234567890123456789012345678901234567890123456789012345678901234567_#"],
            stops: &["END", "###", "A:", "B:", "C:", "D:", "\nlines", "quote", "本 🙂"],
            most_stops: 9,
            highest_temperature: 1.0,
            images_in_results: true,
            image_urls: true,
            outer_assistant_turns: true,
            ..Allowed::default()
        }
    }

    fn write_request(&self, it: &Conversation, rng: &mut Rng) -> Value {
        let mut messages = Vec::from_iter(it.turns.iter().map(write_turn));
        let mut system = Vec::from_iter(it.system.iter().map(|text| json!({ "type": "text", "text": text })));
        let mut tools = Vec::from_iter(it.tools.iter().map(write_tool));
        let last_block = messages.last_mut().and_then(|message| message["content"].as_array_mut()?.last_mut());
        for marked in [last_block, system.last_mut(), tools.last_mut()].into_iter().flatten() {
            marked.put("cache_control", rng.bool().then(|| json!({ "type": "ephemeral" })));
        }
        let mut body = json!({ "max_tokens": it.cap, "messages": messages });
        body.put(
            "system",
            if let [text] = &it.system[..] { json!(text) } else { json!(it.system.first().map(|_| system)) },
        );
        body.put("tools", (!tools.is_empty()).then_some(tools));
        let mut choice = match &it.choice {
            None | Some(Choice::Auto) => json!({ "type": "auto" }),
            Some(Choice::None) => json!({ "type": "none" }),
            Some(Choice::Any) => json!({ "type": "any" }),
            Some(Choice::Tool(name)) => json!({ "type": "tool", "name": name }),
        };
        choice.put("disable_parallel_tool_use", (it.one_call_at_a_time && choice["type"] != "none").then_some(true));
        body.put("tool_choice", (it.choice.is_some() || it.one_call_at_a_time).then_some(choice));
        body.put("thinking", it.wants_reasoning.then(|| json!({ "type": "enabled", "budget_tokens": 4000 })));
        let format = json!({ "format": { "type": "json_schema", "schema": schema(true) } });
        body.put("output_config", it.wants_json.then_some(format));
        body.put("temperature", it.temperature);
        body.put("stop_sequences", it.stops.first().map(|_| &it.stops));
        body.put("metadata", it.user.as_ref().map(|user| json!({ "user_id": user })));
        body
    }

    fn assemble(&self, events: &[Value]) -> Result<Value> {
        let is_known = |event: &&Value| !is_among(event["type"].text(), "ping novelty");
        let events = Vec::from_iter(events.iter().filter(is_known));
        let [start, middle @ .., delta, stop] = &events[..] else { bail!("too few events") };
        let types = [start, delta, stop].map(|event| event["type"].text());
        ensure!(types == ["message_start", "message_delta", "message_stop"], "the message's events are out of order");
        let (mut reply, mut blocks, mut open) = (start["message"].clone(), Vec::new(), None);
        reply["usage"].count("input_tokens")?;
        for event in middle {
            ensure!(event["index"] == blocks.len(), "an event is not for the current block: {event}");
            match (event["type"].text(), &mut open) {
                ("content_block_start", None) => open = Some((event["content_block"].clone(), String::new())),
                ("content_block_delta", Some((block, input))) => add_delta(block, input, &event["delta"])?,
                ("content_block_stop", Some((block, input))) => {
                    if !input.is_empty() {
                        block["input"] = parse_arguments(input)?;
                    }
                    blocks.extend(open.take().map(|(block, _)| block));
                }
                _ => bail!("a block's events are out of order: {event}"),
            }
        }
        ensure!(open.is_none(), "a block is never stopped");
        for (name, count) in delta["usage"].as_object().context("message_delta has no usage")? {
            reply["usage"].put(name, count);
        }
        (reply["content"], reply["stop_reason"]) = (blocks.into(), delta["delta"]["stop_reason"].clone());
        Ok(reply)
    }

    fn read_reply(&self, reply: &Value) -> Result<(Answer, Vec<Value>)> {
        ensure!(reply["type"] == "message" && reply["role"] == "assistant" && reply["id"].is_string(), "not a message");
        let (usage, mut answer) = (&reply["usage"], Answer::default());
        for block in reply["content"].items() {
            match block.string("type")? {
                "text" => {
                    ensure!(!block.string("text")?.is_empty(), "an empty text block, which can't be sent back");
                    answer.text += block.string("text")?;
                }
                "thinking" => {
                    block.string("signature")?;
                    *answer.reasoning.get_or_insert_default() += block.string("thinking")?;
                }
                "redacted_thinking" => drop(block.string("data")?),
                "tool_use" => {
                    ensure!(is_name(block.string("id")?, 256, "_-"), "an id that can't be sent back: {block}");
                    answer.calls.push(ToolCall::new(
                        block.string("id")?,
                        block.string("name")?,
                        block["input"].clone(),
                    ));
                }
                _ => bail!("an unknown block: {block}"),
            }
        }
        let endings = if answer.calls.is_empty() { "end_turn max_tokens stop_sequence" } else { "tool_use" };
        ensure!(is_among(reply.string("stop_reason")?, endings), "a wrong stop reason");
        answer.is_cut = reply["stop_reason"] == "max_tokens";
        let cached = usage["cache_read_input_tokens"].as_u64().unwrap_or(0);
        answer.usage =
            Usage { input: usage.count("input_tokens")? + cached, cached, output: usage.count("output_tokens")? };
        Ok((answer, reply["content"].items().to_vec()))
    }
}

fn add_delta(block: &mut Value, input: &mut String, delta: &Value) -> Result<()> {
    match (block["type"].text(), delta["type"].text()) {
        ("text", "text_delta") => block["text"].append(delta.string("text")?),
        ("thinking", "thinking_delta") => block["thinking"].append(delta.string("thinking")?),
        ("thinking", "signature_delta") => block["signature"] = delta.string("signature")?.into(),
        ("tool_use", "input_json_delta") => *input += delta.string("partial_json")?,
        _ => bail!("a delta doesn't suit its block: {delta}"),
    }
    Ok(())
}

fn write_turn(turn: &Turn) -> Value {
    let (role, content): (_, Vec<_>) = match turn {
        Turn::System(_) => unreachable!("only some models take a system turn"),
        Turn::User(parts) => ("user", parts.iter().map(write_part).collect()),
        Turn::Assistant { reasoning, text, calls } => ("assistant", write_blocks(reasoning.as_ref(), text, calls)),
        Turn::Echo { items, .. } => ("assistant", items.clone()),
        Turn::Results(results) => {
            let blocks = results.iter().map(|(call, parts)| {
                let mut block = json!({ "type": "tool_result", "tool_use_id": call.id });
                block.put("content", parts.first().map(|_| Vec::from_iter(parts.iter().map(write_part))));
                block
            });
            ("user", blocks.collect())
        }
    };
    json!({ "role": role, "content": content })
}

fn write_part(part: &Part) -> Value {
    let inline = |media_type, data| json!({ "type": "base64", "media_type": media_type, "data": data });
    match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(data) => json!({ "type": "image", "source": inline("image/png", data) }),
        Part::ImageUrl(url) => json!({ "type": "image", "source": { "type": "url", "url": url } }),
        Part::Pdf(data) => json!({ "type": "document", "source": inline("application/pdf", data) }),
    }
}

fn write_tool(tool: &Tool) -> Value {
    let schema = tool.schema().unwrap_or_else(|| json!({ "type": "object" }));
    let mut fields = json!({ "name": tool.name, "description": tool.description, "input_schema": schema });
    fields.put("strict", (tool.input == Input::Strict).then_some(true));
    fields
}
