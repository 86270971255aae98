//! The size of a call's input: a bound to hold, and an estimate to charge if the provider never reports it.

use super::{Model, Unpriced};
use crate::facts::{CallFacts, Feature, Images, Input, Route};
use crate::types::{Units, Usage};

/// The margin added to a provider's count, since providers call their own counts estimates.
const COUNT_MARGIN_PERCENT: u64 = 10;
/// Bytes for each token, about right for English. Used for estimates, never for holds.
const BYTES_PER_TOKEN: u64 = 4;
/// The tokens that a screenshot or a page takes on most models.
const USUAL_IMAGE_TOKENS: u64 = 1000;

impl Model {
    /// The most input tokens that the call can be billed.
    pub fn input_bound(&self, facts: &CallFacts, input: &Input) -> Result<u64, Unpriced> {
        let counted = input.counted.map(|tokens| {
            let new = tokens.saturating_sub(input.prefix_tokens);
            input.prefix_tokens + new + (new * COUNT_MARGIN_PERCENT).div_ceil(100)
        });
        // With input of unknown size, only a count or the model's window bounds it. A count also wins over our reading
        // of a file.
        if input.is_unsized && !self.leaves_out_stored_input(facts) || input.files.pages > 0 && counted.is_some() {
            return counted.into_iter().chain(self.max_input_tokens).min().ok_or_else(|| {
                Unpriced::Unbounded(format!(
                    "The size of this call's files or stored input is unknown, and model `{}` has no \
                     `max_input_tokens` to bound it.",
                    self.name
                ))
            });
        }
        // A known prefix's count includes the provider's hidden prompt already.
        let start = if input.prefix_tokens > 0 { input.prefix_tokens } else { self.overhead_tokens };
        let text = [input.text_bound, input.files.text_bytes, input.stored_tokens];
        let media = [self.image_tokens.bound(images_and_pages(input)), self.audio_tokens(facts)];
        let bound = text.into_iter().chain(media).fold(start, u64::saturating_add);
        Ok(counted.into_iter().chain(self.window(facts)).fold(bound, u64::min))
    }

    /// Whether all that may be of unknown size is encrypted reasoning, which a translation doesn't send.
    fn leaves_out_stored_input(&self, facts: &CallFacts) -> bool {
        facts.features.has(Feature::OnlyReasoningStored)
            && !facts.features.has(Feature::Files)
            && self.format_for(facts) != facts.route
    }

    /// Our best guess at the input that the provider bills. It leaves out input of unknown size, and never passes
    /// `bound`.
    pub fn input_estimate(&self, facts: &CallFacts, input: &Input, bound: u64) -> Usage {
        let images @ Images { low, high, auto } = images_and_pages(input);
        let usual_images = USUAL_IMAGE_TOKENS * [low, high, auto].into_iter().map(u64::from).sum::<u64>();
        let parts = [
            input.text_tokens.unwrap_or(input.text_bound / BYTES_PER_TOKEN),
            input.files.text_bytes / BYTES_PER_TOKEN,
            input.stored_tokens,
            self.image_tokens.bound(images).min(usual_images),
        ];
        let guess = || parts.into_iter().fold(input.prefix_tokens, u64::saturating_add);
        let input_tokens = input.counted.unwrap_or_else(guess).min(bound);
        Usage {
            input_tokens,
            cached_input_tokens: input.cached_tokens.min(input_tokens),
            units: Units {
                characters: facts.units.characters,
                search_units: self.prices.per_search_unit.map_or(0, |_| facts.usual_search_units),
                ..Units::default()
            },
            ..Usage::default()
        }
    }

    /// The context window: the most tokens of a prompt and its answer together. `None` on a route that takes a batch,
    /// where the limit is for each input separately.
    pub fn window(&self, facts: &CallFacts) -> Option<u64> {
        self.max_input_tokens.filter(|_| facts.route.takes_cap() && facts.route != Route::Completions)
    }
}

/// The input's images, with one more for each page of its files: a model gets a picture of each page beside its text.
fn images_and_pages(input: &Input) -> Images {
    Images { high: input.images.high.saturating_add(input.files.pages), ..input.images }
}
