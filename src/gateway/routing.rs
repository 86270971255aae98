//! Starting a call's router, and choosing a model's deployment with it.

use std::sync::Arc;

use super::context::RequestContext;
use super::ownership::CheckedIds;
use crate::config::Config;
use crate::dialect::Request;
use crate::facts::CallFacts;
use crate::limits::Admission;
use crate::meter::TranslationCheck;
use crate::policy::Task;
use crate::pricing::Model;
use crate::provider::{Demand, Providers, Router};
use crate::vendors::ProviderKind;

/// For a first guess at a call's size.
const BYTES_PER_TOKEN: u64 = 4;

pub(super) fn router_for(context: &RequestContext, task: &Task, ids: &mut CheckedIds, facts: &CallFacts) -> Router {
    let may_wait_until = task.background.then(|| context.started + task.max_wait);
    let mut router = Router::new(context.user(), context.who().run.as_deref(), ids.home.take(), may_wait_until);
    let cap = facts.cap.unwrap_or(0).saturating_mul(facts.n);
    router.demand = Demand { input: facts.text_bound / BYTES_PER_TOKEN, cached_input: 0, cap };
    router
}

/// A call's tokens, as they are known once it is admitted.
pub(super) fn demand_of(admission: &Admission, facts: &CallFacts) -> Demand {
    let input = admission.model.input_estimate(facts, &admission.input, admission.input_bound);
    let cap = admission.edits.cap.or(facts.cap).unwrap_or(0).saturating_mul(facts.n);
    Demand { input: input.input_tokens, cached_input: input.cached_input_tokens, cap }
}

/// What choosing a deployment for one call needs.
#[derive(Clone, Copy)]
pub(super) struct Routing<'a> {
    pub providers: &'a Providers,
    pub config: &'a Config,
    pub router: &'a Router,
    pub request: &'a Request,
    pub translation: &'a TranslationCheck,
}

impl<'a> Routing<'a> {
    pub fn new(
        context: &'a RequestContext,
        router: &'a Router,
        request: &'a Request,
        translation: &'a TranslationCheck,
    ) -> Self {
        Self { providers: &context.gateway.providers, config: &context.settings.config, router, request, translation }
    }

    pub fn deployment_of(self, model: &Arc<Model>) -> Arc<Model> {
        let route = self.request.facts().route;
        let can_serve = |deployment: &Model| {
            let is_anthropic = deployment.host.is_some_and(|host| deployment.api_at(host) == ProviderKind::Anthropic);
            deployment.is_priced()
                && (route.is_media() || deployment.serves(route))
                && (!is_anthropic || route.is_format())
                && self.translation.check(self.request, deployment).is_ok()
        };
        self.providers.choose_deployment(self.config, self.router, model, &can_serve)
    }
}
