//! Handing each request to the code for its route.

use std::sync::Arc;

use bytes::Bytes;
use http::header::UPGRADE;
use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, Uri};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::body::Unread;
use super::context::{Arrival, authenticate};
use super::cors::Cors;
use super::failure::Failure;
use super::reply::{self, Answer, Response};
use super::room::Peer;
use super::routes::{Endpoint, FreeEndpoint, Resolved, resolve};
use super::state::Gateway;
use super::{allowance, batch_api, call, counting, credits, listings, minting, unmetered};
use crate::meter::Proof;

/// Answers one request from `peer`. If the future is dropped, the call learns that its caller has
/// left, and still runs to its settlement.
pub fn handle(
    gateway: &Arc<Gateway>,
    request: Request<Incoming>,
    peer: &Peer,
) -> impl Future<Output = Response> + use<> {
    let (mut head, body) = request.into_parts();
    let Resolved { endpoint, path_fields, error_shape } = resolve(&mut head);
    let (clock, hangup) = (gateway.clock.clone(), CancellationToken::new());
    let (cors, body) = (Cors::of(&head, &gateway.settings), Unread::new(body, &mut head.headers));
    let is_preflight = cors.as_ref().is_some_and(|cors| cors.is_preflight);
    let (headers, peer) = (head.headers, peer.clone());
    let arrival = Arrival { gateway: gateway.clone(), headers, path_fields, peer, hangup: hangup.clone(), error_shape };
    let response = async move {
        let answer = match endpoint {
            _ if is_preflight => {
                reply::whole(StatusCode::NO_CONTENT, HeaderMap::new(), Bytes::new(), arrival.gateway.clock.new_id())
                    .into()
            }
            Endpoint::Call(route) => call::serve(arrival, route, body).await,
            // The rarer routes are boxed, so that their state doesn't weigh on every call.
            Endpoint::Free(endpoint) => Box::pin(serve_free(arrival, endpoint, head.method, head.uri, body)).await,
        };
        answer.after_delay().await
    };
    let response = gateway.tasks.run_to_end(response, Some(hangup));
    async move {
        let mut response = response.await.unwrap_or_else(|| Failure::panicked().respond(error_shape, clock.new_id()));
        if let Some(cors) = cors {
            cors.add_to(response.headers_mut());
        }
        response
    }
}

async fn serve_free(arrival: Arrival, endpoint: FreeEndpoint, method: Method, uri: Uri, body: Unread) -> Answer {
    // Before the key is checked, since a browser can't give a WebSocket one in a header.
    if asks_for_websocket(&arrival.headers) {
        return refuse_websocket(&arrival).into();
    }
    let context = match authenticate(arrival).await {
        Ok(context) => context,
        Err(answer) => return *answer,
    };
    match endpoint {
        FreeEndpoint::Count(route) => counting::serve(context, route, body).await,
        FreeEndpoint::Stored { id, action } => unmetered::serve_stored(context, &id, action, method, uri).await,
        FreeEndpoint::Models(name) => listings::models(context, name, uri).await,
        FreeEndpoint::Allowance => allowance::serve(context, uri).await,
        FreeEndpoint::Mint => minting::serve(context, body).await,
        FreeEndpoint::Credit { .. } if matches!(context.credential.proof, Proof::Minted { .. }) => {
            context.fail_without_row(&Failure::forbidden("A minted token may not spend or check credits."))
        }
        FreeEndpoint::Credit { name, action } => credits::serve(context, name, action, body).await,
        FreeEndpoint::Batch(route) => batch_api::serve(context, route, uri, body).await,
        FreeEndpoint::Unknown(failure) => context.fail_without_row(&failure),
    }
}

/// Any other upgrade, such as `h2c`, is ignored, and its request is served as it came.
fn asks_for_websocket(headers: &HeaderMap) -> bool {
    let lines = headers.get_all(UPGRADE).iter().filter_map(|line| line.to_str().ok());
    lines.flat_map(|line| line.split(',')).any(|protocol| protocol.trim().eq_ignore_ascii_case("websocket"))
}

/// On a 426 Codex turns to HTTP at once. On a 404 it tries seven times first.
fn refuse_websocket(arrival: &Arrival) -> Response {
    let message =
        "This gateway doesn't serve WebSockets. Send the call as an HTTP POST, with `\"stream\": true` for events.";
    let failure = Failure::new(426, "websocket_not_supported", message);
    let mut response = failure.respond(arrival.error_shape, arrival.gateway.clock.new_id());
    response.headers_mut().insert(UPGRADE, HeaderValue::from_static("HTTP/1.1"));
    response
}
