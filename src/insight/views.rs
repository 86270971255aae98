//! Ready-made answers to the questions that come up when limits are tuned.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::HashSet;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::line::percent;
use super::{Field, History, Saving, ThinMargin};
use crate::db::DbError;
use crate::rollups::Figures;
use crate::types::{Decimal, Name};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum, utoipa::ToSchema)]
#[serde(rename_all = "kebab-case")]
pub enum View {
    /// The share of each plan's users who hit a ceiling
    HitRate,
    /// Which limits fire, with governors, ceilings and providers' 429s kept apart
    Limits,
    /// Who hits a ceiling month after month
    RepeatHitters,
    /// Whose cost in a month passes 20% of what they pay
    Margins,
    /// What degrading saved
    Savings,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct HitRate {
    pub plan: Name,
    pub users: i64,
    pub users_degraded: i64,
    /// The users that one of the plan's budgets refused at least once.
    pub users_at_ceiling: i64,
    /// `users_at_ceiling` as a percentage of `users`.
    pub hit_percent: Decimal,
    pub calls: i64,
    pub calls_at_ceiling: i64,
    /// Calls whose cap the gateway set or lowered.
    pub capped: i64,
    /// Calls whose answer that cap cut.
    pub truncated: i64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum LimitKind {
    #[default]
    Ceiling,
    /// A governor, a pace or a concurrency cap.
    Governor,
    Loop,
    /// No limit: a block, a model that isn't allowed, a bad request or a full queue.
    Other,
    /// A provider's 429s, whether or not a retry hid them.
    Provider,
}

impl LimitKind {
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Ceiling => "ceiling",
            Self::Governor => "governor",
            Self::Loop => "loop",
            Self::Other => "other",
            Self::Provider => "provider",
        }
    }
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct LimitFired {
    pub kind: LimitKind,
    /// The limit's name, or the provider's.
    pub limit: Name,
    pub plan: Name,
    pub users: i64,
    pub degraded: i64,
    pub refused: i64,
    /// For a provider, the attempts that it answered with a 429. One call may have many.
    pub rate_limits: i64,
    /// For a provider, the calls that failed there, for that or any other cause.
    pub failed: i64,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct RepeatHitter {
    pub user: Name,
    /// The user's plan in `last_month`.
    pub plan: Name,
    pub months: i64,
    /// The longest run of consecutive months among `months`.
    pub months_in_a_row: i64,
    pub last_month: Name,
    pub refused: i64,
}

impl View {
    /// A line with no calls, as JSON. It has the same columns as any other.
    pub fn blank_line(self) -> serde_json::Result<Box<RawValue>> {
        match self {
            Self::HitRate => to_raw_value(&HitRate::default()),
            Self::Limits => to_raw_value(&LimitFired::default()),
            Self::RepeatHitters => to_raw_value(&RepeatHitter::default()),
            Self::Margins => to_raw_value(&ThinMargin::default()),
            Self::Savings => to_raw_value(&Saving::default()),
        }
    }
}

impl History {
    /// A view's lines as JSON, for callers that only print them.
    pub async fn view(&self, view: View) -> Result<Vec<Box<RawValue>>, DbError> {
        fn written(lines: Vec<impl Serialize>) -> Result<Vec<Box<RawValue>>, DbError> {
            lines.iter().map(|line| to_raw_value(line).map_err(|error| DbError::Encode(error.into()))).collect()
        }
        match view {
            View::HitRate => written(self.hit_rates().await?),
            View::Limits => written(self.limits_fired().await?),
            View::RepeatHitters => written(self.repeat_hitters().await?),
            View::Margins => written(self.thin_margins().await?),
            View::Savings => written(self.savings().await?),
        }
    }

    pub async fn hit_rates(&self) -> Result<Vec<HitRate>, DbError> {
        let mut plans: BTreeMap<Name, HitRate> = BTreeMap::new();
        let wanted = Figures { calls: 1, degraded: 1, ceiling_hits: 1, capped: 1, truncated: 1, ..Figures::NONE };
        for line in self.summing(wanted).report(&[Field::USER, Field::PLAN]).await? {
            let (Some(plan), figures) = (&line.values[1], line.figures) else { continue };
            let rate =
                plans.entry(plan.clone()).or_insert_with(|| HitRate { plan: plan.clone(), ..HitRate::default() });
            // Refusals of several users that were folded into one row have no user.
            if line.values[0].is_some() {
                rate.users += 1;
                rate.users_degraded += i64::from(figures.degraded > 0);
                rate.users_at_ceiling += i64::from(figures.ceiling_hits > 0);
            }
            rate.calls += figures.calls;
            rate.calls_at_ceiling += figures.ceiling_hits;
            rate.capped += figures.capped;
            rate.truncated += figures.truncated;
        }
        let with_share = |rate: HitRate| HitRate { hit_percent: percent(rate.users_at_ceiling, rate.users), ..rate };
        Ok(plans.into_values().map(with_share).collect())
    }

    /// What degraded or refused calls, the most refusals first. Each refused or degraded call is in one line.
    pub async fn limits_fired(&self) -> Result<Vec<LimitFired>, DbError> {
        let wanted =
            Figures { refused: 1, throttled: 1, degraded: 1, provider_rate_limits: 1, failed: 1, ..Figures::NONE };
        let mut lines: BTreeMap<_, (LimitFired, HashSet<Name>)> = BTreeMap::new();
        for line in self.summing(wanted).report(&[Field::LIMIT, Field::PROVIDER, Field::PLAN, Field::USER]).await? {
            let [limit, provider, plan, user] = line.names();
            let Figures { refused, throttled, degraded, provider_rate_limits, failed, .. } = line.figures;
            let [own_kind, throttle_kind] = match limit.as_str() {
                "" => [LimitKind::Other; 2],
                "loops" => [LimitKind::Loop; 2],
                _ => [LimitKind::Ceiling, LimitKind::Governor],
            };
            for (kind, name, counts) in [
                (own_kind, &limit, [degraded, refused - throttled, 0, 0]),
                (throttle_kind, &limit, [0, throttled, 0, 0]),
                (LimitKind::Provider, &provider, [0, 0, provider_rate_limits, failed]),
            ] {
                if counts != [0; 4] {
                    let (fired, users) = lines.entry((kind, name.clone(), plan.clone())).or_default();
                    let sums = [&mut fired.degraded, &mut fired.refused, &mut fired.rate_limits, &mut fired.failed];
                    sums.into_iter().zip(counts).for_each(|(sum, count)| *sum += count);
                    users.extend(Some(user.clone()).filter(|user| !user.is_empty()));
                }
            }
        }
        let finish = |((kind, limit, plan), (fired, users)): (_, (_, HashSet<_>))| LimitFired {
            kind,
            limit,
            plan,
            users: users.len() as i64,
            ..fired
        };
        let mut fired = Vec::from_iter(lines.into_iter().map(finish));
        fired.retain(|it| it.kind != LimitKind::Provider || it.rate_limits > 0);
        fired.sort_by_key(|it| Reverse((it.refused, it.degraded, it.rate_limits)));
        Ok(fired)
    }

    /// Users whom a ceiling refused in two months or more, the longest run first.
    pub async fn repeat_hitters(&self) -> Result<Vec<RepeatHitter>, DbError> {
        let mut users: BTreeMap<Name, (RepeatHitter, i64)> = BTreeMap::new();
        let hits = self.summing(Figures { ceiling_hits: 1, ..Figures::NONE });
        let lines = hits.report(&[Field::Month, Field::USER, Field::PLAN]).await?;
        for line in lines.iter().filter(|line| line.values[1].is_some()) {
            let [month, user, plan] = line.names();
            let (hitter, run) = users.entry(user.clone()).or_default();
            if month != hitter.last_month {
                *run = if month_after(&hitter.last_month).is_some_and(|next| next == month) { *run + 1 } else { 1 };
                (hitter.months, hitter.months_in_a_row) = (hitter.months + 1, hitter.months_in_a_row.max(*run));
                (hitter.user, hitter.plan, hitter.last_month) = (user, plan, month);
            }
            hitter.refused += line.figures.ceiling_hits;
        }
        let mut hitters: Vec<_> = users.into_values().map(|(hitter, _)| hitter).filter(|it| it.months > 1).collect();
        hitters.sort_by_key(|it| Reverse((it.months_in_a_row, it.months, it.refused)));
        Ok(hitters)
    }
}

fn month_after(month: &str) -> Option<Name> {
    let next = format!("{month}-01").parse::<jiff::civil::Date>().ok()?.last_of_month().tomorrow().ok()?;
    Some(compact_str::format_compact!("{}", next.strftime("%Y-%m")))
}
