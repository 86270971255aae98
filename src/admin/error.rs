//! The admin API's errors, which all have one JSON shape.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde::Serialize;
use utoipa::ToSchema;

use crate::accounts::AccountError;
use crate::db::DbError;
use crate::meter::MeterError;

#[derive(Debug, Serialize, ToSchema)]
pub struct ApiError {
    #[serde(skip)]
    status: StatusCode,
    #[schema(inline)]
    error: ErrorDetail,
}

#[derive(Clone, Debug, Serialize, ToSchema)]
pub(super) struct ErrorDetail {
    /// For programs.
    code: &'static str,
    /// For people: what was wrong, with the valid choices where there are any.
    pub message: String,
}

impl ApiError {
    pub fn new(status: StatusCode, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, error: ErrorDetail { code, message: message.into() } }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", message)
    }

    pub fn message(&self) -> &str {
        &self.error.message
    }

    /// Whether the request was turned down, and so changed nothing.
    pub fn is_refusal(&self) -> bool {
        self.status.is_client_error()
    }

    fn conflict(message: String) -> Self {
        Self::new(StatusCode::CONFLICT, "conflict", message)
    }

    /// A 503 for a store's failure. The cause goes only to the log, since the caller may not have shown a token yet.
    fn unavailable(cause: impl Into<anyhow::Error>) -> Self {
        tracing::error!("an admin request failed: {:#}", cause.into());
        Self::new(StatusCode::SERVICE_UNAVAILABLE, "store_unavailable", "the store is unavailable; the log says why")
    }
}

impl From<AccountError> for ApiError {
    fn from(error: AccountError) -> Self {
        match error {
            AccountError::Invalid(message) => Self::invalid(message),
            AccountError::NotFound(message) => Self::new(StatusCode::NOT_FOUND, "not_found", message),
            AccountError::Conflict(message) => Self::conflict(message),
            AccountError::NotApplicable(message) => {
                Self::new(StatusCode::UNPROCESSABLE_ENTITY, "not_applicable", message)
            }
            AccountError::Store(_) | AccountError::NoRandomness(_) => Self::unavailable(error),
        }
    }
}

impl From<MeterError> for ApiError {
    fn from(error: MeterError) -> Self {
        match error {
            MeterError::Invalid(message) => Self::invalid(message),
            MeterError::Conflict(message) => Self::conflict(message),
            other => Self::unavailable(other),
        }
    }
}

impl From<DbError> for ApiError {
    fn from(error: DbError) -> Self {
        Self::unavailable(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(&self)).into_response();
        if self.status == StatusCode::UNAUTHORIZED {
            response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        // The dashboard takes the error from here, to show it as a page.
        response.extensions_mut().insert(self.error);
        response
    }
}
