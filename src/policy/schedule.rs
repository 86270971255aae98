//! When a budget resets, and which period an instant falls in.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::fmt;
use std::str::FromStr;

use jiff::ToSpan;
use jiff::civil::{self, Date, DateTime, Weekday};
use jiff::tz::TimeZone;

use super::number::{parse_period_ms, show_duration};
use super::yaml::{quoted, unknown_name};
use crate::types::{Name, Time, Window};

const LAST_DAY: i8 = 31;
const A_LEAP_YEAR: i16 = 2000;
const WEEKDAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];
pub(super) const EXAMPLES: [&str; 11] = [
    "daily",
    "weekly:mon",
    "monthly:1",
    "monthly:last",
    "quarterly:1",
    "semiannual:1-1",
    "yearly:1-1",
    "nth_weekday:2:tue",
    "billing",
    "30days",
    "never",
];

const PERIODS_REMEMBERED: usize = 8;

thread_local! {
    /// A cache of the latest periods, by schedule and zone name. Calendar arithmetic is slow, and nearly every call
    /// falls in the same periods as the one before.
    static LATEST_PERIODS: RefCell<VecDeque<(Schedule, Name, Window)>> = const { RefCell::new(VecDeque::new()) };
}

/// When a budget resets. Calendar periods start at midnight in the policy's zone. A `day` that a month lacks means its
/// last day.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    Never,
    /// Monthly, on the anchor's day and at its time of day.
    Billing,
    /// On a fixed grid from the anchor.
    Interval {
        ms: i64,
    },
    Daily,
    Weekly {
        weekday: Weekday,
    },
    Monthly {
        day: i8,
    },
    NthWeekday {
        nth: i8,
        weekday: Weekday,
    },
    Quarterly {
        day: i8,
    },
    Semiannual {
        month: i8,
        day: i8,
    },
    Yearly {
        month: i8,
        day: i8,
    },
}

impl Schedule {
    /// The period that contains `now`. For `Billing`, `anchor` is the subject's billing anchor, and `None` means the
    /// 1st. For `Interval`, it is when the subject was first seen. `now` may be before the anchor.
    pub fn window(&self, now: Time, zone: &TimeZone, anchor: Option<Time>) -> Window {
        let is_anchored = matches!((self, anchor), (Self::Interval { .. }, _) | (Self::Billing, Some(_)));
        let Some(name) = zone.iana_name().filter(|_| !is_anchored) else { return self.work_out(now, zone, anchor) };
        LATEST_PERIODS.with_borrow_mut(|latest| {
            let known = latest.iter().find(|it| it.0 == *self && it.2.contains(now) && it.1 == name);
            known.map(|&(.., window)| window).unwrap_or_else(|| {
                let window = self.work_out(now, zone, None);
                if window != Window::ALL_TIME {
                    latest.truncate(PERIODS_REMEMBERED - 1);
                    latest.push_front((*self, name.into(), window));
                }
                window
            })
        })
    }

    fn work_out(&self, now: Time, zone: &TimeZone, anchor: Option<Time>) -> Window {
        let calendar = Calendar { now, zone, time_of_day: civil::Time::midnight() };
        let window = match (*self, anchor) {
            (Self::Never, _) => None,
            (Self::Interval { ms }, _) => Some(on_grid(now, anchor.unwrap_or(Time::EPOCH), ms)),
            (Self::Billing, None) => calendar.every_months(1, 1, 1),
            (Self::Billing, Some(anchor)) => {
                let anchor = zone.to_datetime(anchor.timestamp());
                Calendar { time_of_day: anchor.time(), ..calendar }.every_months(1, 1, anchor.day())
            }
            (Self::Daily, _) => calendar.every_days(1, calendar.today()),
            (Self::Weekly { weekday }, _) => {
                let today = calendar.today();
                let first = today.checked_sub(i32::from(today.weekday().since(weekday)).days());
                first.ok().and_then(|first| calendar.every_days(7, first))
            }
            (Self::Monthly { day }, _) => calendar.every_months(1, 1, day),
            (Self::Quarterly { day }, _) => calendar.every_months(3, 1, day),
            (Self::Semiannual { month, day }, _) => calendar.every_months(6, month, day),
            (Self::Yearly { month, day }, _) => calendar.every_months(12, month, day),
            (Self::NthWeekday { nth, weekday }, _) => {
                let this_month = month_number(calendar.today());
                calendar.find(|step| first_of_month(this_month + step)?.nth_weekday_of_month(nth, weekday).ok())
            }
        };
        // There is no period if the budget never resets, or past the calendar's end in the year 9999.
        window.unwrap_or(Window::ALL_TIME)
    }

    /// How many periods begin in a 31-day month that starts with one.
    pub(super) fn periods_in_a_month(self) -> i64 {
        let period_ms = match self {
            Self::Interval { ms } => ms,
            Self::Daily => Time::DAY_MS,
            Self::Weekly { .. } => 7 * Time::DAY_MS,
            _ => return 1,
        };
        (i64::from(LAST_DAY) * Time::DAY_MS - 1) / period_ms + 1
    }
}

fn on_grid(now: Time, anchor: Time, period_ms: i64) -> Window {
    let into_period = now.unix_ms().saturating_sub(anchor.unix_ms()).rem_euclid(period_ms);
    let start = now.unix_ms().saturating_sub(into_period);
    Window { start: Time::from_unix_ms(start), end: Time::from_unix_ms(start.saturating_add(period_ms)) }
}

#[derive(Clone, Copy)]
struct Calendar<'a> {
    now: Time,
    zone: &'a TimeZone,
    time_of_day: civil::Time,
}

impl Calendar<'_> {
    fn today(self) -> Date {
        self.zone.to_datetime(self.now.timestamp()).date()
    }

    fn every_days(self, days: i32, first: Date) -> Option<Window> {
        self.find(|step| first.checked_add((step * days).days()).ok())
    }

    /// The period of a schedule that resets on `day`, every `months` months. `day` is clamped for each month
    /// separately, so a short February doesn't move March's reset.
    fn every_months(self, months: i32, one_of_them: i8, day: i8) -> Option<Window> {
        let this_month = month_number(self.today());
        let latest = this_month - (this_month - i32::from(one_of_them - 1)).rem_euclid(months);
        self.find(|step| {
            let first = first_of_month(latest + step * months)?;
            Date::new(first.year(), first.month(), day.min(first.days_in_month())).ok()
        })
    }

    /// Finds the period that contains now. `reset_date` gives the date of each reset by number, with 0 near now.
    /// Instants are compared and not local times, since a clock change repeats some of those and skips others.
    fn find(self, reset_date: impl Fn(i32) -> Option<Date>) -> Option<Window> {
        let reset = |step| {
            let local = DateTime::from_parts(reset_date(step)?, self.time_of_day);
            self.zone.to_timestamp(local).ok().map(Time::from)
        };
        let mut step = 0;
        let mut near = reset(step)?;
        let direction = if near <= self.now { 1 } else { -1 };
        loop {
            step += direction;
            let far = reset(step)?;
            let window = Window { start: near.min(far), end: near.max(far) };
            if window.contains(self.now) {
                return Some(window);
            }
            near = far;
        }
    }
}

/// Months since the start of the year 0.
fn month_number(date: Date) -> i32 {
    i32::from(date.year()) * 12 + i32::from(date.month() - 1)
}

fn first_of_month(number: i32) -> Option<Date> {
    Date::new(number.div_euclid(12).try_into().ok()?, number.rem_euclid(12) as i8 + 1, 1).ok()
}

impl FromStr for Schedule {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let lowered = text.to_lowercase();
        let words: Vec<&str> = lowered.split(':').map(str::trim).collect();
        Ok(match words[..] {
            ["never" | "false"] => Self::Never,
            ["true"] => Self::Interval { ms: 30 * Time::DAY_MS },
            ["billing"] => Self::Billing,
            ["daily"] => Self::Daily,
            ["weekly"] => Self::Weekly { weekday: Weekday::Monday },
            ["monthly"] => Self::Monthly { day: 1 },
            ["quarterly"] => Self::Quarterly { day: 1 },
            ["semiannual"] => Self::Semiannual { month: 1, day: 1 },
            ["yearly"] => Self::Yearly { month: 1, day: 1 },
            ["weekly", weekday] => Self::Weekly { weekday: parse_weekday(weekday)? },
            ["monthly", day] => Self::Monthly { day: parse_day(day, LAST_DAY)? },
            ["quarterly", day] => Self::Quarterly { day: parse_day(day, LAST_DAY)? },
            ["semiannual", date] => parse_month_and_day(date).map(|(month, day)| Self::Semiannual { month, day })?,
            ["yearly", date] => parse_month_and_day(date).map(|(month, day)| Self::Yearly { month, day })?,
            ["nth_weekday", nth, weekday] => {
                Self::NthWeekday { nth: parse_up_to(nth, 4, "week of the month")?, weekday: parse_weekday(weekday)? }
            }
            [interval] if interval.starts_with(|first: char| first.is_ascii_digit()) => {
                Self::Interval { ms: parse_period_ms(interval)? }
            }
            _ => return Err(unknown_name("schedule", text, EXAMPLES)),
        })
    }
}

fn parse_up_to(text: &str, most: i8, what: &str) -> Result<i8, String> {
    let number = text.trim().parse().ok().filter(|number| (1..=most).contains(number));
    number.ok_or_else(|| format!("the {what} must be from 1 to {most}, not {}", quoted(text)))
}

fn parse_day(text: &str, most: i8) -> Result<i8, String> {
    if text == "last" { Ok(LAST_DAY) } else { parse_up_to(text, most, "day, unless it is `last`,") }
}

fn parse_month_and_day(text: &str) -> Result<(i8, i8), String> {
    let (month, day) = text.split_once('-').ok_or_else(|| format!("{} is not MONTH-DAY, as in 4-1", quoted(text)))?;
    let month = parse_up_to(month, 12, "month")?;
    Ok((month, parse_day(day, civil::date(A_LEAP_YEAR, month, 1).days_in_month())?))
}

fn parse_weekday(text: &str) -> Result<Weekday, String> {
    let found = WEEKDAYS.iter().position(|name| text.len() >= 3 && name.starts_with(text));
    let found = found.ok_or_else(|| unknown_name("weekday", text, WEEKDAYS.map(|name| &name[..3])))?;
    Ok(Weekday::Monday.wrapping_add(found as i64))
}

/// Formats the schedule as it is written in a policy.
impl fmt::Display for Schedule {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let short = |weekday: Weekday| &WEEKDAYS[weekday.since(Weekday::Monday) as usize][..3];
        let or_last = |day: i8| if day == LAST_DAY { "last".to_owned() } else { day.to_string() };
        match *self {
            Self::Never => out.write_str("never"),
            Self::Billing => out.write_str("billing"),
            Self::Interval { ms } => out.write_str(&show_duration(ms)),
            Self::Daily => out.write_str("daily"),
            Self::Weekly { weekday } => write!(out, "weekly:{}", short(weekday)),
            Self::Monthly { day } => write!(out, "monthly:{}", or_last(day)),
            Self::NthWeekday { nth, weekday } => write!(out, "nth_weekday:{nth}:{}", short(weekday)),
            Self::Quarterly { day } => write!(out, "quarterly:{}", or_last(day)),
            Self::Semiannual { month, day } => write!(out, "semiannual:{month}-{}", or_last(day)),
            Self::Yearly { month, day } => write!(out, "yearly:{month}-{}", or_last(day)),
        }
    }
}
