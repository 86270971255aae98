//! One attempt at a call, and what its reply means.

use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, StatusCode};
use tokio::time::Instant;

use super::client::{Client, SendError};
use super::refusal::{Meaning, Refused, read_error, unbilled};
use super::response::Response;
use super::upstream::{Loss, Unavailable, Upstream};
use crate::dialect::{FailureKind, ProviderFailure, ReplySummary, StreamWatcher};
use crate::types::Name;

/// Room for 2,048 embeddings of 3,072 numbers, written out in decimal.
pub const MAX_REPLY_BYTES: usize = 192 << 20;
pub(super) const MAX_ERROR_BYTES: usize = 1 << 20;
/// A rate limit can arrive inside a 200 stream, just after its opening events, and can be retried only while nothing
/// has been relayed. So those events wait for the first output, but no longer than this.
const MAX_PREAMBLE_WAIT: Duration = Duration::from_secs(3);
const MAX_PREAMBLE_BYTES: usize = 1 << 20;

/// What came of sending a call.
pub enum Reply {
    Plain {
        status: StatusCode,
        headers: HeaderMap,
        body: Bytes,
        summary: Box<ReplySummary>,
    },
    Stream {
        headers: HeaderMap,
        stream: Box<Stream>,
    },
    /// The provider found fault with the request. Our key is blanked from the body.
    Rejected {
        status: StatusCode,
        headers: HeaderMap,
        body: Bytes,
        code: Option<Name>,
    },
    /// It is certain that nothing was billed.
    Unavailable {
        why: Unavailable,
        retry_after: Option<Duration>,
    },
    /// The provider may have billed it.
    Lost(Loss),
    /// The caller left while no attempt was under way.
    Withdrawn,
}

impl Reply {
    /// Whether it is a rejection that speaks of the model or the deployment, and so would be the same for any caller.
    pub(super) fn is_about_the_model(&self) -> bool {
        let Self::Rejected { status, body, .. } = self else { return false };
        let failure = ProviderFailure::read(status.as_u16(), body);
        failure.mentions("model") || failure.mentions("deployment")
    }

    /// Whether the provider failed before any output, in a way that may have been billed.
    pub(super) fn is_early_failure(&self) -> bool {
        let is_its_fault = |failure: &ProviderFailure| failure.kind == FailureKind::Other;
        match self {
            Self::Lost(loss) => *loss != Loss::Shutdown,
            Self::Plain { summary, .. } => {
                summary.failure.as_ref().is_some_and(is_its_fault)
                    && summary.usage.is_none()
                    && summary.output.is_empty()
            }
            Self::Stream { stream, .. } if stream.is_over() && !stream.has_output() => {
                let ReplySummary { usage, failure, complete, .. } = stream.summary();
                usage.is_none()
                    && failure.as_ref().map_or(!complete, is_its_fault)
                    && stream.loss != Some(Loss::Shutdown)
            }
            _ => false,
        }
    }
}

pub(super) enum Attempt {
    Ended(Reply),
    /// Nothing was billed, so another attempt may follow.
    Refused(Refused),
    /// A reused connection closed with no byte of reply.
    Stale,
}

/// A streamed reply, watched as it passes.
pub struct Stream {
    response: Response,
    watcher: StreamWatcher,
    /// Read, but not yet given out.
    ready: Bytes,
    loss: Option<Loss>,
    has_ended: bool,
    sent_at: Instant,
}

impl Stream {
    /// The next whole events to relay, or `None` once only the stream's end is left. Dropping the future loses nothing.
    pub async fn next(&mut self) -> Option<Bytes> {
        while self.ready.is_empty() && !self.is_over() {
            let chunk = self.response.chunk().await;
            match chunk
                .and_then(|chunk| chunk.map(|bytes| self.watcher.push(bytes)).transpose().or(Err(Loss::Unreadable)))
            {
                Ok(Some(events)) => self.ready = events,
                Ok(None) => self.has_ended = true,
                Err(loss) => self.loss = Some(loss),
            }
            if self.has_ended || self.loss.is_some() {
                self.watcher.note_end();
            }
        }
        Some(std::mem::take(&mut self.ready)).filter(|events| !events.is_empty())
    }

    /// Whether nothing more will come from the provider.
    pub fn is_over(&self) -> bool {
        self.has_ended || self.loss.is_some() || self.watcher.is_over()
    }

    pub fn stored_id(&self) -> Option<&Name> {
        self.watcher.stored_id()
    }

    pub fn events_read(&self) -> u64 {
        self.watcher.events_read()
    }

    pub fn has_output(&self) -> bool {
        self.watcher.has_output()
    }

    /// Reads on, and relays nothing, until the provider has reported the input, if it is about to.
    pub async fn await_opening_usage(&mut self) {
        while self.watcher.awaits_opening_usage() && self.next().await.is_some() {}
    }

    pub fn summary(&self) -> ReplySummary {
        self.watcher.summary()
    }

    pub fn sent_at(&self) -> Instant {
        self.sent_at
    }

    /// The stream's last bytes, what was seen in it, and how the connection failed if it did.
    pub fn finish(self) -> (Bytes, ReplySummary, Option<Loss>) {
        let Self { mut response, watcher, loss, has_ended, .. } = self;
        if watcher.is_over() && !has_ended && !response.is_read() {
            // The connection goes back to the pool only once its body has been read to the end.
            tokio::spawn(tokio::time::timeout(
                MAX_PREAMBLE_WAIT,
                async move { response.whole_body(MAX_ERROR_BYTES).await },
            ));
        }
        let (last, summary) = watcher.finish();
        (last, summary, loss)
    }
}

/// `on_headers` sees those of any reply, as soon as they arrive.
pub(super) async fn make(
    client: &Client,
    upstream: &Upstream<'_>,
    key: usize,
    may_reuse: bool,
    on_headers: impl FnOnce(&HeaderMap),
) -> Attempt {
    match client.send(upstream, key, may_reuse).await {
        Ok(response) => {
            on_headers(response.headers());
            match response.status().is_success() {
                true => read_success(response, upstream).await,
                false => Box::pin(read_failure(client, response, upstream)).await,
            }
        }
        Err(SendError::NotSent) => Attempt::Refused(Refused::new(Unavailable::Unreachable)),
        Err(SendError::NoCredentials(_)) => Attempt::Refused(Refused::new(Unavailable::NoCredentials)),
        Err(SendError::Stale) => Attempt::Stale,
        Err(SendError::Lost(loss)) => Attempt::Ended(Reply::Lost(loss)),
    }
}

async fn read_success(mut response: Response, upstream: &Upstream<'_>) -> Attempt {
    let status = response.status();
    let headers = response.headers_for_caller();
    let is_type = |wanted: &[u8]| {
        let start = headers.get(CONTENT_TYPE).and_then(|kind| kind.as_bytes().get(..wanted.len()));
        start.is_some_and(|start| start.eq_ignore_ascii_case(wanted))
    };
    if is_type(b"text/event-stream") || (upstream.is_stream && !is_type(b"application/json")) {
        return read_preamble(response, headers, upstream).await;
    }
    let body = response.whole_body(MAX_REPLY_BYTES).await;
    match body.and_then(|body| upstream.outgoing.reader.read_plain(body).or(Err(Loss::Unreadable))) {
        Err(loss) => Attempt::Ended(Reply::Lost(loss)),
        Ok((body, summary)) => refusal_within(&summary, response.headers())
            .unwrap_or_else(|| Attempt::Ended(Reply::Plain { status, headers, body, summary: Box::new(summary) })),
    }
}

async fn read_preamble(mut response: Response, headers: HeaderMap, upstream: &Upstream<'_>) -> Attempt {
    let watcher = upstream.outgoing.reader.watch_stream();
    let sent_at = upstream.delivery.began_at().unwrap_or_else(Instant::now);
    response.expect_many_waits();
    let mut stream = Box::new(Stream { response, watcher, ready: Bytes::new(), loss: None, has_ended: false, sent_at });
    let (mut parts, mut length) = (Vec::new(), 0);
    let first_output = async {
        while !stream.has_output() && length < MAX_PREAMBLE_BYTES {
            let Some(events) = stream.next().await else { break };
            length += events.len();
            parts.push(events);
        }
    };
    upstream.hangup.run_until_cancelled(tokio::time::timeout(MAX_PREAMBLE_WAIT, first_output)).await;
    if !stream.has_output()
        && let Some(failure) = stream.watcher.failure()
        && let Some(why) = unbilled(failure)
    {
        return Attempt::Refused(Refused::read(why, stream.response.headers(), failure));
    }
    if stream.is_over() && !stream.watcher.has_event() && stream.watcher.failure().is_none() {
        return Attempt::Ended(Reply::Lost(stream.loss.unwrap_or(Loss::Unreadable)));
    }
    stream.ready = if parts.len() == 1 { parts.remove(0) } else { parts.concat().into() };
    Attempt::Ended(Reply::Stream { headers, stream })
}

fn refusal_within(summary: &ReplySummary, headers: &HeaderMap) -> Option<Attempt> {
    let failure = summary.failure.as_ref().filter(|_| summary.usage.is_none())?;
    Some(Attempt::Refused(Refused::read(unbilled(failure)?, headers, failure)))
}

async fn read_failure(client: &Client, mut response: Response, upstream: &Upstream<'_>) -> Attempt {
    let (status, provider) = (response.status(), upstream.provider);
    // Cloudflare, which fronts several providers, says 524 when it gives up on one that is still at work.
    if matches!(status.as_u16(), 408 | 504 | 524) && upstream.delivery.stop().is_some() {
        return Attempt::Ended(Reply::Lost(Loss::TimedOut));
    }
    // The status alone shows that no answer was written, so a body that can't be read changes nothing.
    let body = response.whole_body(MAX_ERROR_BYTES).await.unwrap_or_default();
    let failure = ProviderFailure::read(status.as_u16(), &body);
    match read_error(provider, provider.quirks(upstream.model).kind, status, response.headers(), &failure) {
        Meaning::Refused(refused) => Attempt::Refused(refused),
        Meaning::Rejected(status) => {
            let (headers, body) = (response.headers_for_caller(), client.blank_secrets(body, provider));
            let body = upstream.outgoing.reader.reword_error(status.as_u16(), body);
            Attempt::Ended(Reply::Rejected { status, headers, body, code: failure.code })
        }
    }
}
