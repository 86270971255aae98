//! The `send` phase: send an admitted call, and again if need be, until a reply begins, it is clear that none will, or
//! the call is better off at another deployment.

use std::pin::pin;

use tokio::time::Instant;

use super::ending::try_closing;
use super::failover::{Failover, Step};
use super::failure::Failure;
use super::flight::{InFlightCall, Sent};
use super::ownership::{claim_ids, claim_user};
use super::routing::demand_of;
use super::setbacks::report_setback;
use crate::dialect::{Outgoing, ReplySummary, Request, body_for_vertex};
use crate::events::{Outcome, PassedOver};
use crate::facts::Feature;
use crate::limits::Ending;
use crate::meter::{Closing, HoldGuard};
use crate::provider::{Attempted, Delivery, Loss, Reply, Setback, Unavailable, Upstream, vertex_version};

/// What the attempts at one deployment leave behind, beside a reply.
#[derive(Default)]
struct Aftermath {
    attempts: u32,
    rate_limits: u32,
    /// The key of the last attempt, and why the last one that failed did.
    key: usize,
    cause: Option<Unavailable>,
    lost_attempt: Option<Box<HoldGuard>>,
    closing: Option<Closing>,
}

/// `None` if the call is to be admitted again, for the deployment that `failover` now has.
pub(super) async fn send(flight: &mut InFlightCall, request: &Request, failover: &mut Failover) -> Option<Sent> {
    let outgoing = match prepare(flight, request).await {
        Ok(outgoing) => outgoing,
        Err(given_up) => return Some(Err(given_up)),
    };
    let mut after = Aftermath::default();
    let sent = make_attempts(flight, request, &outgoing, failover, &mut after).await.transpose();
    (flight.lost_attempt, flight.closing, flight.key) = (after.lost_attempt, after.closing, after.key);
    let (result, model) = (&mut flight.context.draft.result, &flight.admission.model);
    result.attempts += after.attempts;
    match (&sent, after.cause) {
        (None, Some(cause)) => result.passed_over.push(PassedOver {
            provider: model.provider.clone(),
            model: model.name.clone(),
            deployment: model.placement.label.clone(),
            cause: cause.as_str().into(),
            attempts: after.attempts,
            rate_limits: after.rate_limits,
        }),
        _ => result.provider_rate_limits = after.rate_limits,
    }
    sent
}

/// Writes the request, and claims what it names.
pub(super) async fn prepare(flight: &mut InFlightCall, request: &Request) -> Result<Outgoing, Box<(Ending, Failure)>> {
    let mut outgoing = write_request(flight, request).await.map_err(unsent)?;
    outgoing.reader.set_time(|| flight.context.id().time());
    let caller = &flight.call.identity.caller;
    claim_user(&flight.context, caller).await.map_err(refused)?;
    claim_ids(&flight.context, caller, &mut flight.call.ids).await.map_err(refused)?;
    flight.background_reader =
        flight.call.facts.features.has(Feature::Background).then(|| outgoing.reader.clone().into());
    flight.has_dropped_thinking = outgoing.drops_thinking;
    Ok(outgoing)
}

/// The request with the admission's edits, in the provider's format.
async fn write_request(flight: &InFlightCall, request: &Request) -> Result<Outgoing, Failure> {
    let (provider, request) =
        (flight.provider().ok_or_else(unreachable)?, flight.shortened.as_ref().unwrap_or(request));
    let (model, edits) = (flight.admission.model.clone(), flight.admission.edits);
    let (quirks, version) = (provider.quirks(&model), vertex_version(provider, &model, &flight.context.headers));
    let write = move |request: &Request| {
        let mut outgoing = request.outgoing(&model, &quirks, &edits)?;
        if let Some(version) = version.filter(|_| outgoing.content_type.is_none()) {
            outgoing.body = body_for_vertex(&outgoing.body, outgoing.path, &version)?;
        }
        Ok::<_, Failure>(outgoing)
    };
    flight.context.scan_request(request, write).await
}

async fn make_attempts(
    flight: &InFlightCall,
    request: &Request,
    outgoing: &Outgoing,
    failover: &mut Failover,
    after: &mut Aftermath,
) -> Result<Option<Reply>, Box<(Ending, Failure)>> {
    let (context, call, held) = (&flight.context, &flight.call, &flight.admission.model);
    let upstream = Upstream {
        provider: flight.provider().ok_or_else(|| unsent(unreachable()))?,
        model: held,
        outgoing,
        is_stream: call.facts.stream,
        headers: &context.headers,
        hangup: &context.hangup,
        run: context.who().run.as_deref(),
        delivery: Delivery::default(),
    };
    // Only the first admission sets it. Each deployment's own figure could make another look the readier, for ever.
    if failover.admitted_as().is_empty() {
        failover.router.demand = demand_of(&flight.admission, &call.facts);
    }
    let (providers, mut permit) = (&context.gateway.providers, context.permit(&call.identity, &held.name));
    // A plain call runs on if its caller leaves, since every provider but a local server bills it whole.
    let (may_give_up, mut may_reuse) = (upstream.is_stream || flight.stops_on_close(), true);
    loop {
        if context.hangup.is_cancelled() {
            return Ok(Some(Reply::Withdrawn));
        }
        let (choice, has_others) = match failover.next(context, call, request, held).await {
            Step::Send { choice, has_others } => (choice, has_others),
            Step::Move => return Ok(None),
            Step::GiveUp((why, retry_after)) => {
                let (provider, model) = (held.deployment_name().as_str(), held.listed_name().as_str());
                tracing::warn!(provider, model, ?why, attempts = after.attempts, "gave up on the provider");
                return Ok(Some(Reply::Unavailable { why, retry_after }));
            }
        };
        if context.line.as_ref().is_some_and(|line| !choice.is_ready && !line.sit_down()) {
            // It gives up its hold. If the provider has failed it, that counts as one of its tries.
            let failure = after.cause.filter(|why| matches!(why, Unavailable::Failed(_) | Unavailable::NoAnswer));
            return Ok(Some(failure.map_or(Reply::Withdrawn, |why| Reply::Unavailable { why, retry_after: None })));
        }
        let began = (!choice.is_ready).then(Instant::now);
        let turn = providers.wait_for_turn(&upstream, &mut failover.router, &choice, has_others).await;
        failover.waited += began.map(|began| began.elapsed()).unwrap_or_default();
        let turn = match turn {
            Ok(Some(turn)) if !context.hangup.is_cancelled() => turn,
            Ok(_) => continue,
            Err(reply) => return Ok(Some(reply)),
        };
        // The wait for a turn can be long, and the key may have been revoked meanwhile.
        permit.check().await.map_err(|denial| refused(Failure::denied(denial, &call.identity.caller)))?;
        context.line.iter().for_each(|line| line.stand_up());
        (after.attempts, after.key) = (after.attempts + 1, choice.key);
        let attempted = {
            let mut attempt = pin!(providers.send(&upstream, &mut failover.router, &choice, turn, may_reuse));
            tokio::select! {
                biased;
                attempted = &mut attempt => attempted,
                () = context.hangup.cancelled(), if may_give_up => {
                    match Box::pin(give_up(flight, &upstream, &mut after.closing)).await {
                        Some(sent) => return sent.map(Some),
                        None => attempt.await,
                    }
                }
            }
        };
        match attempted {
            Attempted::Answered(reply) => return Ok(Some(reply)),
            Attempted::Refused(setback) => note_setback(flight, failover, after, setback),
            Attempted::Failed(reply, setback) => {
                note_setback(flight, failover, after, setback);
                if !Box::pin(may_move_on(flight, request, failover, after, setback)).await {
                    return Ok(Some(reply));
                }
            }
            Attempted::StaleConnection { may_be_billed } => {
                if may_be_billed && !Box::pin(hold_lost_attempt(flight, failover, after)).await {
                    return Ok(Some(Reply::Lost(Loss::Disconnected)));
                }
                may_reuse = false;
            }
        }
    }
}

fn note_setback(flight: &InFlightCall, failover: &mut Failover, after: &mut Aftermath, setback: Setback) {
    after.cause = Some(setback.why);
    after.rate_limits += u32::from(setback.why.is_rate_limit());
    failover.note_setback(&flight.call, &flight.admission.model, setback);
    report_setback(flight, after.key, setback);
}

/// Whether a call whose deployment can't answer it goes elsewhere. If not, its caller gets what that deployment said.
async fn may_move_on(
    flight: &InFlightCall,
    request: &Request,
    failover: &mut Failover,
    after: &mut Aftermath,
    setback: Setback,
) -> bool {
    let (context, may_be_billed) = (&flight.context, setback.why == Unavailable::NoAnswer);
    // A background response may still be running, and is followed to its end.
    if context.hangup.is_cancelled() || may_be_billed && flight.background_reader.is_some() {
        return false;
    }
    // One lost answer is no reason to give the caller another model. An outage is.
    let has_place = match setback.is_outage {
        true => failover.can_go_anywhere(context, &flight.call, request).await,
        false => failover.can_stay_on_model(context, &flight.admission.model),
    };
    has_place && (!may_be_billed || hold_lost_attempt(flight, failover, after).await)
}

/// Returns whether the call may be sent again after an attempt that may have been billed. That is so only once, and only
/// if the budgets can also hold what that attempt may have cost.
async fn hold_lost_attempt(flight: &InFlightCall, failover: &mut Failover, after: &mut Aftermath) -> bool {
    if std::mem::replace(&mut failover.has_lost_attempt, true) {
        return false;
    }
    after.lost_attempt = flight.hold.hold_lost_attempt(flight.price(Ending::Failed)).await.map(Box::new);
    after.lost_attempt.is_some()
}

/// For a call whose caller left before its reply began. `None` if the attempt must run on, to learn what it costs.
async fn give_up(flight: &InFlightCall, upstream: &Upstream<'_>, closing: &mut Option<Closing>) -> Option<Sent> {
    let Some(sent_at) = upstream.delivery.stop() else { return Some(Ok(Reply::Withdrawn)) };
    if upstream.outgoing.reader.opens_with_usage() {
        return None;
    }
    let (ending, permission) = try_closing(flight, ReplySummary::default(), false, sent_at).await?;
    *closing = Some(permission);
    Some(Err(Box::new((ending, Failure::caller_left()))))
}

fn unreachable() -> Failure {
    Failure::unavailable(Unavailable::Unreachable, None)
}

fn unsent(failure: Failure) -> Box<(Ending, Failure)> {
    Box::new((Ending::Unbilled, failure))
}

/// For a call that was held, and is refused after all.
fn refused(failure: Failure) -> Box<(Ending, Failure)> {
    unsent(failure.ending_as(Outcome::Refused))
}
