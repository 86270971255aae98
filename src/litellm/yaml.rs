//! Writing YAML as a person would: short maps on one line, quotes only where needed, and comments.

use std::sync::LazyLock;

use regex::Regex;
use rust_decimal::Decimal;

const LINE_WIDTH: usize = 120;
const MAX_NAME_BYTES: usize = 256;
/// Beside the control characters, YAML reads these as line breaks or refuses them.
const NOT_IN_YAML: [char; 5] = ['\u{2028}', '\u{2029}', '\u{feff}', '\u{fffe}', '\u{ffff}'];
const KEYWORDS: [&str; 9] = ["null", "true", "false", "yes", "no", "on", "off", "y", "n"];

static PLAIN: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"^[A-Za-z][A-Za-z0-9_./@-]*$").expect("the pattern is valid"));

/// The fields of a map. Each value is already YAML.
pub(super) type Fields = Vec<(&'static str, String)>;

/// The text as a YAML string.
pub(super) fn quote(text: &str) -> String {
    let is_plain = PLAIN.is_match(text) && !KEYWORDS.iter().any(|keyword| keyword.eq_ignore_ascii_case(text));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// Whether the text can be written as the name of a model, plan or the like, and be read back the same.
pub(super) fn is_name(text: &str) -> bool {
    let is_odd = |letter: char| letter.is_control() || NOT_IN_YAML.contains(&letter);
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(is_odd) && !text.contains("${") && text.trim() == text
}

pub(super) fn dollars(amount: Decimal) -> String {
    let amount = amount.normalize();
    if amount.scale() == 1 { format!("${amount}0") } else { format!("${amount}") }
}

pub(super) fn list<S: AsRef<str>>(names: impl IntoIterator<Item = S>) -> String {
    format!("[{}]", names.into_iter().map(|name| quote(name.as_ref())).collect::<Vec<_>>().join(", "))
}

pub(super) fn flow_map<K: AsRef<str>>(fields: &[(K, String)]) -> String {
    let fields: Vec<_> = fields.iter().map(|(key, value)| format!("{}: {value}", key.as_ref())).collect();
    if fields.is_empty() { "{}".to_owned() } else { format!("{{ {} }}", fields.join(", ")) }
}

#[derive(Default)]
pub(super) struct Writer(pub String);

impl Writer {
    pub fn line(&mut self, depth: usize, text: &str) {
        self.0 += &format!("{}{text}\n", "  ".repeat(depth));
    }

    pub fn fields(&mut self, depth: usize, fields: &[(&str, String)]) {
        for (key, value) in fields {
            self.line(depth, &format!("{key}: {value}"));
        }
    }

    /// A named map: on one line if it fits, and else a line for each field.
    pub fn map(&mut self, depth: usize, name: &str, fields: &Fields) {
        let short = format!("{}: {}", quote(name), flow_map(fields));
        if fields.is_empty() || 2 * depth + short.len() <= LINE_WIDTH {
            self.line(depth, &short);
        } else {
            self.line(depth, &format!("{}:", quote(name)));
            self.fields(depth + 1, fields);
        }
    }

    /// A list of names: on one line if it fits, and else a line for each.
    pub fn names(&mut self, depth: usize, key: &str, names: &[&str]) {
        let short = format!("{key}: {}", list(names));
        if 2 * depth + short.len() <= LINE_WIDTH {
            self.line(depth, &short);
        } else {
            self.line(depth, &format!("{key}:"));
            names.iter().for_each(|name| self.line(depth + 1, &format!("- {}", quote(name))));
        }
    }
}
