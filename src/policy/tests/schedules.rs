use jiff::civil::Date;
use jiff::tz::TimeZone;
use proptest::prelude::*;
use proptest::sample::select;

use super::{assert_refused, seeded};
use crate::policy::Schedule;
use crate::policy::schedule::EXAMPLES;
use crate::types::{Time, Window};

/// Parses a date such as `2027-02-10`, with or without a time, in UTC.
fn utc(text: &str) -> Time {
    format!("{text}{}Z", if text.contains('T') { "" } else { "T00:00" }).parse().unwrap()
}

fn window(schedule: &str, zone: &str, now: &str, anchor: Option<&str>) -> Window {
    schedule.parse::<Schedule>().unwrap().window(utc(now), &TimeZone::get(zone).unwrap(), anchor.map(utc))
}

fn between(start: &str, end: &str) -> Window {
    Window { start: utc(start), end: utc(end) }
}

#[test]
fn calendar_periods_clamp_to_each_month() {
    for (schedule, now, start, end) in [
        ("daily", "2027-01-31T23:59:59.999", "2027-01-31", "2027-02-01"),
        ("daily", "2027-02-01", "2027-02-01", "2027-02-02"),
        ("Weekly: Monday", "2027-01-03", "2026-12-28", "2027-01-04"),
        ("monthly:31", "2027-02-10", "2027-01-31", "2027-02-28"),
        ("monthly:30", "2028-03-01", "2028-02-29", "2028-03-30"),
        ("monthly:last", "2027-01-01", "2026-12-31", "2027-01-31"),
        ("nth_weekday:2:tue", "2027-03-09T12:00", "2027-03-09", "2027-04-13"),
        ("quarterly:31", "2027-04-29", "2027-01-31", "2027-04-30"),
        ("semiannual:8-31", "2027-03-01", "2027-02-28", "2027-08-31"),
        ("yearly:2-29", "2027-06-01", "2027-02-28", "2028-02-29"),
        ("billing", "2027-02-10", "2027-02-01", "2027-03-01"),
    ] {
        assert_eq!(window(schedule, "UTC", now, None), between(start, end), "{schedule} at {now}");
    }
}

#[test]
fn a_period_owes_nothing_to_those_asked_for_before() {
    for (schedule, zone, anchor, start) in [
        ("daily", "UTC", None, "2027-01-15"),
        ("daily", "Asia/Tokyo", None, "2027-01-14T15:00"),
        ("billing", "UTC", None, "2027-01-01"),
        ("billing", "UTC", Some("2026-12-10"), "2027-01-10"),
        ("monthly:2", "UTC", None, "2027-01-02"),
    ]
    .repeat(2)
    {
        assert_eq!(window(schedule, zone, "2027-01-15T12:00", anchor).start, utc(start), "{schedule} in {zone}");
    }
}

#[test]
fn days_follow_clock_changes() {
    for (zone, now, start, end) in [
        ("America/New_York", "2027-03-14T12:00", "2027-03-14T05:00", "2027-03-15T04:00"),
        ("America/New_York", "2027-11-07T12:00", "2027-11-07T04:00", "2027-11-08T05:00"),
        // Midnight was skipped.
        ("America/Sao_Paulo", "2018-11-04T12:00", "2018-11-04T03:00", "2018-11-05T02:00"),
        // The clock went back from 00:01 to 23:01, into the day that had just ended.
        ("America/St_Johns", "2010-11-07T03:00", "2010-11-07T02:30", "2010-11-08T03:30"),
        // 30 December was skipped.
        ("Pacific/Apia", "2011-12-30T09:00", "2011-12-29T10:00", "2011-12-30T10:00"),
    ] {
        assert_eq!(window("daily", zone, now, None), between(start, end), "{zone} at {now}");
    }
}

#[test]
fn billing_keeps_the_anchors_day_and_local_time() {
    for (zone, now, start, end) in [
        ("UTC", "2027-02-28T09:29", "2027-01-31T09:30", "2027-02-28T09:30"),
        ("UTC", "2027-02-28T09:30", "2027-02-28T09:30", "2027-03-31T09:30"),
        ("UTC", "2026-12-01", "2026-11-30T09:30", "2026-12-31T09:30"),
        ("Europe/Berlin", "2027-03-15", "2027-02-28T09:30", "2027-03-31T08:30"),
    ] {
        assert_eq!(window("billing", zone, now, Some("2027-01-31T09:30")), between(start, end), "{zone} at {now}");
    }
}

#[test]
fn intervals_lie_on_a_grid_from_the_anchor() {
    for (schedule, now, start, end) in [
        ("1s", "2027-01-01T09:30:07.400", "2027-01-01T09:30:07", "2027-01-01T09:30:08"),
        ("1s", "2027-01-01T09:30:01", "2027-01-01T09:30:01", "2027-01-01T09:30:02"),
        ("1day", "2027-01-01", "2026-12-31T09:30", "2027-01-01T09:30"),
        ("true", "2027-03-20", "2027-03-02T09:30", "2027-04-01T09:30"),
    ] {
        assert_eq!(window(schedule, "America/New_York", now, Some("2027-01-01T09:30")), between(start, end));
    }
    assert_eq!(window("false", "UTC", "2027-01-01", None).resets_at(), None);
}

#[test]
fn schedules_are_shown_as_written() {
    for text in EXAMPLES.into_iter().chain(["1day", "90min", "1hr", "1s", "weekly:sun", "yearly:2-29"]) {
        assert_eq!(text.parse::<Schedule>().unwrap().to_string(), text);
    }
}

#[test]
fn a_bare_word_means_the_first_day() {
    let written = ["weekly", "Monthly", "quarterly", "semiannual", "yearly"];
    let meant = written.map(|word| word.parse::<Schedule>().unwrap().to_string());
    assert_eq!(meant, ["weekly:mon", "monthly:1", "quarterly:1", "semiannual:1-1", "yearly:1-1"]);
}

#[test]
fn impossible_schedules_are_refused() {
    for (text, reason) in [
        ("montly:1", "did you mean `monthly:1`?"),
        ("fortnightly", "weekly:mon"),
        ("monthly:32", "from 1 to 31"),
        ("monthly:0", "from 1 to 31"),
        ("yearly:2-30", "from 1 to 29"),
        ("yearly:13-1", "from 1 to 12"),
        ("nth_weekday:5:tue", "from 1 to 4"),
        ("weekly:mun", "mon, tue"),
        ("0s", "longer than zero"),
        ("1month", "unit of time"),
    ] {
        assert_refused(text.parse::<Schedule>(), reason);
    }
}

/// An independent statement of the rule: whether a period starts on this date.
fn resets_on(schedule: Schedule, date: Date, anchor_day: i8) -> bool {
    let is_day = |day: i8| date.day() == day || (date.day() < day && date == date.last_of_month());
    match schedule {
        Schedule::Daily => true,
        Schedule::Weekly { weekday } => date.weekday() == weekday,
        Schedule::Monthly { day } => is_day(day),
        Schedule::Billing => is_day(anchor_day),
        Schedule::NthWeekday { nth, weekday } => date.weekday() == weekday && (date.day() + 6) / 7 == nth,
        Schedule::Quarterly { day } => [1, 4, 7, 10].contains(&date.month()) && is_day(day),
        Schedule::Semiannual { month, day } => [0, 6].contains(&(date.month() - month).abs()) && is_day(day),
        Schedule::Yearly { month, day } => date.month() == month && is_day(day),
        Schedule::Never | Schedule::Interval { .. } => false,
    }
}

const CALENDAR_SCHEDULES: &str = "daily|billing|(weekly|nth_weekday:[1-4]):(mon|wed|sun)\
    |(monthly|quarterly):(1|15|28|29|30|last)|(yearly|semiannual):([1-9]|12)-(1|28|29|last)";
const ZONES: &[&str] = &[
    "UTC",
    "America/New_York",
    "America/Havana",
    "America/Santiago",
    "America/St_Johns",
    "Asia/Kathmandu",
    "Australia/Lord_Howe",
    "Pacific/Apia",
    "Pacific/Kiritimati",
];
const YEARS_2005_TO_2040: std::ops::Range<i64> = 1_104_537_600_000..2_208_988_800_000;

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn windows_match_a_walk_through_the_calendar(
        text in CALENDAR_SCHEDULES, zone in select(ZONES), now in YEARS_2005_TO_2040, anchor in YEARS_2005_TO_2040,
    ) {
        let (schedule, zone) = (text.parse::<Schedule>().unwrap(), TimeZone::get(zone).unwrap());
        let (now, anchor) = (Time::from_unix_ms(now), Time::from_unix_ms(anchor));
        let local_anchor = zone.to_datetime(anchor.timestamp());
        let time_of_day = if schedule == Schedule::Billing { local_anchor.time() } else { Default::default() };
        let long_before = zone.to_datetime(Time::from_unix_ms(now.unix_ms() - 370 * Time::DAY_MS).timestamp()).date();
        let resets: Vec<Time> = std::iter::successors(Some(long_before), |date| date.tomorrow().ok())
            .take(740)
            .filter(|date| resets_on(schedule, *date, local_anchor.day()))
            .map(|date| zone.to_timestamp(date.to_datetime(time_of_day)).unwrap().into())
            .collect();
        let next = resets.iter().position(|reset| *reset > now).unwrap();
        let expected = Window { start: resets[next - 1], end: resets[next] };

        let last_instant = Time::from_unix_ms(expected.end.unix_ms() - 1);
        for instant in [now, expected.start, last_instant] {
            prop_assert_eq!(schedule.window(instant, &zone, Some(anchor)), expected);
        }
        prop_assert_eq!(schedule.window(expected.end, &zone, Some(anchor)).start, expected.end);
    }

    #[test]
    fn absurd_times_still_give_a_window(text in select(&EXAMPLES[..]), now: i64, anchor: i64) {
        let schedule: Schedule = text.parse().unwrap();
        let window = schedule.window(Time::from_unix_ms(now), &TimeZone::UTC, Some(Time::from_unix_ms(anchor)));
        prop_assert!(window.start < window.end);
    }
}
