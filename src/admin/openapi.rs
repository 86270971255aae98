//! The OpenAPI document, generated from the handlers and their types.

use axum::Json;
use utoipa::OpenApi;
use utoipa::openapi::path::Operation;
use utoipa::openapi::security::{Http, HttpAuthScheme, SecurityScheme};
use utoipa::openapi::{self, Content, PathItem, Ref, ResponseBuilder};

use super::auth::{Authorized, Read};
use super::{ApiError, adjustments, at_risk, audit, batches, customers, health, keys, policies, usage};

#[derive(OpenApi)]
#[openapi(
    info(
        title = "spendgate admin API",
        description = "Keys, users, orgs, grants, overrides, adjustments, amounts at risk, batches and the policy. Ids in paths are \
            percent-encoded. A list with more to come has a `Link` header with `rel=\"next\"`."
    ),
    paths(
        health::live,
        health::ready,
        keys::create,
        keys::list,
        keys::revoke,
        customers::list_users,
        customers::list_orgs,
        customers::show,
        customers::update,
        customers::grant,
        customers::revoke_grant,
        customers::set_override,
        customers::remove_override,
        adjustments::create,
        at_risk::list,
        at_risk::release,
        batches::list,
        batches::show,
        batches::cancel,
        policies::latest,
        policies::list,
        policies::publish,
        policies::show,
        policies::diff,
        policies::roll_back,
        audit::list,
        usage::report,
        serve,
    ),
    components(schemas(ApiError)),
    security(("admin_token" = []))
)]
struct ApiDoc;

/// This document
#[utoipa::path(get, path = "/admin/openapi.json", tag = "openapi", operation_id = "openapi",
    responses((status = 200, description = "OpenAPI 3.1", body = Object)))]
pub(super) async fn serve(_: Authorized<Read>) -> Json<openapi::OpenApi> {
    Json(document())
}

fn document() -> openapi::OpenApi {
    let mut document = ApiDoc::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("admin_token", bearer);

    let paths = &mut document.paths.paths;
    let failure = ResponseBuilder::new()
        .description("A refusal, which changed nothing, or a failure")
        .content("application/json", Content::new(Some(Ref::from_schema_name("ApiError"))))
        .build();
    for operation in paths.values_mut().flat_map(operations) {
        operation.responses.responses.insert("default".to_owned(), failure.clone().into());
    }
    let org_paths: Vec<_> = paths.iter().filter_map(|(path, item)| for_orgs(path, item)).collect();
    paths.extend(org_paths);
    document
}

/// Copies the description of a user's route for orgs, which share its handlers.
fn for_orgs(path: &str, item: &PathItem) -> Option<(String, PathItem)> {
    let rest = path.strip_prefix("/admin/users/")?;
    let mut item = item.clone();
    for operation in operations(&mut item) {
        operation.tags = Some(vec!["orgs".to_owned()]);
        operation.operation_id = operation.operation_id.as_ref().map(|id| id.replace("user", "org"));
    }
    Some((format!("/admin/orgs/{rest}"), item))
}

fn operations(item: &mut PathItem) -> impl Iterator<Item = &mut Operation> {
    [&mut item.get, &mut item.post, &mut item.put, &mut item.patch, &mut item.delete].into_iter().flatten()
}
