//! What a caller has left, ready to show.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use super::error::MeterError;
use super::limit_finder::LimitFinder;
use super::limit_headers::warning;
use crate::config::Settings;
use crate::counters::StoreError;
use crate::ledger::plan_history;
use crate::limits::{Amounts, BudgetUsage, Caller, EffectiveBudget, EffectiveLimits, Purpose};
use crate::policy::{Measure, Mode, Policy};
use crate::telemetry::Clock;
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
    /// `usd`, `price`, `tokens`, `requests` or a credit's name.
    pub counts: Name,
    pub scope: Scope,
    /// The org that it counts, if that is above the caller's own.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub parent: Option<Name>,
    pub mode: &'static str,
    pub limit: Decimal,
    /// What the period before has added to `limit`.
    pub rollover: Decimal,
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
    #[serde(skip)]
    pub is_dollars: bool,
}

impl BudgetLeft {
    /// What its amounts are in: `usd` for a price too.
    pub fn unit(&self) -> &str {
        if self.is_dollars { Measure::Usd.as_str() } else { &self.counts }
    }

    /// As in "$12.40 of $20" or "40 of 100 requests".
    fn describe(&self) -> String {
        if !self.is_dollars {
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
            parent: budget.parent().cloned(),
            limit: unit.to_decimal(budget.own_limit()),
            rollover: unit.to_decimal(budget.carried),
            used: unit.to_decimal(usage.used),
            held: unit.to_decimal(usage.held_in_all()),
            at_risk: unit.to_decimal(usage.at_risk),
            overdraft: unit.to_decimal(budget.overdraft(usage)),
            remaining: unit.to_decimal(budget.left(usage)),
            resets_at: budget.window.resets_at(),
            warning: warning(budget, usage),
            about: None,
            size: unit.to_decimal(budget.size(usage)),
            takes_grants: rule.grants_apply,
            is_dollars: rule.measure.is_dollars(),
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
    pub(super) limits: Arc<LimitFinder>,
    pub(super) clock: Clock,
    /// When it was read and what a plan's calls had added to a budget, by the plan's name and the budget's signature.
    histories: moka::sync::Cache<(Name, u64), (Time, Amounts)>,
}

impl Allowances {
    pub fn new(limits: Arc<LimitFinder>, clock: Clock) -> Self {
        let histories = moka::sync::Cache::builder().max_capacity(MAX_HISTORIES).time_to_live(HISTORY_KEPT_FOR).build();
        Self { limits, clock, histories }
    }

    /// For a user or an org, as an operator sees it.
    pub async fn of_customer(&self, settings: &Settings, who: &Subject) -> Result<Allowance, MeterError> {
        let customer = self.limits.customer(settings, who).await?;
        self.describe(&customer, &self.limits_now(&settings.policy, &customer, Purpose::Allowance).await?).await
    }

    /// As the caller may see it. One who is charged a price sees no limit that counts the cost behind it.
    pub async fn of_caller(&self, policy: &Policy, caller: &Caller) -> Result<Allowance, MeterError> {
        let limits = self.limits_now(policy, caller, Purpose::Allowance).await?;
        self.describe(caller, &if limits.hides_cost() { limits.without_cost() } else { limits }).await
    }

    /// For a page that shows prices. Under a markup it has no limit that counts cost, which would give the markup away.
    pub async fn without_cost(&self, policy: &Policy, caller: &Caller) -> Result<Allowance, MeterError> {
        let limits = self.limits_now(policy, caller, Purpose::Allowance).await?;
        self.describe(caller, &if limits.markup == <_>::default() { limits } else { limits.without_cost() }).await
    }

    /// The global budgets.
    pub async fn backstops(&self, policy: &Policy) -> Result<Vec<(Name, BudgetLeft)>, MeterError> {
        let limits = self.limits_now(policy, &Caller::on_plan(policy.default_plan.clone()), Purpose::Oversight).await?;
        let usage = self.limits.usage.read(&limits).await?;
        let budgets = limits.with_usage(&usage);
        Ok(budgets.map(|(budget, usage)| (budget.rule.name.clone(), BudgetLeft::of(budget, usage))).collect())
    }

    pub(super) async fn limits_now(
        &self,
        policy: &Policy,
        caller: &Caller,
        purpose: Purpose<'_>,
    ) -> Result<EffectiveLimits, StoreError> {
        self.limits.of(policy, caller, purpose, self.clock.now()).await
    }

    /// The user's plan and each org's may have a limit of one name. The one that would refuse first stands for them.
    pub(super) async fn describe(&self, caller: &Caller, limits: &EffectiveLimits) -> Result<Allowance, MeterError> {
        let usage = self.limits.usage.read(limits).await?;
        let mut by_room: Vec<_> = limits.with_usage(&usage).collect();
        by_room.sort_by_key(|(budget, usage)| (budget.rule.mode != Mode::Hard, budget.left(usage)));
        let mut budgets = BTreeMap::new();
        for (budget, usage) in by_room {
            if let Entry::Vacant(place) = budgets.entry(budget.rule.name.clone()) {
                let about = self.about(&caller.plan.name, budget, budget.left(usage), limits.now).await?;
                place.insert(BudgetLeft { about, ..BudgetLeft::of(budget, usage) });
            }
        }
        let mut governors = BTreeMap::new();
        for (governor, bucket) in limits.governors.iter().zip(&usage.buckets) {
            let available = bucket.available(governor.rule.measure.unit());
            let least = governors.entry(governor.rule.name.clone()).or_insert(GovernorLeft { available });
            least.available = least.available.min(available);
        }
        Ok(Allowance {
            user: caller.user.clone(),
            org: caller.org.clone(),
            plan: caller.plan.name.clone(),
            upgrade_url: caller.plan.upgrade_url.clone(),
            budgets,
            governors,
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
                let history = plan_history(self.limits.usage.db(), plan, &budget.rule.selector, from).await?;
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
