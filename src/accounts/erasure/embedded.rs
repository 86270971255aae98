//! Erasing a user from the embedded database that `migrate` leaves in `data_dir`.

use super::Renaming;
use crate::accounts::Accounts;
use crate::config::Config;
use crate::db::{Db, database_file};

/// When the file is rewritten, to clear it of old bytes.
#[derive(PartialEq, Eq)]
pub(super) enum Purge {
    /// So that a second run finishes what a first one left.
    Always,
    IfChanged,
}

impl Accounts {
    /// Returns how many records changed. It does nothing unless the file lies unused beside Postgres.
    pub(super) async fn erase_from_embedded(
        &self,
        actor: &str,
        config: &Config,
        renaming: &Renaming<'_>,
        purge: Purge,
    ) -> anyhow::Result<u64> {
        if !self.db.is_postgres() || !database_file(&config.data_dir).try_exists()? {
            return Ok(0);
        }
        let db = Db::open_folder(&config.data_dir).await?;
        let records =
            Self::open(db.clone(), self.clock.clone()).await?.rename_in_tables(actor, config, renaming).await?;
        if records > 0 || purge == Purge::Always {
            db.purge_old_values().await?;
        }
        db.close().await;
        Ok(records)
    }
}
