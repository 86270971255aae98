//! The `read` phase: find out who is calling, parse the body, and refuse what no amount of budget would allow.

use std::sync::Arc;

use super::body::{Prompt, Unread};
use super::context::RequestContext;
use super::failure::Failure;
use super::input::size_input;
use super::intake::{Intent, receive};
use super::loops::check_loop;
use super::ownership::{CheckedIds, check_ids};
use super::prompts::Recalled;
use super::routing::{Routing, router_for};
use super::scope::{fit_to_task, permitted_model};
use crate::dialect::Request;
use crate::events::RequestRecord;
use crate::facts::{CallFacts, Input, Route};
use crate::meter::{Identity, TranslationCheck};
use crate::pricing::Model;
use crate::provider::Router;
use crate::shares::MAX_BYTES_IN_PLACE;

/// A call that has been read, and that its caller is allowed to make. Its prompt is kept apart, to be freed sooner.
pub(super) struct ParsedCall {
    pub identity: Identity,
    pub facts: CallFacts,
    /// The first deployment that was chosen, of the model that was asked for.
    pub model: Arc<Model>,
    pub ids: CheckedIds,
    pub recalled: Option<Box<Recalled>>,
    /// Only a count can tell whether the input is within its task's `max_input_tokens`.
    pub may_be_too_large: bool,
    pub translation: TranslationCheck,
}

impl ParsedCall {
    /// For a call that leaves a deployment of this model. What that one counted or cached says nothing of another.
    pub fn forget_sizes(&mut self, model: &str) {
        self.may_be_too_large &= self.facts.counts.is_empty();
        self.facts.known.retain(|known| known.model != model);
        self.facts.counts.retain(|(counted, _)| counted != model);
    }
}

pub(super) async fn read(
    context: &mut RequestContext,
    route: Route,
    body: Unread,
) -> Result<(ParsedCall, Box<Prompt>, Router), Failure> {
    context.draft.call_mut().request.route = route.as_str().into();
    let (identity, prompt) = receive(context, route, Intent::Call, body).await?;
    let Identity { caller, task, .. } = &identity;
    let looping = check_loop(&context.gateway, &context.settings.policy, caller, task, prompt.request.body()).await;
    looping.map_err(|denial| Failure::denied(denial, caller))?;
    examine(context, identity, prompt).await
}

/// The part of `read` that comes once the request has been parsed.
pub(super) async fn examine(
    context: &mut RequestContext,
    identity: Identity,
    mut prompt: Box<Prompt>,
) -> Result<(ParsedCall, Box<Prompt>, Router), Failure> {
    let Identity { caller, task, .. } = &identity;
    let model = permitted_model(context, &identity, &prompt.request.facts().model)?;
    if prompt.request.needs_preparing_for(&model) {
        let model = model.clone();
        prompt.request = Box::pin(context.scan_request(&prompt.request, move |it| it.prepared_for(&model))).await?;
    }
    let mut ids = check_ids(context, caller, &prompt.request).await?;
    let shapes_input = task.max_input_tokens.is_some() || task.instructions.is_some();
    let may_be_too_large =
        shapes_input && Box::pin(fit_to_task(context, &identity, &model, &mut prompt.request)).await?;

    let request = &prompt.request;
    let translation = match request.body().len() {
        ..=MAX_BYTES_IN_PLACE => TranslationCheck::default(),
        _ => Box::pin(check_translation_aside(context, request)).await,
    };
    let router = router_for(context, task, &mut ids, request.facts());
    let routing = Routing::new(context, &router, request, &translation);
    let model = routing.deployment_of(&model);
    let (facts, recalled) = size_input(context, routing).await;
    let as_it_came = Input { counted: None, ..facts.whole_input(&model.name) };
    let input_bound = model.input_bound(&facts, &as_it_came).unwrap_or(facts.text_bound);
    let record = RequestRecord::new(&facts, input_bound, model.overhead_tokens, context.degrade_off);
    context.draft.call_mut().request.record = Some(RequestRecord { key_models: context.key.models_hash(), ..record });

    translation.check(request, &model)?;
    Ok((ParsedCall { identity, facts, model, ids, recalled, may_be_too_large, translation }, prompt, router))
}

/// Checks a large request ahead of need, on another thread. Done during a decision, it would stall other calls.
async fn check_translation_aside(context: &RequestContext, request: &Request) -> TranslationCheck {
    let (facts, models) = (request.facts(), context.settings.config.catalogue.entries());
    if models.flat_map(Model::each_deployment).all(|deployment| deployment.format_for(facts) == facts.route) {
        return TranslationCheck::default();
    }
    TranslationCheck(context.scan_request(request, Request::find_untranslatable).await.into())
}
