//! The pages. None of them changes anything.

mod at_risk;
mod audit;
mod batches;
mod call;
mod call_table;
mod calls;
mod customer;
mod customer_spend;
mod customer_terms;
mod customers;
mod draft_result;
mod editor;
mod forecast;
mod keys;
mod limits;
mod margins;
mod overview;
mod own;
mod providers;
mod spend;
mod sums;
mod versions;

use std::sync::Arc;

use axum::routing::get;
use axum::{Extension, Router};

use super::session::OWN_PAGE;
use crate::accounts::CustomerKind;
use crate::admin::AdminState;
use crate::gateway::Gateway;

pub(super) fn router(gateway: Arc<Gateway>) -> Router<AdminState> {
    let [users, orgs] = [CustomerKind::User, CustomerKind::Org].map(Extension);
    Router::new()
        .route("/", get(overview::show))
        .route("/spend", get(spend::show))
        .route("/calls", get(calls::show))
        .route("/call", get(call::show))
        .route("/limits", get(limits::show))
        .route("/margins", get(margins::show))
        .route("/providers", get(providers::show).route_layer(Extension(gateway)))
        .route("/users", get(customers::show).route_layer(users))
        .route("/orgs", get(customers::show).route_layer(orgs))
        .route("/user", get(customer::show).route_layer(users))
        .route("/org", get(customer::show).route_layer(orgs))
        .route("/keys", get(keys::show))
        .route("/batches", get(batches::list))
        .route("/batch", get(batches::show))
        .route("/at-risk", get(at_risk::show))
        .route("/audit", get(audit::show))
        .route("/policy", get(editor::show))
        .route("/policy/history", get(versions::list))
        .route("/policy/version", get(versions::show))
        .route(OWN_PAGE, get(own::show))
}
