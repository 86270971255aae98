//! Refusing a field that is written with no value.

use serde::{Deserialize, Deserializer};

/// For a field that restricts a caller. Were a blank read as absent, `user:` would make a key that can be anyone.
pub(super) fn not_blank<'de, D: Deserializer<'de>, T: Deserialize<'de>>(field: D) -> Result<Option<T>, D::Error> {
    T::deserialize(field).map(Some)
}
