//! Values from the policy file, each with its line number, so that any later check can say where a mistake is.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::yaml::{quoted, unknown_name};
use super::{Mode, PolicyError};
use crate::facts::Effort;
use crate::types::{Name, Scope, check_pattern, is_pattern};

const MAX_NAME_BYTES: usize = 256;
/// In one list. `check` compares each of a plan's patterns with each of a task's.
const MAX_PATTERNS: usize = 256;

/// The text of a YAML scalar, and its line. Numbers are parsed from the text, so they never pass through a float.
#[derive(Debug, Deserialize)]
#[serde(from = "Spanned<String>")]
pub(super) struct Scalar {
    pub text: String,
    line: u64,
}

impl From<Spanned<String>> for Scalar {
    fn from(spanned: Spanned<String>) -> Self {
        Self { text: spanned.value.trim().to_owned(), line: spanned.referenced.line() }
    }
}

impl Scalar {
    pub fn error(&self, message: impl AsRef<str>) -> PolicyError {
        PolicyError::at(self.line, message)
    }

    pub fn read<T>(&self, parse: impl FnOnce(&str) -> Result<T, String>) -> Result<T, PolicyError> {
        parse(&self.text).map_err(|message| self.error(message))
    }

    /// Reads the text as a name. Names go into headers and logs, so they are short and have no control characters.
    pub fn name(&self) -> Result<Name, PolicyError> {
        if self.text.is_empty() || self.text.len() > MAX_NAME_BYTES || self.text.contains(char::is_control) {
            let rule = format!("use 1 to {MAX_NAME_BYTES} bytes, with no control characters");
            return Err(self.error(format!("{} can't be a name: {rule}", quoted(&self.text))));
        }
        Ok(self.text.as_str().into())
    }

    /// Reads the text as a model's name, or a pattern of names.
    pub fn model(&self) -> Result<Name, PolicyError> {
        let name = self.name()?;
        self.read(check_pattern).map(|()| name)
    }
}

/// Reads a field that may be absent.
pub(super) fn optional<T>(
    field: &Option<Scalar>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Result<Option<T>, PolicyError> {
    field.as_ref().map(|written| written.read(parse)).transpose()
}

pub(super) fn names(list: &Option<Vec<Scalar>>) -> Result<Option<Vec<Name>>, PolicyError> {
    list.as_ref().map(|list| list.iter().map(Scalar::name).collect()).transpose()
}

pub(super) fn model_list(list: &Option<Vec<Scalar>>) -> Result<Option<Vec<Name>>, PolicyError> {
    if let Some(extra) = list.iter().flatten().filter(|model| is_pattern(&model.text)).nth(MAX_PATTERNS) {
        return Err(extra.error(format!("a list of models may have at most {MAX_PATTERNS} patterns")));
    }
    list.as_ref().map(|list| list.iter().map(Scalar::model).collect()).transpose()
}

/// Gives a type a schema that is written in place wherever the type is used.
macro_rules! inline_schema {
    ($name:literal, |$generator:pat_param| $schema:expr) => {
        fn inline_schema() -> bool {
            true
        }

        fn schema_name() -> Cow<'static, str> {
            $name.into()
        }

        fn json_schema($generator: &mut SchemaGenerator) -> Schema {
            $schema
        }
    };
}

impl JsonSchema for Scalar {
    inline_schema!("Scalar", |_| json_schema!({ "type": ["string", "number", "boolean"] }));
}

/// A type that is written as one of a few words.
pub(super) trait Keywords: Copy + 'static {
    const KIND: &str;
    const ALL: &[Self];

    fn word(self) -> &'static str;
}

macro_rules! keywords {
    ($type:ident, $kind:literal, [$($variant:ident),+]) => {
        impl Keywords for $type {
            const KIND: &str = $kind;
            const ALL: &[Self] = &[$(Self::$variant),+];

            fn word(self) -> &'static str {
                self.as_str()
            }
        }
    };
}

keywords!(Mode, "mode", [Hard, Soft, Observe]);
keywords!(Scope, "scope", [User, Org, Key, Run, Ip, Global]);
keywords!(Effort, "reasoning effort", [None, Minimal, Low, Medium, High, Xhigh, Max]);

/// One of `T`'s words, in upper or lower case.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Keyword<T> {
    pub written: Scalar,
    #[serde(skip)]
    of: PhantomData<T>,
}

impl<T: Keywords> Keyword<T> {
    pub fn read(&self) -> Result<T, PolicyError> {
        self.written.read(|text| {
            let found = T::ALL.iter().find(|value| value.word().eq_ignore_ascii_case(text));
            found.copied().ok_or_else(|| unknown_name(T::KIND, text, T::ALL.iter().map(|value| value.word())))
        })
    }
}

impl<T: Keywords> JsonSchema for Keyword<T> {
    // The `enum` is for an editor to offer. The pattern spells out both cases, since JSON Schema has no flag to ignore
    // case.
    inline_schema!("Keyword", |_| {
        let words: Vec<&str> = T::ALL.iter().map(|value| value.word()).collect();
        let any_case = |word: &&str| word.chars().map(|c| format!("[{c}{}]", c.to_ascii_uppercase())).collect();
        let pattern = format!("^({})$", words.iter().map(any_case).collect::<Vec<String>>().join("|"));
        json_schema!({ "anyOf": [{ "enum": words }, { "type": "string", "pattern": pattern }] })
    });
}

/// A YAML map, in the order of the file. A key with nothing under it gives an empty map.
pub(super) struct Entries<T>(pub Vec<(Scalar, T)>);

impl<T> Default for Entries<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Entries<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_option(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for Entries<T> {
    type Value = Self;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a map of names")
    }

    fn visit_none<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_some<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(entry) = map.next_entry()? {
            self.0.push(entry);
        }
        Ok(self)
    }
}

impl<T: JsonSchema> JsonSchema for Entries<T> {
    inline_schema!("Entries", |generator| {
        json_schema!({ "type": ["object", "null"], "additionalProperties": generator.subschema_for::<T>() })
    });
}

pub(super) fn by_name<F, T>(
    entries: &Entries<F>,
    mut load: impl FnMut(&Scalar, &F) -> Result<T, PolicyError>,
) -> Result<BTreeMap<Name, T>, PolicyError> {
    let mut loaded = BTreeMap::new();
    for (name, file) in &entries.0 {
        if loaded.insert(name.name()?, load(name, file)?).is_some() {
            return Err(name.error(format!("{} is given twice", quoted(&name.text))));
        }
    }
    Ok(loaded)
}
