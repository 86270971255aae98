//! The way that every change is made: by role, after any confirmation, once however often it is sent, and with a
//! redirect to a page that says how it went.

use askama::Template;
use axum::Router;
use axum::extract::{FromRequest, Request, State};
use axum::http::HeaderMap;
use axum::http::header::ORIGIN;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use serde::de::DeserializeOwned;

use super::cookies::is_https;
use super::diff::Diff;
use super::figures::sentence;
use super::frame::{Frame, OwnFrame};
use super::link::Link;
use super::notice::Notice;
use super::render::{PageResult, internal};
use super::session::{Posted, Session, local_path};
use crate::accounts::{claim_form, release_form, was_form_sent};
use crate::admin::{AdminState, ApiError};
use crate::config::Role;

/// The fields that say nothing of the change: the session's token, the page and the form that it came from, and what
/// is added on confirming it.
const BESIDE_THE_CHANGE: [&str; 5] = ["form_token", "back", "form", "accept", "reason"];
const SENT_ALREADY: &str = "This was sent already, so nothing more was changed.";

/// A change. Its fields are those of its form.
pub(super) trait Action: DeserializeOwned + Send + Sync + 'static {
    const PATH: &'static str;
    /// `None` lets anyone who has signed in try it.
    const ROLE: Option<Role>;

    /// What to show before it is done. `None` for a form that is posted at once.
    fn confirmation(&self, _: &Frame) -> impl Future<Output = Result<Option<Confirmation>, ApiError>> + Send {
        async { Ok(None) }
    }

    fn apply(self, frame: &Frame) -> impl Future<Output = Result<Done, ApiError>> + Send;
}

#[derive(Default)]
pub(super) struct Confirmation {
    pub question: String,
    pub button: String,
    /// Whether it takes something away.
    pub is_severe: bool,
    pub facts: Vec<(&'static str, String)>,
    pub warnings: Vec<String>,
    /// Warnings that the person must tick a box to go past.
    pub risks: Vec<String>,
    pub diffs: Vec<(String, Diff)>,
    /// Whether it offers the field `reason`, for the audit log.
    pub asks_why: bool,
}

impl Confirmation {
    pub fn asking(question: impl Into<String>, button: impl Into<String>) -> Self {
        Self { question: question.into(), button: button.into(), ..Self::default() }
    }

    pub fn severe(self) -> Self {
        Self { is_severe: true, ..self }
    }

    /// A fact with no value is left out.
    pub fn fact(mut self, name: &'static str, value: impl Into<Option<String>>) -> Self {
        self.facts.extend(value.into().map(|value| (name, value)));
        self
    }

    pub fn warning(mut self, warning: impl Into<String>) -> Self {
        self.warnings.push(warning.into());
        self
    }
}

#[derive(Default)]
pub(super) struct Done {
    pub notice: Option<Notice>,
    /// With none, the page that the form was on.
    pub next: Option<Link>,
}

impl Done {
    pub fn saying(text: impl Into<String>) -> Self {
        Self { notice: Some(Notice::saying(text)), next: None }
    }
}

pub(super) fn route<A: Action>() -> Router<AdminState> {
    Router::new().route(A::PATH, get(confirm::<A>).post(apply::<A>))
}

#[derive(Template)]
#[template(path = "confirm.html")]
struct ConfirmPage<'a> {
    frame: &'a Frame,
    /// `None` if it has been sent already.
    asked: Option<Confirmation>,
    back: &'a str,
}

/// A form's fields, from its address and its body.
struct Fields(Link);

impl Fields {
    fn back(&self) -> &str {
        local_path(self.0.get("back").unwrap_or_default())
    }

    fn of_change(&self) -> Link {
        self.0.keeping(|name, _| !BESIDE_THE_CHANGE.contains(&name))
    }

    /// The same for the same change from the same showing of a form, which its field `once` tells.
    fn hash(&self, session: &Session) -> String {
        session.sign(&self.of_change().to_string())
    }

    /// A field that was left empty counts as absent.
    fn action<A: Action>(&self) -> Result<A, ApiError> {
        let filled = self.0.keeping(|_, value| !value.trim().is_empty());
        let text = serde_urlencoded::to_string(filled.pairs).map_err(internal)?;
        serde_urlencoded::from_str(&text).map_err(|cause| ApiError::invalid(format!("in the form, {cause}")))
    }

    /// Says nothing, but fills the form in again.
    fn typed(&self) -> Notice {
        Notice { form: self.0.get("form").map(str::to_owned), typed: self.of_change().pairs, ..Notice::default() }
    }

    fn mistake(&self, error: &ApiError) -> Notice {
        Notice { text: sentence(error.message()), is_mistake: true, ..self.typed() }
    }
}

async fn confirm<A: Action>(OwnFrame(frame): OwnFrame, headers: HeaderMap) -> PageResult {
    A::ROLE.map_or(Ok(()), |role| frame.session.require(role))?;
    let fields = Fields(frame.here.clone());
    let back = fields.back();
    if fields.0.get("undo").is_some() {
        let typed = fields.typed();
        return Ok(typed.send(&frame.state, &frame.session, is_https(&headers), back).await?);
    }
    if was_form_sent(&frame.state.accounts, &fields.hash(&frame.session)).await? {
        return frame.show(&ConfirmPage { frame: &frame, asked: None, back });
    }
    match async { fields.action::<A>()?.confirmation(&frame).await }.await {
        Ok(None) => Ok(Redirect::to(back).into_response()),
        Ok(asked) => frame.show(&ConfirmPage { frame: &frame, asked, back }),
        Err(error) => Ok(fields.mistake(&error).send(&frame.state, &frame.session, is_https(&headers), back).await?),
    }
}

async fn apply<A: Action>(State(state): State<AdminState>, request: Request) -> PageResult {
    let (parts, body) = request.into_parts();
    let Posted(posted) = Posted::from_request(Request::from_parts(parts.clone(), body), &state).await?;
    let mut fields = Fields(Link::of(&parts.uri));
    fields.0.pairs.extend(posted.pairs.iter().cloned());
    // The form's own page asks them to sign in again.
    let Some(session) = Session::find(&parts, &state).await? else {
        return Ok(Redirect::to(fields.back()).into_response());
    };
    if let Err(stale) = session.check_form(posted.get("form_token").unwrap_or_default()) {
        // `Posted` has seen to it that a browser's post is from here, so it came from a tab of an earlier sign-in.
        if !parts.headers.contains_key(ORIGIN) || posted.get("form_token").is_none() {
            return Err(stale.into());
        }
        let stale =
            ApiError::invalid("nothing was changed, since that form was from an earlier sign-in. Send it again");
        return Ok(fields.mistake(&stale).send(&state, &session, is_https(&parts.headers), fields.back()).await?);
    }
    A::ROLE.map_or(Ok(()), |role| session.require(role))?;
    let (frame, is_accepted) = (Frame::read(session, &parts, &state).await?, posted.get("accept").is_some());

    // A task of its own finishes the change even if the browser leaves.
    let finish = async move {
        let done = apply_once::<A>(&frame, &fields, is_accepted).await;
        let Done { notice, next } =
            done.unwrap_or_else(|error| Done { notice: Some(fields.mistake(&error)), next: None });
        let next = next.map_or_else(|| fields.back().to_owned(), |next| next.to_string());
        match notice {
            Some(notice) => Ok(notice.send(&state, &frame.session, is_https(&parts.headers), &next).await?),
            None => Ok(Redirect::to(&next).into_response()),
        }
    };
    tokio::spawn(finish).await.map_err(internal)?
}

async fn apply_once<A: Action>(frame: &Frame, fields: &Fields, is_accepted: bool) -> Result<Done, ApiError> {
    let (accounts, hash) = (&frame.state.accounts, fields.hash(&frame.session));
    if !claim_form(accounts, &hash).await? {
        return Ok(Done::saying(SENT_ALREADY));
    }
    let applied = async {
        let action = fields.action::<A>()?;
        match action.confirmation(frame).await?.and_then(|asked| asked.risks.into_iter().next()) {
            Some(risk) if !is_accepted => Err(ApiError::invalid(format!("nothing was changed. {}", sentence(&risk)))),
            _ => action.apply(frame).await,
        }
    };
    let done = applied.await;
    // After a store's failure the change may have been made, so the form stays claimed.
    if done.as_ref().is_err_and(ApiError::is_refusal) {
        release_form(accounts, &hash).await?;
    }
    done
}
