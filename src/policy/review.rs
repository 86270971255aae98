//! Finds the gaps in a policy that loads, but doesn't do what its author probably meant.

use serde::Serialize;

use super::coverage::{CallKind, Section};
use super::step_review::LadderReview;
use super::worst_case::totals;
use super::{Measure, Percent, Policy, Task};
use crate::pricing::Catalogue;
use crate::types::{Scope, Time};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Review {
    /// The ways in which a call can escape all of its plan's dollar budgets.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}

impl Policy {
    /// Looks for problems and likely mistakes. Swaps are judged by the prices at `now`.
    pub fn review(&self, catalogue: &Catalogue, now: Time) -> Review {
        let mut review = Review::default();
        for task in self.tasks.values().filter(|task| task.unlimited) {
            let name = &task.name;
            review
                .warnings
                .push(format!("task `{name}` is unlimited: only `global` bounds it, and plans' totals leave it out"));
        }
        for section in Section::all(self) {
            let escapes: Vec<String> = section.tasks().filter_map(|task| escape(section, task)).collect();
            if escapes.is_empty() && totals(section).iter().any(|total| total.month_usd.is_none()) {
                let what = if section.plan.is_some() { "what one user can spend" } else { "the whole bill" };
                review.warnings.push(format!("{}: no hard dollar budget bounds {what}", section.title()));
            }
            // Escaping the global budgets is only a warning, since a plan's budgets may bound those calls.
            if section.plan.is_some() { &mut review.problems } else { &mut review.warnings }.extend(escapes);
            review.warnings.extend(idle_limits(section));
            review.warnings.extend(unspent_markup(section));
            review.warnings.extend(cost_after_price(self, section));
            for budget in &section.limits.budgets {
                review.warnings.extend(LadderReview::new(section, budget, catalogue, now).warnings());
            }
        }
        review
    }
}

/// Describes how a call of this task can escape every dollar budget, in a section that has some. A `soft` or `observe`
/// budget counts as covering a call, since the author chose that mode.
fn escape(section: Section<'_>, task: &Task) -> Option<String> {
    section.dollar_budgets().next()?;
    let kinds = section.call_kinds_of(task);
    let is_counted = |kind: &CallKind<'_>, in_a_run: bool| {
        section.dollar_budgets().any(|budget| kind.is_counted_by(budget) && (in_a_run || budget.per != Scope::Run))
    };
    let escaping = kinds.iter().find(|kind| !is_counted(kind, false))?;
    let how = if is_counted(escaping, true) {
        " when a call names no run. Add a budget that isn't `per: run`"
    } else if section.dollar_budgets().any(|budget| section.counts_some(&budget.filter, task)) {
        " on some models. Add a budget without `models`, or limit the plan's `models`"
    } else if section.plan.is_some() {
        ". Count it in one, or mark the task `unlimited: true`"
    } else {
        ""
    };
    Some(format!("{}: task `{}` escapes every dollar budget{how}", section.title(), task.name))
}

/// A warning for each limit whose filter no call can match.
fn idle_limits(section: Section<'_>) -> impl Iterator<Item = String> {
    let budgets = section.limits.budgets.iter().map(|limit| (&limit.name, &limit.filter));
    let governors = section.limits.governors.iter().map(|limit| (&limit.name, &limit.filter));
    let caps = section.limits.concurrency.iter().map(|limit| (&limit.name, &limit.filter));
    budgets.chain(governors).chain(caps).filter_map(move |(name, filter)| {
        let is_used = section.tasks().any(|task| section.counts_some(filter, task));
        let why = "its tasks are all unlimited or excepted, or may not use its models";
        (!is_used).then(|| format!("{}: `{name}` counts no calls, since {why}", section.title()))
    })
}

/// A warning for a markup that no budget charges, while one shows its users the cost.
fn unspent_markup(section: Section<'_>) -> Option<String> {
    section.plan.filter(|plan| plan.markup != Percent::default())?;
    let shown = section.dollar_budgets().next()?;
    section.dollar_budgets().all(|budget| budget.measure != Measure::Price).then(|| {
        let (title, name) = (section.title(), &shown.name);
        format!(
            "{title}: `{name}` counts cost, which its users can see. To charge the `markup`, give it `counts: price`"
        )
    })
}

/// A warning for a budget that counts cost, where a plan with a markup counts price under the same name.
fn cost_after_price(policy: &Policy, section: Section<'_>) -> Option<String> {
    section.plan?;
    let marked_up = policy.plans.values().filter(|plan| plan.markup != Percent::default());
    let of_price = marked_up.flat_map(|plan| plan.limits.budgets.iter().map(move |budget| (&plan.name, budget)));
    let (plan, budget) = of_price.filter(|(_, budget)| budget.measure == Measure::Price).find(|(_, budget)| {
        section.dollar_budgets().any(|own| own.name == budget.name && own.measure == Measure::Usd)
    })?;
    let (title, name) = (section.title(), &budget.name);
    Some(format!(
        "{title}: `{name}` counts cost, so whoever comes from `{plan}` sees what their calls cost. Give it `counts: price`"
    ))
}
