//! Reading a request's body, within bounds.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http::header::CONTENT_ENCODING;
use http_body::Body as _;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::time::{Instant, timeout, timeout_at};

use super::decoding::Decoding;
use super::failure::Failure;
use crate::compression::{Coding, UnknownCoding};
use crate::dialect::Request;
use crate::shares::{KeyedLocks, MAX_BYTES_IN_PLACE, Pool, Principal, Share, TextWork, Turns, pool_size_for};
use crate::types::Name;

const MAX_SILENCE: Duration = Duration::from_secs(10);
const MAX_TIME: Duration = Duration::from_secs(300);
/// The bound on the bodies of all calls under way, unless four of `max_body` are more.
const MAX_BYTES_IN_FLIGHT: usize = 512 << 20;
/// A body this small takes no share of any pool. Its connection has a buffer as large, and those are bounded.
const MAX_UNPOOLED_BYTES: usize = 8 << 10;
const MAX_TIME_DISCARDING: Duration = Duration::from_secs(5);

/// All bodies that are being discarded take turns, so that they are one piece of work to a thread however many they are.
static DISCARDING: LazyLock<Turns> = LazyLock::new(Turns::by_cores);

/// What all uploads share.
#[derive(Debug)]
pub(super) struct Uploads {
    memory: Pool,
    /// For reading each piece of a large body.
    turns: Turns,
    decoding: TextWork,
    /// Each key and user decodes one large body at a time, so that their bombs don't all swell at once.
    large_decodings: KeyedLocks<(Name, Option<Name>)>,
}

impl Default for Uploads {
    fn default() -> Self {
        Self {
            memory: Pool::default(),
            turns: Turns::by_cores(),
            decoding: TextWork::default(),
            large_decodings: <_>::default(),
        }
    }
}

/// A body that is discarded if it isn't read. Many clients send all of theirs before they look for a reply, and would
/// see a broken connection in place of our error.
pub(super) struct Unread {
    body: Option<Incoming>,
    coding: Result<Option<Coding>, UnknownCoding>,
}

/// A request, and its body's share of the memory for bodies.
pub(super) struct Prompt {
    pub request: Request,
    pub share: Option<Share>,
}

/// A body that is being read.
pub(super) struct Upload<'a> {
    unread: Unread,
    coding: Option<Coding>,
    /// It bounds the body both as it is sent and as it is decoded.
    max_bytes: usize,
    uploads: &'a Uploads,
    principal: Principal,
    /// Covers `reserved` bytes, unless those are too few to need it.
    share: Option<Share>,
    reserved: usize,
    bytes: Vec<u8>,
    deadline: Instant,
}

impl Unread {
    /// Takes `Content-Encoding` out of the headers, since all that follows sees the body decoded.
    pub fn new(body: Incoming, headers: &mut HeaderMap) -> Self {
        let coding = Coding::of_body(headers);
        headers.remove(CONTENT_ENCODING);
        Self { body: Some(body), coding }
    }

    /// Zero for a body that is sent in chunks.
    pub fn declared_bytes(&self) -> usize {
        self.body.as_ref().map_or(0, |body| usize::try_from(body.size_hint().lower()).unwrap_or(usize::MAX))
    }

    /// Refuses a compressed body, on a route that stores its body as it arrives.
    pub fn check_plain(&self) -> Result<(), Failure> {
        let refusal =
            || Failure::new(415, "unsupported_encoding", "Send a batch's requests with no `Content-Encoding`.");
        matches!(self.coding, Ok(None)).then_some(()).ok_or_else(refusal)
    }

    /// The next part of such a body, or `None` at its end.
    pub async fn next_part(&mut self) -> Result<Option<Bytes>, Failure> {
        while let Some(body) = &mut self.body {
            let frame = timeout(MAX_SILENCE, body.frame()).await.map_err(|_| Failure::body_stalled())?;
            match frame.transpose().map_err(|_| cut_off())?.map(http_body::Frame::into_data) {
                Some(Ok(part)) => return Ok(Some(part)),
                Some(Err(_trailers)) => {}
                None => self.body = None,
            }
        }
        Ok(None)
    }

    /// Takes the principal's share of memory for all of a declared length, before any of it is read.
    pub fn begin(mut self, max_bytes: usize, uploads: &Uploads, principal: Principal) -> Result<Upload<'_>, Failure> {
        let (declared, deadline) = (self.declared_bytes(), Instant::now() + MAX_TIME);
        let mut upload = Upload {
            coding: std::mem::replace(&mut self.coding, Ok(None))?,
            unread: self,
            max_bytes,
            uploads,
            principal,
            share: None,
            reserved: 0,
            bytes: Vec::new(),
            deadline,
        };
        upload.reserve(declared).map(|()| upload)
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream())
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn(timeout(MAX_TIME_DISCARDING, async move {
                while let Some(Ok(_)) = body.frame().await {
                    DISCARDING.give_way(&Principal::default()).await;
                }
            }));
        }
    }
}

impl Upload<'_> {
    /// The whole body, or `None` if it hasn't arrived by then. Reading can go on after that. It is always `None` for a
    /// compressed body, which may be costly however soon it arrives.
    pub async fn read_within(&mut self, time: Duration) -> Result<Option<Bytes>, Failure> {
        if self.coding.is_some() { Ok(None) } else { self.receive_within(time).await }
    }

    /// The whole body, decoded.
    pub async fn read(&mut self) -> Result<Bytes, Failure> {
        let body = self.receive_within(MAX_TIME).await?.ok_or_else(Failure::body_stalled)?;
        match self.coding {
            Some(coding) => Box::pin(self.decode(coding, body)).await,
            None => Ok(body),
        }
    }

    async fn receive_within(&mut self, time: Duration) -> Result<Option<Bytes>, Failure> {
        let deadline = self.deadline.min(Instant::now() + time);
        while let Some(body) = self.unread.body.as_mut().filter(|body| !body.is_end_stream()) {
            let Ok(frame) = timeout_at(deadline.min(Instant::now() + MAX_SILENCE), body.frame()).await else {
                return Ok(None);
            };
            let Some(frame) = frame else { break };
            let frame = frame.map_err(|_| cut_off())?;
            let (Ok(chunk), is_last) = (frame.into_data(), body.is_end_stream()) else { continue };
            self.reserve(self.bytes.len() + chunk.len())?;
            // Most bodies arrive in one piece, which then needs no copy.
            if self.bytes.is_empty() && is_last {
                return Ok(Some(chunk));
            }
            self.bytes.reserve(self.reserved - self.bytes.len());
            self.bytes.extend_from_slice(&chunk);
            if self.reserved > MAX_BYTES_IN_PLACE {
                Box::pin(self.uploads.turns.give_way(&self.principal)).await;
            }
        }
        self.unread.body = None;
        Ok(Some(std::mem::take(&mut self.bytes).into()))
    }

    async fn decode(&mut self, coding: Coding, encoded: Bytes) -> Result<Bytes, Failure> {
        let (mut decoding, mut lock) = (Decoding::new(coding, encoded), None);
        while !decoding.is_done() {
            if lock.is_none() && decoding.decoded_bytes() > MAX_BYTES_IN_PLACE {
                let Principal { key, user } = self.principal.clone();
                lock = Some(self.uploads.large_decodings.lock((key, user)).await);
            }
            let (work, bytes) = (&self.uploads.decoding, self.reserved);
            decoding = work.run_slow(&self.principal, bytes, move || decoding.run_batch()).await?;
            self.reserve(decoding.decoded_bytes())?;
        }
        self.uploads.decoding.run_quick(&self.principal, decoding.decoded_bytes(), move || decoding.finish()).await
    }

    /// The share that keeps the body counted from here on, as that of the user whom it has turned out to be for.
    pub fn into_share(mut self, principal: Principal) -> Result<Option<Share>, Failure> {
        let pool_size = self.pool_size();
        let fits = self.share.as_mut().is_none_or(|share| share.hand_to(principal, pool_size));
        if fits { Ok(self.share) } else { Err(too_much_data()) }
    }

    fn reserve(&mut self, bytes: usize) -> Result<(), Failure> {
        if bytes > self.max_bytes {
            return Err(Failure::body_too_large(self.max_bytes));
        }
        if bytes > self.reserved.max(MAX_UNPOOLED_BYTES) {
            let (more, pool_size) = (bytes - self.share.as_ref().map_or(0, |_| self.reserved), self.pool_size());
            if !self
                .share
                .get_or_insert_with(|| self.uploads.memory.share(self.principal.clone()))
                .grow(more, pool_size)
            {
                return Err(too_much_data());
            }
        }
        self.reserved = self.reserved.max(bytes);
        Ok(())
    }

    fn pool_size(&self) -> usize {
        pool_size_for(MAX_BYTES_IN_FLIGHT, self.max_bytes)
    }
}

fn cut_off() -> Failure {
    Failure::invalid("The request body was cut off or badly framed.")
}

fn too_much_data() -> Failure {
    Failure::overloaded("The gateway is handling too much data at once for this user or key.")
}
