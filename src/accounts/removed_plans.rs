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

/// A warning for each limit that the policy in force has and the draft lacks, if grants or overrides of it still stand.
pub async fn removed_limit_warnings(
    accounts: &Accounts,
    in_force: &Policy,
    draft: &Policy,
) -> Result<Vec<String>, DbError> {
    let query = db::query_as::<(String, String, Option<String>, i64)>(
        "SELECT limit_name, what, plan, COUNT(*) FROM (
            SELECT kind, name, budget AS limit_name, 'grants' AS what, expires_at FROM grants WHERE revoked_at IS NULL
            UNION ALL SELECT kind, name, limit_name, 'overrides', expires_at FROM overrides
        ) AS terms JOIN subjects ON subjects.kind = terms.kind AND subjects.name = terms.name AND run = ''
        WHERE expires_at IS NULL OR expires_at > $1 GROUP BY 1, 2, 3 ORDER BY 1, 2, 3",
    );
    // With no stored plan, a call may name any.
    let has = |policy: &Policy, plan: &Option<String>, name: &str| {
        let mut plans = policy.plans.values().filter(|it| plan.as_ref().is_none_or(|plan| it.name == plan));
        plans.any(|plan| limits_in(&plan.limits).any(|limit| limit.name == name))
    };
    let counts = query.bind(accounts.now()).fetch_all(accounts.db.pool()).await?.into_iter();
    let lost = counts.filter(|(name, _, plan, _)| has(in_force, plan, name) && !has(draft, plan, name));
    let warning = |(name, what, plan, count): (String, String, Option<String>, i64)| {
        let whose = plan.map(|plan| format!(" on the plan `{plan}`")).unwrap_or_default();
        format!("the limit `{name}` would be gone, so {count} of its {what}{whose} would stop applying")
    };
    Ok(lost.map(warning).collect())
}
