//! Admitting a call: decide, and wait if that may help, until it is held or refused.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;

use super::commit::decide_and_commit;
use super::draft::CallDraft;
use super::error::Denial;
use super::hold::HoldGuard;
use super::identity::Identity;
use super::limit_headers::LimitHeaders;
use super::line::LineHooks;
use super::permit::Permit;
use super::state::Meter;
use super::throttles::{CountTurn, read_throttles};
use super::waiter::Waiter;
use crate::config::LiveSettings;
use crate::counters::StoreError;
use crate::dialect::{BadRequest, Request, Untranslatable, can_be_counted};
use crate::events::{CallResult, Decision, Event, Hold, LimitReading, Outcome, Settlement};
use crate::facts::{CallFacts, Edits, Feature};
use crate::limits::{
    Admission, DecisionInput, EffectiveLimits, Ending, LimitUsage, Measured, Purpose, Question, Verdict, charge,
    decide, decide_before_count, earmark, room_for_calls,
};
use crate::pricing::Model;
use crate::types::Name;

#[derive(Clone, Copy)]
pub struct AdmissionRequest<'a> {
    pub identity: &'a Identity,
    /// A call that waits gets the limits that are in force when it is decided. Its task, models and providers stay as
    /// they were on arrival, since its request was read and edited for those.
    pub live: &'a LiveSettings,
    pub request: &'a Request,
    pub model: &'a Arc<Model>,
    /// For a fallback, the edits that suit the call to its model.
    pub fallback: Option<Edits>,
    /// The models that the call has been admitted for already, on deployments that then didn't serve it.
    pub admitted_as: &'a [Name],
    /// The deployment that a ladder's swap to a model would use. `None` for a model that has failed this call.
    pub deployment_of: &'a (dyn Fn(&Arc<Model>) -> Option<Arc<Model>> + Sync),
    pub translation: &'a TranslationCheck,
    /// Only a count can tell whether the input is within the task's `max_input_tokens`.
    pub may_be_too_large: bool,
    pub degrade_off: bool,
    pub hangup: &'a CancellationToken,
    /// Given for a line of a batch.
    pub line: Option<&'a dyn LineHooks>,
}

/// The formats that a request can't be put in. They are found at most once, as that takes a pass over its body.
#[derive(Default)]
pub struct TranslationCheck(pub OnceLock<Untranslatable>);

impl TranslationCheck {
    /// Fails if the request can't be put in the format that the model's provider speaks.
    pub fn check(&self, request: &Request, model: &Model) -> Result<(), BadRequest> {
        match model.format_for(request.facts()) {
            format if format == request.facts().route => Ok(()),
            format => self.0.get_or_init(|| request.find_untranslatable()).check(format),
        }
    }
}

#[expect(clippy::large_enum_variant, reason = "nearly every call is admitted, and a box would cost it an allocation")]
pub enum Progress {
    Admitted(HoldGuard, Admission),
    /// Find this out about the input, and advance again.
    Needs(Question),
}

/// Why one try held nothing.
enum NotHeld {
    Needs(Question),
    Denied(Denial),
}

/// Whether the call has waited for its turn to have a provider count its input.
enum Counting {
    NotAsked,
    /// It has the turn until this is dropped, or none if the throttles had no room for one.
    Waited {
        _turn: Option<CountTurn>,
    },
}

/// A call that is being admitted. It keeps its place in any queue while its questions are answered.
pub struct PendingAdmission<'a> {
    meter: &'a Arc<Meter>,
    asked: AdmissionRequest<'a>,
    waiter: Waiter<'a>,
    counting: Counting,
}

impl<'a> PendingAdmission<'a> {
    pub fn new(meter: &'a Arc<Meter>, asked: AdmissionRequest<'a>) -> Self {
        let permit = Permit::new(&meter.identifier, asked.live, asked.identity, Some(&asked.model.name));
        let (model, bytes) = (&asked.model.name, asked.request.body().len());
        let waiter = Waiter::new(&meter.queues, permit, asked.hangup, model, bytes, asked.line);
        Self { meter, asked, waiter, counting: Counting::NotAsked }
    }

    /// Goes on until the call is held or refused, or more must be known of it. `facts` and `measured` have the answers
    /// to earlier questions. The draft gets the call's id, the decision and the time waited.
    pub async fn advance(
        &mut self,
        facts: &CallFacts,
        measured: &[Measured],
        draft: &mut CallDraft,
    ) -> Result<Progress, Denial> {
        let (meter, is_first) = (self.meter, self.asked.admitted_as.is_empty());
        loop {
            draft.call_mut().id = meter.clock.new_id();
            draft.result.wait_ms += self.waiter.take_waited_ms();
            let renewed = self.waiter.permit.check().await?.inspect(|it| it.attribute(&mut draft.call_mut().who));
            let identity = renewed.as_deref().unwrap_or(self.asked.identity);
            let (Identity { caller, task, settings, .. }, now) = (identity, draft.call.id.time());
            let purpose = Purpose::Call { task: &task.name };
            let mut limits = meter.limits.of(&settings.policy, caller, purpose, now).await?;
            limits.provider_risk_limit = Some(settings.config.provider_risk_limit);
            if let Some(line) = self.asked.line {
                limits.held_in_slices = line.held_in_slices();
                // A call that waits on another replica can't go ahead of this one's lines.
                if line.are_lines_slow() || meter.counters.is_shared() {
                    limits.spare_a_slot(identity.policy());
                }
            }
            // A call that has a turn to be counted must not queue behind calls that are waiting for that turn.
            let has_waited_to_count = matches!(self.counting, Counting::Waited { .. });
            // Nor does a line for a slice queue behind them, as it takes nothing from most throttles.
            let skips_queues = has_waited_to_count || self.asked.model.is_sliced(facts);
            if !skips_queues && self.waiter.let_others_go_first(&limits).await? {
                continue;
            }
            match self.try_to_hold(identity, facts, measured, &limits, draft).await? {
                Ok((hold, admission)) => {
                    self.waiter.leave_admitted();
                    return Ok(Progress::Admitted(HoldGuard::new(meter.clone(), limits, hold), admission));
                }
                // A call that has moved needs no turn, as it has already passed the governors that count every model.
                Err(NotHeld::Needs(Question::Count(model))) if !has_waited_to_count && is_first => {
                    // The turn may take a while, in which a throttle fills or the permit ends. So decide again.
                    let turn = meter.count_turns.take(&meter.counters, &meter.clock, identity, &model.name);
                    let turn = Box::pin(self.asked.hangup.run_until_cancelled(turn)).await;
                    self.counting = Counting::Waited { _turn: turn.ok_or(Denial::CallerLeft)? };
                }
                Err(NotHeld::Needs(question)) => return Ok(Progress::Needs(question)),
                Err(NotHeld::Denied(Denial::Refused(refusal))) => {
                    self.counting = Counting::NotAsked;
                    let waited = Box::pin(self.waiter.wait_out(refusal, &limits)).await;
                    draft.result.wait_ms += self.waiter.take_waited_ms();
                    // A call that has moved may yet be served elsewhere.
                    if let (Err(denial), true) = (&waited, is_first) {
                        meter.watcher.note_denial(denial, &limits);
                    }
                    waited?;
                }
                Err(NotHeld::Denied(denial)) => return Err(denial),
            }
        }
    }

    /// Decides the call, and holds its worst case if it is admitted.
    async fn try_to_hold(
        &self,
        identity: &Identity,
        facts: &CallFacts,
        measured: &[Measured],
        limits: &EffectiveLimits,
        draft: &mut CallDraft,
    ) -> Result<Result<(Arc<Hold>, Admission), NotHeld>, StoreError> {
        let decide = |usage: &LimitUsage| match self.verdict(identity, facts, measured, limits, usage) {
            Verdict::Admit(mut admission) => {
                let hold = Arc::new(hold_for(draft, &mut admission, facts, limits, usage));
                Ok((Event::Hold(hold.clone()), (hold, admission)))
            }
            Verdict::Ask(question) => Err(NotHeld::Needs(question)),
            Verdict::Refuse(refusal) => Err(NotHeld::Denied(Denial::Refused(refusal))),
            Verdict::Paused { until } => Err(NotHeld::Denied(Denial::Paused(until.since(limits.now)))),
            Verdict::Unpriced(unpriced) => Err(NotHeld::Denied(Denial::Unpriced(unpriced))),
        };
        let (held, usage) = decide_and_commit(&self.meter.counters, limits, decide).await?;
        let takes = held.as_ref().ok().map(|(hold, _)| &hold.takes);
        draft.limit_headers = LimitHeaders::read(limits, &usage, &self.asked.model.name, takes);
        if let Ok((hold, admission)) = &held {
            if let Some(index) = admission.nearly_spent {
                draft.limit_headers.warn_of_last_calls(&limits.budgets[index], &usage.budgets[index]);
            }
            self.meter.watcher.note_hold(hold, limits, &usage);
        }
        Ok(held)
    }

    fn verdict(
        &self,
        identity: &Identity,
        facts: &CallFacts,
        measured: &[Measured],
        limits: &EffectiveLimits,
        usage: &LimitUsage,
    ) -> Verdict {
        let AdmissionRequest { request, model, fallback, admitted_as, deployment_of, translation, .. } = self.asked;
        let config = &self.asked.identity.settings.config;
        let input = DecisionInput {
            facts,
            model,
            measured,
            adapted: fallback,
            admitted_as,
            task: &self.asked.identity.task,
            swap_target: &|name| {
                let model = config.catalogue.get(name).filter(|model| identity.may_use(&model.name))?;
                deployment_of(&model).filter(|model| translation.check(request, model).is_ok())
            },
            can_count: &|model| {
                facts.features.has(Feature::Files)
                    || config
                        .providers
                        .get(&model.provider)
                        .is_some_and(|it| can_be_counted(facts, model, &it.quirks(model)))
            },
            degrade_off: self.asked.degrade_off,
            is_last_try: self.waiter.is_last_try,
        };
        let is_unsized = || self.asked.may_be_too_large || facts.input_for(&model.name).is_unsized;
        let must_count = admitted_as.is_empty() && facts.counts.is_empty() && is_unsized();
        if must_count { decide_before_count(&input, limits, usage) } else { decide(&input, limits, usage) }
    }
}

/// Writes the decision into the draft, and makes the hold that shares it.
fn hold_for(
    draft: &mut CallDraft,
    admission: &mut Admission,
    facts: &CallFacts,
    limits: &EffectiveLimits,
    usage: &LimitUsage,
) -> Hold {
    let limiting = admission.limiting_budget.and_then(|index| limits.with_usage(usage).nth(index));
    let call = draft.call_mut();
    call.is_durable = admission.model.is_sliced(facts);
    if let Some(record) = &mut call.request.record {
        record.follows_cut = admission.follows_cut;
        record.batching = if call.is_durable { facts.batching } else { facts.batching.outside_slices() };
    }
    call.decision = Decision {
        provider: Some(admission.model.provider.clone()),
        model: Some(admission.model.name.clone()),
        deployment: admission.model.placement.label.clone(),
        pattern: admission.model.pattern.clone(),
        hold: admission.hold,
        expected: Some(admission.expected).filter(|&expected| expected < admission.hold),
        cap: admission.edits.cap,
        degraded: admission.changes.iter().map(|change| change.field().into()).collect(),
        limit: limiting.map_or_else(LimitReading::default, |(budget, usage)| LimitReading {
            name: Some(budget.rule.name.clone()),
            scope: Some(budget.rule.per),
            parent: budget.parent().cloned(),
            amount: Some(budget.rule.measure.unit().to_decimal(budget.size(usage))),
            used: Some(budget.rule.measure.unit().to_decimal(usage.used)),
            held: None,
        }),
        would_have: admission.would_have.take(),
    };
    // An interrupted call's row names its limit, but gives no figures for it.
    let limit =
        call.decision.limit.name.clone().map(|name| Box::new(LimitReading { name: Some(name), ..<_>::default() }));
    let attempts = draft.result.attempts + 1;
    let result = CallResult { outcome: Outcome::Interrupted, attempts, limit, ..draft.result.clone() };
    let charge = charge(Ending::Died, admission, facts, limits.now);
    let if_interrupted = Settlement::new(draft.call.clone(), charge, result);
    let mut hold = Hold { if_interrupted, takes: std::mem::take(&mut admission.taken) };
    earmark(&mut hold, limits, usage);
    hold
}

/// Refuses, before its body is read, a call that a throttle would refuse whatever its size and model. One that would
/// wait instead passes, as does any call while the counters can't be read: admitting it finds that out.
pub async fn check_throttles(meter: &Meter, identity: &Identity, draft: &mut CallDraft) -> Result<(), Denial> {
    if identity.task.background {
        return Ok(());
    }
    draft.call_mut().id = meter.clock.new_id();
    let Some((limits, usage)) = read_throttles(&meter.counters, identity, draft.call.id.time()).await else {
        return Ok(());
    };
    let refusal = room_for_calls(&limits, &usage, None).err();
    let Some(refusal) = refusal.filter(|it| !meter.queues.is_used_by_lines(&it.subject, &it.limit)) else {
        return Ok(());
    };
    let denial = Denial::Refused(refusal);
    draft.limit_headers = LimitHeaders::read(&limits, &usage, "", None);
    meter.watcher.note_denial(&denial, &limits);
    Err(denial)
}
