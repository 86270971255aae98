//! What a call to a model did cost.

use super::quote::{UNNAMED_TIER, asked_tier, picodollars};
use super::{Model, Prices};
use crate::types::{CallFacts, Money, Route, Time, Units, Usage};

impl Model {
    /// Whether `usage` has a count for each unit that the model charges this call in.
    pub fn can_price(&self, facts: &CallFacts, usage: &Usage) -> bool {
        let has_tokens = self.prices.output.is_none() || usage.input_tokens + usage.output_tokens > 0;
        match facts.route {
            Route::Images | Route::ImageEdits => {
                has_tokens && (self.prices.per_image.is_none() || usage.units.images > 0)
            }
            Route::Transcriptions | Route::Translations => {
                has_tokens && (self.prices.per_second.is_none() || usage.units.audio_ms > 0)
            }
            _ => true,
        }
    }

    /// Exact, and rounded up to a nanodollar once. `at` is the call's admission.
    pub fn cost(&self, facts: &CallFacts, usage: &Usage, at: Time) -> Money {
        if let Some(charge) = usage.reported_charge.filter(|_| self.charges_as_reported) {
            return charge;
        }
        let prices = self.prices_at(at);
        let served = usage.service_tier.as_deref().filter(|&tier| tier != UNNAMED_TIER);
        let tokens = prices.of_tokens(usage, served.unwrap_or(asked_tier(facts)));
        let mut others = self.paid.of(prices.of_units(&usage.units));
        if usage.has_uncounted_tool || lacks_a_fee(prices, &usage.units) {
            others = others.max(picodollars(self.holds.server_tools.unwrap_or_default()));
        }
        Money::from_picodollars(self.paid.of(tokens).saturating_add(others))
    }
}

fn lacks_a_fee(prices: &Prices, units: &Units) -> bool {
    units.web_searches > 0 && prices.web_search.is_none() || units.file_searches > 0 && prices.file_search.is_none()
}
