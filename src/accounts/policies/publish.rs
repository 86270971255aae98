//! Making a new version: by publishing a draft, or by going back to an earlier one.

use std::path::Path;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::follow::version_of_file;
use super::read::{no_such_version, without_base_line};
use crate::accounts::audit::{Action, Change};
use crate::accounts::error::AccountError;
use crate::accounts::input::check_text;
use crate::accounts::removed_plans::removed_plan_warnings;
use crate::accounts::store::Accounts;
use crate::config::Settings;
use crate::db::{Connection, DbError};
use crate::ledger::policy_versions::{self, InForce, PolicyVersion, VersionAction};
use crate::policy::{Percent, Policy, Review};
use crate::types::Time;

const POLICY_KIND: &str = "policy";
const MAX_NOTE_BYTES: usize = 1000;

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewVersion {
    /// The whole policy, in YAML.
    pub text: String,
    /// The version that the draft was made from. If another has been made since, it is a conflict.
    pub base: Option<i64>,
    /// The share of callers to try it on, such as `10%`. Absent means everyone.
    pub to: Option<String>,
    pub note: Option<String>,
    /// Publish it even if calls can newly escape a plan's dollar budgets, or on trial the global ones.
    #[serde(default)]
    pub force: bool,
}

#[derive(Debug, Default, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rollback {
    /// The version to bring back for everyone. Absent ends a trial, or else goes back one step.
    pub version: Option<i64>,
    /// The version that is to be undone. If another has been made since, it is a conflict.
    pub base: Option<i64>,
    pub note: Option<String>,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct Published {
    #[serde(flatten)]
    pub version: PolicyVersion,
    pub warnings: Vec<String>,
}

/// Who makes a version, and the config and the policy file that they have.
#[derive(Clone, Copy)]
pub struct Publisher<'a> {
    pub accounts: &'a Accounts,
    pub name: &'a str,
    pub files: &'a Settings,
}

/// Publishing what is in force already makes no version. Errors in the text give `place` as its file.
pub async fn publish(publisher: Publisher<'_>, new: NewVersion, place: &Path) -> Result<Published, AccountError> {
    let (text, named_base) = without_base_line(&new.text);
    let draft = publisher.check(text, place)?;
    let share = new.to.as_deref().map(read_share).transpose()?.flatten();
    let (change, in_force) = publisher.begin(new.note.as_deref()).await?;
    let (latest, standing) = (&in_force.latest, in_force.standing());
    // The text that is in force loses nobody's edit, so it may go to more callers from any base.
    if text != latest.text {
        let needed = || {
            AccountError::invalid(
                "base",
                format!("give the version that the draft was made from; {} is in force", latest.number),
            )
        };
        check_base(new.base.or(named_base).ok_or_else(needed)?, latest)?;
    }
    if share.is_some() && text == standing.text {
        return Err(AccountError::NotApplicable("everyone has that policy already, so there is nothing to try".into()));
    }
    let Review { problems, mut warnings } = review(&draft, &in_force, share, change.time);
    if let Some(problem) = problems.first().filter(|_| !new.force) {
        return Err(AccountError::NotApplicable(format!("{problem}. To publish it even so, use `force`")));
    }
    warnings.extend(problems);
    if text == latest.text && share == latest.share {
        change.commit().await?;
        return Ok(Published { version: in_force.latest, warnings });
    }
    let version = PolicyVersion {
        action: VersionAction::Publish,
        share,
        rest: share.map(|_| standing.number),
        ..publisher.next_version(&in_force, &change, text, new.note)
    };
    let version = commit(change, version).await?;
    warnings.extend(removed_plan_warnings(&draft, version.time).await);
    Ok(Published { version, warnings })
}

/// What publishing a draft would warn of, and the problems for which it would need `force`.
pub async fn review_draft(accounts: &Accounts, draft: &Settings, share: Option<Percent>) -> Result<Review, DbError> {
    let (in_force, now) = (policy_versions::in_force(&mut accounts.db.pool().acquire().await?).await?, accounts.now());
    Ok(in_force.map(|in_force| review(draft, &in_force, share, now)).unwrap_or_default())
}

/// A problem that the standing version has too is only a warning.
fn review(draft: &Settings, in_force: &InForce, share: Option<Percent>, now: Time) -> Review {
    let (catalogue, standing) = (&draft.config.catalogue, Policy::parse(&in_force.standing().text).ok());
    let Review { mut problems, mut warnings } = draft.policy.review(catalogue, now);
    if let Some((standing, share)) = standing.as_ref().zip(share) {
        let differences = [
            ("global", standing.global != draft.policy.global),
            ("timezone", standing.timezone != draft.policy.timezone),
        ];
        for (field, _) in differences.into_iter().filter(|(_, differs)| *differs) {
            warnings.push(format!("`{field}` differs, and takes effect only once this is published to everyone"));
        }
        if standing.with_trial(&draft.policy, share).trial_lifts_global_bound() {
            problems
                .push("a trial keeps the standing `global` budgets, and some of this one's calls escape them".into());
        }
    }
    let known = Vec::from_iter(standing.iter().flat_map(|standing| standing.review(catalogue, now).problems));
    let (known, problems): (Vec<_>, _) = problems.into_iter().partition(|problem| known.contains(problem));
    let PolicyVersion { number, author, share, text, .. } = &in_force.latest;
    if let Some(share) = share.filter(|_| *text != *draft.policy.text) {
        warnings.push(format!(
            "this ends the trial of version {number}, which {author} gave to {share} of users. \
             A draft that was made from that version takes its changes along"
        ));
    }
    warnings.extend(known.into_iter().chain(draft.pattern_warnings()));
    Review { problems, warnings }
}

pub async fn roll_back(publisher: Publisher<'_>, asked: Rollback) -> Result<PolicyVersion, AccountError> {
    let (mut change, in_force) = publisher.begin(asked.note.as_deref()).await?;
    asked.base.map_or(Ok(()), |base| check_base(base, &in_force.latest))?;
    let earlier = to_restore(&mut change.transaction, &in_force, asked.version).await?;
    if earlier.text == in_force.latest.text && in_force.rest.is_none() {
        return Ok(in_force.latest);
    }
    publisher.check(&earlier.text, Path::new(&earlier.title()))?;
    let version = PolicyVersion {
        action: VersionAction::Rollback,
        restores: Some(earlier.restores.unwrap_or(earlier.number)),
        ..publisher.next_version(&in_force, &change, &earlier.text, asked.note)
    };
    commit(change, version).await
}

/// With no number, each rollback goes a step further back, and never just undoes the last one.
async fn to_restore(
    sql: &mut Connection,
    in_force: &InForce,
    number: Option<i64>,
) -> Result<PolicyVersion, AccountError> {
    let latest = &in_force.latest;
    match (number, &in_force.rest) {
        (Some(number), _) => policy_versions::find(sql, number).await?.ok_or_else(|| no_such_version(number)),
        (None, Some(rest)) => Ok(rest.clone()),
        (None, None) => {
            let earlier = policy_versions::standing_before(sql, latest.restores.unwrap_or(latest.number), &latest.text);
            earlier
                .await?
                .ok_or_else(|| AccountError::NotApplicable("there is no earlier version to go back to".into()))
        }
    }
}

impl<'a> Publisher<'a> {
    fn check(self, text: &str, place: &Path) -> Result<Settings, AccountError> {
        self.files.with_draft(text, place).map_err(|mistake| AccountError::Invalid(mistake.to_string()))
    }

    /// If no gateway has ever run, the policy file becomes the first version.
    async fn begin(self, note: Option<&str>) -> Result<(Change<'a>, InForce), AccountError> {
        if !self.files.config.policy_publishing {
            let message = "the config has `policy_publishing: false`, so the policy changes only in its file";
            return Err(AccountError::NotApplicable(message.to_owned()));
        }
        note.map_or(Ok(()), |note| check_text("note", note, MAX_NOTE_BYTES))?;
        let mut change = Change::begin(self.accounts, self.name).await?;
        if let Some(in_force) = policy_versions::in_force(&mut change.transaction).await? {
            return Ok((change, in_force));
        }
        let latest = version_of_file(self.files, None, change.time);
        policy_versions::insert(&mut change.transaction, &latest).await?;
        Ok((change, InForce { latest, rest: None }))
    }

    /// It stands over the file that the gateways have, and over the publisher's own if they are yet to load that.
    fn next_version(self, in_force: &InForce, change: &Change<'_>, text: &str, note: Option<String>) -> PolicyVersion {
        let (latest, own_hash) = (&in_force.latest, self.files.policy_file_hash());
        PolicyVersion {
            number: latest.number + 1,
            time: change.time,
            author: self.name.to_owned(),
            policy: Policy::version_of(text),
            note,
            text: text.to_owned(),
            is_file: own_hash == latest.file_hash && *text == *self.files.policy.text,
            file_hash: latest.file_hash.clone(),
            next_file_hash: (own_hash != latest.file_hash).then_some(own_hash).or(latest.next_file_hash.clone()),
            ..PolicyVersion::default()
        }
    }
}

async fn commit(mut change: Change<'_>, version: PolicyVersion) -> Result<PolicyVersion, AccountError> {
    policy_versions::insert(&mut change.transaction, &version).await?;
    let action = if version.restores.is_some() { Action::RollBackPolicy } else { Action::PublishPolicy };
    change.record(action, POLICY_KIND, &version.number.to_string(), &version).await?;
    change.commit().await?;
    Ok(version)
}

/// A base of 0 is from before there was any version, and stands for the first.
fn check_base(base: i64, latest: &PolicyVersion) -> Result<(), AccountError> {
    if base.max(1) == latest.number {
        return Ok(());
    }
    let PolicyVersion { number, author, time, .. } = latest;
    Err(AccountError::Conflict(format!(
        "this is based on version {base}, but version {number} is in force, made by {author} at {time}. \
         Take in its changes, and then give {number} as the base (`--base {number}`)"
    )))
}

/// `None` for everyone.
pub fn read_share(text: &str) -> Result<Option<Percent>, AccountError> {
    match text.parse::<Percent>().map_err(|cause| AccountError::invalid("to", cause))? {
        Percent::HUNDRED => Ok(None),
        share if share > Percent::default() && share < Percent::HUNDRED => Ok(Some(share)),
        _ => Err(AccountError::invalid("to", "must be over 0%, and at most 100%. A rollback ends a trial")),
    }
}
