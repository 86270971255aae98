//! Finding what a call's bytes don't say of its size: its stored input and its known prefix.

use super::context::RequestContext;
use super::prompts::{Recalled, recall_prompt};
use super::routing::Routing;
use crate::dialect::Request;
use crate::facts::{CallFacts, Feature, KnownPrefix};
use crate::limits::SeenPrompt;
use crate::provider::options_in;

/// The request's facts, with the size of its stored input where that is remembered.
pub(super) fn facts_of(context: &RequestContext, request: &Request) -> CallFacts {
    let ids = request.stored_ids().filter(|_| request.facts().features.has(Feature::StoredInput));
    CallFacts { stored_tokens: ids.and_then(|ids| context.gateway.stored_sizes.total(ids)), ..request.facts().clone() }
}

/// All that can be known before the call is decided, with what the prompt memory said.
pub(super) async fn size_input(context: &RequestContext, routing: Routing<'_>) -> (CallFacts, Option<Box<Recalled>>) {
    let request = routing.request;
    let mut facts = facts_of(context, request);
    if !request.is_knowable() {
        return (facts, None);
    }
    let (principal, options) = (context.principal(), options_in(&context.headers));
    let Some((recalled, rests)) = Box::pin(recall_prompt(&context.gateway, &principal, request, &options)).await else {
        return (facts, None);
    };
    let prefixes = recalled.prefixes.iter().zip(&rests);
    facts.known = prefixes.filter_map(|(summary, rest)| known_prefix(context, routing, summary, rest)).collect();
    (facts, Some(Box::new(recalled)))
}

/// `None` if the call would go to another deployment of that model.
fn known_prefix(
    context: &RequestContext,
    routing: Routing<'_>,
    summary: &SeenPrompt,
    rest: &Request,
) -> Option<KnownPrefix> {
    let deployment = routing.deployment_of(&routing.config.catalogue.get(&summary.model)?);
    (*deployment.deployment_name() == summary.provider).then_some(())?;
    let mut sized = facts_of(context, rest).as_rest();
    // Reasoning that comes back with its ciphertext is bounded by that, and by the answer that it is from.
    if rest.facts().features.has(Feature::OnlyReasoningStored) {
        sized.stored_tokens.get_or_insert(summary.output_tokens);
    }
    let cached_tokens = if context.gateway.clock.now() < summary.cached_until { summary.cached_tokens } else { 0 };
    Some(KnownPrefix {
        model: summary.model.clone(),
        turns: summary.turns,
        tokens: summary.tokens,
        cached_tokens,
        rest: sized,
    })
}
