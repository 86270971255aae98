//! Whether the hard budgets can take on an amount at risk.

use std::sync::Arc;

use super::{Applied, AppliedBudget, Held, Standings, tallies};
use crate::policy::Mode;
use crate::types::{Row, Scope};

/// Whether `row` leaves the caller's amounts at risk within half of each of their own overdrafts, so that
/// interrupts never eat a limit. `others` are rows that the standings may lack.
pub fn can_risk(row: &Row, others: &[Arc<Row>], applied: &Applied, standings: &Standings) -> bool {
    let own = applied.with_standings(standings);
    own.filter(|(budget, _)| budget.rule.mode == Mode::Hard && budget.rule.per != Scope::Global).all(
        |(budget, standing)| {
            let more = at_risk(row, budget);
            let others =
                others.iter().filter(|other| other.counts_toward(&budget.subject)).map(|it| at_risk(it, budget));
            more == 0
                || others.chain([standing.at_risk]).fold(more, i64::saturating_add) <= budget.overdraft(standing) / 2
        },
    )
}

/// Whether a hold with this row fits beside all the others.
pub fn has_room_for(hold: &Row, applied: &Applied, standings: &Standings) -> bool {
    applied.with_standings(standings).filter(|(budget, _)| budget.rule.mode == Mode::Hard).all(|(budget, standing)| {
        Held::on(hold, &budget.rule).worst() <= budget.room(standing, false).unheld(standing).expected
    })
}

fn at_risk(row: &Row, budget: &AppliedBudget) -> i64 {
    let rule = &budget.rule;
    tallies(row, rule.per).filter_map(|tally| tally.at_risk(&rule.measure, &rule.filter)).sum()
}
