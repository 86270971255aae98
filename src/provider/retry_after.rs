//! The ways in which providers say how long to wait.

use std::time::Duration;

use http::HeaderMap;
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};

/// Longer waits all mean "not for this call", and are cut to this so that sums of them can't overflow.
const LONGEST: Duration = Duration::from_secs(7 * 86_400);

/// From the most exact spelling that is present and makes sense.
pub(super) fn retry_after(headers: &HeaderMap, wait_in_message: Option<Duration>) -> Option<Duration> {
    let text = |name: &str| Some(headers.get(name)?.to_str().ok()?.trim());
    let until_date = |text: &str| Some(until(http_date(text)?, headers));
    let until_reset = || {
        let spent = ["requests", "tokens"]
            .into_iter()
            .filter(|kind| text(&format!("x-ratelimit-remaining-{kind}")) == Some("0"));
        spent.filter_map(|kind| span(text(&format!("x-ratelimit-reset-{kind}"))?)).max()
    };
    let in_ms = ["retry-after-ms", "x-ms-retry-after-ms"].into_iter().find_map(|name| seconds(text(name)?));
    (in_ms.map(|wait| wait / 1000))
        .or_else(|| text("retry-after").and_then(|value| span(value).or_else(|| until_date(value))))
        .or(wait_in_message)
        .or_else(until_reset)
        .map(|wait| wait.min(LONGEST))
}

/// The time until an instant. Where our clock differs from the provider's by more than `Date` rounds, the provider's is used.
pub(super) fn until(then: Timestamp, headers: &HeaderMap) -> Duration {
    let (ours, theirs) = (Timestamp::now(), headers.get("date").and_then(|date| http_date(date.to_str().ok()?)));
    let now = theirs.filter(|&theirs| !(0..1100).contains(&ours.duration_since(theirs).as_millis())).unwrap_or(ours);
    then.duration_since(now).try_into().unwrap_or_default()
}

fn http_date(text: &str) -> Option<Timestamp> {
    DateTimeParser::new().relaxed_weekday(true).parse_timestamp(text.trim()).ok()
}

fn seconds(text: &str) -> Option<Duration> {
    Duration::try_from_secs_f64(text.parse::<f64>().ok().filter(|number| !number.is_nan())?.min(1e12)).ok()
}

/// Seconds, or a duration as Go writes it: `20ms`, `1m30.5s`.
pub(super) fn span(text: &str) -> Option<Duration> {
    seconds(text).or_else(|| text.parse::<SignedDuration>().ok()?.try_into().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_ms(headers: &[(&'static str, &'static str)]) -> Option<u128> {
        let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        retry_after(&headers, None).map(|wait| wait.as_millis())
    }

    #[test]
    fn every_spelling_is_read() {
        assert_eq!(wait_ms(&[("retry-after", "2")]), Some(2000));
        assert_eq!(wait_ms(&[("retry-after", "0.25")]), Some(250));
        assert_eq!(wait_ms(&[("retry-after", "9"), ("retry-after-ms", "200")]), Some(200));
        let date = ("date", "Fri, 25 Dec 2026 16:00:00 GMT");
        assert_eq!(wait_ms(&[date, ("retry-after", "Fri, 25 Dec 2026 16:00:03 GMT")]), Some(3000));
        assert_eq!(wait_ms(&[date, ("retry-after", "Fri, 25 Dec 2026 15:00:00 GMT")]), Some(0));
        let resets = [("x-ratelimit-reset-tokens", "1m2.5s"), ("x-ratelimit-reset-requests", "6m0s")];
        assert_eq!(wait_ms(&[resets[0], resets[1], ("x-ratelimit-remaining-tokens", "0")]), Some(62_500));
    }

    #[test]
    fn nonsense_is_no_advice() {
        for value in ["-1", "soon", "", "NaN"] {
            assert_eq!(wait_ms(&[("retry-after", value)]), None, "{value}");
        }
        assert_eq!(wait_ms(&[("retry-after", "1e300")]), Some(LONGEST.as_millis()));
    }
}
