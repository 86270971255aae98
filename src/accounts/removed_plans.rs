//! Warnings about plans that are gone from the policy while stored customers or keys are on them.

use std::collections::BTreeMap;

use tokio::time::timeout;

use crate::config::Settings;
use crate::db::{DbError, MAX_PEEK_WAIT, peek};
use crate::types::Time;

/// Each stored plan, with how many users, orgs and usable keys are on it.
const COUNTS: &str = "SELECT plan, kind, COUNT(*) FROM subjects WHERE plan IS NOT NULL GROUP BY plan, kind
    UNION ALL SELECT plan, 'key', COUNT(*) FROM api_keys
    WHERE plan IS NOT NULL AND revoked_at IS NULL AND (expires_at IS NULL OR expires_at > $1) GROUP BY plan
    ORDER BY 2 DESC";

pub async fn removed_plan_warnings(Settings { config, policy }: &Settings, now: Time) -> Vec<String> {
    let unread = |cause: &str| vec![format!("stored plans weren't checked, since the database can't be read: {cause}")];
    let counts: Vec<(String, String, i64)> = match timeout(MAX_PEEK_WAIT, peek(config, COUNTS, now.unix_ms())).await {
        Ok(Ok(counts)) => counts,
        Ok(Err(DbError::Database(refusal))) => return unread(refusal.message()),
        Ok(Err(error)) => return unread(&error.to_string()),
        Err(_) => return unread(&format!("it gave no answer in {MAX_PEEK_WAIT:?}")),
    };
    let mut removed: BTreeMap<String, Vec<String>> = BTreeMap::new();
    for (plan, kind, count) in counts.into_iter().filter(|(plan, ..)| !policy.plans.contains_key(plan.as_str())) {
        removed.entry(plan).or_default().push(format!("{count} {kind}{}", if count == 1 { "" } else { "s" }));
    }
    let default = &policy.default_plan.name;
    let warning = |(plan, holders): (String, Vec<String>)| {
        let holders = holders.join(", ");
        format!(
            "plan `{plan}` is not in the policy, but is stored for {holders}. They get the default plan, `{default}`"
        )
    };
    removed.into_iter().map(warning).collect()
}
