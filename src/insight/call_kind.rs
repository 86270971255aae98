//! The kinds of call that a list can be narrowed to. Each is behind a figure in reports.

use std::str::FromStr;

use clap::ValueEnum;

use crate::events::{Outcome, Row};
use crate::ledger::Query;
use crate::policy::unknown_name;
use crate::rollups::{Condition, Figures, Label, stand_ins};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum CallKind {
    Degraded,
    Refused,
    /// Refused by a governor, a pace or a concurrency cap
    Throttled,
    /// Refused for any other cause
    Denied,
    /// Refused for want of room in a budget of the caller's own plan
    AtCeiling,
    /// Ended by a provider's error, or by the gateway's death
    Failed,
    /// Met a provider's 429, however it ended
    RateLimited,
    /// Turned away by one deployment, and sent to another
    PassedOver,
    /// Put an amount at risk
    AtRisk,
}

impl FromStr for CallKind {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        ValueEnum::from_str(text, true)
            .map_err(|_| unknown_name("kind", text, Self::value_variants().iter().map(|it| it.name())))
    }
}

impl CallKind {
    /// The outcomes that count as failed.
    pub const FAILED: [Outcome; 2] = [Outcome::ProviderError, Outcome::Interrupted];

    /// As `--only` takes it.
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }

    /// For `Figures::count`, which is then above zero for such calls. `None` if the sums have no figure for them.
    pub fn weights(self) -> Option<Figures> {
        let none = Figures::NONE;
        Some(match self {
            Self::Degraded => Figures { degraded: 1, ..none },
            Self::Refused => Figures { refused: 1, ..none },
            Self::Throttled => Figures { throttled: 1, ..none },
            Self::Denied => Figures { refused: 1, throttled: -1, ..none },
            Self::AtCeiling => Figures { ceiling_hits: 1, ..none },
            Self::Failed => Figures { failed: 1, ..none },
            Self::RateLimited => Figures { provider_rate_limits: 1, ..none },
            Self::AtRisk => Figures { at_risk_nanodollars: 1, at_risk_tokens: 1, ..none },
            Self::PassedOver => return None,
        })
    }

    /// Whether the row is of this kind, and passes the test. A 429 is tested as the deployment's that sent it.
    pub fn keeps(self, row: &Row, test: impl Fn(&Row) -> bool) -> bool {
        let Some(weights) = self.weights() else { return stand_ins(row).any(|stand_in| test(&stand_in)) };
        let passes = |row: &Row| Figures::of(row).is_some_and(|figures| figures.count(&weights) > 0) && test(row);
        passes(row) || stand_ins(row).any(|stand_in| passes(&stand_in))
    }

    /// Has SQL leave out most rows of other kinds.
    pub fn narrow(self, query: &mut Query) {
        let mut mention = |text: &str| query.mentions.push(vec![text.to_owned()]);
        match self {
            Self::Degraded => mention(r#""degraded":["#),
            Self::RateLimited => mention(r#"rate_limits":"#),
            Self::PassedOver => mention(r#""passed_over":["#),
            Self::AtRisk => query.has_risk = true,
            Self::Refused | Self::Throttled | Self::Denied | Self::AtCeiling => {
                query.conditions.push(Condition::OneOf(Label::Outcome, vec![Outcome::Refused.as_str().into()]));
            }
            Self::Failed => {
                let outcomes = Self::FAILED.map(|outcome| outcome.as_str().into());
                query.conditions.push(Condition::OneOf(Label::Outcome, outcomes.into()));
            }
        }
        // The row has the model that the call ended with.
        if matches!(self, Self::RateLimited | Self::PassedOver) {
            query.conditions.retain(|condition| condition.label() != Label::Model);
        }
    }
}
