//! The bounds on what a caller can put into the head of a provider's request.

use crate::rig::*;

#[tokio::test]
async fn a_long_header_is_refused_only_if_it_would_go_on() {
    let rig = Rig::start(roomy()).await;
    let (long, roomy) = ("a".repeat(2048), "a".repeat(1500));
    let names = "x-client-request-id openai-beta anthropic-beta anthropic-version x-codex-beta-features x-grok-conv-id";
    for name in names.split(' ') {
        for call in [rig.chat(), rig.responses().at("/v1/responses/input_tokens"), rig.get("responses/resp_1")] {
            let answer = call.header(name, &long).await;
            assert!(answer.status == 400 && answer.text.contains(name), "{answer:?}");
        }
    }
    let two = || rig.chat().header("openai-beta", &roomy).header("x-client-request-id", &roomy);
    assert_eq!(two().header("anthropic-beta", &roomy).status().await, 400);
    assert_eq!(rig.provider().call_count(), 0);
    assert_eq!(two().header("x-codex-turn-metadata", &long.repeat(8)).status().await, 200);
}

#[tokio::test]
async fn a_long_url_is_refused_by_its_size_once_escaped() {
    let rig = Rig::with_gemini(roomy(), serde_json::json!({})).await;
    let id = rig.responses().await.json()["id"].as_str().unwrap().to_owned();
    for query in ["a".repeat(3072), "%ff".repeat(400)] {
        assert_eq!(rig.get(&format!("responses/{id}?after={query}")).status().await, 400);
    }
    for method in ["generateContent", "countTokens", "embedContent"] {
        let answer = rig.gemini(&format!("{}:{method}", "m".repeat(257))).await;
        assert!(answer.status == 400 && answer.text.contains("256"), "{answer:?}");
    }
    assert_eq!(rig.provider().call_count(), 1);
}
