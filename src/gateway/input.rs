//! Finding what a call's bytes don't say of its size: its stored input, its known prefix and its files.

use std::sync::Arc;

use super::exchange::Exchange;
use crate::dialect::Request;
use crate::limits::SeenPrompt;
use crate::meter::{InputCounter, Recalled};
use crate::pricing::Model;
use crate::provider::options_in;
use crate::types::{CallFacts, Feature, KnownPrefix};

impl Exchange {
    /// The request's facts, with the size of its stored input where that is remembered.
    pub fn facts_of(&self, request: &Request) -> CallFacts {
        let ids = request.stored_ids().filter(|_| request.facts().features.has(Feature::StoredInput));
        CallFacts { stored_tokens: ids.and_then(|ids| self.gateway.stored_sizes.total(ids)), ..request.facts().clone() }
    }

    /// All that can be known before the call is decided, with what the prompt memory said.
    pub async fn size_input(&self, request: &Request, model: &Arc<Model>) -> (CallFacts, Option<Box<Recalled>>) {
        let mut facts = self.facts_of(request);
        let mut recalled = None;
        if request.is_knowable() {
            let options = options_in(&self.headers);
            recalled = Box::pin(self.gateway.meter.recall(self.user(), request, &options)).await.map(Box::new);
            let prefixes = recalled.iter().flat_map(|recalled| &recalled.prefixes);
            facts.known = prefixes.filter_map(|(seen, rest)| self.known_prefix(seen, rest)).collect();
        }
        if facts.input_for(&model.name).is_unsized {
            let count = self.counter(request, &facts.known).count(model).await;
            Box::pin(self.gateway.meter.note_count(&mut facts, request, model, count)).await;
        }
        (facts, recalled)
    }

    /// `None` if the model has moved to another provider since.
    fn known_prefix(&self, seen: &SeenPrompt, rest: &Request) -> Option<KnownPrefix> {
        self.settings.config.catalogue.get(&seen.model).filter(|model| model.provider == seen.provider)?;
        let mut sized = self.facts_of(rest).as_rest();
        // Reasoning that comes back with its ciphertext is bounded by that, and by the answer that it is from.
        if sized.has_stored_input && rest.stores_only_reasoning() {
            sized.stored_tokens.get_or_insert(seen.output_tokens);
        }
        let cached_tokens = if self.gateway.clock.now() < seen.cached_until { seen.cached_tokens } else { 0 };
        Some(KnownPrefix {
            model: seen.model.clone(),
            turns: seen.turns,
            tokens: seen.tokens,
            cached_tokens,
            rest: sized,
        })
    }
}
