//! Every error that the gateway gives: its status, its code and its words.
//!
//! A call that a limit stops goes from `LimitExceeded` in `limits`, to the meter's `Denial`, to a `Failure` here. Its row
//! is a `Refusal`.

use std::fmt::Display;
use std::time::Duration;

use http::header::{RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderName, HeaderValue, StatusCode};

use super::agent::{Agent, ErrorShape, WireError};
use super::reply::{self, Response};
use crate::dialect::{BadRequest, ErrorBody};
use crate::events::{CallResult, LimitReading, Outcome};
use crate::facts::Route;
use crate::limits::{Caller, Cause, EffectiveBudget, LimitExceeded};
use crate::meter::{CallDraft, Denial, MeterError, describe_limit};
use crate::policy::{Measure, Percent};
use crate::pricing::Unpriced;
use crate::provider::{Loss, Unavailable};
use crate::types::{RowId, Scope, Subject, describe_reset};

/// For a wait whose length nothing foretells.
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// SDKs sleep for as long as they are told, so past this they are told not to retry.
const LONGEST_RETRIED_WAIT: Duration = Duration::from_secs(60);
/// Nginx's status for a caller who left. Nobody is there to receive it.
const CALLER_LEFT: u16 = 499;

/// A longer message is left out of its row.
const MAX_LOGGED_BYTES: usize = 500;

pub(super) static SHOULD_RETRY: HeaderName = HeaderName::from_static("x-should-retry");
static ERROR_CODE: HeaderName = HeaderName::from_static("x-spendgate-error");
static RETRY_AFTER_MS: HeaderName = HeaderName::from_static("retry-after-ms");

#[derive(Debug)]
pub(super) struct Failure(Box<Parts>);

#[derive(Debug)]
struct Parts {
    body: ErrorBody,
    refusal: Option<Box<LimitExceeded>>,
    outcome: Option<Outcome>,
    /// What might cure it, where the status doesn't say.
    cure: Option<Cure>,
    /// Whether the message is in our own words, and names nothing of the request but its model and its task.
    is_loggable: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Cure {
    /// The same call, sent again soon.
    Retry,
    /// Another body. Claude Code makes one by itself, leaving out what a server may not take.
    Rewrite,
    /// Whatever the client makes of the provider's own code, such as a compaction.
    ClientsChoice,
    /// An operator's lifting of a block.
    Unblocking,
    /// Nothing that a client does by itself.
    Nothing,
}

impl Failure {
    pub fn new(status: u16, code: &str, message: impl Into<String>) -> Self {
        let body = ErrorBody { status, code: code.into(), message: message.into(), ..ErrorBody::default() };
        Self(Box::new(Parts { body, refusal: None, outcome: None, cure: None, is_loggable: false }))
    }

    fn after(mut self, wait: impl Into<Option<Duration>>) -> Self {
        self.0.body.retry_after = wait.into();
        self
    }

    fn cured_by(mut self, cure: Cure) -> Self {
        self.0.cure = Some(cure);
        self
    }

    fn loggable(mut self) -> Self {
        self.0.is_loggable = true;
        self
    }

    fn of_provider(status: u16, code: &str, message: impl Into<String>) -> Self {
        Self::new(status, code, message).ending_as(Outcome::ProviderError)
    }

    pub fn ending_as(mut self, outcome: Outcome) -> Self {
        self.0.outcome = Some(outcome);
        self
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(400, "invalid_request", message)
    }

    pub fn bad_key(message: &str) -> Self {
        Self::new(401, "invalid_api_key", message)
    }

    pub fn forbidden(message: impl Into<String>) -> Self {
        Self::new(403, "forbidden", message)
    }

    pub fn blocked() -> Self {
        Self::forbidden("This account is blocked.").cured_by(Cure::Unblocking).loggable()
    }

    pub fn not_found(message: impl Into<String>) -> Self {
        Self::new(404, "not_found", message)
    }

    pub fn too_large(message: impl Into<String>) -> Self {
        Self::new(413, "request_too_large", message)
    }

    pub fn body_too_large(max_bytes: usize) -> Self {
        Self::too_large(format!("The request body is larger than the {max_bytes} bytes allowed."))
            .cured_by(Cure::Rewrite)
    }

    pub fn body_stalled() -> Self {
        Self::new(408, "request_timeout", "The request body took too long to arrive.")
    }

    pub fn overloaded(cause: &str) -> Self {
        Self::new(429, "rate_limited", format!("{cause} Try again shortly.")).after(SHORT_WAIT).loggable()
    }

    /// `what` starts the sentence, as in "Calls".
    pub fn too_fast(what: &str, wait: Duration) -> Self {
        let message = format!("{what} are coming too fast. Try again in {} s.", whole_seconds(wait));
        Self::new(429, "rate_limited", message).after(wait).loggable()
    }

    pub fn not_priced(message: String) -> Self {
        Self::new(400, "model_not_priced", message)
    }

    pub fn store(error: impl Display) -> Self {
        // Not an error line: there would be one for every call, and the store reports its own failure once.
        tracing::debug!(%error, "refused a call for want of a store");
        Self::new(503, "store_unavailable", "Usage can't be checked just now. Try again shortly.").after(SHORT_WAIT)
    }

    pub fn panicked() -> Self {
        Self::new(500, "internal_error", "The gateway failed while handling this call.")
    }

    pub fn caller_left() -> Self {
        Self::new(CALLER_LEFT, "cancelled", "The caller left.")
    }

    /// `budget` is the one that lowered the cap. With none, the cap was the call's share of what is left.
    pub fn cut_short(budget: Option<&EffectiveBudget>, caller: &Caller) -> Self {
        let limit = budget
            .map_or("your allowance".to_owned(), |it| describe_limit(&it.rule.name, &it.subject, it.is_of_parent));
        let advice = if budget.is_some() { "" } else { " Ask again, and the next answer may use all that is left." };
        let message = format!("The answer was cut short, as it needed more room than {limit} leaves for it.{advice}");
        let mut failure = Self::new(402, "answer_cut_short", message).loggable();
        let body = &mut failure.0.body;
        if let Some(EffectiveBudget { rule, window, .. }) = budget {
            (body.limit, body.scope, body.resets_at) = (Some(rule.name.clone()), Some(rule.per), window.resets_at());
        }
        body.upgrade_url = caller.plan.upgrade_url.clone().filter(|_| body.scope != Some(Scope::Global));
        failure
    }

    pub fn provider_error(message: impl Into<String>) -> Self {
        Self::of_provider(502, "provider_error", message)
    }

    /// The provider's complaint about the request, which came under a 200. Clients act on its code.
    pub fn rejected(status: u16, code: Option<&str>, message: &str) -> Self {
        let cure = if code.is_some() { Cure::ClientsChoice } else { Cure::Rewrite };
        Self::of_provider(status, code.unwrap_or("provider_rejected"), message).cured_by(cure)
    }

    pub fn lost(loss: Loss) -> Self {
        let failure = match loss {
            Loss::TimedOut => Self::of_provider(504, "provider_timeout", "The provider took too long to answer."),
            Loss::Disconnected => Self::provider_error("The provider broke off before its answer was complete."),
            Loss::Unreadable => Self::provider_error("The provider's answer could not be read."),
            Loss::Shutdown => {
                let message = "The gateway shut down before the answer was complete. Try again.";
                Self::new(503, "shutting_down", message).after(SHORT_WAIT).ending_as(Outcome::Interrupted)
            }
        };
        failure.loggable()
    }

    pub fn unavailable(why: Unavailable, retry_after: Option<Duration>) -> Self {
        let message = match why {
            Unavailable::Failed(status) => {
                return Self::provider_error(format!("The provider failed with status {status}.")).loggable();
            }
            Unavailable::NoAnswer => return Self::provider_error("The provider failed before it answered.").loggable(),
            Unavailable::Unreachable => "The provider can't be reached just now.",
            Unavailable::RateLimited | Unavailable::Overloaded => "The provider is too busy just now.",
            Unavailable::TooLarge => "This call is larger than the provider will take from this service at once.",
            Unavailable::NoCredit => "The provider refused this service for lack of credit.",
            Unavailable::NoCredentials => "This service has no credentials for the provider just now.",
            Unavailable::KeyRefused => "The provider refused this service's key.",
        };
        let failure = Self::of_provider(503, "provider_unavailable", message).after(retry_after).loggable();
        match why {
            Unavailable::TooLarge | Unavailable::NoCredit | Unavailable::KeyRefused => failure.cured_by(Cure::Nothing),
            _ => failure,
        }
    }

    pub fn denied(denial: Denial, caller: &Caller) -> Self {
        let failure = match denial {
            Denial::Refused(refusal) => Self::refused(refusal, caller),
            // These may quote what the request asks for.
            Denial::Unpriced(Unpriced::NoPrice(message)) => return Self::not_priced(message),
            Denial::Unpriced(Unpriced::Unbounded(message)) => return Self::new(400, "unbounded_cost", message),
            Denial::Loop { blocked_until } => {
                let message = "This same request has been sent too many times, so it is blocked for a while.";
                let mut failure = Self::new(403, "loop_detected", message);
                let body = &mut failure.0.body;
                (body.limit, body.scope, body.resets_at) =
                    (Some("loops".into()), Some(Scope::User), Some(blocked_until));
                failure
            }
            Denial::Paused(wait) => {
                let message = format!(
                    "Too many of your calls have timed out or failed at the provider, so they are paused. Try again in {} min.",
                    whole_seconds(wait).div_ceil(60)
                );
                Self::new(503, "paused_after_failures", message).after(wait).cured_by(Cure::Nothing)
            }
            Denial::Blocked => Self::blocked(),
            Denial::Revoked => Self::bad_key("The API key was revoked, or expired, before this call could be sent."),
            Denial::Forbidden(message) => Self::forbidden(message),
            Denial::TooLargeForTask(most) => Self::too_large(format!(
                "This task takes at most {most} tokens of input, and none whose size is unknown."
            )),
            Denial::QueueFull => Self::overloaded("Too many calls are waiting already."),
            Denial::CallerLeft => Self::caller_left(),
            Denial::Unavailable(error) => Self::store(error),
        };
        failure.loggable()
    }

    fn refused(refusal: Box<LimitExceeded>, caller: &Caller) -> Self {
        let (code, scope, unit) = (refusal.cause.code(), refusal.subject.scope(), refusal.measure.unit());
        let is_of_parent = caller.parents.iter().any(|parent| refusal.subject == Subject::Org(parent.name.clone()));
        let (limit, reset) =
            (describe_limit(&refusal.limit, &refusal.subject, is_of_parent), describe_reset(refusal.resets_at));
        let upgrade_url = caller.plan.upgrade_url.clone().filter(|_| scope != Scope::Global);
        let upgrade = upgrade_url.as_ref().map(|url| format!(" To get more, see {url}")).unwrap_or_default();
        let advice = match refusal.is_for_input {
            true => " A shorter prompt would fit: in a long conversation, start a new session or run a compaction.",
            false => "",
        };
        let mut failure = match refusal.cause {
            Cause::TooFast { wait } => Self::too_fast("Calls", wait),
            Cause::OverBurst => Self::new(429, code, format!("This is more than {limit} permits at once.")),
            Cause::TooManyAtOnce => Self::overloaded("Too many calls are running at once."),
            Cause::Busy => {
                Self::new(429, code, format!("Other calls are using what is left of {limit}. Try again shortly."))
                    .after(SHORT_WAIT)
            }
            Cause::Spent => {
                Self::new(402, code, format!("There is not enough left of {limit}.{advice}{reset}{upgrade}"))
            }
            Cause::TooExpensive { needed, remaining } => {
                let message = format!("This call is too large for what is left of {limit}.{advice}{reset}{upgrade}");
                let mut failure = Self::new(402, code, message);
                // Under a markup, these would give our cost away.
                if refusal.measure != Measure::Usd || caller.plan.markup == Percent::default() {
                    failure.0.body.needed = Some(unit.to_decimal(needed));
                    failure.0.body.remaining = Some(unit.to_decimal(remaining));
                }
                failure
            }
        };
        let body = &mut failure.0.body;
        (body.limit, body.scope, body.resets_at) = (Some(refusal.limit.clone()), Some(scope), refusal.resets_at);
        body.upgrade_url = upgrade_url.filter(|_| body.status == 402);
        failure.0.refusal = Some(refusal);
        failure
    }

    pub fn message(&self) -> &str {
        &self.0.body.message
    }

    pub fn is_caller_left(&self) -> bool {
        self.0.body.status == CALLER_LEFT
    }

    pub fn is_bad_key(&self) -> bool {
        self.0.body.status == 401
    }

    /// Whether the request itself was turned down, and didn't fail or lose its caller.
    pub fn is_refusal(&self) -> bool {
        (400..CALLER_LEFT).contains(&self.0.body.status)
    }

    /// Whether the same call might pass at a lower price.
    pub fn is_for_price(&self) -> bool {
        self.0.body.status == 402
    }

    pub fn is_by_limit(&self) -> bool {
        self.0.refusal.is_some()
    }

    pub fn limit_exceeded(&self) -> Option<&LimitExceeded> {
        self.0.refusal.as_deref()
    }

    pub fn is_blocked(&self) -> bool {
        self.0.cure == Some(Cure::Unblocking)
    }

    /// Whether the same call, unchanged, may be served after a wait.
    pub fn may_pass(&self) -> bool {
        self.0.body.status == 503 || self.0.body.retry_after.is_some()
    }

    /// Writes it into the result of a call that has no draft. Returns its status, and its body in this route's format.
    pub fn write_to_result(&self, result: &mut CallResult, route: Route) -> (u16, bytes::Bytes) {
        let body = &self.0.body;
        result.outcome = self.0.outcome.unwrap_or(result.outcome);
        (result.status, result.error_code) = (Some(body.status), Some(body.code.clone()));
        (body.status, body.to_json(route))
    }

    /// `default` is the call's outcome, unless the failure has its own, as the provider's, the caller's and a shutdown's do.
    pub fn write_to_draft(&self, CallDraft { call, result, .. }: &mut CallDraft, default: Outcome) {
        let Parts { body, refusal, .. } = &*self.0;
        result.outcome = self.0.outcome.unwrap_or(default);
        if self.is_caller_left() {
            (result.outcome, result.status) = (Outcome::Cancelled, None);
            return;
        }
        (result.status, result.error_code) = (Some(body.status), Some(body.code.clone()));
        result.error_message =
            (self.0.is_loggable && body.message.len() <= MAX_LOGGED_BYTES).then(|| body.message.as_str().into());
        if body.limit.is_none() {
            return;
        }
        let mut limit = LimitReading { name: body.limit.clone(), scope: body.scope, ..call.decision.limit.clone() };
        if let Some(refusal) = refusal {
            limit.parent = call.who.as_parent(&refusal.subject).cloned();
            let decimal = |parts| Some(refusal.measure.unit().to_decimal(parts));
            (limit.amount, limit.used, limit.held) =
                (decimal(refusal.limit_amount), decimal(refusal.used), decimal(refusal.held));
        }
        result.limit = Some(Box::new(limit));
    }

    fn cure(&self) -> Cure {
        let ErrorBody { status, retry_after, .. } = self.0.body;
        self.0.cure.unwrap_or(match (status, retry_after) {
            (_, Some(wait)) if wait < LONGEST_RETRIED_WAIT => Cure::Retry,
            // An agent may fetch a fresh key after a 401.
            (401 | 408 | CALLER_LEFT.., None) => Cure::Retry,
            _ => Cure::Nothing,
        })
    }

    /// The caller's agent, if it must be kept from sending the call again.
    fn agent_to_stop(&self, shape: ErrorShape) -> Option<Agent> {
        shape.agent.filter(|&agent| match self.cure() {
            Cure::Retry | Cure::ClientsChoice => false,
            Cure::Rewrite => agent != Agent::ClaudeCode,
            Cure::Unblocking | Cure::Nothing => true,
        })
    }

    pub fn to_event(&self, shape: ErrorShape) -> bytes::Bytes {
        let body = &self.0.body;
        self.agent_to_stop(shape).map_or_else(|| body.to_event(shape.route), |agent| agent.refusal_event(body))
    }

    pub fn respond(&self, shape: impl Into<ErrorShape>, id: RowId) -> Response {
        let (shape, body @ ErrorBody { retry_after, .. }) = (shape.into(), &self.0.body);
        let wire = self.agent_to_stop(shape).map_or_else(|| WireError::new(body, shape.route), |it| it.refusal(body));
        let status = StatusCode::from_u16(wire.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let mut response = if wire.is_json { reply::json } else { reply::text }(status, wire.body, id);
        let headers = response.headers_mut();
        if let Ok(code) = HeaderValue::from_str(&body.code) {
            headers.insert(ERROR_CODE.clone(), code);
        }
        let is_brief = body.status == 429 && retry_after.is_some_and(|wait| wait < LONGEST_RETRIED_WAIT);
        let is_ours = matches!(&*body.code, "store_unavailable" | "shutting_down");
        let should_retry = if is_brief || is_ours { "true" } else { "false" };
        headers.insert(SHOULD_RETRY.clone(), HeaderValue::from_static(should_retry));
        if let Some(wait) = *retry_after {
            headers.insert(RETRY_AFTER, whole_seconds(wait).into());
            headers.insert(RETRY_AFTER_MS.clone(), u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).into());
        }
        if status == StatusCode::UNAUTHORIZED {
            headers.insert(WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}

fn whole_seconds(wait: Duration) -> u64 {
    (wait.as_secs() + u64::from(wait.subsec_nanos() > 0)).max(1)
}

impl From<BadRequest> for Failure {
    fn from(BadRequest { message, param }: BadRequest) -> Self {
        let mut failure = Self::invalid(message).cured_by(Cure::Rewrite);
        failure.0.body.param = param;
        failure
    }
}

impl From<MeterError> for Failure {
    fn from(error: MeterError) -> Self {
        match error {
            MeterError::Invalid(message) => Self::invalid(message),
            MeterError::Forbidden(message) => Self::forbidden(message).loggable(),
            MeterError::Conflict(message) => Self::new(409, "idempotency_conflict", message),
            MeterError::Unavailable(error) => Self::store(error),
        }
    }
}
