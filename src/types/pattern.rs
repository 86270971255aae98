//! Patterns of model names, in which one `*` stands for any text.
//!
//! They are not globs: `[`, `?` and `/` are ordinary in a model's name, and what the star matched is sent upstream.

pub fn is_pattern(name: &str) -> bool {
    name.contains('*')
}

/// What the star stands for in `name`, if the pattern matches it. A plain name matches only itself, with nothing.
pub fn match_pattern<'a>(pattern: &str, name: &'a str) -> Option<&'a str> {
    match pattern.split_once('*') {
        Some((before, after)) => name.strip_prefix(before)?.strip_suffix(after),
        None => (pattern == name).then_some(""),
    }
}

/// Checks a name that may be a pattern.
pub fn check_pattern(name: &str) -> Result<(), String> {
    match name.matches('*').count() {
        0 | 1 => Ok(()),
        _ => Err(format!("the pattern `{name}` has more than one `*`: use one, as in `ollama/*`")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_star_takes_what_is_between_its_neighbours() {
        assert_eq!(match_pattern("ollama/*", "ollama/hf.co/qwen3:8b"), Some("hf.co/qwen3:8b"));
        assert_eq!(match_pattern("gpt-*-mini", "gpt-5.4-mini"), Some("5.4"));
        assert_eq!(match_pattern("a*a", "a"), None);
        assert_eq!([match_pattern("o3", "o3"), match_pattern("o3", "o3-pro")], [Some(""), None]);
    }
}
