//! Accepting connections, for the gateway and the admin listener alike.

use std::convert::Infallible;
use std::error::Error;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use bytes::Bytes;
use compact_str::ToCompactString;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use hyper_util::server::graceful::{GracefulShutdown, Watcher};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::connection::{Activity, MAX_HEADER_BYTES};
use super::http2::{self, Listener};
use super::tls::{ALPN_HTTP2, Tls};
use crate::telemetry::ErrorLogLimiter;
use crate::types::Name;

/// Each HTTP/2 stream counts as one too.
const MAX_CONNECTIONS: usize = 50_000;
const BACKLOG: u32 = 4096;
/// Accepting fails when file handles run out, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
const TOO_MANY_CONNECTIONS: &[u8] =
    b"HTTP/1.1 503 Too Many Connections\r\nretry-after: 1\r\nconnection: close\r\ncontent-length: 0\r\n\r\n";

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
    /// `handle` is given each request and the client's address.
    pub async fn run<Answer, Body>(
        self,
        handle: impl Fn(http::Request<Incoming>, &Name) -> Answer + Clone + Send + 'static,
        stop: impl Future<Output = ()>,
    ) where
        Answer: Future<Output = http::Response<Body>> + Send + 'static,
        Body: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + Send + 'static,
    {
        let (graceful, room) = (GracefulShutdown::new(), Arc::new(Semaphore::new(MAX_CONNECTIONS)));
        let listener = Arc::new(Listener { room: room.clone(), stopping: <_>::default() });
        let accept_all = async {
            let mut errors = ErrorLogLimiter::new("can't accept connections");
            loop {
                let (stream, address) = self.accept(&mut errors).await;
                let Ok(place) = room.clone().try_acquire_owned() else {
                    // The client learns as much from the closed connection.
                    let _ = stream
                        .into_std()
                        .and_then(|mut stream| std::io::Write::write(&mut stream, TOO_MANY_CONNECTIONS));
                    continue;
                };
                let (activity, handle) = (Arc::new(Activity::default()), handle.clone());
                let handle = move |request| handle(request, &address);
                let accepted =
                    Accepted { activity: activity.clone(), listener: listener.clone(), watcher: graceful.watcher() };
                // A handshake comes out of the time that the first headers have.
                if let Some(acceptor) = self.tls.acceptor() {
                    spawn_connection(activity, place, async move {
                        let Some(Ok(socket)) = accepted.unless_stopping(acceptor.accept(stream)).await else { return };
                        let is_http2 = socket.get_ref().1.alpn_protocol() == Some(ALPN_HTTP2);
                        accepted.serve(socket, is_http2, handle).await;
                    });
                } else {
                    spawn_connection(activity, place, async move {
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
        listener.stopping.cancel();
        graceful.shutdown().await;
    }

    async fn accept(&self, errors: &mut ErrorLogLimiter) -> (TcpStream, Name) {
        loop {
            let accepted = self.listener.accept().await;
            errors.note(accepted.as_ref().map(drop));
            match accepted {
                Ok((stream, peer)) => {
                    // It fails only on a connection that is already gone.
                    let _ = stream.set_nodelay(true);
                    return (stream, peer.ip().to_canonical().to_compact_string());
                }
                Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
            }
        }
    }
}

/// A connection whose protocol is yet to be known.
struct Accepted {
    activity: Arc<Activity>,
    listener: Arc<Listener>,
    /// A shutdown waits until it is dropped.
    watcher: Watcher,
}

impl Accepted {
    async fn unless_stopping<T>(&self, handshake: impl Future<Output = T>) -> Option<T> {
        self.listener.stopping.run_until_cancelled(handshake).await
    }

    async fn serve<Answer, Body>(
        self,
        socket: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        is_http2: bool,
        handle: impl Fn(http::Request<Incoming>) -> Answer,
    ) where
        Answer: Future<Output = http::Response<Body>> + Send + 'static,
        Body: http_body::Body<Data = Bytes, Error: Into<Box<dyn Error + Send + Sync>>> + Unpin + Send + 'static,
    {
        let Self { activity, listener, watcher } = self;
        let socket = activity.watch_socket(socket);
        if is_http2 {
            // Boxed, so that its state doesn't weigh on every connection.
            Box::pin(http2::serve(socket, &activity, &listener, watcher, handle)).await;
            return;
        }
        let service = service_fn(move |request| {
            let (call, answer) = (activity.begin_call(), handle(request));
            async move { Ok::<_, Infallible>(answer.await.map(|body| call.until_sent(body))) }
        });
        let mut builder = http1::Builder::new();
        builder.max_buf_size(MAX_HEADER_BYTES).max_header_size(MAX_HEADER_BYTES).header_read_timeout(None);
        // An error is the client's, and there is nobody left to tell.
        let _ = watcher.watch(builder.serve_connection(TokioIo::new(socket), service)).await;
    }
}

fn spawn_connection(activity: Arc<Activity>, place: OwnedSemaphorePermit, connection: impl Future + Send + 'static) {
    tokio::spawn(async move {
        activity.within_time_limits(connection).await;
        drop(place);
    });
}

/// Each call takes two file handles, and the usual soft limit is 1,024.
pub fn raise_file_limit() {
    if let Err(error) = rlimit::increase_nofile_limit(4 * MAX_CONNECTIONS as u64) {
        tracing::warn!(%error, "can't raise the limit on open files");
    }
}
