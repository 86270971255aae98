//! Cancelling a batch, and releasing amounts at risk.

use serde::Deserialize;

use crate::accounts::{self, AdjustmentStatus};
use crate::admin::ApiError;
use crate::admin::at_risk::release_and_wait;
use crate::admin::dashboard::action::{Action, Confirmation, Done};
use crate::admin::dashboard::figures::{Figure, amount_at_risk, counted};
use crate::admin::dashboard::frame::Frame;
use crate::config::Role;
use crate::insight::{Filter, History, aside};
use crate::ledger::RiskQuery;
use crate::rollups::Figures;
use crate::types::{Money, Name};

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct CancelBatch {
    batch: String,
}

impl Action for CancelBatch {
    const PATH: &str = "/batch/cancel";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let batch = accounts::find_batch(&frame.state.accounts, &self.batch).await?;
        if batch.ended_at.is_some() {
            return Err(ApiError::invalid(format!("that batch has ended already, as {}", batch.status)));
        }
        let asked = Confirmation::asking("Cancel this batch?", "Cancel the batch")
            .fact("Batch", batch.id.to_string())
            .fact("User", batch.user.to_string())
            .fact(
                "Done",
                format!("{} of {}", batch.succeeded + batch.errored, counted(u64::from(batch.lines), "line")),
            );
        Ok(Some(asked.warning("lines that are under way still finish, and are charged").severe()))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let batch = accounts::cancel_batch(&frame.state.accounts, &frame.session.name(), &self.batch).await?;
        Ok(Done::saying(format!("The batch is {}.", batch.status)))
    }
}

/// It covers the range of its address.
#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct Release {
    user: Option<Name>,
    provider: Option<Name>,
    reason: Option<String>,
}

impl Action for Release {
    const PATH: &str = "/at-risk/release";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let filter = Filter::read(&Vec::from_iter(self.provider.iter().map(|name| format!("provider={name}"))))
            .map_err(ApiError::invalid)?;
        let at_risk = frame.history.summing(Figures { at_risk_nanodollars: 1, at_risk_tokens: 1, ..Figures::NONE });
        let history = History { user: self.user.clone(), filter, ..at_risk };
        let sum = aside(async move { history.total().await }).await?;
        if sum == Figures::NONE {
            return Err(ApiError::invalid("those calls have nothing at risk"));
        }
        let asked = Confirmation::asking(format!("Release {} at risk?", amount_at_risk(&sum)), "Release")
            .fact("Calls of", frame.range.name())
            .fact("User", self.user.as_ref().map(Name::to_string))
            .fact("Provider", self.provider.as_ref().map(Name::to_string))
            .warning(
                "budgets will stop counting it, and this can't be undone. Check first that the provider didn't bill it",
            );
        Ok(Some(Confirmation { asks_why: true, ..asked.severe() }))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let calls = RiskQuery { window: frame.range.window, provider: self.provider, user: self.user };
        let release = release_and_wait(&frame.state, &frame.session.name(), &calls, self.reason.as_deref()).await?;
        Ok(Done::saying(
            match release.released_usd.zip(release.calls).filter(|_| release.status == AdjustmentStatus::Applied) {
                Some((Money::ZERO, calls)) => format!("The tokens of {} are released.", counted(calls, "call")),
                Some((usd, calls)) => format!("{} is released, from {}.", usd.shown(), counted(calls, "call")),
                None => "The release is under way. Reload this page to see how far it has come.".to_owned(),
            },
        ))
    }
}
