//! Shares of a limit, compared exactly.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::number::ParsedNumber;
use crate::types::{Decimal, Money};

const WHOLE: u32 = 1_000_000;
const MAX_PERCENT: u32 = 100_000;

/// In JSON it is the number before the sign: `30` for 30%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Decimal", into = "Decimal")]
pub struct Percent {
    millionths: u32,
}

impl Percent {
    pub const HUNDRED: Self = Self::new(100);

    pub const fn new(percent: u16) -> Self {
        Self { millionths: percent as u32 * (WHOLE / 100) }
    }

    /// This share of `amount`, rounded down. It saturates on overflow.
    pub fn of(self, amount: i64) -> i64 {
        // The usual share needs no 128-bit division, which is slow.
        if self == Self::HUNDRED {
            return amount;
        }
        let share = (i128::from(amount) * i128::from(self.millionths)).div_euclid(WHOLE.into());
        share.clamp(i64::MIN.into(), i64::MAX.into()) as i64
    }

    /// `amount` with this share added. It rounds toward zero, so that a negative amount undoes a positive one.
    pub fn added_to(self, amount: i64) -> i64 {
        if self.millionths == 0 {
            return amount;
        }
        amount.saturating_add(amount.signum() * self.of(amount.saturating_abs()))
    }

    /// A cost with this markup.
    pub fn price_of(self, cost: Money) -> Money {
        Money::from_nanodollars(self.added_to(cost.nanodollars()))
    }

    /// The largest amount that is within `total`, which is not negative, once this share is added.
    pub fn taken_out_of(self, total: i64) -> i64 {
        if self.millionths == 0 {
            return total;
        }
        let most = ((i128::from(total) + 1) * i128::from(WHOLE) - 1) / i128::from(WHOLE + self.millionths);
        most as i64
    }

    /// Whether `used` is at least this share of `of`. A limit of zero has reached every share.
    pub fn reached(self, used: i64, of: i64) -> bool {
        of <= 0 || i128::from(used) * i128::from(WHOLE) >= i128::from(of) * i128::from(self.millionths)
    }
}

impl FromStr for Percent {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let typed = ParsedNumber::read(text)?;
        if typed.suffix != "%" || typed.has_dollar_sign {
            return Err(typed.problem("is not a percentage, such as 80%"));
        }
        let millionths = u32::try_from(typed.times(WHOLE / 100)?.round()).ok();
        match millionths.filter(|millionths| *millionths <= MAX_PERCENT * (WHOLE / 100)) {
            Some(millionths) => Ok(Self { millionths }),
            None => Err(typed.problem(&format!("must be from 0% to {MAX_PERCENT}%"))),
        }
    }
}

impl fmt::Display for Percent {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}%", Decimal::from(*self))
    }
}

impl From<Percent> for Decimal {
    fn from(share: Percent) -> Self {
        Self::from_billionths(i128::from(share.millionths) * 100_000)
    }
}

impl TryFrom<Decimal> for Percent {
    type Error = String;

    fn try_from(number: Decimal) -> Result<Self, String> {
        format!("{number}%").parse()
    }
}
