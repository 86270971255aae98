//! Values that people and webhooks send, and the checks that they share.

use std::collections::BTreeSet;

use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use utoipa::openapi::schema::{ObjectBuilder, SchemaType, Type};
use utoipa::openapi::{RefOr, Schema};

use super::error::AccountError;
use crate::policy::{Measure, Policy, unknown_name};
use crate::types::Decimal;

const MAX_ID_BYTES: usize = 256;

/// An amount as it was written: `"$5"`, `"250MB"`, or a JSON number, which never passes through a float.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Amount(pub(super) String);

impl Amount {
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// In the smallest parts of the measure's unit.
    pub(super) fn parts(&self, field: &str, policy: &Policy, measure: &Measure) -> Result<i64, AccountError> {
        policy.parse_amount(&self.0, measure).map_err(|cause| AccountError::invalid(field, cause))
    }
}

impl From<&str> for Amount {
    fn from(text: &str) -> Self {
        Self(text.to_owned())
    }
}

impl<'de> Deserialize<'de> for Amount {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let text = match json.get().as_bytes().first() {
            Some(b'"') => serde_json::from_str(json.get()).map_err(de::Error::custom)?,
            Some(b'-' | b'0'..=b'9') => json.get().parse::<Decimal>().map_err(de::Error::custom)?.to_string(),
            _ => return Err(de::Error::custom("expected a number, or text such as \"$5\"")),
        };
        Ok(Self(text))
    }
}

impl utoipa::PartialSchema for Amount {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(SchemaType::from_iter([Type::String, Type::Number]))
            .description(Some("Text such as `$5`, `2M tokens` or `250MB`, or a number in the limit's own unit."))
            .into()
    }
}

impl utoipa::ToSchema for Amount {}

/// For a field of a patch, where `null` clears and absence keeps.
pub(super) fn present<'de, T: Deserialize<'de>, D: Deserializer<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

pub(super) fn check_id(field: &str, id: &str) -> Result<(), AccountError> {
    check_text(field, id, MAX_ID_BYTES)
}

pub(super) fn check_text(field: &str, text: &str, max_bytes: usize) -> Result<(), AccountError> {
    match text.len() {
        0 => Err(AccountError::invalid(field, "must not be empty")),
        bytes if bytes > max_bytes => {
            Err(AccountError::invalid(field, format!("is {bytes} bytes long, and the most is {max_bytes}")))
        }
        // Postgres can't store one in text.
        _ if text.contains('\0') => Err(AccountError::invalid(field, "must not hold a NUL")),
        _ => Ok(()),
    }
}

pub(super) fn check_plan(policy: &Policy, plan: &str) -> Result<(), AccountError> {
    if policy.has_plan(plan) {
        return Ok(());
    }
    Err(unknown("plan", plan, policy.plans.keys().map(|name| name.as_str())))
}

pub(super) fn unknown<'a>(what: &str, name: &str, choices: impl IntoIterator<Item = &'a str>) -> AccountError {
    AccountError::Invalid(unknown_name(what, name, BTreeSet::from_iter(choices)))
}
