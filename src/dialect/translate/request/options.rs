//! A whole request in the neutral form, and the refusal of what has no place in it.

use std::fmt::Display;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use sha2::{Digest, Sha256};

use super::conversation::Conversation;
use super::schema::Schema;
use super::tools::Toolbox;
use crate::dialect::BadRequest;
use crate::dialect::json::Json;
use crate::types::Name;

/// The bounds on stop sequences, since the gateway looks for those that the provider can't.
const MAX_STOPS: usize = 64;
const MAX_STOP_BYTES: usize = 1024;

/// What a format's reader makes and its writer takes. The model, the cap and the effort are not here, since the
/// request's facts have them.
#[derive(Default)]
pub struct NeutralRequest<'a> {
    pub conversation: Conversation<'a>,
    pub toolbox: Toolbox<'a>,
    pub options: Options<'a>,
}

#[derive(Default)]
pub struct Options<'a> {
    pub format: OutputFormat<'a>,
    pub sampling: Sampling<'a>,
    pub stops: Vec<String>,
    pub verbosity: Json<'a>,
    pub cache_key: Option<Name>,
    /// A `cache_control` for the whole request, or null.
    pub mark: Json<'a>,
    /// Whether the caller expects to see the model's reasoning.
    pub shows_reasoning: bool,
}

#[derive(Default)]
pub enum OutputFormat<'a> {
    #[default]
    Text,
    /// Any JSON. This has the field that asked for it, and the caller's word for it.
    Json(&'static str, &'static str),
    Schema {
        name: Json<'a>,
        description: Json<'a>,
        schema: Schema<'a>,
        is_strict: bool,
    },
}

/// Each is a number, or null.
#[derive(Default)]
pub struct Sampling<'a> {
    pub temperature: Json<'a>,
    pub top_p: Json<'a>,
    pub top_k: Json<'a>,
    pub seed: Json<'a>,
    pub presence_penalty: Json<'a>,
    pub frequency_penalty: Json<'a>,
}

impl<'a> Options<'a> {
    /// Reads one stop sequence, or a list of them.
    pub fn read_stops(&mut self, field: &str, stops: Json) -> Result<(), BadRequest> {
        for stop in [stops].into_iter().chain(stops.items()).filter(|stop| stop.has_text()) {
            let stop = stop.text().decode();
            if self.stops.len() == MAX_STOPS || stop.len() > MAX_STOP_BYTES {
                let problem = format_args!("may have {MAX_STOPS} sequences of {MAX_STOP_BYTES} bytes when translated");
                return Err(BadRequest::in_field(field, problem));
            }
            self.stops.push(stop.into());
        }
        Ok(())
    }

    pub fn read_cache_key(&mut self, key: Json) {
        self.cache_key = key.has_text().then(|| key.text().decode().into());
    }
}

impl<'a> OutputFormat<'a> {
    /// A schema that has no name, in a format that always enforces it.
    pub fn enforced(schema: Schema<'a>) -> Self {
        Self::Schema { name: Json::NULL, description: Json::NULL, schema, is_strict: true }
    }

    /// Reads OpenAI's format on either of its routes. `details` is the object that has the schema.
    pub fn read(field: &'static str, kind: Json, details: Json<'a>) -> Result<Self, BadRequest> {
        let [name, description, schema, strict] = details.pick(["name", "description", "schema", "strict"]);
        Ok(match &*kind.text().bytes() {
            b"" | b"text" => Self::Text,
            b"json_schema" if schema.is_object() => {
                Self::Schema { name, description, schema: Schema::new(schema), is_strict: strict.is_on() }
            }
            b"json_object" | b"json_schema" => Self::Json(field, "json_object"),
            _ => return Err(type_has_no_equal(field, &kind.text().decode())),
        })
    }
}

/// A stand-in for an id that a provider would refuse. It has 43 letters, digits and hyphens.
pub fn hashed(id: &str) -> Name {
    BASE64_URL_SAFE_NO_PAD.encode(Sha256::digest(id)).into()
}

pub fn no_equal(name: &str, what: impl Display) -> BadRequest {
    BadRequest::in_field(name, format_args!("{what}has no equal in the API of this model's provider"))
}

/// The error for a part, item or tool of a type that can't be translated.
pub fn type_has_no_equal(name: &str, kind: &str) -> BadRequest {
    no_equal(name, format_args!("holds something of type `{}`, which ", &kind[..kind.floor_char_boundary(64)]))
}

/// Refuses the first of these fields that is switched on.
pub fn refuse_any<const N: usize>(names: [&str; N], values: [Json; N]) -> Result<(), BadRequest> {
    let is_on = |value: &Json| value.is_on() && !matches!(value.raw(), b"0" | b"\"\"");
    names.iter().zip(values).find(|(_, value)| is_on(value)).map_or(Ok(()), |(name, _)| Err(no_equal(name, "")))
}
