//! Instants on the wall clock, and spans between them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Name;

/// Milliseconds since 1970. Written as RFC 3339 in UTC, always with three decimal places.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Time {
    unix_ms: i64,
}

impl Time {
    pub const EPOCH: Self = Self::from_unix_ms(0);
    /// Late in the year 9999: later than any real time, and still printable.
    pub const FAR_FUTURE: Self = Self::from_unix_ms(253_400_000_000_000);
    pub const DAY_MS: i64 = 86_400_000;

    pub const fn from_unix_ms(unix_ms: i64) -> Self {
        Self { unix_ms }
    }

    pub const fn unix_seconds(self) -> i64 {
        self.unix_ms.div_euclid(1000)
    }

    pub const fn unix_ms(self) -> i64 {
        self.unix_ms
    }

    /// Zero if `earlier` is in fact later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis(self.unix_ms.saturating_sub(earlier.unix_ms).max(0) as u64)
    }

    pub fn start_of_utc_day(self) -> Self {
        Self::from_unix_ms(self.unix_ms - self.unix_ms.rem_euclid(Self::DAY_MS))
    }

    pub fn timestamp(self) -> Timestamp {
        let limit = if self.unix_ms < 0 { Timestamp::MIN } else { Timestamp::MAX };
        Timestamp::from_millisecond(self.unix_ms).unwrap_or(limit)
    }
}

impl From<Timestamp> for Time {
    fn from(timestamp: Timestamp) -> Self {
        Self::from_unix_ms(timestamp.as_millisecond())
    }
}

impl Add<Duration> for Time {
    type Output = Self;

    fn add(self, span: Duration) -> Self {
        let ms = i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        Self::from_unix_ms(self.unix_ms.saturating_add(ms)).min(Self::FAR_FUTURE)
    }
}

impl Sub<Duration> for Time {
    type Output = Self;

    fn sub(self, span: Duration) -> Self {
        let ms = i64::try_from(span.as_millis()).unwrap_or(i64::MAX);
        Self::from_unix_ms(self.unix_ms.saturating_sub(ms)).max(Self::EPOCH)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:.3}", self.timestamp())
    }
}

impl FromStr for Time {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let expected = |_| format!("`{text}` is not a time such as 2027-01-31T09:30:00Z");
        text.parse::<Timestamp>().map(Self::from).map_err(expected)
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Name::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}

/// The span `[start, end)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Window {
    pub start: Time,
    pub end: Time,
}

impl Window {
    /// The period of a budget that never resets.
    pub const ALL_TIME: Self = Self { start: Time::EPOCH, end: Time::FAR_FUTURE };

    pub fn contains(self, time: Time) -> bool {
        self.start <= time && time < self.end
    }

    pub fn resets_at(self) -> Option<Time> {
        (self.end < Time::FAR_FUTURE).then_some(self.end)
    }
}

/// A sentence with a space before it, or nothing for a limit that never resets.
pub fn describe_reset(resets_at: Option<Time>) -> String {
    let sentence = |time: Time| time.timestamp().strftime(" It resets on %-d %B %Y at %H:%M UTC.").to_string();
    resets_at.map(sentence).unwrap_or_default()
}
