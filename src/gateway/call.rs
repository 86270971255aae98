//! The path of a metered call, from top to bottom. Each phase is in the file of its name, or in `context.rs`.
//! `line/` takes the lines of batches through the same phases.

use std::sync::Arc;

use super::admit::admit;
use super::body::{Prompt, Unread};
use super::context::{Arrival, RequestContext, authenticate};
use super::early_head::EarlyHead;
use super::encoding::Encoding;
use super::failover::Failover;
use super::flight::InFlightCall;
use super::read::{ParsedCall, read};
use super::relay::{Relayed, relay};
use super::reply::Answer;
use super::send::send;
use super::settle::settle;
use crate::facts::Route;
use crate::provider::Router;

pub(super) async fn serve(arrival: Arrival, route: Route, body: Unread) -> Answer {
    let mut context = match authenticate(arrival).await {
        Ok(context) => context,
        Err(bad_key) => return *bad_key,
    };
    let (call, prompt, router) = match read(&mut context, route, body).await {
        Ok(read) => read,
        Err(failure) => return context.refuse(&failure),
    };
    if !call.facts.stream {
        return carry_out(context, call, prompt, router, None).await;
    }
    // The rest can take minutes, and a stream's caller must hear from us meanwhile.
    let head = EarlyHead::new(&context);
    head.clone().respond(carry_out(context, call, prompt, router, Some(head))).await.into()
}

async fn carry_out(
    mut context: Box<RequestContext>,
    mut call: ParsedCall,
    prompt: Box<Prompt>,
    router: Router,
    head: Option<Arc<EarlyHead>>,
) -> Answer {
    // Once for the first deployment, and again for each that the call moves to while providers are unavailable.
    let (mut failover, request, head) = (Failover::new(router), &prompt.request, head.as_deref());
    let (flight, sent) = loop {
        let admitted = match admit(&mut context, &mut call, request, &mut failover).await {
            Ok(admitted) => admitted,
            Err(failure) => {
                let answer = context.refuse(&failure);
                if let Some(head) = head {
                    head.note_failure(failure);
                }
                return answer;
            }
        };
        let mut flight = InFlightCall::new(context, call, admitted);
        head.inspect(|head| head.note_admission(Some(&flight)));
        if let Some(sent) = send(&mut flight, request, &mut failover).await {
            break (flight, sent);
        }
        head.inspect(|head| head.note_admission(None));
        (context, call) = Box::pin(flight.release()).await;
    };

    match relay(flight, prompt, sent).await {
        Relayed::Ended { mut flight, charge, response, failure } => {
            let encoding = if head.is_none() { Encoding::choose(&flight.context, &response) } else { None };
            match (head, failure) {
                (Some(head), Some(failure)) => head.note_failure(failure),
                (Some(head), None) if response.status().is_success() => head.note_plain_answer(&mut flight),
                _ => {}
            }
            settle(flight, charge).await;
            match encoding {
                Some(encoding) => Box::pin(encoding.apply(response)).await.into(),
                None => response.into(),
            }
        }
        // A stream or a background response outlives this function, and calls `settle` when it ends.
        Relayed::Continuing(response) => response.into(),
    }
}
