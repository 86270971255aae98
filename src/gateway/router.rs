//! Handing each request to the code for its route.

use std::sync::Arc;

use http::{Method, Request, Uri};
use hyper::body::Incoming;
use tokio_util::sync::CancellationToken;

use super::body::Unread;
use super::context::{Arrival, authenticate};
use super::failure::Failure;
use super::reply::{Answer, Response};
use super::routes::{Endpoint, FreeEndpoint, Resolved, resolve};
use super::state::Gateway;
use super::{allowance, call, counting, credits, listings, unmetered};
use crate::types::Name;

/// Answers one request from the client at `address`. If the future is dropped, the call learns that its caller has
/// left, and still runs to its settlement.
pub fn handle(
    gateway: &Arc<Gateway>,
    request: Request<Incoming>,
    address: &Name,
) -> impl Future<Output = Response> + use<> {
    let (mut head, body) = request.into_parts();
    let Resolved { endpoint, path_fields, error_shape } = resolve(&mut head);
    let (clock, hangup) = (gateway.clock.clone(), CancellationToken::new());
    let (headers, address, body) = (head.headers, address.clone(), Unread::new(body));
    let arrival =
        Arrival { gateway: gateway.clone(), headers, path_fields, address, hangup: hangup.clone(), error_shape };
    let response = async move {
        let answer = match endpoint {
            Endpoint::Call(route) => call::serve(arrival, route, body).await,
            // The rarer routes are boxed, so that their state doesn't weigh on every call.
            Endpoint::Free(endpoint) => Box::pin(serve_free(arrival, endpoint, head.method, head.uri, body)).await,
        };
        answer.after_delay().await
    };
    let response = gateway.tasks.run_to_end(response, Some(hangup));
    async move { response.await.unwrap_or_else(|| Failure::panicked().respond(error_shape, clock.new_id())) }
}

async fn serve_free(arrival: Arrival, endpoint: FreeEndpoint, method: Method, uri: Uri, body: Unread) -> Answer {
    let context = match authenticate(arrival).await {
        Ok(context) => context,
        Err(answer) => return *answer,
    };
    match endpoint {
        FreeEndpoint::Count(route) => counting::serve(context, route, body).await,
        FreeEndpoint::Stored { id, action } => unmetered::serve_stored(context, &id, action, method, uri).await,
        FreeEndpoint::Models(name) => listings::models(context, name, uri).await,
        FreeEndpoint::Allowance => allowance::serve(context, uri).await,
        FreeEndpoint::Credit { name, action } => credits::serve(context, name, action, body).await,
        FreeEndpoint::Unknown(failure) => context.fail_without_row(&failure),
    }
}
