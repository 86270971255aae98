//! Which request is which. Anything not named here is refused, so that nothing can go round the meter.

use http::Method;
use http::request::Parts;
use percent_encoding::percent_decode_str;

use super::failure::Failure;
use crate::dialect::PathFields;
use crate::facts::Route;
use crate::types::Name;

/// Every path on which a provider can charge for a request.
pub const METERED_ROUTES: [(&str, Route); 11] = [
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
];

/// Makes an endpoint from the part of a path that its pattern has in braces.
type Handler = fn(&str) -> Option<FreeEndpoint>;

/// Every other route, with its method. Only a `{model}` may have a slash in it.
const FREE_ROUTES: [(&str, &str, Handler); 11] = [
    ("POST", "responses/input_tokens", |_| Some(FreeEndpoint::Count(Route::Responses))),
    ("POST", "messages/count_tokens", |_| Some(FreeEndpoint::Count(Route::Messages))),
    ("GET", "responses/{id}", |id| FreeEndpoint::stored(id, "")),
    ("DELETE", "responses/{id}", |id| FreeEndpoint::stored(id, "")),
    ("GET", "responses/{id}/input_items", |id| FreeEndpoint::stored(id, "/input_items")),
    ("POST", "responses/{id}/cancel", |id| FreeEndpoint::stored(id, "/cancel")),
    ("GET", "models", |_| Some(FreeEndpoint::Models(None))),
    ("GET", "models/{model}", |name| Some(FreeEndpoint::Models(Some(decoded(name)?)))),
    ("GET", "spendgate/allowance", |_| Some(FreeEndpoint::Allowance)),
    ("POST", "spendgate/credits/{credit}/spend", |name| FreeEndpoint::credit(name, CreditAction::Spend)),
    ("POST", "spendgate/credits/{credit}/check", |name| FreeEndpoint::credit(name, CreditAction::Check)),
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

pub(super) fn resolve(head: &mut Parts) -> Resolved {
    let endpoint = Endpoint::of(&head.method, head.uri.path());
    Resolved { error_shape: endpoint.error_shape(), endpoint, path_fields: PathFields::default() }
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
    Credit {
        name: Name,
        action: CreditAction,
    },
    Unknown(Failure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum CreditAction {
    Spend,
    Check,
}

impl Endpoint {
    pub fn of(method: &Method, path: &str) -> Self {
        let Some(path) = path.strip_prefix("/v1/") else {
            return Self::not_found("There is no such route. The base URL must end in /v1.");
        };
        // Anthropic's SDKs add a `/v1` of their own.
        let path = path.strip_prefix("v1/").unwrap_or(path);
        let path = path.strip_suffix('/').unwrap_or(path);
        Self::at(method.as_str(), path).unwrap_or_else(|| {
            let allowed = every_route().find(|(_, pattern)| parameter(pattern, path).is_some());
            Self::not_found(match allowed.filter(|(allowed, _)| method != allowed) {
                Some((allowed, _)) => {
                    format!("Only {allowed} is served on this route. Anything else is not metered, so it is never forwarded.")
                }
                None => "This route is not metered, so it is never forwarded.".to_owned(),
            })
        })
    }

    fn at(method: &str, path: &str) -> Option<Self> {
        if let Some(&(_, route)) = METERED_ROUTES.iter().find(|(its, _)| *its == path) {
            return (method == "POST").then_some(Self::Call(route));
        }
        let mut routes = FREE_ROUTES.into_iter().filter(|(allowed, ..)| *allowed == method);
        routes.find_map(|(_, pattern, handler)| handler(parameter(pattern, path)?)).map(Self::Free)
    }

    fn not_found(message: impl Into<String>) -> Self {
        Self::Free(FreeEndpoint::Unknown(Failure::not_found(message)))
    }

    /// The route whose errors this one's look like.
    pub fn error_shape(&self) -> Route {
        if let Self::Call(route) | Self::Free(FreeEndpoint::Count(route)) = self { *route } else { Route::Chat }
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
