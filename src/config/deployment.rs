//! One deployment of a model: its provider, the listed model that it starts from, and its name and price there.

use std::collections::BTreeMap;

use super::model_entry::ModelEntry;
use super::model_fields::{contradiction, override_fields};
use super::provider::{Provider, ProviderMap};
use super::setting::Rank;
use super::value::{Environment, Located, Value};
use crate::policy::{PolicyError as Fault, unknown_name};
use crate::pricing::{Factor, Model, Placement, bundled_name, without_date};
use crate::types::{Name, is_pattern};
use crate::vendors::ProviderKind;

/// The bundled and the imported models, by name.
pub(super) type Listed = BTreeMap<Name, Model>;

#[derive(Clone, Copy)]
pub(super) struct DeploymentReader<'a> {
    pub listed: &'a Listed,
    pub providers: &'a ProviderMap,
    pub environment: Environment<'a>,
}

impl DeploymentReader<'_> {
    /// `own` is the item of `deployments`, whose fields win over those of `entry`. `listed` is the model that the name
    /// stands for, and `matched` is the entry's pattern with what its star stands for.
    pub fn read(
        &self,
        name: &str,
        matched: Option<(&str, &str)>,
        listed: Option<&Model>,
        entry: &Located<ModelEntry>,
        own: Option<&Located<ModelEntry>>,
    ) -> Result<Model, Fault> {
        let (environment, place) = (self.environment, own.unwrap_or(entry));
        let layers = || [entry].into_iter().chain(own).map(|layer| &layer.value);
        let given = layers().filter_map(|layer| layer.upstream_name.as_ref()).next_back();
        let upstream_name = self.upstream_name(given, matched.filter(|_| given.is_some() || listed.is_none()))?;
        let base = layers().filter_map(|layer| layer.base_model.as_ref()).next_back();
        let base = base.map(|base| self.base_model(base)).transpose()?;
        let (provider, kind) = match (layers().filter_map(|layer| layer.provider.as_ref()).next_back(), base.or(listed))
        {
            (Some(provider), _) => self.provider(provider).map(|(name, kind)| (name, Some(kind)))?,
            (None, _) if own.is_some() => return Err(place.fault("a deployment needs a `provider`")),
            (None, Some(base)) => (base.provider.clone(), self.providers.get(&base.provider).map(|it| it.kind)),
            (None, None) => {
                let unknown = unknown_name("bundled model", name, self.listed.keys());
                return Err(place.fault(format!("{unknown} A model of your own needs a `provider`")));
            }
        };

        // What is billed is the model that upstream is asked for. But an Azure deployment may have any name.
        let id = upstream_name.as_deref().unwrap_or(name);
        let is_priced = layers().any(|layer| layer.input.is_some()) && layers().any(|layer| layer.output.is_some());
        let by_id = kind.and_then(|kind| self.sold_as(id, kind)).filter(|_| !is_priced);
        let is_id_telling =
            kind != Some(ProviderKind::Azure) && given.is_some() && listed.is_some_and(|it| it.upstream_name != id);
        let start = base.or(by_id.filter(|_| is_id_telling)).or(listed).or(by_id);
        let mut model = on_provider(start, id, provider, kind.unwrap_or(ProviderKind::Compatible));
        // A name that is itself a model's id, such as a snapshot's or a cloud's, goes upstream as it is.
        let is_an_id = base.is_none() && listed.is_none() && model.name != name;
        let upstream_name = upstream_name.or(is_an_id.then(|| name.into()));
        match self.providers.get(&model.provider) {
            Some(provider) => place_on(provider, &mut model, upstream_name),
            None => model.upstream_name = upstream_name.unwrap_or(model.upstream_name),
        }
        for layer in layers() {
            override_fields(&mut model, layer, environment)?;
        }
        if let Some(contradiction) = layers().find_map(|layer| contradiction(&model, layer)) {
            return Err(place.fault(format!("model `{name}` {contradiction}")));
        }
        let rank = |rank| Ok::<_, Fault>(environment.optional(rank)?.map_or(1, |Rank(rank)| rank));
        let (weight, priority) = (rank(&place.value.weight)?, rank(&place.value.priority)?);
        Ok(Model { name: name.into(), placement: Placement { weight, priority, label: None }, ..model })
    }

    /// The name that the config gives or implies, with a pattern's star filled in.
    fn upstream_name(&self, given: Option<&Value<Name>>, matched: Option<(&str, &str)>) -> Result<Option<Name>, Fault> {
        let name = given.map(|given| self.environment.read(given)).transpose()?;
        let stars = name.as_ref().map_or(0, |name| name.matches('*').count());
        if let Some(given) = given.filter(|_| stars > usize::from(matched.is_some())) {
            return Err(given.fault("an `upstream_name` may have one `*`, and only if the model's name has one"));
        }
        let Some((pattern, star)) = matched else { return Ok(name) };
        Ok(Some(name.as_deref().unwrap_or(upstream_of_pattern(pattern, self.listed)).replacen('*', star, 1).into()))
    }

    fn base_model(&self, named: &Value<Name>) -> Result<&Model, Fault> {
        let name = self.environment.read(named)?;
        let found = self.listed.get(&name).or_else(|| self.listed.get(without_date(&name)?));
        found.ok_or_else(|| named.unknown("bundled model", self.listed.keys()))
    }

    /// The listed model that this kind of provider knows by this id.
    fn sold_as(&self, id: &str, kind: ProviderKind) -> Option<&Model> {
        let found =
            [Some(id), Some(bundled_name(id)), without_date(id)].into_iter().find_map(|id| self.listed.get(id?));
        found.filter(|model| model.vendor.is_some_and(|vendor| kind.sells(vendor)))
    }

    fn provider(&self, named: &Value<Name>) -> Result<(Name, ProviderKind), Fault> {
        let name = self.environment.read(named)?;
        // With no provider configured, naming a vendor is not a mistake: only its key variable is missing.
        let is_awaited = |kind: &ProviderKind| {
            self.providers.is_empty() && kind.facts().key_variable.and(kind.facts().base_url).is_some()
        };
        let kind =
            self.providers.get(&name).map(|it| it.kind).or_else(|| ProviderKind::named(&name).filter(is_awaited));
        Ok((name, kind.ok_or_else(|| named.unknown("provider", self.providers.keys()))?))
    }
}

/// What a pattern sends upstream by default. That is what its star matched, unless the rest of it is part of a model's
/// own name, as in `claude-*`, `ft:*` or `*-mini`.
pub(super) fn upstream_of_pattern<'a>(pattern: &'a str, listed: &Listed) -> &'a str {
    let (before, after) = pattern.split_once('*').unwrap_or_default();
    let starts_a_name = || before.starts_with("ft:") || listed.keys().any(|name| name.starts_with(before));
    let is_a_prefix = after.is_empty() && (before.is_empty() || before.ends_with('/') || !starts_a_name());
    if is_a_prefix { "*" } else { pattern }
}

/// The listed model, or else a new one, on the provider that its entry names.
fn on_provider(base: Option<&Model>, upstream_name: &str, provider: Name, kind: ProviderKind) -> Model {
    let Some(mut model) = base.cloned() else {
        let is_cloud = !kind.facts().resells.is_empty();
        // On a cloud, a pattern may match Claude, which has the larger hidden prompt.
        let may_be_claude = is_cloud && (upstream_name.contains("claude") || is_pattern(upstream_name));
        let overhead_tokens = if may_be_claude { ProviderKind::Anthropic } else { kind }.facts().overhead_tokens;
        return Model { overhead_tokens, ..Model::of_kind(upstream_name.into(), provider, kind) };
    };
    // Another host of the model doesn't have its vendor's off-peak rates.
    model.prices.off_peak.take_if(|_| Some(kind) != model.vendor && provider != model.provider);
    Model { provider, ..model }
}

/// Gives a model, which still has its listed name, what follows from its provider: its id there, and what is paid.
pub(super) fn place_on(provider: &Provider, model: &mut Model, upstream_name: Option<Name>) {
    let market = provider.market();
    let cloud_id = || Some(market?.id_of(&model.upstream_name, model.vendor?));
    model.upstream_name = upstream_name.or_else(cloud_id).unwrap_or(model.upstream_name.clone());
    // Vertex wants the publisher before the name of any model but Claude.
    if provider.kind == ProviderKind::Vertex && model.upstream_name.starts_with("gemini") {
        model.upstream_name.insert_str(0, "google/");
    }
    let premium = market.map_or(Factor::ONE, |market| market.premium(model));
    for prices in model.price_changes.iter_mut().map(|(_, prices)| prices).chain([&mut model.prices]) {
        prices.raise(premium);
    }
    model.paid = provider.paid;
    model.host = Some(provider.kind);
    model.charges_as_reported = provider.kind.facts().reports_charge;
    model.holds = provider.holds;
}
