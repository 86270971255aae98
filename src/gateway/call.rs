//! The path of a metered call, from top to bottom. Each phase is in the file of its name, or in `context.rs`.

use super::admit::admit;
use super::body::Unread;
use super::context::{Arrival, authenticate};
use super::failover::Failover;
use super::flight::InFlightCall;
use super::read::read;
use super::relay::{Relayed, relay};
use super::reply::Answer;
use super::send::send;
use super::settle::settle;
use crate::facts::Route;

pub(super) async fn serve(arrival: Arrival, route: Route, body: Unread) -> Answer {
    let mut context = match authenticate(arrival).await {
        Ok(context) => context,
        Err(bad_key) => return *bad_key,
    };
    let (mut call, prompt, router) = match read(&mut context, route, body).await {
        Ok(read) => read,
        Err(failure) => return context.refuse(&failure),
    };

    // Once for the first deployment, and again for each that the call moves to while providers are unavailable.
    let (mut failover, request) = (Failover::new(router), &prompt.request);
    let (flight, sent) = loop {
        let admitted = match admit(&mut context, &mut call, request, &failover).await {
            Ok(admitted) => admitted,
            Err(refusal) => match Box::pin(failover.move_after_refusal(&context, &mut call, request, refusal)).await {
                Ok(()) => continue,
                Err(failure) => return context.refuse(&failure),
            },
        };
        let mut flight = InFlightCall::new(context, call, admitted);
        match send(&mut flight, request, &mut failover).await {
            Some(sent) => break (flight, sent),
            None => (context, call) = Box::pin(flight.release()).await,
        }
    };

    match relay(flight, prompt, sent).await {
        Relayed::Ended { flight, charge, response } => {
            settle(flight, charge).await;
            response.into()
        }
        // A stream or a background response outlives this function, and calls `settle` when it ends.
        Relayed::Continuing(response) => response.into(),
    }
}
