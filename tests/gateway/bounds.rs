//! What is too large is refused at once, sends nothing upstream, and harms no later call.

use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::rig::*;

/// The status with which the gateway answers these bytes, after a request line and a key.
async fn status_after(rig: &Rig, rest: &str) -> String {
    let mut socket = TcpStream::connect(rig.address).await.unwrap();
    let request = format!("POST /v1/chat/completions HTTP/1.1\r\nauthorization: Bearer {APP_KEY}\r\n{rest}");
    socket.write_all(request.as_bytes()).await.unwrap();
    let mut start = [0; "HTTP/1.1 200".len()];
    patiently("a reply", socket.read_exact(&mut start)).await.unwrap();
    String::from_utf8_lossy(&start[9..]).into_owned()
}

#[tokio::test]
async fn oversized_requests_are_refused_before_they_have_all_arrived() {
    let rig = Rig::configured(roomy(), json!({ "max_body": "1kB" })).await;
    let endless_chunks = format!("transfer-encoding: chunked\r\n\r\n{}", "a\r\n0123456789\r\n".repeat(101));
    for (rest, status) in [
        ("content-length: 10000000000\r\n\r\n".to_owned(), "413"),
        (endless_chunks, "413"),
        ("x-many: 1\r\n".repeat(101), "431"),
        (format!("x-long: {}", "a".repeat(128 << 10)), "431"),
        ("transfer-encoding: chunked\r\n\r\nnonsense\r\n".to_owned(), "400"),
    ] {
        assert_eq!(status_after(&rig, &rest).await, status, "{rest:.40}");
    }
    assert!(rig.provider().calls().is_empty());
    assert_eq!(rig.chat().status().await, 200);
}

#[tokio::test]
async fn deep_nesting_is_refused_wherever_it_is() {
    let rig = Rig::start(roomy()).await;
    for (field, opening) in [("messages", "["), ("tools", "{\"a\":"), ("unknown", "[{\"a\":")] {
        let body = format!(r#"{{"model":"standard","{field}":{}"#, opening.repeat(100_000));
        rig.chat().raw(&body).await.fails_with(400, "invalid_request");
    }
    assert!(rig.provider().calls().is_empty());
}

#[tokio::test]
async fn a_body_of_too_many_messages_is_refused_and_harms_no_later_call() {
    let rig = Rig::start(roomy()).await;
    let body = format!(r#"{{"model":"standard","messages":[{}{{}}]}}"#, "{},".repeat(200_000));
    rig.chat().raw(&body).await.fails_with(400, "invalid_request");
    assert!(rig.provider().calls().is_empty());
    assert_eq!(rig.chat().status().await, 200);
}
