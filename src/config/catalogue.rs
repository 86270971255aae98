//! The catalogue: the bundled models, with imported prices and then the config's entries laid over them.

use super::deployment::{DeploymentReader, Listed};
use super::imported_models::{apply_config_to_imports, place_listed};
use super::model_patterns::read_pattern;
use super::models::{Entries, ModelReader, deployments_of};
use super::provider::{Provider, ProviderMap, kinds_of};
use super::setting::Setting;
use super::value::Environment;
use crate::policy::PolicyError as Fault;
use crate::pricing::{Catalogue, PriceMap, bundled_models};
use crate::types::{Name, Time, check_pattern, is_pattern};
use crate::vendors::ProviderKind;

pub(super) fn read_catalogue(
    entries: &Entries,
    imported: &PriceMap,
    providers: &ProviderMap,
    environment: Environment,
) -> Result<Catalogue, Fault> {
    let mut listed = bundled_models();
    let bundled = listed.keys().cloned().collect();
    imported.apply(&mut listed, &kinds_of(providers), Time::EPOCH);
    choose_stand_ins(&mut listed, entries, providers, environment)?;
    let names = listed.keys().map(Name::as_str).chain(entries.keys().map(String::as_str)).collect();
    let deployments = DeploymentReader { listed: &listed, bundled: &bundled, providers, environment };
    let reader = ModelReader { deployments, names };

    let mut models = place_listed(&listed, providers);
    // A longer pattern is read later, and so wins. An entry for one name wins over them all.
    let mut in_order: Vec<_> = entries.iter().collect();
    in_order.sort_by_key(|(name, _)| if is_pattern(name) { name.len() } else { usize::MAX });
    for (name, entry) in in_order {
        let name = Name::parse(name).and_then(|name| check_pattern(&name).map(|()| name));
        let name = name.map_err(|message| entry.fault(message))?;
        let read = match is_pattern(&name) {
            true => read_pattern(&reader, &name, entry, &models)?,
            false => vec![reader.model(&name, entry, &models)?],
        };
        models.extend(read.into_iter().map(|model| (model.name.clone(), model)));
    }
    apply_config_to_imports(&reader, entries, &mut models);
    Ok(Catalogue::new(models.into_values(), |provider| providers.contains_key(provider)))
}

/// Gives a vendor's bundled models to another provider, when none has the vendor's name.
fn choose_stand_ins(
    listed: &mut Listed,
    entries: &Entries,
    providers: &ProviderMap,
    environment: Environment,
) -> Result<(), Fault> {
    let items = entries.values().flat_map(|entry| deployments_of(entry).chain([entry]));
    let named = items.filter_map(|item| environment.optional(&item.value.provider).transpose());
    let with_own_models = named.collect::<Result<Vec<_>, _>>()?;
    for vendor in ProviderKind::ALL.into_iter().filter(|vendor| !providers.contains_key(vendor.as_str())) {
        if let Some(provider) = stand_in_for(vendor, providers, &with_own_models) {
            let vendors = listed.values_mut().filter(|model| model.provider == vendor.as_str());
            vendors.for_each(|model| model.provider = provider.name.clone());
        }
    }
    Ok(())
}

/// The only provider of the vendor's kind, or with none of those, the only cloud that has all of its models under known
/// names. One at another address with models of its own doesn't qualify, since it may not charge list prices.
fn stand_in_for<'a>(
    vendor: ProviderKind,
    providers: &'a ProviderMap,
    with_own_models: &[Name],
) -> Option<&'a Provider> {
    let of_kinds = |kinds: &[ProviderKind]| -> Vec<&Provider> {
        let qualifies = |it: &&Provider| it.address.is_at_vendor || !with_own_models.contains(&it.name);
        providers.values().map(AsRef::as_ref).filter(|it| kinds.contains(&it.kind)).filter(qualifies).collect()
    };
    let candidates = match (of_kinds(&[vendor]), vendor) {
        (own, ProviderKind::Anthropic) if own.is_empty() => of_kinds(&[ProviderKind::Bedrock, ProviderKind::Vertex]),
        (own, ProviderKind::Gemini) if own.is_empty() => of_kinds(&[ProviderKind::Vertex]),
        (own, _) => own,
    };
    if let [only] = candidates[..] { Some(only) } else { None }
}
