//! `/admin/batches`.

use axum::Json;
use axum::extract::State;
use axum::http::Uri;
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::{Admin, Authorized, Read};
use super::extract::{InPath, QueryString};
use super::{AdminState, ApiError, paging};
use crate::accounts::{self, PageRequest};
use crate::batches::{BatchSummary, Filter};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct BatchQuery {
    /// Only this user's batches.
    user: Option<String>,
    /// Only those made in this org.
    org: Option<String>,
    /// Only those that have yet to end.
    #[serde(default)]
    running: bool,
    /// Start after the batch with this id. The `Link` header of the page before fills it in.
    after: Option<String>,
    #[param(minimum = 1, maximum = 1000, default = 100)]
    limit: Option<u32>,
}

/// List batches, newest first
#[utoipa::path(get, path = "/admin/batches", tag = "batches", operation_id = "list_batches", params(BatchQuery),
    responses((status = 200, description = "A page of batches", body = [BatchSummary])))]
pub(super) async fn list(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    uri: Uri,
    QueryString(BatchQuery { user, org, running, after, limit }): QueryString<BatchQuery>,
) -> Result<Response, ApiError> {
    let filter = Filter { user: user.as_deref(), org: org.as_deref(), api: None, only_unended: running };
    Ok(paging::respond(&uri, accounts::list_batches(&state.accounts, &filter, &PageRequest { after, limit }).await?))
}

/// Show a batch's progress and cost, and what it waits for
#[utoipa::path(get, path = "/admin/batches/{id}", tag = "batches", operation_id = "show_batch",
    params(("id" = String, Path)), responses((status = 200, description = "The batch", body = BatchSummary)))]
pub(super) async fn show(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    InPath(id): InPath<String>,
) -> Result<Json<BatchSummary>, ApiError> {
    Ok(Json(accounts::find_batch(&state.accounts, &id).await?))
}

/// Cancel a batch
///
/// Lines that are under way still finish, and are charged. A batch that has ended is left as it is. Needs the admin role.
#[utoipa::path(post, path = "/admin/batches/{id}/cancel", tag = "batches", operation_id = "cancel_batch",
    params(("id" = String, Path)), responses((status = 200, description = "The batch", body = BatchSummary)))]
pub(super) async fn cancel(
    caller: Authorized<Admin>,
    State(state): State<AdminState>,
    InPath(id): InPath<String>,
) -> Result<Json<BatchSummary>, ApiError> {
    Ok(Json(accounts::cancel_batch(&state.accounts, caller.name(), &id).await?))
}
