//! The catalogue: the bundled models, with imported prices and then the config's entries laid over them.

use std::collections::BTreeMap;

use super::deployment::{DeploymentReader, Listed, place_on, upstream_of_pattern};
use super::model_entry::ModelEntry;
use super::model_fields::has_own_rates;
use super::provider::{Provider, ProviderMap, kinds_of};
use super::setting::Setting;
use super::value::{Environment, Located, Value};
use crate::policy::PolicyError as Fault;
use crate::pricing::{Catalogue, Model, PriceMap, bundled_models, bundled_name};
use crate::types::{Name, Time, check_pattern, is_pattern, match_pattern};
use crate::vendors::ProviderKind;

/// A call keeps a bit for each, to say which can serve it.
pub const MAX_DEPLOYMENTS: usize = 128;

type Entries = BTreeMap<String, Located<ModelEntry>>;

pub(super) fn read_catalogue(
    entries: &Entries,
    imported: &PriceMap,
    providers: &ProviderMap,
    environment: Environment,
) -> Result<Catalogue, Fault> {
    let mut listed = bundled_models();
    imported.apply(&mut listed, &kinds_of(providers), Time::EPOCH);
    choose_stand_ins(&mut listed, entries, providers, environment)?;
    let names = listed.keys().map(Name::as_str).chain(entries.keys().map(String::as_str)).collect();
    let reader = ModelReader { deployments: DeploymentReader { listed: &listed, providers, environment }, names };

    let mut models = listed.clone();
    for model in models.values_mut() {
        providers.get(&model.provider).inspect(|provider| place_on(provider, model, None));
    }
    // A longer pattern is read later, and so wins. An entry for one name wins over them all.
    let mut in_order: Vec<_> = entries.iter().collect();
    in_order.sort_by_key(|(name, _)| if is_pattern(name) { name.len() } else { usize::MAX });
    for (name, entry) in in_order {
        let name = Name::parse(name).and_then(|name| check_pattern(&name).map(|()| name));
        let name = name.map_err(|message| entry.fault(message))?;
        let read = if is_pattern(&name) { reader.pattern(&name, entry)? } else { vec![reader.model(&name, entry)?] };
        models.extend(read.into_iter().map(|model| (model.name.clone(), model)));
    }
    Ok(Catalogue::new(models.into_values(), |provider| providers.contains_key(provider)))
}

struct ModelReader<'a> {
    deployments: DeploymentReader<'a>,
    /// Of every model and pattern.
    names: Vec<&'a str>,
}

impl ModelReader<'_> {
    fn model(&self, name: &str, entry: &Located<ModelEntry>) -> Result<Model, Fault> {
        let model = self.pool(name, None, self.deployments.listed.get(name), entry)?;
        if model.fallbacks.contains(&model.name) {
            return Err(entry.fault(format!("model `{name}` can't be its own fallback")));
        }
        Ok(model)
    }

    /// The pattern itself, if it names a provider, and the listed models that it serves or changes:
    ///
    /// | Entry | Listed models |
    /// |---|---|
    /// | `"ollama/*": { provider: ollama, input: $0 }` | None |
    /// | `"claude-*": { provider: aws }` | `claude-sonnet-5` and the rest, now on `aws` |
    /// | `"aws/*": { provider: aws }` | A new `aws/claude-sonnet-5`, and so on for all that `aws` sells |
    /// | `"gpt-6*": { fallbacks: [o3] }` | `gpt-6-luna` and the rest, with that fallback |
    fn pattern(&self, pattern: &str, entry: &Located<ModelEntry>) -> Result<Vec<Model>, Fault> {
        let DeploymentReader { listed, providers, .. } = self.deployments;
        let places_models = entry.value.provider.is_some() || entry.value.deployments.is_some();
        let is_priced = has_own_rates(&entry.value) || deployments_of(entry).any(|it| has_own_rates(&it.value));
        let own = places_models.then(|| self.pool(pattern, Some((pattern, "*")), None, entry)).transpose()?;
        // Its prices are for the models that have none. Those of the list keep theirs.
        if own.as_ref().is_some_and(|own| is_priced || own.is_priced()) {
            return Ok(Vec::from_iter(own));
        }
        let is_sold = |model: &Model| {
            let sells = |deployment: &Model| deployment.host.zip(model.vendor).is_some_and(|(it, of)| it.sells(of));
            own.as_ref().is_none_or(|own| own.each_deployment().all(sells))
        };
        let is_prefix = upstream_of_pattern(pattern, listed) == "*";
        // With `upstream_name: "gpt-*"`, the star stands for only the rest of a listed name.
        let sent = own.as_ref().map(|own| bundled_name(&own.upstream_name));
        let sent = sent.filter(|sent| listed.keys().any(|name| match_pattern(sent, name).is_some())).unwrap_or("*");
        let mut models = Vec::new();
        for model in listed.values().filter(|model| is_sold(model)) {
            // An imported model may have the prefix already, as `azure/gpt-4o` does, and then has the better price.
            let needs_prefix = is_prefix && match_pattern(pattern, &model.name).is_none();
            let name = match needs_prefix.then(|| match_pattern(sent, &model.name)) {
                Some(Some(star)) => pattern.replacen('*', star, 1),
                Some(None) => continue,
                None => model.name.to_string(),
            };
            let is_taken = needs_prefix && listed.get(name.as_str()).is_some_and(is_sold)
                || places_models && pattern == "*" && providers.contains_key(&model.provider);
            let Some(star) = match_pattern(pattern, &name).filter(|_| !is_taken) else { continue };
            let made = self.pool(&name, Some((pattern, star)), Some(model), entry)?;
            // On OpenAI, `openai/gpt-4o` is only another name for `gpt-4o`, and stays one model for every limit.
            let is_alias = name.strip_suffix(model.name.as_str()).and_then(|prefix| prefix.strip_suffix('/'));
            let is_alias = is_alias.is_some_and(|prefix| made.host.is_some_and(|host| host.is_called(prefix)))
                && made.deployments.is_empty()
                && made.provider == model.provider;
            let name = if is_alias { &model.name } else { &made.name };
            models.push(Model { name: name.clone(), ..made });
        }
        if own.is_none() && (is_prefix && pattern != "*" || models.is_empty()) {
            return Err(
                entry.fault(format!("the pattern `{pattern}` matches no bundled model, so it needs a `provider`"))
            );
        }
        Ok(models.into_iter().chain(own).collect())
    }

    /// The model of this name, with all of its deployments. `matched` is its pattern, and what the star stands for.
    fn pool(
        &self,
        name: &str,
        matched: Option<(&str, &str)>,
        listed: Option<&Model>,
        entry: &Located<ModelEntry>,
    ) -> Result<Model, Fault> {
        check_shape(entry)?;
        let fallbacks = self.fallbacks(&entry.value.fallbacks)?;
        let read = |own| {
            let deployment = self.deployments.read(name, matched, listed, entry, own)?;
            Ok(Model { fallbacks: fallbacks.clone(), ..deployment })
        };
        let mut deployments = deployments_of(entry).map(Some).map(read).collect::<Result<Vec<_>, Fault>>()?;
        label(&mut deployments, entry)?;
        Model::pooled(deployments).map_or_else(|| read(None), Ok)
    }

    fn fallbacks(&self, list: &Option<Vec<Value<Name>>>) -> Result<Vec<Name>, Fault> {
        let read = |value| {
            let model: Name = self.deployments.environment.read(value)?;
            if is_pattern(&model) {
                return Err(value.fault("a fallback is one model, and can't be a pattern"));
            }
            // Whether a prefix suits the model is known only once all are read, so `check` warns of one that doesn't.
            let bare = model.split_once('/').map(|(_, bare)| bare);
            let is_known = self.names.iter().any(|&name| match_pattern(name, &model).is_some() || Some(name) == bare);
            if is_known { Ok(model) } else { Err(value.unknown("model", &self.names)) }
        };
        list.iter().flatten().map(read).collect()
    }
}

fn deployments_of(entry: &Located<ModelEntry>) -> impl Iterator<Item = &Located<ModelEntry>> {
    entry.value.deployments.iter().flat_map(|list| &list.value)
}

/// A model and a deployment have the same fields in the file, but a few belong to only one of them.
fn check_shape(entry: &Located<ModelEntry>) -> Result<(), Fault> {
    if let Some(rank) = entry.value.weight.as_ref().or(entry.value.priority.as_ref()) {
        return Err(rank.fault("`weight` and `priority` belong in an item of `deployments`"));
    }
    match &entry.value.deployments {
        Some(list) if !(1..=MAX_DEPLOYMENTS).contains(&list.value.len()) => {
            Err(list.fault(format!("a model has from 1 to {MAX_DEPLOYMENTS} `deployments`")))
        }
        _ => match deployments_of(entry).find(|it| it.value.deployments.is_some() || it.value.fallbacks.is_some()) {
            Some(item) => Err(item.fault("`deployments` and `fallbacks` belong to the model, not to one deployment")),
            None => Ok(()),
        },
    }
}

/// Labels the deployments that their provider's name doesn't tell apart.
fn label(deployments: &mut [Model], entry: &Located<ModelEntry>) -> Result<(), Fault> {
    for (index, item) in deployments_of(entry).enumerate() {
        let Model { provider, upstream_name, .. } = &deployments[index];
        let neighbours = || deployments.iter().filter(|other| other.provider == provider);
        if deployments[..index].iter().any(|it| (&it.provider, &it.upstream_name) == (provider, upstream_name)) {
            return Err(item.fault("this deployment is listed twice: give it a larger `weight` instead"));
        }
        let label = (neighbours().count() > 1).then(|| format!("{provider}/{upstream_name}").into());
        deployments[index].placement.label = label;
    }
    Ok(())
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
