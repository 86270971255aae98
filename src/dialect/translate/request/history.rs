//! Leaving out signed thinking whose conversation has changed since it was written.
//!
//! Some models refuse a thinking block if anything before it differs. Callers of other formats know no such rule: they
//! add tools, and shorten old results. So each block is stamped with a hash of what came before it.

use std::hash::Hasher;

use twox_hash::XxHash3_64;

use super::conversation::{Content, Part};
use super::media::Source;
use super::options::NeutralRequest;

impl NeutralRequest<'_> {
    /// Drops the thinking whose stamp doesn't match, and returns the stamp for the thinking of the answer.
    pub(super) fn drop_stale_thinking(&mut self) -> u64 {
        let mut hasher = XxHash3_64::new();
        for tool in &self.toolbox.tools {
            let strict = [u8::from(tool.is_strict)];
            add(
                &mut hasher,
                [tool.name.name.as_bytes(), tool.description.raw(), tool.parameters.json().raw(), &strict],
            );
        }
        add(&mut hasher, self.conversation.system.iter().map(bytes_of));
        for turn in &mut self.conversation.turns {
            let before = hasher.finish();
            turn.reasoning.retain_mut(|seal| seal.stamp().is_some_and(|stamp| *stamp == before));
            hasher.write_usize(turn.reasoning.len());
            add(&mut hasher, turn.parts.iter().map(bytes_of));
            for call in &turn.calls {
                add(&mut hasher, [call.id.as_bytes(), call.name.name.as_bytes(), call.arguments.raw()]);
                add(&mut hasher, call.result.iter().flat_map(|result| &result.parts).map(bytes_of));
            }
        }
        hasher.finish()
    }
}

fn add<'a>(hasher: &mut XxHash3_64, pieces: impl IntoIterator<Item = &'a [u8]>) {
    for piece in pieces {
        hasher.write(piece);
        hasher.write_u8(0);
    }
}

fn bytes_of<'a>(part: &'a Part) -> &'a [u8] {
    match &part.content {
        Content::Text(text) | Content::Instruction(text) => text.raw(),
        Content::Media(media) => match &media.source {
            Source::Inline(data) => data.raw(),
            Source::Url(url) => url.raw(),
        },
    }
}
