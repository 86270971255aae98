//! The two ends of a sign-in at the identity provider: sending the browser there, and taking it back.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect};
use serde::{Deserialize, Serialize};

use super::cookies;
use super::render::PageResult;
use super::session::{OWN_PAGE, Session, local_path};
use crate::accounts;
use crate::admin::auth::forbidden;
use crate::admin::extract::QueryString;
use crate::admin::{AdminState, ApiError};
use crate::config::Sso;
use crate::tokens::{OidcClient, PendingSignIn, SignInError};
use crate::types::Time;

/// The state follows it, so that sign-ins in two tabs don't undo each other.
const COOKIE_PREFIX: &str = "spendgate_sso_";
const TIME_TO_SIGN_IN: Duration = Duration::from_mins(10);
const MAX_ERROR_CHARS: usize = 64;

/// A sign-in that is under way. The browser keeps it, sealed, so it may come back to any replica, and strangers can't
/// fill a table with them.
#[derive(Serialize, Deserialize)]
struct Attempt {
    pending: PendingSignIn,
    next: String,
    expires_at: Time,
}

#[derive(Deserialize)]
pub(super) struct Start {
    #[serde(default)]
    next: String,
}

pub(super) async fn start(
    State(state): State<AdminState>,
    Extension(client): Extension<Arc<OidcClient>>,
    QueryString(Start { next }): QueryString<Start>,
) -> PageResult {
    let sso = configured(&state)?;
    let (url, pending) = client.begin(&sso, &state.clock).await?;
    let name = format!("{COOKIE_PREFIX}{}", pending.state);
    let attempt =
        Attempt { pending, next: local_path(&next).to_owned(), expires_at: state.clock.now() + TIME_TO_SIGN_IN };
    let sealed = state.accounts.sealer().await?.seal(&purpose(&sso, &name), &attempt)?;
    let cookie = cookies::set(&name, &sealed, OidcClient::CALLBACK_PATH, is_https(&sso), Some(TIME_TO_SIGN_IN));
    Ok(([(header::SET_COOKIE, cookie)], Redirect::to(url.as_str())).into_response())
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Callback {
    state: String,
    code: Option<String>,
    error: String,
}

pub(super) async fn finish(
    State(state): State<AdminState>,
    Extension(client): Extension<Arc<OidcClient>>,
    headers: HeaderMap,
    QueryString(callback): QueryString<Callback>,
) -> PageResult {
    let (sso, name) = (configured(&state)?, format!("{COOKIE_PREFIX}{}", callback.state));
    let (sealer, sealed) = (state.accounts.sealer().await?, cookies::get(&headers, &name).unwrap_or_default());
    let attempt = sealer.open::<Attempt>(&purpose(&sso, &name), sealed.as_bytes());
    let Attempt { pending, next, .. } = attempt
        .filter(|attempt| state.clock.now() < attempt.expires_at)
        .ok_or_else(|| ApiError::invalid("this sign-in took too long, or began in another browser; start again"))?;
    let Some(code) = callback.code else {
        let error = String::from_iter(callback.error.chars().take(MAX_ERROR_CHARS));
        return Err(forbidden(format!("the identity provider didn't sign you in: `{error}`")).into());
    };
    let (person, groups) = client.finish(&sso, pending, code, &state.clock).await?;
    let roles = sso.roles_of(&groups).ok_or_else(|| forbidden("none of your groups may use this dashboard"))?;
    if accounts::is_blocked(&state.accounts, &person).await? {
        return Err(forbidden("your account is blocked").into());
    }
    let secret = accounts::begin_sso_session(&state.accounts, &sso, &person, &groups).await?;
    let cookies = [
        Session::cookie(&state, &headers, &secret, is_https(&sso)).await?,
        cookies::clear(&name, OidcClient::CALLBACK_PATH),
    ];
    let next = Redirect::to(if roles.is_empty() { OWN_PAGE } else { &next });
    Ok((AppendHeaders(cookies.map(|cookie| (header::SET_COOKIE, cookie))), next).into_response())
}

fn configured(state: &AdminState) -> Result<Arc<Sso>, ApiError> {
    let missing = || ApiError::new(StatusCode::NOT_FOUND, "not_found", "the config has no `admin.sso`");
    state.settings.current().config.sso.clone().ok_or_else(missing)
}

/// An attempt opens only under its own state, and for the provider at which it began.
fn purpose(sso: &Sso, cookie_name: &str) -> String {
    format!("{} {cookie_name}", sso.issuer)
}

fn is_https(sso: &Sso) -> bool {
    sso.dashboard_url.scheme() == "https"
}

impl From<SignInError> for ApiError {
    fn from(error: SignInError) -> Self {
        match error {
            SignInError::Refused(_) => forbidden(error.to_string()),
            SignInError::Unavailable(_) => Self::new(StatusCode::BAD_GATEWAY, "issuer_unavailable", error.to_string()),
        }
    }
}
