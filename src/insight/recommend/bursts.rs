//! Telling people's bursts from scripts' loops by each user's busiest minute.

use std::collections::VecDeque;
use std::fmt;

use foldhash::HashMap;

use crate::db::DbError;
use crate::events::Outcome;
use crate::insight::{History, Progress};
use crate::types::Name;

/// The fewest calls in a user's busiest minute that can count as a loop.
const SLOWEST_LOOP: u64 = 60;
/// A user counts as a loop only if at least this many times as fast as the next slower user.
const NARROWEST_GAP: u64 = 3;
const SMALLEST_GOVERNOR: u64 = 10;

#[derive(Default)]
struct Minute {
    /// Calls in each of the last sixty seconds that had any.
    seconds: VecDeque<(i64, u64)>,
    calls: u64,
    most: u64,
}

impl Minute {
    fn count(&mut self, second: i64, calls: u64) {
        while let Some((_, calls)) = self.seconds.pop_front_if(|(then, _)| *then <= second - 60) {
            self.calls -= calls;
        }
        match self.seconds.back_mut().filter(|(last, _)| *last == second) {
            Some((_, so_far)) => *so_far += calls,
            None => self.seconds.push_back((second, calls)),
        }
        self.calls += calls;
        self.most = self.most.max(self.calls);
    }
}

impl History {
    /// For each plan, the peak of each of its users: their most calls in sixty seconds. Refused calls count, and
    /// background tasks don't.
    pub(super) async fn peaks(&self, progress: Progress<'_>) -> Result<HashMap<Name, Vec<u64>>, DbError> {
        let tasks = &self.settings.policy.tasks;
        let (calls, mut done) = (self.total().await?.calls.unsigned_abs(), 0);
        let (mut pages, mut users) = (self.pages(self.window), HashMap::<_, Minute>::default());
        while let Some(page) = pages.next().await? {
            for row in page.iter().filter(|row| row.outcome != Outcome::Adjustment) {
                done += row.count;
                let is_line = row.request.as_ref().is_some_and(|request| request.batching.is_line());
                let is_exempt = is_line
                    || row
                        .task
                        .as_ref()
                        .and_then(|task| tasks.get(task))
                        .is_some_and(|it| it.background || it.unlimited);
                if let Some(plan) =
                    row.plan.clone().filter(|_| !is_exempt && row.credit.is_none() && row.user.is_some())
                {
                    users.entry((plan, row.user.clone())).or_default().count(row.time.unix_ms() / 1000, row.count);
                }
            }
            progress(done, calls.max(done));
        }
        let mut peaks: HashMap<Name, Vec<u64>> = HashMap::default();
        users.into_iter().for_each(|((plan, _), minute)| peaks.entry(plan).or_default().push(minute.most));
        Ok(peaks)
    }
}

/// The gap between the fastest real user and the slowest loop, in calls a minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Gap {
    pub busiest_real: u64,
    slowest_loop: Option<u64>,
}

impl Gap {
    /// Finds the lowest wide gap between neighbouring peaks, among the busiest fifth of users.
    pub fn among(mut peaks: Vec<u64>) -> Self {
        peaks.sort_unstable();
        let busiest = &peaks[(peaks.len() - peaks.len() / 5).saturating_sub(1)..];
        match busiest.windows(2).find(|pair| pair[1] >= SLOWEST_LOOP.max(NARROWEST_GAP * pair[0])) {
            Some(pair) => Self { busiest_real: pair[0], slowest_loop: Some(pair[1]) },
            None => Self { busiest_real: peaks.last().copied().unwrap_or(0), slowest_loop: None },
        }
    }

    /// The rate to propose, in calls a minute. A bucket passes its burst and a minute's refill in one minute, so the
    /// rate is kept under half of the slowest loop's if it can be.
    pub fn governor(self) -> u64 {
        let roomy = round_up((2 * self.busiest_real).max(SMALLEST_GOVERNOR));
        self.slowest_loop.map_or(roomy, |slowest| roomy.min((slowest - 1) / 2).max(self.busiest_real + 1))
    }
}

impl fmt::Display for Gap {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            out,
            "A governor of {} requests/min: real bursts reach {} a minute, ",
            self.governor(),
            self.busiest_real
        )?;
        match self.slowest_loop {
            Some(slowest) => write!(out, "and loops start at {slowest}."),
            None => out.write_str("and no user stands out as a loop."),
        }
    }
}

/// Rounds up to two significant digits.
pub(super) fn round_up(number: u64) -> u64 {
    number.next_multiple_of(10_u64.pow(number.max(10).ilog10() - 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_governor_lies_above_real_bursts_and_below_every_loop() {
        let governor = |busiest: &[u64]| Gap::among([[1; 20].as_slice(), busiest].concat()).governor();
        assert_eq!(governor(&[5, 12, 25]), 50);
        assert_eq!(governor(&[12, 20, 300, 9000]), 40);
        assert_eq!(governor(&[20, 60]), 29);
        assert_eq!(governor(&[]), SMALLEST_GOVERNOR);
    }

    #[test]
    fn a_burst_across_the_turn_of_a_minute_counts_whole() {
        let mut minute = Minute::default();
        [(59, 4), (60, 4), (60, 1), (119, 1), (180, 6)]
            .into_iter()
            .for_each(|(second, calls)| minute.count(second, calls));
        assert_eq!(minute.most, 9);
    }
}
