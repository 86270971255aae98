//! Serving an HTTP/2 connection, within bounds that match those of HTTP/1.

use std::error::Error;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{AbortHandle, Abortable};
use h2::Reason;
use http::HeaderValue;
use http::header::HOST;
use http_body::{Body, Frame, SizeHint};
use hyper::body::Incoming;
use hyper::server::conn::http2::Builder;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::Watcher;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::connection::{Activity, MAX_HEADER_BYTES, MAX_TIME_IDLE};
use super::room::{InUse, Peer, Taken};

/// At once, on one connection.
const MAX_STREAMS: u32 = 256;
/// A call runs on to its settlement when its stream is reset, so `MAX_STREAMS` alone would not bound a client's work.
/// After this many streams are reset unanswered in one period, new ones are refused for the rest of it.
const MAX_RESETS: u32 = 1000;
const RESET_PERIOD: Duration = Duration::from_secs(10);
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
const CONNECTION_WINDOW_BYTES: u32 = 4 << 20;
/// A reply is handed over in pieces of this size, so that a reader who has stalled can be told from a slow one.
const PIECE_BYTES: usize = 64 << 10;
/// At a shutdown, for the last bytes to leave. A client that isn't reading never answers the GOAWAY.
const TIME_TO_CLOSE: Duration = Duration::from_secs(1);
/// How HTTP/2's preface starts. No HTTP/1 method does.
const PREFACE_START: &[u8; 4] = b"PRI ";
const PAUSE_FOR_PREFACE: Duration = Duration::from_millis(100);

tokio::task_local! {
    /// That of the stream whose task this is.
    static ACTIVITY: Arc<Activity>;
    /// Ends this task, which resets its stream.
    static TASK: AbortHandle;
}

/// Whether a client in cleartext has opened with HTTP/2, by prior knowledge. It consumes nothing.
pub(super) async fn is_spoken_on(socket: &TcpStream) -> bool {
    let mut start = [0; PREFACE_START.len()];
    loop {
        match socket.peek(&mut start).await {
            Ok(bytes) if bytes == start.len() => return start == *PREFACE_START,
            // Nothing tells us when more has come, since the socket stays readable.
            Ok(bytes @ 1..) if PREFACE_START.starts_with(&start[..bytes]) => sleep(PAUSE_FOR_PREFACE).await,
            _ => return false,
        }
    }
}

/// Serves the connection until it ends or is idle. `activity` watches its socket.
pub(super) async fn serve<Answer, Reply>(
    socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    activity: &Arc<Activity>,
    peer: &Peer,
    stopping: &CancellationToken,
    watcher: Watcher,
    handle: impl Fn(http::Request<Incoming>, &Peer) -> Answer,
) where
    Answer: Future<Output = http::Response<Reply>> + Send + 'static,
    Reply: Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + Send + 'static,
{
    // From the first request on, `activity` times only a stalled socket. To it, any frame would begin a request.
    let (streams, in_use) = (watch::Sender::new(Streams::default()), OnceLock::new());
    let open_streams = streams.subscribe();
    let service = service_fn(move |request| {
        in_use.get_or_init(|| activity.begin_call());
        let begun = OpenStream::begin(&streams).map(|stream| {
            let peer = Peer { address: peer.address.clone(), place: peer.place.for_stream() };
            (stream, handle(with_host(request), &peer), InUse(peer.place))
        });
        async move {
            let (mut stream, answer, in_use) = begun.ok_or(h2::Error::from(Reason::REFUSED_STREAM))?;
            let place = (in_use.0.take(TASK.get()), in_use);
            let response = answer.await;
            stream.is_answered = true;
            Ok::<_, h2::Error>(response.map(|body| InPieces {
                body,
                rest: Bytes::new(),
                _stream: stream,
                _place: place,
            }))
        }
    });
    let mut builder = Builder::new(StreamTasks);
    builder.max_concurrent_streams(MAX_STREAMS).max_pending_accept_reset_streams(MAX_STREAMS as usize);
    builder.initial_stream_window_size(STREAM_WINDOW_BYTES).initial_connection_window_size(CONNECTION_WINDOW_BYTES);
    builder.max_header_list_size(MAX_HEADER_BYTES as u32).max_send_buf_size(2 * PIECE_BYTES);
    tokio::select! {
        _ = watcher.watch(builder.serve_connection(TokioIo::new(socket), service)) => {}
        () = until_unused(open_streams, stopping) => {}
    }
}

/// Resolves once there has been no stream for the idle time, or for a moment during a shutdown.
async fn until_unused(mut streams: watch::Receiver<Streams>, stopping: &CancellationToken) {
    while streams.wait_for(|streams| streams.open == 0).await.is_ok() {
        tokio::select! {
            _ = streams.changed() => {}
            () = sleep(MAX_TIME_IDLE) => return,
            () = async { stopping.cancelled().await; sleep(TIME_TO_CLOSE).await } => return,
        }
    }
}

/// Handlers find the host where HTTP/1 has it.
fn with_host(mut request: http::Request<Incoming>) -> http::Request<Incoming> {
    if let Some(Ok(host)) = request.uri().authority().map(|authority| HeaderValue::from_str(authority.as_str())) {
        request.headers_mut().insert(HOST, host);
    }
    request
}

/// One connection's streams.
#[derive(Default)]
struct Streams {
    open: usize,
    resets: u32,
    /// When `resets` starts again from zero.
    period_ends_at: Option<Instant>,
}

impl Streams {
    fn recent_resets(&self) -> u32 {
        if self.period_ends_at.is_some_and(|end| Instant::now() < end) { self.resets } else { 0 }
    }

    fn note_reset(&mut self) {
        self.resets = self.recent_resets() + 1;
        if self.resets == 1 {
            self.period_ends_at = Some(Instant::now() + RESET_PERIOD);
        }
    }
}

/// Counts a stream as open, until it is dropped.
struct OpenStream {
    streams: watch::Sender<Streams>,
    is_answered: bool,
}

impl OpenStream {
    /// `None` if the stream is to be refused.
    fn begin(streams: &watch::Sender<Streams>) -> Option<Self> {
        if streams.borrow().recent_resets() >= MAX_RESETS {
            return None;
        }
        streams.send_if_modified(|streams| {
            streams.open += 1;
            streams.open == 1
        });
        Some(Self { streams: streams.clone(), is_answered: false })
    }
}

impl Drop for OpenStream {
    fn drop(&mut self) {
        self.streams.send_if_modified(|streams| {
            if !self.is_answered {
                streams.note_reset();
            }
            streams.open -= 1;
            streams.open == 0
        });
    }
}

/// Runs each stream in a task, which ends if its reader stalls or its place is needed. That resets the stream, and no other.
#[derive(Clone, Copy)]
struct StreamTasks;

impl<Stream: Future + Send + 'static> hyper::rt::Executor<Stream> for StreamTasks {
    fn execute(&self, stream: Stream) {
        let (activity, (task, registration)) = (Arc::<Activity>::default(), AbortHandle::new_pair());
        let serve = ACTIVITY.scope(activity.clone(), async move {
            let _call = activity.begin_call();
            activity.within_time_limits(stream).await;
        });
        tokio::spawn(Abortable::new(TASK.scope(task, serve), registration));
    }
}

/// A reply's body. hyper asks for the next piece only once the reader has made room for the last.
struct InPieces<Reply> {
    body: Reply,
    rest: Bytes,
    _stream: OpenStream,
    _place: (Taken, InUse),
}

impl<Reply: Body<Data = Bytes> + Unpin> InPieces<Reply> {
    fn poll_piece(&mut self, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, Reply::Error>>> {
        if self.rest.is_empty() {
            match ready!(Pin::new(&mut self.body).poll_frame(context)?).map(Frame::into_data) {
                Some(Ok(data)) => self.rest = data,
                Some(Err(trailers)) => return Poll::Ready(Some(Ok(trailers))),
                None => return Poll::Ready(None),
            }
        }
        Poll::Ready(Some(Ok(Frame::data(self.rest.split_to(self.rest.len().min(PIECE_BYTES))))))
    }
}

impl<Reply: Body<Data = Bytes> + Unpin> Body for InPieces<Reply> {
    type Data = Bytes;
    type Error = Reply::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Self::Error>>> {
        let piece = self.poll_piece(context);
        ACTIVITY.with(|activity| activity.note_piece(piece.is_ready()));
        piece
    }

    fn is_end_stream(&self) -> bool {
        self.rest.is_empty() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        let exact = self.body.size_hint().exact();
        exact.map_or_else(SizeHint::new, |bytes| SizeHint::with_exact(bytes + self.rest.len() as u64))
    }
}

#[cfg(test)]
mod tests;
