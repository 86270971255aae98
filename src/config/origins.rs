//! The `origins` setting: the sites whose pages may call from a browser.

use globset::{Glob, GlobSet};

use super::setting::Setting;
use super::value::{Environment, Value};
use crate::policy::PolicyError as Fault;

const ANY: &str = "*";

/// An origin as browsers write it, in which `*` stands for any text.
pub(super) struct OriginPattern(Glob);

impl Setting for OriginPattern {
    const EXPECTED: &str = "an origin with no path, such as https://app.example.com or http://localhost:*";

    fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim_end_matches('/').to_ascii_lowercase();
        let is_part = |part: &str| {
            !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-._:*[]".contains(&byte))
        };
        // A browser leaves out its scheme's usual port.
        let origin = match text.split_once("://") {
            None if text == ANY => ANY,
            Some(("https", host)) if is_part(host) => text.trim_end_matches(":443"),
            Some(("http", host)) if is_part(host) => text.trim_end_matches(":80"),
            Some((scheme, host)) if is_part(scheme) && is_part(host) => &text,
            _ => return Err(format!("expected {}", Self::EXPECTED)),
        };
        let literals: Vec<_> = origin.split(ANY).map(globset::escape).collect();
        Glob::new(&literals.join(ANY)).map(Self).map_err(|error| error.to_string())
    }
}

/// `None` if any origin is allowed.
pub(super) fn read_origins(
    written: Option<&Vec<Value<OriginPattern>>>,
    environment: Environment,
) -> Result<Option<GlobSet>, Fault> {
    let patterns = environment.list(written)?.filter(|patterns| patterns.iter().all(|it| it.0.glob() != ANY));
    let origins = patterns.map(|patterns| GlobSet::new(patterns.into_iter().map(|OriginPattern(glob)| glob)));
    origins.transpose().map_err(|error| Fault::at(0, format!("`origins`: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_what_a_browser_sends_and_no_more() {
        for (written, sent, other) in [
            ("https://App.Example.com:443/", "https://app.example.com", "https://app.example.com.evil.test"),
            ("https://*.example.com", "https://a.b.example.com", "https://notexample.com"),
            ("http://localhost:*", "http://localhost:5173", "https://localhost:5173"),
            ("http://[::1]:8080", "http://[::1]:8080", "http://1:8080"),
            ("tauri://localhost", "tauri://localhost", "null"),
        ] {
            let matcher = OriginPattern::parse(written).unwrap().0.compile_matcher();
            assert!(matcher.is_match(sent) && !matcher.is_match(other), "{written}");
        }
        for written in ["example.com", "https://example.com/app", "https://", "https://a.test, https://b.test"] {
            assert!(OriginPattern::parse(written).is_err(), "{written}");
        }
    }
}
