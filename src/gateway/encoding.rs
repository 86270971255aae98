//! Compressing a large plain reply, for a caller who accepts that. A stream is never compressed, so no event waits.

use std::ops::RangeInclusive;
use std::sync::Arc;

use bytes::Bytes;
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, VARY};
use http_body::Body;
use http_body_util::{BodyExt, Either, Full};

use super::context::RequestContext;
use super::reply::Response;
use crate::compression::Coding;
use crate::shares::{Principal, TextWork};

/// A smaller reply fits a connection's first round trip. A larger one would take a core for too long.
const WORTHWHILE_BYTES: RangeInclusive<u64> = 16 << 10..=16 << 20;
const SAMPLE_BYTES: usize = 16 << 10;

pub(super) struct Encoding {
    coding: Coding,
    text_work: Arc<TextWork>,
    principal: Principal,
}

impl Encoding {
    /// `None` if the response is to be sent as it is.
    pub fn choose(context: &RequestContext, response: &Response) -> Option<Box<Self>> {
        response.body().size_hint().exact().filter(|bytes| WORTHWHILE_BYTES.contains(bytes))?;
        let coding = Coding::accepted_by(&context.headers)?;
        Some(Box::new(Self { coding, text_work: context.gateway.text_work.clone(), principal: context.principal() }))
    }

    pub async fn apply(self, response: Response) -> Response {
        let (Self { coding, text_work, principal }, (mut head, body)) = (self, response.into_parts());
        let mut body = body.collect().await.expect("our own bodies never fail").to_bytes();
        let plain = body.clone();
        // Compressing takes many times as long as the passes that run in place, so it counts as a large one.
        if let Some(encoded) = text_work.run_quick(&principal, usize::MAX, move || shrink(coding, &plain)).await {
            head.headers.insert(CONTENT_ENCODING, HeaderValue::from_static(coding.as_str()));
            head.headers.append(VARY, HeaderValue::from_static("accept-encoding"));
            body = encoded;
        }
        Response::from_parts(head, Either::Left(Full::new(body)))
    }
}

/// `None` unless a sample from the middle shrinks by a third. Audio and Base64 don't, and would only be delayed.
fn shrink(coding: Coding, body: &[u8]) -> Option<Bytes> {
    let sample = body[body.len().saturating_sub(SAMPLE_BYTES) / 2..].chunks(SAMPLE_BYTES).next()?;
    coding.encode(sample).ok().filter(|encoded| 3 * encoded.len() <= 2 * sample.len())?;
    coding.encode(body).ok().map(Bytes::from)
}
