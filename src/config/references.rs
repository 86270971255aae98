//! Checking the names that the config and the policy use from each other.

use std::collections::BTreeSet;

use super::value::{Environment, Value};
use crate::policy::{Limits, Policy, PolicyError as Fault, unknown_name};
use crate::pricing::{Catalogue, without_date};
use crate::types::{Key, Name, check_pattern, intersect_models, is_pattern};

#[derive(Clone, Copy, Debug)]
pub(super) enum Referent {
    Plan,
    Task,
}

/// A place where the config names a plan or a task of the policy.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    referent: Referent,
    name: Name,
    written: Name,
    line: u64,
}

impl Reference {
    pub fn new(referent: Referent, value: &Value<Name>, environment: Environment) -> Result<Self, Fault> {
        Ok(Self { referent, name: environment.read(value)?, written: value.as_written().into(), line: value.line() })
    }

    pub fn check(&self, policy: &Policy) -> Result<(), Fault> {
        let message = match self.referent {
            Referent::Plan if !policy.plans.contains_key(&self.name) => {
                unknown_name("plan", &self.written, policy.plans.keys())
            }
            Referent::Task if !policy.tasks.contains_key(&self.name) => {
                unknown_name("task", &self.written, policy.tasks.keys())
            }
            _ => return Ok(()),
        };
        Err(Fault::at(self.line, format!("this key doesn't agree with the policy: {message}")))
    }
}

/// Checks one entry of a list of models. Lists are matched against plain catalogue names, so another name for a model
/// is refused: it would match no call.
///
/// A bundled model passes even if its provider isn't configured, so that a policy can be checked where no key is set.
/// So does a pattern that matches nothing yet.
pub fn check_listed_model(name: &str, catalogue: &Catalogue) -> Result<(), String> {
    if is_pattern(name) || catalogue.names().any(|known| known == name) {
        return check_pattern(name);
    }
    let plain = match catalogue.get(name) {
        Some(model) if model.name == name => return Ok(()),
        Some(model) => model.name.clone(),
        None if is_in(catalogue, name) => return Ok(()),
        None => {
            // `get` resolves no name whose provider isn't configured.
            let bare = name.rsplit('/').next().unwrap_or(name);
            let found = [Some(bare), without_date(bare)].into_iter().flatten().find(|bare| is_in(catalogue, bare));
            return Err(match found {
                Some(plain) => format!("unknown model `{name}`; did you mean `{plain}`?"),
                None => unknown_name("model", name, catalogue.names()),
            });
        }
    };
    Err(format!("`{name}` is another name for `{plain}`: write `{plain}`, which stands for all of its names"))
}

/// Whether a name or a pattern has a model in common with the catalogue, which has patterns of its own.
fn is_in(catalogue: &Catalogue, name: &str) -> bool {
    catalogue.names().any(|known| !intersect_models(&[known], &[name]).is_empty())
}

/// Reads the `models` of a key.
pub(super) fn read_model_list(
    list: &Option<Vec<Value<Name>>>,
    catalogue: &Catalogue,
    environment: Environment,
) -> Result<Option<Vec<Name>>, Fault> {
    let read = |value: &Value<Name>| {
        let model = environment.read(value)?;
        match check_listed_model(&model, catalogue) {
            Ok(()) => Ok(model),
            Err(message) if model == value.as_written().trim() => Err(value.fault(message)),
            // The message would quote a variable's value.
            Err(_) => Err(value.unknown("model", catalogue.names())),
        }
    };
    list.as_ref().map(|list| list.iter().map(read).collect()).transpose()
}

pub(super) fn check_models(policy: &Policy, catalogue: &Catalogue) -> Result<(), Fault> {
    models_named_by(policy).try_for_each(|model| {
        check_listed_model(model, catalogue).map_err(|message| Fault::at(first_line_with(model, &policy.text), message))
    })
}

/// A warning for each pattern that matches no model, in the policy's lists and in the keys'.
pub(super) fn unmatched_patterns<'a>(
    policy: &Policy,
    keys: impl Iterator<Item = &'a Key>,
    catalogue: &Catalogue,
) -> Vec<String> {
    // The review of ladders finds a swap from a pattern that matches nothing at all.
    let swapped = swaps(policy).map(|(from, _)| from).filter(|from| is_in(catalogue, from));
    let in_policy: BTreeSet<&Name> = listed_models(policy).chain(swapped).collect();
    let in_policy = in_policy.into_iter().filter_map(|name| {
        let fault = against_pattern(name, catalogue)?;
        Some(format!("policy, line {}: {fault}", first_line_with(name, &policy.text)))
    });
    let in_keys = keys.flat_map(|key| {
        let faults = key.models.iter().flatten().filter_map(|name| against_pattern(name, catalogue));
        faults.map(|fault| format!("key `{}`: {fault}", key.name))
    });
    in_policy.chain(in_keys.collect::<Vec<_>>()).collect()
}

fn against_pattern(name: &str, catalogue: &Catalogue) -> Option<String> {
    if !is_pattern(name) {
        return None;
    }
    // `openai/*` looks as if it means OpenAI's models, but matches only those that other hosts sell under that prefix.
    let provider = name.split_once('/').map_or("", |(provider, _)| provider);
    let its_models: Vec<_> = catalogue.entries().filter(|it| it.provider == provider).map(|it| &it.name).collect();
    let whose = if !its_models.is_empty() && intersect_models(&its_models, &[name]).is_empty() {
        format!(" of `{provider}`")
    } else if is_in(catalogue, name) {
        return None;
    } else {
        String::new()
    };
    Some(format!("the pattern `{name}` matches no model{whose}. Use the names in `spendgate prices list`"))
}

pub(super) fn models_named_by(policy: &Policy) -> impl Iterator<Item = &Name> {
    listed_models(policy).chain(swaps(policy).flat_map(|(from, to)| [from, to]))
}

fn swaps(policy: &Policy) -> impl Iterator<Item = (&Name, &Name)> {
    let steps = all_limits(policy).flat_map(|limits| &limits.budgets).flat_map(|budget| &budget.degrade);
    steps.flat_map(|step| &step.model)
}

/// The entries of every allow-list and filter.
fn listed_models(policy: &Policy) -> impl Iterator<Item = &Name> {
    let allowed = policy.plans.values().map(|plan| &plan.models).chain(policy.tasks.values().map(|task| &task.models));
    let filters = all_limits(policy).flat_map(|limits| {
        (limits.budgets.iter().map(|budget| &budget.filter))
            .chain(limits.governors.iter().map(|governor| &governor.filter))
            .chain(limits.concurrency.iter().map(|cap| &cap.filter))
    });
    allowed.chain(filters.map(|filter| &filter.models)).flatten().flatten()
}

fn all_limits(policy: &Policy) -> impl Iterator<Item = &Limits> {
    policy.plans.values().map(|plan| &plan.limits).chain([&policy.global])
}

/// The number of the first line with this name, or 0. A parsed policy keeps no line numbers, and an unknown name is
/// wrong wherever it appears.
fn first_line_with(name: &str, text: &str) -> u64 {
    let has_name = |line: &str| {
        let words = line.split([' ', '\t', ',', '[', ']', '{', '}', '"', '\'']);
        words.take_while(|word| !word.starts_with('#')).any(|word| word.trim_end_matches(':') == name)
    };
    (1..).zip(text.lines()).find(|(_, line)| has_name(line)).map_or(0, |(number, _)| number)
}
