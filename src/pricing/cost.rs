//! The cost of a finished call, from its usage.

use super::prices::BATCH_TIER;
use super::quote::{UNNAMED_TIER, asked_tier, picodollars, pinned_region};
use super::{Model, Prices, Rate};
use crate::facts::{CallFacts, Route};
use crate::types::{Money, Name, TierPart, Time, Units, Usage};

impl Model {
    /// Whether `usage` has a count for each unit that the model charges this call in.
    pub fn can_price(&self, facts: &CallFacts, usage: &Usage) -> bool {
        if usage.is_contradictory && usage.input_tokens.min(usage.output_tokens) == 0 && !facts.route.is_media() {
            // Its zeros are placeholders and not counts, so it can be priced only by a stated charge.
            return self.charges_as_reported && usage.reported_charge.is_some();
        }
        let has_tokens = self.prices.output.is_none() || usage.input_tokens + usage.output_tokens > 0;
        match facts.route {
            Route::Images | Route::ImageEdits => {
                has_tokens && (self.prices.per_image.is_none() || usage.units.images > 0)
            }
            Route::Transcriptions | Route::Translations => {
                has_tokens && (self.prices.per_second.is_none() || usage.units.audio_ms > 0)
            }
            Route::Rerank => {
                let counts =
                    [(self.prices.per_search_unit, usage.units.search_units), (self.prices.input, usage.input_tokens)];
                let mut priced = counts.into_iter().filter(|&(rate, _)| rate > Some(Rate::default())).peekable();
                priced.peek().is_none()
                    || priced.any(|(_, count)| count > 0)
                    || self.charges_as_reported && usage.reported_charge.is_some()
            }
            _ => true,
        }
    }

    /// The exact cost of `usage`, rounded up to a nanodollar once. Prices are those at `at`, the time of admission.
    pub fn cost(&self, facts: &CallFacts, usage: &Usage, at: Time) -> Money {
        if let Some(charge) = usage.reported_charge.filter(|_| self.charges_as_reported) {
            return charge;
        }
        if usage.is_waived {
            return Money::ZERO;
        }
        let listed = self.prices_at(at);
        let off_peak = listed.off_peak_at(at);
        let prices = off_peak.as_ref().unwrap_or(listed);
        let tier = served_tier(facts, usage);
        let tokens = match self.is_sliced(facts) {
            true => prices.of_tokens(usage, BATCH_TIER, prices.batch_factor(pinned_region(facts, &tier))),
            false => prices.of_tokens(usage, &tier, prices.served_factor(&tier)),
        };
        let mut others = self.paid.of(prices.of_units(&usage.units));
        if usage.has_uncounted_tool || lacks_a_fee(prices, &usage.units) {
            others = others.max(picodollars(self.holds.server_tools.unwrap_or_default()));
        }
        Money::from_picodollars(self.paid.of(tokens).saturating_add(others))
    }
}

/// The service tier to price by: the one that the reply reports, with any missing part taken from the request.
fn served_tier(facts: &CallFacts, usage: &Usage) -> Name {
    let asked = asked_tier(facts);
    let Some(served) = usage.service_tier.as_deref().filter(|&tier| tier != UNNAMED_TIER) else { return asked.into() };
    let (asked_speed, asked_region) = match asked.strip_prefix("fast") {
        _ if facts.route != Route::Messages || asked == UNNAMED_TIER => ("", ""),
        Some(region) => ("fast", region.trim_start_matches('_')),
        None => ("", asked),
    };
    let parts = match usage.unreported {
        Some(TierPart::Speed) => [asked_speed, served],
        Some(TierPart::Region) => [served, asked_region],
        None => return served.into(),
    };
    match parts {
        ["", tier] | [tier, ""] | ["standard", tier] | [tier, "standard"] => tier.into(),
        _ => parts.join("_").into(),
    }
}

fn lacks_a_fee(prices: &Prices, units: &Units) -> bool {
    units.web_searches > 0 && prices.web_search.is_none() || units.file_searches > 0 && prices.file_search.is_none()
}
