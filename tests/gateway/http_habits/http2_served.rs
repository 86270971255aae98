//! Callers that speak HTTP/2 in cleartext. `src/gateway/http2` has the tests of its bounds.

use futures_util::future::join_all;
use http::Version;
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use super::{chat_body, post_chat};
use crate::rig::*;

fn client() -> reqwest::Client {
    spendgate::crypto::use_ring_for_tls();
    reqwest::Client::builder().no_proxy().http2_prior_knowledge().build().unwrap()
}

async fn open_stream(client: &reqwest::Client, rig: &Rig) -> reqwest::Response {
    let mut body = chat_body("Say hello.");
    body["stream"] = json!(true);
    patiently("a stream", post_chat(client, rig).body(body.to_string()).send()).await.unwrap()
}

#[tokio::test]
async fn calls_share_a_connection_and_a_large_body_passes_its_window() {
    let (rig, client) = (Rig::start(roomy()).await, client());
    let padded = |bytes| chat_body("Say hello.").to_string() + &" ".repeat(bytes);
    let calls = [0, 0, 0, 6 << 20].map(|bytes| post_chat(&client, &rig).body(padded(bytes)).send());
    for response in patiently("the replies", join_all(calls)).await.into_iter().map(Result::unwrap) {
        assert_eq!((response.version(), response.status().as_u16()), (Version::HTTP_2, 200));
    }
    assert_eq!(total(&rig.rows(4).await), usd("0.04"));
}

#[tokio::test]
async fn a_reset_stream_is_a_caller_who_left_and_its_neighbour_goes_on() {
    let (rig, client, gate) = (Rig::start(roomy()).await, client(), Gate::default());
    rig.provider().always(Reply::default().pausing_after(5, &gate));
    let (leaves, stays) = (open_stream(&client, &rig).await, open_stream(&client, &rig).await);
    drop(leaves);
    assert_eq!(rig.row().await.outcome, Outcome::Cancelled);
    gate.open();
    assert!(stays.text().await.unwrap().ends_with("data: [DONE]\n\n"));
}

#[tokio::test]
async fn a_shutdown_finishes_streams_and_waits_for_no_idle_client() {
    let (rig, client, gate) = (Rig::start(roomy()).await, client(), Gate::default());
    rig.provider().always(Reply::default().pausing_after(5, &gate));
    let mut deaf = TcpStream::connect(rig.address).await.unwrap();
    deaf.write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0").await.unwrap();
    let (_silent, address) = (TcpStream::connect(rig.address).await.unwrap(), rig.address);
    let stream = open_stream(&client, &rig).await;
    let read = async {
        eventually("the listener to close", async || TcpStream::connect(address).await.is_err()).await;
        gate.open();
        stream.text().await.unwrap()
    };
    let started = std::time::Instant::now();
    let (stopped, text) = tokio::join!(rig.running.stop(), read);
    assert!(stopped.is_ok() && text.ends_with("data: [DONE]\n\n") && started.elapsed().as_secs() < 8);
}
