//! HTTP as clients use it: keep-alives, compression, browsers and HTTP/2.

mod browsers;
mod compressed_replies;
mod compressed_requests;
mod forwarded;
mod http2_served;
mod http2_upstream;
mod keep_alives;
mod numbering;

use serde_json::{Value, json};

use crate::rig::*;

/// A chat call for what the rig's own client can't send or read: bytes that aren't text.
fn post_chat(client: &reqwest::Client, rig: &Rig) -> reqwest::RequestBuilder {
    client.post(format!("http://{}/v1/chat/completions", rig.address)).bearer_auth(USER_KEY)
}

fn chat_body(prompt: &str) -> Value {
    json!({ "model": "standard", "max_completion_tokens": 100, "messages": [{ "role": "user", "content": prompt }] })
}

/// A gateway whose provider is at this address, and is tried once.
async fn in_front_of(address: std::net::SocketAddr, http2: bool) -> Rig {
    let provider = json!({ "base_url": format!("http://{address}/v1"), "http2": http2, "retry": { "attempts": 1 } });
    Rig::configured(roomy(), json!({ "providers": { "openai": provider } })).await
}

/// A reply that costs a tenth of a cent.
const ANSWER: &str =
    r#"{"choices":[{"message":{"content":"Hi."}}],"usage":{"prompt_tokens":5,"completion_tokens":10}}"#;
const WORD_EVENT: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{\"content\":\" word\"}}]}\n\n";
