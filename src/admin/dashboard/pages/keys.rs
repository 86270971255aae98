//! The keys that calls are made with, and a form for a new one.

use askama::Template;

use crate::accounts::{self, Customer, CustomerKind, KeyRecord, LABEL_TAG};
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::{CreateKey, RevokeKey};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::listing::{Listing, most_to_read};
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::config::Role;
use crate::insight::Field;
use crate::rollups::Label;
use crate::types::{Key, Name};

#[derive(Template)]
#[template(path = "keys.html")]
struct KeysPage<'a> {
    frame: &'a Frame,
    table: Table,
}

/// A key, and its record unless it is in the config.
type Listed = (Key, Option<KeyRecord>);

pub(super) async fn show(frame: Frame) -> PageResult {
    frame.show(&KeysPage { frame: &frame, table: key_table(&frame, None).await? })
}

/// One customer's keys, or else all that the page's search finds.
pub(super) async fn key_table(frame: &Frame, owner: Option<&Customer>) -> PageResult<Table> {
    let part = owner.map_or(frame.search(), Customer::id);
    let stored = accounts::search_keys(&frame.state.accounts, part, most_to_read(frame, "keys")).await?;
    let configured = frame.settings.config.keys.iter().map(|it| (Key::clone(&it.key), None));
    let mut keys =
        Vec::from_iter(stored.into_iter().map(|record| (record.clone().into(), Some(record))).chain(configured));
    keys.retain(|(key, _): &Listed| match owner.map(Customer::kind) {
        Some(CustomerKind::User) => key.user.as_deref() == Some(part),
        Some(CustomerKind::Org) => key.org.as_deref() == Some(part),
        None => [Some(&key.name), key.user.as_ref(), key.org.as_ref()]
            .iter()
            .flatten()
            .any(|it| it.to_ascii_lowercase().contains(&*part.to_ascii_lowercase())),
    });
    let is_live = |(key, record): &Listed| {
        !frame.state.accounts.has_expired(key) && record.as_ref().is_some_and(|it| it.revoked_at.is_none())
    };
    let status = |(key, record): &Listed| match record {
        Some(KeyRecord { revoked_at: Some(_), .. }) => Value::badge("revoked", "muted"),
        _ if frame.state.accounts.has_expired(key) => Value::badge("expired", "muted"),
        Some(_) => Value::badge("works", "good"),
        None => Value::badge("in the config", "good"),
    };
    let terms = |(key, _): &Listed| {
        let list =
            |what: &str, names: &Option<Vec<Name>>| names.as_ref().map(|names| format!("{what} {}", names.join(", ")));
        let terms = [
            key.plan.as_ref().map(|plan| format!("plan {plan}")),
            list("models", &key.models),
            list("tasks", &key.tasks),
        ];
        Vec::from_iter(terms.into_iter().flatten()).join("; ")
    };
    let listing = Listing::new(frame, "keys", "Keys", "-created_at")
        .column("name", "Name", |(key, _): &Listed| key.name.clone())
        .opens(|(key, _)| frame.link("/spend").matching(&Field::Label(Label::Key), &key.name))
        .noting(|(key, _)| key.tags.get(LABEL_TAG).map(ToString::to_string))
        .extra("id", |(_, record)| record.as_ref().map(|record| record.id.clone()))
        .column("user", "User", |(key, _)| key.user.clone())
        .opens(|(key, _)| key.user.as_ref().map(|user| frame.link_to("user", user)))
        .column("org", "Org", |(key, _)| key.org.clone())
        .opens(|(key, _)| key.org.as_ref().map(|org| frame.link_to("org", org)))
        .column("terms", "Limited to", terms)
        .column("created_at", "Made", |(_, record)| record.as_ref().map(|record| record.created_at))
        .column("expires_at", "Expires", |(key, _)| key.expires_at)
        .column("status", "Status", status)
        .action(frame.can(Role::Admin), "Revoke", |it| {
            Some(frame.action(RevokeKey::PATH).and("key", &it.1.as_ref().filter(|_| is_live(it))?.id))
        })
        .empty(if owner.is_some() { "It has no key of its own." } else { "No key matches." });
    if owner.is_some() { listing.short() } else { listing }.bounded(keys, "Search for a name, a user or an org.")
}
