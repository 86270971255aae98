//! Where a prompt's turns lie, and which of its bytes don't bear on what the model reads.

use crate::dialect::json::Span;

/// Providers cache no shorter prompt, and its bytes are a close enough bound.
pub const MIN_KNOWABLE_BYTES: usize = 2048;
/// A prompt with more turns, or more things to leave out, is never known.
const MAX_TURNS: usize = 65_536;
const MAX_IGNORED: usize = 4 * MAX_TURNS;

#[derive(Debug, Default)]
pub struct Layout {
    /// The value that holds the conversation.
    pub input: Span,
    pub turn_ends: Vec<usize>,
    /// In order, once `finish` has run. They may overlap.
    pub ignored: Vec<Span>,
    /// Members that are to be ignored, without their commas.
    members: Vec<Span>,
    /// Ignored bytes that a provider may bill all the same.
    pub billed_bytes: usize,
}

impl Layout {
    /// Each of these returns `None` once there is too much to keep.
    pub fn end_turn(&mut self, end: usize) -> Option<()> {
        (self.turn_ends.len() < MAX_TURNS).then(|| self.turn_ends.push(end))
    }

    pub fn ignore(&mut self, span: Span) -> Option<()> {
        (self.ignored.len() < MAX_IGNORED).then(|| self.ignored.push(span))
    }

    pub fn ignore_member(&mut self, member: Span) -> Option<()> {
        (self.members.len() < MAX_IGNORED).then(|| self.members.push(member))
    }

    /// Gives each ignored member one of its commas, so that what is left is as if it had never been written.
    pub fn finish(mut self, body: &[u8]) -> Self {
        self.members.sort_unstable_by_key(|member| member.start);
        let after = |at: usize| body.len() - body[at..].trim_ascii_start().len();
        // Where a member starts whose leading comma went with the member before it.
        let mut comma_taken_at = 0;
        for member in &mut self.members {
            let Span { start, end } = *member;
            *member = match (body[..start].trim_ascii_end(), after(end)) {
                ([before @ .., b','], _) if start != comma_taken_at => before.len()..end,
                (_, next) if body[next] == b',' => {
                    comma_taken_at = after(next + 1);
                    start..comma_taken_at
                }
                _ => start..end,
            };
        }
        // The shorter list is the one that is copied.
        if self.members.len() > self.ignored.len() {
            std::mem::swap(&mut self.members, &mut self.ignored);
        }
        self.ignored.extend(std::mem::take(&mut self.members));
        self.ignored.sort_unstable_by_key(|span| span.start);
        self
    }
}
