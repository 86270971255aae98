//! Sending a call upstream, and keeping the provider's own limits and outages from the caller.
//!
//! A *deployment* is a model as one provider serves it, and a *target* is a deployment under one of that provider's keys.
//! `router.rs` chooses a call's target from the `health.rs` that all calls share.

mod affinity;
mod attempt;
mod batch_api;
mod breaker;
mod client;
mod cooldown;
mod forwarded;
mod health;
mod http2;
mod pacer;
mod pool;
mod probe;
mod providers;
mod rate_limits;
mod refusal;
mod response;
mod retry;
mod retry_after;
mod router;
mod transport;
mod unmetered;
mod upstream;
mod wire;

pub use self::attempt::{MAX_REPLY_BYTES, Reply, Stream};
pub use self::batch_api::{
    BatchClient, BatchFailure, SliceBody, SliceWriter, VendorAnswer, VendorBatch, VendorEnd, VendorOutcome,
    VendorResult,
};
pub use self::breaker::FAILURES_TO_OPEN;
pub use self::client::vertex_version;
pub use self::forwarded::{check_forwarded_headers, check_forwarded_target, is_option, options_in};
pub use self::health::{DeploymentState, KEY_RETRY};
pub use self::probe::{Probe, probe};
pub use self::providers::{Attempted, Providers, Setback, Turn};
pub use self::refusal::unbilled;
pub use self::router::{Choice, Demand, Home, NoChoice, Router};
pub use self::transport::Delivery;
pub use self::unmetered::{UnmeteredBody, UnmeteredReply, UnmeteredRequest};
pub use self::upstream::{Endpoint, Loss, Unavailable, Upstream};
