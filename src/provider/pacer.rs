//! Giving calls their turns at one target, so that few meet a 429: ahead of time by the provider's rate-limit headers,
//! and after a 429 by the cooldown.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::HeaderMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::cooldown::{Cooldown, Limited};
use super::rate_limits::{CallSize, Earmark, RateLimits, Reported, Sent};

/// How soon a background call looks again when it has given way.
const GIVE_WAY: Duration = Duration::from_millis(10);
/// What a caller is told to wait when the queue is too long to foretell.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// No timer is finer, so a turn that is this near is taken at once.
const TIMER_STEP: Duration = Duration::from_millis(1);
/// Users share a gate if their hashes agree in this modulus.
const GATES: u64 = 64;
/// Places in `queues`. The background calls of each size come next.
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
    /// For the first of the large interactive calls, while it waits.
    earmark: Option<Earmark>,
    /// When the next call may leave a queue.
    next_exit: Option<Instant>,
}

#[derive(Debug, Default)]
struct Queue {
    /// Only one call from each gate waits for `head`, so that users take turns.
    gates: OnceLock<Vec<tokio::sync::Mutex<()>>>,
    /// Only the first call, which has this lock, watches the clock.
    head: tokio::sync::Mutex<()>,
    length: AtomicUsize,
}

/// A call's turn.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ticket {
    pub at: Instant,
    sent: Sent,
    /// What was taken from the limits on tokens.
    tokens: u64,
}

/// How long a call stays in a queue.
#[derive(Clone, Copy, Debug)]
pub(super) struct Patience {
    pub turn_by: Instant,
    /// It also leaves if a 429 pauses the target beyond this.
    pub pause_ends_by: Instant,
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
        let least = state.least_wait(call, now);
        let likely = if ahead == 0 { least } else { state.wait_for_limits(call, ahead, now) };
        Wait { least, likely: least.max(likely).max(state.cooldown.wait(call.tokens, ahead, now)) }
    }

    /// Whether a 429 has paused any calls.
    pub fn is_paused(&self, now: Instant) -> bool {
        !self.state.lock().cooldown.pause(u64::MAX, now).is_zero()
    }

    /// The turn of an interactive call that needn't wait.
    pub fn try_turn(&self, call: CallSize, now: Instant) -> Option<Ticket> {
        let mut state = self.state.lock();
        let is_first = !call.is_background && self.length(state.queue_of(call, now)) == 0;
        is_first.then(|| state.take_turn(call, now).ok())?
    }

    /// Waits for a call's turn. If that would come too late, it gives the wait instead, as soon as it is known.
    pub async fn wait_for_turn(&self, call: CallSize, user: u64, patience: Patience) -> Result<Ticket, Duration> {
        loop {
            let index = self.state.lock().queue_of(call, Instant::now());
            let queue = &self.queues[index];
            let _counted = Counted::new(&queue.length);
            self.check_patience(call, patience)?;
            let gates = queue.gates.get_or_init(|| (0..GATES).map(|_| <_>::default()).collect());
            let reach_head = async { (gates[(user % GATES) as usize].lock().await, queue.head.lock().await) };
            let _head = timeout_at(patience.turn_by, reach_head).await.or(Err(SHORT_WAIT))?;
            let _saving = (index == LARGE_INTERACTIVE).then(|| Saving::new(&self.state, call.tokens));
            // News of the limits may show the call to be large, and then it changes queue.
            while self.state.lock().queue_of(call, Instant::now()) <= index {
                let news = self.has_news.notified();
                self.check_patience(call, patience)?;
                let now = Instant::now();
                let gives_way = self.given_way_to(call, &self.state.lock()) > 0;
                match if gives_way { Err(now + GIVE_WAY) } else { self.state.lock().leave_queue(call, now) } {
                    Ok(ticket) => return Ok(ticket),
                    Err(later) if later > patience.turn_by => return Err(SHORT_WAIT),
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

    /// For a call that the provider did no work on.
    pub fn give_back(&self, ticket: Ticket) {
        self.state.lock().limits.give_back(ticket.tokens, ticket.sent);
        self.has_news.notify_waiters();
    }

    pub fn note_rate_limit(&self, limited: Limited) {
        self.state.lock().cooldown.start(limited, self.has_backlog(), Instant::now());
        self.has_news.notify_waiters();
    }

    fn check_patience(&self, call: CallSize, patience: Patience) -> Result<(), Duration> {
        let (now, state) = (Instant::now(), self.state.lock());
        let (least, pause) = (state.least_wait(call, now), state.cooldown.pause(call.tokens, now));
        let ends_by = |wait: Duration, limit| wait.is_zero() || now + wait <= limit;
        if ends_by(least, patience.turn_by) && ends_by(pause, patience.pause_ends_by) { Ok(()) } else { Err(least) }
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
        self.cooldown.pause(call.tokens, now).max(self.wait_for_limits(call, 0, now))
    }

    fn wait_for_limits(&self, call: CallSize, ahead: usize, now: Instant) -> Duration {
        let earmark = self.earmark.filter(|_| self.queue_of(call, now) != LARGE_INTERACTIVE);
        self.limits.wait(call, ahead, self.sent, earmark, now)
    }

    fn leave_queue(&mut self, call: CallSize, now: Instant) -> Result<Ticket, Instant> {
        if let Some(later) = self.next_exit.filter(|&exit| now + TIMER_STEP < exit) {
            return Err(later);
        }
        let ticket = self.take_turn(call, now)?;
        self.next_exit = Some(self.next_exit.map_or(now, |exit| exit.max(now)) + self.limits.drain_gap(now));
        Ok(ticket)
    }

    /// The error is when to look again.
    fn take_turn(&mut self, call: CallSize, now: Instant) -> Result<Ticket, Instant> {
        let wait = self.wait_for_limits(call, 0, now);
        if !wait.is_zero() {
            return Err(now + wait);
        }
        self.cooldown.take_turn(call.tokens, call.is_background && !call.is_line, now)?;
        let tokens = self.limits.most_taken(call.tokens, now);
        Ok(Ticket { at: now, sent: self.sent.add(tokens), tokens })
    }
}

/// Keeps an earmark for as long as it lives.
struct Saving<'a>(&'a Mutex<State>);

impl<'a> Saving<'a> {
    fn new(state: &'a Mutex<State>, tokens: u64) -> Self {
        state.lock().earmark = Some(Earmark { tokens, since: Instant::now() });
        Self(state)
    }
}

impl Drop for Saving<'_> {
    fn drop(&mut self) {
        self.0.lock().earmark = None;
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
