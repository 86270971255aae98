//! A provider that compresses its replies, though it wasn't asked to.

use std::convert::Infallible;
use std::future::{pending, ready};
use std::io::Write;
use std::sync::Arc;

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::stream::poll_fn;
use http_body::Frame;
use http_body_util::StreamBody;
use parking_lot::Mutex;
use spendgate::gateway::{Server, Tls};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tokio_util::task::AbortOnDropHandle;

use super::{ANSWER, WORD_EVENT, in_front_of};
use crate::rig::*;

const LAST_EVENTS: &str = "data: {\"choices\":[{\"index\":0,\"delta\":{},\"finish_reason\":\"stop\"}],\
    \"usage\":{\"prompt_tokens\":5,\"completion_tokens\":10}}\n\ndata: [DONE]\n\n";
/// Each coding, and whether it comes over HTTP/2.
const CASES: [(&str, bool); 3] = [("gzip", false), ("zstd", false), ("gzip", true)];

/// The provider's side of one reply's body.
struct Wire(UnboundedSender<Bytes>);

impl Write for Wire {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        let _ = self.0.send(Bytes::copy_from_slice(bytes));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

/// A gateway whose provider answers one request, with what is written to the encoder until that is dropped.
async fn start((coding, http2): (&str, bool), status: u16, kind: &str) -> (Rig, Box<dyn Write>, AbortOnDropHandle<()>) {
    let (sender, mut pieces) = unbounded_channel();
    let frames =
        poll_fn(move |context| pieces.poll_recv(context).map(|it| it.map(Frame::data).map(Ok::<_, Infallible>)));
    let head = http::Response::builder().status(status).header("content-type", kind).header("content-encoding", coding);
    let reply = Arc::new(Mutex::new(head.body(StreamBody::new(frames)).ok()));
    let server = Server::bind("127.0.0.1:0".parse().unwrap(), Tls::default()).unwrap();
    let rig = in_front_of(server.address, http2).await;
    let task = tokio::spawn(server.run(move |_, _: &_| ready(reply.lock().take().unwrap()), pending()));
    let encoder: Box<dyn Write> = match coding {
        "gzip" => Box::new(GzEncoder::new(Wire(sender), Compression::fast())),
        "zstd" => Box::new(zstd::Encoder::new(Wire(sender), 1).unwrap().auto_finish()),
        _ => Box::new(Wire(sender)),
    };
    (rig, encoder, AbortOnDropHandle::new(task))
}

async fn answered(case: (&str, bool), status: u16, body: &[u8], call: fn(&Client) -> Call) -> (Rig, Answer) {
    let (rig, mut encoder, _server) = start(case, status, "application/json").await;
    encoder.write_all(body).unwrap();
    drop(encoder);
    let answer = call(&rig).await;
    (rig, answer)
}

#[tokio::test]
async fn each_event_is_relayed_as_it_comes_and_the_usage_is_exact() {
    for case in CASES {
        let (rig, mut encoder, _server) = start(case, 200, "text/event-stream").await;
        let mut line = rig.chat().stream().dial().await;
        for count in 1..=3 {
            encoder.write_all(WORD_EVENT.as_bytes()).and_then(|()| encoder.flush()).unwrap();
            line.read_until(" word", count).await;
        }
        encoder.write_all(LAST_EVENTS.as_bytes()).unwrap();
        drop(encoder);
        line.read_until("[DONE]", 1).await;
        let row = rig.row().await;
        assert_eq!((row.most_usd(), row.usage_source), (usd("0.001"), UsageSource::Provider), "{case:?}");
    }
}

#[tokio::test]
async fn a_plain_reply_and_an_error_are_decoded() {
    let error = br#"{"error":{"type":"invalid_request_error","code":"too_long","message":"Shorten it."}}"#;
    for case in CASES.into_iter().chain([("utf-8", false)]) {
        let (_, answer) = answered(case, 200, ANSWER.as_bytes(), Client::chat).await;
        assert_eq!((&*answer.text, answer.header("content-encoding"), answer.cost()), (ANSWER, None, usd("0.001")));
        answered(case, 400, error, Client::chat).await.1.fails_with(400, "too_long");
    }
}

#[tokio::test]
async fn the_bounds_hold_after_decoding() {
    let (rig, answer) = answered(("zstd", false), 200, &vec![b' '; 200 << 20], Client::chat).await;
    answer.fails_with(502, "provider_error");
    assert_eq!(rig.row().await.at_risk.provider.usd, usd("0.01"));

    let (rig, mut encoder, _server) = start(("zstd", false), 200, "text/event-stream").await;
    let endless_event = [WORD_EVENT.as_bytes(), b"data: ", &vec![b'a'; 33 << 20]].concat();
    encoder.write_all(&endless_event).and_then(|()| encoder.flush()).unwrap();
    rig.chat().stream().await.fails_with(200, "provider_error");
}
