//! One user's or org's page: budgets, spend, recent calls, and a form to top it up.

use askama::Template;
use axum::Extension;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect};
use jiff::civil::Date;
use serde::Deserialize;

use super::chart::{Chart, ChartSeries, Shape};
use super::figures::{Figure, Percentage, amount};
use super::page::{Frame, MAX_ROWS, SECTIONS};
use super::rankings::{By, Ranking};
use super::render::{PageResult, render};
use super::session::Posted;
use crate::accounts::{self, AccountError, Customer, CustomerDetails, CustomerKind, GrantRecord, NewGrant};
use crate::admin::auth::require;
use crate::admin::extract::{Id, QueryString};
use crate::admin::{AdminState, ApiError};
use crate::config::Role;
use crate::db::DbError;
use crate::events::{Outcome, Row};
use crate::insight::{Field, History, aside, read_window};
use crate::ledger::Query;
use crate::meter::Allowance;
use crate::meter::statement::{GrantBalance, balances};
use crate::rollups::Figures;
use crate::types::{Decimal, Name, Scope, Unit};

const RECENT_CALLS: usize = 20;
/// The search for recent calls begins no further day once it has scanned this many. The ledger has no index by user, so
/// each day costs a scan of everyone's calls.
const MAX_CALLS_SCANNED: i64 = 250_000;
const TOP: usize = 6;

#[derive(Template)]
#[template(path = "customer.html")]
struct CustomerPage {
    frame: Frame,
    customer: Customer,
    details: Option<CustomerDetails>,
    allowance: Allowance,
    grants: Vec<GrantBalance>,
    activity: CustomerActivity,
    form: TopUp,
    mistake: Option<String>,
}

struct CustomerActivity {
    total: Figures,
    by_day: Chart,
    /// The top models of a user, or the top users of an org.
    ranking: Ranking,
    /// The latest calls, newest first.
    recent: Vec<Row>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TopUp {
    form_token: String,
    /// The grant's idempotency key, which makes a second click harmless.
    once: String,
    budget: String,
    amount: String,
    expires: String,
}

pub(super) async fn show(
    frame: Frame,
    State(state): State<AdminState>,
    Extension(kind): Extension<CustomerKind>,
    QueryString(Id { id }): QueryString<Id>,
) -> PageResult {
    render(&CustomerPage::read(frame, &state, Customer::new(kind, &id)?, TopUp::default()).await?)
}

pub(super) async fn top_up(
    frame: Frame,
    State(state): State<AdminState>,
    Extension(kind): Extension<CustomerKind>,
    QueryString(Id { id }): QueryString<Id>,
    Posted(form): Posted<TopUp>,
) -> PageResult {
    frame.viewer.check_form(&form.form_token)?;
    require(&frame.viewer.token, Role::Billing)?;
    let (customer, policy) = (Customer::new(kind, &id)?, &frame.settings.policy);
    let granted = async {
        let expires = Some(form.expires.as_str()).filter(|day| !day.is_empty());
        let lasts = read_window(None, expires, &policy.timezone).ok().filter(|lasts| lasts.end > frame.now);
        let lasts = lasts.ok_or_else(|| AccountError::Invalid("the expiry must be a date in the future".into()))?;
        let new = NewGrant {
            budget: form.budget.clone(),
            amount: form.amount.as_str().into(),
            expires_at: lasts.resets_at(),
        };
        accounts::add_grant(&state.accounts, &frame.viewer.token.name, policy, &customer, new, Some(&form.once)).await
    };
    match granted.await {
        Ok(_) => Ok(Redirect::to(&format!("{}#added", frame.link_to(kind.as_str(), &id))).into_response()),
        Err(
            AccountError::Invalid(mistake) | AccountError::NotApplicable(mistake) | AccountError::Conflict(mistake),
        ) => {
            let page =
                CustomerPage { mistake: Some(mistake), ..CustomerPage::read(frame, &state, customer, form).await? };
            Ok((StatusCode::UNPROCESSABLE_ENTITY, render(&page)?).into_response())
        }
        Err(failure) => Err(failure.into()),
    }
}

impl CustomerPage {
    async fn read(frame: Frame, state: &AdminState, customer: Customer, form: TopUp) -> Result<Self, ApiError> {
        let details = match accounts::customer_details(&state.accounts, &customer).await {
            Err(AccountError::NotFound(_)) => None,
            found => Some(found?),
        };
        let wanted = customer.clone();
        let (activity, frame) =
            aside(async move { Ok((CustomerActivity::read(&frame, &wanted).await?, frame)) }).await?;
        if details.is_none() && activity.total.calls == 0 {
            let message = format!("{customer} has made no call and was never written to");
            return Err(AccountError::NotFound(message).into());
        }
        let grants = details.as_ref().map(|details| details.grants.clone()).unwrap_or_default();
        let (allowance, grants) = balances(&state.meter.allowances, &frame.settings.policy, &customer, grants).await?;
        let form = TopUp { once: state.clock.new_id().to_string(), ..form };
        Ok(Self { frame, customer, details, allowance, grants, activity, form, mistake: None })
    }

    fn is_org(&self) -> bool {
        self.customer.kind() == CustomerKind::Org
    }

    /// The budgets that can be topped up on this page. An org's pooled budget is topped up on the org's page, and not
    /// on a member's.
    fn liftable_budgets(&self) -> Vec<&Name> {
        let is_own = |scope| scope == Scope::User || self.is_org() || self.allowance.org.is_none();
        let budgets = self
            .allowance
            .budgets
            .iter()
            .filter(|(_, budget)| budget.takes_grants && budget.parent.is_none() && is_own(budget.scope));
        budgets.map(|(name, _)| name).collect()
    }
}

impl CustomerActivity {
    async fn read(frame: &Frame, customer: &Customer) -> Result<Self, DbError> {
        let id = Some(Name::from(customer.id()));
        let (query, by) = match customer.kind() {
            CustomerKind::User => (Query { user: id, ..Query::default() }, By::Model),
            CustomerKind::Org => (Query { org: id, ..Query::default() }, By::User),
        };
        let history = History { user: query.user.clone(), org: query.org.clone(), ..frame.history.clone() };
        let (days, month) = (history.report(&[Field::Day]).await?, &frame.month);
        let (mut recent, mut scanned) = (Vec::new(), 0);
        for day in days.iter().rev().filter_map(|line| line.values[0].as_ref()?.parse::<Date>().ok()) {
            if recent.len() == RECENT_CALLS || scanned > MAX_CALLS_SCANNED {
                break;
            }
            let window = month.day(day);
            let of_day = Query { from: Some(window.start), to: Some(window.end), ..query.clone() };
            recent.extend(of_day.newest(&history.db, RECENT_CALLS - recent.len()).await?);
            scanned += frame.history.within(window).total().await?.calls;
        }
        let spent = ChartSeries {
            name: "Spent",
            style: "spent",
            shape: Shape::Bars,
            values: month.daily_costs(&days, frame.now),
        };
        let ranking = Ranking::read(&history, by, "", TOP).await?;
        Ok(Self { total: history.total().await?, by_day: Chart::new(month.days(), vec![spent], None), ranking, recent })
    }
}

/// The style and the text of the badge that shows a row's outcome.
fn verdict(row: &Row) -> (&'static str, &'static str) {
    match row.outcome {
        Outcome::Served if row.degraded.is_empty() => ("good", "served"),
        Outcome::Served => ("warn", "degraded"),
        Outcome::Refused => ("bad", "refused"),
        Outcome::ProviderError => ("bad", "provider error"),
        Outcome::Adjustment if row.releases.is_some() => ("muted", "release"),
        other => ("muted", other.as_str()),
    }
}

/// An amount in a grant's unit.
fn granted(parts: &Decimal, grant: &GrantRecord) -> String {
    if grant.unit == Unit::Usd { amount(parts, "usd") } else { parts.to_string() }
}
