//! Spending the things that an app meters itself.

use std::sync::Arc;

use serde::Serialize;
use tokio_util::sync::CancellationToken;

use super::commit::decide_and_commit;
use super::draft::CallDraft;
use super::error::{Denial, MeterError};
use super::identity::Identity;
use super::permit::Permit;
use super::state::Meter;
use super::waiter::Waiter;
use crate::config::LiveSettings;
use crate::counters::StoreError;
use crate::events::{CreditSpend, Event};
use crate::limits::{EffectiveLimits, LimitUsage, Purpose, apportion, decide_credit};
use crate::policy::Mode;
use crate::types::{Decimal, Name, Scope, Time, Unit};

pub struct CreditRequest<'a> {
    pub identity: &'a Identity,
    pub live: &'a LiveSettings,
    pub credit: &'a Name,
    /// In the smallest parts of a credit. Negative gives back.
    pub amount: i64,
    pub hangup: &'a CancellationToken,
}

#[derive(Debug, Serialize)]
pub struct CreditReceipt {
    pub credit: Name,
    pub amount: Decimal,
    /// In the tightest of the caller's hard budgets for this credit, if it has any.
    pub remaining: Option<Decimal>,
}

/// Whether `spend_credit` would pass now. It changes nothing.
pub async fn check_credit(meter: &Meter, asked: &CreditRequest<'_>) -> Result<CreditReceipt, Denial> {
    let (limits, usage) = read_usage(meter, asked).await?;
    decide_credit(asked.amount, &limits, &usage).map_err(Denial::Refused)?;
    Ok(receipt(asked, &limits, &usage))
}

/// All or nothing. The draft gets the id of the spend, which for a repeat is that of the first.
pub async fn spend_credit(
    meter: &Meter,
    asked: &CreditRequest<'_>,
    idempotency_key: Option<&str>,
    draft: &mut CallDraft,
) -> Result<Result<CreditReceipt, Denial>, MeterError> {
    let caller = &asked.identity.caller;
    let [user, org] = [&caller.user, &caller.org].map(|name| name.as_deref().unwrap_or_default());
    let (hash, _lock) = match idempotency_key {
        Some(key) => Some(meter.idempotency.lock(&["credit", user, org, asked.credit, key]).await).unzip(),
        None => (None, None),
    };
    let find_earlier = async || match &hash {
        Some(hash) => meter.counters.find_by_idempotency_key(hash).await,
        None => Ok(None),
    };
    let mut earlier = find_earlier().await?;
    if earlier.is_none()
        && let Err(denial) = commit_spend(meter, asked, hash.as_ref(), draft).await
    {
        let Some(of_another_replica) = find_earlier().await? else { return Ok(Err(denial)) };
        earlier = Some(of_another_replica);
    }
    if let Some(earlier) = earlier {
        let recorded = if let Event::Credit(spend) = &earlier { spend.amount } else { 0 };
        // What is given back is recorded as less than was asked when usage reaches zero.
        if recorded != asked.amount && !(asked.amount..=0).contains(&recorded) {
            return Err(MeterError::Conflict("This Idempotency-Key was already used with another amount.".into()));
        }
        draft.call_mut().id = earlier.id();
    }
    // The spend stands whatever happens now, so an error would only invite a second one.
    let (limits, usage) = read_usage(meter, asked).await.unwrap_or_default();
    Ok(Ok(receipt(asked, &limits, &usage)))
}

async fn commit_spend(
    meter: &Meter,
    asked: &CreditRequest<'_>,
    hash: Option<&Name>,
    draft: &mut CallDraft,
) -> Result<(), Denial> {
    let &CreditRequest { identity, live, credit, amount, hangup } = asked;
    let mut waiter =
        Waiter::new(&meter.queues, Permit::new(&meter.identifier, live, identity, None), hangup, credit, 0, None);
    loop {
        let call = draft.call_mut();
        call.id = meter.clock.new_id();
        // A blocked user may still give back, and that never waits.
        let renewed = if amount > 0 { waiter.permit.check().await? } else { None };
        renewed.iter().for_each(|renewed| renewed.attribute(&mut call.who));
        let limits = limits_on(meter, renewed.as_deref().unwrap_or(identity), credit, call.id.time()).await?;
        let decide = |usage: &LimitUsage| {
            let (takes, would_have) = decide_credit(amount, &limits, usage)?;
            let (id, who, credit, idempotency) = (call.id, call.who.clone(), credit.clone(), hash.cloned());
            let spend = CreditSpend { id, who, credit, amount, takes, would_have, idempotency, ..<_>::default() };
            let mut event = Event::Credit(Arc::new(spend));
            apportion(&mut event, &limits, usage);
            Ok((event.clone(), event))
        };
        match decide_and_commit(&meter.counters, &limits, decide).await?.0 {
            Ok(Event::Credit(spend)) if amount > 0 => {
                waiter.leave_admitted();
                meter.metrics.count_spend(&spend);
                meter.watcher.watch_all(&limits);
                return Ok(());
            }
            Ok(_) => return Ok(()),
            Err(refusal) => {
                waiter.wait_out(refusal, &limits).await.inspect_err(|it| meter.watcher.note_denial(it, &limits))?;
            }
        }
    }
}

async fn limits_on(meter: &Meter, who: &Identity, credit: &str, now: Time) -> Result<EffectiveLimits, StoreError> {
    let purpose = Purpose::Credit { task: &who.task.name, credit };
    meter.limits.of(&who.settings.policy, &who.caller, purpose, now).await
}

async fn read_usage(meter: &Meter, asked: &CreditRequest<'_>) -> Result<(EffectiveLimits, LimitUsage), StoreError> {
    let limits = limits_on(meter, asked.identity, asked.credit, meter.clock.now()).await?;
    meter.counters.read(&limits).await.map(|usage| (limits, usage))
}

fn receipt(asked: &CreditRequest<'_>, limits: &EffectiveLimits, usage: &LimitUsage) -> CreditReceipt {
    let own = limits.with_usage(usage).filter(|(it, _)| it.rule.mode == Mode::Hard && it.rule.per != Scope::Global);
    let remaining = own.map(|(budget, usage)| budget.remaining(usage)).min();
    let decimal = |parts| Unit::Credits.to_decimal(parts);
    CreditReceipt { credit: asked.credit.clone(), amount: decimal(asked.amount), remaining: remaining.map(decimal) }
}
