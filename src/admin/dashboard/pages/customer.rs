//! One user's or org's page: its budgets, its spend, its terms, and the forms that change those.

use std::collections::BTreeMap;

use askama::Template;
use axum::Extension;

use super::call_table::{link_to_call, reason, verdict};
use super::customer_spend::CustomerSpend;
use super::customer_terms::{grant_table, override_table};
use super::keys::key_table;
use crate::accounts::{self, AccountError, Customer, CustomerDetails, CustomerKind, CustomerRecord};
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::{Block, ChangeAccount, SetOverride, TopUp};
use crate::admin::dashboard::figures::{Figure, Percentage};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::config::Role;
use crate::events::{Outcome, Row};
use crate::meter::statement::balances;
use crate::meter::{Allowance, BudgetLeft};
use crate::policy::Mode;
use crate::types::{Name, Scope};

#[derive(Template)]
#[template(path = "customer.html")]
struct CustomerPage<'a> {
    frame: &'a Frame,
    customer: &'a Customer,
    record: CustomerRecord,
    is_unseen: bool,
    allowance: Allowance,
    backstops: Vec<(Name, BudgetLeft)>,
    spend: CustomerSpend,
    grants: Table,
    overrides: Table,
    keys: Table,
    /// The limits that it may have an override of, each with whether it is a governor.
    limits: BTreeMap<&'a str, bool>,
}

pub(super) async fn show(frame: Frame, Extension(kind): Extension<CustomerKind>) -> PageResult {
    let (state, customer) = (&frame.state, Customer::new(kind, &frame.parameter::<String>("id")?)?);
    let details = match accounts::customer_details(&state.accounts, &customer).await {
        Err(AccountError::NotFound(_)) => None,
        found => Some(found?),
    };
    let spend = CustomerSpend::read(&frame, &customer).await?;
    let is_unseen = details.is_none() && spend.totals.sum.calls == 0;
    let CustomerDetails { record, grants, overrides } = details.unwrap_or_default();
    let (allowance, grants) = balances(&state.meter.allowances, &frame.settings, &customer, grants).await?;
    let mut backstops = state.meter.allowances.backstops(&frame.settings.policy).await?;
    backstops.retain(|(name, _)| !allowance.budgets.contains_key(name));
    frame.show(&CustomerPage {
        frame: &frame,
        customer: &customer,
        keys: key_table(&frame, Some(&customer)).await?,
        grants: grant_table(&frame, &customer, grants)?,
        overrides: override_table(&frame, &customer, overrides)?,
        limits: accounts::overridable_limits(&frame.settings.policy, kind),
        record,
        is_unseen,
        allowance,
        backstops,
        spend,
    })
}

impl CustomerPage<'_> {
    fn kind(&self) -> &'static str {
        self.customer.kind().as_str()
    }

    fn is_org(&self) -> bool {
        self.customer.kind() == CustomerKind::Org
    }

    fn action(&self, path: &str) -> Link {
        self.frame.action(path).and("kind", self.kind()).and("id", self.customer.id())
    }

    /// The org that a user is stored in, or that an org is under.
    fn above(&self) -> &str {
        self.record.org.as_deref().or(self.record.parent.as_deref()).unwrap_or_default()
    }

    /// As their fields show them.
    fn seats_and_anchor(&self) -> [String; 2] {
        let day = self.record.billing_anchor.map(|time| time.in_zone(&self.frame.range.zone).date().to_string());
        [self.record.seats.map(|seats| seats.to_string()), day].map(Option::unwrap_or_default)
    }

    /// Its latest call, if that was refused.
    fn refusal(&self) -> Option<&Row> {
        self.spend.recent.first().filter(|row| row.outcome == Outcome::Refused)
    }

    /// The budgets that can be topped up here, the one that binds first: that which refused the latest call, or else the
    /// fullest. An org's pooled budget is topped up on the org's page, and not on a member's.
    fn liftable_budgets(&self) -> Vec<(&Name, &BudgetLeft)> {
        let is_own = |scope| scope == Scope::User || self.is_org() || self.allowance.org.is_none();
        let mut budgets = Vec::from_iter(self.allowance.budgets.iter());
        budgets.retain(|(_, budget)| budget.takes_grants && budget.parent.is_none() && is_own(budget.scope));
        budgets.sort_by_key(|&(name, budget)| {
            let has_refused = self.refusal().is_some_and(|row| row.limit.as_ref() == Some(name));
            let (binds, share) = (budget.mode != Mode::Observe.as_str(), Percentage::of(budget.used, budget.size));
            std::cmp::Reverse((has_refused, binds, share, budget.is_dollars, budget.size))
        });
        budgets
    }

    /// The plans to choose from, with the stored one even if the policy has lost it.
    fn plans(&self) -> std::collections::BTreeSet<&str> {
        let plans = self.frame.settings.policy.and_trial().flat_map(|policy| policy.plans.keys()).map(Name::as_str);
        plans.chain(self.record.plan.as_deref()).collect()
    }
}
