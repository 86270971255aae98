//! Values as the file has them, and the expansion of `${NAME}` in them.
//!
//! Expansion follows parsing, so a variable's text is never read as YAML and comments are never expanded.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::setting::Setting;
use crate::policy::{PolicyError as Fault, unknown_name};
use crate::types::Name;

// A value with the line it starts on. A doc comment here would replace the description of `T` in the schema.
#[derive(Deserialize, JsonSchema)]
#[serde(from = "Spanned<T>")]
#[schemars(!from, transparent, inline)]
pub(super) struct Located<T> {
    pub value: T,
    #[schemars(skip)]
    line: u64,
}

impl<T> From<Spanned<T>> for Located<T> {
    fn from(spanned: Spanned<T>) -> Self {
        Self { value: spanned.value, line: spanned.referenced.line() }
    }
}

impl<T> Located<T> {
    pub fn fault(&self, message: impl AsRef<str>) -> Fault {
        Fault::at(self.line, message)
    }
}

/// A scalar's text, yet to be expanded and read as a `T`. It has no `Debug`, as it may be a secret.
#[derive(Deserialize)]
#[serde(transparent)]
pub(super) struct Value<T> {
    written: Located<String>,
    #[serde(skip)]
    of: PhantomData<T>,
}

impl<T> Value<T> {
    pub fn line(&self) -> u64 {
        self.written.line
    }

    pub fn fault(&self, message: impl AsRef<str>) -> Fault {
        self.written.fault(message)
    }

    fn has_variable(&self) -> bool {
        self.written.value.contains("${")
    }
}

impl Value<Name> {
    /// The text before expansion. It is safe to quote in a message, since it has a variable's name and never its value.
    pub fn as_written(&self) -> &str {
        &self.written.value
    }

    pub fn unknown<S: AsRef<str>>(&self, kind: &str, choices: impl IntoIterator<Item = S>) -> Fault {
        self.fault(unknown_name(kind, self.as_written(), choices))
    }
}

impl<T: Setting> JsonSchema for Value<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "Value".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        match T::choices(generator) {
            Some(choices) => json_schema!({ "anyOf": [choices, { "type": "string", "pattern": "\\$\\{" }] }),
            None => json_schema!({ "type": ["string", "number", "boolean"] }),
        }
    }
}

/// One value, or a list of them.
#[derive(Deserialize)]
#[serde(try_from = "Spanned<Scalars>", bound = "")]
pub(super) struct OneOrMany<T>(pub Located<Vec<Value<T>>>);

enum Scalars {
    One(String),
    /// YAML has read it as a number or a boolean. This is its usual spelling, if it has one.
    Typed(Option<String>),
    Many(Vec<Located<String>>),
}

impl<T> TryFrom<Spanned<Scalars>> for OneOrMany<T> {
    type Error = &'static str;

    fn try_from(Spanned { value, referenced, defined }: Spanned<Scalars>) -> Result<Self, Self::Error> {
        let line = referenced.line();
        let scalars = match value {
            Scalars::One(value) => vec![Located { value, line }],
            Scalars::Typed(Some(value)) if value.len() as u64 == defined.span().len() => vec![Located { value, line }],
            Scalars::Typed(_) => return Err("YAML reads this as a number or a boolean: put it in quotes"),
            Scalars::Many(scalars) => scalars,
        };
        let value = scalars.into_iter().map(|written| Value { written, of: PhantomData }).collect();
        Ok(Self(Located { value, line }))
    }
}

impl<'de> Deserialize<'de> for Scalars {
    fn deserialize<D: Deserializer<'de>>(yaml: D) -> Result<Self, D::Error> {
        yaml.deserialize_any(ScalarsVisitor)
    }
}

struct ScalarsVisitor;

impl<'de> Visitor<'de> for ScalarsVisitor {
    type Value = Scalars;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value, or a list of them")
    }

    fn visit_str<E>(self, text: &str) -> Result<Scalars, E> {
        Ok(Scalars::One(text.to_owned()))
    }

    // The default errors of these would quote the value, which may be a secret.
    fn visit_bool<E>(self, word: bool) -> Result<Scalars, E> {
        Ok(Scalars::Typed(Some(word.to_string())))
    }

    fn visit_u64<E>(self, number: u64) -> Result<Scalars, E> {
        Ok(Scalars::Typed(Some(number.to_string())))
    }

    fn visit_u128<E>(self, number: u128) -> Result<Scalars, E> {
        Ok(Scalars::Typed(Some(number.to_string())))
    }

    fn visit_i64<E>(self, number: i64) -> Result<Scalars, E> {
        Ok(Scalars::Typed(Some(number.to_string())))
    }

    fn visit_f64<E>(self, _: f64) -> Result<Scalars, E> {
        Ok(Scalars::Typed(None))
    }

    fn visit_seq<List: SeqAccess<'de>>(self, list: List) -> Result<Scalars, List::Error> {
        Deserialize::deserialize(de::value::SeqAccessDeserializer::new(list)).map(Scalars::Many)
    }
}

impl<T: Setting> JsonSchema for OneOrMany<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        "OneOrMany".into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<Value<T>>(), generator.subschema_for::<Vec<Value<T>>>()] })
    }
}

/// The environment variables that values are read with.
#[derive(Clone, Copy)]
pub(super) struct Environment<'a>(pub &'a dyn Fn(&str) -> Option<String>);

impl Environment<'static> {
    pub const PROCESS: Self = Self(&|name| std::env::var(name).ok());
    pub const EMPTY: Self = Self(&|_| None);
}

impl Environment<'_> {
    pub fn variable(self, name: &str) -> Option<String> {
        (self.0)(name)
    }

    pub fn read<T: Setting>(self, value: &Value<T>) -> Result<T, Fault> {
        let text = self.expand(&value.written.value).map_err(|message| value.fault(message))?;
        T::parse(text.trim()).map_err(|message| {
            // The parser's message may quote the text, and any variable may hold a secret.
            let blind = format!("with its environment variables filled in, this is not {}", T::EXPECTED);
            value.fault(if value.has_variable() { blind } else { message })
        })
    }

    pub fn optional<T: Setting>(self, value: &Option<Value<T>>) -> Result<Option<T>, Fault> {
        value.as_ref().map(|value| self.read(value)).transpose()
    }

    /// Reads a value for which zero would stop every call.
    pub fn above_zero<T: Setting + Default + PartialEq>(self, value: &Option<Value<T>>) -> Result<Option<T>, Fault> {
        match (value, self.optional(value)?) {
            (Some(value), Some(read)) if read == T::default() => Err(value.fault("this must be more than zero")),
            (_, read) => Ok(read),
        }
    }

    pub fn list<T: Setting>(self, values: Option<&Vec<Value<T>>>) -> Result<Option<Vec<T>>, Fault> {
        values.map(|values| values.iter().map(|value| self.read(value)).collect()).transpose()
    }

    pub fn filled_list<T: Setting>(self, list: &Option<Located<Vec<Value<T>>>>) -> Result<Option<Vec<T>>, Fault> {
        match list {
            Some(list) if list.value.is_empty() => Err(list.fault("this list can't be empty: leave it out instead")),
            _ => self.list(list.as_ref().map(|list| &list.value)),
        }
    }

    fn expand(self, mut rest: &str) -> Result<String, String> {
        let mut expanded = String::new();
        while let Some((before, after)) = rest.split_once("${") {
            expanded += before;
            if before.ends_with('$') {
                expanded.push('{');
                rest = after;
                continue;
            }
            let is_name = |name: &str| !name.is_empty() && name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_');
            let Some((name, after)) = after.split_once('}').filter(|(name, _)| is_name(name)) else {
                return Err("write an environment variable as ${NAME}, or a literal ${ as $${".to_owned());
            };
            let value = self.variable(name).ok_or_else(|| format!("the environment variable {name} is not set"))?;
            if value.trim().is_empty() {
                return Err(format!("the environment variable {name} is empty"));
            }
            expanded += &value;
            rest = after;
        }
        Ok(expanded + rest)
    }
}
