//! Deciding a spend of something that the app meters itself.

use super::throttle::Throttle;
use super::{Applied, Cause, Refusal, Standings, Taken};
use crate::policy::Mode;
use crate::types::WouldHave;

/// All or nothing. A negative amount always passes, and returns nothing to a governor.
pub fn decide_credit(
    amount: i64,
    applied: &Applied,
    standings: &Standings,
) -> Result<(Taken, Option<Box<WouldHave>>), Box<Refusal>> {
    let taken = check(amount, applied, standings, false)?;
    let rehearsed = applied.observes().then(|| check(amount, applied, standings, true).err()).flatten();
    Ok((taken, rehearsed.map(|refusal| super::decide::would_have_refused(&refusal))))
}

fn check(amount: i64, applied: &Applied, standings: &Standings, rehearsal: bool) -> Result<Taken, Box<Refusal>> {
    if amount <= 0 {
        return Ok(Taken::default());
    }
    let mut throttle = Throttle::new(applied, standings, rehearsal);
    throttle.governors(None, |_, _| amount);
    let taken = throttle.finish()?;
    let hard = (applied.with_standings(standings))
        .filter(|(budget, _)| budget.rule.mode == Mode::Hard || (rehearsal && budget.rule.mode == Mode::Observe));
    for (cause, counts_holds) in [(Cause::Spent, false), (Cause::Busy, true)] {
        let short = hard.clone().find(|(budget, standing)| {
            amount > budget.room(standing, true).expected - if counts_holds { standing.held } else { 0 }
        });
        if let Some((budget, standing)) = short {
            return Err(Refusal::by_budget(cause, budget, standing));
        }
    }
    Ok(taken)
}
