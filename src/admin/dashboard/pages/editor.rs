//! The policy editor. It shows the person's open draft, a draft that a link names, or else the policy in force.

use std::path::Path;

use askama::Template;

use super::draft_result::DraftResult;
use crate::accounts::policies::{self, Draft, PolicyVersion};
use crate::admin::ApiError;
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::{DiscardDraft, DraftReview, SaveDraft, USUAL_DAYS};
use crate::admin::dashboard::diff::Diff;
use crate::admin::dashboard::figures::{Figure, sentence};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::ladder::Ladder;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::replays::{DraftReplay, Stage, versions_of};
use crate::alerts::recent_alerts;
use crate::config::Role;
use crate::policy::PolicyError;
use crate::telemetry::AlertType;
use crate::types::RowId;

const SPANS: [(u16, &str); 5] =
    [(1, "Last 24 hours"), (7, "Last 7 days"), (30, "Last 30 days"), (90, "Last 90 days"), (366, "Last year")];

#[derive(Template)]
#[template(path = "editor.html")]
struct EditorPage<'a> {
    frame: &'a Frame,
    latest: &'a PolicyVersion,
    /// Why the files, or a version, are not in force.
    refusals: Vec<String>,
    draft: Option<&'a Draft>,
    text: &'a str,
    mistake: Option<PolicyError>,
    diffs: Vec<(String, Diff)>,
    /// The person's own.
    earlier: Vec<RowId>,
    review: DraftReview,
    replay: Option<&'a DraftReplay>,
    result: Option<DraftResult<'a>>,
    ladders: Vec<Ladder>,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let (accounts, settings) = (&frame.state.accounts, &frame.settings);
    let latest = policies::find_version(accounts, None).await?;
    let draft = match frame.here.get("draft") {
        Some(_) => Some(policies::find_draft(accounts, frame.parameter("draft")?).await?),
        None => policies::open_draft_of(accounts, &frame.session.name()).await?,
    };
    let in_force = if settings.config.policy_publishing { latest.text.as_str() } else { &settings.policy.text };
    let text = draft.as_ref().map_or(in_force, |draft| &draft.text).trim_start_matches('\u{feff}');
    let replay = draft.as_ref().and_then(|draft| DraftReplay::of(draft, frame.now));
    let checked = settings.with_draft(text, Path::new("the draft"));
    let review = match (&checked, &draft) {
        (Ok(checked), Some(draft)) => {
            DraftReview::of(&frame, checked, replay.as_ref().and_then(|it| it.share), draft.base, &latest).await?
        }
        _ => DraftReview::default(),
    };
    frame.show(&EditorPage {
        frame: &frame,
        latest: &latest,
        refusals: refusals(&frame, &latest).await?,
        draft: draft.as_ref(),
        text,
        diffs: Diff::from_in_force(&settings.policy, &latest, text),
        earlier: policies::drafts_of(accounts, &frame.session.name()).await?,
        review,
        result: replay.as_ref().map(|replay| DraftResult::of(&frame, replay)).transpose()?.flatten(),
        replay: replay.as_ref(),
        ladders: checked.as_ref().map(|checked| Ladder::all(&checked.policy)).unwrap_or_default(),
        mistake: checked.err().map(|error| error.fault),
    })
}

/// This gateway knows what it refuses now. Of other replicas there are only alerts, which a later version outdates.
async fn refusals(frame: &Frame, latest: &PolicyVersion) -> Result<Vec<String>, ApiError> {
    let own = frame.state.settings.refusals();
    if !own.is_empty() || frame.settings.config.fleet.is_none() {
        return Ok(own
            .iter()
            .map(|error| format!("A reload was refused, so the last good settings stay in force. {error}"))
            .collect());
    }
    let since = latest.time.max(frame.now - std::time::Duration::from_hours(24));
    let alerts = recent_alerts(&frame.state.db).await?.into_iter();
    let failures = alerts.filter(|alert| alert.kind == AlertType::ReloadFailure && alert.time >= since).take(1);
    Ok(failures
        .map(|alert| {
            format!("A replica said at {}, and may have been mended since: {}", frame.time(&alert.time), alert.text)
        })
        .collect())
}

impl EditorPage<'_> {
    fn lines(&self) -> u64 {
        self.text.split('\n').count() as u64
    }

    /// A mistake at the very end may be given a line past the last.
    fn bad_line(&self) -> Option<u64> {
        Some(self.mistake.as_ref()?.line?.min(self.lines()))
    }

    /// The version that the text was made from.
    fn base(&self) -> i64 {
        self.draft.map_or(self.latest.number, |draft| draft.base)
    }

    /// Empty for the policy in force.
    fn draft_id(&self) -> String {
        self.draft.map(|draft| draft.id.to_string()).unwrap_or_default()
    }

    fn is_replayed(&self) -> bool {
        self.replay.is_some_and(|replay| !matches!(replay.stage, Stage::Unasked))
    }

    fn is_own(&self) -> bool {
        self.draft.is_some_and(|draft| !draft.is_closed && draft.author == self.frame.session.name())
    }

    /// Whether the policy in force has changed since the replay began.
    fn is_outdated(&self) -> bool {
        self.is_replayed()
            && self.replay.is_some_and(|replay| replay.beside != versions_of(&self.frame.settings.policy))
    }

    fn days(&self) -> String {
        self.frame.typed("draft", "days", self.replay.map_or(USUAL_DAYS, |replay| replay.days))
    }

    fn share(&self) -> String {
        self.frame.typed(
            "draft",
            "share",
            self.replay.map_or(self.latest.share, |replay| replay.share).map(|it| it.to_string()).unwrap_or_default(),
        )
    }
}
