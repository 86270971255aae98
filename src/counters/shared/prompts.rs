//! Users' recent prompts, shared between replicas. Each is a mark on its user's sheet, which lasts until its time.

use std::sync::Arc;

use compact_str::format_compact;

use super::SharedCounters;
use super::link::UNREMEMBERED;
use crate::counters::store::{Change, Edit, Mark, Step, Wide};
use crate::counters::{Fingerprint, StoreError};
use crate::db::{from_json, to_json};
use crate::limits::SeenPrompt;
use crate::types::{Name, Time};

impl SharedCounters {
    pub(super) async fn read_prompts(&self, user: Fingerprint) -> Result<Arc<[SeenPrompt]>, StoreError> {
        let answer = self.link.insist(&self.link.open_session().await?, step(user, Vec::new())).await?;
        Ok(answer.view.sheets[0].1.marks.iter().filter_map(|(name, mark)| decode(name, mark)).collect())
    }

    pub(super) async fn write_prompt(
        &self,
        user: Fingerprint,
        prompt: &SeenPrompt,
        recalled: &[SeenPrompt],
    ) -> Result<(), StoreError> {
        let SeenPrompt { provider, parent, turns, tokens, output_tokens, cached_tokens, cached_until, seen_at, .. } =
            prompt;
        let times = [cached_until, seen_at].map(|time| time.unix_ms());
        let tag = to_json(&(provider, parent, turns, [tokens, output_tokens, cached_tokens], times))?.into();
        let added = Change::set_mark(name(prompt), Mark { tag, time: Wide::from_ms(prompt.expires_at().unix_ms()) });
        let displaced = prompt.displaces(recalled).into_iter().map(|other| Change::remove_mark(name(other)));
        let session = self.link.joined_session().ok_or_else(StoreError::session_ended)?;
        self.link.insist(&session, step(user, displaced.chain([added]).collect())).await.map(drop)
    }
}

pub(super) fn sheet_name(user: Fingerprint) -> Name {
    format_compact!("{UNREMEMBERED}prompts:{:x}", u128::from_le_bytes(user))
}

fn step(user: Fingerprint, changes: Vec<Change>) -> Step {
    Step { edits: vec![Edit { sheet: sheet_name(user), checks: Vec::new(), changes }], ..Step::default() }
}

fn name(prompt: &SeenPrompt) -> Name {
    format_compact!("{}:{}", prompt.hash, prompt.model)
}

fn decode(name: &str, mark: &Mark) -> Option<SeenPrompt> {
    let (hash, model) = name.split_once(':')?;
    let (provider, parent, turns, [tokens, output_tokens, cached_tokens], times): (_, _, _, [u64; 3], [i64; 2]) =
        from_json(&mark.tag).ok()?;
    let (hash, model, [cached_until, seen_at]) = (hash.parse().ok()?, model.into(), times.map(Time::from_unix_ms));
    Some(SeenPrompt {
        hash,
        model,
        provider,
        parent,
        turns,
        tokens,
        output_tokens,
        cached_tokens,
        cached_until,
        seen_at,
    })
}
