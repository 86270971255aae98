//! A person's own page: their spend, their budgets and their keys. It shows what they are charged, and never our cost.

use std::cmp::Reverse;

use askama::Template;

use super::sums::{Group, groups, total};
use crate::accounts::{self, KeyRecord, LABEL_TAG};
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::{CreateOwnKey, RevokeOwnKey};
use crate::admin::dashboard::figures::{Figure, Percentage};
use crate::admin::dashboard::frame::{Frame, OwnFrame};
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::config::Person;
use crate::insight::{Field, History, aside};
use crate::meter::{Allowance, CallerLabels};
use crate::rollups::Figures;
use crate::types::{Name, Scope};

#[derive(Template)]
#[template(path = "own.html")]
struct OwnPage<'a> {
    frame: &'a Frame,
    person: &'a Person,
    sum: Figures,
    allowance: Allowance,
    models: Table,
    keys: Table,
}

pub(super) async fn show(OwnFrame(frame): OwnFrame) -> PageResult {
    let (Frame { state, settings, .. }, person) = (&frame, frame.session.person()?);
    let history = History { user: Some(person.user.clone()), ..frame.history.clone() };
    let lines = aside(async move { history.report(&[Field::MODEL]).await }).await?;

    // The budgets are those that a key of theirs would meet.
    let usual = state.meter.identifier.usual(settings, &person.user).await?;
    let key = accounts::own_key_terms(&state.accounts, &settings.config, person, usual).await?.into();
    let caller =
        state.meter.identifier.identify(&settings.policy, key, &CallerLabels::default(), &Name::default()).await?;
    let mut allowance = state.meter.allowances.without_cost(&settings.policy, &caller).await?;
    allowance.budgets.retain(|_, budget| !matches!(budget.scope, Scope::Global | Scope::Ip));
    let keys = accounts::live_keys_of(&state.accounts, &person.user).await?;
    frame.show(&OwnPage {
        frame: &frame,
        person,
        sum: total(lines.iter().map(|line| &line.figures)),
        allowance,
        models: model_table(&frame, groups(&lines, 0))?,
        keys: key_table(&frame, person, keys)?,
    })
}

fn model_table(frame: &Frame, mut models: Vec<Group>) -> PageResult<Table> {
    models.sort_by_key(|(name, figures)| (Reverse(figures.price()), name.clone()));
    Listing::new(frame, "models", "Spend by model", "-price_usd")
        .column("model", "Model", |(model, _): &Group| model.clone())
        .column("price_usd", "Spent", |(_, figures)| figures.price())
        .column("calls", "Calls", |(_, figures)| figures.calls)
        .column("refused", "Refused", |(_, figures)| figures.refused)
        .empty("You made no calls then.")
        .short()
        .build(models)
}

fn key_table(frame: &Frame, person: &Person, keys: Vec<KeyRecord>) -> PageResult<Table> {
    let is_own = |key: &KeyRecord| key.name == person.key_name();
    Listing::new(frame, "keys", "Your keys", "-created_at")
        .column("label", "Label", |key: &KeyRecord| key.tags.get(LABEL_TAG).unwrap_or(&key.name).clone())
        .noting(|key| (!is_own(key)).then(|| "From an operator".to_owned()))
        .column("created_at", "Made", |key| key.created_at)
        .column("expires_at", "Expires", |key| key.expires_at)
        .action(true, "Revoke", |key| is_own(key).then(|| frame.action(RevokeOwnKey::PATH).and("key", &key.id)))
        .empty("You have none.")
        .build(keys)
}
