//! The audit log, and the transaction that makes a change together with its entry.

use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::ToSchema;

use super::customer_id::Customer;
use super::error::AccountError;
use super::page::{Page, PageRequest};
use super::records::read_account;
use super::store::Accounts;
use crate::db::{self, DbError, Transaction, from_json, to_json};
use crate::types::Time;

#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    CreateKey,
    RevokeKey,
    ReplaceAdminToken,
    Update,
    Grant,
    RevokeGrant,
    SetOverride,
    RemoveOverride,
    Adjust,
    Release,
    Erase,
    CancelBatch,
    PublishPolicy,
    RollBackPolicy,
}

impl Action {
    const fn as_str(self) -> &'static str {
        match self {
            Self::CreateKey => "create_key",
            Self::RevokeKey => "revoke_key",
            Self::ReplaceAdminToken => "replace_admin_token",
            Self::Update => "update",
            Self::Grant => "grant",
            Self::RevokeGrant => "revoke_grant",
            Self::SetOverride => "set_override",
            Self::RemoveOverride => "remove_override",
            Self::Adjust => "adjust",
            Self::Release => "release",
            Self::Erase => "erase",
            Self::CancelBatch => "cancel_batch",
            Self::PublishPolicy => "publish_policy",
            Self::RollBackPolicy => "roll_back_policy",
        }
    }
}

#[derive(Debug, Default, Serialize, ToSchema)]
pub struct AuditEntry {
    /// Counts up from 1, in the order that changes took effect.
    pub number: i64,
    #[schema(value_type = String, format = DateTime)]
    pub time: Time,
    /// The admin token's name, `cli:LOGIN` for a command, or `serve` for the first start.
    pub actor: String,
    pub action: String,
    /// `user`, `org`, `key`, `admin_token`, `release`, `batch`, `policy` or `erasure`.
    pub kind: String,
    /// The id of the thing that changed.
    pub id: String,
    /// The record that was made or removed, or `before` and `after`.
    #[schema(value_type = Object)]
    pub details: Box<RawValue>,
}

/// A transaction that changes accounts and writes their audit entries. Dropping it rolls everything back.
pub(super) struct Change<'a> {
    pub transaction: Transaction,
    pub number: i64,
    pub time: Time,
    accounts: &'a Accounts,
    actor: &'a str,
    targets: Vec<(&'static str, String)>,
}

/// Newest first.
pub async fn audit_log(
    accounts: &Accounts,
    about: Option<&Customer>,
    page: &PageRequest,
) -> Result<Page<AuditEntry>, AccountError> {
    let before = page.after.as_deref().map_or(Ok(i64::MAX), str::parse);
    let before = before.map_err(|_| AccountError::invalid("after", "must be the number of an entry"))?;
    let query = match about {
        Some(customer) => db::query_as(
            "SELECT number, time, actor, action, kind, name, details FROM audit_log
            WHERE kind = $1 AND name = $2 AND number < $3 ORDER BY number DESC LIMIT $4",
        )
        .bind(customer.kind().as_str())
        .bind(customer.id()),
        None => db::query_as(
            "SELECT number, time, actor, action, kind, name, details FROM audit_log
            WHERE number < $1 ORDER BY number DESC LIMIT $2",
        ),
    };
    let rows: Vec<(i64, Time, String, String, String, String, String)> =
        query.bind(before).bind(page.rows_to_read()?).fetch_all(accounts.db.pool()).await?;
    let entries = rows.into_iter().map(|(number, time, actor, action, kind, id, details)| {
        Ok(AuditEntry { number, time, actor, action, kind, id, details: from_json(&details)? })
    });
    Ok(page.page(entries.collect::<Result<_, DbError>>()?, |entry| entry.number.to_string()))
}

impl<'a> Change<'a> {
    /// Changes run one at a time, in every process, so what one reads stays true until it commits.
    pub async fn begin(accounts: &'a Accounts, actor: &'a str) -> Result<Change<'a>, DbError> {
        let mut transaction = accounts.db.write().await?;
        let last: i64 = db::query_scalar("UPDATE last_change SET number = number RETURNING number")
            .fetch_one(&mut *transaction)
            .await?;
        Ok(Change { transaction, number: last + 1, time: accounts.clock.now(), accounts, actor, targets: Vec::new() })
    }

    pub async fn create_if_new(&mut self, customer: &Customer) -> Result<(), DbError> {
        self.accounts.first_seen.store_one(&mut self.transaction, customer.subject(), self.time).await
    }

    pub async fn record(
        &mut self,
        action: Action,
        kind: &'static str,
        id: &str,
        details: &impl Serialize,
    ) -> Result<(), DbError> {
        db::query(
            "INSERT INTO audit_log (number, time, actor, action, kind, name, details)
            VALUES ($1, $2, $3, $4, $5, $6, $7)",
        )
        .bind(self.number)
        .bind(self.time)
        .bind(self.actor)
        .bind(action.as_str())
        .bind(kind)
        .bind(id)
        .bind(to_json(details)?)
        .execute(&mut *self.transaction)
        .await?;
        db::query("UPDATE last_change SET number = $1").bind(self.number).execute(&mut *self.transaction).await?;
        self.number += 1;
        self.targets.push((kind, id.to_owned()));
        Ok(())
    }

    /// The change takes effect in this process by the time this returns, and in others at their next `refresh`.
    pub async fn commit(self) -> Result<(), DbError> {
        self.transaction.commit().await?;
        for (kind, id) in &self.targets {
            self.accounts.forget(kind, id).await?;
        }
        Ok(())
    }

    /// Commits a change to one user or org: creates them if need be, stores their new terms, and writes the entry.
    pub async fn commit_for(
        mut self,
        customer: &Customer,
        action: Action,
        details: &impl Serialize,
    ) -> Result<(), DbError> {
        self.create_if_new(customer).await?;
        db::query("UPDATE subjects SET changed_at = $1 WHERE kind = $2 AND name = $3")
            .bind(self.time)
            .bind(customer.kind().as_str())
            .bind(customer.id())
            .execute(&mut *self.transaction)
            .await?;
        let terms = to_json(&read_account(&mut self.transaction, customer).await?)?;
        let keep = db::query("INSERT INTO account_terms (change_number, terms) VALUES ($1, $2)");
        keep.bind(self.number).bind(terms).execute(&mut *self.transaction).await?;
        self.record(action, customer.kind().as_str(), customer.id(), details).await?;
        self.commit().await
    }
}
