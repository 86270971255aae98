//! What a provider's error means: a fault of the request, of our key, or of the provider.

use std::time::Duration;

use http::{HeaderMap, StatusCode};

use super::retry_after::retry_after;
use super::upstream::Unavailable;
use crate::config::Provider;
use crate::dialect::{FailureKind, ProviderFailure};
use crate::vendors::ProviderKind;

/// Words that show a 403 to be about one request's content, and not about our key.
const ABOUT_CONTENT: [&str; 8] =
    ["flagged", "moderation", "content_policy", "content policy", "content_filter", "violat", "safety", "guardrail"];
/// Words that show it to be about our account all the same, as when Azure blocks a resource for abuse.
const ABOUT_US: [&str; 5] = ["your resource", "your account", "your organization", "suspended", "terminated"];

/// An attempt on which the provider did no work, and billed nothing.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refused {
    pub why: Unavailable,
    pub retry_after: Option<Duration>,
    /// The provider said `x-should-retry: false`.
    pub is_final: bool,
    /// It is a limit on tokens, which a smaller call may fit.
    pub is_for_tokens: bool,
    /// The key is surely at fault. Otherwise one model, or a caller's request, may have brought the error about.
    pub is_certain: bool,
}

pub(super) enum Meaning {
    /// The request is at fault, and the caller is told so with this status.
    Rejected(StatusCode),
    Refused(Refused),
}

impl Refused {
    pub fn new(why: Unavailable) -> Self {
        Self { why, retry_after: None, is_final: false, is_for_tokens: false, is_certain: false }
    }

    pub fn read(why: Unavailable, headers: &HeaderMap, failure: &ProviderFailure) -> Self {
        let has_requests_left = ["x-ratelimit-remaining-requests", "anthropic-ratelimit-requests-remaining"]
            .iter()
            .all(|name| headers.get(*name).is_none_or(|left| left != "0"));
        Self {
            retry_after: retry_after(headers, failure.retry_after),
            is_final: headers.get("x-should-retry").is_some_and(|value| value == "false"),
            is_for_tokens: has_requests_left && (failure.mentions("token") || failure.mentions("TPM")),
            ..Self::new(why)
        }
    }
}

/// Reads a reply whose status is an error. `api` is the kind whose API was called, which on a cloud may be Anthropic.
pub(super) fn read_error(
    provider: &Provider,
    api: ProviderKind,
    status: StatusCode,
    headers: &HeaderMap,
    failure: &ProviderFailure,
) -> Meaning {
    let aws_type = headers.get("x-amzn-errortype").and_then(|name| name.to_str().ok()).unwrap_or_default();
    let mentions = |words: &str| failure.mentions(words) || aws_type.contains(words);
    let meant = match api.status_meant(provider.kind.status_meant(status.as_u16(), mentions), mentions) {
        403 if ABOUT_CONTENT.into_iter().any(mentions) && !ABOUT_US.into_iter().any(mentions) => 400,
        meant => meant,
    };
    let why = match (meant, unbilled(failure)) {
        (429, _) if status != 429 => Unavailable::RateLimited,
        (402, _) | (_, Some(Unavailable::NoCredit)) => Unavailable::NoCredit,
        // Groq sends one as a 413. Its text has our organisation's name and limits.
        (_, Some(why @ (Unavailable::TooLarge | Unavailable::RateLimited))) => why,
        (413, _) if mentions("organization") => Unavailable::TooLarge,
        // A client takes a 403 to be about its own key.
        (400 | 404 | 413 | 422, _) => {
            return Meaning::Rejected(if status == 403 { StatusCode::BAD_REQUEST } else { status });
        }
        (401 | 403, _) => Unavailable::KeyRefused,
        (503 | 529, _) => Unavailable::Overloaded,
        (other, _) => Unavailable::Failed(other),
    };
    // A restricted key gets a 401 on the routes that it lacks, which any caller may try.
    let is_certain =
        status == 401 && !mentions("scope") && !mentions("permission") || status == 429 && why == Unavailable::NoCredit;
    Meaning::Refused(Refused { is_certain, ..Refused::read(why, headers, failure) })
}

/// The errors that a provider gives before doing any work, even when they come under a 200.
pub fn unbilled(failure: &ProviderFailure) -> Option<Unavailable> {
    match failure.kind {
        FailureKind::RateLimited => Some(Unavailable::RateLimited),
        FailureKind::Overloaded => Some(Unavailable::Overloaded),
        FailureKind::NoCredit => Some(Unavailable::NoCredit),
        FailureKind::TooLarge => Some(Unavailable::TooLarge),
        FailureKind::Rejected(_) | FailureKind::Other => None,
    }
}
