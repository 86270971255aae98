//! Every version opens, whole, what each earlier one left behind.
//!
//! `tests/versions/VERSION` is the `data_dir` of a gateway that was killed, with the ledger that it must yield. To add
//! the current version's, run this module's tests with `SPENDGATE_WRITE_FIXTURE=1`. Never change a released one.
//! `0.1.0-schema-14` is from between releases: the last schema whose sums had no policy.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use spendgate::events::Row;
use spendgate::insight::{Field, History};
use spendgate::rollups::Span;
use spendgate::telemetry::Clock;
use spendgate::types::{Money, RowId, Window};
use sqlx::migrate::Migrator;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};

use crate::reports::lines;
use crate::rig::*;

/// Its budgets never reset, so the figures don't depend on the day.
fn policy() -> PolicyText {
    let budgets = "budgets: { money: { limit: $0.01 }, pool: { limit: $9, per: org }, run: { limit: $9, per: run },
        reports: { counts: report, limit: 5 } }";
    plan(budgets).and_plan("pro", budgets).and("credits: { report: {} }")
}

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/versions")
}

fn copy_files(files: Vec<PathBuf>, from: &Path, to: &Path) {
    for file in files {
        let copy = to.join(file.strip_prefix(from).unwrap());
        fs::create_dir_all(copy.parent().unwrap()).unwrap();
        fs::copy(file, copy).unwrap();
    }
}

/// Leaves rows in the database, a row that only the journal has, and a call in flight.
async fn write_fixture(folder: &Path) {
    let mut site = Site::new(policy(), json!({})).await;
    let mut server = site.serve().await;
    let key = server.administer("POST /admin/keys", json!({ "name": "made", "user": "ada" })).await.json();
    server.administer("PATCH /admin/users/ada", json!({ "plan": "pro", "org": "acme" })).await;
    server.administer("PUT /admin/users/ada/limits/reports", json!({ "limit": "9" })).await;
    server.administer("POST /admin/users/ada/grants", json!({ "budget": "money", "amount": "$1" })).await;
    let adjustment = json!({ "budget": "money", "amount": "$0.05", "reason": "a test" });
    server.administer("POST /admin/users/ada/adjustments", adjustment).await;
    server.chat().naming("run", "r1").naming("tags", "team=data").await;
    server.responses().stream().await;
    server.spend("report", 2).header("idempotency-key", "once").await;
    assert_eq!(server.chat().user("zoë").times(2).await, [200, 402]);
    server.process.stop_with("TERM").await;

    let mut server = site.serve().await;
    site.provider.script([Reply::default().behind(&Gate::default())]);
    let _in_flight = server.chat().dial().await;
    patiently("the call to reach the provider", site.provider.received(4)).await;
    server.chat().await;
    server.process.stop_with("KILL").await;

    let _ = fs::remove_dir_all(folder);
    // Without SQLite's log, the database is as the first process closed it.
    let files = [vec![site.path("data/spendgate.db")], site.files_in("data/journal")].concat();
    copy_files(files, site.folder.path(), folder);
    site.serve().await.process.stop_with("TERM").await;
    fs::write(folder.join("ledger.jsonl"), site.run("log").stdout).unwrap();
    fs::write(folder.join("key.txt"), key["secret"].as_str().unwrap()).unwrap();
}

/// Old sums lack some labels and spans, which must not lose a call or count one twice, wherever a report begins.
async fn assert_reports_match(rig: &Rig, rows: &[Row]) {
    let all = History::new(rig.running.db.clone(), rig.running.settings.current());
    let starts = rows.iter().flat_map(|row| [row.time, row.time - Duration::from_mins(20)]);
    for (start, by) in starts.flat_map(|start| ["policy", "hour", "hour,user", "org"].map(|by| (start, by))) {
        let history = History { zone: TimeZone::get("Asia/Kathmandu").unwrap(), ..all.clone() };
        let found =
            history.within(Window { start, ..Window::ALL_TIME }).report(&Field::list(by).unwrap()).await.unwrap();
        let expected = total(&Vec::from_iter(rows.iter().filter(|row| row.time >= start).cloned()));
        assert_eq!(found.iter().map(|line| line.figures.price()).sum::<Money>(), expected, "{by} from {start}");
        assert!(found.iter().all(|line| line.figures.calls >= 0), "{found:?}");
    }
    assert_eq!(all.total().await.unwrap().failed, 1);
    let of_ada = History { user: Some("ada".into()), ..all };
    let from_rows = of_ada.report(&Field::list("run").unwrap()).await.unwrap();
    assert_eq!(from_rows.iter().map(|line| line.figures.calls).sum::<i64>(), of_ada.total().await.unwrap().calls);
}

async fn assert_opens_whole(fixture: &Path) {
    let site = Site::new(policy(), json!({})).await;
    copy_files(site.files_in(fixture.to_str().unwrap()), fixture, site.folder.path());
    let [ledger, key] = ["ledger.jsonl", "key.txt"].map(|name| fs::read_to_string(site.path(name)).unwrap());
    let rig = Rig::open(site, Clock::system()).await;

    let expected: Vec<Row> = ledger.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(rig.rows(8).await, expected);
    assert_eq!(expected.iter().filter(|row| row.outcome == Outcome::Interrupted).count(), 1);
    assert_reports_match(&rig, &expected).await;
    assert_eq!(rig.spend("report", 2).header("idempotency-key", "once").status().await, 200);
    let allowance = rig.allowance().key(&key).naming("run", "r1").await.json();
    let figures = |name: &str| ["used", "remaining"].map(|figure| allowance["budgets"][name][figure].as_f64().unwrap());
    assert_eq!(allowance["plan"], "pro");
    assert_eq!(
        ["money", "pool", "run", "reports"].map(figures),
        [[0.09, 0.92], [0.04, 8.96], [0.01, 8.99], [2.0, 7.0]]
    );
    assert_eq!(rig.chat().user("zoë").status().await, 402);
    assert!(rig.administer("GET /admin/audit", Value::Null).await.text.contains("create_key"));
}

#[tokio::test]
async fn the_data_of_every_version_opens_whole() {
    let current = fixtures().join(env!("CARGO_PKG_VERSION"));
    if std::env::var_os("SPENDGATE_WRITE_FIXTURE").is_some() {
        write_fixture(&current).await;
    }
    assert!(current.is_dir(), "this version has no fixture; run this test with SPENDGATE_WRITE_FIXTURE=1");
    for fixture in fs::read_dir(fixtures()).unwrap() {
        assert_opens_whole(&fixture.unwrap().path()).await;
    }
}

/// The migrations from before sums had a policy.
async fn schema_14(database: &str) -> Migrator {
    let all = Migrator::new(Path::new(env!("CARGO_MANIFEST_DIR")).join("migrations").join(database)).await.unwrap();
    Migrator::with_migrations(all.iter().filter(|file| matches!(file.version, 0..=14 | 1001 | 1002)).cloned().collect())
}

/// A call of one cent in each of three months, as that schema had them. The plan's price rose for the last, and
/// `retention` has dropped the row of the first.
fn calls_under_old_prices() -> AssertSqlSafe<String> {
    let mut sql = String::new();
    for (version, price) in [("aaaaaa", "$0.02"), ("bbbbbb", "$0.04")] {
        let text = format!("{{ default_plan: pro, plans: {{ pro: {{ price: {price} }} }} }}");
        sql += &format!("INSERT INTO policies (version, text) VALUES ('{version}', '{text}');");
    }
    for (month, version) in [("10", None), ("11", Some("aaaaaa")), ("12", Some("bbbbbb"))] {
        let at = time(&format!("2026-{month}-10T12:00:00Z"));
        let spans = [(0, "hour", Span::Hour), (0, "day", Span::Day), (0, "month", Span::Month)];
        for (by_user, name, span) in spans.into_iter().chain([(1, "day", Span::Day), (1, "month", Span::Month)]) {
            let (start, user) = (span.around(at).start.unix_ms(), if by_user == 1 { "ada" } else { "" });
            sql += &format!(
                "INSERT INTO rollups VALUES ({by_user}, '{name}', {start}, '{user}', 'pro', '', '', '', '', '', '',
                'provider_error', 'provider', '', '', '', 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 10000000, 0, 0, 0, 0);"
            );
        }
        let (id, ms) = (RowId::first_at(at), at.unix_ms());
        sql.extend(version.map(|version| {
            format!(
                r#"INSERT INTO ledger (id, time, "user", plan, outcome, cost_nanodollars, detail) VALUES ('{id}', {ms},
                'ada', 'pro', 'provider_error', 10000000,
                '{{"count":1,"model_requested":"\u0000","policy":"{version}"}}');"#
            )
        }));
    }
    AssertSqlSafe(sql)
}

/// The site's policy no longer has the plan, and it keeps no old rows.
async fn assert_old_sums_keep_their_prices(mut site: Site) {
    site.change_config(json!({ "retention": "2days" }));
    let rig = Rig::open(site, Clock::manual(time("2027-01-15T12:00:00Z"))).await;
    eventually("old rows to go", async || rig.ledger().await.is_empty()).await;
    assert_eq!(
        lines(&rig, "report --view margins", "month pays_usd").await,
        json!([["2026-12", 0.04], ["2026-11", 0.02], ["2026-10", 0.02]])
    );
    rig.chat().await;
    let version = rig.row().await.policy;
    assert_eq!(
        lines(&rig, "report --by policy", "policy calls failed price_usd").await,
        json!([[null, 3, 3, 0.03], [version, 1, 0, 0.01]])
    );
}

#[tokio::test]
async fn sums_with_no_policy_keep_their_months_prices() {
    let site = Site::new(roomy(), json!({})).await;
    fs::create_dir(site.path("data")).unwrap();
    let url = format!("sqlite:{}?mode=rwc", site.path("data/spendgate.db").display());
    let mut sql = SqliteConnection::connect(&url).await.unwrap();
    schema_14("sqlite").await.run(&mut sql).await.unwrap();
    sql.execute(calls_under_old_prices()).await.unwrap();
    sql.close().await.unwrap();
    assert_old_sums_keep_their_prices(site).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn sums_with_no_policy_keep_their_months_prices_on_postgres() {
    let config = fresh_postgres().await;
    let mut sql = PgConnection::connect(config["database"].as_str().unwrap()).await.unwrap();
    schema_14("postgres").await.run(&mut sql).await.unwrap();
    sql.execute(calls_under_old_prices()).await.unwrap();
    assert_old_sums_keep_their_prices(Site::new(roomy(), config).await).await;
}
