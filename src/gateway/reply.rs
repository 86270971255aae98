//! The gateway's replies.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::BoxStream;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body::Frame;
use http_body_util::{Either, Full, StreamBody};
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::headers;
use crate::types::RowId;

pub(super) const PLAIN_TEXT: &str = "text/plain; charset=utf-8";

pub(super) type Frames = BoxStream<'static, Result<Frame<Bytes>, Infallible>>;
pub type Response = http::Response<Either<Full<Bytes>, StreamBody<Frames>>>;

/// A response, and when to send it.
pub(super) struct Answer {
    pub response: Response,
    /// A refusal in a flood is held back this long, unless its caller leaves. By then the request's memory is free.
    pub delay: Option<(Duration, CancellationToken)>,
}

impl From<Response> for Answer {
    fn from(response: Response) -> Self {
        Self { response, delay: None }
    }
}

impl Answer {
    pub async fn after_delay(self) -> Response {
        if let Some((delay, hangup)) = &self.delay {
            Box::pin(hangup.run_until_cancelled(tokio::time::sleep(*delay))).await;
        }
        self.response
    }
}

pub(super) fn whole(status: StatusCode, headers: HeaderMap, body: Bytes, id: RowId) -> Response {
    with_head(Response::new(Either::Left(Full::new(body))), status, headers, id)
}

pub(super) fn streamed(headers: HeaderMap, frames: Frames, id: RowId) -> Response {
    with_head(Response::new(Either::Right(StreamBody::new(frames))), StatusCode::OK, headers, id)
}

pub(super) fn json(status: StatusCode, body: Bytes, id: RowId) -> Response {
    typed(status, "application/json", body, id)
}

pub(super) fn text(status: StatusCode, body: Bytes, id: RowId) -> Response {
    typed(status, PLAIN_TEXT, body, id)
}

fn typed(status: StatusCode, content_type: &'static str, body: Bytes, id: RowId) -> Response {
    let headers = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static(content_type))]);
    whole(status, headers, body, id)
}

pub(super) fn ok(value: &impl Serialize, id: RowId) -> Response {
    json(StatusCode::OK, serde_json::to_vec(value).expect("our own types always serialize").into(), id)
}

fn with_head(mut response: Response, status: StatusCode, mut headers: HeaderMap, id: RowId) -> Response {
    headers::add_request_id(&mut headers, id);
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    response
}
