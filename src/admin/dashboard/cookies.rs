//! Reading and setting the dashboard's cookies.

use std::time::Duration;

use axum::http::{HeaderMap, header};

/// Each cookie's name and value.
pub(super) fn all(headers: &HeaderMap) -> Vec<(String, String)> {
    let lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let read = |cookie: &str| cookie.trim().split_once('=').map(|(name, value)| (name.to_owned(), value.to_owned()));
    lines.flat_map(|line| Vec::from_iter(line.split(';').filter_map(read))).collect()
}

pub(super) fn get(headers: &HeaderMap, name: &str) -> Option<String> {
    all(headers).into_iter().find_map(|(own, value)| (own == name).then_some(value))
}

/// Whether the page that sent this request was loaded over TLS, which a proxy may have ended.
pub(super) fn is_https(headers: &HeaderMap) -> bool {
    let mut sources = [header::ORIGIN, header::REFERER].into_iter().filter_map(|name| headers.get(name));
    sources.any(|source| source.as_bytes().starts_with(b"https:"))
}

/// A value for `Set-Cookie`. It is `Lax`, since a `Strict` one wouldn't come back with the redirect from the identity
/// provider.
pub(super) fn set(name: &str, value: &str, path: &str, is_https: bool, lifetime: Option<Duration>) -> String {
    let secure = if is_https { "; Secure" } else { "" };
    let max_age = lifetime.map(|lifetime| format!("; Max-Age={}", lifetime.as_secs())).unwrap_or_default();
    format!("{name}={value}; Path={path}; HttpOnly; SameSite=Lax{secure}{max_age}")
}

pub(super) fn clear(name: &str, path: &str) -> String {
    set(name, "", path, false, Some(Duration::ZERO))
}
