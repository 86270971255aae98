//! Letting pages of other origins call from a browser. A key authenticates, never a cookie, so credentials aren't allowed.

use std::convert::Infallible;
use std::future::ready;
use std::time::Duration;

use futures_util::FutureExt;
use http::header::{ACCESS_CONTROL_REQUEST_METHOD, ORIGIN};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Method, Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};

use crate::config::LiveSettings;

/// How long a browser may remember a preflight's answer, and so how long a removed origin can go on calling.
const PREFLIGHT_LIFETIME: Duration = Duration::from_mins(10);
/// The headers of a reply that a page may read, beside the few that it always can.
const EXPOSED: [&str; 20] = [
    "x-spendgate-request-id",
    "x-spendgate-cost-usd",
    "x-spendgate-degraded",
    "x-spendgate-cap",
    "x-spendgate-budget-used",
    "x-spendgate-warning",
    "x-spendgate-error",
    "retry-after",
    "retry-after-ms",
    "x-should-retry",
    "x-ratelimit-limit-requests",
    "x-ratelimit-remaining-requests",
    "x-ratelimit-reset-requests",
    "x-ratelimit-limit-tokens",
    "x-ratelimit-remaining-tokens",
    "x-ratelimit-reset-tokens",
    "x-request-id",
    "request-id",
    "openai-processing-ms",
    "openai-version",
];

/// What a request that has an `Origin` is told.
pub(super) struct Cors {
    /// These headers are then the whole answer, and no key is needed.
    pub is_preflight: bool,
    headers: HeaderMap,
}

impl Cors {
    pub fn of(head: &Parts, settings: &LiveSettings) -> Option<Box<Self>> {
        let origin = head.headers.get(ORIGIN)?;
        let allowed = match &settings.current().config.origins {
            None => AllowOrigin::any(),
            Some(origins) => {
                let is_listed = origin.to_str().is_ok_and(|origin| origins.is_match(origin));
                AllowOrigin::predicate(move |_, _| is_listed)
            }
        };
        let layer = CorsLayer::new()
            .allow_origin(allowed)
            .allow_methods([Method::GET, Method::POST, Method::DELETE])
            // Each SDK has headers of its own, and `*` would not cover `Authorization`.
            .allow_headers(AllowHeaders::mirror_request())
            .expose_headers(EXPOSED.map(HeaderName::from_static))
            .max_age(PREFLIGHT_LIFETIME);
        // The layer runs round an empty reply, so that calls with no `Origin` needn't pass through it.
        let service = layer.layer(service_fn(|_| ready(Ok::<_, Infallible>(Response::new(())))));
        let Ok(response) = service.oneshot(Request::from_parts(head.clone(), ())).now_or_never()?;
        let is_preflight = head.method == Method::OPTIONS && head.headers.contains_key(ACCESS_CONTROL_REQUEST_METHOD);
        Some(Box::new(Self { is_preflight, headers: response.into_parts().0.headers }))
    }

    pub fn add_to(&self, headers: &mut HeaderMap) {
        // `Vary` may have a value already.
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
    }
}
