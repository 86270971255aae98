//! The route that lists the models that a caller may use.

use serde_json::{Value, json};

use super::context::RequestContext;
use super::failure::Failure;
use super::reply::Answer;
use crate::pricing::Model;
use crate::types::Name;

/// The models that this caller may use, from the catalogue and not from any provider.
pub(super) async fn models(mut context: Box<RequestContext>, wanted: Option<Name>, _: http::Uri) -> Answer {
    let listing = async {
        let identity = context.identify(None).await?;
        let catalogue = &context.settings.config.catalogue;
        let is_usable = |model: &&Model| identity.may_use(&model.name) && model.is_priced();
        let Some(name) = wanted else {
            let models = catalogue.iter().map(AsRef::as_ref).filter(is_usable);
            return Ok(json!({ "object": "list", "data": models.map(describe).collect::<Vec<_>>() }));
        };
        let model = catalogue.get(&name);
        let model = model.as_deref().filter(is_usable);
        model.map(describe).ok_or_else(|| Failure::new(404, "model_not_found", "No model of that name is available."))
    };
    let listing = listing.await;
    context.respond_json(listing)
}

fn describe(model: &Model) -> Value {
    json!({ "id": model.name, "object": "model", "created": 0, "owned_by": model.provider })
}
