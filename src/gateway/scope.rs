//! What a caller and a task may ask for at all, whatever is left of any limit.

use std::sync::Arc;

use super::context::RequestContext;
use super::failure::Failure;
use super::input::facts_of;
use crate::config::Config;
use crate::dialect::Request;
use crate::meter::{Denial, Identity};
use crate::pricing::Model;
use crate::vendors::ProviderKind;

pub(super) fn permitted_model(
    context: &RequestContext,
    identity: &Identity,
    name: &str,
) -> Result<Arc<Model>, Failure> {
    let catalogue = &context.settings.config.catalogue;
    let model = catalogue.get(name).ok_or_else(|| Failure::not_priced(catalogue.explain_missing(name)))?;
    identity.check_model(&model.name).map_err(|denial| Failure::denied(denial, &identity.caller))?;
    Ok(model)
}

/// Refuses Gemini's embedding methods for a model whose provider lacks them. They are never translated.
pub(super) fn check_embeds_as_gemini(context: &RequestContext, identity: &Identity, name: &str) -> Result<(), Failure> {
    if has_geminis_api(&*permitted_model(context, identity, name)?, &context.settings.config) {
        return Ok(());
    }
    Err(Failure::invalid(format!("The provider of `{name}` lacks Gemini's embedding methods. Call /v1/embeddings.")))
}

/// Whether any of the model's providers has Gemini's own API.
pub(super) fn has_geminis_api(model: &Model, config: &Config) -> bool {
    model.each_deployment().any(|deployment| {
        let kind = config.providers.get(&deployment.provider).map(|provider| provider.kind);
        matches!(kind, Some(ProviderKind::Gemini | ProviderKind::Vertex))
            || deployment.routes.iter().any(|route| route.is_gemini())
    })
}

/// Whether the input is known to be at most this many tokens. It is counted only if its bytes leave a doubt.
pub(super) async fn is_within(context: &RequestContext, request: &Request, model: &Model, most: u64) -> bool {
    let input = facts_of(context, request).whole_input(&model.name);
    let Some(room) = most.checked_sub(input.stored_tokens).filter(|_| !input.is_unsized) else { return false };
    input.text_bound <= room
        || context.gateway.text_work.count_input(&context.principal(), request, model.tokenizer).await <= room
}

/// Refuses an input that is over the task's largest, and puts the task's instructions first. Returns whether only
/// the provider can tell if the input is too large, which is then asked once the throttles have let the call by.
pub(super) async fn fit_to_task(
    context: &RequestContext,
    identity: &Identity,
    model: &Model,
    request: &mut Request,
) -> Result<bool, Failure> {
    let (task, mut needs_count) = (&identity.task, false);
    if let Some(most) = task.max_input_tokens
        && !is_within(context, request, model, most).await
    {
        needs_count = model.tokenizer.is_none() || facts_of(context, request).whole_input(&model.name).is_unsized;
        if !needs_count {
            return Err(Failure::denied(Denial::TooLargeForTask(most), &identity.caller));
        }
    }
    if let Some(instructions) = task.instructions.clone().filter(|_| request.facts().route.takes_cap()) {
        *request = context.scan_request(request, move |request| request.with_instructions(&instructions)).await?;
    }
    Ok(needs_count)
}
