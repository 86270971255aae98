//! Top-ups of a budget, and taking them back.

use serde::Deserialize;
use sqlx::AssertSqlSafe;
use utoipa::ToSchema;

use super::audit::{Action, Change};
use super::columns::unit_name;
use super::customer_id::Customer;
use super::error::AccountError;
use super::input::{Amount, check_id};
use super::limits::budgets_of;
use super::records::{GRANTS, GrantRecord, read_account, read_record};
use super::store::Accounts;
use crate::db::{self, Connection, DbError};
use crate::policy::{Budget, Policy};
use crate::types::{Account, Time, Unit};

/// Every grant of a customer is held in memory while they call.
const MAX_GRANTS_PER_CUSTOMER: usize = 10_000;

#[derive(Clone, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewGrant {
    pub budget: String,
    pub amount: Amount,
    /// Absent means never.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
}

impl NewGrant {
    /// Compared as written, so that a webhook's repeat is recognised even if the policy has changed since.
    fn repeats(&self, earlier: &GrantRecord) -> bool {
        self.budget == earlier.budget
            && self.amount.0 == earlier.amount_as_written
            && self.expires_at == earlier.expires_at
    }

    /// The unit, and the amount in its smallest parts.
    fn check(&self, policy: &Policy, customer: &Customer, account: &Account) -> Result<(Unit, i64), AccountError> {
        let name = &self.budget;
        let budgets = budgets_of(policy, customer, account, name)?;
        // If several plans have this budget, the default plan's version decides whether grants apply.
        let is_default =
            |budget: &&Budget| policy.default_plan.limits.budgets.iter().any(|own| std::ptr::eq(&**own, *budget));
        let usual = budgets.iter().copied().find(is_default);
        let budget = usual.or_else(|| budgets.into_iter().find(|budget| budget.grants_apply));
        let budget = budget.filter(|budget| budget.grants_apply).ok_or_else(|| {
            AccountError::NotApplicable(format!("budget `{name}` has `grants_apply: false`, so no grant can lift it"))
        })?;
        let amount = self.amount.parts("amount", policy, &budget.measure)?;
        if amount <= 0 {
            return Err(AccountError::invalid("amount", "must be more than zero; an adjustment takes allowance away"));
        }
        let earlier = account.grants.iter().filter(|grant| grant.budget == name);
        if earlier.map(|grant| grant.amount).try_fold(amount, i64::checked_add).is_none() {
            return Err(AccountError::invalid("amount", "with the earlier grants, this is more than can be counted"));
        }
        if account.grants.len() >= MAX_GRANTS_PER_CUSTOMER {
            let message = format!("{customer} already has {MAX_GRANTS_PER_CUSTOMER} grants, which is the most");
            return Err(AccountError::NotApplicable(message));
        }
        Ok((budget.measure.unit(), amount))
    }
}

/// What the grant would add, and in which unit, if it can be made. It changes nothing.
pub async fn check_grant(
    accounts: &Accounts,
    policy: &Policy,
    customer: &Customer,
    new: &NewGrant,
) -> Result<(Unit, i64), AccountError> {
    new.check(policy, customer, &read_account(&mut accounts.db.pool().acquire().await?, customer).await?)
}

/// A repeat with the same idempotency key for the same customer returns the first grant, however much later.
pub async fn add_grant(
    accounts: &Accounts,
    actor: &str,
    policy: &Policy,
    customer: &Customer,
    new: NewGrant,
    idempotency_key: Option<&str>,
) -> Result<GrantRecord, AccountError> {
    // A caller whose first call has only just been made counts as seen.
    accounts.first_seen.store().await?;
    let mut change = Change::begin(accounts, actor).await?;
    if let Some(key) = idempotency_key {
        check_id("idempotency key", key)?;
        if let Some(earlier) = find(&mut change.transaction, customer, "idempotency_key", key).await? {
            return if new.repeats(&earlier) { Ok(earlier) } else { Err(AccountError::reused_idempotency_key()) };
        }
    }
    let (unit, amount) = new.check(policy, customer, &read_account(&mut change.transaction, customer).await?)?;
    let was_unseen = read_record(&mut change.transaction, &customer.subject()).await?.is_none();
    let record: GrantRecord = db::query_as(
        "INSERT INTO grants (kind, name, change_number, id, budget, unit, amount, amount_as_written,
            expires_at, created_at, idempotency_key, was_unseen)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
        RETURNING *, CAST($13 AS TEXT) AS created_by, CAST(NULL AS TEXT) AS revoked_by",
    )
    .bind(customer.kind().as_str())
    .bind(customer.id())
    .bind(change.number)
    .bind(accounts.clock.new_id().to_string())
    .bind(new.budget)
    .bind(unit_name(unit))
    .bind(amount)
    .bind(new.amount.0)
    .bind(new.expires_at)
    .bind(change.time)
    .bind(idempotency_key)
    .bind(i64::from(was_unseen))
    .bind(actor)
    .fetch_one(&mut *change.transaction)
    .await?;
    change.commit_for(customer, Action::Grant, &record).await?;
    Ok(record)
}

/// No call that is admitted later draws on the grant. `name` is its id, or the idempotency key that it was made with,
/// which is what a refund's webhook knows. Revoking it again changes nothing.
pub async fn revoke_grant(
    accounts: &Accounts,
    actor: &str,
    customer: &Customer,
    name: &str,
) -> Result<GrantRecord, AccountError> {
    check_id("grant", name)?;
    let mut change = Change::begin(accounts, actor).await?;
    let found = match find(&mut change.transaction, customer, "id", name).await? {
        None => find(&mut change.transaction, customer, "idempotency_key", name).await?,
        found => found,
    };
    let missing = || AccountError::NotFound(format!("{customer} has no grant with the id or idempotency key `{name}`"));
    let mut grant = found.ok_or_else(missing)?;
    if grant.revoked_at.is_none() {
        (grant.revoked_at, grant.revoked_by) = (Some(change.time), Some(actor.to_owned()));
        db::query("UPDATE grants SET revoked_at = $1, revoking_change = $2 WHERE kind = $3 AND name = $4 AND id = $5")
            .bind(change.time)
            .bind(change.number)
            .bind(customer.kind().as_str())
            .bind(customer.id())
            .bind(grant.id.as_str())
            .execute(&mut *change.transaction)
            .await?;
        change.commit_for(customer, Action::RevokeGrant, &grant).await?;
    }
    Ok(grant)
}

async fn find(
    sql: &mut Connection,
    customer: &Customer,
    column: &'static str,
    value: &str,
) -> Result<Option<GrantRecord>, DbError> {
    let statement = format!("SELECT * FROM {GRANTS} WHERE kind = $1 AND name = $2 AND {column} = $3");
    let query = db::query_as(AssertSqlSafe(statement)).bind(customer.kind().as_str()).bind(customer.id());
    query.bind(value).fetch_optional(sql).await
}
