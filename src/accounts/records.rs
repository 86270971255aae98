//! Customers, grants, overrides and keys as they are stored, and the queries that read a whole account.

use std::collections::BTreeMap;

use serde::Serialize;
use sqlx::AssertSqlSafe;
use utoipa::ToSchema;

use super::columns::variant;
use super::customer_id::Customer;
use crate::db::{self, Connection, DbError, FromRow, SqlRow, from_json};
use crate::types::{Account, Decimal, Grant, Key, Name, Override, Subject, Time, Unit, Usual};

/// A user or an org.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct CustomerRecord {
    pub id: String,
    pub plan: Option<String>,
    /// Always null on an org.
    pub org: Option<String>,
    pub blocked: bool,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub billing_anchor: Option<Time>,
    pub seats: Option<u32>,
    /// Its first call or write, from which interval periods are counted.
    #[schema(value_type = String, format = DateTime)]
    pub first_seen: Time,
    /// The last write to it, its grants, its overrides or its usage.
    #[serde(skip)]
    pub(super) changed_at: Option<Time>,
    /// The org above an org. Always null on a user.
    pub parent: Option<String>,
}

impl FromRow for CustomerRecord {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        Ok(Self {
            id: row.get("name")?,
            plan: row.get("plan")?,
            org: row.get("org")?,
            blocked: row.get::<i64>("blocked")? != 0,
            billing_anchor: row.get("billing_anchor")?,
            seats: row.get::<Option<i64>>("seats")?.and_then(|seats| seats.try_into().ok()),
            first_seen: row.get("first_seen")?,
            parent: row.get("parent")?,
            changed_at: row.get("changed_at")?,
        })
    }
}

#[derive(Debug, Default)]
pub struct CustomerDetails {
    pub record: CustomerRecord,
    /// In the order they are spent.
    pub grants: Vec<GrantRecord>,
    pub overrides: Vec<OverrideRecord>,
}

impl From<CustomerDetails> for Account {
    fn from(CustomerDetails { record, grants, overrides }: CustomerDetails) -> Self {
        Self {
            plan: record.plan.map(Name::from),
            org: record.org.map(Name::from),
            parent: record.parent.map(Name::from),
            blocked: record.blocked,
            billing_anchor: record.billing_anchor,
            seats: record.seats,
            overrides: overrides.into_iter().map(Into::into).collect(),
            grants: grants.into_iter().map(Into::into).collect(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct GrantRecord {
    pub id: String,
    pub budget: String,
    /// What was granted, however much of it has been spent.
    #[schema(value_type = f64)]
    pub amount: Decimal,
    /// `usd`, `tokens`, `requests` or `credits`.
    #[schema(value_type = String)]
    pub unit: Unit,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    pub idempotency_key: Option<String>,
    /// As the audit log names them.
    pub created_by: Option<String>,
    /// When what was left of it was taken back.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub revoked_at: Option<Time>,
    pub revoked_by: Option<String>,
    /// Nothing was known of the user or org before this grant, so its id may be mistyped.
    #[serde(skip)]
    pub was_unseen: bool,
    #[serde(skip)]
    pub(super) amount_as_written: String,
}

/// The `grants` table, with the authors that `GrantRecord` reads from the audit log.
pub(super) const GRANTS: &str = "(SELECT grants.*,
    (SELECT actor FROM audit_log WHERE number = grants.change_number) AS created_by,
    (SELECT actor FROM audit_log WHERE number = grants.revoking_change) AS revoked_by FROM grants) AS grants";

impl FromRow for GrantRecord {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let unit: Unit = variant(&row.get::<String>("unit")?)?;
        Ok(Self {
            id: row.get("id")?,
            budget: row.get("budget")?,
            amount: unit.to_decimal(row.get("amount")?),
            unit,
            expires_at: row.get("expires_at")?,
            created_at: row.get("created_at")?,
            idempotency_key: row.get("idempotency_key")?,
            created_by: row.get("created_by")?,
            revoked_at: row.get("revoked_at")?,
            revoked_by: row.get("revoked_by")?,
            was_unseen: row.get::<i64>("was_unseen")? != 0,
            amount_as_written: row.get("amount_as_written")?,
        })
    }
}

impl From<GrantRecord> for Grant {
    fn from(record: GrantRecord) -> Self {
        let GrantRecord { id, budget, amount, unit, expires_at, revoked_at, .. } = record;
        Self { id: id.into(), budget: budget.into(), amount: unit.to_parts(amount), unit, expires_at, revoked_at }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, ToSchema)]
pub struct OverrideRecord {
    pub name: String,
    #[schema(value_type = Option<f64>)]
    pub limit: Option<Decimal>,
    pub rate: Option<String>,
    #[schema(value_type = Option<f64>)]
    pub burst: Option<Decimal>,
    /// Of `limit` and `burst`: `usd`, `tokens`, `requests` or `credits`.
    #[schema(value_type = String)]
    pub unit: Unit,
    pub from_plan: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    /// `rate`, parsed: an amount, and the milliseconds that it is allowed in.
    #[serde(skip)]
    pub(super) parsed_rate: Option<(i64, i64)>,
}

impl FromRow for OverrideRecord {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let unit: Unit = variant(&row.get::<String>("unit")?)?;
        let number = |column: &str| row.get::<Option<i64>>(column);
        Ok(Self {
            name: row.get("limit_name")?,
            limit: number("limit")?.map(|parts| unit.to_decimal(parts)),
            rate: row.get("rate_as_written")?,
            burst: number("burst")?.map(|parts| unit.to_decimal(parts)),
            unit,
            from_plan: row.get("from_plan")?,
            expires_at: row.get("expires_at")?,
            parsed_rate: number("rate_amount")?.zip(number("rate_period_ms")?),
        })
    }
}

impl From<OverrideRecord> for Override {
    fn from(record: OverrideRecord) -> Self {
        Self {
            name: record.name.into(),
            unit: record.unit,
            from_plan: record.from_plan.map(Name::from),
            limit: record.limit.map(|limit| record.unit.to_parts(limit)),
            rate: record.parsed_rate,
            burst: record.burst.map(|burst| record.unit.to_parts(burst)),
            expires_at: record.expires_at,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, ToSchema)]
pub struct KeyRecord {
    pub id: String,
    pub name: String,
    pub user: Option<String>,
    pub org: Option<String>,
    pub plan: Option<String>,
    pub tasks: Option<Vec<String>>,
    pub models: Option<Vec<String>>,
    pub tags: BTreeMap<String, String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub revoked_at: Option<Time>,
    #[serde(skip)]
    pub usual: Usual,
}

impl FromRow for KeyRecord {
    fn from_row(row: &SqlRow) -> Result<Self, DbError> {
        let list = |column: &str| row.get::<Option<String>>(column)?.as_deref().map(from_json).transpose();
        let name = |column: &str| row.get::<Option<String>>(column).map(|name| name.map(Name::from));
        Ok(Self {
            id: row.get("id")?,
            name: row.get("name")?,
            user: row.get("user")?,
            org: row.get("org")?,
            plan: row.get("plan")?,
            tasks: list("tasks")?,
            models: list("models")?,
            tags: from_json(&row.get::<String>("tags")?)?,
            expires_at: row.get("expires_at")?,
            created_at: row.get("created_at")?,
            revoked_at: row.get("revoked_at")?,
            usual: Usual { org: name("usual_org")?, plan: name("usual_plan")? },
        })
    }
}

impl From<KeyRecord> for Key {
    fn from(record: KeyRecord) -> Self {
        let names = |list: Vec<String>| list.into_iter().map(Name::from).collect();
        Self {
            name: record.name.into(),
            user: record.user.map(Name::from),
            org: record.org.map(Name::from),
            plan: record.plan.map(Name::from),
            tasks: record.tasks.map(names),
            models: record.models.map(names),
            tags: record.tags.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            expires_at: record.expires_at,
            usual: record.usual,
        }
    }
}

/// The account as this connection sees it, for a change to check against.
pub(super) async fn read_account(connection: &mut Connection, customer: &Customer) -> Result<Account, DbError> {
    Ok(read_details(connection, &customer.subject()).await?.map(Account::from).unwrap_or_default())
}

pub(super) async fn read_details(
    connection: &mut Connection,
    subject: &Subject,
) -> Result<Option<CustomerDetails>, DbError> {
    let Some(record) = read_record(connection, subject).await? else { return Ok(None) };
    let (grants, overrides) = match record.changed_at {
        Some(_) => (read_grants(connection, subject).await?, read_overrides(connection, subject).await?),
        None => Default::default(),
    };
    Ok(Some(CustomerDetails { record, grants, overrides }))
}

pub(super) async fn read_record(
    connection: &mut Connection,
    subject: &Subject,
) -> Result<Option<CustomerRecord>, DbError> {
    let (kind, name, _) = subject.columns();
    let query = db::query_as("SELECT * FROM subjects WHERE kind = $1 AND name = $2 AND run = ''");
    query.bind(kind).bind(name).fetch_optional(connection).await
}

/// In the order they are spent.
async fn read_grants(connection: &mut Connection, subject: &Subject) -> Result<Vec<GrantRecord>, DbError> {
    let (kind, name, _) = subject.columns();
    let sql =
        format!("SELECT * FROM {GRANTS} WHERE kind = $1 AND name = $2 ORDER BY expires_at NULLS LAST, change_number");
    db::query_as(AssertSqlSafe(sql)).bind(kind).bind(name).fetch_all(connection).await
}

async fn read_overrides(connection: &mut Connection, subject: &Subject) -> Result<Vec<OverrideRecord>, DbError> {
    let (kind, name, _) = subject.columns();
    let query = db::query_as("SELECT * FROM overrides WHERE kind = $1 AND name = $2 ORDER BY limit_name");
    query.bind(kind).bind(name).fetch_all(connection).await
}
