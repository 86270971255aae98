//! The parameters in a request's query.

use std::borrow::Cow;

use http::request::Parts;
use http::{HeaderValue, Uri};
use url::form_urlencoded;

use crate::gateway::labels::GOOGLE_KEY;

/// The parameters that are meant for the gateway: a key as Gemini's clients send it, and Azure's version.
const OURS: [&str; 2] = ["key", "api-version"];

pub fn query_value<'a>(uri: &'a Uri, name: &str) -> Option<Cow<'a, str>> {
    form_urlencoded::parse(uri.query()?.as_bytes()).find(|(its, _)| its == name).map(|(_, value)| value)
}

/// Removes our parameters from the query, the rest of which may go to a provider. The key becomes a header.
pub(super) fn take_ours(head: &mut Parts) {
    if OURS.iter().all(|name| query_value(&head.uri, name).is_none()) {
        return;
    }
    if let Some(mut key) = query_value(&head.uri, "key").and_then(|key| HeaderValue::try_from(&*key).ok()) {
        key.set_sensitive(true);
        head.headers.entry(GOOGLE_KEY).or_insert(key);
    }
    let pairs = form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes());
    let others = pairs.filter(|(name, _)| !OURS.contains(&&**name));
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
    head.uri = format!("{}?{query}", head.uri.path()).parse().unwrap_or_default();
}
