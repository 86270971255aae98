//! What the meter asks of the batch that a line is from, and tells it.

use crate::types::{Money, Name};

/// What a line of a batch is waiting for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LineWait {
    /// Its turn on a governor, a pace or a concurrency cap.
    Throttle(Name),
    /// Room in a budget that other calls hold.
    HeldRoom(Name),
    /// Its turn at the provider, once it is held.
    Provider,
}

pub trait LineHooks: Send + Sync {
    /// Is called each time that the line has to wait.
    fn note_wait(&self, wait: LineWait);

    /// What its user's lines in slices hold.
    fn held_in_slices(&self) -> Money;

    /// Whether its batch's lines take so long that a call shouldn't have to wait for one to end.
    fn are_lines_slow(&self) -> bool;
}
