//! Waits that grow while something keeps failing.

use std::time::Duration;

const SHORTEST: Duration = Duration::from_millis(250);
const LONGEST: Duration = Duration::from_secs(30);

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Backoff {
    last: Duration,
}

impl Backoff {
    pub fn next(&mut self) -> Duration {
        self.last = (self.last * 2).clamp(SHORTEST, LONGEST);
        self.last
    }
}
