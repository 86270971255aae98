//! The editor's buttons. Each saves the draft first, so none loses what was typed.

use std::path::Path;

use serde::Deserialize;

use super::publishing::Publish;
use crate::accounts::policies::{self, Draft, read_share};
use crate::admin::ApiError;
use crate::admin::dashboard::action::{Action, Done};
use crate::admin::dashboard::figures::sentence;
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::notice::Notice;
use crate::admin::dashboard::replays::{DraftReplay, Stage};
use crate::config::Role;
use crate::db::to_json;
use crate::types::RowId;

pub(in crate::admin::dashboard) const USUAL_DAYS: u16 = 30;
const MAX_DAYS: u16 = 366;

#[derive(Clone, Copy, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Intent {
    #[default]
    Replay,
    /// Start from `recommend`'s proposal instead.
    Propose,
    Publish,
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct SaveDraft {
    #[serde(default)]
    text: String,
    base: i64,
    /// The draft that the editor had open.
    shown: Option<RowId>,
    days: Option<u16>,
    share: Option<String>,
    #[serde(default)]
    intent: Intent,
}

impl Action for SaveDraft {
    const PATH: &str = "/policy/draft";
    const ROLE: Option<Role> = Some(Role::Read);

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        let (accounts, latest) = (&frame.state.accounts, policies::find_version(&frame.state.accounts, None).await?);
        let (id, author) = (frame.state.clock.new_id(), frame.session.name().to_string());
        // Browsers send every line's end as CRLF.
        let mut draft =
            Draft { id, author, text: self.text.replace("\r\n", "\n"), base: self.base, ..Draft::default() };
        let typed_share = self
            .share
            .as_deref()
            .map(str::trim)
            .map(|it| if it.ends_with('%') { it.to_owned() } else { format!("{it}%") });
        let share = typed_share.as_deref().map(read_share).transpose().map(Option::flatten);
        let is_valid = frame.settings.with_draft(&draft.text, Path::new("the draft")).is_ok();
        let stage = match self.intent {
            _ if share.is_err() => Stage::Unasked,
            Intent::Propose => Stage::Proposing(0, 0),
            Intent::Replay if is_valid => Stage::Replaying(0, 0),
            Intent::Replay | Intent::Publish => Stage::Unasked,
        };
        if let Stage::Proposing(..) = stage {
            (draft.text, draft.base) = (frame.settings.policy.text.to_string(), latest.number);
        }
        let days = self.days.unwrap_or(USUAL_DAYS).clamp(1, MAX_DAYS);
        let replay = DraftReplay::new(frame, days, *share.as_ref().unwrap_or(&None), stage);
        draft.replay = Some(to_json(&replay)?);
        // Publishing a draft just as it was shown makes no new one. So its replay stays, and it may be someone else's.
        let shown = match self.shown.filter(|_| self.intent == Intent::Publish) {
            Some(id) => policies::find_draft(accounts, id).await.ok(),
            None => None,
        };
        let has_same_share = |it: &Draft| DraftReplay::of(it, frame.now).is_some_and(|its| its.share == replay.share);
        match shown.filter(|it| it.text == draft.text && (it.author != draft.author || has_same_share(it))) {
            Some(shown) => draft = shown,
            None => policies::save_draft(accounts, &draft).await?,
        }

        let (id, editor) = (draft.id, Link::to("/policy").and("draft", draft.id));
        if share.is_err() {
            let typed =
                vec![("share".to_owned(), self.share.unwrap_or_default()), ("days".to_owned(), days.to_string())];
            let text = sentence("the share must be over 0% and at most 100%, such as 10%");
            let notice = Notice { text, is_mistake: true, form: Some("draft".to_owned()), typed, secret: None };
            return Ok(Done { notice: Some(notice), next: Some(editor) });
        }
        if replay.progress().is_some() {
            replay.start(frame, draft).await;
        }
        let publish = Link::to(Publish::PATH)
            .and("back", &editor)
            .and("draft", id)
            .and("base", latest.number)
            .and("share", typed_share.unwrap_or_default());
        Ok(Done { notice: None, next: Some(if self.intent == Intent::Publish && is_valid { publish } else { editor }) })
    }
}

#[derive(Deserialize)]
pub(in crate::admin::dashboard) struct DiscardDraft {
    /// With none, there are only edits that the browser keeps.
    draft: Option<RowId>,
}

impl Action for DiscardDraft {
    const PATH: &str = "/policy/discard";
    const ROLE: Option<Role> = Some(Role::Read);

    async fn apply(self, frame: &Frame) -> Result<Done, ApiError> {
        if let Some(id) = self.draft {
            policies::close_draft(&frame.state.accounts, &frame.session.name(), id).await?;
        }
        Ok(Done { next: Some(Link::to("/policy")), ..Done::saying("The draft is discarded.") })
    }
}
