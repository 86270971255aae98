//! Reading the `ledger` table.

use std::collections::BTreeMap;
use std::time::Duration;

use super::packed::PackedRows;
use crate::db::{self, Connection, Db, DbError, Parameters, to_json};
use crate::events::{Event, Outcome, Row};
use crate::rollups::{Condition, Label};
use crate::types::{AtRisk, Name, RowId, Time};

const ROWS_PER_PAGE: i64 = 2000;

pub(super) async fn find(db: &Db, id: RowId) -> Result<Option<Row>, DbError> {
    Ok(Reader::new(db.clone(), Query { id: Some(id), ..Query::default() }).next_page().await?.pop())
}

/// The rows that have any of these ids. For Postgres only.
pub(super) async fn find_rows(sql: &mut Connection, ids: &[RowId]) -> Result<Vec<Row>, DbError> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let query = sqlx::query_as(PackedRows::select("ledger WHERE id = ANY($1)", true)).bind(db::texts(ids));
    PackedRows::new(query.fetch_one(sql.postgres()?).await?)?.map_or(Ok(Vec::new()), |found| found.unpack())
}

/// The same, as events.
pub async fn find_events(sql: &mut Connection, ids: &[RowId]) -> Result<Vec<Event>, DbError> {
    Ok(find_rows(sql, ids).await?.into_iter().map(Event::from).collect())
}

/// Which rows to read. `from` is included and `to` is not.
#[derive(Clone, Debug, Default)]
pub struct Query {
    pub from: Option<Time>,
    pub to: Option<Time>,
    pub user: Option<Name>,
    /// It covers the orgs that were under this one at the time of each row.
    pub org: Option<Name>,
    pub id: Option<RowId>,
    pub outcome: Option<Outcome>,
    /// Only rows that put an amount at risk, or take one back.
    pub has_risk: bool,
    /// Those on a label that has no column of its own are left for the caller to check.
    pub conditions: Vec<Condition>,
}

/// Reads in pages, so that no transaction stays open while the reader is slow.
#[derive(Debug)]
pub struct Reader {
    db: Db,
    query: Query,
    after: Option<RowId>,
}

impl Reader {
    pub fn new(db: Db, query: Query) -> Self {
        Self { db, query, after: None }
    }

    /// Oldest first. Empty at the end.
    pub async fn next_page(&mut self) -> Result<Vec<Row>, DbError> {
        let rows = self.query.page_after(self.after, &mut self.db.pool().acquire().await?).await?;
        self.after = rows.last().map(|row| row.id).or(self.after);
        Ok(rows)
    }

    /// The same, by call. A call's rows share their time, so the page runs on to the end of its last millisecond.
    pub async fn next_calls(&mut self) -> Result<Vec<CallRows>, DbError> {
        let mut rows = self.next_page().await?;
        let Some(last) = rows.last() else { return Ok(Vec::new()) };
        let mut rest =
            Self { db: self.db.clone(), query: self.query.clone().up_to_and_at(last.time), after: self.after };
        loop {
            let more = rest.next_page().await?;
            if more.is_empty() {
                self.after = rest.after;
                return Ok(CallRows::group(rows));
            }
            rows.extend(more);
        }
    }
}

impl Query {
    pub(super) fn up_to_and_at(self, time: Time) -> Self {
        Self { to: Some(time + Duration::from_millis(1)), ..self }
    }

    pub(super) async fn page_after(&self, after: Option<RowId>, sql: &mut Connection) -> Result<Vec<Row>, DbError> {
        self.packed_after(after, sql).await?.map_or(Ok(Vec::new()), |page| page.unpack())
    }

    /// `None` at the end.
    pub async fn packed_after(
        &self,
        after: Option<RowId>,
        sql: &mut Connection,
    ) -> Result<Option<PackedRows>, DbError> {
        self.read(after, None, sql).await
    }

    /// The newest first.
    pub async fn newest(&self, db: &Db, most: usize) -> Result<Vec<Row>, DbError> {
        let packed = self.read(None, Some(most), &mut db.pool().acquire().await?).await?;
        Ok(packed.map_or(Ok(Vec::new()), |packed| packed.unpack())?.into_iter().rev().collect())
    }

    /// The next page, or else so many of the `newest`.
    async fn read(
        &self,
        after: Option<RowId>,
        newest: Option<usize>,
        sql: &mut Connection,
    ) -> Result<Option<PackedRows>, DbError> {
        let Self { from, to, user, org, id, outcome, has_risk, conditions } = self;
        let first_at = |time: Time| RowId::first_at(time).to_string();
        let comparisons = [
            Some(after.map_or_else(|| ("id >=", first_at(from.unwrap_or(Time::EPOCH))), |id| ("id >", id.to_string()))),
            Some(("id <", first_at(to.unwrap_or(Time::FAR_FUTURE)))),
            id.map(|id| ("id =", id.to_string())),
            outcome.map(|outcome| ("outcome =", outcome.as_str().to_owned())),
            has_risk.then(|| ("detail LIKE", r#"%"at_risk":{%"#.to_owned())),
        ];
        let mut parameters = Parameters::new(sql);
        let mut tests: Vec<_> = comparisons
            .into_iter()
            .flatten()
            .map(|(test, value)| format!("{test} {}", parameters.add(value)))
            .collect();
        for condition in Condition::of_customer(user.as_ref(), org.as_ref()).chain(conditions.iter().cloned()) {
            tests.extend(test(&condition, &mut parameters, sql.is_postgres())?);
        }
        let order = newest.map_or_else(|| format!("id LIMIT {ROWS_PER_PAGE}"), |most| format!("id DESC LIMIT {most}"));
        let picked = format!("FROM ledger WHERE {} ORDER BY {order}", tests.join(" AND "));
        let source = match &*tests {
            // SQLite copies each value that passes through a subquery, so this one only finds the page's end.
            [start, _end] if newest.is_none() && !sql.is_postgres() => {
                format!("ledger WHERE {start} AND id <= (SELECT MAX(id) FROM (SELECT id {picked}))")
            }
            _ => format!("(SELECT * {picked}) AS page"),
        };
        let query = db::query_as(PackedRows::select(&source, sql.is_postgres()));
        PackedRows::new(parameters.bind_to(query).fetch_one(sql).await?)
    }
}

/// The condition in SQL. `None` if its label has no column.
fn test(condition: &Condition, parameters: &mut Parameters, is_postgres: bool) -> Result<Option<String>, DbError> {
    let column = match condition.label() {
        Label::User => "\"user\"",
        Label::Org => "org",
        Label::Key => "key",
        Label::Run => "run",
        Label::Plan => "plan",
        Label::Task => "task",
        Label::Model => "model",
        Label::Outcome => "outcome",
        _ => return Ok(None),
    };
    let (Condition::OneOf(_, values) | Condition::WithinOrgs(values)) = condition;
    let list = parameters.list(values);
    let mut ways = vec![format!("{column} IN {list}")];
    ways.extend(values.iter().any(Name::is_empty).then(|| format!("{column} IS NULL")));
    if let Condition::WithinOrgs(orgs) = condition {
        // Searching the text is much faster than parsing it, and rules out most rows.
        let mentions = orgs.iter().map(|org| Ok(parameters.found_in("detail", &to_json(org)?)));
        let mentions = mentions.collect::<Result<Vec<_>, DbError>>()?.join(" OR ");
        let parents = match is_postgres {
            // Postgres can't parse the whole of a `detail` that has an escaped NUL.
            true => {
                r#"json_array_elements_text(substring(detail FROM '"parents":(\[(?:"(?:[^"\\]|\\.)*",?)*\])')::json)"#
            }
            false => "json_each(detail, '$.parents')",
        };
        let is_parent = format!("EXISTS (SELECT 1 FROM {parents} AS parent WHERE parent.value IN {list})");
        ways.push(format!("(org IS NOT NULL AND ({mentions}) AND {is_parent})"));
    }
    Ok(Some(format!("({})", ways.join(" OR "))))
}

/// A call's own row, with the rows that correct it and release it.
#[derive(Clone, Debug)]
pub struct CallRows {
    pub id: RowId,
    /// Never empty. The call's own comes first, if it is there.
    pub rows: Vec<Row>,
}

impl CallRows {
    /// Oldest first.
    pub fn group(rows: Vec<Row>) -> Vec<Self> {
        let mut calls: BTreeMap<RowId, Vec<Row>> = BTreeMap::new();
        for row in rows {
            calls.entry(call_of(&row)).or_default().push(row);
        }
        let call = |(id, mut rows): (RowId, Vec<Row>)| {
            rows.sort_by_key(|row| row.id != id);
            Self { id, rows }
        };
        calls.into_iter().map(call).collect()
    }

    /// It has the time and the labels that they all share.
    pub fn first(&self) -> &Row {
        &self.rows[0]
    }

    pub fn release(&self) -> Option<&Row> {
        self.rows.iter().find(|row| row.releases.is_some())
    }

    /// A release is final.
    pub fn still_at_risk(&self) -> AtRisk {
        match self.release() {
            Some(_) => AtRisk::default(),
            None => self.rows.iter().fold(AtRisk::default(), |sum, row| sum + row.at_risk),
        }
    }
}

/// The id of the call that a row is about.
pub fn call_of(row: &Row) -> RowId {
    row.corrects.or(row.releases).unwrap_or(row.id)
}
