//! A limit of the new policy.

use rust_decimal::Decimal;
use rust_decimal::RoundingStrategy::AwayFromZero;

use super::yaml::{Fields, Writer, dollars};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Section {
    Budgets,
    Governors,
    Concurrency,
}

/// What LiteLLM can limit, apart from dollars.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Load {
    RequestsPerMinute,
    TokensPerMinute,
    Parallel,
}

#[derive(Clone)]
pub(super) struct Limit {
    section: Section,
    pub name: String,
    fields: Fields,
}

impl Limit {
    pub fn budget(name: &str, amount: Decimal, resets: String) -> Self {
        let fields = vec![("limit", dollars(amount.round_dp_with_strategy(9, AwayFromZero))), ("resets", resets)];
        Self { section: Section::Budgets, name: name.to_owned(), fields }
    }

    /// Its name is `owner` with a word for what it counts.
    pub fn load(owner: &str, load: Load, most: u64) -> Self {
        let (section, word, field) = match load {
            Load::RequestsPerMinute => (Section::Governors, "rpm", ("rate", format!("{most} requests/min"))),
            Load::TokensPerMinute => (Section::Governors, "tpm", ("rate", format!("{most} tokens/min"))),
            Load::Parallel => (Section::Concurrency, "parallel", ("limit", most.to_string())),
        };
        Self { section, name: format!("{owner}-{word}"), fields: vec![field] }
    }

    pub fn with(mut self, field: &'static str, value: impl Into<String>) -> Self {
        self.fields.push((field, value.into()));
        self
    }
}

pub(super) fn write_limits(depth: usize, limits: &[Limit], out: &mut Writer) {
    let sections =
        [(Section::Budgets, "budgets"), (Section::Governors, "governors"), (Section::Concurrency, "concurrency")];
    for (section, title) in sections.into_iter().filter(|(section, _)| limits.iter().any(|it| it.section == *section)) {
        out.line(depth, &format!("{title}:"));
        limits.iter().filter(|limit| limit.section == section).for_each(|it| out.map(depth + 1, &it.name, &it.fields));
    }
}
