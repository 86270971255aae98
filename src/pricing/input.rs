//! The size of a call's input.

use super::{Model, Unpriced};
use crate::types::{CallFacts, Images, Route};

/// Providers call their own counts estimates.
const COUNT_MARGIN_PERCENT: u64 = 10;

impl Model {
    /// The most input tokens that the call can be billed, given a bound on its text and its images.
    pub fn input_bound(&self, facts: &CallFacts, text_bound: u64, images: Images) -> Result<u64, Unpriced> {
        let counted = facts.counted.as_ref().filter(|(model, _)| *model == self.name);
        let counted = counted.map(|&(_, tokens)| tokens + (tokens * COUNT_MARGIN_PERCENT).div_ceil(100));
        if facts.has_unsized_input() {
            return counted.into_iter().chain(self.max_input_tokens).min().ok_or_else(|| {
                Unpriced::Unbounded(format!(
                    "The size of this call's files or stored input is unknown, and model `{}` has no \
                     `max_input_tokens` to bound it.",
                    self.name
                ))
            });
        }
        let bound = [self.image_tokens.bound(images), self.audio_tokens(facts), self.overhead_tokens]
            .into_iter()
            .chain(facts.stored_tokens)
            .fold(text_bound, u64::saturating_add);
        // The other routes take batches, and the model's limit is on each of their inputs.
        let limit = self.max_input_tokens.filter(|_| facts.route.takes_cap() && facts.route != Route::Completions);
        Ok(counted.into_iter().chain(limit).fold(bound, u64::min))
    }
}
