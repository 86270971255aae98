//! What providers may have billed beyond the known cost, and releasing it.

use askama::Template;
use axum::response::Redirect;

use super::call_table::call_table;
use super::sums::{Group, groups, total};
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::Release;
use crate::admin::dashboard::figures::amount_at_risk;
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::render::{Instead, PageResult};
use crate::admin::dashboard::table::Table;
use crate::config::Role;
use crate::insight::{CallKind, Field, aside};
use crate::rollups::Figures;
use crate::types::Window;

#[derive(Template)]
#[template(path = "at_risk.html")]
struct AtRiskPage<'a> {
    frame: &'a Frame,
    sum: Figures,
    /// In any range.
    ever: Figures,
    release: Link,
    by_provider: Table,
    by_user: Table,
    calls: Table,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    // A release takes no filter, so this page mustn't look as if it had one.
    if frame.here.all("where").next().is_some() {
        return Err(Instead::of(Redirect::to(&frame.here.without("where").to_string())));
    }
    let history = frame.history.summing(Figures { at_risk_nanodollars: 1, at_risk_tokens: 1, ..Figures::NONE });
    let read = async move {
        let ever = history.within(Window::ALL_TIME);
        tokio::try_join!(history.report(&[Field::PROVIDER, Field::USER]), ever.total())
    };
    let (lines, ever) = aside(read).await?;
    // A release covers only the calls that were made when its amount was shown.
    let end = frame.range.window.end.min(frame.now + std::time::Duration::from_millis(1));
    let release = frame.range.over(Window { end, ..frame.range.window }).put_in(&frame.action(Release::PATH));
    let sum = total(lines.iter().map(|line| &line.figures));
    frame.show(&AtRiskPage {
        frame: &frame,
        calls: if sum == Figures::NONE { Table::default() } else { call_table(&frame, Some(CallKind::AtRisk)).await? },
        by_provider: table(&frame, "providers", &Field::PROVIDER, groups(&lines, 0), &release)?,
        by_user: table(&frame, "users", &Field::USER, groups(&lines, 1), &release)?,
        sum,
        ever,
        release,
    })
}

fn table(frame: &Frame, id: &'static str, field: &Field, mut groups: Vec<Group>, release: &Link) -> PageResult<Table> {
    groups.sort_by_key(|(_, figures)| std::cmp::Reverse(figures.at_risk()));
    let name = field.to_string();
    Listing::new(frame, id, format!("At risk by {name}"), "-at_risk_usd")
        .column(&name, &name, |(name, _): &Group| name.clone())
        .opens(|(value, _)| frame.link("/calls").matching(field, value).only(CallKind::AtRisk))
        .column("at_risk_usd", "At risk", |(_, figures)| figures.at_risk())
        .column("at_risk_tokens", "Tokens", |(_, figures)| figures.at_risk_tokens)
        .action(frame.can(Role::Admin), "Release", |(value, _)| (!value.is_empty()).then(|| release.with(&name, value)))
        .command(frame.command(&format!("report --by {name}"), &frame.link("")))
        .short()
        .build(groups)
}
