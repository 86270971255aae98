//! Keeping a gateway's policy and the stored versions in step.

use crate::accounts::audit::Change;
use crate::accounts::store::Accounts;
use crate::config::{LiveSettings, Settings};
use crate::db::DbError;
use crate::ledger::policy_versions::{self, InForce, PolicyVersion};
use crate::types::Time;

const AUTHOR_OF_FILES: &str = "serve";

/// Stores the policy file as a version if it is new, and puts the last version in force. It fails with a `LoadError` the
/// first time that it meets a version which doesn't suit this gateway's config.
pub async fn follow_versions(accounts: &Accounts, live: &LiveSettings) -> anyhow::Result<()> {
    let (files, followed) = live.files();
    if followed.is_none() {
        store_file(accounts, &files).await?;
    }
    let mut sql = accounts.db.pool().acquire().await?;
    let number = policy_versions::latest_number(&mut sql).await?;
    if followed < Some(number) {
        let in_force =
            policy_versions::in_force_with(&mut sql, number).await?.filter(|_| files.config.policy_publishing);
        live.follow(&files, number, in_force.map(|it| it.publication()).unwrap_or_default())?;
    }
    Ok(())
}

async fn store_file(accounts: &Accounts, files: &Settings) -> Result<(), DbError> {
    let mut change = Change::begin(accounts, AUTHOR_OF_FILES).await?;
    let (time, sql) = (change.time, &mut change.transaction);
    let is_known =
        |it: &InForce| if it.is_file() { *it.latest.text == *files.policy.text } else { it.stands_over(files) };
    match policy_versions::in_force(sql).await? {
        Some(it) if is_known(&it) && it.latest.next_file_hash == Some(files.policy_file_hash()) => {
            policy_versions::move_to_next_file(sql, it.latest.number).await?;
        }
        Some(it) if is_known(&it) => return Ok(()),
        last => policy_versions::insert(sql, &version_of_file(files, last.as_ref(), time)).await?,
    }
    change.commit().await
}

pub(super) fn version_of_file(files: &Settings, last: Option<&InForce>, time: Time) -> PolicyVersion {
    PolicyVersion {
        number: last.map_or(0, |last| last.latest.number) + 1,
        time,
        author: AUTHOR_OF_FILES.to_owned(),
        policy: files.policy.version.clone(),
        text: files.policy.text.to_string(),
        is_file: true,
        file_hash: files.policy_file_hash(),
        ..PolicyVersion::default()
    }
}
