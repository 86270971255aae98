//! Turns a policy file into a `Policy`, refusing whatever can't work as written.

use std::sync::Arc;
use std::time::Duration;

use jiff::tz::TimeZone;
use sha2::{Digest, Sha256};

use super::amount::AmountParser;
use super::file::{CreditFile, LoopsFile, PlanFile, PolicyFile, TaskFile};
use super::load_limits::{LimitLoader, not_negative, positive_count};
use super::number::{parse_count, parse_duration, parse_period_ms, show_duration};
use super::scalar::{Scalar, by_name, model_list, optional};
use super::yaml::{parse_yaml, quoted, unknown_name};
use super::{Credit, DEFAULT_TASK, Limits, LoopRule, Measure, Plan, Policy, PolicyError, Task};
use crate::types::{Money, Name};

const DEFAULT_MAX_WAIT: Duration = Duration::from_secs(30);
const LONGEST_MAX_WAIT: Duration = Duration::from_hours(24);
const MAX_SAME_REQUEST: u64 = 1000;

impl Policy {
    pub fn parse(text: &str) -> Result<Self, PolicyError> {
        let file: PolicyFile = parse_yaml(text)?;
        let credits = by_name(&file.credits, credit)?;
        let plain = TaskFile::default();
        let mut tasks = by_name(&file.tasks, |name, file| task(name.name()?, file.as_ref().unwrap_or(&plain)))?;
        tasks.entry(DEFAULT_TASK.into()).or_insert(task(DEFAULT_TASK.into(), &plain)?);

        let amounts = AmountParser { credits: &credits };
        let global = match &file.global {
            Some(global) => {
                LimitLoader::global(amounts, &tasks).load(&global.budgets, &global.governors, &global.concurrency)?
            }
            None => Limits::default(),
        };
        let mut loader = LimitLoader::for_plans(amounts, &tasks);
        let plans = by_name(&file.plans, |name, file| plan(name.name()?, file, amounts, &mut loader))?;

        let find_plan = |name: &str| plans.get(name).cloned().ok_or_else(|| unknown_name("plan", name, plans.keys()));
        let default_plan = file.default_plan.read(find_plan)?;
        Ok(Self {
            anonymous_plan: optional(&file.anonymous_plan, find_plan)?.unwrap_or_else(|| default_plan.clone()),
            default_plan,
            plans,
            timezone: optional(&file.timezone, time_zone)?.unwrap_or(TimeZone::UTC),
            tasks,
            credits,
            global,
            version: Self::version_of(text),
            text: text.into(),
            trial: None,
        })
    }

    pub fn version_of(text: &str) -> Name {
        let hash = Sha256::digest(text);
        compact_str::format_compact!("{:02x}{:02x}{:02x}", hash[0], hash[1], hash[2])
    }
}

pub fn time_zone(name: &str) -> Result<TimeZone, String> {
    TimeZone::get(name).ok().filter(|zone| !zone.is_unknown()).ok_or_else(|| {
        let known = jiff::tz::db().available().map(|zone| zone.to_string());
        format!("{} Use a name from the system's tzdata, such as Europe/Berlin", unknown_name("time zone", name, known))
    })
}

fn credit(name: &Scalar, file: &Option<CreditFile>) -> Result<Credit, PolicyError> {
    if Measure::built_in(&name.text).is_some() {
        return Err(name.error(format!("{} is a built-in unit: give the credit another name", quoted(&name.text))));
    }
    Ok(Credit { unit: file.as_ref().and_then(|file| file.unit.as_ref()).map(Scalar::name).transpose()? })
}

fn task(name: Name, file: &TaskFile) -> Result<Arc<Task>, PolicyError> {
    Ok(Arc::new(Task {
        name,
        unlimited: file.unlimited.unwrap_or(false),
        background: file.background.unwrap_or(false),
        max_wait: optional(&file.max_wait, max_wait)?.unwrap_or(DEFAULT_MAX_WAIT),
        passage_tag: optional(&file.passage_tag, passage_tag)?,
        models: model_list(&file.models)?,
        max_input_tokens: optional(&file.max_input_tokens, |text| positive_count(text, "tokens"))?,
        instructions: file.instructions.clone().filter(|text| !text.trim().is_empty()),
    }))
}

fn max_wait(text: &str) -> Result<Duration, String> {
    let wait = parse_duration(text)?;
    if wait > LONGEST_MAX_WAIT {
        return Err(format!("`max_wait` can be at most {}", show_duration(LONGEST_MAX_WAIT.as_millis() as i64)));
    }
    Ok(wait)
}

fn passage_tag(text: &str) -> Result<Name, String> {
    if text.is_empty() || !text.chars().all(|letter| letter.is_alphanumeric() || "_-.:".contains(letter)) {
        return Err(format!("{} is not a tag's name: for <document>, write `document`", quoted(text)));
    }
    Ok(text.into())
}

fn plan(
    name: Name,
    file: &PlanFile,
    amounts: AmountParser,
    loader: &mut LimitLoader,
) -> Result<Arc<Plan>, PolicyError> {
    let limits = loader.load(&file.budgets, &file.governors, &file.concurrency)?;
    let price = optional(&file.price, |text| not_negative(text, amounts.amount(text, Some(&Measure::Usd))?.1))?;
    Ok(Arc::new(Plan {
        name,
        price: price.map(Money::from_nanodollars),
        markup: optional(&file.markup, str::parse)?.unwrap_or_default(),
        upgrade_url: optional(&file.upgrade_url, upgrade_url)?,
        models: model_list(&file.models)?,
        limits: Limits { loops: file.loops.as_ref().map(loop_rule).transpose()?, ..limits },
    }))
}

/// Checks an upgrade link only loosely. The app decides what to do with it, so a path or the app's own scheme is fine.
fn upgrade_url(text: &str) -> Result<String, String> {
    if text.is_empty() || text.contains(|letter: char| letter.is_whitespace() || letter.is_control()) {
        return Err(format!("{} is not a link, such as https://example.com/upgrade", quoted(text)));
    }
    Ok(text.to_owned())
}

fn loop_rule(file: &LoopsFile) -> Result<LoopRule, PolicyError> {
    let span = |text: &str| parse_period_ms(text).map(|ms| Duration::from_millis(ms.unsigned_abs()));
    let same_request = file.same_request.read(|text| match parse_count(text, "requests")? {
        count @ 1..=MAX_SAME_REQUEST => Ok(count as u32),
        _ => Err(format!("`same_request` must be from 1 to {MAX_SAME_REQUEST}")),
    })?;
    Ok(LoopRule { same_request, within: file.within.read(span)?, block_for: optional(&file.block_for, span)? })
}
