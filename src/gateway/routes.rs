//! Which request is which. Anything not named here is refused, so that nothing can go round the meter.

mod query;

use std::borrow::Cow;

use http::HeaderMap;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use self::BatchAction::{Cancel, Content, Create, Delete, Get, List};
use self::BatchResource::{Batches, Files, MessageBatches};
pub(super) use self::query::query_value;
use super::failure::Failure;
use super::labels::GOOGLE_KEY;
use crate::dialect::PathFields;
use crate::facts::Route;
use crate::types::Name;

/// Every path on which a provider can charge for a request.
pub const METERED_ROUTES: [(&str, Route); 16] = [
    ("chat/completions", Route::Chat),
    ("responses", Route::Responses),
    ("messages", Route::Messages),
    ("embeddings", Route::Embeddings),
    ("completions", Route::Completions),
    ("images/generations", Route::Images),
    ("images/edits", Route::ImageEdits),
    ("audio/speech", Route::Speech),
    ("audio/transcriptions", Route::Transcriptions),
    ("audio/translations", Route::Translations),
    ("moderations", Route::Moderations),
    ("rerank", Route::Rerank),
    ("models/{model}:generateContent", Route::GenerateContent),
    (STREAM_GENERATE_CONTENT, Route::GenerateContent),
    ("models/{model}:embedContent", Route::EmbedContent),
    ("models/{model}:batchEmbedContents", Route::BatchEmbedContents),
];

const STREAM_GENERATE_CONTENT: &str = "models/{model}:streamGenerateContent";

/// What each vendor's SDKs put before a route, with the format that it implies. The first that matches is taken.
const PREFIXES: [(&str, Option<Route>); 7] = [
    ("v1/", None),
    ("openai/v1/", Some(Route::Chat)),
    ("openai/", Some(Route::Chat)),
    ("anthropic/v1/", Some(Route::Messages)),
    ("v1beta/openai/", Some(Route::Chat)),
    ("v1beta/", Some(Route::GenerateContent)),
    ("v1alpha/", Some(Route::GenerateContent)),
];

/// Makes an endpoint from the part of a path that its pattern has in braces.
type Handler = fn(&str) -> Option<FreeEndpoint>;

/// Every other route, with its method. Only a `{model}` may have a slash in it.
const FREE_ROUTES: [(&str, &str, Handler); 28] = [
    ("POST", "responses/input_tokens", |_| Some(FreeEndpoint::Count(Route::Responses))),
    ("POST", "messages/count_tokens", |_| Some(FreeEndpoint::Count(Route::Messages))),
    ("POST", "models/{model}:countTokens", |_| Some(FreeEndpoint::Count(Route::GenerateContent))),
    ("GET", "responses/{id}", |id| FreeEndpoint::stored(id, "")),
    ("DELETE", "responses/{id}", |id| FreeEndpoint::stored(id, "")),
    ("GET", "responses/{id}/input_items", |id| FreeEndpoint::stored(id, "/input_items")),
    ("POST", "responses/{id}/cancel", |id| FreeEndpoint::stored(id, "/cancel")),
    ("GET", "models", |_| Some(FreeEndpoint::Models(None))),
    ("GET", "models/{model}", |name| Some(FreeEndpoint::Models(Some(decoded(name)?)))),
    ("GET", "spendgate/allowance", |_| Some(FreeEndpoint::Allowance)),
    ("POST", "spendgate/tokens", |_| Some(FreeEndpoint::Mint)),
    ("POST", "spendgate/credits/{credit}/spend", |name| FreeEndpoint::credit(name, CreditAction::Spend)),
    ("POST", "spendgate/credits/{credit}/check", |name| FreeEndpoint::credit(name, CreditAction::Check)),
    ("POST", "files", |id| Files.route(Create, id)),
    ("GET", "files", |id| Files.route(List, id)),
    ("GET", "files/{id}", |id| Files.route(Get, id)),
    ("GET", "files/{id}/content", |id| Files.route(Content, id)),
    ("DELETE", "files/{id}", |id| Files.route(Delete, id)),
    ("POST", "batches", |id| Batches.route(Create, id)),
    ("GET", "batches", |id| Batches.route(List, id)),
    ("GET", "batches/{id}", |id| Batches.route(Get, id)),
    ("POST", "batches/{id}/cancel", |id| Batches.route(Cancel, id)),
    ("POST", "messages/batches", |id| MessageBatches.route(Create, id)),
    ("GET", "messages/batches", |id| MessageBatches.route(List, id)),
    ("GET", "messages/batches/{id}", |id| MessageBatches.route(Get, id)),
    ("GET", "messages/batches/{id}/results", |id| MessageBatches.route(Content, id)),
    ("POST", "messages/batches/{id}/cancel", |id| MessageBatches.route(Cancel, id)),
    ("DELETE", "messages/batches/{id}", |id| MessageBatches.route(Delete, id)),
];

/// The method and the path of each route under `/v1/`.
pub fn every_route() -> impl Iterator<Item = (&'static str, &'static str)> {
    METERED_ROUTES.iter().map(|&(path, _)| ("POST", path)).chain(FREE_ROUTES.map(|(method, path, _)| (method, path)))
}

/// What a request's head says of it.
pub(super) struct Resolved {
    pub endpoint: Endpoint,
    pub path_fields: PathFields,
    /// The route whose format the caller speaks, and so expects errors in.
    pub error_shape: Route,
}

/// Finds a request's route. A key in the query is moved to a header, so that it can't be forwarded with the query.
pub(super) fn resolve(head: &mut Parts) -> Resolved {
    query::take_ours(head);
    let mut path_fields = PathFields::default();
    let (endpoint, implied) = match split_prefix(head.uri.path()) {
        Some((path, implied)) => (Endpoint::of(head, path, &mut path_fields), implied),
        None => (Endpoint::not_found("There is no such route. The base URL must end in /v1."), None),
    };
    let error_shape = match endpoint {
        Endpoint::Call(route) | Endpoint::Free(FreeEndpoint::Count(route)) => route,
        Endpoint::Free(FreeEndpoint::Batch(BatchRoute { resource: MessageBatches, .. })) => Route::Messages,
        Endpoint::Free(FreeEndpoint::Models(_) | FreeEndpoint::Batch(_) | FreeEndpoint::Unknown(_)) => {
            implied.unwrap_or_else(|| format_of_client(&head.headers))
        }
        Endpoint::Free(_) => Route::Chat,
    };
    Resolved { endpoint, path_fields, error_shape }
}

/// Returns the route that follows a known prefix, and the format that the prefix implies.
fn split_prefix(path: &str) -> Option<(&str, Option<Route>)> {
    let split = |path: &'_ str| PREFIXES.into_iter().find(|(prefix, _)| path.starts_with(prefix));
    let path = path.strip_prefix('/')?;
    let path = path.strip_suffix('/').unwrap_or(path);
    // It is the only route of Cohere's second version that is served.
    if matches!(path, "v2/rerank" | "v1/v2/rerank") {
        return Some(("rerank", None));
    }
    // An SDK that adds a prefix of its own may have been given a base URL that ends in one.
    let (outer, implied) = split(path)?;
    let path = &path[outer.len()..];
    Some(split(path).map_or((path, implied), |(inner, implied)| (&path[inner.len()..], implied)))
}

/// For the paths that all formats share. Anthropic's and Google's clients each send a header of their own.
fn format_of_client(headers: &HeaderMap) -> Route {
    if headers.contains_key("anthropic-version") {
        Route::Messages
    } else if headers.contains_key(GOOGLE_KEY) || headers.contains_key("x-goog-api-client") {
        Route::GenerateContent
    } else {
        Route::Chat
    }
}

/// The route in whose format this request expects an error.
pub fn error_shape_of(mut head: Parts) -> Route {
    resolve(&mut head).error_shape
}

pub(super) enum Endpoint {
    Call(Route),
    Free(FreeEndpoint),
}

/// A route on which no provider charges.
pub(super) enum FreeEndpoint {
    /// Counting the input of a call on this route.
    Count(Route),
    /// A request about one stored response. `action` is what follows the id in the path.
    Stored {
        id: Name,
        action: &'static str,
    },
    /// All of them, or one.
    Models(Option<Name>),
    Allowance,
    Mint,
    Credit {
        name: Name,
        action: CreditAction,
    },
    Batch(BatchRoute),
    Unknown(Failure),
}

pub(super) struct BatchRoute {
    pub resource: BatchResource,
    pub action: BatchAction,
    /// Empty on the route of a whole list.
    pub id: Name,
}

#[derive(Clone, Copy)]
pub(super) enum BatchResource {
    Files,
    Batches,
    MessageBatches,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum BatchAction {
    Create,
    List,
    Get,
    /// A file's contents, or a batch's results.
    Content,
    Cancel,
    Delete,
}

impl BatchResource {
    fn route(self, action: BatchAction, id: &str) -> Option<FreeEndpoint> {
        Some(FreeEndpoint::Batch(BatchRoute { resource: self, action, id: id.into() }))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CreditAction {
    Spend,
    Check,
}

impl Endpoint {
    /// Finds the endpoint of a path without its prefix, and fills `fields` with what the path says of the call.
    fn of(head: &Parts, mut path: &str, fields: &mut PathFields) -> Self {
        // Azure's clients put the deployment, which names the model, before the route.
        if let Some((deployment, route)) = path.strip_prefix("deployments/").and_then(|rest| rest.split_once('/')) {
            (fields.model, path) = (decoded(deployment), route);
        }
        // Some HTTP libraries escape the colon before one of Gemini's methods.
        let path =
            &*if path.contains('%') { path.replace("%3A", ":").replace("%3a", ":").into() } else { Cow::from(path) };
        if let Some((model, _)) = path.strip_prefix("models/").and_then(|rest| rest.rsplit_once(':')) {
            let is_stream = parameter(STREAM_GENERATE_CONTENT, path).is_some();
            if is_stream && query_value(&head.uri, "alt").as_deref() != Some("sse") {
                let message = "A stream is served only as server-sent events. Add `?alt=sse` to the URL.";
                return Self::Free(FreeEndpoint::Unknown(Failure::invalid(message)));
            }
            let model = percent_decode_str(model).decode_utf8_lossy();
            *fields = PathFields { model: Some(model.trim_start_matches("models/").into()), stream: Some(is_stream) };
        }
        let method = &head.method;
        Self::at(method.as_str(), path).unwrap_or_else(|| {
            // `models/{model}` matches any of Gemini's methods too.
            let allowed = every_route().find(|(_, pattern)| parameter(pattern, path).is_some() && pattern.contains(':') == fields.stream.is_some());
            Self::not_found(match allowed.filter(|(allowed, _)| method != allowed) {
                Some((allowed, _)) => {
                    format!("Only {allowed} is served on this route. Anything else is not metered, so it is never forwarded.")
                }
                None => "This route is not metered, so it is never forwarded.".to_owned(),
            })
        })
    }

    fn at(method: &str, path: &str) -> Option<Self> {
        if let Some(&(_, route)) = METERED_ROUTES.iter().find(|(pattern, _)| parameter(pattern, path).is_some()) {
            return (method == "POST").then_some(Self::Call(route));
        }
        let mut routes = FREE_ROUTES.into_iter().filter(|(allowed, ..)| *allowed == method);
        routes.find_map(|(_, pattern, handler)| handler(parameter(pattern, path)?)).map(Self::Free)
    }

    fn not_found(message: impl Into<String>) -> Self {
        Self::Free(FreeEndpoint::Unknown(Failure::not_found(message)))
    }
}

impl FreeEndpoint {
    fn stored(id: &str, action: &'static str) -> Option<Self> {
        Some(Self::Stored { id: id.into(), action })
    }

    fn credit(name: &str, action: CreditAction) -> Option<Self> {
        Some(Self::Credit { name: decoded(name)?, action })
    }
}

/// What the path has in place of the pattern's braces, if it matches.
fn parameter<'a>(pattern: &str, path: &'a str) -> Option<&'a str> {
    let Some((before, rest)) = pattern.split_once('{') else { return (pattern == path).then_some("") };
    let (name, after) = rest.split_once('}')?;
    path.strip_prefix(before)?.strip_suffix(after).filter(|value| name == "model" || !value.contains('/'))
}

fn decoded(segment: &str) -> Option<Name> {
    percent_decode_str(segment).decode_utf8().ok().map(Name::from)
}
