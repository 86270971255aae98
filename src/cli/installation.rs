//! Finding the settings and the database, for the commands that work beside a gateway.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::ensure;

use super::Context;
use super::output::print_note;
use crate::config::{Config, DEFAULT_CONFIG_FILE, LoadError, Settings};
use crate::db::{Db, database_file};
use crate::insight::History;
use crate::ledger::{last_policy, policy_versions};
use crate::policy::{DEFAULT_POLICY, Policy};

/// What a command does with the policy.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum PolicyUse {
    /// It checks a change against the policy, or edits it, so a mistake in the file stops the command.
    Needed,
    /// It doesn't depend on the policy. If the file has a mistake, the last good policy is used, as in a running
    /// gateway.
    Incidental,
    /// It publishes over the file's policy, so it gets that and not what is in force.
    Replaced,
}

pub(super) struct Installation {
    pub settings: Settings,
    pub db: Db,
    /// Whether the policy has a mistake, so that `settings` has another in its place.
    pub has_bad_policy: bool,
}

impl Installation {
    pub async fn open(context: &Context, policy_use: PolicyUse) -> anyhow::Result<Self> {
        let config = context.config()?;
        let may_go_on = |loaded| match loaded {
            Err(mistake) if policy_use != PolicyUse::Incidental => Err(mistake),
            loaded => Ok(loaded),
        };
        let mut loaded = may_go_on(Settings::with_policy_file(config.clone()))?;
        let db = open_database(&config).await?;
        if let Ok(files) = &loaded
            && policy_use != PolicyUse::Replaced
            && let Some(in_force) = policy_versions::in_force(&mut db.pool().acquire().await?).await?
            && in_force.stands_over(files)
        {
            loaded = may_go_on(files.with_publication(&in_force.publication()))?;
        }
        let has_bad_policy = loaded.is_err();
        let settings = match loaded {
            Ok(settings) => settings,
            Err(mistake) => Settings { config, policy: Arc::new(stand_in(&db, &mistake).await?) },
        };
        Ok(Self { settings, db, has_bad_policy })
    }
}

/// The whole ledger, for a command that only reads it.
pub(super) async fn history(context: &Context, policy_use: PolicyUse) -> anyhow::Result<History> {
    let Installation { settings, db, .. } = Installation::open(context, policy_use).await?;
    Ok(History::new(db, Arc::new(settings)))
}

async fn stand_in(db: &Db, mistake: &LoadError) -> anyhow::Result<Policy> {
    let (policy, which) = match last_policy(db).await? {
        Some(policy) => (policy, "the last policy that was in force"),
        None => (Policy::parse(DEFAULT_POLICY)?, "the built-in policy"),
    };
    print_note(&format!("warning: {mistake}"));
    print_note(&format!("warning: going on with {which}"));
    Ok(policy)
}

/// Opens the database. If there is neither a database nor a config it fails, since that usually means the wrong
/// directory, and a key made there would work nowhere.
async fn open_database(config: &Config) -> anyhow::Result<Db> {
    if let Some(missing) = missing_database(config)?.filter(|_| config.fleet.is_none()) {
        let missing = format!("there is no database at {}", missing.display());
        ensure!(
            config.file.is_some(),
            "{missing}, and no config at {DEFAULT_CONFIG_FILE}. Run this where `serve` runs, or name its config with \
             --config. For a new installation, run `spendgate init` first"
        );
        print_note(&format!("note: {missing}, so an empty one is made"));
    }
    Db::open(config).await
}

/// The absolute path of the embedded database, if there is no file there.
pub(super) fn missing_database(config: &Config) -> std::io::Result<Option<PathBuf>> {
    let file = std::path::absolute(database_file(&config.data_dir))?;
    // If the folder can't be read, opening the database will report that.
    Ok(file.try_exists().is_ok_and(|exists| !exists).then_some(file))
}
