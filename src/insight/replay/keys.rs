//! Which key made a recorded call. A row has only its name, and a rotated key shares that with the one it replaces.

use std::sync::Arc;

use foldhash::HashMap;

use crate::accounts::past_keys;
use crate::config::Settings;
use crate::db::{Db, DbError};
use crate::events::Row;
use crate::pricing::Catalogue;
use crate::types::{Key, Name, Time, allows_model};

/// By name and user, oldest first.
pub(super) struct Keys(HashMap<(Name, Option<Name>), Vec<PastKey>>);

struct PastKey {
    key: Arc<Key>,
    created_at: Time,
    revoked_at: Option<Time>,
}

impl Keys {
    pub async fn load(db: &Db, draft: &Settings) -> Result<Self, DbError> {
        let configured = draft.config.keys.iter().map(|it| PastKey {
            key: it.key.clone(),
            created_at: Time::EPOCH,
            revoked_at: None,
        });
        let stored = (past_keys(db).await?.into_iter()).map(|it| PastKey {
            created_at: it.created_at,
            revoked_at: it.revoked_at,
            key: Arc::new(it.into()),
        });
        let mut keys = Self(HashMap::default());
        for past in configured.chain(stored) {
            keys.0.entry((past.key.name.clone(), past.key.user.clone())).or_default().push(past);
        }
        Ok(keys)
    }

    /// The newest that could have made the call, and if possible had its list of models. Failing that, as when the config has changed, one with no lists.
    pub fn of(&self, row: &Row, catalogue: &Catalogue) -> Option<Arc<Key>> {
        let name = row.key.as_ref()?;
        let namesakes = [row.user.clone(), None].into_iter().filter_map(|user| self.0.get(&(name.clone(), user)));
        let mut able = namesakes.flat_map(|keys| keys.iter().rev()).filter(|past| past.could_have_made(row, catalogue));
        let models = row.request.as_ref().and_then(|request| request.key_models);
        let found = able.clone().find(|past| past.key.models_hash() == models).or_else(|| able.next());
        Some(found.map_or_else(|| Arc::new(Key { name: name.clone(), ..Key::default() }), |past| past.key.clone()))
    }
}

impl PastKey {
    fn could_have_made(&self, row: &Row, catalogue: &Catalogue) -> bool {
        let has_models = |list: &Vec<Name>| {
            let mut models = [&row.model_requested, &row.model].into_iter().flatten();
            models.all(|name| catalogue.get(name).is_none_or(|model| allows_model(Some(list), &model.name)))
        };
        (self.created_at..=self.revoked_at.unwrap_or(Time::FAR_FUTURE)).contains(&row.time)
            && self.key.plan.as_ref().is_none_or(|plan| row.plan.as_ref() == Some(plan))
            && self.key.models.as_ref().is_none_or(has_models)
    }
}
