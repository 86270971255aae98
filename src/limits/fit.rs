//! Finding the best version of a call that the hard budgets can pay for, and its cap.

use super::decide::{Situation, Stop};
use super::ladder::Levels;
use super::variant::{Liberties, Variant};
use super::{Amounts, Cause, Refusal};
use crate::policy::Measure;
use crate::types::{Money, Scope, Shortened};

/// A cap that few answers reach. Later steps are tried before a call is given less.
pub(super) const USEFUL_CAP: u64 = 4096;
/// Stands in for the maximum output of a model that states none.
const ASSUMED_MAXIMUM: u64 = 16_384;

pub(super) struct Fitted<'a> {
    pub variant: Variant<'a>,
    /// The cap that goes upstream, whoever set it.
    pub cap: Option<u64>,
    /// The budget whose room lowered the cap.
    pub lowered_by: Option<usize>,
}

/// What one hard budget can pay for, in output tokens for each answer. `None`: not even the input.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Purse {
    budget: usize,
    buys: Option<u64>,
    unheld_buys: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Size {
    Fits { cap: Option<u64>, lowered_by: Option<usize> },
    Busy { budget: usize },
    TooBig { budget: usize },
}

impl<'a> Situation<'a> {
    pub fn fit(&self) -> Result<Fitted<'a>, Stop> {
        let fitted = self.descend(true);
        // A swap can land on a model whose own budget is spent, while the model asked for still has room.
        let by_model = self.applied.budgets.iter().any(|budget| budget.rule.filter.models.is_some());
        if by_model && matches!(&fitted, Err(Stop::Refuse(refusal)) if refusal.cause != Cause::Busy) {
            return self.descend(false).or_else(|stop| if let Stop::Measure(_) = stop { Err(stop) } else { fitted });
        }
        fitted
    }

    /// Starts from the steps already reached, and takes later ones for as long as a budget is short.
    fn descend(&self, may_swap: bool) -> Result<Fitted<'a>, Stop> {
        let mut levels = self.levels_reached();
        let mut liberties = Liberties { may_swap, must_trim: false };
        loop {
            let variant = self.variant(&levels, liberties)?;
            let (size, short) = self.size(&variant, &levels, may_swap);
            // A count is a looser promise than the bytes, so a call that only has to wait for other holds waits.
            let is_hampered = short.is_some()
                || match size {
                    Size::Fits { lowered_by, .. } => lowered_by.is_some(),
                    Size::Busy { .. } => self.call.is_last_try,
                    Size::TooBig { .. } => true,
                };
            if is_hampered && !variant.text.is_measured && self.text_matters(&variant, &levels, may_swap)? {
                return Err(Stop::Measure(variant.text.of));
            }
            if variant.text.skipped_trim && is_hampered {
                liberties.must_trim = true;
                continue;
            }
            if let Some(budget) = short {
                levels[budget] += 1;
                continue;
            }
            return match size {
                Size::Fits { cap, lowered_by } => Ok(Fitted { variant, cap, lowered_by }),
                Size::Busy { budget } => Err(Stop::Refuse(self.refusal(Cause::Busy, budget))),
                Size::TooBig { budget } => {
                    let mut refusal = self.refusal(self.cause_of_shortfall(&variant, budget), budget);
                    refusal.is_for_input = self.fits_without_input(&variant, &levels, may_swap);
                    Err(Stop::Refuse(refusal))
                }
            };
        }
    }

    /// Whether the call would fare better with no text at all. If not, counting its tokens is wasted.
    fn text_matters(&self, variant: &Variant<'a>, levels: &Levels, grace: bool) -> Result<bool, Stop> {
        let (input_bound, quote) = self.priced(variant.model, &Shortened { text_bound: 0, ..variant.text.found })?;
        let empty = Variant { input_bound, quote, ..variant.clone() };
        Ok(self.size(&empty, levels, grace) != self.size(variant, levels, grace))
    }

    fn fits_without_input(&self, variant: &Variant<'a>, levels: &Levels, grace: bool) -> bool {
        variant.model.quote(self.call.facts, 0, self.applied.now).is_ok_and(|quote| {
            let empty = Variant { input_bound: 0, quote, ..variant.clone() };
            !matches!(self.size(&empty, levels, grace).0, Size::TooBig { .. })
        })
    }

    /// The variant's size, and a budget that is short of a useful cap and has a later step to try.
    fn size(&self, variant: &Variant<'_>, levels: &Levels, grace: bool) -> (Size, Option<usize>) {
        let purses = self.purses(variant, levels, grace);
        let takes_cap = self.call.facts.route.takes_cap();
        let largest = variant.model.max_output_tokens.unwrap_or(ASSUMED_MAXIMUM);
        let wanted = variant.wanted_cap.unwrap_or(largest);
        let (useful, smallest) = match takes_cap {
            true => (wanted.min(largest).min(USEFUL_CAP).max(variant.smallest_cap), variant.smallest_cap),
            false => (0, 0),
        };
        let has_later_step = |budget: usize| levels[budget] < self.applied.budgets[budget].rule.degrade.len();
        let short = (purses.iter())
            .filter(|purse| purse.buys < Some(useful) && has_later_step(purse.budget) && !self.call.degrade_off)
            .min_by_key(|purse| purse.buys)
            .map(|purse| purse.budget);

        let Some(tightest) = purses.iter().min_by_key(|purse| purse.buys) else {
            return (Size::Fits { cap: variant.wanted_cap, lowered_by: None }, None);
        };
        let Some(buys) = tightest.buys.filter(|&buys| buys >= smallest) else {
            return (Size::TooBig { budget: tightest.budget }, short);
        };
        let (mut cap, mut lowered_by) = (variant.wanted_cap, None);
        let is_free = buys == u64::MAX;
        if takes_cap && !is_free && cap.is_none_or(|cap| cap > buys) {
            let share = purses.iter().map(|purse| self.share(purse)).min().unwrap_or_default();
            let stays_uncapped = cap.is_none() && variant.model.max_output_tokens.is_some_and(|most| most <= share);
            cap = (!stays_uncapped).then(|| share.max(useful).min(wanted).min(largest).min(buys));
            lowered_by = (buys < variant.wanted_cap.unwrap_or(useful)).then_some(tightest.budget);
        }

        let needed = if takes_cap { cap.unwrap_or(largest) } else { 0 };
        let busiest = purses.iter().min_by_key(|purse| purse.unheld_buys).unwrap_or(tightest);
        let size = match busiest.unheld_buys {
            Some(unheld) if unheld >= needed => Size::Fits { cap, lowered_by },
            Some(unheld) if unheld >= smallest && self.call.is_last_try => {
                Size::Fits { cap: Some(unheld.min(largest)), lowered_by: Some(busiest.budget) }
            }
            _ => Size::Busy { budget: busiest.budget },
        };
        (size, short)
    }

    /// A call with no cap that fits may hold only this much, so that it can't lock out the next one.
    fn share(&self, purse: &Purse) -> u64 {
        let is_pooled = matches!(self.applied.budgets[purse.budget].rule.per, Scope::Org | Scope::Global);
        purse.unheld_buys.unwrap_or_default() / if is_pooled { 100 } else { 10 }
    }

    fn purses(&self, variant: &Variant<'_>, levels: &Levels, grace: bool) -> smallvec::SmallVec<[Purse; 8]> {
        let budgets = self.applied.with_standings(self.standings).enumerate();
        budgets
            .filter(|&(index, (budget, _))| self.refuses(index) && budget.rule.filter.has_model(&variant.model.name))
            .map(|(index, (budget, standing))| {
                let fully_degraded = grace && !self.call.degrade_off && levels[index] == budget.rule.degrade.len();
                let room = budget.room(standing, fully_degraded);
                let buys = |room| self.buys(variant, &budget.rule.measure, room);
                let (unheld, whole) = ((room - standing.held).max(0), buys(room));
                Purse { budget: index, buys: whole, unheld_buys: if unheld == room { whole } else { buys(unheld) } }
            })
            .collect()
    }

    fn buys(&self, variant: &Variant<'_>, measure: &Measure, room: i64) -> Option<u64> {
        let uncapped = || variant.model.uncapped_output(self.call.facts);
        let tokens = match measure {
            Measure::Usd => variant.quote.output_tokens_within(Money::from_nanodollars(room))?,
            Measure::Tokens => room.unsigned_abs().checked_sub(variant.input_bound)?.checked_sub(uncapped())?,
            Measure::Requests | Measure::Credit(_) => (room >= 1).then_some(u64::MAX)?,
        };
        Some(if tokens == u64::MAX { tokens } else { tokens / self.call.facts.n })
    }

    /// The most output that a call with this cap can be billed for.
    pub fn output_bound(&self, variant: &Variant<'_>, cap: Option<u64>) -> u64 {
        let each = cap.or(variant.model.max_output_tokens).unwrap_or(ASSUMED_MAXIMUM);
        if self.call.facts.route.takes_cap() { each.saturating_mul(self.call.facts.n) } else { 0 }
    }

    fn cause_of_shortfall(&self, variant: &Variant<'_>, index: usize) -> Cause {
        let (budget, standing) = (&self.applied.budgets[index], &self.standings.budgets[index]);
        if budget.has_reached(budget.rule.warn_at, standing) {
            return Cause::Spent;
        }
        let output = self.output_bound(variant, Some(variant.smallest_cap));
        let tokens = i64::try_from(variant.input_bound.saturating_add(output)).unwrap_or(i64::MAX);
        let least = Amounts { amount: variant.quote.total(output).nanodollars(), tokens, requests: 1 };
        Cause::TooExpensive { needed: least.in_measure(&budget.rule.measure), remaining: budget.remaining(standing) }
    }

    fn refusal(&self, cause: Cause, budget: usize) -> Box<Refusal> {
        Refusal::by_budget(cause, &self.applied.budgets[budget], &self.standings.budgets[budget])
    }
}
