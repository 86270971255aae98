//! Which old rows can go without changing any budget.

use std::time::Duration;

use foldhash::HashMap;

use super::state::Meter;
use crate::ledger::{self, CallRows};
use crate::limits::{EffectiveBudget, at_risk_on};
use crate::policy::{Policy, Schedule};
use crate::types::{Subject, Time, Window};

/// Between pages, so that the database is mostly free for the rows of new calls.
const PAUSE: Duration = Duration::from_millis(50);
/// More than any two periods of one schedule differ by.
const PERIOD_SLACK: Duration = Duration::from_hours(8 * 24);

/// Drops the rows that are from before `cutoff`. Returns the time that it could reach, which may be earlier.
///
/// A call's correction and release go or stay with it.
pub async fn drop_old_rows(meter: &Meter, policy: &Policy, cutoff: Time) -> anyhow::Result<Time> {
    let now = meter.clock.now();
    let (mut reader, reached) = ledger::rows_to_drop(&meter.ledger, cutoff).await?;
    let oldest_open_period = now - longest_period(policy, now) - PERIOD_SLACK;
    loop {
        let page = reader.next_calls().await?;
        if page.is_empty() {
            return Ok(reached);
        }
        let (mut unneeded, mut covered) = (Vec::new(), HashMap::default());
        for call in page {
            // A budget that never resets counts an amount at risk however old it is.
            let is_past = call.first().time < oldest_open_period && call.still_at_risk().is_none();
            if is_past || !is_needed(meter, policy, &call, now, &mut covered).await? {
                unneeded.extend(call.rows);
            }
        }
        ledger::drop_rows(&meter.ledger, &unneeded).await?;
        tokio::time::sleep(PAUSE).await;
    }
}

/// Where a period began in the middle of a total, its first hours are summed from rows until it ends. And
/// an amount at risk can be released only while its row is there.
async fn is_needed(
    meter: &Meter,
    policy: &Policy,
    call: &CallRows,
    now: Time,
    covered: &mut HashMap<(Subject, Window), Window>,
) -> anyhow::Result<bool> {
    let row = call.first();
    for budget in meter.limits.of_row(policy, row, now).await?.budgets {
        if counts_risk(&budget, call) {
            return Ok(true);
        }
        let (window, day) = (budget.window, row.time.start_of_utc_day());
        // A total lies within one UTC day, so only a period that begins later in this row's can cut its total.
        if day < window.start && window.contains(row.time) {
            let key = (budget.subject, window);
            if !covered.contains_key(&key) {
                covered.insert(key.clone(), ledger::covered_by_totals(&meter.ledger.db, &key.0, window).await?);
            }
            if !covered[&key].contains(row.time) {
                return Ok(true);
            }
        }
    }
    Ok(false)
}

fn counts_risk(budget: &EffectiveBudget, call: &CallRows) -> bool {
    let at_risk = call.rows.iter().map(|row| at_risk_on(&row.clone().into(), budget)).fold(0, i64::saturating_add);
    at_risk > 0 && budget.window.contains(call.first().time)
}

fn longest_period(policy: &Policy, now: Time) -> Duration {
    let schedules = policy.all_budgets().map(|budget| budget.resets).filter(|&resets| resets != Schedule::Never);
    let periods = schedules.map(|resets| resets.window(now, &policy.timezone, None));
    periods.map(|period| period.end.since(period.start)).max().unwrap_or_default()
}
