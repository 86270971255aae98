//! Putting a pseudonym where a text mentions a user.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

use crate::db::{DbError, from_json, to_json};

pub(super) struct Renaming<'a> {
    pub id: &'a str,
    pub pseudonym: &'a str,
}

impl Renaming<'_> {
    /// Replaces the id wherever it isn't part of a longer word: `ada` in `ada-laptop`, but not in `canada`.
    pub fn in_words(&self, text: &str) -> String {
        let joins = |one: Option<char>, other: Option<char>| {
            [one, other].iter().all(|letter| letter.is_some_and(|letter| letter.is_ascii_alphanumeric()))
        };
        let (mut renamed, mut copied) = (String::new(), 0);
        for (start, id) in text.match_indices(self.id) {
            let (before, after) = (text[..start].chars().next_back(), text[start + id.len()..].chars().next());
            if !joins(before, id.chars().next()) && !joins(id.chars().next_back(), after) {
                renamed.extend([&text[copied..start], self.pseudonym]);
                copied = start + id.len();
            }
        }
        renamed + &text[copied..]
    }

    /// The id as it stands inside a JSON string.
    pub fn escaped_id(&self) -> Result<String, DbError> {
        let quoted = to_json(&self.id)?;
        Ok(quoted[1..quoted.len() - 1].to_owned())
    }

    /// For text that can't be parsed, where every whole mention is replaced.
    pub fn in_damaged_json(&self, text: &[u8]) -> Result<String, DbError> {
        Ok(Renaming { id: &self.escaped_id()?, ..*self }.in_words(&String::from_utf8_lossy(text)))
    }

    /// The pairs stay sorted, since the text is compared whole.
    pub fn in_tags(&self, json: &str) -> Result<String, DbError> {
        let tags: BTreeMap<String, String> = from_json(json)?;
        to_json(&BTreeMap::from_iter(tags.iter().map(|(name, value)| (self.in_words(name), self.in_words(value)))))
    }

    /// Only fields that people fill in are touched, so a user named `chat` or `usd` breaks no record.
    pub fn in_record(&self, json: &str) -> Result<String, DbError> {
        let mut fields: BTreeMap<String, Box<RawValue>> = from_json(json)?;
        for (field, value) in &mut fields {
            let renamed = match (field.as_str(), from_json::<String>(value.get())) {
                ("tags", _) => self.in_tags(value.get())?,
                ("before" | "after", _) if value.get().starts_with('{') => self.in_record(value.get())?,
                ("id" | "user", Ok(text)) if text == self.id => to_json(&self.pseudonym)?,
                ("name" | "reason" | "idempotency_key", Ok(text)) => to_json(&self.in_words(&text))?,
                _ => continue,
            };
            *value = from_json(&renamed)?;
        }
        to_json(&fields)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(id: &str) -> Renaming<'_> {
        Renaming { id, pseudonym: "X" }
    }

    #[test]
    fn only_whole_mentions_are_replaced() {
        assert_eq!(of("ada").in_words("ada, canada, adam, ada-laptop, for_ada"), "X, canada, adam, X-laptop, for_X");
        assert_eq!(of("+4420").in_words("call+4420 not +44201"), "callX not +44201");
        assert_eq!(of("李雷").in_words("退款给李雷了"), "退款给X了");
    }

    #[test]
    fn a_record_keeps_its_own_words_and_exact_numbers() {
        let record = r#"{"amount":0.100000000000000001,"reason":"to \"chat\"","route":"chat","tags":{"by":"chat"}}"#;
        let renamed = r#"{"amount":0.100000000000000001,"reason":"to \"X\"","route":"chat","tags":{"by":"X"}}"#;
        assert_eq!(of("chat").in_record(record).unwrap(), renamed);
    }
}
