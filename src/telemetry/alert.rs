//! An alert, as a webhook receives it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::types::{Name, RowId, Scope, Time};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum AlertType {
    /// A budget reached its `warn_at`.
    Threshold,
    /// A budget is spent.
    Exhausted,
    /// A governor refused one subject more than its burst within a minute.
    Runaway,
    /// One request is being sent again and again.
    Loop,
    /// A provider keeps answering 429.
    ProviderLimits,
    /// A call cost more than was held for it.
    AboveHold,
    /// Spend can't be checked or recorded.
    StoreFailure,
    /// A changed policy or config was refused.
    ReloadFailure,
    /// A key, user or org is on a plan that the policy lacks.
    MissingPlan,
    /// Amounts at risk passed a tenth of a global budget.
    AtRisk,
    /// A provider refused one of our keys, which has left its pool.
    KeyRefused,
    /// A deployment failed five times in a row, which opened its breaker.
    ProviderDown,
    /// A batch ended, in whatever way.
    BatchEnded,
    /// A batch can't go on until a budget is topped up or resets.
    BatchStuck,
}

/// The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Critical,
    Warning,
    Info,
}

impl AlertType {
    /// One customer's spent budget is a sales lead, but a spent global one stops everybody.
    pub fn severity(self, scope: Scope) -> Severity {
        match (self, scope) {
            (Self::Runaway | Self::StoreFailure, _) | (Self::Exhausted, Scope::Global) => Severity::Critical,
            (Self::Threshold, Scope::Global) => Severity::Warning,
            (Self::Threshold | Self::Exhausted | Self::BatchEnded, _) => Severity::Info,
            _ => Severity::Warning,
        }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Alert {
    pub v: u32,
    pub id: RowId,
    #[serde(rename = "type")]
    pub kind: AlertType,
    pub severity: Severity,
    pub time: Time,
    pub scope: Scope,
    pub subject: Name,
    pub limit: Option<Name>,
    /// In Slack's markup.
    pub text: String,
}
