//! A stretch of the ledger, and the ways of reading it that leave calls undisturbed.

use std::sync::Arc;

use jiff::civil::Date;
use jiff::tz::TimeZone;
use tokio::runtime::Handle;
use tokio::sync::{Semaphore, mpsc};
use tokio::task::{JoinHandle, spawn_blocking};
use tokio_util::sync::CancellationToken;

use super::filter::Filter;
use super::timeframe::Timeframe;
use crate::config::Settings;
use crate::db::{Db, DbError};
use crate::events::Row;
use crate::ledger::Query;
use crate::policy::Schedule;
use crate::rollups::{Condition, Figures};
use crate::types::{Name, Time, Window};

/// How many reports run at once. They share the four connections in the pool for reports.
static TURNS: Semaphore = Semaphore::const_new(2);
/// A replay can take many seconds, so it has a turn of its own and keeps no report waiting.
static REPLAY_TURN: Semaphore = Semaphore::const_new(1);
const PAGES_AHEAD: usize = 2;

#[derive(Clone, Debug)]
pub struct History {
    /// Reads through the pool for reports.
    pub db: Db,
    pub settings: Arc<Settings>,
    pub window: Window,
    /// Where days and months turn.
    pub zone: TimeZone,
    /// Reports and views keep only this user's calls. A replay needs everyone's.
    pub user: Option<Name>,
    /// The same, for an org and those under it.
    pub org: Option<Name>,
    /// The same, by any fields.
    pub filter: Filter,
    /// The figures that reports sum, as weights. The others are 0, and a group with none of these has no line.
    pub figures: Figures,
}

impl History {
    /// All of it, in the policy's time zone.
    pub fn new(db: Db, settings: Arc<Settings>) -> Self {
        Self {
            db: db.for_reports(),
            zone: settings.policy.timezone.clone(),
            settings,
            window: Window::ALL_TIME,
            user: None,
            org: None,
            filter: Filter::default(),
            figures: Figures::ALL,
        }
    }

    pub fn within(&self, window: Window) -> Self {
        Self { window, ..self.clone() }
    }

    pub fn summing(&self, figures: Figures) -> Self {
        Self { figures, ..self.clone() }
    }

    /// The conditions of its user, its org and its filter.
    pub(super) fn conditions(&self) -> Vec<Condition> {
        Condition::of_customer(self.user.as_ref(), self.org.as_ref()).chain(self.filter.conditions()).collect()
    }

    pub fn during(&self, timeframe: &Timeframe) -> Self {
        Self { window: timeframe.window, zone: timeframe.zone.clone(), ..self.clone() }
    }

    pub(super) fn day(&self, day: Date) -> Window {
        let start = self.zone.to_timestamp(day.into()).map_or(Time::FAR_FUTURE, Time::from);
        Schedule::Daily.window(start, &self.zone, None)
    }

    /// Everyone's rows, oldest first. Fetching and unpacking run ahead of the reader, each on its own thread.
    pub(super) fn pages(&self, window: Window) -> Pages {
        let (sender, pages) = mpsc::channel(PAGES_AHEAD);
        let db = self.db.clone();
        let query = Query { from: Some(window.start), to: Some(window.end), ..Query::default() };
        let read_after = async move |after| query.packed_after(after, &mut db.pool().acquire().await?).await;
        tokio::spawn(async move {
            let mut after = None;
            while let Some(page) = read_after(after).await.transpose() {
                after = page.as_ref().map_or(after, |page| Some(page.last));
                if sender.send(spawn_blocking(move || page?.unpack())).await.is_err() {
                    return;
                }
            }
        });
        Pages(pages)
    }
}

pub(super) struct Pages(mpsc::Receiver<JoinHandle<Result<Vec<Row>, DbError>>>);

impl Pages {
    pub async fn next(&mut self) -> Result<Option<Vec<Row>>, DbError> {
        match self.0.recv().await {
            Some(unpacking) => unpacking.await.map_err(|_| DbError::WorkerCrashed)?.map(Some),
            None => Ok(None),
        }
    }
}

/// Runs reports off the threads that serve calls, two at a time. Dropping the future stops them.
pub async fn aside<T: Send + 'static>(
    work: impl Future<Output = Result<T, DbError>> + Send + 'static,
) -> Result<T, DbError> {
    in_turn(&TURNS, work).await
}

/// The same for replays, one at a time.
pub async fn replay_aside<T: Send + 'static>(
    work: impl Future<Output = Result<T, DbError>> + Send + 'static,
) -> Result<T, DbError> {
    in_turn(&REPLAY_TURN, work).await
}

async fn in_turn<T: Send + 'static>(
    turns: &'static Semaphore,
    work: impl Future<Output = Result<T, DbError>> + Send + 'static,
) -> Result<T, DbError> {
    let turn = turns.acquire().await;
    let (runtime, stop) = (Handle::current(), CancellationToken::new());
    let _stop_on_drop = stop.clone().drop_guard();
    let done = spawn_blocking(move || {
        let _turn = turn;
        runtime.block_on(stop.run_until_cancelled(work))
    });
    done.await.ok().flatten().unwrap_or(Err(DbError::WorkerCrashed))
}

#[cfg(test)]
mod tests {
    use futures_util::future::try_join_all;

    use super::*;
    use crate::db::Pool;

    #[tokio::test]
    async fn history_is_read_without_the_connections_for_calls() {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::from_text("{}", "{ default_plan: free, plans: { free: {} } }", folder.path()).unwrap();
        let db = Db::open_folder(folder.path()).await.unwrap();
        let Pool::Sqlite(for_calls) = db.pool() else { panic!("a folder has a SQLite database") };
        let all = (0..for_calls.options().get_max_connections()).map(|_| for_calls.acquire());
        let _taken = try_join_all(all).await.unwrap();

        let history = History::new(db.clone(), Arc::new(settings));
        assert_eq!(history.total().await.unwrap().calls, 0);
        assert!(history.pages(Window::ALL_TIME).next().await.unwrap().is_none());
    }
}
