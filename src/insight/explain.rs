//! Explaining one ledger row in plain words.

use std::time::Duration;

use serde::Serialize;

use super::line::percent;
use super::{History, risk_words};
use crate::accounts::account_history;
use crate::db::DbError;
use crate::events::{Outcome, Row, UsageSource};
use crate::facts::Batching;
use crate::facts::CallFacts;
use crate::ledger::{Query, Reader, call_of, rows_at_risk, stored_policy};
use crate::policy::{Budget, Limits, Policy, Schedule, Step};
use crate::pricing::Catalogue;
use crate::types::{Decimal, Money, Name, RowId, Scope, Unit, Usage, allows_model};

#[derive(Debug, Serialize)]
pub struct Explanation {
    pub id: RowId,
    pub outcome: Outcome,
    pub limit: Option<Name>,
    pub cost_usd: Money,
    /// What the call has at risk now, after any correction or release.
    pub at_risk_usd: Money,
    /// The version of the policy that was in force.
    pub policy: Name,
    /// A sentence or two for each thing that happened.
    pub explanation: Vec<String>,
    #[serde(skip)]
    pub row: Row,
}

impl History {
    /// Explains the row with this id, or returns `None` if the ledger has none.
    pub async fn explain(&self, id: RowId) -> Result<Option<Explanation>, DbError> {
        let query = Query { id: Some(id), ..Query::default() };
        let Some(row) = Reader::new(self.db.clone(), query).next_page().await?.pop() else { return Ok(None) };
        let now = self.settings.policy.and_trial().find(|now| now.version == row.policy);
        let stored = stored_policy(&self.db, &row.policy).await?;
        let org = row.limit_org.as_ref().or(row.org.as_ref()).filter(|_| row.scope == Some(Scope::Org));
        let terms = account_history(&mut self.db.pool().acquire().await?, Scope::Org, org).await?;
        let org_plan = terms.before(row.time + Duration::from_millis(1)).and_then(|it| it.plan.as_ref());
        let explainer = RowExplainer { row: &row, policy: now.or(stored.as_ref()), org_plan };
        let in_force = match (explainer.policy, now.is_some()) {
            (_, true) => "which is still in force",
            (Some(_), false) => "which has since been changed",
            (None, false) => "whose text was not kept",
        };
        let risks = rows_at_risk(&self.db, call_of(&row)).await?;
        let at_risk_usd = risks.as_ref().map_or(Money::ZERO, |call| call.still_at_risk().total().usd);
        let parts = [
            row.error_message.as_ref().map(|message| format!("The caller was told: “{message}”")),
            explainer.batch(),
            explainer.changes(),
            explainer.usage_before(),
            explainer.rule(),
            explainer.ladder(),
            explainer.would_have(),
            explainer.delays(),
            explainer.charge(&self.settings.config.catalogue),
            explainer.price(),
            explainer.grants(),
        ];
        let mut explanation = vec![explainer.request(), explainer.ending()];
        // A correction or a release has its call's labels but not its details, so these parts are left out for it.
        explanation.extend(parts.into_iter().flatten().filter(|_| call_of(&row) == id));
        explanation.extend(risks.iter().filter(|call| call.id == id).flat_map(risk_words::describe));
        explanation.push(format!("This was under policy {}, {in_force}.", row.policy));
        let Row { outcome, limit, cost_usd, policy, .. } = row.clone();
        Ok(Some(Explanation { id, outcome, limit, cost_usd, at_risk_usd, policy, explanation, row }))
    }
}

/// A sentence on how a row's call ended, and why.
pub fn describe_ending(row: &Row) -> String {
    RowExplainer { row, policy: None, org_plan: None }.ending()
}

struct RowExplainer<'a> {
    row: &'a Row,
    policy: Option<&'a Policy>,
    /// If the row's limit is an org's, the plan that was stored for that org.
    org_plan: Option<&'a Name>,
}

/// `before`, the value and `after` joined, or an empty string if there is no value.
fn phrase(before: &str, value: Option<impl std::fmt::Display>, after: &str) -> String {
    value.map(|value| format!("{before}{value}{after}")).unwrap_or_default()
}

fn amount(amount: Decimal, unit: Option<Unit>) -> String {
    match unit {
        Some(Unit::Usd) => Money::from(amount).to_string(),
        Some(Unit::Tokens) => format!("{amount} tokens"),
        Some(Unit::Requests) => format!("{amount} requests"),
        Some(Unit::Credits) | None => amount.to_string(),
    }
}

impl RowExplainer<'_> {
    fn request(&self) -> String {
        let row = self.row;
        let who = [("user", &row.user), ("org", &row.org), ("plan", &row.plan), ("task", &row.task), ("key", &row.key)];
        let who: Vec<_> = who.iter().filter_map(|(what, name)| Some(format!("{what} `{}`", name.as_ref()?))).collect();
        let what = match (row.outcome, &row.credit, &row.model_requested) {
            _ if call_of(row) != row.id => format!("the call {} was admitted", call_of(row)),
            (Outcome::Adjustment, ..) => "an adjustment was made".to_owned(),
            (_, Some(credit), _) => {
                format!("a call asked to spend {} of the credit `{credit}`", row.amount.unwrap_or_default())
            }
            (_, _, Some(model)) => {
                let cap = phrase(", with a cap of ", row.request.as_ref().and_then(|request| request.cap), " tokens");
                format!("a call asked for the model `{model}`{cap}")
            }
            _ => "a call arrived".to_owned(),
        };
        format!("At {} {what} ({}).", row.time, who.join(", "))
    }

    fn model_ban(&self) -> Option<String> {
        let (policy, row) = (self.policy?, self.row);
        let (model, plan, task) = (row.model_requested.as_ref()?, row.plan.as_ref()?, row.task.as_ref()?);
        let lists = [("plan", plan, &policy.plans.get(plan)?.models), ("task", task, &policy.tasks.get(task)?.models)];
        let (what, name, _) = lists.iter().find(|(.., list)| !allows_model(list.as_deref(), model))?;
        Some(format!("the {what} `{name}` doesn't list that model"))
    }

    fn ending(&self) -> String {
        let row = self.row;
        let code = row.error_code.as_deref().unwrap_or_default();
        let answer = format!("{}{}", phrase(" with ", row.status, ""), phrase(" ", row.error_code.as_ref(), ""));
        let limit = row.limit.as_deref().unwrap_or_default();
        let reason = phrase(" The reason given: ", row.reason.as_ref(), "");
        let why = match code {
            "budget_exceeded" => {
                format!("the budget `{limit}` had too little left for even the smallest version of it")
            }
            "call_too_expensive" => format!("its worst case was more than all that was left of the budget `{limit}`"),
            "budget_busy" => {
                format!("other calls held what was left of the budget `{limit}` for as long as it could wait")
            }
            "rate_limited" if limit.is_empty() => "too many calls were waiting in the gateway".to_owned(),
            "rate_limited" => format!("calls came faster, or more at once, than `{limit}` allows"),
            "loop_detected" => "the same request had been sent too many times".to_owned(),
            "forbidden" => self.model_ban().unwrap_or_else(|| {
                "the account was blocked, or its key, plan or task doesn't allow this call".to_owned()
            }),
            "model_not_priced" => "the model, or something that the call uses, had no price".to_owned(),
            "unbounded_cost" => "nothing bounded what it could cost".to_owned(),
            "request_too_large" => "it was larger than the gateway or its task allows".to_owned(),
            "store_unavailable" => "spend could not be checked or recorded just then".to_owned(),
            "paused_after_failures" => "the provider had failed so many of this user's calls within an hour that \
                what it may have billed for them reached `provider_risk_limit`"
                .to_owned(),
            "shutting_down" => "the gateway was shutting down".to_owned(),
            _ => "the request was not valid".to_owned(),
        };
        match row.outcome {
            Outcome::Refused => {
                let folded = phrase(
                    " This row stands for ",
                    Some(row.count).filter(|&count| count > 1),
                    " refusals of this cause.",
                );
                format!("It was refused{answer}, because {why}.{folded}")
            }
            _ if code == "shutting_down" && row.outcome != Outcome::Adjustment => {
                format!("The gateway shut down before the answer was complete, and the caller was answered{answer}.")
            }
            Outcome::Served if code == "answer_cut_short" => {
                format!(
                    "The gateway's cap cut an answer that is no use unless whole, so the caller was answered{answer}."
                )
            }
            Outcome::Served if row.degraded.is_empty() => "It was served.".to_owned(),
            Outcome::Served => "It was served, but degraded.".to_owned(),
            Outcome::ProviderError if row.status.is_none() => {
                "No limit refused it. The provider gave no usable answer to this attempt, \
                 and any further attempt has a row of its own."
                    .to_owned()
            }
            Outcome::ProviderError => format!(
                "No limit refused it. The provider failed or turned it down, and the caller was answered{answer}."
            ),
            Outcome::Cancelled if row.request.as_ref().is_some_and(|request| request.batching.is_line()) => {
                "It never ran: its slice was cancelled, expired or wasn't sent, so its hold was released.".to_owned()
            }
            Outcome::Cancelled => "The caller left before the answer was complete.".to_owned(),
            Outcome::Interrupted => "The gateway stopped while the call was in flight.".to_owned(),
            Outcome::Adjustment if row.releases.is_some() => format!(
                "This row released the {} that it had at risk, and changed no cost.{reason}",
                risk_words::size(-row.at_risk.total())
            ),
            Outcome::Adjustment if row.corrects.is_some() => format!(
                "This row changed its cost by {}, and what it has at risk by {}.{reason}",
                row.cost_usd,
                risk_words::size(row.at_risk.total())
            ),
            Outcome::Adjustment => {
                let (budget, by) = (row.budget.as_deref().unwrap_or_default(), row.amount.unwrap_or_default());
                format!("It changed the usage of `{budget}` by {}.{reason}", amount(by, row.unit))
            }
        }
    }

    fn batch(&self) -> Option<String> {
        let request = self.row.request.as_ref()?;
        let price = match request.batching {
            Batching::InSlice => ", and went to the provider's batch API at the batch price",
            _ => "",
        };
        Some(format!("It was a line of the batch `{}`{price}.", request.batch.as_ref()?))
    }

    fn changes(&self) -> Option<String> {
        let (row, model) = (self.row, self.row.model.as_ref()?);
        let steps = row.degraded.iter().map(|step| match step.as_str() {
            "model" => format!("the model was swapped for `{model}`"),
            "max_tokens" => format!("the answer was capped{}", phrase(" at ", row.cap, " tokens")),
            "reasoning_effort" => "the reasoning effort was lowered".to_owned(),
            "max_input_tokens" => "the oldest turns were dropped".to_owned(),
            "keep_passages" => "the last passages were dropped".to_owned(),
            other => format!("the step `{other}` applied"),
        });
        let has_step = |field: &str| row.degraded.iter().any(|step| step == field);
        let cap = row.cap.filter(|_| !has_step("max_tokens"));
        let is_other = row.model_requested.as_ref().is_some_and(|asked| !asked.contains(model.as_str()));
        let others = [
            cap.map(|cap| format!("a cap of {cap} tokens was set so that the worst case fit every budget")),
            (is_other && !has_step("model")).then(|| format!("it went to the fallback `{model}`")),
            row.truncated.then(|| "that cap ended the answer".to_owned()),
        ];
        let changes: Vec<_> = steps.chain(others.into_iter().flatten()).collect();
        (!changes.is_empty()).then(|| format!("What changed: {}.", changes.join("; ")))
    }

    /// Every set of limits that could have the row's limit, with the likeliest plan first. It may be another
    /// plan's, through an override.
    fn limits(&self) -> impl Iterator<Item = &Limits> {
        let is_global = self.row.scope == Some(Scope::Global);
        self.policy.into_iter().flat_map(move |policy| {
            let own = self.org_plan.or(self.row.plan.as_ref()).and_then(|plan| policy.plans.get(plan));
            let of_plans = own.into_iter().chain(policy.plans.values()).map(|plan| &plan.limits);
            of_plans.filter(move |_| !is_global).chain([&policy.global])
        })
    }

    fn budget(&self) -> Option<&Budget> {
        let mut budgets = self.limits().flat_map(|limits| &limits.budgets);
        budgets.find(|budget| self.row.limit.as_ref() == Some(&budget.name)).map(AsRef::as_ref)
    }

    fn price(&self) -> Option<String> {
        let (markup, price) = (self.row.markup_percent, self.row.price_usd());
        (price != self.row.cost_usd).then(|| format!("With the plan's markup of {markup}, its price was {price}."))
    }

    fn usage_before(&self) -> Option<String> {
        let (row, name) = (self.row, self.row.limit.as_ref()?);
        let is_paced = row.error_code.as_deref() == Some("rate_limited") && self.budget().is_some();
        let (used, size) = row.used.zip(row.limit_amount).filter(|_| !is_paced)?;
        let unit = self.limits().find_map(|limits| limits.measure_of(name)).map(|measure| measure.unit());
        let parts = |amount| unit.unwrap_or(Unit::Credits).to_parts(amount);
        let share = phrase(" (", (parts(size) > 0).then(|| percent(parts(used), parts(size))), "%)");
        let held = row.held.filter(|held| *held != Decimal::default()).map(|held| amount(held, unit));
        let held = phrase(", and calls in flight held ", held, "");
        let whose = phrase(" of the parent org `", row.limit_org.as_ref(), "`");
        Some(format!(
            "Before it, `{name}`{whose} stood at {} of {}{share}{held}.",
            amount(used, unit),
            amount(size, unit)
        ))
    }

    fn rule(&self) -> Option<String> {
        let name = self.row.limit.as_ref()?;
        let whose = |per: Scope| {
            if per == Scope::Global { "for everyone together".to_owned() } else { format!("for each {}", per.as_str()) }
        };
        if let Some(budget) = self.budget() {
            let resets = match budget.resets {
                Schedule::Never => "never resets".to_owned(),
                own @ (Schedule::Billing | Schedule::Interval { .. }) => {
                    format!("resets on the customer's own schedule ({own})")
                }
                calendar => format!(
                    "resets on the schedule `{calendar}`, next at {}",
                    calendar.window(self.row.time, &self.policy?.timezone, None).end
                ),
            };
            let (limit, per, mode) = (budget.measure.show(budget.limit), whose(budget.per), budget.mode.as_str());
            return Some(format!(
                "The policy made `{name}` a {mode} budget of {limit} {per}, which stops at {} and {resets}.",
                budget.stop_at
            ));
        }
        self.limits().find_map(|limits| {
            let governor = limits.governors.iter().find(|it| it.name == *name).map(|it| {
                let (rate, burst) = (it.measure.show(it.rate.amount), it.measure.show(it.burst));
                let seconds = Decimal::from_billionths(i128::from(it.rate.period_ms) * 1_000_000);
                format!("a governor of {rate} every {seconds} s {}, with a burst of {burst}", whose(it.per))
            });
            let cap = limits.concurrency.iter().find(|it| it.name == *name);
            let cap = cap.map(|it| format!("a cap of {} calls at once {}", it.limit, whose(it.per)));
            let loops = limits.loops.filter(|_| name == "loops");
            let loops = loops.map(|it| format!("allow one request {} times within {:?}", it.same_request, it.within));
            Some(format!("The policy made `{name}` {}.", governor.or(cap).or(loops)?))
        })
    }

    fn ladder(&self) -> Option<String> {
        let (row, budget) = (self.row, self.budget()?);
        let parts = |amount: Option<Decimal>| amount.map(|amount| budget.measure.unit().to_parts(amount));
        let (used, size) = (parts(row.used)?, parts(row.limit_amount)?);
        let sets = |step: &Step, field: &Name| match field.as_str() {
            "model" => row.model.as_ref().is_some_and(|model| step.model.values().any(|target| target == model)),
            "max_tokens" => step.max_tokens.is_some(),
            "reasoning_effort" => step.reasoning_effort.is_some(),
            "max_input_tokens" => step.max_input_tokens.is_some(),
            _ => step.keep_passages.is_some(),
        };
        let steps = row.degraded.iter().map(|field| {
            let mut setting = budget.degrade.iter().filter(|step| sets(step, field));
            match (setting.clone().rfind(|step| step.at.reached(used, size)), setting.next()) {
                (Some(step), _) => format!("`{field}` is from its step at {}", step.at),
                (None, Some(step)) => {
                    format!("`{field}` is from its step at {}, taken early as the call did not fit without it", step.at)
                }
                (None, None) => format!("`{field}` is from another budget's ladder"),
            }
        });
        (!row.degraded.is_empty()).then(|| steps.collect::<Vec<_>>().join("; ") + ".")
    }

    fn would_have(&self) -> Option<String> {
        let would = self.row.would_have.as_ref()?;
        let effect = match &would.error_code {
            Some(code) => format!("refused it with {code}"),
            None if would.degraded.is_empty() => format!("set its cap{}", phrase(" to ", would.cap, " tokens")),
            None => format!("degraded it ({})", would.degraded.join(", ")),
        };
        Some(format!("`{}` only observes. Were it hard, it would have {effect}.", would.limit))
    }

    fn delays(&self) -> Option<String> {
        let Row { wait_ms, attempts, provider_rate_limits, .. } = *self.row;
        let waited = (wait_ms > 0).then(|| format!("It waited {wait_ms} ms for a limit."));
        let passed_over = self.row.passed_over.iter().map(|passed| {
            let (place, cause) =
                (passed.deployment.as_ref().unwrap_or(&passed.provider), passed.cause.replace('_', " "));
            format!("It was first sent to `{}` on `{place}`, and moved on: {cause}.", passed.model)
        });
        let attempts = attempts.saturating_sub(self.row.passed_over.iter().map(|passed| passed.attempts).sum());
        let retried = (attempts > 1 || provider_rate_limits > 0).then(|| {
            let limited =
                phrase(", of which it answered ", Some(provider_rate_limits).filter(|&it| it > 0), " with a 429");
            format!("Attempts at the provider: {attempts}{limited}.")
        });
        waited.into_iter().chain(passed_over).chain(retried).reduce(|one, other| format!("{one} {other}"))
    }

    fn charge(&self, catalogue: &Catalogue) -> Option<String> {
        let row = self.row;
        let source = match row.usage_source {
            _ if row.outcome == Outcome::Adjustment || row.credit.is_some() => return None,
            UsageSource::None if row.at_risk.is_none() => return Some("Nothing was charged.".to_owned()),
            UsageSource::None => return Some(format!("Nothing was charged. {}", self.hold())),
            UsageSource::Provider => "as the provider reported",
            UsageSource::Counted if row.outcome == Outcome::Served && row.error_code.is_none() => {
                "by the gateway's count, since the provider reported none"
            }
            UsageSource::Counted => "the known input and the output seen, since it ended before the provider's count",
            UsageSource::Hold if row.cost_usd == row.hold_usd => {
                "the worst case, since what the provider billed is unknown"
            }
            UsageSource::Hold => {
                "an estimate that was recorded with the hold, since what the provider billed is unknown"
            }
        };
        if let units @ 1.. = row.units.search_units {
            let (cost, plural) = (row.cost_usd, if units == 1 { "" } else { "s" });
            let tokens = phrase(" and ", Some(row.input_tokens).filter(|&tokens| tokens > 0), " input tokens");
            return Some(format!(
                "It was charged {cost} for {units} search unit{plural}{tokens}, {source}. {}",
                self.hold()
            ));
        }
        let of_which = |count: u64, what| phrase(" (", Some(count).filter(|&count| count > 0), what);
        let input = format!(
            "{} input tokens{}{}",
            row.input_tokens,
            of_which(row.cached_input_tokens, " cached)"),
            of_which(row.cache_write_tokens, " written to the cache)")
        );
        let output = format!("{} output tokens{}", row.output_tokens, of_which(row.reasoning_tokens, " of reasoning)"));
        // Rows don't keep rates, so the cost is split by today's rates only if those still give the same total.
        let split = row.model.as_ref().and_then(|model| catalogue.get(model)).and_then(|model| {
            let cost =
                |output_tokens| model.cost(&CallFacts::default(), &Usage { output_tokens, ..row.usage() }, row.time);
            let parts = format!("{} for input and {} for output", cost(0), row.cost_usd - cost(0));
            (cost(row.output_tokens) == row.cost_usd).then_some(parts)
        });
        let (cost, hold, split) = (row.cost_usd, self.hold(), phrase(" That is ", split, "."));
        Some(format!("It was charged {cost} for {input} and {output}, {source}.{split} {hold}"))
    }

    fn hold(&self) -> String {
        let expected = phrase(", or ", self.row.expected_usd, " as expected, with its prefix in the provider's cache");
        format!("The hold for it was {}{expected}.", self.row.hold_usd)
    }

    fn grants(&self) -> Option<String> {
        let draws = self.row.grant_draws.iter().map(|draw| {
            format!("The grant {} to `{}` paid {}.", draw.grant, draw.budget, amount(draw.amount, Some(draw.unit)))
        });
        draws.reduce(|one, other| format!("{one} {other}"))
    }
}
