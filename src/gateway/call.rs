//! The path of a metered call, from top to bottom.

use std::sync::{Arc, OnceLock};

use http::header::CONTENT_TYPE;

use super::body::{Share, Unread};
use super::counting::Counter;
use super::exchange::{Exchange, Identity};
use super::failure::Failure;
use super::forward::Flight;
use super::ownership::CheckedIds;
use super::reply::Response;
use crate::config::Settings;
use crate::dialect::{BadRequest, Request};
use crate::meter::{Admitted, Ask, MAX_BYTES_IN_PLACE, Recalled, in_place_or_aside};
use crate::pricing::Model;
use crate::provider::Reply;
use crate::types::{CallFacts, Edits, Input, Name, RequestRecord, Route};

/// A call that has been read, and that its caller is allowed to make.
pub(super) struct Call {
    pub identity: Identity,
    pub request: Request,
    pub facts: CallFacts,
    pub model: Arc<Model>,
    pub ids: CheckedIds,
    pub recalled: Option<Box<Recalled>>,
    translatable: OnceLock<Result<(), BadRequest>>,
    _bytes_in_flight: Share,
}

pub(super) async fn serve(mut exchange: Box<Exchange>, route: Route, body: Unread) -> Response {
    exchange.row.route = route.as_str().into();
    let call = match read(&mut exchange, route, body).await {
        Ok(call) => call,
        Err(failure) => return exchange.refuse(&failure),
    };
    let admitted = match call.admit(&mut exchange, &call.model, None, &[]).await {
        Ok(admitted) => admitted,
        Err(failure) => return exchange.refuse(&failure),
    };
    let mut flight = Box::new(Flight::new(exchange, call, admitted));
    match flight.send().await {
        Ok(Reply::Unavailable { why, retry_after }) => {
            Box::pin(flight.fall_back(Failure::unavailable(why, retry_after))).await
        }
        reply => flight.land(reply).await,
    }
}

async fn read(exchange: &mut Exchange, route: Route, body: Unread) -> Result<Call, Failure> {
    let read = async {
        let (body, share) = body.read(exchange.settings.config.max_body, &exchange.gateway.bodies).await?;
        let form = route.is_media().then(|| exchange.headers.get(CONTENT_TYPE).cloned());
        let request = in_place_or_aside(body.len(), move || match form {
            None => Request::read(route, body),
            Some(kind) => {
                Request::read_upload(route, kind.as_ref().and_then(|kind| kind.to_str().ok()).unwrap_or_default(), body)
            }
        });
        Ok::<_, Failure>((request.await?, share))
    };
    let read = read.await;
    // Even a call that can't be read is put down to its user.
    let identity = exchange.identify(read.as_ref().ok().and_then(|(request, _)| request.user())).await;
    let (request, share) = read?;
    (exchange.row.stream, exchange.row.model_requested) = (request.facts().stream, Some(request.facts().model.clone()));
    let identity = identity?;

    let Identity { caller, task, degrade_off } = &identity;
    let looping = exchange.gateway.meter.check_loop(&exchange.settings.policy, caller, task, request.body()).await;
    looping.map_err(|denial| Failure::denied(denial, caller))?;
    let model = exchange.permitted_model(&identity, &request.facts().model)?;
    let ids = exchange.check_ids(caller, &request).await?;
    let request = exchange.within_task(&identity, &model, request).await?;
    let (facts, recalled) = exchange.size_input(&request, &model).await;
    let as_it_came = Input { counted: None, ..facts.whole_input(&model.name) };
    let input_bound = model.input_bound(&facts, &as_it_came).unwrap_or(facts.text_bound);
    exchange.row.request = Some(RequestRecord::new(&facts, input_bound, model.overhead_tokens, *degrade_off));
    let call =
        Call { identity, request, facts, model, ids, recalled, translatable: OnceLock::new(), _bytes_in_flight: share };
    if call.request.body().len() > MAX_BYTES_IN_PLACE {
        Box::pin(call.check_translation_aside(&exchange.settings)).await;
    }
    call.check_format(&call.model, &exchange.settings)?;
    Ok(call)
}

impl Call {
    /// Whether a swap or a fallback may land on the model.
    pub fn may_move_to(&self, model: &Model, settings: &Settings) -> bool {
        self.identity.may_use(&model.name) && self.check_format(model, settings).is_ok()
    }

    fn check_format(&self, model: &Model, settings: &Settings) -> Result<(), BadRequest> {
        match settings.config.providers.get(&model.provider) {
            Some(provider) if self.request.needs_translation(&provider.habits) => {
                self.translatable.get_or_init(|| self.request.check_translation(model)).clone()
            }
            _ => Ok(()),
        }
    }

    /// A ladder asks for the answer under the counters' lock, where a large call can't be given the time.
    async fn check_translation_aside(&self, settings: &Settings) {
        if settings.config.providers.values().any(|provider| self.request.needs_translation(&provider.habits)) {
            let (request, model) = (self.request.clone(), self.model.clone());
            let checked = in_place_or_aside(request.body().len(), move || request.check_translation(&model)).await;
            self.translatable.get_or_init(|| checked);
        }
    }

    /// No swap may land on a model that has `failed`.
    pub async fn admit(
        &self,
        exchange: &mut Exchange,
        model: &Arc<Model>,
        fallback: Option<Edits>,
        failed: &[Name],
    ) -> Result<Admitted, Failure> {
        let Identity { caller, task, degrade_off } = &self.identity;
        let Exchange { gateway, settings, headers, hangup, row, gauge, .. } = exchange;
        let counter = Counter { gateway, settings, headers, hangup, request: &self.request, known: &self.facts.known };
        let ask = Ask {
            settings,
            live: &gateway.settings,
            caller,
            task,
            request: &self.request,
            facts: &self.facts,
            model,
            fallback,
            may_use: &|model| !failed.contains(&model.name) && self.may_move_to(model, settings),
            counter: Some(&counter),
            degrade_off: *degrade_off,
            hangup,
        };
        let admitted = gateway.meter.admit(&ask, row, gauge).await;
        admitted.map_err(|denial| Failure::denied(denial, caller))
    }
}
