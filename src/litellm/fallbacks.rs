//! The models that are tried when another stays unavailable.

use std::collections::BTreeMap;

use super::finding::FindingKind::{Changed, LeftOut};
use super::models::Models;
use super::node::{Layers, Node};
use crate::types::is_pattern;

const UNKNOWN: &str = "no model of this name was imported";

pub(super) fn add_fallbacks<'a>(models: &mut Models<'a>, shared: &Layers<'a>) {
    let mut by_model: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
    for rule in shared.all("fallbacks").flat_map(Node::items) {
        // A bare name is a fallback for every model.
        if rule.peek().is_some() {
            by_model.entry("*").or_default().extend(target(rule, models));
        }
        for list in rule.fields() {
            match if list.key == "*" { Some("*") } else { models.resolve(&list.key) } {
                Some(name) if by_model.contains_key(name) => list.leave_out(LeftOut, "an earlier rule has this model"),
                Some(name) => _ = by_model.insert(name, targets(list, models)),
                None => list.leave_out(LeftOut, UNKNOWN),
            }
        }
    }
    for list in shared.all("default_fallbacks") {
        let names = targets(list, models);
        by_model.entry("*").or_default().extend(names);
    }
    let own: Vec<_> =
        models.0.iter().map(|it| it.deployments.iter().find_map(|it| it.params.get("fallbacks"))).collect();
    for (index, list) in own.into_iter().enumerate().filter_map(|(index, list)| Some((index, list?))) {
        let names = targets(list, models);
        by_model.entry(models.0[index].name).or_insert(names);
    }

    for model in &mut models.0 {
        let names = [model.name, model.group, "*"].into_iter().find_map(|name| by_model.get(name));
        for name in names.into_iter().flatten() {
            if ![model.name, model.group].contains(name) && !model.fallbacks.contains(name) {
                model.fallbacks.push(name);
            }
        }
    }
}

fn targets<'a>(list: &'a Node, models: &mut Models<'a>) -> Vec<&'a str> {
    let single = list.peek().is_some().then_some(list);
    single.into_iter().chain(list.items()).filter_map(|item| target(item, models)).collect()
}

fn target<'a>(item: &'a Node, models: &mut Models<'a>) -> Option<&'a str> {
    let written = item.text().or_else(|| item.get("model")?.text())?;
    let name = models.resolve(written).filter(|name| !is_pattern(name));
    match name {
        None => item.leave_out(LeftOut, UNKNOWN),
        Some(name) if name != written => item.note(Changed, format!("it names a deployment, so `{name}` is used")),
        Some(_) => {}
    }
    name
}
