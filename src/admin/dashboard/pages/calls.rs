//! The list of calls, which every figure leads down to.

use askama::Template;

use super::call_table::{call_table, kind_asked};
use super::sums::SHOWN;
use crate::admin::dashboard::figures::{Figure, amount_at_risk, counted};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::insight::{CallKind, aside};
use crate::rollups::{Figures, OTHER_TAGS};

const TABS: [(CallKind, &str); 9] = [
    (CallKind::Degraded, "Degraded"),
    (CallKind::Refused, "Refused"),
    (CallKind::AtCeiling, "At a ceiling"),
    (CallKind::Throttled, "Throttled"),
    (CallKind::Denied, "Refused, not throttled"),
    (CallKind::Failed, "Failed"),
    (CallKind::RateLimited, "Met a 429"),
    (CallKind::PassedOver, "Moved on"),
    (CallKind::AtRisk, "At risk"),
];

#[derive(Template)]
#[template(path = "calls.html")]
struct CallsPage<'a> {
    frame: &'a Frame,
    kind: Option<CallKind>,
    /// How many there are in all, where the sums can tell.
    summary: Option<String>,
    asks_for_lumped: bool,
    table: Table,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let (kind, history) = (kind_asked(&frame)?, frame.filtered());
    let weights = kind.map_or(Some(SHOWN), CallKind::weights).filter(|_| history.filter.is_summed());
    let sum = async move {
        let Some(weights) = weights else { return Ok(None) };
        // A weight of -1 picks its figure too.
        let counted = history.summing(weights.weighted(&weights));
        let read = tokio::try_join!(counted.total(), history.may_miss_lumped_tags());
        read.map(|(sum, may_miss)| (!may_miss).then_some((sum, weights)))
    };
    let (sum, table) = tokio::join!(aside(sum), call_table(&frame, kind));
    let summary = sum?.map(|(sum, weights): (Figures, Figures)| match kind {
        None => format!("{}, for {}", counted(sum.calls, "call"), sum.cost().shown()),
        Some(CallKind::RateLimited) => format!("{} answered with a 429", counted(sum.provider_rate_limits, "attempt")),
        Some(CallKind::AtRisk) => format!("{} at risk", amount_at_risk(&sum)),
        Some(_) => counted(sum.count(&weights), "call"),
    });
    let asks_for_lumped = frame.here.all("where").any(|test| test.starts_with("tag:") && test.ends_with(OTHER_TAGS));
    frame.show(&CallsPage { frame: &frame, kind, summary, asks_for_lumped, table: table? })
}
