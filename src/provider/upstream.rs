//! A call on its way to a provider, and the ways in which it can go unanswered.

use http::HeaderMap;
use tokio_util::sync::CancellationToken;

use super::transport::Delivery;
use crate::config::{Api, Credential, Provider};
use crate::dialect::Outgoing;
use crate::pricing::Model;

/// Where a request goes, and under which key.
#[derive(Clone, Copy)]
pub struct Endpoint<'a> {
    pub provider: &'a Provider,
    /// A place in the provider's `keys`.
    pub key: usize,
    /// `None` for a request about a stored response.
    pub model: Option<&'a Model>,
}

impl Endpoint<'_> {
    pub(super) fn credential(&self) -> &Credential {
        &self.provider.keys[self.key].credential
    }

    /// The address of a route such as `chat/completions`. `model_name` is given where it isn't the model's usual one.
    pub(super) fn url(&self, route: &str, model_name: Option<&str>, is_stream: bool) -> String {
        let address = &self.provider.address;
        let model_name = || model_name.or(self.model.map(|model| &*model.upstream_name)).unwrap_or_default();
        match Api::of(route) {
            Api::OpenAi => address.openai_url(route),
            Api::Anthropic => address.anthropic_url(route, model_name(), is_stream),
            Api::Gemini => address.gemini_url(route, model_name(), is_stream),
        }
    }
}

/// One call, ready to send to one deployment.
pub struct Upstream<'a> {
    pub provider: &'a Provider,
    pub model: &'a Model,
    pub outgoing: &'a Outgoing,
    pub is_stream: bool,
    /// The caller's headers. Only a known few are passed on.
    pub headers: &'a HeaderMap,
    /// Fires when the caller hangs up. No attempt starts after that.
    pub hangup: &'a CancellationToken,
    /// The agent run, whose calls should meet one prompt cache.
    pub run: Option<&'a str>,
    /// Follows the attempt that is under way.
    pub delivery: Delivery,
}

impl<'a> Upstream<'a> {
    pub(super) fn endpoint(&self, key: usize) -> Endpoint<'a> {
        Endpoint { provider: self.provider, key, model: Some(self.model) }
    }
}

/// Why a provider didn't serve an attempt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unavailable {
    Unreachable,
    RateLimited,
    #[default]
    Overloaded,
    /// The request alone is more than the provider's whole allowance for a minute.
    TooLarge,
    NoCredit,
    KeyRefused,
    /// A cloud's credentials could not be had.
    NoCredentials,
    /// It timed out or broke off before any output. Unlike the others, this may have been billed.
    NoAnswer,
    /// Any other error status.
    Failed(u16),
}

impl Unavailable {
    /// Whether it says something of one key, and not of the whole deployment.
    pub(super) fn is_of_key(self) -> bool {
        matches!(self, Self::RateLimited | Self::TooLarge | Self::NoCredit | Self::KeyRefused)
    }

    pub fn is_rate_limit(self) -> bool {
        matches!(self, Self::RateLimited | Self::TooLarge)
    }

    /// As rows and metrics have it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::RateLimited | Self::TooLarge => "rate_limited",
            Self::Overloaded => "overloaded",
            Self::NoCredit => "no_credit",
            Self::KeyRefused => "key_refused",
            Self::NoCredentials => "no_credentials",
            Self::NoAnswer => "no_answer",
            Self::Failed(_) => "failed",
        }
    }
}

/// How the reply was lost to a call that the provider may have billed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    TimedOut,
    Disconnected,
    Unreadable,
    /// We gave up on it, to shut down.
    Shutdown,
}
