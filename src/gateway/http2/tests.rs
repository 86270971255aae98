use std::future::pending;

use h2::client::{ResponseFuture, SendRequest};
use http_body_util::Full;
use hyper_util::server::graceful::GracefulShutdown;
use tokio::task::JoinHandle;

use super::*;
use crate::gateway::connection::{MAX_TIME_FOR_HEADERS, MAX_TIME_STALLED};
use crate::gateway::room::Room;

const HOUR: Duration = Duration::from_secs(3600);
const LARGE_BYTES: usize = 1 << 20;

/// A client and the task of its server, on which `/large` has a large reply, `/slow` takes an hour with a key, and `/never` hangs.
struct Pair {
    client: SendRequest<Bytes>,
    server: JoinHandle<()>,
    room: Arc<Room>,
    stopping: CancellationToken,
    _graceful: GracefulShutdown,
}

impl Pair {
    async fn connect(places: usize) -> Self {
        let ((ours, theirs), graceful) = (tokio::io::duplex(1 << 16), GracefulShutdown::new());
        let (room, stopping) = (Room::new(places), CancellationToken::new());
        let peer = Peer { address: "::1".into(), place: room.place_for_connection() };
        let (shared, watcher, activity) = (stopping.clone(), graceful.watcher(), Arc::<Activity>::default());
        let answer = async |request: http::Request<Incoming>| {
            let mut body = request.headers()[HOST].as_bytes().to_vec();
            match request.uri().path() {
                "/large" => body.resize(LARGE_BYTES, 0),
                "/slow" => sleep(HOUR).await,
                "/never" => pending().await,
                _ => {}
            }
            http::Response::new(Full::new(Bytes::from(body)))
        };
        let answer = move |request: http::Request<Incoming>, peer: &Peer| {
            assert!(request.uri().path() != "/slow" || peer.place.claim(<_>::default));
            answer(request)
        };
        let server = tokio::spawn(async move {
            activity
                .within_time_limits(serve(activity.watch_socket(ours), &activity, &peer, &shared, watcher, answer))
                .await;
        });
        let mut builder = h2::client::Builder::new();
        let (client, driver) = builder.initial_connection_window_size(1 << 30).handshake(theirs).await.unwrap();
        tokio::spawn(driver);
        Self { client, server, room, stopping, _graceful: graceful }
    }

    fn get(&self, path: &str) -> ResponseFuture {
        let request = http::Request::get(format!("http://gateway{path}")).body(()).unwrap();
        self.client.clone().send_request(request, true).unwrap().0
    }

    async fn is_refused(&self) -> bool {
        self.get("/").await.is_err_and(|error| error.reason() == Some(Reason::REFUSED_STREAM))
    }

    async fn time_to_close(self) -> Duration {
        let start = Instant::now();
        self.server.await.unwrap();
        start.elapsed()
    }
}

/// The bytes read, with a pause after each frame.
async fn read(response: http::Response<h2::RecvStream>, pause: Duration) -> Result<Vec<u8>, h2::Error> {
    let (mut stream, mut body) = (response.into_body(), Vec::new());
    while let Some(data) = stream.data().await.transpose()? {
        sleep(pause).await;
        stream.flow_control().release_capacity(data.len())?;
        body.extend_from_slice(&data);
    }
    Ok(body)
}

#[tokio::test(start_paused = true)]
async fn a_connection_is_closed_when_unused_but_never_during_a_call() {
    assert_eq!(Pair::connect(9).await.time_to_close().await, MAX_TIME_FOR_HEADERS);
    let pair = Pair::connect(9).await;
    assert_eq!(read(pair.get("/slow").await.unwrap(), Duration::ZERO).await.unwrap(), b"gateway");
    assert_eq!(pair.time_to_close().await, MAX_TIME_IDLE);
}

#[tokio::test(start_paused = true)]
async fn a_shutdown_waits_for_calls_but_not_for_the_client() {
    let pair = Pair::connect(9).await;
    let reply = pair.get("/slow");
    sleep(HOUR / 2).await;
    pair.stopping.cancel();
    assert_eq!(reply.await.unwrap().status(), 200);
    assert_eq!(pair.time_to_close().await, TIME_TO_CLOSE);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_reader_loses_its_stream_and_a_slow_one_does_not() {
    let pair = Pair::connect(9).await;
    let (stalled, slow) = (pair.get("/large").await.unwrap(), pair.get("/large").await.unwrap());
    assert_eq!(slow.headers()["content-length"], LARGE_BYTES.to_string());
    assert_eq!(read(slow, MAX_TIME_STALLED / 20).await.unwrap().len(), LARGE_BYTES);
    assert_eq!(pair.room.open_streams(), 0);
    assert_eq!(read(stalled, Duration::ZERO).await.unwrap_err().reason(), Some(Reason::CANCEL));
    assert!(!pair.server.is_finished());
}

#[tokio::test(start_paused = true)]
async fn unread_replies_to_no_key_make_way_and_a_call_with_one_does_not() {
    let pair = Pair::connect(9).await;
    let (keyed, mut unread) = (pair.get("/slow"), Vec::new());
    for _ in 0..30 {
        unread.push(pair.get("/large").await.unwrap());
    }
    assert_eq!(pair.room.open_streams(), 9);
    assert_eq!(read(pair.get("/").await.unwrap(), Duration::ZERO).await.unwrap(), b"gateway");
    assert_eq!(read(unread.remove(0), Duration::ZERO).await.unwrap_err().reason(), Some(Reason::CANCEL));
    assert_eq!(keyed.await.unwrap().status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_resets_pauses_new_streams_and_spares_the_open_ones() {
    let pair = Pair::connect(2 * MAX_RESETS as usize).await;
    let open = pair.get("/slow");
    for _ in 0..MAX_RESETS {
        let _reset_on_drop = pair.get("/never");
        assert!(!pair.is_refused().await);
    }
    sleep(RESET_PERIOD / 2).await;
    assert!(pair.is_refused().await);
    sleep(RESET_PERIOD / 2).await;
    assert!(!pair.is_refused().await);
    assert_eq!(open.await.unwrap().status(), 200);
}
