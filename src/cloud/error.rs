//! Why there are no credentials, in words that hold no secret.
//!
//! Token servers echo what they were sent, helper programs print what they like, and parsers quote their input. So
//! their text is never passed on. It is only searched for known error codes.

use std::error::Error;
use std::fmt::Display;
use std::io;
use std::sync::{Arc, LazyLock};

use regex::Regex;

/// The error codes of OAuth, Entra and AWS.
const CODES: &str = "AADSTS[0-9]{5,7}|invalid_(?:request|client|grant|scope|target)|unauthorized_client|access_denied\
    |unsupported_grant_type|temporarily_unavailable|PERMISSION_DENIED|AccessDenied|ExpiredToken|InvalidIdentityToken\
    |InvalidClientTokenId|SignatureDoesNotMatch|IDPRejectedClaim|RegionDisabled|UnauthorizedException";

/// What the clouds' crates say, and what it means.
const PHRASES: [(&str, &str); 7] = [
    ("external process exited", "its `credential_process` failed"),
    ("from external process", "its `credential_process` printed no credentials"),
    ("SSO token", "its SSO session is missing or has expired, so run `aws sso login`"),
    ("az login", "it is not logged in"),
    ("not found on PATH", "it is not installed"),
    ("invalid tenant ID", "AZURE_TENANT_ID is not a tenant's id"),
    ("ALLOW_EXECUTABLES", "it runs a program, which needs GOOGLE_EXTERNAL_ACCOUNT_ALLOW_EXECUTABLES=1"),
];

/// Why a cloud's credentials could not be had. It never holds a secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct LoginError(Arc<str>);

impl LoginError {
    pub(super) fn new(message: impl Into<Arc<str>>) -> Self {
        Self(message.into())
    }

    pub(super) fn metadata_is_off() -> Self {
        Self::new("it needs a metadata server, and the provider's `machine_identity` is off")
    }

    pub(super) fn refused(status: http::StatusCode, body: &str) -> Self {
        let codes = codes_in(body).map(|codes| format!(" ({codes})")).unwrap_or_default();
        Self::new(format!("the token server answered {}{codes}", status.as_u16()))
    }

    /// Describes a library's error without quoting it.
    pub(super) fn describe(error: &(dyn Error + 'static)) -> Self {
        let chain = || std::iter::successors(Some(error), |&error| error.source());
        if let Some(ours) = chain().find_map(|error| error.downcast_ref::<Self>()) {
            return ours.clone();
        }
        let text = chain().map(ToString::to_string).collect::<Vec<_>>().join(" ");
        let request = chain().find_map(|error| error.downcast_ref::<reqwest::Error>());
        if let Some(status) = request.and_then(reqwest::Error::status) {
            return Self::refused(status, &text);
        }
        if let Some(codes) = codes_in(&text) {
            return Self::new(format!("the token server answered {codes}"));
        }
        if let Some((_, meaning)) = PHRASES.iter().find(|(phrase, _)| text.contains(phrase)) {
            return Self::new(*meaning);
        }
        let kind = chain().find_map(|error| error.downcast_ref::<io::Error>()).map(io::Error::kind);
        Self::new(match (kind, request) {
            (Some(io::ErrorKind::NotFound), _) => "a file that it names does not exist",
            (Some(io::ErrorKind::PermissionDenied), _) => "permission was denied",
            (Some(io::ErrorKind::ConnectionRefused), _) => "the token server refused the connection",
            _ if text.contains("invalid peer certificate") => "the token server's certificate is not trusted",
            _ if text.contains("timed out") || text.contains("timeout") => "the token server did not answer in time",
            (_, Some(request)) if request.is_builder() => "the token server's address is not a usable URL",
            (_, Some(request)) if !request.is_decode() => "the token server could not be reached",
            _ if text.contains("dispatch failure") => "the token server could not be reached",
            _ => "a setting or the token server's reply could not be understood",
        })
    }

    /// Makes this cause a whole message: what was tried, the cause, and what to do.
    pub(super) fn explain(self, tried: impl Display, advice: &str) -> Self {
        Self::new(format!("{tried}: {self}. {advice}"))
    }
}

fn codes_in(text: &str) -> Option<String> {
    static CODE: LazyLock<Option<Regex>> = LazyLock::new(|| Regex::new(CODES).ok());
    let mut codes: Vec<_> = CODE.as_ref()?.find_iter(text).take(2).map(|code| code.as_str()).collect();
    codes.dedup();
    (!codes.is_empty()).then(|| codes.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_keeps_only_its_status_and_codes() {
        let body = r#"{"error": "invalid_client", "error_description": "AADSTS7000215: hunter2 is wrong"}"#;
        let error = LoginError::refused(http::StatusCode::UNAUTHORIZED, body);
        assert_eq!(error.to_string(), "the token server answered 401 (invalid_client, AADSTS7000215)");
    }

    #[test]
    fn a_librarys_error_is_never_quoted() {
        let parsing = serde_json::from_str::<u32>(r#""hunter2""#).unwrap_err();
        assert!(parsing.to_string().contains("hunter2"));
        assert!(!LoginError::describe(&parsing).to_string().contains("hunter2"));
        let helper = io::Error::other("external process exited with code 1. Stderr: hunter2");
        assert_eq!(LoginError::describe(&helper).to_string(), "its `credential_process` failed");
    }
}
