//! Reading the sums.

use serde::Deserialize;
use sqlx::AssertSqlSafe;

use super::figures::Figures;
use super::labels::{Condition, Label, write_parents};
use super::span::Span;
use super::table::{LABELS, QUARTER_LABELS, column, is_of_users, kept_spans};
use crate::db::{self, Connection, DbError, Parameters, from_json};
use crate::types::{Name, Time, Window};

/// Which calls to sum, and what to group them by.
#[derive(Clone, Copy, Debug)]
pub struct Rollups<'a> {
    pub labels: &'a [Label],
    pub conditions: &'a [Condition],
    /// The figures to sum. The others are 0, and a group that has none of these is left out, which is much faster.
    pub figures: &'a Figures,
}

/// The figures of one group.
#[derive(Debug, Deserialize)]
pub struct Sum {
    /// Of the group's first span, in milliseconds since 1970.
    start: i64,
    /// In the order of `labels`.
    pub values: Vec<Name>,
    pub figures: Figures,
}

impl Sum {
    pub fn start(&self) -> Time {
        Time::from_unix_ms(self.start)
    }
}

impl Rollups<'_> {
    /// The spans that can answer, longest first. With none, only rows can.
    pub fn spans(self) -> &'static [Span] {
        if !self.needed().all(Label::is_summed) {
            &[]
        } else if self.is_by_user() && self.needed().all(|label| QUARTER_LABELS.contains(&label)) {
            &[Span::Month, Span::Day, Span::Quarter]
        } else {
            kept_spans(self.is_by_user())
        }
    }

    fn needed(self) -> impl Iterator<Item = Label> {
        self.labels.iter().copied().chain(self.conditions.iter().map(Condition::label))
    }

    fn is_by_user(self) -> bool {
        self.needed().any(is_of_users)
    }

    /// The table and the tests that pick a span's sums, up to an `AND`.
    fn source(self, span: Span, parameters: &mut Parameters) -> String {
        let table = match (span, self.is_by_user()) {
            (Span::Quarter, true) => "user_quarters WHERE".to_owned(),
            (_, by_user) => format!("rollups WHERE by_user = {} AND span = '{}' AND", u8::from(by_user), span.as_str()),
        };
        self.conditions.iter().fold(table, |source, it| format!("{source} {} AND", test(it, parameters)))
    }

    /// Each figure's column, with its weight.
    fn weights(self) -> Vec<(&'static str, i64)> {
        Figures::COLUMNS.iter().copied().zip({ *self.figures }.each().map(|weight| *weight)).collect()
    }

    /// Those of `starts` whose spans have any such calls, by `Figures::count`. It stops at the first that it finds in each.
    pub async fn starts_with_calls(
        self,
        connection: &mut Connection,
        span: Span,
        starts: &[Time],
    ) -> Result<Vec<Time>, DbError> {
        if starts.is_empty() {
            return Ok(Vec::new());
        }
        let mut parameters = Parameters::new(connection);
        let terms = self.weights().into_iter().filter(|(_, weight)| *weight != 0);
        let count = Vec::from_iter(terms.map(|(column, weight)| format!("{weight} * {column}"))).join(" + ");
        let statement = format!(
            "SELECT CAST(column1 AS BIGINT) FROM (VALUES {}) AS wanted
            WHERE (SELECT 1 FROM {} start = wanted.column1 AND {} LIMIT 1) = 1 ORDER BY 1",
            Vec::from_iter(starts.iter().map(|start| format!("({})", start.unix_ms()))).join(","),
            self.source(span, &mut parameters),
            if *self.figures == Figures::ALL { "TRUE".to_owned() } else { format!("{count} > 0") },
        );
        parameters.bind_to(db::query_scalar(AssertSqlSafe(statement)).persistent(false)).fetch_all(connection).await
    }

    /// Sums the spans that begin at `starts`: each on its own if `keeps_apart`, and else all together.
    pub async fn sum(
        self,
        connection: &mut Connection,
        span: Span,
        starts: &[Time],
        keeps_apart: bool,
    ) -> Result<Vec<Sum>, DbError> {
        let values: Vec<_> = self.labels.iter().copied().map(column).collect();
        // In the key's order, which spares a sort.
        let grouped = LABELS.iter().filter(|(label, ..)| self.labels.contains(label)).map(|(_, column, _)| *column);
        let grouped: Vec<_> = keeps_apart.then_some("start").into_iter().chain(grouped).collect();
        let (mut sums, mut has_any) = (Vec::new(), Vec::new());
        for (column, weight) in self.weights() {
            sums.push(if weight == 0 { "0".to_owned() } else { format!("COALESCE(SUM({column}), 0)") });
            has_any.extend((weight != 0).then(|| format!("{column} <> 0")));
        }
        let array = if connection.is_postgres() { "json_build_array" } else { "json_array" };
        let mut parameters = Parameters::new(connection);
        let (source, has_any) = (self.source(span, &mut parameters), has_any.join(" OR "));
        // Listing the starts lets the key find one user's rollups without reading the others.
        let statement = format!(
            "SELECT concat('[', string_agg(line, ','), ']') FROM (
                SELECT concat('[', COALESCE(MIN(start), 0), ',', {array}({}), ',', {array}({}), ']') AS line
                FROM {source} start IN ({}) AND ({has_any}) {} {}
            ) AS lines",
            values.join(", "),
            sums.join(", "),
            starts.iter().map(|start| start.unix_ms().to_string()).collect::<Vec<_>>().join(","),
            if grouped.is_empty() { "" } else { "GROUP BY" },
            grouped.join(", "),
        );
        let query = parameters.bind_to(db::query_scalar(AssertSqlSafe(statement)).persistent(false));
        let groups: String = query.fetch_one(connection).await?;
        from_json(&groups)
    }

    /// The start of each hour that has a call and overlaps the window, oldest first.
    pub async fn busy_hours(connection: &mut Connection, window: Window) -> Result<Vec<Time>, DbError> {
        let statement = "SELECT DISTINCT start FROM rollups
            WHERE by_user = 0 AND span = 'hour' AND start >= $1 AND start < $2 ORDER BY start";
        let query = db::query_scalar(statement).bind(Span::Hour.around(window.start).start).bind(window.end);
        query.fetch_all(connection).await
    }

    /// From the start of the first hour with a call to the end of the last.
    pub async fn extent(connection: &mut Connection) -> Result<Option<Window>, DbError> {
        let statement = "SELECT (SELECT MIN(start) FROM rollups WHERE by_user = 0 AND span = 'hour'),
            (SELECT MAX(start) FROM rollups WHERE by_user = 0 AND span = 'hour')";
        let (first, last): (Option<Time>, Option<Time>) = db::query_as(statement).fetch_one(connection).await?;
        Ok(first.zip(last).map(|(start, last)| Window { start, end: Span::Hour.around(last).end }))
    }
}

/// The condition in SQL.
fn test(condition: &Condition, parameters: &mut Parameters) -> String {
    match condition {
        Condition::OneOf(label, values) => format!("{} IN {}", column(*label), parameters.list(values)),
        Condition::WithinOrgs(orgs) => {
            let is_parent = orgs.chunks(1).map(|org| parameters.found_in("parents", &write_parents(org)));
            let is_parent = Vec::from_iter(is_parent).join(" OR ");
            format!("(org IN {} OR (parents <> '' AND ({is_parent})))", parameters.list(orgs))
        }
    }
}
