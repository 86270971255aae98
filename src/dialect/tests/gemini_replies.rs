//! Reading replies in Gemini's own format.

use super::*;
use crate::dialect::{CutNotice, FailureKind, Unreadable};
use crate::types::{Units, Usage};

fn reader(mut fields: Value, edits: Edits) -> ReplyReader {
    fields["contents"] = json!([]);
    read(Route::GenerateContent, fields).outgoing(&model(), &ProviderKind::Gemini.quirks(), &edits).unwrap().reader
}

fn usual_reader() -> ReplyReader {
    reader(json!({}), Edits::default())
}

fn response(text: &str, finish_reason: Option<&str>, usage: Value) -> Value {
    let candidate = json!({ "content": { "parts": [{ "text": text }] }, "finishReason": finish_reason });
    json!({ "candidates": [candidate], "usageMetadata": usage })
}

fn so_far(output: u64) -> Value {
    json!({ "promptTokenCount": 10, "candidatesTokenCount": output, "totalTokenCount": 10 + output })
}

fn usage_of(metadata: Value) -> Usage {
    plain(&usual_reader(), &response("Hi", Some("STOP"), metadata)).1.usage.unwrap()
}

#[test]
fn every_part_of_the_usage_is_counted_once() {
    let of = |modality: &str, tokens: u64| json!({ "modality": modality, "tokenCount": tokens });
    let usage = usage_of(json!({
        "promptTokenCount": 100, "cachedContentTokenCount": 60, "toolUsePromptTokenCount": 7,
        "candidatesTokenCount": 10, "thoughtsTokenCount": 40, "totalTokenCount": 157,
        "promptTokensDetails": [of("TEXT", 50), of("AUDIO", 30), of("IMAGE", 20)], "cacheTokensDetails": [of("AUDIO", 25)],
        "candidatesTokensDetails": [of("AUDIO", 4)], "trafficType": "ON_DEMAND_FLEX",
    }));
    let units = Units {
        audio_input_tokens: 30,
        image_input_tokens: 20,
        cached_audio_tokens: 25,
        audio_output_tokens: 4,
        ..Units::default()
    };
    let expected = Usage {
        input_tokens: 107,
        cached_input_tokens: 60,
        output_tokens: 50,
        reasoning_tokens: 40,
        service_tier: Some("flex".into()),
        units,
        ..Usage::default()
    };
    assert_eq!(usage, expected);
}

#[test]
fn the_total_says_where_the_thoughts_are() {
    let output = |thoughts: u64, total: u64| {
        let counts = json!({ "promptTokenCount": 5, "candidatesTokenCount": 50, "thoughtsTokenCount": thoughts, "totalTokenCount": total });
        let usage = usage_of(counts);
        (usage.output_tokens, usage.is_contradictory)
    };
    assert_eq!(
        [output(40, 95), output(40, 55), output(0, 95), output(40, 60)],
        [(90, false), (50, false), (90, false), (90, true)]
    );
}

#[test]
fn a_streams_totals_are_not_added_up_and_its_end_waits_for_the_settlement() {
    let events = [
        response("One", None, json!({ "trafficType": "ON_DEMAND" })),
        response(" two", None, so_far(2)),
        response(" three", Some("STOP"), so_far(3)),
        json!({ "usageMetadata": so_far(4) }),
    ];
    let stream = wire(&events).replace('\n', "\r\n");
    let watched = watch_split_everywhere(&usual_reader(), &stream);
    assert_eq!((watched.all(), events_in(&watched.last)), (stream, events[2..].to_vec()));
    let usage = watched.seen.usage.unwrap();
    assert_eq!((usage.input_tokens, usage.output_tokens, watched.seen.complete), (10, 4, true));
}

#[test]
fn a_broken_streams_running_total_is_not_final() {
    let seen = watch(&usual_reader(), [wire(&[response("One", None, so_far(2))]).as_bytes()]).seen;
    assert_eq!((seen.complete, seen.usage, seen.opening_usage.unwrap().input_tokens), (false, None, 10));
}

#[test]
fn a_blocked_prompt_is_a_whole_reply() {
    let blocked = json!({ "promptFeedback": { "blockReason": "SAFETY" }, "usageMetadata": so_far(0) });
    let streamed = watch(&usual_reader(), [wire(std::slice::from_ref(&blocked)).as_bytes()]).seen;
    for seen in [plain(&usual_reader(), &blocked).1, streamed] {
        let usage = seen.usage.unwrap();
        assert_eq!((seen.complete, usage.input_tokens, usage.is_contradictory), (true, 10, false));
    }
}

#[test]
fn an_error_inside_a_200_is_read_by_its_code() {
    let error = json!({ "error": { "code": 503, "message": "Busy.", "status": "UNAVAILABLE" } });
    assert_eq!(plain(&usual_reader(), &error).1.failure.unwrap().kind, FailureKind::Overloaded);
    let seen = watch(&usual_reader(), [wire(&[response("One", None, so_far(1)), error]).as_bytes()]).seen;
    assert_eq!((seen.complete, seen.failure.unwrap().kind), (false, FailureKind::Overloaded));
    assert_eq!(usual_reader().read_plain("{}".into()).unwrap_err(), Unreadable::NoAnswer);
}

#[test]
fn our_cap_breaks_json_and_an_answer_that_is_all_thought() {
    let is_broken = |fields: Value, part: Value, reason: &str| {
        let candidate = json!({ "content": { "parts": [part] }, "finishReason": reason });
        let reply = json!({ "candidates": [candidate], "usageMetadata": so_far(70) });
        plain(&reader(fields, capped(70)), &reply).1.cut_short
    };
    let as_json = json!({ "generationConfig": { "responseMimeType": "application/json" } });
    assert!(!is_broken(json!({}), json!({ "text": "Once" }), "MAX_TOKENS"));
    assert!(is_broken(json!({}), json!({ "text": "Hm", "thought": true }), "MAX_TOKENS"));
    assert!(is_broken(as_json, json!({ "text": "{" }), "MAX_TOKENS"));
    assert!(is_broken(json!({}), json!({}), "MALFORMED_FUNCTION_CALL"));
}

#[test]
fn web_searches_are_counted_and_other_grounding_is_not() {
    let tool_use = |grounding: Value| {
        let mut events = [response("So", None, so_far(1)), response(".", Some("STOP"), so_far(2))];
        events.iter_mut().for_each(|event| event["candidates"][0]["groundingMetadata"] = grounding.clone());
        let reader = reader(json!({ "tools": [{ "googleSearch": {} }] }), Edits::default());
        let usage = watch(&reader, [wire(&events).as_bytes()]).seen.usage.unwrap();
        (usage.units.web_searches, usage.has_uncounted_tool)
    };
    assert_eq!(tool_use(json!({})), (0, false));
    assert_eq!(tool_use(json!({ "webSearchQueries": ["a", "b"], "groundingChunks": [{ "web": {} }] })), (2, false));
    assert_eq!(tool_use(json!({ "groundingChunks": [{ "maps": {} }] })), (0, true));
}

#[test]
fn the_notice_of_a_cut_follows_the_last_words() {
    let with_notice = |last: Value| {
        let events = CutNotice::for_route(Route::GenerateContent).unwrap().insert(wire(&[last]).as_bytes(), "Cut.");
        events_in(str::from_utf8(&events).unwrap())
    };
    let events = with_notice(response("end", Some("MAX_TOKENS"), so_far(1)));
    assert_eq!(events[0]["candidates"][0]["content"]["parts"], json!([{ "text": "end" }, { "text": "\n\nCut." }]));
    let events = with_notice(json!({ "error": { "code": 402 } }));
    assert_eq!((&events[0]["candidates"][0]["content"]["parts"][0]["text"], events.len()), (&json!("\n\nCut."), 2));
}

#[test]
fn an_error_outside_any_event_is_read_for_any_caller() {
    let error = json!({ "error": { "code": 400, "message": "Too long.", "status": "INVALID_ARGUMENT" } });
    let chat = json!({ "stream": true, "messages": [user("Hi")] });
    let translating = outgoing_to(&speaking(Route::GenerateContent), Route::Chat, chat).unwrap().reader;
    for reader in [usual_reader(), translating] {
        for bare in [format!("{error:#}"), format!("{error:#}\n"), format!("[{error:#}]\r\n\r\n")] {
            let watched = watch_split_everywhere(&reader, &(wire(&[response("One", None, so_far(1))]) + &bare));
            assert!(watched.relayed.contains("One") && !watched.all().contains("Too long."), "{watched:?}");
            let failure = watched.seen.failure.unwrap();
            assert_eq!((failure.kind, &*failure.message), (FailureKind::Rejected(400), "Too long."));
        }
    }
}

#[test]
fn only_data_is_relayed() {
    let [first, last] = [None, Some("STOP")].map(|reason| wire(&[response("Hi", reason, so_far(1))]));
    for ending in ["\n", "\r\n", "\r"] {
        let stream = format!(": ping\n\nid: 1\n{first}: ping\n\n: ping\n{last}").replace('\n', ending);
        let watched = watch_split_everywhere(&usual_reader(), &stream);
        assert_eq!([watched.relayed, watched.last], [&first, &last].map(|event| event.replace('\n', ending)));
    }
}

#[test]
fn only_the_latest_words_wait_when_every_chunk_has_a_finish_reason() {
    let events = ["One", " two", " three", ""].map(|text| response(text, Some("STOP"), so_far(3)));
    let watched = watch_split_everywhere(&usual_reader(), &wire(&events));
    assert_eq!([watched.relayed, watched.last], [wire(&events[..2]), wire(&events[2..])]);
}
