//! What a caller has left, ready to show.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::error::MeterError;
use super::identity::Identifier;
use super::limit_headers::warning;
use crate::counters::Counters;
use crate::events::Row;
use crate::ledger::{Ledger, plan_history};
use crate::limits::{Amounts, BudgetUsage, Caller, EffectiveBudget, Purpose};
use crate::policy::{Measure, Mode, Policy};
use crate::types::{Decimal, Money, Name, Scope, Subject, Time};

/// The mean call is taken over this much of the past.
const HISTORY_MS: i64 = 30 * Time::DAY_MS;
const HISTORY_KEPT_FOR: Duration = Duration::from_secs(5);
const MAX_HISTORIES: u64 = 10_000;
const CENT_NANODOLLARS: i64 = 10_000_000;

#[derive(Debug, Serialize)]
pub struct Allowance {
    pub user: Option<Name>,
    pub org: Option<Name>,
    pub plan: Name,
    pub upgrade_url: Option<String>,
    pub budgets: BTreeMap<Name, BudgetLeft>,
    pub governors: BTreeMap<Name, GovernorLeft>,
}

impl Allowance {
    /// One line for a person: each warning, and then what is left of each budget.
    ///
    /// The warnings come first, since a narrow terminal cuts the line's end off.
    pub fn status_line(&self) -> String {
        let budgets = self.budgets.iter().filter(|(_, budget)| budget.mode != Mode::Observe.as_str());
        let warnings = budgets.clone().filter_map(|(_, budget)| budget.warning.clone());
        let amounts = budgets.map(|(name, budget)| format!("{}: {} left", name.replace('_', " "), budget.describe()));
        let parts: Vec<_> = warnings.chain(amounts).collect();
        if parts.is_empty() { "No budget applies.".to_owned() } else { parts.join(" | ") }
    }
}

#[derive(Debug, Serialize)]
pub struct BudgetLeft {
    /// `usd`, `tokens`, `requests` or a credit's name.
    pub counts: Name,
    pub scope: Scope,
    pub mode: &'static str,
    pub limit: Decimal,
    pub used: Decimal,
    pub held: Decimal,
    pub at_risk: Decimal,
    pub overdraft: Decimal,
    pub remaining: Decimal,
    pub resets_at: Option<Time>,
    pub warning: Option<String>,
    pub about: Option<About>,
    /// The limit with its grants.
    #[serde(skip)]
    pub size: Decimal,
    #[serde(skip)]
    pub takes_grants: bool,
}

impl BudgetLeft {
    /// As in "$12.40 of $20" or "40 of 100 requests".
    fn describe(&self) -> String {
        if self.counts != Measure::Usd.as_str() {
            return format!("{} of {} {}", self.remaining, self.size, self.counts);
        }
        // Rounded down to a cent, unless that would show a remainder as nothing.
        let exact = Money::from(self.remaining).nanodollars();
        let shown = if exact < CENT_NANODOLLARS { exact } else { exact - exact % CENT_NANODOLLARS };
        format!("{} of {}", Money::from_nanodollars(shown), Money::from(self.size))
    }

    fn of(budget: &EffectiveBudget, usage: &BudgetUsage) -> Self {
        let (rule, unit) = (&budget.rule, budget.rule.measure.unit());
        Self {
            counts: rule.measure.as_str().into(),
            scope: rule.per,
            mode: rule.mode.as_str(),
            limit: unit.to_decimal(budget.limit),
            used: unit.to_decimal(usage.used),
            held: unit.to_decimal(usage.held.saturating_add(usage.held_for_misses)),
            at_risk: unit.to_decimal(usage.at_risk),
            overdraft: unit.to_decimal(budget.overdraft(usage)),
            remaining: unit.to_decimal(budget.left(usage)),
            resets_at: budget.window.resets_at(),
            warning: warning(budget, usage),
            about: None,
            size: unit.to_decimal(budget.size(usage)),
            takes_grants: rule.grants_apply,
        }
    }
}

#[derive(Debug, Serialize)]
pub struct About {
    pub count: i64,
    pub unit: Name,
}

#[derive(Debug, Serialize)]
pub struct GovernorLeft {
    pub available: Decimal,
}

/// Answers questions about what is left. It changes nothing.
pub struct Allowances {
    identifier: Arc<Identifier>,
    counters: Arc<Counters>,
    ledger: Arc<Ledger>,
    /// When it was read and what a plan's calls had added to a budget, by the plan's name and the budget's signature.
    histories: moka::sync::Cache<(Name, u64), (Time, Amounts)>,
}

impl Allowances {
    pub(super) fn new(identifier: Arc<Identifier>, counters: Arc<Counters>, ledger: Arc<Ledger>) -> Self {
        let histories = moka::sync::Cache::builder().max_capacity(MAX_HISTORIES).time_to_live(HISTORY_KEPT_FOR).build();
        Self { identifier, counters, ledger, histories }
    }

    /// For a user or an org. Where no plan or org is stored, it goes by those that the `last` call named.
    pub async fn of_customer(
        &self,
        policy: &Policy,
        who: &Subject,
        last: Option<&Row>,
    ) -> Result<Allowance, MeterError> {
        self.of_caller(policy, &self.identifier.customer(policy, who, last).await?).await
    }

    /// The global budgets.
    pub async fn backstops(&self, policy: &Policy) -> Result<Vec<(Name, BudgetLeft)>, MeterError> {
        let nobody = Caller::on_plan(policy.default_plan.clone());
        let limits = self.identifier.limits(policy, &nobody, Purpose::Oversight, self.identifier.clock.now()).await?;
        let usage = self.counters.read(&limits).await?;
        let budgets = limits.with_usage(&usage);
        Ok(budgets.map(|(budget, usage)| (budget.rule.name.clone(), BudgetLeft::of(budget, usage))).collect())
    }

    pub async fn of_caller(&self, policy: &Policy, caller: &Caller) -> Result<Allowance, MeterError> {
        let limits = self.identifier.limits(policy, caller, Purpose::Allowance, self.identifier.clock.now()).await?;
        let usage = self.counters.read(&limits).await?;
        let mut budgets = BTreeMap::new();
        for (budget, usage) in limits.budgets.iter().zip(&usage.budgets) {
            let about = self.about(&caller.plan.name, budget, budget.left(usage), limits.now).await?;
            let left = BudgetLeft { about, ..BudgetLeft::of(budget, usage) };
            // The user's plan and the org's may each have a budget of this name.
            if budgets.get(&budget.rule.name).is_none_or(|other: &BudgetLeft| left.remaining < other.remaining) {
                budgets.insert(budget.rule.name.clone(), left);
            }
        }
        let governors = limits.governors.iter().zip(&usage.buckets).map(|(governor, bucket)| {
            (governor.rule.name.clone(), GovernorLeft { available: bucket.available(governor.rule.measure.unit()) })
        });
        Ok(Allowance {
            user: caller.user.clone(),
            org: caller.org.clone(),
            plan: caller.plan.name.clone(),
            upgrade_url: caller.plan.upgrade_url.clone(),
            budgets,
            governors: governors.collect(),
        })
    }

    async fn about(
        &self,
        plan: &Name,
        budget: &EffectiveBudget,
        left: i64,
        now: Time,
    ) -> Result<Option<About>, MeterError> {
        let key = (plan.clone(), budget.rule.selector.signature);
        let history = match self.histories.get(&key).filter(|&(read_at, _)| now.since(read_at) < HISTORY_KEPT_FOR) {
            Some((_, history)) => history,
            None => {
                let from = Time::from_unix_ms(now.unix_ms() - HISTORY_MS);
                let history = plan_history(&self.ledger.db, plan, &budget.rule.selector, from).await?;
                // With no history yet, the first calls should show as soon as they are stored.
                if history.requests > 0 {
                    self.histories.insert(key, (now, history));
                }
                history
            }
        };
        let usual_unit = if let Measure::Credit(_) = budget.rule.measure { "uses" } else { "calls" };
        Ok((history.amount > 0 && history.requests > 0).then(|| {
            let count = i128::from(left) * i128::from(history.requests) / i128::from(history.amount);
            let unit = budget.rule.show_as.clone().unwrap_or_else(|| usual_unit.into());
            About { count: count.try_into().unwrap_or(i64::MAX), unit }
        }))
    }
}
