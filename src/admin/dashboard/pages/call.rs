//! One call, as `explain` tells it.

use askama::Template;

use super::call_table::verdict;
use crate::accounts::AccountError;
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::Release;
use crate::admin::dashboard::figures::Figure;
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::range::Range;
use crate::admin::dashboard::render::{PageResult, internal};
use crate::config::Role;
use crate::events::Row;
use crate::insight::{Explanation, Field, aside};
use crate::policy::Schedule;
use crate::rollups::Label;
use crate::types::{RowId, Window};

#[derive(Template)]
#[template(path = "call.html")]
struct CallPage<'a> {
    frame: &'a Frame,
    found: &'a Explanation,
    /// Each of its labels, with the page of what that names.
    labels: Vec<(String, String, Link)>,
    release: Option<Link>,
    json: String,
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let (id, history): (RowId, _) = (frame.parameter("id")?, frame.history.clone());
    let missing = || {
        AccountError::NotFound(format!(
            "the ledger has no call {id}. One takes up to 2 s to arrive, and `retention` drops old ones"
        ))
    };
    let found = aside(async move { history.explain(id).await }).await?.ok_or_else(missing)?;
    let row = &found.row;
    let instant = frame.range.over(Window { start: row.time, end: row.time + std::time::Duration::from_millis(1) });
    let names = [("user", &row.user), ("provider", &row.provider)].into_iter();
    let release = names.fold(instant.put_in(&frame.action(Release::PATH)), |link, (name, value)| {
        link.and(name, value.clone().unwrap_or_default())
    });
    frame.show(&CallPage {
        frame: &frame,
        found: &found,
        labels: labels(&frame, row),
        release: (found.at_risk_usd.nanodollars() > 0 && frame.can(Role::Admin)).then_some(release),
        json: serde_json::to_string(row).map_err(internal)?,
    })
}

fn labels(frame: &Frame, row: &Row) -> Vec<(String, String, Link)> {
    use Label::{Key, Limit, Model, Org, Plan, Policy, Provider, Run, Task, User};
    let that_day = Range::around(row.time, Schedule::Daily, &frame.range.zone).put_in(&Link::to("/calls"));
    let labels = [User, Org, Key, Plan, Task, Model, Provider, Limit, Run, Policy]
        .map(|it| (Field::Label(it), it.of(row).into_owned()));
    let tags = row.tags.iter().map(|(name, value)| (Field::Tag(name.clone()), value.to_string()));
    let linked = |(field, value): (Field, String)| match field {
        Field::USER => ("user".to_owned(), value.clone(), frame.link_to("user", &value)),
        Field::ORG => ("org".to_owned(), value.clone(), frame.link_to("org", &value)),
        _ => (field.to_string(), value.clone(), that_day.matching(&field, &value)),
    };
    labels.into_iter().chain(tags).filter(|(_, value)| !value.is_empty()).map(linked).collect()
}
