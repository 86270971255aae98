//! Listing, showing and comparing versions.

use std::time::Duration;

use serde::Serialize;
use similar::TextDiff;
use utoipa::ToSchema;

use crate::accounts::error::AccountError;
use crate::accounts::page::{Page, PageRequest};
use crate::accounts::store::Accounts;
use crate::ledger::policy_versions::{self, PolicyVersion};

/// It ends a policy that was shown for editing, so that publishing the result can tell what it was made from.
const BASE_LINE: &str = "# spendgate: based on version ";
/// Past this, the diff is right but may not be the shortest.
const MAX_DIFF_TIME: Duration = Duration::from_secs(1);

/// A version as it is shown alone. In a list it has no text.
#[derive(Serialize, ToSchema)]
pub struct VersionWithText {
    #[serde(flatten)]
    version: PolicyVersion,
    text: String,
}

impl From<PolicyVersion> for VersionWithText {
    fn from(mut version: PolicyVersion) -> Self {
        Self { text: std::mem::take(&mut version.text), version }
    }
}

/// Newest first.
pub async fn list_versions(accounts: &Accounts, page: &PageRequest) -> Result<Page<PolicyVersion>, AccountError> {
    let before = page.after.as_deref().map_or(Ok(i64::MAX), str::parse);
    let before = before.map_err(|_| AccountError::invalid("after", "must be the number of a version"))?;
    let versions =
        policy_versions::list(&mut accounts.db.pool().acquire().await?, before, page.rows_to_read()?).await?;
    Ok(page.page(versions, |version| version.number.to_string()))
}

/// With no number, the last.
pub async fn find_version(accounts: &Accounts, number: Option<i64>) -> Result<PolicyVersion, AccountError> {
    let mut sql = accounts.db.pool().acquire().await?;
    let Some(number) = number else {
        let none_yet =
            || AccountError::NotFound("there is no version yet; `serve` stores the policy file as the first".into());
        return Ok(policy_versions::in_force(&mut sql).await?.ok_or_else(none_yet)?.latest);
    };
    policy_versions::find(&mut sql, number).await?.ok_or_else(|| no_such_version(number))
}

pub(super) fn no_such_version(number: i64) -> AccountError {
    AccountError::NotFound(format!("there is no version {number} of the policy"))
}

/// A unified diff of two texts, each with its name. It is empty if they are the same.
pub fn diff([from_name, from]: [&str; 2], [to_name, to]: [&str; 2]) -> String {
    let [from, to] = [from, to].map(|text| without_base_line(text).0.replace("\r\n", "\n"));
    let diff = TextDiff::configure().timeout(MAX_DIFF_TIME).diff_lines(&from, &to);
    diff.unified_diff().header(from_name, to_name).to_string()
}

pub fn with_base_line(text: &str, base: i64) -> String {
    format!("{}\n{BASE_LINE}{base}\n", without_base_line(text).0)
}

/// The text as it was before `with_base_line`, and the base. If lines have been added below that one, it stays as a comment.
pub fn without_base_line(text: &str) -> (&str, Option<i64>) {
    let Some((before, after)) = text.rsplit_once(BASE_LINE) else { return (text, None) };
    let (number, rest) = after.split_once('\n').unwrap_or((after, ""));
    let Ok(base) = number.trim().parse() else { return (text, None) };
    let before = before.strip_suffix("\r\n").or(before.strip_suffix('\n')).unwrap_or(before);
    (if rest.trim().is_empty() { before } else { text }, Some(base))
}
