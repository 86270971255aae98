//! The public row: the flat form of an event that the ledger stores, and that the cost log has as a line.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::RequestRecord;
use crate::policy::Percent;
use crate::types::{AtRisk, Decimal, Money, Name, RowId, Scope, Subject, Time, Unit, Units, Usage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum Outcome {
    #[default]
    Served,
    Refused,
    ProviderError,
    Cancelled,
    Interrupted,
    Adjustment,
}

impl Outcome {
    pub const fn as_str(self) -> &'static str {
        match self {
            Outcome::Served => "served",
            Outcome::Refused => "refused",
            Outcome::ProviderError => "provider_error",
            Outcome::Cancelled => "cancelled",
            Outcome::Interrupted => "interrupted",
            Outcome::Adjustment => "adjustment",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum UsageSource {
    #[default]
    Provider,
    /// Our tokenizer counted it.
    Counted,
    /// The gateway died, so it is the estimate that was recorded with the hold.
    Hold,
    /// Nothing was charged.
    None,
}

impl UsageSource {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Provider => "provider",
            Self::Counted => "counted",
            Self::Hold => "hold",
            Self::None => "none",
        }
    }
}

/// What a limit in `observe` mode would have done, were it `hard`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct WouldHave {
    pub limit: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error_code: Option<Name>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub degraded: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cap: Option<u64>,
}

/// A deployment that a call was sent to before the one in its row, and that didn't serve it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PassedOver {
    pub provider: Name,
    pub model: Name,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deployment: Option<Name>,
    /// What its last attempt met.
    pub cause: Name,
    pub attempts: u32,
    pub rate_limits: u32,
}

/// The part of a row that a grant paid for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GrantDraw {
    pub grant: Name,
    pub budget: Name,
    pub scope: Scope,
    /// The org that it is for, if that is above the row's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Name>,
    pub amount: Decimal,
    pub unit: Unit,
}

/// The part of a negative `amount` that would have taken one budget's usage below zero.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NotReturned {
    pub budget: Name,
    pub scope: Scope,
    /// The org that it is for, if that is above the row's own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<Name>,
    pub amount: Decimal,
}

/// `docs/cost-log.md` describes each field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub id: RowId,
    pub time: Time,
    pub count: u64,
    pub key: Option<Name>,
    /// Absent only from an adjustment to an org.
    pub user: Option<Name>,
    pub org: Option<Name>,
    /// The orgs above `org` at the time, nearest first.
    pub parents: Vec<Name>,
    pub plan: Option<Name>,
    pub markup_percent: Percent,
    pub task: Option<Name>,
    pub tags: BTreeMap<Name, Name>,
    /// A `Route`, or `credit` or `adjustment`.
    pub route: Name,
    pub stream: bool,
    pub provider: Option<Name>,
    pub model_requested: Option<Name>,
    pub model: Option<Name>,
    pub input_tokens: u64,
    pub cached_input_tokens: u64,
    pub cache_write_tokens: u64,
    pub output_tokens: u64,
    pub reasoning_tokens: u64,
    pub cost_usd: Money,
    /// Written twice: in full, and as its total in dollars, `at_risk_usd`.
    pub at_risk: AtRisk,
    pub hold_usd: Money,
    pub usage_source: UsageSource,
    pub outcome: Outcome,
    /// Absent when the caller got no reply.
    pub status: Option<u16>,
    pub error_code: Option<Name>,
    /// What the caller was told, where those were the gateway's own words and quoted nothing of the request.
    pub error_message: Option<Name>,
    pub limit: Option<Name>,
    pub degraded: Vec<Name>,
    pub cap: Option<u64>,
    pub truncated: bool,
    pub attempts: u32,
    pub provider_rate_limits: u32,
    pub wait_ms: u64,
    pub first_byte_ms: Option<u64>,
    pub duration_ms: u64,
    pub policy: Name,

    pub run: Option<Name>,
    /// `PROVIDER/UPSTREAM_NAME`, where the model has several deployments on that provider.
    pub deployment: Option<Name>,
    pub passed_over: Vec<PassedOver>,
    pub provider_request_id: Option<Name>,
    pub service_tier: Option<Name>,
    pub units: Units,
    /// What the hold comes to if the provider's cache hits, where that is less than `hold_usd`.
    pub expected_usd: Option<Money>,
    pub request: Option<RequestRecord>,
    pub scope: Option<Scope>,
    /// The org whose `limit` it is, if that is above the row's own.
    pub limit_org: Option<Name>,
    pub limit_amount: Option<Decimal>,
    pub used: Option<Decimal>,
    pub held: Option<Decimal>,
    pub would_have: Option<Box<WouldHave>>,
    pub grant_draws: Vec<GrantDraw>,
    pub grant_draws_estimated: bool,
    pub credit: Option<Name>,
    pub budget: Option<Name>,
    pub amount: Option<Decimal>,
    pub unit: Option<Unit>,
    pub not_returned: Vec<NotReturned>,
    pub reason: Option<String>,
    /// A hash of the `Idempotency-Key` and of what it was used for.
    pub idempotency: Option<Name>,
    /// The interrupted row that this adjustment puts right. `cost_usd`, `at_risk` and `amount`, in tokens, are
    /// differences.
    pub corrects: Option<RowId>,
    /// The row whose amounts at risk this adjustment releases. Its own `at_risk` is their negative.
    pub releases: Option<RowId>,
}

impl Row {
    /// The most that the provider may have billed.
    pub fn most_usd(&self) -> Money {
        self.cost_usd + self.at_risk.total().usd
    }

    /// What the customer pays: the cost, with the plan's markup.
    pub fn price_usd(&self) -> Money {
        self.markup_percent.price_of(self.cost_usd)
    }

    /// The subject that this row counts toward in a scope.
    pub fn subject(&self, scope: Scope) -> Option<Subject> {
        match scope {
            Scope::User => self.user.clone().map(Subject::User),
            Scope::Org => self.org.clone().map(Subject::Org).or_else(|| self.user.clone().map(Subject::OrgOfOne)),
            Scope::Key => self.key.clone().map(Subject::Key),
            Scope::Run => Some(Subject::Run { run: self.run.clone()?, user: self.user.clone()? }),
            Scope::Ip => None,
            Scope::Global => Some(Subject::Global),
        }
    }

    pub fn usage(&self) -> Usage {
        Usage {
            input_tokens: self.input_tokens,
            cached_input_tokens: self.cached_input_tokens,
            cache_write_tokens: self.cache_write_tokens,
            output_tokens: self.output_tokens,
            reasoning_tokens: self.reasoning_tokens,
            service_tier: self.service_tier.clone(),
            units: self.units,
            // Tokens that had a price, and were reported, but cost nothing.
            is_waived: self.usage_source == UsageSource::Provider
                && self.input_tokens > 0
                && self.cost_usd == Money::ZERO
                && self.hold_usd > Money::ZERO,
            ..Usage::default()
        }
    }
}
