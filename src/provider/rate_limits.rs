//! What a provider's rate-limit headers say is left, and from that, how long a call must wait so as to meet no 429.
//!
//! A reply gives each limit, what remains of it, and when it will be whole again. That reading is from when its request
//! arrived, so the calls sent since are taken off it, and what the limit has refilled since is added.

use std::time::Duration;

use http::HeaderMap;
use tokio::time::Instant;

use super::retry_after::{span, until};

/// The share of a limit that is left unused, for other replicas and for errors in our estimates.
const RESERVE: f64 = 0.05;
/// Background calls leave more, so that interactive ones needn't wait.
const BACKGROUND_RESERVE: f64 = 0.15;
/// A call that takes more than this share of a limit on tokens waits apart from the others.
const LARGE: f64 = 0.05;
/// The period of a limit whose reset says nothing of it.
const USUAL_PERIOD: f64 = 60.0;
/// An older reading is dropped, and a call goes through to get a new one.
const LONGEST_TRUST: Duration = Duration::from_secs(300);
/// The most that a request is taken to need to reach the provider.
const TRANSIT: Duration = Duration::from_millis(250);
/// A queue empties at this many times the rate that the limit refills at, and with at most so many seconds between calls.
const DRAIN_SPEED: f64 = 8.0;
const LONGEST_DRAIN_GAP: f64 = 0.1;
/// A reset's time is rounded, so a call that goes exactly then may come just before it.
const RESET_MARGIN: f64 = 0.02;

/// What each limit counts, as its headers name it.
const COUNTED: [&str; 5] = ["requests", "tokens", "project-tokens", "input-tokens", "output-tokens"];
const REQUESTS: usize = 0;
const OUTPUT_TOKENS: usize = 4;

/// What a call is expected to take from a provider's limits.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct CallSize {
    /// A line of a batch is background work whose batch bounds how many are in flight.
    pub is_line: bool,
    pub tokens: u64,
    /// Background calls give way to the others.
    pub is_background: bool,
}

/// Tokens that are being saved up for a large call. Half of each limit's refill goes to them, so that small calls
/// neither starve the large one nor stop for it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Earmark {
    pub tokens: u64,
    pub since: Instant,
}

/// The sums of all calls so far. A call's own copy shows which were sent after it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sent {
    calls: u64,
    tokens: u64,
}

impl Sent {
    pub fn add(&mut self, tokens: u64) -> Self {
        *self = Self { calls: self.calls + 1, tokens: self.tokens.wrapping_add(tokens) };
        *self
    }

    /// What the calls after `earlier` took from one limit. Output is counted only as it is written, so none is known.
    fn since(self, earlier: Self, limit: usize) -> f64 {
        match limit {
            REQUESTS => (self.calls - earlier.calls) as f64,
            OUTPUT_TOKENS => 0.0,
            _ => self.tokens.wrapping_sub(earlier.tokens) as f64,
        }
    }
}

/// One reply's headers: for each limit, its size, what remains, and the seconds until it resets.
#[derive(Default)]
pub(super) struct Reported([[Option<f64>; 3]; COUNTED.len()]);

impl Reported {
    /// `None` if there are no such headers. A value that is missing or negative is unknown.
    pub fn read(headers: &HeaderMap) -> Option<Self> {
        let mut reported: Option<Self> = None;
        for (name, value) in headers {
            let openai = || name.as_str().strip_prefix("x-ratelimit-")?.split_once('-');
            let anthropic = || name.as_str().strip_prefix("anthropic-ratelimit-")?.rsplit_once('-');
            let Some((part, counted)) = openai().or_else(|| anthropic().map(|(counted, part)| (part, counted))) else {
                continue;
            };
            let (Some(limit), Ok(text)) = (COUNTED.iter().position(|it| *it == counted), value.to_str()) else {
                continue;
            };
            let number = || text.trim().parse::<u64>().ok().map(|number| number as f64);
            let reset = || span(text.trim()).or_else(|| Some(until(text.trim().parse().ok()?, headers)));
            let [size, remaining, reset_in] = &mut reported.get_or_insert_default().0[limit];
            match part {
                "limit" => *size = number().or(Some(0.0)),
                "remaining" => *remaining = number(),
                "reset" => *reset_in = reset().map(|reset| reset.as_secs_f64()),
                _ => {}
            }
        }
        reported
    }
}

/// The latest reading of each of a target's limits.
#[derive(Debug, Default)]
pub(super) struct RateLimits(Option<Box<[Option<Reading>; COUNTED.len()]>>);

#[derive(Clone, Copy, Debug)]
struct Reading {
    size: f64,
    remaining: f64,
    /// Taken by later calls that the provider then turned away.
    given_back: f64,
    /// Seconds from `at`.
    reset_in: f64,
    at: Instant,
    sent: Sent,
    /// The longest `reset_in` so far, which at the most is the limit's period.
    longest_reset: f64,
    /// The same, of readings with little used.
    longest_early_reset: f64,
    /// Whether half of it has been seen used, without which those two can't be compared.
    has_been_busy: bool,
}

impl RateLimits {
    /// `sent` and `sent_at` are those of the call whose reply this is.
    pub fn note(&mut self, reported: &Reported, sent: Sent, sent_at: Instant, now: Instant) {
        for (reading, &parts) in self.0.get_or_insert_default().iter_mut().zip(&reported.0) {
            let [size, Some(remaining), reset_in] = parts else { continue };
            // Some servers leave the limit's size out. It is then at least the most that has been seen to remain.
            let guess = || reset_in.map_or(0.0, |_| reading.map_or(0.0, |known| known.size).max(remaining + 1.0));
            let size = size.unwrap_or_else(guess);
            if size == 0.0 || reading.is_some_and(|known| known.sent.calls > sent.calls) {
                continue;
            }
            let (remaining, reset_in) = (remaining.min(size), reset_in.unwrap_or(0.0));
            let known = reading.filter(|known| known.size == size && known.is_trusted(now));
            let (longest, early) = known.map_or((0.0, 0.0), |known| (known.longest_reset, known.longest_early_reset));
            let is_early = size - remaining <= (size / 4.0).max(1.0);
            *reading = Some(Reading {
                size,
                remaining,
                given_back: 0.0,
                reset_in,
                at: now.min(sent_at + TRANSIT),
                sent,
                longest_reset: f64::max(longest, reset_in),
                has_been_busy: remaining <= size / 2.0 || known.is_some_and(|known| known.has_been_busy),
                longest_early_reset: if is_early { f64::max(early, reset_in) } else { early },
            });
        }
    }

    /// Takes back the tokens of a call that the provider did no work on, where no reading has replaced them yet.
    pub fn give_back(&mut self, tokens: u64, sent: Sent) {
        let readings = self.0.iter_mut().flat_map(|readings| readings.iter_mut().enumerate());
        for (_, reading) in readings.filter(|(limit, _)| counts_tokens(*limit)) {
            reading.iter_mut().filter(|it| it.sent.calls < sent.calls).for_each(|it| it.given_back += tokens as f64);
        }
    }

    /// The call's tokens, up to the smallest limit. No call can take more, and a caller may claim any number.
    pub fn most_taken(&self, tokens: u64, now: Instant) -> u64 {
        let sizes = self.readings(now).filter(|(limit, _)| counts_tokens(*limit));
        sizes.fold(tokens, |most, (_, reading)| most.min(reading.size as u64))
    }

    /// How long until every limit has room for this call, after as many others of its size as are `ahead` of it.
    pub fn wait(&self, call: CallSize, ahead: usize, sent: Sent, earmark: Option<Earmark>, now: Instant) -> Duration {
        let waits = self.readings(now).map(|(limit, reading)| {
            let each = if counts_tokens(limit) { call.tokens as f64 } else { 1.0 };
            let saved = earmark.filter(|_| counts_tokens(limit)).map_or(0.0, |Earmark { tokens, since }| {
                (tokens as f64).min((now - since).as_secs_f64() / reading.seconds_each() / 2.0)
            });
            let room = reading.remaining + reading.given_back - sent.since(reading.sent, limit) - saved;
            let seconds_leaving = |share: f64| {
                let reserve = (reading.size * share).round();
                // A call that is larger than the whole limit goes once most of that is there, for the provider to judge.
                let needed = (each + reserve).min((reading.size - reserve).max(1.0)) + each * ahead as f64;
                reading.seconds_until_refilled(needed - room)
            };
            let seconds = match seconds_leaving(if call.is_background { BACKGROUND_RESERVE } else { RESERVE }) {
                // The reserve of a daily limit is not worth refusing a call for.
                seconds if !call.is_background && seconds > USUAL_PERIOD => seconds_leaving(0.0),
                seconds => seconds,
            };
            let due = reading.at + Duration::from_secs_f64(seconds.min(LONGEST_TRUST.as_secs_f64()));
            due.saturating_duration_since(now)
        });
        waits.max().unwrap_or_default()
    }

    /// The least time between calls that leave a queue. All at once, they would use up a limit before any reply could
    /// show what other replicas have taken of it.
    pub fn drain_gap(&self, now: Instant) -> Duration {
        let requests = self.readings(now).find(|(limit, _)| *limit == REQUESTS);
        Duration::from_secs_f64(requests.map_or(0.0, |(_, it)| it.seconds_each() / DRAIN_SPEED).min(LONGEST_DRAIN_GAP))
    }

    /// Whether the call could wait for tokens long after smaller ones would fit.
    pub fn is_large(&self, call: CallSize, now: Instant) -> bool {
        let mut of_tokens = self.readings(now).filter(|(limit, _)| counts_tokens(*limit));
        of_tokens.any(|(_, reading)| call.tokens as f64 > reading.size * LARGE)
    }

    fn readings(&self, now: Instant) -> impl Iterator<Item = (usize, &Reading)> {
        let readings = self.0.iter().flat_map(|readings| readings.iter().enumerate());
        readings.filter_map(move |(limit, reading)| Some((limit, reading.as_ref().filter(|it| it.is_trusted(now))?)))
    }
}

impl Reading {
    fn is_trusted(&self, now: Instant) -> bool {
        now < self.at + LONGEST_TRUST
    }

    /// A bucket refills all the time, so it resets soon while little is used. A window gives nothing back until its
    /// end, however little is used.
    fn is_window(&self) -> bool {
        self.has_been_busy && self.longest_early_reset > self.longest_reset / 2.0 && self.reset_in > 0.0
    }

    /// The seconds in which the limit gets one request or token back, on average.
    fn seconds_each(&self) -> f64 {
        let used = self.size - self.remaining;
        let by_period = if self.longest_reset > 0.0 { self.longest_reset } else { USUAL_PERIOD } / self.size;
        if used == 0.0 || self.is_window() { by_period } else { by_period.max(self.reset_in / used) }
    }

    /// The seconds from the reading until the limit has got this much back. After a window's end it is taken to refill
    /// evenly, until a new reading says more.
    fn seconds_until_refilled(&self, amount: f64) -> f64 {
        match amount {
            ..=0.0 => 0.0,
            _ if self.is_window() => self.reset_in + RESET_MARGIN + (amount - 1.0).max(0.0) * self.seconds_each(),
            _ => amount * self.seconds_each(),
        }
    }
}

/// Whether a call's tokens are taken from this limit when it arrives.
fn counts_tokens(limit: usize) -> bool {
    !matches!(limit, REQUESTS | OUTPUT_TOKENS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wait_ms(headers: &[(&'static str, &str)], tokens: u64) -> u128 {
        let headers = headers.iter().map(|&(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        let (mut limits, now) = (RateLimits::default(), Instant::now());
        limits.note(&Reported::read(&headers).unwrap(), Sent::default(), now, now);
        limits
            .wait(CallSize { tokens, is_background: false, is_line: false }, 0, Sent::default(), None, now)
            .as_millis()
    }

    #[test]
    fn each_vendors_headers_give_the_wait() {
        let openai = [
            ("x-ratelimit-limit-tokens", "60000"),
            ("x-ratelimit-remaining-tokens", "10000"),
            ("x-ratelimit-reset-tokens", "50s"),
        ];
        let anthropic = [
            ("date", "Fri, 25 Dec 2026 16:00:00 GMT"),
            ("anthropic-ratelimit-input-tokens-limit", "60000"),
            ("anthropic-ratelimit-input-tokens-remaining", "10000"),
            ("anthropic-ratelimit-input-tokens-reset", "2026-12-25T16:00:50Z"),
        ];
        for headers in [&openai[..], &anthropic, &openai[..2]] {
            assert_eq!([100, 7000, 12_000, 900_000].map(|tokens| wait_ms(headers, tokens)), [0, 0, 5000, 47_000]);
        }
    }

    #[test]
    fn the_last_of_a_daily_limit_is_used_and_an_unstated_size_is_no_bar() {
        let left = |remaining| [("x-ratelimit-remaining-requests", remaining), ("x-ratelimit-reset-requests", "23h")];
        assert_eq!(wait_ms(&[left("45").as_slice(), &[("x-ratelimit-limit-requests", "1000")]].concat(), 1), 0);
        assert_eq!([left("1"), left("0")].map(|headers| wait_ms(&headers, 1)), [0, LONGEST_TRUST.as_millis()]);
    }

    #[test]
    fn what_is_unknown_holds_no_call_back() {
        for (size, remaining) in [("-1", "-1"), ("100", "-1"), ("0", "0"), ("", "0"), ("1e400", "NaN")] {
            let headers = [("x-ratelimit-limit-requests", size), ("x-ratelimit-remaining-requests", remaining)];
            assert_eq!(wait_ms(&headers, 1), 0);
        }
    }
}
