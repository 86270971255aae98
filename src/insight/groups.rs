//! Gathering one period's sums into groups, and those into a report's lines.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::ZonedDateTime;

use super::field::Field;
use super::filter::Filter;
use super::line::Line;
use crate::rollups::{Condition, Figures, Label, OTHER_TAGS, read_parents};
use crate::types::Name;

type Values = Vec<Option<Name>>;

/// How a report's calls are grouped.
pub(super) struct Grouping<'a> {
    by: Arc<[Field]>,
    /// Those of `by`, and then others that are needed to roll orgs up, to count users or to test tags.
    fields: Vec<Field>,
    filter: &'a Filter,
    /// The orgs that the report is limited to. Those above get no line, as it would have only a part of their calls.
    top_orgs: Vec<&'a Name>,
}

/// The sums of one period.
pub(super) struct Groups<'a> {
    grouping: &'a Grouping<'a>,
    start: ZonedDateTime,
    /// The period's value for each field that is a date.
    dates: Values,
    sums: HashMap<Values, Figures>,
}

/// A line that is made from several groups.
#[derive(Default)]
struct Merged {
    line: Line,
    calls_by_parent: BTreeMap<Name, i64>,
    users: HashSet<Name>,
}

impl<'a> Grouping<'a> {
    pub fn new(by: &[Field], filter: &'a Filter, conditions: &'a [Condition]) -> Self {
        let needed = [(Field::RolledUpOrg, Field::PARENTS), (Field::POLICY, Field::USER)];
        let needed = needed.into_iter().filter_map(|(asked, needed)| by.contains(&asked).then_some(needed));
        let needed = needed.chain(filter.tags().map(|(tag, _)| tag.clone())).filter(|field| !by.contains(field));
        let top_orgs = conditions.iter().flat_map(|condition| match condition {
            Condition::WithinOrgs(orgs) => orgs.as_slice(),
            Condition::OneOf(..) => &[],
        });
        Self { by: by.into(), fields: by.iter().cloned().chain(needed).collect(), filter, top_orgs: top_orgs.collect() }
    }

    /// What `Groups::add` takes the values of.
    pub fn labels(&self) -> Vec<Label> {
        self.fields.iter().filter_map(Field::label).collect()
    }

    pub fn period(&'a self, start: ZonedDateTime) -> Groups<'a> {
        let dates = self.fields.iter().map(|field| field.date_at(&start)).collect();
        Groups { grouping: self, start, dates, sums: HashMap::default() }
    }

    fn position(&self, field: &Field) -> Option<usize> {
        self.fields.iter().position(|it| it == field)
    }

    fn value<'v>(&self, field: &Field, values: &'v Values) -> Option<&'v Name> {
        values[self.position(field)?].as_ref()
    }

    fn has_wanted_tags(&self, values: &Values) -> bool {
        self.filter.tags().all(|(tag, wanted)| wanted.contains(&self.value(tag, values).cloned().unwrap_or_default()))
    }

    /// Adds a group to its line, or by `org` to the line of each org from its own up.
    fn merge(&self, values: &Values, figures: &Figures, lines: &mut HashMap<Values, Merged>) {
        let parents = self.value(&Field::PARENTS, values).filter(|_| self.by.contains(&Field::RolledUpOrg));
        let parents = parents.into_iter().flat_map(|parents| read_parents(parents));
        let orgs: Values =
            std::iter::once(self.value(&Field::RolledUpOrg, values).cloned()).chain(parents.map(Some)).collect();
        let top = orgs.iter().rposition(|org| org.as_ref().is_some_and(|org| self.top_orgs.contains(&org)));
        for depth in 0..top.map_or(orgs.len(), |top| top + 1) {
            let mut key = values[..self.by.len()].to_vec();
            if let Some(position) = self.position(&Field::RolledUpOrg) {
                key[position] = orgs[depth].clone();
            }
            let merged = lines.entry(key).or_default();
            merged.line.figures.add(figures, 1);
            if depth == 0 {
                merged.line.own_cost += figures.cost();
            }
            if let Some(Some(parent)) = orgs.get(depth + 1) {
                *merged.calls_by_parent.entry(parent.clone()).or_default() += figures.calls;
            }
            merged.users.extend(self.value(&Field::USER, values).filter(|_| figures.calls > 0).cloned());
        }
    }
}

impl Groups<'_> {
    /// `labels` has a value for each field that isn't a date.
    pub fn add(&mut self, mut labels: impl Iterator<Item = Name>, figures: &Figures, sign: i64) {
        let fields = self.grouping.fields.iter().zip(&self.dates);
        let values = fields.map(|(field, date)| date.clone().or_else(|| field.value_in(labels.next()?)));
        self.sums.entry(values.collect()).or_default().add(figures, sign);
    }

    /// Dearest first. A group with no calls has no line.
    pub fn into_lines(mut self) -> Vec<Line> {
        self.lump_overdrawn();
        let Self { grouping, start, sums, .. } = self;
        let sums = sums
            .into_iter()
            .filter(|(values, figures)| *figures != Figures::default() && grouping.has_wanted_tags(values));
        let placed = |line| Line { fields: grouping.by.clone(), start: start.timestamp().into(), ..line };
        let is_plain = grouping.fields.len() == grouping.by.len() && !grouping.by.contains(&Field::POLICY);
        let mut lines: Vec<_> = if is_plain {
            sums.map(|(values, figures)| placed(Line { values, figures, ..Line::default() })).collect()
        } else {
            let mut merged = HashMap::default();
            sums.for_each(|(values, figures)| grouping.merge(&values, &figures, &mut merged));
            let finish = |(values, Merged { line, calls_by_parent, users })| {
                let parent = calls_by_parent.into_iter().max_by_key(|(_, calls)| *calls).map(|(parent, _)| parent);
                placed(Line { values, parent, users: users.len() as i64, ..line })
            };
            merged.into_iter().map(finish).collect()
        };
        lines.sort_unstable_by(Line::order);
        lines
    }

    /// Past a bound on tags, a row can be taken away from a value that the rollups didn't have it under.
    /// Such a group is evened out against `(other)`.
    fn lump_overdrawn(&mut self) {
        let overdrawn: Vec<_> = self.sums.extract_if(|_, figures| figures.calls < 0).collect();
        for (mut values, figures) in overdrawn {
            let tags = self.grouping.fields.iter().zip(&mut values).filter(|(field, _)| matches!(field, Field::Tag(_)));
            tags.for_each(|(_, value)| *value = Some(OTHER_TAGS.into()));
            self.sums.entry(values).or_default().add(&figures, 1);
        }
    }
}
