//! Usage as vendors write it.

use super::*;
use crate::facts::Route::{Chat, Messages, Responses};
use crate::pricing::bundled_models;
use crate::types::{Money, Time, Usage};

fn reader(route: Route) -> ReplyReader {
    outgoing(&read(route, json!({ "stream": true })), Edits::default()).reader
}

fn streamed(route: Route, events: &[Value]) -> ReplySummary {
    watch(&reader(route), [wire(events).as_bytes()]).seen
}

/// The tokens of input, cache reads, cache writes and output.
fn counts(usage: &Usage) -> [u64; 4] {
    [usage.input_tokens, usage.cached_input_tokens, usage.cache_write_tokens, usage.output_tokens]
}

fn with(mut object: Value, more: Value) -> Value {
    object.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    object
}

fn chat_usage(input: u64, output: u64) -> Value {
    json!({ "prompt_tokens": input, "completion_tokens": output })
}

fn word(usage: Value, finish_reason: Option<&str>) -> Value {
    with(chunk(json!({ "content": "word" }), finish_reason), json!({ "usage": usage }))
}

fn can_price(route: Route, usage: &Usage) -> bool {
    model().can_price(read(route, json!({})).facts(), usage)
}

#[test]
fn cache_counts_are_read_under_every_name_and_contradictions_the_dearer_way() {
    for (more, expected, is_contradictory) in [
        (json!({ "cached_tokens": 60 }), [100, 60, 0, 10], false),
        (json!({ "num_cached_tokens": 60, "prompt_tokens_details": { "cached_tokens": 0 } }), [100, 60, 0, 10], false),
        (json!({ "cache_read_input_tokens": 60, "cache_creation_input_tokens": 30 }), [100, 60, 30, 10], false),
        (json!({ "cache_read_input_tokens": 60, "total_tokens": 170 }), [160, 60, 0, 10], false),
        (json!({ "cache_read_input_tokens": 900 }), [1000, 900, 0, 10], true),
        (json!({ "cached_tokens": 60, "prompt_cache_hit_tokens": 40 }), [100, 40, 0, 10], true),
        (
            json!({ "prompt_tokens_details": { "cached_tokens": 90, "cache_write_tokens": 90 } }),
            [100, 10, 90, 10],
            true,
        ),
        (json!({ "total_tokens": 50 }), [100, 0, 0, 10], true),
        (json!({ "completion_tokens_details": { "reasoning_tokens": 30 } }), [100, 0, 0, 40], true),
    ] {
        let body = json!({ "choices": [{}], "usage": with(chat_usage(100, 10), more.clone()) });
        let usage = plain(&reader(Chat), &body).1.usage.unwrap();
        assert_eq!((counts(&usage), usage.is_contradictory), (expected, is_contradictory), "{more}");
    }
}

#[test]
fn a_stated_charge_outlives_odd_counts() {
    let facts = read(Chat, json!({})).facts().clone();
    let believing = Model { charges_as_reported: true, ..model() };
    for odd in [json!({}), chat_usage(0, 0), json!({ "prompt_tokens": -1, "completion_tokens": "x" })] {
        let usage = streamed(Chat, &[word(with(odd, json!({ "cost": 0.5 })), Some("stop"))]).usage.unwrap();
        assert!(believing.can_price(&facts, &usage) && !can_price(Chat, &usage));
        assert_eq!(believing.cost(&facts, &usage, Time::EPOCH).to_string(), "$0.50");
    }
}

#[test]
fn zeros_are_real_unless_the_model_plainly_wrote() {
    let zeros = json!({ "input_tokens": 0, "output_tokens": 0 });
    let message = json!({ "type": "message", "content": [{ "type": "output_text", "text": "Hi" }] });
    for (route, body, is_real) in [
        (Chat, json!({ "choices": [{ "message": { "content": "" } }] }), true),
        (Chat, json!({ "choices": [{ "message": { "content": "Hi" } }] }), false),
        (Chat, json!({ "choices": [{ "message": { "tool_calls": [{ "id": "a" }] } }] }), false),
        (Messages, json!({ "content": [{ "type": "tool_use", "name": "look", "input": {} }] }), true),
        (Messages, json!({ "content": [{ "type": "text", "text": "Hi" }] }), false),
        (Responses, json!({ "output": [{ "type": "function_call", "arguments": "{}" }] }), true),
        (Responses, json!({ "output": [message] }), false),
    ] {
        let usage = plain(&reader(route), &with(body.clone(), json!({ "usage": zeros }))).1.usage.unwrap();
        assert_eq!((can_price(route, &usage), !usage.is_contradictory), (is_real, is_real), "{body}");
    }
    assert_eq!(plain(&reader(Responses), &json!({ "status": "queued", "usage": zeros })).1.usage, None);
}

#[test]
fn a_whole_message_may_come_in_its_first_event() {
    let call = json!({ "type": "tool_use", "id": "t", "name": "look", "input": { "q": 1 } });
    let message =
        json!({ "content": [call], "stop_reason": "tool_use", "usage": { "input_tokens": 0, "output_tokens": 0 } });
    let events = wire(&[json!({ "type": "message_start", "message": message }), json!({ "type": "message_stop" })]);
    let translating =
        read(Chat, json!({ "stream": true })).outgoing(&model(), &ProviderKind::Anthropic.quirks(), &Edits::default());
    let watched = watch_split_everywhere(&translating.unwrap().reader, &events);
    let chunks = events_in(&watched.all());
    assert_eq!(chunks[2]["choices"][0]["delta"]["tool_calls"][0]["function"]["arguments"], r#"{"q":1}"#);
    assert_eq!(chunks[3]["choices"][0]["finish_reason"], "tool_calls");
    assert_eq!((watched.seen.usage, watched.seen.complete), (Some(Usage::default()), true));
}

#[test]
fn a_later_zero_erases_nothing_in_a_chat() {
    let first = word(with(chat_usage(100, 5), json!({ "cached_tokens": 60 })), None);
    let in_choice = json!({ "choices": [{ "delta": {}, "finish_reason": "stop", "usage": chat_usage(100, 9) }] });
    for rest in [
        vec![word(chat_usage(0, 9), Some("stop"))],
        vec![word(chat_usage(100, 9), Some("stop")), json!({ "choices": [], "usage": chat_usage(0, 0) })],
        vec![with(in_choice, json!({ "usage": chat_usage(0, 0) }))],
    ] {
        let seen = streamed(Chat, &[vec![first.clone()], rest].concat());
        assert_eq!(seen.usage.as_ref().map(counts), Some([100, 60, 0, 9]));
    }
}

#[test]
fn a_messages_input_falls_only_as_it_is_said_to() {
    for (last, expected) in [
        (json!({ "input_tokens": 0, "cache_read_input_tokens": 0 }), [100, 90, 0, 7]),
        (json!({ "input_tokens": 100, "cache_read_input_tokens": 0 }), [100, 90, 0, 7]),
        (json!({ "input_tokens": 4, "cache_read_input_tokens": 96 }), [100, 96, 0, 7]),
        (json!({ "input_tokens": 0, "cache_read_input_tokens": 100 }), [100, 100, 0, 7]),
    ] {
        let mut events = message_events(&[text_block(&["Hi"])], "end_turn");
        events[4]["usage"] = with(last, json!({ "output_tokens": 7 }));
        events.insert(5, json!({ "type": "message_delta", "usage": { "input_tokens": 0, "output_tokens": 0 } }));
        assert_eq!(streamed(Messages, &events).usage.as_ref().map(counts), Some(expected));
    }
}

#[test]
fn a_stream_with_no_final_usage_keeps_what_it_had_reported() {
    let created =
        json!({ "type": "response.created", "response": { "usage": { "input_tokens": 100, "output_tokens": 0 } } });
    for (route, events) in [
        (Chat, vec![word(chat_usage(100, 5), None)]),
        (Chat, vec![word(chat_usage(100, 1), None), word(Value::Null, Some("stop")), "[DONE]".into()]),
        (Messages, message_events(&[text_block(&["Hi"])], "end_turn")[..3].to_vec()),
        (Responses, vec![created]),
    ] {
        let seen = streamed(route, &events);
        assert_eq!((seen.usage, seen.opening_usage.map(|usage| usage.input_tokens)), (None, Some(100)), "{events:?}");
    }
    let placeholder = streamed(Chat, &[word(chat_usage(0, 0), None)]);
    assert_eq!((placeholder.usage, placeholder.opening_usage), (None, None));
}

/// The cost of a call to a model whose input costs $4 a million tokens.
fn claude_cost(asked: Value, seen: &ReplySummary) -> Money {
    let model = bundled_models().remove("claude-opus-5-6").unwrap();
    model.cost(read(Messages, asked).facts(), seen.usage.as_ref().unwrap(), Time::EPOCH)
}

#[test]
fn a_refusal_is_free_only_before_output_and_in_some_categories() {
    for (category, blocks, is_free) in [
        (json!("cyber"), vec![], true),
        (Value::Null, vec![text_block(&[])], true),
        (json!("bio"), vec![], false),
        (json!("cyber"), vec![text_block(&["Well"])], false),
    ] {
        let mut events = message_events(&blocks, "refusal");
        events.iter_mut().nth_back(1).unwrap()["delta"]["stop_details"] = json!({ "category": category });
        let seen = streamed(Messages, &events);
        assert_eq!(claude_cost(json!({}), &seen) == Money::ZERO, is_free, "{category}");
        assert_eq!(seen.usage.unwrap().input_tokens, 100);
    }
}

#[test]
fn speed_and_region_are_each_charged_as_served_or_else_as_asked() {
    for (served, cost) in [
        (json!({}), "$8.80"),
        (json!({ "speed": "standard" }), "$4.40"),
        (json!({ "speed": "fast" }), "$8.80"),
        (json!({ "inference_geo": "global" }), "$8"),
        (json!({ "speed": "standard", "inference_geo": "global" }), "$4"),
    ] {
        let usage = with(json!({ "input_tokens": 1_000_000, "output_tokens": 0 }), served);
        let seen = plain(&reader(Messages), &json!({ "content": [], "usage": usage })).1;
        assert_eq!(claude_cost(json!({ "speed": "fast", "inference_geo": "us" }), &seen).to_string(), cost, "{usage}");
    }
}

#[test]
fn translation_keeps_a_prompt_cacheable() {
    let sent = |kind: ProviderKind, system: Value| {
        let request =
            read(Messages, json!({ "system": system, "messages": [user("Hi")], "metadata": { "user_id": "ada" } }));
        parsed(&request.outgoing(&model(), &kind.quirks(), &Edits::default()).unwrap().body)
    };
    let blocks =
        json!([{ "type": "text", "text": "x-anthropic-billing-header: a" }, { "type": "text", "text": "Be brief." }]);
    let usual = sent(ProviderKind::Mistral, "Be brief.".into());
    assert_eq!(sent(ProviderKind::Mistral, blocks), usual);
    assert_eq!(sent(ProviderKind::Mistral, "x-anthropic-billing-header: b\nBe brief.".into()), usual);
    assert!(usual["prompt_cache_key"].is_string());
    assert!(sent(ProviderKind::Compatible, "Be brief.".into())["prompt_cache_key"].is_null());
}
