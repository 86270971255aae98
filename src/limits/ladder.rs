//! Which ladder steps apply to a call, and which value wins when several budgets have reached one.

use smallvec::SmallVec;

use super::context::Context;
use crate::policy::{Flow, Step};
use crate::types::Name;

/// How many of its steps apply, for each budget in `EffectiveLimits`.
pub(super) type LadderLevels = SmallVec<[usize; 8]>;

/// A step's value, and the budget that it came from.
#[derive(Clone, Copy, Debug)]
pub(super) struct StepValue<T> {
    pub value: T,
    pub budget: usize,
}

/// How many steps each budget has reached. Only settled spend counts, so parallel calls don't degrade each other.
pub(super) fn levels_reached(cx: &Context<'_>) -> LadderLevels {
    let levels = cx.limits.with_usage(cx.limit_usage).map(|(budget, budget_usage)| {
        budget.rule.degrade.iter().take_while(|step| budget.has_reached(step.at, budget_usage)).count()
    });
    levels.map(|level| if cx.call.degrade_off { 0 } else { level }).collect()
}

/// The value that applies for one field of a step. Within a budget the latest step wins, and across budgets the
/// smallest value.
pub(super) fn smallest_step_value<T: Ord + Copy>(
    cx: &Context<'_>,
    levels: &LadderLevels,
    model: &str,
    field: impl Fn(&Step) -> Option<T>,
) -> Option<StepValue<T>> {
    let wishes = active_steps(cx, levels, model)
        .filter_map(|(budget, steps)| Some(StepValue { value: steps.iter().rev().find_map(&field)?, budget }));
    wishes.min_by_key(|wish| wish.value)
}

/// The swaps to try, best first: the fullest budget's, and within a budget the latest step's. If one can't be used, the
/// next is tried.
pub(super) fn swap_candidates<'a>(cx: &Context<'a>, levels: &LadderLevels) -> Vec<StepValue<&'a Name>> {
    let asked = &cx.call.model.name;
    let mut swaps: Vec<_> = active_steps(cx, levels, asked)
        .flat_map(|(budget, steps)| {
            steps.iter().rev().filter_map(move |step| Some(StepValue { value: step.swap_for(asked)?, budget }))
        })
        .collect();
    swaps.sort_by_key(|swap| {
        std::cmp::Reverse(cx.limits.budgets[swap.budget].fullness(&cx.limit_usage.budgets[swap.budget]))
    });
    swaps
}

/// The pace that each budget has reached. Those in `observe` mode are included, since their buckets must be used to
/// show what would have happened.
pub(super) fn paces(cx: &Context<'_>, model: &str) -> impl Iterator<Item = StepValue<Flow>> {
    let levels = levels_reached(cx);
    cx.limits.budgets.iter().zip(levels).enumerate().filter_map(move |(index, (budget, level))| {
        let pace = budget.rule.degrade[..level].iter().rev().find_map(|step| step.pace)?;
        counts_either(cx, index, model).then_some(StepValue { value: pace, budget: index })
    })
}

fn active_steps<'a>(cx: &Context<'a>, levels: &LadderLevels, model: &str) -> impl Iterator<Item = (usize, &'a [Step])> {
    let ladders = cx.limits.budgets.iter().zip(levels).enumerate();
    ladders
        .filter(move |&(index, (_, &level))| level > 0 && cx.degrades(index) && counts_either(cx, index, model))
        .map(|(index, (budget, &level))| (index, &budget.rule.degrade[..level]))
}

/// Whether a budget counts the model asked for, or the one that will be sent.
fn counts_either(cx: &Context<'_>, budget: usize, model: &str) -> bool {
    let filter = &cx.limits.budgets[budget].rule.filter;
    filter.has_model(model) || filter.has_model(&cx.call.model.name)
}
