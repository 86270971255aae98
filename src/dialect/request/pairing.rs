//! Finding whether a conversation's tool calls and results pair up, without keeping their ids.
//!
//! A translation adds text for a call or a result that has no partner, and that text must be held.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;

use crate::dialect::json::Text;

/// The most tokens that a translation adds for a call or a result with no partner, and for a call with no id.
const UNPAIRED_TOKENS: u64 = 64;
const NEW_ID_TOKENS: u64 = 32;

#[derive(Default)]
pub struct Pairing {
    calls: u64,
    results: u64,
    blank_ids: u64,
    has_early_result: bool,
    /// The hashes of the calls' ids, less those of the results'.
    balance: u64,
    hasher: RandomState,
}

impl Pairing {
    pub fn add_call(&mut self, id: Text) {
        self.calls += 1;
        self.blank_ids += u64::from(id.raw.is_empty());
        self.balance = self.balance.wrapping_add(self.hasher.hash_one(id.raw));
    }

    pub fn add_result(&mut self, id: Text) {
        self.results += 1;
        self.has_early_result |= self.results > self.calls;
        self.balance = self.balance.wrapping_sub(self.hasher.hash_one(id.raw));
    }

    /// If any is unpaired, all are taken to be.
    pub fn added_tokens(&self) -> u64 {
        let unpaired = if self.balance == 0 && !self.has_early_result { 0 } else { self.calls + self.results };
        unpaired * UNPAIRED_TOKENS + self.blank_ids * NEW_ID_TOKENS
    }
}
