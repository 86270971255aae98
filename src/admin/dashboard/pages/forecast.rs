//! The recent pace of spending, from which the rest of the month is forecast.

use std::time::Duration;

use crate::admin::dashboard::figures::counted;
use crate::db::DbError;
use crate::insight::{CallSearch, History};
use crate::ledger::Order;
use crate::rollups::{Rollups, Span};
use crate::types::{Money, Time, Window};

const LONGEST_BASIS: Duration = Duration::from_hours(7 * 24);
/// Less history would say little about a month.
const SHORTEST_BASIS: Duration = Duration::from_hours(1);

/// An amount, and the time in which it was spent.
#[derive(Clone, Copy)]
pub(super) struct Pace {
    spent: Money,
    basis: Duration,
}

impl Pace {
    /// The pace over the last week, or since the first call if that is later.
    pub async fn before(now: Time, history: &History) -> Result<Option<Self>, DbError> {
        let Some(calls) = Rollups::extent(&mut history.db.pool().acquire().await?).await? else { return Ok(None) };
        // Whole quarters of an hour are summed already, so no row is read.
        let from = Span::Quarter.around(now - LONGEST_BASIS).start.max(calls.start);
        let mut start = from;
        if from == calls.start {
            let first = CallSearch { order: Order::OldestFirst, most: 1, ..CallSearch::default() };
            let found = history.within(Span::Hour.around(from)).find_calls(first).await?;
            start = found.rows.first().map_or(from, |row| row.time);
        }
        let spent = history.within(Window { start: from, end: Time::FAR_FUTURE }).total().await?.cost();
        Ok((now.since(start) >= SHORTEST_BASIS).then_some(Self { spent, basis: now.since(start) }))
    }

    pub fn over(self, span: Duration) -> Money {
        let nanodollars = u128::from(self.spent.nanodollars().unsigned_abs());
        Money::from_picodollars(nanodollars * span.as_millis() * 1000 / self.basis.as_millis())
    }

    pub fn caption(&self) -> String {
        let hours = (self.basis.as_secs() + 1800) / 3600;
        let basis = if hours < 72 { counted(hours, "hour") } else { counted((hours + 12) / 24, "day") };
        let caveat = if self.basis < LONGEST_BASIS { ", since the first call" } else { "" };
        format!("At the pace of the last {basis}{caveat}")
    }
}
