//! What the commands that change things share: the database, opened beside any running `serve`, and the name of whoever
//! runs them.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::installation::{Installation, PolicyUse};
use super::{BadUsage, Context};
use crate::accounts::{self, AccountError, Accounts, Page, PageRequest};
use crate::admin::{AdminState, apply_queued_adjustments, apply_queued_releases};
use crate::config::{LiveSettings, Settings};
use crate::db::Db;
use crate::ledger::DataDirInUse;
use crate::meter::Meter;
use crate::telemetry::Clock;

pub(super) struct Operator {
    /// Who is running the command, for the audit log.
    pub name: String,
    pub settings: Settings,
    pub db: Db,
    pub accounts: Arc<Accounts>,
    has_bad_policy: bool,
}

impl Operator {
    pub async fn open(context: &Context, policy_use: PolicyUse) -> anyhow::Result<Self> {
        let Installation { settings, db, has_bad_policy } = Installation::open(context, policy_use).await?;
        let accounts = Accounts::open(db.clone(), Clock::system()).await?;
        let login = ["SUDO_USER", "USER"].into_iter().find_map(|variable| std::env::var(variable).ok());
        let name = login.map_or_else(|| "cli".to_owned(), |login| format!("cli:{login}"));
        Ok(Self { name, settings, db, accounts, has_bad_policy })
    }

    /// Stores the journal, and applies the queued adjustments and releases. Returns false if a running `serve` has the
    /// meter, since it then does that itself.
    pub async fn catch_up_unless_serving(&self) -> anyhow::Result<bool> {
        let Self { settings, db, accounts, .. } = self;
        let clock = Clock::system();
        accounts::store_journal_of_erased(accounts, &settings.config).await?;
        let meter = match Meter::open(db.clone(), accounts.clone(), &settings.config, clock.clone(), &Handle::current())
            .await
        {
            Err(error) if error.is::<DataDirInUse>() => return Ok(false),
            opened => opened?,
        };
        let settings = Arc::new(LiveSettings::new(settings.clone()));
        let state = AdminState { settings, accounts: accounts.clone(), meter, db: db.clone(), clock };
        // A substitute for a bad policy may lack an adjustment's budget, and the adjustment would be refused for good.
        let adjusted = if self.has_bad_policy { Ok(()) } else { apply_queued_adjustments(&state).await };
        let applied = adjusted.and(apply_queued_releases(&state).await);
        state.meter.close().await.and(applied).map(|()| true)
    }
}

/// Converts an account error, so that what the API answers with a 400 gives exit status 2.
pub(super) fn refused(error: AccountError) -> anyhow::Error {
    match error {
        AccountError::Invalid(message) => BadUsage(message).into(),
        other => other.into(),
    }
}

pub(super) async fn every_page<T>(
    read: impl AsyncFn(&PageRequest) -> Result<Page<T>, AccountError>,
) -> anyhow::Result<Vec<T>> {
    let read = &read;
    accounts::read_pages(usize::MAX, |page| async move { read(&page).await }).await.map_err(refused)
}
