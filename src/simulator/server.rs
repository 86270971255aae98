//! The simulator's HTTP side: takes a call, bills it, and sends its reply.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, to_bytes};
use http::header::CONTENT_TYPE;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::answer::GeneratedAnswer;
use super::cache::CacheUse;
use super::call::RecordedCall;
use super::chat::{self, error_body};
use super::reply::{Break, ErrorReply, Fault};
use super::request::{Api, ParsedRequest};
use super::state::{InputCount, OpenCall, SimulatorState};
use super::{OnClose, Reply, Setup, embeddings, gemini, messages, rerank, responses, stream};
use crate::types::Money;

const MAX_BODY_BYTES: usize = 64 << 20;
/// How long to wait after `accept` fails. It fails when file handles run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct SimulatedProvider {
    pub setup: Setup,
    pub state: watch::Sender<SimulatorState>,
}

/// A call that has been recorded, and billed for as much as is certain.
struct AcceptedCall {
    open_call: OpenCall,
    reply: Reply,
    answer: Result<GeneratedAnswer, ErrorReply>,
}

impl SimulatedProvider {
    pub async fn serve(self: Arc<Self>, listener: TcpListener) {
        let mut connections = JoinSet::new();
        loop {
            let Ok((socket, _)) = listener.accept().await else {
                tokio::time::sleep(ACCEPT_PAUSE).await;
                continue;
            };
            // A failure is ignored, since only latency depends on it.
            let _ = socket.set_nodelay(true);
            let provider = Arc::clone(&self);
            let service = service_fn(move |request| Arc::clone(&provider).respond(request));
            connections.spawn(http1::Builder::new().serve_connection(TokioIo::new(socket), service));
            while connections.try_join_next().is_some() {}
        }
    }

    /// Answers one request. Returning an error closes the connection with no reply.
    async fn respond(self: Arc<Self>, request: Request<Incoming>) -> io::Result<Response<Body>> {
        let (head, body) = request.into_parts();
        let raw = to_bytes(Body::new(body), MAX_BODY_BYTES).await.map_err(io::Error::other)?;
        let body = serde_json::from_slice(&raw).unwrap_or_default();
        let (path, query) = (head.uri.path().to_owned(), head.uri.query().unwrap_or_default().to_owned());
        let call = Arc::new(RecordedCall { arrived: Instant::now(), path, query, headers: head.headers, raw, body });

        if call.is_count() {
            return self.count(call).map_err(io::Error::other);
        }
        let mut taken = None;
        self.state.send_modify(|state| taken = Some(self.take(&call, state)));
        let AcceptedCall { open_call, reply, answer } = taken.ok_or(io::ErrorKind::Other)?;
        if let Some(gate) = &reply.gate {
            gate.pass().await;
        }

        let mut response = Response::builder().header("x-request-id", format!("req_{}", open_call.number));
        for (name, value) in &reply.headers {
            response = response.header(*name, value);
        }
        let json = |body: Value| ("application/json", Body::from(body.to_string()));
        let (content_type, body) = match (answer, reply.fault) {
            _ if let Some((content_type, body)) = reply.verbatim.clone() => (content_type, Body::from(body)),
            (Err(refusal), _) => {
                response = response.status(refusal.status);
                json(refusal_body(&call, &refusal))
            }
            (Ok(_), Some(Fault::Reset)) => return Err(io::ErrorKind::ConnectionReset.into()),
            (Ok(_), Some(Fault::Garbage)) => ("text/html", Body::from("<html>Something went wrong.</html>")),
            (Ok(answer), _) => match answer.request.api {
                Api::Embeddings => json(embeddings::body(&answer, &call.body)),
                Api::GeminiEmbeddings => json(embeddings::gemini_body(&answer, &call.body)),
                Api::Rerank => json(rerank::body(&answer, &call.body)),
                _ if answer.request.stream => {
                    ("text/event-stream", Body::from_stream(stream::play(answer, &reply, open_call)))
                }
                Api::Chat => json(chat::body(&answer)),
                Api::Messages => json(messages::body(&answer)),
                Api::Gemini => json(gemini::body(&answer)),
                Api::Responses => json(responses::body(&answer)),
            },
        };
        response.header(CONTENT_TYPE, content_type).body(body).map_err(io::Error::other)
    }

    fn count(&self, call: Arc<RecordedCall>) -> http::Result<Response<Body>> {
        let count = self.state.borrow().input_count;
        let Some(count) = count else { return Response::builder().status(StatusCode::NOT_FOUND).body(Body::empty()) };
        let mut tokens = Ok(0);
        self.state.send_modify(|state| {
            tokens = match count {
                InputCount::Fixed(tokens) => Ok(tokens),
                InputCount::True => ParsedRequest::read(&call, &self.setup, |number| state.context_tokens(number))
                    .map(|request| request.input_tokens),
            };
            state.counts.push(Arc::clone(&call));
        });
        let (status, body) = match tokens {
            Ok(tokens) if call.gemini_method().is_some() => (StatusCode::OK, json!({ "totalTokens": tokens })),
            Ok(tokens) => (StatusCode::OK, json!({ "input_tokens": tokens })),
            Err(refusal) => (refusal.status, refusal_body(&call, &refusal)),
        };
        Response::builder().status(status).header(CONTENT_TYPE, "application/json").body(body.to_string().into())
    }

    fn take(&self, call: &Arc<RecordedCall>, state: &mut SimulatorState) -> AcceptedCall {
        let mut open_call = OpenCall::open(&self.state, state, Arc::clone(call));
        let mut reply = match self.setup.calls_per_second.map(|rate| state.take_turn(rate, call.arrived)) {
            Some(Err(wait)) => rate_limited(wait),
            _ => state.next_reply(call),
        };
        if let Some(rate) = self.setup.calls_per_second.filter(|_| self.setup.states_limit) {
            let reset_in = state.until_refilled(call.arrived);
            let remaining = (f64::from(rate.get()) * (1.0 - reset_in.as_secs_f64())) as u32;
            reply = (reply.header("x-ratelimit-limit-requests", rate))
                .header("x-ratelimit-remaining-requests", remaining)
                .header("x-ratelimit-reset-requests", format!("{}ms", reset_in.as_micros().div_ceil(1000)));
        }
        let request = reply
            .refusal
            .clone()
            .map_or_else(|| ParsedRequest::read(call, &self.setup, |number| state.context_tokens(number)), Err);
        let answer = request.map(|request| {
            let cache = state.cache.as_mut().filter(|_| reads_prompt(&request, &reply));
            let cache = cache.map_or_else(CacheUse::default, |cache| cache.serve(&request, reply.misses_cache));
            GeneratedAnswer::compose(request, open_call.number, &reply, self.setup.manner, cache)
        });
        if let (Ok(answer), None) = (&answer, &reply.verbatim) {
            open_call.raise_within(state, billed_at_once(answer, &reply, state.on_close));
            if let Some(entry) = state.entry(open_call.number) {
                entry.context_tokens = answer.input_tokens + answer.output_tokens();
            }
        }
        AcceptedCall { open_call, reply, answer }
    }
}

/// Whether the model reads the prompt at all. If it doesn't, nothing is billed or cached.
fn reads_prompt(request: &ParsedRequest, reply: &Reply) -> bool {
    let fails_at_once = matches!(reply.fault, Some(Fault::Break { after_tokens: 0, how: Break::ErrorEvent { .. } }));
    reply.verbatim.is_none() && !(request.stream && fails_at_once)
}

/// What to bill when the call arrives. A stream that stops on a close is billed further as it is sent. Any other answer
/// is billed whole, whether or not it is read.
fn billed_at_once(answer: &GeneratedAnswer, reply: &Reply, on_close: OnClose) -> Money {
    match (reply.fault, on_close) {
        _ if !reads_prompt(&answer.request, reply) => Money::ZERO,
        _ if !answer.request.stream => answer.cost(),
        (Some(Fault::Reset | Fault::Garbage), _) | (None, OnClose::Finishes) => answer.cost(),
        (Some(Fault::Break { after_tokens, .. }), OnClose::Finishes) => {
            answer.cost_after(after_tokens.min(answer.visible_tokens))
        }
        (_, OnClose::Stops) => answer.cost_with_output(0),
        _ if answer.request.tariff.reasons => answer.cost(),
        _ => answer.cost_after(0),
    }
}

fn refusal_body(call: &RecordedCall, refusal: &ErrorReply) -> Value {
    if call.gemini_method().is_some() {
        return gemini::error_body(refusal.status.as_u16(), refusal.code, &refusal.message);
    }
    let shape = if call.route().starts_with("messages") { messages::error_body } else { error_body };
    shape(refusal.code, &refusal.message)
}

fn rate_limited(wait: Duration) -> Reply {
    let wait_ms = wait.as_micros().div_ceil(1000);
    let message = format!("Rate limit reached for requests. Please try again in {wait_ms}ms.");
    Reply::error_saying(StatusCode::TOO_MANY_REQUESTS.as_u16(), "rate_limit_exceeded", &message)
        .header("retry-after-ms", wait_ms)
        .header("retry-after", wait_ms.div_ceil(1000))
}
