//! Sending a call upstream, and keeping the provider's own limits from the caller.

mod attempt;
mod client;
mod cooldown;
mod pool;
mod providers;
mod retry;
mod retry_after;
mod transport;
mod unmetered;
mod upstream;
mod wire;

pub use self::attempt::{Reply, Stream, blank_key, unbilled};
pub use self::client::options_in;
pub use self::providers::{Attempted, Attempts, Providers, Tries};
pub use self::transport::Delivery;
pub use self::unmetered::{UnmeteredBody, UnmeteredReply, UnmeteredRequest};
pub use self::upstream::{Loss, Unavailable, Upstream};
