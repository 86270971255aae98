//! Publishing a draft, and rolling the policy back.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use crate::accounts::policies::{self, NewVersion, PolicyVersion, Publisher, Rollback, read_share};
use crate::accounts::{removed_limit_warnings, removed_plan_warnings};
use crate::admin::ApiError;
use crate::admin::dashboard::action::{Action, Confirmation, Done};
use crate::admin::dashboard::diff::Diff;
use crate::admin::dashboard::figures::counted;
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::policies::bind;
use crate::config::{Role, Settings};
use crate::insight::{Field, aside};
use crate::policy::{Percent, Review};
use crate::rollups::Figures;
use crate::types::{Name, RowId, Time, Window};

/// What stands against putting a policy in force.
#[derive(Default)]
pub(in crate::admin::dashboard) struct DraftReview {
    /// Those that the person must accept.
    pub risks: Vec<String>,
    pub warnings: Vec<String>,
}

impl DraftReview {
    /// `base` is the version that the draft was made from.
    pub async fn of(
        frame: &Frame,
        draft: &Settings,
        share: Option<Percent>,
        base: i64,
        latest: &PolicyVersion,
    ) -> Result<Self, ApiError> {
        let Review { problems, warnings } = policies::review_draft(&frame.state.accounts, draft, share).await?;
        let (PolicyVersion { number, time, text, .. }, author) = (latest, maker(latest));
        let is_behind = base != *number && *draft.policy.text != **text;
        let behind = is_behind.then(|| {
            format!("it was made from version {base}, but {author} put version {number} in force at {}. The diff shows what it would undo", frame.time(time))
        });
        let lost_limits = removed_limit_warnings(&frame.state.accounts, &frame.settings.policy, &draft.policy).await?;
        Ok(Self {
            risks: lost_plans(frame, draft)
                .await?
                .into_iter()
                .chain(lost_limits)
                .chain(behind)
                .chain(problems)
                .collect(),
            warnings,
        })
    }
}

fn maker(version: &PolicyVersion) -> &str {
    if version.action == <_>::default() { "a change of the file" } else { &version.author }
}

/// A warning for each plan in force that the draft lacks, and that is stored for anyone or has been called on lately.
async fn lost_plans(frame: &Frame, draft: &Settings) -> Result<Vec<String>, ApiError> {
    let in_force = &frame.settings.policy;
    let is_lost = |plan: &str| in_force.has_plan(plan) && !draft.policy.has_plan(plan);
    if !in_force.and_trial().flat_map(|policy| policy.plans.keys()).any(|plan| is_lost(plan)) {
        return Ok(Vec::new());
    }
    let last_month = frame.range.month_of(frame.now).shifted(-1);
    let history = frame
        .history
        .within(Window { end: Time::FAR_FUTURE, ..last_month.window })
        .summing(Figures { calls: 1, ..Figures::NONE });
    let mut users: BTreeMap<Name, usize> = BTreeMap::new();
    for [plan, _] in
        aside(async move { history.report(&[Field::PLAN, Field::USER]).await }).await?.iter().map(|line| line.names())
    {
        *users.entry(plan).or_default() += 1;
    }
    let by_calls = users.into_iter().filter(|(plan, _)| is_lost(plan)).map(|(plan, users)| {
        let (users, since) = (counted(users, "user"), last_month.first_day().strftime("%-d %B"));
        format!("{users} would lose the plan `{plan}`, which they have called on since {since}. A call that names it in a header would be refused")
    });
    Ok(by_calls.chain(removed_plan_warnings(draft, frame.now).await).collect())
}

/// The version in force, if that is still the one that the person saw.
async fn still_in_force(frame: &Frame, base: i64) -> Result<PolicyVersion, ApiError> {
    if !frame.settings.config.policy_publishing {
        return Err(ApiError::invalid(
            "the config has `policy_publishing: false`, so the policy changes only in its file",
        ));
    }
    let latest = policies::find_version(&frame.state.accounts, None).await?;
    let overtaken = || {
        format!(
            "nothing was changed, since {} has put version {} in force meanwhile. Look at that, and try again",
            maker(&latest),
            latest.number
        )
    };
    if latest.number == base { Ok(latest) } else { Err(ApiError::invalid(overtaken())) }
}

/// Asks about putting this text in force.
async fn ask(
    frame: &Frame,
    asked: Confirmation,
    text: &str,
    share: Option<Percent>,
    bases: [i64; 2],
) -> Result<Option<Confirmation>, ApiError> {
    let [made_from, seen] = bases;
    let latest = still_in_force(frame, seen).await?;
    let diffs = Diff::from_in_force(&frame.settings.policy, &latest, text);
    if Diff::between(&latest.text, text).is_empty() && share == latest.share {
        return Err(ApiError::invalid("that is the policy in force already"));
    }
    let draft = frame
        .settings
        .with_draft(text, Path::new("the policy"))
        .map_err(|error| ApiError::invalid(error.to_string()))?;
    let DraftReview { risks, warnings } = DraftReview::of(frame, &draft, share, made_from, &latest).await?;
    Ok(Some(Confirmation { risks, warnings, diffs, asks_why: true, ..asked }))
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct Publish {
    draft: RowId,
    /// The version that was in force when the person asked.
    base: i64,
    share: Option<String>,
    reason: Option<String>,
}

impl Action for Publish {
    const PATH: &str = "/policy/publish";
    const ROLE: Option<Role> = Some(Role::Policy);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let draft = policies::find_draft(&frame.state.accounts, self.draft).await?;
        let share = self.share.as_deref().map(read_share).transpose()?.flatten();
        let whom = share.map_or_else(|| "everyone".to_owned(), |share| format!("{share} of users"));
        let asked = Confirmation::asking(format!("Publish this draft to {whom}?"), format!("Publish to {whom}"));
        ask(frame, asked, &draft.text, share, [draft.base, self.base]).await
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let (accounts, name, files) =
            (&*frame.state.accounts, &*frame.session.name(), &*frame.state.settings.files().0);
        let draft = policies::find_draft(accounts, self.draft).await?;
        // The confirmation has had each problem accepted.
        let new =
            NewVersion { text: draft.text, base: Some(self.base), to: self.share, note: self.reason, force: true };
        let version =
            policies::publish(Publisher { accounts, name, files }, new, Path::new("the draft")).await?.version;
        policies::close_draft(accounts, &draft.author, draft.id).await?;
        Ok(in_force(frame, &version).await)
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct RollBack {
    version: i64,
    base: i64,
    reason: Option<String>,
}

impl Action for RollBack {
    const PATH: &str = "/policy/roll-back";
    const ROLE: Option<Role> = Some(Role::Policy);

    async fn confirmation(&self, frame: &Frame) -> Result<Option<Confirmation>, ApiError> {
        let earlier = policies::find_version(&frame.state.accounts, Some(self.version)).await?;
        let asked = Confirmation::asking(format!("Bring version {} back for everyone?", self.version), "Roll back")
            .fact("It was in force for", earlier.share.map(|share| format!("only {share} of users, as a trial")));
        ask(frame, asked, &earlier.text, None, [self.base; 2]).await
    }

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let (accounts, name, files) =
            (&*frame.state.accounts, &*frame.session.name(), &*frame.state.settings.files().0);
        let asked = Rollback { version: Some(self.version), base: Some(self.base), note: self.reason };
        Ok(in_force(frame, &policies::roll_back(Publisher { accounts, name, files }, asked).await?).await)
    }
}

async fn in_force(frame: &Frame, version: &PolicyVersion) -> Done {
    bind(&frame.state).await;
    let whom = version.share.map_or_else(|| "everyone".to_owned(), |share| format!("{share} of users"));
    Done {
        next: Some(Link::to("/policy/history")),
        ..Done::saying(format!("Version {} is in force for {whom}.", version.number))
    }
}
