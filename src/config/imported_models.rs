//! Keeping the models that a price map adds from overruling the config. A map has thousands that nobody has looked at,
//! and a caller may name any of them.

use super::deployment::{Listed, Naming, in_zone, place_on};
use super::models::{Entries, ModelReader, deployments_of};
use super::provider::ProviderMap;
use crate::pricing::Model;
use crate::types::{Name, is_pattern, match_pattern};

/// The bundled and imported models, each on its provider.
pub(super) fn place_listed(listed: &Listed, providers: &ProviderMap) -> Listed {
    let placed = |model: &Model| {
        let Some(provider) = providers.get(&model.provider) else { return Some(model.clone()) };
        let mut placed = in_zone(model, provider, listed)?.clone();
        place_on(provider, &mut placed, None);
        Some(Model { name: model.name.clone(), ..placed })
    };
    listed.iter().filter_map(|(name, model)| Some((name.clone(), placed(model)?))).collect()
}

/// Applies the config's patterns and deployments to the imported models that have no entry of their own.
pub(super) fn apply_config_to_imports(reader: &ModelReader<'_>, entries: &Entries, models: &mut Listed) {
    let mut patterns: Vec<Model> =
        models.values().filter(|it| is_pattern(&it.name) && it.is_priced()).cloned().collect();
    patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.name.len()));
    let is_added = |name: &Name| !reader.deployments.bundled.contains(name) && !entries.contains_key(name.as_str());
    for (name, listed) in reader.deployments.listed.iter().filter(|(name, _)| is_added(name)) {
        let Some(model) = models.get(name) else { continue };
        let pattern = patterns.iter().find(|pattern| match_pattern(&pattern.name, name).is_some());
        if pattern.is_some_and(|pattern| gives_way(model, pattern)) {
            models.remove(name);
        } else if let Some(model) = as_configured(reader, entries, models, listed) {
            models.insert(name.clone(), model);
        }
    }
}

/// Whether a priced pattern serves this name in place of the imported model. An import may not make the name free, or
/// move it to another provider. The pattern `*` is an exception, since it is only for what no other provider serves.
fn gives_way(model: &Model, pattern: &Model) -> bool {
    let is_free = [model.prices.input, model.prices.output].iter().all(|rate| *rate == Some(<_>::default()));
    let is_same_provider = pattern.each_deployment().all(|it| it.provider == model.provider);
    if is_same_provider { is_free } else { pattern.name != "*" }
}

/// `azure/gpt-4o` goes to the deployment that the config gives `gpt-4o` on `azure`, with any rates that are set there.
fn as_configured(reader: &ModelReader<'_>, entries: &Entries, models: &Listed, listed: &Model) -> Option<Model> {
    let (entry, configured) = (entries.get(listed.upstream_name.as_str())?, models.get(&listed.upstream_name)?);
    let earlier = configured.deployment_on(&listed.provider)?;
    let naming = Naming { name: &listed.name, matched: None, listed: Some(listed), earlier: Some(earlier) };
    let mut read = deployments_of(entry).map(Some).chain([None]).map(|own| reader.deployments.read(naming, entry, own));
    let model = read.find_map(|model| model.ok().filter(|model| model.provider == listed.provider))?;
    Some(Model { fallbacks: configured.fallbacks.clone(), ..model })
}
