//! Both ends of the load: callers, and a provider with one fixed answer. The simulator would be the bottleneck.

use std::convert::Infallible;
use std::net::SocketAddr;

use anyhow::{Result, ensure};
use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, Either, Full, StreamBody};
use hyper::body::Incoming;
use hyper::client::conn::http1::{SendRequest, handshake};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use spendgate::gateway::{Server, Tls};
use tokio::net::TcpStream;

pub const KEY: &str = "sg-bench-key-0123456789";
pub const MODEL: &str = "bench";
pub const SENTENCE: &str = "Each \"region\" sent its figures, and a note on what changed since May.\n";
const EVENTS: usize = 100;

pub struct Question(pub Bytes);

impl Question {
    /// About this many bytes, in turns of 1 KB.
    pub fn of_size(bytes: usize) -> Self {
        Self::new(bytes / 1000, false)
    }

    pub fn streamed() -> Self {
        Self::new(1, true)
    }

    fn new(turns: usize, stream: bool) -> Self {
        let messages = vec![json!({ "role": "user", "content": SENTENCE.repeat(13) }); turns];
        let body = json!({ "model": MODEL, "max_completion_tokens": 300, "stream": stream, "messages": messages });
        Self(body.to_string().into())
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Plain,
    Stream,
    /// One event, and then silence.
    EndlessStream,
}

impl Answer {
    fn text(self) -> String {
        let usage = json!({ "prompt_tokens": 250, "completion_tokens": EVENTS, "total_tokens": 250 + EVENTS });
        let reply = |choices: Value, usage: &Value| json!({ "id": "chatcmpl-1", "model": MODEL, "choices": choices, "usage": usage });
        let event = |number: usize| {
            let finish_reason = (number == EVENTS).then_some("stop");
            let choice = json!({ "index": 0, "delta": { "content": " word" }, "finish_reason": finish_reason });
            format!("data: {}\n\n", reply(json!([choice]), &Value::Null))
        };
        match self {
            Self::Plain => {
                let message = json!({ "role": "assistant", "content": " word".repeat(EVENTS) });
                reply(json!([{ "index": 0, "message": message, "finish_reason": "stop" }]), &usage).to_string()
            }
            Self::Stream => {
                let events: String = (1..=EVENTS).map(event).collect();
                format!("{events}data: {}\n\ndata: [DONE]\n\n", reply(json!([]), &usage))
            }
            Self::EndlessStream => event(1),
        }
    }
}

/// Starts the provider, which runs until the process ends.
pub async fn provide(answer: Answer) -> Result<SocketAddr> {
    let (server, text) = (Server::bind("127.0.0.1:0".parse()?, Tls::load(None)?)?, Bytes::from(answer.text()));
    let address = server.address;
    let handle = move |request: http::Request<Incoming>, _: &_| {
        let text = text.clone();
        async move {
            let mut question = request.into_body();
            while let Some(Ok(_)) = question.frame().await {}
            let body = if answer == Answer::EndlessStream {
                let first = stream::iter([Ok::<_, Infallible>(Frame::data(text))]);
                Either::Left(StreamBody::new(first.chain(stream::pending())))
            } else {
                Either::Right(Full::new(text))
            };
            let kind = if answer == Answer::Plain { "application/json" } else { "text/event-stream" };
            let mut response = http::Response::new(body);
            response.headers_mut().insert("content-type", http::HeaderValue::from_static(kind));
            response
        }
    };
    tokio::spawn(server.run(handle, std::future::pending()));
    Ok(address)
}

pub struct Connection(SendRequest<Full<Bytes>>);

impl Connection {
    pub async fn open(address: SocketAddr) -> Result<Self> {
        let stream = TcpStream::connect(address).await?;
        stream.set_nodelay(true)?;
        let (sender, connection) = handshake(TokioIo::new(stream)).await?;
        tokio::spawn(connection);
        Ok(Self(sender))
    }

    /// Gives the reply, with its body unread.
    pub async fn post(
        &mut self,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<http::Response<Incoming>> {
        let request = http::Request::post(path)
            .header("host", "localhost")
            .header("content-type", "application/json")
            .header("x-api-key", KEY);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        self.0.ready().await?;
        Ok(self.0.send_request(request.body(Full::new(body))?).await?)
    }

    /// Gives the reply's body, unread.
    pub async fn begin(&mut self, question: &Question, user: usize) -> Result<Incoming> {
        let user = format!("user{user}");
        let response = self.post("/v1/chat/completions", &[("x-spendgate-user", &user)], question.0.clone()).await?;
        ensure!(response.status() == 200, "a call got {}", response.status());
        Ok(response.into_body())
    }

    pub async fn call(&mut self, question: &Question, user: usize) -> Result<()> {
        self.begin(question, user).await?.collect().await?;
        Ok(())
    }
}
