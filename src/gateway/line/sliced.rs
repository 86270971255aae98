//! The `relay` phase of a line that ran at a vendor's batch API. Any process may do it, hours after the line's admission,
//! so it works from the stored hold and the stored line alone.

use std::sync::Arc;

use bytes::Bytes;

use crate::batches::{Batch, LineReply, Slice};
use crate::dialect::{ReplyReader, ReplySummary, Request};
use crate::events::{CallResult, Charge, Hold, Outcome, Settlement, UsageSource};
use crate::facts::{CallFacts, Edits};
use crate::gateway::failure::Failure;
use crate::gateway::ownership::{CheckedIds, record_ids};
use crate::gateway::relay::MAX_PROVIDER_ID_BYTES;
use crate::gateway::state::Gateway;
use crate::pricing::Model;
use crate::provider::{Endpoint, Loss, VendorAnswer};

/// The line's settlement and its result. `request` is `None` if the batch's file has been erased.
pub async fn read_vendor_answer(
    gateway: &Gateway,
    (batch, slice, endpoint): (&Batch, &Slice, Endpoint<'_>),
    hold: &Hold,
    request: Option<Bytes>,
    VendorAnswer { status, request_id, body }: VendorAnswer,
) -> (Settlement, LineReply) {
    let (call, route) = (hold.call(), batch.submission.route);
    let (model, asked) = (deployment_of(gateway, slice, hold), call.request.model.clone().unwrap_or_default());
    let facts = call.request.record.clone().unwrap_or_default().facts(route, asked, false, 0);
    let request = request.and_then(|body| Request::read(route, body).ok());
    let reader = reader_for(hold, &facts, request.as_ref().zip(model.as_deref()), (slice, endpoint));

    let mut result = CallResult {
        outcome: Outcome::ProviderError,
        status: Some(status),
        limit: None,
        provider_request_id: request_id.filter(|id| id.len() <= MAX_PROVIDER_ID_BYTES),
        duration_ms: gateway.clock.now().since(hold.id().time()).as_millis() as u64,
        ..hold.if_interrupted.result.clone()
    };
    let (charge, answer) = match (200..300).contains(&status).then(|| reader.read_plain(body.clone())) {
        None => (
            Charge::nothing(),
            Ok(reader.reword_error(status, gateway.providers.blank_secrets(body, endpoint.provider))),
        ),
        Some(Err(_)) => (hold.charge_if_lost(), Err(Failure::lost(Loss::Unreadable))),
        Some(Ok((body, summary))) => {
            (result.outcome, result.truncated) = (Outcome::Served, summary.hit_cap && call.decision.cap.is_some());
            let ids = request.as_ref().map(CheckedIds::of_sent).unwrap_or_default();
            if record_ids(gateway, &call.who, Some(endpoint), &ids, &summary.stored_ids, &summary.made_ids) {
                gateway.meter.identifier.owners.share().await;
            }
            (charge_for(hold, model.as_deref(), &facts, &summary), fault_in(&summary).map_or(Ok(body), Err))
        }
    };
    let (status, body) = match answer {
        Ok(body) => (status, body),
        Err(failure) => failure.write_to_result(&mut result, route),
    };
    let reply = LineReply { status, request_id: call.id, body, charge: charge.clone(), markup: call.who.markup };
    (Settlement::new(call.clone(), charge, result), reply)
}

/// The same for a line that may have run, but whose answer can't be had.
pub fn lost_line(batch: &Batch, hold: &Hold) -> (Settlement, LineReply) {
    let (mut result, charge) =
        (CallResult { limit: None, ..hold.if_interrupted.result.clone() }, hold.charge_if_lost());
    let failure = Failure::provider_error("The provider's batch API gave no result for this request.");
    let (status, body) = failure.write_to_result(&mut result, batch.submission.route);
    (
        Settlement::new(hold.call().clone(), charge.clone(), result),
        LineReply { status, request_id: hold.id(), body, charge, markup: hold.call().who.markup },
    )
}

/// The deployment that the line was held for, priced as it was then. `None` if it has left the config.
fn deployment_of(gateway: &Gateway, slice: &Slice, hold: &Hold) -> Option<Arc<Model>> {
    let decision = &hold.call().decision;
    let model = gateway.settings.current().config.catalogue.get(decision.model.as_ref()?)?;
    let model = model.deployment_named(decision.deployment.as_ref().unwrap_or(&slice.provider));
    match model.batch_api {
        _ if model.provider != slice.provider => None,
        Some(_) => Some(model),
        None => Some(Arc::new(Model { batch_api: Some(slice.api), ..Model::clone(&model) })),
    }
}

/// Only a translation needs the request. Without it, the answer is read in the vendor's format.
fn reader_for(
    hold: &Hold,
    facts: &CallFacts,
    request: Option<(&Request, &Model)>,
    (slice, endpoint): (&Slice, Endpoint<'_>),
) -> ReplyReader {
    let edits = Edits { cap: hold.call().decision.cap, ..Edits::default() };
    let translated = request.filter(|_| slice.route != facts.route).and_then(|(request, model)| {
        let prepared = request.needs_preparing_for(model).then(|| request.prepared_for(model).ok()).flatten();
        prepared.as_ref().unwrap_or(request).outgoing(model, &endpoint.provider.quirks(model), &edits).ok()
    });
    let mut reader = match translated.filter(|outgoing| outgoing.route == slice.route) {
        Some(outgoing) => outgoing.reader,
        None => ReplyReader::new(&CallFacts { route: slice.route, ..facts.clone() }, edits.cap, false),
    };
    reader.set_time(|| hold.id().time());
    reader
}

/// An answer that can't be priced is charged the estimate that was recorded with its hold.
fn charge_for(hold: &Hold, model: Option<&Model>, facts: &CallFacts, summary: &ReplySummary) -> Charge {
    match model.zip(summary.usage.as_ref()).filter(|(model, usage)| model.can_price(facts, usage)) {
        Some((model, usage)) => {
            let cost = model.cost(facts, usage, hold.id().time());
            Charge { usage: usage.clone(), source: UsageSource::Provider, cost, at_risk: <_>::default() }
        }
        None if summary.failure.is_some() && summary.output.is_empty() => hold.charge_if_lost(),
        None => hold.if_interrupted.charge.clone(),
    }
}

fn fault_in(summary: &ReplySummary) -> Option<Failure> {
    let cut_short = "The answer was cut short, as it needed more room than your allowance leaves for it.";
    match &summary.failure {
        Some(failure) => Some(Failure::provider_error(format!("The provider failed: {}", failure.labels))),
        None => summary.cut_short.then(|| Failure::new(402, "answer_cut_short", cut_short)),
    }
}
