//! Changing a user's or an org's plan, seats, billing day and org, and blocking it.

use serde::Deserialize;

use super::fields::Whose;
use crate::accounts::{self, CustomerKind, CustomerPatch};
use crate::admin::ApiError;
use crate::admin::dashboard::action::{Action, Confirmation, Done};
use crate::admin::dashboard::frame::Frame;
use crate::config::Role;
use crate::insight::read_window;
use crate::rollups::last_labels;
use crate::types::{Key, Subject};

/// Each field comes with what it was when the form was shown. Only those that differ are changed, so an old form undoes
/// nobody's change to the others.
#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct ChangeAccount {
    #[serde(flatten)]
    whose: Whose,
    plan: Option<String>,
    plan_was: Option<String>,
    seats: Option<String>,
    seats_was: Option<String>,
    anchor: Option<String>,
    anchor_was: Option<String>,
    /// A user's org, or an org's parent.
    above: Option<String>,
    above_was: Option<String>,
}

impl ChangeAccount {
    fn patch(&self, frame: &Frame) -> Result<CustomerPatch, ApiError> {
        let changed = |new: &Option<String>, old: &Option<String>| {
            (new != old).then(|| new.as_deref().map(|it| it.trim().to_owned()))
        };
        let seats = |text: String| {
            text.parse().map_err(|_| ApiError::invalid(format!("seats: `{text}` is not a whole number")))
        };
        let anchor = |text: String| {
            read_window(Some(&text), None, &frame.range.zone)
                .map(|it| it.start)
                .map_err(|_| ApiError::invalid(format!("billing day: `{text}` is not a date")))
        };
        let (above, is_org) =
            (changed(&self.above, &self.above_was), self.whose.customer()?.kind() == CustomerKind::Org);
        if above.is_some() {
            frame.session.require(Role::Admin)?;
        }
        Ok(CustomerPatch {
            plan: changed(&self.plan, &self.plan_was),
            seats: changed(&self.seats, &self.seats_was).map(|it| it.map(seats).transpose()).transpose()?,
            billing_anchor: changed(&self.anchor, &self.anchor_was).map(|it| it.map(anchor).transpose()).transpose()?,
            org: above.clone().filter(|_| !is_org),
            parent: above.filter(|_| is_org),
            blocked: None,
        })
    }
}

impl Action for ChangeAccount {
    const PATH: &str = "/account";
    const ROLE: Option<Role> = Some(Role::Billing);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        fn change<T>(old: Option<T>, new: Option<Option<T>>, show: impl Fn(T) -> String) -> Option<String> {
            Some([old, new?].map(|value| value.map_or_else(|| "none".to_owned(), &show)).join(" → "))
        }
        let (patch, customer) = (self.patch(frame)?, self.whose.customer()?);
        let now = frame.details_of(&customer).await?.unwrap_or_default().record;
        patch.check(&frame.settings.policy, customer.kind())?;
        let overruled = match &patch.plan {
            Some(plan) if customer.kind() == CustomerKind::User => {
                overruling_keys(frame, &self.whose, plan.as_deref()).await?
            }
            _ => Vec::new(),
        };
        let above = patch.org.clone().or(patch.parent.clone()).flatten();
        let mut asked = Confirmation::asking(format!("Change {}?", self.whose.name()), "Make the change")
            .fact("Plan", change(now.plan, patch.plan, String::from))
            .fact("Seats", change(now.seats, patch.seats, |seats| seats.to_string()))
            .fact("Billed from", change(now.billing_anchor, patch.billing_anchor, |time| frame.time(&time)))
            .fact("Org", change(now.org, patch.org, String::from))
            .fact("Parent", change(now.parent, patch.parent, String::from));
        asked.warnings = overruled;
        if let Some(org) = above
            && frame.state.accounts.account(&Subject::Org(org.as_str().into())).await?.plan.is_none()
        {
            asked = asked.warning(format!("the org `{org}` has no plan stored. If that is a surprise, check its id"));
        }
        if asked.facts.is_empty() { Err(ApiError::invalid("no field was changed")) } else { Ok(Some(asked)) }
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        update(frame, &self.whose, self.patch(frame)?).await?;
        Ok(Done::saying("The account is changed, from its next call on."))
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct Block {
    #[serde(flatten)]
    whose: Whose,
    /// With any value, the block is lifted instead.
    lift: Option<String>,
}

impl Action for Block {
    const PATH: &str = "/block";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn confirmation(&self, _: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let warning = match self.whose.customer()?.kind() {
            _ if self.lift.is_some() => {
                return Ok(Some(Confirmation::asking(format!("Unblock {}?", self.whose.name()), "Unblock")));
            }
            CustomerKind::User => "their calls will be refused, and they won't be able to sign in here",
            CustomerKind::Org => "the calls of everyone in it, or in an org under it, will be refused",
        };
        Ok(Some(Confirmation::asking(format!("Block {}?", self.whose.name()), "Block").warning(warning).severe()))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        update(frame, &self.whose, CustomerPatch { blocked: Some(Some(self.lift.is_none())), ..<_>::default() })
            .await?;
        Ok(Done::saying(if self.lift.is_some() { "The block is lifted." } else { "It is blocked." }))
    }
}

/// A warning for each of a user's keys whose own plan would win over this stored one.
async fn overruling_keys(frame: &Frame, user: &Whose, plan: Option<&str>) -> Result<Vec<String>, ApiError> {
    let user = user.customer()?.subject();
    let used = last_labels(&frame.state.db, user.name(), frame.now).await?.key;
    let keys = accounts::keys_with_terms(&frame.state.accounts, &frame.settings.config, &user, used.as_ref()).await?;
    let warning = |(_, key): (_, Key)| {
        let own = key.plan.filter(|own| Some(own.as_str()) != plan)?;
        Some(format!("the key `{}` has the plan `{own}`, and calls with that key will stay on it", key.name))
    };
    Ok(keys.into_iter().filter_map(warning).collect())
}

async fn update(frame: &Frame, whose: &Whose, patch: CustomerPatch) -> Result<(), ApiError> {
    let (accounts, customer) = (&frame.state.accounts, whose.customer()?);
    Ok(accounts::update_customer(accounts, &frame.session.name(), &frame.settings.policy, &customer, patch)
        .await
        .map(drop)?)
}
