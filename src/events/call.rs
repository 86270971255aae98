//! The events of a call: a hold and then a settlement, or else a refusal.

use std::sync::Arc;

use super::{Attribution, GrantDraw, Outcome, PassedOver, RequestRecord, UsageSource, WouldHave};
use crate::policy::{Flow, Measure};
use crate::types::{AtRisk, Decimal, Money, Name, Risk, RowId, Scope, Subject, Usage};

/// Money, tokens and slots set aside for a call that is about to be sent.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hold {
    /// The settlement that the call gets if its process dies. Its cost and its amount at risk add up to what is held.
    pub if_interrupted: Settlement,
    pub takes: Takes,
}

/// How a held call ended, and what it is charged. It replaces the hold that has the same id.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settlement {
    pub call: Arc<AdmittedCall>,
    pub charge: Charge,
    pub result: CallResult,
    /// The parts of the charge that grants paid for. The counters fill this in.
    pub draws: Vec<GrantDraw>,
    /// The draws were worked out without the usage at that moment, so they may be too small.
    pub are_draws_estimated: bool,
}

/// A call or a spend of credits that ended while it held nothing, and so costs nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Refusal {
    pub id: RowId,
    /// How many refusals it stands for: more than one once a flood has been folded into it.
    pub count: u64,
    pub who: Attribution,
    pub request: RequestInfo,
    /// For a spend of credits, which and how many.
    pub credit: Option<Name>,
    pub amount: Option<Decimal>,
    /// Empty, unless the call was admitted, its model failed, and no fallback was admitted.
    pub decision: Decision,
    pub result: CallResult,
}

/// All that is known of a call once it is admitted. Its hold and its settlement share it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AdmittedCall {
    /// It carries the time of admission, which picks the call's periods and prices.
    pub id: RowId,
    pub who: Attribution,
    pub request: RequestInfo,
    pub decision: Decision,
    /// A durable hold belongs to no process, so no crash or dismissal books it. It is kept in SQL until any process settles
    /// it. It is for a line of a batch that is at a vendor.
    pub is_durable: bool,
}

/// What the caller asked for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RequestInfo {
    /// A `Route`, or `credit`.
    pub route: Name,
    pub stream: bool,
    pub model: Option<Name>,
    pub record: Option<RequestRecord>,
}

/// What `decide()` made of a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Decision {
    pub provider: Option<Name>,
    pub model: Option<Name>,
    /// Where the model has several deployments on that provider, which one.
    pub deployment: Option<Name>,
    /// The pattern that the model was made from, which metrics have in place of a caller's own name. No row keeps it.
    pub pattern: Option<Name>,
    /// The worst case.
    pub hold: Money,
    /// The same if the provider's cache hits, where that is less.
    pub expected: Option<Money>,
    /// An output cap that the gateway set or lowered.
    pub cap: Option<u64>,
    /// The ladder's fields that changed the call.
    pub degraded: Vec<Name>,
    /// The budget that degraded the call or lowered its cap.
    pub limit: LimitReading,
    pub would_have: Option<Box<WouldHave>>,
}

/// A limit, and how full it was.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LimitReading {
    pub name: Option<Name>,
    pub scope: Option<Scope>,
    /// The org whose limit it is, if that is above the caller's own.
    pub parent: Option<Name>,
    pub amount: Option<Decimal>,
    pub used: Option<Decimal>,
    pub held: Option<Decimal>,
}

/// How a call went, money aside.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CallResult {
    pub outcome: Outcome,
    /// Absent when the caller got no reply.
    pub status: Option<u16>,
    pub error_code: Option<Name>,
    pub error_message: Option<Name>,
    /// The limit that the error names. In the row it takes the place of the decision's.
    pub limit: Option<Box<LimitReading>>,
    /// The gateway's cap cut the answer.
    pub truncated: bool,
    /// At every deployment.
    pub attempts: u32,
    /// At the decision's deployment alone.
    pub provider_rate_limits: u32,
    pub passed_over: Vec<PassedOver>,
    pub provider_request_id: Option<Name>,
    pub wait_ms: u64,
    pub first_byte_ms: Option<u64>,
    pub duration_ms: u64,
}

/// What a call used and cost.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Charge {
    pub usage: Usage,
    pub source: UsageSource,
    /// Our best knowledge of the bill.
    pub cost: Money,
    pub at_risk: AtRisk,
}

/// What a call or a spend takes from the limits that aren't budgets.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Takes {
    pub buckets: Vec<BucketTake>,
    /// The concurrency caps in which it fills a slot, by subject and name.
    pub slots: Vec<(Subject, Name)>,
}

/// An amount taken from the token bucket of a governor or a pace.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BucketTake {
    pub subject: Subject,
    pub name: Name,
    pub measure: Measure,
    pub rate: Flow,
    pub burst: i64,
    pub amount: i64,
}

impl Hold {
    pub fn call(&self) -> &Arc<AdmittedCall> {
        &self.if_interrupted.call
    }

    pub fn id(&self) -> RowId {
        self.call().id
    }

    /// The charge if the provider may have run the call, but gave no answer: nothing, with all of the hold at its risk.
    pub fn charge_if_lost(&self) -> Charge {
        let Charge { usage, cost, at_risk, .. } = &self.if_interrupted.charge;
        let tokens = i64::try_from(usage.input_tokens.saturating_add(usage.output_tokens)).unwrap_or(i64::MAX);
        Charge { at_risk: AtRisk::of_provider(at_risk.total() + Risk { usd: *cost, tokens }), ..Charge::nothing() }
    }
}

impl Settlement {
    /// With no draws yet.
    pub fn new(call: Arc<AdmittedCall>, charge: Charge, result: CallResult) -> Self {
        Self { call, charge, result, draws: Vec::new(), are_draws_estimated: false }
    }

    /// The same call, as one that was cancelled and cost nothing.
    pub fn cancelled(&self) -> Self {
        Self::new(
            self.call.clone(),
            Charge::nothing(),
            CallResult { outcome: Outcome::Cancelled, ..self.result.clone() },
        )
    }
}

impl Charge {
    pub fn nothing() -> Self {
        Self { source: UsageSource::None, ..Self::default() }
    }

    /// The most that the provider may have billed.
    pub fn most(&self) -> Money {
        self.cost + self.at_risk.total().usd
    }
}
