//! A rate for each user, on something that costs no money and so is under no budget.

use std::time::Duration;

use hashlink::LruCache;
use parking_lot::Mutex;

use crate::limits::Bucket;
use crate::policy::RequestRate;
use crate::types::{Name, Time};

/// Past this, the user who has been quiet for longest starts afresh.
const MAX_USERS: usize = 100_000;

#[derive(Debug)]
pub struct Rates(Mutex<LruCache<Name, Bucket>>);

impl Default for Rates {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_USERS)))
    }
}

impl Rates {
    /// Takes `amount` if it is there. Otherwise it gives the time until it will be.
    pub fn take(&self, user: &str, amount: usize, rate: RequestRate, now: Time) -> Result<(), Duration> {
        let mut buckets = self.0.lock();
        let mut bucket = buckets.get(user).copied().unwrap_or_default().refilled(rate.flow, rate.burst, now);
        let wait = bucket.wait_for(amount.max(1) as i64, rate.flow);
        if wait.is_zero() {
            bucket.take(amount as i64);
        }
        buckets.insert(user.into(), bucket);
        if wait.is_zero() { Ok(()) } else { Err(wait) }
    }

    pub fn has_room(&self, user: &str, rate: RequestRate, now: Time) -> bool {
        self.take(user, 0, rate, now).is_ok()
    }
}
