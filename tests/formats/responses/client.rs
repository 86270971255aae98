//! Writing a Responses request, and reading its reply.

use anyhow::{Context, Result, bail, ensure};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Responses, read_call, streamed, write_items};
use crate::conversation::{Allowed, Choice, Conversation, Input, Part, Tool, Turn, schema};
use crate::format::{Answer, Client, Usage};
use crate::json::Json;

impl Client for Responses {
    fn allowed(&self) -> Allowed {
        Allowed {
            longest_name: 64,
            name_punctuation: "-",
            ids: &["call_#", "call.with:punctuation|#", "call_01234567890123456789012345678901234567890123456789_#"],
            highest_temperature: 2.0,
            custom_tools: true,
            namespaces: true,
            late_system_turns: true,
            blank_text: true,
            images_in_results: true,
            image_urls: true,
            outer_assistant_turns: true,
            email_as_user: true,
            ..Allowed::default()
        }
    }

    fn write_request(&self, it: &Conversation, rng: &mut Rng) -> Value {
        let (instructions, system) = it.system.split_at(it.system.len().min(rng.usize(..2)));
        let turns = system.iter().cloned().map(Turn::System).chain(it.turns.iter().cloned());
        let mut input = Vec::from_iter(turns.flat_map(write_turn));
        let mut body =
            json!({ "max_output_tokens": it.cap, "store": false, "include": ["reasoning.encrypted_content"] });
        let tools = Vec::from_iter(it.tools.iter().map(write_tool));
        // Codex offers its tools in an item.
        if !tools.is_empty() && rng.u8(..4) == 0 {
            input.insert(0, json!({ "type": "additional_tools", "role": "developer", "tools": tools }));
        } else {
            body.put("tools", tools);
        }
        body.put("input", input);
        body.put("instructions", instructions.first());
        let choice = it.choice.as_ref().map(|choice| match choice {
            Choice::Tool(name) => json!({ "type": "function", "name": name }),
            Choice::Any => json!("required"),
            Choice::None => json!("none"),
            Choice::Auto => json!("auto"),
        });
        // Codex also sends these two with no tools.
        body.put("tool_choice", choice.unwrap_or(json!("auto")));
        body.put("parallel_tool_calls", !it.one_call_at_a_time);
        body.put("reasoning", it.wants_reasoning.then(|| json!({ "effort": "high", "summary": "auto" })));
        let strict = rng.bool();
        let format = json!({ "type": "json_schema", "name": "reply", "strict": strict, "schema": schema(strict) });
        body.put("text", it.wants_json.then(|| json!({ "format": format })));
        body.put("temperature", it.temperature);
        body.put("user", &it.user);
        body
    }

    fn assemble(&self, events: &[Value]) -> Result<Value> {
        let [first, middle @ .., last] = events else { bail!("too few events") };
        ensure!(first["type"] == "response.created", "the stream must start with response.created");
        ensure!(first["response"]["output"] == json!([]), "a new response must have an empty output");
        let response = &last["response"];
        ensure!(last["type"] == format!("response.{}", response["status"].text()), "a wrong last event");
        ensure!(first["response"]["id"] == response["id"], "the response's id changes");
        let mut items = Vec::<OpenItem>::new();
        for event in middle.iter().filter(|event| event.get("output_index").is_some()) {
            let index = event.count("output_index")? as usize;
            if event["type"] == "response.output_item.added" {
                ensure!(index == items.len(), "an item's index skips a number: {event}");
                ensure!(items.iter().all(|it| it.item["id"] != event["item"]["id"]), "two items have one id");
                items.push(OpenItem { item: event["item"].clone(), ..OpenItem::default() });
            } else {
                items.get_mut(index).context("an event comes before its item")?.apply(event)?;
            }
        }
        ensure!(items.iter().all(|it| it.is_done), "an item is never done");
        ensure!(items.iter().map(|it| &it.item).eq(response["output"].items()), "the output is not the items");
        Ok(response.clone())
    }

    fn read_reply(&self, reply: &Value) -> Result<(Answer, Vec<Value>)> {
        ensure!(reply["object"] == "response" && reply["id"].is_string(), "not a response");
        let (usage, mut answer) = (&reply["usage"], Answer::default());
        for item in reply["output"].items() {
            item.string("id")?;
            match item.string("type")? {
                "message" => {
                    for part in item["content"].items() {
                        ensure!(part["type"] == "output_text" && part["annotations"].is_array(), "a bad part: {part}");
                        answer.text += part.string("text")?;
                    }
                }
                "reasoning" => {
                    for part in item["summary"].as_array().context("reasoning has no summary")? {
                        *answer.reasoning.get_or_insert_default() += part.string("text")?;
                    }
                }
                _ => answer.calls.push(read_call(item)?),
            }
        }
        answer.is_cut = reply["incomplete_details"]["reason"] == "max_output_tokens";
        ensure!(reply["status"] == if answer.is_cut { "incomplete" } else { "completed" }, "a wrong status");
        let (input, output) = (usage.count("input_tokens")?, usage.count("output_tokens")?);
        ensure!(usage["total_tokens"] == input + output, "the total is wrong");
        answer.usage = Usage { input, cached: usage["input_tokens_details"].count("cached_tokens")?, output };
        Ok((answer, reply["output"].items().to_vec()))
    }
}

#[derive(Default)]
struct OpenItem {
    item: Value,
    has_part: bool,
    text: String,
    is_done: bool,
}

impl OpenItem {
    fn apply(&mut self, event: &Value) -> Result<()> {
        ensure!(!self.is_done, "an event comes after its item is done: {event}");
        let id = event.get("item_id").unwrap_or(&event["item"]["id"]);
        ensure!(id.is_string() && *id == self.item["id"], "an event doesn't name its item: {event}");
        let (how, kind) = (streamed(&self.item), event["type"].text().trim_start_matches("response."));
        match kind.split_once('.') {
            Some((part, "added")) if Some(part) == how.part => self.has_part = true,
            Some((delta, "delta")) => {
                ensure!(delta == how.delta, "a delta doesn't suit its item: {event}");
                ensure!(self.has_part || how.part.is_none(), "a delta comes before its part: {event}");
                self.text += event.string("delta")?;
            }
            Some(("output_item", "done")) => {
                (self.item, self.is_done) = (event["item"].clone(), true);
                // A call may come whole, but clients show text only from its deltas.
                let is_whole = self.text.is_empty() && how.part.is_none();
                let text = self.item.pointer(how.pointer).map_or("", Json::text);
                ensure!(is_whole || text == self.text, "the deltas don't add up to the item: {event}");
            }
            _ => {}
        }
        Ok(())
    }
}

/// A message with only text has no `type`, as the Agents SDK writes it.
fn write_turn(turn: Turn) -> Vec<Value> {
    match turn {
        Turn::System(text) => vec![json!({ "role": "developer", "content": text })],
        Turn::User(parts) => {
            let mut message = json!({ "role": "user", "content": write_content(&parts) });
            message.put("type", (parts.len() > 1).then_some("message"));
            vec![message]
        }
        Turn::Assistant { reasoning, text, calls } => write_items(reasoning.as_ref(), &text, &calls),
        Turn::Echo { items, .. } => items,
        Turn::Results(results) => Vec::from_iter(results.iter().map(|(call, parts)| {
            let kind = if call.input.is_string() { "custom_tool_call_output" } else { "function_call_output" };
            json!({ "type": kind, "call_id": call.id, "output": write_content(parts) })
        })),
    }
}

fn write_content(parts: &[Part]) -> Value {
    let image = |url: String| json!({ "type": "input_image", "image_url": url, "detail": "auto" });
    let write = |part: &Part| match part {
        Part::Text(text) => json!({ "type": "input_text", "text": text }),
        Part::Image(data) => image(format!("data:image/png;base64,{data}")),
        Part::ImageUrl(url) => image(url.clone()),
        Part::Pdf(data) => {
            json!({ "type": "input_file", "filename": "a.pdf", "file_data": format!("data:application/pdf;base64,{data}") })
        }
    };
    match parts {
        [Part::Text(text)] => json!(text),
        [] => json!(""),
        _ => parts.iter().map(write).collect(),
    }
}

fn write_tool(tool: &Tool) -> Value {
    let mut fields = match tool.input {
        Input::Text => {
            json!({ "type": "custom", "format": { "type": "grammar", "syntax": "lark", "definition": "start: /.+/" } })
        }
        _ => json!({ "type": "function", "parameters": tool.schema(), "strict": tool.input == Input::Strict }),
    };
    (fields["name"], fields["description"]) = (json!(tool.name), json!(tool.description));
    match &tool.namespace {
        Some(name) => json!({ "type": "namespace", "name": name, "description": "A group.", "tools": [fields] }),
        None => fields,
    }
}
