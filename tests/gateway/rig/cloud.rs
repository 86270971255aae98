//! Stands in for a cloud: its token servers and its models, on one loopback port.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use spendgate::gateway::{Server, Tls};
use tokio_util::task::AbortOnDropHandle;

/// Every secret in the tests of clouds starts with this, so that one search finds any leak.
pub const SECRET: &str = "hush";
/// An RSA key that opens nothing.
pub const MADE_UP_KEY: &str = include_str!("made_up_key.pem");
const FAR_OFF: &str = "2099-01-01T00:00:00Z";

#[derive(Clone, Debug, Serialize)]
pub struct Received {
    pub method: String,
    /// With its query.
    pub path: String,
    pub headers: BTreeMap<String, String>,
    pub body: String,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn form(&self) -> BTreeMap<String, String> {
        url::form_urlencoded::parse(self.body.as_bytes()).into_owned().collect()
    }

    fn is_model_call(&self) -> bool {
        ["/messages", "awPredict", "/chat/completions"].iter().any(|end| self.path.ends_with(end))
    }
}

/// A server that fails repeats the whole request in its error, as the worst real ones do.
#[derive(Debug, Default)]
pub struct Behaviour {
    pub token_server_fails_with: Option<u16>,
    pub model_fails_with: Option<u16>,
    /// Default: an hour.
    pub token_seconds: Option<u64>,
}

#[derive(Default)]
struct State {
    behaviour: Behaviour,
    received: Vec<Received>,
    tokens_issued: u32,
}

pub struct MockCloud {
    pub url: String,
    state: Arc<Mutex<State>>,
    _server: AbortOnDropHandle<()>,
}

impl MockCloud {
    pub fn start() -> Self {
        let server = Server::bind("127.0.0.1:0".parse().unwrap(), Tls::default()).unwrap();
        let (url, state) = (format!("http://{}", server.address), Arc::<Mutex<State>>::default());
        let shared = state.clone();
        let serving = server.run(move |request, _: &_| receive(shared.clone(), request), std::future::pending());
        Self { url, state, _server: AbortOnDropHandle::new(tokio::spawn(serving)) }
    }

    pub fn behave(&self, behaviour: Behaviour) {
        self.state.lock().behaviour = behaviour;
    }

    pub fn model_calls(&self) -> Vec<Received> {
        self.state.lock().received.iter().filter(|request| request.is_model_call()).cloned().collect()
    }

    pub fn token_requests(&self) -> Vec<Received> {
        self.state.lock().received.iter().filter(|request| !request.is_model_call()).cloned().collect()
    }
}

async fn receive(state: Arc<Mutex<State>>, request: Request<Incoming>) -> Response<String> {
    let (head, body) = request.into_parts();
    let request = Received {
        method: head.method.to_string(),
        path: head.uri.to_string(),
        headers: head.headers.iter().map(|(name, value)| (name.to_string(), value.to_str().unwrap().into())).collect(),
        body: String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap(),
    };
    let mut state = state.lock();
    state.received.push(request.clone());
    let response = Response::builder().header("content-type", "application/json").header("metadata-flavor", "Google");
    let echo = format!("{request:?}");
    let (status, body) = match (request.is_model_call(), &state.behaviour) {
        // The tests name this server as their proxy, so that no mistake can reach a real cloud.
        _ if request.method == "CONNECT" => (403, String::new()),
        (true, &Behaviour { model_fails_with: Some(status), .. }) => {
            (status, json!({ "error": { "type": "invalid_request_error", "message": echo } }).to_string())
        }
        (false, &Behaviour { token_server_fails_with: Some(status), .. }) => {
            (status, json!({ "error": "invalid_client", "error_description": echo }).to_string())
        }
        (true, _) if request.json()["stream"] == true => {
            return Response::builder().header("content-type", "text/event-stream").body(message_events()).unwrap();
        }
        (true, _) if request.path.ends_with("/chat/completions") => (200, completion().to_string()),
        (true, _) => (200, message().to_string()),
        (false, _) => (200, state.credentials_for(&request)),
    };
    response.status(status).body(body).unwrap()
}

impl State {
    /// Tokens are numbered from 1.
    fn credentials_for(&mut self, request: &Received) -> String {
        let path = request.path.split('?').next().unwrap();
        if path.starts_with("/aws-sts") {
            let action = &request.form()["Action"];
            return format!(
                "<{action}Response><{action}Result><Credentials><AccessKeyId>{SECRET}-role-id</AccessKeyId>\
                 <SecretAccessKey>{SECRET}-role-key</SecretAccessKey><SessionToken>{SECRET}-role-session</SessionToken>\
                 <Expiration>{FAR_OFF}</Expiration></Credentials></{action}Result></{action}Response>"
            );
        }
        if let Some(tenant) = path.strip_suffix("/v2.0/.well-known/openid-configuration") {
            let at = |route| format!("https://{}{tenant}/{route}", request.headers["host"]);
            let (token, authorize) = (at("oauth2/v2.0/token"), at("oauth2/v2.0/authorize"));
            return json!({ "issuer": at("v2.0"), "token_endpoint": token, "authorization_endpoint": authorize })
                .to_string();
        }
        if path == "/aws-container" {
            return aws_keys("role").to_string();
        }
        self.tokens_issued += 1;
        let (token, seconds) = (format!("{SECRET}-token-{}", self.tokens_issued), self.behaviour.token_seconds);
        let mut reply = json!({ "access_token": token, "token_type": "Bearer", "expires_in": seconds.unwrap_or(3600) });
        match path {
            "/google-sts" => reply["issued_token_type"] = "urn:ietf:params:oauth:token-type:access_token".into(),
            "/app-service" => (reply["expires_on"], reply["resource"]) = ("4070908800".into(), "any".into()),
            _ => {}
        }
        reply.to_string()
    }
}

/// As a container's endpoint or a `credential_process` gives them.
pub fn aws_keys(name: &str) -> Value {
    let secret = |part| format!("{SECRET}-{name}-{part}");
    json!({
        "Version": 1, "AccessKeyId": secret("id"), "SecretAccessKey": secret("key"), "Token": secret("session"),
        "Expiration": FAR_OFF,
    })
}

fn message() -> Value {
    json!({
        "id": "msg_1", "type": "message", "role": "assistant", "model": "claude-sonnet-5", "stop_reason": "end_turn",
        "content": [{ "type": "text", "text": "Hello." }], "usage": { "input_tokens": 10, "output_tokens": 20 },
    })
}

fn message_events() -> String {
    let events = [
        json!({ "type": "message_start", "message": message() }),
        json!({ "type": "message_delta", "delta": { "stop_reason": "end_turn" }, "usage": { "output_tokens": 20 } }),
        json!({ "type": "message_stop" }),
    ];
    events.map(|event| format!("event: {}\ndata: {event}\n\n", event["type"].as_str().unwrap())).concat()
}

fn completion() -> Value {
    json!({
        "id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": "gpt-6-luna",
        "choices": [{ "index": 0, "finish_reason": "stop", "message": { "role": "assistant", "content": "Hello." } }],
        "usage": { "prompt_tokens": 10, "completion_tokens": 20, "total_tokens": 30 },
    })
}
