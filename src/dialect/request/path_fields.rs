//! Moving what a URL's path says of a call into its body, where the rest of the gateway reads it.

use bytes::Bytes;

use crate::dialect::BadRequest;
use crate::dialect::json::{Cursor, JsonWriter, Kind, Malformed};
use crate::types::Name;

/// The fields that Gemini's and Azure's clients put in the path. They win over the same fields in the body.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PathFields {
    pub model: Option<Name>,
    /// `None` if the path leaves it to the body.
    pub stream: Option<bool>,
}

impl PathFields {
    /// Returns `body` with these fields first. A body that is not an object is left as it is, for its reader to refuse.
    pub fn put_into(&self, body: Bytes) -> Result<Bytes, BadRequest> {
        let Some(model) = self.model.as_ref().filter(|_| Cursor::new(&body).kind() == Kind::Object) else {
            return Ok(body);
        };
        let mut out = JsonWriter::for_request(body.len() + model.len());
        out.begin_object().key("model").text(model).put_some("stream", self.stream.filter(|&is_on| is_on));
        Cursor::whole(&body, |object| {
            object.object(|value, key| {
                let start = value.key_start();
                value.skip()?;
                if key != b"model" && (key != b"stream" || self.stream.is_none()) {
                    out.raw(&body[value.since(start)]);
                }
                Ok::<_, Malformed>(())
            })
        })?;
        out.end_object();
        Ok(out.finish())
    }
}
