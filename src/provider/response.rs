//! A provider's reply: which of its headers the caller gets, and reading its body.

use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};
use http_body::Body as _;
use http_body_util::BodyExt;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::transport::Body;
use super::upstream::Loss;

static PASSED_DOWN: [HeaderName; 5] = [
    CONTENT_TYPE,
    HeaderName::from_static("x-request-id"),
    HeaderName::from_static("request-id"),
    HeaderName::from_static("openai-processing-ms"),
    HeaderName::from_static("openai-version"),
];

/// A reply whose body is still to be read.
pub struct Response {
    inner: http::Response<Body>,
    silence: Duration,
    cutting: CancellationToken,
}

/// Waits on a provider for as long as it may be silent, or until the gateway cuts its calls.
pub(super) async fn wait<T>(
    awaited: impl Future<Output = T>,
    silence: Duration,
    cutting: &CancellationToken,
) -> Result<T, Loss> {
    tokio::select! {
        biased;
        output = timeout(silence, awaited) => output.or(Err(Loss::TimedOut)),
        () = cutting.cancelled() => Err(Loss::Shutdown),
    }
}

impl Response {
    pub(super) fn new(inner: http::Response<Body>, silence: Duration, cutting: CancellationToken) -> Self {
        Self { inner, silence, cutting }
    }

    pub fn status(&self) -> http::StatusCode {
        self.inner.status()
    }

    pub fn headers(&self) -> &HeaderMap {
        self.inner.headers()
    }

    pub fn headers_for_caller(&self) -> HeaderMap {
        let mut headers = HeaderMap::with_capacity(16);
        copy(&PASSED_DOWN, self.headers(), &mut headers);
        headers
    }

    /// A stream waits once for each event, and would contend with every other for the lock of a shared token.
    pub fn expect_many_waits(&mut self) {
        self.cutting = self.cutting.child_token();
    }

    /// `None` at the end. Dropping the future loses nothing.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Loss> {
        while !self.inner.is_end_stream() {
            let frame = wait(self.inner.frame(), self.silence, &self.cutting).await?;
            let Some(frame) = frame else { break };
            if let Ok(chunk) = frame.or(Err(Loss::Disconnected))?.into_data() {
                return Ok(Some(chunk));
            }
        }
        Ok(None)
    }

    /// Whether the body's end has arrived, without waiting for it.
    pub fn is_read(&mut self) -> bool {
        matches!(self.inner.frame().now_or_never(), Some(None | Some(Err(_))))
    }

    pub async fn whole_body(&mut self, max_bytes: usize) -> Result<Bytes, Loss> {
        let Some(first) = self.chunk().await? else { return Ok(Bytes::new()) };
        let Some(second) = self.chunk().await? else { return Ok(first) };
        let mut body = [first, second].concat();
        while let Some(chunk) = self.chunk().await? {
            if body.len() + chunk.len() > max_bytes {
                return Err(Loss::Unreadable);
            }
            body.extend_from_slice(&chunk);
        }
        Ok(body.into())
    }
}

pub(super) fn copy(names: &[HeaderName], from: &HeaderMap, to: &mut HeaderMap) {
    for (name, value) in from.iter().filter(|(name, _)| names.contains(name)) {
        to.append(name, value.clone());
    }
}
