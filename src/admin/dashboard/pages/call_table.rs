//! A table of calls, sorted and paged as far as the ledger allows.

use std::future::ready;

use axum::body::Body;
use futures_util::{StreamExt, stream};

use crate::admin::ApiError;
use crate::admin::dashboard::figures::Figure;
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::{Listing, ROWS_PER_PAGE, download};
use crate::admin::dashboard::render::{Instead, PageResult};
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::db::DbError;
use crate::events::{Outcome, Row};
use crate::insight::{CallKind, CallSearch, FoundCalls, History, aside, describe_ending};
use crate::ledger::Order;
use crate::types::RowId;

const ID: &str = "calls";
/// The ledger is in order of time. For any other order, this many of the newest calls are sorted.
const MAX_SORTED: usize = 10_000;
const ROWS_PER_PIECE: usize = 2000;

pub(super) fn link_to_call(frame: &Frame, id: RowId) -> Link {
    frame.visit("/call").and("id", id)
}

/// The word for how a row's call ended, and its tone.
pub(super) fn verdict(row: &Row) -> (&'static str, &'static str) {
    match row.outcome {
        Outcome::Served if row.degraded.is_empty() => ("served", "good"),
        Outcome::Served => ("degraded", "warn"),
        Outcome::Refused => ("refused", "bad"),
        Outcome::ProviderError | Outcome::Interrupted => ("failed", "bad"),
        Outcome::Cancelled => ("cancelled", "muted"),
        Outcome::Adjustment if row.releases.is_some() => ("release", "muted"),
        Outcome::Adjustment if row.corrects.is_some() => ("correction", "muted"),
        Outcome::Adjustment => ("adjustment", "muted"),
    }
}

/// What the caller was told, or else why the call wasn't served as it was asked.
pub(super) fn reason(row: &Row) -> Option<String> {
    let steps = (!row.degraded.is_empty()).then(|| format!("By {}.", row.degraded.join(", ").replace('_', " ")));
    let moves = row.passed_over.iter().map(|passed| {
        let place = passed.deployment.as_ref().unwrap_or(&passed.provider);
        format!("Moved on from {place}: {}.", passed.cause.replace('_', " "))
    });
    match &row.error_message {
        Some(message) => Some(format!("“{message}”")),
        None if row.error_code.is_some() || row.outcome == Outcome::ProviderError => Some(describe_ending(row)),
        None => steps.into_iter().chain(moves).chain(row.reason.clone()).reduce(|one, other| format!("{one} {other}")),
    }
}

fn listing(frame: &Frame) -> Listing<'_, Row> {
    Listing::new(frame, ID, "Calls", "-time")
        .column("time", "Time", |row: &Row| Value::Moment(row.time))
        .opens(|row| link_to_call(frame, row.id))
        .extra("id", |row| row.id.to_string())
        .column("user", "User", |row| row.user.clone())
        .opens(|row| row.user.as_ref().map(|user| frame.link_to("user", user)))
        .noting(|row| row.org.as_ref().map(ToString::to_string))
        .extra("org", |row| row.org.clone())
        .extra("key", |row| row.key.clone())
        .extra("plan", |row| row.plan.clone())
        .extra("task", |row| row.task.clone())
        .column("model", "Model", |row| row.model.clone().or(row.model_requested.clone()).or(row.credit.clone()))
        .extra("provider", |row| row.provider.clone())
        .column("result", "Result", |row| Value::badge(verdict(row).0, verdict(row).1))
        .noting(|row| {
            reason(row).map(|words| if row.count > 1 { format!("{} calls. {words}", row.count.shown()) } else { words })
        })
        .extra("count", |row| row.count)
        .extra("outcome", |row| row.outcome.as_str())
        .extra("limit", |row| row.limit.clone())
        .extra("error_code", |row| row.error_code.clone())
        .column("input_tokens", "Tokens in", |row| row.input_tokens)
        .column("output_tokens", "Tokens out", |row| row.output_tokens)
        .column("cost_usd", "Cost", |row| row.cost_usd)
        .noting(|row| {
            Some(row.at_risk.total().usd)
                .filter(|usd| usd.nanodollars() != 0)
                .map(|usd| format!("{} at risk", usd.shown()))
        })
        .extra("at_risk_usd", |row| row.at_risk.total().usd)
        .extra("price_usd", Row::price_usd)
}

async fn find(history: &History, search: CallSearch) -> Result<FoundCalls, DbError> {
    let history = history.clone();
    aside(async move { history.find_calls(search).await }).await
}

/// The table of the calls of this kind that pass the frame's filter.
pub(super) async fn call_table(frame: &Frame, kind: Option<CallKind>) -> PageResult<Table> {
    let (history, sort) = (frame.filtered(), listing(frame).sort());
    let (is_by_time, order) =
        (matches!(sort, "time" | "-time"), if sort == "time" { Order::OldestFirst } else { Order::NewestFirst });
    if frame.here.get("csv") == Some(ID) {
        return Err(every_call(frame, CallSearch { kind, order, after: None, most: ROWS_PER_PIECE }));
    }
    let after = frame.here.get("after").filter(|_| is_by_time).map(|_| frame.parameter("after")).transpose()?;
    let most = if is_by_time { ROWS_PER_PAGE } else { MAX_SORTED };
    let FoundCalls { rows, next } = find(&history, CallSearch { kind, order, after, most }).await?;

    let only = kind.map(|kind| format!(" --only {}", kind.name())).unwrap_or_default();
    let empty = if next.is_some() { "None has been found so far." } else { "No call matches." };
    // `log` also has the calls whose amounts at risk have been released.
    let command = (kind != Some(CallKind::AtRisk)).then(|| frame.command(&format!("log{only}"), &frame.here));
    let listing = listing(frame).empty(empty).command(command);
    let reached = next.map(|id| frame.time(&id.time()));
    if !is_by_time {
        let caveat = |time| {
            format!(
                "Only the {} calls since {time} are sorted. Narrow the range or the filter to sort them all.",
                rows.len().shown()
            )
        };
        return Ok(Table { caveat: reached.map(caveat), ..listing.build(rows)? });
    }
    let is_full = rows.len() == most;
    let first =
        after.map(|_| (if order == Order::NewestFirst { "Newest" } else { "Oldest" }, frame.here.without("after")));
    let next = next.map(|id| (if is_full { "Next" } else { "Search on" }, frame.here.with("after", id)));
    let caveat = reached.filter(|_| !is_full).map(|time| format!("The search has come as far as {time}."));
    Ok(Table { pages: first.into_iter().chain(next).collect(), caveat, ..listing.page(&rows) })
}

/// A download of every call that the search finds, which is written as they are read.
fn every_call(frame: &Frame, search: CallSearch) -> Instead {
    let header = listing(frame).csv(&[], true);
    let pieces = stream::try_unfold((frame.clone(), Some(search)), async |(frame, search)| {
        let Some(search) = search else { return anyhow::Ok(None) };
        let FoundCalls { rows, next } = find(&frame.filtered(), search).await?;
        let piece = listing(&frame).csv(&rows, false)?;
        Ok(Some((piece, (frame, next.map(|id| CallSearch { after: Some(id), ..search })))))
    });
    download(ID, Body::from_stream(stream::once(ready(header)).chain(pieces)))
}

/// The kind that the address asks for.
pub(super) fn kind_asked(frame: &Frame) -> Result<Option<CallKind>, ApiError> {
    frame.here.get("only").map(|_| frame.parameter("only")).transpose()
}
