//! The route that lists the models that a caller may use.

mod formats;

use http::Uri;

use self::formats::{describe, list};
use super::context::RequestContext;
use super::failure::Failure;
use super::reply::Answer;
use crate::pricing::Model;
use crate::types::Name;

/// The models that this caller may use, in the caller's format. They are from the catalogue, not from any provider.
pub(super) async fn models(mut context: Box<RequestContext>, wanted: Option<Name>, uri: Uri) -> Answer {
    let listing = async {
        let identity = context.identify(None).await?;
        let (config, format) = (&context.settings.config, context.error_shape.route);
        let is_usable = |model: &&Model| identity.may_use(&model.name) && model.is_priced();
        let Some(name) = wanted else {
            let usable: Vec<_> = config.catalogue.iter().map(AsRef::as_ref).filter(is_usable).collect();
            return list(&usable, format, config, &uri);
        };
        let model = config.catalogue.get(&name);
        let described = model.as_deref().filter(is_usable).map(|model| describe(model, format, config));
        described.ok_or_else(|| Failure::new(404, "model_not_found", "No model of that name is available."))
    };
    let listing = listing.await;
    context.respond_json(listing)
}
