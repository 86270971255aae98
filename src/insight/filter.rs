//! `--where FIELD=VALUE`: which calls a report or the log keeps.

use clap::ValueEnum;

use super::field::Field;
use crate::events::{Outcome, Row, UsageSource};
use crate::policy::unknown_name;
use crate::rollups::{Condition, Label, OTHER_TAGS};
use crate::types::Name;

/// Each becomes a part of an SQL statement.
const MAX_TESTS: usize = 100;

/// A call must have one of the values of each field. An empty value stands for none.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Filter(Vec<(Field, Vec<Name>)>);

impl Filter {
    /// Reads tests that are each written `FIELD=VALUE`.
    pub fn read(tests: &[impl AsRef<str>]) -> Result<Self, String> {
        if tests.len() > MAX_TESTS {
            return Err(format!("it is given {} times, and the most is {MAX_TESTS}", tests.len()));
        }
        let mut fields: Vec<(Field, Vec<Name>)> = Vec::new();
        for test in tests.iter().map(AsRef::as_ref) {
            let parts = test.split_once('=').filter(|(field, _)| !field.ends_with(['!', '<', '>', '~']));
            let (field, value) = parts.ok_or_else(|| format!("`{test}` is not FIELD=VALUE, such as org=acme"))?;
            let field: Field = field.parse()?;
            let value = read_value(&field, value)?;
            match fields.iter_mut().find(|(known, _)| *known == field) {
                Some((_, values)) => values.push(value),
                None => fields.push((field, vec![value])),
            }
        }
        Ok(Self(fields))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the sums have every field that it tests, so that a report needn't read each row.
    pub fn is_summed(&self) -> bool {
        self.0.iter().filter_map(|(field, _)| field.label()).all(Label::is_summed)
    }

    pub fn has_tags(&self) -> bool {
        self.tags().next().is_some()
    }

    pub fn tests_field(&self, field: &Field) -> bool {
        self.0.iter().any(|(tested, _)| tested == field)
    }

    /// The tests of all but tags, which SQL can make.
    pub fn conditions(&self) -> impl Iterator<Item = Condition> {
        self.0.iter().filter_map(|(field, values)| match field {
            Field::RolledUpOrg => Some(Condition::WithinOrgs(values.clone())),
            Field::Label(label) => Some(Condition::OneOf(*label, values.clone())),
            _ => None,
        })
    }

    /// The tags that it tests, each with the values that pass.
    pub(super) fn tags(&self) -> impl Iterator<Item = &(Field, Vec<Name>)> {
        self.0.iter().filter(|(field, _)| matches!(field, Field::Tag(_)))
    }

    pub fn keeps(&self, row: &Row) -> bool {
        self.conditions().all(|condition| condition.holds_for(row)) && self.has_tags_of(row)
    }

    pub(super) fn has_tags_of(&self, row: &Row) -> bool {
        self.tags().all(|(tag, values)| values.contains(&tag.value_in(Label::Tags.of(row).into()).unwrap_or_default()))
    }

    /// A filter that also lets through the calls whose tags the sums didn't keep apart.
    pub(super) fn with_lumped_tags(&self) -> Self {
        let mut wider = self.clone();
        let tags = wider.0.iter_mut().filter(|(field, _)| matches!(field, Field::Tag(_)));
        tags.for_each(|(_, values)| values.push(OTHER_TAGS.into()));
        wider
    }
}

/// A field with a fixed set of values takes only those, so that a slip doesn't look like an empty result.
fn read_value(field: &Field, value: &str) -> Result<Name, String> {
    use UsageSource::{Counted, Hold, Provider};
    let choices: Vec<_> = match field {
        Field::Hour | Field::Day | Field::Month => {
            return Err(format!("to pick calls by {field}, use `from` and `to`"));
        }
        Field::Label(Label::Outcome) => Outcome::value_variants().iter().map(|outcome| outcome.as_str()).collect(),
        Field::Label(Label::UsageSource) => {
            [Provider, Counted, Hold, UsageSource::None].map(UsageSource::as_str).into()
        }
        _ => return Ok(value.into()),
    };
    let found = choices.iter().find(|choice| choice.eq_ignore_ascii_case(value.trim()));
    found.map(Name::new).ok_or_else(|| unknown_name(&field.to_string(), value, &choices))
}
