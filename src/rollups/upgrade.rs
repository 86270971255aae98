//! What the sums lack for calls from before migration 0015: their policy, and quarters of an hour.

use std::borrow::Cow;
use std::time::Duration;

use super::labels::Label;
use super::span::Span;
use crate::db::{self, Connection, DbError};
use crate::events::Row;
use crate::types::{Name, Time};

/// When the sums were upgraded. It is 1970 for a database that had no calls then.
#[derive(Clone, Copy, Debug)]
pub struct Upgrade(Time);

impl Upgrade {
    pub async fn read(sql: &mut Connection) -> Result<Self, DbError> {
        let time = db::query_scalar("SELECT time FROM rollups_upgrade").fetch_optional(sql).await?;
        Ok(Self(time.unwrap_or(Time::EPOCH)))
    }

    /// Whether a row is summed with no policy. It goes by the row's time, and not by when it was written, so that a
    /// report can subtract a row from the sum that has it.
    pub fn hides_policy_of(self, row: &Row) -> bool {
        row.time < self.0
    }

    /// The value that a row is summed under.
    pub(super) fn label(self, label: Label, row: &Row) -> Cow<'_, str> {
        if label == Label::Policy && self.hides_policy_of(row) { "".into() } else { label.of(row) }
    }

    /// The start of the first quarter of an hour whose sums have all of its calls.
    pub fn first_quarter(self) -> Time {
        if self.0 == Time::EPOCH { self.0 } else { Span::Quarter.around(self.0 - Duration::from_millis(1)).end }
    }

    /// The time and the policy of each earlier hour's last call, oldest first, as far as its rows were left to tell.
    pub async fn earlier_policies(sql: &mut Connection) -> Result<Vec<(Time, Name)>, DbError> {
        let query = db::query_as::<(Time, String)>("SELECT time, version FROM policies_before_upgrade ORDER BY time");
        Ok(query.fetch_all(sql).await?.into_iter().map(|(time, version)| (time, version.into())).collect())
    }
}
