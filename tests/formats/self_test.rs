//! The checks themselves: each accepts a good request or stream, and refuses it once it has been spoiled.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use spendgate::facts::Route;

use crate::conversation::{Conversation, Input, Part, Tool, Turn};
use crate::format::{Answer, ToolCall, Usage, format_of};
use crate::targets;

fn tool() -> Tool {
    Tool { name: "look".into(), namespace: None, description: "<1>".into(), input: Input::Strict }
}

fn call() -> ToolCall {
    tool().call("abcdefghi".into(), "<2>".into())
}

fn conversation() -> Conversation {
    let turns = vec![
        Turn::User(vec![Part::Text("<3>".into()), Part::Image("AAAA".into())]),
        Turn::Assistant { reasoning: Some("Hm.".into()), text: "<4>".into(), calls: vec![call()] },
        Turn::Results(vec![(call(), vec![Part::Text("<5>".into())])]),
    ];
    Conversation { turns, tools: vec![tool()], cap: 2000, ..Conversation::default() }
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, words: &str) {
    let refusal = result.err().unwrap_or_else(|| panic!("not refused for {words:?}")).to_string();
    assert!(refusal.contains(words), "refused for {refusal:?}, and not for {words:?}");
}

/// Each change has a JSON pointer, the value to put there, and words of the refusal.
fn refuses(model: &str, changes: &[(&str, Value, &str)]) {
    let (target, conversation) = (targets::named(model), conversation());
    let format = format_of(target.route);
    let mut good = format.write_request(&conversation, &mut Rng::with_seed(1));
    if let Some(cap) = good.as_object_mut().unwrap().remove("max_completion_tokens") {
        good["max_tokens"] = cap;
    }
    let check = |body: &Value| format.read_request(body, &target)?.check_carries(&conversation);
    check(&good).unwrap();
    for (pointer, value, words) in changes {
        let mut body = good.clone();
        let place = pointer.split('/').skip(1).fold(&mut body, |place, name| match name.parse::<usize>() {
            Ok(index) => &mut place[index],
            Err(_) => &mut place[name],
        });
        *place = value.clone();
        assert_refused(check(&body), words);
    }
}

#[test]
fn chat_providers_refuse_bad_requests() {
    let system = json!({ "role": "system", "content": "Late." });
    refuses(
        "gpt-4o",
        &[
            ("/top_k", json!(1), "unknown field"),
            ("/stop", json!(["a", "b", "c", "d", "e"]), "stop sequences"),
            ("/tools/0/function/name", json!("x".repeat(65)), "bad name"),
            ("/tools/0/function/parameters/required", json!([]), "require every property"),
            ("/messages/1/tool_calls/0/id", json!("x".repeat(41)), "bad id"),
            ("/messages/2/tool_call_id", json!("other"), "has no call"),
            ("/messages/2", json!({ "role": "user", "content": "Hi" }), "not answered"),
        ],
    );
    refuses("qwen", &[("/messages/2", system, "out of order")]);
    refuses(
        "mistral-large-2512",
        &[("/messages/1/tool_calls/0/id", json!("call_1"), "bad id"), ("/user", json!("ada"), "unknown field")],
    );
    for (model, words) in [("deepseek-v4-flash", "lacks its reasoning"), ("gemini-3.5-flash", "thought signature")] {
        let chat = format_of(Route::Chat);
        let body = json!({ "messages": chat.write_request(&conversation(), &mut Rng::with_seed(1))["messages"] });
        assert_refused(chat.read_request(&body, &targets::named(model)), words);
    }
}

#[test]
fn a_loss_is_noticed() {
    refuses(
        "gpt-4o",
        &[
            ("/messages/0/content", json!("<3>"), "part is lost"),
            ("/messages/1/content", json!(""), "text is lost"),
            ("/messages/1/tool_calls/0/function/name", json!("other"), "misnamed"),
            ("/messages/1/tool_calls/0/function/arguments", json!("{}"), "input is changed"),
            ("/messages/2/content", json!(""), "result is lost"),
            ("/tools/0/function/description", json!(""), "tool is lost"),
        ],
    );
}

#[test]
fn anthropic_refuses_bad_requests() {
    let marked = json!({ "type": "text", "text": "Hi", "cache_control": { "type": "ephemeral" } });
    let prefill = json!({ "role": "assistant", "content": "It is " });
    refuses(
        "claude-haiku-4-5",
        &[
            ("/system", json!(vec![marked; 5]), "cache marks"),
            ("/stop_sequences", json!(["\n"]), "blank stop"),
            ("/metadata/user_id", json!("ada@example.com"), "user id"),
            ("/thinking", json!({ "type": "enabled", "budget_tokens": 2000 }), "budget"),
            ("/messages/0/content", json!(" "), "blank text"),
            ("/messages/1/content/0/signature", json!("other"), "signature"),
            ("/messages/1/content/2/id", json!("a.b"), "bad id"),
            ("/messages/2", prefill.clone(), "white space"),
            ("/tools/0/input_schema/additionalProperties", json!(true), "additionalProperties"),
        ],
    );
    refuses(
        "claude-opus-5-6",
        &[
            ("/temperature", json!(0), "temperature"),
            ("/tool_choice/type", json!("any"), "forced tool"),
            ("/messages/2", prefill, "prefill that"),
        ],
    );
}

#[test]
fn openai_refuses_bad_responses_requests() {
    refuses(
        "gpt-5.3-codex",
        &[
            ("/stop", json!("a"), "unknown field"),
            ("/temperature", json!(0), "temperature"),
            ("/max_output_tokens", json!(15), "under 16"),
            ("/input/1/encrypted_content", json!("other"), "bad reasoning"),
            ("/input/2/content/0/type", json!("input_text"), "role can't have"),
            ("/input/3/call_id", json!("x".repeat(65)), "bad id"),
            ("/input/4/type", json!("custom_tool_call_output"), "of its type"),
        ],
    );
}

#[test]
fn google_refuses_bad_requests() {
    refuses(
        "gemini-3.1-pro-preview",
        &[
            ("/model", json!("m"), "unknown field"),
            ("/tools/0/functionDeclarations/0/name", json!("1st"), "bad name"),
            ("/tools/0/functionDeclarations/0/parameters/additionalProperties", json!(false), "unknown field"),
            ("/contents/0/parts/0/text", json!(""), "empty part"),
            ("/contents/1/parts/2/thoughtSignature", json!("other"), "thought signature"),
            ("/contents/2/parts/0/functionResponse/name", json!("other"), "bad function response"),
            ("/contents/2/parts/0", json!({ "text": "Hi" }), "answer all"),
        ],
    );
}

#[test]
fn clients_refuse_a_stream_that_is_cut_or_out_of_order() {
    let usage = Usage { input: 9, cached: 3, output: 5 };
    let answer =
        Answer { reasoning: Some("Hm.".into()), text: "Hi.".into(), calls: vec![call()], is_cut: false, usage };
    for format in [Route::Chat, Route::Messages, Route::Responses, Route::GenerateContent].map(format_of) {
        let hear = |events: &[Value]| Ok::<_, anyhow::Error>(format.read_reply(&format.assemble(events)?)?.0);
        let events = format.write_stream(&answer, &mut Rng::with_seed(1));
        assert_eq!(hear(&events).unwrap(), answer);
        assert!(hear(&events[..events.len() - 1]).is_err());

        // The text comes again, after its block or the whole answer has ended.
        let text = events.iter().find(|event| event.to_string().contains("Hi.")).unwrap();
        let mut late = events.clone();
        late.insert(events.len() - usize::from(events[0].get("candidates").is_none()), text.clone());
        assert!(hear(&late).is_err());
    }
}
