//! A chart of dollars by hour, day or month, drawn as SVG under a row of links. Positions are percentages of the plot,
//! so it fits any screen with no script.

use askama::Template;

use super::figures::Figure;
use super::link::Link;
use super::range::Range;
use crate::db::DbError;
use crate::insight::{Field, History, Line};
use crate::rollups::{Figures, Label, Rollups};
use crate::types::{Money, Time, Window};

/// The longest ranges that are drawn by hour, and by day.
const MAX_DAYS: [i64; 2] = [2, 100];
const MAX_MONTHS: usize = 120;
const GRID_LINES: i64 = 4;
const MAX_LABELS: usize = 6;
/// The part of a period's width that its bars fill.
const BAR_SHARE: f64 = 0.7;
/// A limit above this many times the highest value would flatten the chart, so it is named but not drawn.
const MAX_LIMIT_OVER_PEAK: i64 = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Bars,
    Line,
    /// A line with the space under it filled.
    Area,
}

pub(super) struct ChartSeries {
    pub name: &'static str,
    /// The series' class in the style sheet.
    pub style: &'static str,
    pub shape: Shape,
    /// One value for each period.
    pub values: Vec<Option<Money>>,
}

/// The periods along a chart.
#[derive(Clone)]
pub(super) struct Periods {
    pub unit: Field,
    pub ranges: Vec<Range>,
}

impl Periods {
    /// The periods of a range, and the cost of the history's calls in each. One that hasn't begun has none.
    pub async fn costs(range: &Range, history: &History, now: Time) -> Result<(Self, Vec<Option<Money>>), DbError> {
        let days = (range.window.end.unix_ms() - range.window.start.unix_ms()) / Time::DAY_MS;
        // No sums have a key's hours, and reading a whole day's rows would be slow.
        let has_hours = !history.filter.tests_field(&Field::Label(Label::Key)) && !history.filter.has_tags();
        let unit = match days {
            _ if days <= MAX_DAYS[0] && has_hours => Field::Hour,
            _ if days <= MAX_DAYS[1] => Field::Day,
            _ => Field::Month,
        };
        let mut window = range.window;
        if unit == Field::Month {
            let calls = Rollups::extent(&mut history.db.pool().acquire().await?).await?;
            let [first, last] = calls.map_or([now; 2], |calls| [calls.start, calls.end.max(now)]);
            let months = Window { start: range.month_of(first).window.start, end: range.month_of(last).window.end };
            window = window.overlap(months).unwrap_or(window);
        }
        let mut periods = Self::of(&range.over(window), unit);
        periods.ranges.drain(..periods.ranges.len().saturating_sub(MAX_MONTHS));
        let costs = history.summing(Figures { cost_nanodollars: 1, ..Figures::NONE });
        let lines = costs.report(std::slice::from_ref(&periods.unit)).await?;
        let cost_in = |Range { window, .. }: &Range| {
            let lines = lines.iter().filter(|line: &&Line| window.contains(line.start));
            let cost: Money = lines.map(|line| line.figures.cost()).sum();
            (window.start <= now || cost != Money::ZERO).then_some(cost)
        };
        let costs = periods.ranges.iter().map(cost_in).collect();
        Ok((periods, costs))
    }

    pub fn of(range: &Range, unit: Field) -> Self {
        Self { ranges: range.parts(&unit).collect(), unit }
    }
}

#[derive(Template)]
#[template(path = "chart.html")]
pub(super) struct Chart {
    periods: Periods,
    /// What a period opens, once that is put in it.
    link: Link,
    series: Vec<ChartSeries>,
    limit: Option<(String, Money)>,
    /// The distance between grid lines, in nanodollars.
    step: i64,
}

impl Chart {
    pub fn of_spend((periods, values): (Periods, Vec<Option<Money>>), link: Link) -> Self {
        Self::new(periods, link, vec![ChartSeries { name: "Spent", style: "spent", shape: Shape::Bars, values }], None)
    }

    /// A later series is drawn over an earlier one. `link` is to the Spend page; an hour opens its calls instead.
    pub fn new(periods: Periods, link: Link, mut series: Vec<ChartSeries>, limit: Option<(String, Money)>) -> Self {
        let is_last_step = periods.unit == Field::Hour || periods.ranges.len() == 1;
        let link = if is_last_step { link.without("by").at("/calls") } else { link };
        series.retain(|series| series.values.iter().any(Option::is_some));
        let values = series.iter().flat_map(|series| series.values.iter().flatten());
        let peak = values.map(|value| value.nanodollars()).max().unwrap_or(0);
        let near_limit = limit.as_ref().map(|(_, limit)| limit.nanodollars());
        let top = near_limit.filter(|limit| limit / MAX_LIMIT_OVER_PEAK <= peak).map_or(peak, |limit| limit.max(peak));
        let steps = (4..18).flat_map(|power| [10, 15, 20, 25, 30, 40, 50, 75].map(|round| round * 10_i64.pow(power)));
        let step = steps.into_iter().find(|&step| step >= top / GRID_LINES).unwrap_or(i64::MAX / GRID_LINES);
        Self { periods, link, series, limit, step }
    }

    fn period_width(&self) -> f64 {
        100.0 / self.periods.ranges.len() as f64
    }

    fn bar_width(&self) -> f64 {
        self.period_width() * BAR_SHARE
    }

    fn x(&self, period: &usize) -> f64 {
        (*period as f64 + 0.5) * self.period_width()
    }

    fn y(&self, value: &Money) -> f64 {
        100.0 - 100.0 * value.nanodollars() as f64 / self.step as f64 / GRID_LINES as f64
    }

    fn grid(&self) -> impl Iterator<Item = Money> {
        (0..=GRID_LINES).map(|line| Money::from_nanodollars(self.step.saturating_mul(line)))
    }

    pub fn unit(&self) -> &Field {
        &self.periods.unit
    }

    fn labels(&self) -> impl Iterator<Item = (usize, String)> {
        let format = match self.periods.unit {
            Field::Hour => "%H:%M",
            Field::Day => "%-d %b",
            _ => "%b %Y",
        };
        let ranges =
            self.periods.ranges.iter().enumerate().step_by(self.periods.ranges.len().div_ceil(MAX_LABELS).max(1));
        ranges.map(move |(index, range)| (index, range.window.start.in_zone(&range.zone).strftime(format).to_string()))
    }

    /// The side on which a period's tooltip opens. In the right half of the plot it is the left, so that none is cut off.
    fn tip_side(&self, period: &usize) -> &'static str {
        if self.x(period) > 50.0 { "left" } else { "right" }
    }

    fn in_period(&self, period: &usize) -> impl Iterator<Item = (&ChartSeries, Money)> {
        let period = *period;
        self.series.iter().filter_map(move |series| Some((series, series.values.get(period).copied()??)))
    }

    fn points(&self, series: &ChartSeries) -> String {
        let points = series.known().map(|(period, value)| format!("{:.2},{:.2}", self.x(&period), self.y(&value)));
        points.collect::<Vec<_>>().join(" ")
    }

    /// The points that close a line into an area.
    fn floor(&self, series: &ChartSeries) -> String {
        let ends = [series.known().last(), series.known().next()].into_iter().flatten();
        ends.map(|(period, _)| format!(" {:.2},100", self.x(&period))).collect()
    }
}

impl ChartSeries {
    fn known(&self) -> impl Iterator<Item = (usize, Money)> {
        self.values.iter().enumerate().filter_map(|(period, value)| Some((period, (*value)?)))
    }
}

pub(super) fn running_total(values: impl IntoIterator<Item = Option<Money>>) -> Vec<Option<Money>> {
    let mut total = Money::ZERO;
    let add = |value: Option<Money>| {
        total += value?;
        Some(total)
    };
    values.into_iter().map(add).collect()
}
