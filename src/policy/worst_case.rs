//! The most that a policy lets anyone spend.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::coverage::{CallKind, Section};
use super::{Budget, Measure, Mode, Policy};
use crate::types::{Money, Name, Scope};

/// What one dollar budget allows, or all of a plan's together. Grace, rollover and overdraft are included; grants and
/// overrides are not.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct WorstCase {
    /// The plan's name, or `None` for the `global` section.
    pub plan: Option<Name>,
    /// The budget's name, or `None` for a total.
    pub budget: Option<Name>,
    /// Whom the figure is for: a scope, `seat`, or several joined by `+`.
    pub per: String,
    pub resets: Option<String>,
    pub limit_usd: Option<Money>,
    /// The most in one period. `None` for a total, and for a budget that never refuses.
    pub period_usd: Option<Money>,
    /// The most in 31 days that start with a reset. `None` if there is no bound.
    pub month_usd: Option<Money>,
    pub note: String,
    /// The part of `period_usd` that only cache misses and amounts at risk can use.
    pub overdraft_usd: Option<Money>,
}

impl WorstCase {
    pub fn add_note(&mut self, more: &str) {
        self.note = if self.note.is_empty() { more.to_owned() } else { format!("{}; {more}", self.note) };
    }
}

impl Policy {
    /// For each plan and then for `global`: its dollar budgets, and their totals.
    pub fn worst_cases(&self) -> Vec<WorstCase> {
        let mut cases = Vec::new();
        for section in Section::all(self) {
            let plan = section.plan.map(|plan| plan.name.clone());
            let rows = section.dollar_budgets().map(|budget| of_budget(section, budget)).chain(totals(section));
            cases.extend(rows.map(|row| WorstCase { plan: plan.clone(), ..row }));
        }
        cases
    }

    /// Whether a trial's tasks or models take some calls past the global budgets that bound this policy's whole bill.
    pub fn trial_lifts_global_bound(&self) -> bool {
        self.trial.as_ref().is_some_and(|trial| trial.policy.bound(None) > self.bound(None))
    }

    /// Whether one user can spend no more in a month on this plan than on the default.
    pub fn is_as_strict_as_default(&self, plan: &Name) -> bool {
        self.bound(Some(plan)) <= self.bound(Some(&self.default_plan.name))
    }

    /// The least total of a plan, or of `global`, in nanodollars. With no bound it is the most that there can be.
    fn bound(&self, plan: Option<&Name>) -> i64 {
        let sections = Section::all(self).filter(|section| section.plan.map(|plan| &plan.name) == plan);
        sections.flat_map(totals).filter_map(|total| total.month_usd).min().map_or(i64::MAX, Money::nanodollars)
    }
}

fn of_budget(section: Section<'_>, budget: &Budget) -> WorstCase {
    let is_hard = budget.mode == Mode::Hard;
    let tasks: Vec<_> = section.tasks().map(|task| &*task.name).filter(|task| budget.filter.has_task(task)).collect();
    let carried = Money::from_nanodollars(budget.rollover.of(budget.limit));
    let notes = [
        (!is_hard).then(|| format!("{}: never refuses", budget.mode.as_str())),
        (budget.measure == Measure::Price).then(|| "price: the cost is no more".to_owned()),
        (carried > Money::ZERO).then(|| format!("with {carried} of rollover")),
        (budget.per == Scope::Run).then(|| "any number of runs".to_owned()),
        (tasks.len() < section.tasks().count()).then(|| format!("tasks: {}", tasks.join(", "))),
        budget.filter.models.as_ref().map(|models| format!("models: {}", models.join(", "))),
    ];
    WorstCase {
        plan: None,
        budget: Some(budget.name.clone()),
        per: payer(budget).to_owned(),
        resets: Some(budget.resets.to_string()),
        limit_usd: Some(Money::from_nanodollars(budget.limit)),
        overdraft_usd: is_hard.then(|| Money::from_nanodollars(budget.most_overdraft())),
        period_usd: is_hard.then(|| Money::from_nanodollars(budget.worst_case())),
        month_usd: bounds_a_month(budget).then(|| in_a_month(budget)),
        note: notes.into_iter().flatten().collect::<Vec<_>>().join("; "),
    }
}

/// A section's totals: one for each scope whose budgets count every call. If no scope's do, one for all scopes
/// together.
pub(super) fn totals(section: Section<'_>) -> Vec<WorstCase> {
    let kinds = section.call_kinds();
    let budgets: Vec<&Budget> = section.dollar_budgets().filter(|budget| bounds_a_month(budget)).collect();
    let mut by_payer: BTreeMap<&str, Vec<&Budget>> = BTreeMap::new();
    for budget in &budgets {
        by_payer.entry(payer(budget)).or_default().push(budget);
    }
    let mut covers: Vec<_> = by_payer.values().filter_map(|budgets| cheap_cover(budgets, &kinds)).collect();
    if covers.is_empty() {
        covers.extend(cheap_cover(&budgets, &kinds));
    }
    let default_payer = section.plan.map_or(Scope::Global, |_| Scope::User).as_str();
    if covers.is_empty() {
        let open = kinds.iter().filter(|kind| !budgets.iter().any(|budget| kind.is_counted_by(budget)));
        let note = format!("tasks with no bound: {}", joined(open.map(|kind| kind.task), ", "));
        return vec![WorstCase { per: default_payer.to_owned(), note, ..WorstCase::default() }];
    }
    let total = |cover: Vec<&Budget>| WorstCase {
        per: if cover.is_empty() { default_payer.into() } else { joined(cover.iter().map(|one| payer(one)), "+") },
        month_usd: Some(sum(&cover)),
        note: joined(cover.iter().map(|budget| budget.name.as_str()), " + "),
        ..WorstCase::default()
    };
    covers.into_iter().map(total).collect()
}

/// Finds a cheap set of budgets that together count every kind of call. The sum of any such set is a true bound. The
/// cheapest is a set cover problem, so this takes the better of two quick answers: a single budget, or all of them less
/// the largest that aren't needed.
fn cheap_cover<'a>(budgets: &[&'a Budget], kinds: &[CallKind<'_>]) -> Option<Vec<&'a Budget>> {
    let covers = |set: &[&Budget]| kinds.iter().all(|kind| set.iter().any(|budget| kind.is_counted_by(budget)));
    if !covers(budgets) {
        return None;
    }
    let mut needed = budgets.to_vec();
    needed.sort_by_key(|budget| in_a_month(budget));
    for place in (0..needed.len()).rev() {
        let budget = needed.remove(place);
        if !covers(&needed) {
            needed.insert(place, budget);
        }
    }
    let alone = budgets.iter().map(|budget| vec![*budget]).filter(|set| covers(set));
    alone.chain([needed]).min_by_key(|set| sum(set))
}

/// Whether the budget bounds a month's spend. A per-run budget doesn't, since a caller can always start another run.
fn bounds_a_month(budget: &Budget) -> bool {
    budget.mode == Mode::Hard && budget.per != Scope::Run
}

fn in_a_month(budget: &Budget) -> Money {
    Money::from_nanodollars(budget.worst_case().saturating_mul(budget.resets.periods_in_a_month()))
}

fn sum(budgets: &[&Budget]) -> Money {
    budgets.iter().map(|budget| in_a_month(budget)).sum()
}

fn payer(budget: &Budget) -> &'static str {
    if budget.per_seat { "seat" } else { budget.per.as_str() }
}

fn joined<'a>(names: impl Iterator<Item = &'a str>, separator: &str) -> String {
    names.collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(separator)
}
