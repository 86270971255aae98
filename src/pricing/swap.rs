//! Fitting a call to a model, or to an effort, other than the one it asked for.

use super::model::{MIN_RESPONSES_CAP, Refused};
use super::{Capability, Model};
use crate::facts::{CallFacts, Edits, Effort, Feature, Route};

/// The efforts that every reasoning model accepts.
const USUAL_EFFORTS: &[Effort] = &[Effort::Low, Effort::Medium, Effort::High];

impl Model {
    /// The edits that make a call for `from` valid on this model, or `None` if none do.
    /// Whether the call fits this model's context and is cheaper on it is left to the caller.
    pub fn adapt(&self, from: &Model, facts: &CallFacts) -> Option<Edits> {
        if !self.can_take_over(from, facts) {
            return None;
        }
        let drop_sampling = facts.features.has(Feature::Sampling) && self.refuses(Refused::Sampling);
        if !self.can(Capability::Reasoning) {
            return Some(Edits { drop_sampling, drop_effort: facts.effort.is_some(), ..Edits::default() });
        }
        let effort = if self.must_not_reason(facts) {
            Some(self.nearest_effort(Effort::None).filter(|&effort| effort == Effort::None)?)
        } else if let Some(asked) = facts.effort {
            Some(self.nearest_effort(asked)?)
        } else if !from.reasons(None) && self.reasons(None) && self.efforts.is_some() {
            // The caller sized its cap for a model that doesn't reason, and reasoning could use all of it.
            self.nearest_effort(Effort::None)
        } else {
            None
        };
        // On Messages even an unchanged effort is set, since that removes a thinking budget that this model might
        // refuse.
        let effort = effort.filter(|_| effort != facts.effort || facts.route == Route::Messages);
        Some(Edits { drop_sampling, effort, ..Edits::default() })
    }

    /// The effort for a call that is translated for this model, in place of `edited` or the caller's. It avoids what the
    /// model refuses, which a caller who speaks another format couldn't know.
    pub fn translated_effort(&self, facts: &CallFacts, format: Route, edited: Option<Effort>) -> Option<Effort> {
        let wanted = if self.refuses_to_reason(facts, format) { Some(Effort::None) } else { edited.or(facts.effort) };
        wanted.filter(|_| self.can(Capability::Reasoning)).and_then(|wanted| self.nearest_effort(wanted))
    }

    /// Whether the call would be translated to Responses with a cap too small for that.
    pub fn refuses_cap_of(&self, facts: &CallFacts) -> bool {
        facts.cap.is_some_and(|cap| cap < MIN_RESPONSES_CAP)
            && facts.route != Route::Responses
            && self.format_for(facts) == Route::Responses
    }

    /// The effort to send for a step that wants `wanted`, if that is lower than the call's and leaves it valid.
    pub fn lower_effort(&self, facts: &CallFacts, current: Option<Effort>, wanted: Effort) -> Option<Effort> {
        if !self.can(Capability::Reasoning) || !facts.route.takes_cap() {
            return None;
        }
        let in_force = current.or(self.default_effort).unwrap_or(Effort::Medium);
        self.nearest_effort(wanted)
            .filter(|&effort| effort < in_force && (effort == Effort::None || !self.must_not_reason(facts)))
    }

    fn can_take_over(&self, from: &Model, facts: &CallFacts) -> bool {
        let is_translated = self.format_for(facts) != facts.route;
        let supports = |feature| match feature {
            Feature::Tools => self.can(Capability::Tools),
            Feature::Vision | Feature::Files => self.can(Capability::Vision),
            Feature::JsonSchema | Feature::JsonObject => self.can(Capability::JsonSchema),
            // Codex asks every model for its reasoning. A translation leaves that out for one that has none.
            Feature::Reasoning => self.can(Capability::Reasoning) || is_translated && !from.can(Capability::Reasoning),
            Feature::StoredInput if is_translated && facts.features.has(Feature::OnlyReasoningStored) => true,
            Feature::OutputControls => !self.refuses(Refused::OutputControls),
            Feature::StoredInput | Feature::Background => self.provider == from.provider,
            Feature::Prefill => is_translated || !self.refuses(Refused::Prefill) || from.refuses(Refused::Prefill),
            Feature::LongCache => self.prices.cache_write.is_some() || from.prices.cache_write.is_none(),
            Feature::Sampling | Feature::OnlyReasoningStored => true,
            Feature::Audio | Feature::AudioOutput | Feature::ServerTools => false,
        };
        // Embeddings from different models can't be compared, so only another deployment of the same model will do.
        let comparable = facts.route.takes_cap() || self.upstream_name == from.upstream_name;
        comparable
            && self.serves(facts.route)
            && !self.refuses_cap_of(facts)
            && facts.features.iter().all(supports)
            && !(facts.forces_tool && self.refuses(Refused::ForcedTools))
            && !(facts.n > 1 && self.refuses(Refused::SeveralAnswers))
    }

    fn must_not_reason(&self, facts: &CallFacts) -> bool {
        self.refuses_to_reason(facts, self.format_for(facts))
    }

    fn refuses_to_reason(&self, facts: &CallFacts, format: Route) -> bool {
        format == Route::Chat && facts.features.has(Feature::Tools) && self.refuses(Refused::ChatToolsWithReasoning)
    }

    /// The lowest supported effort that is at least `wanted`, else the highest.
    fn nearest_effort(&self, wanted: Effort) -> Option<Effort> {
        let efforts = self.efforts.as_deref().unwrap_or(USUAL_EFFORTS).iter().copied();
        efforts.clone().filter(|&effort| effort >= wanted).min().or_else(|| efforts.max())
    }
}
