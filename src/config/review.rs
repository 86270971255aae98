//! What `check` says about providers, models and issuers: what can't work, where no cap bounds the bill, what is
//! being retired, and what is unsafe.

use std::collections::{BTreeMap, BTreeSet};

use jiff::ToSpan;
use jiff::tz::TimeZone;

use super::Settings;
use super::issuers::issuer_warnings;
use super::references::models_named_by;
use crate::facts::Route;
use crate::pricing::{Model, Retirement};
use crate::types::{Name, Time, allows_model, is_pattern, match_pattern};

const NOTICE_DAYS: i64 = 90;

impl Settings {
    pub fn sign_in_warnings(&self) -> Vec<String> {
        let mut warnings = issuer_warnings(&self.config.issuers);
        warnings.extend(self.config.sso.iter().flat_map(|sso| sso.warnings(&self.config.issuers)));
        warnings
    }

    pub fn model_warnings(&self, now: Time) -> Vec<String> {
        let mut groups: BTreeMap<(&Name, String), Vec<&str>> = BTreeMap::new();
        for model in self.deployments() {
            for finding in beyond_the_cap(model) {
                groups.entry((&model.provider, finding)).or_default().push(&model.name);
            }
        }
        let unbounded = groups.into_iter().map(|((provider, finding), models)| {
            let served = self.deployments().filter(|model| model.provider == provider).count();
            let which = if served > 1 && models.len() == served { "every model".into() } else { models.join(", ") };
            format!("provider `{provider}` ({which}): {finding}")
        });
        let retiring =
            self.named_models().into_iter().filter_map(|name| retiring(&*self.config.catalogue.get(name)?, now));
        let faults = self
            .idle_providers()
            .chain(self.idle_patterns())
            .chain(self.bypassed_patterns())
            .chain(self.unpriced_deployments());
        faults.chain(self.useless_fallbacks()).chain(unbounded).chain(retiring).collect()
    }

    /// What `check --live` calls: each deployment of the models that the config or the policy mentions, and one model of
    /// any other provider.
    pub fn deployments_in_use(&self) -> Vec<&Model> {
        let (named, mut in_use) = (self.named_models(), Vec::new());
        // An unpriced pattern serves only listed models, and one of those makes the better test.
        in_use.extend(
            self.deployments().filter(|it| named.contains(&it.name) && (it.is_priced() || !is_pattern(&it.name))),
        );
        for model in self.deployments().filter(|model| model.serves(Route::Chat)).chain(self.deployments()) {
            if in_use.iter().all(|other| other.provider != model.provider) {
                in_use.push(model);
            }
        }
        in_use
    }

    /// Every deployment of every model and pattern that can be called.
    fn deployments(&self) -> impl Iterator<Item = &Model> {
        let deployments = self.config.catalogue.entries().flat_map(Model::each_deployment);
        deployments.filter(|model| self.config.providers.contains_key(&model.provider))
    }

    fn idle_providers(&self) -> impl Iterator<Item = String> {
        let is_used = |name: &Name| self.deployments().any(|model| model.provider == name && model.is_priced());
        self.config.providers.keys().filter(move |name| !is_used(name)).map(|name| {
            format!(
                "provider `{name}` serves no priced model. Add one under `models`, or a pattern for all of them: \
                 \"{name}/*\": {{ provider: {name}, input: $X, output: $Y }}"
            )
        })
    }

    /// A pattern with no price serves only the listed models that it matches.
    fn idle_patterns(&self) -> impl Iterator<Item = String> {
        let catalogue = &self.config.catalogue;
        let serves_any = |pattern: &Model| {
            let spellings = |name: &Name| [name.to_string(), pattern.name.replacen('*', name, 1)];
            let names = catalogue.iter().flat_map(|model| spellings(&model.name));
            let mut found =
                names.filter(|it| match_pattern(&pattern.name, it).is_some()).filter_map(|it| catalogue.get(&it));
            found.any(|model| model.provider == pattern.provider)
        };
        let unpriced =
            catalogue.entries().filter(|it| is_pattern(&it.name) && !it.each_deployment().any(Model::is_priced));
        unpriced.filter(move |it| self.config.providers.contains_key(&it.provider) && !serves_any(it)).map(|pattern| {
            format!(
                "the pattern `{}` serves no model: it has no prices, and matches no bundled model that is sold there",
                pattern.name
            )
        })
    }

    /// Whoever writes `"claude-*": { provider: aws, input: … }` may believe that no call to Claude goes anywhere else.
    fn bypassed_patterns(&self) -> impl Iterator<Item = String> {
        let (catalogue, own_models) = (&self.config.catalogue, &self.config.own_models);
        let patterns = catalogue.entries().filter(|it| is_pattern(&it.name) && it.is_priced());
        // `*` is for what nothing else serves, and a prefix matches a bundled name only by chance.
        patterns.filter(|it| it.name != "*" && !it.name.ends_with("/*")).filter_map(move |pattern| {
            let is_elsewhere = |model: &Model| pattern.deployment_on(&model.provider).is_none();
            let mut matched = catalogue.iter().filter(|it| match_pattern(&pattern.name, &it.name).is_some());
            let model = matched.find(|model| is_elsewhere(model) && !own_models.contains(&model.name))?;
            Some(format!(
                "the pattern `{}` has prices, so it leaves `{}` and other bundled models on `{}`. Without prices it \
                 would serve those that `{}` sells",
                pattern.name, model.name, model.provider, pattern.provider
            ))
        })
    }

    fn unpriced_deployments(&self) -> impl Iterator<Item = String> {
        self.deployments().filter(|model| !model.is_priced() && !is_pattern(&model.name)).map(|model| {
            format!(
                "model `{}` has no price on `{}`, so no call is sent there. Give it an `input` and an `output`, or a \
                 `base_model`",
                model.name,
                model.deployment_name()
            )
        })
    }

    /// Each fault once, since a pattern gives its fallbacks to many models.
    fn useless_fallbacks(&self) -> impl Iterator<Item = String> {
        let (catalogue, mut seen) = (&self.config.catalogue, BTreeSet::new());
        let models = catalogue.entries().filter(|model| self.config.providers.contains_key(&model.provider));
        let pairs = models.flat_map(|model| model.fallbacks.iter().map(move |name| (model, name)));
        pairs.filter_map(move |(model, name)| {
            let cause = match catalogue.get(name) {
                None => catalogue.explain_missing(name),
                Some(fallback) if fallback.name == model.name && *name != model.name => {
                    "It is another name for the same model.".to_owned()
                }
                Some(fallback) if self.no_plan_allows_both(&model.name, &fallback.name) => {
                    "No plan that allows the model allows it too.".to_owned()
                }
                Some(fallback) => against_fallback(model, &fallback)?.to_owned(),
            };
            let warning = format!("model `{}`: its fallback `{name}` can never take a call. {cause}", model.name);
            seen.insert((name, cause)).then_some(warning)
        })
    }

    fn no_plan_allows_both(&self, model: &str, fallback: &str) -> bool {
        let lists = self.policy.plans.values().map(|plan| plan.models.as_deref());
        let mut allowing = lists.filter(|&list| allows_model(list, model)).peekable();
        allowing.peek().is_some() && !allowing.any(|list| allows_model(list, fallback))
    }

    /// The models that the config or the policy mentions. The catalogue has many more that nobody may be using.
    fn named_models(&self) -> BTreeSet<&Name> {
        let config = &self.config;
        let of_keys = config.keys.iter().flat_map(|configured| configured.key.models.iter().flatten());
        let fallbacks = config.catalogue.iter().flat_map(|model| &model.fallbacks);
        config.own_models.iter().chain(of_keys).chain(fallbacks).chain(models_named_by(&self.policy)).collect()
    }
}

fn against_fallback(model: &Model, fallback: &Model) -> Option<&'static str> {
    let shared: Vec<_> = model.routes.iter().filter(|&&route| fallback.serves(route)).collect();
    let writes_text = shared.iter().any(|route| route.takes_cap());
    let has_both_rates = |model: &Model| model.prices.input.and(model.prices.output).is_some();
    if !fallback.each_deployment().any(Model::is_priced) {
        Some("It has no price.")
    } else if model.prices.output.is_some() && writes_text && !fallback.each_deployment().any(has_both_rates) {
        Some("It needs both an `input` and an `output` price.")
    } else if shared.is_empty() {
        Some("They share no route.")
    } else if !writes_text && model.upstream_name != fallback.upstream_name {
        Some("Only a model that writes text falls back to one with another `upstream_name`.")
    } else {
        None
    }
}

fn beyond_the_cap(model: &Model) -> impl Iterator<Item = String> {
    let may_pass = "and a call that costs more can pass a hard budget";
    let tools = (model.holds.server_tools).map(|hold| format!("{hold} is held for server-run tools, {may_pass}"));
    let reasoning = (!model.cap_covers_reasoning && model.reasons(None)).then(|| {
        let handling = match model.holds.reasoning {
            Some(hold) => format!("{hold} is held for it, {may_pass}"),
            None => "Calls that reason are refused until you set `holds.reasoning`".to_owned(),
        };
        format!("the output cap doesn't limit reasoning, so it doesn't bound the bill. {handling}")
    });
    tools.into_iter().chain(reasoning)
}

fn retiring(model: &Model, now: Time) -> Option<String> {
    let Retirement { on, successor } = model.retirement.as_ref()?;
    let today = TimeZone::UTC.to_datetime(now.timestamp()).date();
    let when = if *on <= today { "was retired" } else { "will be retired" };
    let advice = successor.as_ref().map(|name| format!("; its successor is `{name}`")).unwrap_or_default();
    (*on <= today.saturating_add(NOTICE_DAYS.days())).then(|| format!("model `{}` {when} on {on}{advice}", model.name))
}
