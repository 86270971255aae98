//! Cache marks in a translated request.

use super::*;
use crate::facts::Route::{Chat, Messages, Responses};

/// The texts of everything that has a mark, in the order of the prompt.
fn marked(sent: &Value) -> Vec<String> {
    fn find(value: &Value, found: &mut Vec<String>) {
        if !value["cache_control"].is_null() {
            let text =
                [&value["text"], &value["name"], &value["content"][0]["text"]].into_iter().find_map(Value::as_str);
            found.push(text.unwrap().chars().take(6).collect());
        }
        value.as_array().into_iter().flatten().for_each(|item| find(item, found));
        value.get("content").into_iter().for_each(|content| find(content, found));
    }
    let mut found = Vec::new();
    ["tools", "system", "messages"].into_iter().for_each(|field| find(&sent[field], &mut found));
    found
}

fn long_loop(turns: usize) -> Value {
    let mut input = vec![user("Go.")];
    for turn in 0..turns {
        input
            .push(json!({ "type": "function_call", "call_id": format!("c{turn}"), "name": "look", "arguments": "{}" }));
        input.push(
            json!({ "type": "function_call_output", "call_id": format!("c{turn}"), "output": format!("out {turn}") }),
        );
    }
    json!({ "instructions": "System ".repeat(700), "input": input })
}

#[test]
fn a_conversation_is_marked_where_this_call_and_the_last_one_end() {
    assert_eq!(marked(&translated(Responses, Messages, long_loop(1))), ["System", "Go.", "out 0"]);
    assert_eq!(marked(&translated(Responses, Messages, long_loop(3))), ["System", "out 1", "out 2"]);
}

#[test]
fn no_write_is_paid_for_a_prompt_that_will_not_be_read() {
    let (mut first, mut short) = (long_loop(0), long_loop(2));
    short["instructions"] = "Short.".into();
    for call in [first.clone(), short] {
        assert_eq!(marked(&translated(Responses, Messages, call)), [""; 0]);
    }
    first["prompt_cache_key"] = "session".into();
    assert_eq!(marked(&translated(Responses, Messages, first)), ["System", "Go."]);
}

#[test]
fn on_chat_only_claude_is_given_marks() {
    let claude = Model { upstream_name: "anthropic/claude-x".into(), ..speaking(Chat) };
    assert_eq!(
        marked(&parsed(&outgoing_to(&claude, Responses, long_loop(1)).unwrap().body)),
        ["System", "Go.", "out 0"]
    );
    assert_eq!(marked(&translated(Responses, Chat, long_loop(1))), [""; 0]);
}

#[test]
fn a_callers_own_marks_are_carried_but_for_any_beyond_four() {
    let mark = json!({ "type": "ephemeral", "ttl": "1h" });
    let part = |number: u32| json!({ "type": "text", "text": number.to_string(), "cache_control": mark });
    let call = json!({ "messages": [{ "role": "user", "content": (1..=5).map(part).collect::<Vec<_>>() }] });
    let sent = translated(Chat, Messages, call.clone());
    assert_eq!(marked(&sent), ["2", "3", "4", "5"]);
    assert_eq!(sent["messages"][0]["content"][4]["cache_control"], mark);

    let to = |kind: ProviderKind| read(Messages, call.clone()).outgoing(&model(), &kind.quirks(), &Edits::default());
    assert_eq!(
        [ProviderKind::Openrouter, ProviderKind::Mistral].map(|it| marked(&parsed(&to(it).unwrap().body)).len()),
        [4, 0]
    );
}

#[test]
fn a_mark_covers_what_it_did_though_its_block_moves_or_is_a_call() {
    let mark = json!({ "type": "ephemeral" });
    let call = json!({ "id": "a", "function": { "name": "look" } });
    let messages = json!([
        user("Long."),
        { "role": "system", "content": "Later.", "cache_control": mark },
        { "role": "assistant", "tool_calls": [call], "cache_control": mark },
    ]);
    assert_eq!(marked(&translated(Chat, Messages, json!({ "messages": messages }))), ["Long.", "look"]);
}
