//! Releasing amounts at risk. A call gets at most one release row, whoever asks and however often.

use std::convert::Infallible;
use std::sync::Arc;

use futures_util::future::join_all;

use super::commit::decide_and_commit;
use super::state::Meter;
use crate::counters::StoreError;
use crate::events::{Attribution, Event, RiskRelease, UsageSource};
use crate::ledger::CallRows;
use crate::limits::{LimitUsage, unearmark};
use crate::policy::Policy;

/// They share a write to the journal, and a trip to a shared store.
const CALLS_AT_ONCE: usize = 16;

/// Frees all that these calls still have at risk, which also ends the pause of each user whom a provider failed.
/// Returns how many of the calls nobody else got to first.
pub async fn release_risk(
    meter: &Meter,
    policy: &Policy,
    calls: &[CallRows],
    why: Option<&str>,
) -> anyhow::Result<i64> {
    let mut released = 0;
    // What one call gives back to a grant depends on what the last one did.
    for some in calls.chunks(CALLS_AT_ONCE).flat_map(|some| some.split_inclusive(has_earmarks)) {
        for is_new in join_all(some.iter().map(|call| release_one(meter, policy, call, why))).await {
            released += i64::from(is_new?);
        }
    }
    meter.ledger.flush_to_sql().await?;
    Ok(released)
}

async fn release_one(meter: &Meter, policy: &Policy, call: &CallRows, why: Option<&str>) -> Result<bool, StoreError> {
    let (hash, _lock) = meter.idempotency.lock(&["release", &call.id.to_string()]).await;
    if meter.counters.find_by_idempotency_key(&hash).await?.is_some() {
        return Ok(false);
    }
    let row = call.first();
    let release = RiskRelease {
        call: call.id,
        who: Attribution { policy: policy.version.clone(), ..Event::from(row.clone()).who().clone() },
        provider: row.provider.clone(),
        model: row.model.clone(),
        source: row.usage_source,
        limit: row.limit.clone(),
        at_risk: -call.still_at_risk(),
        draws: Vec::new(),
        reason: why.map(str::to_owned),
        delay_ms: meter.clock.now().since(row.time).as_millis() as u64,
        idempotency: Some(hash.clone()),
    };
    // The call's periods keep the release out of any total that began before them.
    let limits = meter.limits.of_row(policy, row, row.time).await?;
    let decide = |usage: &LimitUsage| {
        let draws = if has_earmarks(call) { unearmark(&row.grant_draws, &limits, usage) } else { Vec::new() };
        Ok::<_, Infallible>((Event::RiskRelease(Arc::new(RiskRelease { draws, ..release.clone() })), ()))
    };
    if let Err(error) = decide_and_commit(&meter.counters, &limits, decide).await {
        return meter.counters.find_by_idempotency_key(&hash).await?.map(|_| false).ok_or(error);
    }
    meter.metrics.count_release(&release);
    meter.queues.wake(&limits, &release.who);
    Ok(true)
}

/// Whether the call is still booked as it was held, with draws on grants.
fn has_earmarks(call: &CallRows) -> bool {
    matches!(&call.rows[..], [row] if row.usage_source == UsageSource::Hold && !row.grant_draws.is_empty())
}
