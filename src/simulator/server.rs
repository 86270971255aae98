//! The simulator's HTTP side: reads a request, and sends its reply.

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

use super::call::RecordedCall;
use super::intake::{self, AcceptedCall, answer_body, refusal_body};
use super::reply::Fault;
use super::request::{Api, ParsedRequest};
use super::state::{InputCount, OpenCall, SimulatorState};
use super::{Setup, batch, stream};

const MAX_BODY_BYTES: usize = 64 << 20;
/// How long to wait after `accept` fails. It fails when file handles run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

pub(super) struct SimulatedProvider {
    pub setup: Arc<Setup>,
    pub state: watch::Sender<SimulatorState>,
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
        let call = Arc::new(RecordedCall {
            arrived: Instant::now(),
            path,
            query,
            headers: head.headers,
            raw,
            body,
            is_batched: false,
        });

        if batch::serves(&call) {
            return batch::respond(&head.method, &call, &self.setup, &self.state).await;
        }
        if call.is_count() {
            return self.count(call).map_err(io::Error::other);
        }
        let mut taken = None;
        self.state.send_modify(|state| {
            let accepted = intake::take(&call, &self.setup, state);
            taken = Some((OpenCall::open(&self.state, state, accepted.number), accepted));
        });
        let (open_call, AcceptedCall { number, reply, answer }) = taken.ok_or(io::ErrorKind::Other)?;
        if let Some(gate) = &reply.gate {
            gate.pass().await;
        }

        let mut response = Response::builder().header("x-request-id", format!("req_{number}"));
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
                Api::Chat | Api::Messages | Api::Gemini | Api::Responses if answer.request.stream => {
                    ("text/event-stream", Body::from_stream(stream::play(answer, &reply, open_call)))
                }
                _ => json(answer_body(&call, &answer)),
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
}
