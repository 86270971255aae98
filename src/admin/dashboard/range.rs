//! The stretch of time that a page is about.

use jiff::civil::Date;
use jiff::tz::TimeZone;
use jiff::{Span, ToSpan, ZonedDateTime};

use super::link::Link;
use crate::insight::{Field, Timeframe};
use crate::policy::Schedule;
use crate::types::{Time, Window};

/// The parameters that give a range. `to` is left out of it, and `through` is its last day.
const PARAMETERS: [&str; 4] = ["month", "from", "to", "through"];
const MONTHLY: Schedule = Schedule::Monthly { day: 1 };

#[derive(Clone, Debug)]
pub(super) struct Range {
    pub window: Window,
    pub zone: TimeZone,
}

impl Range {
    /// With no parameter it is this month, and with no end it runs through today.
    pub fn read(link: &Link, zone: &TimeZone, now: Time) -> Result<Self, String> {
        let today = Self::around(now, Schedule::Daily, zone);
        let start_of = |name: &str, text: &str| {
            let date = text.parse::<Date>().ok().filter(|date| (1971..9999).contains(&date.year()));
            let start = date.and_then(|date| zone.to_timestamp(date.into()).ok());
            start
                .map(Time::from)
                .ok_or_else(|| format!("`{name}` is not a date such as 2027-01-31, or 2027-01 for a month"))
        };
        let [month, from, to, through] = PARAMETERS.map(|name| link.get(name));
        if let Some(month) = month {
            return Ok(Self::around(start_of("month", &format!("{month}-01"))?, MONTHLY, zone));
        }
        if from.or(to).or(through).is_none() {
            return Ok(Self::around(now, MONTHLY, zone));
        }
        let mut window = Timeframe::read(from, to, zone.clone(), now)?.window;
        if let Some(day) = through {
            window.end = Self::around(start_of("through", day)?, Schedule::Daily, zone).window.end;
        } else if to.is_none() {
            window.end = Self::around(now.max(window.start), Schedule::Daily, zone).window.end;
        }
        if window.start >= window.end {
            Err("the range ends before it starts".to_owned())
        } else {
            Ok(today.over(window))
        }
    }

    pub fn is_in(link: &Link) -> bool {
        PARAMETERS.iter().any(|name| link.get(name).is_some())
    }

    pub fn left_out_of(link: &Link) -> Link {
        link.unpaged().keeping(|name, _| !PARAMETERS.contains(&name))
    }

    pub fn around(time: Time, schedule: Schedule, zone: &TimeZone) -> Self {
        Self { window: schedule.window(time, zone, None), zone: zone.clone() }
    }

    pub fn month_of(&self, time: Time) -> Self {
        Self::around(time, MONTHLY, &self.zone)
    }

    pub fn over(&self, window: Window) -> Self {
        Self { window, zone: self.zone.clone() }
    }

    pub fn is_month(&self) -> bool {
        self.month_of(self.window.start).window == self.window
    }

    /// The usual ranges, by name. They are whole days, so a link to one means the same tomorrow.
    pub fn presets(&self, now: Time) -> [(&'static str, Self); 6] {
        let (today, month) = (Self::around(now, Schedule::Daily, &self.zone), self.month_of(now));
        let since = |start| self.over(Window { start, ..today.window });
        let last_days = |days: i32| since(today.shifted(1 - days).window.start);
        [
            ("Today", today.clone()),
            ("Last 7 days", last_days(7)),
            ("Last 30 days", last_days(30)),
            ("This month", month.clone()),
            ("Last month", month.shifted(-1)),
            ("All time", self.over(Window { start: Time::EPOCH, ..month.window })),
        ]
    }

    fn ends(&self) -> [ZonedDateTime; 2] {
        [self.window.start, self.window.end].map(|time| time.in_zone(&self.zone))
    }

    fn is_whole_days(&self) -> bool {
        self.ends().iter().all(starts_day)
    }

    /// The range that is so many of its own lengths later.
    pub fn shifted(&self, times: i32) -> Self {
        let ([start, end], length) = (self.ends(), self.window.end.unix_ms() - self.window.start.unix_ms());
        let step = match self.is_whole_days() {
            true if start.day() == 1 && end.day() == 1 => Span::new()
                .try_months(i32::from(end.year() - start.year()) * 12 + i32::from(end.month() - start.month())),
            true => Span::new().try_days((end.date() - start.date()).get_days()),
            false => Span::new().try_milliseconds(length),
        };
        let step = step.and_then(|step| step.checked_mul(times.into())).unwrap_or_default();
        let moved = |time: ZonedDateTime| {
            Time::from(time.saturating_add(step).timestamp()).clamp(Time::EPOCH, Time::FAR_FUTURE)
        };
        self.over(Window { start: moved(start), end: moved(end) })
    }

    /// Its ends as `--from` and `--to` take them.
    pub fn written(&self) -> [String; 2] {
        self.ends().map(|time| match time.timestamp().as_millisecond() {
            ..=0 => "0".to_owned(),
            _ if starts_day(&time) => time.date().to_string(),
            _ => time.strftime("%Y-%m-%dT%H:%M:%S%.f%:z").to_string(),
        })
    }

    /// The link, for this range in place of its own.
    pub fn put_in(&self, link: &Link) -> Link {
        let ([from, to], link) = (self.written(), Self::left_out_of(link));
        if self.is_month() {
            link.and("month", self.ends()[0].strftime("%Y-%m"))
        } else {
            link.and("from", from).and("to", to)
        }
    }

    pub fn first_day(&self) -> Date {
        self.ends()[0].date()
    }

    pub fn last_day(&self) -> Date {
        self.ends()[1].saturating_sub(1.millisecond()).date()
    }

    pub fn name(&self) -> String {
        let ([start, end], last) = (self.ends(), self.last_day().strftime("%-d %b %Y"));
        match (self.is_whole_days(), self.first_day() == self.last_day()) {
            _ if self.is_month() => start.strftime("%B %Y").to_string(),
            _ if self.window.start == Time::EPOCH => format!("Up to {last}"),
            (true, true) => start.strftime("%a %-d %b %Y").to_string(),
            (true, false) => format!("{} to {last}", start.strftime("%-d %b %Y")),
            (false, true) if self.window.end.since(self.window.start).as_secs() < 60 => {
                start.strftime("%-d %b %Y, %H:%M:%S").to_string()
            }
            (false, true) if start.offset() != end.offset() => {
                format!("{last}, {} to {}", start.strftime("%H:%M %Z"), end.strftime("%H:%M %Z"))
            }
            (false, true) => format!("{last}, {} to {}", start.strftime("%H:%M"), end.strftime("%H:%M")),
            (false, false) => [start, end].map(|time| time.strftime("%-d %b %Y, %H:%M").to_string()).join(" to "),
        }
    }

    /// The hours, days or months that it overlaps, each cut to fit in it.
    pub fn parts(&self, unit: &Field) -> impl Iterator<Item = Self> {
        let end_of = move |time: Time| match unit {
            Field::Hour => {
                let minute = time.in_zone(&self.zone).minute();
                Time::from_unix_ms((time.unix_ms() / 60_000 + 60 - i64::from(minute)) * 60_000)
            }
            Field::Day => Schedule::Daily.window(time, &self.zone, None).end,
            _ => self.month_of(time).window.end,
        };
        let part_at = move |start: Time| self.window.overlap(Window { start, end: end_of(start) });
        std::iter::successors(part_at(self.window.start), move |part| part_at(part.end)).map(|part| self.over(part))
    }
}

fn starts_day(time: &ZonedDateTime) -> bool {
    time.start_of_day().is_ok_and(|start| start == *time)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(query: &str) -> Result<Range, String> {
        let link = Link::of(&format!("/?{query}").parse().unwrap());
        Range::read(&link, &TimeZone::get("Europe/Berlin").unwrap(), "2027-03-29T10:20+02:00".parse().unwrap())
    }

    #[test]
    fn a_range_has_one_link_which_reads_back_the_same() {
        for (query, name, link, before) in [
            ("", "March 2027", "month=2027-03", "February 2027"),
            ("from=2027-02-01&through=2027-02-28", "February 2027", "month=2027-02", "January 2027"),
            (
                "from=yesterday",
                "28 Mar 2027 to 29 Mar 2027",
                "from=2027-03-28&to=2027-03-30",
                "26 Mar 2027 to 27 Mar 2027",
            ),
            (
                "from=2027-03-29T09:00&to=2027-03-29T10:00",
                "29 Mar 2027, 09:00 to 10:00",
                "from=2027-03-29T09%3A00%3A00%2B02%3A00&to=2027-03-29T10%3A00%3A00%2B02%3A00",
                "29 Mar 2027, 08:00 to 09:00",
            ),
        ] {
            let range = read(query).unwrap();
            assert_eq!([range.name(), range.shifted(-1).name()], [name, before]);
            assert_eq!(range.put_in(&Link::to("")).to_string(), format!("?{link}"));
            assert_eq!(read(link).unwrap().window, range.window);
        }
        for query in ["month=13", "from=soon", "from=2027-02-02&through=2027-02-01", "through=never"] {
            assert!(read(query).is_err(), "{query}");
        }
    }

    #[test]
    fn no_range_is_named_as_if_it_ended_when_it_began() {
        let name = |query| read(query).unwrap().name();
        assert_eq!(name("from=2026-10-25T00:00Z&to=2026-10-25T01:00Z"), "25 Oct 2026, 02:00 CEST to 02:00 CET");
        assert_eq!(name("from=2027-01-02T09:54:07Z&to=2027-01-02T09:54:07.001Z"), "2 Jan 2027, 10:54:07");
    }

    #[test]
    fn the_day_that_the_clocks_go_forward_has_23_hours() {
        assert_eq!(read("from=yesterday&to=today").unwrap().parts(&Field::Hour).count(), 23);
    }
}
