//! Connections to a provider that close at awkward moments. A call that never arrived is free.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::*;

const ANSWER: &str =
    r#"{"choices":[{"message":{"content":"Hi."}}],"usage":{"prompt_tokens":5,"completion_tokens":10}}"#;

/// What the server does with one request.
#[derive(Clone, Copy)]
enum Act {
    /// With these further header lines.
    Answer(&'static str),
    CloseAfter(Duration),
    /// Sends these bytes and closes, having read only the start of the request.
    CloseEarly(&'static str),
}

const ANSWERS: Act = Act::Answer("");
const CLOSES: Act = Act::CloseAfter(Duration::ZERO);

/// A provider on a bare socket. Past the end of its script, it repeats the last act.
struct Server {
    /// For each request, the number of the connection that it came on.
    connections: Arc<Mutex<Vec<usize>>>,
    _task: AbortOnDropHandle<()>,
}

async fn start(policy: PolicyText, script: &'static [Act]) -> (Rig, Server) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let base_url = format!("http://{}/v1", listener.local_addr().unwrap());
    let connections = Arc::<Mutex<Vec<usize>>>::default();
    let seen = connections.clone();
    let task = tokio::spawn(async move {
        for number in 0.. {
            tokio::spawn(serve(listener.accept().await.unwrap().0, number, script, seen.clone()));
        }
    });
    let provider = json!({ "base_url": base_url, "retry": { "attempts": 1 } });
    let rig = Rig::configured(policy, json!({ "providers": { "openai": provider } })).await;
    (rig, Server { connections, _task: AbortOnDropHandle::new(task) })
}

async fn serve(mut socket: TcpStream, number: usize, script: &[Act], seen: Arc<Mutex<Vec<usize>>>) {
    while socket.read(&mut [0; 4096]).await.is_ok_and(|bytes| bytes > 0) {
        let act = script[seen.lock().len().min(script.len() - 1)];
        seen.lock().push(number);
        match act {
            Act::Answer(headers) => {
                let reply = format!("HTTP/1.1 200 OK\r\n{headers}content-length: {}\r\n\r\n{ANSWER}", ANSWER.len());
                socket.write_all(reply.as_bytes()).await.unwrap();
            }
            Act::CloseAfter(wait) => return tokio::time::sleep(wait).await,
            Act::CloseEarly(bytes) => return socket.write_all(bytes.as_bytes()).await.unwrap(),
        }
    }
}

#[tokio::test]
async fn a_reused_connection_that_closes_at_once_is_retried_free_on_a_fresh_one() {
    let (rig, server) = start(roomy(), &[ANSWERS, ANSWERS, CLOSES, ANSWERS]).await;
    assert_eq!(rig.chat().times(3).await, [200; 3]);
    let rows = rig.rows(3).await;
    assert_eq!((most(&rows), rows[2].attempts), (usd("0.003"), 2));
    assert_eq!(*server.connections.lock(), [0, 0, 0, 1]);
}

#[tokio::test]
async fn the_retry_is_made_once_and_never_after_a_byte_of_reply() {
    const TORN: Act = Act::CloseEarly("HTTP/1.1 2");
    for (script, connections) in [(&[ANSWERS, CLOSES], &[0, 0, 1][..]), (&[ANSWERS, TORN], &[0, 0])] {
        let (rig, server) = start(roomy(), script).await;
        assert_eq!(rig.chat().times(2).await, [200, 502]);
        assert_eq!(rig.rows(2).await[1].at_risk.provider.usd, usd("0.01"));
        assert_eq!(*server.connections.lock(), connections);
    }
}

/// The second is real: it is measured on the socket's own clock.
#[tokio::test]
async fn one_that_closes_later_is_at_the_providers_risk_and_is_retried_if_the_backstop_covers_both() {
    const SCRIPT: &[Act] = &[ANSWERS, Act::CloseAfter(Duration::from_millis(1100)), ANSWERS];
    let case = async |backstop: &str, status, cost| {
        let (rig, _server) =
            start(roomy().and(&format!("global: {{ budgets: {{ all: {{ limit: {backstop} }} }} }}")), SCRIPT).await;
        assert_eq!(rig.chat().times(2).await, [200, status]);
        let row = rig.rows(2).await.remove(1);
        assert_eq!((row.cost_usd, row.at_risk.provider.usd), (usd(cost), usd("0.01")));
        assert_eq!(rig.running.meter.levels().holds, 0);
    };
    tokio::join!(case("$0.021", 200, "0.001"), case("$0.02", 502, "0"));
}

#[tokio::test]
async fn a_connection_is_not_reused_past_the_idle_time_that_its_server_states() {
    const SCRIPT: &[Act] = &[Act::Answer("keep-alive: timeout=30\r\n"), Act::Answer("keep-alive: timeout=0\r\n")];
    let (rig, server) = start(roomy(), SCRIPT).await;
    assert_eq!(rig.chat().times(3).await, [200; 3]);
    assert_eq!(*server.connections.lock(), [0, 0, 1]);
}

#[tokio::test]
async fn a_call_that_is_turned_away_before_its_body_is_written_is_free() {
    const REFUSES: Act = Act::CloseEarly("HTTP/1.1 413 Too Large\r\ncontent-length: 2\r\nconnection: close\r\n\r\n{}");
    let url = format!("data:image/png;base64,{}", "A".repeat(16_000_000));
    let part = json!({ "type": "image_url", "image_url": { "url": url } });
    let body = json!({ "model": "standard", "messages": [{ "role": "user", "content": [part] }] }).to_string();
    for (script, status) in [(&[REFUSES], 413), (&[CLOSES], 503)] {
        let (rig, _server) = start(roomy(), script).await;
        assert_eq!(rig.chat().raw(&body).times(2).await, [status; 2]);
        assert_eq!(most(&rig.rows(2).await), usd("0"));
    }
}

#[tokio::test]
async fn xai_gets_one_cache_key_for_each_run() {
    let rig = Rig::configured(roomy(), json!({ "providers": { "openai": { "kind": "xai" } } })).await;
    for call in ["a", "a", "b"]
        .map(|run| rig.chat().naming("run", run))
        .into_iter()
        .chain([rig.chat().header("x-grok-conv-id", "own")])
    {
        call.await;
    }
    let keys: Vec<_> = rig.provider().calls().iter().map(|call| call.headers["x-grok-conv-id"].clone()).collect();
    assert!(keys[0] == keys[1] && keys[1] != keys[2] && keys[3] == "own", "{keys:?}");
}
