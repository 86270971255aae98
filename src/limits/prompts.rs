//! A user's recent prompts, as keyed hashes with the counts that the provider reported. No text is kept.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::types::{Name, Time};

/// For each user. A conversation takes two: its last prompt, and the one before in case that turn is edited.
const MAX_PROMPTS: usize = 64;
/// A count is worth keeping past the provider's cache, since it spares counting the prompt again.
const KEPT_FOR: Duration = Duration::from_hours(2);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SeenPrompt {
    pub hash: u64,
    pub model: Name,
    /// The name of the deployment, which is usually that of its provider.
    pub provider: Name,
    /// The hash of the known prefix that it continued, or 0.
    pub parent: u64,
    pub turns: u32,
    pub tokens: u64,
    /// The size of its answer.
    pub output_tokens: u64,
    /// What the provider reported reading from its cache or writing to it.
    pub cached_tokens: u64,
    pub cached_until: Time,
    pub seen_at: Time,
}

impl SeenPrompt {
    pub fn expires_at(&self) -> Time {
        self.cached_until.max(self.seen_at + KEPT_FOR)
    }

    /// What a user's prompts become when this one is added to them.
    pub fn added_to(&self, others: &[Self]) -> Vec<Self> {
        let displaced = self.displaces(others);
        let stays =
            |other: &&Self| self.seen_at < other.expires_at() && !self.is_same(other) && !displaced.contains(other);
        others.iter().filter(stays).chain([self]).cloned().collect()
    }

    /// Whether both are the same prompt to the same model, so that the later replaces the earlier.
    fn is_same(&self, other: &Self) -> bool {
        (self.hash, &self.model) == (other.hash, &other.model)
    }

    /// Those of a user's other prompts that go when this one is added: its parent's parent, and the oldest if need be.
    fn displaces<'a>(&self, others: &'a [Self]) -> Vec<&'a Self> {
        let has_hash = |other: &Self, hash| (other.hash, &other.model) == (hash, &self.model);
        let grandparent = others.iter().find(|other| has_hash(other, self.parent)).map_or(0, |parent| parent.parent);
        let (mut going, mut staying): (Vec<_>, Vec<_>) =
            others.iter().filter(|other| !self.is_same(other)).partition(|other| has_hash(other, grandparent));
        if staying.len() >= MAX_PROMPTS {
            staying.sort_unstable_by_key(|other| std::cmp::Reverse(other.seen_at));
            going.extend(staying.drain(MAX_PROMPTS - 1..));
        }
        going
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn prompt(hash: u64, parent: u64) -> SeenPrompt {
        SeenPrompt { hash, parent, seen_at: Time::from_unix_ms(hash as i64), ..SeenPrompt::default() }
    }

    fn displaced(new: &SeenPrompt, others: &[SeenPrompt]) -> Vec<u64> {
        new.displaces(others).iter().map(|prompt| prompt.hash).collect()
    }

    #[test]
    fn a_conversation_keeps_its_last_two_prompts() {
        let elsewhere = SeenPrompt { model: "other".into(), ..prompt(1, 0) };
        assert_eq!(displaced(&prompt(3, 2), &[prompt(1, 0), prompt(2, 1), elsewhere, prompt(7, 0)]), [1]);
    }

    #[test]
    fn the_oldest_makes_room_but_not_for_a_repeat() {
        let full: Vec<_> = (1..=MAX_PROMPTS as u64).rev().map(|hash| prompt(hash, 0)).collect();
        assert_eq!(displaced(&prompt(100, 0), &full), [1]);
        assert!(displaced(&prompt(5, 0), &full).is_empty());
    }
}
