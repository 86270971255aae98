//! Reading and checking JSON.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub trait Json {
    /// The elements of an array, and none of anything else.
    fn items(&self) -> &[Value];

    /// A string, or `""` for anything else.
    fn text(&self) -> &str;

    /// A member that must be a string.
    fn string(&self, name: &str) -> Result<&str>;

    /// A member that must be a whole number.
    fn count(&self, name: &str) -> Result<u64>;

    /// Checks that this is an object, and that `names`, which are separated by spaces, include all of its members.
    fn only(&self, names: &str) -> Result<()>;

    /// Sets a member, unless the value is null.
    fn put(&mut self, name: &str, value: impl serde::Serialize);

    fn append(&mut self, text: &str);

    /// Every string inside it, joined.
    fn all_text(&self) -> String;
}

impl Json for Value {
    fn items(&self) -> &[Value] {
        self.as_array().map_or(&[], Vec::as_slice)
    }

    fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    fn string(&self, name: &str) -> Result<&str> {
        self[name].as_str().with_context(|| format!("`{name}` must be a string: {self}"))
    }

    fn count(&self, name: &str) -> Result<u64> {
        self[name].as_u64().with_context(|| format!("`{name}` must be a count: {self}"))
    }

    fn only(&self, names: &str) -> Result<()> {
        for name in self.as_object().with_context(|| format!("not an object: {self}"))?.keys() {
            ensure!(is_among(name, names), "unknown field `{name}`");
        }
        Ok(())
    }

    fn put(&mut self, name: &str, value: impl serde::Serialize) {
        let value = serde_json::to_value(value).unwrap();
        if !value.is_null() {
            self[name] = value;
        }
    }

    fn append(&mut self, text: &str) {
        *self = format!("{}{text}", self.text()).into();
    }

    fn all_text(&self) -> String {
        match self {
            Value::Array(items) => items.iter().map(Self::all_text).collect(),
            Value::Object(members) => members.values().map(Self::all_text).collect(),
            other => other.text().to_owned(),
        }
    }
}

pub fn is_among(word: &str, words: &str) -> bool {
    words.split_whitespace().any(|known| known == word)
}

/// Whether `name` has 1 to `longest` characters, each an ASCII letter, a digit or one of `others`.
pub fn is_name(name: &str, longest: usize, others: &str) -> bool {
    (1..=longest).contains(&name.len()) && name.chars().all(|it| it.is_ascii_alphanumeric() || others.contains(it))
}

/// A tool call's arguments, which some formats send as text.
pub fn parse_arguments(text: &str) -> Result<Value> {
    serde_json::from_str(text).ok().filter(Value::is_object).with_context(|| format!("bad arguments: {text}"))
}

/// The data of a `data:` URL of this media type, or the whole of a web address.
pub fn media_at(url: &str, media_type: &str) -> Result<String> {
    let data = url.strip_prefix(&format!("data:{media_type};base64,")).or(url.starts_with("https://").then_some(url));
    data.map(str::to_owned).with_context(|| format!("bad media address: {url}"))
}
