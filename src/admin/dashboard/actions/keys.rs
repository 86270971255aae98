//! Making and revoking keys: any by an operator, and their own by a person.

use secrecy::ExposeSecret;
use serde::Deserialize;

use super::fields::expiry;
use crate::accounts::{self, AccountError, CreatedKey, KeyRecord, LABEL_TAG, NewKey};
use crate::admin::ApiError;
use crate::admin::dashboard::action::{Action, Confirmation, Done};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::notice::Notice;
use crate::config::Role;

fn made(created: &CreatedKey) -> Done {
    let secret = Some(created.secret.expose_secret().to_owned());
    Done {
        notice: Some(Notice { secret, ..Notice::saying("Here is the new key. Copy it now: it won't be shown again.") }),
        next: None,
    }
}

fn ask_to_revoke(frame: &Frame, key: KeyRecord) -> Confirmation {
    Confirmation::asking(format!("Revoke the key {}?", key.tags.get(LABEL_TAG).unwrap_or(&key.name)), "Revoke")
        .fact("User", key.user)
        .fact("Org", key.org)
        .fact("Made", frame.time(&key.created_at))
        .warning("calls with it will be refused, and this can't be undone")
        .severe()
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct CreateKey {
    #[serde(default)]
    name: String,
    user: Option<String>,
    org: Option<String>,
    plan: Option<String>,
    /// Lists, with commas or spaces between their items.
    models: Option<String>,
    tasks: Option<String>,
    expires: Option<String>,
}

impl Action for CreateKey {
    const PATH: &str = "/keys/create";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let list = |text: String| text.split([',', ' ']).filter(|it| !it.is_empty()).map(str::to_owned).collect();
        let [user, org] = [self.user, self.org].map(|id| id.map(|id| id.trim().to_owned()));
        let (models, tasks, expires_at) =
            (self.models.map(list), self.tasks.map(list), expiry(frame, self.expires.as_ref())?);
        let new =
            NewKey { name: self.name, user, org, plan: self.plan, models, tasks, expires_at, ..NewKey::default() };
        Ok(made(&accounts::create_key(&frame.state.accounts, &frame.session.name(), &frame.settings, new).await?))
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct RevokeKey {
    key: String,
}

impl Action for RevokeKey {
    const PATH: &str = "/keys/revoke";
    const ROLE: Option<Role> = Some(Role::Admin);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        Ok(Some(ask_to_revoke(frame, accounts::find_key(&frame.state.accounts, &self.key).await?)))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let key = accounts::revoke_key(&frame.state.accounts, &frame.session.name(), &self.key).await?;
        Ok(Done::saying(format!("The key {} is revoked.", key.name)))
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct CreateOwnKey {
    #[serde(default)]
    label: String,
}

impl Action for CreateOwnKey {
    const PATH: &str = "/me/create";
    const ROLE: Option<Role> = None;

    async fn apply(self, Frame { state, session, settings, .. }: &Frame) -> Result<Done, ApiError> {
        let person = session.person()?;
        let usual = state.meter.identifier.usual(settings, &person.user).await?;
        Ok(made(&accounts::create_own_key(&state.accounts, &settings.config, person, usual, self.label.trim()).await?))
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct RevokeOwnKey {
    key: String,
}

impl Action for RevokeOwnKey {
    const PATH: &str = "/me/revoke";
    const ROLE: Option<Role> = None;

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let keys = accounts::live_keys_of(&frame.state.accounts, &frame.session.person()?.user).await?;
        let missing = || AccountError::NotFound("you have no working key with that id".to_owned());
        Ok(Some(ask_to_revoke(frame, keys.into_iter().find(|key| key.id == self.key).ok_or_else(missing)?)))
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        accounts::revoke_own_key(&frame.state.accounts, frame.session.person()?, &self.key).await?;
        Ok(Done::saying("The key is revoked."))
    }
}
