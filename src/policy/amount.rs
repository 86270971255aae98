//! What a limit counts, and amounts and rates of it.

use std::collections::BTreeMap;
use std::fmt;

use rust_decimal::{Decimal, RoundingStrategy};
use serde::{Deserialize, Serialize};

use super::number::{ParsedNumber, bytes_in, is_same_word, means_dollars, milliseconds_in, parse_period_ms};
use super::yaml::{quoted, unknown_name};
use crate::types::{Money, Name, Unit};

/// The largest amount, in the smallest parts of its unit: a billion dollars, or 10^12 credits. Nine times this still
/// fits an `i64`.
pub(super) const MAX_PARTS: i64 = 1_000_000_000_000_000_000;
/// The decimal places kept of a rate's amount, in smallest parts. This bounds how far `whole_flow` lengthens the
/// period.
const RATE_PLACES: u32 = 9;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Measure {
    /// What calls cost.
    Usd,
    /// Their cost with the plan's markup.
    Price,
    Tokens,
    Requests,
    Credit(Name),
}

impl Measure {
    pub fn unit(&self) -> Unit {
        match self {
            Self::Usd | Self::Price => Unit::Usd,
            Self::Tokens => Unit::Tokens,
            Self::Requests => Unit::Requests,
            Self::Credit(_) => Unit::Credits,
        }
    }

    pub fn is_dollars(&self) -> bool {
        self.unit() == Unit::Usd
    }

    /// Whether a call may have used more of it than is known.
    pub fn can_be_at_risk(&self) -> bool {
        self.is_dollars() || *self == Self::Tokens
    }

    /// The measure's name, as a `counts` field has it.
    pub fn as_str(&self) -> &str {
        match self {
            Self::Usd => "usd",
            Self::Price => "price",
            Self::Tokens => "tokens",
            Self::Requests => "requests",
            Self::Credit(name) => name,
        }
    }

    /// Formats an amount for people, as in `$1.50` or `1000 requests`.
    pub fn show(&self, parts: i64) -> String {
        match self {
            Self::Usd | Self::Price => Money::from_nanodollars(parts).to_string(),
            other => format!("{} {other}", other.unit().to_decimal(parts)),
        }
    }

    pub(super) fn built_in(word: &str) -> Option<Self> {
        if means_dollars(word) {
            return Some(Self::Usd);
        }
        [Self::Tokens, Self::Requests].into_iter().find(|measure| is_same_word(word, measure.as_str()))
    }
}

impl fmt::Display for Measure {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.as_str())
    }
}

/// Something that the app meters itself.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Credit {
    /// What one credit is, as the policy has it. If it is a size, amounts in other sizes are converted to it.
    pub unit: Option<Name>,
}

/// A rate: `amount` smallest parts in every `period_ms`. Both are above zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub amount: i64,
    pub period_ms: i64,
}

pub(super) struct ParsedRate {
    pub measure: Measure,
    pub flow: Flow,
    /// The amount of one period as it was written, rounded down to whole parts, and at least one.
    pub default_burst: i64,
}

/// A rate of requests that the config sets, such as `60/min`. Its burst is one period's amount.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequestRate {
    pub flow: Flow,
    pub burst: i64,
}

impl RequestRate {
    pub const fn a_minute(amount: i64) -> Self {
        Self { flow: Flow { amount, period_ms: 60_000 }, burst: amount }
    }

    #[must_use]
    pub fn times(self, factor: i64) -> Self {
        let flow = Flow { amount: self.flow.amount.saturating_mul(factor), ..self.flow };
        Self { flow, burst: self.burst.saturating_mul(factor) }
    }

    pub fn parse(text: &str) -> Result<Self, String> {
        let rate = AmountParser { credits: &BTreeMap::new() }.rate(text, Some(&Measure::Requests))?;
        Ok(Self { flow: rate.flow, burst: rate.default_burst })
    }
}

/// Reads amounts in the built-in units and those of a policy's credits.
#[derive(Clone, Copy)]
pub(super) struct AmountParser<'a> {
    pub credits: &'a BTreeMap<Name, Credit>,
}

impl AmountParser<'_> {
    /// Parses the value of a `counts` field.
    pub fn measure(self, name: &str) -> Result<Measure, String> {
        let credit = || self.credits.contains_key(name).then(|| Measure::Credit(name.into()));
        let price = || name.eq_ignore_ascii_case(Measure::Price.as_str()).then_some(Measure::Price);
        Measure::built_in(name).or_else(credit).or_else(price).ok_or_else(|| {
            let credits = self.credits.keys().map(Name::as_str);
            unknown_name("credit or unit", name, credits.chain(["usd", "price", "tokens", "requests"]))
        })
    }

    /// Parses an amount into smallest parts. Finer dollars and credits round away from zero, so that no use is free.
    pub fn amount(self, text: &str, counts: Option<&Measure>) -> Result<(Measure, i64), String> {
        let (measure, parts) = self.exact_parts(text, counts)?;
        if measure.unit().one() == 1 && !parts.is_integer() {
            return Err(format!("{} must be a whole number of {measure}", quoted(text)));
        }
        let parts = parts.round_dp_with_strategy(0, RoundingStrategy::AwayFromZero);
        Ok((measure, parts.mantissa() as i64))
    }

    /// Parses a rate such as `60 requests/min`, `$0.50 per minute` or `5/10s`.
    pub fn rate(self, text: &str, counts: Option<&Measure>) -> Result<ParsedRate, String> {
        let per = || text.to_ascii_lowercase().find(" per ").map(|at| (&text[..at], &text[at + " per ".len()..]));
        let (amount, period) = (text.split_once('/').or_else(per))
            .ok_or_else(|| format!("{} is not a rate, such as 60 requests/min or $5/hr", quoted(text)))?;
        let period = period.trim();
        let period_ms =
            if period.starts_with(char::is_alphabetic) { milliseconds_in(period)? } else { parse_period_ms(period)? };
        let (measure, parts) = self.exact_parts(amount, counts)?;
        let parts = parts.round_dp(RATE_PLACES).normalize();
        if parts <= Decimal::ZERO {
            return Err(format!("the rate {} must be above zero", quoted(text)));
        }
        let flow = whole_flow(parts, period_ms).ok_or_else(|| format!("{} has too many digits", quoted(text)))?;
        Ok(ParsedRate { measure, flow, default_burst: (parts.trunc().mantissa() as i64).max(1) })
    }

    /// Parses an amount into smallest parts, without rounding. Its size must be at most `MAX_PARTS`.
    fn exact_parts(self, text: &str, counts: Option<&Measure>) -> Result<(Measure, Decimal), String> {
        let typed = ParsedNumber::read(text)?;
        let (measure, units) = match counts {
            Some(credit @ Measure::Credit(name)) => (credit.clone(), self.credit_units(typed, name)?),
            Some(Measure::Price) => (Measure::Price, built_in_units(typed.multiplied_out()?, Some(&Measure::Usd))?.1),
            _ => built_in_units(typed.multiplied_out()?, counts)?,
        };
        let parts = units.checked_mul(measure.unit().one().into()).filter(|parts| parts.abs() <= MAX_PARTS.into());
        let too_large = || typed.problem(&format!("is too large: the most is {}", measure.show(MAX_PARTS)));
        let parts = parts.ok_or_else(too_large)?;
        Ok((measure, parts))
    }

    fn credit_units(self, typed: ParsedNumber<'_>, name: &str) -> Result<Decimal, String> {
        let unit = self.credits.get(name).and_then(|credit| credit.unit.as_deref()).unwrap_or(name);
        let is_own =
            |suffix: &str| suffix.is_empty() || [name, unit, "credit"].iter().any(|own| is_same_word(suffix, own));
        let mismatch = || typed.problem(&format!("is not an amount of `{name}`: write 5, or 5 {unit}"));
        if typed.has_dollar_sign {
            return Err(mismatch());
        }
        if is_own(typed.suffix) {
            return Ok(typed.number);
        }
        // A credit whose unit is a size allows no multiplier, since 250M could mean megabytes or millions.
        if let Some(unit_bytes) = bytes_in(unit) {
            return Ok(typed.times(bytes_in(typed.suffix).ok_or_else(mismatch)?)? / Decimal::from(unit_bytes));
        }
        let typed = typed.multiplied_out()?;
        if is_own(typed.suffix) { Ok(typed.number) } else { Err(mismatch()) }
    }
}

fn built_in_units(typed: ParsedNumber<'_>, counts: Option<&Measure>) -> Result<(Measure, Decimal), String> {
    const CREDIT_HINT: &str = "A credit needs `counts` with its name";
    let measure = match (typed.suffix, typed.has_dollar_sign) {
        ("", true) => Measure::Usd,
        ("", false) => counts.cloned().ok_or_else(|| {
            typed.problem(&format!("needs a unit, as in $5, 1000 requests or 2M tokens. {CREDIT_HINT}"))
        })?,
        (word, _) => Measure::built_in(word)
            .ok_or_else(|| format!("{}. {CREDIT_HINT}", unknown_name("unit", word, ["USD", "tokens", "requests"])))?,
    };
    if typed.has_dollar_sign && measure != Measure::Usd {
        return Err(typed.problem("has two units"));
    }
    match counts {
        Some(counts) if *counts != measure => Err(typed.problem(&format!("is in {measure}, but this counts {counts}"))),
        _ => Ok((measure, typed.number)),
    }
}

/// Turns a fractional rate into a whole one, by lengthening the period by the least factor that will do.
fn whole_flow(parts: Decimal, period_ms: i64) -> Option<Flow> {
    let (mut amount, mut stretch) = (parts.mantissa(), 10_i128.pow(parts.scale()));
    for factor in [2, 5] {
        while amount % factor == 0 && stretch % factor == 0 {
            (amount, stretch) = (amount / factor, stretch / factor);
        }
    }
    let bounded = |value: i128| i64::try_from(value).ok().filter(|value| *value <= MAX_PARTS);
    Some(Flow { amount: bounded(amount)?, period_ms: bounded(stretch * i128::from(period_ms))? })
}
