//! Passing a stream to its caller, and settling it however it ends.
//!
//! The response's body owns the call. The server polls it to its end, or drops it if the caller leaves, and either settles.

use bytes::Bytes;
use http::HeaderMap;

use super::agent::Agent;
use super::ending::{ReplyProgress, charge_for, try_closing};
use super::failure::Failure;
use super::flight::InFlightCall;
use super::keep_alive::kept_alive;
use super::reply::{self, Response};
use super::setbacks::report_setback;
use super::settle::settle;
use super::{background, headers};
use crate::dialect::{CutNotice, Numbering, mark_up_stated_charge};
use crate::events::Outcome;
use crate::facts::{Feature, Route};
use crate::provider::{Loss, Setback, Stream, Unavailable, unbilled};

/// Travels with the response body. If that is dropped before its end, the caller has left.
struct StreamGuard(Option<OpenStream>);

struct OpenStream {
    flight: Box<InFlightCall>,
    stream: Box<Stream>,
    /// For an agent's call that has a cap of ours.
    notice: Option<CutNotice>,
    /// For a stream that is translated to Responses.
    numbering: Option<Numbering>,
}

#[derive(PartialEq)]
enum EndedBy {
    Provider,
    Caller,
}

/// The provider is read only as fast as the caller reads.
pub(super) fn respond(mut flight: Box<InFlightCall>, mut headers: HeaderMap, stream: Box<Stream>) -> Response {
    headers::add_for_stream(&mut headers);
    // The request's headers would pin hyper's read buffer for the whole stream. Only polls need them again.
    if flight.background_reader.is_none() {
        flight.context.headers = HeaderMap::new();
    }
    let (id, caller) = (flight.context.id(), flight.context.error_shape);
    let is_agents = flight.call.facts.features.has(Feature::Tools) || flight.context.who().run.is_some();
    let notice =
        CutNotice::for_route(flight.call.facts.route).filter(|_| is_agents && flight.admission.edits.cap.is_some());
    let facts = &flight.call.facts;
    let is_translated = facts.route == Route::Responses && flight.admission.model.format_for(facts) != facts.route;
    let guard = StreamGuard(Some(OpenStream { flight, stream, notice, numbering: is_translated.then(<_>::default) }));
    let events = futures_util::stream::unfold(guard, async |mut guard| Some((guard.next().await?, guard)));
    reply::streamed(headers, kept_alive(events, caller), id)
}

/// Gives the row of a stream that ends in an error its code. The status stays the 200 that the caller got.
pub(super) fn note_error_event(flight: &mut InFlightCall, failure: &Failure) {
    let draft = &mut flight.context.draft;
    let status = draft.result.status;
    failure.write_to_draft(draft, Outcome::Served);
    draft.result.status = status;
}

impl StreamGuard {
    async fn next(&mut self) -> Option<Bytes> {
        let OpenStream { flight, stream, notice, numbering } = self.0.as_mut()?;
        if let Some(events) = stream.next().await {
            notice.iter_mut().for_each(|notice| notice.pass(&events));
            numbering.iter_mut().for_each(|numbering| numbering.pass_translated(&events));
            return Some(mark_up_stated_charge(events, flight.context.who().markup));
        }
        let open = self.0.take()?;
        let (tasks, shape) = (open.flight.context.gateway.tasks.clone(), open.flight.context.error_shape);
        let last = tasks.run_to_end(open.end(EndedBy::Provider), None).await;
        Some(last.unwrap_or_else(|| Failure::panicked().to_event(shape)))
    }
}

impl Drop for StreamGuard {
    fn drop(&mut self) {
        if let Some(open) = self.0.take() {
            open.flight.context.gateway.tasks.clone().spawn(open.end(EndedBy::Caller));
        }
    }
}

impl OpenStream {
    /// Settles the call, and only then gives the stream's last bytes.
    async fn end(self, by: EndedBy) -> Bytes {
        let (Self { mut flight, mut stream, notice, numbering }, has_caller_left) = (self, by == EndedBy::Caller);
        if has_caller_left {
            stream.await_opening_usage().await;
            if !stream.is_over() {
                let closing = try_closing(&flight, stream.summary(), stream.has_output(), stream.sent_at()).await;
                flight.closing = closing.map(|(_, permission)| permission);
            }
            // Only the stream's end says exactly what was billed.
            while flight.closing.is_none() && stream.next().await.is_some() {}
        }
        let (has_output, sent_at) = (stream.has_output(), Some(stream.sent_at()));
        let numbering = (flight.call.facts.route == Route::Responses).then(|| {
            numbering
                .unwrap_or_else(|| Numbering { next: stream.events_read(), response_id: stream.stored_id().cloned() })
        });
        let (held, summary, loss) = stream.finish();
        let held = mark_up_stated_charge(held, flight.context.who().markup);
        let in_order = |ours: Bytes| match numbering {
            Some(numbering) => numbering.apply(&held, &ours),
            None => ours,
        };
        if let Some(id) = flight.unfinished_response(&summary) {
            let broken = Failure::lost(loss.unwrap_or(Loss::Disconnected)).to_event(flight.context.error_shape);
            Box::pin(background::follow(flight, id)).await;
            return in_order(broken);
        }
        let broken = || (!summary.complete).then(|| Failure::lost(loss.unwrap_or(Loss::Disconnected)));
        let mut ours = None;
        if has_caller_left {
            flight.context.draft.result.outcome = Outcome::Cancelled;
        } else if let Some(failure) = flight.fault_in(&summary).or_else(broken) {
            note_error_event(&mut flight, &failure);
            ours = Some(failure.to_event(flight.context.error_shape));
        }
        let is_told = summary.cut_short && flight.context.error_shape.agent.is_some_and(Agent::stops_at_refusal_event);
        if let Some(notice) = notice.filter(|_| summary.hit_cap && !has_caller_left && !is_told) {
            let text = format!("[spendgate] {}", flight.cut_short().message());
            ours = Some(notice.insert(ours.as_ref().unwrap_or(&held), &text));
        }
        if let Some(why @ Unavailable::RateLimited) = summary.failure.as_ref().and_then(unbilled) {
            flight.context.draft.result.provider_rate_limits += 1;
            report_setback(&flight, flight.key, Setback::new(why));
        }
        let is_abandoned = flight.closing.is_some() || loss == Some(Loss::Shutdown);
        let charge = charge_for(&mut flight, summary, ReplyProgress { has_output, is_abandoned, sent_at }).await;
        settle(flight, charge).await;
        ours.map(in_order).unwrap_or(held)
    }
}
