//! Everyone's batches, and one batch.

use askama::Template;

use crate::accounts::{self, read_pages};
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::CancelBatch;
use crate::admin::dashboard::figures::{Figure, Percentage};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::{Listing, most_to_read};
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::batches::{BatchSummary, Filter};
use crate::config::Role;
use crate::insight::Field;
use crate::types::Window;

#[derive(Template)]
#[template(path = "batches.html")]
struct BatchesPage<'a> {
    frame: &'a Frame,
    table: Table,
}

#[derive(Template)]
#[template(path = "batch.html")]
struct BatchPage<'a> {
    frame: &'a Frame,
    batch: BatchSummary,
    /// Its user's calls for its task, while it ran.
    calls: Link,
}

fn tone(batch: &BatchSummary) -> &'static str {
    match batch.status {
        "completed" => "good",
        "failed" | "expired" => "bad",
        _ if batch.ended_at.is_some() => "muted",
        _ if batch.waiting_for.is_some() => "warn",
        _ => "draft",
    }
}

fn cancel(frame: &Frame, batch: &BatchSummary) -> Option<Link> {
    let can_stop = batch.ended_at.is_none() && batch.status != "cancelling" && frame.can(Role::Admin);
    can_stop.then(|| frame.action(CancelBatch::PATH).and("batch", &batch.id))
}

pub(super) async fn list(frame: Frame) -> PageResult {
    let user = Some(frame.search()).filter(|user| !user.is_empty());
    let (accounts, filter) = (
        &frame.state.accounts,
        &Filter { user, only_unended: frame.here.get("running").is_some(), ..Filter::default() },
    );
    let read = |page| async move { accounts::list_batches(accounts, filter, &page).await };
    let batches = read_pages(most_to_read(&frame, "batches"), read).await?;
    let table = Listing::new(&frame, "batches", "Batches", "-created_at")
        .column("id", "Batch", |batch: &BatchSummary| batch.id.clone())
        .opens(|batch| Link::to("/batch").and("id", &batch.id))
        .column("user", "User", |batch| batch.user.clone())
        .opens(|batch| frame.link_to("user", &batch.user))
        .column("status", "Status", |batch| Value::badge(batch.status.replace('_', " "), tone(batch)))
        .noting(|batch| batch.waiting_for.clone().or(batch.error.clone()))
        .column("created_at", "Made", |batch| batch.created_at)
        .column("lines", "Lines", |batch| batch.lines)
        .column("succeeded", "Succeeded", |batch| batch.succeeded)
        .column("errored", "Errored", |batch| batch.errored)
        .column("cost_usd", "Cost", |batch| batch.cost_usd)
        .action(frame.can(Role::Admin), "Cancel", |batch| cancel(&frame, batch))
        .empty("There is no such batch.")
        .bounded(batches, "Name a user.")?;
    frame.show(&BatchesPage { frame: &frame, table })
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let batch = accounts::find_batch(&frame.state.accounts, &frame.parameter::<String>("id")?).await?;
    let ran = Window {
        start: batch.created_at,
        end: batch.ended_at.unwrap_or(frame.now).max(batch.created_at) + std::time::Duration::from_secs(1),
    };
    let calls = frame
        .range
        .over(ran)
        .put_in(&Link::to("/calls"))
        .matching(&Field::USER, &batch.user)
        .matching(&Field::TASK, &batch.task);
    frame.show(&BatchPage { frame: &frame, batch, calls })
}
