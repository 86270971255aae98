//! Turning a template, or an error, into an HTML response.

use askama::Template;
use axum::http::{HeaderMap, StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};

use super::figures::sentence;
use super::session::local_path;
use crate::admin::ApiError;
use crate::admin::error::ErrorDetail;
use crate::config::Config;

/// A response that takes a page's place: an error, a redirect, or one of its tables as CSV.
pub(super) struct Instead(pub Box<Response>);

pub(super) type PageResult<T = Response> = Result<T, Instead>;

impl Instead {
    pub fn of(response: impl IntoResponse) -> Self {
        Self(Box::new(response.into_response()))
    }
}

impl<Error: Into<ApiError>> From<Error> for Instead {
    fn from(error: Error) -> Self {
        Self::of(error.into())
    }
}

impl IntoResponse for Instead {
    fn into_response(self) -> Response {
        *self.0
    }
}

pub(super) fn internal(error: impl ToString) -> ApiError {
    ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "internal", error.to_string())
}

pub(super) fn render(page: &impl Template) -> PageResult {
    Ok(Html(page.render().map_err(internal)?).into_response())
}

#[derive(Template)]
#[template(path = "problem.html")]
struct ProblemPage<'a> {
    config: &'a Config,
    title: &'a str,
    message: String,
    /// The page that led here.
    back: &'a str,
}

/// Turns the admin API's JSON error into a page.
pub(super) fn show_errors(config: &Config, request: &HeaderMap, response: Response) -> Response {
    let (status, Some(ErrorDetail { message, .. })) = (response.status(), response.extensions().get()) else {
        return response;
    };
    let is_from_here = request.get("sec-fetch-site").is_none_or(|site| site == "same-origin");
    let source = request.get(header::REFERER).and_then(|source| Uri::try_from(source.as_bytes()).ok());
    let source = source.as_ref().and_then(Uri::path_and_query).filter(|_| is_from_here);
    let (title, back) =
        (status.canonical_reason().unwrap_or_default(), source.map_or("/", |it| local_path(it.as_str())));
    (status, render(&ProblemPage { config, title, message: sentence(message), back })).into_response()
}
