//! JSON schemas, and what each vendor takes of them. A schema that needs no change keeps its exact bytes.

use std::borrow::Cow;

use foldhash::HashSet;
use memchr::memmem;

use super::schema_walk::{Rewrite, any_schema, rewritten};
use crate::dialect::json::{Cursor, Json, JsonWriter, Malformed, with_member};

const CHOICES: [&str; 3] = ["anyOf", "oneOf", "allOf"];

/// The bytes of a valid schema, or of null.
#[derive(Clone)]
pub struct Schema<'a>(Cow<'a, [u8]>);

/// A vendor with limits of its own on a schema.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Vendor {
    /// Its limits are on the schemas that it must obey.
    Claude,
    Openai,
    GeminiOnChat,
}

impl<'a> Schema<'a> {
    pub fn new(json: Json<'a>) -> Self {
        Self(json.raw().into())
    }

    /// Converts Google's own `Schema`, a subset of OpenAPI with its types in capitals.
    pub fn from_google(json: Json) -> Self {
        Self(rewritten(json, Rewrite::FromGoogle).into())
    }

    pub fn json(&self) -> Json<'_> {
        Json::valid(&self.0)
    }

    /// Makes it the schema of an object, as a tool's parameters must be.
    pub(super) fn describe_an_object(&mut self, refuses_choices: bool, needs_properties: bool) {
        let [kind, properties, any, one, all] = self.json().pick(["type", "properties", "anyOf", "oneOf", "allOf"]);
        let (lacks_type, lacks_properties) = (!kind.is("object"), properties.is_null());
        if refuses_choices && !any.or(one).or(all).is_null() {
            self.0 = merge_choices(self.json()).expect("this schema has been read before").into();
        } else if lacks_properties && (needs_properties || self.json().is_null()) {
            self.set("properties", "{}");
        }
        if lacks_type {
            self.set("type", r#""object""#);
        }
    }

    fn set(&mut self, name: &str, json: &str) {
        self.0 = with_member(&self.0, name, json).expect("this schema has been read before").into();
    }

    pub(super) fn fit_to(&mut self, vendor: Vendor) {
        let how = match vendor {
            Vendor::Claude => Rewrite::ForClaude,
            Vendor::Openai if any_schema(self.json(), |it| it.lacks_items) => Rewrite::ForOpenai,
            Vendor::Openai => return,
            Vendor::GeminiOnChat => Rewrite::ForGemini,
        };
        self.0 = rewritten(self.json(), how).into();
    }

    /// About how many of its values may have more than one type.
    pub(super) fn unions(&self) -> usize {
        [r#""anyOf""#, r#""null""#].map(|word| memmem::find_iter(&self.0, word).count()).into_iter().max().unwrap_or(0)
    }

    /// Whether OpenAI can enforce it: every object is closed, and requires all of its properties.
    pub(super) fn is_strict(&self) -> bool {
        self.json().get("type").is("object")
            && !any_schema(self.json(), |it| {
                it.has_logic || it.is_object && (it.is_open != Some(false) || it.required != it.properties)
            })
    }

    /// Whether some object's keys are the model's to choose. Closing it would forbid them all.
    pub(super) fn has_free_keys(&self) -> bool {
        any_schema(self.json(), |it| it.is_object && it.is_open.unwrap_or(it.properties == 0))
    }
}

/// One schema with the properties of all the choices at the top of `schema`.
fn merge_choices(schema: Json) -> Result<Vec<u8>, Malformed> {
    let (mut out, mut names) = (JsonWriter::with_capacity(schema.raw().len()), HashSet::default());
    out.begin_object();
    copy_members(schema, |key| key != b"properties" && CHOICES.iter().all(|it| it.as_bytes() != key), &mut out)?;
    out.key("properties").begin_object();
    for choice in [schema].into_iter().chain(schema.pick(CHOICES).into_iter().flat_map(Json::items)) {
        copy_members(choice.get("properties"), |name| names.insert(name.to_vec()), &mut out)?;
    }
    out.end_object().end_object();
    Ok(out.finish().into())
}

fn copy_members(object: Json, mut is_wanted: impl FnMut(&[u8]) -> bool, out: &mut JsonWriter) -> Result<(), Malformed> {
    Cursor::new(object.raw()).object(|value, key| {
        let (written_key, json) = (value.key().0.raw, value.raw()?);
        if is_wanted(key) {
            out.key(written_key).raw(json);
        }
        Ok(())
    })
}
