//! A call from its admission to its settlement.

use std::sync::Arc;

use super::context::RequestContext;
use super::failure::Failure;
use super::ownership;
use super::read::ParsedCall;
use super::sent_prompt::SentPrompt;
use crate::config::Provider;
use crate::dialect::{FailureKind, ProviderFailure, ReplyReader, ReplySummary, Request};
use crate::events::{CallResult, Charge, Outcome};
use crate::facts::Feature;
use crate::limits::{Admission, Ending, charge};
use crate::meter::{Closing, HoldGuard};
use crate::provider::{Endpoint, Reply, Unavailable};
use crate::types::Name;

/// What `admit` gives.
pub(super) struct Admitted {
    pub hold: HoldGuard,
    pub admission: Admission,
    pub shortened: Option<Request>,
}

/// What `send` gives: the provider's reply, or how the call ended when the gateway itself gave up on it.
pub(super) type Sent = Result<Reply, Box<(Ending, Failure)>>;

pub(super) struct InFlightCall {
    pub context: Box<RequestContext>,
    pub call: ParsedCall,
    pub hold: HoldGuard,
    pub admission: Admission,
    /// The place in its provider's keys of the one that it was sent under.
    pub key: usize,
    /// The request to send, if a ladder's step shortened it.
    pub shortened: Option<Request>,
    /// Holds what an unanswered attempt may have cost, until the call's settlement takes that over.
    pub lost_attempt: Option<Box<HoldGuard>>,
    /// Present once we have closed the stream of a caller who left.
    pub closing: Option<Closing>,
    /// Our edits turned thinking off, and the provider may then leave earlier thinking out of its count.
    pub has_dropped_thinking: bool,
    pub sent_prompt: SentPrompt,
    /// For a background response, which is read again at each poll.
    pub background_reader: Option<Box<ReplyReader>>,
}

impl InFlightCall {
    pub fn new(context: Box<RequestContext>, call: ParsedCall, admitted: Admitted) -> Box<Self> {
        let Admitted { hold, admission, shortened } = admitted;
        Box::new(Self {
            context,
            call,
            hold,
            admission,
            key: 0,
            shortened,
            lost_attempt: None,
            closing: None,
            has_dropped_thinking: false,
            sent_prompt: SentPrompt::Freed,
            background_reader: None,
        })
    }

    /// Ends the hold with no row, so that the call can be admitted for another deployment. A lost attempt gets a row of
    /// its own, since the call's row will be that other deployment's.
    pub async fn release(mut self: Box<Self>) -> (Box<RequestContext>, ParsedCall) {
        if let Some(lost) = self.lost_attempt {
            let mut settlement = lost.if_interrupted().clone();
            settlement.result = CallResult { outcome: Outcome::ProviderError, attempts: 1, ..CallResult::default() };
            lost.settle(settlement.into()).await;
        }
        self.hold.release().await;
        self.context.draft.released = Some(self.context.draft.call.clone());
        self.call.forget_sizes(&self.admission.model.name);
        (self.context, self.call)
    }

    pub fn provider(&self) -> Option<&Arc<Provider>> {
        self.context.settings.config.providers.get(&self.admission.model.provider)
    }

    /// Where the call was sent.
    pub fn endpoint(&self) -> Option<Endpoint<'_>> {
        Some(Endpoint { provider: self.provider()?, key: self.key, model: Some(&self.admission.model) })
    }

    pub fn price(&self, ending: Ending) -> Charge {
        charge(ending, &self.admission, &self.call.facts, self.context.id().time())
    }

    /// Whether closing the connection ends the provider's work on this call. A line of a batch is never closed.
    pub fn stops_on_close(&self) -> bool {
        let facts = &self.call.facts;
        let stops =
            |provider: &Arc<Provider>| if facts.stream { provider.stops_on_close } else { provider.stops_plain_calls };
        let runs_on = facts.features.has(Feature::Background) || facts.batching.is_line();
        facts.route.takes_cap() && !runs_on && self.provider().is_some_and(stops)
    }

    /// Lets the caller, and nobody else, name what the reply has stored, on any replica and after a crash.
    pub async fn record_ids(&self, stored: &[Name], made: &[Name]) {
        if ownership::record_ids(
            &self.context.gateway,
            self.context.who(),
            self.endpoint(),
            &self.call.ids,
            stored,
            made,
        ) {
            Box::pin(self.context.gateway.meter.identifier.owners.share()).await;
        }
    }

    /// The same for the id that a stream opens with. Only a background response can be asked for before it ends.
    pub async fn record_opening(&self, id: Option<&Name>) {
        let stored = id.map(std::slice::from_ref).unwrap_or_default();
        if self.call.facts.features.has(Feature::Background) {
            Box::pin(self.record_ids(stored, &[])).await;
        } else {
            ownership::record_ids(
                &self.context.gateway,
                self.context.who(),
                self.endpoint(),
                &self.call.ids,
                stored,
                &[],
            );
        }
    }

    /// The id of the response, if the provider is still at work on it.
    pub fn unfinished_response(&self, summary: &ReplySummary) -> Option<Name> {
        let goes_on =
            self.call.facts.features.has(Feature::Background) && summary.is_pending && summary.failure.is_none();
        summary.stored_ids.first().filter(|_| goes_on).cloned()
    }

    /// The error that the caller gets in place of a reply that arrived whole.
    pub fn fault_in(&self, summary: &ReplySummary) -> Option<Failure> {
        summary
            .failure
            .as_ref()
            .map(|failure| self.reword(failure))
            .or_else(|| summary.cut_short.then(|| self.cut_short()))
    }

    pub fn cut_short(&self) -> Failure {
        Failure::cut_short(self.hold.limiting_budget(), &self.call.identity.caller)
    }

    /// A provider's error in our words, which never show its own limits.
    fn reword(&self, failure: &ProviderFailure) -> Failure {
        let Some(provider) = self.provider() else { return Failure::unavailable(Unavailable::Unreachable, None) };
        let reason = self.context.gateway.providers.blank_secrets(failure.message.clone().into(), provider);
        let reason = String::from_utf8_lossy(&reason);
        match failure.kind {
            FailureKind::Rejected(status) => Failure::rejected(status, failure.code.as_deref(), &reason),
            FailureKind::Other => Failure::provider_error(format!("The provider failed: {reason}")),
            _ => Failure::unavailable(Unavailable::Overloaded, None),
        }
    }
}
