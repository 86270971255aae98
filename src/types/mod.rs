//! Plain values that every layer shares.

mod account;
mod decimal;
mod id;
mod money;
mod pattern;
mod risk;
mod subject;
mod time;
mod usage;

pub use account::{Account, Grant, Key, Override, Usual};
pub use decimal::{Decimal, Unit};
pub use id::RowId;
pub use money::Money;
pub use pattern::{allows_model, check_pattern, intersect_models, is_pattern, match_pattern};
pub use risk::{AtRisk, Risk};
pub use subject::{Scope, Subject};
pub use time::{Time, Window, describe_reset};
pub use usage::{TierPart, Units, Usage};

/// A name or id. Most are short enough to be stored inline, so a clone allocates nothing.
pub type Name = compact_str::CompactString;

/// A keyed hash of a user, or of one user's request.
pub type Fingerprint = [u8; 16];

/// For serde's `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
