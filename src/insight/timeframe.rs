//! Reading `from` and `to` as people write them, and finding the period before.

use jiff::civil::{Date, DateTime};
use jiff::tz::TimeZone;
use jiff::{Span, ToSpan, ZonedDateTime};

use super::field::Field;
use crate::policy::Schedule;
use crate::types::{Time, Window};

const HOUR_MS: u64 = 3_600_000;
const OTHER_FORMS: &str =
    "It may also be a month, a date, `today`, `yesterday`, `now`, or how long ago, such as 90min, 7days or 1month";

/// The time that a report is asked about.
#[derive(Clone, Debug)]
pub struct Timeframe {
    pub window: Window,
    pub zone: TimeZone,
    now: Time,
    /// Whether `from` was written as a month, which `today` on the 1st is not.
    is_from_month: bool,
}

/// The period that another is compared with.
#[derive(Clone, Debug)]
pub struct PeriodBefore {
    pub window: Window,
    zone: TimeZone,
    /// How far it is behind the other: whole months, whole days, or else hours and less.
    lag: Span,
}

impl Timeframe {
    /// Each end is a time as `read_window` takes it, `now`, `today`, `yesterday`, or how long ago: `7days`, `24hr`.
    pub fn read(from: Option<&str>, to: Option<&str>, zone: TimeZone, now: Time) -> Result<Self, String> {
        let read = |text: &str| {
            let relative = || read_relative(text, &now.in_zone(&zone));
            read_absolute(text, &zone).or_else(|cause| relative().ok_or_else(|| format!("{cause}. {OTHER_FORMS}")))
        };
        let window = window_of(from, to, read)?;
        Ok(Self { window, zone, now, is_from_month: from.is_some_and(|from| read_month(from.trim()).is_some()) })
    }

    /// Whole months are compared with as many months, whole days with as many days, and anything else with as long a
    /// time. Months or days that run up to now are compared with as much of those before. In a report `by` hour, day or
    /// month, the lag is a whole number of those, so that each line has one counterpart.
    pub fn period_before(&self, by: &[Field]) -> Result<PeriodBefore, String> {
        let Window { start, end } = self.window;
        let end = if end == Time::FAR_FUTURE { self.now } else { end };
        if start == Time::EPOCH || start > end {
            return Err("it needs a `from` in the past, such as 7days".to_owned());
        }
        let [first, last] = [start, end].map(|time| time.in_zone(&self.zone));
        let starts_month = |time: &ZonedDateTime| time.day() == 1 && starts_day(time);
        let is_months =
            by.contains(&Field::Month) || self.is_from_month || (starts_month(&first) && starts_month(&last));
        let is_days = by.contains(&Field::Day)
            || first.time() == last.time()
            || (starts_day(&first) && (starts_day(&last) || end == self.now));
        // A month or a day that has begun counts as a whole one.
        let lag = if is_months {
            let months = |time: &ZonedDateTime| i64::from(time.year()) * 12 + i64::from(time.month());
            Span::new().try_months((months(&last) - months(&first) + i64::from(!starts_month(&last))).max(1))
        } else if is_days {
            let has_begun = first.time() != last.time() && !starts_day(&last);
            Span::new().try_days(((last.date() - first.date()).get_days() + i32::from(has_begun)).max(1))
        } else {
            let unit = if by.contains(&Field::Hour) { HOUR_MS } else { 1 };
            Span::new().try_milliseconds(end.unix_ms().abs_diff(start.unix_ms()).next_multiple_of(unit).cast_signed())
        };
        let lag = lag.map_err(|cause| cause.to_string())?;
        // There is no 30 February, so March up to the 30th is compared with all of February.
        let next_month = |time: &ZonedDateTime| {
            let last_day = time.checked_sub(lag).ok()?.timestamp().into();
            Some(Schedule::Monthly { day: 1 }.window(last_day, &self.zone, None).end)
        };
        let [earlier_start, earlier_end] =
            [&first, &last].map(|time| moved(time, -lag).or_else(|| next_month(time)).unwrap_or_default());
        let window = Window { start: earlier_start.max(Time::EPOCH), end: earlier_end.clamp(Time::EPOCH, start) };
        if window.start == window.end && start < end && lag.get_months() > 0 {
            return Err("the month before has no such days".to_owned());
        }
        Ok(PeriodBefore { window, zone: self.zone.clone(), lag })
    }
}

impl PeriodBefore {
    /// The time in the later period that matches one in this. `None` if the later month has no such day.
    pub(super) fn counterpart(&self, time: Time) -> Option<Time> {
        moved(&time.in_zone(&self.zone), self.lag)
    }
}

fn starts_day(time: &ZonedDateTime) -> bool {
    time.start_of_day().is_ok_and(|start| start == *time)
}

/// `None` if the span is of months, and the month that it leads to has no such day.
fn moved(time: &ZonedDateTime, span: Span) -> Option<Time> {
    let moved = time.checked_add(span).ok().filter(|moved| span.get_months() == 0 || moved.day() == time.day())?;
    // Where the clocks change at midnight, a day may start at 01:00.
    let keeps_to_days = span.get_milliseconds() == 0 && starts_day(time);
    Some(if keeps_to_days { moved.start_of_day().ok()? } else { moved }.timestamp().into())
}

/// From `2027-01`, `2027-01-31`, `2027-01-31T09:30` or Unix seconds. A time with no offset is in `zone`.
pub fn read_window(from: Option<&str>, to: Option<&str>, zone: &TimeZone) -> Result<Window, String> {
    window_of(from, to, |text| read_absolute(text, zone))
}

fn window_of(
    from: Option<&str>,
    to: Option<&str>,
    read: impl Fn(&str) -> Result<Time, String>,
) -> Result<Window, String> {
    let end = |name: &str, text: Option<&str>, otherwise: Time| {
        let time =
            text.map_or(Ok(otherwise), |text| read(text.trim())).map_err(|cause| format!("`{name}`: {cause}"))?;
        Ok::<_, String>(time.clamp(Time::EPOCH, Time::FAR_FUTURE))
    };
    let window = Window { start: end("from", from, Time::EPOCH)?, end: end("to", to, Time::FAR_FUTURE)? };
    if window.start > window.end { Err("`from` is later than `to`".to_owned()) } else { Ok(window) }
}

fn read_absolute(text: &str, zone: &TimeZone) -> Result<Time, String> {
    // As an expiry, 0 could mean "never", so `Time` refuses it. Here it can only be 1970.
    if text == "0" {
        return Ok(Time::EPOCH);
    }
    let local = || text.parse::<DateTime>().ok().or_else(|| Some(read_month(text)?.into()));
    text.parse().or_else(|cause| local().and_then(|time| zone.to_timestamp(time).ok()).map(Time::from).ok_or(cause))
}

fn read_month(text: &str) -> Option<Date> {
    Date::strptime("%Y-%m-%d", format!("{text}-01")).ok().filter(|_| text.len() == "2027-01".len())
}

fn read_relative(text: &str, now: &ZonedDateTime) -> Option<Time> {
    let time = match &*text.to_lowercase() {
        "now" => Ok(now.clone()),
        "today" => now.start_of_day(),
        "yesterday" => now.checked_sub(1.day()).and_then(|then| then.start_of_day()),
        // A span may be written as a clock's time, but nobody means 09:30:00 as "that long ago".
        span if span.starts_with('+') || span.contains(':') => return None,
        // It would be read as minutes, and may well mean months.
        span if span.trim_end_matches(" ago").trim_end_matches('m').trim_end().parse::<u64>().is_ok() => return None,
        span => span.parse::<Span>().and_then(|span| now.checked_sub(span.abs())),
    };
    Some(time.ok()?.timestamp().into())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The clocks went forward the day before.
    const NOW: &str = "2027-03-29T10:20+02:00";

    fn timeframe(ends: &str, now: &str) -> Result<Timeframe, String> {
        let (from, to) = ends.split_once("..").map_or((ends, None), |(from, to)| (from, Some(to)));
        Timeframe::read(Some(from), to, TimeZone::get("Europe/Berlin").unwrap(), now.parse().unwrap())
    }

    fn local(time: Time) -> String {
        time.timestamp().in_tz("Europe/Berlin").unwrap().strftime("%F %H:%M").to_string()
    }

    #[test]
    fn times_go_by_the_clock_and_the_zone() {
        for (text, expected) in [
            ("now", "2027-03-29 10:20"),
            ("Today", "2027-03-29 00:00"),
            ("yesterday", "2027-03-28 00:00"),
            ("7days", "2027-03-22 10:20"),
            ("7 days ago", "2027-03-22 10:20"),
            ("24hr", "2027-03-28 10:20"),
            ("48hr", "2027-03-27 09:20"),
            ("90min", "2027-03-29 08:50"),
            ("1month", "2027-02-28 10:20"),
            ("2027-02", "2027-02-01 00:00"),
            ("20270131", "2027-01-31 00:00"),
            ("1801387800", "2027-01-31 10:30"),
            ("0", "1970-01-01 01:00"),
        ] {
            assert_eq!(local(timeframe(text, NOW).unwrap().window.start), expected, "{text}");
        }
        for text in ["2027", "7", "1801387800000", "+7days", "09:30:00", "soon", "", "99999999days", "2027-13", "1M"] {
            assert!(timeframe(text, NOW).is_err(), "{text}");
        }
    }

    #[test]
    fn the_period_before_is_as_people_mean_it() {
        for (ends, now, expected) in [
            ("2027-03..2027-04", NOW, "2027-02-01 00:00 to 2027-03-01 00:00"),
            ("2027-01-01..2027-04-01", NOW, "2026-10-01 00:00 to 2027-01-01 00:00"),
            ("2027-03", "2027-03-10T08:00+01:00", "2027-02-01 00:00 to 2027-02-10 08:00"),
            ("2027-03", NOW, "2027-02-01 00:00 to 2027-03-01 00:00"),
            ("2027-03-22..2027-03-29", NOW, "2027-03-15 00:00 to 2027-03-22 00:00"),
            ("yesterday..today", NOW, "2027-03-27 00:00 to 2027-03-28 00:00"),
            ("today", NOW, "2027-03-28 00:00 to 2027-03-28 10:20"),
            ("today..now", "2027-03-01T08:00+01:00", "2027-02-28 00:00 to 2027-02-28 08:00"),
            ("7days", NOW, "2027-03-15 10:20 to 2027-03-22 10:20"),
            ("2hr", NOW, "2027-03-29 06:20 to 2027-03-29 08:20"),
        ] {
            let Window { start, end } = timeframe(ends, now).unwrap().period_before(&[]).unwrap().window;
            assert_eq!(format!("{} to {}", local(start), local(end)), expected, "{ends}");
        }
        for (ends, by, expected) in [
            ("2027-02-10..2027-03-05", Field::Month, "2026-12-10 00:00 to 2027-01-05 00:00"),
            ("30hr", Field::Day, "2027-03-26 04:20 to 2027-03-27 10:20"),
            ("90min", Field::Hour, "2027-03-29 06:50 to 2027-03-29 08:20"),
        ] {
            let Window { start, end } = timeframe(ends, NOW).unwrap().period_before(&[by]).unwrap().window;
            assert_eq!(format!("{} to {}", local(start), local(end)), expected, "{ends}");
        }
        for ends in ["0", "2028-01", "2027-03-30..2027-04-01"] {
            assert!(timeframe(ends, NOW).unwrap().period_before(&[Field::Month]).is_err(), "{ends}");
        }
    }
}
