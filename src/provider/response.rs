//! A provider's reply: which of its headers the caller gets, and reading and decoding its body.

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
use crate::compression::{Coding, Decoder};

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
    /// We ask for no compression, but some servers and proxies apply it all the same.
    decoder: Option<Box<Decoder>>,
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

/// The next piece of a body, as it was sent.
async fn receive(body: &mut Body, silence: Duration, cutting: &CancellationToken) -> Result<Option<Bytes>, Loss> {
    while !body.is_end_stream() {
        let Some(frame) = wait(body.frame(), silence, cutting).await? else { break };
        if let Ok(chunk) = frame.or(Err(Loss::Disconnected))?.into_data() {
            return Ok(Some(chunk));
        }
    }
    Ok(None)
}

impl Response {
    pub(super) fn new(inner: http::Response<Body>, silence: Duration, cutting: CancellationToken) -> Self {
        // Some servers put a charset or the like in `Content-Encoding`, so a body in no known coding is read as it is.
        let decoder = Coding::of_body(inner.headers()).ok().flatten().map(|coding| Box::new(Decoder::new(coding)));
        Self { inner, decoder, silence, cutting }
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

    /// The next piece of the decoded body, or `None` at the end. Dropping the future loses nothing.
    pub async fn chunk(&mut self) -> Result<Option<Bytes>, Loss> {
        let Self { inner, decoder, silence, cutting } = self;
        let Some(decoder) = decoder else { return receive(inner.body_mut(), *silence, cutting).await };
        loop {
            if decoder.needs_input() {
                match receive(inner.body_mut(), *silence, cutting).await? {
                    Some(encoded) => decoder.push(encoded),
                    None if decoder.is_complete() => return Ok(None),
                    None => return Err(Loss::Unreadable),
                }
            } else {
                // One piece can take many steps, and other calls run between them.
                tokio::task::yield_now().await;
            }
            match decoder.step().or(Err(Loss::Unreadable))? {
                [] => {}
                decoded => return Ok(Some(Bytes::copy_from_slice(decoded))),
            }
        }
    }

    /// Whether the body's end has arrived, without waiting for it. What comes after this can only be discarded.
    pub fn is_read(&mut self) -> bool {
        self.decoder = None;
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
