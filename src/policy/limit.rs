//! The limits that a plan, or the whole gateway, sets. Amounts are in the smallest parts of their unit.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::{Flow, Measure, Percent, Schedule};
use crate::facts::Effort;
use crate::pricing::unprefixed_names;
use crate::types::{Name, Scope, Unit, allows_model, match_pattern};

/// The limits of one plan, or the global ones. Each list is in the order of the file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Limits {
    pub budgets: Vec<Arc<Budget>>,
    pub governors: Vec<Arc<Governor>>,
    pub concurrency: Vec<Arc<Concurrency>>,
    pub loops: Option<LoopRule>,
}

impl Limits {
    /// What the budget or governor of this name counts.
    pub fn measure_of(&self, name: &str) -> Option<&Measure> {
        let budgets = self.budgets.iter().map(|budget| (&budget.name, &budget.measure));
        let governors = self.governors.iter().map(|governor| (&governor.name, &governor.measure));
        budgets.chain(governors).find(|(own, _)| *own == name).map(|(_, measure)| measure)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Hard,
    /// Degrades and alerts, but never refuses.
    Soft,
    /// Changes nothing, and records what it would have done.
    Observe,
}

impl Mode {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Hard => "hard",
            Self::Soft => "soft",
            Self::Observe => "observe",
        }
    }
}

/// Which calls a limit counts. In a plan, `except_tasks` also holds every `unlimited` task.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Filter {
    pub tasks: Option<Vec<Name>>,
    pub except_tasks: Vec<Name>,
    pub models: Option<Vec<Name>>,
}

impl Filter {
    pub fn has_task(&self, task: &str) -> bool {
        let names_it = |names: &[Name]| names.iter().any(|name| name == task);
        self.tasks.as_deref().is_none_or(names_it) && !names_it(&self.except_tasks)
    }

    /// `gpt-4o` also has `azure/gpt-4o`, so that a caller can't get round a limit by naming where to buy the model.
    pub fn has_model(&self, model: &str) -> bool {
        let has = |name| allows_model(self.models.as_deref(), name);
        has(model) || unprefixed_names(model).any(has)
    }
}

/// An amount that may be used in each period.
#[derive(Clone, Debug, PartialEq)]
pub struct Budget {
    pub name: Name,
    pub measure: Measure,
    pub limit: i64,
    pub per: Scope,
    pub per_seat: bool,
    pub resets: Schedule,
    pub filter: Filter,
    pub mode: Mode,
    pub warn_at: Percent,
    /// Calls are refused at this share of the limit. Anything above 100% is the grace zone.
    pub stop_at: Percent,
    /// How far past its limit and grace it may go, for cache misses and amounts at risk only. A share is of the limit,
    /// the carry and the grants.
    pub overdraft: Portion,
    /// The most that may be carried into a period from the one before. A share is of the limit.
    pub rollover: Portion,
    /// Whether grants add to it. This is only ever true for a user's or an org's budget.
    pub grants_apply: bool,
    pub show_as: Option<Name>,
    /// The ladder, in ascending order of `at`.
    pub degrade: Vec<Step>,
    pub selector: Arc<Selector>,
}

/// The parts of a budget that say which events it counts. A counter keeps them, so that it stays right whichever
/// plan or policy an event comes under.
#[derive(Debug, Serialize, Deserialize)]
pub struct Selector {
    /// A hash of the rest, which is the same in every process and release.
    pub signature: u64,
    pub name: Name,
    pub measure: Measure,
    pub filter: Filter,
}

impl Selector {
    pub(super) fn new(name: &Name, measure: &Measure, filter: &Filter) -> Self {
        let signature = signature(name, measure, filter);
        Self { signature, name: name.clone(), measure: measure.clone(), filter: filter.clone() }
    }
}

impl PartialEq for Selector {
    fn eq(&self, other: &Self) -> bool {
        self.signature == other.signature
    }
}

/// An amount that is written as it is, or as a share of a budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Portion {
    /// The share, up to `most`. `None` if it is the plain amount `most`.
    pub share: Option<Percent>,
    pub most: i64,
}

impl Portion {
    pub const NONE: Self = Self { share: None, most: 0 };
    /// The default overdraft of a plan's budget in dollars: half, and at most $5.
    pub const USUAL_OVERDRAFT: Self = Self { share: Some(Percent::new(50)), most: 5 * Unit::Usd.one() };

    pub fn of(self, size: i64) -> i64 {
        self.share.map_or(self.most, |share| share.of(size).min(self.most))
    }
}

impl Budget {
    /// The most that can be billed in a period, with no grant or override.
    pub fn worst_case(&self) -> i64 {
        let carried = self.rollover.of(self.limit);
        self.stop_at.of(self.limit).saturating_add(carried).saturating_add(self.most_overdraft())
    }

    pub fn rolls_over(&self) -> bool {
        self.rollover != Portion::NONE
    }

    /// With no grant or override.
    pub fn most_overdraft(&self) -> i64 {
        self.overdraft.of(self.limit.saturating_add(self.rollover.of(self.limit)))
    }
}

/// Replicas of different releases share counters by this hash, so its input must never change.
fn signature(name: &str, measure: &Measure, filter: &Filter) -> u64 {
    // Names hold no control characters, so the separators can't be mistaken for part of one.
    let sorted = |names: &[Name]| {
        let mut names: Vec<&str> = names.iter().map(Name::as_str).collect();
        names.sort_unstable();
        names.dedup();
        names.join("\t")
    };
    let [tasks, models] = [&filter.tasks, &filter.models].map(|names| sorted(names.as_deref().unwrap_or_default()));
    let hash = Sha256::digest([name, measure.as_str(), &tasks, &sorted(&filter.except_tasks), &models].join("\n"));
    u64::from_be_bytes(std::array::from_fn(|index| hash[index]))
}

/// One step of a ladder: how calls are made cheaper once `at` of the budget is used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub at: Percent,
    /// Swaps, from the model asked for, or a pattern, to the one to use.
    pub model: BTreeMap<Name, Name>,
    pub max_tokens: Option<u64>,
    pub reasoning_effort: Option<Effort>,
    pub max_input_tokens: Option<u64>,
    pub keep_passages: Option<u64>,
    /// The rate to which calls are slowed, in requests.
    pub pace: Option<Flow>,
}

impl Step {
    /// The model to use in place of `asked`. An exact name wins, then the longest pattern, then the first by alphabet.
    pub fn swap_for(&self, asked: &str) -> Option<&Name> {
        let by_pattern = || {
            let matching = self.model.iter().rev().filter(|(from, _)| match_pattern(from, asked).is_some());
            matching.max_by_key(|(from, _)| from.len()).map(|(_, target)| target)
        };
        self.model.get(asked).or_else(by_pattern).filter(|target| *target != asked)
    }
}

/// A rate limit, enforced by a token bucket.
#[derive(Clone, Debug, PartialEq)]
pub struct Governor {
    pub name: Name,
    pub measure: Measure,
    pub rate: Flow,
    pub burst: i64,
    pub per: Scope,
    pub filter: Filter,
    pub mode: Mode,
}

/// How many calls may be in flight at once.
#[derive(Clone, Debug, PartialEq)]
pub struct Concurrency {
    pub name: Name,
    pub limit: i64,
    pub per: Scope,
    pub filter: Filter,
    pub mode: Mode,
}

/// How often one user may repeat the same request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LoopRule {
    pub same_request: u32,
    pub within: Duration,
    /// How long a looping request is refused. Without it, a loop only raises an alert.
    pub block_for: Option<Duration>,
}
