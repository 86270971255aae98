//! Writing advice into the policy's YAML.

use serde_json::{Value, json};

use super::Advice;
use super::months::{is_general, monthly_ceiling};
use crate::policy::{Measure, Policy, parse_yaml};
use crate::types::Name;

/// Returns the policy's YAML with the advice applied. A plan's monthly ceiling and request governor get the new figures
/// and keep their other fields, ladders included. A plan that lacks one gets one.
pub(super) fn with_advice(policy: &Policy, advice: &[Advice]) -> anyhow::Result<String> {
    if advice.iter().all(|advice| advice.ceiling_usd.is_none()) {
        return Ok(policy.text.trim_start_matches('\u{feff}').to_owned());
    }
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
    Ok(serde_saphyr::to_string(&file)?)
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
