//! The providers' count routes: free for callers, and used to size a call that its bytes don't size well.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::Method;
use serde_json::json;
use tokio::time::timeout;

use super::body::Unread;
use super::context::RequestContext;
use super::failure::Failure;
use super::intake::{Intent, receive};
use super::ownership::{check_ids, claim_ids};
use super::reply::{self, Answer};
use super::routing::{Routing, router_for};
use super::scope::permitted_model;
use super::unmetered::{pass_on, send_unmetered};
use crate::dialect::{COUNT_TOKENS, Request, body_for_vertex, can_be_counted, count_route, read_count};
use crate::facts::{KnownPrefix, Route};
use crate::pricing::Model;
use crate::provider::{Endpoint, Router, Unavailable, UnmeteredBody, UnmeteredReply, UnmeteredRequest, vertex_version};

/// After this, the call is decided without a count.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) async fn serve(mut context: Box<RequestContext>, route: Route, body: Unread) -> Answer {
    let answer = async {
        let (identity, received) = receive(&mut context, route, Intent::Count, body).await?;
        let request = &received.request;
        let model = permitted_model(&context, &identity, &request.facts().model)?;
        let mut ids = check_ids(&context, &identity.caller, request).await?;
        let (providers, config) = (&context.gateway.providers, &context.settings.config);
        let mut router = router_for(&context, &identity.task, &mut ids, request.facts());
        let mut model = Routing::new(&context, &router, request, &<_>::default()).deployment_of(&model);
        let mut key = providers.choose_key(config, &router, &model);
        loop {
            let provider = config.providers.get(&model.provider);
            let provider = provider.ok_or_else(|| Failure::unavailable(Unavailable::Unreachable, None))?;
            let quirks = provider.quirks(&model);
            let is_translated = model.format_for(request.facts()) != route;
            let path = match count_route(route, &quirks) {
                Some(path) if !is_translated => path,
                // Any server of Responses may have the route, though the gateway doesn't rely on that.
                None if route == Route::Responses && !is_translated => "responses/input_tokens",
                _ => return count_here(&context, request, &model).await,
            };
            let (named, version) = (model.clone(), vertex_version(provider, &model, &context.headers));
            let write = move |request: &Request| {
                if path == COUNT_TOKENS {
                    return request.for_count_tokens(&named, &quirks);
                }
                let body = request.renamed(named.upstream_name_for(&request.facts().model))?;
                version.map_or(Ok(body.clone()), |version| body_for_vertex(&body, path, &version))
            };
            let body = context.scan_request(request, write).await?;
            let permitted = context.permit(&identity, &model.name).check().await;
            permitted.map_err(|denial| Failure::denied(denial, &identity.caller))?;
            claim_ids(&context, &identity.caller, &mut ids).await?;
            let (endpoint, headers) = (Endpoint { provider, key, model: Some(&model) }, &context.headers);
            let unmetered = UnmeteredRequest { endpoint, method: Method::POST, path, query: "", body, headers };
            let failure = match send_unmetered(&context, unmetered).await {
                Ok(counted) => return Ok(pass_on(&context, counted)),
                Err(failure) => failure,
            };
            // Each other target that is ready gets one try.
            router.exclude(provider, &model, Some(key));
            match providers.choose_target(config, &mut router, &model) {
                Ok(choice) if choice.is_ready && !failure.is_caller_left() => {
                    (model, key) = (choice.deployment, choice.key)
                }
                _ => return Err(failure),
            }
        }
    };
    let answer = answer.await;
    answer.unwrap_or_else(|failure| context.fail_without_row(&failure))
}

async fn count_here(context: &RequestContext, request: &Request, model: &Model) -> Result<Answer, Failure> {
    let principal = context.principal();
    let count = context.gateway.text_work.count_input(&principal, request, model.tokenizer);
    let tokens = context.hangup.run_until_cancelled(count).await.ok_or_else(Failure::caller_left)?;
    let name = if request.facts().route.is_gemini() { "totalTokens" } else { "input_tokens" };
    Ok(reply::ok(&json!({ name: tokens }), context.gateway.clock.new_id()).into())
}

/// Asks the model's provider to count a call's input. Where only text follows a known prefix, only that text is sent.
/// `None` if there is no count to be had.
pub(super) async fn count_at_provider(
    context: &RequestContext,
    router: &Router,
    request: &Request,
    known: &[KnownPrefix],
    model: &Arc<Model>,
) -> Option<u64> {
    let (gateway, config, principal) = (&context.gateway, &context.settings.config, context.principal());
    let provider =
        config.providers.get(&model.provider).filter(|it| can_be_counted(request.facts(), model, &it.quirks(model)))?;
    gateway.rates.wasted_counts.check(context.user(), 1, config.count_rate, gateway.clock.now()).ok()?;
    let known = known.iter().find(|known| known.model == model.name && known.rest.is_only_text()).cloned();
    let endpoint = Endpoint { provider, key: gateway.providers.choose_key(config, router, model), model: Some(model) };
    let (quirks, version) = (provider.quirks(model), vertex_version(provider, model, &context.headers));
    let (request, model) = (request.clone(), model.clone());
    let question = gateway.text_work.run_quick(&principal, request.body().len(), move || {
        let ((path, body), uncounted) = match known {
            Some(known) => {
                let rest = request.after_turns(known.turns);
                let (turn, uncounted) = (rest.as_one_turn(), known.tokens + rest.unseen_tokens());
                drop(rest);
                (turn.for_counting(&model, &quirks)?, uncounted)
            }
            None => (request.for_counting(&model, &quirks)?, 0),
        };
        let body = version.map_or(Some(body.clone()), |version| body_for_vertex(&body, path, &version).ok())?;
        Some((path, body, uncounted))
    });
    let (path, body, uncounted) = question.await?;
    let unmetered =
        UnmeteredRequest { endpoint, method: Method::POST, path, query: "", body, headers: &context.headers };
    context.counts_asked.fetch_add(1, Ordering::Relaxed);
    match timeout(MAX_WAIT, send_unmetered(context, unmetered)).await.ok()?.ok()? {
        UnmeteredReply { status, body: UnmeteredBody::Whole(reply), .. } if status.is_success() => {
            Some(read_count(&reply)? + uncounted)
        }
        _ => None,
    }
}
