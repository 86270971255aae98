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
        let mut bucket = with_room(buckets.get(user), amount, rate, now)?;
        bucket.take(amount as i64);
        buckets.insert(user.into(), bucket);
        Ok(())
    }

    /// Answers as `take` would, and takes nothing.
    pub fn check(&self, user: &str, amount: usize, rate: RequestRate, now: Time) -> Result<(), Duration> {
        with_room(self.0.lock().get(user), amount, rate, now).map(drop)
    }
}

fn with_room(bucket: Option<&Bucket>, amount: usize, rate: RequestRate, now: Time) -> Result<Bucket, Duration> {
    let bucket = bucket.copied().unwrap_or_default().refilled(rate.flow, rate.burst, now);
    let wait = bucket.wait_for(amount as i64, rate.flow);
    if wait.is_zero() { Ok(bucket) } else { Err(wait) }
}
