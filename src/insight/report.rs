//! Calls and their cost, grouped by any fields.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use serde::ser::{Serialize, SerializeMap, Serializer};

use super::pieces::{Piece, pieces};
use super::{Field, History};
use crate::db::{Connection, DbError};
use crate::ledger::Query;
use crate::policy::Schedule;
use crate::rollups::{Condition, Figures, KeptTags, Label, OTHER_TAGS, Rollups, Span, Upgrade, rate_limits_elsewhere};
use crate::types::{Name, Time, Window};

/// One group of calls. It is written with a key for each field, and then its figures.
#[derive(Clone, Debug)]
pub struct Line {
    fields: Arc<[Field]>,
    /// In the order of the fields asked for. `None` where the calls have no such thing.
    pub values: Vec<Option<Name>>,
    pub figures: Figures,
}

impl Line {
    /// Whether it sums tag values that the rollups didn't keep apart.
    pub fn has_lumped_tags(&self) -> bool {
        let mut values = self.fields.iter().zip(&self.values);
        values.any(|(field, value)| matches!(field, Field::Tag(_)) && value.as_deref() == Some(OTHER_TAGS))
    }

    /// Empty for `None`.
    pub fn names<const COUNT: usize>(&self) -> [Name; COUNT] {
        std::array::from_fn(|index| self.values.get(index).cloned().flatten().unwrap_or_default())
    }
}

impl Serialize for Line {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        for (field, value) in self.fields.iter().zip(&self.values) {
            map.serialize_entry(&field.to_string(), value)?;
        }
        map.serialize_entry("calls", &self.figures.calls)?;
        map.serialize_entry("degraded", &self.figures.degraded)?;
        map.serialize_entry("refused", &self.figures.refused)?;
        map.serialize_entry("input_tokens", &self.figures.input_tokens)?;
        map.serialize_entry("output_tokens", &self.figures.output_tokens)?;
        map.serialize_entry("cost_usd", &self.figures.cost())?;
        map.serialize_entry("at_risk_usd", &self.figures.at_risk())?;
        map.serialize_entry("capped", &self.figures.capped)?;
        map.serialize_entry("truncated", &self.figures.truncated)?;
        map.serialize_entry("cached_input_tokens", &self.figures.cached_input_tokens)?;
        map.serialize_entry("failed", &self.figures.failed)?;
        map.serialize_entry("price_usd", &self.figures.price())?;
        map.end()
    }
}

impl History {
    /// Oldest first if grouped by a date, and then dearest first. With no field, one line has the total.
    /// A group with no calls has no line.
    pub async fn report(&self, by: &[Field]) -> Result<Vec<Line>, DbError> {
        // A piece that is taken away must not have grown since the piece that held it was read.
        let mut snapshot = self.db.snapshot().await?;
        let Some(extent) = Rollups::extent(&mut snapshot).await? else { return Ok(Vec::new()) };
        let (fields, mut lines) = (Arc::<[Field]>::from(by), Vec::new());
        for period in self.periods(by, extent) {
            let mut groups =
                Groups { by, date: self.zone.to_datetime(period.start.timestamp()).date(), sums: <_>::default() };
            self.add_period(&mut snapshot, period, &mut groups).await?;
            groups.lump_overdrawn();
            let first = lines.len();
            let sums = groups.sums.into_iter().filter(|(_, figures)| *figures != Figures::default());
            lines.extend(sums.map(|(values, figures)| Line { fields: fields.clone(), values, figures }));
            let rank = |line: &Line| Reverse((line.figures.cost_nanodollars, line.figures.calls));
            lines[first..].sort_unstable_by(|one, other| (rank(one), &one.values).cmp(&(rank(other), &other.values)));
        }
        Ok(lines)
    }

    pub async fn total(&self) -> Result<Figures, DbError> {
        Ok(self.report(&[]).await?.pop().map(|line| line.figures).unwrap_or_default())
    }

    /// The days or months to report on, or else one period for it all.
    fn periods(&self, by: &[Field], extent: Window) -> Vec<Window> {
        let clipped = |window: Window| {
            Some(Window { start: window.start.max(self.window.start), end: window.end.min(self.window.end) })
                .filter(|window| window.start < window.end)
        };
        let around = |span: Span| Window { start: span.around(extent.start).start, end: span.around(extent.end).end };
        let schedule = match (by.contains(&Field::Day), by.contains(&Field::Month)) {
            (true, _) => Schedule::Daily,
            (false, true) => Schedule::Monthly { day: 1 },
            (false, false) => return clipped(around(Span::Month)).into_iter().collect(),
        };
        let Some(bounds) = clipped(around(Span::Day)) else { return Vec::new() };
        let period_at = |time: Time| (time < bounds.end).then(|| schedule.window(time, &self.zone, None));
        std::iter::successors(period_at(bounds.start), |period| period_at(period.end)).filter_map(clipped).collect()
    }

    async fn add_period(
        &self,
        connection: &mut Connection,
        period: Window,
        groups: &mut Groups<'_>,
    ) -> Result<(), DbError> {
        let labels: Vec<_> = groups.by.iter().filter_map(Field::label).collect();
        let conditions: Vec<_> = Condition::of_customer(self.user.as_ref(), self.org.as_ref()).collect();
        let rollups = Rollups { labels: &labels, conditions: &conditions };
        let first_quarter = Upgrade::read(connection).await?.first_quarter();
        for Piece { span, window, sign } in pieces(period, rollups.spans(), first_quarter) {
            if let Some(span) = span {
                for sum in rollups.sum(connection, span, &Vec::from_iter(span.starts(window)), false).await? {
                    groups.add(sum.values.into_iter(), &sum.figures, sign);
                }
                continue;
            }
            let query = Query {
                from: Some(window.start),
                to: Some(window.end),
                user: self.user.clone(),
                org: self.org.clone(),
                ..Query::default()
            };
            let mut after = None;
            while let Some(page) = query.packed_after(after, connection).await? {
                after = Some(page.last);
                let mut rows = page.unpack()?;
                // A row goes in the group that the rollups have it in, so that a report's period doesn't change that.
                if labels.contains(&Label::Tags) && !rollups.spans().is_empty() {
                    let lumped = KeptTags::default().lump(connection, &Vec::from_iter(&rows), false).await?;
                    lumped.into_iter().for_each(|(index, row)| rows[index] = row);
                }
                rows.extend(rows.iter().flat_map(rate_limits_elsewhere).collect::<Vec<_>>());
                for (row, figures) in rows.iter().filter_map(|row| Some((row, Figures::of(row)?))) {
                    groups.add(labels.iter().map(|label| label.of(row).into()), &figures, sign);
                }
            }
        }
        Ok(())
    }
}

/// The sums of one period.
struct Groups<'a> {
    by: &'a [Field],
    date: jiff::civil::Date,
    sums: HashMap<Vec<Option<Name>>, Figures>,
}

impl Groups<'_> {
    /// `labels` has a value for each field that isn't a date.
    fn add(&mut self, mut labels: impl Iterator<Item = Name>, figures: &Figures, sign: i64) {
        let values = self.by.iter().map(|field| match field {
            Field::Day => Some(compact_str::format_compact!("{}", self.date)),
            Field::Month => Some(compact_str::format_compact!("{}", self.date.strftime("%Y-%m"))),
            _ => field.value_in(labels.next()?),
        });
        self.sums.entry(values.collect()).or_default().add(figures, sign);
    }

    /// Past a bound on tags, a row can be taken away from a value that the rollups didn't have it under.
    /// Such a group is evened out against `(other)`.
    fn lump_overdrawn(&mut self) {
        let overdrawn: Vec<_> = self.sums.extract_if(|_, figures| figures.calls < 0).collect();
        for (mut values, figures) in overdrawn {
            let tags = self.by.iter().zip(&mut values).filter(|(field, _)| matches!(field, Field::Tag(_)));
            tags.for_each(|(_, value)| *value = Some(OTHER_TAGS.into()));
            self.sums.entry(values).or_default().add(&figures, 1);
        }
    }
}
