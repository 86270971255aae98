//! Replaying a draft in the background. Its progress and its result are kept with the draft, so any replica shows them.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::frame::Frame;
use crate::accounts::policies::{Draft, update_draft};
use crate::admin::AdminState;
use crate::db::{DbError, to_json};
use crate::insight::{History, Replay, ReplayOptions, replay_aside};
use crate::policy::{Percent, Policy};
use crate::types::{Name, RowId, Time, Window};

const PROGRESS_PERIOD: Duration = Duration::from_millis(500);
/// A replay that has stored no progress for this long went down with its process.
const GIVEN_UP_AFTER: Duration = Duration::from_secs(30);
/// A replay that ends sooner than this is shown with no progress bar.
const QUICK: Duration = Duration::from_millis(250);
pub(super) const MOST_AFFECTED: usize = 5000;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct DraftReplay {
    pub days: u16,
    pub share: Option<Percent>,
    /// The end of the calls that it covers.
    pub to: Time,
    /// The hashes of the policies that were in force.
    pub beside: Vec<Name>,
    /// If `recommend` wrote the draft, each plan with the reasons for its figures.
    pub advice: Vec<(Name, Vec<String>)>,
    pub stage: Stage,
    stored_at: Time,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) enum Stage {
    /// The draft was saved with its days and its share, and no replay.
    Unasked,
    /// Calls read, and of how many. With none it is waiting for its turn.
    Proposing(u64, u64),
    Replaying(u64, u64),
    Done(Replay),
    Stopped(String),
}

impl DraftReplay {
    pub fn new(frame: &Frame, days: u16, share: Option<Percent>, stage: Stage) -> Self {
        let (to, beside) = (frame.now + Duration::from_millis(1), versions_of(&frame.settings.policy));
        Self { days, share, to, beside, advice: Vec::new(), stage, stored_at: frame.now }
    }

    pub fn of(draft: &Draft, now: Time) -> Option<Self> {
        let mut replay: Self = serde_json::from_str(draft.replay.as_ref()?).ok()?;
        if replay.progress().is_some() && now.since(replay.stored_at) > GIVEN_UP_AFTER {
            replay.stage = Stage::Stopped("The gateway that was running it has stopped.".to_owned());
        }
        Some(replay)
    }

    pub fn window(&self) -> Window {
        Window { start: (self.to - Duration::from_hours(24 * u64::from(self.days))).max(Time::EPOCH), end: self.to }
    }

    /// What it is doing, and how many calls it has read of how many. `None` once it has ended.
    pub fn progress(&self) -> Option<(&'static str, u64, u64)> {
        match self.stage {
            Stage::Proposing(done, calls) => Some(("Working out a proposal", done, calls)),
            Stage::Replaying(done, calls) => Some(("Replaying", done, calls)),
            Stage::Unasked | Stage::Done(_) | Stage::Stopped(_) => None,
        }
    }

    /// Runs it in a task of its own, and waits a moment in case it is quick.
    pub async fn start(self, frame: &Frame, draft: Draft) {
        let (state, history) = (frame.state.clone(), frame.history.within(self.window()));
        let running = tokio::spawn(async move {
            let (id, shared) = (draft.id, Arc::new(Mutex::new(self)));
            if let Err(error) = follow(&state, id, &shared, work(history, draft, shared.clone())).await {
                tracing::error!("can't store a draft's replay: {error}");
            }
        });
        let _ = timeout(QUICK, running).await;
    }
}

pub(super) fn versions_of(policy: &Policy) -> Vec<Name> {
    policy.and_trial().map(|policy| policy.version.clone()).collect()
}

/// Returns the draft's text, which a proposal has written, and its replay.
async fn work(history: History, draft: Draft, shared: Arc<Mutex<DraftReplay>>) -> anyhow::Result<(String, Replay)> {
    let (DraftReplay { stage, share, .. }, mut text) = (shared.lock().clone(), draft.text);
    if let Stage::Proposing(..) = stage {
        let proposal = history.propose(&|done, calls| shared.lock().stage = Stage::Proposing(done, calls)).await?;
        shared.lock().advice = proposal.plans.into_iter().map(|advice| (advice.plan, advice.notes)).collect();
        text = proposal.policy;
    }
    let mut proposed = history.settings.with_draft(&text, Path::new("the draft"))?;
    if let Some(share) = share {
        proposed.policy = history.settings.policy.with_trial(&proposed.policy, share).into();
    }
    let options = ReplayOptions { is_compared: true, most_affected: MOST_AFFECTED };
    let replay =
        history.replay(&proposed, options, &|done, calls| shared.lock().stage = Stage::Replaying(done, calls)).await?;
    Ok((text, replay))
}

/// Stores the work's progress until it ends, or its draft is closed. So each person has at most one replay under way.
async fn follow(
    state: &AdminState,
    draft: RowId,
    shared: &Mutex<DraftReplay>,
    work: impl Future<Output = anyhow::Result<(String, Replay)>> + Send + 'static,
) -> Result<(), DbError> {
    let mut work = pin!(replay_aside(async { Ok(work.await) }));
    let mut is_open = true;
    loop {
        let (text, end) = match timeout(PROGRESS_PERIOD, &mut work).await {
            Ok(Ok(Ok((text, replay)))) => (Some(text), Some(Stage::Done(replay))),
            Ok(failed) => {
                tracing::error!("a replay failed: {:#?}", failed.map(|failed| failed.map(drop)));
                (None, Some(Stage::Stopped("It failed, and the gateway's log says why.".to_owned())))
            }
            Err(_) if is_open => (None, None),
            Err(_) => {
                (None, Some(Stage::Stopped("The draft was published, discarded or followed by another.".to_owned())))
            }
        };
        let (mut replay, has_ended) =
            (DraftReplay { stored_at: state.clock.now(), ..shared.lock().clone() }, end.is_some());
        replay.stage = end.unwrap_or(replay.stage);
        is_open = update_draft(&state.accounts, draft, text.as_deref(), &to_json(&replay)?).await?;
        if has_ended {
            return Ok(());
        }
    }
}
