//! Adding rows to the tables of sums, which spare reports a scan of the rows and outlive them.
//!
//! `rollups` has everyone's calls by quarter of an hour, hour, day and month, and each user's by day and month.
//! `user_quarters` has each user's by quarter of an hour, with fewer labels.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;

use super::deployments;
use super::figures::{Figures, rate_limits_elsewhere};
use super::labels::Label;
use super::span::{QUARTER_MS, Span};
use super::tags::KeptTags;
use super::upgrade::Upgrade;
use super::upsert::{in_key_order, upsert};
use crate::db::{self, BLANK, BulkInsert, Connection, DbError, Value};
use crate::events::Row;
use crate::types::Time;

/// In the order of the primary key, each with its column and whether only users' rollups have it.
pub(super) const LABELS: [(Label, &str, bool); 15] = [
    (Label::User, "\"user\"", true),
    (Label::Plan, "plan", false),
    (Label::Org, "org", true),
    (Label::Key, "key", true),
    (Label::Tags, "tags", true),
    (Label::Task, "task", false),
    (Label::Model, "model", false),
    (Label::Provider, "provider", false),
    (Label::Outcome, "outcome", false),
    (Label::UsageSource, "usage_source", false),
    (Label::Limit, "limit_name", false),
    (Label::Steps, "steps", false),
    (Label::ModelAsked, "model_asked", false),
    (Label::Policy, "policy", false),
    (Label::Parents, "parents", true),
];
/// The labels of `user_quarters`, in the order of its key.
pub(super) const QUARTER_LABELS: [Label; 3] = [Label::User, Label::Org, Label::Parents];

/// The spans that `rollups` has, longest first.
pub(super) const fn kept_spans(by_user: bool) -> &'static [Span] {
    if by_user { &[Span::Month, Span::Day] } else { &[Span::Month, Span::Day, Span::Hour, Span::Quarter] }
}

/// The label's place in `LABELS`. One that is not summed has none.
fn position(label: Label) -> Option<usize> {
    LABELS.iter().position(|(kept, ..)| *kept == label)
}

/// Whether only users' rollups have the label.
pub fn is_of_users(label: Label) -> bool {
    position(label).is_some_and(|position| LABELS[position].2)
}

pub(super) fn column(label: Label) -> &'static str {
    position(label).map_or("''", |position| LABELS[position].1)
}

static ADD: LazyLock<BulkInsert> = LazyLock::new(|| {
    let key = ["by_user", "span", "start"].into_iter().chain(LABELS.map(|(_, column, _)| column));
    upsert("rollups", &Vec::from_iter(key), Figures::COLUMNS)
});
static ADD_QUARTERS: LazyLock<BulkInsert> = LazyLock::new(|| {
    upsert("user_quarters", &Vec::from_iter(["start"].into_iter().chain(QUARTER_LABELS.map(column))), Figures::COLUMNS)
});

pub async fn add(connection: &mut Connection, rows: &[&Row], kept_tags: &KeptTags) -> Result<(), DbError> {
    deployments::add(connection, rows).await?;
    let upgrade = Upgrade::read(connection).await?;
    let lumped = kept_tags.lump(connection, rows, true).await?;
    let rows = rows.iter().enumerate().map(|(index, &row)| lumped.get(&index).unwrap_or(row));
    let elsewhere: Vec<_> = rows.clone().flat_map(rate_limits_elsewhere).collect();
    let rows = rows.chain(&elsewhere);
    let mut quarters: HashMap<(i64, [Cow<'_, str>; LABELS.len()]), Figures> = HashMap::default();
    let or_blank = |label| if str::is_empty(Cow::as_ref(&label)) { Cow::Borrowed(BLANK) } else { label };
    for (row, figures) in rows.filter_map(|row| Some((row, Figures::of(row)?))) {
        let key = (row.time.unix_ms() / QUARTER_MS, LABELS.map(|(label, ..)| or_blank(upgrade.label(label, row))));
        quarters.entry(key).or_default().add(&figures, 1);
    }
    let (mut sums, mut user_quarters) = (HashMap::<_, Figures>::default(), HashMap::<_, Figures>::default());
    for ((quarter, labels), figures) in &quarters {
        let time = Time::from_unix_ms(quarter * QUARTER_MS);
        for by_user in [false, true] {
            let labels: [&str; LABELS.len()] =
                std::array::from_fn(|index| if by_user || !LABELS[index].2 { &*labels[index] } else { BLANK });
            for &span in kept_spans(by_user) {
                sums.entry((by_user, span, span.around(time).start, labels)).or_default().add(figures, 1);
            }
        }
        let labels = QUARTER_LABELS.map(|label| position(label).map_or(BLANK, |position| &*labels[position]));
        user_quarters.entry((time, labels)).or_default().add(figures, 1);
    }
    let (sums, user_quarters) = (in_key_order(&sums), in_key_order(&user_quarters));
    let added = ADD.execute(connection, &sums, |&(&(by_user, span, start, labels), figures), values| {
        values.extend([i64::from(by_user).into(), span.as_str().into()]);
        push_sum(start, &labels, *figures, values);
    });
    added.await?;
    let added = ADD_QUARTERS.execute(connection, &user_quarters, |&(&(start, labels), figures), values| {
        push_sum(start, &labels, *figures, values);
    });
    added.await.map(drop)
}

fn push_sum<'a>(start: Time, labels: &[&'a str], mut figures: Figures, values: &mut Vec<Value<'a>>) {
    values.push(start.into());
    values.extend(labels.iter().copied().map(Value::from));
    values.extend(figures.each().map(|figure| Value::from(*figure)));
}

/// Drops users' quarters from before the oldest row. Reports find rows by the others, so those must stay.
pub async fn drop_old_quarters(connection: &mut Connection) -> Result<(), DbError> {
    let oldest: Option<Time> =
        db::query_scalar("SELECT time FROM ledger ORDER BY id LIMIT 1").fetch_optional(&mut *connection).await?;
    let Some(oldest) = oldest else { return Ok(()) };
    let delete = db::query("DELETE FROM user_quarters WHERE start < $1");
    delete.bind(Span::Quarter.around(oldest).start).execute(connection).await.map(drop)
}
