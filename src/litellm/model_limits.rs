//! The limits that LiteLLM puts on a deployment or a provider. Ours count by model, so they become global limits
//! with a filter.

use std::collections::BTreeSet;

use rust_decimal::Decimal;

use super::deployment::Deployment;
use super::finding::FindingKind::{Changed, LimitLeftOut};
use super::limit::{Limit, Load};
use super::models::{Model, Models};
use super::node::{Layers, MAX_NUMBER, Node};
use super::period::resets;
use super::prefixes::Bundled;
use super::variables::numbered;
use super::yaml::list;

const MAX_STEM_CHARS: usize = 48;
const NOT_ALL: &str = "limits count by model, and not every deployment of this model has one to add it to. \
                       Add one for the whole model under `global` in the policy";

pub(super) struct ModelLimits<'a, 'b> {
    pub models: &'b Models<'a>,
    /// `router_settings`, then `litellm_settings`.
    pub shared: &'b Layers<'a>,
    pub bundled: &'a Bundled,
}

impl<'a> ModelLimits<'a, '_> {
    pub fn read(&self) -> Vec<Limit> {
        let (mut limits, mut groups, mut stems) = (Vec::new(), BTreeSet::new(), BTreeSet::new());
        let enforces_rates = self.enforces_rates();
        for model in self.models.0.iter().filter(|model| groups.insert(model.group)) {
            let plain = model.group.replace('*', "all").replace(|letter: char| !letter.is_ascii_alphanumeric(), "-");
            let stem = format!("model-{}", plain.chars().take(MAX_STEM_CHARS).collect::<String>());
            let stem = numbered(&stem, '_', |stem| stems.contains(stem));
            let loads = [
                self.load(model, &stem, Load::RequestsPerMinute, enforces_rates),
                self.load(model, &stem, Load::TokensPerMinute, enforces_rates),
                self.load(model, &stem, Load::Parallel, true),
            ];
            let names = self.filter(|other| other.group == model.group);
            let own = loads.into_iter().chain([budget(model, &format!("{stem}-budget"))]).flatten();
            limits.extend(own.map(|limit| limit.with("models", list(&names))));
            stems.insert(stem);
        }
        let providers = self.shared.get("provider_budget_config").into_iter().flat_map(Node::fields);
        limits.extend(providers.filter_map(|provider| self.provider_budget(provider)));
        limits
    }

    /// Unless one of these settings is on, `rpm` and `tpm` only weigh deployments. The first two do more than that,
    /// so they are still listed as left out.
    fn enforces_rates(&self) -> bool {
        let enforcing = self.shared.fields().filter(|setting| match setting.key.as_str() {
            "routing_strategy" => setting.peek().is_some_and(|strategy| strategy.starts_with("usage-based")),
            "enable_pre_call_checks" => setting.peek() == Some("true"),
            "optional_pre_call_checks" => {
                let check = setting.items().find(|check| check.peek() == Some("enforce_model_rate_limits"));
                check.inspect(|check| check.settle()).is_some()
            }
            _ => false,
        });
        enforcing.count() > 0
    }

    fn load(&self, model: &Model<'a>, stem: &str, load: Load, is_enforced: bool) -> Option<Limit> {
        let setting = |deployment: &Deployment<'a>| match load {
            Load::RequestsPerMinute => deployment.params.get("rpm"),
            Load::TokensPerMinute => deployment.params.get("tpm"),
            Load::Parallel => deployment
                .params
                .get("max_parallel_requests")
                .or_else(|| self.shared.get("default_max_parallel_requests")),
        };
        let given: Vec<_> =
            model.deployments.iter().filter_map(setting).filter_map(|it| Some((it, it.count()?))).collect();
        if given.len() < model.deployments.len() {
            given.iter().for_each(|(setting, _)| setting.note(LimitLeftOut, NOT_ALL));
            return None;
        }
        let advice = match is_enforced {
            true => {
                "it is a limit on the whole model, the sum of its deployments'. \
                 A call over it gets a 429, not a fallback"
            }
            false => {
                "LiteLLM only weighs deployments by it, so its limit in the policy has `mode: observe`. \
                 Remove that to enforce it"
            }
        };
        given.iter().for_each(|(setting, _)| setting.note(Changed, advice));
        let limit = Limit::load(stem, load, given.iter().map(|(_, most)| most).sum());
        Some(if is_enforced { limit } else { limit.with("mode", "observe") })
    }

    fn provider_budget(&self, provider: &Node) -> Option<Limit> {
        let amount = provider.get("budget_limit").or_else(|| provider.get("max_budget"))?.number()?;
        let is_on_it = |deployment: &Deployment| deployment.prefix.name == provider.key;
        let names = self.filter(|model| model.deployments.iter().all(is_on_it));
        let is_mixed =
            |model: &&Model| model.deployments.iter().any(is_on_it) && !model.deployments.iter().all(is_on_it);
        let mixed: Vec<_> = self.models.0.iter().filter(is_mixed).map(|model| model.name).collect();
        if !mixed.is_empty() {
            let advice = "limits count by model, so it leaves out those that other providers serve too";
            provider
                .note(LimitLeftOut, format!("{advice}: {}. Add a budget for them under `global`", mixed.join(", ")));
        }
        if names.is_empty() {
            provider.leave_out(LimitLeftOut, "no imported model is served by this provider alone");
            return None;
        }
        provider.note(Changed, "it counts the models that are listed in it. A call over it gets a 402, not a fallback");
        let resets = resets(provider.get("time_period").or_else(|| provider.get("budget_duration")));
        Some(Limit::budget(&format!("provider-{}", provider.key), amount, resets).with("models", list(names)))
    }

    /// The names by which a policy means these models.
    fn filter(&self, is_meant: impl Fn(&Model) -> bool) -> Vec<&'a str> {
        let mut names = Vec::new();
        for model in self.models.0.iter().filter(|model| is_meant(model)) {
            names.push(model.name);
            // Under `openai/*`, a bundled model goes by its plain name.
            let Some(prefix) = model.name.strip_suffix("/*") else { continue };
            let Some(kind) = model.deployments.iter().map(|it| it.kind).find(|it| it.is_called(prefix)) else {
                continue;
            };
            let sold = self.bundled.values().filter(|it| it.vendor.is_some_and(|vendor| kind.sells(vendor)));
            names.extend(sold.map(|it| it.name.as_str()).filter(|name| self.models.find(name).is_none()));
        }
        names
    }
}

fn budget(model: &Model, name: &str) -> Option<Limit> {
    let given = |deployment: &Deployment<'_>| {
        let amount = deployment.params.get("max_budget")?.number()?;
        Some((amount, resets(deployment.params.get("budget_duration"))))
    };
    let budgets: Vec<(Decimal, String)> = model.deployments.iter().filter_map(given).collect();
    let (_, period) = budgets.first()?;
    let is_whole = budgets.len() == model.deployments.len() && budgets.iter().all(|(_, other)| other == period);
    for setting in model.deployments.iter().filter_map(|it| it.params.get("max_budget")) {
        match is_whole {
            true => setting.note(
                Changed,
                "it is a budget for the whole model, the sum of its deployments'. \
                 A call over it gets a 402, not a fallback",
            ),
            false => setting.note(LimitLeftOut, NOT_ALL),
        }
    }
    let total: Decimal = budgets.iter().map(|(amount, _)| amount).sum();
    is_whole.then(|| Limit::budget(name, total.min(MAX_NUMBER.into()), period.clone()))
}
