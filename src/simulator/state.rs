//! The simulator's state: the calls that it received, its bill, and what it will answer next.

use std::collections::{HashMap, VecDeque};
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::batch::BatchStore;
use super::cache::PromptCache;
use super::call::RecordedCall;
use super::{OnClose, Reply};
use crate::types::Money;

/// The most calls remembered. Older ones are forgotten, but stay on the bill.
const MAX_RECORDED_CALLS: usize = 10_000;

#[derive(Debug)]
pub(super) struct BilledCall {
    pub call: Arc<RecordedCall>,
    pub billed: Money,
    /// The call's input and output together, which a later call pays for when it continues this one.
    pub context_tokens: u64,
}

/// What the count routes answer.
#[derive(Clone, Copy, Debug)]
pub(super) enum InputCount {
    Fixed(u64),
    /// The input that the same request would be billed for.
    True,
}

#[derive(Debug, Default)]
pub(super) struct SimulatorState {
    pub script: VecDeque<Reply>,
    pub usual_reply: Reply,
    /// A function that picks each reply, in place of `usual_reply`.
    pub choose_reply: Option<fn(&RecordedCall) -> Reply>,
    pub reply_by_user: HashMap<String, Reply>,
    pub calls: VecDeque<BilledCall>,
    pub cache: Option<PromptCache>,
    pub on_close: OnClose,
    /// What the count routes answer. With `None` they are 404s.
    pub input_count: Option<InputCount>,
    /// The requests that the count routes have answered.
    pub counts: Vec<Arc<RecordedCall>>,
    pub batches: BatchStore,
    pub call_count: usize,
    pub bill: Money,
    pub open: usize,
    pub most_open: usize,
    /// When the rate limit's bucket will be full again.
    refilled_at: Option<Instant>,
}

impl SimulatorState {
    /// Records a new call, and returns its number.
    pub fn record(&mut self, call: Arc<RecordedCall>) -> usize {
        if self.calls.len() == MAX_RECORDED_CALLS {
            self.calls.pop_front();
        }
        self.calls.push_back(BilledCall { call, billed: Money::ZERO, context_tokens: 0 });
        self.call_count += 1;
        self.call_count - 1
    }

    /// Raises the bill of a call from `billed` to `total`.
    pub fn raise_bill(&mut self, number: usize, billed: Money, total: Money) {
        self.bill += total - billed;
        if let Some(entry) = self.entry(number) {
            entry.billed = total;
        }
    }

    pub fn next_reply(&mut self, call: &RecordedCall) -> Reply {
        let for_user = call.user().and_then(|user| self.reply_by_user.get(user)).cloned();
        let usual = || self.choose_reply.map_or_else(|| self.usual_reply.clone(), |choose| choose(call));
        for_user.or_else(|| self.script.pop_front()).unwrap_or_else(usual)
    }

    /// Takes one call from the rate limit, or returns how long to wait for one.
    pub fn take_turn(&mut self, calls_per_second: NonZeroU32, now: Instant) -> Result<(), Duration> {
        let second = Duration::from_secs(1);
        let refilled_at = self.refilled_at.unwrap_or(now).max(now) + second / calls_per_second.get();
        if refilled_at > now + second {
            return Err(refilled_at - (now + second));
        }
        self.refilled_at = Some(refilled_at);
        Ok(())
    }

    pub fn until_refilled(&self, now: Instant) -> Duration {
        self.refilled_at.map_or(Duration::ZERO, |at| at.saturating_duration_since(now))
    }

    pub fn context_tokens(&self, number: usize) -> Option<u64> {
        self.calls.get(self.index_of(number)?).map(|call| call.context_tokens)
    }

    pub fn entry(&mut self, number: usize) -> Option<&mut BilledCall> {
        self.calls.get_mut(self.index_of(number)?)
    }

    /// `None` if the call is so old that it has been forgotten.
    fn index_of(&self, number: usize) -> Option<usize> {
        number.checked_sub(self.call_count - self.calls.len())
    }
}

/// A call that is being answered, through which it is billed. It counts as open until this is dropped.
#[derive(Debug)]
pub(super) struct OpenCall {
    state: watch::Sender<SimulatorState>,
    number: usize,
    billed: Money,
}

impl OpenCall {
    /// Opens a call that has just been recorded. `locked` is the value inside `state`, already locked, so that no
    /// watcher learns of the call before it is open.
    pub fn open(state: &watch::Sender<SimulatorState>, locked: &mut SimulatorState, number: usize) -> Self {
        let billed = locked.entry(number).map_or(Money::ZERO, |entry| entry.billed);
        locked.open += 1;
        locked.most_open = locked.most_open.max(locked.open);
        Self { state: state.clone(), number, billed }
    }

    /// Raises this call's bill to `total`.
    pub fn raise_to(&mut self, total: Money) {
        if total > self.billed {
            self.state.send_modify(|state| state.raise_bill(self.number, self.billed, total));
            self.billed = total;
        }
    }
}

impl Drop for OpenCall {
    fn drop(&mut self) {
        self.state.send_modify(|state| state.open -= 1);
    }
}
