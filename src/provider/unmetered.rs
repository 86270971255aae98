//! Requests that cost nothing: counting tokens, and looking after stored responses.
//! Each is tried once, and again only if its connection was stale.

use bytes::Bytes;
use http::{HeaderMap, Method, StatusCode};

use super::attempt::{MAX_ERROR_BYTES, MAX_REPLY_BYTES};
use super::client::{Client, SendError};
use super::forwarded::add_query;
use super::refusal::{Meaning, read_error};
use super::response::Response;
use super::transport::Delivery;
use super::upstream::{Endpoint, Unavailable};
use crate::config::Api;
use crate::dialect::ProviderFailure;

pub struct UnmeteredRequest<'a> {
    pub endpoint: Endpoint<'a>,
    pub method: Method,
    /// Under the provider's base URL.
    pub path: &'a str,
    pub query: &'a str,
    pub body: Bytes,
    /// The caller's headers. Only a known few are passed on.
    pub headers: &'a HeaderMap,
}

/// A reply that is fit to pass on: a success, or the provider's complaint about the request.
pub struct UnmeteredReply {
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: UnmeteredBody,
}

pub enum UnmeteredBody {
    Whole(Bytes),
    Events(Box<Response>),
}

pub(super) async fn send(client: &Client, request: UnmeteredRequest<'_>) -> Result<UnmeteredReply, Unavailable> {
    let UnmeteredRequest { endpoint, method, path, query, body, headers } = request;
    let mut url = url::Url::parse(&endpoint.url(path, None, false)).or(Err(Unavailable::Unreachable))?;
    add_query(&mut url, query);
    let send = async |may_reuse| {
        let request = http::Request::builder().method(&method).uri(url.as_str()).body(body.clone());
        let request = request.or(Err(SendError::NotSent))?;
        client.execute(request, endpoint, Api::of(path), headers, may_reuse, &Delivery::default()).await
    };
    let sent = match send(true).await {
        Err(SendError::Stale) => send(false).await,
        sent => sent,
    };
    let mut response = sent.map_err(|error| match error {
        SendError::NoCredentials(_) => Unavailable::NoCredentials,
        _ => Unavailable::Unreachable,
    })?;
    let (status, headers) = (response.status(), response.headers_for_caller());
    let is_events = headers.get("content-type").is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
    if status.is_success() && is_events {
        return Ok(UnmeteredReply { status, headers, body: UnmeteredBody::Events(Box::new(response)) });
    }
    let body = response.whole_body(if status.is_success() { MAX_REPLY_BYTES } else { MAX_ERROR_BYTES }).await;
    if status.is_success() {
        return Ok(UnmeteredReply {
            status,
            headers,
            body: UnmeteredBody::Whole(body.or(Err(Unavailable::Unreachable))?),
        });
    }
    let (provider, body) = (endpoint.provider, body.unwrap_or_default());
    let failure = ProviderFailure::read(status.as_u16(), &body);
    let status = match read_error(provider, provider.kind, status, response.headers(), &failure) {
        Meaning::Rejected(status) => status,
        // The response is in no state to be cancelled.
        Meaning::Refused(_) if status == StatusCode::CONFLICT => status,
        Meaning::Refused(refused) => return Err(refused.why),
    };
    Ok(UnmeteredReply { status, headers, body: UnmeteredBody::Whole(client.blank_secrets(body, provider)) })
}
