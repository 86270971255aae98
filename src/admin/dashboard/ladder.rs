//! A budget's ladder, drawn as a bar from nothing spent to past its last rung.

use askama::Template;

use super::figures::{Figure, Percentage};
use crate::policy::{Budget, Mode, Percent, Policy, Step};
use crate::types::Decimal;

const MAX_LADDERS: usize = 60;
/// The classes in the style sheet of the steps, from the mildest.
const STEP_STYLES: [&str; 3] = ["step-1", "step-2", "step-3"];

#[derive(Template)]
#[template(path = "ladder.html")]
pub(super) struct Ladder {
    title: String,
    /// The limit and its period.
    size: String,
    rungs: Vec<Rung>,
    /// The bar's whole length, in thousandths of the limit.
    length: i64,
}

struct Rung {
    at: Percent,
    amount: String,
    words: String,
    style: &'static str,
}

impl Ladder {
    /// Those of every budget that has steps.
    pub fn all(policy: &Policy) -> Vec<Self> {
        let plans =
            policy.plans.values().map(|plan| (plan.name.as_str(), &plan.limits)).chain([("global", &policy.global)]);
        let budgets = plans.flat_map(|(plan, limits)| limits.budgets.iter().map(move |budget| (plan, budget)));
        budgets
            .filter(|(_, it)| !it.degrade.is_empty())
            .take(MAX_LADDERS)
            .map(|(plan, it)| Self::of(plan, it))
            .collect()
    }

    fn of(plan: &str, budget: &Budget) -> Self {
        let rung = |at: Percent, words: String, style| Rung {
            at,
            amount: budget.measure.show(at.of(budget.limit)),
            words,
            style,
        };
        let mut rungs = vec![rung(Percent::default(), "served as asked".to_owned(), "good")];
        let styles = STEP_STYLES.into_iter().chain(std::iter::repeat(STEP_STYLES[2]));
        rungs.extend(budget.degrade.iter().zip(styles).map(|(step, style)| rung(step.at, describe(step), style)));
        rungs.extend((budget.mode == Mode::Hard).then(|| rung(budget.stop_at, "refused".to_owned(), "bad")));
        rungs.sort_by_key(|rung| rung.at);
        let length = rungs.iter().map(|rung| rung.at.of(1000)).fold(1000, i64::max) * 11 / 10;
        let each = if budget.per_seat { " a seat" } else { "" };
        let size =
            format!("{}{each}, {}, resets {}", budget.measure.show(budget.limit), budget.mode.as_str(), budget.resets);
        Self { title: format!("{plan} · {}", budget.name), size, rungs, length }
    }

    fn x(&self, rung: &Rung) -> Percentage {
        Percentage::of(rung.at.of(1000), self.length)
    }
}

fn describe(step: &Step) -> String {
    let swaps = step.model.iter().map(|(from, to)| format!("{from} becomes {to}"));
    let a_minute = |amount: i64, period_ms: i64| {
        Decimal::from_billionths(i128::from(amount) * 60_000_000_000_000 / i128::from(period_ms))
    };
    let others = [
        step.max_tokens.map(|most| format!("answers of up to {} tokens", most.shown())),
        step.reasoning_effort.map(|effort| format!("{} reasoning", effort.as_str())),
        step.max_input_tokens.map(|most| format!("input cut to {} tokens", most.shown())),
        step.keep_passages.map(|most| format!("{most} passages kept")),
        step.pace.map(|pace| format!("slowed to {} calls a minute", a_minute(pace.amount, pace.period_ms))),
    ];
    Vec::from_iter(swaps.chain(others.into_iter().flatten())).join("; ")
}
