//! Deciding one recorded call again, and turning its row into the one that the draft would have written.

use std::collections::VecDeque;
use std::time::Duration;

use serde::Deserialize;
use serde::de::{IntoDeserializer, value};

use super::callers::Callers;
use super::carries::ReplayCarries;
use super::counters::ReplayCounters;
use super::releases::Releases;
use super::sizes::{Size, Sizes};
use super::totals::Totals;
use crate::batches::COMPLETION_WINDOW;
use crate::config::Settings;
use crate::db::{Db, DbError};
use crate::dialect::can_be_counted;
use crate::events::{Charge, Event, Outcome, RequestRecord, Row, Takes, UsageSource};
use crate::facts::{CallFacts, Route};
use crate::ledger::restarts;
use crate::limits::{
    Admission, Caller, Cause, DecisionInput, EffectiveLimits, Ending, LimitExceeded, LimitUsage, Measured, Purpose,
    Question, Verdict, apportion, charge, decide, decide_credit, needs_usage,
};
use crate::policy::{Limits, Mode, Policy, Schedule, Task};
use crate::pricing::Model;
use crate::types::{AtRisk, RowId, Scope, Time, Unit, allows_model};

/// The longest billing period: 31 days, and an hour of daylight saving.
const BILLING_LEAD_IN: Duration = Duration::from_hours(31 * 24 + 1);

pub(super) struct Replayer<'a> {
    draft: &'a Settings,
    pub callers: Callers<'a>,
    counters: ReplayCounters,
    carries: ReplayCarries,
    sizes: Sizes,
    releases: Releases,
    /// The restarts that are still to come, oldest first.
    restarts: VecDeque<RowId>,
    /// How many calls each kind of estimate touched.
    guessed: [u64; 6],
}

#[derive(Clone, Copy)]
enum Guess {
    Refused,
    Lengthened,
    Text,
    Effort,
    RefusalStands,
    PlanGone,
}

/// The draft refused the call.
struct Refused;

impl<'a> Replayer<'a> {
    pub async fn new(db: &Db, draft: &'a Settings) -> Result<Self, DbError> {
        let counters = ReplayCounters::new(&draft.policy);
        let has_intervals = counters.budgets.iter().any(|budget| matches!(budget.resets, Schedule::Interval { .. }));
        let carries = ReplayCarries::new(&draft.policy);
        let callers = Callers::load(db, draft, has_intervals || carries.is_needed()).await?;
        Ok(Self {
            draft,
            callers,
            counters,
            carries,
            sizes: Sizes::default(),
            releases: Releases::default(),
            restarts: restarts(db).await?.into(),
            guessed: [0; 6],
        })
    }

    /// Where reading must begin for every budget to be as full at `start` as it was. It is the start of a UTC day,
    /// so that the ledger's totals can stand for the grants and runs that were spent before it.
    pub async fn lead_in(&mut self, db: &Db, start: Time) -> Result<Time, DbError> {
        // What is carried into a period may depend on any that came before.
        if self.carries.is_needed() {
            return Ok(Time::EPOCH);
        }
        let before = |ms: u128| Time::from_unix_ms(start.unix_ms().saturating_sub(ms as i64));
        let starts = self.counters.budgets.iter().map(|budget| match budget.resets {
            Schedule::Never if budget.per == Scope::Run => start,
            Schedule::Billing => before(BILLING_LEAD_IN.as_millis()),
            Schedule::Interval { ms } => before(ms as u128),
            calendar => calendar.window(start, &self.draft.policy.timezone, None).start,
        });
        let from = starts.fold(start, Time::min).max(Time::EPOCH).start_of_utc_day();
        if from > Time::EPOCH {
            self.counters.recall_draws(db, from).await?;
        }
        Ok(from)
    }

    /// Must come before any of the page's rows is counted or decided again.
    pub async fn prepare_page(&mut self, db: &Db, page: &[Row]) -> Result<(), DbError> {
        self.counters.keep_runs_of(db, page, &mut self.callers).await
    }

    /// Applies the restarts, account changes and risk releases that came between the last row and the one with this id.
    fn advance(&mut self, id: RowId) {
        let now = id.time();
        while self.restarts.pop_front_if(|restart| *restart < id).is_some() {
            self.counters.state.restart();
        }
        self.callers.advance(now);
        self.counters.now = now;
        while let Some(release) = self.releases.take_due(now) {
            self.count(release);
        }
    }

    pub fn count_as_recorded(&mut self, row: &Row) {
        self.advance(row.id);
        if row.releases.is_some() {
            return self.releases.put_off(row);
        }
        if row.outcome != Outcome::Adjustment {
            self.carries.note_call(row, &mut self.callers);
        }
        self.count(row.clone());
    }

    fn count(&mut self, row: Row) {
        self.counters.open_for(&row, &mut self.callers);
        self.counters.apply(row.into(), Takes::default());
    }

    /// What would have become of the row's calls. The row is left changed.
    pub fn redecide(&mut self, row: &mut Row) -> Totals {
        let recorded = row.at_risk;
        let totals = self.redecide_calls(row);
        self.releases.note_change(row.id, recorded, if totals.refused > 0 { AtRisk::default() } else { row.at_risk });
        totals
    }

    fn redecide_calls(&mut self, row: &mut Row) -> Totals {
        if row.outcome == Outcome::Adjustment {
            self.count_as_recorded(row);
            return Totals::of(row);
        }
        self.advance(row.id);
        let caller = self.callers.of(row);
        self.carries.note_call(row, &mut self.callers);
        row.markup_percent = caller.plan.markup;
        let plans = &caller.policy_in(&self.draft.policy).plans;
        let is_plan_gone = row.plan.as_ref().is_some_and(|plan| !plans.contains_key(plan));
        self.guessed[Guess::PlanGone as usize] += if is_plan_gone { row.count } else { 0 };
        let was_refused = row.outcome == Outcome::Refused;
        let was_admitted = !was_refused && (row.model.is_some() || row.credit.is_some());
        if !was_admitted && (!was_refused || self.refusal_stands(row, &caller)) {
            return Totals::of(row);
        }
        let (calls, request, mut totals) = (row.count, row.request.take(), Totals::default());
        row.count = 1;
        for done in 0..calls {
            // Refusals that were folded into one row each start from it afresh.
            let mut copy = (done + 1 < calls).then(|| row.clone());
            let row = copy.as_mut().unwrap_or(&mut *row);
            if self.redecide_one(row, request.as_ref(), &caller).is_err() {
                totals.refused += calls - done;
                break;
            }
            totals.add(Totals::of(row));
        }
        totals
    }

    /// Whether the refusal had a cause that rows don't show, and that the draft doesn't lift.
    fn refusal_stands(&mut self, row: &Row, caller: &Caller) -> bool {
        let policy = caller.policy_in(&self.draft.policy);
        let of_orgs = caller.stored_plans().map(|plan| &policy.plan_or_default(plan).limits);
        let mut all = [&caller.plan.limits, &policy.global].into_iter().chain(of_orgs);
        let is_no_looser = |name: &str, mode: Mode, unit: Unit, limit: i64| {
            row.limit.as_deref() == Some(name) && mode == Mode::Hard && Some(unit.to_decimal(limit)) <= row.limit_amount
        };
        let is_still_there = |limits: &Limits| match row.error_code.as_deref() {
            Some("budget_busy") => {
                limits.budgets.iter().any(|it| is_no_looser(&it.name, it.mode, it.measure.unit(), it.limit))
            }
            _ if row.scope == Some(Scope::Ip) => {
                limits.governors.iter().any(|it| is_no_looser(&it.name, it.mode, it.measure.unit(), it.burst))
            }
            _ => limits.concurrency.iter().any(|it| is_no_looser(&it.name, it.mode, Unit::Requests, it.limit)),
        };
        let is_sized = row.request.is_some() || row.credit.is_some();
        let stands = row.limit.is_none() || !is_sized || all.any(is_still_there);
        self.guessed[Guess::RefusalStands as usize] += if stands { row.count } else { 0 };
        stands
    }

    fn redecide_one(&mut self, row: &mut Row, request: Option<&RequestRecord>, caller: &Caller) -> Result<(), Refused> {
        let policy = caller.policy_in(&self.draft.policy);
        let task = row.task.as_ref().and_then(|task| policy.tasks.get(task)).ok_or(Refused)?;
        let is_line = request.is_some_and(|request| request.batching.is_line());
        let max_wait = if is_line { COMPLETION_WINDOW } else { task.max_wait };
        let mut patience = max_wait.saturating_sub(Duration::from_millis(row.wait_ms));
        let failed = request.and_then(|request| request.fallback.as_ref()).map_or(&[][..], |fallback| &fallback.failed);
        // How many of the models that failed the call it has been held for again.
        let mut tried = 0;
        loop {
            let purpose = match &row.credit {
                Some(credit) if !policy.credits.contains_key(credit) => return Err(Refused),
                Some(credit) => Purpose::Credit { task: &task.name, credit },
                None => Purpose::Call { task: &task.name },
            };
            let limits = self.limits(policy, caller, purpose, row.time);
            let limit_usage = self.counters.usage(&limits);
            let decided = match request {
                Some(request) => self.decide_call(row, (request, tried), (caller, task), &limits, &limit_usage),
                None => spend_credit(row, &limits, &limit_usage),
            };
            match decided.map_err(|refusal| refusal.map(|refusal| refusal.cause)) {
                Ok(taken) if tried < failed.len() => {
                    self.counters.hold_and_release(row, taken);
                    tried += 1;
                }
                Ok(taken) => {
                    (row.grant_draws, row.not_returned) = (Vec::new(), Vec::new());
                    self.counters.open_for(row, &mut self.callers);
                    // An event's time is that of its id, and the call may have been made to wait.
                    let mut event = Event::from(Row { id: RowId::first_at(row.time), ..row.clone() });
                    if needs_usage(&event, &limits) {
                        apportion(&mut event, &limits, &limit_usage);
                    }
                    self.counters.apply(event, taken);
                    return Ok(());
                }
                Err(Some(Cause::TooFast { wait })) if (task.background || is_line) && wait < patience => {
                    (row.time, patience) = (row.time + wait, patience - wait);
                }
                Err(_) => return Err(Refused),
            }
        }
    }

    fn limits(&mut self, policy: &Policy, caller: &Caller, purpose: Purpose<'_>, now: Time) -> EffectiveLimits {
        let mut limits = EffectiveLimits::new(policy, caller, purpose, now);
        for budget in &mut limits.budgets {
            if budget.needs_anchor() {
                budget.anchor(self.callers.first_seen(&budget.subject, now), policy, now);
            }
            if budget.most_carried > 0 {
                let sources = (&mut self.callers, &mut self.counters);
                budget.carry(self.carries.unspent(sources, (policy, caller), budget, now));
            }
        }
        limits
    }

    /// Decides the call as it was once `tried` models had failed it. An error of `None` is a refusal that no limit gave.
    fn decide_call(
        &mut self,
        row: &mut Row,
        (request, tried): (&RequestRecord, usize),
        (caller, task): (&Caller, &Task),
        limits: &EffectiveLimits,
        limit_usage: &LimitUsage,
    ) -> Result<Takes, Option<Box<LimitExceeded>>> {
        let draft = self.draft;
        let catalogue = &draft.config.catalogue;
        let name = row.model_requested.clone().unwrap_or_default();
        let route = Route::deserialize(IntoDeserializer::<value::Error>::into_deserializer(row.route.as_str()));
        // A call stays with the deployment that served it, where its model has that one.
        let served_by = row.deployment.as_ref().or(row.provider.as_ref()).cloned().unwrap_or_default();
        let find = |name: &str| Some(Model::deployment_named(catalogue.get(name)?, &served_by));
        // A model that has left the config can't be priced again, so its calls stay as they were.
        let (Some(asked), Ok(route)) = (&find(&name), route) else { return Ok(Takes::default()) };
        let mut facts = request.facts(route, name, row.stream, asked.overhead_tokens);
        let size = self.sizes.of(row, request);
        let (failed, to_fail) = request.fallback.as_ref().map_or((&[][..], &[][..]), |it| it.failed.split_at(tried));
        let is_allowed =
            |model: &Model| caller.may_use(&model.name) && allows_model(task.models.as_deref(), &model.name);
        if !is_allowed(asked) {
            return Err(None);
        }
        let swap_target = |name: &str| find(name).filter(|model| is_allowed(model) && !failed.contains(&model.name));
        let fallback = match &request.fallback {
            Some(fallback) => Some(to_fail.first().unwrap_or(&fallback.model)).filter(|_| tried > 0),
            // Where no fallback is recorded, another model that no ladder chose shows that there was one.
            None => row.model.as_ref().filter(|it| **it != asked.name && !row.degraded.iter().any(|it| it == "model")),
        };
        let fallback = fallback.and_then(|model| find(model));
        let model = fallback.as_ref().unwrap_or(asked);
        let adapted = fallback.as_ref().and_then(|model| model.adapt(asked, &facts));

        // Under its own policy a call was counted if it could be. Under another, its size stands in for the count.
        let is_new_policy = row.policy != caller.policy_in(&draft.policy).version;
        let can_count = |facts: &CallFacts, model: &Model| {
            let provider = draft.config.providers.get(&model.provider);
            is_new_policy && provider.is_some_and(|provider| can_be_counted(facts, model, &provider.quirks(model)))
        };
        let (mut measured, mut guessed_text) = (Vec::<Measured>::new(), false);
        loop {
            let call = DecisionInput {
                facts: &facts,
                model,
                adapted,
                admitted_as: failed,
                task,
                swap_target: &swap_target,
                can_count: &|model| can_count(&facts, model),
                degrade_off: request.degrade_off,
                is_last_try: true,
                measured: &measured,
            };
            match decide(&call, limits, limit_usage) {
                Verdict::Ask(Question::Measure(of)) => {
                    let mut recorded =
                        request.measured.iter().filter(|(how, _)| *how == of.how).map(|&(_, found)| found);
                    let found = recorded.nth(measured.iter().filter(|earlier| earlier.of.how == of.how).count());
                    guessed_text |= found.is_none();
                    measured.push(Measured { of, found: found.unwrap_or_else(|| size.measure(&facts, of)) });
                }
                Verdict::Ask(Question::Count(model)) => {
                    guessed_text = true;
                    facts.counts.push((model.name.clone(), Some(size.input_tokens)));
                }
                Verdict::Admit(admission) if !to_fail.is_empty() => return Ok(admission.taken),
                Verdict::Admit(admission) => {
                    self.guessed[Guess::Text as usize] += u64::from(guessed_text);
                    let is_cut_anew = guessed_text && admission.shortened.is_some();
                    row.request = admission.follows_cut.then(|| RequestRecord { follows_cut: true, ..<_>::default() });
                    self.settle(row, &facts, size, &admission, &measured, is_cut_anew);
                    return Ok(admission.taken);
                }
                Verdict::Refuse(refusal) => return Err(Some(refusal)),
                Verdict::Unpriced(_) | Verdict::Paused { .. } => return Err(None),
            }
        }
    }

    /// A call that goes out as it did before costs what it did.
    fn settle(
        &mut self,
        row: &mut Row,
        facts: &CallFacts,
        size: Size,
        admission: &Admission,
        measured: &[Measured],
        is_cut_anew: bool,
    ) {
        let steps = || admission.changes.iter().map(|change| change.field());
        let has_same_model = row.outcome != Outcome::Refused && row.model.as_ref() == Some(&admission.model.name);
        if has_same_model && row.cap == admission.edits.cap && steps().eq(&row.degraded) && !is_cut_anew {
            return;
        }
        let usage = size.usage(row, admission, measured);
        let changes_effort = steps().any(|step| step == "reasoning_effort")
            != row.degraded.iter().any(|step| step == "reasoning_effort");
        self.guessed[Guess::Effort as usize] += u64::from(changes_effort);
        if row.outcome == Outcome::Refused {
            self.guessed[Guess::Refused as usize] += 1;
            (row.outcome, row.usage_source, row.attempts) = (Outcome::Served, UsageSource::Counted, 1);
        } else if row.truncated && admission.output_bound > row.output_tokens {
            self.guessed[Guess::Lengthened as usize] += 1;
        }
        let has_same_tokens = (row.input_tokens, row.output_tokens) == (usage.input_tokens, usage.output_tokens);
        row.truncated = admission.edits.cap.is_some() && usage.output_tokens >= admission.output_bound;
        let ending = match row.usage_source {
            UsageSource::None if row.at_risk.is_none() => None,
            UsageSource::None => Some(Ending::Failed),
            UsageSource::Hold => Some(Ending::Died),
            _ if has_same_model && has_same_tokens => None,
            _ => Some(Ending::Reported(usage)),
        };
        if let Some(ending) = ending {
            // What a stream that ended early left at risk depends on times that its row lacks, so that stays as it was.
            if !matches!(ending, Ending::Reported(_)) {
                row.at_risk = AtRisk::default();
            }
            Charge { source: row.usage_source, ..charge(ending, admission, facts, row.time) }.write_to(row);
        }
        row.model = Some(admission.model.name.clone());
        row.degraded = steps().map(Into::into).collect();
    }

    pub fn estimates(&self) -> Vec<String> {
        let sentences = [
            "were refused and would now be served, so their size is estimated from like calls",
            "were cut short and would now run longer, so their length is estimated from like calls",
            "would have had their text counted or cut, so the result is estimated, with no passages dropped",
            "would reason with another effort, and are taken to write as much as they did",
            "were refused for a cause that rows don't show, such as a bad request, a loop or calls in flight, and stay refused",
            "were on a plan that the draft lacks, and are put on its default plan",
        ];
        let counted = self.guessed.into_iter().zip(sentences).filter(|(calls, _)| *calls > 0);
        let mut estimates: Vec<_> =
            counted.map(|(calls, sentence)| format!("{calls} of the calls {sentence}.")).collect();
        estimates.push(
            "Calls are taken one at a time, so concurrency caps, loop rules and limits by address refuse no new ones, \
             and nobody is taken to behave differently."
                .to_owned(),
        );
        estimates
    }
}

fn spend_credit(
    row: &mut Row,
    limits: &EffectiveLimits,
    limit_usage: &LimitUsage,
) -> Result<Takes, Option<Box<LimitExceeded>>> {
    let Some(amount) = row.amount else { return Ok(Takes::default()) };
    let (taken, _) = decide_credit(Unit::Credits.to_parts(amount), limits, limit_usage).map_err(Some)?;
    row.outcome = Outcome::Served;
    Ok(taken)
}
