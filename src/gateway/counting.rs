//! The providers' count routes: for callers, who pay nothing for them, and for sizing a call that bytes don't size well.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::{HeaderMap, Method};
use serde_json::json;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::Gateway;
use super::body::Unread;
use super::exchange::Exchange;
use super::failure::Failure;
use super::reply::{self, Response};
use crate::config::{Provider, Settings};
use crate::dialect::{Request, read_count};
use crate::meter::{InputCounter, in_place_or_aside};
use crate::pricing::Model;
use crate::provider::{Errand, Report, ReportBody, Unavailable};
use crate::types::{KnownPrefix, ProviderKind, Route};

/// After this, the call is decided without a count.
const MAX_WAIT: Duration = Duration::from_secs(5);

pub(super) async fn serve(mut exchange: Box<Exchange>, route: Route, body: Unread) -> Response {
    let answer = async {
        let (body, _share) = body.read(exchange.settings.config.max_body, &exchange.gateway.bodies).await?;
        let request = Request::read(route, body)?;
        let identity = exchange.identify(request.user()).await?;
        let Exchange { gateway, settings, .. } = &*exchange;
        let rate = gateway.rates.counts.take(exchange.user(), 1, settings.config.count_rate, gateway.clock.now());
        rate.map_err(|wait| Failure::too_fast("Requests to count tokens", wait))?;
        let model = exchange.permitted_model(&identity, &request.facts().model)?;
        exchange.check_ids(&identity.caller, &request).await?;
        let provider = exchange.settings.config.providers.get(&model.provider);
        let provider = provider.ok_or_else(|| Failure::unavailable(Unavailable::Unreachable, None))?;
        let path = match route {
            Route::Responses => "responses/input_tokens",
            _ if provider.habits.kind == ProviderKind::Anthropic => "messages/count_tokens",
            // The call would be translated to chat, for which no provider counts.
            _ => {
                let (bytes, tokenizer) = (request.body().len(), model.tokenizer);
                let tokens =
                    exchange.gateway.meter.text_work().run(bytes, move || request.count_input(tokenizer)).await;
                return Ok(reply::ok(&json!({ "input_tokens": tokens }), exchange.gateway.clock.new_id()));
            }
        };
        let body = request.renamed(model.upstream_name_for(&request.facts().model));
        let errand = Errand { provider, method: Method::POST, path, query: "", body, headers: &exchange.headers };
        exchange.pass_on(errand).await
    };
    let answer = answer.await;
    answer.unwrap_or_else(|failure| exchange.decline(&failure))
}

/// Asks providers to count one request.
pub(super) struct Counter<'a> {
    pub gateway: &'a Gateway,
    pub settings: &'a Settings,
    pub headers: &'a HeaderMap,
    pub hangup: &'a CancellationToken,
    pub request: &'a Request,
    pub known: &'a [KnownPrefix],
}

impl Exchange {
    pub fn counter<'a>(&'a self, request: &'a Request, known: &'a [KnownPrefix]) -> Counter<'a> {
        let Self { gateway, settings, headers, hangup, .. } = self;
        Counter { gateway, settings, headers, hangup, request, known }
    }
}

impl Counter<'_> {
    fn provider(&self, model: &Model) -> Option<&Arc<Provider>> {
        let provider = self.settings.config.providers.get(&model.provider);
        provider.filter(|provider| self.request.can_be_counted_by(&provider.habits))
    }

    /// Where only text follows a known prefix, only that text is sent.
    async fn ask(&self, model: &Arc<Model>) -> Option<u64> {
        let provider = self.provider(model)?;
        let known = self.known.iter().find(|known| known.model == model.name && known.rest.is_only_text()).cloned();
        let (request, model, habits) = (self.request.clone(), model.clone(), provider.habits);
        let question = in_place_or_aside(request.body().len(), move || match known {
            Some(known) => {
                let rest = request.after_turns(known.turns);
                Some((rest.as_one_turn().for_counting(&model, &habits)?, known.tokens + rest.unseen_tokens()))
            }
            None => Some((request.for_counting(&model, &habits)?, 0)),
        });
        let ((path, body), uncounted) = question.await?;
        let errand = Errand { provider, method: Method::POST, path, query: "", body, headers: self.headers };
        let report = self.hangup.run_until_cancelled(timeout(MAX_WAIT, self.gateway.providers.run(errand))).await?;
        match report.ok()?.ok()? {
            Report { status, body: ReportBody::Whole(reply), .. } if status.is_success() => {
                Some(read_count(&reply)? + uncounted)
            }
            _ => None,
        }
    }
}

impl InputCounter for Counter<'_> {
    fn can_count(&self, model: &Model) -> bool {
        self.provider(model).is_some()
    }

    fn count<'a>(&'a self, model: &'a Arc<Model>) -> BoxFuture<'a, Option<u64>> {
        Box::pin(self.ask(model))
    }
}
