//! The hours, days or months that a report has lines for.

use jiff::tz::TimeZone;

use super::field::Field;
use crate::db::{Connection, DbError};
use crate::policy::Schedule;
use crate::rollups::{Rollups, Span};
use crate::types::{Time, Window};

/// The parts of `window` that may have calls, oldest first. With no date in `by`, one period covers them all.
pub(super) async fn periods(
    sql: &mut Connection,
    by: &[Field],
    window: Window,
    zone: &TimeZone,
) -> Result<Vec<Window>, DbError> {
    let Some(extent) = Rollups::extent(sql).await? else { return Ok(Vec::new()) };
    let around = |span: Span| Window { start: span.around(extent.start).start, end: span.around(extent.end).end };
    let by_schedule = |schedule: Schedule| {
        let Some(bounds) = around(Span::Day).overlap(window) else { return Vec::new() };
        let period_at = |time: Time| (time < bounds.end).then(|| schedule.window(time, zone, None));
        std::iter::successors(period_at(bounds.start), |period| period_at(period.end)).collect()
    };
    let periods = match [Field::Hour, Field::Day, Field::Month].into_iter().find(|date| by.contains(date)) {
        Some(Field::Hour) => local_hours(&Rollups::busy_hours(sql, window).await?, zone),
        Some(Field::Day) => by_schedule(Schedule::Daily),
        Some(_) => by_schedule(Schedule::Monthly { day: 1 }),
        None => vec![around(Span::Month)],
    };
    Ok(periods.into_iter().filter_map(|period| period.overlap(window)).collect())
}

/// The parts of the zone's hours that lie in these UTC hours. They are put together from quarters, so an hour may begin
/// at any offset, and a change of the clocks may cut it short.
fn local_hours(utc_hours: &[Time], zone: &TimeZone) -> Vec<Window> {
    let quarters = utc_hours.iter().flat_map(|&hour| Span::Quarter.starts(Span::Hour.around(hour)));
    let named = |start: Time| (start, Field::Hour.date_at(&start.in_zone(zone)));
    let quarters: Vec<_> = quarters.map(named).collect();
    let hours = quarters.chunk_by(|(_, one), (_, next)| one == next);
    hours.map(|hour| Window { start: hour[0].0, end: Span::Quarter.around(hour[hour.len() - 1].0).end }).collect()
}
