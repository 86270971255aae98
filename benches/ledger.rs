//! Fills a ledger with synthetic calls, and times reports, a replay, start-up and the dashboard on it.
//!
//! `cargo bench --bench ledger -- [ROWS] [FOLDER]`. A folder is kept, with a config for other commands, and is
//! filled only once.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use clap::ValueEnum;
use compact_str::format_compact;
use spendgate::cli::Running;
use spendgate::config::{CostLog, Settings};
use spendgate::db::Db;
use spendgate::events::{Outcome, RequestRecord, Row, UsageSource};
use spendgate::facts::CallFacts;
use spendgate::insight::{Field, Filter, History, Timeframe, View, read_window};
use spendgate::ledger::{Ledger, PeriodStarts};
use spendgate::policy::time_zone;
use spendgate::simulator::loopback_client;
use spendgate::telemetry::Clock;
use spendgate::types::{Money, RowId, Subject, Time};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const USUAL_ROWS: u64 = 5_000_000;
const USERS: u64 = 10_000;
/// Every row falls in the month that is reported on, which is the worst case.
const MONTH: [&str; 2] = ["2026-01", "2026-02"];
const ROWS_PER_FLUSH: u64 = 20_000;

/// Each is `by`, `where`, `from`, `tz`, and whether to compare. They are asked at the end of the month.
const QUESTIONS: [(&str, &str, &str, &str, bool); 14] = [
    ("org", "", "2026-01", "UTC", false),
    ("policy", "", "2026-01", "UTC", false),
    ("user", "model=small", "2026-01", "UTC", false),
    ("user", "org=department-3", "2026-01", "UTC", false),
    ("user", "", "7days", "UTC", true),
    ("model", "", "2026-01", "UTC", true),
    ("hour,model", "", "2026-01", "UTC", false),
    ("hour,model", "", "2026-01", "Asia/Kolkata", false),
    ("hour", "user=user-0", "2026-01", "Asia/Kolkata", false),
    ("hour", "org=org-0", "2026-01", "UTC", false),
    ("hour", "org=department-3", "2026-01", "UTC", false),
    ("hour,user", "", "today", "UTC", false),
    ("hour,user", "org=org-0", "yesterday", "UTC", false),
    ("hour,model", "user=user-0", "7days", "UTC", false),
];

/// The dashboard's pages and drill-downs. Each is timed for each of `RANGES`.
const PAGES: [&str; 18] = [
    "/?",
    "/spend?by=user",
    "/spend?by=org",
    "/spend?where=key=web",
    "/spend?where=org=department-3",
    "/limits?",
    "/margins?",
    "/providers?",
    "/users?",
    "/user?id=user-0",
    "/user?id=user-9999",
    "/org?id=department-3",
    "/at-risk?",
    "/calls?",
    "/calls?only=refused&where=org=org-300",
    "/calls?where=user=user-9999",
    "/calls?where=tag:team=nobody",
    "/calls?calls.sort=-cost_usd",
];
/// The month, a week, a day and an hour. Half a month is the slowest, as no month's sums help with it, and more so where
/// its days aren't those of UTC.
const RANGES: [&str; 6] = [
    "month=2026-01",
    "from=2026-01-25&to=2026-02-01",
    "from=2026-01-15&to=2026-01-16",
    "from=2026-01-15T10:00&to=2026-01-15T11:00",
    "from=2026-01-09&to=2026-01-24",
    "from=2026-01-09T05:00&to=2026-01-24T05:00",
];

const CONFIG: &str = "
listen: 127.0.0.1:0
admin: { listen: '127.0.0.1:0', token: sg-bench-admin-token }
policy: policy.yaml
cost_log: 'off'
providers: { local: { kind: compatible, base_url: 'http://127.0.0.1:9/v1', api_key: unused } }
models:
  big: { provider: local, input: $2, output: $10, max_output_tokens: 16384 }
  small: { provider: local, input: $0.20, output: $1, max_output_tokens: 16384 }
";
const POLICY: &str = "
default_plan: free
tasks: { chat: {}, search: {} }
global: { budgets: { backstop: { limit: $5000, resets: daily } } }
plans:
  free:
    budgets: { monthly: { limit: $5, resets: 'monthly:1', degrade: [{ at: 80%, model: { big: small } }] } }
    governors: { rate: { rate: 60 requests/min } }
  pro:
    price: $20
    budgets: { monthly: { limit: $50, resets: 'monthly:1' } }
    governors: { rate: { rate: 600 requests/min } }
";

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let mut arguments = std::env::args().skip(1).filter(|argument| argument != "--bench");
    let rows = arguments.next().map_or(Ok(USUAL_ROWS), |rows| rows.parse())?;
    let scratch = tempfile::tempdir()?;
    let folder = arguments.next().map_or(scratch.path().to_owned(), PathBuf::from);
    let settings = set_up(&folder)?;
    let all = History::new(Db::open(&settings.config).await?, Arc::new(settings));
    let month = all.within(read_window(Some(MONTH[0]), Some(MONTH[1]), &all.zone).map_err(anyhow::Error::msg)?);
    if all.total().await?.calls == 0 {
        timed("filling the ledger", fill(&month, rows)).await?;
    }
    let rows = all.total().await?.calls.unsigned_abs();
    let bytes = fs::metadata(folder.join("data/spendgate.db"))?.len();
    println!("{rows} rows from {USERS} users, at {} bytes a row", bytes / rows.max(1));

    timed("the month by user", month.report(&[Field::USER])).await?;
    let abroad = History { zone: time_zone("America/New_York").map_err(anyhow::Error::msg)?, ..all.clone() };
    timed("by month and user, in New York", abroad.report(&[Field::Month, Field::USER])).await?;
    timed("the month by day and model", month.report(&[Field::Day, Field::MODEL])).await?;
    for question in QUESTIONS {
        ask(&all, question, month.window.end - Duration::from_secs(1)).await?;
    }
    for &view in View::value_variants() {
        timed(&format!("the view {view:?}"), month.view(view)).await?;
    }
    let seconds = timed("a replay", all.replay(&all.settings, <_>::default(), &|_, _| {})).await?;
    println!("that is {:.0} rows a second", rows as f64 / seconds);
    serve(set_up(&folder)?, month.window.end - Duration::from_secs(1)).await
}

async fn ask(all: &History, question: (&str, &str, &str, &str, bool), now: Time) -> anyhow::Result<()> {
    let (by, test, from, zone, is_compared) = question;
    let read = || {
        let timeframe = Timeframe::read(Some(from), None, time_zone(zone)?, now)?;
        let fields = Field::list(by)?;
        let before = is_compared.then(|| timeframe.period_before(&fields)).transpose()?;
        let filter = Filter::read(&Vec::from_iter(test.split_whitespace()))?;
        Ok::<_, String>((History { filter, ..all.during(&timeframe) }, fields, before))
    };
    let (history, fields, before) = read().map_err(anyhow::Error::msg)?;
    let (test, compare) = (if test.is_empty() { "all" } else { test }, if is_compared { ", compared" } else { "" });
    let what = format!("by {by} for {test}, from {from} in {zone}{compare}");
    Ok(timed(&what, history.compare(&fields, before.as_ref())).await.map(drop)?)
}

async fn serve(settings: Settings, now: Time) -> anyhow::Result<()> {
    let started = Instant::now();
    let gateway = Running::start(settings, Clock::manual(now)).await?;
    println!("{:8.3} s  start-up", started.elapsed().as_secs_f64());
    // The list of users has those who have been seen.
    for user in 0..USERS {
        gateway.accounts.account(&Subject::User(format_compact!("user-{user}"))).await?;
    }
    gateway.accounts.refresh().await?;
    println!("The dashboard, in ms for each of {RANGES:#?}, and its largest page:");
    for page in PAGES {
        let mut bytes = 0;
        for range in RANGES {
            let request = loopback_client()?.get(format!("http://{}{page}&{range}", gateway.admin_address));
            let started = Instant::now();
            let answer = request.bearer_auth("sg-bench-admin-token").send().await?.error_for_status()?;
            bytes = answer.bytes().await?.len().max(bytes);
            print!("{:6}", started.elapsed().as_millis());
        }
        println!("{:6} KB  {page}", bytes / 1000);
    }
    gateway.stop().await
}

fn set_up(folder: &Path) -> anyhow::Result<Settings> {
    fs::create_dir_all(folder)?;
    fs::write(folder.join("spendgate.yaml"), CONFIG)?;
    fs::write(folder.join("policy.yaml"), POLICY)?;
    Ok(Settings::load(Some(&folder.join("spendgate.yaml")))?)
}

async fn timed<T, E>(what: &str, work: impl Future<Output = Result<T, E>>) -> Result<f64, E> {
    let started = Instant::now();
    work.await?;
    let seconds = started.elapsed().as_secs_f64();
    println!("{seconds:8.3} s  {what}");
    Ok(seconds)
}

/// Through the journal and the writer, as a gateway would.
async fn fill(History { db, settings, window, .. }: &History, rows: u64) -> anyhow::Result<()> {
    let ledger = Ledger::open(db.clone(), &settings.config.data_dir, &CostLog::Off).await?;
    let (mut random, length) = (fastrand::Rng::with_seed(1), window.end.since(window.start));
    for number in 0..rows {
        let time = window.start + length.mul_f64(number as f64 / rows as f64);
        let row = Row { policy: settings.policy.version.clone(), ..synthetic_row(time, number, &mut random) };
        ledger.stage(row.into(), PeriodStarts::default(), false).write()?;
        if number % ROWS_PER_FLUSH == 0 {
            ledger.flush().await?;
        }
    }
    ledger.close().await
}

/// A few users make most calls. One call in twenty is degraded, and one in fifty refused. A third of
/// the users are in an org, and each org is in one of ten departments.
fn synthetic_row(time: Time, number: u64, random: &mut fastrand::Rng) -> Row {
    let user = (random.f64().powi(3) * USERS as f64) as u64;
    let (input_tokens, output_tokens) = (random.u64(50..3000), random.u64(20..600));
    let facts = CallFacts { cap: Some(1000), n: 1, text_bound: 4 * input_tokens, ..CallFacts::default() };
    let asked = Row {
        id: RowId::new(time, number, random.u32(..)),
        time,
        count: 1,
        key: Some("web".into()),
        user: Some(format_compact!("user-{user}")),
        org: user.is_multiple_of(3).then(|| format_compact!("org-{}", user / 30)),
        parents: Vec::from_iter(user.is_multiple_of(3).then(|| format_compact!("department-{}", user / 30 % 10))),
        plan: Some(if user.is_multiple_of(5) { "pro" } else { "free" }.into()),
        task: Some(if random.bool() { "chat" } else { "search" }.into()),
        route: "chat".into(),
        model_requested: Some("big".into()),
        request: Some(RequestRecord::new(&facts, facts.text_bound, 0, false)),
        ..Row::default()
    };
    let fate = random.u8(..100);
    let limit = (fate < 7).then(|| "monthly".into());
    if fate < 2 {
        let (status, error_code) = (Some(402), Some("budget_exceeded".into()));
        return Row { outcome: Outcome::Refused, usage_source: UsageSource::None, status, error_code, limit, ..asked };
    }
    let (model, nanodollars_a_token) = if limit.is_some() { ("small", 200) } else { ("big", 2000) };
    let cost = |input: u64, output: u64| Money::from_nanodollars((input + 5 * output) as i64 * nanodollars_a_token);
    Row {
        provider: Some("local".into()),
        model: Some(model.into()),
        input_tokens,
        output_tokens,
        cost_usd: cost(input_tokens, output_tokens),
        hold_usd: cost(facts.text_bound, 1000),
        status: Some(200),
        degraded: limit.iter().map(|_| "model".into()).collect(),
        limit,
        attempts: 1,
        first_byte_ms: Some(random.u64(200..900)),
        duration_ms: random.u64(900..9000),
        ..asked
    }
}
