//! A bound on how often the gateway does something on a caller's account, such as storing a name or raising an alert.

use crate::limits::Bucket;
use crate::policy::Flow;
use crate::types::Time;

/// A token bucket that starts full.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit<const BURST: i64, const PER_SECOND: i64>(Bucket);

impl<const BURST: i64, const PER_SECOND: i64> RateLimit<BURST, PER_SECOND> {
    const RATE: Flow = Flow { amount: PER_SECOND, period_ms: 1000 };

    /// Takes one token, if there is one.
    pub fn allows(&mut self, now: Time) -> bool {
        self.0 = self.0.refilled(Self::RATE, BURST, now);
        let has_token = self.0.wait_for(1, Self::RATE).is_zero();
        self.0.take(has_token.into());
        has_token
    }
}
