//! Completions, images, audio and moderations, each bounded before and priced after.

use serde_json::{Value, json};

use crate::rig::*;

pub fn form(rig: &Rig, route: &str, fields: &[(&str, &str)]) -> Call {
    let part = |(name, value): &(&str, &str)| {
        let file = if matches!(*name, "file" | "image[]") { "; filename=\"a;b.bin\"" } else { "" };
        format!("--edge\r\nContent-Disposition: form-data; name=\"{name}\"{file}\r\n\r\n{value}\r\n")
    };
    let body = fields.iter().map(part).collect::<String>() + "--edge--\r\n";
    rig.post(route, Value::Null).header("content-type", "multipart/form-data; boundary=\"edge\"").raw(&body)
}

fn sent_text(rig: &Rig) -> String {
    String::from_utf8(rig.provider().calls().last().unwrap().raw.to_vec()).unwrap()
}

#[tokio::test]
async fn each_prompt_of_a_completion_is_held_for() {
    let rig = Rig::start(budget("limit: $1")).await;
    let usage = json!({ "prompt_tokens": 2, "completion_tokens": 30 });
    rig.provider()
        .always(Reply::json(&json!({ "choices": [{ "text": "a", "finish_reason": "stop" }], "usage": usage })));
    let ask = |prompt| rig.post("completions", json!({ "model": "standard", "prompt": prompt }));
    assert_eq!(ask(json!(["a", "b"])).set("best_of", 3).set("max_tokens", 100).await.cost(), usd("0.003"));
    ask(json!([1, 2, 3])).await;
    let holds: Vec<_> = rig.rows(2).await.iter().map(|row| row.hold_usd).collect();
    assert_eq!((holds, rig.sent_caps()), (vec![usd("0.06"), usd("0.0016")], vec![Some(100), Some(16)]));
}

#[tokio::test]
async fn images_are_charged_by_their_tokens_or_else_left_at_risk() {
    let rig = Rig::start(budget("limit: $10")).await;
    let details = json!({ "text_tokens": 10, "image_tokens": 1000 });
    let usage = json!({ "input_tokens": 1010, "output_tokens": 7024, "input_tokens_details": details });
    let event = json!({ "type": "image_generation.completed", "usage": { "input_tokens": 10, "output_tokens": 100 } });
    rig.provider().script([
        Reply::json(&json!({ "data": [{}], "usage": usage })),
        Reply::json(&json!({ "data": [{}] })),
        Reply::verbatim("text/event-stream", &format!("data: {event}\n\n").repeat(2)),
    ]);
    let fields = [("model", "gpt-image-2"), ("prompt", "a cat"), ("size", "1024x1024"), ("image[]", "\r\n--png")];
    assert_eq!(form(&rig, "images/edits", &fields).await.cost(), usd("0.21877"));
    assert!(sent_text(&rig).contains("a;b.bin\"\r\n\r\n\r\n--png\r\n--edge--"));
    let generate =
        rig.post("images/generations", json!({ "model": "gpt-image-2", "prompt": "a cat", "quality": "low" }));
    generate.clone().await;
    assert_eq!(generate.clone().stream().set("n", 2).await.events().len(), 2);

    let rows = rig.rows(3).await;
    assert!(rows[0].hold_usd >= rows[0].cost_usd && rows[1].hold_usd < usd("0.06"));
    assert_eq!((rows[1].usage_source, rows[1].most_usd()), (UsageSource::Counted, rows[1].hold_usd));
    assert_eq!((rows[2].cost_usd, rows[2].units.images), (usd("0.0061"), 2));
    generate.clone().set("output_format", "svg").await.fails_with(400, "unbounded_cost");
    generate.model("standard").await.fails_with(400, "model_not_priced");
}

#[tokio::test]
async fn a_token_budget_bounds_images_too() {
    let rig = Rig::start(budget("limit: 5000 tokens")).await;
    let call = rig.post("images/generations", json!({ "model": "gpt-image-2", "prompt": "a cat" }));
    call.await.fails_with(402, "call_too_expensive");
}

#[tokio::test]
async fn speech_is_charged_by_the_character() {
    let rig = Rig::start(plan("")).await;
    rig.provider().always(Reply::verbatim("audio/mpeg", "ID3"));
    let answer = rig.post("audio/speech", json!({ "model": "tts-1", "input": "café\n", "voice": "alloy" })).await;
    assert_eq!((answer.cost(), answer.header("content-type")), (usd("0.000075"), Some("audio/mpeg")));
    assert_eq!((answer.text.as_str(), rig.row().await.units.characters), ("ID3", 5));
}

#[tokio::test]
async fn a_transcript_in_any_format_is_charged_by_the_second() {
    let rig = Rig::start(budget("limit: $1")).await;
    let segments = json!([{ "start": 0.0, "end": 61.25, "text": " Hello." }]);
    rig.provider().always(Reply::json(&json!({ "text": "Hello.", "duration": "61.3", "segments": segments })));
    let audio = "x".repeat(75_000);
    for (route, asked, sent, text) in [
        ("transcriptions", "text", "json", "Hello.\n"),
        ("transcriptions", "srt", "verbose_json", "1\n00:00:00,000 --> 00:01:01,250\nHello.\n\n"),
        ("translations", "vtt", "verbose_json", "WEBVTT\n\n00:00:00.000 --> 00:01:01.250\nHello.\n\n"),
    ] {
        let fields = [("model", "whisper-1"), ("file", &audio), ("response_format", asked)];
        let answer = form(&rig, &format!("audio/{route}"), &fields).await;
        assert_eq!((answer.cost(), answer.text.as_str()), (usd("0.0062"), text));
        assert!(sent_text(&rig).ends_with(&format!("\r\n\r\n{sent}\r\n--edge--\r\n")));
    }
    assert_eq!(rig.rows(3).await[0].hold_usd, usd("0.0101"));
}

#[tokio::test]
async fn a_transcript_is_charged_in_its_models_own_unit() {
    let rig = Rig::start(plan("")).await;
    let details = json!({ "audio_tokens": 100, "text_tokens": 0 });
    let usage = json!({ "type": "tokens", "input_tokens": 100, "output_tokens": 10, "input_token_details": details });
    rig.provider().always(Reply::json(&json!({ "text": "Hello.", "usage": usage })));
    let cost = async |model| form(&rig, "audio/transcriptions", &[("model", model), ("file", "x")]).await.cost();
    // Tokens don't price a model that charges by the second, so its hold is at risk.
    assert_eq!([cost("gpt-4o-transcribe").await, cost("whisper-1").await], [usd("0.0007"), usd("0")]);
    assert_eq!(rig.rows(2).await[1].at_risk.caller.usd, usd("0.0001"));
}

#[tokio::test]
async fn a_form_that_could_be_read_two_ways_is_refused() {
    let rig = Rig::start(plan("")).await;
    let ask = |fields: &[_]| form(&rig, "audio/transcriptions", &[&[("model", "whisper-1")], fields].concat());
    for call in [
        ask(&[("model", "gpt-4o-transcribe")]),
        ask(&[("file", "a\n--edge\nContent-Disposition: form-data; name=\"model\"")]),
        ask(&[("x\"; name*=\"model", "gpt-4o-transcribe")]),
        ask(&[("url", "audio.mp3")]),
        ask(&[]).raw("--edge\r\n"),
        rig.post("audio/transcriptions", json!({ "model": "whisper-1" })),
    ] {
        call.await.fails_with(400, "invalid_request");
    }
    assert_eq!(rig.provider().call_count(), 0);
}

#[tokio::test]
async fn moderation_is_free_even_to_a_spent_user() {
    let rig = Rig::start(budget("limit: $0")).await;
    rig.provider().always(Reply::json(&json!({ "results": [] })));
    assert_eq!(rig.post("moderations", json!({ "input": "Hello." })).await.cost(), usd("0"));
    assert_eq!(rig.row().await.model.unwrap(), "omni-moderation-latest");
}
