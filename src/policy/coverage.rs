//! The kinds of call that a plan allows, and which of its dollar budgets count each.

use super::{Budget, Filter, Limits, Plan, Policy, Task};
use crate::types::{Name, intersect_models};

/// A plan, or the `global` section.
#[derive(Clone, Copy)]
pub(super) struct Section<'a> {
    pub policy: &'a Policy,
    pub plan: Option<&'a Plan>,
    pub limits: &'a Limits,
}

/// The calls of one task to one allowed model, or to all the models of an allowed pattern.
#[derive(Clone)]
pub(super) struct CallKind<'a> {
    pub task: &'a str,
    pub model: Name,
}

impl CallKind<'_> {
    /// Whether the budget counts all of these calls. Narrower filters never add up to a whole pattern, since a model
    /// may yet be added that none of them matches.
    pub fn is_counted_by(&self, budget: &Budget) -> bool {
        budget.filter.has_task(self.task) && budget.filter.has_model(&self.model)
    }
}

impl<'a> Section<'a> {
    /// Every plan, then `global`.
    pub fn all(policy: &'a Policy) -> impl Iterator<Item = Self> {
        let plans = policy.plans.values().map(move |plan| Self { policy, plan: Some(plan), limits: &plan.limits });
        plans.chain([Self { policy, plan: None, limits: &policy.global }])
    }

    pub fn title(self) -> String {
        self.plan.map_or_else(|| "`global`".to_owned(), |plan| format!("plan `{}`", plan.name))
    }

    pub fn dollar_budgets(self) -> impl Iterator<Item = &'a Budget> {
        self.limits.budgets.iter().map(AsRef::as_ref).filter(|budget| budget.measure.is_dollars())
    }

    /// The tasks that the section's limits can count. For a plan that leaves out the `unlimited` ones.
    pub fn tasks(self) -> impl Iterator<Item = &'a Task> {
        self.policy.tasks.values().map(AsRef::as_ref).filter(move |task| self.plan.is_none() || !task.unlimited)
    }

    pub fn call_kinds(self) -> Vec<CallKind<'a>> {
        self.tasks().flat_map(|task| self.call_kinds_of(task)).collect()
    }

    pub fn call_kinds_of(self, task: &'a Task) -> Vec<CallKind<'a>> {
        self.allowed_models(task).into_iter().map(|model| CallKind { task: &task.name, model }).collect()
    }

    /// The names and patterns that both the plan and the task allow.
    pub fn allowed_models(self, task: &Task) -> Vec<Name> {
        let lists = self.plan.and_then(|plan| plan.models.as_ref()).into_iter().chain(&task.models);
        lists.fold(vec!["*".into()], |allowed, list| intersect_models(&allowed, list))
    }

    /// Whether a filter counts any call that this task may make.
    pub fn counts_some(self, filter: &Filter, task: &Task) -> bool {
        let allowed = self.allowed_models(task);
        let overlaps = |models: &Vec<Name>| {
            !intersect_models(models, &allowed).is_empty() || allowed.iter().any(|model| filter.has_model(model))
        };
        filter.has_task(&task.name) && filter.models.as_ref().is_none_or(overlaps)
    }
}
