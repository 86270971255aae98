//! A range at a glance: spend against the global budgets, a forecast, and the top users, orgs and models.

use askama::Template;

use super::forecast::Pace;
use super::sums::{NoCalls, Ranking, SHOWN, Totals, groups, total};
use crate::admin::dashboard::chart::{Chart, ChartSeries, Periods, Shape, running_total};
use crate::admin::dashboard::figures::{Figure, Percentage, nearly_spent};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::range::Range;
use crate::admin::dashboard::render::PageResult;
use crate::insight::{Field, aside};
use crate::meter::BudgetLeft;
use crate::policy::{Filter, Measure, Mode, Policy, Schedule};
use crate::rollups::{Figures, Span};
use crate::types::{Money, Name, Time, Window};

#[derive(Template)]
#[template(path = "overview.html")]
struct OverviewPage<'a> {
    frame: &'a Frame,
    no_calls: Option<NoCalls<'a>>,
    totals: Totals,
    /// What the range before had cost by the same point.
    before: Money,
    saved: Money,
    is_this_month: bool,
    forecast: Option<(Money, Pace)>,
    by_period: Chart,
    so_far: Chart,
    backstops: Vec<(Name, BudgetLeft)>,
    rankings: [Ranking; 3],
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let (history, range, now) = (frame.history.clone(), frame.range.clone(), frame.now);
    let is_this_month = range.is_month() && range.window.contains(now);
    let read = async move {
        let (shown, costs) =
            (history.summing(SHOWN), Figures { cost_nanodollars: 1, at_risk_nanodollars: 1, ..Figures::NONE });
        let (before, costs) = (history.within(as_far_before(&range, now)), history.summing(costs));
        let pace = async { if is_this_month { Pace::before(now, &history).await } else { Ok(None) } };
        tokio::try_join!(
            costs.report(&[Field::USER, Field::ORG]),
            shown.report(&[Field::MODEL]),
            Periods::costs(&range, &history, now),
            before.total(),
            history.savings(),
            pace
        )
    };
    let (by_customer, by_model, (periods, spent), before, savings, pace) = aside(read).await?;
    let (spend, sum) = (frame.link("/spend"), total(by_model.iter().map(|line| &line.figures)));
    let rankings = [(Field::USER, &by_customer, 0), (Field::ORG, &by_customer, 1), (Field::MODEL, &by_model, 0)]
        .map(|(field, lines, position)| Ranking::of(&frame, &spend, &field, groups(lines, position)));
    let (by_period, so_far, forecast) = charts(&frame, periods, spent, pace);
    frame.show(&OverviewPage {
        frame: &frame,
        no_calls: NoCalls::unless(&frame, &sum).await?,
        totals: Totals { sum, calls: frame.link("/calls") },
        before: before.cost(),
        saved: savings.iter().map(|saving| saving.saved_usd).sum(),
        is_this_month,
        forecast: forecast.zip(pace),
        by_period,
        so_far,
        backstops: frame.backstops().await,
        rankings,
    })
}

/// The range before this one, as far into it as `now` is into this. It ends on a quarter of an hour, which is summed.
fn as_far_before(range: &Range, now: Time) -> Window {
    let before = range.shifted(-1).window;
    let end = Span::Quarter.around(before.start + now.since(range.window.start)).start;
    if now < range.window.end { Window { end: end.clamp(before.start, before.end), ..before } } else { before }
}

/// The chart of each period, that of the running total, and the forecast that this ends at.
fn charts(
    frame: &Frame,
    periods: Periods,
    spent: Vec<Option<Money>>,
    pace: Option<Pace>,
) -> (Chart, Chart, Option<Money>) {
    let expect = |(Range { window, .. }, spent): (&Range, &Option<Money>)| {
        let rest = Some(window.end.since(window.start.max(frame.now))).filter(|rest| !rest.is_zero())?;
        Some(spent.unwrap_or_default() + pace?.over(rest))
    };
    let expected: Vec<_> = periods.ranges.iter().zip(&spent).map(expect).collect();
    let spent_so_far = running_total(spent.iter().copied());
    let mut expected_so_far = running_total(expected.iter().zip(&spent).map(|(expected, spent)| expected.or(*spent)));
    // The forecast's line starts at the last whole day.
    let whole_days = expected.iter().take_while(|day| day.is_none()).count();
    expected_so_far[..if pace.is_some() { whole_days.saturating_sub(1) } else { whole_days }].fill(None);
    let forecast = expected_so_far.last().copied().flatten();

    let [daily_limit, monthly_limit] = backstop_lines(&frame.settings.policy, periods.ranges.len() as i64);
    let (daily_limit, monthly_limit) =
        (daily_limit.filter(|_| periods.unit == Field::Day), monthly_limit.filter(|_| frame.range.is_month()));
    let series = |name, style, shape, values| ChartSeries { name, style, shape, values };
    let each =
        vec![series("Forecast", "forecast", Shape::Bars, expected), series("Spent", "spent", Shape::Bars, spent)];
    let running = vec![
        series("Forecast", "trend", Shape::Line, expected_so_far),
        series("Spent", "spent", Shape::Area, spent_so_far),
    ];
    let link = frame.link("/spend");
    (
        Chart::new(periods.clone(), link.clone(), each, daily_limit),
        Chart::new(periods, link, running, monthly_limit),
        forecast,
    )
}

/// The limit lines for the daily chart and the monthly one. Each is the tightest global budget that bounds all spend
/// over that span.
fn backstop_lines(policy: &Policy, days: i64) -> [Option<(String, Money)>; 2] {
    let budgets = policy.global.budgets.iter().filter(|budget| {
        budget.measure == Measure::Usd && budget.mode != Mode::Observe && budget.filter == Filter::default()
    });
    let tightest = |periods: &dyn Fn(Schedule) -> Option<i64>, span: &str| {
        let limits = budgets.clone().filter_map(|budget| Some(budget.limit.saturating_mul(periods(budget.resets)?)));
        limits.min().map(Money::from_nanodollars).map(|limit| (format!("Backstop, {} {span}", limit.shown()), limit))
    };
    let in_a_day = |resets| match resets {
        Schedule::Daily => Some(1),
        Schedule::Interval { ms } if ms <= Time::DAY_MS => Some(Time::DAY_MS / ms),
        _ => None,
    };
    let in_a_month = |resets| match resets {
        Schedule::Monthly { day: 1 } | Schedule::Billing => Some(1),
        shorter => Some(in_a_day(shorter)? * days),
    };
    [tightest(&in_a_day, "a day"), tightest(&in_a_month, "a month")]
}
