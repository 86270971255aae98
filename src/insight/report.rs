//! Calls and their cost, grouped by any fields.

use std::collections::BTreeMap;

use super::field::Field;
use super::groups::{Grouping, Groups};
use super::history::History;
use super::line::Line;
use super::periods::periods;
use super::pieces::{Piece, pieces};
use crate::db::{Connection, DbError};
use crate::ledger::Query;
use crate::rollups::{Figures, KeptTags, Label, Rollups, Span, Upgrade, rate_limits_elsewhere};
use crate::types::{Time, Window};

/// How many spans one statement sums apart, which bounds the size of its answer.
pub(super) const SPANS_PER_STATEMENT: usize = 200;

/// For the start of each span, the periods that it counts toward: their indexes, and the sign for each.
type SpanUses = BTreeMap<Time, Vec<(usize, i64)>>;

impl History {
    /// Oldest first if grouped by a date, and then dearest first. With no field, one line has the total.
    /// A group with no calls has no line.
    pub async fn report(&self, by: &[Field]) -> Result<Vec<Line>, DbError> {
        // A piece that is taken away must not have grown since the piece that held it was read.
        let mut snapshot = self.db.snapshot().await?;
        let (upgrade, periods) =
            (Upgrade::read(&mut snapshot).await?, periods(&mut snapshot, by, self.window, &self.zone).await?);
        let conditions = self.conditions();
        let grouping = Grouping::new(by, &self.filter, &conditions);
        let rollups = Rollups { labels: &grouping.labels(), conditions: &conditions, figures: &self.figures };
        let mut reader = SumReader { sql: &mut snapshot, rollups, upgrade };

        let in_zone = |period: &Window| period.start.in_zone(&self.zone);
        let mut groups: Vec<_> = periods.iter().map(|period| grouping.period(in_zone(period))).collect();
        // There are too many hours for a statement each, so their spans are read together.
        let mut spans_of_hours: BTreeMap<Span, SpanUses> = BTreeMap::new();
        for (index, &period) in periods.iter().enumerate() {
            for Piece { span, window, sign } in pieces(period, rollups.spans(), upgrade.first_quarter()) {
                match span {
                    Some(span) if by.contains(&Field::Hour) => {
                        let uses = spans_of_hours.entry(span).or_default();
                        span.starts(window).for_each(|start| uses.entry(start).or_default().push((index, sign)));
                    }
                    Some(span) => reader.add_spans(span, window, sign, &mut groups[index]).await?,
                    None => {
                        for part in reader.parts_with_calls(window).await? {
                            reader.add_rows(part, sign, &mut groups[index]).await?;
                        }
                    }
                }
            }
        }
        for (span, uses) in spans_of_hours {
            reader.add_each_span(span, &uses, &mut groups).await?;
        }
        Ok(groups.into_iter().flat_map(Groups::into_lines).collect())
    }

    pub async fn total(&self) -> Result<Figures, DbError> {
        Ok(self.report(&[]).await?.pop().map(|line| line.figures).unwrap_or_default())
    }

    /// Whether the filter may leave out calls that it should keep, since the sums have their tags as `(other)`.
    pub async fn may_miss_lumped_tags(&self) -> Result<bool, DbError> {
        let wider = Self { filter: self.filter.with_lumped_tags(), ..self.clone() };
        let tags: Vec<_> = self.filter.tags().map(|(tag, _)| tag.clone()).collect();
        Ok(!tags.is_empty() && wider.report(&tags).await?.iter().any(Line::has_lumped_tags))
    }
}

/// Reads the pieces of a report into its groups.
struct SumReader<'a> {
    sql: &'a mut Connection,
    rollups: Rollups<'a>,
    upgrade: Upgrade,
}

impl SumReader<'_> {
    async fn add_spans(
        &mut self,
        span: Span,
        window: Window,
        sign: i64,
        groups: &mut Groups<'_>,
    ) -> Result<(), DbError> {
        let starts: Vec<_> = span.starts(window).collect();
        for sum in self.rollups.sum(self.sql, span, &starts, false).await? {
            groups.add(sum.values.into_iter(), &sum.figures, sign);
        }
        Ok(())
    }

    async fn add_each_span(&mut self, span: Span, uses: &SpanUses, periods: &mut [Groups<'_>]) -> Result<(), DbError> {
        for starts in Vec::from_iter(uses.keys().copied()).chunks(SPANS_PER_STATEMENT) {
            for sum in self.rollups.sum(self.sql, span, starts, true).await? {
                for &(period, sign) in uses.get(&sum.start()).into_iter().flatten() {
                    periods[period].add(sum.values.iter().cloned(), &sum.figures, sign);
                }
            }
        }
        Ok(())
    }

    /// The parts of a window in which the report's users or orgs have calls. Rows have no index but their time, so
    /// this spares a scan of the rest.
    async fn parts_with_calls(&mut self, window: Window) -> Result<Vec<Window>, DbError> {
        let of_customers = self.rollups.conditions.iter().filter(|it| matches!(it.label(), Label::User | Label::Org));
        let conditions: Vec<_> = of_customers.cloned().collect();
        let first = Span::Quarter.around(window.start).start.max(self.upgrade.first_quarter());
        if conditions.is_empty() || first >= window.end {
            return Ok(vec![window]);
        }
        let (quarters, mut busy) =
            (Rollups { labels: &[], conditions: &conditions, figures: &Figures::ALL }, Vec::new());
        for starts in
            Vec::from_iter(Span::Quarter.starts(Window { start: first, ..window })).chunks(SPANS_PER_STATEMENT)
        {
            busy.extend(quarters.starts_with_calls(self.sql, Span::Quarter, starts).await?);
        }
        let runs = busy.chunk_by(|&one, &next| Span::Quarter.around(one).end == next);
        let runs = runs.map(|run| Window { start: run[0], end: Span::Quarter.around(run[run.len() - 1]).end });
        let before_quarters = Window { end: first, ..window };
        Ok(std::iter::once(before_quarters).chain(runs).filter_map(|part| part.overlap(window)).collect())
    }

    async fn add_rows(&mut self, window: Window, sign: i64, groups: &mut Groups<'_>) -> Result<(), DbError> {
        let Rollups { labels, conditions, figures: weights } = self.rollups;
        // A row of another model may have met this one's rate limits, so SQL can't pick by model.
        let in_sql = conditions.iter().filter(|condition| condition.label() != Label::Model).cloned().collect();
        let query = Query { from: Some(window.start), to: Some(window.end), conditions: in_sql, ..Query::default() };
        let mut after = None;
        while let Some(page) = query.packed_after(after, self.sql).await? {
            after = Some(page.last);
            let mut rows = page.unpack()?;
            // A row goes in the group that the rollups have it in, so that a report's period doesn't change that.
            if !self.rollups.spans().is_empty() {
                rows.iter_mut().filter(|row| self.upgrade.hides_policy_of(row)).for_each(|row| row.policy.clear());
                if labels.contains(&Label::Tags) {
                    let lumped = KeptTags::default().lump(self.sql, &Vec::from_iter(&rows), false).await?;
                    lumped.into_iter().for_each(|(index, row)| rows[index] = row);
                }
            }
            rows.extend(rows.iter().flat_map(rate_limits_elsewhere).collect::<Vec<_>>());
            let wanted = rows.iter().filter(|row| conditions.iter().all(|condition| condition.holds_for(row)));
            for (row, figures) in wanted.filter_map(|row| Some((row, Figures::of(row)?))) {
                groups.add(labels.iter().map(|label| label.of(row).into()), &figures.weighted(weights), sign);
            }
        }
        Ok(())
    }
}
