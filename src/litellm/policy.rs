//! The new policy: the proxy's own limits, and its defaults for users, teams and keys.
//!
//! LiteLLM's end users and internal users are both our users, its teams are our orgs, and its keys are our keys.

use super::finding::FindingKind::{Changed, LeftOut, ToDo};
use super::limit::{Limit, Load, write_limits};
use super::models::Models;
use super::node::{Layers, Node};
use super::period::resets;
use super::yaml::{Writer, is_name, quote};
use crate::policy::time_zone;
use crate::types::is_pattern;

const HEADER: &str = "\
# yaml-language-server: $schema=../schemas/policy.json
#
# Who may spend how much, imported from LiteLLM. It has no limit that LiteLLM's config didn't have.
# `spendgate check` validates it and prints the worst case.
";
const LOADS: [(&str, Load); 3] = [
    ("rpm_limit", Load::RequestsPerMinute),
    ("tpm_limit", Load::TokensPerMinute),
    ("max_parallel_requests", Load::Parallel),
];

pub(super) struct PolicyReader<'a> {
    /// `litellm_settings`, then `general_settings`.
    pub settings: Layers<'a>,
    pub general: Option<&'a Node>,
}

impl<'a> PolicyReader<'a> {
    /// `on_models` are the limits on models and providers.
    pub fn write(&self, models: &Models, on_models: Vec<Limit>) -> String {
        let (global, plans) = ([self.global(), on_models].concat(), self.plans());
        let mut out = Writer(HEADER.to_owned());
        out.line(0, "\ndefault_plan: standard");
        if plans.iter().any(|(name, _)| name == "unnamed") {
            out.line(0, "anonymous_plan: unnamed   # for calls that name no user");
        }
        let zone = self.settings.get("timezone").and_then(|it| it.read(|name| time_zone(name).ok().map(|_| name)));
        zone.inspect(|zone| out.line(0, &format!("timezone: {}", quote(zone))));
        if global.is_empty() {
            out.line(0, "\n## Nothing bounds the whole bill. This would:");
            out.line(0, "# global:\n#   budgets:\n#     backstop: { limit: $100, resets: daily }");
        } else {
            out.line(0, "\n# One counter for everyone.\nglobal:");
            write_limits(1, &global, &mut out);
        }

        let allowed = allowed_models(models);
        out.line(0, "\nplans:");
        for (name, limits) in &plans {
            out.line(
                1,
                &format!("{}:{}", quote(name), if limits.is_empty() && allowed.is_empty() { " {}" } else { "" }),
            );
            if !allowed.is_empty() {
                out.line(2, "# As in LiteLLM, only these may be called. Without this list, bundled models may be too.");
                out.names(2, "models", &allowed);
            }
            write_limits(2, limits, &mut out);
        }
        out.0
    }

    fn global(&self) -> Vec<Limit> {
        let budget = self.settings.get("max_budget").and_then(|setting| {
            let (amount, resets) = (setting.number()?, resets(self.settings.get("budget_duration")));
            if amount.is_zero() {
                setting.note(LeftOut, "in LiteLLM a `max_budget` of 0 is no limit");
                return None;
            }
            setting.note(Changed, "it starts from $0, as what was spent through LiteLLM is not imported");
            Some(Limit::budget("total", amount, resets))
        });
        let parallel = self.settings.get("global_max_parallel_requests").and_then(Node::count);
        budget.into_iter().chain(parallel.map(|most| Limit::load("total", Load::Parallel, most))).collect()
    }

    /// The default plan is first.
    fn plans(&self) -> Vec<(String, Vec<Limit>)> {
        let (end_users, internal_users, keys) = (self.end_users(), self.internal_users(), self.keys());
        let teams = self.settings.get("default_team_params");
        let team_limits = limits_in(&Layers::of([teams]), "team", "org");
        teams.filter(|_| !team_limits.is_empty()).inspect(|teams| {
            teams.note(Changed, "these are limits for each org. A caller with no org has them too, as an org of one");
        });
        let plan = |name: &str, users: &[Limit], teams: &[Limit]| (name.to_owned(), [users, teams, &keys].concat());

        let has_both = !end_users.is_empty() && !internal_users.is_empty();
        let users = if end_users.is_empty() { &internal_users } else { &end_users };
        let mut plans = vec![plan("standard", users, &team_limits)];
        plans.extend(has_both.then(|| plan("internal", &internal_users, &team_limits)));
        plans.extend((!users.is_empty()).then(|| plan("unnamed", &[], &team_limits)));
        if let Some(setting) = self.internal_user_setting().filter(|_| !internal_users.is_empty()) {
            match has_both {
                true => {
                    setting.note(ToDo, "put each internal user on its plan: `spendgate users set NAME --plan internal`")
                }
                false => setting.note(Changed, "it limits every user whom a key or a call names, end users too"),
            }
        }

        for team in self.settings.get("default_team_settings").into_iter().flat_map(Node::items) {
            let id = team.get("team_id").and_then(Node::text).map(|id| (id, format!("team-{id}")));
            let is_new = |name: &str| is_name(name) && plans.iter().all(|(taken, _)| taken != name);
            let Some((id, name)) = id.filter(|(_, name)| is_new(name)) else { continue };
            let limits = limits_in(&Layers::of([Some(team), teams]), "team", "org");
            if team.children().iter().any(|it| it.key == "max_budget" || LOADS.iter().any(|(key, _)| *key == it.key)) {
                team.note(ToDo, format!("put the team on its plan: `spendgate orgs set {id} --plan {name}`"));
                plans.push(plan(&name, users, &limits));
            }
        }
        plans
    }

    fn end_users(&self) -> Vec<Limit> {
        let amount = self.settings.get("max_end_user_budget").and_then(|setting| {
            let amount = setting.number()?;
            setting
                .note(Changed, "it is each user's budget for all time, as it has no period: set `resets` to renew it");
            Some(amount)
        });
        Vec::from_iter(amount.map(|amount| strict(Limit::budget("user", amount, resets(None)))))
    }

    fn internal_user_budget(&self) -> Option<&'a Node> {
        self.settings.any(&["max_internal_user_budget", "default_max_internal_user_budget", "max_user_budget"])
    }

    fn internal_user_setting(&self) -> Option<&'a Node> {
        self.settings.get("default_internal_user_params").or_else(|| self.internal_user_budget())
    }

    fn internal_users(&self) -> Vec<Limit> {
        let params = Layers::of([self.settings.get("default_internal_user_params")]);
        let budget =
            params.get("max_budget").or_else(|| self.internal_user_budget()).and_then(Node::number).map(|amount| {
                let period =
                    params.get("budget_duration").or_else(|| self.settings.get("internal_user_budget_duration"));
                strict(Limit::budget("internal-user", amount, resets(period)))
            });
        budget.into_iter().chain(loads_in(&params, "internal-user")).collect()
    }

    /// A key that is made with no limit of its own gets the default, or else the upper bound.
    fn keys(&self) -> Vec<Limit> {
        let settings =
            ["default_key_generate_params", "upperbound_key_generate_params"].map(|it| self.settings.get(it));
        let mut limits = limits_in(&Layers::of(settings), "key", "key");
        settings.into_iter().flatten().filter(|_| !limits.is_empty()).for_each(|setting| {
            setting.note(Changed, "these are limits for every key, the master key too");
        });
        if !limits.iter().any(|limit| limit.name == "key-parallel")
            && let Some(most) = self.general.and_then(|general| general.get("max_parallel_requests")?.count())
        {
            limits.push(Limit::load("key", Load::Parallel, most).with("per", "key"));
        }
        limits
    }
}

/// LiteLLM has no overdraft, so its limit stays the ceiling.
fn strict(budget: Limit) -> Limit {
    budget.with("overdraft", "0%")
}

fn loads_in(params: &Layers, owner: &str) -> impl Iterator<Item = Limit> {
    LOADS.into_iter().filter_map(move |(key, load)| Some(Limit::load(owner, load, params.get(key)?.count()?)))
}

/// The limits in a map of defaults, such as that for teams.
fn limits_in(params: &Layers, owner: &str, per: &str) -> Vec<Limit> {
    let amount = params.get("max_budget").and_then(Node::number);
    let budget = amount.map(|amount| strict(Limit::budget(owner, amount, resets(params.get("budget_duration")))));
    budget.into_iter().chain(loads_in(params, owner)).map(|limit| limit.with("per", per)).collect()
}

/// LiteLLM serves only what it lists, but a provider of ours serves all of its vendor's bundled models. The list is
/// empty if there are patterns, since those serve bundled models under their plain names.
fn allowed_models<'a>(models: &Models<'a>) -> Vec<&'a str> {
    let Some(pattern) = models.0.iter().find(|model| is_pattern(model.name)) else {
        return models.0.iter().map(|model| model.name).collect();
    };
    let advice = "with a pattern, the plans list no `models`, so every provider's bundled models may be called by name";
    pattern.deployments.iter().take(1).for_each(|deployment| deployment.model.note(Changed, advice));
    Vec::new()
}
