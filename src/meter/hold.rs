//! The guard that owns a hold, and sees that it ends exactly once.

use std::sync::Arc;

use super::closings::Closing;
use super::commit::decide_and_commit;
use super::state::Meter;
use crate::alerts::Trigger;
use crate::counters::StoreError;
use crate::events::{AdmittedCall, Charge, Event, Hold, LimitReading, Settlement, Takes};
use crate::limits::{Amounts, EffectiveBudget, EffectiveLimits, LimitUsage, can_risk, has_room_for};
use crate::policy::Policy;
use crate::types::Scope;

#[must_use = "dropping the guard settles its call as if the gateway had died"]
pub struct HoldGuard {
    meter: Arc<Meter>,
    limits: EffectiveLimits,
    hold: Arc<Hold>,
    has_ended: bool,
}

impl HoldGuard {
    pub(super) fn new(meter: Arc<Meter>, limits: EffectiveLimits, hold: Arc<Hold>) -> Self {
        Self { meter, limits, hold, has_ended: false }
    }

    /// The settlement that the call gets if nothing else ends its hold.
    pub fn if_interrupted(&self) -> &Settlement {
        &self.hold.if_interrupted
    }

    /// The budget that degraded the call or lowered its cap.
    pub fn limiting_budget(&self) -> Option<&EffectiveBudget> {
        let LimitReading { name, scope, parent, .. } = &self.hold.call().decision.limit;
        let (name, scope) = name.as_ref().zip(*scope)?;
        self.limits.budgets.iter().find(|budget| budget.is(name, scope, parent.as_ref()))
    }

    pub async fn settle(mut self, settlement: Arc<Settlement>) {
        settle(&self.meter, &self.limits, &self.hold, settlement).await;
        self.has_ended = true;
    }

    /// Ends the hold with no row, for a call that goes on under another hold.
    pub async fn release(mut self) {
        self.meter.counters.release(&self.hold).await;
        self.meter.queues.wake(&self.limits, &self.hold.call().who);
        self.has_ended = true;
    }

    /// Leaves a durable hold to whichever process settles it, with `settle_durable`.
    pub fn hand_over(mut self) -> Arc<Hold> {
        self.has_ended = true;
        self.hold.clone()
    }

    /// Permission to close this call's stream early. `None` if the budgets can't take on the charge's amount at risk.
    pub async fn allow_closing(&self, charge: Charge) -> Option<Closing> {
        let settlement = Event::Settlement(Arc::new(Settlement { charge, ..self.if_interrupted().clone() }));
        let (closing, others) = self.meter.closings.add(settlement.clone());
        let usage = self.meter.counters.read(&self.limits).await.ok()?;
        can_risk(&settlement, &others, &self.limits, &usage).then_some(closing)
    }

    /// Holds what a lost attempt may have cost, beside this hold, so that the call can be sent again. `None` if a
    /// global budget hasn't the room just now.
    pub async fn hold_lost_attempt(&self, charge: Charge) -> Option<Self> {
        let EffectiveLimits { now, provider_risk_limit, .. } = self.limits;
        let budgets = self.limits.budgets.iter().filter(|budget| budget.rule.per == Scope::Global).cloned().collect();
        let limits = EffectiveLimits { now, provider_risk_limit, budgets, ..EffectiveLimits::default() };
        let mut call = AdmittedCall::clone(self.hold.call());
        (call.id, call.request.record, call.decision.expected) = (call.id.with_random(fastrand::u32(..)), None, None);
        let result = self.if_interrupted().result.clone();
        let if_interrupted = Settlement::new(Arc::new(call), charge, result);
        let hold = Arc::new(Hold { if_interrupted, takes: Takes::default() });
        let decide =
            |usage: &LimitUsage| has_room_for(&hold, &limits, usage).then(|| (Event::Hold(hold.clone()), ())).ok_or(());
        let (held, _) = decide_and_commit(&self.meter.counters, &limits, decide).await.ok()?;
        held.ok().map(|()| Self::new(self.meter.clone(), limits, hold))
    }
}

/// A live hold is dropped only by a panic, or as the process ends. Without a runtime, the journal still has it.
impl Drop for HoldGuard {
    fn drop(&mut self) {
        if !self.has_ended
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            let (meter, limits, hold) = (self.meter.clone(), std::mem::take(&mut self.limits), self.hold.clone());
            runtime.spawn(async move { settle(&meter, &limits, &hold, hold.if_interrupted.clone().into()).await });
        }
    }
}

/// Ends durable holds, which any process may have placed. If it fails, it has ended none.
pub async fn settle_durable(
    meter: &Meter,
    policy: &Policy,
    ends: &[(Arc<Hold>, Settlement)],
) -> Result<(), StoreError> {
    let mut settlements = Vec::with_capacity(ends.len());
    for (hold, settlement) in ends {
        let limits = meter.limits.of_row(policy, &settlement.to_row(), hold.id().time()).await?;
        settlements.push((Arc::new(settlement.clone()), limits));
    }
    meter.counters.settle_durable(&settlements).await;
    for ((hold, _), (settlement, limits)) in ends.iter().zip(&settlements) {
        report(meter, hold, settlement);
        follow_up(meter, limits, hold, Amounts::at_most(settlement));
    }
    Ok(())
}

async fn settle(meter: &Meter, limits: &EffectiveLimits, hold: &Hold, settlement: Arc<Settlement>) {
    report(meter, hold, &settlement);
    let most = Amounts::at_most(&settlement);
    meter.counters.settle(settlement, limits).await;
    follow_up(meter, limits, hold, most);
}

/// Counts a settlement in the metrics, and raises its alerts.
fn report(meter: &Meter, hold: &Hold, settlement: &Settlement) {
    let (AdmittedCall { id, decision, .. }, cost) = (&**hold.call(), settlement.charge.cost);
    meter.metrics.count_settlement(settlement);
    meter.alert_on_result(&settlement.result);
    if cost > decision.hold {
        let model = decision.model.as_deref();
        tracing::warn!(%id, model, %cost, hold = %decision.hold, "a call cost more than was held for it");
        meter.alerts.note(&Trigger::AboveHold(settlement));
    }
}

/// Tells what depends on these limits that a hold has ended, for at most `most`.
fn follow_up(meter: &Meter, limits: &EffectiveLimits, hold: &Hold, most: Amounts) {
    let held = Amounts::at_most(&hold.if_interrupted);
    // The budgets that a durable hold came near were watched by the process that placed it.
    if most.amount > held.amount || most.tokens > held.tokens || hold.call().is_durable {
        meter.watcher.watch_all(limits);
    }
    meter.queues.wake(limits, &hold.call().who);
}
