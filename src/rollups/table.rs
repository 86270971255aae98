//! The `rollups` table: calls summed by hour, day and month, which spares reports a scan of the rows and outlives them.

use std::borrow::Cow;
use std::sync::LazyLock;

use foldhash::HashMap;
use jiff::tz::TimeZone;
use sqlx::AssertSqlSafe;

use super::figures::{Figures, Label, rate_limits_elsewhere};
use super::tags::KeptTags;
use crate::db::{self, BLANK, BulkInsert, Connection, Db, DbError, Dialect, Value, from_json};
use crate::events::Row;
use crate::policy::Schedule;
use crate::types::{Name, Time, Window};

const HOUR_MS: i64 = 3_600_000;

/// In the order of the primary key, each with its column and whether only users' rollups have it.
const LABELS: [(Label, &str, bool); 13] = [
    (Label::User, "\"user\"", true),
    (Label::Plan, "plan", false),
    (Label::Org, "org", true),
    (Label::Key, "key", true),
    (Label::Tags, "tags", true),
    (Label::Task, "task", false),
    (Label::Model, "model", false),
    (Label::Provider, "provider", false),
    (Label::Outcome, "outcome", false),
    (Label::UsageSource, "usage_source", false),
    (Label::Limit, "limit_name", false),
    (Label::Steps, "steps", false),
    (Label::ModelAsked, "model_asked", false),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Span {
    Day,
    Hour,
    Month,
}

impl Span {
    const fn as_str(self) -> &'static str {
        match self {
            Self::Day => "day",
            Self::Hour => "hour",
            Self::Month => "month",
        }
    }

    /// The spans that are kept, longest first.
    const fn kept(by_user: bool) -> &'static [Self] {
        if by_user { &[Self::Month, Self::Day] } else { &[Self::Month, Self::Day, Self::Hour] }
    }

    /// The hour, day or month that holds `time`, in UTC.
    pub fn around(self, time: Time) -> Window {
        let schedule = match self {
            Self::Hour => Schedule::Interval { ms: HOUR_MS },
            Self::Day => Schedule::Interval { ms: Time::DAY_MS },
            Self::Month => Schedule::Monthly { day: 1 },
        };
        schedule.window(time, &TimeZone::UTC, None)
    }
}

static ADD: LazyLock<BulkInsert> =
    LazyLock::new(|| BulkInsert::new(3 + LABELS.len() + Figures::COLUMNS.len(), add_statement));

fn add_statement(dialect: Dialect, rollups: &str) -> String {
    let unique_tags = if dialect == Dialect::Postgres { "md5(tags)" } else { "tags" };
    let key = format!("by_user, span, start, {}", LABELS.map(|(_, column, _)| column).join(", "));
    let saturating_add = |column: &&str| {
        let (old, new, most) = (format!("rollups.{column}"), format!("excluded.{column}"), i64::MAX);
        format!("{column} = CASE WHEN {old} > {most} - abs({new}) THEN {most} ELSE {old} + {new} END")
    };
    format!(
        "INSERT INTO rollups ({key}, {}) {rollups} ON CONFLICT ({}) DO UPDATE SET {}",
        Figures::COLUMNS.join(", "),
        key.replace("tags", unique_tags),
        Figures::COLUMNS.iter().map(saturating_add).collect::<Vec<_>>().join(", ")
    )
}

pub async fn add(connection: &mut Connection, rows: &[&Row], kept_tags: &KeptTags) -> Result<(), DbError> {
    let lumped = kept_tags.lump(connection, rows, true).await?;
    let rows = rows.iter().enumerate().map(|(index, &row)| lumped.get(&index).unwrap_or(row));
    let elsewhere: Vec<_> = rows.clone().flat_map(rate_limits_elsewhere).collect();
    let rows = rows.chain(&elsewhere);
    let mut hourly: HashMap<(i64, [Cow<'_, str>; LABELS.len()]), Figures> = HashMap::default();
    let or_blank = |label| if str::is_empty(Cow::as_ref(&label)) { Cow::Borrowed(BLANK) } else { label };
    for (row, figures) in rows.filter_map(|row| Some((row, Figures::of(row)?))) {
        let key = (row.time.unix_ms() / HOUR_MS, LABELS.map(|(label, ..)| or_blank(label.of(row))));
        hourly.entry(key).or_default().add(&figures, 1);
    }
    let mut sums: HashMap<_, Figures> = HashMap::default();
    for ((hour, labels), figures) in &hourly {
        for by_user in [false, true] {
            let labels: [&str; LABELS.len()] =
                std::array::from_fn(|index| if by_user || !LABELS[index].2 { &*labels[index] } else { BLANK });
            for &span in Span::kept(by_user) {
                let start = span.around(Time::from_unix_ms(hour * HOUR_MS)).start;
                sums.entry((by_user, span, start, labels)).or_default().add(figures, 1);
            }
        }
    }
    // In key order, so that replicas take their locks in the same order.
    let mut sums: Vec<_> = sums.iter().collect();
    sums.sort_unstable_by_key(|&(key, _)| key);
    let added = ADD.execute(connection, &sums, |&(&(by_user, span, start, labels), &(mut figures)), values| {
        values.extend([i64::from(by_user).into(), span.as_str().into(), start.into()]);
        values.extend(labels.map(Value::from));
        values.extend(figures.each().map(|figure| Value::from(*figure)));
    });
    added.await.map(drop)
}

/// Which calls to sum, and what to group them by.
#[derive(Clone, Copy, Debug)]
pub struct Rollups<'a> {
    pub labels: &'a [Label],
    pub user: Option<&'a str>,
    pub org: Option<&'a str>,
}

impl Rollups<'_> {
    /// The spans that can answer, longest first. With none, only rows can.
    pub fn spans(self) -> &'static [Span] {
        if self.labels.contains(&Label::Run) { &[] } else { Span::kept(self.is_by_user()) }
    }

    fn is_by_user(self) -> bool {
        self.user.or(self.org).is_some()
            || LABELS.iter().any(|(label, _, of_users)| *of_users && self.labels.contains(label))
    }

    /// `window` starts and ends where spans do. Each group's values are in the order of `labels`.
    pub async fn sum(
        self,
        connection: &mut Connection,
        span: Span,
        window: Window,
    ) -> Result<Vec<(Vec<Name>, Figures)>, DbError> {
        let column = |wanted: &Label| LABELS.iter().find(|(label, ..)| label == wanted).map_or("''", |found| found.1);
        let values: Vec<_> = self.labels.iter().map(column).collect();
        // In the key's order, which spares a sort.
        let grouped = LABELS.iter().filter(|(label, ..)| self.labels.contains(label));
        let columns: Vec<_> = grouped.map(|(_, column, _)| *column).collect();
        let sums: Vec<_> = Figures::COLUMNS.iter().map(|column| format!("COALESCE(SUM({column}), 0)")).collect();
        let array = if connection.is_postgres() { "json_build_array" } else { "json_array" };
        // Listing the starts lets the key find one user's rollups without reading the others.
        let starts = std::iter::successors(Some(window.start), |&start| {
            Some(span.around(start).end).filter(|&next| next < window.end)
        });
        let filters = self.user.map(|user| ("\"user\"", user)).into_iter().chain(self.org.map(|org| ("org", org)));
        let statement = format!(
            "SELECT concat('[', string_agg(line, ','), ']') FROM (
                SELECT concat('[', {array}({}), ',', {array}({}), ']') AS line
                FROM rollups WHERE by_user = $1 AND span = $2 AND start IN ({}) {} {} {}
            ) AS lines",
            values.join(", "),
            sums.join(", "),
            starts.map(|start| start.unix_ms().to_string()).collect::<Vec<_>>().join(","),
            filters
                .clone()
                .zip(3..)
                .map(|((column, _), number)| format!(" AND {column} = ${number}"))
                .collect::<String>(),
            if columns.is_empty() { "" } else { "GROUP BY" },
            columns.join(", "),
        );
        let query = db::query_scalar(AssertSqlSafe(statement)).persistent(false);
        let query = query.bind(i64::from(self.is_by_user())).bind(span.as_str());
        let query = filters.fold(query, |query, (_, name)| query.bind(name));

        let groups: String = query.fetch_one(connection).await?;
        from_json(&groups)
    }

    /// From the start of the first hour with a call to the end of the last.
    pub async fn extent(connection: &mut Connection) -> Result<Option<Window>, DbError> {
        let statement = "SELECT (SELECT MIN(start) FROM rollups WHERE by_user = 0 AND span = 'hour'),
            (SELECT MAX(start) FROM rollups WHERE by_user = 0 AND span = 'hour')";
        let (first, last): (Option<Time>, Option<Time>) = db::query_as(statement).fetch_one(connection).await?;
        Ok(first.zip(last).map(|(start, last)| Window { start, end: Span::Hour.around(last).end }))
    }
}

/// The orgs under which the user has made calls that weren't refused, in this month and the twelve before.
pub async fn past_orgs(db: &Db, user: &str, now: Time) -> Result<Vec<String>, DbError> {
    const MONTHS: usize = 13;
    let previous = |start: &Time| Some(Span::Month.around(Time::from_unix_ms(start.unix_ms() - 1)).start);
    let months = std::iter::successors(Some(Span::Month.around(now).start), previous).take(MONTHS);
    let sql = format!(
        r#"SELECT DISTINCT org FROM rollups
        WHERE by_user = 1 AND span = 'month' AND start IN {} AND "user" = ${} AND calls > refused"#,
        db::placeholders(MONTHS),
        MONTHS + 1
    );
    months.fold(db::query_scalar(AssertSqlSafe(sql)), db::Query::bind).bind(user).fetch_all(db.pool()).await
}
