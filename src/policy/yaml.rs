//! Reads YAML into a type, with errors that give the line and the nearest valid name.

use std::fmt;

use serde::de::DeserializeOwned;
use serde_saphyr::{DuplicateKeyPolicy, Error, MessageFormatter, NonFiniteFloatPolicy, Options, UserMessageFormatter};

/// The largest config or policy file.
pub const MAX_YAML_BYTES: usize = 1_000_000;
/// How much aliases may expand to, in YAML events and in bytes of text.
const MAX_ALIAS_EVENTS: usize = 100_000;
const MAX_EXPANDED_BYTES: usize = 8 * MAX_YAML_BYTES;
const MAX_CHOICES_LISTED: usize = 24;
const MAX_QUOTED_CHARS: usize = 64;
/// The Jaro-Winkler similarity from which a name is offered as what was meant.
const SIMILAR_ENOUGH: f64 = 0.8;

/// Why a file was refused. It never quotes a line of the file, since a config holds secrets.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct PolicyError {
    pub line: Option<u64>,
    pub message: String,
}

impl PolicyError {
    /// An error on this line. The parser gives line 0 when it knows of none.
    pub fn at(line: u64, message: impl AsRef<str>) -> Self {
        Self { line: (line > 0).then_some(line), message: message.as_ref().replace(char::is_control, "\u{fffd}") }
    }
}

impl fmt::Display for PolicyError {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "line {line}: {}", self.message),
            None => out.write_str(&self.message),
        }
    }
}

/// Parses a YAML file within the size limits. A file with only comments reads as an empty map.
pub fn parse_yaml<T: DeserializeOwned>(text: &str) -> Result<T, PolicyError> {
    parse_with(text, |_| {})
}

/// Parses another program's file in the same way, but leaves repeated fields and values such as `.inf` to `T`.
pub fn parse_foreign_yaml<T: DeserializeOwned>(text: &str) -> Result<T, PolicyError> {
    parse_with(text, |options| {
        options.duplicate_keys = DuplicateKeyPolicy::PassThrough;
        options.non_finite_float_policy = NonFiniteFloatPolicy::AsString;
    })
}

fn parse_with<T: DeserializeOwned>(text: &str, adjust: impl FnOnce(&mut Options)) -> Result<T, PolicyError> {
    if text.len() > MAX_YAML_BYTES {
        let message = format!("the file is too large: {} bytes, and the most is {MAX_YAML_BYTES}", text.len());
        return Err(PolicyError::at(0, message));
    }
    let mut options = serde_saphyr::options! {
        with_snippet: false,
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_total_scalar_bytes: MAX_EXPANDED_BYTES,
            // Many plans may share one anchored ladder. The limit on events already stops runaway expansion.
            enforce_alias_anchor_ratio: false,
        },
    };
    options.alias_limits.max_total_replayed_events = MAX_ALIAS_EVENTS;
    adjust(&mut options);
    let document: Result<Option<T>, Error> = serde_saphyr::from_str_with_options(text, options);
    document.transpose().unwrap_or_else(|| serde_saphyr::from_str("{}")).map_err(|error| {
        let line = error.location().map_or(0, |location| location.line());
        // Text pasted from a web page often has non-breaking spaces, which are invisible.
        let is_pasted = (1..).zip(text.lines()).any(|(number, text)| number == line && text.contains('\u{a0}'));
        let hint = if is_pasted { " (the line has a non-breaking space: use a plain one)" } else { "" };
        let hint =
            if is_at_a_star(text, &error) { ". If this is a pattern, put it in quotes: \"*-mini\"" } else { hint };
        PolicyError::at(line, cause(error.original_error()) + hint)
    })
}

/// Whether the error is at a `*`, which YAML reads as the start of an alias.
fn is_at_a_star(text: &str, error: &Error) -> bool {
    let is_bad_alias = matches!(error.original_error(), Error::UnknownAnchor { .. } | Error::ExternalMessage { .. });
    error.location().filter(|_| is_bad_alias).is_some_and(|at| {
        let line = text.lines().nth((at.line() as usize).saturating_sub(1)).unwrap_or_default();
        line.chars().nth((at.column() as usize).saturating_sub(1)) == Some('*')
    })
}

fn cause(error: &Error) -> String {
    match error {
        Error::SerdeUnknownField { field, expected, .. } => unknown_field(field, expected),
        Error::SerdeUnknownVariant { variant, expected, .. } => unknown_name("value", variant, expected),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Error::Unexpected { expected: "mapping start", .. } => "expected a map of `name: value`, or {}".to_owned(),
        Error::Unexpected { expected: "sequence start", .. } => "expected a list here, such as [a, b]".to_owned(),
        Error::Unexpected { expected: "string scalar", .. } => "expected one value here, not a list or map".to_owned(),
        Error::NullIntoString { .. } => "a value is missing here".to_owned(),
        other => UserMessageFormatter.format_message(other).into_owned(),
    }
}

/// The message for an unknown field. A slip of punctuation can turn a secret value into a field name, so the name is
/// quoted only if it looks like one.
fn unknown_field(field: &str, known: &[&str]) -> String {
    if let Some((name, _)) = field.split_once(':').filter(|(name, _)| known.contains(name)) {
        format!("put a space after `{name}:`")
    } else if field.starts_with(|first: char| first.is_ascii_digit()) {
        "a comma inside { } ends the value: put the amount in quotes, as in \"$1,000\", or leave the comma out".into()
    } else if field.chars().all(|letter| letter.is_alphabetic() || "_- ".contains(letter))
        || nearest(field, known).is_some_and(|name| strsim::levenshtein(field, name) <= 2)
    {
        unknown_name("field", field, known)
    } else {
        format!("unknown field. The choices are: {}", known.join(", "))
    }
}

/// A message that names what was not found, the nearest choice, and all the choices if they are few.
pub fn unknown_name<S: AsRef<str>>(kind: &str, name: &str, choices: impl IntoIterator<Item = S>) -> String {
    let choices: Vec<S> = choices.into_iter().collect();
    let choices: Vec<&str> = choices.iter().map(AsRef::as_ref).collect();
    let hint = nearest(name, &choices).map_or(".".to_owned(), |nearest| format!("; did you mean `{nearest}`?"));
    let listing = match choices.len() {
        0 => " None is declared".to_owned(),
        1..=MAX_CHOICES_LISTED => format!(" The choices are: {}", choices.join(", ")),
        _ => String::new(),
    };
    format!("unknown {kind} {}{hint}{listing}", quoted(name))
}

fn nearest<'a>(name: &str, choices: &[&'a str]) -> Option<&'a str> {
    let name = name.chars().take(MAX_QUOTED_CHARS).collect::<String>().to_lowercase();
    let scored = choices.iter().rev().map(|choice| (strsim::jaro_winkler(&name, &choice.to_lowercase()), *choice));
    scored.filter(|(score, _)| *score >= SIMILAR_ENOUGH).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, choice)| choice)
}

/// Puts text from a file in backticks, truncated and safe to print.
pub(super) fn quoted(text: &str) -> String {
    let start: String = text.chars().take(MAX_QUOTED_CHARS).collect();
    let more = if start.len() < text.len() { "…" } else { "" };
    format!("`{}{more}`", start.replace(char::is_control, "\u{fffd}"))
}
