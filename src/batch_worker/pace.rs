//! Estimating when a batch will end, from how fast its latest lines went.

use crate::batches::Progress;
use crate::types::Time;

/// The pace is taken over the last tenth or more of the lines done, so a first burst soon stops counting.
const PART_OF_LINES: u32 = 10;
const FEWEST_LINES: u32 = 5;
const SHORTEST_SPAN_MS: i64 = 2000;

pub(super) struct Pace {
    /// Two moments, each with the lines that were done by then. The pace is measured from the older.
    older: (Time, u32),
    newer: (Time, u32),
}

impl Pace {
    pub fn starting(now: Time, done: u32) -> Self {
        Self { older: (now, done), newer: (now, done) }
    }

    /// `None` until a line has been done.
    pub fn estimate(&mut self, now: Time, progress: &Progress) -> Option<Time> {
        let (done, (marked_at, marked)) = (progress.done(), self.newer);
        if done - marked >= (done / PART_OF_LINES).max(FEWEST_LINES)
            && now.unix_ms() - marked_at.unix_ms() >= SHORTEST_SPAN_MS
        {
            (self.older, self.newer) = (self.newer, (now, done));
        }
        let (since, done_before) = self.older;
        Some(now + now.since(since).saturating_mul(progress.left()).checked_div(done - done_before)?)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_first_burst_is_soon_forgotten() {
        let at = |seconds| Time::EPOCH + Duration::from_secs(seconds);
        let mut pace = Pace::starting(at(0), 0);
        let mut after = |seconds: u32| {
            pace.estimate(at(seconds.into()), &Progress { total: 400, succeeded: 60 + seconds, ..Progress::default() })
        };
        assert!(after(1) < Some(at(10)));
        assert_eq!((2..=10).map(after).last(), Some(Some(at(340))));
        assert_eq!(Pace::starting(at(0), 0).estimate(at(5), &Progress { total: 9, ..Progress::default() }), None);
    }
}
