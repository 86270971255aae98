//! The simulator's records: the calls that it received, its bill, and what it will answer next.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::Instant;

use super::cache::Cache;
use super::{OnClose, Reply};
use crate::types::Money;

/// Older calls are forgotten, though they stay on the bill.
const MAX_RECORDED_CALLS: usize = 10_000;

/// A request as it arrived.
#[derive(Debug)]
pub struct Call {
    pub arrived: Instant,
    pub path: String,
    pub headers: HeaderMap,
    pub raw: Bytes,
    /// Null if `raw` isn't JSON.
    pub body: Value,
}

impl Call {
    pub fn model(&self) -> &str {
        self.body["model"].as_str().unwrap_or_default()
    }

    pub fn user(&self) -> Option<&str> {
        self.body["user"].as_str().or(self.body["metadata"]["user_id"].as_str())
    }

    pub(super) fn is_count(&self) -> bool {
        self.path.ends_with("_tokens")
    }

    /// The output cap, in any of its spellings.
    pub fn cap(&self) -> Option<u64> {
        ["max_completion_tokens", "max_tokens", "max_output_tokens"].iter().find_map(|field| self.body[field].as_u64())
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    pub call: Arc<Call>,
    pub billed: Money,
    /// Input and output together: what a later call pays for when it continues this one.
    pub context_tokens: u64,
}

/// What the count routes answer.
#[derive(Clone, Copy, Debug)]
pub(super) enum InputCount {
    Fixed(u64),
    /// What the same request would be billed for.
    True,
}

#[derive(Debug, Default)]
pub(super) struct Books {
    pub script: VecDeque<Reply>,
    pub usual_reply: Reply,
    /// Takes the place of `usual_reply`.
    pub choose_reply: Option<fn(&Call) -> Reply>,
    pub reply_by_user: HashMap<String, Reply>,
    pub calls: VecDeque<Entry>,
    pub cache: Option<Cache>,
    pub on_close: OnClose,
    /// Without it the count routes are 404s.
    pub input_count: Option<InputCount>,
    /// The requests that they answered.
    pub counts: Vec<Arc<Call>>,
    pub call_count: usize,
    pub bill: Money,
    pub open: usize,
    pub most_open: usize,
    /// When the rate limit's allowance will be whole again.
    refilled_at: Option<Instant>,
}

impl Books {
    pub fn next_reply(&mut self, call: &Call) -> Reply {
        let for_user = call.user().and_then(|user| self.reply_by_user.get(user)).cloned();
        let usual = || self.choose_reply.map_or_else(|| self.usual_reply.clone(), |choose| choose(call));
        for_user.or_else(|| self.script.pop_front()).unwrap_or_else(usual)
    }

    /// Takes one call from the allowance, or says how long it will be until there is one.
    pub fn take_turn(&mut self, calls_per_second: NonZeroU32, now: Instant) -> Result<(), Duration> {
        let second = Duration::from_secs(1);
        let refilled_at = self.refilled_at.unwrap_or(now).max(now) + second / calls_per_second.get();
        if refilled_at > now + second {
            return Err(refilled_at - (now + second));
        }
        self.refilled_at = Some(refilled_at);
        Ok(())
    }

    pub fn entry(&mut self, number: usize) -> Option<&mut Entry> {
        let forgotten = self.call_count - self.calls.len();
        self.calls.get_mut(number.checked_sub(forgotten)?)
    }
}

/// One call's line in the books. The call counts as open until this is dropped.
#[derive(Debug)]
pub(super) struct Tab {
    books: watch::Sender<Books>,
    pub number: usize,
    billed: Money,
}

impl Tab {
    /// Takes `locked`, the inside of `books`, so that a call is billed before anyone learns that it arrived.
    pub fn open(books: &watch::Sender<Books>, locked: &mut Books, call: Arc<Call>) -> Self {
        if locked.calls.len() == MAX_RECORDED_CALLS {
            locked.calls.pop_front();
        }
        locked.calls.push_back(Entry { call, billed: Money::ZERO, context_tokens: 0 });
        locked.call_count += 1;
        locked.open += 1;
        locked.most_open = locked.most_open.max(locked.open);
        Self { books: books.clone(), number: locked.call_count - 1, billed: Money::ZERO }
    }

    /// Brings what this call has been billed up to `total`.
    pub fn raise_to(&mut self, total: Money) {
        if total > self.billed {
            self.books.clone().send_modify(|locked| self.raise_within(locked, total));
        }
    }

    pub fn raise_within(&mut self, locked: &mut Books, total: Money) {
        locked.bill += total - self.billed;
        self.billed = total;
        if let Some(entry) = locked.entry(self.number) {
            entry.billed = total;
        }
    }
}

impl Drop for Tab {
    fn drop(&mut self) {
        self.books.send_modify(|books| books.open -= 1);
    }
}
