//! Patterns of model names, in which one `*` stands for any text.
//!
//! They are not globs: `[`, `?` and `/` are ordinary in a model's name, and what the star matched is sent upstream.

use std::cmp::max_by_key;

use compact_str::format_compact;

use super::Name;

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

/// Whether a list of names and patterns has a model. With no list, every model passes.
///
/// `model` may itself be a pattern. The answer is then whether the list has every name that it matches.
pub fn allows_model(list: Option<&[Name]>, model: &str) -> bool {
    list.is_none_or(|list| {
        list.iter().any(|name| name == model) || list.iter().any(|name| match_pattern(name, model).is_some())
    })
}

/// Names and patterns that together match exactly what both lists do.
pub fn intersect_models(left: &[impl AsRef<str>], right: &[impl AsRef<str>]) -> Vec<Name> {
    let pairs = left.iter().flat_map(|left| right.iter().map(move |right| (left.as_ref(), right.as_ref())));
    let mut common: Vec<Name> = pairs.flat_map(|(left, right)| intersect(left, right)).collect();
    common.sort_unstable();
    common.dedup();
    common
}

fn intersect(left: &str, right: &str) -> Vec<Name> {
    let in_both = |name: &Name| match_pattern(left, name).and(match_pattern(right, name)).is_some();
    let (Some(left), Some(right)) = (left.split_once('*'), right.split_once('*')) else {
        return [left, right].into_iter().map(Name::from).filter(in_both).collect();
    };
    let [start, end] = [(left.0, right.0), (left.1, right.1)].map(|(a, b)| max_by_key(a, b, |text| text.len()));
    // A name's start and end may share letters: `ab*` and `*bc` both match `abc`, which `ab*bc` doesn't.
    let overlaps = start.char_indices().filter_map(|(at, _)| end.strip_prefix(&start[at..]));
    let names = overlaps.map(|rest| format_compact!("{start}{rest}"));
    names.chain([format_compact!("{start}*{end}")]).filter(in_both).collect()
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

    /// Every text of `a` and `b`, up to this length.
    fn texts(longest: u32) -> impl Iterator<Item = String> + Clone {
        (1..2u32 << longest).map(|bits| format!("{bits:b}")[1..].replace('0', "a").replace('1', "b"))
    }

    #[test]
    fn an_intersection_matches_what_both_sides_do() {
        let patterns = texts(2).flat_map(|start| texts(2).map(move |end| format!("{start}*{end}")));
        let all: Vec<String> = patterns.chain(texts(2)).collect();
        for (left, right) in all.iter().flat_map(|left| all.iter().map(move |right| (left, right))) {
            let common = intersect_models(&[left], &[right]);
            for name in texts(5) {
                let in_both = match_pattern(left, &name).and(match_pattern(right, &name)).is_some();
                assert_eq!(allows_model(Some(&common), &name), in_both, "{left} and {right} on {name}");
            }
        }
    }
}
