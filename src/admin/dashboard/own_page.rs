//! A person's own page: their spend, their budgets and their keys. It shows what they are charged, and never our cost.

use std::cmp::Reverse;

use askama::Template;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use secrecy::ExposeSecret;
use serde::Deserialize;

use super::figures::{Figure, Percentage, amount};
use super::month::Month;
use super::page::MAX_ROWS;
use super::render::{PageResult, render};
use super::session::{OWN_PAGE, Posted, Session};
use crate::accounts::{self, AccountError, KeyRecord, LABEL_TAG};
use crate::admin::{AdminState, ApiError};
use crate::config::Person;
use crate::insight::{Field, History, aside};
use crate::meter::{Allowance, CallerLabels};
use crate::rollups::Figures;
use crate::types::{Name, Scope};

#[derive(Template)]
#[template(path = "own.html")]
struct OwnPage<'a> {
    session: &'a Session,
    person: &'a Person,
    banner: Option<Name>,
    month: Month,
    total: Figures,
    by_model: Vec<(Name, Figures)>,
    allowance: Allowance,
    keys: Vec<KeyRecord>,
    outcome: Option<Result<&'a str, String>>,
}

pub(super) async fn show(session: Session, State(state): State<AdminState>) -> PageResult {
    render(&OwnPage::read(&session, &state, None).await?)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct KeyForm {
    form_token: String,
    label: String,
    id: String,
}

pub(super) async fn create_key(
    session: Session,
    State(state): State<AdminState>,
    Posted(form): Posted<KeyForm>,
) -> PageResult {
    session.check_form(&form.form_token)?;
    let (person, settings) = (session.person()?, state.settings.current());
    let usual = state.meter.identifier.usual(&settings.policy, &person.user).await?;
    match accounts::create_own_key(&state.accounts, &settings.config, person, usual, form.label.trim()).await {
        Ok(created) => render(&OwnPage::read(&session, &state, Some(Ok(created.secret.expose_secret()))).await?),
        Err(
            AccountError::Invalid(mistake) | AccountError::NotApplicable(mistake) | AccountError::Conflict(mistake),
        ) => {
            let page = OwnPage::read(&session, &state, Some(Err(mistake))).await?;
            Ok((StatusCode::UNPROCESSABLE_ENTITY, render(&page)?).into_response())
        }
        Err(failure) => Err(failure.into()),
    }
}

pub(super) async fn revoke_key(
    session: Session,
    State(state): State<AdminState>,
    Posted(form): Posted<KeyForm>,
) -> PageResult {
    session.check_form(&form.form_token)?;
    accounts::revoke_own_key(&state.accounts, session.person()?, &form.id).await?;
    Ok(Redirect::to(OWN_PAGE).into_response())
}

impl<'a> OwnPage<'a> {
    /// `outcome` is a new key's secret, or why none was made.
    async fn read(
        session: &'a Session,
        state: &AdminState,
        outcome: Option<Result<&'a str, String>>,
    ) -> Result<Self, ApiError> {
        let (person, settings) = (session.person()?, state.settings.current());
        let (policy, month) = (&settings.policy, Month::at(state.clock.now(), &settings.policy.timezone));
        let mut history = History::new(state.db.clone(), settings.clone()).within(month.window());
        history.user = Some(person.user.clone());
        let (total, lines) =
            aside(async move { Ok((history.total().await?, history.report(&[Field::MODEL]).await?)) }).await?;
        let mut by_model = Vec::from_iter(lines.into_iter().filter_map(|it| Some((it.values[0].clone()?, it.figures))));
        by_model.sort_by_key(|(_, figures)| Reverse(figures.price()));
        by_model.truncate(MAX_ROWS);

        // The budgets are those that a key of theirs would meet.
        let usual = state.meter.identifier.usual(policy, &person.user).await?;
        let key = accounts::own_key_terms(&state.accounts, &settings.config, person, usual);
        let (key, named) = (key.await?.into(), CallerLabels::default());
        let caller = state.meter.identifier.identify(policy, key, &named, &Name::default()).await?;
        let mut allowance = state.meter.allowances.without_cost(policy, &caller).await?;
        allowance.budgets.retain(|_, budget| !matches!(budget.scope, Scope::Global | Scope::Ip));
        Ok(Self {
            session,
            person,
            banner: settings.config.admin_banner.clone(),
            month,
            total,
            by_model,
            allowance,
            keys: accounts::live_keys_of(&state.accounts, &person.user).await?,
            outcome,
        })
    }

    fn is_own(&self, key: &KeyRecord) -> bool {
        key.name == self.person.key_name()
    }
}

fn label(key: &KeyRecord) -> &str {
    key.tags.get(LABEL_TAG).unwrap_or(&key.name)
}
