//! Signing in with an admin token, and signing out.

use askama::Template;
use axum::extract::{Request, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use url::Url;

use super::cookies;
use super::link::Link;
use super::render::{PageResult, render};
use super::session::{Posted, SSO_START, Session, local_path};
use crate::accounts;
use crate::admin::AdminState;
use crate::config::Config;

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    config: &'a Config,
    next: &'a str,
    was_wrong: bool,
    /// Where single sign-on starts. It is a link, since the content policy lets no form lead to another site, and it
    /// names the host, since the provider sends the browser back to that one.
    sso_link: Option<Url>,
}

pub(super) fn ask_to_sign_in(config: &Config, next: &str, was_wrong: bool) -> Response {
    let sso_link = config.sso.as_ref().map(|sso| {
        let mut link = sso.dashboard_url.clone();
        link.set_path(SSO_START);
        link.query_pairs_mut().append_pair("next", next);
        link
    });
    let page = render(&SignInPage { config, next, was_wrong, sso_link });
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

pub(super) async fn show(State(state): State<AdminState>, request: Request) -> PageResult {
    let (parts, _) = request.into_parts();
    let here = Link::of(&parts.uri);
    let next = local_path(here.get("next").unwrap_or_default());
    Ok(match Session::find(&parts, &state).await? {
        Some(_) => Redirect::to(next).into_response(),
        None => ask_to_sign_in(&state.settings.current().config, next, here.get("wrong").is_some()),
    })
}

/// It answers with a redirect either way, so that Back never asks to send the token again.
pub(super) async fn sign_in(State(state): State<AdminState>, headers: HeaderMap, Posted(form): Posted) -> PageResult {
    let (next, settings) = (local_path(form.get("next").unwrap_or_default()), state.settings.current());
    let typed = form.get("token").unwrap_or_default().trim();
    let Some(token) = accounts::find_admin_token(&state.accounts, typed.as_bytes(), &settings.config).await? else {
        return Ok(Redirect::to(&Link::to("/sign-in").and("next", next).and("wrong", 1).to_string()).into_response());
    };
    let secret = accounts::begin_session(&state.accounts, &token).await?;
    let cookie = Session::cookie(&state, &headers, &secret, cookies::is_https(&headers)).await?;
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response())
}

/// It takes no form token, since a tab from an earlier sign-in must work too. `Posted` still keeps other sites out.
pub(super) async fn sign_out(State(state): State<AdminState>, headers: HeaderMap, _: Posted) -> PageResult {
    let mut cleared = Vec::new();
    for (cookie, session) in Session::in_cookies(&headers, &state).await? {
        session.end(&state).await?;
        cleared.push((header::SET_COOKIE, cookies::clear(&cookie, "/")));
    }
    Ok((AppendHeaders(cleared), Redirect::to("/")).into_response())
}
