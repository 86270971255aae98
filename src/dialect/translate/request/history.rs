//! Leaving out signed reasoning that the model would refuse.
//!
//! Only its signer takes it, and some models refuse it once anything before it differs. Callers of other formats know no
//! such rule: they add tools, and shorten old results. So each seal is stamped with a hash of what it depends on.

use std::hash::Hasher;

use twox_hash::XxHash3_64;

use super::conversation::{Content, Part, Turn};
use super::options::NeutralRequest;
use super::target::Target;
use crate::pricing::Refused;

impl NeutralRequest<'_> {
    /// Drops the reasoning whose stamp doesn't match, and returns the stamp for the reasoning of the answer.
    pub(super) fn drop_stale_reasoning(&mut self, target: Target) -> u64 {
        let mut hasher = XxHash3_64::new();
        // Claude's signatures hold on every host. Anyone else's hold only for the account that they were made for.
        hasher.write(if target.is_claude() { b"claude" } else { target.model.provider.as_bytes() });
        let covers_history = target.model.refuses(Refused::EditedHistory);
        if covers_history {
            for tool in &self.toolbox.tools {
                add(&mut hasher, [tool.name.name.as_bytes(), tool.description.raw(), tool.parameters.json().raw()]);
                hasher.write_u8(tool.is_strict.into());
            }
            add(&mut hasher, self.conversation.system.iter().map(bytes_of));
        }
        for turn in &mut self.conversation.turns {
            turn.reasoning.retain_mut(|it| it.seal.stamp().is_none_or(|stamp| *stamp == hasher.finish()));
            if covers_history {
                add_turn(&mut hasher, turn);
            }
        }
        hasher.finish()
    }
}

fn add_turn(hasher: &mut XxHash3_64, turn: &Turn) {
    hasher.write_usize(turn.reasoning.len());
    add(hasher, turn.parts.iter().map(bytes_of));
    for call in &turn.calls {
        add(hasher, [call.id.as_bytes(), call.name.name.as_bytes(), call.arguments.raw()]);
        add(hasher, call.result.iter().flat_map(|result| &result.parts).map(bytes_of));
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
        Content::Media(media) => media.bytes(),
    }
}
