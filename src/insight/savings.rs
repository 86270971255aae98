//! What degrading saved: degraded calls priced again as they were asked for.

use std::collections::BTreeMap;

use serde::Serialize;

use super::{Field, History, Line};
use crate::db::DbError;
use crate::facts::CallFacts;
use crate::pricing::Model;
use crate::rollups::{Figures, Label};
use crate::types::{Money, Name, Time, Usage};

#[derive(Clone, Debug, Default, Serialize)]
pub struct Saving {
    pub plan: Name,
    pub model_asked: Name,
    pub model: Name,
    /// The ladder's fields that changed these calls, with commas between them.
    pub steps: Name,
    pub calls: i64,
    pub cost_usd: Money,
    /// An estimate of what the calls would have cost beyond that, undegraded.
    pub saved_usd: Money,
}

impl History {
    /// What degrading saved, by plan, model and steps, largest first.
    pub async fn savings(&self) -> Result<Vec<Saving>, DbError> {
        let (source, steps, asked) = (Field::Label(Label::UsageSource), Field::STEPS, Field::MODEL_ASKED);
        let lines = self.report(&[source, steps, asked, Field::MODEL, Field::TASK, Field::PLAN, Field::Month]).await?;
        let is_measured = |line: &Line| matches!(line.values[0].as_deref(), Some("provider" | "counted"));

        let mut whole: BTreeMap<[Name; 2], Figures> = BTreeMap::new();
        for line in lines.iter().filter(|line| line.figures.degraded == 0 && is_measured(line)) {
            let [_, _, _, model, task] = line.names();
            whole.entry([model, task]).or_default().add(&line.figures, 1);
        }
        let mut savings: BTreeMap<[Name; 4], Saving> = BTreeMap::new();
        for line in lines.iter().filter(|line| line.figures.degraded > 0) {
            let [_, steps, model_asked, model, task, plan, month] = line.names();
            // A call with no usage, such as one that failed, is counted but saved nothing that is known.
            let would_cost =
                self.settings.config.catalogue.get(&model_asked).filter(|_| is_measured(line)).map(|asked| {
                    let priced_at = format!("{month}-15T00:00:00Z").parse().unwrap_or_default();
                    undegraded_cost(&asked, &steps, &line.figures, whole.get(&[asked.name.clone(), task]), priced_at)
                });
            let key = [plan.clone(), model_asked.clone(), model.clone(), steps.clone()];
            let saving = savings.entry(key).or_insert(Saving { plan, model_asked, model, steps, ..Saving::default() });
            saving.calls += line.figures.calls;
            saving.cost_usd += line.figures.cost();
            saving.saved_usd += (would_cost.unwrap_or_default() - line.figures.cost()).max(Money::ZERO);
        }
        let mut savings: Vec<_> = savings.into_values().collect();
        savings.sort_by_key(|saving| std::cmp::Reverse(saving.saved_usd));
        Ok(savings)
    }
}

/// Estimates what degraded calls would have cost as they were asked for. If a step cut the input or the output, they
/// are taken to have wanted the average of `whole`, the task's undegraded calls.
fn undegraded_cost(asked: &Model, steps: &str, degraded: &Figures, whole: Option<&Figures>, at: Time) -> Money {
    let calls = degraded.calls.unsigned_abs();
    let wanted = |cut_by: &[&str], tokens: fn(&Figures) -> i64| {
        let usual = whole.filter(|_| steps.split(',').any(|step| cut_by.contains(&step)));
        let usual = usual.map_or(0, |whole| tokens(whole) / whole.calls.max(1)).saturating_mul(degraded.calls);
        tokens(degraded).max(usual).unsigned_abs()
    };
    let input = wanted(&["max_input_tokens", "keep_passages"], |figures| figures.input_tokens);
    let output = wanted(&["max_tokens", "reasoning_effort"], |figures| figures.output_tokens);
    // Price the average call and multiply, since rates rise with the size of one call's input.
    let mean = Usage {
        input_tokens: input / calls,
        cached_input_tokens: degraded.cached_input_tokens.unsigned_abs() / calls,
        cache_write_tokens: degraded.cache_write_tokens.unsigned_abs() / calls,
        output_tokens: output / calls,
        ..Usage::default()
    };
    let left_over = Usage { input_tokens: input % calls, output_tokens: output % calls, ..Usage::default() };
    let cost = |usage: &Usage| asked.cost(&CallFacts::default(), usage, at);
    Money::from_nanodollars(cost(&mean).nanodollars().saturating_mul(degraded.calls)) + cost(&left_over)
}
