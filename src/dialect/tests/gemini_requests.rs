//! Reading, editing and counting requests in Gemini's own format.

use super::*;
use crate::dialect::{IdUse, PathFields, unwrap_count};
use crate::facts::Route::{BatchEmbedContents, GenerateContent};
use crate::facts::{Effort, Shortening};

fn turn(role: &str, part: Value) -> Value {
    json!({ "role": role, "parts": [part] })
}

fn said(text: &str) -> Value {
    turn("user", json!({ "text": text }))
}

/// A call with one short turn, unless `fields` has `contents`.
fn call(mut fields: Value) -> Request {
    fields.as_object_mut().unwrap().entry("contents").or_insert(json!([said("Hi")]));
    read(GenerateContent, fields)
}

fn with_part(part: Value) -> Request {
    call(json!({ "contents": [turn("user", part)] }))
}

fn uses(request: &Request) -> Vec<Feature> {
    request.facts().features.iter().collect()
}

fn sent_to(model_name: &str, request: &Request, edits: Edits) -> Value {
    let model = Model { upstream_name: model_name.into(), ..model() };
    parsed(&request.outgoing(&model, &ProviderKind::Gemini.quirks(), &edits).unwrap().body)
}

fn edited_config(config: Value, edits: Edits) -> Value {
    sent_to("m", &call(json!({ "generationConfig": config })), edits)["generationConfig"].take()
}

#[test]
fn the_path_wins_over_the_body_and_is_taken_out_again() {
    let path = PathFields { model: Some("m".into()), stream: Some(false) };
    let body = r#"{"stream":true, "contents":[{"parts":[{"text":"Hi"}]}],"model":"dear","big":1e400}"#;
    let request = Request::read(GenerateContent, path.put_into(body.into()).unwrap()).unwrap();
    assert_eq!((request.facts().model.as_str(), request.facts().stream), ("m", false));
    let outgoing = request.outgoing(&model(), &ProviderKind::Gemini.quirks(), &Edits::default()).unwrap();
    assert_eq!(outgoing.body, r#"{"contents":[{"parts":[{"text":"Hi"}]}],"big":1e400}"#);
    assert_eq!((outgoing.path, outgoing.model_in_path.as_deref()), ("generateContent", Some("m")));
    assert!(path.put_into("{} x".into()).is_err());
}

#[test]
fn options_are_read_in_both_spellings() {
    let camel = json!({
        "generationConfig": { "maxOutputTokens": 50, "candidateCount": 2, "thinkingConfig": { "thinkingLevel": "LOW" } },
        "toolConfig": { "functionCallingConfig": { "mode": "ANY" } },
        "serviceTier": "priority",
    });
    let snake = json!({
        "generation_config": { "max_output_tokens": "50", "candidate_count": 2.0, "thinking_config": { "thinking_budget": 1000 } },
        "tool_config": { "function_calling_config": { "mode": "any" } },
        "service_tier": "SERVICE_TIER_PRIORITY",
    });
    for request in [call(camel), call(snake)] {
        let facts = request.facts();
        assert_eq!((facts.cap, facts.n, facts.effort, facts.forces_tool), (Some(50), 2, Some(Effort::Low), true));
        assert_eq!(facts.service_tier.as_deref(), Some("priority"));
    }
}

#[test]
fn what_the_provider_might_read_otherwise_is_refused() {
    for fields in [
        r#""generationConfig":{"maxOutputTokens":1,"max_output_tokens":9000}"#,
        r#""generationConfig":{"candidateCount":1,"candidateCount":8}"#,
        r#""generationConfig":null,"generation_config":{"candidateCount":8}"#,
        r#""GenerationConfig":{"candidateCount":8}"#,
        r#""generationConfig":[{"candidateCount":8}]"#,
        r#""generationConfig":{"candidateCount":1e1}"#,
        r#""generationConfig":{"maxOutputTokens":0}"#,
        r#""generationConfig":{"routingConfig":{"autoMode":{}}}"#,
        r#""serviceTier":"flex","service_tier":"priority""#,
        r#""systemInstruction":{"parts":{"inlineData":{},"inline_data":{}}}"#,
    ] {
        assert!(try_read(GenerateContent, &format!(r#"{{"model":"m","contents":[],{fields}}}"#)).is_err(), "{fields}");
    }
    assert_eq!(try_read(GenerateContent, r#"{"model":"m"}"#).unwrap_err().param.unwrap(), "contents");
}

#[test]
fn each_option_and_tool_has_its_feature() {
    use Feature::*;
    let config = |config: Value| json!({ "generationConfig": config });
    let cases: [(Value, &[Feature]); 12] = [
        (config(json!({ "topK": 3, "stopSequences": ["."] })), &[Sampling, OutputControls]),
        (config(json!({ "responseMimeType": "application/json" })), &[JsonObject]),
        (config(json!({ "responseMimeType": "application/json", "responseJsonSchema": {} })), &[JsonSchema]),
        (config(json!({ "responseModalities": ["TEXT", "AUDIO"] })), &[AudioOutput]),
        (config(json!({ "response_modalities": "image" })), &[ServerTools]),
        (config(json!({ "responseFormat": [{ "image": {} }] })), &[ServerTools]),
        (config(json!({ "thinkingConfig": { "thinkingBudget": -1 } })), &[Reasoning]),
        (config(json!({ "thinkingConfig": { "thinkingBudget": 0, "includeThoughts": false } })), &[]),
        (json!({ "tools": [{ "functionDeclarations": [] }] }), &[]),
        (json!({ "tools": [{ "function_declarations": [{ "name": "f" }] }, { "computerUse": {} }] }), &[Tools]),
        (json!({ "tools": { "aNewerTool": {} } }), &[Tools, ServerTools]),
        (json!({ "cached_content": "cachedContents/a" }), &[StoredInput]),
    ];
    for (fields, expected) in cases {
        assert_eq!(uses(&call(fields.clone())), expected, "{fields}");
    }
}

#[test]
fn media_is_bounded_by_its_kind_and_not_by_its_bytes() {
    let inline = |kind: &str| with_part(json!({ "inline_data": { "data": "A".repeat(10_000), "mime_type": kind } }));
    let [image, audio, video] = ["image/png", "audio/ogg", "video/mp4"].map(inline);
    assert_eq!([&image, &audio, &video].map(uses), [[Feature::Vision], [Feature::Audio], [Feature::Files]]);
    assert_eq!((image.facts().images.auto, audio.facts().units.audio_ms), (1, 11_000));
    assert!(image.facts().text_bound < 200);

    let picture = json!({ "inlineData": { "mimeType": "image/png", "data": "AAAA" } });
    assert_eq!(uses(&with_part(json!({ "functionResponse": { "name": "f", "parts": [picture] } }))), [Feature::Vision]);
    for unsized_part in
        [json!({ "fileData": { "mimeType": "image/png", "fileUri": "gs://a/b" } }), json!({ "newer": {} })]
    {
        assert!(with_part(unsized_part).facts().whole_input("m").is_unsized);
    }
}

#[test]
fn stored_input_is_found_but_not_in_the_callers_own_json() {
    let own = json!({ "file_id": "mine", "fileUri": "files/mine" });
    let uri = "https://generativelanguage.googleapis.com/v1beta/files/b";
    let result = json!({ "name": "f", "response": own, "parts": [{ "file_data": { "file_uri": uri } }] });
    let request = call(json!({
        "cachedContent": "cachedContents/a",
        "contents": [
            turn("model", json!({ "functionCall": { "name": "f", "args": own } })),
            turn("user", json!({ "functionResponse": result })),
        ],
        "tools": [
            { "functionDeclarations": [{ "name": "f", "parametersJsonSchema": { "default": own } }] },
            { "fileSearch": { "fileSearchStoreNames": ["fileSearchStores/c"] } },
        ],
    }));
    let expected = ["cachedContents/a", "fileSearchStores/c", "files/b"].map(|id| (id.into(), IdUse::Reference));
    assert_eq!(request.named_ids().unwrap(), expected);
}

#[test]
fn a_cap_is_written_in_one_spelling_and_the_thinking_budget_follows_it() {
    let config = json!({ "max_output_tokens": 9000, "seed": 1, "thinking_config": { "thinking_budget": 8192 } });
    let body = sent_to("m", &call(json!({ "generation_config": config })), capped(3000));
    let config = json!({ "maxOutputTokens": 3000, "seed": 1, "thinkingConfig": { "thinkingBudget": 1500 } });
    assert_eq!(body, json!({ "contents": [said("Hi")], "generationConfig": config }));
    assert_eq!(sent_to("m", &call(json!({})), capped(70))["generationConfig"], json!({ "maxOutputTokens": 70 }));
    let automatic = json!({ "thinkingConfig": { "thinkingBudget": -1 } });
    assert_eq!(edited_config(automatic, capped(70))["thinkingConfig"]["thinkingBudget"], -1);
}

#[test]
fn an_effort_is_written_in_the_form_that_the_caller_or_the_model_uses() {
    let effort = |effort| Edits { effort: Some(effort), ..capped(2000) };
    let thinking =
        |given: Value, edits| edited_config(json!({ "thinkingConfig": given }), edits)["thinkingConfig"].take();
    let high = || json!({ "includeThoughts": true, "thinking_level": "HIGH" });
    assert_eq!(thinking(high(), effort(Effort::Low)), json!({ "includeThoughts": true, "thinkingLevel": "LOW" }));
    assert_eq!(thinking(json!({ "thinkingBudget": -1 }), effort(Effort::Low)), json!({ "thinkingBudget": 1000 }));
    assert_eq!(thinking(high(), effort(Effort::None)), json!({ "thinkingBudget": 0 }));

    let request = call(json!({ "generationConfig": { "thinkingConfig": high(), "temperature": 1, "top_p": 1 } }));
    let older = sent_to("gemini-2.5-flash", &request, Edits::default());
    assert_eq!(
        older["generationConfig"]["thinkingConfig"],
        json!({ "includeThoughts": true, "thinkingBudget": 24_576 })
    );
    let plain = Edits { drop_effort: true, drop_sampling: true, ..capped(10) };
    assert_eq!(sent_to("m", &request, plain)["generationConfig"], json!({ "maxOutputTokens": 10 }));
}

#[test]
fn a_tasks_instructions_go_before_the_callers() {
    let instruction =
        |fields| parsed(call(fields).with_instructions("Ours.").unwrap().body())["systemInstruction"].take();
    let (ours, theirs) = (json!({ "text": "Ours." }), json!({ "text": "Theirs." }));
    assert_eq!(instruction(json!({})), json!({ "parts": [ours] }));
    assert_eq!(instruction(json!({ "systemInstruction": { "parts": [theirs] } })), json!({ "parts": [ours, theirs] }));
    assert_eq!(instruction(json!({ "system_instruction": { "parts": theirs } })), json!({ "parts": [ours, theirs] }));
}

#[test]
fn trimming_never_parts_a_function_from_its_result() {
    let round = [
        turn("model", json!({ "functionCall": { "name": "f", "args": {} }, "thoughtSignature": "c2ln" })),
        json!({ "role": "user", "parts": [{ "functionResponse": { "name": "f", "response": {} } }, { "text": "Go." }] }),
    ];
    let exchange =
        |question: &str| [&[said(question)][..], &round, &[turn("model", json!({ "text": "So." }))]].concat();
    let turns = [exchange("One?"), exchange("Two?"), vec![said("Three?")]].concat();
    let request = call(json!({ "contents": turns }));
    let mut lengths: Vec<_> = (0..=request.count_input(None))
        .map(|size| request.shorten(Shortening { max_input_tokens: Some(size), keep_passages: None }, None, None).0)
        .map(|trimmed| parsed(trimmed.body())["contents"].as_array().unwrap().len())
        .collect();
    lengths.dedup();
    assert_eq!(lengths, [1, 5, 9]);
}

#[test]
fn a_prefix_is_known_whatever_the_cap_but_not_with_other_instructions() {
    let (first, hash) = (said(&"x".repeat(3000)), twox_hash::XxHash3_64::new);
    let earlier = call(json!({ "contents": [first], "generationConfig": { "maxOutputTokens": 5, "seed": 1 } }));
    let (turns, whole) = earlier.hash_prompt(hash(), Vec::new()).whole().unwrap();
    let later = call(json!({ "contents": [first, said("More")], "generationConfig": { "seed": 1 }, "stream": true }));
    assert!(later.hash_prompt(hash(), vec![turns]).has(turns, whole));
    assert!(!later.with_instructions("Ours.").unwrap().hash_prompt(hash(), vec![turns]).has(turns, whole));
    let rest = later.after_turns(turns);
    assert_eq!(parsed(rest.body())["contents"], json!([said("More")]));
    assert!(parsed(rest.as_one_turn().body())["contents"][0]["parts"][0]["text"].as_str().unwrap().contains("More"));
}

#[test]
fn a_count_is_wrapped_for_google_and_flat_for_vertex() {
    let count = |fields, kind: ProviderKind| parsed(&call(fields).for_counting(&model(), &kind.quirks()).unwrap().1);
    let (contents, more) = (json!([said("Hi")]), json!({ "tools": [], "toolConfig": {} }));
    assert_eq!(count(json!({}), ProviderKind::Gemini), json!({ "contents": contents }));
    assert_eq!(count(more.clone(), ProviderKind::Vertex), json!({ "contents": contents, "tools": [] }));
    let (wrapped, inner) = (
        count(more, ProviderKind::Gemini),
        json!({ "model": "models/m", "contents": contents, "tools": [], "toolConfig": {} }),
    );
    assert_eq!(wrapped, json!({ "generateContentRequest": inner }));
    assert_eq!(parsed(&unwrap_count(wrapped.to_string().into()).unwrap()), inner);
}

#[test]
fn each_request_of_a_batch_names_the_model_that_was_priced() {
    let one = |model: &str| json!({ "model": model, "content": { "parts": [{ "text": "Hi" }] } });
    let request = read(BatchEmbedContents, json!({ "requests": [one("models/dear"), one("models/m")] }));
    assert_eq!(sent_to("theirs", &request, Edits::default()), json!({ "requests": vec![one("models/theirs"); 2] }));
    let file = json!({ "content": { "parts": [{ "fileData": {} }] } });
    assert!(try_read(BatchEmbedContents, &json!({ "model": "m", "requests": [file, file] }).to_string()).is_err());
}

#[test]
fn a_thinking_budget_of_ours_is_one_that_the_model_takes() {
    let budget = |model: &str, given: Value, edits| {
        let request = call(json!({ "generationConfig": { "thinkingConfig": given } }));
        let config = sent_to(model, &request, edits)["generationConfig"].take();
        config.get("thinkingConfig").map(|thinking| thinking["thinkingBudget"].as_i64().unwrap())
    };
    let cases = [
        ("gemini-2.5-pro", 200, Some(128)),
        ("gemini-2.5-pro", 128, None),
        ("gemini-2.5-flash", 200, Some(100)),
        ("gemini-2.5-flash", 60_000, Some(24_576)),
        ("gemini-2.5-flash-lite", 1024, Some(512)),
        ("gemini-2.5-flash-lite", 1000, None),
    ];
    for (model, cap, expected) in cases {
        for given in [json!({ "thinkingBudget": 32_768 }), json!({ "thinkingLevel": "HIGH" })] {
            assert_eq!(budget(model, given, capped(cap)), expected, "{model} at {cap}");
        }
    }
    let swapped = |model, given: i64| budget(model, json!({ "thinkingBudget": given }), Edits::default());
    assert_eq!([0, -1].map(|given| swapped("gemini-2.5-pro", given)), [Some(128), Some(-1)]);
    assert_eq!([0, 128].map(|given| swapped("gemini-2.5-flash-lite", given)), [Some(0), Some(512)]);
}
