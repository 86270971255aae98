//! What a replica asks of a store, and the answer.
//!
//! A store holds two things. A *record* has a name, a text that the store never reads, and some numbers. An *entry* is
//! a recent event, found by its id or by the lists that it is on.

use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};

use crate::types::Name;

/// A store that is silent for this long counts as unreachable, so that a call hears of it within two seconds.
pub const STORE_TIMEOUT: Duration = Duration::from_millis(1500);
/// The list that every entry is on, without naming it.
pub const EVERY_ENTRY: &str = "*";
/// No number passes this in either direction. Lua keeps each as two doubles.
pub(super) const MAX_NUMBER: i128 = 1 << 102;

pub trait Store: Debug + Send + Sync {
    /// Names the server as it runs now. The name changes whenever it may have lost what it was told, and `run` then
    /// fails until this is called again.
    fn identify(&self) -> BoxFuture<'_, anyhow::Result<String>>;

    /// Applies all of the transaction or none. After an error either may be the case, or may yet come to be.
    fn run(&self, transaction: Arc<Transaction>) -> BoxFuture<'_, anyhow::Result<StoreReply>>;

    /// The names of the records that contain `part`. It reads every name, so it is not for calls.
    fn find_records<'a>(&'a self, part: &'a str) -> BoxFuture<'a, anyhow::Result<Vec<String>>>;

    /// Removes records as if they had expired. Returns how many there were.
    fn remove_records<'a>(&'a self, names: &'a [String]) -> BoxFuture<'a, anyhow::Result<u64>>;
}

/// One that was never written, or has expired, is the default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// A random number that is new whenever the text is. It is below 2^53.
    pub stamp: u64,
    pub text: String,
    pub numbers: Vec<i128>,
}

/// It is applied only if every stamp, range and stage is as it expects. Either way the reply has what it found.
#[derive(Clone, Debug, Default)]
pub struct Transaction {
    pub records: Vec<RecordOp>,
    pub entries: Vec<EntryOp>,
    /// Asks for the entries on a list.
    pub list: Option<Name>,
    /// That list must be empty.
    pub if_unlisted: bool,
}

/// Reads a record, and perhaps writes it. A transaction names each record once.
#[derive(Clone, Debug, Default)]
pub struct RecordOp {
    pub name: Name,
    pub stamp: u64,
    pub ranges: Vec<Range>,
    pub write: Option<Write>,
}

/// The number at `index` must be from `least` to `most`. One that a record lacks is 0.
#[derive(Clone, Copy, Debug)]
pub struct Range {
    pub index: usize,
    pub least: i128,
    pub most: i128,
}

#[derive(Clone, Debug, Default)]
pub struct Write {
    /// A new stamp and text.
    pub text: Option<(u64, String)>,
    /// All of the record's new numbers, in order.
    pub numbers: Vec<Term>,
    /// `None` keeps it for ever.
    pub lifetime: Option<Duration>,
}

/// A new number: the old one at index `from`, or else 0, raised to `floor`, plus `add`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Term {
    pub from: Option<usize>,
    pub floor: Option<i128>,
    pub add: i128,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Stage {
    #[default]
    Absent = 0,
    Held = 1,
    Ended = 2,
}

/// Moves an entry to a stage. A transaction names each entry once.
#[derive(Clone, Debug, Default)]
pub struct EntryOp {
    pub id: String,
    /// The stage that it must be at. `None` allows any.
    pub from: Option<Stage>,
    pub to: Stage,
    /// Read only when the entry is made. No name has a NUL.
    pub lists: Vec<Name>,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoreReply {
    pub is_applied: bool,
    /// Each record as it was found. The text is left out where the stamp was the expected one.
    pub records: Vec<Record>,
    /// The stage at which the first entry was found.
    pub stage: Stage,
    /// The bodies of the entries on the list.
    pub listed: Vec<String>,
}

impl Transaction {
    pub fn writes(&self) -> bool {
        !self.entries.is_empty() || self.records.iter().any(|record| record.write.is_some())
    }
}

impl Term {
    /// Whether the new number is the old one, unchanged.
    pub fn is_copy(&self) -> bool {
        self.floor.is_none() && self.add == 0
    }
}

impl Record {
    pub fn number(&self, index: usize) -> i128 {
        self.numbers.get(index).copied().unwrap_or(0)
    }

    pub fn meets(&self, op: &RecordOp) -> bool {
        let is_within = |range: &Range| (range.least..=range.most).contains(&self.number(range.index));
        self.stamp == op.stamp && op.ranges.iter().all(is_within)
    }

    pub fn write(&mut self, write: &Write) {
        let new = |term: &Term| {
            let old = term.from.map_or(0, |index| self.number(index));
            (old.max(term.floor.unwrap_or(old)) + term.add).clamp(-MAX_NUMBER, MAX_NUMBER)
        };
        self.numbers = write.numbers.iter().map(new).collect();
        if let Some((stamp, text)) = &write.text {
            (self.stamp, self.text) = (*stamp, text.clone());
        }
    }
}
