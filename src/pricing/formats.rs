//! Which format a model is called in.

use super::model::{MIN_RESPONSES_CAP, Model, Refused};
use crate::facts::{Batching, CallFacts, Effort, Feature, Route};
use crate::vendors::ProviderKind;

impl Model {
    /// The kind whose API its provider offers it through. A cloud serves Claude through Anthropic's.
    pub fn api_at(&self, host: ProviderKind) -> ProviderKind {
        if host.sells(ProviderKind::Anthropic) && self.is_claude() { ProviderKind::Anthropic } else { host }
    }

    /// The route that its provider is called on for this call. If that isn't the caller's, the call is translated.
    pub fn format_for(&self, facts: &CallFacts) -> Route {
        self.format_at(self.api_at(self.host.or(self.vendor).unwrap_or(ProviderKind::Compatible)), facts)
    }

    /// The same, through the API of this kind of provider.
    pub fn format_at(&self, api: ProviderKind, facts: &CallFacts) -> Route {
        if !facts.route.is_format() || self.formats(api).any(|format| format == facts.route) {
            return facts.route;
        }
        let preferred = self.formats(api).find(|&format| format == Route::Responses && self.needs_responses(facts));
        preferred.or_else(|| self.formats(api).next()).unwrap_or(facts.route)
    }

    /// Whether the call goes in a slice to its provider's batch API, at the batch price.
    pub fn is_sliced(&self, facts: &CallFacts) -> bool {
        facts.batching == Batching::InSlice && self.batch_api.is_some_and(|api| api.takes(self.format_for(facts)))
    }

    /// Whether the model serves a route. The formats are translated into each other, so serving one is serving all.
    pub fn serves(&self, route: Route) -> bool {
        self.routes.iter().any(|&own| own == route.listed_as() || own.is_format() && route.is_format())
    }

    /// The formats that its provider speaks for it, best first: those in the config's `routes`, or else its kind's.
    fn formats(&self, api: ProviderKind) -> impl Iterator<Item = Route> {
        let of_kind = api.facts().formats;
        // Anthropic speaks only Messages, whatever `routes` says.
        let is_stated =
            self.states_routes && api != ProviderKind::Anthropic && self.routes.iter().any(|it| it.is_format());
        let is_offered = move |format: &Route| match format {
            _ if is_stated => format.is_format(),
            Route::Chat => !(self.is_only_on_responses() && of_kind.contains(&Route::Responses)),
            // Vertex has other publishers' models only on chat.
            Route::GenerateContent if api == ProviderKind::Vertex => {
                self.upstream_name.split_once('/').is_none_or(|(publisher, _)| publisher == "google")
            }
            _ => true,
        };
        if is_stated { &self.routes[..] } else { of_kind }.iter().copied().filter(is_offered)
    }

    pub(super) fn is_only_on_responses(&self) -> bool {
        self.routes.contains(&Route::Responses) && !self.routes.contains(&Route::Chat)
    }

    /// Whether chat would cost the call its reasoning, or refuse it. OpenAI's newer models reason beside tools only on
    /// Responses.
    fn needs_responses(&self, facts: &CallFacts) -> bool {
        facts.features.has(Feature::Tools)
            && self.refuses(Refused::ChatToolsWithReasoning)
            && (facts.effort > Some(Effort::None) || self.reasons(Some(Effort::None)))
            && facts.cap.is_none_or(|cap| cap >= MIN_RESPONSES_CAP)
    }
}
