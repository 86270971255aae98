//! A provider that speaks OpenAI's and Anthropic's APIs on loopback, for `demo`, the tests and the benchmarks.
//!
//! It shares no code with `pricing` or `dialect`, so its bill is an independent check on the ledger.

mod answer;
mod books;
mod cache;
mod chat;
mod embeddings;
mod messages;
mod prompt;
mod question;
mod reply;
mod responses;
mod server;
mod stream;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;

use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub use self::books::Call;
use self::books::{Books, InputCount};
use self::cache::Cache;
pub use self::reply::{Gate, Reply};
use crate::types::Money;

/// Connections that may wait to be accepted. A whole batch can arrive at once.
const BACKLOG: u32 = 4096;

/// What the simulator sells, and how it behaves when no reply is scripted.
#[derive(Clone, Debug, Default)]
pub struct Setup {
    /// By the name that the provider knows. Any other model is a 404.
    pub models: BTreeMap<String, Tariff>,
    pub manner: Manner,
    /// Calls beyond this rate get a 429. One second's calls may come at once.
    pub calls_per_second: Option<NonZeroU32>,
}

impl Setup {
    pub fn selling<'a>(models: impl IntoIterator<Item = (&'a str, Tariff)>) -> Self {
        Self { models: models.into_iter().map(|(name, tariff)| (name.to_owned(), tariff)).collect(), ..Self::default() }
    }
}

/// One model's rates, per million tokens, and its limits.
#[derive(Clone, Copy, Debug)]
pub struct Tariff {
    pub input: Money,
    pub cached_input: Money,
    /// For the short lifetime; the long one costs twice `input`. If it equals `input`, only Messages reports writes.
    pub cache_write: Money,
    pub output: Money,
    pub max_output_tokens: u64,
    /// By default, a model that reasons bills its whole answer even if the caller leaves the stream.
    pub reasons: bool,
}

impl Tariff {
    /// Rates in cents per million tokens, with no discount for cached input, and a quarter more to write it.
    pub const fn cents(input: i64, output: i64) -> Self {
        const CENT: i64 = 10_000_000;
        let (input, output) = (Money::from_nanodollars(input * CENT), Money::from_nanodollars(output * CENT));
        let cache_write = Money::from_nanodollars(input.nanodollars() * 5 / 4);
        Self { input, cached_input: input, cache_write, output, max_output_tokens: 16_384, reasons: false }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Manner {
    /// As dear as a provider can be: a token for each byte of input, and answers that fill the cap.
    #[default]
    Dearest,
    /// Four bytes to a token, and answers of a few paragraphs.
    Natural,
}

/// What the provider bills for a stream that its caller closes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OnClose {
    /// The whole answer of a model that reasons, and what was sent of any other.
    #[default]
    StopsUnlessReasoning,
    /// The input, and what was reasoned and sent by then, as OpenAI and Anthropic do.
    Stops,
    /// The whole answer, as Google, Groq and Mistral do.
    Finishes,
}

/// A running provider. Dropping it closes its port and its connections.
#[derive(Debug)]
pub struct Simulator {
    address: SocketAddr,
    books: watch::Sender<Books>,
    server: AbortHandle,
}

impl Simulator {
    pub async fn start(setup: Setup) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let books = watch::Sender::new(Books::default());
        let provider = Arc::new(server::Provider { setup, books: books.clone() });
        let server = tokio::spawn(provider.serve(listener)).abort_handle();
        Ok(Self { address, books, server })
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Queues replies for the next calls, one each.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.books.send_modify(|books| books.script.extend(replies));
    }

    /// The same, in place of what is left of the script.
    pub fn script_afresh(&self, replies: impl IntoIterator<Item = Reply>) {
        self.books.send_modify(|books| books.script = replies.into_iter().collect());
    }

    /// Sets the reply to every call that the script doesn't cover.
    pub fn always(&self, reply: Reply) {
        self.books.send_modify(|books| (books.usual_reply, books.choose_reply) = (reply, None));
    }

    /// Like `always`, with a reply that depends on the call, as an agent's loop needs.
    pub fn always_by(&self, choose: fn(&Call) -> Reply) {
        self.books.send_modify(|books| books.choose_reply = Some(choose));
    }

    /// Sets the reply to every call that names this user, ahead of the script.
    pub fn always_for(&self, user: &str, reply: Reply) {
        self.books.send_modify(|books| drop(books.reply_by_user.insert(user.to_owned(), reply)));
    }

    /// Turns the count routes on. Requests to them are not calls: they take no scripted reply.
    pub fn count_input_as(&self, tokens: u64) {
        self.books.send_modify(|books| books.input_count = Some(InputCount::Fixed(tokens)));
    }

    /// Turns the count routes on, to answer with the input that the same request would be billed for.
    pub fn count_input_truly(&self) {
        self.books.send_modify(|books| books.input_count = Some(InputCount::True));
    }

    /// Turns the prompt cache on. On Messages it serves only requests with a `cache_control` mark.
    pub fn cache_prompts(&self) {
        self.books.send_modify(|books| _ = books.cache.get_or_insert_default());
    }

    /// Forgets every prompt, as if the cache's lifetime had passed.
    pub fn empty_cache(&self) {
        self.books.send_modify(|books| books.cache = books.cache.take().map(|_| Cache::default()));
    }

    pub fn on_close(&self, on_close: OnClose) {
        self.books.send_modify(|books| books.on_close = on_close);
    }

    pub fn counts(&self) -> Vec<Arc<Call>> {
        self.books.borrow().counts.clone()
    }

    /// The latest calls, oldest first, refused ones included.
    pub fn calls(&self) -> Vec<Arc<Call>> {
        self.books.borrow().calls.iter().map(|entry| Arc::clone(&entry.call)).collect()
    }

    pub fn call_count(&self) -> usize {
        self.books.borrow().call_count
    }

    pub fn bill(&self) -> Money {
        self.books.borrow().bill
    }

    /// What each of `calls()` has been billed.
    pub fn bills(&self) -> Vec<Money> {
        self.books.borrow().calls.iter().map(|entry| entry.billed).collect()
    }

    /// The bill for those of `calls()` that named this user.
    pub fn bill_of(&self, user: &str) -> Money {
        let books = self.books.borrow();
        books.calls.iter().filter(|entry| entry.call.user() == Some(user)).map(|entry| entry.billed).sum()
    }

    /// The most calls that were ever being answered at once.
    pub fn most_open(&self) -> usize {
        self.books.borrow().most_open
    }

    /// Resolves once this many calls have arrived in all.
    pub async fn received(&self, count: usize) {
        self.until(|books| books.call_count >= count).await;
    }

    /// Resolves once every call has been answered or abandoned.
    pub async fn idle(&self) {
        self.until(|books| books.open == 0).await;
    }

    async fn until(&self, reached: impl FnMut(&Books) -> bool) {
        // It fails only without a sender, and `self` holds one.
        let _ = self.books.subscribe().wait_for(reached).await;
    }
}

impl Drop for Simulator {
    fn drop(&mut self) {
        self.server.abort();
    }
}

/// A client for servers on this machine, which takes no proxy from the environment and loads no certificates.
#[allow(deprecated, reason = "reqwest wants a TLS config, though this client speaks only plain HTTP")]
pub fn loopback_client() -> reqwest::Result<reqwest::Client> {
    let tls = rustls::ClientConfig::builder().with_root_certificates(rustls::RootCertStore::empty());
    reqwest::Client::builder()
        .no_proxy()
        .redirect(reqwest::redirect::Policy::none())
        .tls_backend_preconfigured(tls.with_no_client_auth())
        .build()
}
