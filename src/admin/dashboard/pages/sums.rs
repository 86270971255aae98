//! The figures of calls as every page shows them, so that no two pages count differently.

use std::cmp::Reverse;

use askama::Template;
use foldhash::HashMap;

use crate::admin::dashboard::figures::{Figure, Percentage, counted};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::range::Range;
use crate::db::DbError;
use crate::insight::{CallKind, Field, Line};
use crate::rollups::{Figures, Rollups};
use crate::types::{Money, Name};

/// What `Totals` and `with_figures` need summed.
pub(super) const SHOWN: Figures = Figures {
    calls: 1,
    degraded: 1,
    refused: 1,
    failed: 1,
    cost_nanodollars: 1,
    at_risk_nanodollars: 1,
    ..Figures::NONE
};
const TOP: usize = 5;

/// A value of a field, which is empty for none, and the figures of its calls.
pub(super) type Group = (Name, Figures);

/// Adds up a report's lines by their value at `position`. Dearest first.
pub(super) fn groups(lines: &[Line], position: usize) -> Vec<Group> {
    let mut sums: HashMap<Name, Figures> = HashMap::default();
    for line in lines {
        sums.entry(line.values[position].clone().unwrap_or_default()).or_default().add(&line.figures, 1);
    }
    let mut groups = Vec::from_iter(sums);
    groups.sort_by_cached_key(|(name, figures)| (Reverse((figures.cost(), figures.calls)), name.clone()));
    groups
}

pub(super) fn total<'a>(figures: impl IntoIterator<Item = &'a Figures>) -> Figures {
    let mut total = Figures::NONE;
    figures.into_iter().for_each(|figures| total.add(figures, 1));
    total
}

/// The cards for calls, and for those degraded, refused and failed.
#[derive(Template)]
#[template(path = "totals.html")]
pub(super) struct Totals {
    pub sum: Figures,
    /// The list of these calls.
    pub calls: Link,
}

/// Adds the columns of a group's figures. Each opens its calls.
pub(super) fn with_figures<'a, T: 'a>(
    listing: Listing<'a, T>,
    figures: fn(&T) -> &Figures,
    calls: impl Fn(&T) -> Link + Copy + 'a,
) -> Listing<'a, T> {
    listing
        .column("cost_usd", "Cost", move |it| figures(it).cost())
        .noting(move |it| at_risk_note(figures(it).at_risk()))
        .extra("at_risk_usd", move |it| figures(it).at_risk())
        .column("calls", "Calls", move |it| figures(it).calls)
        .opens(calls)
        .column("degraded", "Degraded", move |it| figures(it).degraded)
        .opens(move |it| calls(it).only(CallKind::Degraded))
        .column("refused", "Refused", move |it| figures(it).refused)
        .opens(move |it| calls(it).only(CallKind::Refused))
        .column("failed", "Failed", move |it| figures(it).failed)
        .opens(move |it| calls(it).only(CallKind::Failed))
}

pub(super) fn at_risk_note(usd: Money) -> Option<String> {
    (usd > Money::ZERO).then(|| format!("{} at risk", usd.shown()))
}

/// What a page calls a field. To its reader, a call's own org is just its org.
pub(super) fn noun_for(field: &Field) -> String {
    if *field == Field::ORG { "org".to_owned() } else { field.to_string() }
}

/// What a group of the Spend page opens: a customer's own page, or else the group by its users.
pub(super) fn open_group(frame: &Frame, spend: &Link, field: &Field, name: &str) -> Link {
    match *field {
        _ if name.is_empty() && *field == Field::USER => spend.matching(field, name).without("by").at("/calls"),
        _ if name.is_empty() => spend.matching(field, name).with("by", "user"),
        Field::USER => frame.link_to("user", name),
        Field::ORG => frame.link_to("org", name),
        _ => spend.matching(field, name).with("by", "user"),
    }
}

/// The dearest few of some groups as bars, and then the rest, so that they add up to the whole.
#[derive(Template)]
#[template(path = "ranking.html")]
pub(super) struct Ranking {
    title: String,
    all: Link,
    bars: Vec<(String, Link, Figures)>,
    /// How many of the bars are of one name each.
    named: usize,
}

impl Ranking {
    /// `spend` is the Spend page with the groups' filter.
    pub fn of(frame: &Frame, spend: &Link, field: &Field, groups: Vec<Group>) -> Self {
        let noun = noun_for(field);
        let (all, open) = (spend.with("by", &noun), |name: &str| open_group(frame, spend, field, name));
        let (mut top, unnamed): (Vec<_>, Vec<_>) = groups.into_iter().partition(|(name, _)| !name.is_empty());
        let rest = top.split_off(TOP.min(top.len()));
        let mut bars = Vec::from_iter(top.iter().map(|(name, figures)| (name.to_string(), open(name), *figures)));
        let others = (counted(rest.len(), "other"), all.clone(), total(rest.iter().map(|(_, figures)| figures)));
        bars.extend(Some(others).filter(|_| !rest.is_empty()));
        bars.extend(unnamed.into_iter().map(|(_, figures)| (format!("No {noun}"), open(""), figures)));
        Self { title: format!("Top {noun}s"), all, bars, named: top.len() }
    }

    fn length(&self, figures: &Figures) -> Percentage {
        Percentage::of(figures.cost(), self.bars.iter().map(|(.., figures)| figures.cost()).max().unwrap_or_default())
    }
}

/// What stands in for a page's figures when its range has no calls.
#[derive(Template)]
#[template(path = "no_calls.html")]
pub(super) struct NoCalls<'a> {
    frame: &'a Frame,
    /// The month of the gateway's latest call. `None` if it has never had one.
    latest: Option<Range>,
}

impl<'a> NoCalls<'a> {
    /// `None` if there are figures to show.
    pub async fn unless(frame: &'a Frame, sum: &Figures) -> Result<Option<Self>, DbError> {
        if *sum != Figures::NONE {
            return Ok(None);
        }
        let extent = Rollups::extent(&mut frame.history.db.pool().acquire().await?).await?;
        let latest = extent.map(|calls| frame.range.month_of(calls.end - std::time::Duration::from_millis(1)));
        Ok(Some(Self { frame, latest }))
    }
}
