//! Requests that come compressed, and replies that we compress.

use std::io::{Read, Write};

use flate2::Compression;
use flate2::write::{GzEncoder, ZlibEncoder};
use futures_util::future::join_all;
use serde_json::{Value, json};
use spendgate::simulator::loopback_client;

use super::{chat_body, post_chat};
use crate::rig::*;

const CODINGS: [&str; 3] = ["gzip", "zstd", "deflate"];

fn encode(coding: &str, body: &[u8]) -> Vec<u8> {
    let mut encoded = Vec::new();
    match coding {
        "gzip" => GzEncoder::new(&mut encoded, Compression::default()).write_all(body),
        "deflate" => ZlibEncoder::new(&mut encoded, Compression::default()).write_all(body),
        _ => zstd::stream::copy_encode(body, &mut encoded, 3),
    }
    .unwrap();
    encoded
}

async fn send(rig: &Rig, coding: &str, body: Vec<u8>) -> Answer {
    let call = post_chat(&loopback_client().unwrap(), rig).header("content-encoding", coding).body(body);
    let response = patiently("a reply", call.send()).await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    Answer { status, headers, text: response.text().await.unwrap() }
}

#[tokio::test]
async fn the_bound_is_on_the_decoded_size_and_the_provider_gets_plain_json() {
    const MAX_BODY: usize = 2_000_000;
    let rig = Rig::configured(roomy(), json!({ "max_body": MAX_BODY })).await;
    let mut body = chat_body("Say hello.").to_string().into_bytes();
    for coding in CODINGS {
        body.resize(MAX_BODY, b' ');
        assert_eq!(send(&rig, coding, encode(coding, &body)).await.cost(), usd("0.01"));
        assert_eq!(rig.sent()["messages"][0]["content"], "Say hello.");
        body.push(b' ');
        send(&rig, coding, encode(coding, &body)).await.fails_with(413, "request_too_large");
    }
    assert!(rig.provider().calls().iter().all(|call| !call.headers.contains_key("content-encoding")));
}

#[tokio::test]
async fn a_bomb_is_refused_long_before_its_end() {
    let rig = Rig::start(roomy()).await;
    for coding in ["gzip", "zstd"] {
        let gigabyte = encode(coding, &vec![b' '; 1_000_000]).repeat(1000);
        // More of them at once than the user's share of memory has room for.
        for answer in join_all([(); 12].map(|()| send(&rig, coding, gigabyte.clone()))).await {
            answer.fails_with(413, "request_too_large");
        }
    }
    let mut wide_window = zstd::Encoder::new(Vec::new(), 1).unwrap();
    wide_window.window_log(30).and_then(|()| wide_window.write_all(b"{}")).unwrap();
    send(&rig, "zstd", wide_window.finish().unwrap()).await.fails_with(413, "request_too_large");
    let empty_members = send(&rig, "gzip", encode("gzip", b"").repeat(400_000)).await;
    assert!(empty_members.fails_with(400, "invalid_request")["message"].as_str().unwrap().contains("padding"));
    assert_eq!(rig.provider().call_count(), 0);
}

#[tokio::test]
async fn an_encoding_that_is_broken_or_unknown_is_named() {
    let (rig, plain) = (Rig::start(roomy()).await, chat_body("Say hello.").to_string().into_bytes());
    for coding in CODINGS {
        let mut cut_off = encode(coding, &plain);
        cut_off.pop();
        for body in [plain.clone(), cut_off] {
            let error = send(&rig, coding, body).await.fails_with(400, "invalid_request");
            assert!(error["message"].as_str().unwrap().contains(&format!("Content-Encoding: {coding}")), "{error}");
        }
    }
    for coding in ["br", "gzip, zstd"] {
        let error = send(&rig, coding, plain.clone()).await.fails_with(415, "unsupported_encoding");
        assert!(error["message"].as_str().unwrap().contains(coding), "{error}");
    }
    assert_eq!(send(&rig, "identity", plain).await.status, 200);
}

#[tokio::test]
async fn only_a_large_plain_reply_that_shrinks_is_compressed() {
    let (rig, client) = (Rig::start(roomy()).await, loopback_client().unwrap());
    let (prose, mut random) = ("word ".repeat(10_000), fastrand::Rng::with_seed(1));
    let noise: String = std::iter::repeat_with(|| random.alphanumeric()).take(50_000).collect();
    for (text, accepted, expected) in [
        (&*prose, "gzip, deflate", Some("gzip")),
        (&prose, "gzip, br, zstd", Some("zstd")),
        (&prose, "gzip;q=0", None),
        (&noise, "gzip", None),
        ("Hi.", "gzip", None),
    ] {
        rig.provider().script([Reply::json(&json!({ "choices": [{ "message": { "content": text } }] }))]);
        let call = post_chat(&client, &rig).header("accept-encoding", accepted).body(chat_body("Go.").to_string());
        let response = call.send().await.unwrap();
        assert_eq!(response.headers().get("content-encoding").map(|it| it.to_str().unwrap()), expected, "{accepted}");
        let body = response.bytes().await.unwrap();
        let decoded: Box<dyn Read> = match expected {
            Some("gzip") => Box::new(flate2::read::GzDecoder::new(&body[..])),
            Some(_) => Box::new(zstd::Decoder::new(&body[..]).unwrap()),
            None => Box::new(&body[..]),
        };
        assert!(serde_json::from_reader::<_, Value>(decoded).unwrap()["choices"][0]["message"]["content"] == text);
    }
    let stream = rig.chat().cap(2000).stream().header("accept-encoding", "gzip").await;
    assert!(stream.header("content-encoding").is_none() && stream.text.ends_with("[DONE]\n\n"));
}
