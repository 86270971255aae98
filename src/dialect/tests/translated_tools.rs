//! Tools' names and ids on their way to a provider and back.

use super::*;
use crate::facts::Route::{Chat, GenerateContent, Messages, Responses};
use crate::pricing::Refused;

/// A completion with these calls, each an id, a name and arguments.
fn calling(calls: &[(&str, &Value, &str)]) -> Value {
    let call =
        |(id, name, arguments): &(_, _, _)| json!({ "id": id, "function": { "name": name, "arguments": arguments } });
    json!({ "choices": [{ "message": { "tool_calls": calls.iter().map(call).collect::<Vec<_>>() } }] })
}

fn each_of(list: &Value, pointer: &str) -> Vec<Value> {
    list.as_array().unwrap().iter().filter_map(|item| item.pointer(pointer)).cloned().collect()
}

#[test]
fn names_that_a_provider_would_refuse_are_replaced_and_restored() {
    let (long, longer) = ("list_all_pages_".repeat(5), "list_all_pages_".repeat(6));
    let names = [&long, &longer, "files.read", "files_read", "été"];
    let fields = json!({
        "tools": names.map(|name| json!({ "name": name })), "tool_choice": { "type": "tool", "name": long },
    });
    let outgoing = outgoing_to(&speaking(Chat), Messages, fields).unwrap();
    let body = parsed(&outgoing.body);
    let sent = each_of(&body["tools"], "/function/name");
    let is_valid = |name: &str| name.len() <= 64 && name.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'_');
    assert!(sent.iter().all(|name| is_valid(name.as_str().unwrap())), "{sent:?}");
    assert_eq!((&body["tool_choice"]["function"]["name"], &sent[3]), (&sent[0], &json!("files_read")));

    let calls: Vec<_> = sent.iter().map(|name| ("", name, "{}")).collect();
    assert_eq!(each_of(&plain(&outgoing.reader, &calling(&calls)).0["content"], "/name"), names);
}

#[test]
fn namespaced_and_custom_tools_go_round_a_whole_loop() {
    let grammar = json!({ "type": "grammar", "syntax": "lark", "definition": "start: /.+/" });
    let members =
        json!([{ "type": "function", "name": "list" }, { "type": "custom", "name": "exec", "format": grammar }]);
    let tools = json!([
        { "type": "function", "name": "team__list" },
        { "type": "namespace", "name": "team", "description": "The team.", "tools": members },
    ]);
    let mut input = vec![json!({ "type": "additional_tools", "role": "developer", "tools": tools }), user("Go.")];
    let outgoing = outgoing_to(&speaking(Chat), Responses, json!({ "input": input })).unwrap();
    let tools = parsed(&outgoing.body)["tools"].take();
    let (names, about) = (each_of(&tools, "/function/name"), each_of(&tools, "/function/description"));
    assert!(about[0].as_str().unwrap().starts_with("The team.") && about[1].as_str().unwrap().ends_with("start: /.+/"));

    let calls = [("a", &names[0], "{}"), ("b", &names[1], "{}"), ("c", &names[2], r#"{"input":"ls \"é\""}"#)];
    let output = plain(&outgoing.reader, &calling(&calls)).0["output"].take();
    let called = |item: &Value| json!([item["type"], item["namespace"], item["name"], item["input"]]);
    assert_eq!(
        output.as_array().unwrap().iter().map(called).collect::<Vec<_>>(),
        [
            json!(["function_call", null, "team__list", null]),
            json!(["function_call", "team", "list", null]),
            json!(["custom_tool_call", "team", "exec", "ls \"é\""]),
        ]
    );

    input.extend(output.as_array().unwrap().clone());
    let history = translated(Responses, Chat, json!({ "input": input }))["messages"][1]["tool_calls"].take();
    assert_eq!(each_of(&history, "/function/name"), names);
    assert_eq!(each_of(&history, "/function/arguments"), calls.map(|(.., arguments)| arguments));
}

#[test]
fn ids_in_the_history_are_made_unique_and_each_result_finds_its_call() {
    let (mut messages, long) = (vec![user("Go.")], "x".repeat(41));
    for (turn, id) in ["call_0", "call_0", "", &long].into_iter().enumerate() {
        let call = json!({ "type": "tool_use", "id": id, "name": "look", "input": {} });
        let result =
            |number| json!({ "type": "tool_result", "tool_use_id": id, "content": format!("{turn}.{number}") });
        messages.push(json!({ "role": "assistant", "content": [call, call] }));
        messages.push(json!({ "role": "user", "content": [result(0), result(1)] }));
    }
    let sent = translated(Messages, Chat, json!({ "messages": messages }))["messages"].take();
    let calls: Vec<_> = each_of(&sent, "/tool_calls").iter().flat_map(|calls| each_of(calls, "/id")).collect();
    let unique: std::collections::HashSet<_> = calls.iter().map(|id| id.as_str().unwrap()).collect();
    assert!(unique.len() == 8 && unique.iter().all(|id| (1..=40).contains(&id.len())), "{calls:?}");
    assert_eq!(each_of(&sent, "/tool_call_id"), calls);
    let results =
        sent.as_array().unwrap().iter().filter(|it| it["role"] == "tool").map(|it| it["content"].as_str().unwrap());
    assert_eq!(results.collect::<Vec<_>>().join(" "), "0.0 0.1 1.0 1.1 2.0 2.1 3.0 3.1");

    let earlier = translated(Messages, Chat, json!({ "messages": messages[..5] }))["messages"].take();
    assert_eq!(earlier.as_array().unwrap()[..], sent.as_array().unwrap()[..7], "earlier turns must not change");
}

#[test]
fn an_id_that_the_caller_could_not_send_elsewhere_still_returns_to_its_model() {
    let reader = outgoing_to(&speaking(Chat), Messages, json!({})).unwrap().reader;
    let content = plain(&reader, &calling(&[("functions.look:0", &json!("look"), "{}")])).0["content"].take();
    assert!(!content[0]["id"].as_str().unwrap().contains(['.', ':']));
    let sent =
        translated(Messages, Chat, json!({ "messages": [user("Go."), { "role": "assistant", "content": content }] }));
    assert_eq!(sent["messages"][2]["tool_call_id"], "functions.look:0");
}

#[test]
fn geminis_results_find_their_calls_by_id_or_else_by_name() {
    let call = |id: Option<&str>, name| json!({ "functionCall": { "id": id, "name": name } });
    let result =
        |id: Option<&str>, name, found| json!({ "functionResponse": { "id": id, "name": name, "response": found } });
    let contents = json!([
        { "parts": [{ "text": "Go." }] },
        { "role": "model", "parts": [call(Some("1"), "a"), call(Some("2"), "a"), call(Some("3"), "b"), call(None, "c")] },
        { "parts": [
            result(Some("made up"), "c", json!({ "error": "No." })),
            result(None, "b", json!({ "output": "b", "more": 1 })),
            result(Some("2"), "a", json!({ "output": "second" })),
            result(Some("1"), "a", json!({ "result": "first" })),
        ] },
    ]);
    let sent = translated(GenerateContent, Chat, json!({ "contents": contents }));
    assert_eq!(
        each_of(&sent["messages"], "/content")[2..],
        ["first", "second", r#"{"more":1,"output":"b"}"#, "Error:\n\nNo."]
    );
}

#[test]
fn a_model_that_cannot_be_forced_to_call_a_tool_is_told_to() {
    let model = Model { refuses: Some(vec![Refused::ForcedTools]), ..speaking(Messages) };
    let tools = json!([{ "type": "function", "name": "look" }, { "type": "function", "name": "leap" }]);
    let choice = json!({ "type": "allowed_tools", "mode": "required", "tools": [tools[0]] });
    let sent = parsed(&outgoing_to(&model, Responses, json!({ "tools": tools, "tool_choice": choice })).unwrap().body);
    assert_eq!((each_of(&sent["tools"], "/name"), &sent["tool_choice"]["type"]), (vec![json!("look")], &json!("auto")));
    assert_eq!(sent["system"][0]["text"], "Answer by calling one of the tools.");
}
