//! Accepting connections, for the gateway and the admin listener alike.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use compact_str::ToCompactString;
use futures_util::future::{AbortHandle, Abortable};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio_util::sync::CancellationToken;

use super::connection::{Activity, MAX_HEADER_BYTES, Sending};
use super::http2;
use super::room::{InUse, Peer, Place, Room};
use super::tls::{ALPN_HTTP2, Tls};
use crate::telemetry::ErrorLogLimiter;
use crate::types::Name;

/// There may be as many HTTP/2 streams.
const MAX_CONNECTIONS: usize = 50_000;
const BACKLOG: u32 = 4096;
/// Accepting fails when file handles run out, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// `EMFILE`, which has no `ErrorKind`.
const OUT_OF_HANDLES: i32 = 24;

pub struct Server {
    listener: TcpListener,
    tls: Tls,
    pub address: SocketAddr,
}

impl Server {
    pub fn bind(address: SocketAddr, tls: Tls) -> anyhow::Result<Self> {
        let listen = || {
            let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
            socket.set_reuseaddr(true)?;
            socket.bind(address)?;
            let listener = socket.listen(BACKLOG)?;
            std::io::Result::Ok(Self { address: listener.local_addr()?, listener, tls })
        };
        listen().with_context(|| format!("can't listen on {address}"))
    }

    /// Serves until `stop` resolves, and then until the requests under way are answered.
    /// `handle` is given each request and its client.
    pub async fn run<Answer, Body>(
        self,
        handle: impl Fn(http::Request<Incoming>, &Peer) -> Answer + Clone + Send + 'static,
        stop: impl Future<Output = ()>,
    ) where
        Answer: Future<Output = http::Response<Body>> + Send + 'static,
        Body: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + Send + 'static,
    {
        let (graceful, room, stopping) =
            (GracefulShutdown::new(), Room::new(MAX_CONNECTIONS), CancellationToken::new());
        let accept_all = async {
            let mut errors = ErrorLogLimiter::new("can't accept connections");
            loop {
                let (stream, address) = self.accept(&room, &mut errors).await;
                let (activity, place, handle) =
                    (Arc::new(Activity::default()), room.place_for_connection(), handle.clone());
                let (peer, watcher) = (Peer { address, place: place.clone() }, graceful.watcher());
                let accepted = Accepted { activity: activity.clone(), peer, stopping: stopping.clone(), watcher };
                // A handshake comes out of the time that the first headers have.
                if let Some(acceptor) = self.tls.acceptor() {
                    spawn_connection(activity, &place, async move {
                        let Some(Ok(socket)) = accepted.unless_stopping(acceptor.accept(stream)).await else { return };
                        let is_http2 = socket.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
                        accepted.serve(socket, is_http2, handle).await;
                    });
                } else {
                    spawn_connection(activity, &place, async move {
                        let Some(is_http2) = accepted.unless_stopping(http2::is_spoken_on(&stream)).await else {
                            return;
                        };
                        accepted.serve(stream, is_http2, handle).await;
                    });
                }
            }
        };
        tokio::select! {
            () = accept_all => {}
            () = stop => {}
        }
        drop(self);
        stopping.cancel();
        graceful.shutdown().await;
    }

    async fn accept(&self, room: &Room, errors: &mut ErrorLogLimiter) -> (TcpStream, Name) {
        loop {
            let accepted = self.listener.accept().await;
            errors.note(accepted.as_ref().map(drop));
            match accepted {
                Ok((stream, peer)) => {
                    // It fails only on a connection that is already gone.
                    let _ = stream.set_nodelay(true);
                    return (stream, peer.ip().to_canonical().to_compact_string());
                }
                Err(error) => {
                    if error.raw_os_error() == Some(OUT_OF_HANDLES) {
                        room.free_handles();
                    }
                    tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                }
            }
        }
    }
}

/// A connection whose protocol is yet to be known.
struct Accepted {
    activity: Arc<Activity>,
    peer: Peer,
    stopping: CancellationToken,
    /// A shutdown waits until it is dropped.
    watcher: Watcher,
}

impl Accepted {
    async fn unless_stopping<T>(&self, handshake: impl Future<Output = T>) -> Option<T> {
        self.stopping.run_until_cancelled(handshake).await
    }

    async fn serve<Answer, Body>(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
        handle: impl Fn(http::Request<Incoming>, &Peer) -> Answer,
    ) where
        Answer: Future<Output = http::Response<Body>> + Send + 'static,
        Body: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + Send + 'static,
    {
        let Self { activity, peer, stopping, watcher } = self;
        let socket = activity.watch_socket(socket);
        if is_http2 {
            // Boxed, so that its state doesn't weigh on every connection.
            Box::pin(http2::serve(socket, &activity, &peer, &stopping, watcher, handle)).await;
            return;
        }
        let service = service_fn(move |request| {
            let (call, answer) = ((activity.begin_call(), InUse(peer.place.clone())), handle(request, &peer));
            async move { Ok::<_, Infallible>(answer.await.map(|body| Sending::new(body, call))) }
        });
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_HEADER_BYTES).max_header_size(MAX_HEADER_BYTES).header_read_timeout(None);
        // An error is the client's, and there is nobody left to tell.
        let _ = watcher.watch(builder.serve_connection(TokioIo::new(socket), service)).await;
    }
}

fn spawn_connection(activity: Arc<Activity>, place: &Arc<Place>, connection: impl Future + Send + 'static) {
    let (task, registration) = AbortHandle::new_pair();
    let taken = place.take(task);
    let serve = async move {
        activity.within_time_limits(connection).await;
        drop(taken);
    };
    tokio::spawn(Abortable::new(serve, registration));
}

/// Each call takes two file handles, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(4 * MAX_CONNECTIONS as u64) {
        tracing::warn!(%error, "can't raise the limit on open files");
    }
}
