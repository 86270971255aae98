//! What can be wrong with a request or a reply, and how our own errors look on the wire.

use std::time::Duration;

use serde::Serialize;

use super::json::Malformed;
use crate::types::{Decimal, Name, Scope, Time};

/// A request that is refused for the caller's mistake. The message never quotes the prompt.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct BadRequest {
    pub message: String,
    pub param: Option<Name>,
}

impl BadRequest {
    pub(super) fn in_body(problem: impl std::fmt::Display) -> Self {
        Self { message: format!("The request body {problem}."), param: None }
    }

    pub(super) fn in_field(name: &str, problem: impl std::fmt::Display) -> Self {
        Self { message: format!("`{name}` {problem}."), param: Some(name.into()) }
    }

    /// For a field that names what a translated call would have stored.
    pub(super) fn not_stored(name: &str) -> Self {
        let advice = "Send the whole conversation in `input`, with `store: false`";
        Self::in_field(name, format_args!("refers to something stored, but translated calls store nothing. {advice}"))
    }

    pub(super) fn repeated(name: &str) -> Self {
        Self::in_field(name, "appears twice in one object, and the provider might read either")
    }
}

impl From<Malformed> for BadRequest {
    fn from(cause: Malformed) -> Self {
        Self::in_body(cause)
    }
}

/// Why a reply with a success status can't be used as an answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the provider's reply is not valid JSON")]
    NotJson,
    #[error("the provider's reply holds neither an answer nor an error")]
    NoAnswer,
    #[error("an event in the provider's stream is too large")]
    EventTooLarge,
}

impl From<Malformed> for Unreadable {
    fn from(_: Malformed) -> Self {
        Self::NotJson
    }
}

/// An error that the gateway itself sends to a caller.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ErrorBody {
    #[serde(skip)]
    pub status: u16,
    #[serde(skip)]
    pub retry_after: Option<Duration>,
    pub code: Name,
    pub message: String,
    pub param: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scope: Option<Scope>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resets_at: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub upgrade_url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed: Option<Decimal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remaining: Option<Decimal>,
}

impl ErrorBody {
    /// The JSON object that goes under the key `error`.
    pub(super) fn details(&self) -> String {
        self.details_of_type(self.usual_type())
    }

    pub(super) fn details_of_type(&self, r#type: &'static str) -> String {
        #[derive(Serialize)]
        struct TypedError<'a> {
            r#type: &'static str,
            #[serde(flatten)]
            error: &'a ErrorBody,
        }
        serde_json::to_string(&TypedError { r#type, error: self }).expect("strings and decimals always serialize")
    }

    pub(super) fn usual_type(&self) -> &'static str {
        match self.status {
            401 => "authentication_error",
            402 => "billing_error",
            403 => "permission_error",
            404 => "not_found_error",
            429 => "rate_limit_error",
            400..500 => "invalid_request_error",
            _ => "server_error",
        }
    }
}
