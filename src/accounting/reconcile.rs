//! What the ledger stores for an event about a call that it has rows for already.

use std::sync::Arc;

use crate::events::{Correction, Event, GrantDraw, Outcome, RiskRelease, Settlement, UsageSource};
use crate::limits::Amounts;
use crate::types::{AtRisk, RowId, Unit};

/// The event to store for `offered`, if any. `stored` finds the call's own event, its correction and its release, by id.
///
/// - An event is stored once, whoever offers it and however often.
/// - The real settlement of a call that was booked as interrupted is stored as a correction.
/// - A released call is left with exactly nothing at risk, whichever of its correction and its release comes first.
pub fn reconcile<'a>(offered: &Event, stored: impl Fn(RowId) -> Option<&'a Event>) -> Option<Event> {
    let is_estimate = |settlement: &Settlement| settlement.result.outcome == Outcome::Interrupted;
    let id = offered.id();
    match (offered, stored(id)) {
        (Event::Settlement(real), Some(Event::Settlement(booked)))
            if is_estimate(booked) && !is_estimate(real) && stored(id.of_correction()).is_none() =>
        {
            let mut correction = correction(booked, real);
            if stored(id.of_release()).is_some() {
                correction.at_risk = AtRisk::default();
            }
            Some(Event::Correction(Arc::new(correction)))
        }
        (_, Some(_)) => None,
        (Event::RiskRelease(release), None) => {
            let at_risk = match (stored(release.call), stored(release.call.of_correction())) {
                (Some(Event::Settlement(own)), Some(Event::Correction(later))) => -(own.charge.at_risk + later.at_risk),
                _ => release.at_risk,
            };
            Some(Event::RiskRelease(Arc::new(RiskRelease { at_risk, ..RiskRelease::clone(release) })))
        }
        (_, None) => Some(offered.clone()),
    }
}

/// What, added to `booked`, counts as `real` would have.
fn correction(booked: &Settlement, real: &Settlement) -> Correction {
    let (was, is) = (Amounts::of_call(booked), Amounts::of_call(real));
    let mut draws: Vec<GrantDraw> = Vec::new();
    // Grants are drawn on last, so they get back first.
    for draw in booked.draws.iter().rev() {
        let fall = match draw.unit {
            // A draw doesn't say whether its budget counts cost or price. The cost's fall is never too much for either.
            Unit::Usd | Unit::Credits => was.amount - is.amount,
            Unit::Tokens => was.tokens - is.tokens,
            Unit::Requests => was.requests - is.requests,
        };
        let same_budget = draws.iter().filter(|other| (&other.budget, &other.parent) == (&draw.budget, &draw.parent));
        let left = fall + same_budget.map(|other| other.unit.to_parts(other.amount)).sum::<i64>();
        let returned = left.min(draw.unit.to_parts(draw.amount));
        if returned > 0 {
            draws.push(GrantDraw { amount: draw.unit.to_decimal(-returned), ..draw.clone() });
        }
    }
    Correction {
        booked: booked.clone(),
        cost: real.charge.cost - booked.charge.cost,
        tokens: is.tokens - was.tokens,
        at_risk: real.charge.at_risk + -booked.charge.at_risk,
        source: if is.requests > 0 { real.charge.source } else { UsageSource::None },
        draws,
    }
}
