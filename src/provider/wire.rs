//! A connection's socket, watched to learn whether a request was wholly written and whether any reply came.
//! Those two facts say whether a call that failed can have been billed.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll};

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// How far the connection's current request has got.
#[derive(Debug, Default)]
pub(super) struct Wire {
    writing: Mutex<Writing>,
    has_reply: AtomicBool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Writing {
    #[default]
    Unfinished,
    Finished,
    /// It will never finish, and what is left of it is thrown away.
    Abandoned,
}

impl Wire {
    pub fn begin_request(&self) {
        *self.writing.lock() = Writing::Unfinished;
        self.has_reply.store(false, Ordering::Relaxed);
    }

    /// Whether the request was wholly written. If it wasn't, it now never will be.
    pub fn stop_writing(&self) -> bool {
        let mut writing = self.writing.lock();
        if *writing == Writing::Unfinished {
            *writing = Writing::Abandoned;
        }
        *writing == Writing::Finished
    }

    pub fn has_reply(&self) -> bool {
        self.has_reply.load(Ordering::Relaxed)
    }

    /// A failure is hidden, so that hyper goes on to read any refusal that the server sent before it closed.
    fn write(&self, offered: usize, write: impl FnOnce() -> Poll<io::Result<usize>>) -> Poll<io::Result<usize>> {
        let mut writing = self.writing.lock();
        let (state, result) = match (*writing != Writing::Abandoned).then(write) {
            Some(Poll::Ready(Ok(bytes))) if bytes == offered => (Writing::Finished, Poll::Ready(Ok(bytes))),
            Some(Poll::Ready(Err(_))) | None => (Writing::Abandoned, Poll::Ready(Ok(offered))),
            Some(partly) => (Writing::Unfinished, partly),
        };
        *writing = state;
        result
    }
}

pub(super) struct Watched<Socket> {
    pub socket: Socket,
    pub wire: Arc<Wire>,
}

impl<Socket: AsyncRead + Unpin> AsyncRead for Watched<Socket> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let before = buffer.filled().len();
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if buffer.filled().len() > before {
            self.wire.has_reply.store(true, Ordering::Relaxed);
        }
        read
    }
}

impl<Socket: AsyncWrite + Unpin> AsyncWrite for Watched<Socket> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        parts: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let Self { socket, wire } = self.get_mut();
        wire.write(parts.iter().map(|part| part.len()).sum(), || Pin::new(socket).poll_write_vectored(context, parts))
    }

    fn is_write_vectored(&self) -> bool {
        self.socket.is_write_vectored()
    }

    /// TLS keeps the end of a request until it is flushed.
    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context).map(|flushed| {
            if flushed.is_err() && !self.wire.has_reply() {
                *self.wire.writing.lock() = Writing::Abandoned;
            }
            Ok(())
        })
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
