//! How far a batch has got.

use serde::{Deserialize, Serialize};

use crate::types::{Money, Time, Usage};

/// It is stored whole with each group of results, so storing a group twice counts nothing twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Progress {
    /// When its file was found to be sound. Until then `total` is 0.
    pub started_at: Option<Time>,
    /// What is wrong with its file, if it failed.
    pub errors: Vec<LineError>,
    pub total: u32,
    pub succeeded: u32,
    pub errored: u32,
    /// Lines that never ran, because the batch was cancelled or its window ended.
    pub cancelled: u32,
    pub expired: u32,
    /// Lines that are in slices.
    pub at_vendor: u32,
    /// Of the lines that have a result.
    pub cost: Money,
    /// What its owner is charged beyond that.
    pub markup: Money,
    pub tokens: Tokens,
    pub output_bytes: i64,
    pub error_bytes: i64,
    pub waiting_for: Option<Wait>,
    /// When it would end at its recent pace.
    pub estimated_end: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineError {
    pub code: String,
    /// Counted from 1, blank lines included. `None` for a fault of the whole file.
    pub line: Option<u64>,
    /// It never quotes the line.
    pub message: String,
    pub param: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tokens {
    pub input: u64,
    pub cached_input: u64,
    pub output: u64,
    pub reasoning: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Wait {
    pub kind: WaitKind,
    /// It completes "It is waiting for …".
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WaitKind {
    /// Its turn on a governor, a pace or a concurrency cap, or room that other calls hold.
    Turn,
    /// A top-up or a reset.
    Budget,
    /// A change to its user, key or task, such as the end of a block, or room to store its results.
    Account,
    /// The end of an outage, of a provider or of one of our stores.
    Recovery,
    /// The results of its slices.
    Vendor,
}

impl WaitKind {
    pub const ALL: [Self; 5] = [Self::Turn, Self::Budget, Self::Account, Self::Recovery, Self::Vendor];

    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Turn => "turn",
            Self::Budget => "budget",
            Self::Account => "account",
            Self::Recovery => "recovery",
            Self::Vendor => "vendor",
        }
    }
}

impl Progress {
    /// The lines that have a result.
    pub fn done(&self) -> u32 {
        self.succeeded + self.errored + self.cancelled + self.expired
    }

    pub fn left(&self) -> u32 {
        self.total.saturating_sub(self.done())
    }
}

impl Tokens {
    pub fn add(&mut self, usage: &Usage) {
        self.input = self.input.saturating_add(usage.input_tokens);
        self.cached_input = self.cached_input.saturating_add(usage.cached_input_tokens);
        self.output = self.output.saturating_add(usage.output_tokens);
        self.reasoning = self.reasoning.saturating_add(usage.reasoning_tokens);
    }
}
