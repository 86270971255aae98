//! Showing, listing and updating users and orgs, which are stored alike.

use serde::{Deserialize, Serialize};
use sqlx::AssertSqlSafe;
use utoipa::ToSchema;

use super::audit::{Action, Change};
use super::customer_id::{Customer, CustomerKind};
use super::departments::check_parent;
use super::error::AccountError;
use super::input::{check_plan, present};
use super::page::{Page, PageRequest};
use super::records::{CustomerDetails, CustomerRecord, read_details, read_record};
use super::store::Accounts;
use crate::db::{self, DbError};
use crate::policy::Policy;
use crate::types::Time;

/// A field that is absent keeps its value, and `null` clears it.
#[derive(Clone, Debug, Default, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CustomerPatch {
    #[serde(deserialize_with = "present")]
    pub plan: Option<Option<String>>,
    /// Users only.
    #[serde(deserialize_with = "present")]
    pub org: Option<Option<String>>,
    /// Orgs only. Its calls also pass the `per: org` limits of this org, and of those above it.
    #[serde(deserialize_with = "present")]
    pub parent: Option<Option<String>>,
    /// A blocked user's calls are refused, as are those of everyone in a blocked org or under one.
    #[serde(deserialize_with = "present")]
    pub blocked: Option<Option<bool>>,
    /// Budgets with `resets: billing` reset monthly from this instant.
    #[serde(deserialize_with = "present")]
    #[schema(value_type = Option<String>, format = DateTime)]
    pub billing_anchor: Option<Option<Time>>,
    /// Multiplies the limit of budgets with `per_seat`.
    #[serde(deserialize_with = "present")]
    #[schema(minimum = 1)]
    pub seats: Option<Option<u32>>,
}

impl CustomerPatch {
    pub fn check(&self, policy: &Policy, kind: CustomerKind) -> Result<(), AccountError> {
        if let Some(Some(plan)) = &self.plan {
            check_plan(policy, plan)?;
        }
        if kind == CustomerKind::Org && matches!(self.org, Some(Some(_))) {
            return Err(AccountError::invalid("org", "only a user can belong to an org; an org has a `parent`"));
        }
        if kind == CustomerKind::User && matches!(self.parent, Some(Some(_))) {
            return Err(AccountError::invalid("parent", "only an org can have a parent; a user has an `org`"));
        }
        if self.seats == Some(Some(0)) {
            return Err(AccountError::invalid("seats", "must be at least 1; to stop all calls, set `blocked`"));
        }
        Ok(())
    }

    fn applied_to(self, before: CustomerRecord) -> CustomerRecord {
        CustomerRecord {
            plan: self.plan.unwrap_or(before.plan),
            org: self.org.unwrap_or(before.org),
            parent: self.parent.unwrap_or(before.parent),
            blocked: self.blocked.map_or(before.blocked, Option::unwrap_or_default),
            billing_anchor: self.billing_anchor.unwrap_or(before.billing_anchor),
            seats: self.seats.unwrap_or(before.seats),
            ..before
        }
    }
}

#[derive(Serialize)]
struct Update<'a> {
    before: &'a CustomerRecord,
    after: &'a CustomerRecord,
}

pub async fn customer_details(accounts: &Accounts, customer: &Customer) -> Result<CustomerDetails, AccountError> {
    accounts.first_seen.store().await?;
    let details = read_details(&mut accounts.db.pool().acquire().await?, &customer.subject()).await?;
    details.ok_or_else(|| AccountError::NotFound(format!("{customer} has made no call and was never written to")))
}

/// In order of id. `org` keeps the users whose stored org it is, or the orgs whose parent it is.
pub async fn list_customers(
    accounts: &Accounts,
    kind: CustomerKind,
    org: Option<&str>,
    page: &PageRequest,
) -> Result<Page<CustomerRecord>, AccountError> {
    accounts.first_seen.store().await?;
    let query = match org {
        Some(org) => {
            let column = if kind == CustomerKind::Org { "parent" } else { "org" };
            let statement = format!(
                "SELECT * FROM subjects WHERE {column} = $1 AND kind = $2 AND name > $3 ORDER BY name LIMIT $4"
            );
            db::query_as(AssertSqlSafe(statement)).bind(org)
        }
        None => db::query_as("SELECT * FROM subjects WHERE kind = $1 AND name > $2 ORDER BY name LIMIT $3"),
    };
    let query = query.bind(kind.as_str()).bind(page.after()).bind(page.rows_to_read()?);
    Ok(page.page(query.fetch_all(accounts.db.pool()).await?, |record: &CustomerRecord| record.id.clone()))
}

pub async fn update_customer(
    accounts: &Accounts,
    actor: &str,
    policy: &Policy,
    customer: &Customer,
    patch: CustomerPatch,
) -> Result<CustomerRecord, AccountError> {
    patch.check(policy, customer.kind())?;
    let mut change = Change::begin(accounts, actor).await?;
    change.create_if_new(customer).await?;
    for org in [&patch.org, &patch.parent].into_iter().flatten().flatten() {
        change.create_if_new(&Customer::new(CustomerKind::Org, org)?).await?;
    }
    if let Some(Some(parent)) = &patch.parent {
        check_parent(&mut change.transaction, customer.id(), parent).await?;
    }
    let before = read_record(&mut change.transaction, &customer.subject()).await?.ok_or(DbError::RowNotFound)?;
    let after = patch.applied_to(before.clone());
    db::query(
        "UPDATE subjects SET plan = $1, org = $2, blocked = $3, billing_anchor = $4, seats = $5, parent = $6
        WHERE kind = $7 AND name = $8",
    )
    .bind(after.plan.as_deref())
    .bind(after.org.as_deref())
    .bind(i64::from(after.blocked))
    .bind(after.billing_anchor)
    .bind(after.seats.map(i64::from))
    .bind(after.parent.as_deref())
    .bind(customer.kind().as_str())
    .bind(customer.id())
    .execute(&mut *change.transaction)
    .await?;
    change.commit_for(customer, Action::Update, &Update { before: &before, after: &after }).await?;
    Ok(after)
}
