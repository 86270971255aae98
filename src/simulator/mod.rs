//! A provider that speaks OpenAI's, Anthropic's and Gemini's APIs on loopback, for `demo`, tests and benchmarks.
//!
//! It shares no code with `pricing` or `dialect`, so its bill is an independent check on the ledger.

mod answer;
mod batch;
mod cache;
mod call;
mod chat;
mod embeddings;
mod gemini;
mod gemini_request;
mod intake;
mod messages;
mod prompt;
mod reply;
mod request;
mod rerank;
mod responses;
mod server;
mod setup;
mod state;
mod stream;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::net::TcpSocket;
use tokio::sync::watch;
use tokio::task::AbortHandle;

pub use self::batch::BatchFault;
use self::cache::PromptCache;
pub use self::call::RecordedCall;
pub use self::reply::{Gate, Reply};
pub use self::setup::{Manner, OnClose, Setup, Tariff};
use self::state::{InputCount, SimulatorState};
use crate::types::Money;

/// How many connections may wait to be accepted. It is large because a whole batch can arrive at once.
const BACKLOG: u32 = 4096;

/// A running provider. Dropping it closes its port and its connections.
#[derive(Debug)]
pub struct Simulator {
    address: SocketAddr,
    setup: Arc<Setup>,
    state: watch::Sender<SimulatorState>,
    server: AbortHandle,
}

impl Simulator {
    pub async fn start(setup: Setup) -> io::Result<Self> {
        let socket = TcpSocket::new_v4()?;
        socket.bind((Ipv4Addr::LOCALHOST, 0).into())?;
        let listener = socket.listen(BACKLOG)?;
        let address = listener.local_addr()?;
        let state = watch::Sender::new(SimulatorState::default());
        let setup = Arc::new(setup);
        let provider = Arc::new(server::SimulatedProvider { setup: Arc::clone(&setup), state: state.clone() });
        let server = tokio::spawn(provider.serve(listener)).abort_handle();
        Ok(Self { address, setup, state, server })
    }

    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    /// Queues replies for the next calls, one each.
    pub fn script(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.send_modify(|state| state.script.extend(replies));
    }

    /// Like `script`, but first drops any replies that are still queued.
    pub fn script_afresh(&self, replies: impl IntoIterator<Item = Reply>) {
        self.state.send_modify(|state| state.script = replies.into_iter().collect());
    }

    /// Sets the reply to every call that the script doesn't cover.
    pub fn always(&self, reply: Reply) {
        self.state.send_modify(|state| (state.usual_reply, state.choose_reply) = (reply, None));
    }

    /// Like `always`, with a reply that depends on the call, as an agent's loop needs.
    pub fn always_by(&self, choose: fn(&RecordedCall) -> Reply) {
        self.state.send_modify(|state| state.choose_reply = Some(choose));
    }

    /// Sets the reply to every call that names this user, ahead of the script.
    pub fn always_for(&self, user: &str, reply: Reply) {
        self.state.send_modify(|state| drop(state.reply_by_user.insert(user.to_owned(), reply)));
    }

    /// Turns the count routes on. Requests to them are not calls: they take no scripted reply.
    pub fn count_input_as(&self, tokens: u64) {
        self.state.send_modify(|state| state.input_count = Some(InputCount::Fixed(tokens)));
    }

    /// Turns the count routes on, to answer with the input that the same request would be billed for.
    pub fn count_input_truly(&self) {
        self.state.send_modify(|state| state.input_count = Some(InputCount::True));
    }

    /// Turns the prompt cache on. On Messages it serves only requests with a `cache_control` mark.
    pub fn cache_prompts(&self) {
        self.state.send_modify(|state| _ = state.cache.get_or_insert_default());
    }

    /// Forgets every prompt, as if the cache's lifetime had passed.
    pub fn empty_cache(&self) {
        self.state.send_modify(|state| state.cache = state.cache.take().map(|_| PromptCache::default()));
    }

    pub fn on_close(&self, on_close: OnClose) {
        self.state.send_modify(|state| state.on_close = on_close);
    }

    pub fn counts(&self) -> Vec<Arc<RecordedCall>> {
        self.state.borrow().counts.clone()
    }

    /// The latest calls, oldest first, refused ones included.
    pub fn calls(&self) -> Vec<Arc<RecordedCall>> {
        self.state.borrow().calls.iter().map(|entry| Arc::clone(&entry.call)).collect()
    }

    pub fn call_count(&self) -> usize {
        self.state.borrow().call_count
    }

    pub fn bill(&self) -> Money {
        self.state.borrow().bill
    }

    /// What each of `calls()` has been billed.
    pub fn bills(&self) -> Vec<Money> {
        self.state.borrow().calls.iter().map(|entry| entry.billed).collect()
    }

    /// The bill for those of `calls()` that named this user.
    pub fn bill_of(&self, user: &str) -> Money {
        let state = self.state.borrow();
        state.calls.iter().filter(|entry| entry.call.user() == Some(user)).map(|entry| entry.billed).sum()
    }

    /// The most calls that were ever being answered at once.
    pub fn most_open(&self) -> usize {
        self.state.borrow().most_open
    }

    /// Resolves once this many calls have arrived in all.
    pub async fn received(&self, count: usize) {
        self.until(|state| state.call_count >= count).await;
    }

    /// Resolves once every call has been answered or abandoned.
    pub async fn idle(&self) {
        self.until(|state| state.open == 0).await;
    }

    async fn until(&self, reached: impl FnMut(&SimulatorState) -> bool) {
        // This fails only if every sender is gone, and `self` holds one.
        let _ = self.state.subscribe().wait_for(reached).await;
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
