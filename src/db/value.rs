//! The values that statements are given, and how times and JSON are kept in columns.

use std::borrow::Cow;
use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::error::BoxDynError;
use sqlx::postgres::PgArguments;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, Database, Decode, Error as DbError, Type};

use crate::types::Time;

/// A parameter of a statement. Postgres needs a type even for a null.
#[derive(Clone, Debug)]
pub enum Value<'a> {
    Integer(Option<i64>),
    Text(Option<Cow<'a, str>>),
    Bytes(Option<Cow<'a, [u8]>>),
}

macro_rules! value_from {
    ($($source:ty => $variant:ident($convert:expr),)+) => {$(
        impl<'a> From<$source> for Value<'a> {
            fn from(value: $source) -> Self {
                Some(value).into()
            }
        }

        impl<'a> From<Option<$source>> for Value<'a> {
            fn from(value: Option<$source>) -> Self {
                Self::$variant(value.map($convert))
            }
        }
    )+};
}

value_from! {
    i64 => Integer(std::convert::identity),
    Time => Integer(Time::unix_ms),
    &'a str => Text(Cow::Borrowed),
    &'a String => Text(Cow::from),
    String => Text(Cow::Owned),
    &'a [u8] => Bytes(Cow::Borrowed),
}

impl Value<'_> {
    pub(super) fn into_owned(self) -> Value<'static> {
        match self {
            Self::Integer(number) => Value::Integer(number),
            Self::Text(text) => text.map(Cow::into_owned).into(),
            Self::Bytes(bytes) => Value::Bytes(bytes.map(|bytes| bytes.into_owned().into())),
        }
    }
}

pub(super) fn sqlite_arguments<'a>(
    values: impl ExactSizeIterator<Item = Value<'a>>,
) -> Result<SqliteArguments, DbError> {
    let mut arguments = SqliteArguments::default();
    arguments.reserve(values.len(), 0);
    for value in values {
        let added = match value {
            Value::Integer(number) => arguments.add(number),
            Value::Text(None) => arguments.add(None::<String>),
            Value::Text(Some(Cow::Owned(text))) => arguments.add(text),
            // The driver would copy a `&str` with two allocations. This takes one.
            Value::Text(Some(Cow::Borrowed(text))) => arguments.add(Arc::<str>::from(text)),
            Value::Bytes(bytes) => arguments.add(bytes.map(Cow::into_owned)),
        };
        added.map_err(DbError::Encode)?;
    }
    Ok(arguments)
}

pub(super) fn postgres_arguments(values: Vec<Value<'_>>) -> Result<PgArguments, DbError> {
    let mut arguments = PgArguments::default();
    for value in values {
        let added = match value {
            Value::Integer(number) => arguments.add(number),
            Value::Text(text) => arguments.add(text.as_deref()),
            Value::Bytes(bytes) => arguments.add(bytes.as_deref()),
        };
        added.map_err(DbError::Encode)?;
    }
    Ok(arguments)
}

pub fn to_json(value: &impl Serialize) -> Result<String, DbError> {
    serde_json::to_string(value).map_err(|error| DbError::Encode(error.into()))
}

pub fn from_json<T: DeserializeOwned>(json: &str) -> Result<T, DbError> {
    serde_json::from_str(json).map_err(|error| DbError::Decode(error.into()))
}

/// A time is stored as milliseconds since 1970.
impl<DB: Database> Type<DB> for Time
where
    i64: Type<DB>,
{
    fn type_info() -> DB::TypeInfo {
        <i64 as Type<DB>>::type_info()
    }

    fn compatible(stored: &DB::TypeInfo) -> bool {
        <i64 as Type<DB>>::compatible(stored)
    }
}

impl<'r, DB: Database> Decode<'r, DB> for Time
where
    i64: Decode<'r, DB>,
{
    fn decode(value: DB::ValueRef<'r>) -> Result<Self, BoxDynError> {
        <i64 as Decode<DB>>::decode(value).map(Self::from_unix_ms)
    }
}

/// Values as text, to bind as one of Postgres's arrays.
pub fn texts(values: &[impl ToString]) -> Vec<String> {
    values.iter().map(ToString::to_string).collect()
}

/// An empty text for a column of a key that is hashed or sorted in memory. A plain `""` points at no memory, and an
/// AVX-512 `memcmp` is many times slower on that.
pub const BLANK: &str = "-".split_at(0).0;
