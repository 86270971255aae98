//! Idle connections to providers. hyper's own pool can't say whether a connection was reused, or how much of a request
//! was written, and knows nothing of `Keep-Alive: timeout`.

use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri};
use http_body::{Body, Frame, SizeHint};
use http_body_util::Full;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioIo;
use parking_lot::{Mutex, RwLock};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::time::{Instant, sleep, timeout};
use tower_service::Service;

use super::wire::{Watched, Wire};

/// For the name lookup, the connection and the TLS handshake together.
pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Under the minute after which many load balancers drop an idle connection without notice.
pub(super) const IDLE_TIMEOUT: Duration = Duration::from_secs(50);
/// Taken off the idle time that a server states, so that a request and its close don't cross on the way.
const IDLE_MARGIN: Duration = Duration::from_secs(1);
/// A reasoning model can be silent for longer than a NAT remembers a connection.
const TCP_KEEPALIVE: Duration = Duration::from_secs(15);

#[derive(Debug)]
pub(super) struct Pool {
    connector: HttpsConnector<HttpConnector>,
    /// They come from the config, so they are few.
    origins: RwLock<Vec<Arc<Origin>>>,
}

#[derive(Debug)]
pub(super) struct Origin {
    uri: Uri,
    pub host: HeaderValue,
    /// The latest last, each with the time until which it may be reused.
    idle: Mutex<Vec<(Connection, Instant)>>,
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
        let tls = HttpsConnectorBuilder::new().with_tls_config(rustls::ClientConfig::with_platform_verifier()?);
        Ok(Self { connector: tls.https_or_http().enable_http1().wrap_connector(tcp), origins: <_>::default() })
    }

    pub fn origin(&self, uri: &Uri) -> anyhow::Result<Arc<Origin>> {
        let find = |origins: &[Arc<Origin>]| {
            origins.iter().find(|it| (it.uri.scheme(), it.uri.authority()) == (uri.scheme(), uri.authority())).cloned()
        };
        if let Some(origin) = find(&self.origins.read()) {
            return Ok(origin);
        }
        let host = uri.authority().map_or("", |authority| authority.as_str()).rsplit('@').next().unwrap_or_default();
        let new = Arc::new(Origin { uri: uri.clone(), host: host.try_into()?, idle: <_>::default() });
        let mut origins = self.origins.write();
        Ok(find(&origins).unwrap_or_else(|| {
            tokio::spawn(close_idle_connections(Arc::downgrade(&new)));
            origins.push_mut(new).clone()
        }))
    }

    pub async fn connect(&self, origin: &Origin) -> anyhow::Result<Connection> {
        let socket = timeout(CONNECT_TIMEOUT, self.connector.clone().call(origin.uri.clone())).await?;
        let (socket, wire) = (TokioIo::new(socket.map_err(anyhow::Error::from_boxed)?), Arc::<Wire>::default());
        let (sender, driver) = http1::handshake(TokioIo::new(Watched { socket, wire: wire.clone() })).await?;
        tokio::spawn(driver);
        Ok(Connection { sender, wire, idle_limit: IDLE_TIMEOUT })
    }
}

impl Origin {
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
