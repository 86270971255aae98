//! What a draft would have done to recent calls, beside what the policy in force does to them.

use askama::Template;

use crate::admin::dashboard::chart::{Chart, ChartSeries, Periods, Shape, running_total};
use crate::admin::dashboard::figures::{Figure, Percentage, counted};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::range::Range;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::replays::{DraftReplay, Stage};
use crate::admin::dashboard::table::Table;
use crate::insight::{DayChange, Field, Replay, Totals, UserChange};
use crate::policy::Percent;
use crate::types::Money;

#[derive(Template)]
#[template(path = "draft_result.html")]
pub(super) struct DraftResult<'a> {
    replay: &'a Replay,
    range: Range,
    share: Option<Percent>,
    chart: Chart,
    affected: Table,
}

impl<'a> DraftResult<'a> {
    /// `None` until the replay is done.
    pub fn of(frame: &Frame, asked: &'a DraftReplay) -> PageResult<Option<Self>> {
        let Stage::Done(replay) = &asked.stage else { return Ok(None) };
        let range = frame.range.over(asked.window());
        let share = asked.share.map(|share| format!(" --share {share}")).unwrap_or_default();
        let command =
            frame.command(&format!("replay --policy draft.yaml --compare{share}"), &range.put_in(&Link::default()));
        let mut affected = affected(frame, &range).command(command).build(replay.most_affected.iter().collect())?;
        let listed = replay.most_affected.len();
        affected.caveat =
            (listed < replay.users_affected).then(|| format!("These are the {} who are hit hardest.", listed.shown()));
        Ok(Some(Self { replay, chart: chart(&range, &replay.days), range, share: asked.share, affected }))
    }

    fn saved(&self) -> Money {
        self.replay.actual.cost_usd - self.replay.proposed.cost_usd
    }
}

fn affected<'a>(frame: &'a Frame, range: &'a Range) -> Listing<'a, &'a UserChange> {
    let change = |before: u64, after: u64| after.cast_signed() - before.cast_signed();
    let both = |before: String, after: String| (before != after).then(|| format!("{before} → {after}"));
    Listing::new(frame, "affected", "Who is hit", "")
        .column("user", "User", |it: &&UserChange| it.user.clone())
        .opens(|it| (!it.user.is_empty()).then(|| range.put_in(&Link::to("/user")).and("id", &it.user)))
        .column("more_refused", "More refused", move |it| change(it.actual.refused, it.proposed.refused))
        .noting(move |it| both(it.actual.refused.shown(), it.proposed.refused.shown()))
        .column("more_degraded", "More degraded", move |it| change(it.actual.degraded, it.proposed.degraded))
        .noting(move |it| both(it.actual.degraded.shown(), it.proposed.degraded.shown()))
        .column("saved_usd", "Saved", |it| it.actual.cost_usd - it.proposed.cost_usd)
        .noting(move |it| both(it.actual.cost_usd.shown(), it.proposed.cost_usd.shown()))
        .empty("Nobody would notice a difference.")
        .short()
}

fn chart(range: &Range, changes: &[DayChange]) -> Chart {
    let mut periods = Periods::of(range, Field::Day);
    periods.ranges.retain(|day| {
        changes.first().is_some_and(|first| first.day.yesterday().unwrap_or(first.day) <= day.first_day())
    });
    let so_far = |side: fn(&DayChange) -> &Totals| {
        let cost_on = |day| changes.iter().filter(|it| it.day == day).map(|it| side(it).cost_usd).sum::<Money>();
        running_total(periods.ranges.iter().map(|day| Some(cost_on(day.first_day()))))
    };
    let series = vec![
        ChartSeries { name: "Policy in force", style: "muted", shape: Shape::Area, values: so_far(|day| &day.actual) },
        ChartSeries { name: "Draft", style: "draft", shape: Shape::Area, values: so_far(|day| &day.proposed) },
    ];
    Chart::new(periods, Link::to("/spend"), series, None)
}
