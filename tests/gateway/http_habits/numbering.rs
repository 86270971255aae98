//! The events that the gateway adds to a Responses stream.

use serde_json::json;

use crate::rig::*;

#[tokio::test]
async fn our_events_continue_the_streams_numbers_and_name_its_response() {
    let tools = json!([{ "type": "function", "name": "look_up", "parameters": { "type": "object" } }]);
    for model in ["standard", "claude"] {
        let cut = Reply::tokens(100_000);
        for reply in [cut, Reply::ends_after(5), Reply::fails_after(5, "server_error")] {
            let rig = Rig::with_anthropic(budget("limit: $0.05"), json!({})).await;
            rig.provider().always(reply);
            let answer = rig.responses().model(model).uncapped().set("tools", tools.clone()).stream().await;
            let events = answer.events();
            assert!(answer.text.contains("msg_spendgate") || answer.text.contains("response.failed"), "{answer:?}");
            for (number, event) in events.iter().enumerate() {
                assert_eq!(event["sequence_number"], number, "{model}: {event}");
                assert!(event.get("response").is_none_or(|it| it["id"] == events[0]["response"]["id"]), "{event}");
            }
        }
    }
}
