//! The stretches of time that calls are summed over.

use jiff::tz::TimeZone;

use crate::policy::Schedule;
use crate::types::{Time, Window};

pub(super) const QUARTER_MS: i64 = 900_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Span {
    Day,
    Hour,
    Month,
    /// A quarter of an hour. Every time zone's hours begin on one.
    Quarter,
}

impl Span {
    pub(super) const fn as_str(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Month => "month",
            Self::Quarter => "quarter",
        }
    }

    /// The one that holds `time`, in UTC.
    pub fn around(self, time: Time) -> Window {
        let schedule = match self {
            Self::Quarter => Schedule::Interval { ms: QUARTER_MS },
            Self::Hour => Schedule::Interval { ms: 4 * QUARTER_MS },
            Self::Day => Schedule::Interval { ms: Time::DAY_MS },
            Self::Month => Schedule::Monthly { day: 1 },
        };
        schedule.window(time, &TimeZone::UTC, None)
    }

    /// The start of each that is in a window, which starts where one does.
    pub fn starts(self, window: Window) -> impl Iterator<Item = Time> {
        let starts = std::iter::successors(Some(window.start), move |&start| Some(self.around(start).end));
        starts.take_while(move |&start| start < window.end)
    }
}
