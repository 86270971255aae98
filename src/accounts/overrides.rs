//! One customer's own version of a limit.

use serde::Deserialize;
use utoipa::ToSchema;

use super::audit::{Action, Change};
use super::columns::unit_name;
use super::customer_id::{Customer, CustomerKind};
use super::error::AccountError;
use super::input::{Amount, check_plan, unknown};
use super::limits::{Limit, counts_customer, limits_in, plans_with, wrong_scope};
use super::records::{OverrideRecord, read_account};
use super::store::Accounts;
use crate::db::{self, Connection, DbError};
use crate::policy::Policy;
use crate::types::{Account, Scope, Time};

/// Replaces any earlier override of the limit. Fields that are not named keep the plan's value.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOverride {
    /// For a budget or a concurrency cap.
    pub limit: Option<Amount>,
    /// For a governor, such as `120 requests/min`.
    pub rate: Option<String>,
    /// For a governor.
    pub burst: Option<Amount>,
    /// Use this plan's limit of the same name, in place of `limit`, `rate` and `burst`.
    pub from_plan: Option<String>,
    /// Absent means never.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
}

impl NewOverride {
    fn check_fields(&self, limit: Limit<'_>) -> Result<(), AccountError> {
        let name = limit.name;
        let sets_rate = self.rate.is_some() || self.burst.is_some();
        let sets_value = sets_rate || self.limit.is_some();
        let own_fields = if limit.is_governor { "`rate`, `burst`" } else { "`limit`" };
        if self.from_plan.is_some() && sets_value {
            return Err(AccountError::invalid("from_plan", "can't be combined with `limit`, `rate` or `burst`"));
        }
        let sets_foreign_field = if limit.is_governor { self.limit.is_some() } else { sets_rate };
        if sets_foreign_field || (self.from_plan.is_none() && !sets_value) {
            return Err(AccountError::Invalid(format!("an override of `{name}` takes {own_fields} or `from_plan`")));
        }
        Ok(())
    }

    fn checked(
        self,
        policy: &Policy,
        customer: &Customer,
        account: &Account,
        name: &str,
    ) -> Result<OverrideRecord, AccountError> {
        let limit = find_limit(policy, customer, account, name, self.from_plan.as_deref())?;
        self.check_fields(limit)?;
        let unit = limit.measure.unit();
        let at_least = |field, amount: &Amount, least, complaint| match amount.parts(field, policy, limit.measure)? {
            parts if parts >= least => Ok(unit.to_decimal(parts)),
            _ => Err(AccountError::invalid(field, complaint)),
        };
        let parsed_rate = self.rate.as_deref().map(|rate| policy.parse_rate(rate, limit.measure)).transpose();
        let parsed_rate = parsed_rate.map_err(|cause| AccountError::invalid("rate", cause))?;
        Ok(OverrideRecord {
            name: limit.name.to_owned(),
            limit: self.limit.map(|amount| at_least("limit", &amount, 0, "can't be negative")).transpose()?,
            rate: self.rate,
            burst: self.burst.map(|amount| at_least("burst", &amount, 1, "must be more than zero")).transpose()?,
            unit,
            from_plan: self.from_plan,
            expires_at: self.expires_at,
            parsed_rate: parsed_rate.map(|rate| (rate.amount, rate.period_ms)),
        })
    }
}

fn find_limit<'a>(
    policy: &'a Policy,
    customer: &Customer,
    account: &Account,
    name: &str,
    from_plan: Option<&str>,
) -> Result<Limit<'a>, AccountError> {
    from_plan.map_or(Ok(()), |plan| check_plan(policy, plan))?;
    let source_plan = from_plan.and_then(|plan| policy.plans.get(plan));
    let plans = source_plan.map_or_else(|| plans_with(policy, account.plan.as_ref(), name), |plan| vec![plan.as_ref()]);
    let versions: Vec<_> = plans.iter().flat_map(|plan| limits_in(&plan.limits)).filter(|it| it.name == name).collect();

    // A user's keys and runs have counters of their own, but take their limits from the user.
    let is_within_user = |per| customer.kind() == CustomerKind::User && matches!(per, Scope::Key | Scope::Run);
    if let Some(limit) = versions.iter().find(|it| counts_customer(it.per, customer, account) || is_within_user(it.per))
    {
        return Ok(*limit);
    }
    if let Some(limit) = versions.into_iter().chain(limits_in(&policy.global)).find(|it| it.name == name) {
        return Err(wrong_scope(name, limit.per, customer, account));
    }
    let searched = policy.plans.values().filter(|plan| from_plan.is_none_or(|source_plan| plan.name == source_plan));
    let what = from_plan.map_or_else(|| "limit".to_owned(), |plan| format!("{plan} plan limit"));
    Err(unknown(&what, name, searched.flat_map(|plan| limits_in(&plan.limits)).map(|limit| limit.name)))
}

/// The override as it would be stored, if it can be set. It changes nothing.
pub async fn check_override(
    accounts: &Accounts,
    policy: &Policy,
    customer: &Customer,
    name: &str,
    new: NewOverride,
) -> Result<OverrideRecord, AccountError> {
    let account = read_account(&mut accounts.db.pool().acquire().await?, customer).await?;
    new.checked(policy, customer, &account, name)
}

pub async fn set_override(
    accounts: &Accounts,
    actor: &str,
    policy: &Policy,
    customer: &Customer,
    name: &str,
    new: NewOverride,
) -> Result<OverrideRecord, AccountError> {
    let mut change = Change::begin(accounts, actor).await?;
    let account = read_account(&mut change.transaction, customer).await?;
    let record = new.checked(policy, customer, &account, name)?;

    delete(&mut change.transaction, customer, name).await?;
    db::query(
        r#"INSERT INTO overrides (kind, name, limit_name, unit, from_plan, "limit", rate_amount, rate_period_ms,
            rate_as_written, burst, expires_at)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)"#,
    )
    .bind(customer.kind().as_str())
    .bind(customer.id())
    .bind(name)
    .bind(unit_name(record.unit))
    .bind(record.from_plan.as_deref())
    .bind(record.limit.map(|limit| record.unit.to_parts(limit)))
    .bind(record.parsed_rate.map(|(amount, _)| amount))
    .bind(record.parsed_rate.map(|(_, period_ms)| period_ms))
    .bind(record.rate.as_deref())
    .bind(record.burst.map(|burst| record.unit.to_parts(burst)))
    .bind(record.expires_at)
    .execute(&mut *change.transaction)
    .await?;
    change.commit_for(customer, Action::SetOverride, &record).await?;
    Ok(record)
}

/// Works for a limit that has since left the policy, too.
pub async fn remove_override(
    accounts: &Accounts,
    actor: &str,
    customer: &Customer,
    name: &str,
) -> Result<OverrideRecord, AccountError> {
    let mut change = Change::begin(accounts, actor).await?;
    let removed = delete(&mut change.transaction, customer, name).await?;
    let removed = removed.ok_or_else(|| AccountError::NotFound(format!("{customer} has no override of `{name}`")))?;
    change.commit_for(customer, Action::RemoveOverride, &removed).await?;
    Ok(removed)
}

async fn delete(
    connection: &mut Connection,
    customer: &Customer,
    name: &str,
) -> Result<Option<OverrideRecord>, DbError> {
    let query = db::query_as("DELETE FROM overrides WHERE kind = $1 AND name = $2 AND limit_name = $3 RETURNING *");
    query.bind(customer.kind().as_str()).bind(customer.id()).bind(name).fetch_optional(connection).await
}
