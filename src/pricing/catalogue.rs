//! Finding a model by the name that a caller uses.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::names::{fine_tune_base, without_date, without_window};
use super::{Model, bundled_name, with_publisher};
use crate::types::{Name, is_pattern, match_pattern};

/// The most bytes of an unknown model name that are compared and quoted in a message.
const MAX_QUOTED_NAME_BYTES: usize = 100;
/// The longest name that a pattern matches.
const MAX_NAME_BYTES: usize = 256;
const MIN_SUGGESTION_SIMILARITY: f64 = 0.6;

#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    served: HashMap<Name, Arc<Model>>,
    sorted: Vec<Arc<Model>>,
    /// Entries whose name is a pattern, the longest first.
    patterns: Vec<Model>,
    /// Models whose provider isn't configured.
    unserved: BTreeMap<Name, Model>,
}

impl Catalogue {
    pub fn new(models: impl IntoIterator<Item = Model>, has_provider: impl Fn(&str) -> bool) -> Self {
        let (served, unserved): (Vec<_>, Vec<_>) = models.into_iter().partition(|model| has_provider(&model.provider));
        let (mut patterns, served): (Vec<_>, Vec<_>) = served.into_iter().partition(|model| is_pattern(&model.name));
        patterns.sort_by_key(|pattern| std::cmp::Reverse(pattern.name.len()));
        let mut sorted: Vec<_> = served.into_iter().map(Arc::new).collect();
        sorted.sort_by(|left, right| left.name.cmp(&right.name));
        let served = sorted.iter().map(|model| (model.name.clone(), Arc::clone(model))).collect();
        // A pattern's spellings of a model, one for each geography, would crowd every list.
        sorted.retain(|model| model.pattern.is_none());
        Self {
            served,
            sorted,
            patterns,
            unserved: unserved.into_iter().map(|model| (model.name.clone(), model)).collect(),
        }
    }

    /// Finds a model whose provider is configured, by any name that people send for it.
    pub fn get(&self, name: &str) -> Option<Arc<Model>> {
        if let Some(model) = self.served.get(name) {
            return Some(model.clone());
        }
        let name = without_window(name);
        if let Some(model) = self.listed(name) {
            return Some(model.clone());
        }
        // A pattern may send a prefixed name to another provider, but gives no model a second price on its own.
        let is_elsewhere = |model: &Model, matched: &Model| {
            matched.listed_name() != "*" && model.deployment_on(&matched.provider).is_none()
        };
        match (self.prefixed(name), self.matched(name)) {
            (Some(model), Some(matched)) if is_elsewhere(model, &matched) => Some(Arc::new(matched)),
            (model, matched) => model.cloned().or(matched.map(Arc::new)),
        }
    }

    /// A dated snapshot with no entry of its own resolves to its base model, and a fine-tune to `ft:BASE`. A cloud's id
    /// resolves only to a model that is sent by that id, since another may be of another geography.
    fn listed(&self, name: &str) -> Option<&Arc<Model>> {
        // A snapshot with an entry of its own has its own price, so it must not resolve to the base model.
        let base = || fine_tune_base(name).or(without_date(name)).filter(|_| !self.unserved.contains_key(name));
        let is_sent_so = |model: &&Arc<Model>| model.each_deployment().any(|it| it.upstream_name == name);
        let by_id = || self.served.get(bundled_name(name)).filter(is_sent_so);
        self.served.get(name).or_else(|| self.served.get(base()?)).or_else(by_id)
    }

    /// For `models/NAME`, and for a name after that of the model's vendor, or of a provider that serves it.
    fn prefixed(&self, name: &str) -> Option<&Arc<Model>> {
        let (prefix, bare) = name.split_once('/')?;
        let is_from = |model: &Model| {
            model.provider == prefix || [model.vendor, model.host].iter().flatten().any(|kind| kind.is_called(prefix))
        };
        self.listed(bare).filter(|model| prefix == "models" || model.each_deployment().any(is_from))
    }

    /// A model made for this name from the longest pattern that prices it.
    fn matched(&self, name: &str) -> Option<Model> {
        if name.len() > MAX_NAME_BYTES || is_pattern(name) || name.contains(char::is_control) {
            return None;
        }
        let mut priced = self.patterns.iter().filter(|pattern| pattern.is_priced());
        let (pattern, star) = priced
            .find_map(|pattern| Some((pattern, match_pattern(&pattern.name, name).filter(|star| !star.is_empty())?)))?;
        let named = |deployment: &Model| Model {
            name: name.into(),
            pattern: Some(pattern.name.clone()),
            upstream_name: with_publisher(deployment.host, deployment.upstream_name.replacen('*', star, 1).into()),
            ..deployment.clone()
        };
        Model::pooled(pattern.each_deployment().map(named).collect())
    }

    /// The models that can be called, sorted by name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Model>> {
        self.sorted.iter()
    }

    /// Every entry: those that can be called, the patterns, and then those whose provider isn't configured.
    pub fn entries(&self) -> impl Iterator<Item = &Model> {
        self.sorted.iter().map(Arc::as_ref).chain(&self.patterns).chain(self.unserved.values())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries().map(|model| model.name.as_str())
    }

    /// Why `get` found nothing, and what to do about it.
    pub fn explain_missing(&self, name: &str) -> String {
        let name = without_window(&name[..name.floor_char_boundary(MAX_QUOTED_NAME_BYTES)]);
        let spellings = [Some(name), without_date(name), name.split_once('/').map(|(_, bare)| bare)];
        if let Some(Model { provider, .. }) = spellings.into_iter().find_map(|name| self.unserved.get(name?)) {
            return format!(
                "Model `{name}` needs the provider `{provider}`, which is not configured. \
                 Add it under `providers` in the gateway's config."
            );
        }
        let suggestion = self
            .iter()
            .map(|model| (strsim::normalized_damerau_levenshtein(name, &model.name), &model.name))
            .filter(|(similarity, _)| *similarity >= MIN_SUGGESTION_SIMILARITY)
            .max_by(|left, right| left.0.total_cmp(&right.0))
            .map_or_else(String::new, |(_, nearest)| format!(" Did you mean `{nearest}`?"));
        let mut patterns = self.patterns.iter();
        let pattern = patterns.find_map(|pattern| Some((pattern, match_pattern(&pattern.name, name)?)));
        let place = pattern.map_or("provider: PROVIDER".to_owned(), |(pattern, star)| {
            let upstream_name = in_quotes(&pattern.upstream_name.replacen('*', star, 1));
            format!("provider: {}, upstream_name: {upstream_name}", pattern.provider)
        });
        format!(
            "Model `{name}` has no price.{suggestion} To use it, add it under `models` in the gateway's config, with its \
             dollars per million tokens: {}: {{ {place}, input: $X, output: $Y }}",
            in_quotes(fine_tune_base(name).unwrap_or(name))
        )
    }
}

/// As a YAML string.
fn in_quotes(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}
