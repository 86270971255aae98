//! Finds the parts of a ladder that can never apply, given the models in the catalogue.

use std::sync::Arc;

use super::coverage::Section;
use super::{Budget, Step};
use crate::facts::{CallFacts, Effort, Route};
use crate::pricing::{Catalogue, Model};
use crate::types::{Name, Time, allows_model, intersect_models, is_pattern};

/// Stands for the star, to make one of the models of a pattern.
const ANY_TEXT: &str = "…";

pub(super) struct LadderReview<'a> {
    section: Section<'a>,
    budget: &'a Budget,
    catalogue: &'a Catalogue,
    now: Time,
    /// The names and patterns that the budget's tasks may use.
    allowed: Vec<Name>,
    /// The models that write text, and that a step of this ladder could apply to.
    models: Vec<Arc<Model>>,
}

impl<'a> LadderReview<'a> {
    pub fn new(section: Section<'a>, budget: &'a Budget, catalogue: &'a Catalogue, now: Time) -> Self {
        let tasks = section.tasks().filter(|task| budget.filter.has_task(&task.name));
        let allowed = tasks.flat_map(|task| section.allowed_models(task)).collect();
        let review = Self { section, budget, catalogue, now, allowed, models: Vec::new() };
        let mut names = review.counted("*");
        names.extend(review.swaps().map(|(_, target)| target.clone()).filter(|target| review.is_allowed(target)));
        Self { models: review.served(&names).into_iter().filter(|model| writes_text(model)).collect(), ..review }
    }

    pub fn warnings(&self) -> Vec<String> {
        let ladder = format!("{}, budget `{}`", self.section.title(), self.budget.name);
        let mut warnings = Vec::new();
        for step in &self.budget.degrade {
            let swaps = step.model.iter().filter_map(|(from, to)| {
                let fault = if is_pattern(from) { self.against_pattern(from, to) } else { self.against_swap(from, to) };
                Some(format!("the swap of `{from}` for `{to}` can never apply. {}", fault?))
            });
            let others = [self.cap(step), self.effort(step), self.trim(step), self.passages(step)];
            let faults = swaps.chain(others.into_iter().flatten());
            warnings.extend(faults.map(|fault| format!("{ladder}, step at {}: {fault}", step.at)));
        }
        warnings.extend(self.unreachable_swaps().map(|fault| format!("{ladder}: {fault}")));
        warnings
    }

    /// Finds a ladder that was written for other providers than the configured ones.
    fn unreachable_swaps(&self) -> Option<String> {
        let sources: Vec<&str> = self.swaps().map(|(from, _)| from.as_str()).collect();
        let known = self.known(&sources);
        let has_provider = !self.served(&self.known(&["*"])).is_empty();
        (has_provider && !known.is_empty() && self.served(&known).is_empty()).then(|| {
            let sources = intersect_models(&sources, &["*"]).join("`, `");
            format!("the ladder's swaps match no model that can be called, since no provider serves `{sources}`.")
        })
    }

    /// A swap from a pattern is of use if it applies to any one model.
    fn against_pattern(&self, from: &str, to: &str) -> Option<String> {
        let known = self.known(&[from]);
        if known.is_empty() {
            return Some("The pattern matches no model.".to_owned());
        }
        self.served(&known).first()?;
        let counted = self.served(&self.counted(from));
        let others = counted.iter().filter(|model| model.name != to);
        let faults: Vec<String> = others.map(|model| self.against_swap(&model.name, to)).collect::<Option<_>>()?;
        let none = || "The pattern matches no other model that the plan may use and the budget counts.".to_owned();
        Some(faults.into_iter().next().unwrap_or_else(none))
    }

    fn against_swap(&self, from: &str, to: &str) -> Option<String> {
        let Some(asked) = self.catalogue.get(from) else {
            // Nobody can ask for a model whose provider isn't configured, so its swap is unused but not a mistake.
            return self.known(&[from]).is_empty().then(|| self.catalogue.explain_missing(from));
        };
        let Some(target) = self.catalogue.get(to) else { return Some(self.catalogue.explain_missing(to)) };
        let (old, new) = (asked.prices_at(self.now), target.prices_at(self.now));
        Some(if let Some(barred) = [from, &target.name].into_iter().find(|model| !self.is_allowed(model)) {
            format!("The plan, or the budget's tasks, may not use `{barred}`.")
        } else if !self.budget.filter.has_model(from) {
            format!("The budget doesn't count `{from}`.")
        } else if !asked.routes.iter().any(|route| route.takes_cap() && target.serves(*route)) {
            "They share no route that writes text, and embeddings are never swapped.".to_owned()
        } else if new.input.is_none() || new.output.is_none() {
            format!("`{to}` has no price.")
        } else if new.input >= old.input && new.output >= old.output {
            format!("`{to}` isn't cheaper.")
        } else {
            return None;
        })
    }

    fn cap(&self, step: &Step) -> Option<String> {
        let cap = step.max_tokens?;
        if self.all_models(|model| model.max_output_tokens.is_some_and(|most| most <= cap)) {
            return Some(format!("`max_tokens: {cap}` can never apply, since no model writes more."));
        }
        let efforts = self.budget.degrade.iter().filter(|other| other.at <= step.at).map(|step| step.reasoning_effort);
        let effort = efforts.flatten().next_back();
        let floor = |model: &Model| model.min_output_tokens(Route::Chat, effort);
        // Some model in the catalogue always needs a higher cap, so warn only if all do, or one of the ladder's targets
        // does.
        let too_low_for_all = self.all_models(|model| floor(model) > cap);
        let raised =
            self.models.iter().filter(|model| floor(model) > cap && (too_low_for_all || self.is_target(model)));
        let model = raised.min_by_key(|model| floor(model))?;
        let (name, floor) = (&model.name, floor(model));
        Some(format!(
            "`max_tokens: {cap}` is raised to the model's `min_output_tokens`, which is {floor} for `{name}`."
        ))
    }

    fn effort(&self, step: &Step) -> Option<String> {
        let wanted = step.reasoning_effort?;
        self.all_models(|model| model.lower_effort(&CallFacts::default(), Some(Effort::Max), wanted).is_none())
            .then(|| "`reasoning_effort` can never apply, since no model has a higher effort to lower.".to_owned())
    }

    fn trim(&self, step: &Step) -> Option<String> {
        let size = step.max_input_tokens?;
        self.all_models(|model| model.max_input_tokens.is_some_and(|most| most < size))
            .then(|| format!("`max_input_tokens: {size}` can never apply, since no model takes that much."))
    }

    fn passages(&self, step: &Step) -> Option<String> {
        step.keep_passages?;
        let is_marked = self.section.tasks().any(|task| task.passage_tag.is_some() && self.counts_task(&task.name));
        (!is_marked).then(|| "`keep_passages` can never apply, since none of its tasks has a `passage_tag`.".to_owned())
    }

    /// Whether `test` holds for every model. It is false while no provider is configured, since nothing is known then.
    fn all_models(&self, test: impl Fn(&Model) -> bool) -> bool {
        !self.models.is_empty() && self.models.iter().all(|model| test(model))
    }

    fn counts_task(&self, task: &str) -> bool {
        self.budget.filter.has_task(task)
    }

    fn is_allowed(&self, model: &str) -> bool {
        allows_model(Some(&self.allowed), model)
    }

    fn swaps(&self) -> impl Iterator<Item = (&Name, &Name)> {
        self.budget.degrade.iter().flat_map(|step| &step.model)
    }

    /// The part of these names and patterns that is in the catalogue, with a provider or without.
    fn known(&self, names: &[impl AsRef<str>]) -> Vec<Name> {
        intersect_models(names, &self.catalogue.names().collect::<Vec<_>>())
    }

    /// The part of a pattern that is in the catalogue, allowed, and counted by the budget.
    fn counted(&self, pattern: &str) -> Vec<Name> {
        let allowed = self.known(&intersect_models(&[pattern], &self.allowed));
        self.budget.filter.models.iter().fold(allowed, |allowed, models| intersect_models(&allowed, models))
    }

    /// The models among these that can be called, with one example for each pattern.
    fn served(&self, names: &[Name]) -> Vec<Arc<Model>> {
        names.iter().filter_map(|name| self.catalogue.get(&name.replace('*', ANY_TEXT))).collect()
    }

    fn is_target(&self, model: &Model) -> bool {
        self.swaps().any(|(_, target)| *target == model.name)
    }
}

fn writes_text(model: &Model) -> bool {
    model.routes.iter().any(|route| route.takes_cap())
}
