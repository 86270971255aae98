//! A line from its authentication to its settlement, or to its place in a slice.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue};
use http_body_util::{BodyExt, Either};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::obstacle::Obstacle;
use crate::batches::{Batch, LineReply, TokenHolder};
use crate::config::{Provider, SecretHash, Settings};
use crate::dialect::{Outgoing, Request};
use crate::events::{Charge, Hold, Outcome};
use crate::facts::{Batching, Feature, Route};
use crate::gateway::admit::admit;
use crate::gateway::body::Prompt;
use crate::gateway::context::{Arrival, RequestContext};
use crate::gateway::failover::Failover;
use crate::gateway::failure::Failure;
use crate::gateway::flight::{InFlightCall, Sent};
use crate::gateway::headers::request_id_in;
use crate::gateway::line_state::{LineState, SEATS_OF_A_BATCH};
use crate::gateway::read::{ParsedCall, examine};
use crate::gateway::relay::{Relayed, relay};
use crate::gateway::reply::Response;
use crate::gateway::room::Peer;
use crate::gateway::send::{prepare, send};
use crate::gateway::settle::settle;
use crate::gateway::state::Gateway;
use crate::meter::{Identity, LineHooks, Proof};
use crate::policy::Task;
use crate::provider::Router;
use crate::types::{Key, Name};
use crate::vendors::BatchApi;

/// A line keeps its hold while it waits for a provider, so after this long it gives that up and starts again.
const MAX_WAIT_FOR_PROVIDER: Duration = Duration::from_mins(5);

/// What all the lines of one batch are sent with.
pub struct LineCaller {
    gateway: Arc<Gateway>,
    batch: Name,
    user: Name,
    route: Route,
    key_hash: SecretHash,
    token: Option<Arc<TokenHolder>>,
    /// The key's name, if it is from the config.
    configured_key: Option<Name>,
    peer: Peer,
    seats: Arc<Semaphore>,
    pub headers: HeaderMap,
    /// Ends every wait. A line that has been sent runs on.
    halt: CancellationToken,
}

pub enum AdmittedLine {
    Plain(Box<PlainLine>),
    Sliced(Box<SlicedCall>),
    /// It can never be sent. This is its result, and it has its row.
    Refused(Box<LineReply>),
}

/// A line that is held, and is to be sent as a plain call.
pub struct PlainLine {
    flight: Box<InFlightCall>,
    prompt: Box<Prompt>,
    failover: Failover,
}

/// A line that is under a durable hold, and is written for its provider.
pub struct SlicedCall {
    pub hold: Arc<Hold>,
    pub provider: Arc<Provider>,
    pub api: BatchApi,
    /// A place in the provider's `keys`.
    pub key: usize,
    /// The provider's name for the model.
    pub model: Name,
    pub outgoing: Outgoing,
}

impl LineCaller {
    pub fn new(gateway: Arc<Gateway>, batch: &Batch, halt: CancellationToken) -> Self {
        let header = |(name, value): &(Name, Name)| {
            Some((HeaderName::try_from(name.as_str()).ok()?, HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let submission = &batch.submission;
        Self {
            gateway,
            batch: batch.public_id(),
            user: batch.owner.user.clone(),
            route: submission.route,
            key_hash: SecretHash(submission.key_hash),
            token: submission.token.clone(),
            configured_key: submission.is_key_configured.then(|| submission.key.clone()),
            seats: Arc::new(Semaphore::new(SEATS_OF_A_BATCH)),
            peer: Peer::without_connection(submission.address.clone()),
            headers: submission.headers.iter().filter_map(header).collect(),
            halt,
        }
    }

    /// Takes a line through `authenticate`, `read` and `admit`. It waits for as long as a turn or held room takes.
    pub async fn admit(
        &self,
        body: Bytes,
        batching: Batching,
        hooks: Arc<dyn LineHooks>,
    ) -> Result<AdmittedLine, Obstacle> {
        let seated = self.halt.run_until_cancelled(LineState::seated(hooks, self.seats.clone())).await;
        let line = seated.ok_or(Obstacle::Withdrawn)?;
        let (mut context, identity) = self.authenticate().await?;
        context.line = Some(line);
        let (mut call, prompt, router) = match self.read(&mut context, identity, body, batching).await {
            Ok(read) => read,
            Err(failure) => return refuse(context, &failure).await.map(|reply| AdmittedLine::Refused(reply.into())),
        };
        let mut failover = Failover::new(router);
        failover.router.is_line = true;
        let admitted = match admit(&mut context, &mut call, &prompt.request, &mut failover).await {
            Ok(admitted) => admitted,
            Err(failure) => return refuse(context, &failure).await.map(|reply| AdmittedLine::Refused(reply.into())),
        };
        let line = PlainLine { flight: InFlightCall::new(context, call, admitted), prompt, failover };
        if line.flight.context.draft.call.is_durable {
            line.into_slice().await
        } else {
            Ok(AdmittedLine::Plain(line.into()))
        }
    }

    async fn authenticate(&self) -> Result<(Box<RequestContext>, Identity), Obstacle> {
        let of_batch =
            |failure: Failure| Obstacle::of(&failure).unwrap_or(Obstacle::Account(failure.message().to_owned()));
        let (gateway, settings) = (self.gateway.clone(), self.gateway.settings.current());
        let key =
            crate::meter::authenticate(&gateway.meter.identifier.accounts, self.current_proof(&settings)?, &settings)
                .await;
        let key = key.map_err(|error| of_batch(Failure::store(error)))?.ok_or(Obstacle::Revoked)?;
        let (headers, peer, hangup) = (self.headers.clone(), self.peer.clone(), self.halt.clone());
        let arrival = Arrival { gateway, headers, path_fields: <_>::default(), peer, hangup, error_shape: self.route };
        let mut context = RequestContext::new(arrival, settings, key, self.route.into());
        let mut identity = context.identify(None).await.map_err(of_batch)?;
        if context.user() != self.user {
            return Err(Obstacle::Revoked);
        }
        if identity.caller.is_blocked() {
            return Err(of_batch(Failure::blocked()));
        }
        identity.task =
            Arc::new(Task { background: true, max_wait: MAX_WAIT_FOR_PROVIDER, ..Task::clone(&identity.task) });
        Ok((context, identity))
    }

    /// A key in the config goes on under its name when its secret is rotated, and is waited for while it is missing. So
    /// is a token's issuer.
    fn current_proof(&self, settings: &Settings) -> Result<Proof, Obstacle> {
        if let Some(holder) = &self.token {
            let missing = || Obstacle::Account(format!("The issuer `{}` is not in the config.", holder.issuer));
            return holder
                .has_issuer_in(&settings.config)
                .then(|| Proof::PastToken(holder.clone()))
                .ok_or_else(missing);
        }
        let Some(name) = &self.configured_key else { return Ok(self.key_hash.into()) };
        let is_it = |key: &Key| key.name == name && key.user.as_ref().is_none_or(|user| *user == self.user);
        let named = settings.config.keys.iter().filter(|configured| is_it(&configured.key));
        let hash = named.map(|configured| configured.hash).max_by_key(|hash| *hash == self.key_hash);
        hash.map(Proof::Key).ok_or_else(|| Obstacle::Account(format!("The key `{name}` is not in the config.")))
    }

    /// No line counts as a loop, since a file may well ask one thing many times.
    async fn read(
        &self,
        context: &mut RequestContext,
        identity: Identity,
        body: Bytes,
        batching: Batching,
    ) -> Result<(ParsedCall, Box<Prompt>, Router), Failure> {
        let (route, principal) = (self.route, context.principal());
        context.draft.call_mut().request.route = route.as_str().into();
        let request =
            self.gateway.text_work.run_quick(&principal, body.len(), move || Request::read(route, body)).await?;
        context.draft.call_mut().request.model = Some(request.facts().model.clone());
        if request.facts().stream || request.facts().features.has(Feature::Background) {
            return Err(Failure::invalid("A request in a batch can't set `stream` or `background`."));
        }
        let (mut call, prompt, router) = examine(context, identity, Box::new(Prompt { request, share: None })).await?;
        // Remembering every line's prompt would push out those of the user's conversations.
        (call.facts.batching, call.recalled) = (batching, None);
        if let Some(record) = &mut context.draft.call_mut().request.record {
            (record.batch, record.batching) = (Some(self.batch.clone()), Batching::Plain);
        }
        Ok((call, prompt, router))
    }
}

impl PlainLine {
    /// Takes the line through `send`, `relay` and `settle`. `record` stores its result before its hold ends, so that a
    /// line which has freed its slot is never sent again. Unless `is_last_try`, a provider's failure is an obstacle.
    pub async fn run<Recorded: Future<Output = ()>>(
        self,
        is_last_try: bool,
        record: impl FnOnce(LineReply) -> Recorded,
    ) -> Result<(), Obstacle> {
        let Self { mut flight, prompt, mut failover } = self;
        let sent = loop {
            if let Some(sent) = send(&mut flight, &prompt.request, &mut failover).await {
                break sent;
            }
            let (mut context, mut call) = flight.release().await;
            // It is too late for a slice, whichever deployment the line moves to.
            call.facts.batching = Batching::Plain;
            flight = match admit(&mut context, &mut call, &prompt.request, &mut failover).await {
                Ok(admitted) => InFlightCall::new(context, call, admitted),
                Err(failure) => {
                    record(refuse(context, &failure).await?).await;
                    return Ok(());
                }
            };
        };
        if let Some(obstacle) = Obstacle::of_sent(&sent, flight.context.draft.result.attempts, is_last_try) {
            flight.release().await;
            return Err(obstacle);
        }
        finish(flight, prompt, sent, record).await
    }

    async fn into_slice(self) -> Result<AdmittedLine, Obstacle> {
        let Self { mut flight, prompt, failover } = self;
        let given_up = match prepare(&mut flight, &prompt.request).await {
            Ok(outgoing) => {
                let (context, deployment) = (&flight.context, &flight.admission.model);
                let (provider, api) =
                    flight.provider().cloned().zip(deployment.batch_api).expect("the hold is for a slice");
                let key = context.gateway.providers.choose_key(&context.settings.config, &failover.router, deployment);
                let model = deployment.upstream_name_for(&flight.call.facts.model).into();
                let call = SlicedCall { hold: flight.hold.hand_over(), provider, api, key, model, outgoing };
                return Ok(AdmittedLine::Sliced(call.into()));
            }
            Err(given_up) => given_up,
        };
        // A durable hold ends only with a row, so it is settled even if the line is to be tried again.
        let (obstacle, mut refusal) = (Obstacle::of(&given_up.1), Err(Obstacle::Withdrawn));
        finish(flight, prompt, Err(given_up), |reply| {
            refusal = obstacle.map_or(Ok(AdmittedLine::Refused(reply.into())), Err);
            std::future::ready(())
        })
        .await?;
        refusal
    }
}

async fn finish<Recorded: Future<Output = ()>>(
    mut flight: Box<InFlightCall>,
    prompt: Box<Prompt>,
    sent: Sent,
    record: impl FnOnce(LineReply) -> Recorded,
) -> Result<(), Obstacle> {
    // Nobody has left: the line gets its result even if its batch is stopping.
    flight.context.hangup = CancellationToken::new();
    match relay(flight, prompt, sent).await {
        Relayed::Ended { flight, charge, response, .. } => {
            let was_cut = flight.context.draft.result.outcome == Outcome::Interrupted;
            if !was_cut {
                let markup = flight.context.who().markup;
                record(LineReply { charge: charge.clone(), markup, ..reply_of(response).await }).await;
            }
            settle(flight, charge).await;
            if was_cut { Err(Obstacle::Withdrawn) } else { Ok(()) }
        }
        // The provider streamed unasked. The stream settles the line as it is read.
        Relayed::Continuing(response) => {
            record(reply_of(response).await).await;
            Ok(())
        }
    }
}

/// Ends a line that holds nothing, unless the failure may pass.
async fn refuse(context: Box<RequestContext>, failure: &Failure) -> Result<LineReply, Obstacle> {
    match Obstacle::of(failure) {
        Some(obstacle) => Err(obstacle),
        None => Ok(reply_of(context.refuse(failure).response).await),
    }
}

/// With no charge.
async fn reply_of(response: Response) -> LineReply {
    let (status, request_id) = (response.status().as_u16(), request_id_in(response.headers()).unwrap_or_default());
    let body = match response.into_body() {
        Either::Left(whole) => whole.collect().await.unwrap_or_default().to_bytes(),
        Either::Right(mut events) => {
            while events.frame().await.is_some() {}
            Bytes::new()
        }
    };
    LineReply { status, request_id, body, charge: Charge::nothing(), markup: <_>::default() }
}
