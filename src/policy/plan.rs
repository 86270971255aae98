//! A whole policy, with its plans and tasks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;

use super::amount::AmountParser;
use super::{Budget, Credit, Flow, Limits, Measure, Percent};
use crate::types::{Money, Name};

/// The task of a call that names none.
pub const DEFAULT_TASK: &str = "default";

#[derive(Clone, Debug)]
pub struct Policy {
    pub default_plan: Arc<Plan>,
    pub anonymous_plan: Arc<Plan>,
    pub plans: BTreeMap<Name, Arc<Plan>>,
    pub timezone: TimeZone,
    /// Every task by name. [`DEFAULT_TASK`] is always among them.
    pub tasks: BTreeMap<Name, Arc<Task>>,
    pub credits: BTreeMap<Name, Credit>,
    pub global: Limits,
    /// The first six hex digits of the text's SHA-256.
    pub version: Name,
    pub text: Arc<str>,
    /// Another policy that some callers are under instead.
    pub trial: Option<Trial>,
}

#[derive(Clone, Debug)]
pub struct Trial {
    pub policy: Arc<Policy>,
    pub share: Percent,
}

impl Policy {
    /// This policy, with another tried on a share of callers. Those keep this one's global limits, and its zone, in
    /// which their periods turn. So all callers share one bound on the whole bill.
    #[must_use]
    pub fn with_trial(&self, tried: &Self, share: Percent) -> Self {
        let (global, timezone) = (self.global.clone(), self.timezone.clone());
        let policy = Arc::new(Self { global, timezone, trial: None, ..tried.clone() });
        Self { trial: Some(Trial { policy, share }), ..self.clone() }
    }

    /// The policy of a cohort: a user with no org, or an org with all that is under it. The hash is the same in every
    /// process and release, so a cohort that is in a share is in every larger one.
    pub fn of_cohort(&self, cohort: &str) -> &Self {
        const PLACES: i64 = 1_000_000;
        let place = || (twox_hash::XxHash3_64::oneshot(cohort.as_bytes()) % PLACES as u64) as i64;
        self.trial.as_ref().filter(|trial| place() < trial.share.of(PLACES)).map_or(self, |trial| &trial.policy)
    }

    /// This policy, and then any that is on trial.
    pub fn and_trial(&self) -> impl Iterator<Item = &Self> + Clone {
        std::iter::once(self).chain(self.trial.as_ref().map(|trial| &*trial.policy))
    }

    /// Those of every plan and the global ones, in this policy and in any that is on trial.
    pub fn all_budgets(&self) -> impl Iterator<Item = &Arc<Budget>> {
        let of_plans = self.and_trial().flat_map(|policy| policy.plans.values()).flat_map(|plan| &plan.limits.budgets);
        of_plans.chain(&self.global.budgets)
    }

    /// An app can't tell who is in a trial, so it may name a plan of either policy.
    pub fn has_plan(&self, name: &str) -> bool {
        self.and_trial().any(|policy| policy.plans.contains_key(name))
    }

    pub fn plan_or_default(&self, name: &str) -> &Arc<Plan> {
        self.plans.get(name).unwrap_or(&self.default_plan)
    }

    /// What the budget or governor of this name counts. All plans that have it agree.
    pub fn measure_of(&self, limit_name: &str) -> Option<&Measure> {
        self.plans.values().find_map(|plan| plan.limits.measure_of(limit_name))
    }

    /// Parses `$5`, `-$1.20`, `9 requests`, `250MB` or a bare number into the smallest parts of `measure`.
    pub fn parse_amount(&self, text: &str, measure: &Measure) -> Result<i64, String> {
        AmountParser { credits: &self.credits }.amount(text, Some(measure)).map(|(_, parts)| parts)
    }

    pub fn parse_rate(&self, text: &str, measure: &Measure) -> Result<Flow, String> {
        AmountParser { credits: &self.credits }.rate(text, Some(measure)).map(|rate| rate.flow)
    }
}

#[derive(Clone, Debug)]
pub struct Plan {
    pub name: Name,
    /// What a customer, or a seat, pays a month.
    pub price: Option<Money>,
    /// What is added to a call's cost to make its price.
    pub markup: Percent,
    pub upgrade_url: Option<String>,
    /// The models that the task may use. `None` allows all.
    pub models: Option<Vec<Name>>,
    pub limits: Limits,
}

/// A kind of work, which a call names in `x-spendgate-task`.
#[derive(Clone, Debug)]
pub struct Task {
    pub name: Name,
    /// Only global limits apply.
    pub unlimited: bool,
    /// Its calls wait on governors, concurrency caps and paces, where others get a 429.
    pub background: bool,
    pub max_wait: Duration,
    pub passage_tag: Option<Name>,
    /// `None` allows all.
    pub models: Option<Vec<Name>>,
    pub max_input_tokens: Option<u64>,
    pub instructions: Option<String>,
}
