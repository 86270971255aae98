//! Writing advice into the policy's YAML.

use serde_json::{Value, json};
use yaml_edit::{Document, Mapping, YamlFile};

use super::Advice;
use super::months::{is_general, monthly_ceiling};
use crate::policy::{Measure, Policy, parse_yaml};
use crate::types::Name;

const MAX_ROUNDS: usize = 4;

/// Returns the policy's YAML with the advice applied. A plan's monthly ceiling and request governor get the new figures
/// and keep their other fields, ladders included. A plan that lacks one gets one.
pub(super) fn with_advice(policy: &Policy, advice: &[Advice]) -> anyhow::Result<String> {
    let mut file: Value = parse_yaml(&policy.text)?;
    for advice in advice {
        let (Some(ceiling), Some(rate), Some(plan)) =
            (advice.ceiling_usd, advice.governor_per_minute, policy.plans.get(&advice.plan))
        else {
            continue;
        };
        let written = &mut file["plans"][plan.name.as_str()];
        match monthly_ceiling(plan) {
            Some(budget) => {
                let limit = if budget.measure == Measure::Price { plan.markup.price_of(ceiling) } else { ceiling };
                written["budgets"][budget.name.as_str()]["limit"] = limit.to_string().into();
            }
            None => {
                written["budgets"][unused_name(policy, "monthly")] =
                    json!({ "limit": ceiling.to_string(), "resets": "monthly:1" })
            }
        }

        let governor =
            plan.limits.governors.iter().find(|it| it.measure == Measure::Requests && is_general(it.per, &it.filter));
        let name = governor.map_or_else(|| unused_name(policy, "rate"), |governor| governor.name.to_string());
        let written = &mut written["governors"][name];
        (written["rate"], written["burst"]) = (format!("{rate} requests/min").into(), rate.into());
        let background: Vec<&Name> =
            policy.tasks.values().filter(|task| task.background).map(|task| &task.name).collect();
        if governor.is_none() && !background.is_empty() {
            written["except_tasks"] = json!(background);
        }
    }
    match edited(policy.text.trim_start_matches('\u{feff}').to_owned(), &file) {
        Some(text) => Ok(text),
        None => Ok(serde_saphyr::to_string(&file)?),
    }
}

/// The text with its values changed in place to those `wanted`, so that its comments stay and its diff is short. `None`
/// if that can't be done.
fn edited(mut text: String, wanted: &Value) -> Option<String> {
    // A change to an anchored value reaches its aliases too, and the next round puts those right.
    for _ in 0..MAX_ROUNDS {
        let now: Value = parse_yaml(&text).ok()?;
        if now == *wanted {
            return Some(text);
        }
        let file: YamlFile = text.parse().ok()?;
        set_differences(&file.document()?.as_mapping()?, &now, wanted)?;
        text = file.to_string();
    }
    None
}

fn set_differences(written: &Mapping, now: &Value, wanted: &Value) -> Option<()> {
    for (key, value) in wanted.as_object()?.iter().filter(|(key, value)| now[key.as_str()] != **value) {
        match (written.get_mapping(key.as_str()), value) {
            (Some(inner), Value::Object(_)) => set_differences(&inner, &now[key.as_str()], value)?,
            (_, Value::String(text)) => written.set(key.as_str(), text.as_str()),
            // JSON is YAML that fits on one line.
            _ => {
                let holder: Document = format!("value: {value}").parse().ok()?;
                written.set(key.as_str(), holder.as_mapping()?.get("value")?);
            }
        }
    }
    Some(())
}

/// A name for a new limit that no plan uses yet, since a name must have the same unit in all plans.
fn unused_name(policy: &Policy, wanted: &str) -> String {
    let all = || policy.plans.values().map(|plan| &plan.limits).chain([&policy.global]);
    let is_used =
        |name: &str| all().any(|it| it.measure_of(name).is_some() || it.concurrency.iter().any(|cap| cap.name == name));
    let mut name = wanted.to_owned();
    while is_used(&name) {
        name.insert_str(0, "user_");
    }
    name
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::types::Money;

    #[test]
    fn advice_keeps_the_files_comments_and_leaves_other_plans_as_they_were() {
        let shared = "default_plan: a # usual\nplans:\n  a:\n    budgets: &same\n      monthly: { limit: $1, resets: 'monthly:1' } \
            # why\n  b:\n    budgets: *same\n";
        for (text, plan) in [(include_str!("../../../policies/saas.yaml"), "pro"), (shared, "a"), (shared, "b")] {
            let before = Policy::parse(text).unwrap();
            let ceiling_usd = Some(Money::from_nanodollars(7_250_000_000));
            let advice = Advice { plan: plan.into(), ceiling_usd, governor_per_minute: Some(33), ..Advice::default() };
            let written = with_advice(&before, &[advice]).unwrap();
            assert_eq!(written.matches('#').count(), text.matches('#').count(), "{written}");
            for (name, after) in Policy::parse(&written).unwrap().plans {
                let limit = |plan| monthly_ceiling(plan).map(|budget| budget.limit);
                assert_eq!(limit(&after), if name == plan { Some(7_250_000_000) } else { limit(&before.plans[&name]) });
            }
        }
    }
}
