//! The `models` of the new config, with a place to fill in each price that we lack.

use rust_decimal::Decimal;

use super::deployment::{Deployment, sold_by};
use super::finding::FindingKind::{Changed, ToDo};
use super::models::{Model, Models};
use super::prefixes::Bundled;
use super::weights::{Share, shares};
use super::yaml::{Fields, Writer, flow_map, list, quote};
use crate::types::is_pattern;
use crate::vendors::ProviderKind::Azure;

/// One deployment, as it is written.
struct Item {
    provider: String,
    fields: Fields,
    share: Share,
    /// The prices that it needs and lacks.
    unpriced: Vec<&'static str>,
}

pub(super) fn write_models(models: &Models, bundled: &Bundled, out: &mut Writer) {
    if !models.0.is_empty() {
        out.line(
            0,
            "\n# Prices are dollars per million tokens. A model with none of its own has those of a bundled one.",
        );
        out.line(0, "models:");
    }
    for model in &models.0 {
        write_model(model, items(model, bundled), out);
    }
}

/// Deployments that differ in nothing that we keep become one, with the weight of both.
fn items(model: &Model, bundled: &Bundled) -> Vec<Item> {
    let mut items: Vec<(&Deployment, Item)> = Vec::new();
    for (deployment, share) in model.deployments.iter().zip(shares(&model.deployments)) {
        let item = item(model.name, deployment, share, bundled);
        let is_same =
            |it: &Deployment| it.provider == deployment.provider && it.upstream_name == deployment.upstream_name;
        match items.iter_mut().find(|(earlier, _)| is_same(earlier)) {
            Some((_, earlier)) => {
                earlier.share.add(share);
                if earlier.fields != item.fields {
                    deployment.model.note(ToDo, "it repeats an earlier deployment, whose prices and sizes are used");
                }
            }
            None => items.push((deployment, item)),
        }
    }
    items.into_iter().map(|(_, item)| item).collect()
}

fn item(name: &str, deployment: &Deployment, share: Share, bundled: &Bundled) -> Item {
    let Deployment { upstream_name, prices, description, kind, .. } = deployment;
    let base = deployment.base(bundled).map(|base| &base.name);
    // The config would find this base by itself.
    let implied = bundled.get(name).or_else(|| sold_by(*kind, upstream_name, bundled).filter(|_| prices.is_empty()));
    let base_model = base.filter(|base| is_pattern(name) || implied.is_none_or(|implied| implied.name != **base));
    let is_implied = match is_pattern(name) {
        true => upstream_name == "*" && (name == "*" || name.ends_with("/*")),
        false => upstream_name == name,
    };
    let mut fields = Fields::new();
    fields.extend((!is_implied).then(|| ("upstream_name", quote(upstream_name))));
    fields.extend(base_model.map(|base| ("base_model", quote(base))));
    fields.extend(prices.iter().chain(description).cloned());

    let has = |price: &str| prices.iter().any(|(given, _)| *given == price);
    let start = deployment.base(bundled).or(bundled.get(name));
    if let Some(start) =
        start.filter(|start| has("input") && !has("cached_input") && start.prices.cached_input.is_some())
    {
        let is_free = prices.iter().all(|(_, price)| price == "$0");
        // Cached input on a free model must not cost what it does at the vendor.
        let cache_rates = ["cached_input", "cache_write"].into_iter().filter(|rate| is_free && !has(rate));
        fields.extend(cache_rates.map(|rate| (rate, "$0".into())));
        if !is_free || start.prices.long_context.is_some() {
            let advice =
                format!("any cache or long-context rate that it lacks is that of the bundled `{}`", start.name);
            deployment.model.note(Changed, advice);
        }
    }
    let needs = if base.is_some() { &[] } else { deployment.mode.needs(has) };
    let mut unpriced: Vec<_> = needs.iter().copied().filter(|price| !has(price)).collect();
    if !unpriced.is_empty() && !ask_for_prices(name, deployment, &unpriced, bundled) {
        unpriced.clear();
    }
    Item { provider: deployment.provider.clone(), fields, share, unpriced }
}

/// Says what becomes of a deployment with no price. Returns whether it needs a place to fill one in.
fn ask_for_prices(name: &str, deployment: &Deployment, unpriced: &[&str], bundled: &Bundled) -> bool {
    let Deployment { model, kind, provider, upstream_name, prices, .. } = deployment;
    let sells_bundled = bundled.values().any(|it| it.vendor.is_some_and(|vendor| kind.sells(vendor)));
    if is_pattern(upstream_name) && prices.is_empty() && sells_bundled {
        let advice =
            "it serves the bundled models of its provider. Any other has no price, and needs an entry of its own";
        model.note(Changed, advice);
        return false;
    }
    let lines = unpriced.iter().map(|price| format!("`{price}: $…`")).collect::<Vec<_>>().join(" and ");
    let or_base = if *kind == Azure { ", or name the model that it runs in `base_model`" } else { "" };
    let until = match bundled.contains_key(name) {
        true => format!("calls are charged as the bundled `{name}`"),
        false => "calls to it are refused".to_owned(),
    };
    let advice =
        format!("`{name}` has no price on `{provider}`: fill in {lines} in the config{or_base}. Until then {until}");
    model.note(ToDo, advice);
    true
}

fn write_model(model: &Model, mut items: Vec<Item>, out: &mut Writer) {
    let mut common = take_common(&mut items);
    if let [only] = &items[..] {
        common.insert(0, ("provider", quote(&only.provider)));
    }
    common.extend((!model.fallbacks.is_empty()).then(|| ("fallbacks", list(&model.fallbacks))));
    if let [Item { unpriced, .. }] = &items[..]
        && unpriced.is_empty()
    {
        return out.map(1, model.name, &common);
    }
    out.line(1, &format!("{}:", quote(model.name)));
    out.fields(2, &common);
    if let [only] = &items[..] {
        return write_blanks(2, &only.unpriced, out);
    }
    out.line(2, "deployments:");
    for Item { provider, fields, share: Share { weight, priority }, unpriced } in items {
        let mut fields = [vec![("provider", quote(&provider))], fields].concat();
        fields.extend((weight != Decimal::ONE).then(|| ("weight", weight.to_string())));
        fields.extend((priority != 1).then(|| ("priority", priority.to_string())));
        if unpriced.is_empty() {
            out.line(3, &format!("- {}", flow_map(&fields)));
        } else {
            out.line(3, &format!("- provider: {}", quote(&provider)));
            out.fields(4, &fields[1..]);
            write_blanks(4, &unpriced, out);
        }
    }
}

/// Takes the fields that every deployment has, to be written once on the model.
fn take_common(items: &mut [Item]) -> Fields {
    let mut common = items.first().map(|first| first.fields.clone()).unwrap_or_default();
    common.retain(|field| items.iter().all(|item| item.fields.contains(field)));
    items.iter_mut().for_each(|item| item.fields.retain(|field| !common.contains(field)));
    common
}

fn write_blanks(depth: usize, prices: &[&str], out: &mut Writer) {
    prices.iter().for_each(|price| out.line(depth, &format!("# {price}: $   # fill in its price")));
}
