//! Responses that the provider goes on writing after its reply. The gateway keeps the hold, and polls until they end.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, StatusCode};

use super::ending::{ReplyProgress, charge_for};
use super::flight::InFlightCall;
use super::settle::settle;
use crate::dialect::ReplySummary;
use crate::events::Outcome;
use crate::limits::{Ending, Partial};
use crate::provider::{UnmeteredBody, UnmeteredReply, UnmeteredRequest};
use crate::types::Name;

/// The pause between polls is a tenth of the response's age, within these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Longer than the provider's longest completion window. After it, the response is given up.
const MAX_AGE: Duration = Duration::from_hours(24);

/// Settles the call when the response ends, whether or not its caller ever asks for it.
pub(super) async fn follow(mut flight: Box<InFlightCall>, id: Name) {
    flight.record_ids(std::slice::from_ref(&id), &[]).await;
    flight.context.gateway.tasks.clone().spawn(async move {
        let ending = poll_until_ended(&flight, &id).await;
        if ending.as_ref().is_some_and(|summary| summary.failure.is_some()) {
            flight.context.draft.result.outcome = Outcome::ProviderError;
        }
        let charge = match ending {
            Some(summary) => {
                let progress = ReplyProgress::of_plain(&summary);
                charge_for(&mut flight, summary, progress).await
            }
            // Its caller may have deleted it, which must be no way to get it free.
            None => flight.price(Ending::Abandoned(Partial::default())),
        };
        settle(flight, charge).await;
    });
}

/// `None` if the response was deleted or never ends.
async fn poll_until_ended(flight: &InFlightCall, id: &str) -> Option<ReplySummary> {
    let (context, endpoint, path) = (&flight.context, flight.endpoint()?, format!("responses/{id}"));
    let reader = flight.background_reader.as_ref()?;
    while context.started.elapsed() < MAX_AGE {
        tokio::time::sleep((context.started.elapsed() / 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        let (method, body, headers) = (Method::GET, Bytes::new(), &context.headers);
        match context
            .gateway
            .providers
            .send_unmetered(UnmeteredRequest { endpoint, method, path: &path, query: "", body, headers })
            .await
        {
            Ok(UnmeteredReply { status: StatusCode::NOT_FOUND, .. }) => break,
            Ok(UnmeteredReply { status: StatusCode::OK, body: UnmeteredBody::Whole(body), .. }) => {
                if let Ok((_, summary)) = reader.read_plain(body)
                    && !summary.is_pending
                {
                    return Some(summary);
                }
            }
            _ => {}
        }
    }
    None
}
