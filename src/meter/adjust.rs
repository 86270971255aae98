//! An operator's change to a customer's usage.

use std::sync::Arc;

use super::commit::decide_and_commit;
use super::error::MeterError;
use super::state::Meter;
use super::statement::is_own;
use crate::config::Settings;
use crate::events::{Adjustment, Attribution, Event};
use crate::limits::{Caller, LimitUsage, Purpose, apportion};
use crate::types::{RowId, Scope, Subject};

/// Adds `amount`, in the smallest parts of the budget's unit, to a user's or an org's usage in the current period.
pub async fn adjust(
    meter: &Meter,
    settings: &Settings,
    subject: &Subject,
    budget: &str,
    amount: i64,
    reason: &str,
    ticket: &str,
) -> Result<RowId, MeterError> {
    let (hash, _lock) = meter.idempotency.lock(&["adjustment", ticket]).await;
    if let Some(earlier) = meter.counters.find_by_idempotency_key(&hash).await? {
        return Ok(earlier.id());
    }
    let (mut customer, id) = (meter.limits.customer(settings, subject).await?, meter.clock.new_id());
    let policy = customer.policy_in(&settings.policy);
    // An org that only the user's calls name has no part in this.
    if subject.scope() == Scope::User && customer.stored_org().is_none() {
        (customer.org, customer.org_account, customer.parents) = (None, None, Vec::new());
    }
    for plan in std::iter::once(&customer.plan).chain(policy.plans.values()) {
        let caller = Caller { plan: plan.clone(), ..customer.clone() };
        let mut limits = meter.limits.of(policy, &caller, Purpose::Allowance, id.time()).await?;
        limits.budgets.retain(|found| found.rule.name == budget && is_own(found, subject));
        let Some(found) = limits.budgets.first() else { continue };
        let (plan, policy) = (Some(plan.name.clone()), policy.version.clone());
        let adjustment = Adjustment {
            id,
            who: Attribution { user: caller.user, org: caller.org, plan, policy, ..Attribution::default() },
            scope: found.rule.per,
            budget: budget.into(),
            amount,
            unit: found.rule.measure.unit(),
            reason: Some(reason.to_owned()),
            draws: Vec::new(),
            not_returned: Vec::new(),
            idempotency: Some(hash.clone()),
        };
        let decide = |usage: &LimitUsage| {
            if usage.budgets.iter().any(|budget| budget.used.checked_add(amount).is_none()) {
                return Err("with the usage so far, this amount is more than can be counted");
            }
            let mut event = Event::Adjustment(Arc::new(adjustment.clone()));
            apportion(&mut event, &limits, usage);
            Ok((event, id))
        };
        let id = match decide_and_commit(&meter.counters, &limits, decide).await {
            Ok((decided, _)) => decided.map_err(|why| MeterError::Invalid(why.into()))?,
            Err(error) => meter.counters.find_by_idempotency_key(&hash).await?.ok_or(error)?.id(),
        };
        meter.watcher.watch_all(&limits);
        return Ok(id);
    }
    Err(MeterError::Invalid(format!("no plan has a budget `{budget}` for this {}", subject.scope().as_str())))
}
