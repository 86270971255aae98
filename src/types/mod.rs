//! Plain values that every layer shares.

mod account;
mod call;
mod decimal;
mod id;
mod input;
mod kind;
mod money;
mod record;
mod risk;
mod row;
mod row_json;
mod subject;
mod time;
mod usage;

pub use account::{Account, Grant, Key, Override};
pub use call::{CallFacts, Edits, Effort, Feature, Features, Images, Route, Shortened, Shortening};
pub use decimal::{Decimal, Unit};
pub use id::RowId;
pub use input::{FileSize, Input, KnownPrefix, Rest};
pub use kind::{CapField, Habits, OnClose, ProviderKind, ToolHistory};
pub use money::Money;
pub use record::RequestRecord;
pub use risk::{AtRisk, Risk};
pub use row::{GrantDraw, NotReturned, Outcome, Row, UsageSource, WouldHave};
pub use row_json::RowForm;
pub use subject::{Scope, Subject};
pub use time::{Time, Window, describe_reset};
pub use usage::{TierPart, Units, Usage};

/// A name or id. Most are short enough to be stored inline, so a clone allocates nothing.
pub type Name = compact_str::CompactString;
