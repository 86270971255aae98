//! What the vendors ask of a JSON schema.

use anyhow::{Result, ensure};
use serde_json::Value;

use crate::json::{Json, is_among};

const TYPES: &str = "object array string number integer boolean null";

/// Applies a rule to a schema and to each one inside it.
fn each(schema: &Value, rule: &impl Fn(&Value) -> Result<()>) -> Result<()> {
    rule(schema)?;
    let named = ["properties", "$defs"].into_iter().filter_map(|name| schema[name].as_object());
    let inner = named.flat_map(|it| it.values()).chain(schema.get("items")).chain(schema["anyOf"].items());
    inner.into_iter().try_for_each(|inner| each(inner, rule))
}

/// JSON Schema proper, for an object.
pub fn check(schema: &Value) -> Result<()> {
    ensure!(schema["type"] == "object", "a schema must be of type object: {schema}");
    each(schema, &|schema| {
        let mut types = schema.get("type").filter(|it| it.is_string()).into_iter().chain(schema["type"].items());
        ensure!(types.all(|name| is_among(name.text(), TYPES)), "a schema has an unknown type: {schema}");
        ensure!(schema.get("minItems").is_none_or(Value::is_u64), "a schema's bound is not a number: {schema}");
        Ok(())
    })
}

fn check_closed(schema: &Value) -> Result<()> {
    let is_open = schema["type"] == "object" && schema["additionalProperties"] != false;
    ensure!(!is_open, "a strict schema must set additionalProperties to false: {schema}");
    Ok(())
}

/// OpenAI's rules, which are tighter if the schema is strict.
pub fn check_for_openai(schema: &Value, is_strict: bool) -> Result<()> {
    check(schema)?;
    if !is_strict {
        return Ok(());
    }
    each(schema, &|schema| {
        let mut names = schema["properties"].as_object().into_iter().flat_map(|it| it.keys());
        let is_required = |name: &String| schema["required"].items().iter().any(|it| it == name);
        ensure!(names.all(is_required), "a strict schema must require every property: {schema}");
        check_closed(schema)
    })
}

/// Anthropic's rules for a schema that it enforces: an output format, or a strict tool.
pub fn check_enforced_by_anthropic(schema: &Value) -> Result<()> {
    check(schema)?;
    each(schema, &|schema| {
        let has_bound = ["minimum", "maximum", "maxItems"].iter().any(|name| schema.get(name).is_some());
        ensure!(!has_bound, "an enforced schema can't have bounds: {schema}");
        check_closed(schema)
    })
}

/// Google's subset of OpenAPI, which `parameters` and `responseSchema` take.
pub fn check_openapi(schema: &Value) -> Result<()> {
    each(schema, &|schema| {
        ensure!(is_among(&schema["type"].text().to_lowercase(), TYPES), "a schema needs one type: {schema}");
        schema.only(
            "type format title description nullable enum items minItems maxItems properties required minLength \
             maxLength pattern example anyOf propertyOrdering default minimum maximum",
        )
    })
}
