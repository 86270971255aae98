//! The `admit` phase: have the meter decide the call and hold its worst case, and answer its questions on the way.

use std::sync::Arc;

use super::context::RequestContext;
use super::counting::count_at_provider;
use super::failover::Failover;
use super::failure::Failure;
use super::flight::Admitted;
use super::read::ParsedCall;
use super::routing::Routing;
use crate::dialect::Request;
use crate::facts::{CallFacts, Feature};
use crate::limits::{Measured, Measurement, Question};
use crate::meter::{AdmissionRequest, Denial, PendingAdmission, Progress};
use crate::policy::Task;
use crate::pricing::Model;
use crate::provider::{Router, Unavailable};

/// Admits the call for its present deployment. If that is refused, it tries any other that the call may move to.
pub(super) async fn admit(
    context: &mut RequestContext,
    call: &mut ParsedCall,
    request: &Request,
    failover: &mut Failover,
) -> Result<Admitted, Failure> {
    loop {
        match admit_for_deployment(context, call, request, failover).await {
            Err(refusal) => Box::pin(failover.move_after_refusal(context, call, request, refusal)).await?,
            admitted => return admitted,
        }
    }
}

async fn admit_for_deployment(
    context: &mut RequestContext,
    call: &mut ParsedCall,
    request: &Request,
    failover: &Failover,
) -> Result<Admitted, Failure> {
    let (model, is_fallback) = failover.current(call);
    let ParsedCall { identity, facts, model: first, translation, may_be_too_large, .. } = call;
    let unfit = || Failure::unavailable(Unavailable::Overloaded, None);
    let fallback = is_fallback.then(|| model.adapt(first, facts).ok_or_else(unfit)).transpose()?;
    if !failover.admitted_as().is_empty()
        && let Some(record) = &mut context.draft.call_mut().request.record
    {
        record.fallback = failover.record();
    }
    let (providers, config, router) = (&context.gateway.providers, &*context.settings.config, &failover.router);
    let routing = Routing { providers, config, router, request, translation };
    let asked = AdmissionRequest {
        identity,
        live: &context.gateway.settings,
        request,
        model: &model,
        fallback,
        admitted_as: failover.admitted_as(),
        deployment_of: &|model| (!failover.has_left(&model.name)).then(|| routing.deployment_of(model)),
        translation,
        may_be_too_large: *may_be_too_large,
        degrade_off: context.degrade_off,
        hangup: &context.hangup,
        line: context.line.as_ref().map(|line| &*line.hooks),
    };
    let mut pending = PendingAdmission::new(&context.gateway.meter, asked);
    let denied = |denial| Failure::denied(denial, &identity.caller);
    let (mut measured, mut texts) = (Vec::<Measured>::new(), Vec::new());
    loop {
        let question = match pending.advance(facts, &measured, &mut context.draft).await.map_err(denied)? {
            Progress::Needs(question) => question,
            Progress::Admitted(hold, admission) => {
                let shortened = measured.iter().position(|measured| Some(measured.of) == admission.shortened);
                return Ok(Admitted { hold, admission, shortened: shortened.map(|index| texts.swap_remove(index)) });
            }
        };
        match question {
            Question::Count(model) => {
                let must_fit = (*may_be_too_large && facts.counts.is_empty()).then_some(&*identity.task);
                Box::pin(count(context, router, request, facts, &model, must_fit)).await.map_err(denied)?;
                context.draft.call_mut().request.record.iter_mut().for_each(|record| record.note_count(facts));
            }
            Question::Measure(of) => {
                let (text, answer) =
                    Box::pin(measure(context, request, facts, &identity.task, of)).await.map_err(denied)?;
                let record = &mut context.draft.call_mut().request.record;
                record.iter_mut().for_each(|record| record.measured.push((of.how, answer.found)));
                measured.push(answer);
                texts.push(text);
            }
        }
    }
}

/// Adds a provider's count to the facts. Without one, the call's files are read for their size. `must_fit` is a task
/// whose `max_input_tokens` has yet to be checked.
async fn count(
    context: &RequestContext,
    router: &Router,
    request: &Request,
    facts: &mut CallFacts,
    model: &Arc<Model>,
    must_fit: Option<&Task>,
) -> Result<(), Denial> {
    let count = count_at_provider(context, router, request, &facts.known, model).await;
    if let Some(&Task { max_input_tokens: Some(most), ref instructions, .. }) = must_fit {
        // The count has the task's own instructions in it, which are not the caller's input.
        let ours = instructions.as_ref().map_or(0, |text| text.len().div_ceil(3) as u64);
        count.filter(|&count| count <= most.saturating_add(ours)).ok_or(Denial::TooLargeForTask(most))?;
    }
    facts.counts.push((model.name.clone(), count));
    if count.is_none() && facts.files.is_none() && facts.features.has(Feature::Files) {
        let request = request.clone();
        facts.files = work_on_text(context, request.body().len(), move || request.measure_files()).await?;
    }
    Ok(())
}

/// Tokenizes the prompt, and shortens it if a ladder's step says to. Gives the request as that left it.
async fn measure(
    context: &RequestContext,
    request: &Request,
    facts: &CallFacts,
    task: &Task,
    of: Measurement,
) -> Result<(Request, Measured), Denial> {
    let (request, tag) = (request.clone(), task.passage_tag.clone());
    let rest = facts.known.iter().find(|known| known.turns == of.known_turns);
    let bytes = rest.map_or(request.body().len(), |known| known.rest.text_bound as usize);
    let shorten = move || request.after_turns(of.known_turns).shorten(of.how, tag.as_deref(), of.tokenizer);
    let (text, found) = work_on_text(context, bytes, shorten).await?;
    Ok((text, Measured { of, found }))
}

async fn work_on_text<T: Send + 'static>(
    context: &RequestContext,
    bytes: usize,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Denial> {
    let principal = context.principal();
    let done = context.gateway.text_work.run_slow(&principal, bytes, work);
    context.hangup.run_until_cancelled(done).await.ok_or(Denial::CallerLeft)
}
