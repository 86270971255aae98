//! A circuit breaker for each deployment. Five failures in a row open it, and calls then go elsewhere or wait. Now and
//! then it lets one call through as a probe, and the first that is answered closes it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::upstream::Unavailable;

pub const FAILURES_TO_OPEN: u32 = 5;
/// The gap between probes doubles from the first to the longest.
const FIRST_GAP: Duration = Duration::from_secs(1);
const LONGEST_GAP: Duration = Duration::from_secs(4);
/// A provider that hangs keeps each probe for its whole timeout, so unanswered ones grow this far apart.
const LONGEST_UNANSWERED_GAP: Duration = Duration::from_secs(60);
/// A user who has failed there lets others have the probe first, for this long.
const GIVE_WAY: Duration = Duration::from_millis(50);

/// The first `QUORUM` users who have met a fault. Their own requests may be its cause, so it holds others back only once
/// there are that many.
#[derive(Clone, Copy, Debug)]
pub(super) struct Witnesses<const QUORUM: usize>([Option<u64>; QUORUM]);

impl<const QUORUM: usize> Witnesses<QUORUM> {
    pub const NONE: Self = Self([None; QUORUM]);

    pub fn add(&mut self, user: u64) {
        if let Some(place) = self.0.iter_mut().find(|place| place.is_none_or(|other| other == user)) {
            *place = Some(user);
        }
    }

    pub fn binds(&self, user: u64) -> bool {
        self.has(user) || self.0.iter().all(Option::is_some)
    }

    fn has(&self, user: u64) -> bool {
        self.0.contains(&Some(user))
    }
}

#[derive(Debug, Default)]
pub(super) struct Breaker {
    /// Whether there is a streak. The usual call reads only this.
    has_failed: AtomicBool,
    streak: Mutex<Option<Streak>>,
    changed: Notify,
}

/// The failures since the last answer.
#[derive(Clone, Copy, Debug)]
struct Streak {
    failures: u32,
    why: Unavailable,
    witnesses: Witnesses<{ FAILURES_TO_OPEN as usize }>,
    open: Option<Open>,
}

#[derive(Clone, Copy, Debug)]
struct Open {
    since: Instant,
    next_probe: Instant,
    failed_probes: u32,
    unanswered_probes: u32,
}

impl Streak {
    /// When this user's call may be the probe, if the breaker is open for them.
    fn next_probe(&self, user: u64) -> Option<Instant> {
        let open = self.open.filter(|_| self.witnesses.binds(user))?;
        Some(open.next_probe + if self.witnesses.has(user) { GIVE_WAY } else { Duration::ZERO })
    }
}

impl Breaker {
    /// If it is open for this user, the time until the next probe, and the last failure.
    pub fn next_probe(&self, user: u64, now: Instant) -> Option<(Duration, Unavailable)> {
        let streak = self.has_failed.load(Ordering::Acquire).then(|| *self.streak.lock())??;
        Some((streak.next_probe(user)?.saturating_duration_since(now), streak.why))
    }

    /// The cause of the last failure, and whether the breaker is open, if there has been no answer since.
    pub fn trouble(&self) -> Option<(Unavailable, bool)> {
        self.streak.lock().map(|streak| (streak.why, streak.open.is_some()))
    }

    pub fn is_surely_closed(&self) -> bool {
        !self.has_failed.load(Ordering::Acquire)
    }

    /// Waits until the breaker is closed, or this call is its probe. Returns `false` if `limit` comes first.
    pub async fn pass(&self, user: u64, limit: Instant) -> bool {
        loop {
            let changed = self.changed.notified();
            let next_probe = {
                let (mut streak, now) = (self.streak.lock(), Instant::now());
                let Some(next_probe) = streak.and_then(|streak| streak.next_probe(user)) else { return true };
                if let Some(open) =
                    streak.as_mut().and_then(|streak| streak.open.as_mut()).filter(|_| now >= next_probe)
                {
                    open.unanswered_probes += 1;
                    open.next_probe = now + doubled(open.unanswered_probes, LONGEST_UNANSWERED_GAP);
                    return true;
                }
                if now >= limit {
                    return false;
                }
                next_probe
            };
            let _ = timeout_at(next_probe.min(limit), changed).await;
        }
    }

    /// Notes that the deployment answered a request, whatever it said of it.
    pub fn note_answer(&self, sent_at: Instant) {
        if self.is_surely_closed() {
            return;
        }
        let mut streak = self.streak.lock();
        // A long call from before the outage says nothing of the present.
        if streak.and_then(|streak| streak.open).is_none_or(|open| sent_at >= open.since) {
            *streak = None;
            self.has_failed.store(false, Ordering::Release);
            self.changed.notify_waiters();
        }
    }

    /// Returns whether this failure opened it.
    pub fn note_failure(&self, why: Unavailable, user: u64, sent_at: Instant) -> bool {
        let (mut streak, now) = (self.streak.lock(), Instant::now());
        self.has_failed.store(true, Ordering::Release);
        let streak = streak.get_or_insert(Streak { failures: 0, why, witnesses: Witnesses::NONE, open: None });
        (streak.failures, streak.why) = (streak.failures.saturating_add(1), why);
        streak.witnesses.add(user);
        match &mut streak.open {
            Some(open) if sent_at > open.since => {
                (open.failed_probes, open.unanswered_probes) = (open.failed_probes.saturating_add(1), 0);
                open.next_probe = now + doubled(open.failed_probes, LONGEST_GAP);
                self.changed.notify_waiters();
            }
            None if streak.failures >= FAILURES_TO_OPEN => {
                streak.open =
                    Some(Open { since: now, next_probe: now + FIRST_GAP, failed_probes: 0, unanswered_probes: 0 });
                return true;
            }
            _ => {}
        }
        false
    }
}

fn doubled(times: u32, longest: Duration) -> Duration {
    FIRST_GAP.saturating_mul(2u32.saturating_pow(times)).min(longest)
}

#[cfg(test)]
mod tests {
    use futures_util::future::join;
    use tokio::time::sleep;

    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    fn failed_for(users: impl IntoIterator<Item = u64>) -> Breaker {
        let breaker = Breaker::default();
        users.into_iter().for_each(|user| _ = breaker.note_failure(Unavailable::Overloaded, user, Instant::now()));
        breaker
    }

    fn is_open(breaker: &Breaker, user: u64) -> bool {
        breaker.next_probe(user, Instant::now()).is_some()
    }

    #[tokio::test(start_paused = true)]
    async fn only_five_failures_in_a_row_open_it() {
        let breaker = failed_for(0..4);
        breaker.note_answer(Instant::now());
        let opened = (0..6).map(|user| breaker.note_failure(Unavailable::Overloaded, user, Instant::now()));
        assert_eq!(opened.collect::<Vec<_>>(), [false, false, false, false, true, false]);
        assert!(is_open(&breaker, 9));
    }

    #[tokio::test(start_paused = true)]
    async fn a_few_users_failures_hold_nobody_else_back() {
        let breaker = failed_for([1, 2, 3, 4].repeat(5));
        assert!(is_open(&breaker, 4) && !is_open(&breaker, 9));
        breaker.note_failure(Unavailable::Overloaded, 5, Instant::now());
        assert!(is_open(&breaker, 9));
    }

    #[tokio::test(start_paused = true)]
    async fn the_probe_goes_to_a_user_who_has_not_failed() {
        let (breaker, limit) = (failed_for(0..5), Instant::now() + 2 * FIRST_GAP);
        assert_eq!(join(breaker.pass(1, limit), breaker.pass(11, limit)).await, (false, true));
    }

    #[tokio::test(start_paused = true)]
    async fn one_call_probes_and_its_answer_lets_the_others_go() {
        let (breaker, start) = (failed_for(0..5), Instant::now());
        let call = async |user| {
            assert!(breaker.pass(user, start + HOUR).await);
            let sent_at = Instant::now();
            sleep(Duration::from_millis(300)).await;
            breaker.note_answer(sent_at);
            (sent_at - start).as_millis()
        };
        assert_eq!(join(call(11), call(12)).await, (1000, 1300));
    }

    #[tokio::test(start_paused = true)]
    async fn probes_grow_apart_and_further_while_none_is_answered() {
        for (is_answered, expected) in [(true, [1, 3, 7, 11, 15]), (false, [1, 3, 7, 15, 31])] {
            let (breaker, start) = (failed_for(0..5), Instant::now());
            for second in expected {
                assert!(breaker.pass(11, start + HOUR).await);
                assert_eq!(start.elapsed().as_secs(), second);
                if is_answered {
                    breaker.note_failure(Unavailable::Overloaded, 11, Instant::now());
                }
            }
        }
    }

    #[tokio::test(start_paused = true)]
    async fn an_answer_to_a_call_from_before_the_outage_doesnt_close_it() {
        let before = Instant::now();
        sleep(FIRST_GAP).await;
        let breaker = failed_for(0..5);
        breaker.note_answer(before);
        assert!(is_open(&breaker, 1));
    }
}
