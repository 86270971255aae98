//! The policy's history, and one version with what it changed.

use askama::Template;

use crate::accounts::policies::{self, PolicyVersion};
use crate::accounts::read_pages;
use crate::admin::dashboard::action::Action;
use crate::admin::dashboard::actions::RollBack;
use crate::admin::dashboard::diff::Diff;
use crate::admin::dashboard::frame::Frame;
use crate::admin::dashboard::link::Link;
use crate::admin::dashboard::listing::{Listing, most_to_read};
use crate::admin::dashboard::render::PageResult;
use crate::admin::dashboard::table::Table;
use crate::admin::dashboard::value::Value;
use crate::config::Role;
use crate::insight::Field;

#[derive(Template)]
#[template(path = "versions.html")]
struct VersionsPage<'a> {
    frame: &'a Frame,
    latest: &'a PolicyVersion,
    table: Table,
}

#[derive(Template)]
#[template(path = "version.html")]
struct VersionPage<'a> {
    frame: &'a Frame,
    version: &'a PolicyVersion,
    latest: &'a PolicyVersion,
    diff: Diff,
}

/// The link that brings a version back for everyone, unless everyone has its text already.
fn roll_back(frame: &Frame, version: &PolicyVersion, latest: &PolicyVersion) -> Option<Link> {
    let is_possible =
        frame.settings.config.policy_publishing && frame.can(Role::Policy) && version.policy != latest.policy;
    is_possible.then(|| frame.action(RollBack::PATH).and("version", version.number).and("base", latest.number))
}

/// Who has the version now, if anyone does.
fn standing(version: &PolicyVersion, latest: &PolicyVersion) -> Option<String> {
    match latest.share {
        None => (version.number == latest.number).then(|| "in force".to_owned()),
        Some(share) if version.number == latest.number => Some(format!("on trial with {share}")),
        Some(_) => (latest.rest == Some(version.number)).then(|| "in force for the rest".to_owned()),
    }
}

fn origin(version: &PolicyVersion) -> String {
    match (version.restores, version.share) {
        (Some(earlier), _) => format!("Rollback to version {earlier}"),
        (None, Some(share)) => format!("Published to {share}"),
        _ if version.action == <_>::default() => "Loaded from the file".to_owned(),
        _ => "Published to everyone".to_owned(),
    }
}

fn spend_under(frame: &Frame, version: &PolicyVersion) -> Link {
    let since = Link::to("/spend").and("from", version.time.in_zone(&frame.range.zone).date());
    since.matching(&Field::POLICY, &version.policy)
}

pub(super) async fn list(frame: Frame) -> PageResult {
    let accounts = &frame.state.accounts;
    let latest = policies::find_version(accounts, None).await?;
    let read = |page| async move { policies::list_versions(accounts, &page).await };
    let versions = read_pages(most_to_read(&frame, "versions"), read).await?;
    let table = Listing::new(&frame, "versions", "Versions", "-version")
        .column("version", "Version", |it: &PolicyVersion| {
            Value::Amount(crate::types::Unit::Requests.to_decimal(it.number), format!("Version {}", it.number))
        })
        .opens(|it| Link::to("/policy/version").and("number", it.number))
        .column("standing", "Now", |it| standing(it, &latest).map(|words| Value::badge(words, "good")))
        .column("time", "Time", |it| it.time)
        .column("author", "Who", |it| it.author.clone())
        .column("action", "How", origin)
        .column("note", "Note", |it| it.note.clone())
        .column("policy", "Hash", |it| it.policy.clone())
        .opens(|it| spend_under(&frame, it))
        .action(frame.can(Role::Policy), "Roll back to", |it| roll_back(&frame, it, &latest))
        .bounded(versions, "`spendgate policy history` has them all.")?;
    frame.show(&VersionsPage { frame: &frame, latest: &latest, table })
}

pub(super) async fn show(frame: Frame) -> PageResult {
    let find = |number| policies::find_version(&frame.state.accounts, number);
    let (version, latest) = (find(Some(frame.parameter("number")?)).await?, find(None).await?);
    let diff = Diff::between(&find(Some(version.previous())).await?.text, &version.text);
    frame.show(&VersionPage { frame: &frame, version: &version, latest: &latest, diff })
}
