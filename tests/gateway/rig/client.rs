//! Calls the gateway as an app does.

use std::collections::BTreeMap;
use std::future::IntoFuture;
use std::net::SocketAddr;

use futures_util::future::{BoxFuture, join_all};
use http::{HeaderMap, Method};
use serde_json::{Value, json};
use spendgate::types::Money;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;

use super::{ADMIN_TOKEN, APP_KEY, patiently, usd};

/// Its calls come from the user `ada`, with the app key, until they are changed.
#[derive(Clone)]
pub struct Client {
    pub address: SocketAddr,
    pub admin_address: SocketAddr,
    http: reqwest::Client,
}

impl Client {
    pub fn new(address: SocketAddr, admin_address: SocketAddr) -> Self {
        let http = spendgate::simulator::loopback_client().unwrap();
        Self { address, admin_address, http }
    }

    pub fn chat(&self) -> Call {
        self.post("chat/completions", json!({ "model": "standard" })).prompt("Say hello.").cap(100)
    }

    pub fn responses(&self) -> Call {
        self.post("responses", json!({ "model": "standard", "input": "Say hello." })).cap(100)
    }

    pub fn messages(&self) -> Call {
        self.post("messages", json!({ "model": "standard" })).prompt("Say hello.").cap(100)
    }

    /// A call in Gemini's own format. `target` is a model and a method, such as `gemini:generateContent`.
    pub fn gemini(&self, target: &str) -> Call {
        let contents = json!([{ "role": "user", "parts": [{ "text": "Say hello." }] }]);
        let body = json!({ "contents": contents, "generationConfig": { "maxOutputTokens": 100 } });
        let call = self.post("", body).at(&format!("/v1beta/models/{target}"));
        call.without_header("authorization").header("x-goog-api-key", APP_KEY)
    }

    /// The same call on chat and on responses.
    pub fn both_routes(&self) -> [Call; 2] {
        [self.chat(), self.responses()]
    }

    pub fn spend(&self, credit: &str, amount: impl Into<Value>) -> Call {
        self.post(&format!("spendgate/credits/{credit}/spend"), json!({ "amount": amount.into() }))
    }

    pub fn allowance(&self) -> Call {
        self.get("spendgate/allowance")
    }

    /// One of Ada's budgets, from her allowance.
    pub async fn budget(&self, name: &str) -> Value {
        self.allowance().await.json()["budgets"][name].take()
    }

    pub fn post(&self, route: &str, body: Value) -> Call {
        self.call(self.address, Method::POST, format!("/v1/{route}"), body).key(APP_KEY).user("ada")
    }

    pub fn get(&self, route: &str) -> Call {
        Call { method: Method::GET, ..self.post(route, Value::Null) }
    }

    /// `request` is a method and a path, such as `GET /admin/keys`.
    pub fn admin(&self, request: &str, body: Value) -> Call {
        let (method, path) = request.split_once(' ').unwrap();
        self.call(self.admin_address, method.parse().unwrap(), path.to_owned(), body).key(ADMIN_TOKEN)
    }

    /// An admin request that must succeed.
    pub async fn administer(&self, request: &str, body: Value) -> Answer {
        let answer = self.admin(request, body).await;
        assert!(answer.status < 300, "{request}: {answer:?}");
        answer
    }

    fn call(&self, address: SocketAddr, method: Method, path: String, body: Value) -> Call {
        let headers = [("content-type".to_owned(), "application/json".to_owned())].into();
        Call { http: self.http.clone(), address, method, path, headers, body, raw_body: None }
    }
}

/// A request that is sent when it is awaited.
#[derive(Clone, Debug)]
#[must_use]
pub struct Call {
    http: reqwest::Client,
    address: SocketAddr,
    method: Method,
    path: String,
    headers: BTreeMap<String, String>,
    body: Value,
    raw_body: Option<String>,
}

impl Call {
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.insert(name.to_owned(), value.to_owned());
        self
    }

    pub fn method(self, method: &str) -> Self {
        Self { method: method.parse().unwrap(), ..self }
    }

    /// The same request on another path, which need not be under `/v1`.
    pub fn at(self, path: &str) -> Self {
        Self { path: path.to_owned(), ..self }
    }

    pub fn without_header(mut self, name: &str) -> Self {
        self.headers.remove(name);
        self
    }

    pub fn key(self, secret: &str) -> Self {
        self.header("authorization", &format!("Bearer {secret}"))
    }

    /// Sets the header `x-spendgate-NAME`.
    pub fn naming(self, name: &str, value: &str) -> Self {
        self.header(&format!("x-spendgate-{name}"), value)
    }

    pub fn user(self, user: &str) -> Self {
        self.naming("user", user)
    }

    pub fn task(self, task: &str) -> Self {
        self.naming("task", task)
    }

    pub fn anonymous(self) -> Self {
        self.without_header("x-spendgate-user")
    }

    pub fn set(mut self, field: &str, value: impl Into<Value>) -> Self {
        self.body[field] = value.into();
        self
    }

    pub fn raw(self, body: &str) -> Self {
        Self { raw_body: Some(body.to_owned()), ..self }
    }

    pub fn model(self, model: &str) -> Self {
        self.set("model", model)
    }

    pub fn stream(self) -> Self {
        self.set("stream", true)
    }

    pub fn prompt(self, text: &str) -> Self {
        let field = if self.path.ends_with("responses") { "input" } else { "messages" };
        self.set(field, json!([{ "role": "user", "content": text }]))
    }

    pub fn cap(self, tokens: u64) -> Self {
        let field = self.cap_field();
        self.set(field, tokens)
    }

    pub fn uncapped(mut self) -> Self {
        let field = self.cap_field();
        self.body.as_object_mut().unwrap().remove(field);
        self
    }

    pub fn wanting_json(self) -> Self {
        if self.is_chat() {
            self.set("response_format", super::json_schema())
        } else {
            self.set("text", json!({ "format": { "type": "json_schema", "name": "reply", "schema": {} } }))
        }
    }

    fn is_chat(&self) -> bool {
        self.path.ends_with("chat/completions")
    }

    fn cap_field(&self) -> &'static str {
        match self.path.as_str() {
            "/v1/messages" => "max_tokens",
            _ if self.is_chat() => "max_completion_tokens",
            _ => "max_output_tokens",
        }
    }

    fn payload(&self) -> String {
        self.raw_body.clone().unwrap_or_else(|| if self.body.is_null() { String::new() } else { self.body.to_string() })
    }

    pub async fn status(self) -> u16 {
        self.await.status
    }

    /// The statuses of this call made several times, one after another.
    pub async fn times(self, count: usize) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..count {
            statuses.push(self.clone().status().await);
        }
        statuses
    }

    pub async fn at_once(self, count: usize) -> Vec<Answer> {
        join_all(vec![self; count].into_iter().map(Self::into_future)).await
    }

    pub fn in_background(self) -> JoinHandle<Answer> {
        tokio::spawn(self.into_future())
    }

    /// Sends the call on a connection of its own, and leaves the reply unread.
    pub async fn dial(self) -> Line {
        self.try_dial().await.unwrap()
    }

    /// Sends the head of a call whose body is to have so many bytes, and none of those.
    pub async fn begin_upload(self, bytes: usize) -> Line {
        self.open("", bytes).await.unwrap()
    }

    pub async fn try_dial(self) -> std::io::Result<Line> {
        let payload = self.payload();
        self.open(&payload, payload.len()).await
    }

    async fn open(self, payload: &str, bytes: usize) -> std::io::Result<Line> {
        let headers: String = self.headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
        let head = format!("{} {} HTTP/1.1\r\nhost: gateway\r\n{headers}", self.method, self.path);
        let mut socket = TcpStream::connect(self.address).await?;
        let request = format!("{head}content-length: {bytes}\r\n\r\n{payload}");
        socket.write_all(request.as_bytes()).await?;
        Ok(Line { socket, received: Vec::new() })
    }

    pub async fn try_send(self) -> reqwest::Result<Answer> {
        let url = format!("http://{}{}", self.address, self.path);
        let mut request = self.http.request(self.method.clone(), url).body(self.payload());
        for (name, value) in &self.headers {
            request = request.header(name, value.as_bytes());
        }
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        Ok(Answer { status, headers, text: response.text().await? })
    }
}

impl IntoFuture for Call {
    type Output = Answer;
    type IntoFuture = BoxFuture<'static, Answer>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async { patiently("a reply", self.try_send()).await.unwrap() })
    }
}

/// A call in progress, which the test may abandon.
pub struct Line {
    socket: TcpStream,
    received: Vec<u8>,
}

impl Line {
    /// Reads until `text` has arrived this many times.
    pub async fn read_until(&mut self, text: &str, count: usize) {
        while String::from_utf8_lossy(&self.received).matches(text).count() < count {
            let bytes = patiently(text, self.socket.read_buf(&mut self.received)).await.unwrap();
            assert!(bytes > 0, "the reply ended early: {}", String::from_utf8_lossy(&self.received));
        }
    }

    pub async fn send(&mut self, text: &str) {
        self.socket.write_all(text.as_bytes()).await.unwrap();
    }

    /// Of the first reply, which may be a `100 Continue`.
    pub async fn status(&mut self) -> u16 {
        self.read_until("\r\n", 1).await;
        String::from_utf8_lossy(&self.received["HTTP/1.1 ".len()..][..3]).parse().unwrap()
    }

    /// Resolves once the gateway has noticed, which it shows by closing its own side.
    pub async fn hang_up(mut self) {
        let _ = self.socket.shutdown().await;
        let _ = patiently("the gateway to close the connection", self.socket.read_to_end(&mut self.received)).await;
    }
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl Answer {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("not JSON: {self:?}"))
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(|value| value.to_str().unwrap())
    }

    pub fn cost(&self) -> Money {
        usd(self.header("x-spendgate-cost-usd").unwrap_or_else(|| panic!("no cost: {self:?}")))
    }

    pub fn degraded(&self) -> Option<&str> {
        self.header("x-spendgate-degraded")
    }

    /// A stream's events, less `[DONE]`.
    pub fn events(&self) -> Vec<Value> {
        let data = self.text.lines().filter_map(|line| line.strip_prefix("data: "));
        data.filter(|data| *data != "[DONE]").map(|data| serde_json::from_str(data).unwrap()).collect()
    }

    /// The `error` object of the body, or of a stream's last event. Null if there is none.
    pub fn error(&self) -> Value {
        self.events().pop().unwrap_or_else(|| self.json())["error"].take()
    }

    /// Asserts the status and error code, and returns the `error` object.
    #[track_caller]
    pub fn fails_with(&self, status: u16, code: &str) -> Value {
        let error = self.error();
        assert_eq!((self.status, error["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert!(error["message"].is_string() && error["type"].is_string(), "{error}");
        error
    }
}

/// In ascending order, since parallel calls have none of their own.
pub fn statuses(answers: &[Answer]) -> Vec<u16> {
    let mut statuses: Vec<u16> = answers.iter().map(|answer| answer.status).collect();
    statuses.sort_unstable();
    statuses
}
