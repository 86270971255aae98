//! The value in a table's cell, which is sorted, shown rounded, and downloaded exact.

use std::time::Duration;

use jiff::tz::TimeZone;

use super::figures::{Figure, Percentage};
use crate::insight::Cell;
use crate::types::{Decimal, Money, Name, Time};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Value {
    None,
    /// Text that may be anyone's, and of any length.
    Text(Name),
    /// A word, and its tone in the style sheet.
    Badge(Name, &'static str),
    Time(Time),
    /// A time that is shown to the second.
    Moment(Time),
    Count(i64),
    Money(Money),
    Share(Percentage),
    Delay(Duration),
    /// A number, and how it is shown with its unit.
    Amount(Decimal, String),
}

impl Value {
    pub fn badge(word: impl Into<Name>, tone: &'static str) -> Self {
        Self::Badge(word.into(), tone)
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Count(_) | Self::Money(_) | Self::Share(_) | Self::Delay(_) | Self::Amount(..))
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Time(_) | Self::Moment(_))
    }

    /// Whether nothing lies behind it.
    pub fn is_zero(&self) -> bool {
        matches!(self, Self::Count(0) | Self::Money(Money::ZERO))
    }

    pub fn shown(&self, zone: &TimeZone) -> String {
        match self {
            Self::None => String::new(),
            Self::Text(text) | Self::Badge(text, _) => text.to_string(),
            Self::Time(time) => time.in_zone(zone).strftime("%-d %b %Y, %H:%M").to_string(),
            Self::Moment(time) => time.in_zone(zone).strftime("%-d %b %Y, %H:%M:%S").to_string(),
            Self::Count(count) => count.shown(),
            Self::Money(money) => money.shown(),
            Self::Share(share) => share.to_string(),
            Self::Delay(delay) => delay.shown(),
            Self::Amount(_, shown) => shown.clone(),
        }
    }

    pub fn exact(self) -> Cell {
        match self {
            Self::None => Cell::Empty,
            Self::Text(text) | Self::Badge(text, _) => Cell::Text(text.into()),
            Self::Time(time) | Self::Moment(time) => Cell::Text(time.to_string()),
            Self::Count(count) => Cell::Number(count.to_string()),
            Self::Money(money) => Cell::Number(money.dollars().to_string()),
            Self::Share(share) => Cell::Number(share.as_number()),
            Self::Delay(delay) => Cell::Number(delay.as_millis().to_string()),
            Self::Amount(amount, _) => Cell::Number(amount.to_string()),
        }
    }
}

macro_rules! conversions {
    ($($type:ty => $convert:expr),+ $(,)?) => {$(
        impl From<$type> for Value {
            fn from(value: $type) -> Self {
                $convert(value)
            }
        }
    )+};
}

conversions! {
    Name => |name: Name| if name.is_empty() { Value::None } else { Value::Text(name) },
    String => |text| Name::from(text).into(),
    &str => |text| Name::from(text).into(),
    Time => Value::Time,
    i64 => Value::Count,
    u32 => |count: u32| Value::Count(count.into()),
    u64 => |count: u64| Value::Count(count.try_into().unwrap_or(i64::MAX)),
    Money => Value::Money,
    Percentage => Value::Share,
    Duration => Value::Delay,
}

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::None, Into::into)
    }
}
