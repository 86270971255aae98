//! Exact prices of one unit, and exact multiples of them.

use std::cmp::Ordering;
use std::fmt;
use std::str::FromStr;

use crate::types::{Decimal, Money};

const MILLION: u64 = 1_000_000;
const MAX_FACTOR: u64 = 1000;

/// The price of one token or other unit. A picodollar a token is a millionth of a dollar per million tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Rate {
    pub(super) picodollars: u64,
}

/// How many units a listed price is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Per {
    One,
    Million,
}

impl Rate {
    /// The rate for a price per million tokens. Anything past the sixth decimal place of the dollars rounds up.
    pub fn per_million_tokens(price: Money) -> Self {
        Self { picodollars: price.nanodollars().max(0).unsigned_abs().div_ceil(1000) }
    }

    pub fn listed(price: Money, per: Per) -> Self {
        match per {
            Per::One => Self { picodollars: price.nanodollars().max(0).unsigned_abs().saturating_mul(1000) },
            Per::Million => Self::per_million_tokens(price),
        }
    }

    pub fn as_listed(self, per: Per) -> Money {
        Money::from_picodollars(self.times(if per == Per::One { 1 } else { MILLION }))
    }

    pub(super) fn times(self, units: u64) -> u128 {
        u128::from(self.picodollars) * u128::from(units)
    }

    /// The rate multiplied by `factor`, rounded up.
    pub(super) fn by(self, factor: Factor) -> Self {
        Self { picodollars: factor.of(self.picodollars.into()).try_into().unwrap_or(u64::MAX) }
    }

    /// The rate multiplied by `to / from`. If `from` is free there is no such ratio, and the result is at least `to`.
    pub(super) fn scaled(self, from: Self, to: Self) -> Self {
        Factor::between(from, to).map_or(self.max(to), |factor| self.by(factor))
    }
}

/// A multiplier in lowest terms. It is a fraction because some tiers cost five thirds of the standard one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Factor {
    times: u64,
    over: u64,
}

impl Factor {
    pub const ONE: Self = Self { times: 1, over: 1 };
    pub(super) const HALF: Self = Self { times: 1, over: 2 };

    /// The fraction `times / over`, or `None` if `over` is zero.
    pub fn new(times: u64, over: u64) -> Option<Self> {
        let (mut divisor, mut rest) = (times, over);
        while rest != 0 {
            (divisor, rest) = (rest, divisor % rest);
        }
        (over != 0).then(|| Self { times: times / divisor, over: over / divisor })
    }

    pub(super) fn between(from: Rate, to: Rate) -> Option<Self> {
        Self::new(to.picodollars, from.picodollars)
    }

    /// The product of two factors, or `None` on overflow.
    pub(super) fn and(self, other: Self) -> Option<Self> {
        Self::new(self.times.checked_mul(other.times)?, self.over.checked_mul(other.over)?)
    }

    /// Multiplies `amount`, rounding up. It saturates on overflow.
    pub(super) fn of(self, amount: u128) -> u128 {
        // The usual call needs no 128-bit division, which is slow.
        if self == Self::ONE { amount } else { amount.saturating_mul(self.times.into()).div_ceil(self.over.into()) }
    }
}

impl Ord for Factor {
    fn cmp(&self, other: &Self) -> Ordering {
        (u128::from(self.times) * u128::from(other.over)).cmp(&(u128::from(other.times) * u128::from(self.over)))
    }
}

impl PartialOrd for Factor {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// Parses `2`, `0.5` or `5/3`.
impl FromStr for Factor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let billionths = |number: &str| {
            u64::try_from(Money::from(number.trim().parse::<Decimal>().ok()?).nanodollars()).ok().filter(|&n| n > 0)
        };
        let (times, over) = text.split_once('/').unwrap_or((text, "1"));
        let factor = billionths(times).zip(billionths(over)).and_then(|(times, over)| Self::new(times, over));
        factor.filter(|factor| *factor <= Self { times: MAX_FACTOR, over: 1 }).ok_or_else(|| {
            format!("`{text}` is not a multiplier above 0 and up to {MAX_FACTOR}, such as 2, 0.5 or 5/3")
        })
    }
}

impl fmt::Display for Factor {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        if MILLION.is_multiple_of(self.over) {
            Decimal::from_billionths(self.of(1_000_000_000) as i128).fmt(out)
        } else {
            write!(out, "{}/{}", self.times, self.over)
        }
    }
}
