//! The dashboard: pages rendered here from the reports, with no script and nothing fetched from elsewhere.

mod chart;
mod cookies;
mod customer;
mod editor;
mod figures;
mod month;
mod overview;
mod own_page;
mod page;
mod rankings;
mod render;
mod session;
mod sso;
mod views;

use std::sync::Arc;

use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS};
use axum::middleware::map_response;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Extension, Router};

use self::session::{OWN_PAGE, SSO_START};
use super::AdminState;
use crate::accounts::CustomerKind;
use crate::tokens::OidcClient;

const ALLOWED_CONTENT: &str =
    "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'";

pub(super) fn router() -> Router<AdminState> {
    let asset = |kind: &'static str, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    let customer = |kind: CustomerKind| get(customer::show).post(customer::top_up).route_layer(Extension(kind));
    let oidc = Extension(Arc::<OidcClient>::default());
    Router::new()
        .route("/", get(overview::show))
        .route("/spend", get(rankings::show))
        .route("/limits", get(views::limits))
        .route("/margins", get(views::margins))
        .route("/user", customer(CustomerKind::User))
        .route("/org", customer(CustomerKind::Org))
        .route("/policy", get(editor::show).post(editor::replay))
        .route(OWN_PAGE, get(own_page::show).post(own_page::create_key))
        .route(&format!("{OWN_PAGE}/revoke"), post(own_page::revoke_key))
        .route(SSO_START, get(sso::start).route_layer(oidc.clone()))
        .route(OidcClient::CALLBACK_PATH, get(sso::finish).route_layer(oidc))
        .route("/sign-in", get(overview::show).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/style.css", asset("text/css", include_str!("assets/style.css")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .layer(map_response(finish))
}

async fn finish(response: Response) -> impl IntoResponse {
    let headers = [
        (CONTENT_SECURITY_POLICY, ALLOWED_CONTENT),
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ];
    (headers, render::show_errors(response))
}
