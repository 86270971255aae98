//! The `deployment_sums` table: what each deployment did, by quarter of an hour.

use std::sync::LazyLock;
use std::time::Duration;

use foldhash::HashMap;
use sqlx::AssertSqlSafe;

use super::figures::{Figures, MOST_PER_ROW};
use super::span::{QUARTER_MS, Span};
use super::upsert::{in_key_order, upsert};
use crate::db::{self, BLANK, BulkInsert, Connection, Db, DbError, SqlRow, Value};
use crate::events::{Outcome, Row};
use crate::types::{Name, Window};

const KEY: [&str; 4] = ["start", "provider", "model", "deployment"];
/// In the order of `DeploymentFigures::each`.
const COLUMNS: [&str; 16] = [
    "calls",
    "failed",
    "rate_limits",
    "input_tokens",
    "cached_input_tokens",
    "passed_over",
    "timed",
    "delay_ms",
    "under_250_ms",
    "under_500_ms",
    "under_1000_ms",
    "under_2000_ms",
    "under_4000_ms",
    "under_8000_ms",
    "under_16000_ms",
    "under_32000_ms",
];
const DELAY_BOUNDS_MS: [u64; 8] = [250, 500, 1000, 2000, 4000, 8000, 16_000, 32_000];

static ADD: LazyLock<BulkInsert> = LazyLock::new(|| upsert("deployment_sums", &KEY, &COLUMNS));

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct DeploymentName {
    pub provider: Name,
    pub model: Name,
    /// Empty, unless the model has several deployments on the provider.
    pub label: Name,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct DeploymentFigures {
    /// Those that ended here.
    pub calls: i64,
    pub failed: i64,
    /// Attempts that it answered with a 429.
    pub rate_limits: i64,
    pub input_tokens: i64,
    pub cached_input_tokens: i64,
    /// Calls that it turned away, and that went on to another.
    pub passed_over: i64,
    /// Calls that were served at the first attempt. Only their delay is all this deployment's.
    timed: i64,
    delay_ms: i64,
    /// How many of those were under each of `DELAY_BOUNDS_MS`.
    under: [i64; DELAY_BOUNDS_MS.len()],
}

impl DeploymentFigures {
    pub const LONGEST_BOUND: Duration = Duration::from_millis(DELAY_BOUNDS_MS[DELAY_BOUNDS_MS.len() - 1]);

    fn each(&mut self) -> impl Iterator<Item = &mut i64> {
        let Self { calls, failed, rate_limits, input_tokens, cached_input_tokens, passed_over, timed, delay_ms, under } =
            self;
        [calls, failed, rate_limits, input_tokens, cached_input_tokens, passed_over, timed, delay_ms]
            .into_iter()
            .chain(under)
    }

    fn of(row: &Row) -> Option<Self> {
        let Figures { calls, failed, provider_rate_limits: rate_limits, input_tokens, cached_input_tokens, .. } =
            Figures::of(row)?;
        let delay = row.first_byte_ms.filter(|_| row.outcome == Outcome::Served && row.attempts == 1);
        let delay = delay.map(|ms| ms.saturating_sub(row.wait_ms).min(MOST_PER_ROW));
        let (timed, delay_ms) = (delay.is_some().into(), delay.unwrap_or(0) as i64);
        let under = DELAY_BOUNDS_MS.map(|bound| delay.is_some_and(|delay| delay < bound).into());
        Some(Self {
            calls,
            failed,
            rate_limits,
            input_tokens,
            cached_input_tokens,
            passed_over: 0,
            timed,
            delay_ms,
            under,
        })
    }

    fn add(&mut self, mut other: Self) {
        self.each().zip(other.each()).for_each(|(sum, more)| *sum = sum.saturating_add(*more));
    }

    /// The mean time until an answer began, without any wait for a limit.
    pub fn mean_delay(&self) -> Option<Duration> {
        Some(Duration::from_millis(self.delay_ms.checked_div(self.timed)?.unsigned_abs()))
    }

    /// The least bound that 95% of the delays were under. `None` if they pass `LONGEST_BOUND`.
    pub fn most_delays_under(&self) -> Option<Duration> {
        let mut bounds = DELAY_BOUNDS_MS.into_iter().zip(self.under);
        bounds.find(|(_, under)| under * 100 >= self.timed * 95).map(|(bound, _)| Duration::from_millis(bound))
    }
}

pub(super) async fn add(connection: &mut Connection, rows: &[&Row]) -> Result<(), DbError> {
    let mut sums: HashMap<(i64, [&str; 3]), DeploymentFigures> = HashMap::default();
    for row in rows {
        let start = row.time.unix_ms() / QUARTER_MS * QUARTER_MS;
        if let Some((provider, figures)) = row.provider.as_deref().zip(DeploymentFigures::of(row)) {
            let name = [provider, row.model.as_deref().unwrap_or(BLANK), row.deployment.as_deref().unwrap_or(BLANK)];
            sums.entry((start, name)).or_default().add(figures);
        }
        for passed in &row.passed_over {
            let name = [passed.provider.as_str(), &passed.model, passed.deployment.as_deref().unwrap_or(BLANK)];
            let figures =
                DeploymentFigures { passed_over: 1, rate_limits: passed.rate_limits.into(), ..<_>::default() };
            sums.entry((start, name)).or_default().add(figures);
        }
    }
    let sums = in_key_order(&sums);
    let added = ADD.execute(connection, &sums, |&(&(start, name), figures), values| {
        values.push(start.into());
        values.extend(name.map(Value::from));
        values.extend({ *figures }.each().map(|figure| Value::from(*figure)));
    });
    added.await.map(drop)
}

/// The figures of each deployment that was sent a call, over the quarters of an hour that overlap the window.
pub async fn deployment_sums(db: &Db, window: Window) -> Result<Vec<(DeploymentName, DeploymentFigures)>, DbError> {
    let sums = COLUMNS.map(|column| format!("CAST(SUM({column}) AS BIGINT)")).join(", ");
    let statement = format!(
        "SELECT provider, model, deployment, {sums} FROM deployment_sums WHERE start >= $1 AND start < $2 GROUP BY 1, 2, 3"
    );
    let read = |row: &SqlRow| {
        let (name, mut figures) =
            (|column: usize| row.get::<String>(column).map(Name::from), DeploymentFigures::default());
        for (column, figure) in (3_usize..).zip(figures.each()) {
            *figure = row.get(column)?;
        }
        Ok((DeploymentName { provider: name(0)?, model: name(1)?, label: name(2)? }, figures))
    };
    let query = db::query(AssertSqlSafe(statement)).bind(Span::Quarter.around(window.start).start).bind(window.end);
    query.try_map(read).fetch_all(db.pool()).await
}
