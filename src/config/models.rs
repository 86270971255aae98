//! One entry of `models`: its deployments and its fallbacks.

use std::collections::BTreeMap;

use super::deployment::{DeploymentReader, Listed, Naming};
use super::model_entry::ModelEntry;
use super::value::{Located, Value};
use crate::policy::PolicyError as Fault;
use crate::pricing::Model;
use crate::types::{Name, is_pattern, match_pattern};

/// A call keeps a bit for each, to say which can serve it.
pub const MAX_DEPLOYMENTS: usize = 128;

pub(super) type Entries = BTreeMap<String, Located<ModelEntry>>;

pub(super) struct ModelReader<'a> {
    pub deployments: DeploymentReader<'a>,
    /// Of every model and pattern.
    pub names: Vec<&'a str>,
}

impl ModelReader<'_> {
    pub fn model(&self, name: &str, entry: &Located<ModelEntry>, models: &Listed) -> Result<Model, Fault> {
        if self.fallbacks(&entry.value.fallbacks)?.iter().any(|fallback| fallback == name) {
            return Err(entry.fault(format!("model `{name}` can't be its own fallback")));
        }
        let (listed, earlier) = (self.deployments.listed.get(name), models.get(name));
        self.pool(Naming { name, matched: None, listed, earlier }, entry)
    }

    /// The model of one name, with all of its deployments.
    pub fn pool(&self, naming: Naming<'_>, entry: &Located<ModelEntry>) -> Result<Model, Fault> {
        check_shape(entry)?;
        let ModelEntry { upstream_name, base_model, fallbacks, .. } = &entry.value;
        let only_amends = !places_models(entry) && upstream_name.is_none() && base_model.is_none();
        let mut deployments = Vec::new();
        if let Some(earlier) = naming.earlier.filter(|_| only_amends) {
            for mut deployment in earlier.each_deployment().cloned() {
                self.deployments.amend(&mut deployment, naming.name, [&entry.value].into_iter(), entry)?;
                deployments.push(Model { name: naming.name.into(), ..deployment });
            }
        } else {
            for own in deployments_of(entry).map(Some).chain(entry.value.deployments.is_none().then_some(None)) {
                deployments.push(self.deployments.read(naming, entry, own)?);
            }
            label(&mut deployments, entry)?;
        }
        let fallbacks = match (fallbacks, naming.earlier) {
            (None, Some(earlier)) => earlier.fallbacks.clone(),
            _ => self.fallbacks(fallbacks)?,
        };
        deployments.iter_mut().for_each(|deployment| deployment.fallbacks.clone_from(&fallbacks));
        Model::pooled(deployments).ok_or_else(|| entry.fault("a model needs a deployment"))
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

/// Whether the entry says where its models are served.
pub(super) fn places_models(entry: &Located<ModelEntry>) -> bool {
    entry.value.provider.is_some() || entry.value.deployments.is_some()
}

pub(super) fn deployments_of(entry: &Located<ModelEntry>) -> impl Iterator<Item = &Located<ModelEntry>> {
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
