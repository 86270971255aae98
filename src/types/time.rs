//! Instants on the wall clock, and spans between them.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use super::Name;

/// Milliseconds since 1970. Written as RFC 3339 in UTC, always with three decimal places. It is also
/// read from Unix seconds.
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

    pub fn in_zone(self, zone: &TimeZone) -> ZonedDateTime {
        self.timestamp().to_zoned_datetime(zone.clone())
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
        let expected = || format!("`{text}` is not a time such as 2027-01-31T09:30:00Z, or 1801387800 in Unix seconds");
        let (seconds, fraction) = text.split_once('.').unwrap_or((text, "0"));
        let is_number = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
        if !is_number(seconds) || !is_number(fraction) {
            return text.parse::<Timestamp>().map(Self::from).map_err(|_| expected());
        }
        // Nine or ten digits run from 1973 to 2286. Fewer are a year or a date, and more are smaller units.
        match seconds.trim_start_matches('0').len() {
            9..=10 => format!("{seconds}{fraction:0<3.3}").parse().map(Self::from_unix_ms).map_err(|_| expected()),
            13 => Err(format!("`{text}` looks like milliseconds; give Unix seconds, such as {}", &seconds[..10])),
            _ => Err(expected()),
        }
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Time {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TextOrNumber)?.parse().map_err(de::Error::custom)
    }
}

/// Takes a string as it is, and a number as its digits.
struct TextOrNumber;

impl de::Visitor<'_> for TextOrNumber {
    type Value = Name;

    fn expecting(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str("a time such as \"2027-01-31T09:30:00Z\", or Unix seconds")
    }

    fn visit_str<E>(self, text: &str) -> Result<Name, E> {
        Ok(text.into())
    }

    fn visit_i64<E>(self, number: i64) -> Result<Name, E> {
        Ok(number.to_string().into())
    }

    fn visit_u64<E>(self, number: u64) -> Result<Name, E> {
        Ok(number.to_string().into())
    }

    fn visit_f64<E>(self, number: f64) -> Result<Name, E> {
        Ok(number.to_string().into())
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

    /// `None` if the two have no instant in common.
    pub fn overlap(self, other: Self) -> Option<Self> {
        Some(Self { start: self.start.max(other.start), end: self.end.min(other.end) }).filter(|it| it.start < it.end)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unix_seconds_are_read_as_a_number_or_as_text() {
        let read = |json: &str| serde_json::from_str::<Time>(json).unwrap().to_string();
        for json in ["1801387800", "\"1801387800\"", "1801387800.0", "1.8013878e9", "\"2027-01-31T10:30:00+01:00\""] {
            assert_eq!(read(json), "2027-01-31T09:30:00.000Z", "{json}");
        }
        assert_eq!(read("1801387800.25"), "2027-01-31T09:30:00.250Z");
        assert_eq!(read("\"1801387800.123456\""), "2027-01-31T09:30:00.123Z");
    }

    #[test]
    fn other_numbers_are_refused() {
        for json in ["0", "2027", "\"2027\"", "20270131", "202701310930", "-1801387800", "1801387800000000", "true"] {
            assert!(serde_json::from_str::<Time>(json).is_err(), "{json}");
        }
        assert!("1801387800000".parse::<Time>().unwrap_err().contains("milliseconds"));
    }

    #[test]
    fn what_is_written_reads_back() {
        for time in [Time::EPOCH, Time::from_unix_ms(1_801_387_800_007), Time::FAR_FUTURE] {
            assert_eq!(serde_json::from_str::<Time>(&serde_json::to_string(&time).unwrap()).unwrap(), time);
        }
    }
}
