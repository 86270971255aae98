//! The body of a Messages request as Vertex takes it.

use bytes::Bytes;

use super::BadRequest;
use super::json::{quoted, retain_members, with_member};

/// Moves the API's version into the body. The model is in the path instead, except on the route that counts input.
pub fn body_for_vertex(body: &Bytes, route: &str, version: &str) -> Result<Bytes, BadRequest> {
    let versioned = Bytes::from(with_member(body, "anthropic_version", &quoted(version))?);
    Ok(if route == "messages" { retain_members(&versioned, |key| key != b"model")? } else { versioned })
}
