//! Where a caller stands, in the figures and words that replies carry.

use std::time::Duration;

use crate::events::Takes;
use crate::limits::{BudgetUsage, EffectiveBudget, EffectiveLimits, LimitUsage};
use crate::policy::{Measure, Mode};
use crate::types::{Scope, Subject, Window, describe_reset};

/// Global limits are left out: they are the operator's business.
#[derive(Clone, Debug, Default)]
pub struct LimitHeaders {
    /// How full the fullest budget was before the call.
    pub used_millionths: Option<i64>,
    pub period: Option<Window>,
    pub warning: Option<String>,
    pub requests: Option<RateHeaders>,
    pub tokens: Option<RateHeaders>,
}

/// The emptiest governor of one unit, after the call.
#[derive(Clone, Copy, Debug)]
pub struct RateHeaders {
    pub limit: i64,
    pub remaining: i64,
    pub full_in: Duration,
}

impl LimitHeaders {
    pub(super) fn read(limits: &EffectiveLimits, usage: &LimitUsage, model: &str, taken: Option<&Takes>) -> Self {
        let budgets = limits.with_usage(usage).filter(|(budget, _)| {
            budget.rule.per != Scope::Global && budget.rule.mode != Mode::Observe && budget.rule.filter.has_model(model)
        });
        let warned = budgets.clone().filter(|(budget, usage)| budget.is_warning(usage));
        let warned = warned.max_by_key(|(budget, usage)| budget.fullness(usage));
        let emptiest = |measure: Measure| {
            let governors = limits.governors.iter().zip(&usage.buckets).filter(|(governor, _)| {
                let rule = &governor.rule;
                rule.measure == measure
                    && rule.per != Scope::Global
                    && rule.mode == Mode::Hard
                    && rule.filter.has_model(model)
            });
            let rates = governors.map(|(governor, &(mut bucket))| {
                let takes = taken.into_iter().flat_map(|taken| &taken.buckets);
                let own = takes.filter(|take| take.name == governor.rule.name && take.subject == governor.subject);
                own.for_each(|take| bucket.take(take.amount));
                let full_in = bucket.wait_for(governor.burst, governor.rate);
                RateHeaders { limit: governor.burst, remaining: bucket.left(), full_in }
            });
            rates.min_by_key(|rate| rate.remaining)
        };
        let fullest = budgets.map(|(budget, usage)| (budget.fullness(usage), budget.window)).max_by_key(|it| it.0);
        Self {
            used_millionths: fullest.map(|(used, _)| used),
            period: fullest.map(|(_, period)| period),
            warning: warned.and_then(|(budget, usage)| warning(budget, usage)),
            requests: emptiest(Measure::Requests),
            tokens: emptiest(Measure::Tokens),
        }
    }

    /// For a budget that may refuse the next call of this size, whatever share of it is used.
    pub(super) fn warn_of_last_calls(&mut self, budget: &EffectiveBudget, usage: &BudgetUsage) {
        self.warning.get_or_insert_with(|| describe(budget, usage, ", and calls of this size will soon not fit"));
    }
}

/// It names no dollar figure, since what a call costs the app is not its user's business.
pub(super) fn warning(budget: &EffectiveBudget, usage: &BudgetUsage) -> Option<String> {
    budget.is_warning(usage).then(|| describe(budget, usage, ""))
}

fn describe(budget: &EffectiveBudget, usage: &BudgetUsage, more: &str) -> String {
    let percent = (budget.fullness(usage) / 10_000).min(100);
    let (limit, reset) = (
        describe_limit(&budget.rule.name, &budget.subject, budget.is_of_parent),
        describe_reset(budget.window.resets_at()),
    );
    format!("You have used {percent}% of {limit}{more}.{reset}")
}

/// As in "your organization's monthly allowance".
pub fn describe_limit(name: &str, subject: &Subject, is_of_parent: bool) -> String {
    let owner = match subject {
        Subject::User(_) | Subject::OrgOfOne(_) | Subject::Ip(_) => "your",
        Subject::Org(_) if is_of_parent => "your parent organization's",
        Subject::Org(_) => "your organization's",
        Subject::Key(_) => "this key's",
        Subject::Run { .. } => "this run's",
        Subject::Global => "this service's",
    };
    format!("{owner} {} allowance", name.replace('_', " "))
}
