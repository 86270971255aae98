//! The bodies of `countTokens`. Google's own API wraps all but a bare conversation, and Vertex wraps nothing.

use bytes::Bytes;

use super::spelling::{member, replace_members};
use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, JsonWriter, Malformed, quoted};
use crate::vendors::ProviderKind;

pub const COUNT_TOKENS: &str = "countTokens";

const WRAPPER: &str = "generateContentRequest";
/// What Vertex refuses in a count. None of it adds input. Stored input is left in, since a count without it would be
/// too low.
const REFUSED_BY_VERTEX: [&str; 6] = ["toolConfig", "safetySettings", "labels", "serviceTier", "store", "cacheControl"];

/// The `generateContent` body whose input a caller's `countTokens` body asks about.
pub fn unwrap_count(body: Bytes) -> Result<Bytes, BadRequest> {
    Cursor::whole(&body, Cursor::skip)?;
    let span = member(&body, WRAPPER)?.span_in(&body).filter(|span| body[span.start] == b'{');
    Ok(span.map_or(body.clone(), |span| body.slice(span)))
}

/// The `countTokens` body for a `generateContent` body that is ready to send.
pub fn count_body(body: Bytes, model_name: &str, kind: ProviderKind) -> Result<Bytes, BadRequest> {
    if kind == ProviderKind::Vertex {
        return Ok(replace_members(&body, &REFUSED_BY_VERTEX, None)?.into());
    }
    let mut is_bare = true;
    Cursor::new(&body).object(|value, key| {
        is_bare &= key == b"contents";
        value.skip()?;
        Ok::<_, Malformed>(())
    })?;
    if is_bare {
        return Ok(body);
    }
    let mut out = JsonWriter::for_request(body.len());
    out.begin_object().key(WRAPPER).with_member(&body, "model", &resource_name(model_name))?.end_object();
    Ok(out.finish())
}

/// A model's name as a body gives it, in quotes.
pub(super) fn resource_name(model_name: &str) -> String {
    quoted(&format!("models/{}", model_name.strip_prefix("models/").unwrap_or(model_name)))
}
