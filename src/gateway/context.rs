//! The first phase, `authenticate`, and the context that it makes for a request from a known key.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use http::header::CACHE_CONTROL;
use http::{HeaderMap, HeaderValue};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::agent::ErrorShape;
use super::failure::Failure;
use super::headers;
use super::labels::{self, Labels};
use super::line_state::LineState;
use super::reply::{self, Answer, Response};
use super::room::Peer;
use super::secrets::find_key;
use super::state::Gateway;
use crate::config::Settings;
use crate::dialect::{PathFields, Request};
use crate::events::{Attribution, Outcome, Row};
use crate::facts::Route;
use crate::meter::{CallDraft, Credential, Identity, Permit};
use crate::policy::{DEFAULT_TASK, unknown_name};
use crate::shares::{MAX_BYTES_IN_PLACE, Principal};
use crate::telemetry::Span;
use crate::traces::Sampled;
use crate::types::{Key, Name, RowId};

/// A request whose key has yet to be checked.
pub(super) struct Arrival {
    pub gateway: Arc<Gateway>,
    pub headers: HeaderMap,
    pub path_fields: PathFields,
    pub peer: Peer,
    pub hangup: CancellationToken,
    pub error_shape: Route,
}

pub(super) struct RequestContext {
    pub gateway: Arc<Gateway>,
    /// As they were when the request arrived.
    pub settings: Arc<Settings>,
    pub key: Arc<Key>,
    pub credential: Credential,
    pub headers: HeaderMap,
    pub path_fields: PathFields,
    /// Cancelled when the caller leaves.
    pub hangup: CancellationToken,
    pub started: Instant,
    pub draft: CallDraft,
    pub error_shape: ErrorShape,
    pub degrade_off: bool,
    /// Set for a line of a batch.
    pub line: Option<Box<LineState>>,
    /// How often a provider was asked to count the call's input.
    pub counts_asked: AtomicUsize,
    sampled: Option<Sampled>,
    /// The work that the request has made, as bytes read. A costlier refusal is delayed for longer.
    work_bytes: AtomicUsize,
    peer: Peer,
}

/// Checks the key, before any of the body is read. A request with a bad key leaves no row.
pub(super) async fn authenticate(mut arrival: Arrival) -> Result<Box<RequestContext>, Box<Answer>> {
    let settings = arrival.gateway.settings.current();
    let found = find_key(&arrival.gateway, &mut arrival.headers, &settings, &arrival.peer.address).await;
    let found = found.and_then(|(key, credential)| {
        let has_room = arrival.peer.place.claim(|| Principal { key: key.name.clone(), user: key.user.clone() });
        if has_room { Ok((key, credential)) } else { Err(too_many_open()) }
    });
    let error_shape = ErrorShape::new(arrival.error_shape, &arrival.headers);
    let key = found.map_err(|it| Box::new(it.respond(error_shape, arrival.gateway.clock.new_id()).into()))?;
    Ok(RequestContext::new(arrival, settings, key, error_shape))
}

fn too_many_open() -> Failure {
    Failure::overloaded("This user or key has too many requests open at once.")
}

impl RequestContext {
    pub fn new(
        Arrival { gateway, headers, path_fields, peer, hangup, .. }: Arrival,
        settings: Arc<Settings>,
        (key, credential): (Arc<Key>, Credential),
        error_shape: ErrorShape,
    ) -> Box<Self> {
        let mut draft = CallDraft::default();
        let who = &mut draft.call_mut().who;
        (who.key, who.policy) = (Some(key.name.clone()), settings.policy.version.clone());
        Box::new(Self {
            sampled: Sampled::choose(&settings.config, &headers),
            gateway,
            settings,
            key,
            headers,
            path_fields,
            hangup,
            started: Instant::now(),
            draft,
            error_shape,
            degrade_off: false,
            line: None,
            counts_asked: 0.into(),
            work_bytes: 0.into(),
            credential,
            peer,
        })
    }

    /// Works out who is calling and for what, and notes it in the draft.
    pub async fn identify(&mut self, user_in_body: Option<&str>) -> Result<Identity, Failure> {
        let Labels { mut named, task, mut tags, degrade_off } = Labels::read(&self.headers, self.key.user.is_none())?;
        if let Some(user) = user_in_body.filter(|_| named.user.is_none() && self.key.user.is_none()) {
            named.user = labels::label("user", user)?;
        }
        let policy = &self.settings.policy;
        let caller =
            self.gateway.meter.identifier.identify(policy, self.key.clone(), &named, &self.peer.address).await?;
        tags.extend(self.key.tags.clone());
        let who = &mut self.draft.call_mut().who;
        caller.attribute(who);
        let policy = caller.policy_in(policy);
        (who.tags, who.policy) = (tags, policy.version.clone());

        let allowed = self.key.tasks.as_deref();
        let name = task.as_ref().or(allowed.and_then(<[Name]>::first)).map_or(DEFAULT_TASK, Name::as_str);
        let task = policy.tasks.get(name).cloned().ok_or_else(|| {
            Failure::invalid(format!("The call names an {}", unknown_name("task", name, policy.tasks.keys())))
        })?;
        who.task = Some(task.name.clone());
        self.degrade_off = degrade_off;
        if !self.peer.place.hand_to(|| self.principal()) {
            return Err(too_many_open());
        }
        let identity =
            Identity { caller, task, credential: self.credential.clone(), named, settings: self.settings.clone() };
        identity.check_task().map_err(|denial| Failure::denied(denial, &identity.caller))?;
        Ok(identity)
    }

    pub fn id(&self) -> RowId {
        self.draft.call.id
    }

    pub fn who(&self) -> &Attribution {
        &self.draft.call.who
    }

    pub fn permit<'a>(&'a self, identity: &'a Identity, model: &'a str) -> Permit<'a> {
        Permit::new(&self.gateway.meter.identifier, &self.gateway.settings, identity, Some(model))
    }

    /// Empty until the caller has been identified.
    pub fn user(&self) -> &str {
        self.who().user.as_deref().unwrap_or_default()
    }

    pub fn principal(&self) -> Principal {
        Principal { key: self.key.name.clone(), user: self.who().user.clone() }
    }

    /// One quick pass over a request, which for a large one is made off the threads that serve calls.
    pub async fn scan_request<T: Send + 'static>(
        &self,
        request: &Request,
        pass: impl FnOnce(&Request) -> T + Send + 'static,
    ) -> T {
        let bytes = request.body().len();
        if bytes <= MAX_BYTES_IN_PLACE {
            return pass(request);
        }
        let request = request.clone();
        Box::pin(async { self.gateway.text_work.run_quick(&self.principal(), bytes, move || pass(&request)).await })
            .await
    }

    /// Counts the request against `lookup_rate`. `what` starts the sentence of a refusal.
    pub fn take_lookup(&self, what: &str) -> Result<(), Failure> {
        let (rate, now) = (self.settings.config.lookup_rate, self.gateway.clock.now());
        self.gateway.rates.lookups.take(self.user(), 1, rate, now).map_err(|wait| Failure::too_fast(what, wait))
    }

    pub fn note_work(&self, bytes: usize) {
        self.work_bytes.fetch_add(bytes, Ordering::Relaxed);
    }

    /// Ends a call that holds nothing, and records its refusal.
    pub fn refuse(mut self: Box<Self>, failure: &Failure) -> Answer {
        let (gateway, settings, key) = (&self.gateway, &self.settings, &self.key);
        // A refused call paid for none of its counts, so each user has a rate for those.
        for _ in 0..self.counts_asked.load(Ordering::Relaxed) {
            let _ = gateway.rates.wasted_counts.take(self.user(), 1, settings.config.count_rate, gateway.clock.now());
        }
        let call = self.draft.call_mut();
        // A limit's refusal keeps the instant that it was decided at, so that a replay decides the same.
        if call.id == RowId::default() || !failure.is_by_limit() {
            call.id = gateway.clock.new_id();
        }
        // A pinned app key may have named another org's user, who must not get its row.
        let named = || key.user.clone().or_else(|| labels::user(&self.headers).filter(|_| !key.is_pinned_app_key()));
        call.who.user.get_or_insert_with(|| named().unwrap_or_else(|| key.unnamed_user()));
        self.draft.result.duration_ms = self.started.elapsed().as_millis() as u64;
        failure.write_to_draft(&mut self.draft, Outcome::Refused);

        let (delay, limits) = (self.delay_for(failure), std::mem::take(&mut self.draft.limit_headers));
        let refusal = std::mem::take(&mut self.draft).into_refusal();
        self.trace(|| refusal.to_row());
        let mut response = failure.respond(self.error_shape, self.gateway.meter.record_refusal(refusal));
        headers::add_limits(response.headers_mut(), &limits);
        Answer { response, delay }
    }

    /// Ends a request that only asked a question, and so leaves no row.
    pub fn fail_without_row(&self, failure: &Failure) -> Answer {
        let response = failure.respond(self.error_shape, self.gateway.clock.new_id());
        Answer { response, delay: self.delay_for(failure) }
    }

    pub fn respond_json(&self, result: Result<impl serde::Serialize, Failure>) -> Answer {
        self.respond(result.map(|value| reply::ok(&value, self.gateway.clock.new_id())))
    }

    /// Answers a request that leaves no row. The answer depends on headers, so nothing may cache it.
    pub fn respond(&self, result: Result<Response, Failure>) -> Answer {
        let mut answer = result.map_or_else(|failure| self.fail_without_row(&failure), Answer::from);
        answer.response.headers_mut().insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
        answer
    }

    /// Records a span of the call that has ended, if it was sampled. Only then is the row made.
    pub fn trace(&self, row: impl FnOnce() -> Row) {
        let Some(Sampled(parent)) = self.sampled else { return };
        let (row, ended, took) = (row(), self.gateway.clock.now(), self.started.elapsed());
        let provider = row.provider.as_ref().and_then(|name| self.settings.config.providers.get(name));
        self.gateway.traces.record(&Span { parent, ended, took, provider: provider.map(|it| it.kind), row });
    }

    fn delay_for(&self, failure: &Failure) -> Option<(Duration, CancellationToken)> {
        let bytes = failure.is_refusal().then(|| self.work_bytes.load(Ordering::Relaxed))?;
        let delay = self.gateway.refusals.delay(&self.principal(), bytes, self.started);
        (!delay.is_zero()).then(|| (delay, self.hangup.clone()))
    }
}
