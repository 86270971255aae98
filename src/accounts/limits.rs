//! Finds the limit that a grant, an override or an adjustment names, and checks that it suits the customer.

use std::collections::BTreeMap;

use super::customer_id::{Customer, CustomerKind};
use super::error::AccountError;
use super::input::unknown;
use crate::policy::{Budget, Limits, Measure, Plan, Policy};
use crate::types::{Account, Name, Scope};

/// A budget, governor or concurrency cap.
#[derive(Clone, Copy)]
pub(super) struct Limit<'a> {
    pub name: &'a str,
    pub per: Scope,
    pub measure: &'a Measure,
    pub is_governor: bool,
}

pub(super) fn limits_in(limits: &Limits) -> impl Iterator<Item = Limit<'_>> {
    let limit = |name, per, measure, is_governor| Limit { name: Name::as_str(name), per, measure, is_governor };
    let budgets = limits.budgets.iter().map(move |it| limit(&it.name, it.per, &it.measure, false));
    let governors = limits.governors.iter().map(move |it| limit(&it.name, it.per, &it.measure, true));
    let caps = limits.concurrency.iter().map(move |it| limit(&it.name, it.per, &Measure::Requests, false));
    budgets.chain(governors).chain(caps)
}

/// The names of the plans' limits that a user or an org may have an override of, each with whether it is a governor.
pub fn overridable_limits(policy: &Policy, kind: CustomerKind) -> BTreeMap<&str, bool> {
    let limits = policy.and_trial().flat_map(|policy| policy.plans.values()).flat_map(|plan| limits_in(&plan.limits));
    let is_theirs = |it: &Limit<'_>| it.per == Scope::Org || (kind == CustomerKind::User && it.per != Scope::Ip);
    limits.filter(is_theirs).map(|limit| (limit.name, limit.is_governor)).collect()
}

/// The plans whose limit of this name may apply to the account. That is the one it is known to use, if that has
/// such a limit. Otherwise it is any: calls can name their plan, and a webhook may arrive before the plan change.
pub(super) fn plans_with<'a>(policy: &'a Policy, known_plan: Option<&Name>, limit_name: &str) -> Vec<&'a Plan> {
    let has_limit = |plan: &&Plan| limits_in(&plan.limits).any(|limit| limit.name == limit_name);
    let all = policy.and_trial().flat_map(|policy| policy.plans.values()).map(AsRef::as_ref).filter(has_limit);
    let known: Vec<_> = all.clone().filter(|plan| known_plan == Some(&plan.name)).collect();
    if known.is_empty() { all.collect() } else { known }
}

/// The versions of a budget that count this customer's own usage. Never empty.
pub(super) fn budgets_of<'a>(
    policy: &'a Policy,
    customer: &Customer,
    account: &Account,
    name: &str,
) -> Result<Vec<&'a Budget>, AccountError> {
    let source_plan = account.overrides.iter().find(|it| it.name == name).and_then(|it| it.from_plan.as_ref());
    let plans = plans_with(policy, source_plan.or(account.plan.as_ref()), name);
    let budgets = plans.into_iter().flat_map(|plan| &plan.limits.budgets).filter(|budget| budget.name == name);
    let (suitable, others): (Vec<&Budget>, _) =
        budgets.map(AsRef::as_ref).partition(|budget: &&Budget| counts_customer(budget.per, customer, account));
    if !suitable.is_empty() {
        return Ok(suitable);
    }
    let global = policy.global.budgets.iter().find(|budget| budget.name == name);
    Err(match others.first().copied().or(global.map(AsRef::as_ref)) {
        Some(budget) => wrong_scope(name, budget.per, customer, account),
        None => {
            let all = policy.plans.values().flat_map(|plan| &plan.limits.budgets);
            unknown("budget", name, all.map(|budget| budget.name.as_str()))
        }
    })
}

/// Whether a limit with this scope keeps one counter for the customer. A user with no org is an org of one.
pub(super) fn counts_customer(per: Scope, customer: &Customer, account: &Account) -> bool {
    match customer.kind() {
        CustomerKind::User => per == Scope::User || (per == Scope::Org && account.org.is_none()),
        CustomerKind::Org => per == Scope::Org,
    }
}

pub(super) fn wrong_scope(name: &str, per: Scope, customer: &Customer, account: &Account) -> AccountError {
    AccountError::NotApplicable(match (per, &account.org) {
        (Scope::Global, _) => format!("`{name}` is global, so it can't be changed for {customer}"),
        (Scope::Org, Some(org)) => format!("`{name}` is counted per org; send this to the user's org, `{org}`"),
        _ => format!("`{name}` is counted per {}, so this can't apply to {customer}", per.as_str()),
    })
}
