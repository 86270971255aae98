//! Giving calls their turns at one target, so that few meet a 429: ahead of time by the provider's rate-limit headers,
//! and after a 429 by the cooldown.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::cooldown::{Cooldown, Limited};
use super::rate_limits::{CallSize, RateLimits, Reported, Sent};

/// How soon a background call looks again when it has given way.
const GIVE_WAY: Duration = Duration::from_millis(10);
/// What a caller is told to wait when the queue is too long to foretell.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// Places in `queues`.
const SMALL_INTERACTIVE: usize = 0;
const LARGE_INTERACTIVE: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Pacer {
    state: Mutex<State>,
    /// Small interactive calls, small background ones, and the same for large calls, so that a wait for many tokens
    /// stalls no call that needs few.
    queues: [Queue; 4],
    /// A new reading may bring a turn nearer.
    has_news: Notify,
}

#[derive(Debug, Default)]
struct State {
    cooldown: Cooldown,
    limits: RateLimits,
    sent: Sent,
}

#[derive(Debug, Default)]
struct Queue {
    /// Only the first call, which has this lock, watches the clock.
    head: tokio::sync::Mutex<()>,
    length: AtomicUsize,
}

/// A call's turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub at: Instant,
    sent: Sent,
}

/// How long a call would wait for its turn.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Wait {
    /// With nobody ahead of it.
    pub least: Duration,
    pub likely: Duration,
}

impl Pacer {
    pub fn wait(&self, call: CallSize, now: Instant) -> Wait {
        let mut state = self.state.lock();
        let queue = state.queue_of(call, now);
        let ahead = self.length(queue) + self.given_way_to(call, &state);
        let for_limits = |ahead| state.limits.wait(call, ahead, state.sent, now);
        let (least, likely) =
            (state.least_wait(call, now), if ahead == 0 { Duration::ZERO } else { for_limits(ahead) });
        Wait { least, likely: least.max(likely).max(state.cooldown.wait(call.tokens, ahead, now)) }
    }

    /// The turn of an interactive call that needn't wait.
    pub fn try_turn(&self, call: CallSize, now: Instant) -> Option<Ticket> {
        let mut state = self.state.lock();
        let is_first = !call.is_background && self.length(state.queue_of(call, now)) == 0;
        is_first.then(|| state.take_turn(call, now).ok())?
    }

    /// Waits for a call's turn. If that would come after `limit`, it gives the wait instead, as soon as it is known.
    pub async fn wait_for_turn(&self, call: CallSize, limit: Instant) -> Result<Ticket, Duration> {
        loop {
            let index = self.state.lock().queue_of(call, Instant::now());
            let queue = &self.queues[index];
            let _counted = Counted::new(&queue.length);
            self.check_limit(call, limit)?;
            let _head = timeout_at(limit, queue.head.lock()).await.or(Err(SHORT_WAIT))?;
            // News of the limits may show the call to be large, and then it changes queue.
            while self.state.lock().queue_of(call, Instant::now()) <= index {
                let news = self.has_news.notified();
                self.check_limit(call, limit)?;
                let now = Instant::now();
                let gives_way = self.given_way_to(call, &self.state.lock()) > 0;
                match if gives_way { Err(now + GIVE_WAY) } else { self.state.lock().take_turn(call, now) } {
                    Ok(ticket) => return Ok(ticket),
                    Err(later) if later > limit => return Err(SHORT_WAIT),
                    Err(later) => _ = timeout_at(later, news).await,
                }
            }
        }
    }

    pub fn note_headers(&self, headers: &HeaderMap, ticket: Ticket) {
        if let Some(reported) = Reported::read(headers) {
            self.state.lock().limits.note(&reported, ticket.sent, ticket.at, Instant::now());
            if self.has_backlog() {
                self.has_news.notify_waiters();
            }
        }
    }

    pub fn note_rate_limit(&self, limited: Limited) {
        self.state.lock().cooldown.start(limited, self.has_backlog(), Instant::now());
        self.has_news.notify_waiters();
    }

    fn check_limit(&self, call: CallSize, limit: Instant) -> Result<(), Duration> {
        let now = Instant::now();
        let least = self.state.lock().least_wait(call, now);
        if least.is_zero() || now + least <= limit { Ok(()) } else { Err(least) }
    }

    /// How many interactive calls go ahead of a background one. A large call that only sits out its 429 takes nothing
    /// from a small one.
    fn given_way_to(&self, call: CallSize, state: &State) -> usize {
        let is_apart = state.cooldown.singles_out(u64::MAX) && !state.cooldown.holds(call.tokens);
        match call.is_background {
            true => self.length(SMALL_INTERACTIVE) + if is_apart { 0 } else { self.length(LARGE_INTERACTIVE) },
            false => 0,
        }
    }

    fn length(&self, queue: usize) -> usize {
        self.queues[queue].length.load(Ordering::Relaxed)
    }

    fn has_backlog(&self) -> bool {
        (0..self.queues.len()).any(|queue| self.length(queue) > 0)
    }
}

impl State {
    fn queue_of(&self, call: CallSize, now: Instant) -> usize {
        let is_large = self.cooldown.singles_out(call.tokens) || self.limits.is_large(call, now);
        (if is_large { LARGE_INTERACTIVE } else { SMALL_INTERACTIVE }) + usize::from(call.is_background)
    }

    fn least_wait(&self, call: CallSize, now: Instant) -> Duration {
        self.cooldown.pause(call.tokens, now).max(self.limits.wait(call, 0, self.sent, now))
    }

    /// The error is when to look again.
    fn take_turn(&mut self, call: CallSize, now: Instant) -> Result<Ticket, Instant> {
        let wait = self.limits.wait(call, 0, self.sent, now);
        if !wait.is_zero() {
            return Err(now + wait);
        }
        self.cooldown.take_turn(call.tokens, call.is_background, now)?;
        Ok(Ticket { at: now, sent: self.sent.add(call.tokens) })
    }
}

struct Counted<'a>(&'a AtomicUsize);

impl<'a> Counted<'a> {
    fn new(count: &'a AtomicUsize) -> Self {
        count.fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

impl Drop for Counted<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests;
