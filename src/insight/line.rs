//! A line of a report, and its columns.

use std::cmp::{Ordering, Reverse};
use std::sync::Arc;

use serde::ser::{Serialize, SerializeMap, Serializer};

use super::field::Field;
use crate::rollups::{Figures, OTHER_TAGS};
use crate::types::{Decimal, Money, Name, Time};

/// One group of calls. It is written with a key for each field, and then its figures.
#[derive(Clone, Debug, Default)]
pub struct Line {
    pub(super) fields: Arc<[Field]>,
    /// Of its hour, day or month, or else of the whole report.
    pub start: Time,
    /// In the order of the fields asked for. `None` where the calls have no such thing.
    pub values: Vec<Option<Name>>,
    pub figures: Figures,
    /// By `org`: the org above it. If it has had several, the one under which it made the most calls.
    pub parent: Option<Name>,
    /// By `org`: the cost without that of the orgs under it.
    pub own_cost: Money,
    /// By `policy`: how many users made the calls.
    pub users: i64,
    /// In a comparison: the group's figures in the period before.
    pub previous: Option<Box<Figures>>,
}

impl Line {
    /// A line with no calls. It has the same columns as any other.
    pub fn blank(by: &[Field], is_compared: bool) -> Self {
        let previous = is_compared.then(Box::default);
        Self { fields: by.into(), values: vec![None; by.len()], previous, ..Self::default() }
    }

    /// Whether it sums tag values that the rollups didn't keep apart.
    pub fn has_lumped_tags(&self) -> bool {
        let mut values = self.fields.iter().zip(&self.values);
        values.any(|(field, value)| matches!(field, Field::Tag(_)) && value.as_deref() == Some(OTHER_TAGS))
    }

    /// Empty for `None`.
    pub fn names<const COUNT: usize>(&self) -> [Name; COUNT] {
        std::array::from_fn(|index| self.values.get(index).cloned().flatten().unwrap_or_default())
    }

    /// Oldest first, and then dearest first.
    pub(super) fn order(&self, other: &Self) -> Ordering {
        let rank = |line: &Self| {
            let cost_before = line.previous.as_ref().map(|previous| previous.cost_nanodollars);
            (line.start, Reverse((line.figures.cost_nanodollars, line.figures.calls, cost_before)))
        };
        (rank(self), &self.values).cmp(&(rank(other), &other.values))
    }
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, figures) = (serializer.serialize_map(None)?, &self.figures);
        for (field, value) in self.fields.iter().zip(&self.values) {
            map.serialize_entry(&field.to_string(), value)?;
        }
        map.serialize_entry("calls", &figures.calls)?;
        map.serialize_entry("degraded", &figures.degraded)?;
        map.serialize_entry("refused", &figures.refused)?;
        map.serialize_entry("input_tokens", &figures.input_tokens)?;
        map.serialize_entry("output_tokens", &figures.output_tokens)?;
        map.serialize_entry("cost_usd", &figures.cost())?;
        map.serialize_entry("at_risk_usd", &figures.at_risk())?;
        map.serialize_entry("capped", &figures.capped)?;
        map.serialize_entry("truncated", &figures.truncated)?;
        map.serialize_entry("cached_input_tokens", &figures.cached_input_tokens)?;
        map.serialize_entry("failed", &figures.failed)?;
        map.serialize_entry("price_usd", &figures.price())?;
        if self.fields.contains(&Field::PROVIDER) {
            map.serialize_entry("rate_limits", &figures.provider_rate_limits)?;
        }
        if self.fields.contains(&Field::RolledUpOrg) {
            map.serialize_entry("parent", &self.parent)?;
            map.serialize_entry("own_cost_usd", &self.own_cost)?;
        }
        if self.fields.contains(&Field::POLICY) {
            let cost_per_user = figures.cost_nanodollars.checked_div(self.users).map(Money::from_nanodollars);
            map.serialize_entry("users", &self.users)?;
            map.serialize_entry("cost_per_user_usd", &cost_per_user)?;
            map.serialize_entry("degraded_percent", &percent(figures.degraded, figures.calls))?;
            map.serialize_entry("refused_percent", &percent(figures.refused, figures.calls))?;
        }
        if let Some(previous) = &self.previous {
            let change = figures.cost() - previous.cost();
            let share =
                (previous.cost_nanodollars > 0).then(|| percent(change.nanodollars(), previous.cost_nanodollars));
            map.serialize_entry("previous_calls", &previous.calls)?;
            map.serialize_entry("previous_cost_usd", &previous.cost())?;
            map.serialize_entry("change_usd", &change)?;
            map.serialize_entry("change_percent", &share)?;
        }
        map.end()
    }
}

/// `part` as a percentage of `whole`, cut to one decimal place. It is zero if `whole` is.
pub(super) fn percent(part: i64, whole: i64) -> Decimal {
    let tenths = (i128::from(part) * 1000).checked_div(whole.into()).unwrap_or_default();
    Decimal::from_billionths(tenths * 100_000_000)
}
