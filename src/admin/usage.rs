//! `/admin/usage`.

use axum::Json;
use axum::extract::State;
use axum::http::HeaderMap;
use axum::http::header::{ACCEPT, CONTENT_TYPE, VARY};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::auth::{Authorized, Read};
use super::extract::FilteredQuery;
use super::{AdminState, ApiError};
use crate::db::DbError;
use crate::insight::{Field, Filter, Grid, History, Line, Timeframe, View, aside};
use crate::policy::time_zone;

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct UsageQuery {
    /// With commas between them: `user` (the default), `org`, `own_org`, `key`, `run`, `plan`, `task`, `model`,
    /// `provider`, `policy`, `hour`, `day`, `month`, `limit`, `outcome`, `usage_source`, `steps`, `model_asked`,
    /// `deployment`, `tag:NAME`.
    by: Option<String>,
    /// A ready-made question, in place of `by`.
    #[param(inline)]
    view: Option<View>,
    /// From this time on: a month, a date, a time, Unix seconds, `today`, `yesterday`, or how long ago: `7days`.
    from: Option<String>,
    /// Up to this time, which is left out.
    to: Option<String>,
    /// The time zone of hours, days, months, and times with no offset. The default is the policy's.
    tz: Option<String>,
    /// Only this user's calls.
    user: Option<String>,
    /// Add each line's calls and cost in the period before, and the change. It needs `from`.
    #[param(value_type = Option<bool>)]
    compare: Option<Switch>,
    /// The default is JSON, unless the `Accept` header prefers `text/csv`.
    #[param(inline)]
    format: Option<Format>,
}

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
enum Switch {
    #[serde(rename = "true", alias = "1", alias = "")]
    On,
    #[serde(rename = "false", alias = "0")]
    Off,
}

#[derive(Clone, Copy, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
enum Format {
    Json,
    Csv,
}

impl Format {
    /// The one that the `Accept` header gives the most weight, or names first.
    fn accepted(headers: &HeaderMap) -> Self {
        let ranges = headers.get_all(ACCEPT).iter().flat_map(|value| value.to_str().unwrap_or_default().split(','));
        let mut best = (Self::Json, 0.0);
        for range in ranges.map(str::to_ascii_lowercase) {
            let mut parts = range.split(';').map(str::trim);
            let format = match parts.next() {
                Some("text/csv") => Self::Csv,
                Some("application/json") => Self::Json,
                _ => continue,
            };
            let weight: f32 = parts.find_map(|part| part.strip_prefix("q=")?.parse().ok()).unwrap_or(1.0);
            if weight > best.1 {
                best = (format, weight);
            }
        }
        best.0
    }

    /// `blank` gives CSV its header.
    fn respond<Record: Serialize>(self, blank: &Record, lines: &[Record]) -> anyhow::Result<Response> {
        let body = match self {
            Self::Json => Json(lines).into_response(),
            Self::Csv => {
                ([(CONTENT_TYPE, "text/csv; charset=utf-8")], Grid::headed(blank, lines)?.to_csv()?).into_response()
            }
        };
        Ok(([(VARY, "accept")], body).into_response())
    }
}

/// Report calls and their cost
#[utoipa::path(get, path = "/admin/usage", tag = "usage", operation_id = "report_usage",
    params(UsageQuery, ("where" = Option<Vec<String>>, Query, description = "Only calls with this value, written \
        `FIELD=VALUE`. It may repeat: a call must match each field, and any one of a field's values")),
    responses((status = 200, content(([Object] = "application/json"), (String = "text/csv")),
        description = "A row for each group, with its fields, `calls` (refusals included), `degraded`, `refused`, \
        `input_tokens`, `output_tokens`, `cost_usd`, `at_risk_usd`, `capped`, `truncated`, `cached_input_tokens`, \
        `failed` and `price_usd`. By `org`, a row includes the orgs under it, and `own_cost_usd` adds up")))]
pub(super) async fn report(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    headers: HeaderMap,
    FilteredQuery(query, tests): FilteredQuery<UsageQuery>,
) -> Result<Response, ApiError> {
    let UsageQuery { by, view, from, to, tz, user, compare, format } = query;
    let (is_compared, format) = (compare == Some(Switch::On), format.unwrap_or_else(|| Format::accepted(&headers)));
    if view.is_some() && (by.is_some() || is_compared) {
        return Err(ApiError::invalid("`view` can't be given with `by` or `compare`"));
    }
    let by = Field::list(by.as_deref().unwrap_or("user")).map_err(ApiError::invalid)?;
    let filter = Filter::read(&tests).map_err(|cause| ApiError::invalid(format!("`where`: {cause}")))?;
    let all = History::new(state.db, state.settings.current());
    let zone = tz.as_deref().map_or(Ok(all.zone.clone()), time_zone).map_err(ApiError::invalid)?;
    let timeframe =
        Timeframe::read(from.as_deref(), to.as_deref(), zone, state.clock.now()).map_err(ApiError::invalid)?;
    let before = is_compared.then(|| timeframe.period_before(&by)).transpose();
    let before = before.map_err(|cause| ApiError::invalid(format!("`compare`: {cause}")))?;
    let history = History { user: user.map(Into::into), filter, ..all.during(&timeframe) };
    let answer = async move {
        let response = match view {
            Some(view) => {
                let lines = history.view(view).await?;
                view.blank_line().map_err(Into::into).and_then(|blank| format.respond(&blank, &lines))
            }
            None => format.respond(&Line::blank(&by, is_compared), &history.compare(&by, before.as_ref()).await?),
        };
        response.map_err(|cause| DbError::Encode(cause.into()))
    };
    Ok(aside(answer).await?)
}
