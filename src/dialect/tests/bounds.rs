//! Requests built to be costly to read. `benches/memory` measures the memory that they take.

use super::*;
use crate::facts::Shortening;

/// A call with `members`, in which `*` stands for `count` entries.
fn repeating(members: &str, entry: &str, count: usize) -> String {
    format!(r#"{{"model":"m",{}}}"#, members.replace('*', &vec![entry; count].join(",")))
}

#[test]
fn each_bound_is_exact_and_its_refusal_names_the_field() {
    for (route, members, entry, fits, limit) in [
        (Route::Chat, r#""messages":[*]"#, "{}", 200_000, "200000 messages"),
        (Route::Responses, r#""input":[*]"#, "0", 200_000, "200000 messages"),
        (Route::Messages, r#""messages":[{"content":[[]]},{"content":[*]}]"#, "0", 399_999, "400000 content parts"),
        (Route::Messages, r#""system":[{"content":[*]}]"#, "{}", 399_999, "400000 content parts"),
        (Route::Chat, r#""messages":[{"tool_calls":[*]}]"#, "{}", 200_000, "200000 tool calls"),
        (Route::Chat, r#""functions":[*]"#, "{}", 50_000, "50000 tools"),
        (Route::Responses, r#""tools":[{"type":"namespace","tools":[*]}]"#, "{}", 49_999, "50000 tools"),
        (Route::Responses, r#""input":[{"tools":[*]}]"#, "{}", 50_000, "50000 tools"),
        (Route::Chat, r#""extra_body":{"google":{"tools":[*]}}"#, "{}", 50_000, "50000 tools"),
    ] {
        try_read(route, &repeating(members, entry, fits)).unwrap();
        let refusal = try_read(route, &repeating(members, entry, fits + 1)).unwrap_err();
        let field = members.split('"').nth(1).unwrap();
        assert_eq!(refusal.message, format!("`{field}` takes the request past its limit of {limit}."));
        assert_eq!(refusal.param.as_deref(), Some(field));
    }
    try_read(Route::Embeddings, &repeating("*", r#""a":0"#, 999)).unwrap();
    let refusal = try_read(Route::Embeddings, &repeating("*", r#""a":0"#, 1000)).unwrap_err();
    assert_eq!(refusal.message, "The request body has more than 1000 top-level fields.");
}

#[test]
fn nothing_past_a_bound_is_read() {
    let refusal = try_read(Route::Chat, &repeating(r#""tools":[*, not JSON"#, "{}", 50_001)).unwrap_err();
    assert_eq!(refusal.param.as_deref(), Some("tools"));
}

#[test]
fn the_longest_conversation_that_anthropic_takes_can_be_instructed_and_translated() {
    let body = repeating(r#""messages":[*]"#, r#"{"role":"user","content":"a"}"#, 100_000);
    let request = try_read(Route::Messages, &body).unwrap().with_instructions("Be brief.").unwrap();
    let sent = request.outgoing(&model(), &ProviderKind::Openai.quirks(), &Edits::default()).unwrap();
    assert_eq!(memchr::memmem::find_iter(&sent.body, r"a\n\n").count(), 99_999);
}

#[test]
fn long_names_are_not_carried_around() {
    let long = "a".repeat(100_000);
    assert_eq!(read(Route::Chat, json!({ "user": long })).user(), Some(&long[..4096]));
    for field in ["speed", "inference_geo"] {
        let refusal = try_read(Route::Messages, &json!({ "model": "m", field: long }).to_string()).unwrap_err();
        assert_eq!(refusal.message, format!("`{field}` must be a string of 1 to 256 bytes."));
    }
}

#[test]
fn a_tool_or_a_call_with_no_name_is_not_translated() {
    for (route, fields, field) in [
        (Route::Messages, json!({ "tools": [{}] }), "tools"),
        (
            Route::Messages,
            json!({ "messages": [{ "role": "assistant", "content": [{ "type": "tool_use" }] }] }),
            "messages",
        ),
        (Route::Chat, json!({ "tools": [{ "function": 0 }] }), "tools"),
        (Route::Chat, json!({ "messages": [{ "role": "assistant", "tool_calls": [{ "function": 0 }] }] }), "messages"),
    ] {
        let refusal = read(route, fields).find_untranslatable().check(Route::GenerateContent).unwrap_err();
        assert_eq!(refusal.message, format!("`{field}` holds a tool or a tool call with no name."));
    }
}

#[test]
fn a_file_inside_another_is_not_sent_to_be_counted() {
    let file = |content| json!({ "type": "file", "file": { "file_id": "f" }, "content": content });
    let question = |parts: Value| {
        let request = read(Route::Chat, json!({ "messages": [{ "role": "user", "content": parts }] }));
        request.for_counting(&model(), &ProviderKind::Openai.quirks()).map(|(_, body)| parsed(&body))
    };
    let side_by_side = question(json!([file(Value::Null), file(Value::Null)])).unwrap();
    assert_eq!(side_by_side["input"][0]["content"][1], json!({ "type": "input_file", "file_id": "f" }));
    assert_eq!(question(json!([file(file(Value::Null))])), None);
}

#[test]
fn a_cut_keeps_every_system_message_among_the_turns_that_it_drops() {
    let (system, old) = (json!({ "role": "system", "content": "s" }), user(&"word ".repeat(100)));
    let request =
        read(Route::Chat, json!({ "messages": [old, system, system, old, old, system, user("new"), system] }));
    let (trimmed, _) = request.shorten(Shortening { max_input_tokens: Some(50), keep_passages: None }, None, None);
    assert_eq!(parsed(trimmed.body())["messages"], json!([system, system, system, user("new"), system]));
}

#[test]
fn a_signature_is_put_in_place_whether_it_was_absent_or_null() {
    let calls = |call: Value| json!({ "role": "assistant", "tool_calls": [call] });
    let function = json!({ "name": "f" });
    let messages = [json!({ "function": function }), json!({ "function": function, "extra_content": null }), json!(0)];
    let request = read(Route::Chat, json!({ "messages": messages.map(calls) }));
    let sent = parsed(&request.outgoing(&model(), &ProviderKind::Gemini.quirks(), &Edits::default()).unwrap().body);
    let signature = json!({ "google": { "thought_signature": "skip_thought_signature_validator" } });
    let signed = json!({ "function": function, "extra_content": signature });
    assert_eq!(sent["messages"], json!([signed.clone(), signed, json!(0)].map(calls)));
}

fn read_form(more_headers: &str, prompt: &str) -> Result<Request, BadRequest> {
    let part = "--b\r\nContent-Disposition: form-data; name=";
    let form = format!("{part}model\r\n\r\nm\r\n{part}prompt\r\n{more_headers}\r\n{prompt}\r\n--b--");
    Request::read_upload(Route::Transcriptions, "multipart/form-data; boundary=b", form.into(), &<_>::default())
}

#[test]
fn the_headers_of_a_forms_part_are_bounded() {
    read_form(&"a:\r\n".repeat(2000), "").unwrap();
    assert!(read_form(&"a:\r\n".repeat(2048), "").unwrap_err().message.ends_with("at most 8192 bytes of headers."));
}

#[test]
fn control_characters_in_a_form_take_a_byte_each_and_are_sent_as_they_came() {
    let (controls, letters) = ("\u{1}".repeat(100), "a".repeat(100));
    let request = read_form("", &controls).unwrap();
    assert_eq!(request.body().len(), read_form("", &letters).unwrap().body().len());
    assert!(str::from_utf8(&outgoing(&request, Edits::default()).body).unwrap().contains(&controls));
}

#[test]
fn a_translation_has_a_lower_bound_on_tool_calls() {
    for (calls, is_translated) in [(30_000, true), (30_001, false)] {
        let body = repeating(r#""input":[*]"#, r#"{"type":"function_call","name":"f"}"#, calls);
        assert_eq!(
            try_read(Route::Responses, &body).unwrap().find_untranslatable().check(Route::Chat).is_ok(),
            is_translated
        );
    }
}
