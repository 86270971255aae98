//! Every kind of provider, against its fixture in `tests/kinds/`.

use serde::Deserialize;
use serde_json::{Value, json};
use spendgate::vendors::ProviderKind;

use crate::rig::*;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Fixture {
    /// All that comes before the key.
    key_header: String,
    /// The top-level fields that reach it.
    sends: Vec<String>,
    reply: Value,
    /// At $10 in, $1 cached and $30 out.
    cost_usd: String,
    /// An error that is no fault of the caller's.
    error_of_ours: Complaint,
}

#[derive(Deserialize)]
struct Complaint {
    status: u16,
    message: String,
}

async fn rig_of(kind: &str) -> Rig {
    let provider = json!({ "kind": kind, "project": (kind == "vertex").then_some("acme"), "retry": { "attempts": 1 } });
    Rig::configured(plan(""), json!({ "providers": { "openai": provider } })).await
}

#[tokio::test]
async fn each_kind_is_called_and_charged_in_its_own_way() {
    for kind in ProviderKind::ALL.map(ProviderKind::as_str) {
        let file = format!("{}/tests/kinds/{kind}.json", env!("CARGO_MANIFEST_DIR"));
        let fixture: Fixture = serde_json::from_slice(&std::fs::read(file).expect(kind)).unwrap();
        let (rig, Complaint { status, message }) = (rig_of(kind).await, fixture.error_of_ours);
        rig.provider().script([Reply::json(&fixture.reply), Reply::error_saying(status, "error", &message)]);
        let call = rig.chat().model("reader").set("store", false).set("safety_identifier", "ada");

        assert_eq!(call.clone().await.cost(), usd(&fixture.cost_usd), "{kind}");
        let mut sent: Vec<_> = rig.sent().as_object().unwrap().keys().cloned().collect();
        sent.sort();
        assert_eq!(sent, fixture.sends, "{kind}");
        let headers = rig.provider().calls()[0].headers.clone();
        let lines = headers.iter().map(|(name, value)| format!("{name}: {}", value.to_str().unwrap()));
        let with_key: Vec<_> = lines.filter(|line| line.contains(PROVIDER_KEY)).collect();
        assert_eq!(with_key, [format!("{} {PROVIDER_KEY}", fixture.key_header)], "{kind}");
        call.await.fails_with(503, "provider_unavailable");
    }
}

#[tokio::test]
async fn mistral_is_not_asked_for_stream_usage() {
    let rig = rig_of("mistral").await;
    rig.chat().stream().set("stream_options", json!({ "include_usage": true })).set("user", "ada").await;
    assert_eq!((&rig.sent()["stream_options"], &rig.sent()["user"]), (&Value::Null, &Value::Null));
}

#[tokio::test]
async fn mistral_gets_its_cache_key() {
    let rig = rig_of("mistral").await;
    rig.chat().set("prompt_cache_key", "session").await;
    assert_eq!(rig.sent()["prompt_cache_key"], "session");
}
