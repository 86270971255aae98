//! A LiteLLM file as a tree, in which each value knows its place, whether it was used, and what was said of it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeSet;
use std::fmt;
use std::rc::Rc;

use rust_decimal::Decimal;
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::Spanned;

use super::finding::FindingKind;
use crate::config::LoadError;
use crate::policy::{PolicyError, parse_foreign_yaml};

/// The largest count or number of dollars that is carried over.
pub(super) const MAX_NUMBER: u32 = 1_000_000_000;

/// A value only moves down this list.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum State {
    Unseen,
    /// Another setting was used in its place.
    Overridden,
    /// It was looked up, but nothing could be made of it.
    Sought,
    /// A scalar was used, or a map or list was looked into.
    Read,
    /// It is dealt with, along with all that is in it.
    Settled,
    /// A later field of the same name wins.
    Replaced,
}

pub(super) enum Value {
    Null,
    Scalar(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

/// It has no `Debug`, as it may be a secret.
pub(super) struct Node {
    pub file: Rc<str>,
    pub line: u64,
    /// Its name in the map that holds it, or else empty.
    pub key: String,
    /// Its place in the list that holds it.
    pub index: Option<usize>,
    pub value: Value,
    pub state: Cell<State>,
    pub notes: RefCell<BTreeSet<(FindingKind, String)>>,
}

impl Node {
    pub fn parse(text: &str, file: &str) -> Result<Self, LoadError> {
        let parsed = parse_foreign_yaml(text).map_err(|fault| LoadError { place: file.to_owned(), fault })?;
        Ok(Self::build(parsed, text, &file.into()))
    }

    fn build(parsed: Spanned<Parsed>, text: &str, file: &Rc<str>) -> Self {
        let value = match parsed.value {
            Parsed::Null => Value::Null,
            Parsed::Text(text) => Value::Scalar(text.trim().to_owned()),
            Parsed::Float(float) => {
                // Its digits are taken from the file, so that no float rounds a price.
                let span = parsed.defined.span();
                let range = span.byte_offset().zip(span.byte_len()).map(|(at, len)| at as usize..(at + len) as usize);
                let written = range.and_then(|range| text.get(range)).filter(|it| it.parse() == Ok(float));
                Value::Scalar(written.map_or_else(|| float.to_string(), str::to_owned))
            }
            Parsed::List(items) => {
                let item = |(index, item)| Self { index: Some(index), ..Self::build(item, text, file) };
                Value::List(items.into_iter().enumerate().map(item).collect())
            }
            Parsed::Map(fields) => {
                let field = |(key, value): (Spanned<String>, _)| Self {
                    line: key.defined.line(),
                    key: key.value,
                    ..Self::build(value, text, file)
                };
                let fields: Vec<Self> = fields.into_iter().map(field).collect();
                let mut later = BTreeSet::new();
                for repeated in fields.iter().rev().filter(|field| !later.insert(&field.key)) {
                    repeated.state.set(State::Replaced);
                }
                Value::Map(fields)
            }
        };
        let (line, state, notes) = (parsed.referenced.line(), Cell::new(State::Unseen), RefCell::default());
        Self { file: Rc::clone(file), line, key: String::new(), index: None, value, state, notes }
    }

    pub fn error(&self, message: &str) -> LoadError {
        LoadError { place: self.file.to_string(), fault: PolicyError::at(self.line, message) }
    }

    /// A map's fields or a list's items, without counting this as a use.
    pub fn children(&self) -> &[Self] {
        if let Value::List(children) | Value::Map(children) = &self.value { children } else { &[] }
    }

    /// A scalar's text, without counting this as a use.
    pub fn peek(&self) -> Option<&str> {
        if let Value::Scalar(text) = &self.value { Some(text) } else { None }
    }

    fn is_in_force(&self) -> bool {
        self.state.get() != State::Replaced && !matches!(self.value, Value::Null) && self.peek() != Some("")
    }

    fn reach(&self, state: State) {
        if self.state.get() < state {
            self.state.set(state);
        }
    }

    /// The fields of a map that have a value.
    pub fn fields(&self) -> impl Iterator<Item = &Self> {
        self.open(matches!(self.value, Value::Map(_)))
    }

    pub fn items(&self) -> impl Iterator<Item = &Self> {
        self.open(matches!(self.value, Value::List(_)))
    }

    fn open(&self, has_that_shape: bool) -> impl Iterator<Item = &Self> {
        self.reach(if has_that_shape { State::Read } else { State::Sought });
        self.children().iter().filter(move |child| has_that_shape && child.is_in_force())
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        self.fields().find(|field| field.key == key).inspect(|field| field.reach(State::Sought))
    }

    /// Reads a scalar. It counts as used only if `parse` makes something of it.
    pub fn read<'a, T>(&'a self, parse: impl FnOnce(&'a str) -> Option<T>) -> Option<T> {
        let value = self.peek().and_then(parse);
        self.reach(if value.is_some() { State::Read } else { State::Sought });
        value
    }

    pub fn text(&self) -> Option<&str> {
        self.read(Some)
    }

    pub fn flag(&self) -> Option<bool> {
        self.read(|text| text.to_ascii_lowercase().parse().ok())
    }

    /// A number that isn't negative.
    pub fn number(&self) -> Option<Decimal> {
        self.read(parse_number)
    }

    /// A whole number above zero.
    pub fn count(&self) -> Option<u64> {
        self.read(|text| parse_number(text).filter(Decimal::is_integer)?.try_into().ok().filter(|&count| count > 0))
    }

    pub fn note(&self, kind: FindingKind, advice: impl Into<String>) {
        self.notes.borrow_mut().insert((kind, advice.into()));
    }

    pub fn settle(&self) {
        self.state.set(State::Settled);
    }

    /// Lists it as a whole, and nothing that is in it.
    pub fn leave_out(&self, kind: FindingKind, advice: impl Into<String>) {
        self.note(kind, advice);
        self.settle();
    }
}

pub(super) fn parse_number(text: &str) -> Option<Decimal> {
    let number = Decimal::from_scientific(text).or_else(|_| text.parse()).ok()?;
    (Decimal::ZERO..=MAX_NUMBER.into()).contains(&number).then(|| number.normalize())
}

/// Maps that may each have a setting. The first that has it wins.
#[derive(Clone, Default)]
pub(super) struct Layers<'a>(Vec<&'a Node>);

impl<'a> Layers<'a> {
    pub fn of(maps: impl IntoIterator<Item = Option<&'a Node>>) -> Self {
        Self(maps.into_iter().flatten().collect())
    }

    /// These layers, with one more below them.
    pub fn and(&self, map: Option<&'a Node>) -> Self {
        Self(self.0.iter().copied().chain(map).collect())
    }

    pub fn fields(&self) -> impl Iterator<Item = &'a Node> {
        self.0.iter().flat_map(|map| map.fields())
    }

    pub fn get(&self, key: &str) -> Option<&'a Node> {
        self.any(&[key])
    }

    /// The first of these settings that is given.
    pub fn any(&self, keys: &[&str]) -> Option<&'a Node> {
        let mut found = keys.iter().flat_map(|key| self.fields().filter(move |field| field.key == *key));
        let first = found.next().inspect(|field| field.reach(State::Sought))?;
        for other in found {
            let is_same = other.peek().is_some() && other.peek() == first.peek();
            other.reach(if is_same { State::Read } else { State::Overridden });
        }
        Some(first)
    }

    /// The setting in every layer that has it.
    pub fn all(&self, key: &str) -> impl Iterator<Item = &'a Node> {
        self.0.iter().filter_map(move |map| map.get(key))
    }
}

/// Any YAML value.
enum Parsed {
    Null,
    Text(String),
    Float(f64),
    List(Vec<Spanned<Parsed>>),
    Map(Vec<(Spanned<String>, Spanned<Parsed>)>),
}

impl<'de> Deserialize<'de> for Parsed {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(ParsedVisitor)
    }
}

struct ParsedVisitor;

macro_rules! visit_as_text {
    ($($method:ident: $type:ty),+) => {$(
        fn $method<E>(self, value: $type) -> Result<Parsed, E> {
            Ok(Parsed::Text(value.to_string()))
        }
    )+};
}

impl<'de> Visitor<'de> for ParsedVisitor {
    type Value = Parsed;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a value, a list or a map")
    }

    visit_as_text! {
        visit_str: &str, visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_i128: i128, visit_u128: u128
    }

    fn visit_f64<E>(self, value: f64) -> Result<Parsed, E> {
        Ok(Parsed::Float(value))
    }

    fn visit_unit<E>(self) -> Result<Parsed, E> {
        Ok(Parsed::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| list.next_element().transpose()).collect::<Result<_, _>>().map(Parsed::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Parsed, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect::<Result<_, _>>().map(Parsed::Map)
    }
}
