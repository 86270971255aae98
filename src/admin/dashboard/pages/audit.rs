//! Who changed what.

use askama::Template;
use serde_json::{Map, Value};

use crate::accounts::{self, AuditEntry, Customer, CustomerKind, read_pages};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::{Listing, most_to_read};
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;

/// Other columns have these, or they say nothing to a reader.
const UNSAID: [&str; 9] =
    ["id", "created_at", "created_by", "revoked_at", "revoked_by", "idempotency_key", "time", "author", "action"];

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage<'a> {
    frame: &'a Frame,
    about: Option<&'a Customer>,
    table: Table,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let named = |kind: CustomerKind| Some(Customer::new(kind, frame.here.get(kind.as_str())?));
    let about = named(CustomerKind::User).or_else(|| named(CustomerKind::Org)).transpose()?;
    let (accounts, about) = (&frame.state.accounts, about.as_ref());
    let read = |page| async move { accounts::audit_log(accounts, about, &page).await };
    let entries = read_pages(most_to_read(&frame, "audit"), read).await?;
    let table = Listing::new(&frame, "audit", "Audit log", "-number")
        .column("number", "Entry", |entry: &AuditEntry| entry.number)
        .column("time", "Time", |entry| entry.time)
        .column("actor", "Who", |entry| entry.actor.clone())
        .column("action", "Did", |entry| entry.action.replace('_', " "))
        .extra("kind", |entry| entry.kind.clone())
        .column("id", "To", |entry| entry.id.clone())
        .opens(|entry| page_of(&frame, entry))
        .noting(|entry| Some(entry.kind.replace('_', " ")))
        .column("summary", "Details", summary)
        .extra("details", |entry| entry.details.get().to_owned())
        .empty("Nothing has been changed.")
        .bounded(entries, "`GET /admin/audit` has them all.")?;
    frame.show(&AuditPage { frame: &frame, about, table })
}

fn details(entry: &AuditEntry) -> Map<String, Value> {
    serde_json::from_str(entry.details.get()).unwrap_or_default()
}

fn page_of(frame: &Frame, entry: &AuditEntry) -> Option<Link> {
    Some(match entry.kind.as_str() {
        kind @ ("user" | "org") => frame.link_to(kind, &entry.id),
        "key" => Link::to("/keys").and("search", details(entry).get("name")?.as_str()?),
        "batch" => Link::to("/batch").and("id", &entry.id),
        "policy" => Link::to("/policy/version").and("number", &entry.id),
        "release" => Link::to("/at-risk"),
        _ => return None,
    })
}

/// The fields that changed, or else those that have a value.
fn summary(entry: &AuditEntry) -> String {
    let (details, plain) = (details(entry), |value: &Value| match value {
        Value::Null => "none".to_owned(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    });
    let parts: Vec<_> = match (details.get("before"), details.get("after").and_then(Value::as_object)) {
        (Some(before), Some(after)) => {
            let changed = after.iter().filter(|(name, value)| before[name.as_str()] != **value);
            changed
                .map(|(name, value)| format!("{name}: {} → {}", plain(&before[name.as_str()]), plain(value)))
                .collect()
        }
        _ => {
            let has_value =
                |value: &Value| !value.is_null() && value.as_object().is_none_or(|fields| !fields.is_empty());
            let said = details.iter().filter(|(name, value)| has_value(value) && !UNSAID.contains(&name.as_str()));
            said.map(|(name, value)| format!("{name}: {}", plain(value))).collect()
        }
    };
    parts.join(", ")
}
