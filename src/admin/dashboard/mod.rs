//! The dashboard: pages rendered here from the reports, and forms that make the admin API's changes.
//!
//! Everything works without script, and nothing is fetched from elsewhere.

mod action;
mod actions;
mod chart;
mod cookies;
mod diff;
mod figures;
mod frame;
mod ladder;
mod link;
mod listing;
mod notice;
mod pages;
mod range;
mod render;
mod replays;
mod session;
mod sign_in;
mod sso;
mod table;
mod value;

use std::sync::Arc;

use axum::extract::State;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::map_response_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};

use self::session::SSO_START;
use super::{AdminState, ApiError};
use crate::gateway::Gateway;
use crate::tokens::OidcClient;

const ALLOWED_CONTENT: &str = "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; \
    img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) fn router(state: &AdminState, gateway: Arc<Gateway>) -> Router<AdminState> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let oidc = Extension(Arc::<OidcClient>::default());
    pages::router(gateway)
        .merge(actions::router())
        .route(SSO_START, get(sso::start).route_layer(oidc.clone()))
        .route(OidcClient::CALLBACK_PATH, get(sso::finish).route_layer(oidc))
        .route("/sign-in", get(sign_in::show).post(sign_in::sign_in))
        .route("/sign-out", post(sign_in::sign_out))
        .route("/assets/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/assets/pages.js", asset("text/javascript", include_str!("assets/pages.js")))
        .route("/assets/editor.js", asset("text/javascript", include_str!("assets/editor.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(map_response_with_state(state.clone(), finish))
}

/// The page for an address that has none.
pub(super) async fn no_such_page(state: AdminState, headers: HeaderMap, status: StatusCode) -> Response {
    let error = ApiError::new(status, "not_found", "there is no page at this address; check it for a typing mistake");
    finish(State(state), headers, error.into_response()).await.into_response()
}

async fn finish(State(state): State<AdminState>, headers: HeaderMap, response: Response) -> impl IntoResponse {
    let guards = [
        (CONTENT_SECURITY_POLICY, ALLOWED_CONTENT),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (guards, render::show_errors(&state.settings.current().config, &headers, response))
}
