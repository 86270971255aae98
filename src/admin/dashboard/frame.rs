//! What every page and form is given: the session, the settings, the address, and the range and filter that it names.

use std::sync::Arc;

use askama::Template;
use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use axum::response::Redirect;
use jiff::tz::TimeZone;

use super::cookies::is_https;
use super::figures::{Figure, exact_dollars, sentence};
use super::link::Link;
use super::notice::Notice;
use super::range::Range;
use super::render::{Instead, PageResult, render};
use super::session::{OWN_PAGE, Session};
use super::sign_in::ask_to_sign_in;
use crate::accounts::{AccountError, Customer, CustomerDetails, customer_details};
use crate::admin::extract::refuse_nul;
use crate::admin::policies::bind;
use crate::admin::{AdminState, ApiError};
use crate::config::{Role, Settings};
use crate::insight::{CallKind, Field, Filter, History};
use crate::meter::BudgetLeft;
use crate::policy::Measure;
use crate::types::{Decimal, Money, Name, RowId, Time, Unit};

/// A part of the dashboard: its name, the pages that it has tabs for, and its other pages.
pub(super) type Section = (&'static str, &'static [(&'static str, &'static str)], &'static [&'static str]);

const SECTIONS: [Section; 8] = [
    ("Overview", &[("/", "")], &[]),
    ("Spend", &[("/spend", "")], &[]),
    ("Calls", &[("/calls", "")], &["/call"]),
    ("Limits", &[("/limits", "")], &[]),
    ("Margins", &[("/margins", "")], &[]),
    ("Providers", &[("/providers", "")], &[]),
    (
        "Manage",
        &[
            ("/users", "Users"),
            ("/orgs", "Orgs"),
            ("/keys", "Keys"),
            ("/batches", "Batches"),
            ("/at-risk", "At risk"),
            ("/audit", "Audit log"),
        ],
        &["/user", "/org", "/batch"],
    ),
    ("Policy", &[("/policy", "Editor"), ("/policy/history", "History")], &["/policy/version"]),
];
/// What the filter bar offers. A tag is named in its value, as `team=search`.
const FILTER_FIELDS: [&str; 12] =
    ["user", "org", "model", "provider", "plan", "task", "key", "limit", "outcome", "run", "policy", "tag"];

#[derive(Clone)]
pub(super) struct Frame {
    pub state: AdminState,
    pub session: Session,
    pub settings: Arc<Settings>,
    pub now: Time,
    pub here: Link,
    pub range: Range,
    /// Everyone's calls in the range.
    pub history: History,
    filter: Filter,
    pub notice: Option<Notice>,
    /// Tells this showing of the page's forms from any other.
    pub once: RowId,
}

/// A frame for anyone who has signed in, with a role or not.
pub(super) struct OwnFrame(pub Frame);

impl FromRequestParts<AdminState> for OwnFrame {
    type Rejection = Instead;

    async fn from_request_parts(parts: &mut Parts, state: &AdminState) -> PageResult<Self> {
        let Some(session) = Session::find(parts, state).await? else {
            let wanted = Link::of(&parts.uri).to_string();
            return Err(Instead::of(ask_to_sign_in(&state.settings.current().config, &wanted, false)));
        };
        Frame::read(session, parts, state).await.map(Self)
    }
}

impl FromRequestParts<AdminState> for Frame {
    type Rejection = Instead;

    async fn from_request_parts(parts: &mut Parts, state: &AdminState) -> PageResult<Self> {
        let OwnFrame(frame) = OwnFrame::from_request_parts(parts, state).await?;
        if frame.is_at("/") && !frame.can(Role::Read) {
            return Err(Instead::of(Redirect::to(OWN_PAGE)));
        }
        frame.session.require(Role::Read)?;
        Ok(frame)
    }
}

impl Frame {
    pub async fn read(session: Session, parts: &Parts, state: &AdminState) -> PageResult<Self> {
        refuse_nul(parts)?;
        // The form that led here may have gone to another replica, a moment ago.
        if state.settings.current().config.fleet.is_some() {
            state.accounts.refresh().await?;
            bind(state).await;
        }
        let (settings, now, here) = (state.settings.current(), state.clock.now(), Link::of(&parts.uri));
        let read = usual_address(&here, &settings.policy.timezone, now).and_then(|usual| {
            let range = Range::read(&usual, &settings.policy.timezone, now)?;
            Ok((
                range,
                Filter::read(&Vec::from_iter(usual.all("where"))).map_err(|cause| format!("in the filter, {cause}"))?,
                usual,
            ))
        });
        let (range, filter) = match read {
            Ok((range, filter, usual)) if usual.pairs == here.pairs => (range, filter),
            Ok((.., usual)) => return Err(Instead::of(Redirect::to(&usual.to_string()))),
            // A slip in the range picker or the filter bar is shown on the page that it was made on.
            Err(cause) if here.all("field").chain(here.all("through")).next().is_some() => {
                let others = if here.get("field").is_some() { here.clone() } else { Range::left_out_of(&here) };
                let back = others.without("field").without("value").to_string();
                let notice = Notice { is_mistake: true, ..Notice::saying(sentence(&cause)) };
                return Err(Instead::of(notice.send(state, &session, is_https(&parts.headers), &back).await?));
            }
            Err(cause) => return Err(ApiError::invalid(cause).into()),
        };
        let history = History::new(state.db.clone(), settings.clone()).within(range.window);
        let (notice, once) = (Notice::read(state, &session, &parts.headers).await?, state.clock.new_id());
        Ok(Self { state: state.clone(), session, settings, now, here, range, history, filter, notice, once })
    }

    pub fn show(&self, page: &impl Template) -> PageResult {
        render(page).map(|page| if self.notice.is_some() { Notice::shown_in(page) } else { page })
    }

    pub fn can(&self, role: Role) -> bool {
        self.session.require(role).is_ok()
    }

    /// The calls in the range that pass the address's filter.
    pub fn filtered(&self) -> History {
        History { filter: self.filter.clone(), ..self.history.clone() }
    }

    /// What has been typed in the page's search box.
    pub fn search(&self) -> &str {
        self.here.get("search").unwrap_or_default().trim()
    }

    /// A parameter that the page can't do without.
    pub fn parameter<T: std::str::FromStr<Err: std::fmt::Display>>(&self, name: &str) -> Result<T, ApiError> {
        let text = self.here.get(name).ok_or_else(|| ApiError::invalid(format!("this address lacks its `{name}`")))?;
        text.parse().map_err(|cause| ApiError::invalid(format!("`{name}`: {cause}")))
    }

    /// A link to a page, for the same range.
    pub fn link(&self, path: &str) -> Link {
        self.range.put_in(&Link::to(path))
    }

    /// The same, with the filter too.
    pub fn drill(&self, path: &str) -> Link {
        self.range.put_in(&self.here.keeping(|name, _| name == "where").at(path))
    }

    /// A link that keeps the range only if one was chosen, so that a bookmark of it follows the calendar.
    pub fn visit(&self, path: &str) -> Link {
        if Range::is_in(&self.here) { self.link(path) } else { Link::to(path) }
    }

    /// A link to a customer's page. `kind` is `user` or `org`. The id goes in the query, since a browser would resolve
    /// one such as `..` in a path.
    pub fn link_to(&self, kind: &str, id: &str) -> Link {
        self.visit(&format!("/{kind}")).and("id", id)
    }

    /// A link to the page that asks to confirm an action, and then leads back here.
    pub fn action(&self, path: &str) -> Link {
        Link::to(path).and("once", self.once).and("back", &self.here)
    }

    /// A command for a shell, with the link's range and filter.
    pub fn command(&self, words: &str, link: &Link) -> String {
        let [from, to] = Range::read(link, &self.range.zone, self.now).as_ref().unwrap_or(&self.range).written();
        let tests = link.all("where").flat_map(|test| ["--where", test]);
        let flags = shlex::try_join(["--from", &from, "--to", &to].into_iter().chain(tests)).unwrap_or_default();
        format!("spendgate {words} {flags}")
    }

    pub fn sections(&self) -> &'static [Section] {
        if self.can(Role::Read) { &SECTIONS } else { &[] }
    }

    pub fn is_at(&self, path: &str) -> bool {
        self.here.path == path
    }

    pub fn is_in(&self, (_, tabs, others): &Section) -> bool {
        tabs.iter().map(|(path, _)| path).chain(*others).any(|path| self.is_at(path))
    }

    /// The tabs of the page's section, if it has several.
    pub fn tabs(&self) -> &'static [(&'static str, &'static str)] {
        let section = self.sections().iter().find(|section| self.is_in(section) && section.1.len() > 1);
        section.map_or(&[], |section| section.1)
    }

    pub fn filter_fields(&self) -> &'static [&'static str] {
        &FILTER_FIELDS
    }

    /// Each test of the filter in words, with a link to this page without it.
    pub fn tests(&self) -> Vec<(String, Link)> {
        let chip = |test: &str| {
            let (field, value) = test.split_once('=').unwrap_or_default();
            let field = if field.parse() == Ok(Field::ORG) { "org itself" } else { field };
            let words = if value.is_empty() { format!("no {field}") } else { format!("{field}: {value}") };
            (words, self.here.unpaged().keeping(|name, own| (name, own) != ("where", test)))
        };
        self.here.all("where").map(chip).collect()
    }

    /// The global budgets. If the counter store is unreachable there are none, as the rest of a page is still worth showing.
    pub async fn backstops(&self) -> Vec<(Name, BudgetLeft)> {
        self.state.meter.allowances.backstops(&self.settings.policy).await.unwrap_or_default()
    }

    /// The mistake to show in this form.
    pub fn mistake_in(&self, form: &str) -> Option<&Notice> {
        self.notice.as_ref().filter(|notice| notice.form.as_deref() == Some(form))
    }

    /// What a form's field starts with: what was typed before a mistake, or else `usual`.
    pub fn typed(&self, form: &str, field: &str, usual: impl ToString) -> String {
        let typed = self.mistake_in(form).and_then(|notice| notice.typed.iter().find(|(name, _)| name == field));
        typed.map_or_else(|| usual.to_string(), |(_, value)| value.clone())
    }

    /// Whether a form's list starts on this choice.
    pub fn is_chosen(&self, form: &str, field: &str, usual: &str, choice: &str) -> bool {
        self.typed(form, field, usual) == choice
    }

    /// None for a user or org that nothing is stored about.
    pub async fn details_of(&self, customer: &Customer) -> Result<Option<CustomerDetails>, AccountError> {
        match customer_details(&self.state.accounts, customer).await {
            Err(AccountError::NotFound(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    /// For how many days rows are kept, if the range begins before that.
    pub fn retention_passed(&self) -> Option<u64> {
        let kept = self.settings.config.retention.filter(|kept| self.now.since(self.range.window.start) > *kept);
        kept.map(|kept| kept.as_secs() / 86_400)
    }

    pub fn time(&self, time: &Time) -> String {
        time.in_zone(&self.range.zone).strftime("%-d %b %Y, %H:%M %Z").to_string()
    }

    /// An amount of what a budget counts, with its unit.
    pub fn amount(&self, amount: &Decimal, counts: &str) -> String {
        if matches!(counts, "usd" | "price") {
            return Money::from(*amount).shown();
        }
        let unit = self.settings.policy.credits.get(counts).and_then(|credit| credit.unit.as_deref());
        format!("{} {}", amount.shown(), unit.unwrap_or(counts))
    }

    /// An amount of what the limit of this name counts.
    pub fn amount_of(&self, amount: &Decimal, limit: &str, unit: Unit) -> String {
        let measure = self.settings.policy.measure_of(limit).filter(|measure| measure.unit() == unit);
        let counts = match unit {
            Unit::Usd => "usd",
            Unit::Tokens => "tokens",
            Unit::Requests => "requests",
            Unit::Credits => measure.map_or("credits", Measure::as_str),
        };
        self.amount(amount, counts)
    }

    /// The same with dollars unrounded, for an amount that someone has typed.
    pub fn exact_amount_of(&self, amount: &Decimal, limit: &str, unit: Unit) -> String {
        if unit == Unit::Usd { exact_dollars(*amount) } else { self.amount_of(amount, limit, unit) }
    }
}

/// The range picker and the filter bar have fields of their own. This is the address that says the same without them, so
/// that each view has only one.
fn usual_address(here: &Link, zone: &TimeZone, now: Time) -> Result<Link, String> {
    let mut usual = here.keeping(|name, _| !matches!(name, "field" | "value"));
    let tests = match (here.get("field"), here.get("value").unwrap_or_default().trim()) {
        (None, _) => Vec::new(),
        (Some("tag"), value) if !value.contains('=') => {
            return Err("write a tag with its value, as in team=search".to_owned());
        }
        (Some("tag"), value) => vec![format!("tag:{value}")],
        (Some("outcome"), "failed") => CallKind::FAILED.map(|outcome| format!("outcome={}", outcome.as_str())).into(),
        (Some(field), value) => vec![format!("{field}={value}")],
    };
    for test in tests {
        usual = usual.keeping(|name, own| (name, own) != ("where", &test)).and("where", test);
    }
    Ok(if here.all("through").next().is_some() { Range::read(&usual, zone, now)?.put_in(&usual) } else { usual })
}
