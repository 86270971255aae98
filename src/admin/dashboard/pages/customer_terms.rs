//! The tables of one user's or org's grants and overrides.

use crate::accounts::{Customer, OverrideRecord};
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::{RemoveOverride, TakeBack, describe_override, is_idle};
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::Listing;
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::config::Role;
use crate::meter::Allowance;
use crate::meter::statement::GrantBalance;
use crate::types::{Decimal, Time};

pub(super) fn action(frame: &Frame, customer: &Customer, path: &str) -> Link {
    frame.action(path).and("kind", customer.kind().as_str()).and("id", customer.id())
}

fn has_expired(frame: &Frame, expiry: Option<Time>) -> bool {
    expiry.is_some_and(|time| time <= frame.now)
}

pub(super) fn grant_table(
    frame: &Frame,
    customer: &Customer,
    allowance: &Allowance,
    mut grants: Vec<GrantBalance>,
) -> PageResult<Table> {
    grants.sort_by_key(|it| std::cmp::Reverse((it.grant.created_at, it.grant.id.clone())));
    let amount = |amount: Decimal, it: &GrantBalance| {
        Value::Amount(amount, frame.amount_of(&amount, &it.grant.budget, it.grant.unit))
    };
    let status = |it: &GrantBalance| match it.grant.revoked_at {
        Some(_) => Value::badge("taken back", "muted"),
        None if has_expired(frame, it.grant.expires_at) => Value::badge("expired", "muted"),
        None if it.balance == Decimal::default() => Value::badge("spent", "muted"),
        None if !allowance.budgets.contains_key(it.grant.budget.as_str()) => Value::badge("no such budget now", "warn"),
        None => Value::badge("open", "good"),
    };
    let take_back = |it: &GrantBalance| {
        (it.balance > Decimal::default()).then(|| action(frame, customer, TakeBack::PATH).and("grant", &it.grant.id))
    };
    Listing::new(frame, "grants", "Grants", "-created_at")
        .column("created_at", "Granted", |it: &GrantBalance| it.grant.created_at)
        .noting(|it| it.grant.created_by.as_ref().map(|author| format!("by {author}")))
        .extra("id", |it| it.grant.id.clone())
        .extra("created_by", |it| it.grant.created_by.clone())
        .column("budget", "Budget", |it| it.grant.budget.clone())
        .column("amount", "Amount", |it| amount(it.grant.amount, it))
        .column("balance", "Left", |it| amount(it.balance, it))
        .column("expires_at", "Expires", |it| it.grant.expires_at)
        .column("status", "Status", status)
        .noting(|it| {
            Some(format!(
                "{} by {}",
                frame.amount_of(&it.taken_back?, &it.grant.budget, it.grant.unit),
                it.grant.revoked_by.as_ref()?
            ))
        })
        .action(frame.can(Role::Billing), "Take back", take_back)
        .empty("It has had none.")
        .short()
        .build(grants)
}

pub(super) fn override_table(
    frame: &Frame,
    customer: &Customer,
    allowance: &Allowance,
    overrides: Vec<OverrideRecord>,
) -> PageResult<Table> {
    Listing::new(frame, "overrides", "Overrides", "name")
        .column("name", "Limit", |it: &OverrideRecord| it.name.clone())
        .column("value", "Set to", |it| describe_override(frame, it))
        .noting(|it| {
            is_idle(frame, allowance, it).then(|| "Its plan has no such limit, so this does nothing".to_owned())
        })
        .column("expires_at", "Expires", |it| it.expires_at)
        .noting(|it| has_expired(frame, it.expires_at).then(|| "Expired".to_owned()))
        .action(frame.can(Role::Admin), "Remove", |it| {
            Some(action(frame, customer, RemoveOverride::PATH).and("limit", &it.name))
        })
        .empty("It has none, so its plan's limits apply.")
        .short()
        .build(overrides)
}
