//! All that is shown of one user or org, by the admin API and by `users show`.

use std::sync::Arc;

use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::{
    self, AccountError, Accounts, Customer, CustomerDetails, CustomerKind, CustomerRecord, OverrideRecord,
};
use crate::config::Settings;
use crate::db::{Db, DbError};
use crate::insight::History;
use crate::meter::statement::{GrantBalance, balances};
use crate::meter::{Allowance, Allowances, MeterError};
use crate::policy::Schedule;
use crate::types::{Money, Name, Time};

#[derive(Debug, Serialize, ToSchema)]
pub struct Statement {
    #[serde(flatten)]
    pub record: CustomerRecord,
    /// In the order they are spent.
    pub grants: Vec<GrantBalance>,
    pub overrides: Vec<OverrideRecord>,
    /// What is left, in the shape of the gateway's `/v1/spendgate/allowance`.
    #[schema(value_type = Object)]
    pub allowance: Allowance,
    pub spend: Spend,
}

/// This calendar month's calls. An org's include those of the orgs under it.
#[derive(Debug, Serialize, ToSchema)]
pub struct Spend {
    #[schema(value_type = String, format = DateTime)]
    pub since: Time,
    pub calls: i64,
    pub refused: i64,
    #[schema(value_type = f64)]
    pub cost_usd: Money,
    #[schema(value_type = f64)]
    pub price_usd: Money,
}

impl Statement {
    pub async fn read<Error: From<AccountError> + From<MeterError> + From<DbError>>(
        (accounts, allowances, db): (&Accounts, &Allowances, &Db),
        settings: Arc<Settings>,
        customer: &Customer,
        now: Time,
    ) -> Result<Self, Error> {
        let CustomerDetails { record, grants, overrides } = accounts::customer_details(accounts, customer).await?;
        let (allowance, grants) = balances(allowances, &settings, customer, grants).await?;
        let month = Schedule::Monthly { day: 1 }.window(now, &settings.policy.timezone, None);
        let (mut history, id) = (History::new(db.clone(), settings).within(month), Some(Name::from(customer.id())));
        *if customer.kind() == CustomerKind::Org { &mut history.org } else { &mut history.user } = id;
        let total = history.total().await?;
        let (calls, refused) = (total.calls, total.refused);
        let spend = Spend { since: month.start, calls, refused, cost_usd: total.cost(), price_usd: total.price() };
        Ok(Self { record, grants, overrides, allowance, spend })
    }
}
