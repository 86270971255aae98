//! Connections to providers: idle ones of HTTP/1, and shared ones of HTTP/2. hyper's own pool can't say whether a
//! connection was reused, or how much of a request was written. It also knows nothing of `Keep-Alive: timeout`, and
//! queues calls that are past a server's limit on streams.

use std::pin::Pin;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use anyhow::Context as _;
use bytes::Bytes;
use http::uri::Scheme;
use http::{HeaderMap, HeaderValue, Uri};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::{Connection as _, HttpConnector};
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, RwLock};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::time::{Instant, sleep, timeout};
use tower_service::Service;

use super::http2::{SharedConnection, Slot};
use super::wire::{Watched, Wire};

/// For the name lookup, the connection and the TLS handshake together.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Under the minute after which many load balancers drop an idle connection without notice.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// Taken off the idle time that a server states, so that a request and its close don't cross on the way.
const IDLE_MARGIN: Duration = Duration::from_secs(1);
/// A reasoning model can be silent for longer than a NAT remembers a connection.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);
/// A burst of calls waits for one new connection, which all of them may be able to share. After this each opens its own.
const MAX_WAIT_TO_SHARE: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub(super) struct Pool {
    /// One that offers only HTTP/1, and one that offers HTTP/2 as well.
    connectors: [HttpsConnector<HttpConnector>; 2],
    /// They come from the config, so they are few.
    origins: RwLock<Vec<Arc<Origin>>>,
}

#[derive(Debug)]
pub(super) struct Origin {
    uri: Uri,
    pub host: HeaderValue,
    /// The latest last, each with the time until which it may be reused.
    idle: Mutex<Vec<(Connection, Instant)>>,
    allows_http2: bool,
    /// Whether the next connection is likely to speak HTTP/2, going by the last.
    expects_http2: AtomicBool,
    /// The oldest first. Calls fill them in that order, so that spare ones fall idle.
    shared: Mutex<Vec<Arc<SharedConnection>>>,
    /// Held while a connection that may be shared is being opened.
    opening: tokio::sync::Mutex<()>,
}

/// What a request can be sent on.
pub(super) enum Channel {
    Http1(Connection),
    Http2(Slot),
}

#[derive(Debug)]
pub(super) struct Connection {
    pub sender: SendRequest<Full<Bytes>>,
    pub wire: Arc<Wire>,
    idle_limit: Duration,
}

impl Pool {
    pub fn new() -> anyhow::Result<Self> {
        let mut tcp = HttpConnector::new();
        tcp.enforce_http(false);
        tcp.set_nodelay(true);
        tcp.set_keepalive(Some(TCP_KEEPALIVE));
        // With the system's own 75 s between probes, a dead connection would outlast `timeout`.
        tcp.set_keepalive_interval(Some(TCP_KEEPALIVE));
        let tls = rustls::ClientConfig::with_platform_verifier()?;
        let http1 = || HttpsConnectorBuilder::new().with_tls_config(tls.clone()).https_or_http().enable_http1();
        let connectors = [http1().wrap_connector(tcp.clone()), http1().enable_http2().wrap_connector(tcp)];
        Ok(Self { connectors, origins: <_>::default() })
    }

    pub fn origin(&self, uri: &Uri, allows_http2: bool) -> anyhow::Result<Arc<Origin>> {
        let wanted = (uri.scheme(), uri.authority(), allows_http2);
        let find = |origins: &[Arc<Origin>]| {
            origins.iter().find(|it| (it.uri.scheme(), it.uri.authority(), it.allows_http2) == wanted).cloned()
        };
        if let Some(origin) = find(&self.origins.read()) {
            return Ok(origin);
        }
        let host = uri.authority().map_or("", |authority| authority.as_str()).rsplit('@').next().unwrap_or_default();
        let new = Arc::new(Origin {
            uri: uri.clone(),
            host: host.try_into()?,
            idle: <_>::default(),
            allows_http2,
            expects_http2: allows_http2.into(),
            shared: <_>::default(),
            opening: <_>::default(),
        });
        let mut origins = self.origins.write();
        Ok(find(&origins).unwrap_or_else(|| {
            tokio::spawn(close_idle_connections(Arc::downgrade(&new)));
            origins.push_mut(new).clone()
        }))
    }

    /// A place on a shared connection, or else a new connection. With `opened_since`, no older one is shared.
    pub async fn channel(&self, origin: &Origin, opened_since: Option<Instant>) -> anyhow::Result<Channel> {
        let mut turn = None;
        let expects_http2 = || origin.expects_http2.load(Ordering::Relaxed);
        if let Some(slot) = origin.take_slot(opened_since) {
            return Ok(Channel::Http2(slot));
        }
        if expects_http2() {
            turn = timeout(MAX_WAIT_TO_SHARE, origin.opening.lock()).await.ok().filter(|_| expects_http2());
            if let Some(slot) = origin.take_slot(opened_since) {
                return Ok(Channel::Http2(slot));
            }
        }
        let channel = timeout(CONNECT_TIMEOUT, self.connect(origin)).await??;
        origin.expects_http2.store(matches!(channel, Channel::Http2(_)), Ordering::Relaxed);
        drop(turn);
        Ok(channel)
    }

    async fn connect(&self, origin: &Origin) -> anyhow::Result<Channel> {
        let mut connector = self.connectors[usize::from(origin.allows_http2)].clone();
        let socket = connector.call(origin.uri.clone()).await.map_err(anyhow::Error::from_boxed)?;
        let has_prior_knowledge = origin.allows_http2 && origin.uri.scheme() == Some(&Scheme::HTTP);
        if has_prior_knowledge || socket.connected().is_negotiated_h2() {
            let connection = SharedConnection::open(TokioIo::new(socket)).await?;
            let slot = connection.take_slot().context("the server closed a new connection")?;
            origin.shared.lock().push(connection);
            return Ok(Channel::Http2(slot));
        }
        let (socket, wire) = (TokioIo::new(socket), Arc::<Wire>::default());
        let (sender, driver) = http1::handshake(TokioIo::new(Watched { socket, wire: wire.clone() })).await?;
        tokio::spawn(driver);
        Ok(Channel::Http1(Connection { sender, wire, idle_limit: IDLE_TIMEOUT }))
    }
}

impl Origin {
    fn take_slot(&self, opened_since: Option<Instant>) -> Option<Slot> {
        let shared = self.shared.lock();
        let mut fit = shared.iter().filter(|it| opened_since.is_none_or(|since| it.opened_at >= since));
        fit.find_map(SharedConnection::take_slot)
    }

    pub async fn take_idle(&self) -> Option<Connection> {
        loop {
            let (mut connection, until) = self.idle.lock().pop()?;
            if Instant::now() < until && connection.sender.ready().await.is_ok() {
                return Some(connection);
            }
        }
    }
}

async fn close_idle_connections(origin: Weak<Origin>) {
    loop {
        sleep(IDLE_TIMEOUT / 5).await;
        let Some(origin) = origin.upgrade() else { return };
        origin.idle.lock().retain(|(connection, until)| Instant::now() < *until && !connection.sender.is_closed());
        origin.shared.lock().retain(|connection| !connection.is_spent(IDLE_TIMEOUT));
    }
}

/// A reply's body, which puts its connection back once it has been read to the end.
pub(super) struct PooledBody {
    body: Incoming,
    home: Option<(Arc<Origin>, Connection)>,
}

impl PooledBody {
    pub fn wrap(
        reply: http::Response<Incoming>,
        origin: Arc<Origin>,
        mut connection: Connection,
    ) -> http::Response<Self> {
        if let Some(stated) = stated_idle_time(reply.headers()) {
            connection.idle_limit = (stated - IDLE_MARGIN.min(stated / 2)).min(IDLE_TIMEOUT);
        }
        reply.map(|body| Self { body, home: Some((origin, connection)) })
    }

    /// A server that answered before it had the whole request is sent no more of it, so that connection is spoilt.
    fn put_back(&mut self) {
        if let Some((origin, connection)) = self.home.take().filter(|(_, connection)| connection.wire.stop_writing()) {
            let until = Instant::now() + connection.idle_limit;
            origin.idle.lock().push((connection, until));
        }
    }
}

impl Body for PooledBody {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        let frame = ready!(Pin::new(&mut self.body).poll_frame(context));
        match &frame {
            None => self.put_back(),
            Some(Err(_)) => self.home = None,
            Some(Ok(_)) => {}
        }
        Poll::Ready(frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

impl Drop for PooledBody {
    fn drop(&mut self) {
        if self.body.is_end_stream() {
            self.put_back();
        }
    }
}

/// As in `Keep-Alive: timeout=5, max=100`.
fn stated_idle_time(headers: &HeaderMap) -> Option<Duration> {
    let parameters = headers.get("keep-alive")?.to_str().ok()?.split([',', ';']);
    let (_, seconds) =
        parameters.filter_map(|it| it.split_once('=')).find(|(name, _)| name.trim().eq_ignore_ascii_case("timeout"))?;
    Duration::try_from_secs_f64(seconds.trim().trim_matches('"').parse().ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stated_idle_time_is_read_however_it_is_written() {
        for (header, seconds) in
            [("timeout=5", Some(5)), ("max=100, Timeout = 2", Some(2)), ("timeout=-1", None), ("max=5", None)]
        {
            let headers = HeaderMap::from_iter([("keep-alive".parse().unwrap(), HeaderValue::from_static(header))]);
            assert_eq!(stated_idle_time(&headers), seconds.map(Duration::from_secs), "{header}");
        }
    }
}
