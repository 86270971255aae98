//! The lists of users and of orgs, with what is stored of each and what each spent.

use askama::Template;
use axum::Extension;
use foldhash::HashMap;

use super::sums::groups;
use crate::accounts::{CustomerKind, CustomerRecord, CustomerSearch, search_customers};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::listing::{Listing, most_to_read};
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::insight::{Field, aside};
use crate::rollups::Figures;
use crate::types::Name;

#[derive(Template)]
#[template(path = "customers.html")]
struct CustomersPage<'a> {
    frame: &'a Frame,
    kind: &'static str,
    table: Table,
}

pub(super) async fn show(frame: Frame, Extension(kind): Extension<CustomerKind>) -> PageResult {
    let (id, field) = if kind == CustomerKind::Org { ("orgs", Field::ORG) } else { ("users", Field::USER) };
    let (history, by) =
        (frame.history.summing(Figures { calls: 1, cost_nanodollars: 1, ..Figures::NONE }), [field.clone()]);
    let search = CustomerSearch { kind, part: frame.search(), within: None };
    let records = search_customers(&frame.state.accounts, search, most_to_read(&frame, id));
    let (records, lines) = tokio::try_join!(records, aside(async move { history.report(&by).await }))?;
    let spent: HashMap<Name, Figures> = groups(&lines, 0).into_iter().collect();
    let figures = |record: &CustomerRecord| spent.get(record.id.as_str()).copied().unwrap_or_default();
    let above = |record: &CustomerRecord| record.org.clone().or(record.parent.clone());
    let (above_name, above_title) =
        if kind == CustomerKind::Org { ("parent", "Parent") } else { ("org", "Stored org") };
    let table = Listing::new(&frame, id, id, "id")
        .column("id", kind.as_str(), |record: &CustomerRecord| record.id.clone())
        .opens(|record| frame.link_to(kind.as_str(), &record.id))
        .column("plan", "Stored plan", |record| record.plan.clone())
        .column(above_name, above_title, above)
        .opens(|record| above(record).map(|org| frame.link_to("org", &org)))
        .column("seats", if kind == CustomerKind::Org { "Seats" } else { "" }, |record| record.seats)
        .column("blocked", "Blocked", |record| record.blocked.then(|| Value::badge("blocked", "bad")))
        .column("first_seen", "First seen", |record| record.first_seen)
        .column("calls", "Calls", |record| figures(record).calls)
        .opens(|record| frame.link("/calls").matching(&field, &record.id))
        .column("cost_usd", "Cost", |record| figures(record).cost())
        .empty(format!(
            "No {} {}.",
            kind.as_str(),
            if frame.search().is_empty() { "has been seen yet" } else { "has that in its id" }
        ))
        .bounded(records, "Search for a part of the id.")?;
    frame.show(&CustomersPage { frame: &frame, kind: kind.as_str(), table })
}
