//! Sending one request. Neither client follows redirects, or repeats a request that a server may have processed.
//!
//! Calls through a proxy speak HTTP/1 only. On HTTP/2, reqwest puts all calls on one connection: those past the
//! provider's limit on streams would queue, and three stalled readers would fill the window that all of them share.

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http_body_util::{Either, Full};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::http2::{StreamBody, Unanswered, Upload};
use super::pool::{CONNECT_TIMEOUT, Channel, Connection, IDLE_TIMEOUT, Origin, Pool, PooledBody};
use super::wire::Wire;
use crate::crypto::use_ring_for_tls;

/// How often a stream is opened before its refusals count as a failed attempt. The last is on a new connection.
const MAX_REFUSED_STREAMS: u32 = 3;

pub(super) type Body = Either<PooledBody, Either<StreamBody, reqwest::Body>>;

/// Our own pool costs less CPU a call. reqwest has every kind of proxy, and takes the calls that need one.
#[derive(Debug)]
pub(super) struct Transport {
    direct: Pool,
    proxies: Matcher,
    /// One that reuses connections, and one that doesn't.
    proxied: [OnceCell<reqwest::Client>; 2],
}

pub(super) enum Failed {
    /// The request was never wholly sent.
    ToSend(anyhow::Error),
    /// A reused connection closed with no byte of reply. The server may have been closing it as idle.
    Stale,
    AfterSending,
}

/// The request that is on its way, for whoever may give up on it.
#[derive(Debug, Default)]
pub struct Delivery(Mutex<Option<(Instant, Carrier)>>);

/// What can tell whether a request was wholly sent.
#[derive(Debug)]
enum Carrier {
    Http1(Arc<Wire>),
    Http2(Arc<Upload>),
    /// The socket can't be watched, so a request counts as sent from the start.
    Proxy,
}

impl Delivery {
    /// When the request was sent. `None` if it wasn't wholly sent, and then it never will be.
    pub fn stop(&self) -> Option<Instant> {
        let delivery = self.0.lock();
        let (began_at, carrier) = delivery.as_ref()?;
        let is_sent = match carrier {
            Carrier::Http1(wire) => wire.stop_writing(),
            Carrier::Http2(upload) => upload.stop_writing(),
            Carrier::Proxy => true,
        };
        is_sent.then_some(*began_at)
    }

    /// For a request whose connection closed unanswered. Through a proxy there is no telling that it was a reused one.
    pub(super) fn may_have_arrived(&self, stale_within: Duration) -> bool {
        let is_proxied = matches!(*self.0.lock(), Some((_, Carrier::Proxy)));
        is_proxied || self.stop().is_some_and(|at| at.elapsed() > stale_within)
    }

    pub(super) fn began_at(&self) -> Option<Instant> {
        self.0.lock().as_ref().map(|(at, _)| *at)
    }

    fn begin(&self, carrier: Carrier) {
        *self.0.lock() = Some((Instant::now(), carrier));
    }

    /// What it means that the request met this error, on a connection that wasn't stale.
    fn failure(&self, error: impl Into<anyhow::Error>) -> Failed {
        if self.stop().is_none() { Failed::ToSend(error.into()) } else { Failed::AfterSending }
    }

    pub(super) fn clear(&self) {
        *self.0.lock() = None;
    }
}

impl Transport {
    pub fn new() -> anyhow::Result<Self> {
        use_ring_for_tls();
        Ok(Self { direct: Pool::new()?, proxies: Matcher::from_system(), proxied: <_>::default() })
    }

    pub async fn send(
        &self,
        mut request: http::Request<Bytes>,
        allows_http2: bool,
        may_reuse: bool,
        delivery: &Delivery,
    ) -> Result<http::Response<Body>, Failed> {
        if self.proxies.intercept(request.uri()).is_some() {
            delivery.begin(Carrier::Proxy);
            return Box::pin(self.send_by_proxy(request, may_reuse)).await.map_err(|error| match error.without_url() {
                error if error.is_connect() || error.is_builder() => Failed::ToSend(error.into()),
                _ if may_reuse => Failed::Stale,
                _ => Failed::AfterSending,
            });
        }
        let origin = self.direct.origin(request.uri(), allows_http2).map_err(Failed::ToSend)?;
        let idle = if may_reuse { origin.take_idle().await } else { None };
        let is_reused = idle.is_some();
        let mut connection = match idle {
            Some(connection) => connection,
            None => match Box::pin(self.share_or_connect(&origin, &request, may_reuse, delivery)).await? {
                ControlFlow::Break(response) => return Ok(response),
                ControlFlow::Continue(connection) => connection,
            },
        };
        request.headers_mut().insert(HOST, origin.host.clone());
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
        connection.wire.begin_request();
        delivery.begin(Carrier::Http1(connection.wire.clone()));
        match connection.sender.send_request(request.map(Full::new)).await {
            Ok(response) => Ok(PooledBody::wrap(response, origin, connection).map(Either::Left)),
            Err(_) if is_reused && !connection.wire.has_reply() => Err(Failed::Stale),
            Err(error) => Err(delivery.failure(error)),
        }
    }

    /// Sends the request on HTTP/2 if the origin speaks that, and otherwise gives a new connection to send it on.
    async fn share_or_connect(
        &self,
        origin: &Origin,
        request: &http::Request<Bytes>,
        may_reuse: bool,
        delivery: &Delivery,
    ) -> Result<ControlFlow<http::Response<Body>, Connection>, Failed> {
        let mut refusals = 0;
        loop {
            let asked_at = Instant::now();
            let opened_since = (!may_reuse || refusals + 1 == MAX_REFUSED_STREAMS).then_some(asked_at);
            let slot = match self.direct.channel(origin, opened_since).await.map_err(Failed::ToSend)? {
                Channel::Http1(connection) => return Ok(ControlFlow::Continue(connection)),
                Channel::Http2(slot) => slot,
            };
            let is_reused = slot.connection.opened_at < asked_at;
            delivery.begin(Carrier::Http2(slot.upload.clone()));
            match slot.send(request.clone()).await {
                Ok(response) => return Ok(ControlFlow::Break(response.map(|it| Either::Right(Either::Left(it))))),
                Err(Unanswered::Refused(error)) => {
                    delivery.clear();
                    refusals += 1;
                    if refusals == MAX_REFUSED_STREAMS {
                        return Err(Failed::ToSend(error.into()));
                    }
                }
                Err(Unanswered::Closed(_)) if is_reused => return Err(Failed::Stale),
                Err(Unanswered::Closed(error) | Unanswered::Failed(error)) => return Err(delivery.failure(error)),
            }
        }
    }

    async fn send_by_proxy(
        &self,
        request: http::Request<Bytes>,
        may_reuse: bool,
    ) -> reqwest::Result<http::Response<Body>> {
        let build = async || {
            let builder = reqwest::Client::builder().http1_only().redirect(reqwest::redirect::Policy::none());
            builder
                .retry(reqwest::retry::never())
                .connect_timeout(CONNECT_TIMEOUT)
                .pool_idle_timeout(IDLE_TIMEOUT)
                .pool_max_idle_per_host(if may_reuse { usize::MAX } else { 0 })
                .build()
        };
        let client = self.proxied[usize::from(may_reuse)].get_or_try_init(build).await?;
        Ok(http::Response::from(client.execute(request.try_into()?).await?).map(|it| Either::Right(Either::Right(it))))
    }
}
