//! What a caller may add to the name of a model.

/// `name` without the `[1m]` that Claude Code adds to mark a long context window. No provider knows that suffix.
pub(super) fn without_window(name: &str) -> &str {
    name.strip_suffix("[1m]").or_else(|| name.strip_suffix("[1M]")).unwrap_or(name)
}

/// `name` without a final date such as `-2024-08-06` or `-20240806`, if it has one. Only dates are stripped, or
/// `gpt-4o-mini` would be priced as `gpt-4o`.
pub fn without_date(name: &str) -> Option<&str> {
    ["-20##-##-##", "-20######"].into_iter().find_map(|pattern| {
        let (stem, date) = name.split_at_checked(name.len().checked_sub(pattern.len())?)?;
        let fits = |(wanted, byte): (u8, u8)| if wanted == b'#' { byte.is_ascii_digit() } else { byte == wanted };
        pattern.bytes().zip(date.bytes()).all(fits).then_some(stem)
    })
}

/// The `ft:BASE` of a fine-tune's id, which is `ft:BASE:ORG:SUFFIX:ID`. All fine-tunes of one base have one price.
pub(super) fn fine_tune_base(name: &str) -> Option<&str> {
    let base = name.strip_prefix("ft:")?.split_once(':')?.0;
    Some(&name[.."ft:".len() + base.len()])
}
