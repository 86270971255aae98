//! `/admin/users` and `/admin/orgs`. Routes for one customer are described for users, and `openapi` copies them.

use axum::Json;
use axum::extract::State;
use axum::http::{StatusCode, Uri};
use axum::response::Response;
use serde::Deserialize;
use utoipa::IntoParams;

use super::auth::{Admin, Authorized, Billing, Read};
use super::extract::{IdempotencyKey, InPath, JsonBody, QueryString};
use super::paging;
use super::statement::Statement;
use super::{AdminState, ApiError};
use crate::accounts::{
    self, Customer, CustomerKind, CustomerPatch, CustomerRecord, NewGrant, NewOverride, OverrideRecord, PageRequest,
};
use crate::config::Role;
use crate::meter::statement::{GrantBalance, TopUp, balance_of, top_up};

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct UsersQuery {
    /// Only users whose stored org is this one.
    org: Option<String>,
    /// Only users whose id sorts after this one.
    after: Option<String>,
    limit: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub(super) struct OrgsQuery {
    /// Only orgs whose parent is this one.
    parent: Option<String>,
    /// Only orgs whose id sorts after this one.
    after: Option<String>,
    limit: Option<u32>,
}

#[derive(Deserialize)]
pub(super) struct LimitName {
    name: String,
}

#[derive(Deserialize)]
pub(super) struct GrantName {
    grant: String,
}

/// List users, in order of id
#[utoipa::path(get, path = "/admin/users", tag = "users", params(UsersQuery),
    responses((status = 200, description = "A page of users", body = [CustomerRecord])))]
pub(super) async fn list_users(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    uri: Uri,
    QueryString(UsersQuery { org, after, limit }): QueryString<UsersQuery>,
) -> Result<Response, ApiError> {
    let page =
        accounts::list_customers(&state.accounts, CustomerKind::User, org.as_deref(), &PageRequest { after, limit })
            .await?;
    Ok(paging::respond(&uri, page))
}

/// List orgs, in order of id
#[utoipa::path(get, path = "/admin/orgs", tag = "orgs", params(OrgsQuery),
    responses((status = 200, description = "A page of orgs", body = [CustomerRecord])))]
pub(super) async fn list_orgs(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    uri: Uri,
    QueryString(OrgsQuery { parent, after, limit }): QueryString<OrgsQuery>,
) -> Result<Response, ApiError> {
    let page = PageRequest { after, limit };
    Ok(paging::respond(
        &uri,
        accounts::list_customers(&state.accounts, CustomerKind::Org, parent.as_deref(), &page).await?,
    ))
}

/// Show one, with its grants, overrides, allowance and spend
#[utoipa::path(get, path = "/admin/users/{id}", tag = "users", operation_id = "show_user",
    params(("id" = String, Path)),
    responses((status = 200, description = "What is stored, and what is left", body = Statement)))]
pub(super) async fn show(
    _: Authorized<Read>,
    State(state): State<AdminState>,
    customer: Customer,
) -> Result<Json<Statement>, ApiError> {
    let sources = (&*state.accounts, &state.meter.allowances, &state.db);
    Statement::read(sources, state.settings.current(), &customer, state.clock.now()).await.map(Json)
}

/// Create or change one
///
/// Needs the billing role, or admin for `org`, `parent` and `blocked`.
#[utoipa::path(patch, path = "/admin/users/{id}", tag = "users", operation_id = "update_user",
    params(("id" = String, Path)), request_body = CustomerPatch,
    responses((status = 200, description = "As it now stands", body = CustomerRecord)))]
pub(super) async fn update(
    caller: Authorized<Billing>,
    State(state): State<AdminState>,
    customer: Customer,
    JsonBody(patch): JsonBody<CustomerPatch>,
) -> Result<Json<CustomerRecord>, ApiError> {
    if patch.org.is_some() || patch.parent.is_some() || patch.blocked.is_some() {
        caller.require(Role::Admin)?;
    }
    Ok(Json(
        accounts::update_customer(&state.accounts, caller.name(), &state.settings.current().policy, &customer, patch)
            .await?,
    ))
}

/// Top up a budget
///
/// Needs the billing role.
#[utoipa::path(post, path = "/admin/users/{id}/grants", tag = "users", operation_id = "grant_to_user",
    params(("id" = String, Path), ("Idempotency-Key" = Option<String>, Header)), request_body = NewGrant,
    responses(
        (status = 201, description = "The grant; on a repeat, the first one", body = TopUp),
        (status = 409, description = "The idempotency key was used with another body", body = ApiError),
        (status = 422, description = "The budget takes no grants, or counts someone else", body = ApiError),
    ))]
pub(super) async fn grant(
    caller: Authorized<Billing>,
    State(state): State<AdminState>,
    customer: Customer,
    IdempotencyKey(key): IdempotencyKey,
    JsonBody(new): JsonBody<NewGrant>,
) -> Result<(StatusCode, Json<TopUp>), ApiError> {
    let settings = state.settings.current();
    let grant =
        accounts::add_grant(&state.accounts, caller.name(), &settings.policy, &customer, new, key.as_deref()).await?;
    Ok((StatusCode::CREATED, Json(top_up(&state.meter.allowances, &settings, &customer, grant).await)))
}

/// Take back what is left of a grant
///
/// `grant` is its id, or the idempotency key that it was made with. A repeat is harmless. Needs the billing role.
#[utoipa::path(delete, path = "/admin/users/{id}/grants/{grant}", tag = "users", operation_id = "revoke_user_grant",
    params(("id" = String, Path), ("grant" = String, Path)),
    responses((status = 200, description = "The grant, with what was `taken_back`", body = GrantBalance)))]
pub(super) async fn revoke_grant(
    caller: Authorized<Billing>,
    State(state): State<AdminState>,
    customer: Customer,
    InPath(GrantName { grant }): InPath<GrantName>,
) -> Result<Json<GrantBalance>, ApiError> {
    let grant = accounts::revoke_grant(&state.accounts, caller.name(), &customer, &grant).await?;
    Ok(Json(balance_of(&state.meter.allowances, &state.settings.current(), &customer, grant).await?))
}

/// Override a limit
///
/// Needs the admin role.
#[utoipa::path(put, path = "/admin/users/{id}/limits/{name}", tag = "users", operation_id = "set_user_limit",
    params(("id" = String, Path), ("name" = String, Path)), request_body = NewOverride,
    responses((status = 200, description = "The override", body = OverrideRecord)))]
pub(super) async fn set_override(
    caller: Authorized<Admin>,
    State(state): State<AdminState>,
    customer: Customer,
    InPath(LimitName { name }): InPath<LimitName>,
    JsonBody(new): JsonBody<NewOverride>,
) -> Result<Json<OverrideRecord>, ApiError> {
    let settings = state.settings.current();
    Ok(Json(accounts::set_override(&state.accounts, caller.name(), &settings.policy, &customer, &name, new).await?))
}

/// Go back to the plan's limit
///
/// Needs the admin role.
#[utoipa::path(delete, path = "/admin/users/{id}/limits/{name}", tag = "users", operation_id = "remove_user_limit",
    params(("id" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The override that was removed", body = OverrideRecord)))]
pub(super) async fn remove_override(
    caller: Authorized<Admin>,
    State(state): State<AdminState>,
    customer: Customer,
    InPath(LimitName { name }): InPath<LimitName>,
) -> Result<Json<OverrideRecord>, ApiError> {
    Ok(Json(accounts::remove_override(&state.accounts, caller.name(), &customer, &name).await?))
}
