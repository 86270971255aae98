//! What became of a form. It travels to the next page in a sealed cookie, so that no page is the answer to a post, and
//! Back and reload never send one again.

use std::time::Duration;

use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Redirect, Response};
use serde::{Deserialize, Serialize};

use super::cookies;
use super::session::Session;
use crate::admin::{AdminState, ApiError};
use crate::types::Time;

const COOKIE: &str = "spendgate_notice";
const LIFETIME: Duration = Duration::from_mins(1);
/// Browsers drop a cookie of over 4 KB.
const MAX_SEALED_BYTES: usize = 3800;
const MAX_TEXT_CHARS: usize = 600;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Notice {
    pub text: String,
    pub is_mistake: bool,
    /// The form that it is about. With none, it is shown at the top of the page.
    pub form: Option<String>,
    /// What had been typed in that form.
    pub typed: Vec<(String, String)>,
    /// A new key's secret.
    pub secret: Option<String>,
}

impl Notice {
    pub fn saying(text: impl Into<String>) -> Self {
        Self { text: text.into(), ..Self::default() }
    }

    pub async fn read(state: &AdminState, session: &Session, headers: &HeaderMap) -> Result<Option<Self>, ApiError> {
        let Some(sealed) = cookies::get(headers, COOKIE) else { return Ok(None) };
        let opened = state.accounts.sealer().await?.open::<(Time, Self)>(&session.sign(COOKIE), sealed.as_bytes());
        Ok(opened.filter(|(expiry, _)| state.clock.now() < *expiry).map(|(_, notice)| notice))
    }

    /// A redirect to `page`, which will show it.
    pub async fn send(
        mut self,
        state: &AdminState,
        session: &Session,
        is_https: bool,
        page: &str,
    ) -> Result<Response, ApiError> {
        let (sealer, expiry) = (state.accounts.sealer().await?, state.clock.now() + LIFETIME);
        self.text = self.text.chars().take(MAX_TEXT_CHARS).collect();
        let mut sealed = sealer.seal(&session.sign(COOKIE), &(expiry, &self))?;
        if sealed.len() > MAX_SEALED_BYTES {
            sealed = sealer.seal(&session.sign(COOKIE), &(expiry, Self { typed: Vec::new(), ..self }))?;
        }
        let cookie = cookies::set(COOKIE, &sealed, "/", is_https, Some(LIFETIME));
        Ok(([(header::SET_COOKIE, cookie)], Redirect::to(page)).into_response())
    }

    /// The page that has shown it, which has the browser forget it.
    pub fn shown_in(page: Response) -> Response {
        ([(header::SET_COOKIE, cookies::clear(COOKIE, "/"))], page).into_response()
    }
}
