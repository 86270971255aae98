//! What goes into `decide()`, and what comes out.

use std::fmt;
use std::sync::Arc;

use super::LimitExceeded;
use crate::events::{Takes, WouldHave};
use crate::facts::{CallFacts, Edits, Effort, Input, Shortened, Shortening};
use crate::policy::Task;
use crate::pricing::{Model, Quote, Tokenizer, Unpriced};
use crate::types::{Money, Name, Time};

#[derive(Clone, Copy)]
pub struct DecisionInput<'a> {
    pub facts: &'a CallFacts,
    /// A deployment of the model asked for, or of the fallback that has taken its place.
    pub model: &'a Arc<Model>,
    /// For a fallback, the edits that make the call valid on it.
    pub adapted: Option<Edits>,
    /// The models that the call was admitted for before, and didn't get an answer from. It has paid its request to the
    /// governors that count those.
    pub admitted_as: &'a [Name],
    pub task: &'a Task,
    /// The deployment that a swap to a model would use, or `None` if the call may not be swapped to it.
    pub swap_target: &'a (dyn Fn(&str) -> Option<Arc<Model>> + Sync),
    /// Whether a model's provider can count this call's input, so that a `Question::Count` is worth asking.
    pub can_count: &'a (dyn Fn(&Model) -> bool + Sync),
    pub degrade_off: bool,
    /// Whether the call has finished waiting for other calls' holds, so that a smaller cap is better than a refusal.
    pub is_last_try: bool,
    /// The answers to earlier `Question::Measure`s.
    pub measured: &'a [Measured],
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "nearly every call is admitted, and a box would cost it an allocation")]
pub enum Verdict {
    Admit(Admission),
    /// The caller must answer this question, and then decide again.
    Ask(Question),
    Refuse(Box<LimitExceeded>),
    Unpriced(Unpriced),
    /// The user has put too much at the provider's risk.
    Paused {
        until: Time,
    },
}

/// Something that `decide()` needs to know about the input. It never sees the text, so its caller must find out.
#[derive(Debug)]
pub enum Question {
    /// Shorten and measure the text as described, and add the result to `DecisionInput::measured`.
    Measure(Measurement),
    /// Ask this model's provider for a count, or failing that read the files, and add the answer to the facts.
    Count(Arc<Model>),
}

#[derive(Clone, Debug)]
pub struct Admission {
    pub model: Arc<Model>,
    pub edits: Edits,
    /// The measurement whose shortened text is to be sent. With `None` the text is sent whole.
    pub shortened: Option<Measurement>,
    pub input: Input,
    pub input_bound: u64,
    pub output_bound: u64,
    pub quote: Quote,
    /// The call's worst-case cost: a cache miss, and output that fills the cap.
    pub hold: Money,
    /// The most that it can cost if the provider's cache hits.
    pub expected: Money,
    /// Whether its cap is above its share, because our cap cut the user's last answer.
    pub follows_cut: bool,
    /// The index in `EffectiveLimits` of a budget that may refuse the caller's next call.
    pub nearly_spent: Option<usize>,
    pub changes: Vec<Change>,
    /// The index of the budget that degraded the call or lowered its cap.
    pub limiting_budget: Option<usize>,
    pub would_have: Option<Box<WouldHave>>,
    pub taken: Takes,
}

/// Why a step of the decision ended without an admission.
pub(super) enum Stop {
    Ask(Question),
    Refuse(Box<LimitExceeded>),
    Unpriced(Unpriced),
}

impl Stop {
    pub fn measure(of: Measurement) -> Self {
        Self::Ask(Question::Measure(of))
    }

    pub fn count(model: &Arc<Model>) -> Self {
        Self::Ask(Question::Count(model.clone()))
    }
}

impl From<Stop> for Verdict {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Ask(question) => Self::Ask(question),
            Stop::Refuse(refusal) => Self::Refuse(refusal),
            Stop::Unpriced(unpriced) => Self::Unpriced(unpriced),
        }
    }
}

/// A request to shorten and measure the call's text, which `decide()` can't do itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Measurement {
    pub how: Shortening,
    pub tokenizer: Option<Tokenizer>,
    /// The number of leading turns to skip, since they are a known prefix. With 0 the whole call is measured.
    pub known_turns: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Measured {
    pub of: Measurement,
    pub found: Shortened,
}

/// One thing that a ladder did to a call.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    MaxTokens(u64),
    Model(Name),
    ReasoningEffort(Effort),
    MaxInputTokens(u64),
    KeepPassages(u64),
}

impl Change {
    /// The step's field, as the policy and the ledger spell it.
    pub fn field(&self) -> &'static str {
        match self {
            Self::MaxTokens(_) => "max_tokens",
            Self::Model(_) => "model",
            Self::ReasoningEffort(_) => "reasoning_effort",
            Self::MaxInputTokens(_) => "max_input_tokens",
            Self::KeepPassages(_) => "keep_passages",
        }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}=", self.field())?;
        match self {
            Self::MaxTokens(count) | Self::MaxInputTokens(count) | Self::KeepPassages(count) => count.fmt(out),
            Self::Model(name) => name.fmt(out),
            Self::ReasoningEffort(effort) => effort.as_str().fmt(out),
        }
    }
}
