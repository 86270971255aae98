//! Who is looking at the dashboard, and the proof that a form came from one of its own pages.

use std::collections::BTreeSet;
use std::ops::Deref;

use askama::Template;
use axum::extract::{Form, FromRequest, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{HeaderMap, Method, StatusCode, header};
use axum::response::{IntoResponse, Redirect, Response};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use secrecy::ExposeSecret;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::cookies::{self, SESSION_COOKIE};
use super::render::{PageResult, render};
use crate::accounts;
use crate::admin::auth::{Operator, bearer_secret, forbidden};
use crate::admin::extract::MAX_WAIT_FOR_BODY;
use crate::admin::{AdminState, ApiError};
use crate::config::{AdminToken, Config, Person, Role, SecretHash};

/// The one page that a person with no role may see.
pub(super) const OWN_PAGE: &str = "/me";
pub(super) const SSO_START: &str = "/sso/start";
/// The page to go on to must fit in a cookie.
const MAX_NEXT_BYTES: usize = 2000;

/// Someone who has signed in, or who sends an admin token as a bearer.
pub(super) struct Session {
    holder: Holder,
    secret: String,
}

enum Holder {
    Token(AdminToken),
    Person(Person, BTreeSet<Role>),
}

impl Session {
    /// The token against cross-site request forgery that every form carries. Another site can make a browser post, but
    /// can't read a page to learn it.
    pub fn form_token(&self) -> String {
        URL_SAFE_NO_PAD.encode(SecretHash::of(format!("form {}", self.secret).as_bytes()).0)
    }

    pub fn check_form(&self, form_token: &str) -> Result<(), ApiError> {
        let is_ours = SecretHash::of(form_token.as_bytes()) == SecretHash::of(self.form_token().as_bytes());
        is_ours.then_some(()).ok_or_else(foreign_form)
    }

    pub fn person(&self) -> Result<&Person, ApiError> {
        match &self.holder {
            Holder::Person(person, _) => Ok(person),
            Holder::Token(_) => Err(forbidden("an admin token is no user, so it has no spend or keys of its own")),
        }
    }

    pub fn has_role(&self) -> bool {
        self.operator().is_some()
    }

    fn operator(&self) -> Option<Operator> {
        match &self.holder {
            Holder::Token(token) => Some(token.clone().into()),
            Holder::Person(person, roles) => Operator::new(accounts::actor_name(&person.user), roles.clone()),
        }
    }

    async fn find(parts: &Parts, state: &AdminState) -> Result<Option<Self>, ApiError> {
        let config = &state.settings.current().config;
        if let Some(secret) = bearer_secret(parts)
            && let Some(token) = accounts::find_admin_token(&state.accounts, secret, config).await?
        {
            return Ok(Some(Self {
                holder: Holder::Token(token),
                secret: String::from_utf8_lossy(secret).into_owned(),
            }));
        }
        let Some(secret) = cookies::get(&parts.headers, SESSION_COOKIE) else { return Ok(None) };
        if let Some(sso) = &config.sso
            && let Some((person, roles)) = accounts::find_sso_session(&state.accounts, sso, &secret).await?
        {
            return Ok(Some(Self { holder: Holder::Person(person, roles), secret }));
        }
        let token = accounts::find_session(&state.accounts, &secret, config).await?;
        Ok(token.map(|token| Self { holder: Holder::Token(token), secret }))
    }
}

impl FromRequestParts<AdminState> for Session {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &AdminState) -> Result<Self, Response> {
        let found = Self::find(parts, state).await.map_err(IntoResponse::into_response)?;
        let wanted = parts.uri.path_and_query().filter(|_| parts.method == Method::GET);
        let next = wanted.map_or("/", |wanted| wanted.as_str());
        found.ok_or_else(|| ask_to_sign_in(&state.settings.current().config, next, false))
    }
}

/// A session with a role, which may look at everyone's spend.
pub(super) struct Viewer {
    pub token: Operator,
    session: Session,
}

impl Deref for Viewer {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

impl FromRequestParts<AdminState> for Viewer {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, state: &AdminState) -> Result<Self, Response> {
        let session = Session::from_request_parts(parts, state).await?;
        match session.operator() {
            Some(token) => Ok(Self { token, session }),
            None if parts.uri.path() == "/" => Err(Redirect::to(OWN_PAGE).into_response()),
            None => {
                Err(forbidden("you have no role here, so you may see only your own spend and keys").into_response())
            }
        }
    }
}

/// A posted form. It is refused if the browser says that it came from another site.
pub(super) struct Posted<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Posted<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        if is_cross_site(request.headers()) {
            return Err(foreign_form());
        }
        let read = tokio::time::timeout(MAX_WAIT_FOR_BODY, Form::from_request(request, state)).await;
        let read = read.map_err(|_| ApiError::invalid("the form did not arrive in time"))?;
        read.map(|Form(form)| Self(form)).map_err(|rejection| ApiError::invalid(rejection.body_text()))
    }
}

/// Whether a post came from another site. Browsers send `Sec-Fetch-Site` only to HTTPS and localhost, but `Origin` with
/// every post.
fn is_cross_site(headers: &HeaderMap) -> bool {
    let text = |name| headers.get(name).map(|value| value.to_str().unwrap_or_default());
    match (text("sec-fetch-site"), text("origin")) {
        (Some(site), _) => !matches!(site, "same-origin" | "none"),
        (None, Some(origin)) => origin.split_once("://").is_none_or(|(_, host)| Some(host) != text("host")),
        (None, None) => false,
    }
}

fn foreign_form() -> ApiError {
    forbidden("this form came from another site or an earlier sign-in; reload its page and try again")
}

#[derive(Template)]
#[template(path = "sign_in.html")]
struct SignInPage<'a> {
    next: &'a str,
    was_wrong: bool,
    /// Where single sign-on starts. It is a link, since the content policy lets no form lead to another site, and it
    /// names the host, since the provider sends the browser back to that one.
    sso_link: Option<Url>,
}

fn ask_to_sign_in(config: &Config, next: &str, was_wrong: bool) -> Response {
    let sso_link = config.sso.as_ref().map(|sso| {
        let mut link = sso.dashboard_url.clone();
        link.set_path(SSO_START);
        link.query_pairs_mut().append_pair("next", next);
        link
    });
    let page = render(&SignInPage { next, was_wrong, sso_link });
    (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], page).into_response()
}

/// `next` if it is a path on this site, and otherwise the first page.
pub(super) fn local_path(next: &str) -> &str {
    let is_here = next.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && next.len() <= MAX_NEXT_BYTES
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    if is_here { next } else { "/" }
}

#[derive(Deserialize)]
pub(super) struct SignIn {
    token: String,
    #[serde(default)]
    next: String,
}

pub(super) async fn sign_in(
    State(state): State<AdminState>,
    headers: HeaderMap,
    Posted(form): Posted<SignIn>,
) -> PageResult {
    let (next, settings) = (local_path(&form.next), state.settings.current());
    let Some(token) =
        accounts::find_admin_token(&state.accounts, form.token.trim().as_bytes(), &settings.config).await?
    else {
        return Ok(ask_to_sign_in(&settings.config, next, true));
    };
    let secret = accounts::begin_session(&state.accounts, &token).await?;
    let is_https = headers.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
    Ok(with_cookie(cookies::set(SESSION_COOKIE, secret.expose_secret(), "/", is_https, None), next))
}

#[derive(Deserialize)]
pub(super) struct SignOut {
    #[serde(default)]
    form_token: String,
}

pub(super) async fn sign_out(
    session: Session,
    State(state): State<AdminState>,
    Posted(form): Posted<SignOut>,
) -> PageResult {
    session.check_form(&form.form_token)?;
    if let Holder::Token(token) = &session.holder {
        accounts::end_session(&state.accounts, &session.secret, token).await?;
    } else if let Some(sso) = &state.settings.current().config.sso {
        accounts::end_sso_session(&state.accounts, sso, &session.secret).await?;
    }
    Ok(with_cookie(cookies::clear(SESSION_COOKIE, "/"), "/"))
}

fn with_cookie(cookie: String, next: &str) -> Response {
    ([(header::SET_COOKIE, cookie)], Redirect::to(next)).into_response()
}
