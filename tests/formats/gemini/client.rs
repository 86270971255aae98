//! Writing a request for Gemini, and reading its reply.

use anyhow::{Result, ensure};
use base64::Engine;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE};
use fastrand::Rng;
use serde_json::{Value, json};

use super::{Gemini, read_call, write_parts};
use crate::conversation::{Allowed, Choice, Conversation, Input, Part, Tool, Turn, schema};
use crate::format::{Answer, Client, Usage};
use crate::json::{Json, is_among};

impl Client for Gemini {
    fn allowed(&self) -> Allowed {
        Allowed {
            longest_name: 128,
            name_punctuation: ".:",
            ids: &["", "read_file-1798869194751-0123456789abcdef.#"],
            stops: &["\n", "END", "###", "A:", "B:", "quote", "本 🙂"],
            most_stops: 5,
            highest_temperature: 2.0,
            images_in_results: true,
            ..Allowed::default()
        }
    }

    fn write_request(&self, it: &Conversation, rng: &mut Rng) -> Value {
        let mut config = json!({ "maxOutputTokens": it.cap });
        config.put("temperature", it.temperature);
        config.put("stopSequences", it.stops.first().map(|_| &it.stops));
        let mut thinking =
            if rng.bool() { json!({ "thinkingLevel": "HIGH" }) } else { json!({ "thinkingBudget": -1 }) };
        thinking["includeThoughts"] = true.into();
        config.put("thinkingConfig", it.wants_reasoning.then_some(thinking));
        if it.wants_json {
            config["responseMimeType"] = "application/json".into();
            let (name, schema) =
                if rng.bool() { ("responseSchema", openapi()) } else { ("responseJsonSchema", schema(false)) };
            config[name] = schema;
        }
        let mut body =
            json!({ "contents": Vec::from_iter(it.turns.iter().map(write_turn)), "generationConfig": config });
        let system = Vec::from_iter(it.system.iter().map(|text| json!({ "text": text })));
        body.put("systemInstruction", (!system.is_empty()).then(|| json!({ "role": "user", "parts": system })));
        let tools = Vec::from_iter(it.tools.iter().map(write_tool));
        body.put("tools", (!tools.is_empty()).then(|| json!([{ "functionDeclarations": tools }])));
        let choice = it.choice.as_ref().map(|choice| match choice {
            Choice::Auto => json!({ "mode": "AUTO" }),
            Choice::None => json!({ "mode": "NONE" }),
            Choice::Any => json!({ "mode": "ANY" }),
            Choice::Tool(name) => json!({ "mode": "ANY", "allowedFunctionNames": [name] }),
        });
        body.put("toolConfig", choice.map(|choice| json!({ "functionCallingConfig": choice })));
        body
    }

    fn assemble(&self, events: &[Value]) -> Result<Value> {
        let (mut parts, mut finish, mut reply) = (Vec::new(), Value::Null, json!({}));
        for chunk in events {
            ensure!(chunk.is_object() && chunk["type"].is_null(), "not a chunk: {chunk}");
            reply.put("usageMetadata", &chunk["usageMetadata"]);
            for candidate in chunk["candidates"].items() {
                ensure!(finish.is_null(), "a chunk comes after the finish: {chunk}");
                let content = &candidate["content"];
                ensure!(content.is_null() || content["role"] == "model", "a chunk lacks the role: {chunk}");
                parts.extend_from_slice(content["parts"].items());
                finish = candidate["finishReason"].clone();
            }
        }
        reply["candidates"] = json!([{ "content": { "role": "model", "parts": parts }, "finishReason": finish }]);
        Ok(reply)
    }

    fn read_reply(&self, reply: &Value) -> Result<(Answer, Vec<Value>)> {
        let (candidate, usage, mut answer) = (&reply["candidates"][0], &reply["usageMetadata"], Answer::default());
        let (finish, parts) = (candidate.string("finishReason")?, candidate["content"]["parts"].items());
        ensure!(
            is_among(finish, "STOP MAX_TOKENS") && candidate["content"]["role"] == "model",
            "a wrong finish or role"
        );
        for part in parts {
            part.only("text thought thoughtSignature functionCall")?;
            // The Python SDK decodes it.
            let signature = part["thoughtSignature"].text();
            let is_base64 = BASE64_STANDARD.decode(signature).or_else(|_| BASE64_URL_SAFE.decode(signature)).is_ok();
            ensure!(is_base64, "a signature is not base64: {signature}");
            match part.get("functionCall") {
                Some(call) => answer.calls.push(read_call(call)),
                None if part["thought"] == true => *answer.reasoning.get_or_insert_default() += part["text"].text(),
                None => answer.text += part["text"].text(),
            }
        }
        let count = |name: &str| usage[name].as_u64().unwrap_or(0);
        let (input, output) = (count("promptTokenCount"), count("candidatesTokenCount") + count("thoughtsTokenCount"));
        ensure!(usage["totalTokenCount"] == input + output, "the total is wrong");
        answer.usage = Usage { input, cached: count("cachedContentTokenCount"), output };
        answer.is_cut = finish == "MAX_TOKENS";
        Ok((answer, parts.to_vec()))
    }
}

/// A schema in Google's own dialect: types in capitals, `nullable`, and 64-bit numbers as strings.
fn openapi() -> Value {
    let tags = json!({ "type": "ARRAY", "items": { "type": "STRING" }, "minItems": "1" });
    let properties = json!({ "query": { "type": "STRING", "nullable": true }, "type": tags });
    json!({ "type": "OBJECT", "properties": properties, "required": ["query"], "propertyOrdering": ["query", "type"] })
}

fn write_turn(turn: &Turn) -> Value {
    let (role, parts): (_, Vec<_>) = match turn {
        Turn::System(_) => unreachable!("Gemini has no system turn"),
        Turn::User(parts) => ("user", parts.iter().map(write_part).collect()),
        Turn::Assistant { reasoning, text, calls } => ("model", write_parts(reasoning.as_ref(), text, calls)),
        Turn::Echo { items, .. } => ("model", items.clone()),
        Turn::Results(results) => {
            let responses = results.iter().map(|(call, parts)| {
                let mut response = json!({ "name": call.name, "response": {} });
                response.put("id", (!call.id.is_empty()).then_some(&call.id));
                for part in parts {
                    match part {
                        Part::Text(text) => response["response"].put("output", text),
                        media => response.put("parts", [write_part(media)]),
                    }
                }
                json!({ "functionResponse": response })
            });
            ("user", responses.collect())
        }
    };
    json!({ "role": role, "parts": parts })
}

fn write_part(part: &Part) -> Value {
    match part {
        Part::Text(text) => json!({ "text": text }),
        Part::Image(data) => json!({ "inlineData": { "mimeType": "image/png", "data": data } }),
        Part::Pdf(data) => json!({ "inlineData": { "mimeType": "application/pdf", "data": data } }),
        Part::ImageUrl(_) => unreachable!("Gemini's clients send images inline"),
    }
}

fn write_tool(tool: &Tool) -> Value {
    let mut fields = json!({ "name": tool.name, "description": tool.description });
    match tool.input {
        Input::Strict => fields.put("parameters", openapi()),
        _ => fields.put("parametersJsonSchema", tool.schema()),
    }
    fields
}
