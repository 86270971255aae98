//! A provider that speaks HTTP/2: calls share connections, and one that it never processed is free.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

use self::Act::*;
use super::{ANSWER, WORD_EVENT, in_front_of};
use crate::rig::*;

const MAX_STREAMS: u8 = 3;
// The types of frame, and their flags.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;
/// `:status: 200`, from HPACK's static table.
const OK: &[u8] = &[0x88];
const INTERNAL_ERROR: u32 = 2;
const REFUSED_STREAM: u32 = 7;

/// What the server does with one request, once it has all of it.
#[derive(Clone, Copy, PartialEq)]
enum Act {
    Answer,
    /// Sends one event, and never another.
    Begin,
    Reset(u32),
    /// Sends a GOAWAY that leaves the stream out.
    GoAway,
    /// Sends a GOAWAY that takes the stream in, and closes.
    Crash,
    Close,
    /// Resets the stream when its first bytes come.
    ResetEarly,
    /// The same, but sends a 504.
    TimeOutEarly,
}

#[derive(Default)]
struct Seen {
    /// For each request, the number of the connection that it came on.
    connections: Vec<usize>,
    resets: usize,
}

/// A provider on a bare socket, which grants no window beyond the first. It repeats the last act of its script.
async fn start(script: &'static [Act]) -> (Rig, Arc<Mutex<Seen>>, AbortOnDropHandle<()>) {
    let (listener, seen) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Mutex<Seen>>::default());
    let (rig, shared) = (in_front_of(listener.local_addr().unwrap(), true).await, seen.clone());
    let task = tokio::spawn(async move {
        for number in 0.. {
            tokio::spawn(serve(listener.accept().await.unwrap().0, number, script, shared.clone()));
        }
    });
    (rig, seen, AbortOnDropHandle::new(task))
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}

async fn serve(mut socket: TcpStream, number: usize, script: &[Act], seen: Arc<Mutex<Seen>>) -> std::io::Result<()> {
    socket.read_exact(&mut [0; 24]).await?;
    socket
        .write_all(&[frame(SETTINGS, 0, 0, &[0, 3, 0, 0, 0, MAX_STREAMS]), frame(SETTINGS, 1, 0, &[])].concat())
        .await?;
    loop {
        let (head, flags, stream) = (socket.read_u32().await?, socket.read_u8().await?, socket.read_u32().await?);
        socket.read_exact(&mut vec![0; head as usize >> 8]).await?;
        let (kind, act) = (head as u8, script[seen.lock().connections.len().min(script.len() - 1)]);
        seen.lock().resets += usize::from(kind == RST_STREAM);
        let is_early = matches!(act, ResetEarly | TimeOutEarly);
        if !(if is_early { kind == HEADERS } else { kind == DATA && flags & END_STREAM != 0 }) {
            continue;
        }
        seen.lock().connections.push(number);
        let reply = |flags, body: &str| {
            [frame(HEADERS, END_HEADERS, stream, OK), frame(DATA, flags, stream, body.as_bytes())].concat()
        };
        let go_away = |last: u32| frame(GOAWAY, 0, 0, &[last.to_be_bytes(), [0; 4]].concat());
        let bytes = match act {
            Answer => reply(END_STREAM, ANSWER),
            Begin => reply(0, WORD_EVENT),
            Reset(reason) => frame(RST_STREAM, 0, stream, &reason.to_be_bytes()),
            ResetEarly => frame(RST_STREAM, 0, stream, &INTERNAL_ERROR.to_be_bytes()),
            TimeOutEarly => frame(HEADERS, END_HEADERS | END_STREAM, stream, b"\x08\x03504"),
            GoAway => go_away(stream.saturating_sub(2)),
            Crash => go_away(stream),
            Close => Vec::new(),
        };
        socket.write_all(&bytes).await?;
        if matches!(act, Crash | Close) {
            return Ok(());
        }
    }
}

#[tokio::test]
async fn a_burst_fills_connections_to_the_servers_limit_and_a_hang_up_resets_one_stream() {
    let (rig, seen, _server) = start(&[Begin]).await;
    let mut lines = futures_util::future::join_all([(); 7].map(|()| rig.chat().stream().dial())).await;
    for line in &mut lines {
        line.read_until(" word", 1).await;
    }
    let streams_on = |number| seen.lock().connections.iter().filter(|&&it| it == number).count();
    assert_eq!([0, 1, 2, 3].map(streams_on), [3, 3, 1, 0]);

    lines.remove(0).hang_up().await;
    assert_eq!(rig.row().await.outcome, Outcome::Cancelled);
    eventually("the reset", async || seen.lock().resets == 1).await;
    for _ in 0..3 {
        lines.push(rig.chat().stream().dial().await);
        lines.last_mut().unwrap().read_until(" word", 1).await;
    }
    assert_eq!((streams_on(3), rig.running.meter.levels().holds), (0, 9));
}

#[tokio::test]
async fn each_way_of_failing_is_charged_by_whether_the_provider_may_have_done_the_work() {
    const REFUSE: Act = Reset(REFUSED_STREAM);
    let cases: [(&[Act], _, _, &[usize]); 8] = [
        (&[Answer, REFUSE, Answer], 200, "0", &[0, 0, 0]),
        (&[Answer, REFUSE, REFUSE, Answer], 200, "0", &[0, 0, 0, 1]),
        (&[Answer, REFUSE], 503, "0", &[0, 0, 0, 1]),
        (&[Answer, GoAway, Answer], 200, "0", &[0, 0, 1]),
        (&[Answer, Close, Answer], 200, "0", &[0, 0, 1]),
        (&[Answer, Close], 502, "0.01", &[0, 0, 1]),
        (&[Answer, Crash], 502, "0.01", &[0, 0]),
        (&[Answer, Reset(INTERNAL_ERROR)], 502, "0.01", &[0, 0]),
    ];
    for (case, (script, status, at_risk, connections)) in cases.into_iter().enumerate() {
        let (rig, seen, _server) = start(script).await;
        assert_eq!(rig.chat().times(2).await, [200, status], "case {case}");
        let row = rig.rows(2).await.remove(1);
        let cost = if status == 200 { "0.001" } else { "0" };
        assert_eq!((row.cost_usd, row.at_risk.provider.usd), (usd(cost), usd(at_risk)), "case {case}");
        assert_eq!(seen.lock().connections, connections, "case {case}");
    }
}

#[tokio::test]
async fn a_call_that_fails_before_its_body_is_written_is_free() {
    for (script, status) in [(&[ResetEarly], 503), (&[TimeOutEarly], 502)] {
        let (rig, _seen, _server) = start(script).await;
        assert_eq!(rig.chat().set("metadata", json!({ "padding": "a".repeat(100_000) })).status().await, status);
        assert_eq!(rig.row().await.most_usd(), usd("0"));
    }
}

#[tokio::test]
async fn a_server_that_lacks_http2_is_unreachable_when_it_is_demanded() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let rig = in_front_of(listener.local_addr().unwrap(), true).await;
    let call = rig.chat().in_background();
    listener.accept().await.unwrap().0.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.unwrap();
    call.await.unwrap().fails_with(503, "provider_unavailable");
    assert_eq!(rig.row().await.most_usd(), usd("0"));
}
