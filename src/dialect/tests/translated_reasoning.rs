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
fn a_forged_envelope_cannot_fetch_stored_reasoning() {
    use base64::Engine;
    let forged = |seals: Value| base64::prelude::BASE64_STANDARD.encode(format!("spendgate{seals}"));
    for signature in
        [forged(json!([{ "encrypted": { "id": "rs_theirs", "content": "" } }])), forged(json!("rs_theirs"))]
    {
        let content = json!([{ "type": "thinking", "signature": signature }, { "type": "text", "text": "Hi." }]);
        let call = turn(Messages, Some(&json!({ "content": content })));
        let sent = outgoing_to(&thinker(Responses), Messages, call).unwrap().body;
        assert!(!String::from_utf8_lossy(&sent).contains("rs_theirs"));
    }
}

#[test]
fn a_caller_who_asked_for_no_thinking_gets_none() {
    let reader = outgoing_to(&thinker(Chat), Messages, json!({})).unwrap().reader;
    assert_eq!(plain(&reader, &reply_of(Chat).0).0["content"][0]["type"], "tool_use");
}

#[test]
fn thinking_is_left_out_once_what_came_before_it_has_changed() {
    let strict = Model { refuses: Some(vec![Refused::EditedHistory]), ..thinker(Messages) };
    let reader = outgoing_to(&strict, Responses, turn(Responses, None)).unwrap().reader;
    let mut second = turn(Responses, Some(&plain(&reader, &reply_of(Messages).0).0));
    let first_block = |model: &Model, call: &Value| {
        parsed(&outgoing_to(model, Responses, call.clone()).unwrap().body)["messages"][1]["content"][0]["type"].take()
    };
    assert_eq!(first_block(&strict, &second), "thinking");
    second["tools"] = json!([{ "type": "function", "name": "new" }]);
    assert_eq!([first_block(&strict, &second), first_block(&thinker(Messages), &second)], ["tool_use", "thinking"]);
}
