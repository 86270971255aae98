//! The gateway's listener and the admin listener, which can answer 503 before there is a gateway to hand calls to.

use std::future::{pending, ready};
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Request, Response, StatusCode};
use http_body_util::{BodyExt, Either, Full};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::runtime::Handle;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::config::Config;
use crate::dialect::ErrorBody;
use crate::facts::Route;
use crate::gateway::{self, Gateway, Peer, Server, Tls};

const MAX_WAIT_FOR_BODY: Duration = Duration::from_secs(1);

pub(super) struct Listeners {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    /// Cancelling it stops the gateway's listener, but not the admin listener.
    pub stop_accepting: CancellationToken,
    /// Ends after `stop_accepting`, once the requests under way are answered.
    pub gateway_task: AbortOnDropHandle<()>,
    pub admin_task: AbortOnDropHandle<()>,
    start_accepting: CancellationToken,
    handlers: Arc<OnceLock<Handlers>>,
}

struct Handlers {
    gateway: Arc<Gateway>,
    admin: TowerToHyperService<axum::Router>,
}

impl Listeners {
    /// Binds both ports. Connections wait in the backlog until `answer_unavailable` or `serve`. `calls` is the runtime
    /// that serves calls.
    pub fn bind(config: &Config, tls: &Tls, admin_tls: &Tls, calls: &Handle) -> anyhow::Result<Self> {
        let server = {
            let _on_call_threads = calls.enter();
            Server::bind(config.listen, tls.clone())?
        };
        let admin_server = Server::bind(config.admin_listen, admin_tls.clone())?;
        let (start, stop, handlers) = (CancellationToken::new(), CancellationToken::new(), Arc::default());
        let (address, admin_address) = (server.address, admin_server.address);
        let gateway_task = calls.spawn(run_gateway(server, Arc::clone(&handlers), start.clone(), stop.clone()));
        let admin_task = tokio::spawn(run_admin(admin_server, Arc::clone(&handlers), start.clone()));
        Ok(Self {
            address,
            admin_address,
            stop_accepting: stop,
            gateway_task: AbortOnDropHandle::new(gateway_task),
            admin_task: AbortOnDropHandle::new(admin_task),
            start_accepting: start,
            handlers,
        })
    }

    /// Answers everything but `/healthz` with 503, until `serve`.
    pub fn answer_unavailable(&self) {
        self.start_accepting.cancel();
    }

    /// Starts handing requests to the gateway and the admin API, including those on connections that are already open.
    pub fn serve(&self, gateway: Arc<Gateway>, admin: axum::Router) {
        self.handlers.get_or_init(|| Handlers { gateway, admin: TowerToHyperService::new(admin) });
        self.start_accepting.cancel();
    }
}

async fn run_gateway(
    server: Server,
    handlers: Arc<OnceLock<Handlers>>,
    start: CancellationToken,
    stop: CancellationToken,
) {
    let handle = move |request: Request<Incoming>, address: &_| match handlers.get() {
        Some(handlers) => gateway::handle(&handlers.gateway, request, address).left_future(),
        None => unavailable_once_read(request).map(|response| response.map(Either::Left)).boxed().right_future(),
    };
    start.cancelled().await;
    server.run(handle, stop.cancelled_owned()).await;
}

async fn run_admin(server: Server, handlers: Arc<OnceLock<Handlers>>, start: CancellationToken) {
    let handle = move |request: Request<Incoming>, peer: &Peer| match (handlers.get(), request.uri().path()) {
        (Some(handlers), _) => {
            peer.keep_place();
            handlers.admin.call(request).map(|answer| answer.unwrap_or_else(|never| match never {})).left_future()
        }
        (None, path) => {
            let response = match path {
                "/healthz" => json(StatusCode::OK, Bytes::from_static(br#"{"status":"ok"}"#)),
                _ => unavailable(Route::Chat),
            };
            ready(response.map(axum::body::Body::new)).right_future()
        }
    };
    start.cancelled().await;
    server.run(handle, pending()).await;
}

/// Reads the body, then answers 503. Closing a connection with its body unread would reset it, and the client might
/// never see the answer.
async fn unavailable_once_read(request: Request<Incoming>) -> Response<Full<Bytes>> {
    let (head, mut body) = request.into_parts();
    let _ = timeout(MAX_WAIT_FOR_BODY, async { while let Some(Ok(_)) = body.frame().await {} }).await;
    unavailable(gateway::error_shape_of(head))
}

/// A 503, in the error format of the route `shape`.
fn unavailable(shape: Route) -> Response<Full<Bytes>> {
    let (status, message) = (StatusCode::SERVICE_UNAVAILABLE, "Usage can't be recorded just now. Try again shortly.");
    let (code, message) = ("store_unavailable".into(), message.to_owned());
    let body = ErrorBody { status: status.as_u16(), code, message, ..ErrorBody::default() };
    let mut response = json(status, body.to_json(shape));
    response.headers_mut().insert(RETRY_AFTER, HeaderValue::from_static("1"));
    response
}

fn json(status: StatusCode, body: Bytes) -> Response<Full<Bytes>> {
    let mut response = Response::new(Full::new(body));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static("application/json"));
    response
}
