//! What a replica asks of a store, and the answer.
//!
//! A store has a *head* (the roster, and some counts), a *sheet* for each subject, and an *entry* for each call that
//! SQL may not have yet. An entry is on several *lists*, by which it is found for a subject or for its replica.

use super::{Edit, Sheet};
use crate::types::Name;

/// The list that every entry is on, without naming it.
pub const EVERY_ENTRY: &str = "*";

#[derive(Clone, Debug, Default)]
pub struct Step {
    /// The latest version that the replica has seen. A store with a lower one has lost something.
    pub version: u64,
    /// Of the roster that the step was worked out under.
    pub token: Name,
    /// A sheet's counters are void if it was written in another generation.
    pub generation: u64,
    /// The replica's own clock, in milliseconds, which picks periods.
    pub now: i64,
    /// The fleet's clock, which follows the fastest replica's. Marks are read against it.
    pub clock: i64,
    /// When the row was admitted, which picks the counters that it adds to.
    pub time: i64,
    pub edits: Vec<Edit>,
    pub entry: Option<EntryChange>,
    /// Asks for the entries on a list.
    pub list: Option<Name>,
    /// The step fails if the list has any entry.
    pub if_unlisted: bool,
    /// The step fails if there has been a trim since this count was read.
    pub if_trims: Option<u64>,
    /// Entries to remove at any stage, each with its lists.
    pub trim: Vec<(String, Vec<Name>)>,
    pub roster: Option<NewRoster>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Absent = 0,
    Held = 1,
    Settled = 2,
}

#[derive(Clone, Debug)]
pub struct EntryChange {
    pub id: String,
    pub from: Stage,
    pub to: Stage,
    /// Read only when the entry is made or removed.
    pub lists: Vec<Name>,
    pub body: String,
}

#[derive(Clone, Debug)]
pub struct NewRoster {
    pub token: Name,
    pub text: String,
}

/// Only `Applied` changes anything.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Applied,
    /// The entry is at its new stage already, so this is a repeat after a lost reply.
    Repeated,
    /// A check or a condition didn't hold, or the roster has changed.
    Outdated,
    /// The entry isn't at the stage that the step expects.
    Missing,
    /// The store has gone back in time.
    Lost,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reply {
    pub outcome: Outcome,
    /// The count of steps that have changed something, this one included.
    pub version: u64,
    pub trims: u64,
    pub clock: i64,
    /// Only if the step's token isn't the roster's. Empty in a new store.
    pub roster: Option<String>,
    /// One for each edit, as it stood before the step.
    pub sheets: Vec<Sheet>,
    /// The bodies of the entries on the list.
    pub listed: Vec<String>,
}

impl Step {
    pub fn writes(&self) -> bool {
        let edits = self.edits.iter().any(|edit| !edit.changes.is_empty());
        edits || self.entry.is_some() || !self.trim.is_empty() || self.roster.is_some()
    }
}
