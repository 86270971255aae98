//! Which of a caller's headers go on to a provider, and how much of them and of a query.
//!
//! A server may answer a head that is too large by closing its HTTP/2 connection, which other callers' calls share.
//! The bounds are well under nginx's, which are 8 KiB for a field, and 4 KiB before 1.19.7.

use http::{HeaderMap, HeaderName};
use url::{Position, Url};

use crate::vendors::ProviderKind;

/// For all the lines of one header.
const MAX_HEADER_BYTES: usize = 2048;
const MAX_BYTES_OF_HEADERS: usize = 4096;
/// What HTTP/2 counts for a line, beside its name and value.
const LINE_BYTES: usize = 32;
/// For the caller's part of a URL, once it is escaped.
const MAX_TARGET_BYTES: usize = 3072;

/// Not `OpenAI-Organization` or `OpenAI-Project`, with which a caller could choose who is billed.
pub(super) static PASSED_UP: [HeaderName; 4] = [
    HeaderName::from_static("openai-beta"),
    CLIENT_REQUEST_ID,
    // Codex says with these how its request is laid out.
    HeaderName::from_static("x-codex-beta-features"),
    HeaderName::from_static("x-openai-internal-codex-responses-lite"),
];
const CLIENT_REQUEST_ID: HeaderName = HeaderName::from_static("x-client-request-id");
pub(super) const ANTHROPIC_VERSION: HeaderName = HeaderName::from_static("anthropic-version");
pub(super) static PASSED_TO_ANTHROPIC: [HeaderName; 2] = [ANTHROPIC_VERSION, HeaderName::from_static("anthropic-beta")];

/// Checks the headers that any provider might get. The error is a sentence for the caller.
pub fn check_forwarded_headers(callers: &HeaderMap) -> Result<(), String> {
    let size = |name: &str, value: &[u8]| name.len() + value.len() + LINE_BYTES;
    if callers.iter().map(|(name, value)| size(name.as_str(), value.as_bytes())).sum::<usize>() <= MAX_HEADER_BYTES {
        return Ok(());
    }
    let mut cache_keys = Vec::from_iter(ProviderKind::ALL.iter().filter_map(|kind| kind.facts().cache_key_header));
    cache_keys.dedup();
    let mut total = 0;
    for name in PASSED_UP.iter().chain(&PASSED_TO_ANTHROPIC).map(HeaderName::as_str).chain(cache_keys) {
        let bytes: usize = callers.get_all(name).iter().map(|value| size(name, value.as_bytes())).sum();
        if bytes > MAX_HEADER_BYTES {
            return Err(format!("The header `{name}` goes to the provider, and may take {MAX_HEADER_BYTES} bytes."));
        }
        total += bytes;
    }
    if total > MAX_BYTES_OF_HEADERS {
        return Err(format!("The headers that go to the provider may take {MAX_BYTES_OF_HEADERS} bytes in all."));
    }
    Ok(())
}

/// Checks a path and a query that are the caller's own. The error is a sentence for the caller.
pub fn check_forwarded_target(path: &str, query: &str) -> Result<(), String> {
    let mut url = Url::parse("http://host").expect("the URL is valid");
    url.set_path(path);
    add_query(&mut url, query);
    if url[Position::BeforePath..].len() > MAX_TARGET_BYTES {
        return Err(format!("The path and the query go to the provider, and may take {MAX_TARGET_BYTES} bytes."));
    }
    Ok(())
}

pub(super) fn add_query(url: &mut Url, query: &str) {
    if !query.is_empty() {
        url.query_pairs_mut().extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
    }
}

/// The headers that a provider may get, and that may change its input: a beta can add a hidden prompt.
fn option_names() -> impl Iterator<Item = &'static HeaderName> {
    PASSED_UP.iter().chain(&PASSED_TO_ANTHROPIC).filter(|&name| name != CLIENT_REQUEST_ID)
}

pub fn is_option(name: &HeaderName) -> bool {
    option_names().any(|option| option == name)
}

/// The caller's values of those headers.
pub fn options_in(callers: &HeaderMap) -> Vec<u8> {
    let lines = option_names().flat_map(|name| callers.get_all(name).iter().map(move |value| (name, value)));
    lines
        .flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"])
        .collect::<Vec<&[u8]>>()
        .concat()
}
