//! How long a client may keep a connection while doing nothing useful with it.

use std::future::poll_fn;
use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Context, Poll};
use std::time::Duration;

use http_body::{Body, Frame, SizeHint};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, sleep};

use super::room::InUse;

/// The bound on a request line with its headers. On HTTP/1 it also bounds what hyper buffers for a connection.
pub(super) const MAX_HEADER_BYTES: usize = 128 * 1024;
pub(super) const MAX_TIME_FOR_HEADERS: Duration = Duration::from_secs(10);
/// Longer than load balancers keep an idle connection, so that they close it first and never send on a closing one.
pub(super) const MAX_TIME_IDLE: Duration = Duration::from_secs(620);
pub(super) const MAX_TIME_STALLED: Duration = Duration::from_secs(60);

/// Shared by a connection's socket and its calls, all of which run in the connection's own task. On HTTP/2 each stream
/// has a task of its own, and so one of these as well.
#[derive(Debug, Default)]
pub(super) struct Activity {
    is_in_call: AtomicBool,
    /// A call has ended, and no byte of the next has come.
    is_idle: AtomicBool,
    is_stalled: AtomicBool,
    /// Counts calls and completed writes.
    progress: AtomicU32,
}

impl Activity {
    pub fn watch_socket<Socket>(self: &Arc<Self>, socket: Socket) -> Watched<Socket> {
        Watched { socket, activity: self.clone() }
    }

    pub fn begin_call(self: &Arc<Self>) -> InCall {
        self.is_in_call.store(true, Relaxed);
        self.progress.fetch_add(1, Relaxed);
        InCall(self.clone())
    }

    /// Drives a connection until it ends or passes a limit. One timer serves its whole life.
    pub async fn within_time_limits(&self, connection: impl Future) {
        let (mut connection, mut timer) = (pin!(connection), pin!(sleep(MAX_TIME_FOR_HEADERS)));
        let mut timed = (MAX_TIME_FOR_HEADERS, 0);
        let drive = |context: &mut Context<'_>| {
            if connection.as_mut().poll(context).is_ready() {
                return Poll::Ready(());
            }
            let Some(limit) = self.time_limit() else { return Poll::Pending };
            let state = (limit, self.progress.load(Relaxed));
            if state != std::mem::replace(&mut timed, state) {
                timer.as_mut().reset(Instant::now() + limit);
            }
            timer.as_mut().poll(context)
        };
        poll_fn(drive).await;
    }

    /// A call keeps its own time, except while its caller won't read.
    fn time_limit(&self) -> Option<Duration> {
        if self.is_stalled.load(Relaxed) {
            Some(MAX_TIME_STALLED)
        } else if self.is_in_call.load(Relaxed) {
            None
        } else {
            Some(if self.is_idle.load(Relaxed) { MAX_TIME_IDLE } else { MAX_TIME_FOR_HEADERS })
        }
    }

    /// For an HTTP/2 stream whose body was asked for a piece. If it gave one, it is stalled until it is asked again.
    pub fn note_piece(&self, was_given: bool) {
        self.is_stalled.store(was_given, Relaxed);
        self.progress.fetch_add(was_given.into(), Relaxed);
    }

    fn note_write<T>(&self, written: Poll<T>) -> Poll<T> {
        self.is_stalled.store(written.is_pending(), Relaxed);
        self.progress.fetch_add(written.is_ready().into(), Relaxed);
        written
    }
}

pub(super) struct InCall(Arc<Activity>);

impl Drop for InCall {
    fn drop(&mut self) {
        self.0.is_in_call.store(false, Relaxed);
        self.0.is_idle.store(true, Relaxed);
    }
}

/// A response body, whose end is the end of its call.
pub(super) struct Sending<B> {
    body: B,
    _call: (InCall, InUse),
}

impl<B> Sending<B> {
    pub fn new(body: B, call: (InCall, InUse)) -> Self {
        Self { body, _call: call }
    }
}

impl<B: Body + Unpin> Body for Sending<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        Pin::new(&mut self.body).poll_frame(context)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

pub(super) struct Watched<Socket> {
    socket: Socket,
    activity: Arc<Activity>,
}

impl<Socket: AsyncRead + Unpin> AsyncRead for Watched<Socket> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if read.is_ready() {
            self.activity.is_idle.store(false, Relaxed);
        }
        read
    }
}

impl<Socket: AsyncWrite + Unpin> AsyncWrite for Watched<Socket> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let Self { socket, activity } = self.get_mut();
        activity.note_write(Pin::new(socket).poll_write(context, bytes))
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, activity } = self.get_mut();
        activity.note_write(Pin::new(socket).poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};

    use super::*;

    /// How long a connection lasts whose client has sent one byte and never reads.
    async fn lifetime(serve: impl AsyncFnOnce(&Arc<Activity>, &mut Watched<DuplexStream>)) -> Duration {
        let (activity, (mut client, socket)) = (Arc::<Activity>::default(), tokio::io::duplex(8));
        client.write_all(b"P").await.unwrap();
        let (mut socket, start) = (activity.watch_socket(socket), Instant::now());
        let connection = async {
            serve(&activity, &mut socket).await;
            std::future::pending::<()>().await;
        };
        activity.within_time_limits(connection).await;
        start.elapsed()
    }

    #[tokio::test(start_paused = true)]
    async fn each_way_of_doing_nothing_has_its_limit() {
        const HOUR: Duration = Duration::from_secs(3600);
        assert_eq!(lifetime(async |_, _| {}).await, MAX_TIME_FOR_HEADERS);
        let long_call = async |activity: &Arc<Activity>, _: &mut _| {
            let _call = activity.begin_call();
            sleep(HOUR).await;
        };
        assert_eq!(lifetime(long_call).await, HOUR + MAX_TIME_IDLE);
        let half_a_second_request = async |activity: &Arc<Activity>, socket: &mut Watched<DuplexStream>| {
            drop(activity.begin_call());
            socket.read_u8().await.unwrap();
        };
        assert_eq!(lifetime(half_a_second_request).await, MAX_TIME_FOR_HEADERS);
        let unread_reply = async |activity: &Arc<Activity>, socket: &mut Watched<DuplexStream>| {
            let _call = activity.begin_call();
            socket.write_all(&[0; 9]).await.unwrap();
        };
        assert_eq!(lifetime(unread_reply).await, MAX_TIME_STALLED);
    }
}
