//! JSON schemas, and what each vendor takes of them. A schema that needs no change keeps its exact bytes.

use std::borrow::Cow;

use foldhash::{HashMap, HashSet};
use memchr::memmem;

use super::schema_walk::{Rewrite, any_schema, rewritten};
use crate::dialect::json::{Cursor, Json, JsonWriter, Malformed, with_member};

const CHOICES: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// How many choices are merged. Each may take a pass over the schema.
const MAX_CHOICES: usize = 32;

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
            let merged = merge_choices(self.json()).expect("this schema has been read before");
            // Merging can add two levels, which a schema that is nested nearly to the limit has no room for.
            if Json::parse(&merged).is_ok() {
                self.0 = merged.into();
            }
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

/// One schema with the properties of all the choices at the top of `schema`. A property that several have may be as any
/// of them says.
fn merge_choices(schema: Json) -> Result<Vec<u8>, Malformed> {
    let mut out = JsonWriter::with_capacity(schema.raw().len());
    out.begin_object();
    for_each_member(schema, |key, json| {
        if key != b"properties" && CHOICES.iter().all(|name| name.as_bytes() != key) {
            out.key(key).raw(json.raw());
        }
    })?;
    let (mut properties, mut places) = (Vec::<(&[u8], Vec<Json>)>::new(), HashMap::default());
    let choices = schema.pick(CHOICES).into_iter().flat_map(Json::items).take(MAX_CHOICES);
    let mut seen = HashSet::default();
    for choice in [schema].into_iter().chain(choices.map(|choice| resolved(choice, schema))) {
        // Many references to one definition would each copy it.
        if !seen.insert(choice.raw().as_ptr()) {
            continue;
        }
        for_each_member(choice.get("properties"), |name, json| {
            let place = *places.entry(name).or_insert(properties.len());
            properties.extend((place == properties.len()).then(|| (name, Vec::new())));
            properties[place].1.push(json);
        })?;
    }
    out.key("properties").begin_object();
    for (name, schemas) in properties {
        match schemas[..] {
            [only] => out.key(name).raw(only.raw()),
            _ => out.key(name).begin_object().put_list("anyOf", schemas, |it, out| _ = out.raw(it.raw())).end_object(),
        };
    }
    out.end_object().end_object();
    Ok(out.finish().into())
}

/// The definition in `root` that a schema refers to, or else the schema itself.
fn resolved<'a>(schema: Json<'a>, root: Json<'a>) -> Json<'a> {
    let reference = schema.get("$ref").text().decode();
    let place = reference.strip_prefix("#/").and_then(|path| path.split_once('/'));
    place.map_or(schema, |(definitions, name)| root.get(definitions).get(name).or(schema))
}

/// Each key is given as it was written.
fn for_each_member<'a>(object: Json<'a>, mut visit: impl FnMut(&'a [u8], Json<'a>)) -> Result<(), Malformed> {
    Cursor::new(object.raw()).object(|value, _| {
        let key = value.key().0.raw;
        Json::take(value).map(|json| visit(key, json))
    })
}
