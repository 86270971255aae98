//! OpenAI's Responses, with a model that takes `temperature` or a recent one.

use anyhow::{Result, bail, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Responses, SIGNATURE, read_call, streamed, write_items};
use crate::format::{Answer, Server, Usage};
use crate::json::{Json, is_name, media_at};
use crate::prompt::{Declared, Piece, Prompt};
use crate::schema;
use crate::sse::{deltas, interleave};
use crate::targets::Target;

impl Server for Responses {
    fn read_request(&self, body: &Value, target: &Target) -> Result<Prompt> {
        body.only(
            "model input instructions stream max_output_tokens store include tools tool_choice parallel_tool_calls \
             reasoning text temperature top_p user safety_identifier metadata prompt_cache_key prompt_cache_options \
             service_tier",
        )?;
        ensure!(body["max_output_tokens"].as_u64().is_none_or(|cap| cap >= 16), "a cap under 16");
        ensure!(body["safety_identifier"].text().len() <= 64, "the user's id is too long");
        ensure!(body["temperature"].as_f64() <= (!target.is_recent).then_some(2.0), "a temperature it refuses");
        ensure!(!body["input"].items().is_empty(), "no input");
        let format = &body["text"]["format"];
        if format["type"] == "json_schema" {
            ensure!(is_name(format.string("name")?, 64, "_-"), "a bad name for a schema");
            schema::check_for_openai(&format["schema"], format["strict"] == true)?;
        }
        let mut prompt = Prompt {
            system: body["instructions"].text().into(),
            tools: read_tools(&body["tools"], None)?,
            forced_tool: body["tool_choice"]["name"].as_str().map(str::to_owned),
            schema: format["schema"].clone(),
            temperature: body["temperature"].as_f64(),
            cap: body["max_output_tokens"].as_u64(),
            ..Prompt::default()
        };
        body["input"].items().iter().try_for_each(|item| read_item(item, &mut prompt))?;
        prompt.checked()
    }

    fn write_reply(&self, answer: &Answer) -> Value {
        let mut items = write_items(answer.reasoning.as_ref(), &answer.text, &answer.calls);
        for (index, item) in items.iter_mut().enumerate() {
            item["id"] = format!("{}_{index}", id_prefix(item)).into();
        }
        let Usage { input, cached, output } = answer.usage;
        json!({
            "id": "resp_1", "object": "response", "created_at": 1, "model": "m", "output": items,
            "status": if answer.is_cut { "incomplete" } else { "completed" },
            "incomplete_details": answer.is_cut.then(|| json!({ "reason": "max_output_tokens" })),
            "usage": {
                "input_tokens": input, "output_tokens": output, "total_tokens": input + output,
                "input_tokens_details": { "cached_tokens": cached },
            },
        })
    }

    fn write_stream(&self, answer: &Answer, rng: &mut Rng) -> Vec<Value> {
        let response = self.write_reply(answer);
        let items = response["output"].items().iter().enumerate();
        let mut lists = Vec::from_iter(items.map(|(index, item)| item_events(index, item, rng)));
        let calls = lists.split_off(lists.len() - answer.calls.len());
        let mut events = [lists.concat(), if rng.bool() { interleave(calls, rng) } else { calls.concat() }].concat();
        events.insert(rng.usize(..=events.len()), json!({ "type": "response.novelty" }));
        let new = json!({ "id": "resp_1", "object": "response", "model": "m", "status": "in_progress", "output": [] });
        events.insert(0, json!({ "type": "response.created", "response": new }));
        events.push(json!({ "type": format!("response.{}", response["status"].text()), "response": response }));
        events
    }

    fn signature(&self) -> Option<&'static str> {
        Some(SIGNATURE)
    }
}

fn id_prefix(item: &Value) -> &'static str {
    match item["type"].text() {
        "reasoning" => "rs",
        "function_call" | "function_call_output" => "fc",
        "custom_tool_call" | "custom_tool_call_output" => "ctc",
        _ => "msg",
    }
}

fn item_events(index: usize, item: &Value, rng: &mut Rng) -> Vec<Value> {
    let how = streamed(item);
    let event = |kind: &str, field: &str, value: Value| {
        json!({
            "type": format!("response.{kind}"), "output_index": index, "item_id": item["id"], field: value,
            "content_index": 0, "summary_index": 0,
        })
    };
    let mut empty = item.clone();
    let text = std::mem::replace(empty.pointer_mut(how.pointer).unwrap(), json!(""));
    empty.as_object_mut().unwrap().remove("encrypted_content");
    let part = how.part.map(|part| {
        let parts = empty.pointer_mut(how.pointer.trim_end_matches("/0/text")).unwrap().as_array_mut().unwrap();
        event(&format!("{part}.added"), "part", parts.remove(0))
    });
    let pieces =
        deltas(text.text(), rng).into_iter().map(|it| event(&format!("{}.delta", how.delta), "delta", it.into()));
    let [added, done] = [("output_item.added", empty), ("output_item.done", item.clone())];
    [event(added.0, "item", added.1)]
        .into_iter()
        .chain(part)
        .chain(pieces)
        .chain([event(done.0, "item", done.1)])
        .collect()
}

fn read_item(item: &Value, prompt: &mut Prompt) -> Result<()> {
    ensure!(item.get("id").is_none_or(|id| id.text().starts_with(id_prefix(item))), "a bad id for an item: {item}");
    match item["type"].as_str().unwrap_or("message") {
        "message" => {
            item.only("type id role content status phase")?;
            let role = item.string("role")?;
            for piece in read_content(&item["content"], role)? {
                match (piece, role) {
                    (Piece::User(text), "system" | "developer") => prompt.system += &text,
                    (Piece::User(text), "assistant") => prompt.pieces.push(Piece::Assistant(text)),
                    (piece, "user") => prompt.pieces.push(piece),
                    _ => bail!("a part that its role can't have: {item}"),
                }
            }
        }
        "additional_tools" => prompt.tools.extend(read_tools(&item["tools"], None)?),
        "reasoning" => {
            ensure!(item["encrypted_content"] == SIGNATURE && item["summary"].is_array(), "bad reasoning: {item}");
            prompt.signed += 1;
        }
        "function_call" | "custom_tool_call" => {
            item.only("type id call_id name namespace arguments input status")?;
            let call = read_call(item)?;
            ensure!((1..=64).contains(&call.id.len()), "a bad id for a call: {}", call.id);
            ensure!(is_name(&call.name, 64, "_-"), "a bad name in a call: {}", call.name);
            prompt.pieces.push(Piece::Call(call));
        }
        kind @ ("function_call_output" | "custom_tool_call_output") => {
            item.only("type id call_id output status")?;
            let (id, is_custom) = (item.string("call_id")?, kind.starts_with("custom"));
            let is_its =
                |it: &Piece| matches!(it, Piece::Call(call) if call.id == id && call.input.is_string() == is_custom);
            ensure!(prompt.pieces.iter().any(is_its), "a result has no call of its type");
            prompt.pieces.push(Piece::Result { id: id.into(), text: item["output"].all_text() });
            let content = read_content(&item["output"], "user")?;
            prompt.pieces.extend(content.into_iter().filter(|piece| matches!(piece, Piece::Media(_))));
        }
        _ => bail!("an unknown item: {item}"),
    }
    Ok(())
}

/// Any text comes back as a user's.
fn read_content(content: &Value, role: &str) -> Result<Vec<Piece>> {
    if let Some(text) = content.as_str() {
        return Ok(vec![Piece::User(text.into())]);
    }
    ensure!(content.is_array(), "no content");
    let read = |part: &Value| {
        part.only("type text annotations logprobs image_url detail filename file_data prompt_cache_breakpoint")?;
        Ok(match (part.string("type")?, role == "assistant") {
            ("input_text", false) | ("output_text", true) => Piece::User(part.string("text")?.into()),
            ("input_image", false) => Piece::Media(media_at(part.string("image_url")?, "image/png")?),
            ("input_file", false) if part["filename"].is_string() => {
                Piece::Media(media_at(part.string("file_data")?, "application/pdf")?)
            }
            _ => bail!("a part that its role can't have: {part}"),
        })
    };
    content.items().iter().map(read).collect()
}

fn read_tools(tools: &Value, namespace: Option<&str>) -> Result<Vec<Declared>> {
    let mut declared = Vec::new();
    for tool in tools.items() {
        tool.only("type name description parameters strict format tools")?;
        let name = tool.string("name")?;
        ensure!(is_name(name, 64, "_-"), "a bad name for a tool: {name}");
        if tool["type"] == "namespace" {
            declared.extend(read_tools(&tool["tools"], Some(name))?);
            continue;
        }
        let is_custom = tool["type"] == "custom";
        // Left out, it is taken as true, and every optional property becomes required.
        ensure!(is_custom || tool["strict"].is_boolean(), "a function doesn't say whether it is strict");
        if !tool["parameters"].is_null() {
            schema::check_for_openai(&tool["parameters"], tool["strict"] == true)?;
        }
        let namespace = namespace.map(str::to_owned);
        declared.push(Declared { namespace, is_custom, ..Declared::new(tool, &tool["parameters"]) });
    }
    Ok(declared)
}
