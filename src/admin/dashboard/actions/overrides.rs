//! Giving one customer a limit of its own, and going back to the plan's.

use serde::Deserialize;

use super::fields::{Whose, describe_expiry, expiry};
use super::grants::LIKELY_TOO_MANY;
use crate::accounts::{self, NewOverride, OverrideRecord};
use crate::admin::ApiError;
use crate::admin::dashboard::action::{Action, Confirmation, Done};
use crate::admin::dashboard::frame::Frame;
use crate::config::Role;
use crate::meter::Allowance;

pub(in crate::admin::dashboard) fn describe_override(frame: &Frame, record: &OverrideRecord) -> String {
    let amount = |amount| frame.exact_amount_of(amount, &record.name, record.unit);
    let parts = [
        record.limit.as_ref().map(amount),
        record.rate.clone(),
        record.burst.as_ref().map(|burst| format!("a burst of {}", amount(burst))),
        record.from_plan.as_ref().map(|plan| format!("as on the plan {plan}")),
    ];
    Vec::from_iter(parts.into_iter().flatten()).join(", ")
}

/// Whether the customer's plan lacks the limit that an override would change.
pub(in crate::admin::dashboard) fn is_idle(frame: &Frame, allowance: &Allowance, record: &OverrideRecord) -> bool {
    let (name, limits) = (record.name.as_str(), &frame.settings.policy.plan_or_default(&allowance.plan).limits);
    let is_known = allowance.budgets.contains_key(name)
        || allowance.governors.contains_key(name)
        || limits.measure_of(name).is_some();
    record.from_plan.is_none() && !is_known && limits.concurrency.iter().all(|cap| cap.name != name)
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct SetOverride {
    #[serde(flatten)]
    whose: Whose,
    limit: String,
    /// An amount, or for a governor a rate.
    size: Option<String>,
    burst: Option<String>,
    from_plan: Option<String>,
    expires: Option<String>,
}

impl SetOverride {
    fn asked(&self, frame: &Frame) -> Result<NewOverride, ApiError> {
        let limits = accounts::overridable_limits(&frame.settings.policy, self.whose.customer()?.kind());
        let (size, is_governor) = (self.size.as_deref().map(str::trim), limits.get(self.limit.as_str()) == Some(&true));
        Ok(NewOverride {
            limit: size.filter(|_| !is_governor).map(Into::into),
            rate: size.filter(|_| is_governor).map(Into::into),
            burst: self.burst.as_deref().map(Into::into),
            from_plan: self.from_plan.clone(),
            expires_at: expiry(frame, self.expires.as_ref())?,
        })
    }
}

impl Action for SetOverride {
    const PATH: &str = "/override";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let (Frame { state, settings, .. }, customer) = (frame, self.whose.customer()?);
        let record =
            accounts::check_override(&state.accounts, &settings.policy, &customer, &self.limit, self.asked(frame)?)
                .await?;
        let allowance = state.meter.allowances.of_customer(settings, &customer.subject()).await?;
        let now = allowance.budgets.get(self.limit.as_str()).map(|budget| budget.limit);
        let mut overrides = frame.details_of(&customer).await?.unwrap_or_default().overrides.into_iter();
        let replaced = overrides
            .find(|it| it.name == record.name)
            .map(|it| format!("{}. Expires: {}", describe_override(frame, &it), describe_expiry(frame, it.expires_at)));
        let mut asked = Confirmation::asking(format!("Override {}?", self.limit), "Set the override")
            .fact("For", self.whose.name())
            .fact("Now", now.map(|limit| frame.exact_amount_of(&limit, &self.limit, record.unit)))
            .fact("Replaces the whole of", replaced)
            .fact("Set to", describe_override(frame, &record))
            .fact("Expires", describe_expiry(frame, record.expires_at));
        if is_idle(frame, &allowance, &record) {
            asked = asked.warning(format!(
                "the plan `{}` has no such limit, so this will do nothing while it is on that",
                allowance.plan
            ));
        }
        let [now, new] = [now, record.limit].map(|limit| limit.map_or(0, |limit| record.unit.to_parts(limit)));
        asked.risks.extend(
            (now > 0 && new / LIKELY_TOO_MANY > now)
                .then(|| format!("this is over {LIKELY_TOO_MANY} times the limit that it has now")),
        );
        Ok(Some(asked))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let (customer, new, actor) = (self.whose.customer()?, self.asked(frame)?, frame.session.name());
        let record =
            accounts::set_override(&frame.state.accounts, &actor, &frame.settings.policy, &customer, &self.limit, new)
                .await?;
        Ok(Done::saying(format!("The override of {} is set: {}.", self.limit, describe_override(frame, &record))))
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct RemoveOverride {
    #[serde(flatten)]
    whose: Whose,
    limit: String,
}

impl Action for RemoveOverride {
    const PATH: &str = "/override/remove";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn confirmation(&self, _: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let question = format!("Go back to the plan's {}?", self.limit);
        Ok(Some(Confirmation::asking(question, "Remove the override").fact("For", self.whose.name()).severe()))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        accounts::remove_override(&frame.state.accounts, &frame.session.name(), &self.whose.customer()?, &self.limit)
            .await?;
        Ok(Done::saying(format!("The override of {} is removed.", self.limit)))
    }
}
