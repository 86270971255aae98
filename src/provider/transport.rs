//! Sending one request. Neither client follows redirects or repeats a request that it has begun to send.
//!
//! Both speak HTTP/1 only. On HTTP/2, hyper puts all calls on one connection: those past the provider's limit on
//! streams would queue, and three stalled readers would fill the window that all of them share.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http_body_util::{Either, Full};
use hyper_util::client::proxy::matcher::Matcher;
use parking_lot::Mutex;
use tokio::sync::OnceCell;
use tokio::time::Instant;

use super::pool::{CONNECT_TIMEOUT, IDLE_TIMEOUT, Pool, PooledBody};
use super::wire::Wire;
use crate::crypto::use_ring_for_tls;

pub(super) type Body = Either<PooledBody, reqwest::Body>;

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
pub struct Delivery(Mutex<Option<(Instant, Option<Arc<Wire>>)>>);

impl Delivery {
    /// When the request was sent. `None` if it wasn't wholly sent, and then it never will be.
    pub fn stop(&self) -> Option<Instant> {
        let delivery = self.0.lock();
        delivery.as_ref().filter(|(_, wire)| wire.as_ref().is_none_or(|wire| wire.stop_writing())).map(|(at, _)| *at)
    }

    /// For a request whose connection closed unanswered. Through a proxy there is no telling that it was a reused one.
    pub(super) fn may_have_arrived(&self, stale_within: Duration) -> bool {
        let is_proxied = self.0.lock().as_ref().is_some_and(|(_, wire)| wire.is_none());
        is_proxied || self.stop().is_some_and(|at| at.elapsed() > stale_within)
    }

    pub(super) fn began_at(&self) -> Option<Instant> {
        self.0.lock().as_ref().map(|(at, _)| *at)
    }

    /// Through a proxy the socket can't be watched, so a request counts as sent from the start.
    fn begin(&self, wire: Option<Arc<Wire>>) {
        wire.iter().for_each(|wire| wire.begin_request());
        *self.0.lock() = Some((Instant::now(), wire));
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
        may_reuse: bool,
        delivery: &Delivery,
    ) -> Result<http::Response<Body>, Failed> {
        if self.proxies.intercept(request.uri()).is_some() {
            delivery.begin(None);
            return Box::pin(self.send_by_proxy(request, may_reuse)).await.map_err(|error| match error.without_url() {
                error if error.is_connect() || error.is_builder() => Failed::ToSend(error.into()),
                _ if may_reuse => Failed::Stale,
                _ => Failed::AfterSending,
            });
        }
        let origin = self.direct.origin(request.uri()).map_err(Failed::ToSend)?;
        request.headers_mut().insert(HOST, origin.host.clone());
        *request.uri_mut() = request.uri().path_and_query().cloned().map(Into::into).unwrap_or_default();
        let idle = if may_reuse { origin.take_idle().await } else { None };
        let is_reused = idle.is_some();
        let mut connection = match idle {
            Some(connection) => connection,
            None => Box::pin(self.direct.connect(&origin)).await.map_err(Failed::ToSend)?,
        };
        delivery.begin(Some(connection.wire.clone()));
        match connection.sender.send_request(request.map(Full::new)).await {
            Ok(response) => Ok(PooledBody::wrap(response, origin, connection).map(Either::Left)),
            Err(_) if is_reused && !connection.wire.has_reply() => Err(Failed::Stale),
            Err(error) if delivery.stop().is_none() => Err(Failed::ToSend(error.into())),
            Err(_) => Err(Failed::AfterSending),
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
        Ok(http::Response::from(client.execute(request.try_into()?).await?).map(Either::Right))
    }
}
