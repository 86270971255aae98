use super::*;
use crate::facts::Effort;
use crate::facts::Route::{Chat, GenerateContent, Messages, Responses};
use crate::pricing::{Capability, Refused};

fn translated_for(model: &Model, route: Route, fields: Value) -> Result<Value, BadRequest> {
    let kind = if route == Chat { ProviderKind::Anthropic } else { ProviderKind::Openai };
    Ok(parsed(&read(route, fields).outgoing(model, &kind.quirks(), &Edits::default())?.body))
}

fn text(text: &str) -> Value {
    json!({ "type": "text", "text": text })
}

/// One call, in chat's format and in that of Messages.
fn twins() -> (Value, Value) {
    let schema = json!({ "type": "object", "properties": { "q": { "type": "string" } } });
    let call =
        |id| json!({ "id": id, "type": "function", "function": { "name": "look", "arguments": "{\"q\":\"é\\n\"}" } });
    let image = |url| json!({ "type": "image_url", "image_url": { "url": url } });
    let chat = json!({
        "model": "m", "max_tokens": 99, "user": "ada", "stop": ["END"],
        "messages": [
            { "role": "system", "content": "Be brief." },
            { "role": "user", "content": [text("See."), image("data:image/png;base64,AA/+"), image("https://example.com/a.png")] },
            { "role": "assistant", "content": "Looking.", "tool_calls": [call("a"), call("b")] },
            { "role": "tool", "tool_call_id": "a", "content": "one" },
            { "role": "tool", "tool_call_id": "b", "content": "two" },
            user("And?"),
        ],
        "tools": [{ "type": "function", "function": { "name": "look", "description": "Looks.", "parameters": schema, "strict": true } }],
        "tool_choice": { "type": "function", "function": { "name": "look" } }, "parallel_tool_calls": false,
        "response_format": { "type": "json_schema", "json_schema": { "name": "answer", "schema": schema, "strict": true } },
    });
    let call = |id| json!({ "type": "tool_use", "id": id, "name": "look", "input": { "q": "é\n" } });
    let result = |id, found| json!({ "type": "tool_result", "tool_use_id": id, "content": [text(found)] });
    let messages = json!({
        "model": "m", "max_tokens": 99, "metadata": { "user_id": "ada" }, "stop_sequences": ["END"],
        "system": [text("Be brief.")],
        "messages": [
            { "role": "user", "content": [
                text("See."),
                { "type": "image", "source": { "type": "base64", "media_type": "image/png", "data": "AA/+" } },
                { "type": "image", "source": { "type": "url", "url": "https://example.com/a.png" } },
            ] },
            { "role": "assistant", "content": [text("Looking."), call("a"), call("b")] },
            { "role": "user", "content": [result("a", "one"), result("b", "two"), text("And?")] },
        ],
        "tools": [{ "name": "look", "description": "Looks.", "input_schema": schema, "strict": true }],
        "tool_choice": { "type": "tool", "name": "look", "disable_parallel_tool_use": true },
        "output_config": { "format": { "type": "json_schema", "schema": schema } },
    });
    (chat, messages)
}

/// The same call in all four formats.
fn quadruplets() -> [(Route, Value); 4] {
    let (chat, messages) = twins();
    let schema = &messages["tools"][0]["input_schema"];
    let message = |role, content| json!({ "type": "message", "role": role, "content": content });
    let image = |url| json!({ "type": "input_image", "detail": "auto", "image_url": url });
    let call = |id| json!({ "type": "function_call", "call_id": id, "name": "look", "arguments": "{\"q\":\"é\\n\"}" });
    let result = |id, found| json!({ "type": "function_call_output", "call_id": id, "output": found });
    let seen = json!([{ "type": "input_text", "text": "See." }, image("data:image/png;base64,AA/+"), image("https://example.com/a.png")]);
    let responses = json!({
        "model": "m", "max_output_tokens": 99, "safety_identifier": "ada", "store": false,
        "input": [
            message("system", json!("Be brief.")), message("user", seen), message("assistant", json!("Looking.")),
            call("a"), call("b"), result("a", "one"), result("b", "two"), message("user", json!("And?")),
        ],
        "tools": [{ "type": "function", "name": "look", "description": "Looks.", "parameters": schema, "strict": true }],
        "tool_choice": { "type": "function", "name": "look" }, "parallel_tool_calls": false,
        "text": { "format": { "type": "json_schema", "name": "answer", "schema": schema, "strict": true } },
    });
    let call = json!({ "name": "look", "args": { "q": "é\n" } });
    let result = |found| json!({ "functionResponse": { "name": "look", "response": { "output": found } } });
    let gemini = json!({
        "systemInstruction": { "parts": [{ "text": "Be brief." }] },
        "contents": [
            { "role": "user", "parts": [
                { "text": "See." },
                { "inlineData": { "mimeType": "image/png", "data": "AA/+" } },
                { "fileData": { "mimeType": "image/png", "fileUri": "https://example.com/a.png" } },
            ] },
            { "role": "model", "parts": [
                { "text": "Looking." },
                { "functionCall": call, "thoughtSignature": "skip_thought_signature_validator" },
                { "functionCall": call },
            ] },
            { "role": "user", "parts": [result("one"), result("two"), { "text": "And?" }] },
        ],
        "tools": [{ "functionDeclarations": [{ "name": "look", "description": "Looks.", "parametersJsonSchema": schema }] }],
        "toolConfig": { "functionCallingConfig": { "mode": "ANY", "allowedFunctionNames": ["look"] } },
        "generationConfig": {
            "maxOutputTokens": 99, "stopSequences": ["END"], "responseMimeType": "application/json", "responseJsonSchema": schema,
        },
    });
    [(Chat, chat), (Messages, messages), (Responses, responses), (GenerateContent, gemini)]
}

#[test]
fn a_call_is_written_whole_in_each_format() {
    let [chat, messages, others @ ..] = quadruplets();
    for ((route, call), (format, expected)) in
        [(&chat, &messages), (&messages, &chat), (&chat, &others[0]), (&chat, &others[1])]
    {
        assert_eq!(translated(*route, *format, call.clone()), *expected, "{format:?}");
    }
}

#[test]
fn each_format_is_read_to_the_same_conversation() {
    let [others @ .., (_, expected)] = quadruplets();
    for (route, call) in others {
        let sent = translated(route, GenerateContent, call);
        for field in ["systemInstruction", "contents", "tools", "toolConfig"] {
            assert_eq!(sent[field], expected[field], "{route:?}");
        }
    }
    let by_way_of_messages =
        translated(Messages, GenerateContent, translated(GenerateContent, Messages, expected.clone()));
    assert_eq!(by_way_of_messages, expected);
}

#[test]
fn geminis_own_spellings_and_schemas_are_made_standard() {
    let pages =
        json!({ "type": "ARRAY", "min_items": "1", "items": { "type": "STRING", "format": "enum", "enum": ["A"] } });
    let properties = json!({ "type": { "type": "INTEGER", "nullable": true }, "pages": pages });
    let parameters = json!({ "type": "OBJECT", "properties": properties, "property_ordering": ["type"] });
    let sent = translated(
        GenerateContent,
        Chat,
        json!({
            "system_instruction": { "parts": { "text": "Be brief." } },
            "contents": { "parts": [
                { "inline_data": { "mime_type": "image/png", "data": "AA_-" } },
                { "inline_data": { "mime_type": "text/plain", "data": "SGku" } },
            ] },
            "tools": [{ "function_declarations": [{ "name": "look", "parameters": parameters }] }],
        }),
    );
    let image = json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,AA/+" } });
    let expected =
        json!([{ "role": "system", "content": "Be brief." }, { "role": "user", "content": [image, text("Hi.")] }]);
    assert_eq!(sent["messages"], expected);
    let pages = json!({ "type": "array", "minItems": 1, "items": { "type": "string", "enum": ["A"] } });
    let expected =
        json!({ "type": "object", "properties": { "type": { "type": ["integer", "null"] }, "pages": pages } });
    assert_eq!(sent["tools"][0]["function"]["parameters"], expected);
}

#[test]
fn a_schema_is_fitted_to_the_vendor_that_enforces_it() {
    let schema = json!({ "type": "object", "properties": { "minimum": { "type": "integer", "minimum": 1 } } });
    let named = |name: &str, format| Model { upstream_name: name.into(), ..speaking(format) };
    let fields = json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": schema } } });
    let sent = parsed(&outgoing_to(&named("claude-x", Messages), Chat, fields).unwrap().body);
    let closed =
        json!({ "type": "object", "properties": { "minimum": { "type": "integer" } }, "additionalProperties": false });
    assert_eq!(sent["output_config"]["format"]["schema"], closed);

    let mut whole = closed.clone();
    whole["required"] = json!(["minimum"]);
    for (schema, is_strict) in [(closed, false), (whole, true)] {
        let fields = json!({ "output_config": { "format": { "type": "json_schema", "schema": schema } } });
        let sent = parsed(&outgoing_to(&named("gpt-x", Chat), Messages, fields.clone()).unwrap().body);
        assert_eq!(sent["response_format"]["json_schema"]["strict"], is_strict);
        let sent = read(Messages, fields).outgoing(&model(), &ProviderKind::Deepseek.quirks(), &Edits::default());
        let sent = parsed(&sent.unwrap().body);
        assert_eq!(sent["response_format"], json!({ "type": "json_object" }));
        assert!(sent["messages"][0]["content"].as_str().unwrap().contains(&schema.to_string()));
    }
}

#[test]
fn the_turns_are_put_in_an_order_that_is_accepted() {
    let said = |role, text| json!({ "role": role, "content": text });
    let turns = |model: &Model, messages: Value| {
        let sent = parsed(&outgoing_to(model, Chat, json!({ "messages": messages })).unwrap().body);
        let texts = |turn: &Value| turn["content"].as_array().unwrap().iter().map(|it| it["text"].clone()).collect();
        sent["messages"].as_array().unwrap().iter().map(texts).collect::<Vec<Value>>()
    };
    let (old, new) = (speaking(Messages), Model { refuses: Some(vec![Refused::Prefill]), ..speaking(Messages) });
    let prefilled = json!([user("Hi"), said("assistant", "Well, ")]);
    assert_eq!(turns(&old, prefilled.clone()), [json!(["Hi"]), json!(["Well,"])]);
    assert_eq!(turns(&new, prefilled), [json!(["Hi"]), json!(["Well, "]), json!(["Continue."])]);
    assert_eq!(turns(&old, json!([said("system", "Greet.")])), [json!(["Begin."])]);
    assert_eq!(
        turns(&old, json!([said("assistant", "Hello."), user("\u{a0}")])),
        [json!(["Begin."]), json!(["Hello."]), json!(["Continue."])]
    );
    assert_eq!(
        turns(&old, json!([user("Hi"), said("assistant", "Yes?"), said("developer", "Stop."), user("So?")]))[2],
        json!(["<system>\nStop.\n</system>", "So?"])
    );
}

#[test]
fn a_user_whom_anthropic_would_refuse_is_hashed() {
    let sent = |user: &str| translated(Chat, Messages, json!({ "user": user }))["metadata"]["user_id"].take();
    assert_eq!(sent("ada-7"), "ada-7");
    for user in ["ada@example.com", "+1 415 555 0100", &"a".repeat(300)] {
        assert_eq!((sent(user).as_str().unwrap().len(), sent(user)), (43, sent(user)), "{user}");
    }
}

#[test]
fn a_schema_keeps_its_order_and_its_numbers() {
    let schema = r#"{"type":"object","properties":{"z":{"maximum":1e400},"a":{}}}"#;
    let body = format!(r#"{{"model":"m","tools":[{{"function":{{"name":"f","parameters":{schema}}}}}]}}"#);
    let outgoing = try_read(Chat, &body).unwrap().outgoing(&model(), &ProviderKind::Anthropic.quirks(), &capped(5));
    assert!(String::from_utf8_lossy(&outgoing.unwrap().body).contains(schema));
}

#[test]
fn what_anthropic_would_refuse_is_made_valid() {
    let calls = json!([
        { "id": "fn.look:0", "function": { "name": "look", "arguments": "" } },
        { "id": "b", "function": { "name": "look", "arguments": "{\"cut" } },
    ]);
    let messages = json!([user("hi"), { "role": "assistant", "content": " " }, user("hello?"), { "role": "assistant", "content": "", "tool_calls": calls },
        { "role": "tool", "tool_call_id": "fn.look:0", "content": " " }]);
    let fields = json!({ "messages": messages, "tools": [{ "function": { "name": "look" } }], "stop": "END", "seed": 1, "temperature": 2 });
    let expected = json!({
        "model": "m", "max_tokens": 8000, "stop_sequences": ["END"], "temperature": 1,
        "tools": [{ "name": "look", "input_schema": { "type": "object", "properties": {} } }],
        "messages": [
            { "role": "user", "content": [text("hi"), text("hello?")] },
            { "role": "assistant", "content": [
                { "type": "tool_use", "id": "fn_look_0", "name": "look", "input": {} },
                { "type": "tool_use", "id": "b", "name": "look", "input": { "INVALID_JSON": "{\"cut" } },
            ] },
            { "role": "user", "content": [
                { "type": "tool_result", "tool_use_id": "fn_look_0" },
                { "type": "tool_result", "tool_use_id": "b", "content": [text("This call was not answered.")] },
            ] },
        ],
    });
    assert_eq!(translated_for(&Model { max_output_tokens: Some(8000), ..model() }, Chat, fields), Ok(expected));
}

#[test]
fn a_cap_stays_within_the_models_maximum() {
    let small = Model { max_output_tokens: Some(8000), ..model() };
    for (route, name) in [(Chat, "max_tokens"), (Messages, "max_completion_tokens")] {
        assert_eq!(translated_for(&small, route, json!({ "max_tokens": 128_000 })).unwrap()[name], 8000);
    }
}

#[test]
fn thinking_is_dropped_and_a_tools_image_follows_its_result() {
    let image = json!({ "type": "image", "source": { "type": "url", "url": "https://u" } });
    let turns = json!([
        { "role": "assistant", "content": [{ "type": "thinking", "thinking": "Hm.", "signature": "s" }, { "type": "tool_use", "id": "a", "name": "look" }] },
        { "role": "user", "content": [{ "type": "tool_result", "tool_use_id": "a", "is_error": true, "content": [text("Broken."), image] }] },
    ]);
    let expected = json!([
        user("Begin."),
        { "role": "assistant", "content": null, "tool_calls": [{ "type": "function", "id": "a", "function": { "name": "look", "arguments": "{}" } }] },
        { "role": "tool", "tool_call_id": "a", "content": "Error:\n\nBroken." },
        { "role": "user", "content": [{ "type": "image_url", "image_url": { "url": "https://u" } }] },
    ]);
    assert_eq!(translated(Messages, Chat, json!({ "messages": turns }))["messages"], expected);
}

#[test]
fn effort_and_sampling_are_fitted_to_the_model() {
    let thinker = Model { features: vec![Capability::Reasoning], ..model() };
    let sent = translated_for(&thinker, Chat, json!({ "reasoning_effort": "xhigh" })).unwrap();
    assert_eq!((&sent["thinking"]["type"], &sent["output_config"]["effort"]), (&json!("adaptive"), &json!("high")));
    assert_eq!(translated_for(&thinker, Chat, json!({ "reasoning_effort": "none" })).unwrap()["thinking"], Value::Null);

    let fields = json!({ "thinking": { "type": "adaptive" }, "temperature": 1, "tools": [{ "name": "look" }] });
    let tuning = |model| {
        translated_for(&model, Messages, fields.clone())
            .map(|sent| json!([sent["reasoning_effort"], sent["temperature"]]))
    };
    let refuses = Some(vec![Refused::ChatToolsWithReasoning]);
    assert_eq!(tuning(model()), Ok(json!([null, 1])));
    assert_eq!(tuning(thinker.clone()), Ok(json!(["high", null])));
    assert_eq!(
        tuning(Model {
            refuses,
            efforts: Some(vec![Effort::None, Effort::High]),
            routes: vec![Chat],
            states_routes: true,
            ..thinker
        }),
        Ok(json!(["none", 1]))
    );
}

#[test]
fn what_the_caller_would_miss_is_refused_by_name() {
    let part = |part| json!({ "messages": [{ "role": "user", "content": [part] }] });
    for (route, fields, name) in [
        (Chat, json!({ "n": 2 }), "`n`"),
        (Chat, json!({ "logprobs": true }), "`logprobs`"),
        (Chat, json!({ "service_tier": "flex" }), "`service_tier`"),
        (Chat, json!({ "response_format": { "type": "json_object" } }), "`json_object`"),
        (Chat, json!({ "tools": [{ "type": "newer" }] }), "`newer`"),
        (Chat, part(json!({ "type": "image_url", "image_url": "data:application/pdf;base64,AA" })), "`image_url`"),
        (Chat, part(json!({ "type": "image_url", "image_url": "gs://ours/secret.png" })), "`image_url`"),
        (Responses, json!({ "previous_response_id": "resp_1" }), "`previous_response_id`"),
        (Responses, json!({ "input": [{ "type": "item_reference", "id": "msg_1" }] }), "`store: false`"),
        (Responses, json!({ "input": [{ "type": "compaction" }] }), "`compaction`"),
        (Responses, json!({ "input": [{ "role": "user", "content": { "type": "input_image" } }] }), "a list of parts"),
        (Responses, json!({ "input": [{ "role": "User" }] }), "role `User`"),
        (Responses, json!({ "input": [{ "content": "Hi" }] }), "role ``"),
        (Responses, json!({ "background": true }), "`background`"),
        (Responses, json!({ "tools": [{ "type": "web_search" }] }), "`web_search`"),
        (GenerateContent, json!({ "contents": [], "tools": [{ "googleSearch": {} }] }), "`googleSearch`"),
        (GenerateContent, json!({ "contents": [], "cached_content": "cachedContents/a" }), "`cachedContent`"),
        (GenerateContent, json!({ "contents": [{ "parts": [{ "hologram": {} }] }] }), "`hologram`"),
        (
            GenerateContent,
            json!({ "contents": [{ "parts": [{ "inlineData": { "mimeType": "video/mp4" } }] }] }),
            "video/mp4",
        ),
        (Chat, json!({ "tool_choice": { "type": "allowed_tools" } }), "`allowed_tools`"),
        (Chat, part(json!({ "type": "input_audio" })), "`input_audio`"),
        (Chat, part(json!({ "type": "file", "file": { "file_id": "f" } })), "`file`"),
        (Messages, json!({ "speed": "fast" }), "`speed`"),
        (Messages, json!({ "mcp_servers": [{}] }), "`mcp_servers`"),
        (Messages, json!({ "tools": [{ "type": "bash_20250124" }] }), "`bash_20250124`"),
        (Messages, part(json!({ "type": "document", "source": { "type": "url" } })), "`document`"),
    ] {
        let refusal = outgoing_to(&speaking(if route == Chat { Messages } else { Chat }), route, fields).unwrap_err();
        assert!(refusal.message.contains(name), "{refusal}");
    }
}

#[test]
fn a_schema_with_no_type_keeps_all_else() {
    let schema = json!({ "$ref": "#/$defs/q", "$defs": { "q": { "type": "object" } } });
    let sent =
        translated(Chat, Messages, json!({ "tools": [{ "function": { "name": "look", "parameters": schema } }] }));
    let sent = &sent["tools"][0]["input_schema"];
    assert_eq!([&sent["type"], &sent["$ref"], &sent["$defs"]], [&json!("object"), &schema["$ref"], &schema["$defs"]]);
}

#[test]
fn earlier_tool_calls_are_put_as_each_vendor_demands() {
    let sent = |kind: ProviderKind, route, fields: &Value| {
        parsed(&read(route, fields.clone()).outgoing(&model(), &kind.quirks(), &Edits::default()).unwrap().body)
    };
    let (chat, messages) = twins();
    for (route, fields) in [(Chat, chat), (Messages, messages)] {
        let call = &sent(ProviderKind::Gemini, route, &fields)["messages"][2]["tool_calls"][0];
        assert_eq!(call["extra_content"]["google"]["thought_signature"], "skip_thought_signature_validator");
        assert_eq!(sent(ProviderKind::Deepseek, route, &fields)["thinking"]["type"], "disabled");

        let turns = sent(ProviderKind::Mistral, route, &fields)["messages"].clone();
        let id = turns[2]["tool_calls"][1]["id"].as_str().unwrap();
        assert!(id.len() == 9 && turns[4]["tool_call_id"] == id && turns[3]["tool_call_id"] != id, "{turns}");
        assert_eq!([&turns[5]["role"], &turns[6]["role"]], ["assistant", "user"]);

        for kind in [ProviderKind::Gemini, ProviderKind::Mistral] {
            let fitted = sent(kind, route, &fields);
            assert_eq!(sent(kind, Chat, &fitted), fitted, "a vendor's own conversation stays as it is");
        }
    }
}

#[test]
fn a_chat_is_given_the_system_messages_that_its_provider_takes() {
    let said = |role, text| json!({ "role": role, "content": text });
    let messages = json!([{ "role": "developer", "content": [text("A")] }, user("Hi"), said("assistant", "Yes"), said("system", "B"), user("So")]);
    let request = read(Chat, json!({ "messages": messages })).with_instructions("Task").unwrap();
    for (kind, name, roles) in [
        (ProviderKind::Openai, "m", "system developer user assistant system user"),
        (ProviderKind::Ollama, "llama", "system developer user assistant system user"),
        (ProviderKind::Deepseek, "m", "system system user assistant system user"),
        (ProviderKind::Mistral, "m", "system system user assistant user user"),
        (ProviderKind::Compatible, "Qwen/Qwen3", "system user assistant user user"),
    ] {
        let model = Model { upstream_name: name.into(), ..model() };
        let sent = parsed(&request.outgoing(&model, &kind.quirks(), &Edits::default()).unwrap().body);
        let all =
            |field| sent["messages"].as_array().unwrap().iter().map(move |it: &Value| it[field].as_str().unwrap());
        assert_eq!(all("role").collect::<Vec<_>>().join(" "), roles, "{kind:?}");
        assert_eq!(sent["messages"][0]["content"], if name.contains("Qwen") { "Task\n\nA" } else { "Task" });
    }
}

#[test]
fn an_id_from_another_server_is_shortened_for_openai() {
    let mut chat = twins().0;
    let long = format!("chatcmpl-tool-{}", "0".repeat(32));
    chat["messages"][2]["tool_calls"][1]["id"] = long.clone().into();
    chat["messages"][4]["tool_call_id"] = long.into();
    let turns = sent(&read(Chat, chat), Edits::default())["messages"].take();
    let [first, second] = [0, 1].map(|call| turns[2]["tool_calls"][call]["id"].as_str().unwrap());
    assert_eq!((first, second.len(), &turns[4]["tool_call_id"]), ("a", 9, &json!(second)));
}

#[test]
fn a_tools_schema_is_fitted_to_its_vendor() {
    let sent = |name: &str, format, schema: Value| {
        let model = Model { upstream_name: name.into(), ..speaking(format) };
        let fields = json!({ "tools": [{ "type": "function", "name": "f", "parameters": schema }] });
        let tool = parsed(&outgoing_to(&model, Responses, fields).unwrap().body)["tools"][0].take();
        [&tool["input_schema"], &tool["function"]["parameters"]].into_iter().find(|it| it.is_object()).unwrap().clone()
    };
    let with = |value| json!({ "type": "object", "properties": { "a": value } });
    assert_eq!(sent("gpt-x", Chat, with(json!({ "type": "array" }))), with(json!({ "type": "array", "items": {} })));
    let bounded = with(json!({ "type": "number", "exclusiveMinimum": 0 }));
    assert_eq!(sent("gemini-x", Chat, bounded.clone()), with(json!({ "type": "number" })));
    assert_eq!(sent("claude-x", Messages, bounded.clone()), bounded);
    let map = |value| with(json!({ "additionalProperties": value }));
    assert_eq!(sent("gpt-x", Chat, map(json!({ "type": "array" }))), map(json!({ "type": "array", "items": {} })));

    let definitions = json!({ "B": { "properties": { "a": { "const": 2 }, "b": {} } } });
    let either = json!({ "oneOf": [with(json!({ "const": 1 })), { "$ref": "#/$defs/B" }], "$defs": definitions });
    let properties = json!({ "a": { "anyOf": [{ "const": 1 }, { "const": 2 }] }, "b": {} });
    assert_eq!(
        sent("claude-x", Messages, either),
        json!({ "type": "object", "properties": properties, "$defs": definitions })
    );
}

#[test]
fn a_schema_keeps_its_meaning() {
    let map = json!({ "type": "object", "additionalProperties": { "type": "number" } });
    let fields = json!({ "response_format": { "type": "json_schema", "json_schema": { "schema": map } } });
    let claude = Model { upstream_name: "claude-x".into(), ..speaking(Messages) };
    let sent = parsed(&outgoing_to(&claude, Chat, fields).unwrap().body);
    assert!(sent["output_config"].is_null() && sent["system"][0]["text"].as_str().unwrap().ends_with(&map.to_string()));

    let floor = json!({ "type": "INTEGER", "format": "enum", "enum": ["1", "2", "[3]"], "nullable": true });
    let config = json!({ "responseMimeType": "application/json", "responseSchema": floor });
    let sent = translated(GenerateContent, Chat, json!({ "contents": [], "generationConfig": config }));
    assert_eq!(
        sent["response_format"]["json_schema"]["schema"],
        json!({ "type": ["integer", "null"], "enum": [1, 2, "[3]", null] })
    );
}

#[test]
fn an_image_is_sent_under_its_true_type() {
    let image = json!({ "type": "image_url", "image_url": { "url": "data:image/png;base64,/9j/4AAQ" } });
    let sent = translated(Chat, Messages, json!({ "messages": [{ "role": "user", "content": [image] }] }));
    assert_eq!(sent["messages"][0]["content"][0]["source"]["media_type"], "image/jpeg");
}

#[test]
fn a_temperature_reaches_every_model_that_takes_it() {
    let bundled = crate::pricing::bundled_models();
    let local = Model { features: vec![Capability::Reasoning], ..speaking(Chat) };
    for (model, kind, fields, is_kept) in [
        (&bundled["gpt-6-luna"], ProviderKind::Openai, json!({ "thinking": { "type": "disabled" } }), true),
        (&bundled["gpt-6-luna"], ProviderKind::Openai, json!({}), false),
        (&bundled["gemini-3.5-flash"], ProviderKind::Gemini, json!({}), true),
        (&local, ProviderKind::Compatible, json!({}), true),
    ] {
        let mut fields = fields;
        fields["temperature"] = 0.into();
        let sent = read(Messages, fields).outgoing(model, &kind.quirks(), &Edits::default()).unwrap();
        assert_eq!(parsed(&sent.body)["temperature"] == 0, is_kept, "{}", model.name);
    }
}

#[test]
fn what_a_translation_adds_is_held() {
    let tools: Vec<_> = (0..100).map(|name| json!({ "type": "custom", "name": name.to_string() })).collect();
    let orphans = vec![json!({ "functionResponse": {} }); 100];
    let calls = vec![json!({ "functionCall": { "name": "f" } }); 100];
    for (route, fields) in [
        (Responses, json!({ "tools": [{ "type": "namespace", "name": "n".repeat(63), "tools": tools }] })),
        (GenerateContent, json!({ "contents": [{ "role": "model", "parts": calls }] })),
        (GenerateContent, json!({ "contents": [{ "role": "model", "parts": calls }, { "parts": orphans }] })),
    ] {
        let sent = outgoing_to(&speaking(Chat), route, fields.clone()).unwrap().body;
        let tokens = crate::pricing::Tokenizer::O200kBase.count(str::from_utf8(&sent).unwrap());
        assert!(tokens <= read(route, fields).facts().text_bound, "{route:?}: {tokens}");
    }
}
