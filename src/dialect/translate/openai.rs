//! What chat and Responses have in common.

use super::request::{OutputFormat, Target, Tool, Toolbox, hashed};
use crate::dialect::json::{Json, JsonWriter};
use crate::pricing::Capability;
use crate::types::{Name, Usage};
use crate::vendors::ProviderKind;

/// The longest `user`, `safety_identifier` and `prompt_cache_key` that OpenAI accepts.
const MAX_ID_BYTES: usize = 64;

/// The cache mark of a part, in Anthropic's spelling or OpenAI's.
pub fn mark_of<'a>(cache_control: Json<'a>, breakpoint: Json) -> Json<'a> {
    cache_control.or(if breakpoint.is_on() { Json::valid(br#"{"type":"ephemeral"}"#) } else { Json::NULL })
}

/// Writes the end user under `user_field`, and the `prompt_cache_key`. Where the user's id can't be sent, a hash of it is
/// the key, which keeps a session on one cache.
pub fn put_identity(user_field: &str, cache_key: Option<&Name>, target: Target, out: &mut JsonWriter) {
    let fits = |id: &&str| id.len() <= MAX_ID_BYTES;
    let needs_key = |user: &&str| match target.kind {
        ProviderKind::Mistral => true,
        ProviderKind::Openai | ProviderKind::Azure => !fits(user),
        _ => false,
    };
    let given = cache_key.map(|key| if fits(&key.as_str()) { key.clone() } else { hashed(key) });
    if let Some(key) = given.or_else(|| target.user.filter(needs_key).map(hashed)) {
        out.key("prompt_cache_key").text(&key);
    }
    if let Some(user) = target.user.filter(fits) {
        out.key(user_field).text(user);
    }
}

/// Writes the tier and whether calls may be parallel, which both routes name alike.
pub fn put_common(toolbox: &Toolbox, target: Target, out: &mut JsonWriter) {
    out.put_some("stream", target.facts.stream.then_some(true));
    out.put_some("parallel_tool_calls", toolbox.is_one_at_a_time.then_some(false));
    if let Some(tier) = target.facts.service_tier.as_ref().filter(|_| target.facts.route.is_openai()) {
        out.key("service_tier").text(tier);
    }
}

/// Only OpenAI's reasoning models take a `verbosity`.
pub fn verbosity_for<'a>(verbosity: Json<'a>, target: Target) -> Json<'a> {
    if target.is_gpt() && target.model.can(Capability::Reasoning) { verbosity } else { Json::NULL }
}

/// Writes the members that define a function, but for `strict`.
pub fn put_function<'w>(tool: &Tool, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    tool.put_name_and_description(out).put("parameters", tool.parameters.json())
}

/// Writes the members that describe the answer's schema, if it has one.
pub fn put_schema<'w>(format: &OutputFormat, out: &'w mut JsonWriter) -> &'w mut JsonWriter {
    let OutputFormat::Schema { name, description, schema, is_strict } = format else { return out };
    out.put("name", name.or(Json::valid(br#""answer""#))).copy("description", *description);
    out.put("schema", schema.json()).key("strict").value(is_strict)
}

/// Writes `usage`. `names` are the route's for the input, the output, and the details of each.
pub fn put_usage([input, output, of_input, of_output]: [&str; 4], usage: &Usage, out: &mut JsonWriter) {
    out.key("usage").begin_object().put_count(input, usage.input_tokens).put_count(output, usage.output_tokens);
    out.put_count("total_tokens", usage.input_tokens + usage.output_tokens);
    out.key(of_input).begin_object().put_count("cached_tokens", usage.cached_input_tokens);
    out.put_count("cache_write_tokens", usage.cache_write_tokens).end_object();
    out.key(of_output).begin_object().put_count("reasoning_tokens", usage.reasoning_tokens).end_object().end_object();
}
