//! What all calls to providers share, and the two steps of one attempt: waiting for a turn, and sending.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::StatusCode;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use super::attempt::{self, Attempt, Reply};
use super::client::Client;
use super::cooldown::Limited;
use super::health::{DeploymentState, Health};
use super::pacer::{Patience, Ticket};
use super::refusal::Refused;
use super::router::{Choice, NoChoice, READY_WITHIN, Router};
use super::unmetered::{self, UnmeteredReply, UnmeteredRequest};
use super::upstream::{Unavailable, Upstream};
use crate::config::{Config, Provider};
use crate::pricing::Model;

/// A reused connection that closes sooner than this was closing as idle, and its server never read the request.
const STALE_WITHIN: Duration = Duration::from_secs(1);
/// A waiting call that has other targets looks at them again this often.
const LOOK_AROUND: Duration = Duration::from_secs(1);
/// Such a call joins a queue only if it expects to wait less than half of this, and leaves it after this.
const LONGEST_QUEUEING: Duration = Duration::from_secs(4);

#[derive(Debug)]
pub struct Providers {
    pub(super) client: Client,
    health: Health,
    stopping: CancellationToken,
}

/// Leave to send one attempt.
pub struct Turn(Ticket);

/// How one attempt ended.
pub enum Attempted {
    Answered(Reply),
    /// The provider did no work.
    Refused(Setback),
    /// This deployment can't answer, but another may. The reply is for a call that goes nowhere else.
    Failed(Reply, Setback),
    /// A reused connection closed with no byte of reply. If it closed late, the provider may have read the request.
    StaleConnection {
        may_be_billed: bool,
    },
}

#[derive(Clone, Copy, Debug)]
pub struct Setback {
    pub why: Unavailable,
    pub retry_after: Option<Duration>,
    pub has_opened_breaker: bool,
    /// Whether the breaker is open for this call's user, since this attempt or an earlier one.
    pub is_outage: bool,
}

impl Setback {
    pub fn new(why: Unavailable) -> Self {
        Self { why, retry_after: None, has_opened_breaker: false, is_outage: false }
    }
}

impl Providers {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self { client: Client::new()?, health: <_>::default(), stopping: <_>::default() })
    }

    /// Keeps the config's cloud credentials fresh, so that no call waits for them.
    pub fn keep_logins_fresh(&self, config: &Config) {
        self.client.logins.keep_fresh(config.providers.values().filter_map(|provider| provider.login()));
    }

    /// Calls that are waiting to be sent, or would have to, end as unavailable.
    pub fn end_waits(&self) {
        self.stopping.cancel();
    }

    /// Every call that is at a provider ends, as `Loss::Shutdown`.
    pub fn cut_calls(&self) {
        self.client.cutting.cancel();
    }

    /// What this process has learned of a deployment.
    pub fn state_of(&self, provider: &Provider, deployment: &Model) -> DeploymentState {
        self.health.state_of(provider, deployment)
    }

    /// For text from the provider that a caller will see.
    pub fn blank_secrets(&self, text: Bytes, provider: &Provider) -> Bytes {
        self.client.blank_secrets(text, provider)
    }

    pub async fn send_unmetered(&self, request: UnmeteredRequest<'_>) -> Result<UnmeteredReply, Unavailable> {
        unmetered::send(&self.client, request).await
    }

    /// The deployment of this model that a call is decided and held for.
    pub fn choose_deployment(
        &self,
        config: &Config,
        router: &Router,
        model: &Arc<Model>,
        can_serve: &dyn Fn(&Model) -> bool,
    ) -> Arc<Model> {
        router.deployment((&self.health, config), model, can_serve)
    }

    /// The key to count a call's input under, at this deployment.
    pub fn choose_key(&self, config: &Config, router: &Router, deployment: &Arc<Model>) -> usize {
        router.key_for((&self.health, config), deployment)
    }

    /// The best target for a call's next attempt, among all those of this deployment's model.
    pub fn choose_target(
        &self,
        config: &Config,
        router: &mut Router,
        deployment: &Arc<Model>,
    ) -> Result<Choice, NoChoice> {
        router.best((&self.health, config), deployment)
    }

    /// Waits out the call's backoff, the breaker and the pace. With `None` the call is to choose again, which it does
    /// sooner if it `has_others` to choose from. The error is how the call ends instead.
    pub async fn wait_for_turn(
        &self,
        upstream: &Upstream<'_>,
        router: &mut Router,
        choice: &Choice,
        has_others: bool,
    ) -> Result<Option<Turn>, Reply> {
        let target = &choice.target;
        if choice.is_ready
            && target.deployment.breaker.is_surely_closed()
            && let Some(ticket) = target.pacer.try_turn(router.size(upstream.provider), Instant::now())
        {
            return Ok(Some(Turn(ticket)));
        }
        let waiting = Box::pin(async {
            tokio::select! {
                biased;
                turn = wait(upstream.provider, router, choice, has_others) => Ok(turn),
                () = upstream.hangup.cancelled() => Err(Reply::Withdrawn),
                () = self.stopping.cancelled() => Err(Reply::Unavailable { why: Unavailable::Overloaded, retry_after: None }),
            }
        });
        waiting.await
    }

    /// Makes one attempt, on a new connection unless it `may_reuse` one.
    pub async fn send(
        &self,
        upstream: &Upstream<'_>,
        router: &mut Router,
        choice: &Choice,
        Turn(ticket): Turn,
        may_reuse: bool,
    ) -> Attempted {
        let (target, delivery) = (&choice.target, &upstream.delivery);
        target.note_sending(ticket.at);
        if !router.has_tried(choice.ids.0) {
            target.deployment.retries.earn();
        }
        let note_headers = |headers: &_| target.pacer.note_headers(headers, ticket);
        let attempted = match attempt::make(&self.client, upstream, choice.key, may_reuse, note_headers).await {
            Attempt::Ended(reply) if reply.is_early_failure() => {
                let refused = Refused::new(Unavailable::NoAnswer);
                Attempted::Failed(reply, self.note_refusal(upstream.provider, router, choice, ticket, &refused))
            }
            // One deployment of several may be misnamed, or lack a route.
            Attempt::Ended(reply @ Reply::Rejected { status: StatusCode::NOT_FOUND, .. })
                if !router.is_bound_to_home() && router.has_other_deployments(upstream.model) =>
            {
                let refused = Refused::new(Unavailable::Failed(404));
                let setback = if reply.is_about_the_model() {
                    self.note_refusal(upstream.provider, router, choice, ticket, &refused)
                } else {
                    router.back_off(upstream.provider, choice.ids, &refused);
                    target.pacer.give_back(ticket);
                    Setback::new(refused.why)
                };
                Attempted::Failed(reply, setback)
            }
            Attempt::Ended(reply) => {
                if let Reply::Rejected { .. } = reply {
                    target.pacer.give_back(ticket);
                }
                target.deployment.breaker.note_answer(ticket.at);
                target.note_answered();
                return Attempted::Answered(reply);
            }
            Attempt::Stale => Attempted::StaleConnection { may_be_billed: delivery.may_have_arrived(STALE_WITHIN) },
            Attempt::Refused(refused) => {
                Attempted::Refused(self.note_refusal(upstream.provider, router, choice, ticket, &refused))
            }
        };
        delivery.clear();
        attempted
    }

    /// Tells this call's router, and all other calls, what an attempt met.
    fn note_refusal(
        &self,
        provider: &Provider,
        router: &mut Router,
        Choice { target, ids, .. }: &Choice,
        ticket: Ticket,
        refused: &Refused,
    ) -> Setback {
        let (Refused { why, retry_after, .. }, breaker) = (*refused, &target.deployment.breaker);
        router.back_off(provider, *ids, refused);
        if why != Unavailable::NoAnswer {
            target.pacer.give_back(ticket);
        }
        match why {
            Unavailable::RateLimited => {
                let tokens = refused.is_for_tokens.then_some(router.size(provider).tokens);
                target.note_rate_limit(Limited { sent_at: ticket.at, retry_after, tokens });
            }
            Unavailable::KeyRefused | Unavailable::NoCredit => {
                target.note_key_refused(refused, router.user);
                provider.login().inspect(|login| self.client.logins.refresh_soon(login));
            }
            _ => {}
        }
        let mut has_opened_breaker = false;
        if why.is_of_key() {
            breaker.note_answer(ticket.at);
        } else {
            has_opened_breaker = breaker.note_failure(why, router.user, ticket.at);
        }
        let is_outage = breaker.next_probe(router.user, ticket.at).is_some();
        Setback { why, retry_after, has_opened_breaker, is_outage }
    }
}

async fn wait(provider: &Provider, router: &mut Router, choice: &Choice, has_others: bool) -> Option<Turn> {
    let (now, target) = (Instant::now(), &choice.target);
    if has_others && choice.wait > LONGEST_QUEUEING / 2 && !choice.is_down {
        sleep_until(now + LOOK_AROUND.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        return None;
    }
    let longest = if choice.is_down { LOOK_AROUND } else { LONGEST_QUEUEING };
    let limit = if has_others { choice.deadline.min(now + longest) } else { choice.deadline };
    if choice.not_before > now {
        sleep_until(choice.not_before.min(limit)).await;
        if choice.not_before > limit {
            return None;
        }
    }
    // A call that was to be the probe goes elsewhere at once if another has taken that part.
    let has_passed =
        target.deployment.breaker.pass(router.user, if has_others && choice.is_ready { now } else { limit });
    if !has_passed.await || !router.pay_for_retry(choice) {
        return None;
    }
    // A 429 that another call meets meanwhile may make a different target the better one.
    let pause_ends_by = if has_others { now + choice.wait + READY_WITHIN } else { limit };
    let patience = Patience { turn_by: limit, pause_ends_by };
    match target.pacer.wait_for_turn(router.size(provider), router.user, patience).await {
        Ok(ticket) => Some(Turn(ticket)),
        Err(wait) => {
            router.postpone(provider, choice.ids, wait);
            None
        }
    }
}
