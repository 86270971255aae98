//! JSON schemas, and the differences between what vendors take. A schema that needs no change keeps its exact bytes.

use std::borrow::Cow;

use memchr::memmem;

use crate::dialect::json::{Cursor, Json, JsonWriter, Kind, Malformed, in_either_case, with_member};

/// The keywords whose values are schemas: one or a list, and then an object of them by name.
const HOLD_SCHEMAS: [&str; 6] = ["items", "anyOf", "oneOf", "allOf", "prefixItems", "not"];
const HOLD_NAMED_SCHEMAS: [&str; 3] = ["properties", "$defs", "definitions"];
/// Google's `Schema` writes these as strings.
const GOOGLES_COUNTS: [&str; 6] = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];
/// The keywords that Claude refuses in a schema that it must obey. The source is Anthropic's page of schema rules.
const CLAUDE_REFUSES: [&str; 13] = [
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "maxItems",
    "uniqueItems",
    "minProperties",
    "maxProperties",
    "propertyNames",
    "not",
];
const CLAUDES_FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];

/// The bytes of a valid schema, or of null.
#[derive(Clone)]
pub struct Schema<'a>(Cow<'a, [u8]>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Rewrite {
    FromGoogle,
    ForClaude,
}

impl<'a> Schema<'a> {
    pub fn new(json: Json<'a>) -> Self {
        Self(json.raw().into())
    }

    /// Converts Google's own `Schema`, a subset of OpenAPI with its types in capitals.
    pub fn from_google(json: Json) -> Self {
        rewritten(json, Rewrite::FromGoogle)
    }

    pub fn json(&self) -> Json<'_> {
        Json::valid(&self.0)
    }

    /// Makes it the schema of an object, as a tool's parameters must be.
    pub(super) fn describe_an_object(&mut self, needs_properties: bool) {
        let [kind, properties] = self.json().pick(["type", "properties"]);
        let lacks_properties = properties.is_null() && (needs_properties || self.json().is_null());
        for (is_missing, name, json) in
            [(!kind.is("object"), "type", r#""object""#), (lacks_properties, "properties", "{}")]
        {
            if is_missing {
                self.0 = with_member(&self.0, name, json).expect("this schema has been read before").into();
            }
        }
    }

    /// Closes its objects and leaves out the constraints that Claude can't enforce.
    pub(super) fn fit_to_claude(&mut self) {
        *self = rewritten(self.json(), Rewrite::ForClaude);
    }

    /// About how many of its values may have more than one type.
    pub(super) fn unions(&self) -> usize {
        [r#""anyOf""#, r#""null""#].map(|word| memmem::find_iter(&self.0, word).count()).into_iter().max().unwrap_or(0)
    }

    /// Whether OpenAI can enforce it: every object is closed, and requires all of its properties.
    pub(super) fn is_strict(&self) -> bool {
        let mut is_strict = self.json().get("type").is("object");
        check_strict(&mut Cursor::new(&self.0), &mut is_strict).is_ok() && is_strict
    }
}

fn keyword(among: &[&'static str], key: &[u8]) -> Option<&'static str> {
    among.iter().copied().find(|name| in_either_case(name, key))
}

fn is_of_object(kind: Json) -> bool {
    kind.is("object") || kind.items().any(|kind| kind.is("object"))
}

fn check_strict(schema: &mut Cursor, is_strict: &mut bool) -> Result<(), Malformed> {
    if schema.kind() == Kind::Array {
        return schema.array(|schema| check_strict(schema, is_strict));
    }
    let (mut is_object, mut is_closed, mut properties, mut required) = (false, false, 0, 0);
    schema.object(|value, key| {
        *is_strict &= !matches!(key, b"oneOf" | b"allOf" | b"not");
        match key {
            b"type" => Json::take(value).map(|kind| is_object = is_of_object(kind)),
            b"additionalProperties" => value.raw().map(|json| is_closed = json == b"false"),
            b"required" => Json::take(value).map(|names| required = names.items().count()),
            _ if keyword(&HOLD_SCHEMAS, key).is_some() => check_strict(value, is_strict),
            _ if keyword(&HOLD_NAMED_SCHEMAS, key).is_some() => value.object(|schema, _| {
                properties += usize::from(key == b"properties");
                check_strict(schema, is_strict)
            }),
            _ => value.skip(),
        }
    })?;
    *is_strict &= !is_object || is_closed && required == properties;
    Ok(())
}

fn rewritten(schema: Json, how: Rewrite) -> Schema<'static> {
    let mut out = JsonWriter::for_request(schema.raw().len());
    rewrite(&mut Cursor::new(schema.raw()), how, &mut out).expect("this schema has been read before");
    Schema(Vec::from(out.finish()).into())
}

/// Writes a schema, or a list of them.
fn rewrite(schema: &mut Cursor, how: Rewrite, out: &mut JsonWriter) -> Result<(), Malformed> {
    match schema.kind() {
        Kind::Object => {}
        Kind::Array => {
            out.begin_list();
            schema.array(|schema| rewrite(schema, how, out))?;
            out.end_list();
            return Ok(());
        }
        _ => return schema.raw().map(|json| _ = out.raw(json)),
    }
    let (mut kind, mut is_nullable) = (Json::NULL, false);
    out.begin_object();
    schema.object(|value, key| match key {
        b"type" => Json::take(value).map(|json| kind = json),
        b"nullable" if how == Rewrite::FromGoogle => Json::take(value).map(|json| is_nullable = json.is_on()),
        _ => rewrite_member(key, value, how, out),
    })?;
    match how {
        Rewrite::ForClaude => {
            out.copy("type", kind).put_some("additionalProperties", is_of_object(kind).then_some(false))
        }
        Rewrite::FromGoogle => match kind.text().decode().to_ascii_lowercase().as_str() {
            "" | "type_unspecified" => out,
            kind if is_nullable => out.key("type").begin_list().text(kind).text("null").end_list(),
            kind => out.key("type").text(kind),
        },
    }
    .end_object();
    Ok(())
}

fn rewrite_member(key: &[u8], value: &mut Cursor, how: Rewrite, out: &mut JsonWriter) -> Result<(), Malformed> {
    let (written_key, is_for_claude) = (value.key().0.raw, how == Rewrite::ForClaude);
    if is_for_claude && (key == b"additionalProperties" || keyword(&CLAUDE_REFUSES, key).is_some()) {
        return value.skip();
    }
    if let Some(name) = keyword(&HOLD_SCHEMAS, key) {
        return rewrite(value, how, out.key(if is_for_claude && name == "oneOf" { "anyOf" } else { name }));
    }
    if let Some(name) = keyword(&HOLD_NAMED_SCHEMAS, key).or((key == b"defs").then_some("$defs")) {
        out.key(name).begin_object();
        value.object(|schema, _| rewrite(schema, how, out.key(schema.key().0.raw)))?;
        out.end_object();
        return Ok(());
    }
    let json = Json::take(value)?;
    match (key, keyword(&GOOGLES_COUNTS, key)) {
        (b"format", _) if json.is("enum") || is_for_claude && !CLAUDES_FORMATS.iter().any(|it| json.is(it)) => out,
        (b"minItems", _) if is_for_claude => out.put_count("minItems", json.whole_number().unwrap_or(0).min(1)),
        _ if is_for_claude => out.key(written_key).raw(json.raw()),
        (_, Some(name)) => out.put_some(name, json.whole_number().or_else(|| json.text().decode().parse().ok())),
        (b"ref", _) => out.key("$ref").text(&json.text().decode().replacen("#/defs/", "#/$defs/", 1)),
        _ if json.is_null() || in_either_case("propertyOrdering", key) => out,
        _ if in_either_case("additionalProperties", key) => out.put("additionalProperties", json),
        _ => out.key(written_key).raw(json.raw()),
    };
    Ok(())
}
