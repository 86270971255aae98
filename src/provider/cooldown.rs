//! After a 429, all calls to that target pause together, and then resume at a set pace.
//!
//! The pace starts just under the rate that the provider was last seen to accept, creeps past that rate, and then
//! grows until it is dropped or the next 429 corrects it. Each 429 costs a whole `Retry-After`, so they must be rare.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

const DEFAULT_CLOSURE: Duration = Duration::from_millis(250);
/// After this, a call goes through to see whether the provider meant what it said.
const LONGEST_CLOSURE: Duration = Duration::from_secs(300);
/// Calls a second on reopening when little is known. It doubles each second.
const COLD_RATE: f64 = 16.0;
/// The pace is dropped once it has grown this many times over.
const WIDE_OPEN: f64 = 64.0;
/// Even with no 429 in sight, background calls leave this far apart, so a flood isn't all in flight before the first.
const BACKGROUND_GAP: Duration = Duration::from_millis(2);
/// Timers are coarser than a fast pace, so a late call may make up this much lost time.
const CATCH_UP: Duration = Duration::from_millis(4);
const SLICE: Duration = Duration::from_millis(100);
const SECOND: Duration = Duration::from_secs(1);

#[derive(Debug, Default)]
pub(super) struct Cooldown {
    /// For each recent slice of time, its start and the calls sent in it that got no 429.
    accepted: VecDeque<(Instant, u32)>,
    congestion: Option<Congestion>,
    next_call: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct Congestion {
    closed_at: Instant,
    opens_at: Instant,
    /// Calls of fewer tokens go on as before. It is 0 unless the limit that was met is on tokens.
    smallest_paused: u64,
    /// The pace that met the 429, if there was one.
    failed_rate: Option<f64>,
    /// Worked out on reopening, when the calls that were in flight have had their answers.
    accepted_rate: Option<f64>,
}

/// A 429, and the call that met it.
pub(super) struct Limited {
    pub sent_at: Instant,
    pub retry_after: Option<Duration>,
    /// The call's size, if the limit is on tokens.
    pub tokens: Option<u64>,
}

impl Cooldown {
    /// `has_backlog` says whether calls are waiting for their turns.
    pub fn start(&mut self, Limited { sent_at, retry_after, tokens }: Limited, has_backlog: bool, now: Instant) {
        let opens_at = now + retry_after.unwrap_or(DEFAULT_CLOSURE).min(LONGEST_CLOSURE);
        let smallest_paused = tokens.map_or(0, |tokens| tokens / 2);
        if let Some((_, calls)) = self.accepted.iter_mut().rfind(|(start, _)| *start <= sent_at) {
            *calls = calls.saturating_sub(1);
        }
        match &mut self.congestion {
            // It was already in flight when the pause began, so it says nothing about the new pace.
            Some(known) if sent_at <= known.closed_at && is_alike(known.smallest_paused, smallest_paused) => {
                known.opens_at = known.opens_at.max(opens_at);
                known.smallest_paused = known.smallest_paused.min(smallest_paused);
            }
            // A large call's long wait must not become that of the small ones which are paused already.
            Some(known) if now < known.opens_at && smallest_paused > known.smallest_paused => {}
            _ => {
                // A pace that held nobody back wasn't what the provider objected to.
                let failed_rate = self.rate(now).filter(|_| has_backlog);
                self.congestion =
                    Some(Congestion { closed_at: now, opens_at, smallest_paused, failed_rate, accepted_rate: None });
            }
        }
    }

    /// Whether a call of this many tokens is paused or paced.
    pub fn holds(&self, tokens: u64) -> bool {
        self.congestion.is_some_and(|congestion| tokens >= congestion.smallest_paused)
    }

    /// Whether it holds this call, but not smaller ones.
    pub fn singles_out(&self, tokens: u64) -> bool {
        self.holds(tokens) && !self.holds(0)
    }

    /// What is left of the pause for this call.
    pub fn pause(&self, tokens: u64, now: Instant) -> Duration {
        let congestion = self.congestion.filter(|_| self.holds(tokens));
        congestion.map_or(Duration::ZERO, |congestion| congestion.opens_at.saturating_duration_since(now))
    }

    /// About how long the call would wait, after so many others.
    pub fn wait(&mut self, tokens: u64, ahead: usize, now: Instant) -> Duration {
        let pause = self.pause(tokens, now);
        if let Some(congestion) = self.congestion.filter(|_| !pause.is_zero()) {
            let rate = accepted_before(&self.accepted, congestion.closed_at).max(COLD_RATE);
            return pause + SECOND.mul_f64(ahead as f64 / rate);
        }
        self.gap(tokens, now).map_or(Duration::ZERO, |gap| {
            self.next_call.map_or(Duration::ZERO, |due| due.saturating_duration_since(now)) + gap.mul_f64(ahead as f64)
        })
    }

    /// Takes a turn for a call that may go now. The error is when to look again.
    pub fn take_turn(&mut self, tokens: u64, is_spaced: bool, now: Instant) -> Result<(), Instant> {
        let pause = self.pause(tokens, now);
        if !pause.is_zero() {
            return Err(now + pause);
        }
        if let Some(gap) = self.gap(tokens, now).or(is_spaced.then_some(BACKGROUND_GAP)) {
            let due = self.next_call.unwrap_or(now);
            if now < due {
                return Err(due);
            }
            self.next_call = Some(if now - due <= CATCH_UP { due + gap } else { now + gap });
        }
        match self.accepted.back_mut() {
            Some((start, calls)) if now < *start + SLICE => *calls += 1,
            _ => {
                self.accepted.retain(|&(start, _)| now < start + 2 * SECOND);
                self.accepted.push_back((now, 1));
            }
        }
        Ok(())
    }

    /// The time between calls, once the pause is over and while they are paced.
    fn gap(&mut self, tokens: u64, now: Instant) -> Option<Duration> {
        let is_paced = self.holds(tokens) && self.pause(tokens, now).is_zero();
        is_paced.then(|| self.rate(now))?.map(|rate| SECOND.div_f64(rate))
    }

    /// Calls a second, or `None` when calls are no longer paced.
    fn rate(&mut self, now: Instant) -> Option<f64> {
        let congestion = self.congestion.as_mut()?;
        let accepted = *congestion.accepted_rate.get_or_insert_with(|| {
            let counted = accepted_before(&self.accepted, congestion.closed_at);
            // A provider that accepted nothing was down, which says nothing about its rate.
            congestion.failed_rate = congestion.failed_rate.filter(|_| counted > 0.0);
            // A pace that failed within a second of reopening had no time to show its count.
            congestion.failed_rate.map_or(counted, |failed| counted.clamp(0.6 * failed, 0.97 * failed))
        });
        let seconds = now.saturating_duration_since(congestion.opens_at).as_secs_f64();
        let (base, growth) = match (accepted < COLD_RATE, congestion.failed_rate) {
            (true, None) => (COLD_RATE, seconds.exp2()),
            // So few calls are weak evidence, so a low rate is soon tested again.
            (true, Some(_)) => (accepted.max(1.0), 0.95 + 0.01 * seconds.powi(3)),
            (false, _) => (accepted, 0.95 + 0.0001 * seconds.powi(3)),
        };
        // With nobody kept waiting for a while, there is no herd left to hold back.
        let is_idle = self.next_call.is_some_and(|due| now > due.max(congestion.opens_at) + 5 * SECOND);
        if growth > WIDE_OPEN || is_idle {
            self.congestion = None;
            return None;
        }
        Some(base * growth)
    }
}

/// The calls that were accepted in the second before a pause began.
fn accepted_before(accepted: &VecDeque<(Instant, u32)>, closed_at: Instant) -> f64 {
    let last_second = accepted.iter().filter(|(start, _)| closed_at < *start + SECOND);
    last_second.map(|(_, calls)| calls).sum::<u32>().into()
}

/// Whether two sizes are within a factor of four.
fn is_alike(one: u64, other: u64) -> bool {
    one.max(other) / 4 <= one.min(other)
}
