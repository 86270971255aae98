//! From an event to its public row, and back for the rows that are read from the ledger.

use std::sync::Arc;

use super::{
    Adjustment, AdmittedCall, Attribution, CallResult, Charge, Correction, CreditSpend, Decision, Event, LimitReading,
    Outcome, Refusal, RequestInfo, RiskRelease, Row, Settlement, Takes, UsageSource,
};
use crate::types::{RowId, Scope, Unit};

impl Event {
    /// For a hold or its release, this is the row that the call would get if it were interrupted.
    pub fn to_row(&self) -> Row {
        match self {
            Self::Hold(hold) | Self::Release(hold) => hold.if_interrupted.to_row(),
            Self::Settlement(settlement) => settlement.to_row(),
            Self::Refusal(refusal) => refusal.to_row(),
            Self::Credit(spend) => Row {
                route: "credit".into(),
                status: Some(200),
                credit: Some(spend.credit.clone()),
                amount: Some(Unit::Credits.to_decimal(spend.amount)),
                unit: Some(Unit::Credits),
                would_have: spend.would_have.clone(),
                grant_draws: spend.draws.clone(),
                not_returned: spend.not_returned.clone(),
                idempotency: spend.idempotency.clone(),
                ..bare_row(spend.id, &spend.who)
            },
            Self::Adjustment(adjustment) => Row {
                route: "adjustment".into(),
                outcome: Outcome::Adjustment,
                scope: Some(adjustment.scope),
                budget: Some(adjustment.budget.clone()),
                amount: Some(adjustment.unit.to_decimal(adjustment.amount)),
                unit: Some(adjustment.unit),
                reason: adjustment.reason.clone(),
                grant_draws: adjustment.draws.clone(),
                not_returned: adjustment.not_returned.clone(),
                idempotency: adjustment.idempotency.clone(),
                ..bare_row(adjustment.id, &adjustment.who)
            },
            Self::Correction(correction) => Row {
                id: self.id(),
                corrects: Some(correction.booked.call.id),
                outcome: Outcome::Adjustment,
                reason: Some("the call was settled after its replica's lease had lapsed".to_owned()),
                cost_usd: correction.cost,
                at_risk: correction.at_risk,
                amount: Some(Unit::Tokens.to_decimal(correction.tokens)),
                unit: Some(Unit::Tokens),
                usage_source: correction.source,
                grant_draws: correction.draws.clone(),
                input_tokens: 0,
                cached_input_tokens: 0,
                output_tokens: 0,
                attempts: 0,
                request: None,
                degraded: Vec::new(),
                would_have: None,
                ..correction.booked.to_row()
            },
            Self::RiskRelease(release) => Row {
                route: "adjustment".into(),
                outcome: Outcome::Adjustment,
                releases: Some(release.call),
                provider: release.provider.clone(),
                model: release.model.clone(),
                usage_source: release.source,
                limit: release.limit.clone(),
                at_risk: release.at_risk,
                grant_draws: release.draws.clone(),
                reason: release.reason.clone(),
                duration_ms: release.delay_ms,
                idempotency: release.idempotency.clone(),
                ..bare_row(self.id(), &release.who)
            },
        }
    }
}

impl Settlement {
    pub fn to_row(&self) -> Row {
        let AdmittedCall { id, who, request, decision, .. } = &*self.call;
        let mut row = bare_row(*id, who);
        add_call(&mut row, request, decision, &self.result);
        self.charge.clone().write_to(&mut row);
        (row.grant_draws, row.grant_draws_estimated) = (self.draws.clone(), self.are_draws_estimated);
        row
    }
}

impl Refusal {
    pub fn to_row(&self) -> Row {
        let mut row = bare_row(self.id, &self.who);
        add_call(&mut row, &self.request, &self.decision, &self.result);
        (row.count, row.credit) = (self.count, self.credit.clone());
        (row.amount, row.unit) = (self.amount, self.amount.map(|_| Unit::Credits));
        row
    }
}

impl Charge {
    /// Adds to the row's amounts at risk, since an earlier attempt may have left one.
    pub fn write_to(self, row: &mut Row) {
        let Self { usage, source, cost, at_risk } = self;
        (row.cost_usd, row.usage_source, row.at_risk) = (cost, source, row.at_risk + at_risk);
        (row.input_tokens, row.output_tokens) = (usage.input_tokens, usage.output_tokens);
        (row.cached_input_tokens, row.cache_write_tokens) = (usage.cached_input_tokens, usage.cache_write_tokens);
        (row.reasoning_tokens, row.service_tier, row.units) = (usage.reasoning_tokens, usage.service_tier, usage.units);
    }
}

fn bare_row(id: RowId, who: &Attribution) -> Row {
    let Attribution { key, user, org, parents, run, plan, markup, task, tags, policy } = who.clone();
    Row {
        id,
        time: id.time(),
        count: 1,
        key,
        user,
        org,
        parents,
        run,
        plan,
        markup_percent: markup,
        task,
        tags,
        policy,
        usage_source: UsageSource::None,
        ..Row::default()
    }
}

fn add_call(row: &mut Row, request: &RequestInfo, decision: &Decision, result: &CallResult) {
    RequestInfo { route: row.route, stream: row.stream, model: row.model_requested, record: row.request } =
        request.clone();
    (row.provider, row.model) = (decision.provider.clone(), decision.model.clone());
    (row.deployment, row.passed_over) = (decision.deployment.clone(), result.passed_over.clone());
    (row.hold_usd, row.expected_usd, row.cap) = (decision.hold, decision.expected, decision.cap);
    (row.degraded, row.would_have) = (decision.degraded.clone(), decision.would_have.clone());
    LimitReading {
        name: row.limit,
        scope: row.scope,
        parent: row.limit_org,
        amount: row.limit_amount,
        used: row.used,
        held: row.held,
    } = result.limit.as_deref().unwrap_or(&decision.limit).clone();
    (row.outcome, row.status, row.error_code) = (result.outcome, result.status, result.error_code.clone());
    row.error_message = result.error_message.clone();
    (row.truncated, row.provider_request_id) = (result.truncated, result.provider_request_id.clone());
    (row.attempts, row.provider_rate_limits) = (result.attempts, result.provider_rate_limits);
    (row.wait_ms, row.first_byte_ms, row.duration_ms) = (result.wait_ms, result.first_byte_ms, result.duration_ms);
}

/// Never a hold or a release, since those leave no row of their own.
impl From<Row> for Event {
    fn from(mut row: Row) -> Self {
        let amount = row.unit.zip(row.amount).map_or(0, |(unit, amount)| unit.to_parts(amount));
        let was_never_held = row.model.is_none() && row.usage_source == UsageSource::None;
        match (row.outcome, row.credit.take(), row.corrects, row.releases) {
            (Outcome::Adjustment, _, _, Some(call)) => Self::RiskRelease(Arc::new(RiskRelease {
                call,
                who: take_attribution(&mut row),
                provider: row.provider,
                model: row.model,
                source: row.usage_source,
                limit: row.limit,
                at_risk: row.at_risk,
                draws: row.grant_draws,
                reason: row.reason,
                delay_ms: row.duration_ms,
                idempotency: row.idempotency,
            })),
            (Outcome::Adjustment, _, Some(id), _) => Self::Correction(Arc::new(Correction {
                cost: row.cost_usd,
                tokens: amount,
                at_risk: row.at_risk,
                source: row.usage_source,
                draws: std::mem::take(&mut row.grant_draws),
                booked: Row { id, ..row }.into(),
            })),
            (Outcome::Adjustment, ..) => Self::Adjustment(Arc::new(Adjustment {
                id: row.id,
                who: take_attribution(&mut row),
                scope: row.scope.unwrap_or(Scope::User),
                budget: row.budget.unwrap_or_default(),
                amount,
                unit: row.unit.unwrap_or(Unit::Usd),
                reason: row.reason,
                draws: row.grant_draws,
                not_returned: row.not_returned,
                idempotency: row.idempotency,
            })),
            (Outcome::Served, Some(credit), ..) => Self::Credit(Arc::new(CreditSpend {
                id: row.id,
                who: take_attribution(&mut row),
                credit,
                amount,
                takes: Takes::default(),
                would_have: row.would_have,
                draws: row.grant_draws,
                not_returned: row.not_returned,
                idempotency: row.idempotency,
            })),
            (outcome, credit, ..) if row.at_risk.is_none() && (outcome == Outcome::Refused || was_never_held) => {
                let (id, count, amount, who) = (row.id, row.count, row.amount, take_attribution(&mut row));
                let (request, mut decision, mut result) = call_parts(row);
                result.limit = Some(Box::new(std::mem::take(&mut decision.limit)));
                Self::Refusal(Arc::new(Refusal { id, count, who, request, credit, amount, decision, result }))
            }
            _ => Self::Settlement(Arc::new(row.into())),
        }
    }
}

/// For a row that is known to be that of an admitted call.
impl From<Row> for Settlement {
    fn from(mut row: Row) -> Self {
        let charge = Charge { usage: row.usage(), source: row.usage_source, cost: row.cost_usd, at_risk: row.at_risk };
        let (id, who, draws) = (row.id, take_attribution(&mut row), std::mem::take(&mut row.grant_draws));
        let are_draws_estimated = row.grant_draws_estimated;
        let (request, decision, result) = call_parts(row);
        let call = Arc::new(AdmittedCall { id, who, request, decision, is_durable: false });
        Self { call, charge, result, draws, are_draws_estimated }
    }
}

fn take_attribution(row: &mut Row) -> Attribution {
    Attribution {
        key: row.key.take(),
        user: row.user.take(),
        org: row.org.take(),
        parents: std::mem::take(&mut row.parents),
        run: row.run.take(),
        plan: row.plan.take(),
        markup: row.markup_percent,
        task: row.task.take(),
        tags: std::mem::take(&mut row.tags),
        policy: std::mem::take(&mut row.policy),
    }
}

fn call_parts(row: Row) -> (RequestInfo, Decision, CallResult) {
    let request = RequestInfo { route: row.route, stream: row.stream, model: row.model_requested, record: row.request };
    let decision = Decision {
        provider: row.provider,
        model: row.model,
        deployment: row.deployment,
        pattern: None,
        hold: row.hold_usd,
        expected: row.expected_usd,
        cap: row.cap,
        degraded: row.degraded,
        limit: LimitReading {
            name: row.limit,
            scope: row.scope,
            parent: row.limit_org,
            amount: row.limit_amount,
            used: row.used,
            held: row.held,
        },
        would_have: row.would_have,
    };
    let result = CallResult {
        outcome: row.outcome,
        status: row.status,
        error_code: row.error_code,
        error_message: row.error_message,
        limit: None,
        truncated: row.truncated,
        attempts: row.attempts,
        provider_rate_limits: row.provider_rate_limits,
        passed_over: row.passed_over,
        provider_request_id: row.provider_request_id,
        wait_ms: row.wait_ms,
        first_byte_ms: row.first_byte_ms,
        duration_ms: row.duration_ms,
    };
    (request, decision, result)
}
