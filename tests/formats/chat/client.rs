//! Writing a chat request, and reading its reply.

use anyhow::{Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Chat, read_call, write_call};
use crate::conversation::{Allowed, Choice, Conversation, Input, Part, Tool, Turn, schema};
use crate::format::{Answer, Client, Usage};
use crate::json::{Json, is_among};
use crate::sse::DONE;

impl Client for Chat {
    fn allowed(&self) -> Allowed {
        Allowed {
            longest_name: 64,
            name_punctuation: "-",
            ids: &["call_#", "functions.look:#", "call_0", ""],
            stops: &["\n", "END", " ", "###"],
            most_stops: 4,
            highest_temperature: 2.0,
            custom_tools: true,
            late_system_turns: true,
            blank_text: true,
            image_urls: true,
            outer_assistant_turns: true,
            email_as_user: true,
            ..Allowed::default()
        }
    }

    fn write_request(&self, it: &Conversation, rng: &mut Rng) -> Value {
        let role = if rng.bool() { "system" } else { "developer" };
        let turns = it.system.iter().cloned().map(Turn::System).chain(it.turns.iter().cloned());
        let mut body = json!({ "messages": Vec::from_iter(turns.flat_map(|turn| write_turn(turn, role))) });
        body.put(if rng.bool() { "max_tokens" } else { "max_completion_tokens" }, it.cap);
        body.put("tools", (!it.tools.is_empty()).then(|| Vec::from_iter(it.tools.iter().map(write_tool))));
        let choice = it.choice.as_ref().map(|choice| match choice {
            Choice::Auto => json!("auto"),
            Choice::None => json!("none"),
            Choice::Any => json!("required"),
            Choice::Tool(name) => json!({ "type": "function", "function": { "name": name } }),
        });
        body.put("tool_choice", choice);
        body.put("parallel_tool_calls", it.one_call_at_a_time.then_some(false));
        body.put("reasoning_effort", it.wants_reasoning.then_some("high"));
        let strict = rng.bool();
        let format = json!({ "name": "reply", "strict": strict, "schema": schema(strict) });
        body.put("response_format", it.wants_json.then(|| json!({ "type": "json_schema", "json_schema": format })));
        body.put("temperature", it.temperature);
        body.put(
            "stop",
            if let [stop] = it.stops[..] { json!(stop) } else { json!(it.stops.first().map(|_| &it.stops)) },
        );
        body.put("user", &it.user);
        body
    }

    fn assemble(&self, events: &[Value]) -> Result<Value> {
        ensure!(events.last() == Some(&DONE), "the stream must end with [DONE]");
        ensure!(events[0]["choices"][0]["delta"]["role"] == "assistant", "the first delta must have the role");
        let mut reply = json!({ "object": "chat.completion", "id": events[0]["id"], "model": events[0]["model"] });
        let (mut message, mut calls, mut finish) = (json!({ "role": "assistant" }), Vec::new(), Value::Null);
        for chunk in &events[..events.len() - 1] {
            ensure!(chunk["object"] == "chat.completion.chunk" && chunk["id"] == reply["id"], "a bad chunk: {chunk}");
            ensure!(chunk["choices"].is_array() && chunk["created"].is_u64(), "a bad chunk: {chunk}");
            reply.put("usage", &chunk["usage"]);
            for choice in chunk["choices"].items() {
                ensure!(finish.is_null() && choice["index"] == 0, "a delta comes after the finish: {chunk}");
                finish = choice["finish_reason"].clone();
                for (name, value) in choice["delta"].as_object().into_iter().flatten() {
                    match name.as_str() {
                        "tool_calls" => value.items().iter().try_for_each(|piece| add_to_call(&mut calls, piece))?,
                        "role" => {}
                        _ if value.is_string() => message[name].append(value.text()),
                        _ => message.put(name, value),
                    }
                }
            }
        }
        message.put("tool_calls", (!calls.is_empty()).then_some(calls));
        reply["choices"] = json!([{ "index": 0, "message": message, "finish_reason": finish }]);
        Ok(reply)
    }

    fn read_reply(&self, reply: &Value) -> Result<(Answer, Vec<Value>)> {
        ensure!(reply["object"] == "chat.completion" && reply["id"].is_string(), "not a completion");
        let (choice, usage) = (&reply["choices"][0], &reply["usage"]);
        let (message, finish) = (&choice["message"], choice.string("finish_reason")?);
        let calls = message["tool_calls"].items().iter().map(read_call).collect::<Result<Vec<_>>>()?;
        let endings = if calls.is_empty() { "stop length" } else { "tool_calls" };
        ensure!(is_among(finish, endings) && message["role"] == "assistant", "a wrong finish reason or role");
        let (input, output) = (usage.count("prompt_tokens")?, usage.count("completion_tokens")?);
        ensure!(usage["total_tokens"] == input + output, "the total is wrong");
        let cached = usage["prompt_tokens_details"]["cached_tokens"].as_u64().unwrap_or(0);
        let answer = Answer {
            reasoning: message["reasoning_content"].as_str().map(str::to_owned),
            text: message["content"].text().into(),
            calls,
            is_cut: finish == "length",
            usage: Usage { input, cached, output },
        };
        Ok((answer, vec![message.clone()]))
    }
}

/// The SDKs join every string that a later piece repeats, so only the first may have the id and the name.
fn add_to_call(calls: &mut Vec<Value>, piece: &Value) -> Result<()> {
    let index = piece.count("index")? as usize;
    ensure!(index <= calls.len(), "a call's index skips a number: {piece}");
    let Some(call) = calls.get_mut(index) else {
        let mut call = piece.clone();
        call.as_object_mut().unwrap().remove("index");
        calls.push(call);
        return Ok(());
    };
    let (kind, field) = if call["type"] == "custom" { ("custom", "input") } else { ("function", "arguments") };
    ensure!(piece["id"].is_null() && piece[kind]["name"].is_null(), "a call's id or name is repeated: {piece}");
    call[kind][field].append(piece[kind].string(field)?);
    Ok(())
}

fn write_turn(turn: Turn, system_role: &str) -> Vec<Value> {
    match turn {
        Turn::System(text) => vec![json!({ "role": system_role, "content": text })],
        Turn::User(parts) => vec![json!({ "role": "user", "content": write_content(&parts) })],
        Turn::Assistant { text, calls, .. } => {
            let mut message = json!({ "role": "assistant", "content": text });
            message.put("tool_calls", (!calls.is_empty()).then(|| Vec::from_iter(calls.iter().map(write_call))));
            vec![message]
        }
        Turn::Echo { items, .. } => items,
        Turn::Results(results) => {
            Vec::from_iter(results.iter().map(
                |(call, parts)| json!({ "role": "tool", "tool_call_id": call.id, "content": write_content(parts) }),
            ))
        }
    }
}

fn write_content(parts: &[Part]) -> Value {
    let write = |part: &Part| match part {
        Part::Text(text) => json!({ "type": "text", "text": text }),
        Part::Image(data) => {
            json!({ "type": "image_url", "image_url": { "url": format!("data:image/png;base64,{data}") } })
        }
        Part::ImageUrl(url) => json!({ "type": "image_url", "image_url": { "url": url, "detail": "low" } }),
        Part::Pdf(data) => {
            let file = json!({ "filename": "a.pdf", "file_data": format!("data:application/pdf;base64,{data}") });
            json!({ "type": "file", "file": file })
        }
    };
    match parts {
        [] => json!(""),
        [Part::Text(text)] => json!(text),
        _ => parts.iter().map(write).collect(),
    }
}

fn write_tool(tool: &Tool) -> Value {
    let mut fields = json!({ "name": tool.name, "description": tool.description });
    fields.put("parameters", tool.schema());
    fields.put("strict", (tool.input == Input::Strict).then_some(true));
    let kind = if tool.input == Input::Text { "custom" } else { "function" };
    json!({ "type": kind, kind: fields })
}
