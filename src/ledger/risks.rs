//! Finding the calls that have something at risk. The hour rollups say where to look, so the rows need no index.

use foldhash::HashSet;

use super::rows::{CallRows, Query, Reader, call_of, find_rows};
use crate::db::{self, Connection, Db, DbError};
use crate::events::Row;
use crate::rollups::Span;
use crate::types::{Name, RowId, Time, Window};

const IDS_PER_STATEMENT: usize = 1000;

/// Which calls to list or release.
#[derive(Clone, Debug)]
pub struct RiskQuery {
    /// The times at which they were admitted.
    pub window: Window,
    pub provider: Option<Name>,
    pub user: Option<Name>,
}

/// Reads the calls in SQL that still have something at risk.
#[derive(Debug)]
pub struct RiskReader {
    db: Db,
    /// Its window loses each hour as that is begun.
    query: RiskQuery,
    hour: Option<Reader>,
}

impl RiskReader {
    pub fn new(db: Db, query: RiskQuery) -> Self {
        Self { db, query, hour: None }
    }

    /// Oldest first. Empty at the end.
    pub async fn next_page(&mut self) -> Result<Vec<CallRows>, DbError> {
        loop {
            let mut calls = match &mut self.hour {
                Some(hour) => hour.next_calls().await?,
                None => Vec::new(),
            };
            if calls.is_empty() && !self.begin_next_hour().await? {
                return Ok(calls);
            }
            let provider = &self.query.provider;
            calls.retain(|call| provider.is_none() || call.first().provider == *provider);
            calls.retain(|call| !call.still_at_risk().is_none());
            if !calls.is_empty() {
                return Ok(calls);
            }
        }
    }

    /// Returns whether there was another with anything at risk.
    async fn begin_next_hour(&mut self) -> Result<bool, DbError> {
        let RiskQuery { window, provider, user } = &mut self.query;
        if window.start >= window.end {
            return Ok(false);
        }
        let statement = "SELECT start FROM rollups
            WHERE by_user = 0 AND span = 'hour' AND start >= $1 AND start < $2 AND $3 IN ('', provider)
            GROUP BY start HAVING SUM(at_risk_nanodollars) <> 0 OR SUM(at_risk_tokens) <> 0 ORDER BY start LIMIT 1";
        let query = db::query_scalar::<Time>(statement).bind(Span::Hour.around(window.start).start);
        let query = query.bind(window.end).bind(provider.as_deref().unwrap_or_default());
        let Some(start) = query.fetch_optional(self.db.pool()).await? else { return Ok(false) };
        let (from, to) = (start.max(window.start), Span::Hour.around(start).end.min(window.end));
        let rows = Query { from: Some(from), to: Some(to), user: user.clone(), has_risk: true, ..Query::default() };
        (window.start, self.hour) = (to, Some(Reader::new(self.db.clone(), rows)));
        Ok(true)
    }
}

/// The rows that bear on what the call with this id has at risk. `None` if it never had anything.
pub async fn rows_at_risk(db: &Db, id: RowId) -> Result<Option<CallRows>, DbError> {
    let query = Query { from: Some(id.time()), has_risk: true, ..Query::default() };
    let calls = Reader::new(db.clone(), query.up_to_and_at(id.time())).next_calls().await?;
    Ok(calls.into_iter().find(|call| call.id == id))
}

/// Keeps the calls whose amounts at risk have been neither released nor corrected away.
pub async fn still_at_risk(sql: &mut Connection, mut calls: Vec<Row>) -> Result<Vec<Row>, DbError> {
    calls.retain(|row| call_of(row) == row.id);
    let (mut rows, related) =
        (calls.clone(), calls.iter().flat_map(|row| [row.id.of_release(), row.id.of_correction()]));
    for ids in Vec::from_iter(related).chunks(IDS_PER_STATEMENT) {
        rows.extend(find_rows(sql, ids).await?);
    }
    let open = CallRows::group(rows).into_iter().filter(|call| !call.still_at_risk().is_none());
    let open: HashSet<RowId> = open.map(|call| call.id).collect();
    calls.retain(|row| open.contains(&row.id));
    Ok(calls)
}
