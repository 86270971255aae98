//! How far a job has got: what is done, what is under way, and what it waits for.

use std::collections::VecDeque;

use tokio::time::Instant;

use super::backoff::Backoff;
use crate::batches::{LinePlace, LineResult, Progress, Unrun};
use crate::types::Time;

/// Each line at a vendor has a hold, which the counters keep in memory.
pub(super) const MAX_LINES_AT_VENDOR: u32 = 10_000;
/// How many lines may be in flight at first. Each that is answered adds one.
const FIRST_WINDOW: usize = 8;

#[derive(Default)]
pub(super) struct State {
    pub progress: Progress,
    /// By index, whether a line has its result.
    is_done: Vec<bool>,
    pub unrecorded: Vec<LineResult>,
    pub version: u64,
    /// Why the batch is stopping, with the cause that its unrun lines are given.
    pub stop: Option<(Unrun, String)>,
    /// Lines to try again, after those that haven't been tried.
    pub again: VecDeque<PendingLine>,
    pub lines_in_flight: usize,
    /// Of the lines that are in flight, or in slices that haven't been sent yet.
    pub bytes_in_memory: usize,
    pub slices: usize,
    /// How many lines the vendor is thought to take at once. It is 0 if it has no batch API after all.
    pub vendor_room: u32,
    /// How many lines may be in flight.
    pub window: usize,
    /// How many more lines must be answered quickly before its lines count as quick again.
    pub slow_for_lines: u32,
    /// While a provider or a store is failing, no line starts before `resume_at`.
    pub setbacks: Backoff,
    pub resume_at: Option<Instant>,
    /// When the budget that it waits for resets.
    pub resets_at: Option<Time>,
}

/// A line that has no result yet.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PendingLine {
    pub place: LinePlace,
    /// How often the provider has failed it.
    pub failures: u8,
    /// Its vendor turned down a slice that it was in.
    pub must_be_plain: bool,
}

impl State {
    pub fn new(progress: Progress) -> Self {
        Self { progress, vendor_room: MAX_LINES_AT_VENDOR, window: FIRST_WINDOW, ..Self::default() }
    }

    /// Whether some line has no result, and is neither in flight nor at a vendor.
    pub fn has_lines_to_start(&self) -> bool {
        self.progress.left() as usize > self.lines_in_flight + self.progress.at_vendor as usize
    }

    pub fn is_done(&self, index: u32) -> bool {
        self.is_done.get(index as usize) == Some(&true)
    }

    /// Returns whether the line had no result before.
    pub fn mark_done(&mut self, index: u32) -> bool {
        let index = index as usize;
        self.is_done.resize(self.is_done.len().max(index + 1), false);
        !std::mem::replace(&mut self.is_done[index], true)
    }
}
