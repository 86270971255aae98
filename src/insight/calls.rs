//! Finding the calls behind a figure. Rows have no index but their time, so the sums say where to look.

use std::collections::BTreeMap;
use std::time::Duration;

use super::call_kind::CallKind;
use super::field::Field;
use super::history::History;
use super::report::SPANS_PER_STATEMENT;
use crate::db::{Connection, DbError};
use crate::events::Row;
use crate::ledger::{Order, Query, as_written, still_at_risk};
use crate::rollups::{Condition, Figures, Label, Rollups, Span, Upgrade, is_of_users};
use crate::types::{RowId, Time, Window};

/// A search stops once it has done as much work as a scan of this many rows, which takes about 0.15 s.
const MAX_WORK: i64 = 300_000;
/// What one statement is taken to cost, in rows.
const WORK_PER_STATEMENT: i64 = 300;
/// Neighbouring quarters of an hour are scanned together, up to this many rows.
const ROWS_PER_SCAN: i64 = 20_000;
/// A day's sums by user are about this many times fewer than its rows.
const ROWS_PER_SUM: i64 = 8;

#[derive(Clone, Copy, Debug, Default)]
pub struct CallSearch {
    pub kind: Option<CallKind>,
    pub order: Order,
    /// The `next` of the search before.
    pub after: Option<RowId>,
    pub most: usize,
}

#[derive(Debug, Default)]
pub struct FoundCalls {
    /// Calls, and the rows that correct or release them.
    pub rows: Vec<Row>,
    /// Where to go on from. With fewer rows than were asked for, the search has done its share of work.
    pub next: Option<RowId>,
}

impl History {
    pub async fn find_calls(&self, search: CallSearch) -> Result<FoundCalls, DbError> {
        let sql = &mut self.db.pool().acquire().await?;
        let rest = match (search.order, search.after.map(|id| id.time().min(Time::FAR_FUTURE))) {
            (_, None) => Window::ALL_TIME,
            (Order::OldestFirst, Some(start)) => Window { start, ..Window::ALL_TIME },
            (Order::NewestFirst, Some(time)) => Window { end: time + Duration::from_millis(1), ..Window::ALL_TIME },
        };
        let window = Rollups::extent(sql).await?.and_then(|extent| extent.overlap(self.window)?.overlap(rest));
        let Some(window) = window else { return Ok(FoundCalls::default()) };
        let first_quarter = Upgrade::read(sql).await?.first_quarter();
        let mut finder = Finder { history: self, search, sql, first_quarter, rows: Vec::new(), work: 0 };

        for (day, calls) in in_order(calls_in_each(finder.sql, Span::Day, window).await?, search.order) {
            let Some(day) = Span::Day.around(day).overlap(window) else { continue };
            if finder.should_stop_before(day, window) {
                return Ok(finder.stop_before(day));
            }
            for (part, calls) in in_order(finder.parts_to_scan(day, calls).await?, search.order) {
                if finder.should_stop_before(part, window) {
                    return Ok(finder.stop_before(part));
                }
                finder.work += calls + WORK_PER_STATEMENT;
                finder.scan(part).await?;
                if finder.rows.len() > search.most {
                    finder.rows.truncate(search.most);
                    return Ok(FoundCalls { next: finder.rows.last().map(|row| row.id), rows: finder.rows });
                }
            }
        }
        Ok(FoundCalls { rows: finder.rows, next: None })
    }

    /// Whether a row is one of those asked for.
    fn keeps(&self, row: &Row, conditions: &[Condition], kind: Option<CallKind>) -> bool {
        let test = |row: &Row| conditions.iter().all(|it| it.holds_for(row)) && self.filter.has_tags_of(row);
        kind.map_or_else(|| Figures::of(row).is_some() && test(row), |kind| kind.keeps(row, test))
    }
}

struct Finder<'a> {
    history: &'a History,
    search: CallSearch,
    sql: &'a mut Connection,
    first_quarter: Time,
    rows: Vec<Row>,
    /// In rows scanned.
    work: i64,
}

impl Finder<'_> {
    /// Whether the work is used up, and stopping here leaves less of the window for the next search.
    fn should_stop_before(&self, part: Window, window: Window) -> bool {
        self.work > MAX_WORK && part.start > window.start && part.end + Duration::from_millis(1) < window.end
    }

    fn stop_before(self, part: Window) -> FoundCalls {
        let edge = if self.search.order == Order::NewestFirst { part.end } else { part.start };
        FoundCalls { rows: self.rows, next: Some(RowId::first_at(edge)) }
    }

    /// The parts of one day that may have such calls, oldest first, each with how many calls it has in all.
    async fn parts_to_scan(&mut self, day: Window, calls: i64) -> Result<Vec<(Window, i64)>, DbError> {
        let (kind, mut conditions) = (self.search.kind, self.history.conditions());
        let is_summed = |label: Label| match label {
            Label::Provider | Label::Model => kind != Some(CallKind::PassedOver),
            label => label.is_summed(),
        };
        conditions.retain(|condition| is_summed(condition.label()));
        let figures = &kind.and_then(CallKind::weights).unwrap_or(Figures::ALL);
        let with_labels = |is_wanted: fn(Label) -> bool| {
            Vec::from_iter(conditions.iter().filter(|condition| is_wanted(condition.label())).cloned())
        };
        let (general, of_customers) =
            (with_labels(|label| !is_of_users(label)), with_labels(|label| matches!(label, Label::User | Label::Org)));

        // Only one user's sums can be looked up. For an org or a key, everyone's are scanned. However many those
        // are, some work is left for the rows.
        let is_scanned = general.len() < conditions.len() && conditions.iter().all(|it| it.label() != Label::User);
        let sums = if is_scanned { (calls / ROWS_PER_SUM).min(MAX_WORK / 12) } else { 0 };
        self.work += sums + WORK_PER_STATEMENT;
        let all = Rollups { labels: &[], conditions: &conditions, figures };
        if all.starts_with_calls(self.sql, Span::Day, &[day.start.start_of_utc_day()]).await?.is_empty() {
            return Ok(Vec::new());
        }
        let span = if day.start < self.first_quarter { Span::Hour } else { Span::Quarter };
        let totals = BTreeMap::from_iter(calls_in_each(self.sql, span, day).await?);
        let mut starts = Vec::from_iter(totals.keys().copied());
        starts = Rollups { conditions: &general, ..all }.starts_with_calls(self.sql, span, &starts).await?;
        if span == Span::Quarter && !of_customers.is_empty() {
            self.work += 2 * sums;
            starts = Rollups { conditions: &of_customers, ..all }.starts_with_calls(self.sql, span, &starts).await?;
        }

        let mut parts: Vec<(Window, i64)> = Vec::new();
        for (part, calls) in starts.iter().filter_map(|start| Some((span.around(*start).overlap(day)?, totals[start])))
        {
            match parts.last_mut().filter(|(last, rows)| last.end == part.start && rows + calls <= ROWS_PER_SCAN) {
                Some((last, rows)) => (last.end, *rows) = (part.end, *rows + calls),
                None => parts.push((part, calls)),
            }
        }
        Ok(parts)
    }

    /// Reads the part's calls, until there is one more than was asked for.
    async fn scan(&mut self, part: Window) -> Result<(), DbError> {
        let (CallSearch { kind, order, mut after, most }, conditions) = (self.search, self.history.conditions());
        let tags = self.history.filter.tags().filter_map(|(field, values)| match field {
            Field::Tag(name) => as_written(name, values),
            _ => None,
        });
        let (from, to, mentions) = (Some(part.start), Some(part.end), tags.collect());
        let mut query = Query { from, to, conditions: conditions.clone(), mentions, ..Query::default() };
        kind.inspect(|kind| kind.narrow(&mut query));
        let mut wanted = most + 1 - self.rows.len();
        loop {
            let mut page = query.take(after, order, wanted, self.sql).await?;
            let is_last = page.len() < wanted;
            after = page.last().map(|row| row.id);
            page.retain(|row| self.history.keeps(row, &conditions, kind));
            self.rows.extend(if kind == Some(CallKind::AtRisk) { still_at_risk(self.sql, page).await? } else { page });
            if is_last || self.rows.len() > most {
                return Ok(());
            }
            // SQL let other rows through, and unpacking one costs much more than scanning it.
            self.work += ROWS_PER_SUM * wanted as i64;
            wanted = (wanted * 4).min(ROWS_PER_SCAN as usize);
        }
    }
}

/// The start of each span that overlaps the window and has any row, with its calls. Oldest first.
async fn calls_in_each(sql: &mut Connection, span: Span, window: Window) -> Result<Vec<(Time, i64)>, DbError> {
    let starts = Vec::from_iter(span.starts(Window { start: span.around(window.start).start, ..window }));
    let (everyone, mut found) = (Rollups { labels: &[], conditions: &[], figures: &Figures::ALL }, Vec::new());
    for starts in starts.chunks(SPANS_PER_STATEMENT) {
        found.extend(everyone.sum(sql, span, starts, true).await?.iter().map(|sum| (sum.start(), sum.figures.calls)));
    }
    found.sort_unstable();
    Ok(found)
}

fn in_order<T>(mut oldest_first: Vec<T>, order: Order) -> Vec<T> {
    if order == Order::NewestFirst {
        oldest_first.reverse();
    }
    oldest_first
}
