//! Reading the `ledger` table.

use std::collections::BTreeMap;
use std::time::Duration;

use super::packed::PackedRows;
use crate::db::{self, Connection, Db, DbError, Parameters, to_json};
use crate::events::{Event, Outcome, Row};
use crate::rollups::{Condition, Label};
use crate::types::{AtRisk, Name, RowId, Time};

const ROWS_PER_PAGE: usize = 2000;

pub(super) async fn find(db: &Db, id: RowId) -> Result<Option<Row>, DbError> {
    Ok(Reader::new(db.clone(), Query { id: Some(id), ..Query::default() }).next_page().await?.pop())
}

/// The rows that have any of these ids.
pub(super) async fn find_rows(sql: &mut Connection, ids: &[RowId]) -> Result<Vec<Row>, DbError> {
    if ids.is_empty() {
        return Ok(Vec::new());
    }
    let source = match sql.is_postgres() {
        true => "ledger WHERE id = ANY(ARRAY(SELECT json_array_elements_text($1::json)))",
        false => "ledger WHERE id IN (SELECT value FROM json_each($1))",
    };
    let query = db::query_as(PackedRows::select(source, sql.is_postgres())).bind(to_json(&ids)?);
    PackedRows::new(query.fetch_one(sql).await?)?.map_or(Ok(Vec::new()), |found| found.unpack())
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
    /// Those on a label that has no column of its own let some other rows through, so the caller must check them.
    pub conditions: Vec<Condition>,
    /// The JSON of a row's other fields must have one text of each list. It spares the caller unpacking most rows.
    pub mentions: Vec<Vec<String>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Order {
    #[default]
    NewestFirst,
    OldestFirst,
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
        self.read(after, Order::OldestFirst, ROWS_PER_PAGE, sql).await
    }

    /// Up to `most` rows in this order, from those that follow the id `after` in it.
    pub async fn take(
        &self,
        after: Option<RowId>,
        order: Order,
        most: usize,
        sql: &mut Connection,
    ) -> Result<Vec<Row>, DbError> {
        let mut rows = self.read(after, order, most, sql).await?.map_or(Ok(Vec::new()), |packed| packed.unpack())?;
        if order == Order::NewestFirst {
            rows.reverse();
        }
        Ok(rows)
    }

    async fn read(
        &self,
        after: Option<RowId>,
        order: Order,
        most: usize,
        sql: &mut Connection,
    ) -> Result<Option<PackedRows>, DbError> {
        let Self { from, to, user, org, id, outcome, has_risk, conditions, mentions } = self;
        let [first, end] = [from.unwrap_or(Time::EPOCH), to.unwrap_or(Time::FAR_FUTURE)].map(RowId::first_at);
        let (start, end) = match (order, after) {
            (Order::OldestFirst, Some(after)) if after >= first => (("id >", after), end),
            (Order::NewestFirst, Some(after)) => (("id >=", first), end.min(after)),
            _ => (("id >=", first), end),
        };
        let comparisons = [
            Some((start.0, start.1.to_string())),
            Some(("id <", end.to_string())),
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
        tests.extend(mentions.iter().map(|texts| has_any(texts, &mut parameters)));
        let direction = if order == Order::NewestFirst { "DESC" } else { "ASC" };
        let picked = format!("FROM ledger WHERE {} ORDER BY id {direction} LIMIT {most}", tests.join(" AND "));
        let source = match &*tests {
            // SQLite copies each value that passes through a subquery, so this one only finds the page's end.
            [start, _end] if order == Order::OldestFirst && !sql.is_postgres() => {
                format!("ledger WHERE {start} AND id <= (SELECT MAX(id) FROM (SELECT id {picked}))")
            }
            _ => format!("(SELECT * {picked}) AS page"),
        };
        let query = db::query_as(PackedRows::select(&source, sql.is_postgres()));
        PackedRows::new(parameters.bind_to(query).fetch_one(sql).await?)
    }
}

fn has_any(texts: &[String], parameters: &mut Parameters) -> String {
    format!("({})", Vec::from_iter(texts.iter().map(|text| parameters.found_in("detail", text))).join(" OR "))
}

/// How a field with each of these values stands in a row's JSON. `None` if one is empty, as such a field is left out.
pub fn as_written(field: &str, values: &[Name]) -> Option<Vec<String>> {
    let written = |value: &Name| Some(format!("{}:{}", to_json(&field).ok()?, to_json(value).ok()?));
    values.iter().map(|value| written(value).filter(|_| !value.is_empty())).collect()
}

/// The condition in SQL. `None` if SQL can't narrow the rows by it.
fn test(condition: &Condition, parameters: &mut Parameters, is_postgres: bool) -> Result<Option<String>, DbError> {
    let (Condition::OneOf(_, values) | Condition::WithinOrgs(values)) = condition;
    let mut mentioned = |field| Ok(as_written(field, values).map(|texts| has_any(&texts, parameters)));
    let column = match condition.label() {
        Label::User => "\"user\"",
        Label::Org => "org",
        Label::Key => "key",
        Label::Run => "run",
        Label::Plan => "plan",
        Label::Task => "task",
        Label::Model => "model",
        Label::Outcome => "outcome",
        Label::Provider => return mentioned("provider"),
        Label::Deployment => return mentioned("deployment"),
        Label::Limit => return mentioned("limit"),
        Label::Policy => return mentioned("policy"),
        _ => return Ok(None),
    };
    let list = parameters.list(values);
    let mut ways = vec![format!("{column} IN {list}")];
    ways.extend(values.iter().any(Name::is_empty).then(|| format!("{column} IS NULL")));
    if let Condition::WithinOrgs(orgs) = condition {
        // Searching the text is much faster than parsing it, and rules out most rows.
        let mentions = has_any(&orgs.iter().map(to_json).collect::<Result<Vec<_>, _>>()?, parameters);
        let parents = match is_postgres {
            // Postgres can't parse the whole of a `detail` that has an escaped NUL.
            true => {
                r#"json_array_elements_text(substring(detail FROM '"parents":(\[(?:"(?:[^"\\]|\\.)*",?)*\])')::json)"#
            }
            false => "json_each(detail, '$.parents')",
        };
        let is_parent = format!("EXISTS (SELECT 1 FROM {parents} AS parent WHERE parent.value IN {list})");
        ways.push(format!("(org IS NOT NULL AND {mentions} AND {is_parent})"));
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
