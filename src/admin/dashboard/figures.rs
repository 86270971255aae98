//! Amounts rounded for reading at a glance. The reports have the exact ones.

use std::convert::identity;
use std::fmt;
use std::time::Duration;

use crate::meter::BudgetLeft;
use crate::policy::Mode;
use crate::rollups::Figures;
use crate::types::{Decimal, Money, Name, Unit};

const CENT: u64 = 10_000_000;

pub(super) trait Figure {
    fn shown(&self) -> String;
}

impl Figure for u64 {
    fn shown(&self) -> String {
        let digits = self.to_string();
        let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
        groups.collect::<Vec<_>>().join(",")
    }
}

impl Figure for i64 {
    fn shown(&self) -> String {
        format!("{}{}", if *self < 0 { "−" } else { "" }, self.unsigned_abs().shown())
    }
}

impl Figure for usize {
    fn shown(&self) -> String {
        (*self as u64).shown()
    }
}

/// Rounds to the cent, or to two significant digits under ten cents.
impl Figure for Money {
    fn shown(&self) -> String {
        let size = self.nanodollars().unsigned_abs();
        let step = size.checked_ilog10().map_or(CENT, |power| 10_u64.pow(power.saturating_sub(1)).min(CENT));
        let (rounded, one) = ((size + step / 2) / step * step, Unit::Usd.one().unsigned_abs());
        let sign = if self.nanodollars() < 0 { "−" } else { "" };
        let fraction = format!("{:09}", rounded % one);
        format!("{sign}${}.{:0<2}", (rounded / one).shown(), fraction.trim_end_matches('0'))
    }
}

/// Exact, with commas between the thousands.
impl Figure for Decimal {
    fn shown(&self) -> String {
        let text = self.to_string();
        let (whole, fraction) = text.split_at(text.find('.').unwrap_or(text.len()));
        whole.parse::<u64>().map_or_else(|_| text.clone(), |whole| whole.shown() + fraction)
    }
}

impl Figure for Duration {
    fn shown(&self) -> String {
        match self.as_millis() {
            ms @ ..1000 => format!("{ms} ms"),
            _ => format!("{} s", format!("{:.1}", self.as_secs_f64()).trim_end_matches(".0")),
        }
    }
}

/// Dollars with every digit, for an amount that someone is about to confirm.
pub(super) fn exact_dollars(amount: Decimal) -> String {
    let text = amount.shown();
    let (whole, fraction) = text.split_once('.').unwrap_or((&text, ""));
    format!("${whole}.{fraction:0<2}")
}

/// A warning for each of the global budgets that is about to refuse everyone's calls, or is refusing them.
pub(super) fn nearly_spent(backstops: &[(Name, BudgetLeft)]) -> Vec<String> {
    let warning = |(name, budget): &(Name, BudgetLeft)| {
        let left = Percentage::of(budget.remaining, budget.size);
        (budget.mode == Mode::Hard.as_str() && left < Percentage::of(1_i64, 20_i64)).then(|| {
            format!("the global budget `{name}` has {left} left. It refuses anyone's call that doesn't fit, and no top-up lifts it")
        })
    };
    backstops.iter().filter_map(warning).collect()
}

/// In dollars, or in tokens for calls that have no price.
pub(super) fn amount_at_risk(figures: &Figures) -> String {
    match (figures.at_risk_nanodollars, figures.at_risk_tokens) {
        (0, tokens @ 1..) => counted(tokens, "token"),
        _ => figures.at_risk().shown(),
    }
}

/// As in "1 call" and "2 calls".
pub(super) fn counted(count: impl Figure, noun: &str) -> String {
    let count = count.shown();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// One of the admin API's messages, with a capital and a full stop.
pub(super) fn sentence(message: &str) -> String {
    let (mut letters, stop) = (message.chars(), if message.ends_with(['.', '?', '!']) { "" } else { "." });
    format!("{}{}{stop}", String::from_iter(letters.next().into_iter().flat_map(char::to_uppercase)), letters.as_str())
}

/// A number of which a percentage can be taken.
pub(super) trait Quantity {
    fn size(&self) -> i128;
}

macro_rules! quantities {
    ($($type:ty: $size:expr),+) => {$(
        impl Quantity for $type {
            fn size(&self) -> i128 {
                $size(*self).into()
            }
        }
    )+};
}

quantities!(i64: identity, u64: identity, i128: identity, Money: Money::nanodollars, Decimal: |it| Unit::Credits.to_parts(it));

impl<T: Quantity> Quantity for &T {
    fn size(&self) -> i128 {
        T::size(self)
    }
}

/// A part of a whole, in millionths. A part above zero is never shown as 0%.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Percentage(i128);

impl Percentage {
    const WHOLE: i128 = 1_000_000;

    pub fn of(part: impl Quantity, whole: impl Quantity) -> Self {
        let (part, whole) = (part.size().max(0), whole.size());
        Self((part * Self::WHOLE + whole / 2).checked_div(whole).unwrap_or(0).max(part.signum()))
    }

    /// Formats a relative change, such as `+12%`. Growth from zero has no percentage, and is shown as `new`.
    pub fn change(before: impl Quantity, after: impl Quantity) -> String {
        match (before.size(), after.size() - before.size()) {
            (_, 0) => "no change".to_owned(),
            (0, _) => "new".to_owned(),
            (before, more) => format!("{}{}", if more > 0 { '+' } else { '−' }, Self::of(more.abs(), before)),
        }
    }

    /// As in `12.5`.
    pub fn as_number(self) -> String {
        Decimal::from_billionths(self.0 * 100_000).to_string()
    }

    /// As a length in SVG, which is at most 100%.
    pub fn length(self) -> String {
        format!("{}%", self.min(Self(Self::WHOLE)).as_number())
    }
}

impl fmt::Display for Percentage {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let tenths = (self.0 + 500) / 1000;
        match (tenths / 10, tenths % 10) {
            (0, 0) if self.0 > 0 => out.write_str("<0.1%"),
            (whole @ (0..10 | 99), tenths @ 1..) => write!(out, "{whole}.{tenths}%"),
            _ => write!(out, "{}%", (tenths + 5) / 10),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_small_amount_never_looks_like_nothing() {
        let shown = [0, 1, 1_208_400, 99_600_000, 1_234_567_000_000, -1_500_000_000];
        let shown = shown.map(|nanodollars| Money::from_nanodollars(nanodollars).shown());
        assert_eq!(shown, ["$0.00", "$0.000000001", "$0.0012", "$0.10", "$1,234.57", "−$1.50"]);
        let shares = [(0_i64, 0_i64), (1, 100_000), (125, 1000), (998, 1000), (3, 2)];
        assert_eq!(
            shares.map(|(part, of)| Percentage::of(part, of).to_string()),
            ["0%", "<0.1%", "13%", "99.8%", "150%"]
        );
    }
}
