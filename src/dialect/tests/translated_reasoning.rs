//! Signed reasoning on its way through a caller of another format, and back to its provider.

use super::*;
use crate::facts::Route::{Chat, GenerateContent, Messages, Responses};
use crate::pricing::{Capability, Refused};

fn thinker(format: Route) -> Model {
    Model { features: vec![Capability::Reasoning], ..speaking(format) }
}

/// A reply with reasoning and a tool call, and what must come back of the reasoning.
fn reply_of(format: Route) -> (Value, Value) {
    match format {
        Messages => {
            let thinking = json!({ "type": "thinking", "thinking": "Hm: \"é\"", "signature": "c2ln/+==" });
            let redacted = json!({ "type": "redacted_thinking", "data": "aGlk" });
            let call = json!({ "type": "tool_use", "id": "t", "name": "look", "input": {} });
            let content = json!([thinking, redacted, call]);
            (json!({ "content": content, "stop_reason": "tool_use" }), content)
        }
        Responses => {
            let item = json!({ "type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": "c2ln" });
            (
                json!({ "output": [item, { "type": "function_call", "call_id": "t", "name": "look", "arguments": "{}" }] }),
                item,
            )
        }
        GenerateContent => {
            let call = json!({ "functionCall": { "name": "look", "args": {} }, "thoughtSignature": "c2ln" });
            (json!({ "candidates": [{ "content": { "parts": [call] }, "finishReason": "STOP" }] }), call)
        }
        _ => {
            let call = json!({ "id": "t", "function": { "name": "look", "arguments": "{}" } });
            let message = json!({ "reasoning_content": "Hm.", "tool_calls": [call] });
            (json!({ "choices": [{ "message": message }] }), json!("Hm."))
        }
    }
}

/// A first turn, or the second that a client builds from the reply to that.
fn turn(route: Route, reply: Option<&Value>) -> Value {
    let (mut call, field, said) = match route {
        Chat => {
            (json!({ "messages": [user("Go.")] }), "messages", reply.map(|it| json!([it["choices"][0]["message"]])))
        }
        Responses => (json!({ "input": [user("Go.")] }), "input", reply.map(|it| it["output"].clone())),
        Messages => {
            let said = reply.map(|it| json!([{ "role": "assistant", "content": it["content"] }]));
            (json!({ "messages": [user("Go.")], "thinking": { "type": "adaptive" } }), "messages", said)
        }
        _ => {
            let tools = json!([{ "functionDeclarations": [{ "name": "look" }] }]);
            let said = reply.map(|it| json!([it["candidates"][0]["content"]]));
            (json!({ "contents": [{ "parts": [{ "text": "Go." }] }], "tools": tools }), "contents", said)
        }
    };
    call[field].as_array_mut().unwrap().extend(said.iter().flat_map(|said| said.as_array().unwrap().clone()));
    call
}

fn second_turn(route: Route, format: Route) -> Value {
    let reader = outgoing_to(&thinker(format), route, turn(route, None)).unwrap().reader;
    turn(route, Some(&plain(&reader, &reply_of(format).0).0))
}

fn pairs() -> impl Iterator<Item = (Route, Route)> {
    let with_each = |route| Route::FORMATS.map(|format| (route, format));
    Route::FORMATS.into_iter().flat_map(with_each).filter(|(route, format)| route != format)
}

#[test]
fn reasoning_returns_to_its_provider_through_every_format() {
    // Gemini's clients drop thoughts, and chat's have no signature to carry them.
    for (route, format) in pairs().filter(|&pair| pair != (GenerateContent, Chat)) {
        let sent = parsed(&outgoing_to(&thinker(format), route, second_turn(route, format)).unwrap().body);
        let returned = match format {
            Messages => &sent["messages"][1]["content"],
            Responses => &sent["input"][1],
            GenerateContent => &sent["contents"][1]["parts"][0],
            _ => &sent["messages"][1]["reasoning_content"],
        };
        assert_eq!(*returned, reply_of(format).1, "{route:?} on {format:?}");
    }
}

#[test]
fn no_provider_is_sent_an_envelope_or_another_vendors_signature() {
    for (route, format) in pairs() {
        let second = second_turn(route, format);
        for next in Route::FORMATS.into_iter().filter(|&next| next != format) {
            let sent = outgoing_to(&thinker(next), route, second.clone()).unwrap().body;
            let sent = parsed(&sent).to_string();
            let has_signature = ["c3BlbmRnYXRl", "c2ln", "aGlk"].iter().any(|signature| sent.contains(signature));
            assert!(!has_signature && sent.contains("look"), "{route:?} from {format:?} to {next:?}: {sent}");
        }
    }
}

#[test]
fn our_own_reasoning_is_not_stored_input() {
    let mut second = second_turn(Responses, Messages);
    let reference = json!({ "type": "item_reference", "id": second["input"][1]["id"] });
    second["input"][2] = reference;
    let request = read(Responses, second);
    assert!(!request.facts().features.has(Feature::StoredInput));
    assert!(request.named_ids().unwrap().iter().all(|(id, _)| !id.starts_with("rs_")));
    assert_eq!(sent(&request, Edits::default())["input"].as_array().unwrap().len(), 2);
}

#[test]
fn a_translated_response_cannot_be_continued_by_its_id() {
    let reader = outgoing_to(&speaking(Messages), Responses, json!({})).unwrap().reader;
    let id = plain(&reader, &reply_of(Messages).0).0["id"].take();
    let refusal = try_read(Responses, &json!({ "model": "m", "previous_response_id": id }).to_string()).unwrap_err();
    assert!(refusal.message.contains("`store: false`"), "{refusal}");
}

#[test]
fn an_id_in_an_envelope_is_checked_or_not_sent() {
    use base64::Engine;
    let theirs =
        |content| json!({ "encrypted": { "id": "rs_theirs", "content": content, "stamp": stamp_of(Responses) } });
    for (seals, is_checked) in
        [(json!([theirs("x")]), true), (json!([theirs("")]), false), (json!([{ "thought": "" }, theirs("x")]), false)]
    {
        let signature = base64::prelude::BASE64_STANDARD.encode(format!("spendgate{seals}"));
        let content = json!([{ "type": "thinking", "signature": signature }, { "type": "text", "text": "Hi." }]);
        let call = turn(Messages, Some(&json!({ "content": content })));
        let sent = outgoing_to(&thinker(Responses), Messages, call.clone()).unwrap().body;
        let is_sent = String::from_utf8_lossy(&sent).contains("rs_theirs");
        assert_eq!(
            (is_sent, !read(Messages, call).named_ids().unwrap().is_empty()),
            (is_checked, is_checked),
            "{seals}"
        );
    }
}

/// The stamp on the reasoning that a Messages caller gets from this format.
fn stamp_of(format: Route) -> Value {
    use base64::Engine;
    let signature = second_turn(Messages, format)["messages"][1]["content"][0]["signature"].take();
    let envelope = base64::prelude::BASE64_STANDARD.decode(signature.as_str().unwrap()).unwrap();
    parsed(&envelope["spendgate".len()..])[0]["encrypted"]["stamp"].take()
}

#[test]
fn another_provider_of_the_same_format_is_not_sent_the_signature() {
    for (route, format) in [(Chat, Messages), (Messages, Responses)] {
        let other = Model { provider: "other".into(), ..thinker(format) };
        let sent = outgoing_to(&other, route, second_turn(route, format)).unwrap().body;
        assert!(!String::from_utf8_lossy(&sent).contains("c2ln"), "{format:?}");
    }
}

#[test]
fn thinking_between_calls_keeps_its_place() {
    let thinking = |signature| json!({ "type": "thinking", "thinking": "Hm.", "signature": signature });
    let call = |id| json!({ "type": "tool_use", "id": id, "name": "look", "input": {} });
    let text = |text| json!({ "type": "text", "text": text });
    let content = json!([thinking("1"), text("A"), thinking("3"), call("a"), thinking("2"), text("B"), call("b")]);
    let reader = outgoing_to(&thinker(Messages), Responses, turn(Responses, None)).unwrap().reader;
    let second = turn(Responses, Some(&plain(&reader, &json!({ "content": content })).0));
    assert_eq!(
        parsed(&outgoing_to(&thinker(Messages), Responses, second).unwrap().body)["messages"][1]["content"],
        content
    );
}

#[test]
fn a_prompt_whose_reasoning_may_yet_be_sent_is_not_remembered() {
    let mut call = second_turn(Responses, Chat);
    let input = call["input"].as_array_mut().unwrap();
    input.push(json!({ "type": "function_call_output", "call_id": "t", "output": "Found." }));
    assert!(!outgoing_to(&thinker(Chat), Responses, call.clone()).unwrap().drops_thinking);
    call["input"].as_array_mut().unwrap().truncate(2);
    assert!(outgoing_to(&thinker(Chat), Responses, call).unwrap().drops_thinking);
}

#[test]
fn an_envelope_hides_no_stored_item_and_reaches_no_count_route() {
    let item = r#"{"type":"item_reference","id":"msg_1","encrypted_content":"c3BlbmRnYXRlW10=""#;
    assert!(try_read(Responses, &format!(r#"{{"model":"m","input":[{item},"encrypted_content":null}}]}}"#)).is_err());
    for input in [format!("[{item}}}]"), format!("{item}}}")] {
        let request = try_read(Responses, &format!(r#"{{"model":"m","input":{input}}}"#)).unwrap();
        assert_eq!(sent(&request, Edits::default())["input"], json!([]));
        assert_eq!(parsed(&request.renamed("m").unwrap())["input"], json!([]));
    }
}

#[test]
fn a_caller_who_asked_for_no_thinking_gets_none() {
    let reader = outgoing_to(&thinker(Chat), Messages, json!({})).unwrap().reader;
    assert_eq!(plain(&reader, &reply_of(Chat).0).0["content"][0]["type"], "tool_use");
}

#[test]
fn thinking_is_left_out_once_what_came_before_it_has_changed() {
    for (refuses, after_change) in [(vec![Refused::EditedHistory], "tool_use"), (vec![], "thinking")] {
        let model = Model { refuses: Some(refuses), ..thinker(Messages) };
        let send = |call: &Value| outgoing_to(&model, Responses, call.clone()).unwrap();
        let first_block = |call: &Value| parsed(&send(call).body)["messages"][1]["content"][0]["type"].take();
        let mut second = turn(Responses, Some(&plain(&send(&turn(Responses, None)).reader, &reply_of(Messages).0).0));
        assert_eq!(first_block(&second), "thinking");
        second["tools"] = json!([{ "type": "function", "name": "new" }]);
        assert_eq!(first_block(&second), after_change);
    }
}
