//! Users' recent prompts, for one process.

use std::sync::Arc;

use hashlink::LinkedHashMap;

use super::Fingerprint;
use crate::limits::SeenPrompt;

/// Of all users together, at about 120 bytes each. The user who has been quiet longest is forgotten first.
const MAX_PROMPTS_IN_ALL: usize = 200_000;

#[derive(Debug, Default)]
pub(super) struct Prompts {
    by_user: LinkedHashMap<Fingerprint, Arc<[SeenPrompt]>, foldhash::fast::RandomState>,
    count: usize,
}

impl Prompts {
    pub fn of(&self, user: &Fingerprint) -> Arc<[SeenPrompt]> {
        self.by_user.get(user).cloned().unwrap_or_default()
    }

    pub fn add(&mut self, user: Fingerprint, prompt: SeenPrompt) {
        let old = self.of(&user);
        let displaced = prompt.displaces(&old);
        let stays = |other: &&SeenPrompt| {
            prompt.seen_at < other.expires_at() && !prompt.is_same(other) && !displaced.contains(other)
        };
        let new: Arc<[_]> = old.iter().filter(stays).chain([&prompt]).cloned().collect();
        self.count = self.count + new.len() - old.len();
        self.by_user.insert(user, new);
        while self.count > MAX_PROMPTS_IN_ALL
            && let Some((_, forgotten)) = self.by_user.pop_front()
        {
            self.count -= forgotten.len();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_quietest_user_is_forgotten_at_the_bound() {
        let (mut prompts, user) = (Prompts::default(), |number: usize| (number as u128).to_le_bytes());
        let prompt = SeenPrompt { hash: 1, ..SeenPrompt::default() };
        (0..MAX_PROMPTS_IN_ALL).for_each(|number| prompts.add(user(number), prompt.clone()));
        prompts.add(user(0), prompt.clone());
        prompts.add(user(MAX_PROMPTS_IN_ALL), prompt);
        assert_eq!([0, 1, 2].map(|number| prompts.of(&user(number)).len()), [1, 0, 1]);
        assert_eq!(prompts.count, MAX_PROMPTS_IN_ALL);
    }
}
