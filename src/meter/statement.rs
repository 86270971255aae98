//! What support needs to know of one user or org: what is left of each grant, and whether a top-up can help.

use std::time::Duration;

use serde::Serialize;
use utoipa::ToSchema;

use super::allowance::{Allowance, Allowances};
use super::error::MeterError;
use crate::accounting::CounterKey;
use crate::accounts::{Customer, GrantRecord, is_parent};
use crate::config::Settings;
use crate::ledger::stored_balances;
use crate::limits::{Caller, EffectiveBudget, EffectiveLimits, Purpose};
use crate::policy::{Budget, Measure, Mode};
use crate::types::{Decimal, Grant, Scope, Subject};

/// For this long after a limit changes, calls that were admitted under the old one may still be in flight.
const LONG_CALL: Duration = Duration::from_hours(1);

#[derive(Debug, Serialize, ToSchema)]
pub struct GrantBalance {
    #[serde(flatten)]
    pub grant: GrantRecord,
    /// What calls have drawn from it.
    #[schema(value_type = f64)]
    pub spent: Decimal,
    /// What can still be spent, which is 0 once it has expired or been revoked.
    #[schema(value_type = f64)]
    pub balance: Decimal,
    /// The most that calls in flight may yet draw from it.
    #[schema(value_type = f64)]
    pub held: Decimal,
    /// For one that was revoked, what was left of it and isn't held. So it is safe to refund.
    #[schema(value_type = Option<f64>)]
    pub taken_back: Option<Decimal>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct TopUp {
    #[serde(flatten)]
    pub grant: GrantRecord,
    /// Each reason why it may not help. It is kept even so, since it may have been paid for.
    pub warnings: Vec<String>,
}

/// The allowance, and each of these grants with its balance.
pub async fn balances(
    allowances: &Allowances,
    settings: &Settings,
    customer: &Customer,
    grants: Vec<GrantRecord>,
) -> Result<(Allowance, Vec<GrantBalance>), MeterError> {
    let (subject, usage) = (customer.subject(), &allowances.limits.usage);
    let caller = allowances.limits.customer(settings, &subject).await?;
    let mut limits = allowances.limits_now(&settings.policy, &caller, Purpose::Allowance).await?;
    let allowance = allowances.describe(&caller, &limits).await?;

    // SQL has what was drawn from every grant. The counters also know of other replicas' last calls, so they are asked
    // about each grant whose budget the customer has, usable or not.
    let own: Vec<Grant> = grants.iter().cloned().map(Grant::from).collect();
    limits.budgets.retain(|budget| is_own(budget, &subject));
    for budget in &mut limits.budgets {
        let is_recent = |grant: &&Grant| grant.is_usable(budget.window.start);
        budget.grants = own.iter().filter(|it| it.budget == budget.rule.name).filter(is_recent).cloned().collect();
    }
    let live = usage.read(&limits).await?;
    let mut drawn = vec![0; own.len()];
    let keys: Vec<_> = own.iter().map(|grant| CounterKey::Grant(grant.id.clone())).collect();
    let org_of_one = (subject.scope() == Scope::User).then(|| Subject::OrgOfOne(customer.id().into()));
    for holder in std::iter::once(&subject).chain(&org_of_one) {
        let stored = stored_balances(&mut usage.db().pool().acquire().await?, holder, &keys).await?;
        drawn.iter_mut().zip(stored).for_each(|(drawn, balance)| *drawn += balance.used_parts());
    }
    let lately = limits.now - LONG_CALL;
    let has_holds = live.budgets.iter().any(|usage| usage.held_in_all() > 0);
    let has_new_terms = has_holds && allowances.limits.has_new_terms(&caller, lately).await?;
    let live_left: foldhash::HashMap<_, _> = (limits.with_usage(&live))
        .flat_map(|(budget, usage)| {
            // A call draws by the limit that it was admitted under, so room in a newer one doesn't spare a grant.
            let is_new = has_new_terms || budget.window.start >= lately;
            let room = if is_new { 0 } else { (budget.limit - usage.used).max(0) };
            let held = (usage.held_in_all() - room).max(0);
            budget.grants.iter().zip(&usage.grants_left).map(move |(grant, &left)| (&grant.id, (left, held)))
        })
        .collect();
    let with_balance = |((record, grant), drawn): ((GrantRecord, &Grant), i64)| {
        let (left, held) = live_left.get(&grant.id).copied().unwrap_or((grant.amount - drawn, 0));
        let left = left.clamp(0, grant.amount);
        let held = held.min(left);
        GrantBalance {
            spent: grant.unit.to_decimal(grant.amount - left),
            balance: grant.unit.to_decimal(if grant.is_usable(limits.now) { left } else { 0 }),
            held: grant.unit.to_decimal(held),
            taken_back: grant.revoked_at.map(|_| grant.unit.to_decimal(left - held)),
            grant: record,
        }
    };
    Ok((allowance, grants.into_iter().zip(&own).zip(drawn).map(with_balance).collect()))
}

pub async fn balance_of(
    allowances: &Allowances,
    settings: &Settings,
    customer: &Customer,
    grant: GrantRecord,
) -> Result<GrantBalance, MeterError> {
    Ok(balances(allowances, settings, customer, vec![grant]).await?.1.swap_remove(0))
}

/// A grant that has just been made, with the reasons why it may not help. It has been stored, so a store that fails now
/// only costs the warnings.
pub async fn top_up(allowances: &Allowances, settings: &Settings, customer: &Customer, grant: GrantRecord) -> TopUp {
    let mut warnings = Vec::new();
    if grant.was_unseen {
        warnings.push(format!("{customer} had never been seen before this grant: check that the id is right"));
    }
    if grant.expires_at.is_some_and(|expiry| expiry <= grant.created_at) {
        warnings.push("it had expired before it was made".to_owned());
    }
    warnings.extend(obstacles(allowances, settings, customer, &grant.budget).await.unwrap_or_default());
    TopUp { grant, warnings }
}

/// Each reason why a top-up of the budget `name` may not help.
pub async fn obstacles(
    allowances: &Allowances,
    settings: &Settings,
    customer: &Customer,
    name: &str,
) -> Result<Vec<String>, MeterError> {
    let subject = customer.subject();
    let caller = allowances.limits.customer(settings, &subject).await?;
    let limits = allowances.limits_now(&settings.policy, &caller, Purpose::Allowance).await?;
    let mut found = blocks(&caller);
    let has_no_plan = caller.org_account.as_ref().is_none_or(|account| account.plan.is_none());
    if subject.scope() == Scope::Org && has_no_plan && is_parent(allowances.limits.usage.db(), customer.id()).await? {
        found.push(format!("{customer} has no plan of its own, so calls from the orgs under it don't draw on this"));
    }
    let Some(lifted) = limits.budgets.iter().find(|it| it.rule.name == name && is_own(it, &subject)) else {
        found.push(no_such_budget(customer, &caller, &limits, name));
        return Ok(found);
    };
    if !lifted.rule.grants_apply {
        found.push(format!("`{name}` has `grants_apply: false` in the plan `{}`", caller.plan.name));
    }
    let usage = allowances.limits.usage.read(&limits).await?;
    for (other, usage) in limits.with_usage(&usage).filter(|(other, _)| !std::ptr::eq(*other, lifted)) {
        if other.rule.mode == Mode::Hard && counts_all_of(&other.rule, &lifted.rule) && other.left(usage) == 0 {
            found.push(format!("calls must also pass {}, which is spent", describe(other)));
        }
    }
    Ok(found)
}

/// Whether one budget counts whatever another does.
fn counts_all_of(one: &Budget, other: &Budget) -> bool {
    let credit = |budget: &Budget| matches!(budget.measure, Measure::Credit(_)).then(|| budget.measure.clone());
    let is_unfiltered = one.filter.tasks.is_none() && one.filter.models.is_none();
    credit(one) == credit(other) && (is_unfiltered || one.filter == other.filter)
}

fn blocks(caller: &Caller) -> Vec<String> {
    let own = [("user", &caller.user, &caller.user_account), ("org", &caller.org, &caller.org_account)];
    let own = own.into_iter().filter_map(|(kind, name, account)| Some((kind, name.as_ref()?, account.as_ref()?)));
    let all = own.chain(caller.parents.iter().map(|parent| ("org", &parent.name, &parent.account)));
    let blocked = all.filter(|(.., account)| account.blocked);
    blocked
        .map(|(kind, name, _)| format!("{kind} `{name}` is blocked, so calls are refused whatever is left"))
        .collect()
}

fn no_such_budget(customer: &Customer, caller: &Caller, limits: &EffectiveLimits, name: &str) -> String {
    let liftable: Vec<_> = limits.budgets.iter().filter(|budget| budget.rule.grants_apply).map(describe).collect();
    let advice =
        if liftable.is_empty() { String::new() } else { format!(". Top up {} instead", liftable.join(" or ")) };
    let plan = &caller.plan.name;
    format!("{customer} has no budget `{name}` of its own on the plan `{plan}`, so no call draws on this yet{advice}")
}

fn describe(budget: &EffectiveBudget) -> String {
    let kind = if let Subject::OrgOfOne(_) = budget.subject { Scope::User } else { budget.rule.per };
    format!("`{}` of {} `{}`", budget.rule.name, kind.as_str(), budget.subject.name())
}

/// Whether the budget counts this user or org itself, so that its grants and adjustments apply.
pub(super) fn is_own(budget: &EffectiveBudget, customer: &Subject) -> bool {
    budget.subject == *customer || (matches!(budget.subject, Subject::OrgOfOne(_)) && customer.scope() == Scope::User)
}
