//! Takes a call, whether it came alone or in a batch: records it, chooses its reply, and bills it.

use std::sync::Arc;
use std::time::Duration;

use http::StatusCode;
use serde_json::Value;

use super::answer::GeneratedAnswer;
use super::cache::CacheUse;
use super::call::RecordedCall;
use super::chat::{self, error_body};
use super::reply::{Break, ErrorReply, Fault};
use super::request::{Api, ParsedRequest};
use super::state::SimulatorState;
use super::{OnClose, Reply, Setup, embeddings, gemini, messages, rerank, responses};
use crate::types::Money;

/// A call that has been recorded, and billed for as much as is certain.
pub(super) struct AcceptedCall {
    pub number: usize,
    pub reply: Reply,
    pub answer: Result<GeneratedAnswer, ErrorReply>,
}

pub(super) fn take(call: &Arc<RecordedCall>, setup: &Setup, state: &mut SimulatorState) -> AcceptedCall {
    let number = state.record(Arc::clone(call));
    // Batches have limits of their own.
    let rate = setup.calls_per_second.filter(|_| !call.is_batched);
    let mut reply = match rate.map(|rate| state.take_turn(rate, call.arrived)) {
        Some(Err(wait)) => rate_limited(wait),
        _ => state.next_reply(call),
    };
    if let Some(rate) = rate.filter(|_| setup.states_limit) {
        let reset_in = state.until_refilled(call.arrived);
        let remaining = (f64::from(rate.get()) * (1.0 - reset_in.as_secs_f64())) as u32;
        reply = (reply.header("x-ratelimit-limit-requests", rate))
            .header("x-ratelimit-remaining-requests", remaining)
            .header("x-ratelimit-reset-requests", format!("{}ms", reset_in.as_micros().div_ceil(1000)));
    }
    let request = reply
        .refusal
        .clone()
        .map_or_else(|| ParsedRequest::read(call, setup, |number| state.context_tokens(number)), Err);
    let answer = request.map(|request| {
        let cache = state.cache.as_mut().filter(|_| reads_prompt(&request, &reply));
        let cache = cache.map_or_else(CacheUse::default, |cache| cache.serve(&request, reply.misses_cache));
        GeneratedAnswer::compose(request, number, &reply, setup.manner, cache)
    });
    if let (Ok(answer), None) = (&answer, &reply.verbatim) {
        let cost = billed_at_once(answer, &reply, state.on_close);
        state.raise_bill(number, Money::ZERO, if call.is_batched { half(cost) } else { cost });
        if let Some(entry) = state.entry(number) {
            entry.context_tokens = answer.input_tokens + answer.output_tokens();
        }
    }
    AcceptedCall { number, reply, answer }
}

/// Half of a cost, rounded up. That the cost was itself rounded up makes no difference to the result.
fn half(cost: Money) -> Money {
    Money::from_nanodollars(cost.nanodollars() - cost.nanodollars() / 2)
}

/// Whether the model reads the prompt at all. If it doesn't, nothing is billed or cached.
fn reads_prompt(request: &ParsedRequest, reply: &Reply) -> bool {
    let fails_at_once = matches!(reply.fault, Some(Fault::Break { after_tokens: 0, how: Break::ErrorEvent { .. } }));
    reply.verbatim.is_none() && !(request.stream && fails_at_once)
}

/// What to bill when the call arrives. A stream that stops on a close is billed further as it is sent. Any other answer
/// is billed whole, whether or not it is read.
fn billed_at_once(answer: &GeneratedAnswer, reply: &Reply, on_close: OnClose) -> Money {
    match (reply.fault, on_close) {
        _ if !reads_prompt(&answer.request, reply) => Money::ZERO,
        _ if !answer.request.stream => answer.cost(),
        (Some(Fault::Reset | Fault::Garbage), _) | (None, OnClose::Finishes) => answer.cost(),
        (Some(Fault::Break { after_tokens, .. }), OnClose::Finishes) => {
            answer.cost_after(after_tokens.min(answer.visible_tokens))
        }
        (_, OnClose::Stops) => answer.cost_with_output(0),
        _ if answer.request.tariff.reasons => answer.cost(),
        _ => answer.cost_after(0),
    }
}

/// The body of an answer that isn't streamed.
pub(super) fn answer_body(call: &RecordedCall, answer: &GeneratedAnswer) -> Value {
    match answer.request.api {
        Api::Embeddings => embeddings::body(answer, &call.body),
        Api::GeminiEmbeddings => embeddings::gemini_body(answer, &call.body),
        Api::Rerank => rerank::body(answer, &call.body),
        Api::Chat => chat::body(answer),
        Api::Messages => messages::body(answer),
        Api::Gemini => gemini::body(answer),
        Api::Responses => responses::body(answer),
    }
}

pub(super) fn refusal_body(call: &RecordedCall, refusal: &ErrorReply) -> Value {
    if call.gemini_method().is_some() {
        return gemini::error_body(refusal.status.as_u16(), refusal.code, &refusal.message);
    }
    let shape = if call.route().starts_with("messages") { messages::error_body } else { error_body };
    shape(refusal.code, &refusal.message)
}

fn rate_limited(wait: Duration) -> Reply {
    let wait_ms = wait.as_micros().div_ceil(1000);
    let message = format!("Rate limit reached for requests. Please try again in {wait_ms}ms.");
    Reply::error_saying(StatusCode::TOO_MANY_REQUESTS.as_u16(), "rate_limit_exceeded", &message)
        .header("retry-after-ms", wait_ms)
        .header("retry-after", wait_ms.div_ceil(1000))
}
