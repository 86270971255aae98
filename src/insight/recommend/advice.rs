//! The ceiling and the governor proposed for one plan, with the reasons.

use serde::Serialize;

use super::bursts::{Gap, round_up};
use super::months::{MIN_USERS, Months};
use crate::insight::line::percent;
use crate::insight::margins::COST_SHARE;
use crate::policy::Plan;
use crate::types::{Money, Name};

/// The shortest history that is scaled up to a month. A shorter one may have no weekend, or nothing but one.
const MIN_DAYS: i64 = 7;

const DAYS_PER_MONTH: i64 = 30;

const CENT: i64 = 10_000_000;

#[derive(Debug, Default, Serialize)]
pub struct Advice {
    pub plan: Name,
    pub users: usize,
    /// The 95th percentile of what a user spends in a month.
    pub p95_usd: Money,
    /// The proposed monthly limit for each user. With too few users it is `None`, as is the governor.
    pub ceiling_usd: Option<Money>,
    /// The most calls in a minute from any user who doesn't look like a loop.
    pub busiest_minute: u64,
    pub governor_per_minute: Option<u64>,
    /// Whether the ceiling is above 20% of the plan's price.
    pub over_price_share: bool,
    pub too_little_data: bool,
    pub notes: Vec<String>,
}

impl Advice {
    pub(super) fn new(plan: &Plan, history: &Months, gap: Gap) -> Self {
        let (months, days, users) = (&history.spends, history.days, history.users());
        let scaled_from = days.filter(|&days| days >= MIN_DAYS).unwrap_or(DAYS_PER_MONTH);
        let mut spends: Vec<_> =
            months.iter().map(|(_, it)| it.cost_nanodollars.saturating_mul(DAYS_PER_MONTH) / scaled_from).collect();
        spends.sort_unstable();
        let p95 = spends.get((spends.len() * 95).div_ceil(100).saturating_sub(1)).copied().unwrap_or(0);
        let (plan_name, p95_usd) = (plan.name.clone(), Money::from_nanodollars(p95));
        let advice = Self { plan: plan_name, users, p95_usd, busiest_minute: gap.busiest_real, ..Self::default() };
        if users < MIN_USERS {
            let note =
                format!("Too little data: it takes {MIN_USERS} users, and this plan has {users}. It is left as it is.");
            return Self { too_little_data: true, notes: vec![note], ..advice };
        }

        // Add a quarter, so that the user at the percentile only just reaches the warning at 80%.
        let cents = round_up((p95 + p95 / 4).max(0).unsigned_abs() / CENT as u64 + 1);
        let ceiling = Money::from_nanodollars((cents as i64).saturating_mul(CENT));
        let mut notes = vec![
            format!("A ceiling of {ceiling} a month: 95% of its {users} users spend {p95_usd} or less."),
            gap.to_string(),
        ];
        let price = plan
            .price
            .filter(|price| *price > Money::ZERO && ceiling.nanodollars() > COST_SHARE.of(price.nanodollars()));
        notes.extend(price.map(|price| {
            let share = percent(ceiling.nanodollars(), price.nanodollars());
            format!("Warning: that ceiling is {share}% of the plan's price of {price}, which is above {COST_SHARE}.")
        }));
        let dates = &history.dates;
        notes.push(match days {
            None => format!("Spend is from the whole months of {dates}."),
            Some(days @ MIN_DAYS..) => format!("Spend is scaled to a month from the {days} days of {dates}."),
            Some(_) => format!(
                "Too little data: the history is under {MIN_DAYS} days long, so a month's spend is likely higher."
            ),
        });
        let capped = months.iter().filter(|(_, figures)| figures.ceiling_hits + figures.degraded > 0).count();
        if capped * 20 > months.len() {
            notes.push(
                "Over 5% of users were degraded or refused by a ceiling, so they wanted more than they spent."
                    .to_owned(),
            );
        }
        Self {
            ceiling_usd: Some(ceiling),
            governor_per_minute: Some(gap.governor()),
            over_price_share: price.is_some(),
            too_little_data: days.is_some_and(|days| days < MIN_DAYS),
            notes,
            ..advice
        }
    }
}
