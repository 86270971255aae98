//! One user's or org's page: its budgets, its spend, its terms, and the forms that change those.

use std::collections::BTreeMap;

use askama::Template;
use axum::Extension;

use super::call_table::{link_to_call, reason, verdict};
use super::customer_spend::CustomerSpend;
use super::customer_terms::{self, grant_table, override_table};
use super::keys::key_table;
use crate::accounts::{self, Customer, CustomerDetails, CustomerKind, CustomerRecord};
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
use crate::types::{Account, Name, Scope, Subject};

#[derive(Template)]
#[template(path = "customer.html")]
struct CustomerPage<'a> {
    frame: &'a Frame,
    customer: &'a Customer,
    record: CustomerRecord,
    is_unseen: bool,
    /// The orgs above it whose block stops its calls.
    blocked_above: Vec<Name>,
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
    let details = frame.details_of(&customer).await?;
    let spend = CustomerSpend::read(&frame, &customer).await?;
    let is_unseen = details.is_none() && spend.totals.sum.calls == 0;
    let CustomerDetails { record, grants, overrides } = details.unwrap_or_default();
    let (allowance, grants) = balances(&state.meter.allowances, &frame.settings, &customer, grants).await?;
    let mut backstops = frame.backstops().await;
    backstops.retain(|(name, _)| !allowance.budgets.contains_key(name));
    let mut blocked_above = Vec::new();
    let mut above =
        if kind == CustomerKind::Org { record.parent.as_deref().map(Name::from) } else { allowance.org.clone() };
    for _ in 0..Account::MAX_ORG_LEVELS {
        let Some(org) = above else { break };
        let account = state.accounts.account(&Subject::Org(org.clone())).await?;
        blocked_above.extend(account.blocked.then_some(org));
        above = account.parent.clone();
    }
    frame.show(&CustomerPage {
        frame: &frame,
        blocked_above,
        customer: &customer,
        keys: key_table(&frame, Some(&customer)).await?,
        grants: grant_table(&frame, &customer, &allowance, grants)?,
        overrides: override_table(&frame, &customer, &allowance, overrides)?,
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
        customer_terms::action(self.frame, self.customer, path)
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

    /// The one that binds comes first: that which refused the latest call, or else the fullest.
    fn budgets(&self) -> Vec<(&Name, &BudgetLeft)> {
        let mut budgets = Vec::from_iter(self.allowance.budgets.iter());
        budgets.sort_by_key(|&(name, budget)| {
            let has_refused = self.refusal().is_some_and(|row| row.limit.as_ref() == Some(name));
            let (binds, share) = (budget.mode != Mode::Observe.as_str(), Percentage::of(budget.used, budget.size));
            std::cmp::Reverse((has_refused, binds, share, budget.is_dollars, budget.size))
        });
        budgets
    }

    /// The org on whose page a budget is topped up, if that isn't this page.
    fn pooled_by<'a>(&'a self, budget: &'a BudgetLeft) -> Option<&'a Name> {
        budget.parent.as_ref().or(self.allowance.org.as_ref().filter(|_| budget.scope == Scope::Org && !self.is_org()))
    }

    fn liftable_budgets(&self) -> Vec<(&Name, &BudgetLeft)> {
        self.budgets().into_iter().filter(|(_, it)| it.takes_grants && self.pooled_by(it).is_none()).collect()
    }

    /// The plans to choose from, with the stored one even if the policy has lost it.
    fn plans(&self) -> std::collections::BTreeSet<&str> {
        let plans = self.frame.settings.policy.and_trial().flat_map(|policy| policy.plans.keys()).map(Name::as_str);
        plans.chain(self.record.plan.as_deref()).collect()
    }
}
