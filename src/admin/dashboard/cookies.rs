//! Reading and setting the dashboard's cookies.

use std::time::Duration;

use axum::http::{HeaderMap, header};

pub(super) const SESSION_COOKIE: &str = "spendgate_session";

pub(super) fn get(headers: &HeaderMap, name: &str) -> Option<String> {
    let mut lines = headers.get_all(header::COOKIE).iter().map(|line| String::from_utf8_lossy(line.as_bytes()));
    let named = |cookie: &str| Some(cookie.trim().strip_prefix(name)?.strip_prefix('=')?.to_owned());
    lines.find_map(|line| line.split(';').find_map(named))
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
