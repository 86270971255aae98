//! Loads the budgets, governors and concurrency caps of each plan, and of `global`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::amount::{AmountParser, MAX_PARTS};
use super::file::{BudgetFile, CommonFields, ConcurrencyFile, GovernorFile, StepFile};
use super::limit::Selector;
use super::number::parse_count;
use super::scalar::{Entries, Keyword, Scalar, by_name, model_list, names, optional};
use super::yaml::{quoted, unknown_name};
use super::{
    Budget, Concurrency, Filter, Governor, Limits, Measure, Mode, Percent, PolicyError, Portion, Schedule, Step, Task,
};
use crate::types::{Name, Scope, is_pattern};

const DEFAULT_WARN_AT: Percent = Percent::new(80);
const PLAN_SCOPES: &[Scope] = &[Scope::User, Scope::Org, Scope::Key, Scope::Run];
const PLAN_GOVERNOR_SCOPES: &[Scope] = &[Scope::User, Scope::Org, Scope::Key, Scope::Run, Scope::Ip];

pub(super) struct LimitLoader<'a> {
    amounts: AmountParser<'a>,
    tasks: &'a BTreeMap<Name, Arc<Task>>,
    is_global: bool,
    /// The unit of each limit name in the plans loaded so far. It must be the same in all, since usage and overrides
    /// follow a name from plan to plan.
    units: BTreeMap<Name, String>,
}

impl<'a> LimitLoader<'a> {
    pub fn for_plans(amounts: AmountParser<'a>, tasks: &'a BTreeMap<Name, Arc<Task>>) -> Self {
        Self { amounts, tasks, is_global: false, units: BTreeMap::new() }
    }

    pub fn global(amounts: AmountParser<'a>, tasks: &'a BTreeMap<Name, Arc<Task>>) -> Self {
        Self { is_global: true, ..Self::for_plans(amounts, tasks) }
    }

    pub fn load(
        &mut self,
        budgets: &Entries<BudgetFile>,
        governors: &Entries<GovernorFile>,
        concurrency: &Entries<ConcurrencyFile>,
    ) -> Result<Limits, PolicyError> {
        let mut limits = Limits::default();
        let mut taken = BTreeSet::new();
        for (name, file) in &budgets.0 {
            let budget = self.budget(name, file)?;
            self.claim(name, unit_name(&budget.measure), &mut taken)?;
            limits.budgets.push(Arc::new(budget));
        }
        for (name, file) in &governors.0 {
            let governor = self.governor(name, file)?;
            self.claim(name, unit_name(&governor.measure), &mut taken)?;
            limits.governors.push(Arc::new(governor));
        }
        for (name, file) in &concurrency.0 {
            self.claim(name, "calls in flight", &mut taken)?;
            limits.concurrency.push(Arc::new(self.concurrency(name, file)?));
        }
        Ok(limits)
    }

    fn claim(&mut self, written: &Scalar, unit: &str, taken: &mut BTreeSet<Name>) -> Result<(), PolicyError> {
        let name = written.name()?;
        if !taken.insert(name.clone()) {
            let rule = "budgets, governors and concurrency caps share one set of names";
            return Err(written.error(format!("the name `{name}` is used twice: {rule}")));
        }
        match self.units.insert(name.clone(), unit.to_owned()) {
            Some(earlier) if earlier != unit => Err(written.error(format!(
                "`{name}` counts {unit} here, but {earlier} in an earlier plan: a name has one unit in all plans"
            ))),
            _ => Ok(()),
        }
    }

    fn budget(&self, written: &Scalar, file: &BudgetFile) -> Result<Budget, PolicyError> {
        let name = written.name()?;
        let counts = optional(&file.counts, |text| self.amounts.measure(text))?;
        let (measure, limit) = file.limit.read(|text| {
            let (measure, parts) = self.amounts.amount(text, counts.as_ref())?;
            Ok((measure, not_negative(text, parts)?))
        })?;
        let (per, mode, filter) = self.common_fields(written, file.common_fields(), &measure, PLAN_SCOPES)?;
        let per_seat = file.per_seat.unwrap_or(false);
        if per_seat && per != Scope::Org {
            return Err(written.error(format!("`{name}` has `per_seat`, which needs `per: org`")));
        }
        let takes_grants = matches!(per, Scope::User | Scope::Org);
        if file.grants_apply == Some(true) && !takes_grants {
            return Err(written.error(format!("`{name}` has `grants_apply`, which needs `per: user` or `per: org`")));
        }
        let stop_at = optional(&file.stop_at, |text| stop_at(text, limit))?.unwrap_or(Percent::HUNDRED);
        let steps = file.degrade.as_deref().unwrap_or_default();
        if !steps.is_empty() && matches!(measure, Measure::Credit(_)) {
            return Err(written.error(format!("`{name}` counts a credit, so it has no calls to `degrade`")));
        }
        let usual = if measure.is_dollars() && !self.is_global { Portion::USUAL_OVERDRAFT } else { Portion::NONE };
        let resets = optional(&file.resets, str::parse)?.unwrap_or(Schedule::Never);
        let rollover = optional(&file.rollover, |text| match (resets, per) {
            (Schedule::Never, _) => Err(format!("`{name}` never resets, so it has no next period for a `rollover`")),
            (_, Scope::Run) => Err("`rollover` is not for a budget that is `per: run`".to_owned()),
            _ => self.portion("rollover", text, &measure),
        })?;
        Ok(Budget {
            rollover: rollover.unwrap_or(Portion::NONE),
            overdraft: optional(&file.overdraft, |text| self.overdraft(text, &measure))?.unwrap_or(usual),
            selector: Selector::new(&name, &measure, &filter).into(),
            resets,
            warn_at: optional(&file.warn_at, str::parse)?.unwrap_or(DEFAULT_WARN_AT),
            grants_apply: file.grants_apply.unwrap_or(takes_grants),
            show_as: file.show_as.as_ref().map(Scalar::name).transpose()?,
            // A soft budget never stops, so its ladder may go on past the limit.
            degrade: self.ladder(steps, (mode != Mode::Soft).then_some(stop_at))?,
            name,
            measure,
            limit,
            per,
            per_seat,
            filter,
            mode,
            stop_at,
        })
    }

    fn portion(&self, field: &str, text: &str, measure: &Measure) -> Result<Portion, String> {
        let read = match text.ends_with('%') {
            true => text.parse().map(|share| Portion { share: Some(share), most: MAX_PARTS }),
            false => (self.amounts.amount(text, Some(measure)))
                .and_then(|(_, parts)| Ok(Portion { share: None, most: not_negative(text, parts)? })),
        };
        read.map_err(|problem| format!("`{field}`: {problem}"))
    }

    fn overdraft(&self, text: &str, measure: &Measure) -> Result<Portion, String> {
        let overdraft = self.portion("overdraft", text, measure)?;
        if overdraft.of(MAX_PARTS) > 0 && !measure.can_be_at_risk() {
            return Err(format!("a budget of {measure} has no use for an `overdraft`, as they are never in doubt"));
        }
        Ok(overdraft)
    }

    fn ladder(&self, files: &[StepFile], stop_at: Option<Percent>) -> Result<Vec<Step>, PolicyError> {
        let mut ladder: Vec<Step> = Vec::new();
        for file in files {
            let step = self.step(file)?;
            let at = step.at;
            if let Some(earlier) = ladder.last().map(|step| step.at).filter(|earlier| *earlier > at) {
                let rule = "list `degrade` steps in ascending order of `at`";
                return Err(file.at.error(format!("the ladder is out of order, with {at} after {earlier}: {rule}")));
            }
            if let Some(stop_at) = stop_at.filter(|stop_at| at > *stop_at) {
                return Err(file.at.error(format!("a step at {at} is never reached, since `stop_at` is {stop_at}")));
            }
            ladder.push(step);
        }
        Ok(ladder)
    }

    fn step(&self, file: &StepFile) -> Result<Step, PolicyError> {
        let tokens = |text: &str| positive_count(text, "tokens");
        let step = Step {
            at: file.at.read(str::parse)?,
            model: by_name(&file.model, swap_target)?,
            max_tokens: optional(&file.max_tokens, tokens)?,
            reasoning_effort: file.reasoning_effort.as_ref().map(Keyword::read).transpose()?,
            max_input_tokens: optional(&file.max_input_tokens, tokens)?,
            keep_passages: optional(&file.keep_passages, |text| parse_count(text, "passages"))?,
            pace: optional(&file.pace, |text| Ok(self.amounts.rate(text, Some(&Measure::Requests))?.flow))?,
        };
        let shortens = step.max_tokens.or(step.max_input_tokens).or(step.keep_passages).is_some();
        if !shortens && step.model.is_empty() && step.reasoning_effort.is_none() && step.pace.is_none() {
            let fields = "model, max_tokens, reasoning_effort, max_input_tokens, keep_passages, pace";
            return Err(file.at.error(format!("the step at {} does nothing. Give it any of: {fields}", step.at)));
        }
        Ok(step)
    }

    fn governor(&self, written: &Scalar, file: &GovernorFile) -> Result<Governor, PolicyError> {
        let counts = optional(&file.counts, |text| self.amounts.measure(text))?;
        let rate = file.rate.read(|text| self.amounts.rate(text, counts.as_ref()))?;
        let burst = optional(&file.burst, |text| match self.amounts.amount(text, Some(&rate.measure))? {
            (_, parts @ 1..) => Ok(parts),
            _ => Err(format!("the burst {} must be above zero", quoted(text))),
        })?;
        let (per, mode, filter) =
            self.common_fields(written, file.common_fields(), &rate.measure, PLAN_GOVERNOR_SCOPES)?;
        let burst = burst.unwrap_or(rate.default_burst);
        Ok(Governor { name: written.name()?, measure: rate.measure, rate: rate.flow, burst, per, filter, mode })
    }

    fn concurrency(&self, written: &Scalar, file: &ConcurrencyFile) -> Result<Concurrency, PolicyError> {
        let limit =
            file.limit.read(|text| not_negative(text, self.amounts.amount(text, Some(&Measure::Requests))?.1))?;
        let (per, mode, filter) = self.common_fields(written, file.common_fields(), &Measure::Requests, PLAN_SCOPES)?;
        Ok(Concurrency { name: written.name()?, limit, per, filter, mode })
    }

    /// Reads the fields that all limits share. `plan_scopes` are the scopes allowed in a plan, and the first is the
    /// default.
    fn common_fields(
        &self,
        name: &Scalar,
        file: CommonFields<'_>,
        measure: &Measure,
        plan_scopes: &[Scope],
    ) -> Result<(Scope, Mode, Filter), PolicyError> {
        let scopes = if self.is_global { &[Scope::Global] } else { plan_scopes };
        let per = file.per.as_ref().map_or(Ok(scopes[0]), |per| scope(per, scopes))?;
        let mode = file.mode.as_ref().map_or(Ok(Mode::Hard), Keyword::read)?;
        let refuse = |problem: &str| Err(name.error(format!("{} {problem}", quoted(&name.text))));
        if file.tasks.is_some() && file.except_tasks.is_some() {
            return refuse("has both `tasks` and `except_tasks`: give one of them");
        }
        if [file.tasks, file.models].iter().any(|list| list.as_ref().is_some_and(Vec::is_empty)) {
            return refuse("would count nothing, since its `tasks` or `models` is empty: leave that out to count all");
        }
        if file.models.is_some() && matches!(measure, Measure::Credit(_)) {
            return refuse("counts a credit, which is spent with no model: remove `models`");
        }
        let mut except_tasks = self.task_names(file.except_tasks)?.unwrap_or_default();
        if !self.is_global {
            except_tasks.extend(self.tasks.values().filter(|task| task.unlimited).map(|task| task.name.clone()));
        }
        except_tasks.sort_unstable();
        except_tasks.dedup();
        Ok((per, mode, Filter { tasks: self.task_names(file.tasks)?, except_tasks, models: model_list(file.models)? }))
    }

    fn task_names(&self, list: &Option<Vec<Scalar>>) -> Result<Option<Vec<Name>>, PolicyError> {
        match list.iter().flatten().find(|task| !self.tasks.contains_key(task.text.as_str())) {
            Some(unknown) => Err(unknown.error(unknown_name("task", &unknown.text, self.tasks.keys()))),
            None => names(list),
        }
    }
}

/// Cost and price are both dollars, so a grant or an override suits either.
fn unit_name(measure: &Measure) -> &str {
    if measure.is_dollars() { Measure::Usd.as_str() } else { measure.as_str() }
}

fn swap_target(from: &Scalar, target: &Scalar) -> Result<Name, PolicyError> {
    from.model()?;
    if is_pattern(&target.text) {
        return Err(
            target.error(format!("a swap needs one model to swap to, not the pattern {}", quoted(&target.text)))
        );
    }
    target.name()
}

fn scope(keyword: &Keyword<Scope>, allowed: &[Scope]) -> Result<Scope, PolicyError> {
    let Keyword { written, .. } = keyword;
    let choices = || allowed.iter().map(|scope| scope.as_str());
    let scope = keyword.read().map_err(|_| written.error(unknown_name("scope", &written.text, choices())))?;
    let reason = match scope {
        _ if allowed.contains(&scope) => return Ok(scope),
        _ if allowed == [Scope::Global] => "is for limits in a plan, since `global` has one counter for everyone",
        Scope::Ip => "is for governors only",
        _ => "is for limits in the `global` section",
    };
    let choices = choices().collect::<Vec<_>>().join(", ");
    Err(written.error(format!("`per: {}` {reason}. The choices here are: {choices}", scope.as_str())))
}

fn stop_at(text: &str, limit: i64) -> Result<Percent, String> {
    let stop_at: Percent = text.parse()?;
    if stop_at < Percent::HUNDRED {
        return Err(format!("`stop_at` must be at least 100%, not {stop_at}. To stop sooner, lower `limit`"));
    }
    if stop_at.of(limit) > 2 * MAX_PARTS {
        return Err(format!("`stop_at` is too large: {stop_at} of this limit can't be counted"));
    }
    Ok(stop_at)
}

pub(super) fn not_negative(text: &str, parts: i64) -> Result<i64, String> {
    if parts < 0 { Err(format!("{} can't be negative", quoted(text))) } else { Ok(parts) }
}

pub(super) fn positive_count(text: &str, of: &str) -> Result<u64, String> {
    match parse_count(text, of)? {
        0 => Err(format!("the number of {of} must be above zero")),
        count => Ok(count),
    }
}
