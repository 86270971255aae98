//! `/admin/at-risk`, and applying queued releases through the meter.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use utoipa::{IntoParams, ToSchema};

use super::auth::{Admin, Authorized, Read};
use super::extract::{JsonBody, QueryString};
use super::{AdminState, ApiError, paging};
use crate::accounts::{self, AdjustmentStatus, PageRequest, Release, check_risk_query};
use crate::db::DbError;
use crate::insight::{CallAtRisk, Timeframe, aside, calls_at_risk};
use crate::ledger::{RiskQuery, RiskReader};
use crate::meter::release_risk;
use crate::policy::time_zone;
use crate::types::{Money, Name};

const MAX_WAIT_FOR_RELEASE: Duration = Duration::from_secs(10);
/// How many calls are released between two records of progress.
const CALLS_PER_STEP: usize = 500;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct AtRiskQuery {
    /// Calls admitted from this date or time on.
    from: Option<String>,
    /// Up to this date or time, which is left out.
    to: Option<String>,
    /// The time zone of times with no offset. The default is the policy's.
    tz: Option<String>,
    /// Only calls to this provider.
    provider: Option<String>,
    /// Only this user's calls.
    user: Option<String>,
    /// Start after the call with this id. The `Link` header of the page before fills it in.
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

/// With no field, it is for everything.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRelease {
    /// Calls admitted from this date or time on.
    from: Option<TextOrSeconds>,
    /// Up to this date or time, which is left out.
    to: Option<TextOrSeconds>,
    /// The time zone of times with no offset. The default is the policy's.
    tz: Option<String>,
    /// Only calls to this provider.
    provider: Option<String>,
    /// Only this user's calls.
    user: Option<String>,
    /// Kept in the audit log and in the ledger's rows.
    reason: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(untagged, expecting = "expected a time as text, or Unix seconds")]
enum TextOrSeconds {
    Text(String),
    Seconds(f64),
}

impl TextOrSeconds {
    fn into_text(self) -> String {
        match self {
            Self::Text(text) => text,
            Self::Seconds(seconds) => seconds.to_string(),
        }
    }
}

fn read_query(state: &AdminState, [from, to, tz, provider, user]: [Option<String>; 5]) -> Result<RiskQuery, ApiError> {
    let zone = tz.as_deref().map_or_else(|| Ok(state.settings.current().policy.timezone.clone()), time_zone);
    let timeframe = zone.and_then(|zone| Timeframe::read(from.as_deref(), to.as_deref(), zone, state.clock.now()));
    let window = timeframe.map_err(ApiError::invalid)?.window;
    Ok(RiskQuery { window, provider: provider.map(Name::from), user: user.map(Name::from) })
}

/// List the calls that have something at risk, oldest first
#[utoipa::path(get, path = "/admin/at-risk", tag = "at-risk", operation_id = "list_calls_at_risk", params(AtRiskQuery),
    responses((status = 200, description = "A page of calls", body = [CallAtRisk])))]
pub(super) async fn list(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    uri: Uri,
    QueryString(AtRiskQuery { from, to, tz, provider, user, after, limit }): QueryString<AtRiskQuery>,
) -> Result<Response, ApiError> {
    let (query, request) = (read_query(&state, [from, to, tz, provider, user])?, PageRequest { after, limit });
    check_risk_query(&query)?;
    let after = request.after.as_deref().map(str::parse).transpose();
    let after = after.map_err(|cause| ApiError::invalid(format!("`after`: {cause}")))?;
    let calls = aside(calls_at_risk(state.db, query, after, request.rows_to_read()? as usize)).await?;
    Ok(paging::respond(&uri, request.page(calls, |call| call.id.to_string())))
}

/// Release amounts at risk
///
/// Budgets stop counting what the chosen calls have at risk. No cost changes. Needs the admin role.
#[utoipa::path(post, path = "/admin/at-risk/release", tag = "at-risk", operation_id = "release_amounts_at_risk",
    request_body = NewRelease,
    responses(
        (status = 200, description = "They are released", body = Release),
        (status = 202, description = "It is stored, and is under way or waits for the ledger", body = Release),
    ))]
pub(super) async fn release(
    caller: Authorized<Admin>,
    State(state): State<AdminState>,
    uri: Uri,
    JsonBody(NewRelease { from, to, tz, provider, user, reason }): JsonBody<NewRelease>,
) -> Result<(StatusCode, Json<Release>), ApiError> {
    // Filters in the query are refused, since ignoring them would release everything.
    if uri.query().is_some_and(|query| !query.is_empty()) {
        return Err(ApiError::invalid(
            "this route takes `from`, `to`, `provider` and `user` in its body, not its query",
        ));
    }
    let [from, to] = [from, to].map(|time| time.map(TextOrSeconds::into_text));
    let query = read_query(&state, [from, to, tz, provider, user])?;
    let release = release_and_wait(&state, caller.name(), &query, reason.as_deref()).await?;
    Ok((if release.status == AdjustmentStatus::Applied { StatusCode::OK } else { StatusCode::ACCEPTED }, Json(release)))
}

/// Queues a release, and returns it once it is applied, or after a while.
pub(super) async fn release_and_wait(
    state: &AdminState,
    actor: &str,
    query: &RiskQuery,
    reason: Option<&str>,
) -> Result<Release, ApiError> {
    let queued = accounts::queue_release(&state.accounts, actor, query, reason).await?;
    // A task of its own lets the release go on if the caller leaves. After a failure, `serve` logs it and tries again.
    let applier = state.clone();
    let applying = tokio::spawn(async move { apply_queued_releases(&applier).await });
    let _ = tokio::time::timeout(MAX_WAIT_FOR_RELEASE, applying).await;
    Ok(accounts::find_release(&state.accounts, &queued.id).await.unwrap_or(queued))
}

/// Applies the queued releases. It is safe to repeat, and to run in several processes at once.
pub async fn apply_queued_releases(state: &AdminState) -> anyhow::Result<()> {
    let AdminState { accounts, meter, db, settings, .. } = state;
    while let Some(release) = accounts::waiting_release(accounts).await? {
        meter.flush_rows_at_risk().await?;
        let reader = || RiskReader::new(db.for_reports(), release.query());
        if release.calls.is_none() {
            let (calls, usd) = count(reader()).await?;
            accounts::record_release_size(accounts, &release.id, calls, usd).await?;
        }
        let (mut reader, settings) = (reader(), settings.current());
        loop {
            let page = reader.next_page().await?;
            if page.is_empty() {
                break;
            }
            for calls in page.chunks(CALLS_PER_STEP) {
                let released = release_risk(meter, &settings.policy, calls, release.reason.as_deref()).await?;
                accounts::record_release_progress(accounts, &release.id, released).await?;
            }
        }
        // Store the rows again: another replica may have released some of these calls, and the next release must see
        // that in SQL.
        meter.flush_rows_at_risk().await?;
        accounts::mark_release_applied(accounts, &release).await?;
    }
    Ok(())
}

async fn count(mut reader: RiskReader) -> Result<(i64, Money), DbError> {
    let (mut calls, mut usd) = (0, Money::ZERO);
    loop {
        let page = reader.next_page().await?;
        if page.is_empty() {
            return Ok((calls, usd));
        }
        calls += page.len() as i64;
        usd += page.iter().map(|call| call.still_at_risk().total().usd).sum();
    }
}
