//! What an entry whose name is a pattern does to the catalogue.
//!
//! | Entry | Listed models |
//! |---|---|
//! | `"ollama/*": { provider: ollama, input: $0 }` | None |
//! | `"claude-*": { provider: aws }` | `claude-sonnet-5` and the rest, now on `aws` |
//! | `"aws/*": { provider: aws }` | A new `aws/claude-sonnet-5`, and so on for all that `aws` sells |
//! | `"gpt-6*": { fallbacks: [o3] }` | `gpt-6-luna` and the rest, with that fallback |

use super::deployment::{Listed, Naming};
use super::model_entry::ModelEntry;
use super::model_fields::has_own_rates;
use super::models::{ModelReader, deployments_of, places_models};
use super::value::Located;
use crate::policy::PolicyError as Fault;
use crate::pricing::{Model, bundled_name};
use crate::types::{is_pattern, match_pattern};

/// The pattern itself, if it names a provider, and the models that it serves or changes. `models` are those so far.
pub(super) fn read_pattern(
    reader: &ModelReader<'_>,
    pattern: &str,
    entry: &Located<ModelEntry>,
    models: &Listed,
) -> Result<Vec<Model>, Fault> {
    let pattern = Pattern { reader, text: pattern, entry, models };
    if !places_models(entry) {
        return pattern.changed();
    }
    let own = pattern.model(pattern.text, "*", None)?;
    let is_priced = has_own_rates(&entry.value) || deployments_of(entry).any(|it| has_own_rates(&it.value));
    // Its prices are for the models that have none. Those of the list keep theirs.
    let mut served = if is_priced || own.is_priced() { Vec::new() } else { pattern.served(&own)? };
    served.push(own);
    Ok(served)
}

struct Pattern<'a> {
    reader: &'a ModelReader<'a>,
    text: &'a str,
    entry: &'a Located<ModelEntry>,
    models: &'a Listed,
}

impl Pattern<'_> {
    fn model(&self, name: &str, star: &str, listed: Option<&Model>) -> Result<Model, Fault> {
        let earlier = self.models.get(name);
        self.reader.pool(Naming { name, matched: Some((self.text, star)), listed, earlier }, self.entry)
    }

    /// For a pattern that names no provider.
    fn changed(&self) -> Result<Vec<Model>, Fault> {
        // `openai/*` looks as if it means OpenAI's models, but would change only those that Groq sells by such names.
        let is_a_prefix = self.text.ends_with("/*");
        let is_meant = |name: &str| !is_a_prefix || !self.reader.deployments.bundled.contains(name);
        let named = self.models.values().filter(|model| !is_pattern(&model.name) && is_meant(&model.name));
        let matched = named.filter_map(|model| Some((&model.name, match_pattern(self.text, &model.name)?)));
        let changed = matched.map(|(name, star)| self.model(name, star, self.reader.deployments.listed.get(name)));
        Some(changed.collect::<Result<Vec<_>, _>>()?).filter(|changed| !changed.is_empty()).ok_or_else(|| {
            self.entry.fault(format!("the pattern `{}` matches no bundled model, so it needs a `provider`", self.text))
        })
    }

    /// The listed models that an unpriced pattern serves, at their own prices. `own` is the pattern as a model.
    fn served(&self, own: &Model) -> Result<Vec<Model>, Fault> {
        let (pattern, reader) = (self.text, self.reader.deployments);
        let is_sold = |model: &Model| {
            own.each_deployment().all(|it| it.host.zip(model.vendor).is_some_and(|(host, vendor)| host.sells(vendor)))
        };
        let is_prefix = reader.upstream_of_pattern(pattern) == "*";
        // With `upstream_name: "gpt-*"`, the star stands for only the rest of a listed name.
        let sent = Some(bundled_name(&own.upstream_name));
        let sent = sent.filter(|sent| reader.listed.keys().any(|it| match_pattern(sent, it).is_some())).unwrap_or("*");
        let mut served = Vec::new();
        for model in reader.listed.values().filter(|model| is_sold(model)) {
            // An imported model may have the prefix already, as `azure/gpt-4o` does, and then has the better price.
            let needs_prefix = is_prefix && match_pattern(pattern, &model.name).is_none();
            let name = match needs_prefix.then(|| match_pattern(sent, &model.name)) {
                Some(Some(star)) => pattern.replacen('*', star, 1),
                Some(None) => continue,
                None => model.name.to_string(),
            };
            let is_taken = needs_prefix && reader.listed.get(name.as_str()).is_some_and(is_sold)
                || pattern == "*" && reader.providers.contains_key(&model.provider);
            let Some(star) = match_pattern(pattern, &name).filter(|_| !is_taken) else { continue };
            let made = self.model(&name, star, Some(model))?;
            // On OpenAI, `openai/gpt-4o` is only another name for `gpt-4o`.
            let prefix = name.strip_suffix(model.name.as_str()).and_then(|prefix| prefix.strip_suffix('/'));
            let is_alias = prefix.is_some_and(|prefix| made.host.is_some_and(|host| host.is_called(prefix)))
                && made.deployments.is_empty()
                && made.provider == model.provider;
            served.push(if is_alias { Model { name: model.name.clone(), ..made } } else { made });
            served.extend(self.by_cloud_ids(own, model)?);
        }
        Ok(served)
    }

    /// For `"bedrock/*"`, the model as `bedrock/us.anthropic.claude-sonnet-5` and so on, each with its own premium.
    fn by_cloud_ids(&self, own: &Model, model: &Model) -> Result<Vec<Model>, Fault> {
        let passes_ids = own.each_deployment().all(|it| it.upstream_name == "*" && it.host == own.host);
        let market = self.reader.deployments.providers.get(&own.provider).and_then(|provider| provider.market());
        let ids = market.zip(model.vendor).filter(|_| passes_ids).map(|(it, vendor)| it.ids_of(&model.name, vendor));
        let spelled = |id: &str| {
            let made = self.model(&self.text.replacen('*', id, 1), id, None)?;
            let marked = made.each_deployment().map(|it| Model { pattern: Some(self.text.into()), ..it.clone() });
            Ok(Model::pooled(marked.collect()).unwrap_or(made))
        };
        ids.iter().flatten().map(|id| spelled(id)).collect()
    }
}
