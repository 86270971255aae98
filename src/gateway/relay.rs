//! The `relay` phase: turn the provider's reply, or the lack of one, into the caller's response and a charge.

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, StatusCode};

use super::agent::{Agent, ErrorShape};
use super::body::Prompt;
use super::ending::{ReplyProgress, charge_for, rejection};
use super::failure::{Failure, SHOULD_RETRY};
use super::flight::{InFlightCall, Sent};
use super::reply::{self, Response};
use super::sent_prompt::SentPrompt;
use super::{background, headers, stream};
use crate::dialect::{ReplySummary, mark_up_stated_charge};
use crate::events::{Charge, Outcome};
use crate::limits::{Admission, Ending};
use crate::meter::LimitHeaders;
use crate::provider::{Loss, Reply};
use crate::types::Name;

const PROVIDER_ID_HEADERS: [&str; 2] = ["x-request-id", "request-id"];
pub(super) const MAX_PROVIDER_ID_BYTES: usize = 128;

#[expect(clippy::large_enum_variant, reason = "a box would cost every plain call an allocation")]
pub(super) enum Relayed {
    /// The call is over. It must be settled before the response is sent. `failure` is what that was made from, unless it
    /// is the provider's own.
    Ended { flight: Box<InFlightCall>, charge: Charge, response: Response, failure: Option<Failure> },
    /// The provider is still writing, and the call has passed to `stream.rs` or `background.rs`.
    Continuing(Response),
}

pub(super) async fn relay(mut flight: Box<InFlightCall>, mut prompt: Box<Prompt>, sent: Sent) -> Relayed {
    if let Some(shortened) = flight.shortened.take() {
        prompt.request = shortened;
    }
    let (ending, failure) = match sent {
        Ok(Reply::Plain { status, headers, body, summary }) => {
            return relay_plain(flight, prompt, status, headers, body, *summary).await;
        }
        Ok(Reply::Stream { mut headers, stream }) => {
            note_reply(&mut flight, StatusCode::OK, &headers);
            add_headers(&flight, &mut headers);
            set_prompt_aside(&mut flight, prompt);
            flight.record_opening(stream.stored_id()).await;
            return Relayed::Continuing(stream::respond(flight, headers, stream));
        }
        Ok(Reply::Rejected { status, mut headers, body, code }) => {
            headers.insert(&SHOULD_RETRY, HeaderValue::from_static("false"));
            note_reply(&mut flight, status, &headers);
            flight.context.draft.result.outcome = Outcome::ProviderError;
            let response = reply::whole(status, headers, body, flight.context.id());
            return ended(flight.price(rejection(&flight, code.as_ref())), flight, response, None);
        }
        Ok(Reply::Unavailable { why, retry_after }) => (Ending::Unbilled, Failure::unavailable(why, retry_after)),
        Ok(Reply::Lost(Loss::Shutdown)) => (Ending::Abandoned(<_>::default()), Failure::lost(Loss::Shutdown)),
        Ok(Reply::Lost(loss)) => (Ending::Failed, Failure::lost(loss)),
        Ok(Reply::Withdrawn) => (Ending::Unbilled, Failure::caller_left()),
        Err(given_up) => *given_up,
    };
    failed(flight.price(ending), flight, failure)
}

async fn relay_plain(
    mut flight: Box<InFlightCall>,
    prompt: Box<Prompt>,
    status: StatusCode,
    mut headers: HeaderMap,
    mut body: Bytes,
    summary: ReplySummary,
) -> Relayed {
    note_reply(&mut flight, status, &headers);
    body = mark_up_stated_charge(body, flight.context.who().markup);
    let id = flight.context.id();
    if let Some(response_id) = flight.unfinished_response(&summary) {
        add_headers(&flight, &mut headers);
        set_prompt_aside(&mut flight, prompt);
        Box::pin(background::follow(flight, response_id)).await;
        return Relayed::Continuing(reply::whole(status, headers, body, id));
    }
    let (fault, progress) = (flight.fault_in(&summary), ReplyProgress::of_plain(&summary));
    let transcript = prompt.request.transcript_as_asked(&body);
    flight.sent_prompt = SentPrompt::Kept(prompt);
    let charge = charge_for(&mut flight, summary, progress).await;
    if let Some(failure) = fault {
        return failed(charge, flight, failure);
    }
    if let Some(transcript) = transcript {
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(reply::PLAIN_TEXT));
        body = transcript;
    }
    ended(charge, flight, reply::whole(status, headers, body, id), None)
}

fn failed(charge: Charge, mut flight: Box<InFlightCall>, failure: Failure) -> Relayed {
    failure.write_to_draft(&mut flight.context.draft, Outcome::Served);
    let response = failure.respond(flight.context.error_shape, flight.context.id());
    ended(charge, flight, response, Some(failure))
}

fn ended(charge: Charge, flight: Box<InFlightCall>, mut response: Response, failure: Option<Failure>) -> Relayed {
    add_headers(&flight, response.headers_mut());
    headers::add_cost(response.headers_mut(), flight.context.who().markup.price_of(charge.cost));
    Relayed::Ended { flight, charge, response, failure }
}

fn set_prompt_aside(flight: &mut InFlightCall, prompt: Box<Prompt>) {
    let (gateway, model, principal) = (&flight.context.gateway, &flight.admission.model, flight.context.principal());
    flight.sent_prompt = SentPrompt::set_aside(prompt, model, &gateway.sent_prompts, &gateway.text_work, principal);
}

fn note_reply(flight: &mut InFlightCall, status: StatusCode, headers: &HeaderMap) {
    let result = &mut flight.context.draft.result;
    result.status = Some(status.as_u16());
    result.first_byte_ms = Some(flight.context.started.elapsed().as_millis() as u64);
    let id = PROVIDER_ID_HEADERS.into_iter().find_map(|name| headers.get(name)?.to_str().ok());
    result.provider_request_id = id.filter(|id| id.len() <= MAX_PROVIDER_ID_BYTES).map(Name::from);
}

fn add_headers(flight: &InFlightCall, headers: &mut HeaderMap) {
    let context = &flight.context;
    describe_admission(headers, &flight.admission, &context.draft.limit_headers, context.error_shape);
}

/// Adds the headers that say how a call was changed to be admitted, and where that leaves its caller's limits.
pub(super) fn describe_admission(
    headers: &mut HeaderMap,
    admission: &Admission,
    limits: &LimitHeaders,
    caller: ErrorShape,
) {
    headers::add_admission(headers, admission);
    headers::add_limits(headers, limits);
    if caller.agent == Some(Agent::Codex) {
        headers::add_for_codex(headers, limits);
    }
}
