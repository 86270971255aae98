//! The models: their deployments grouped by name, and the aliases of those groups.

use super::deployment::{Deployment, DeploymentReader};
use super::finding::FindingKind::{LeftOut, ToDo};
use super::node::{Layers, Node, Value};
use super::yaml::is_name;
use crate::config::{LoadError, MAX_DEPLOYMENTS};
use crate::types::{is_pattern, match_pattern};

/// Counting aliases, and the names that patterns are filled in for.
pub(super) const MAX_MODELS: usize = 2000;

#[derive(Clone)]
pub(super) struct Model<'a> {
    pub name: &'a str,
    /// The name in `model_list` whose deployments it has. Models with the same one share their limits.
    pub group: &'a str,
    pub deployments: Vec<Deployment<'a>>,
    pub fallbacks: Vec<&'a str>,
}

pub(super) struct Models<'a>(pub Vec<Model<'a>>);

impl<'a> Models<'a> {
    pub fn read(reader: &mut DeploymentReader<'a, '_>) -> Result<Self, LoadError> {
        let mut models = Self(Vec::new());
        let Some(list) = reader.root.get("model_list") else { return Ok(models) };
        if !matches!(list.value, Value::List(_)) {
            return Err(list.error("`model_list` must be a list: start each entry with `- model_name:`"));
        }
        if list.children().len() > MAX_MODELS {
            return Err(list.error(&format!("`model_list` has more than {MAX_MODELS} entries")));
        }
        for entry in list.items() {
            if let Err(why) = reader.read(entry).and_then(|(name, deployment)| models.add(name, deployment)) {
                let name = entry.get("model_name").and_then(Node::peek).filter(|name| is_name(name));
                let which = name.map_or_else(|| "this entry".to_owned(), |name| format!("this entry for `{name}`"));
                entry.leave_out(ToDo, format!("{which} was left out: {why}"));
            }
        }
        models.add_aliases(reader.shared);
        Ok(models)
    }

    fn add(&mut self, name: &'a str, deployment: Deployment<'a>) -> Result<(), String> {
        match self.0.iter_mut().find(|model| model.name == name) {
            Some(model) if model.deployments.len() == MAX_DEPLOYMENTS => {
                return Err(format!("a model has at most {MAX_DEPLOYMENTS} deployments"));
            }
            Some(model) => model.deployments.push(deployment),
            None => self.0.push(Model { name, group: name, deployments: vec![deployment], fallbacks: Vec::new() }),
        }
        Ok(())
    }

    fn add_aliases(&mut self, shared: &Layers<'a>) {
        let maps = ["model_group_alias", "model_alias_map"].into_iter().flat_map(|key| shared.all(key));
        // Aliases name the models of `model_list`, even where another alias takes such a name over.
        let listed = Self(self.0.clone());
        for alias in maps.flat_map(Node::fields) {
            let Some(target) = alias.text().or_else(|| alias.get("model")?.text()) else { continue };
            let name = alias.key.as_str();
            match listed.copy_of(target).filter(|_| is_name(name) && !is_pattern(name) && self.0.len() < MAX_MODELS) {
                Some(model) => {
                    self.0.retain(|model| model.name != name);
                    self.0.push(Model { name, ..model });
                }
                None => alias.leave_out(LeftOut, "an alias is a plain name for a model that was imported"),
            }
        }
    }

    pub fn find(&self, name: &str) -> Option<&Model<'a>> {
        self.0.iter().find(|model| model.name == name)
    }

    /// The model that a call for this name would get: its own, or one made from the longest pattern that matches.
    fn copy_of(&self, name: &'a str) -> Option<Model<'a>> {
        if is_pattern(name) || !is_name(name) {
            return None;
        }
        self.find(name).cloned().or_else(|| {
            let matches = self.0.iter().filter_map(|model| Some((model, match_pattern(model.name, name)?)));
            let (pattern, star) = matches.filter(|(_, star)| !star.is_empty()).max_by_key(|(it, _)| it.name.len())?;
            let mut model = Model { name, fallbacks: Vec::new(), ..pattern.clone() };
            for deployment in &mut model.deployments {
                let star = star.strip_prefix(&format!("{}/", deployment.prefix.name)).unwrap_or(star);
                deployment.upstream_name = deployment.upstream_name.replacen('*', star, 1);
            }
            model.deployments.iter().all(|deployment| is_name(&deployment.upstream_name)).then_some(model)
        })
    }

    /// The name of the model that a fallback means. One that only a pattern matches is given an entry of its own.
    pub fn resolve(&mut self, name: &'a str) -> Option<&'a str> {
        let is_called = |it: &Deployment| it.id == Some(name) || it.model.peek() == Some(name);
        let by_deployment = || self.0.iter().find(|it| !is_pattern(it.name) && it.deployments.iter().any(is_called));
        if let Some(model) = self.find(name).or_else(by_deployment) {
            return Some(model.name);
        }
        let model = self.copy_of(name).filter(|_| self.0.len() < MAX_MODELS)?;
        self.0.push(model);
        Some(name)
    }
}
