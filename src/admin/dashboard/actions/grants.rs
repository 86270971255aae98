//! Topping a budget up, and taking a grant back.

use std::time::Duration;

use serde::Deserialize;

use super::fields::{Whose, describe_expiry, expiry};
use crate::accounts::{self, AccountError, GrantRecord, NewGrant};
use crate::admin::ApiError;
use crate::admin::dashboard::action::{Action, Confirmation, Done};
use crate::admin::dashboard::figures::{Percentage, nearly_spent};
use crate::admin::dashboard::frame::Frame;
use crate::config::Role;
use crate::meter::statement::{balance_of, obstacles};
use crate::types::Unit;

/// Within this time, the same top-up from a fresh form is more likely a slip than meant.
const LIKELY_REPEAT: Duration = Duration::from_hours(1);
/// As is one of more than this many times the budget's limit.
pub(super) const LIKELY_TOO_MANY: i64 = 20;

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct TopUp {
    #[serde(flatten)]
    whose: Whose,
    budget: String,
    #[serde(default)]
    amount: String,
    expires: Option<String>,
}

impl TopUp {
    fn grant(&self, frame: &Frame) -> Result<NewGrant, ApiError> {
        let expires_at = expiry(frame, self.expires.as_ref())?;
        Ok(NewGrant { budget: self.budget.clone(), amount: self.amount.trim().into(), expires_at })
    }
}

impl Action for TopUp {
    const PATH: &str = "/top-up";
    const ROLE: Option<Role> = Some(Role::Billing);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let (Frame { state, settings, .. }, customer, new) = (frame, self.whose.customer()?, self.grant(frame)?);
        let (unit, parts) = accounts::check_grant(&state.accounts, &settings.policy, &customer, &new).await?;
        let (name, amount) = (&self.budget, frame.exact_amount_of(&unit.to_decimal(parts), &self.budget, unit));
        let allowance = state.meter.allowances.of_customer(settings, &customer.subject()).await?;
        let budget = allowance.budgets.get(name.as_str());
        let used = budget.map(|it| {
            format!(
                "{} of {}, or {}",
                frame.amount(&it.used, &it.counts),
                frame.amount(&it.size, &it.counts),
                Percentage::of(it.used, it.size)
            )
        });
        let mut asked = Confirmation::asking(format!("Add {amount} to {name}?"), format!("Add {amount}"))
            .fact("For", self.whose.name())
            .fact("Budget", name.clone())
            .fact("Amount", amount)
            .fact("Used so far", used)
            .fact("Expires", describe_expiry(frame, new.expires_at));
        asked.warnings = obstacles(&state.meter.allowances, settings, &customer, name).await?;
        asked.warnings.extend(nearly_spent(&frame.backstops().await));

        let limit = budget.map(|it| it.limit).filter(|&limit| unit.to_parts(limit) > 0);
        let is_large = limit.map_or(unit == Unit::Usd && parts >= 1000 * unit.one(), |limit| {
            parts / LIKELY_TOO_MANY > unit.to_parts(limit)
        });
        asked.risks.extend(is_large.then(|| match limit {
            Some(limit) => format!(
                "this is over {LIKELY_TOO_MANY} times the budget's limit of {}",
                frame.amount_of(&limit, name, unit)
            ),
            None => "this is a large amount".to_owned(),
        }));
        let Some(details) = frame.details_of(&customer).await? else {
            return Ok(Some(asked.warning(format!("{customer} has never been seen, so check that the id is right"))));
        };
        let is_same =
            |it: &&GrantRecord| it.budget == *name && it.unit.to_parts(it.amount) == parts && it.revoked_at.is_none();
        let same = details.grants.iter().filter(is_same).find(|it| frame.now.since(it.created_at) < LIKELY_REPEAT);
        asked.risks.extend(same.map(|it| {
            format!("the same top-up was added at {}, so this would be a second one", frame.time(&it.created_at))
        }));
        Ok(Some(asked))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let (customer, new) = (self.whose.customer()?, self.grant(frame)?);
        let grant = accounts::add_grant(
            &frame.state.accounts,
            &frame.session.name(),
            &frame.settings.policy,
            &customer,
            new,
            None,
        )
        .await?;
        let amount = frame.exact_amount_of(&grant.amount, &grant.budget, grant.unit);
        Ok(Done::saying(format!("{amount} is added to {}, and applies from the next call.", grant.budget)))
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct TakeBack {
    #[serde(flatten)]
    whose: Whose,
    grant: String,
}

impl Action for TakeBack {
    const PATH: &str = "/take-back";
    const ROLE: Option<Role> = Some(Role::Billing);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let customer = self.whose.customer()?;
        let grants = frame.details_of(&customer).await?.unwrap_or_default().grants;
        let grant = grants.into_iter().find(|it| it.id == self.grant && it.revoked_at.is_none());
        let grant = grant.ok_or_else(|| {
            AccountError::NotFound("there is no such grant, or it has been taken back already".into())
        })?;
        let found = balance_of(&frame.state.meter.allowances, &frame.settings, &customer, grant).await?;
        let shown = |amount| frame.exact_amount_of(amount, &found.grant.budget, found.grant.unit);
        let asked = Confirmation::asking(
            format!("Take back the {} that is left of this grant?", shown(&found.balance)),
            "Take it back",
        )
        .fact("From", self.whose.name())
        .fact(
            "Granted",
            format!(
                "{} to {}, at {}",
                shown(&found.grant.amount),
                found.grant.budget,
                frame.time(&found.grant.created_at)
            ),
        )
        .fact("Spent, which stays spent", shown(&found.spent));
        Ok(Some(asked.severe()))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let customer = self.whose.customer()?;
        let grant =
            accounts::revoke_grant(&frame.state.accounts, &frame.session.name(), &customer, &self.grant).await?;
        let found = balance_of(&frame.state.meter.allowances, &frame.settings, &customer, grant).await?;
        let amount =
            frame.exact_amount_of(&found.taken_back.unwrap_or_default(), &found.grant.budget, found.grant.unit);
        Ok(Done::saying(format!("{amount} is taken back from {}.", found.grant.budget)))
    }
}
