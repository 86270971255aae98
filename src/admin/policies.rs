//! `/admin/policy`.

use std::path::Path;

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::auth::{Authorized, Policy, Read};
use super::extract::{InPath, JsonBody, QueryString};
use super::paging::{self, PageQuery};
use super::{AdminState, ApiError};
use crate::accounts::policies::{self, NewVersion, PolicyVersion, Published, Publisher, Rollback, VersionWithText};
use crate::policy::MAX_YAML_BYTES;

/// A policy's text takes more room as a JSON string.
const MAX_DRAFT_BYTES: usize = 2 * MAX_YAML_BYTES;

#[derive(Deserialize)]
pub(super) struct VersionNumber {
    version: i64,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct DiffQuery {
    /// Default: the version before `to`.
    from: Option<i64>,
    /// Default: the last version.
    to: Option<i64>,
}

#[derive(Serialize, ToSchema)]
pub(super) struct Diff {
    from: i64,
    to: i64,
    /// In the unified format. Empty if the texts are the same.
    diff: String,
}

/// Show the last version of the policy, which is in force
#[utoipa::path(get, path = "/admin/policy", tag = "policy", operation_id = "show_policy",
    responses((status = 200, description = "The version, with its text", body = VersionWithText)))]
pub(super) async fn latest(
    _: Authorized<Read>,
    State(state): State<AdminState>,
) -> Result<Json<VersionWithText>, ApiError> {
    with_text(&state, None).await
}

/// Show one version of the policy
#[utoipa::path(get, path = "/admin/policy/versions/{version}", tag = "policy", operation_id = "show_policy_version",
    params(("version" = i64, Path)),
    responses((status = 200, description = "The version, with its text", body = VersionWithText)))]
pub(super) async fn show(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    InPath(VersionNumber { version }): InPath<VersionNumber>,
) -> Result<Json<VersionWithText>, ApiError> {
    with_text(&state, Some(version)).await
}

/// List the policy's versions, newest first
#[utoipa::path(get, path = "/admin/policy/versions", tag = "policy", operation_id = "list_policy_versions", params(PageQuery),
    responses((status = 200, description = "A page of versions, without their texts", body = [PolicyVersion])))]
pub(super) async fn list(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    uri: Uri,
    QueryString(page): QueryString<PageQuery>,
) -> Result<Response, ApiError> {
    Ok(paging::respond(&uri, policies::list_versions(&state.accounts, &page.into()).await?))
}

/// Compare two versions of the policy
#[utoipa::path(get, path = "/admin/policy/diff", tag = "policy", operation_id = "diff_policy", params(DiffQuery),
    responses((status = 200, description = "What changed", body = Diff)))]
pub(super) async fn diff(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    QueryString(DiffQuery { from, to }): QueryString<DiffQuery>,
) -> Result<Json<Diff>, ApiError> {
    let to = policies::find_version(&state.accounts, to).await?;
    let from = policies::find_version(&state.accounts, Some(from.unwrap_or(to.previous()))).await?;
    let diff = policies::diff([&from.title(), &from.text], [&to.title(), &to.text]);
    Ok(Json(Diff { from: from.number, to: to.number, diff }))
}

/// Publish a policy, to everyone or to a share
///
/// Needs the policy role.
#[utoipa::path(post, path = "/admin/policy/versions", tag = "policy", operation_id = "publish_policy",
    request_body = NewVersion,
    responses(
        (status = 201, description = "The version, which is now in force", body = Published),
        (status = 409, description = "Another version has been made since `base`", body = ApiError),
        (status = 422, description = "Publishing is off, or calls could escape a plan's budgets", body = ApiError),
    ))]
pub(super) async fn publish(
    caller: Authorized<Policy>,
    State(state): State<AdminState>,
    JsonBody(new): JsonBody<NewVersion, MAX_DRAFT_BYTES>,
) -> Result<(StatusCode, Json<Published>), ApiError> {
    let publisher = Publisher { accounts: &state.accounts, name: caller.name(), files: &state.settings.files().0 };
    let published = policies::publish(publisher, new, Path::new("text")).await?;
    bind(&state).await;
    Ok((StatusCode::CREATED, Json(published)))
}

/// End a trial, or go back to an earlier version
///
/// Needs the policy role.
#[utoipa::path(post, path = "/admin/policy/rollback", tag = "policy", operation_id = "roll_back_policy",
    request_body = Rollback,
    responses(
        (status = 200, description = "The version that is now in force", body = PolicyVersion),
        (status = 409, description = "Another version has been made since `base`", body = ApiError),
    ))]
pub(super) async fn roll_back(
    caller: Authorized<Policy>,
    State(state): State<AdminState>,
    JsonBody(asked): JsonBody<Rollback>,
) -> Result<Json<PolicyVersion>, ApiError> {
    let publisher = Publisher { accounts: &state.accounts, name: caller.name(), files: &state.settings.files().0 };
    let version = policies::roll_back(publisher, asked).await?;
    bind(&state).await;
    Ok(Json(version))
}

/// Puts the new version in force here at once. It is stored, so a failure only leaves that to the next poll.
pub(super) async fn bind(state: &AdminState) {
    if let Err(error) = policies::follow_versions(&state.accounts, &state.settings).await {
        tracing::warn!("a new version of the policy is stored, but not yet in force: {error:#}");
    }
}

async fn with_text(state: &AdminState, number: Option<i64>) -> Result<Json<VersionWithText>, ApiError> {
    Ok(Json(policies::find_version(&state.accounts, number).await?.into()))
}
