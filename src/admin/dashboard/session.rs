//! Who is looking at the dashboard, and the proof that a form came from one of its own pages.

use std::collections::BTreeSet;

use axum::body::to_bytes;
use axum::extract::{FromRequest, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use secrecy::{ExposeSecret, SecretString};
use url::form_urlencoded;

use super::cookies;
use super::link::Link;
use crate::accounts;
use crate::admin::auth::{Operator, bearer_secret, forbidden, require};
use crate::admin::extract::MAX_WAIT_FOR_BODY;
use crate::admin::{AdminState, ApiError};
use crate::config::{AdminToken, Person, Role, SecretHash};
use crate::policy::MAX_YAML_BYTES;
use crate::types::Name;

/// The one page that a person with no role may see.
pub(super) const OWN_PAGE: &str = "/me";
pub(super) const SSO_START: &str = "/sso/start";
/// Browsers send a host's cookies to all of its ports, so each dashboard adds a mark of its own to this name.
const COOKIE_PREFIX: &str = "spendgate_session_";
const MAX_COOKIES_TRIED: usize = 16;
/// The page to go on to must fit in a cookie.
const MAX_NEXT_BYTES: usize = 2000;
/// The largest policy, with each byte escaped.
const MAX_FORM_BYTES: usize = 4 * MAX_YAML_BYTES;

/// Someone who has signed in, or who sends an admin token as a bearer.
#[derive(Clone)]
pub(super) struct Session {
    holder: Holder,
    secret: String,
}

#[derive(Clone)]
enum Holder {
    Token(AdminToken),
    Person(Person, BTreeSet<Role>),
}

impl Session {
    pub async fn find(parts: &Parts, state: &AdminState) -> Result<Option<Self>, ApiError> {
        if let Some(secret) = bearer_secret(parts)
            && let Some(token) =
                accounts::find_admin_token(&state.accounts, secret, &state.settings.current().config).await?
        {
            let secret = String::from_utf8_lossy(secret).into_owned();
            return Ok(Some(Self { holder: Holder::Token(token), secret }));
        }
        Ok(Self::in_cookies(&parts.headers, state).await?.pop().map(|(_, session)| session))
    }

    /// The sessions that work here, oldest first, each with its cookie's name. Any replica may have begun one.
    pub async fn in_cookies(headers: &HeaderMap, state: &AdminState) -> Result<Vec<(String, Self)>, ApiError> {
        let (config, mut found) = (&state.settings.current().config, Vec::new());
        let mut cookies = cookies::all(headers);
        cookies.retain(|(name, _)| name.starts_with(COOKIE_PREFIX));
        for (name, secret) in cookies.split_off(cookies.len().saturating_sub(MAX_COOKIES_TRIED)) {
            if let Some(sso) = &config.sso
                && let Some((person, roles)) = accounts::find_sso_session(&state.accounts, sso, &secret).await?
            {
                found.push((name, Self { holder: Holder::Person(person, roles), secret }));
            } else if let Some(token) = accounts::find_session(&state.accounts, &secret, config).await? {
                found.push((name, Self { holder: Holder::Token(token), secret }));
            }
        }
        Ok(found)
    }

    /// The `Set-Cookie` of a new session. Its name is that of this installation at this address.
    pub async fn cookie(
        state: &AdminState,
        headers: &HeaderMap,
        secret: &SecretString,
        is_https: bool,
    ) -> Result<String, ApiError> {
        let host = headers.get(header::HOST).map_or(&[][..], |host| host.as_bytes());
        let mark = SecretHash::of(&[&state.accounts.sealer().await?.installation.0, host].concat());
        let name = format!("{COOKIE_PREFIX}{}", URL_SAFE_NO_PAD.encode(&mark.0[..6]));
        Ok(cookies::set(&name, secret.expose_secret(), "/", is_https, None))
    }

    pub async fn end(&self, state: &AdminState) -> Result<(), ApiError> {
        if let Holder::Token(token) = &self.holder {
            accounts::end_session(&state.accounts, &self.secret, token).await?;
        } else if let Some(sso) = &state.settings.current().config.sso {
            accounts::end_sso_session(&state.accounts, sso, &self.secret).await?;
        }
        Ok(())
    }

    /// A hash of the text that only this session can make.
    pub fn sign(&self, text: &str) -> String {
        URL_SAFE_NO_PAD.encode(SecretHash::of(format!("{text} {}", self.secret).as_bytes()).0)
    }

    /// The token against cross-site request forgery that every form carries. Another site can make a browser post, but
    /// can't read a page to learn it.
    pub fn form_token(&self) -> String {
        self.sign("form")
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

    /// As it appears in the audit log.
    pub fn name(&self) -> Name {
        match &self.holder {
            Holder::Token(token) => token.name.clone(),
            Holder::Person(person, _) => accounts::actor_name(&person.user),
        }
    }

    pub fn require(&self, role: Role) -> Result<(), ApiError> {
        let operator = match &self.holder {
            Holder::Token(token) => Some(token.clone().into()),
            Holder::Person(_, roles) => Operator::new(self.name(), roles.clone()),
        };
        let no_role = || forbidden("you have no role here, so you may see only your own spend and keys");
        require(&operator.ok_or_else(no_role)?, role)
    }
}

/// The fields of a posted form. It is refused if the browser says that it came from another site.
pub(super) struct Posted(pub Link);

impl<S: Send + Sync> FromRequest<S> for Posted {
    type Rejection = ApiError;

    async fn from_request(request: Request, _: &S) -> Result<Self, ApiError> {
        if is_cross_site(request.headers()) {
            return Err(foreign_form());
        }
        let read = tokio::time::timeout(MAX_WAIT_FOR_BODY, to_bytes(request.into_body(), MAX_FORM_BYTES)).await;
        let read = read.map_err(|_| ApiError::invalid("the form did not arrive in time"))?;
        let body =
            read.map_err(|_| ApiError::invalid(format!("the form broke off, or is over {MAX_FORM_BYTES} bytes")))?;
        let pairs: Vec<_> = form_urlencoded::parse(&body).into_owned().collect();
        if pairs.iter().any(|(_, value)| value.contains('\0')) {
            return Err(ApiError::invalid("the form has a NUL character"));
        }
        Ok(Self(Link { pairs, ..Link::default() }))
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
    forbidden("nothing was changed, since this form came from another site or an earlier sign-in")
}

/// `next` if it is a path on this site, and otherwise the first page.
pub(super) fn local_path(next: &str) -> &str {
    let is_here = next.strip_prefix('/').is_some_and(|rest| !rest.starts_with(['/', '\\']))
        && next.len() <= MAX_NEXT_BYTES
        && next.bytes().all(|byte| byte.is_ascii_graphic());
    if is_here { next } else { "/" }
}
