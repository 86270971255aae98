//! One deployment of a model: its provider, the listed model that it starts from, and its name and price there.

use std::collections::{BTreeMap, BTreeSet};

use twox_hash::XxHash3_64;

use super::model_entry::ModelEntry;
use super::model_fields::{contradiction, override_fields};
use super::provider::{Provider, ProviderMap};
use super::setting::Rank;
use super::value::{Environment, Located, Value};
use crate::policy::{PolicyError as Fault, unknown_name};
use crate::pricing::{Factor, Market, Model, Placement, Zone, bundled_name, with_publisher, without_date};
use crate::types::{Name, is_pattern};
use crate::vendors::ProviderKind;

/// The bundled and the imported models, by name.
pub(super) type Listed = BTreeMap<Name, Model>;

#[derive(Clone, Copy)]
pub(super) struct DeploymentReader<'a> {
    pub listed: &'a Listed,
    /// The names in `listed` that no import added.
    pub bundled: &'a BTreeSet<Name>,
    pub providers: &'a ProviderMap,
    pub environment: Environment<'a>,
}

/// The name that an entry is read for, and what is known of it.
#[derive(Clone, Copy)]
pub(super) struct Naming<'a> {
    pub name: &'a str,
    /// The entry's pattern, and what its star stands for.
    pub matched: Option<(&'a str, &'a str)>,
    /// The listed model that the name stands for.
    pub listed: Option<&'a Model>,
    /// What shorter patterns have made of it.
    pub earlier: Option<&'a Model>,
}

impl DeploymentReader<'_> {
    /// `own` is the item of `deployments`, whose fields win over those of `entry`.
    pub fn read(
        &self,
        Naming { name, matched, listed, earlier }: Naming<'_>,
        entry: &Located<ModelEntry>,
        own: Option<&Located<ModelEntry>>,
    ) -> Result<Model, Fault> {
        let (environment, place) = (self.environment, own.unwrap_or(entry));
        let layers = || [entry].into_iter().chain(own).map(|layer| &layer.value);
        let given = layers().filter_map(|layer| layer.upstream_name.as_ref()).next_back();
        let upstream_name = self.upstream_name(given, matched.filter(|_| given.is_some() || listed.is_none()))?;
        let base = layers().filter_map(|layer| layer.base_model.as_ref()).next_back();
        let base = base.map(|base| self.base_model(base)).transpose()?;
        let usual = earlier.or(base).or(listed);
        let (provider, kind) = match (layers().filter_map(|layer| layer.provider.as_ref()).next_back(), usual) {
            (Some(provider), _) => self.provider(provider).map(|(name, kind)| (name, Some(kind)))?,
            (None, _) if own.is_some() => return Err(place.fault("a deployment needs a `provider`")),
            (None, Some(usual)) => (usual.provider.clone(), self.providers.get(&usual.provider).map(|it| it.kind)),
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
        let host = self.providers.get(&provider);
        let listed = listed.map(|listed| host.and_then(|host| in_zone(listed, host, self.listed)).unwrap_or(listed));
        let start = base.or(by_id.filter(|_| is_id_telling)).or(listed).or(by_id);
        let mut model = on_provider(start, id, provider, kind.unwrap_or(ProviderKind::Compatible));
        // A `base_model` gives prices and bounds, and never changes which model answers.
        if let Some(listed) = listed {
            model.upstream_name = listed.upstream_name.clone();
        }
        let upstream_name = match (upstream_name, matched.and(listed), host.and_then(|host| host.market())) {
            (Some(id), Some(Model { name, vendor: Some(vendor), .. }), Some(market)) => {
                Some(market.with_id_suffix(id, name, *vendor))
            }
            (Some(id), ..) => Some(id),
            // A shorter pattern's id stays, since it may be what keeps calls in one geography.
            (None, ..) => earlier
                .and_then(|earlier| earlier.deployment_on(&model.provider))
                .map(|earlier| earlier.upstream_name.clone())
                .or(listed.is_none().then(|| name.into())),
        };
        match host {
            Some(provider) => place_on(provider, &mut model, upstream_name),
            None => model.upstream_name = upstream_name.unwrap_or(model.upstream_name),
        }
        self.amend(&mut model, name, layers(), place)?;
        let rank = |rank| Ok::<_, Fault>(environment.optional(rank)?.map_or(1, |Rank(rank)| rank));
        let (weight, priority) = (rank(&place.value.weight)?, rank(&place.value.priority)?);
        let seed = XxHash3_64::oneshot(format!("{} {}", model.provider, model.upstream_name).as_bytes());
        Ok(Model { name: name.into(), placement: Placement { weight, priority, label: None, seed }, ..model })
    }

    /// Lays the entries' prices, bounds and swap rules over a deployment. A fault is reported at `place`.
    pub fn amend<'a>(
        &self,
        model: &mut Model,
        name: &str,
        mut layers: impl Iterator<Item = &'a ModelEntry> + Clone,
        place: &Located<ModelEntry>,
    ) -> Result<(), Fault> {
        layers.clone().try_for_each(|layer| override_fields(model, layer, self.environment))?;
        let contradiction = layers.find_map(|layer| contradiction(model, layer));
        contradiction.map_or(Ok(()), |contradiction| Err(place.fault(format!("model `{name}` {contradiction}"))))
    }

    /// What a pattern sends upstream by default. That is what its star matched, unless the rest of it is part of a
    /// model's own name, as in `claude-*`, `ft:*`, `llama*` or `*-mini`.
    pub fn upstream_of_pattern<'a>(&self, pattern: &'a str) -> &'a str {
        let (before, after) = pattern.split_once('*').unwrap_or_default();
        let starts_a_name = || {
            before.ends_with(char::is_alphanumeric)
                || before.starts_with("ft:")
                || self.bundled.iter().any(|name| name.starts_with(before))
        };
        let is_a_prefix = after.is_empty() && (before.is_empty() || before.ends_with('/') || !starts_a_name());
        if is_a_prefix { "*" } else { pattern }
    }

    /// The name that the config gives or implies, with a pattern's star filled in.
    fn upstream_name(&self, given: Option<&Value<Name>>, matched: Option<(&str, &str)>) -> Result<Option<Name>, Fault> {
        let name = given.map(|given| self.environment.read(given)).transpose()?;
        let stars = name.as_ref().map_or(0, |name| name.matches('*').count());
        if let Some(given) = given.filter(|_| stars > usize::from(matched.is_some())) {
            return Err(given.fault("an `upstream_name` may have one `*`, and only if the model's name has one"));
        }
        let Some((pattern, star)) = matched else { return Ok(name) };
        Ok(Some(name.as_deref().unwrap_or(self.upstream_of_pattern(pattern)).replacen('*', star, 1).into()))
    }

    fn base_model(&self, named: &Value<Name>) -> Result<&Model, Fault> {
        let name = self.environment.read(named)?;
        let found = self.listed.get(&name).or_else(|| self.listed.get(without_date(&name)?));
        found.ok_or_else(|| named.unknown("bundled or imported model", self.listed.keys()))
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
    let id = upstream_name.or_else(cloud_id).unwrap_or(model.upstream_name.clone());
    model.upstream_name = with_publisher(Some(provider.kind), id);
    let premium = market.map_or(Factor::ONE, |market| market.premium(model));
    for prices in model.price_changes.iter_mut().map(|(_, prices)| prices).chain([&mut model.prices]) {
        prices.raise(premium);
    }
    model.paid = provider.paid;
    model.host = Some(provider.kind);
    model.charges_as_reported = provider.kind.facts().reports_charge;
    model.batch_api = provider.batch_api;
    model.holds = provider.holds;
}

/// The entry that has this model's price in the provider's Azure zone. `None` for an entry of another zone, by whose name
/// a caller could choose a lower price.
pub(super) fn in_zone<'a>(model: &'a Model, provider: &Provider, listed: &'a Listed) -> Option<&'a Model> {
    match (provider.market(), Zone::split(&model.name)) {
        (Some(Market::Azure(Zone::Global)), _) => Some(model),
        (Some(Market::Azure(zone)), Some((its, _))) => (its == zone).then_some(model),
        (Some(Market::Azure(zone)), None) if model.name.starts_with("azure/") => {
            Some(listed.get(format!("azure/{}/{}", zone.as_str(), model.upstream_name).as_str()).unwrap_or(model))
        }
        _ => Some(model),
    }
}
