//! Whether to try again, and after how long.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::refusal::Refused;
use super::upstream::Unavailable;

const FIRST_WINDOW: Duration = Duration::from_millis(500);
const WIDEST_WINDOW: Duration = Duration::from_secs(16);

/// The budget: a reserve, topped up by each new call and by time. An outage then adds a fifth to the load, not five times.
const RESERVE: f64 = 100.0;
const EARNED_PER_CALL: f64 = 0.2;
const EARNED_PER_SECOND: f64 = 2.0;

/// One call's retries on one target.
#[derive(Debug)]
pub(super) struct Backoff {
    attempts_left: u32,
    window: Duration,
    has_retried_an_error: bool,
}

impl Backoff {
    pub fn new(attempts: u32) -> Self {
        Self { attempts_left: attempts, window: FIRST_WINDOW, has_retried_an_error: false }
    }

    /// Full jitter on top of what the provider asked for. `None` if there is no use in trying again.
    pub fn next_wait(&mut self, refused: &Refused) -> Option<Duration> {
        self.attempts_left = self.attempts_left.saturating_sub(1);
        let may_succeed = match refused.why {
            Unavailable::Unreachable | Unavailable::RateLimited | Unavailable::Overloaded => true,
            // These may have been billed, so once is the limit.
            Unavailable::Failed(500 | 502) => !std::mem::replace(&mut self.has_retried_an_error, true),
            Unavailable::Failed(_) | Unavailable::NoAnswer | Unavailable::TooLarge => false,
            Unavailable::NoCredit | Unavailable::KeyRefused | Unavailable::NoCredentials => false,
        };
        let wait = refused.retry_after.unwrap_or_default() + self.window.mul_f64(fastrand::f64());
        self.window = (self.window * 2).min(WIDEST_WINDOW);
        (may_succeed && !refused.is_final && self.attempts_left > 0).then_some(wait)
    }
}

/// The retries that all calls to one deployment share.
#[derive(Debug, Default)]
pub(super) struct RetryBudget(Mutex<Spent>);

#[derive(Debug, Default)]
struct Spent {
    retries: f64,
    at: Option<Instant>,
}

impl RetryBudget {
    pub fn earn(&self) {
        let mut spent = self.0.lock();
        spent.retries = (spent.retries - EARNED_PER_CALL).max(0.0);
    }

    pub fn spend(&self) -> bool {
        let mut spent = self.0.lock();
        let elapsed = spent.at.replace(Instant::now()).map(|at| at.elapsed()).unwrap_or_default();
        spent.retries = (spent.retries - EARNED_PER_SECOND * elapsed.as_secs_f64()).max(0.0);
        let is_affordable = spent.retries + 1.0 <= RESERVE;
        spent.retries += f64::from(u8::from(is_affordable));
        is_affordable
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(why: Unavailable, retry_after: Option<u64>) -> Vec<Duration> {
        let refused = Refused { retry_after: retry_after.map(Duration::from_secs), ..Refused::new(why) };
        let mut backoff = Backoff::new(6);
        std::iter::from_fn(|| backoff.next_wait(&refused)).collect()
    }

    #[test]
    fn jitter_doubles_on_top_of_the_providers_wait() {
        let waits = waits(Unavailable::RateLimited, Some(2));
        assert_eq!(waits.len(), 5);
        for (wait, window_ms) in waits.iter().zip([500, 1000, 2000, 4000, 8000]) {
            assert!((2000..=2000 + window_ms).contains(&wait.as_millis()), "{waits:?}");
        }
    }

    #[test]
    fn what_cannot_succeed_is_not_retried() {
        assert_eq!(waits(Unavailable::Failed(500), None).len(), 1);
        for why in [Unavailable::NoCredit, Unavailable::KeyRefused, Unavailable::TooLarge, Unavailable::Failed(409)] {
            assert_eq!(waits(why, None).len(), 0);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_budget_runs_out_and_is_earned_back() {
        let budget = RetryBudget::default();
        let affordable = || std::iter::repeat_with(|| budget.spend()).take_while(|&spent| spent).count();
        assert_eq!(affordable(), 100);
        (0..11).for_each(|_| budget.earn());
        assert_eq!(affordable(), 2);
        tokio::time::advance(Duration::from_secs(3)).await;
        assert_eq!(affordable(), 6);
    }
}
