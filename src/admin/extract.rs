//! Extractors that read the parts of a request within bounds, and refuse with a JSON error.

use std::error::Error;
use std::time::Duration;

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use http_body_util::{BodyExt, LengthLimitError, Limited};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use url::form_urlencoded;

use super::ApiError;
use crate::accounts::{Customer, CustomerKind};

const MAX_BODY_BYTES: usize = 64 * 1024;
pub(super) const MAX_WAIT_FOR_BODY: Duration = Duration::from_secs(10);

/// A body that is a JSON object. The content type is ignored, since `curl -d` labels it as a form.
pub(super) struct JsonBody<T, const MAX_BYTES: usize = MAX_BODY_BYTES>(pub T);

impl<T: DeserializeOwned, S: Sync, const MAX_BYTES: usize> FromRequest<S> for JsonBody<T, MAX_BYTES> {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        let reading = Limited::new(request.into_body(), MAX_BYTES).collect();
        let bytes = match tokio::time::timeout(MAX_WAIT_FOR_BODY, reading).await {
            Ok(Ok(body)) => body.to_bytes(),
            Ok(Err(error)) if error.is::<LengthLimitError>() => {
                let message = format!("the body is over {MAX_BYTES} bytes");
                return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "request_too_large", message));
            }
            Ok(Err(error)) => return Err(ApiError::invalid(format!("the body could not be read: {error}"))),
            Err(_) => {
                let message = format!("the body did not arrive within {MAX_WAIT_FOR_BODY:?}");
                return Err(ApiError::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", message));
            }
        };
        // Windows editors save a byte-order mark, which `curl -d @file` then sends.
        let json = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        // serde would also fill a struct from an array.
        if !json.trim_ascii_start().starts_with(b"{") {
            return Err(ApiError::invalid("the body must be a JSON object, in UTF-8"));
        }
        Json::from_bytes(json).map(|Json(value)| Self(value)).map_err(|rejection| refusal("body", &rejection))
    }
}

pub(super) struct QueryString<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for QueryString<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        refuse_nul(parts)?;
        read_query(&parts.uri).map(Self)
    }
}

/// A query string in which `where` may repeat: its other parameters, and the values of that one.
pub(super) struct FilteredQuery<T>(pub T, pub Vec<String>);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for FilteredQuery<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let QueryString(pairs) = QueryString::<Vec<(String, String)>>::from_request_parts(parts, state).await?;
        let (tests, others): (Vec<_>, Vec<_>) = pairs.into_iter().partition(|(name, _)| name == "where");
        let others = form_urlencoded::Serializer::new(String::new()).extend_pairs(others).finish();
        let others =
            format!("/?{others}").parse().map_err(|cause| ApiError::invalid(format!("in the query, {cause}")))?;
        Ok(Self(read_query(&others)?, tests.into_iter().map(|(_, test)| test).collect()))
    }
}

fn read_query<T: DeserializeOwned>(uri: &Uri) -> Result<T, ApiError> {
    Query::try_from_uri(uri).map(|Query(value)| value).map_err(|error| refusal("query", &error))
}

/// The path's parameters, percent-decoded.
pub(super) struct InPath<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for InPath<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        refuse_nul(parts)?;
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(value)| Self(value)).map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

/// Refuses an address with a NUL. No name has one, and Postgres's error for it would look like an outage.
pub(super) fn refuse_nul(parts: &Parts) -> Result<(), ApiError> {
    match parts.uri.path_and_query().is_some_and(|address| address.as_str().contains("%00")) {
        true => Err(ApiError::invalid("the address has a NUL character, `%00`")),
        false => Ok(()),
    }
}

#[derive(Deserialize)]
pub(super) struct Id {
    pub id: String,
}

impl<S: Send + Sync> FromRequestParts<S> for Customer {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, ApiError> {
        let InPath(Id { id }) = InPath::from_request_parts(parts, state).await?;
        let kind =
            parts.extensions.get::<CustomerKind>().ok_or_else(|| ApiError::invalid("no user or org is named"))?;
        Ok(Self::new(*kind, &id)?)
    }
}

pub(super) struct IdempotencyKey(pub Option<String>);

impl<S: Sync> FromRequestParts<S> for IdempotencyKey {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        let key = parts.headers.get("idempotency-key").map(|value| String::from_utf8(value.as_bytes().to_vec()));
        key.transpose().map(Self).map_err(|_| ApiError::invalid("the Idempotency-Key header is not UTF-8"))
    }
}

/// A 400 with serde's own message, which names the field and the valid ones, without axum's preamble.
fn refusal(part: &str, rejection: &dyn Error) -> ApiError {
    ApiError::invalid(format!("in the {part}, {}", rejection.source().and_then(Error::source).unwrap_or(rejection)))
}
