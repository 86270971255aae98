//! The figures that reports sum from each row.

use crate::events::{Outcome, Row};
use crate::types::{Money, Scope};

/// No real call comes near this many tokens or nanodollars, and a few absurd ones must not overflow a sum in SQL.
pub(super) const MOST_PER_ROW: u64 = 1_000_000_000_000_000;

macro_rules! figures {
    ($($(#[$doc:meta])* $name:ident,)+) => {
        /// It also serves as weights, which pick some figures out of all.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Deserialize)]
        pub struct Figures {
            $($(#[$doc])* pub $name: i64,)+
        }

        impl Figures {
            pub const NONE: Self = Self { $($name: 0),+ };
            pub const ALL: Self = Self { $($name: 1),+ };
            pub(super) const COLUMNS: &[&str] = &[$(stringify!($name)),+];

            /// In the order of `COLUMNS`.
            pub(super) fn each(&mut self) -> impl Iterator<Item = &mut i64> {
                [$(&mut self.$name),+].into_iter()
            }

            /// `sign` is 1 to add and -1 to take away.
            pub fn add(&mut self, other: &Self, sign: i64) {
                $(self.$name = self.$name.saturating_add(sign * other.$name);)+
            }

            /// Each figure times its weight.
            pub fn weighted(&self, weights: &Self) -> Self {
                Self { $($name: self.$name.saturating_mul(weights.$name)),+ }
            }
        }
    };
}

figures! {
    /// Refusals included.
    calls,
    refused,
    /// Refusals that a wait would have cured: by a governor, a pace or a concurrency cap.
    throttled,
    /// Refusals by a budget of the caller's own plan, for want of room.
    ceiling_hits,
    degraded,
    provider_rate_limits,
    input_tokens,
    cached_input_tokens,
    cache_write_tokens,
    output_tokens,
    cost_nanodollars,
    /// Less what has been released.
    at_risk_nanodollars,
    /// A free model's calls put only these at risk.
    at_risk_tokens,
    /// Calls whose cap the gateway set or lowered.
    capped,
    /// Calls whose answer that cap cut.
    truncated,
    /// Calls that a provider's error or the gateway's death ended.
    failed,
    /// The price less the cost.
    markup_nanodollars,
}

/// A stand-in row for each deployment whose 429s sent a call elsewhere, so that they count against their sender. It is
/// no call, and has no other figure.
pub fn rate_limits_elsewhere(row: &Row) -> impl Iterator<Item = Row> {
    stand_ins(row).filter(|stand_in| stand_in.provider_rate_limits > 0)
}

/// The same for every deployment that was passed over, whatever the cause.
pub fn stand_ins(row: &Row) -> impl Iterator<Item = Row> {
    row.passed_over.iter().map(|passed| {
        let Row { time, key, user, org, parents, run, plan, task, tags, outcome, policy, .. } = row.clone();
        let (provider, model) = (Some(passed.provider.clone()), Some(passed.model.clone()));
        let (provider_rate_limits, usage_source) = (passed.rate_limits, row.usage_source);
        let stand_in = Row { time, key, user, org, run, plan, task, tags, outcome, usage_source, ..Row::default() };
        Row {
            provider,
            model,
            deployment: passed.deployment.clone(),
            provider_rate_limits,
            parents,
            policy,
            ..stand_in
        }
    })
}

impl Figures {
    /// An adjustment is no call. It has figures only if it corrects the cost of one, or what one has at risk.
    pub fn of(row: &Row) -> Option<Self> {
        let bounded = |count: u64| count.min(MOST_PER_ROW) as i64;
        let signed = |amount: i64| amount.signum() * bounded(amount.unsigned_abs());
        let calls_if = |is_so: bool| if is_so { bounded(row.count) } else { 0 };
        let code = row.error_code.as_deref().unwrap_or_default();
        let lacked_room = matches!(code, "budget_exceeded" | "call_too_expensive");
        let is_call = row.outcome != Outcome::Adjustment;
        let at_risk = row.at_risk.total();
        (is_call || row.cost_usd != Money::ZERO || !row.at_risk.is_none()).then(|| Self {
            calls: calls_if(is_call),
            refused: calls_if(row.outcome == Outcome::Refused),
            throttled: calls_if(row.outcome == Outcome::Refused && code == "rate_limited"),
            ceiling_hits: calls_if(lacked_room && row.scope != Some(Scope::Global)),
            degraded: calls_if(!row.degraded.is_empty()),
            provider_rate_limits: row.provider_rate_limits.into(),
            input_tokens: bounded(row.input_tokens),
            cached_input_tokens: bounded(row.cached_input_tokens),
            cache_write_tokens: bounded(row.cache_write_tokens),
            output_tokens: bounded(row.output_tokens),
            cost_nanodollars: signed(row.cost_usd.nanodollars()),
            at_risk_nanodollars: signed(at_risk.usd.nanodollars()),
            at_risk_tokens: signed(at_risk.tokens),
            capped: calls_if(is_call && row.cap.is_some()),
            truncated: calls_if(is_call && row.truncated),
            failed: calls_if(matches!(row.outcome, Outcome::ProviderError | Outcome::Interrupted)),
            markup_nanodollars: signed((row.price_usd() - row.cost_usd).nanodollars()),
        })
    }

    /// The sum of the weighted figures.
    pub fn count(&self, weights: &Self) -> i64 {
        self.weighted(weights).each().fold(0, |sum, figure| sum.saturating_add(*figure))
    }

    pub fn cost(&self) -> Money {
        Money::from_nanodollars(self.cost_nanodollars)
    }

    /// The cost with each call's markup.
    pub fn price(&self) -> Money {
        self.cost() + Money::from_nanodollars(self.markup_nanodollars)
    }

    pub fn at_risk(&self) -> Money {
        Money::from_nanodollars(self.at_risk_nanodollars)
    }
}
