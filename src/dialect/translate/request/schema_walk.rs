//! Searching and rewriting a schema and all the schemas in it, each in one pass.

use crate::dialect::json::{Cursor, Json, JsonWriter, Kind, Malformed, in_either_case};

/// The keywords whose values are schemas: one or a list, and then an object of them by name.
const HOLD_SCHEMAS: [&str; 7] = ["items", "additionalProperties", "anyOf", "oneOf", "allOf", "prefixItems", "not"];
const HOLD_NAMED_SCHEMAS: [&str; 4] = ["properties", "patternProperties", "$defs", "definitions"];
/// Google's `Schema` writes these as strings.
const GOOGLES_COUNTS: [&str; 6] = ["minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties"];
/// The keywords that Claude refuses in a schema that it must obey. The source is Anthropic's page of schema rules.
const CLAUDE_REFUSES: [&str; 14] = [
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
    "additionalProperties",
    "not",
];
const CLAUDES_FORMATS: [&str; 10] =
    ["date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid"];
/// The keywords that Gemini's chat route is reported to refuse.
const GEMINI_REFUSES: [&str; 4] = ["$schema", "exclusiveMinimum", "exclusiveMaximum", "propertyNames"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Rewrite {
    FromGoogle,
    /// Closes every object, and leaves out the constraints that Claude can't enforce.
    ForClaude,
    /// Gives every list its `items`.
    ForOpenai,
    ForGemini,
}

/// What one schema says of itself, apart from those inside it.
#[derive(Default)]
pub struct Shape {
    pub is_object: bool,
    /// Whether it allows additional properties, if it says.
    pub is_open: Option<bool>,
    pub properties: usize,
    pub required: usize,
    /// It has `oneOf`, `allOf` or `not`.
    pub has_logic: bool,
    pub lacks_items: bool,
}

/// Whether this schema, or any inside it, passes the test.
pub fn any_schema(schema: Json, test: fn(&Shape) -> bool) -> bool {
    let mut is_found = false;
    visit(&mut Cursor::new(schema.raw()), &mut |shape| is_found |= test(shape))
        .expect("this schema has been read before");
    is_found
}

pub fn rewritten(schema: Json, how: Rewrite) -> Vec<u8> {
    let mut out = JsonWriter::with_capacity(schema.raw().len());
    rewrite(&mut Cursor::new(schema.raw()), how, &mut out).expect("this schema has been read before");
    out.finish().into()
}

fn keyword(among: &[&'static str], key: &[u8]) -> Option<&'static str> {
    among.iter().copied().find(|name| in_either_case(name, key))
}

/// Whether a `type` is this one, or a list with it.
fn allows(kind: Json, name: &str) -> bool {
    kind.is(name) || kind.items().any(|kind| kind.is(name))
}

fn visit(schema: &mut Cursor, found: &mut dyn FnMut(&Shape)) -> Result<(), Malformed> {
    if schema.kind() == Kind::Array {
        return schema.array(|schema| visit(schema, found));
    }
    let (mut shape, mut kind, mut has_items) = (Shape::default(), Json::NULL, false);
    schema.object(|value, key| {
        shape.has_logic |= matches!(key, b"oneOf" | b"allOf" | b"not");
        has_items |= key == b"items";
        match key {
            b"type" => Json::take(value).map(|json| kind = json),
            b"additionalProperties" => {
                shape.is_open = Some(!value.rest().starts_with(b"false"));
                visit(value, found)
            }
            b"required" => Json::take(value).map(|names| shape.required = names.items().count()),
            _ if keyword(&HOLD_SCHEMAS, key).is_some() => visit(value, found),
            _ if keyword(&HOLD_NAMED_SCHEMAS, key).is_some() => value.object(|schema, _| {
                shape.properties += usize::from(key == b"properties");
                visit(schema, found)
            }),
            _ => value.skip(),
        }
    })?;
    found(&Shape { is_object: allows(kind, "object"), lacks_items: allows(kind, "array") && !has_items, ..shape });
    Ok(())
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
    let (mut kind, mut values, mut is_nullable, mut has_items) = (Json::NULL, Json::NULL, false, false);
    out.begin_object();
    schema.object(|value, key| {
        has_items |= key == b"items";
        match key {
            b"type" => Json::take(value).map(|json| kind = json),
            b"enum" if how == Rewrite::FromGoogle => Json::take(value).map(|json| values = json),
            b"nullable" if how == Rewrite::FromGoogle => Json::take(value).map(|json| is_nullable = json.is_on()),
            _ => rewrite_member(key, value, how, out),
        }
    })?;
    match how {
        Rewrite::FromGoogle => put_googles_type(kind, values, is_nullable, out),
        Rewrite::ForClaude => {
            out.copy("type", kind).put_some("additionalProperties", allows(kind, "object").then_some(false))
        }
        Rewrite::ForOpenai => {
            out.copy("type", kind).put_some("items", (allows(kind, "array") && !has_items).then_some("{}"))
        }
        Rewrite::ForGemini => out.copy("type", kind),
    }
    .end_object();
    Ok(())
}

/// Google writes the values of an `enum` as strings whatever their type, and `nullable` in place of a second type.
fn put_googles_type<'w>(kind: Json, values: Json, is_nullable: bool, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    let kind = kind.text().decode().to_ascii_lowercase();
    let null = (is_nullable && values.is_on()).then_some(Json::NULL);
    out.put_list("enum", values.items().chain(null), |value, out| {
        let is_number = |json: &Json| matches!(json.raw(), [b'-' | b'0'..=b'9', ..]);
        let number =
            Json::parse(value.text().raw).ok().filter(is_number).filter(|_| matches!(&*kind, "integer" | "number"));
        out.raw(number.unwrap_or(value).raw());
    });
    match kind.as_str() {
        "" | "type_unspecified" => out,
        kind if is_nullable => out.key("type").begin_list().text(kind).text("null").end_list(),
        kind => out.key("type").text(kind),
    }
}

fn rewrite_member(key: &[u8], value: &mut Cursor, how: Rewrite, out: &mut JsonWriter) -> Result<(), Malformed> {
    let refused: &[&str] = match how {
        Rewrite::FromGoogle => &["propertyOrdering"],
        Rewrite::ForClaude => &CLAUDE_REFUSES,
        Rewrite::ForOpenai => &[],
        Rewrite::ForGemini => &GEMINI_REFUSES,
    };
    if keyword(refused, key).is_some() || how == Rewrite::FromGoogle && value.kind() == Kind::Null {
        return value.skip();
    }
    if let Some(name) = keyword(&HOLD_SCHEMAS, key) {
        return rewrite(value, how, out.key(if how == Rewrite::ForClaude && name == "oneOf" { "anyOf" } else { name }));
    }
    if let Some(name) =
        keyword(&HOLD_NAMED_SCHEMAS, key).or((key == b"defs" && how == Rewrite::FromGoogle).then_some("$defs"))
    {
        out.key(name).begin_object();
        value.object(|schema, _| rewrite(schema, how, out.key(schema.key().0.raw)))?;
        out.end_object();
        return Ok(());
    }
    let (written_key, json) = (value.key().0.raw, Json::take(value)?);
    match (how, key) {
        (Rewrite::ForClaude, b"format") if !CLAUDES_FORMATS.iter().any(|format| json.is(format)) => out,
        (Rewrite::ForClaude, b"minItems") => out.put_count("minItems", json.whole_number().unwrap_or(0).min(1)),
        (Rewrite::FromGoogle, b"format") if json.is("enum") => out,
        (Rewrite::FromGoogle, b"ref") => out.key("$ref").text(&json.text().decode().replacen("#/defs/", "#/$defs/", 1)),
        (Rewrite::FromGoogle, _) if let Some(name) = keyword(&GOOGLES_COUNTS, key) => {
            out.put_some(name, json.whole_number().or_else(|| json.text().decode().parse().ok()))
        }
        _ => out.key(written_key).raw(json.raw()),
    };
    Ok(())
}
