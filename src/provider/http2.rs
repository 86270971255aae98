//! One HTTP/2 connection to a provider, and the streams that calls open on it.
//!
//! It uses `h2` itself, since hyper's client can't say how much of a request was written, or stop writing one.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use anyhow::{Context as _, anyhow};
use bytes::{Buf, Bytes};
use h2::client::{Builder, SendRequest};
use h2::{Ping, PingPong, Reason, RecvStream, SendStream};
use http::header::CONTENT_LENGTH;
use http_body::{Body, Frame};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::time::{Instant, sleep, timeout};

/// On one connection, or fewer if its server says so.
const MAX_STREAMS: u32 = 100;
/// How far a provider may write ahead of a caller who is slow to read.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// Room for every stream's window, so that callers who stall can't stall another.
const CONNECTION_WINDOW_BYTES: u32 = MAX_STREAMS * STREAM_WINDOW_BYTES;
/// `h2` closes a connection whose unread frames have this much overhead. Each event of a stream is a small frame, so its
/// default could be reached with windows that aren't full.
const FRAME_OVERHEAD_BYTES: usize = 4 * CONNECTION_WINDOW_BYTES as usize;
const MAX_HEADER_BYTES: u32 = 256 << 10;
const PING_INTERVAL: Duration = Duration::from_secs(15);
/// It is long because a ping waits behind uploads, and because giving up loses every call on the connection.
const PING_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug)]
pub(super) struct SharedConnection {
    pub opened_at: Instant,
    state: Mutex<State>,
}

#[derive(Debug)]
struct State {
    sender: SendRequest<Payload>,
    streams: usize,
    last_used: Instant,
}

/// A place for one stream on a connection. Dropping it resets that stream, unless it has ended.
pub(super) struct Slot {
    pub connection: Arc<SharedConnection>,
    pub upload: Arc<Upload>,
}

/// How far a stream's request has got.
#[derive(Debug, Default)]
pub(super) struct Upload {
    stream: Mutex<Option<SendStream<Payload>>>,
    is_finished: Arc<AtomicBool>,
}

/// Why a stream got no reply.
pub(super) enum Unanswered {
    /// The server has not processed it, and never will (RFC 9113, section 8.7).
    Refused(h2::Error),
    /// The connection closed, and the server said nothing of this stream.
    Closed(h2::Error),
    Failed(h2::Error),
}

impl SharedConnection {
    /// Returns once the server's settings have come, which say how many streams it takes.
    pub async fn open(socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> anyhow::Result<Arc<Self>> {
        let mut builder = Builder::new();
        builder.initial_window_size(STREAM_WINDOW_BYTES).initial_connection_window_size(CONNECTION_WINDOW_BYTES);
        builder.data_frame_budget(FRAME_OVERHEAD_BYTES).max_header_list_size(MAX_HEADER_BYTES).enable_push(false);
        // Events that were on their way when a stream was reset must not count against the whole connection.
        builder.max_local_error_reset_streams(None).initial_max_send_streams(0);
        let (sender, mut driver) = builder.handshake(socket).await?;
        let settings = poll_fn(|context| match Pin::new(&mut driver).poll(context) {
            Poll::Ready(closed) => Poll::Ready(Err(closed.map_or_else(Into::into, |()| anyhow!("it closed")))),
            Poll::Pending if sender.current_max_send_streams() > 0 => Poll::Ready(Ok(())),
            Poll::Pending => Poll::Pending,
        });
        settings.await.context("the server did not accept HTTP/2")?;
        let pings = driver.ping_pong().expect("they are taken only here");
        tokio::spawn(async move {
            tokio::select! {
                _ = driver => {}
                () = ping_until_unanswered(pings) => {}
            }
        });
        let now = Instant::now();
        Ok(Arc::new(Self { opened_at: now, state: Mutex::new(State { sender, streams: 0, last_used: now }) }))
    }

    /// `None` if the connection is full, closed or going away.
    pub fn take_slot(self: &Arc<Self>) -> Option<Slot> {
        let mut state = self.state.lock();
        let has_room = state.streams < state.sender.current_max_send_streams().min(MAX_STREAMS as usize);
        (has_room && state.error().is_none()).then(|| {
            state.streams += 1;
            Slot { connection: self.clone(), upload: <_>::default() }
        })
    }

    /// Whether it takes no more streams, or has had none for this long.
    pub fn is_spent(&self, idle_limit: Duration) -> bool {
        let mut state = self.state.lock();
        state.error().is_some() || state.streams == 0 && state.last_used.elapsed() >= idle_limit
    }
}

impl State {
    /// Why the connection takes no more streams.
    fn error(&mut self) -> Option<h2::Error> {
        match self.sender.poll_ready(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(Err(error)) => Some(error),
            _ => None,
        }
    }
}

async fn ping_until_unanswered(mut pings: PingPong) {
    loop {
        sleep(PING_INTERVAL).await;
        if !matches!(timeout(PING_TIMEOUT, pings.ping(Ping::opaque())).await, Ok(Ok(_))) {
            return;
        }
    }
}

impl Slot {
    pub async fn send(self, request: http::Request<Bytes>) -> Result<http::Response<StreamBody>, Unanswered> {
        let (mut head, body) = request.into_parts();
        if !body.is_empty() {
            head.headers.insert(CONTENT_LENGTH, body.len().into());
        }
        let mut sender = self.connection.state.lock().sender.clone();
        let opened = sender.send_request(http::Request::from_parts(head, ()), body.is_empty());
        let (response, stream) = opened.map_err(Unanswered::Refused)?;
        self.upload.begin(stream, body);
        match response.await {
            Ok(response) => Ok(response.map(|stream| StreamBody { stream, _slot: self })),
            Err(error) => Err(self.explain(error)),
        }
    }

    fn explain(&self, error: h2::Error) -> Unanswered {
        // Only the streams beyond a GOAWAY's last id fail with it. Those within it may have been processed.
        let is_servers_goaway = |error: &h2::Error| error.is_remote() && error.is_go_away();
        if is_servers_goaway(&error) || error.is_remote() && error.reason() == Some(Reason::REFUSED_STREAM) {
            Unanswered::Refused(error)
        } else if error.is_io() && !self.connection.state.lock().error().as_ref().is_some_and(is_servers_goaway) {
            Unanswered::Closed(error)
        } else {
            Unanswered::Failed(error)
        }
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        self.upload.stop_writing();
        // `h2` resets a stream when the last handle to it is dropped.
        self.upload.stream.lock().take();
        let mut state = self.connection.state.lock();
        (state.streams, state.last_used) = (state.streams - 1, Instant::now());
    }
}

impl Upload {
    /// The body's last byte has a frame of its own. `h2` takes so small a frame whole, and a reset drops it until then,
    /// so that byte alone says whether the request was sent.
    fn begin(&self, mut stream: SendStream<Payload>, mut body: Bytes) {
        match body.len().checked_sub(1).map(|at| body.split_off(at)) {
            None => self.is_finished.store(true, Ordering::SeqCst),
            // A failure also shows in the reply, which may be the server's reason for taking no more.
            Some(last) => {
                let _ = stream.send_data(Payload { bytes: body, is_taken: None }, false);
                let _ = stream.send_data(Payload { bytes: last, is_taken: Some(self.is_finished.clone()) }, true);
            }
        }
        *self.stream.lock() = Some(stream);
    }

    /// Whether the request was wholly written. If it wasn't, it now never will be.
    pub fn stop_writing(&self) -> bool {
        if !self.is_finished.load(Ordering::SeqCst)
            && let Some(stream) = &mut *self.stream.lock()
        {
            stream.send_reset(Reason::CANCEL);
        }
        self.is_finished.load(Ordering::SeqCst)
    }
}

/// A part of a request's body, which can tell when `h2` has taken all of it to write. Its `Debug` shows no prompt.
struct Payload {
    bytes: Bytes,
    is_taken: Option<Arc<AtomicBool>>,
}

impl std::fmt::Debug for Payload {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} bytes", self.bytes.len())
    }
}

impl Buf for Payload {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        if let Some(is_taken) = self.is_taken.as_ref().filter(|_| self.bytes.is_empty()) {
            is_taken.store(true, Ordering::SeqCst);
        }
    }
}

/// A reply's body, which keeps its place on the connection until it is dropped.
pub(super) struct StreamBody {
    stream: RecvStream,
    _slot: Slot,
}

impl Body for StreamBody {
    type Data = Bytes;
    type Error = h2::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, h2::Error>>> {
        let data = ready!(self.stream.poll_data(context));
        Poll::Ready(data.map(|data| {
            let data = data?;
            self.stream.flow_control().release_capacity(data.len())?;
            Ok(Frame::data(data))
        }))
    }

    fn is_end_stream(&self) -> bool {
        self.stream.is_end_stream()
    }
}

#[cfg(test)]
mod tests {
    use http_body_util::BodyExt;
    use tokio::io::DuplexStream;

    use super::*;

    async fn connect() -> (Arc<SharedConnection>, h2::server::Connection<DuplexStream, Bytes>) {
        let (ours, theirs) = tokio::io::duplex(1 << 16);
        let opening = tokio::spawn(SharedConnection::open(ours));
        let mut server = h2::server::handshake(theirs).await.unwrap();
        tokio::select! {
            opened = opening => (opened.unwrap().unwrap(), server),
            _ = server.accept() => unreachable!("no request was sent"),
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_lasts_as_long_as_its_pings_are_answered() {
        let (connection, mut server) = connect().await;
        let request = http::Request::post("http://provider/").body(Bytes::from("{}")).unwrap();
        let reply = tokio::spawn(connection.take_slot().unwrap().send(request));
        let _unanswered = server.accept().await;
        assert!(timeout(40 * PING_INTERVAL + PING_INTERVAL / 2, server.accept()).await.is_err());
        assert!(!reply.is_finished());

        let frozen_at = Instant::now();
        assert!(matches!(reply.await.unwrap(), Err(Unanswered::Closed(_))));
        assert!((PING_TIMEOUT..=PING_INTERVAL + PING_TIMEOUT).contains(&frozen_at.elapsed()));
        assert!(connection.take_slot().is_none() && connection.is_spent(Duration::MAX));
    }

    #[tokio::test(start_paused = true)]
    async fn a_stream_flows_though_every_other_is_stalled_with_a_full_window() {
        const REPLY_BYTES: usize = 2 * STREAM_WINDOW_BYTES as usize;
        let (connection, mut server) = connect().await;
        tokio::spawn(async move {
            let body = Bytes::from(vec![0; REPLY_BYTES]);
            while let Some(Ok((_, mut reply))) = server.accept().await {
                reply.send_response(http::Response::new(()), false).unwrap().send_data(body.clone(), true).unwrap();
            }
        });
        let mut replies = Vec::new();
        while let Some(slot) = connection.take_slot() {
            replies.extend(slot.send(http::Request::get("http://provider/").body(Bytes::new()).unwrap()).await.ok());
            // The clock moves only once nothing more can be written.
            sleep(Duration::from_millis(1)).await;
        }
        let last = timeout(PING_INTERVAL, replies.pop().unwrap().into_body().collect()).await;
        assert_eq!((replies.len() + 1, last.unwrap().unwrap().to_bytes().len()), (MAX_STREAMS as usize, REPLY_BYTES));
    }

    #[tokio::test(start_paused = true)]
    async fn a_connection_is_idle_from_the_end_of_its_last_stream() {
        const LIMIT: Duration = Duration::from_secs(5);
        let (connection, _server) = connect().await;
        let slots: Vec<_> = std::iter::from_fn(|| connection.take_slot()).collect();
        assert_eq!(slots.len(), MAX_STREAMS as usize);
        sleep(LIMIT).await;
        assert!(!connection.is_spent(LIMIT));
        drop(slots);
        assert!(!connection.is_spent(LIMIT));
        sleep(LIMIT).await;
        assert!(connection.is_spent(LIMIT));
    }
}
