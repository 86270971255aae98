//! Models and lists of them, as OpenAI, Anthropic and Google each write them.

use http::Uri;
use serde_json::{Value, json};

use crate::config::Config;
use crate::facts::Route;
use crate::gateway::failure::Failure;
use crate::gateway::routes::query_value;
use crate::gateway::scope::has_geminis_api;
use crate::pricing::{Capability, Model, Rate};

/// The largest page of either vendor that has pages. It is also the default, since few clients ask for a second page.
const MAX_PAGE: usize = 1000;
/// The catalogue has no dates of release. Anthropic gives the epoch for one that it doesn't know.
const UNKNOWN_DATE: &str = "1970-01-01T00:00:00Z";

pub(super) fn describe(model: &Model, format: Route, config: &Config) -> Value {
    let Model { name, max_input_tokens, max_output_tokens, .. } = model;
    match format {
        Route::Messages => json!({
            "id": name,
            "type": "model",
            "display_name": name,
            "created_at": UNKNOWN_DATE,
            "lifecycle": if model.retirement.is_some() { "deprecated" } else { "active" },
            "max_input_tokens": max_input_tokens,
            "max_tokens": max_output_tokens,
        }),
        Route::GenerateContent => json!({
            "name": format!("models/{name}"),
            "baseModelId": name,
            "version": "001",
            "displayName": name,
            "inputTokenLimit": max_input_tokens,
            "outputTokenLimit": max_output_tokens,
            "supportedGenerationMethods": gemini_methods(model, config),
            "thinking": model.can(Capability::Reasoning),
        }),
        _ => json!({ "id": name, "object": "model", "created": 0, "owned_by": model.provider }),
    }
}

/// A configured model is on every route unless it says otherwise, so its prices show what it is for.
fn gemini_methods(model: &Model, config: &Config) -> Vec<&'static str> {
    let (input, output, free) = (model.prices.input, model.prices.output, Some(Rate::default()));
    let only_reads = output.is_none() || output == free && input != free && model.max_output_tokens.is_none();
    let generates = input.is_some() && !only_reads && model.serves(Route::GenerateContent);
    let may_embed = !generates || output == free && model.max_output_tokens.is_none();
    let embeds = input.is_some() && may_embed && model.serves(Route::Embeddings) && has_geminis_api(model, config);
    let methods = [(generates, ["generateContent", "countTokens"]), (embeds, ["embedContent", "batchEmbedContents"])];
    methods.into_iter().filter(|&(has_them, _)| has_them).flat_map(|(_, names)| names).collect()
}

/// The page of `models` that the query asks for. They must be sorted by name, since a cursor is a name.
pub(super) fn list(models: &[&Model], format: Route, config: &Config, uri: &Uri) -> Result<Value, Failure> {
    let described = |page: &[&Model]| page.iter().map(|model| describe(model, format, config)).collect::<Vec<_>>();
    let after = |cursor| query_value(uri, cursor).map_or(0, |name| models.partition_point(|it| *it.name <= *name));
    match format {
        Route::Messages => {
            let (size, before) = (page_size(uri, "limit")?, query_value(uri, "before_id"));
            let rest = &models[after("after_id")..];
            let rest = &rest[..rest.partition_point(|it| before.as_ref().is_none_or(|name| *it.name < **name))];
            let page = if before.is_some() { rest.rchunks(size).next() } else { rest.chunks(size).next() };
            let page = page.unwrap_or_default();
            let [first, last] = [page.first(), page.last()].map(|model| model.map(|model| &model.name));
            Ok(json!({ "data": described(page), "has_more": rest.len() > size, "first_id": first, "last_id": last }))
        }
        Route::GenerateContent => {
            let (size, rest) = (page_size(uri, "pageSize")?, &models[after("pageToken")..]);
            let mut body = json!({ "models": described(&rest[..size.min(rest.len())]) });
            if rest.len() > size {
                body["nextPageToken"] = json!(rest[size - 1].name);
            }
            Ok(body)
        }
        _ => Ok(json!({ "object": "list", "data": described(models) })),
    }
}

fn page_size(uri: &Uri, name: &str) -> Result<usize, Failure> {
    match query_value(uri, name).map(|size| size.parse()) {
        None | Some(Ok(0)) => Ok(MAX_PAGE),
        Some(Ok(size)) => Ok(MAX_PAGE.min(size)),
        Some(Err(_)) => Err(Failure::invalid(format!("`{name}` must be a whole number."))),
    }
}
