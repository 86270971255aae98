//! Starting a stream's response before its call has one, so that the caller can be sent keep-alives.
//!
//! That commits us to a 200, and any error must then be an event. Clients retry on a status but not on an event, so
//! the head goes out only when the silence allows no more waiting.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::stream::{BoxStream, once};
use futures_util::{FutureExt, StreamExt};
use http::HeaderMap;
use http_body_util::{BodyExt, Either, StreamBody};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::agent::ErrorShape;
use super::context::RequestContext;
use super::detach::Tasks;
use super::failure::Failure;
use super::flight::InFlightCall;
use super::keep_alive::{MAX_SILENCE, keep_alive_for, kept_alive};
use super::relay::describe_admission;
use super::reply::{Answer, Response};
use super::{headers, stream};
use crate::dialect::{Numbering, ProviderFailure};
use crate::facts::Route;
use crate::limits::Admission;
use crate::meter::LimitHeaders;
use crate::types::RowId;

/// A call whose upload used up the silence still has this long to be refused with a status.
const MIN_WAIT: Duration = Duration::from_secs(2);
/// The `openai` package's `responses.stream()` reports its own error, and not ours, if any other event comes first.
const RESPONSE_CREATED: &[u8] = b"event: response.created\ndata: {\"type\":\"response.created\",\"sequence_number\":0,\
    \"response\":{\"id\":\"resp_spendgate\",\"object\":\"response\",\"status\":\"in_progress\",\"output\":[]}}\n\n";

/// Shared by a streamed call and whoever waits for its response.
pub(super) struct EarlyHead {
    due: Instant,
    caller: ErrorShape,
    tasks: Tasks,
    hangup: CancellationToken,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    is_sent: bool,
    /// What the head can say of a call that holds money.
    admitted: Option<(RowId, Admission, LimitHeaders)>,
    failure: Option<Failure>,
}

impl EarlyHead {
    pub fn new(context: &RequestContext) -> Arc<Self> {
        Arc::new(Self {
            due: (context.started + MAX_SILENCE).max(Instant::now() + MIN_WAIT),
            caller: context.error_shape,
            tasks: context.gateway.tasks.clone(),
            hangup: context.hangup.clone(),
            state: <_>::default(),
        })
    }

    /// `None` once that hold has been released.
    pub fn note_admission(&self, flight: Option<&InFlightCall>) {
        self.state.lock().admitted =
            flight.map(|it| (it.context.id(), it.admission.clone(), it.context.draft.limit_headers.clone()));
    }

    /// The failure that the call's response is made from.
    pub fn note_failure(&self, failure: Failure) {
        self.state.lock().failure = Some(failure);
    }

    /// For a call that the provider answered with no stream. If the caller can't be given that, its row says so.
    pub fn note_plain_answer(&self, flight: &mut InFlightCall) {
        if self.state.lock().is_sent {
            stream::note_error_event(flight, &not_a_stream());
        }
    }

    /// The call's own response if it comes in time, and otherwise a stream that carries it.
    pub async fn respond(self: Arc<Self>, call: impl Future<Output = Answer> + Send + 'static) -> Response {
        let mut call = self.tasks.run_to_end(call.then(Answer::after_delay), Some(self.hangup.clone()));
        if let Ok(response) = timeout_at(self.due, &mut call).await {
            // A panic is passed on to the router, which answers for it.
            return response.unwrap_or_else(|| std::panic::resume_unwind(Box::new(())));
        }
        // The call moves to a task of its own. A caller who doesn't read could otherwise pause it at the head of a queue.
        let (sender, response) = oneshot::channel();
        self.tasks.spawn(call.map(|response| response.map(|response| sender.send(response))));
        let (head, caller, hangup) = (self.send(), self.caller, self.hangup.clone().drop_guard());
        let outcome = once(async move {
            let response = response.await.ok();
            hangup.disarm();
            self.events_of(response).await
        });
        let frames = kept_alive(once(ready(keep_alive_for(caller))).chain(outcome.flatten()), caller);
        let mut response = Response::new(Either::Right(StreamBody::new(frames)));
        *response.headers_mut() = head;
        response
    }

    fn send(&self) -> HeaderMap {
        let (mut state, mut head) = (self.state.lock(), HeaderMap::new());
        state.is_sent = true;
        headers::add_for_stream(&mut head);
        if let Some((id, admission, limits)) = &state.admitted {
            headers::add_request_id(&mut head, *id);
            describe_admission(&mut head, admission, limits, self.caller);
        }
        head
    }

    /// A response that came after the head was sent, as events. `None` stands for a panic.
    async fn events_of(&self, response: Option<Response>) -> BoxStream<'static, Bytes> {
        let noted = self.state.lock().failure.take();
        let failure = match (noted, response.map(|it| (it.status(), it.into_body()))) {
            (Some(failure), _) => failure,
            (None, None) => Failure::panicked(),
            (None, Some((_, Either::Right(frames)))) => {
                return frames.into_data_stream().map(|Ok(events)| events).boxed();
            }
            (None, Some((status, _))) if status.is_success() => not_a_stream(),
            (None, Some((status, Either::Left(body)))) => {
                let Ok(body) = body.collect().await;
                let rejection = ProviderFailure::read(status.as_u16(), &body.to_bytes());
                Failure::rejected(status.as_u16(), rejection.code.as_deref(), &rejection.message)
            }
        };
        let mut events = failure.to_event(self.caller);
        if self.caller.route == Route::Responses {
            events = Numbering::default().apply(b"", &[RESPONSE_CREATED, &events].concat().into());
        }
        once(ready(events)).boxed()
    }
}

fn not_a_stream() -> Failure {
    Failure::provider_error("The provider's answer was not a stream. Call it without `stream`.")
}
