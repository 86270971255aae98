//! Calls from a page of another origin, and requests to change protocol.

use serde_json::{Value, json};

use crate::rig::*;

const PAGE: &str = "https://app.example";
const ALLOWED: &str = "access-control-allow-origin";

fn preflight(call: Call, origin: &str) -> Call {
    let call = call.method("OPTIONS").without_header("authorization").header("origin", origin);
    call.header("access-control-request-method", "POST").header("access-control-request-headers", "authorization,x-app")
}

#[tokio::test]
async fn a_preflight_needs_no_key_and_leaves_no_row() {
    let rig = Rig::start(roomy()).await;
    for call in [rig.chat(), rig.messages(), rig.allowance()] {
        let answer = preflight(call, PAGE).await;
        assert_eq!((answer.status, answer.header(ALLOWED)), (204, Some("*")));
        assert_eq!(answer.header("access-control-allow-headers"), Some("authorization,x-app"));
        assert!(answer.header("access-control-allow-methods").unwrap().contains("POST"));
        assert_eq!(answer.header("access-control-allow-credentials"), None);
    }
    assert_eq!((rig.ledger().await.len(), rig.provider().call_count()), (0, 0));
    assert_eq!(preflight(rig.admin("GET /admin/keys", Value::Null), PAGE).await.header(ALLOWED), None);
}

#[tokio::test]
async fn a_page_can_read_every_reply_and_all_of_our_headers() {
    let rig = Rig::start(budget("limit: $0.02")).await;
    rig.provider().always(Reply::default().header(ALLOWED, "https://provider.example"));
    assert_eq!(rig.allowance().await.header(ALLOWED), None);
    for (call, status) in
        [(rig.chat(), 200), (rig.chat().stream(), 200), (rig.chat(), 402), (rig.chat().key("no"), 401)]
    {
        let answer = call.header("origin", PAGE).await;
        assert_eq!(answer.status, status);
        assert_eq!(answer.headers.get_all(ALLOWED).iter().collect::<Vec<_>>(), ["*"]);
        let exposed: Vec<_> = answer.header("access-control-expose-headers").unwrap().split(',').collect();
        for name in answer.headers.keys().map(|name| name.as_str()) {
            assert!(!name.starts_with("x-") || name == "x-accel-buffering" || exposed.contains(&name), "{name}");
        }
    }
}

#[tokio::test]
async fn only_listed_origins_are_allowed_and_a_reload_changes_the_list() {
    let mut rig = Rig::configured(roomy(), json!({ "origins": [PAGE, "https://*.preview.example"] })).await;
    for (origin, is_allowed) in [(PAGE, true), ("https://7.preview.example", true), ("https://other.example", false)] {
        for answer in [preflight(rig.chat(), origin).await, rig.chat().header("origin", origin).await] {
            assert_eq!(answer.header(ALLOWED), is_allowed.then_some(origin));
            assert!(answer.header("vary").unwrap().contains("origin"));
        }
    }
    rig.site.change_config(json!({ "origins": [] }));
    rig.running.reload().await;
    assert_eq!(preflight(rig.chat(), PAGE).await.header(ALLOWED), None);
}

#[tokio::test]
async fn a_websocket_is_refused_with_426_and_any_other_upgrade_is_ignored() {
    let rig = Rig::start(roomy()).await;
    let upgrade = |call: Call, protocol| call.header("connection", "Upgrade").header("upgrade", protocol);
    for call in [rig.get("responses"), rig.get("realtime?model=standard").without_header("authorization")] {
        let error = upgrade(call, "WebSocket").await.fails_with(426, "websocket_not_supported");
        assert!(error["message"].as_str().unwrap().contains("POST"));
    }
    assert_eq!(upgrade(rig.chat(), "h2c").times(2).await, [200; 2]);
    assert_eq!(upgrade(rig.get("models"), "h2c").status().await, 200);
}
