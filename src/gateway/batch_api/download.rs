//! Sending a stored file as it is read.

use futures_util::StreamExt;
use http::header::{CONTENT_LENGTH, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue};
use http_body::Frame;

use super::caller::BatchCaller;
use crate::gateway::reply::{self, Response};
use crate::types::Name;

/// If the store fails, or the file is deleted meanwhile, the reply falls short of its length, which its client notices.
pub(super) fn download(caller: &BatchCaller<'_>, file: &Name, bytes: i64) -> Response {
    let headers =
        [(CONTENT_TYPE, HeaderValue::from_static("application/octet-stream")), (CONTENT_LENGTH, bytes.into())];
    let parts = caller.batches().content(file).filter_map(async |part| Some(Ok(Frame::data(part.ok()?))));
    reply::streamed(HeaderMap::from_iter(headers), parts.boxed(), caller.context.gateway.clock.new_id())
}
