//! How a model's calls are spread over its deployments.

use std::collections::BTreeSet;

use rust_decimal::Decimal;

use super::deployment::Deployment;
use super::finding::FindingKind::Changed;

const MAX_WEIGHT: Decimal = Decimal::from_parts(1_000_000, 0, 0, false, 0);
/// LiteLLM weighs by the first of these that any deployment has.
const MEASURES: [&str; 3] = ["weight", "rpm", "tpm"];

#[derive(Clone, Copy)]
pub(super) struct Share {
    pub weight: Decimal,
    /// 1 is tried first.
    pub priority: usize,
}

impl Share {
    pub fn add(&mut self, other: Self) {
        self.weight =
            if other.priority == self.priority { self.weight + other.weight } else { self.weight }.min(MAX_WEIGHT);
        if other.priority < self.priority {
            *self = other;
        }
    }
}

pub(super) fn shares(deployments: &[Deployment]) -> Vec<Share> {
    let orders: Vec<_> = deployments.iter().map(|it| number(it, "order").unwrap_or(Decimal::MAX)).collect();
    let mut weights = vec![Decimal::ONE; deployments.len()];
    for order in BTreeSet::from_iter(&orders) {
        let peers = || (0..deployments.len()).filter(|&index| orders[index] == *order);
        let measured = |measure| peers().map(|it| number(&deployments[it], measure).unwrap_or_default()).collect();
        let given =
            MEASURES.into_iter().map(measured).find(|given: &Vec<Decimal>| given.iter().any(|it| !it.is_zero()));
        let given = given.filter(|given| given.iter().any(|weight| *weight != given[0]));
        for (index, weight) in peers().zip(given.map(whole_numbers).unwrap_or_default()) {
            weights[index] = weight;
        }
    }
    // LiteLLM picks a deployment with no weight only when the others are down.
    for (deployment, _) in deployments.iter().zip(&weights).filter(|(_, weight)| weight.is_zero()) {
        deployment.model.note(Changed, "it is a standby, as it has no weight and the model's other deployments do");
    }
    let ranks: Vec<_> = orders.iter().zip(&weights).map(|(order, weight)| (order, weight.is_zero())).collect();
    let in_order = BTreeSet::from_iter(&ranks);
    let share = |(rank, weight): (_, &Decimal)| Share {
        weight: Decimal::ONE.max(*weight),
        priority: in_order.range::<&_, _>(..=rank).count(),
    };
    ranks.iter().zip(&weights).map(share).collect()
}

fn number(deployment: &Deployment, key: &str) -> Option<Decimal> {
    deployment.params.get(key)?.number()
}

/// Whole numbers in the same proportions, or as near as the largest weight allows.
fn whole_numbers(given: Vec<Decimal>) -> Vec<Decimal> {
    let largest = given.iter().copied().max().unwrap_or_default();
    let places = given.iter().map(Decimal::scale).max().unwrap_or_default().min(9);
    let factor = Decimal::from(10_u64.pow(places));
    let factor = if largest * factor > MAX_WEIGHT { MAX_WEIGHT / largest } else { factor };
    let whole = |weight: Decimal| (weight * factor).round().clamp(Decimal::ONE, MAX_WEIGHT).normalize();
    given.into_iter().map(|weight| if weight.is_zero() { weight } else { whole(weight) }).collect()
}
