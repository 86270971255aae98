//! Warnings about plans and limits that are gone from the policy while something that is stored names them.

use std::collections::BTreeMap;

use tokio::time::timeout;

use super::limits::limits_in;
use super::store::Accounts;
use crate::config::Settings;
use crate::db::{self, DbError, MAX_PEEK_WAIT, peek};
use crate::policy::Policy;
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

/// A warning for each limit that a plan has now and would lose, if grants or overrides of it still stand.
pub async fn removed_limit_warnings(
    accounts: &Accounts,
    in_force: &Policy,
    draft: &Policy,
) -> Result<Vec<String>, DbError> {
    let query = db::query_as::<(String, Option<String>, i64)>(
        "SELECT limit_name, plan, COUNT(*) FROM (
            SELECT kind, name, budget AS limit_name, expires_at FROM grants WHERE revoked_at IS NULL
            UNION ALL SELECT kind, name, limit_name, expires_at FROM overrides
        ) AS terms JOIN subjects ON subjects.kind = terms.kind AND subjects.name = terms.name AND run = ''
        WHERE expires_at IS NULL OR expires_at > $1 GROUP BY 1, 2",
    );
    let counts = query.bind(accounts.now()).fetch_all(accounts.db.pool()).await?;
    let mut warnings = Vec::new();
    for plan in in_force.plans.values() {
        let is_kept = |name: &str| {
            draft.plans.get(&plan.name).is_some_and(|kept| limits_in(&kept.limits).any(|limit| limit.name == name))
        };
        // Someone with no stored plan may have this one from an org, a key, a header or the default.
        let may_be_on = |stored: Option<&str>| stored.is_none_or(|it| plan.name == it || !in_force.has_plan(it));
        for limit in limits_in(&plan.limits).filter(|limit| !is_kept(limit.name)) {
            let terms = counts.iter().filter(|(name, stored, _)| limit.name == name && may_be_on(stored.as_deref()));
            let count: i64 = terms.map(|(.., count)| count).sum();
            warnings.extend((count > 0).then(|| {
                format!(
                    "the plan `{}` would lose its limit `{}`, so up to {count} of that limit's grants and overrides would stop applying",
                    plan.name, limit.name
                )
            }));
        }
    }
    Ok(warnings)
}
