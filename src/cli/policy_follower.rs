//! Following the policy's stored versions in a running gateway.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context as _;

use super::reload::Reloader;
use crate::accounts::Accounts;
use crate::accounts::policies::follow_versions;
use crate::config::{LiveSettings, LoadError};
use crate::db::Db;
use crate::ledger::store_policy;
use crate::policy::Policy;
use crate::telemetry::ErrorLogLimiter;

/// A version that is published elsewhere must bind within two seconds.
const POLL_PERIOD: Duration = Duration::from_millis(250);

/// For a gateway that is starting. A published version that doesn't suit its config stops it, as a bad file does.
pub(super) async fn follow_at_start(accounts: &Accounts, settings: &LiveSettings, db: &Db) -> anyhow::Result<()> {
    const ADVICE: &str = "the published policy doesn't suit the config; mend that, or run `spendgate policy rollback`";
    follow_versions(accounts, settings)
        .await
        .map_err(|it| if it.is::<LoadError>() { it.context(ADVICE) } else { it })?;
    store_texts(db, &settings.current().policy).await
}

pub(super) async fn keep_following(accounts: Arc<Accounts>, reloader: Reloader, db: Db) {
    let mut following = ErrorLogLimiter::new("can't follow the policy's versions");
    let mut stored = reloader.settings.current().policy.clone();
    loop {
        tokio::time::sleep(POLL_PERIOD).await;
        let followed = follow_versions(&accounts, &reloader.settings).await.or_else(|error| {
            reloader.report("the published policy is refused, so the last good one stays in force", &error.downcast()?);
            anyhow::Ok(())
        });
        let policy = reloader.settings.current().policy.clone();
        let is_stored = policy.and_trial().map(|it| &it.version).eq(stored.and_trial().map(|it| &it.version));
        let result = if is_stored { Ok(()) } else { store_texts(&db, &policy).await.map(|()| stored = policy) };
        following.note(followed.and(result));
    }
}

/// For `explain` and `replay`, which find a text by the hash in a row. The standing policy goes last, as the latest.
async fn store_texts(db: &Db, policy: &Policy) -> anyhow::Result<()> {
    for policy in policy.and_trial().collect::<Vec<_>>().into_iter().rev() {
        store_policy(db, policy).await.context("can't store the policy")?;
    }
    Ok(())
}
