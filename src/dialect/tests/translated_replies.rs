use super::*;
use crate::facts::Route::{Chat, GenerateContent, Messages, Responses};

fn reader(route: Route, fields: Value) -> ReplyReader {
    let kind = if route == Chat { ProviderKind::Anthropic } else { ProviderKind::Openai };
    read(route, fields).outgoing(&model(), &kind.quirks(), &Edits::default()).unwrap().reader
}

fn chat_usage() -> Value {
    json!({
        "prompt_tokens": 100, "completion_tokens": 7, "total_tokens": 107,
        "prompt_tokens_details": { "cached_tokens": 90, "cache_write_tokens": 0 },
        "completion_tokens_details": { "reasoning_tokens": 0 },
    })
}

fn messages_usage() -> Value {
    json!({
        "input_tokens": 10, "cache_read_input_tokens": 90, "cache_creation_input_tokens": 0,
        "output_tokens": 7, "output_tokens_details": { "thinking_tokens": 0 },
    })
}

fn call_start(index: u64, id: &str) -> Value {
    json!({ "tool_calls": [{ "index": index, "id": id, "type": "function", "function": { "name": "look", "arguments": "" } }] })
}

fn call_piece(index: u64, piece: &str) -> Value {
    json!({ "tool_calls": [{ "index": index, "function": { "arguments": piece } }] })
}

fn as_messages(deltas: Vec<Value>) -> Vec<Value> {
    let mut chunks = vec![json!({ "id": "", "choices": [] })];
    chunks.extend(deltas.into_iter().map(|delta| chunk(delta, None)));
    chunks.extend([chunk(json!({}), Some("stop")), json!({ "choices": [], "usage": chat_usage() }), "[DONE]".into()]);
    let watched =
        watch_split_everywhere(&reader(Messages, json!({ "stream": true })), &wire(&chunks).replace('\n', "\r\n"));
    assert_eq!(watched.all().matches("event: ").count(), events_in(&watched.all()).len());
    events_in(&watched.all())
}

#[test]
fn a_reply_becomes_its_twin_in_either_direction() {
    let call = json!({ "id": "t", "type": "function", "function": { "name": "look", "arguments": "{\"q\":\"é\"}" } });
    for (finish_reason, stop_reason) in
        [("tool_calls", "tool_use"), ("length", "max_tokens"), ("content_filter", "refusal")]
    {
        let answer = json!({ "role": "assistant", "content": "Say \"hi\".", "tool_calls": [call] });
        let completion = json!({
            "id": "r", "object": "chat.completion", "created": 0, "model": "m", "usage": chat_usage(),
            "choices": [{ "index": 0, "message": answer, "finish_reason": finish_reason }],
        });
        let message = json!({
            "id": "r", "type": "message", "role": "assistant", "model": "m", "usage": messages_usage(),
            "content": [{ "type": "text", "text": "Say \"hi\"." }, { "type": "tool_use", "id": "t", "name": "look", "input": { "q": "é" } }],
            "stop_reason": stop_reason, "stop_sequence": null,
        });
        assert_eq!(plain(&reader(Chat, json!({})), &message).0, completion);
        assert_eq!(plain(&reader(Messages, json!({})), &completion).0, message);
    }
}

#[test]
fn events_become_chunks_whose_indexes_count_tool_calls() {
    let thinking = (json!({ "type": "thinking", "thinking": "" }), vec![json!({ "thinking": "Hm." })]);
    let blocks = [thinking, text_block(&["é"]), tool_block("a", &["", "{\"q\"", ":1}"]), tool_block("b", &[""])];
    let stream = wire(&message_events(&blocks, "tool_use"));
    let with_usage = reader(Chat, json!({ "stream": true, "stream_options": { "include_usage": true } }));
    let mut chunks = events_in(&watch_split_everywhere(&with_usage, &stream).all());

    assert_eq!(chunks.pop().unwrap(), "[DONE]");
    assert!(chunks.iter().all(|chunk| chunk["id"] == "m1" && chunk["object"] == "chat.completion.chunk"));
    assert_eq!(chunks.pop().unwrap()["usage"], chat_usage());
    assert_eq!(chunks.pop().unwrap()["choices"], json!([{ "index": 0, "delta": {}, "finish_reason": "tool_calls" }]));
    let expected = [
        json!({ "role": "assistant", "content": "" }),
        json!({ "reasoning_content": "Hm." }),
        json!({ "content": "é" }),
        call_start(0, "a"),
        call_piece(0, "{\"q\""),
        call_piece(0, ":1}"),
        call_start(1, "b"),
        call_piece(1, "{}"),
    ];
    assert_eq!(chunks.iter().map(|chunk| chunk["choices"][0]["delta"].clone()).collect::<Vec<_>>(), expected);
    assert!(!watch(&reader(Chat, json!({ "stream": true })), [stream.as_bytes()]).all().contains("usage"));
}

#[test]
fn chunks_become_blocks_and_the_usage_comes_last() {
    let text = |text| json!({ "content": text });
    let events =
        as_messages(vec![text(""), text("a"), text("é"), call_start(0, "a"), call_piece(0, "{}"), call_start(1, "b")]);
    let expected =
        message_events(&[text_block(&["a", "é"]), tool_block("a", &["{}"]), tool_block("b", &["{}"])], "tool_use");
    let end = expected.len() - 2;
    assert_eq!((&events[0]["type"], &events[0]["message"]["id"]), (&json!("message_start"), &json!("c1")));
    assert_eq!(events[1..end], expected[1..end]);
    assert_eq!((&events[end]["delta"]["stop_reason"], &events[end]["usage"]), (&json!("tool_use"), &messages_usage()));
    assert_eq!(events[end + 1..], [json!({ "type": "message_stop" })]);
}

#[test]
fn tool_calls_are_told_apart_however_a_server_numbers_them() {
    let blocks_of_pieces = |deltas| -> Vec<Value> {
        as_messages(deltas)
            .into_iter()
            .filter(|event| event["type"] == "content_block_delta")
            .map(|event| event["index"].clone())
            .collect()
    };
    assert_eq!(
        blocks_of_pieces(vec![call_start(0, "a"), call_start(1, "b"), call_piece(0, "{}"), call_piece(1, "{}")]),
        [0, 1]
    );
    assert_eq!(
        blocks_of_pieces(vec![call_start(0, "a"), call_piece(0, "{}"), call_start(0, "b"), call_piece(0, "{}")]),
        [0, 1]
    );
    assert_eq!(
        blocks_of_pieces(vec![call_start(0, "a"), call_piece(0, "{"), call_start(0, "a"), call_piece(0, "}")]),
        [0, 0]
    );
    let whole = json!({ "tool_calls": [{ "id": "", "function": { "name": "look", "arguments": "{}" } }] });
    assert_eq!(blocks_of_pieces(vec![whole.clone(), whole]), [0, 1]);
}

#[test]
fn no_call_or_argument_is_lost_however_a_server_splits_them() {
    // Each piece is an id, a name and arguments, all with the index 0.
    let cases: [(&[[&str; 3]], &str); 12] = [
        (&[["c", "a", "{\"x\":1"], ["d", "a", "{\"y\":2}"]], r#"a{"x":1a{"y":2}"#),
        (&[["c", "a", "{\"x\":"], ["d", "a", "{\"y\":"], ["c", "", "1}"], ["d", "", "2}"]], r#"a{"x":1}a{"y":2}"#),
        (&[["c", "a", "{\"x\":"], ["d", "a", "1}"], ["e", "a", ""]], r#"a{"x":1}"#),
        (&[["", "a", ""], ["", "", "{\"x\":1}"], ["", "b", ""], ["", "", "{\"y\":2}"]], r#"a{"x":1}b{"y":2}"#),
        (&[["c", "a", ""], ["", "", "{\"x\":1}"], ["c", "a", ""], ["", "", "{\"y\":2}"]], r#"a{"x":1}a{"y":2}"#),
        (&[["c", "a", "{\"x\":1}"], ["c", "a", ""]], r#"a{"x":1}"#),
        (&[["c", "", "{\"x\":"], ["", "a", "1}"]], r#"a{"x":1}"#),
        (&[["c", "a", "{\"x\":"], ["d", "a", "1}"]], r#"a{"x":1}"#),
        (&[["c", "a", "{}"], ["", "", "{\"x\":1}"]], r#"a{"x":1}"#),
        (&[["c", "a", ""], ["d", "a", ""]], "a{}a{}"),
        (&[["c", "a", "not "], ["", "", "{}"]], r#"a{"INVALID_JSON":"not {}"}"#),
        (&[["c", "", "{}"]], ""),
    ];
    for (pieces, expected) in cases {
        let delta = |[id, name, arguments]: &[&str; 3]| json!({ "tool_calls": [{ "index": 0, "id": id, "function": { "name": name, "arguments": arguments } }] });
        let events = as_messages(pieces.iter().map(delta).collect());
        let said = events
            .iter()
            .filter_map(|it| it["content_block"]["name"].as_str().or(it["delta"]["partial_json"].as_str()));
        assert_eq!(said.collect::<String>(), expected, "{pieces:?}");
    }
}

#[test]
fn a_block_of_an_unknown_type_is_skipped() {
    let message = json!({ "content": [{ "type": "newer", "text": "X" }, { "type": "text", "text": "a" }] });
    assert_eq!(plain(&reader(Chat, json!({})), &message).0["choices"][0]["message"]["content"], "a");
}

#[test]
fn what_comes_in_the_middle_of_a_call_waits_for_its_end() {
    let text = |text| json!({ "content": text });
    let events = as_messages(vec![
        call_start(0, "a"),
        call_piece(0, r#"{"q":"}\"}"#),
        text("\n"),
        call_start(1, "b"),
        call_piece(1, "{}"),
        text("Done."),
        call_piece(0, r#""}"#),
    ]);
    let blocks = [tool_block("a", &[r#"{"q":"}\"}"#, r#""}"#]), tool_block("b", &["{}"]), text_block(&["\nDone."])];
    assert_eq!(events[1..events.len() - 2], message_events(&blocks, "tool_use")[1..events.len() - 2]);
}

#[test]
fn a_stop_sequence_that_the_provider_lacks_is_still_obeyed() {
    let fields = json!({ "stream": true, "stop": ["\n\n", "END"] });
    let outgoing = outgoing_to(&speaking(Messages), Chat, fields).unwrap();
    assert_eq!(parsed(&outgoing.body)["stop_sequences"], json!(["END"]));
    for (pieces, expected, reason) in [(["é\n", "b\n", "\nc"], "é\nb", "stop"), (["a", "b", "\n"], "ab\n", "length")]
    {
        let stream = wire(&message_events(&[text_block(&pieces)], "max_tokens"));
        let chunks = events_in(&watch_split_everywhere(&outgoing.reader, &stream).all());
        let text: String = chunks.iter().filter_map(|it| it["choices"][0]["delta"]["content"].as_str()).collect();
        assert_eq!((&*text, &chunks[chunks.len() - 2]["choices"][0]["finish_reason"]), (expected, &json!(reason)));
    }
}

#[test]
fn a_response_is_streamed_in_the_order_that_its_clients_need() {
    let reader = outgoing_to(&speaking(Messages), Responses, json!({ "stream": true })).unwrap().reader;
    let mut events = message_events(&[text_block(&["a", "b"]), tool_block("t", &["{}"])], "tool_use");
    events.insert(2, json!({ "type": "newer_event" }));
    let events = events_in(&watch_split_everywhere(&reader, &wire(&events)).all());
    let kinds: Vec<_> = events.iter().map(|event| &event["type"].as_str().unwrap()["response.".len()..]).collect();
    let expected = "created in_progress output_item.added content_part.added output_text.delta output_text.delta \
        output_text.done content_part.done output_item.done output_item.added function_call_arguments.delta \
        function_call_arguments.done output_item.done completed";
    assert_eq!(kinds.join(" "), expected);
    assert!(events.iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    let response = &events[13]["response"];
    assert_eq!(response["output"], json!([events[8]["item"], events[12]["item"]]));
    assert_eq!(
        (&response["output"][0]["content"][0]["text"], &response["usage"]["total_tokens"]),
        (&json!("ab"), &json!(107))
    );
}

#[test]
fn an_endless_answer_is_not_kept() {
    let mut watcher = outgoing_to(&speaking(Chat), Responses, json!({ "stream": true })).unwrap().reader.watch_stream();
    let piece = Bytes::from(wire(&[chunk(json!({ "content": "a".repeat(100_000) }), None)]));
    let largest = (0..60).map(|_| watcher.push(piece.clone()).unwrap().len()).max().unwrap();
    watcher.push(wire(&[chunk(json!({}), Some("stop")), "[DONE]".into()]).into()).unwrap();
    let last = events_in(&String::from_utf8_lossy(&watcher.finish().0)).pop().unwrap();
    assert!(largest < 4 << 20);
    assert_eq!((&last["type"], &last["response"]["output"]), (&json!("response.completed"), &json!([])));
}

#[test]
fn gemini_gets_no_call_that_a_cap_has_cut() {
    let reader =
        outgoing_to(&speaking(Messages), GenerateContent, json!({ "contents": [], "stream": true })).unwrap().reader;
    let events = message_events(&[tool_block("a", &["{\"q\"", ":1}"]), tool_block("b", &["{\"q"])], "max_tokens");
    let [call, end] = &events_in(&watch_split_everywhere(&reader, &wire(&events)).all())[..] else { panic!() };
    let expected = json!({ "id": "a", "name": "look", "args": { "q": 1 } });
    assert_eq!(call["candidates"][0]["content"]["parts"][0]["functionCall"], expected);
    assert_eq!(end["candidates"][0]["finishReason"], "MAX_TOKENS");
    let usage = json!({ "promptTokenCount": 100, "cachedContentTokenCount": 90, "candidatesTokenCount": 7, "totalTokenCount": 107 });
    assert_eq!(end["usageMetadata"], usage);
}

#[test]
fn a_prompt_that_is_too_long_is_named_as_each_agent_knows_it() {
    let error = |route, message: &str| {
        let body = Bytes::from(json!({ "error": { "message": message } }).to_string());
        let format = if route == Messages { Chat } else { Messages };
        parsed(&outgoing_to(&speaking(format), route, json!({})).unwrap().reader.reword_error(400, body))["error"]
            .take()
    };
    assert_eq!(error(Responses, "prompt is too long: 9 tokens")["code"], "context_length_exceeded");
    assert_eq!(
        error(Messages, "Its maximum context length is 8.")["message"],
        "prompt is too long: Its maximum context length is 8."
    );
}

#[test]
fn a_broken_stream_is_never_given_an_ending() {
    let events = message_events(&[text_block(&["a"])], "end_turn");
    for (route, events) in [(Chat, &events[..4]), (Messages, &[chunk(json!({ "content": "a" }), None)])] {
        let watched = watch(&reader(route, json!({ "stream": true })), [wire(events).as_bytes()]);
        assert!(watched.relayed.contains("\"a\"") && watched.last.is_empty() && !watched.seen.complete, "{watched:?}");
    }
}

#[test]
fn the_providers_refusal_takes_the_callers_shape() {
    let body = Bytes::from(json!({ "error": { "message": "Too long." } }).to_string());
    let error = parsed(&reader(Messages, json!({})).reword_error(400, body));
    let read = [&error["type"], &error["error"]["type"], &error["error"]["message"]];
    assert_eq!(read, ["error", "invalid_request_error", "Too long."]);
}
