//! The `totals` table, which spares start-up and reports a scan of the rows.

use std::sync::LazyLock;

use foldhash::HashMap;
use sqlx::AssertSqlSafe;

use crate::db::{self, BLANK, BulkInsert, Connection, DbError, Dialect, SqlRow, Value};
use crate::events::Event;
use crate::limits::{Amounts, EffectiveLimits, Item, LastCall, Tally, tallies};
use crate::types::{Name, Scope, Subject, Time, Window};

/// Shorter periods would make nearly as many totals as rows, and their rows are quick to scan.
const SHORTEST_PERIOD_WITH_OWN_TOTALS_MS: i64 = 3_600_000;

/// The `org` of an org's totals for the calls of the orgs below it, which say nothing of its own plan.
const FROM_BELOW: &str = "below";

/// In the order that `Total::read` takes them.
const TOTAL_COLUMNS: &str =
    "item, item_name, grant_id, org, plan, task, model, first_time, last_time, amount, tokens, requests, markup";

static ADD: LazyLock<BulkInsert> = LazyLock::new(|| BulkInsert::new(17, add_statement));

/// For each scope, when its latest period began.
///
/// A new total starts there, so that few lie across the edge of a period. It is only a hint: one that does is
/// replaced by a scan of its rows.
#[derive(Clone, Copy, Debug, Default)]
pub struct PeriodStarts([Time; 6]);

impl PeriodStarts {
    pub fn of(limits: &EffectiveLimits) -> Self {
        let mut starts = Self::default();
        for budget in &limits.budgets {
            let window = budget.window;
            if window.end.unix_ms() - window.start.unix_ms() >= SHORTEST_PERIOD_WITH_OWN_TOTALS_MS {
                let scope = if let Subject::OrgOfOne(_) = budget.subject { Scope::User } else { budget.rule.per };
                starts.0[scope as usize] = starts.0[scope as usize].max(window.start);
            }
        }
        starts
    }
}

#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
struct TotalKey<'a> {
    pub subject: Subject,
    pub since: Time,
    pub item: Item<'a>,
    /// The org, plan, task and model.
    pub labels: [&'a str; 4],
}

/// A stored total, less its subject.
#[derive(Debug)]
pub struct Total {
    item: [String; 3],
    pub has_org: bool,
    pub plan: String,
    task: String,
    model: String,
    pub first: Time,
    pub last: Time,
    amounts: Amounts,
}

impl Total {
    fn read(stored: &SqlRow) -> Result<Self, DbError> {
        Ok(Self {
            item: [stored.get(0)?, stored.get(1)?, stored.get(2)?],
            has_org: !stored.get::<String>(3)?.is_empty(),
            plan: stored.get(4)?,
            task: stored.get(5)?,
            model: stored.get(6)?,
            first: Time::from_unix_ms(stored.get(7)?),
            last: Time::from_unix_ms(stored.get(8)?),
            amounts: Amounts {
                amount: stored.get(9)?,
                tokens: stored.get(10)?,
                requests: stored.get(11)?,
                markup: stored.get(12)?,
            },
        })
    }

    pub fn tally(&self) -> Tally<'_> {
        let [item, name, grant] = &self.item;
        let item = match item.as_str() {
            "at_risk" => Item::AtRisk,
            "estimated" => Item::Estimated,
            "credit" => Item::Credit(name),
            "adjustment" => Item::Adjustment(name),
            "draw" => Item::Draw { budget: name, grant },
            _ => Item::Call,
        };
        Tally { item, task: &self.task, model: &self.model, amounts: self.amounts }
    }
}

fn item_columns(item: Item<'_>) -> [&str; 3] {
    match item {
        Item::Call => ["call", "", ""],
        Item::AtRisk => ["at_risk", "", ""],
        Item::Estimated => ["estimated", "", ""],
        Item::Credit(credit) => ["credit", credit, ""],
        Item::Adjustment(budget) => ["adjustment", budget, ""],
        Item::Draw { budget, grant } => ["draw", budget, grant],
    }
}

/// An org of one has its user's calls and credits, so those aren't stored twice.
pub(super) fn is_shared_with_user(item: Item<'_>) -> bool {
    matches!(item, Item::Call | Item::AtRisk | Item::Estimated | Item::Credit(_))
}

fn add_statement(dialect: Dialect, totals: &str) -> String {
    let (min, max) = if dialect == Dialect::Postgres { ("LEAST", "GREATEST") } else { ("min", "max") };
    let [amount, tokens, markup] = ["amount", "tokens", "markup"].map(|column| match dialect {
        // Both saturate: SQLite's sum overflows into a float, which the cast clamps.
        Dialect::Sqlite => format!("CAST(totals.{column} + excluded.{column} AS BIGINT)"),
        Dialect::Postgres => format!("LEAST(totals.{column}::numeric + excluded.{column}, {})", i64::MAX),
    });
    format!(
        "INSERT INTO totals (kind, name, run, since, {TOTAL_COLUMNS}) {totals}
        ON CONFLICT (kind, name, run, since, item, item_name, grant_id, org, plan, task, model) DO UPDATE SET
            first_time = {min}(totals.first_time, excluded.first_time),
            last_time = {max}(totals.last_time, excluded.last_time),
            amount = {amount}, tokens = {tokens}, markup = {markup}, requests = totals.requests + excluded.requests"
    )
}

fn or_blank(label: &str) -> &str {
    if label.is_empty() { BLANK } else { label }
}

/// Each total that the events add to, in order, with the times of its first and last row.
fn of_events<'a>(events: &[(&'a Event, PeriodStarts)]) -> Vec<(TotalKey<'a>, (Time, Time, Amounts))> {
    let mut sums: HashMap<TotalKey<'_>, (Time, Time, Amounts)> = HashMap::default();
    for &(event, starts) in events {
        let (who, time) = (event.who(), event.time());
        for subject in who.subjects() {
            let scope = subject.scope();
            let since = starts.0[scope as usize].clamp(time.start_of_utc_day(), time);
            let org = match scope {
                Scope::User => who.org.as_deref().unwrap_or_default(),
                _ if who.as_parent(&subject).is_some() => FROM_BELOW,
                _ => "",
            };
            let is_alone = matches!(subject, Subject::OrgOfOne(_));
            for tally in tallies(event, &subject).filter(|tally| !(is_alone && is_shared_with_user(tally.item))) {
                let labels = [org, who.plan.as_deref().unwrap_or_default(), tally.task, tally.model].map(or_blank);
                let key = TotalKey { subject: subject.clone(), since, item: tally.item, labels };
                let (first, last, amounts) = sums.entry(key).or_insert((time, time, Amounts::default()));
                (*first, *last) = (time.min(*first), time.max(*last));
                amounts.add(tally.amounts);
            }
        }
    }
    let mut sums: Vec<_> = sums.into_iter().collect();
    sums.sort_unstable_by(|(one, _), (other, _)| one.cmp(other));
    sums
}

/// Replicas change totals in the same order, so they can't deadlock.
pub(super) async fn add(sql: &mut Connection, events: &[(&Event, PeriodStarts)]) -> Result<(), DbError> {
    ADD.execute(sql, &of_events(events), push_total).await.map(drop)
}

fn push_total<'a>((key, (first, last, sums)): &'a (TotalKey<'_>, (Time, Time, Amounts)), values: &mut Vec<Value<'a>>) {
    let (kind, name, run) = key.subject.columns();
    values.extend([kind.into(), name.into(), run.into(), key.since.into()]);
    values.extend(item_columns(key.item).into_iter().chain(key.labels).map(Value::from));
    values.extend(
        [first.unix_ms(), last.unix_ms(), sums.amount, sums.tokens, sums.requests, sums.markup].map(Value::from),
    );
}

/// The subject's totals that may hold rows of the window.
pub(super) async fn within(sql: &mut Connection, subject: &Subject, window: Window) -> Result<Vec<Total>, DbError> {
    let statement = format!(
        "SELECT {TOTAL_COLUMNS} FROM totals WHERE kind = $1 AND name = $2 AND run = $3 AND since >= $4 AND since < $5"
    );
    let (kind, name, run) = subject.columns();
    let query = db::query(AssertSqlSafe(statement)).bind(kind).bind(name).bind(run);
    query.bind(window.start.start_of_utc_day()).bind(window.end).try_map(Total::read).fetch_all(sql).await
}

/// Of the subject's last month of calls before `end`, the last on each plan and in each org, newest first. A spend of
/// credits counts as a call, and a call from an org below does not.
pub async fn last_calls(sql: &mut Connection, subject: &Subject, end: Time) -> Result<Vec<LastCall>, DbError> {
    const CALLS: &str =
        "totals WHERE kind = $1 AND name = $2 AND run = '' AND since < $3 AND item IN ('call', 'credit')
        AND (kind = 'user' OR org = '')";
    let statement = format!(
        "SELECT MAX(last_time), plan, org FROM {CALLS} AND first_time < $3
        AND since >= (SELECT COALESCE(MAX(since), 0) - $4 FROM {CALLS}) GROUP BY plan, org ORDER BY 1 DESC LIMIT 100"
    );
    let (kind, name, _) = subject.columns();
    let kind = if let Subject::OrgOfOne(_) = subject { Scope::User.as_str() } else { kind };
    let query = db::query_as::<(Time, String, String)>(AssertSqlSafe(statement)).bind(kind).bind(name).bind(end);
    let read = |(time, plan, org): (Time, String, String)| LastCall {
        time: time.min(end),
        plan: plan.into(),
        was_default: false,
        org: Some(Name::from(org)).filter(|org| !org.is_empty()),
    };
    Ok(query.bind(31 * Time::DAY_MS).fetch_all(sql).await?.into_iter().map(read).collect())
}

/// The totals of some runs, each given as its user and its name, from the UTC days before the one that holds `time`.
pub async fn runs_before(
    sql: &mut Connection,
    runs: &[[&str; 2]],
    time: Time,
) -> Result<Vec<(Subject, Total)>, DbError> {
    let wanted = if sql.is_postgres() { "json_array_elements($1::json)" } else { "json_each($1)" };
    let statement = format!(
        "SELECT {TOTAL_COLUMNS}, name, run FROM {wanted} AS wanted CROSS JOIN totals
        WHERE kind = 'run' AND name = wanted.value ->> 0 AND run = wanted.value ->> 1 AND since < $2"
    );
    let query = db::query(AssertSqlSafe(statement)).bind(serde_json::json!(runs).to_string());
    let decode = |stored: &SqlRow| {
        let name = |column: &str| stored.get::<String>(column).map(Name::from);
        Ok((Subject::Run { user: name("name")?, run: name("run")? }, Total::read(stored)?))
    };
    query.bind(time.start_of_utc_day().unix_ms()).try_map(decode).fetch_all(sql).await
}

/// What each subject drew from each grant in the UTC days before the one that holds `time`.
pub async fn draws_before(sql: &mut Connection, time: Time) -> Result<Vec<(Subject, Name, i64)>, DbError> {
    let statement = "SELECT kind, name, grant_id, CAST(SUM(amount) AS BIGINT) FROM totals
        WHERE kind IN ('user', 'org', 'org_of_one') AND item = 'draw' AND since < $1 GROUP BY kind, name, grant_id";
    let query = db::query_as::<(String, String, String, i64)>(statement).bind(time.start_of_utc_day().unix_ms());
    let decode = |(kind, name, grant, drawn): (String, String, String, i64)| {
        let mut holders =
            [Subject::User, Subject::Org, Subject::OrgOfOne].map(|of| of(name.as_str().into())).into_iter();
        Some((holders.find(|holder| holder.columns().0 == kind)?, grant.into(), drawn))
    };
    Ok(query.fetch_all(sql).await?.into_iter().filter_map(decode).collect())
}

/// What has ever been drawn from each of the subject's grants.
pub(super) async fn grant_draws(sql: &mut Connection, subject: &Subject) -> Result<Vec<(Name, i64)>, DbError> {
    let statement = "SELECT grant_id, CAST(SUM(amount) AS BIGINT) FROM totals
        WHERE kind = $1 AND name = $2 AND run = $3 AND item = 'draw' GROUP BY grant_id";
    let (kind, name, run) = subject.columns();
    let query = db::query_as::<(String, i64)>(statement).bind(kind).bind(name).bind(run);
    Ok(query.fetch_all(sql).await?.into_iter().map(|(grant, drawn)| (grant.into(), drawn)).collect())
}
