//! Filters, hours, comparisons, departments, policies and margins in reports.

use std::collections::{BTreeMap, BTreeSet};

use jiff::tz::TimeZone;
use serde_json::{Value, json};
use spendgate::events::{PassedOver, Row};
use spendgate::insight::{Field, Filter, History};
use spendgate::ledger::{Query, Reader, stored_policy};
use spendgate::rollups::{Figures, rate_limits_elsewhere};
use spendgate::types::{Money, Name, RowId, Time, Window};

use crate::reports::lines;
use crate::rig::*;

/// A served call of one cent. `orgs` is its own org and then those above it, with spaces between them.
fn call(at: &str, user: &str, orgs: &str) -> Row {
    let (time, mut orgs) = (time(at), orgs.split_whitespace().map(Name::from));
    let who = Row { user: Some(user.into()), org: orgs.next(), parents: orgs.collect(), ..Row::default() };
    let id = RowId::new(time, 0, fastrand::u32(..));
    Row { id, time, count: 1, route: "chat".into(), plan: Some("free".into()), cost_usd: usd("0.01"), ..who }
}

async fn record(rig: &Rig, rows: impl IntoIterator<Item = Row>) {
    rows.into_iter().for_each(|row| record_row(&rig.running, row));
    rig.running.meter.flush().await.unwrap();
}

async fn usage(rig: &Rig, query: &str) -> Answer {
    rig.running.meter.flush().await.unwrap();
    rig.admin(&format!("GET /admin/usage?{query}"), Value::Null).await
}

/// The named fields of each line that `/admin/usage` gives. Unlike a command, it goes by the rig's clock.
async fn usage_lines(rig: &Rig, query: &str, fields: &str) -> Value {
    crate::reports::pick(&usage(rig, query).await.json(), fields)
}

#[tokio::test]
async fn where_is_and_between_fields_and_or_within_one() {
    let rig = Rig::start(budget("limit: $0.02")).await;
    rig.chat().naming("org", "acme").naming("tags", "team=search").naming("run", "r1").times(3).await;
    rig.chat().user("bob").naming("org", "acme").model("cheap").await;
    rig.chat().user("o'cy").naming("org", "zenith").naming("tags", "team=ads").await;
    rig.chat().user("di").await;
    rig.rows(6).await;

    for (tests, expected) in [
        ("org=acme", json!([["ada", 3], ["bob", 1]])),
        ("org=acme model=cheap", json!([["bob", 1]])),
        ("org=zenith org=", json!([["di", 1], ["o'cy", 1]])),
        ("user=o'cy", json!([["o'cy", 1]])),
        ("outcome=Refused", json!([["ada", 1]])),
        ("limit=monthly", json!([["ada", 1]])),
        ("tag:team=ads tag:team=search provider=openai", json!([["ada", 2], ["o'cy", 1]])),
        ("tag:team= run=", json!([["di", 1], ["bob", 1]])),
        ("run=r1 model=", json!([["ada", 1]])),
        ("org=ACME", json!([])),
    ] {
        let flags: String = tests.split(' ').map(|test| format!(" --where {test}")).collect();
        assert_eq!(lines(&rig, &format!("report{flags}"), "user calls").await, expected, "{tests}");
        let query = Vec::from_iter(tests.split(' ').map(|test| format!("where={test}"))).join("&");
        assert_eq!(usage_lines(&rig, &query, "user calls").await, expected, "{tests}");
        let calls: u64 = expected.as_array().unwrap().iter().map(|line| line[1].as_u64().unwrap()).sum();
        assert_eq!(rig.site.run(&format!("log{flags}")).stdout.lines().count() as u64, calls, "{tests}");
    }
    assert_eq!(lines(&rig, "report --view hit-rate --where org=acme", "users").await, json!([[2]]));

    for (test, hint) in [
        ("usr=ada", "did you mean `user`"),
        ("outcome=failed", "provider_error"),
        ("acme", "FIELD=VALUE"),
        ("org!=acme", "FIELD=VALUE"),
        ("day=2027-01-15", "`from`"),
    ] {
        for finished in ["report", "log"].map(|command| rig.site.run(&format!("{command} --where {test}"))) {
            assert!(finished.code == Some(2) && finished.stderr.contains(hint), "{finished:?}");
        }
        let answer = usage(&rig, &format!("where={test}")).await;
        assert!(answer.status == 400 && answer.text.contains(hint), "{}", answer.text);
    }
}

#[tokio::test]
async fn a_filter_on_a_lumped_tag_says_that_calls_may_be_missing() {
    let rig = Rig::start(roomy()).await;
    let tagged = |number: u32| {
        let tags = [("ticket".into(), number.to_string().into())].into();
        Row { tags, ..call("2027-01-15T09:00:00Z", "ada", "") }
    };
    record(&rig, (0..210).map(tagged)).await;
    assert!(rig.site.run("report --where tag:ticket=209").stderr.contains("may be missing"));
    assert_eq!(rig.site.run("log --where tag:ticket=209").stdout.lines().count(), 1);
}

#[tokio::test]
async fn lines_have_cached_tokens_failures_and_a_price() {
    let rig = Rig::start(roomy()).await;
    let usual = || call("2027-01-15T09:00:00Z", "ada", "");
    let ended =
        [Outcome::ProviderError, Outcome::Interrupted, Outcome::Cancelled].map(|outcome| Row { outcome, ..usual() });
    record(&rig, ended).await;
    record(&rig, [Row { input_tokens: 9, cached_input_tokens: 7, markup_percent: "30%".parse().unwrap(), ..usual() }])
        .await;
    let figures = lines(&rig, "report", "calls failed cached_input_tokens cost_usd price_usd").await;
    assert_eq!(figures, json!([[4, 2, 7, 0.04, 0.043]]));
}

#[tokio::test]
async fn hours_are_the_zones_own() {
    let rig = Rig::start(roomy()).await;
    // Berlin's clocks go back at 01:00 UTC.
    let times = ["00:10", "00:40", "01:10", "01:20"];
    record(&rig, times.map(|at| call(&format!("2026-10-25T{at}:00Z"), "ada", "acme"))).await;
    for flags in ["--by hour", "--by hour,user --where org=acme", "--by hour,plan --user ada"] {
        let hours = async |zone: &str| lines(&rig, &format!("report {flags} --tz {zone}"), "hour calls").await;
        assert_eq!(hours("Europe/Berlin").await, json!([["2026-10-25T02:00+02:00", 2], ["2026-10-25T02:00+01:00", 2]]));
        assert_eq!(hours("Asia/Kolkata").await, json!([["2026-10-25T05:00+05:30", 1], ["2026-10-25T06:00+05:30", 3]]));
        assert_eq!(
            hours("Asia/Kathmandu").await,
            json!([["2026-10-25T05:00+05:45", 1], ["2026-10-25T06:00+05:45", 2], ["2026-10-25T07:00+05:45", 1]])
        );
    }
    assert_eq!(lines(&rig, "report --from 2026-10-25T02:00+01:00", "calls").await, json!([[2]]));
}

#[tokio::test]
async fn times_may_be_relative_or_unix_seconds() {
    let rig = Rig::start(roomy()).await;
    let times = ["2027-01-05T12:00:00Z", "2027-01-13T23:30:00Z", "2027-01-14T13:00:00Z", "2027-01-15T11:00:00Z"];
    record(&rig, times.map(|at| call(at, "ada", ""))).await;
    for (query, calls) in [
        ("from=today", 1),
        ("from=yesterday&to=today", 1),
        ("from=yesterday&to=today&tz=Europe/Berlin", 2),
        ("from=24hr&to=now", 2),
        ("from=7days", 3),
        ("to=1799928000", 2),
    ] {
        assert_eq!(usage_lines(&rig, query, "calls").await, json!([[calls]]), "{query}");
    }
    for query in ["from=2027", "from=1799928000000"] {
        assert_eq!(usage(&rig, query).await.status, 400, "{query}");
    }

    let patch = |anchor: Value| rig.admin("PATCH /admin/users/ada", json!({ "billing_anchor": anchor }));
    for anchor in [json!(1_799_928_000), json!("1799928000")] {
        assert_eq!(patch(anchor).await.json()["billing_anchor"], "2027-01-14T12:00:00.000Z");
    }
    for anchor in [json!(1_799_928_000_000_u64), json!(2027)] {
        assert_eq!(patch(anchor).await.status, 400);
    }
    let granted = rig.ask("users grant ada --budget monthly --amount $1 --expires-at 4102444800").await;
    assert_eq!(granted["expires_at"], "2100-01-01T00:00:00.000Z");
    let release = rig.admin("POST /admin/at-risk/release", json!({ "from": "yesterday", "to": 1_799_928_000 })).await;
    assert!(release.text.contains("2027-01-14T00:00:00.000Z") && release.text.contains("2027-01-14T12:00:00.000Z"));
}

#[tokio::test]
async fn a_comparison_keeps_groups_of_either_period() {
    let rig = Rig::start(roomy()).await;
    let calls = [("01-01", "ada"), ("01-02", "ada"), ("01-31", "gone"), ("02-01", "ada"), ("02-28", "new")];
    record(&rig, calls.map(|(day, user)| call(&format!("2026-{day}T12:00:00Z"), user, ""))).await;
    let compare = "report --from 2026-02 --to 2026-03 --compare";
    assert_eq!(
        lines(&rig, compare, "user calls previous_calls previous_cost_usd change_usd change_percent").await,
        json!([["ada", 1, 2, 0.02, -0.01, -50], ["new", 1, 0, 0, 0.01, null], ["gone", 0, 1, 0.01, -0.01, -100]])
    );
    assert_eq!(
        lines(&rig, &format!("{compare} --by day"), "day calls previous_calls").await,
        json!([["2026-02-01", 1, 1], ["2026-02-02", 0, 1], ["2026-02-28", 1, 0], [null, 0, 1]])
    );
    let by_month = lines(&rig, &format!("{compare} --by month"), "month calls previous_calls").await;
    assert_eq!(by_month, json!([["2026-02", 2, 3]]));
    assert!(rig.site.run(compare).stderr.contains("from 2026-01-01 00:00 UTC to 2026-02-01 00:00 UTC"));
    assert_eq!(usage(&rig, "from=2026-02&to=2026-03&compare=true").await.json(), rig.ask(compare).await);
    assert_eq!(rig.site.run("report --compare").code, Some(2));
    assert_eq!(usage(&rig, "compare=true").await.status, 400);
}

#[tokio::test]
async fn csv_is_the_same_by_route_and_command_and_always_has_its_header() {
    let rig = Rig::start(roomy()).await;
    let csv = |command: &str| rig.site.run(&format!("{command} --format csv")).stdout;
    let views =
        ["hit-rate", "limits", "repeat-hitters", "margins", "savings"].map(|view| format!("report --view {view}"));
    for command in views.iter().map(String::as_str).chain(["report", "log", "at-risk list"]) {
        assert!(csv(command).lines().count() == 1 && csv(command).contains(','), "{command}");
    }
    let header = csv("report --by org,policy --from 2027-01 --to 2027-02 --compare");
    assert_eq!(usage(&rig, "view=margins&format=csv").await.text, csv("report --view margins"));

    record(&rig, [call("2027-01-15T09:00:00Z", "=cmd()", "")]).await;
    assert!(csv("report --by org,policy --from 2027-01 --to 2027-02 --compare").starts_with(&header));
    let expected = "user,calls,degraded,refused,input_tokens,output_tokens,cost_usd,at_risk_usd,capped,truncated,\
        cached_input_tokens,failed,price_usd\n'=cmd(),1,0,0,0,0,0.01,0,0,0,0,0,0.01\n";
    assert_eq!(csv("report"), expected);
    assert_eq!(usage(&rig, "format=csv").await.text, expected);
    let accepting = async |types: &str| rig.admin("GET /admin/usage", Value::Null).header("accept", types).await.text;
    assert_eq!(accepting("application/json;q=0.5, text/csv").await, expected);
    assert!(accepting("application/json, text/csv").await.starts_with('['));
}

#[tokio::test]
async fn departments_roll_up_and_can_be_added_up() {
    let rig = Rig::start(roomy()).await;
    let orgs = ["search engineering acme", "search engineering acme", "ads engineering acme", "acme", ""];
    record(&rig, orgs.map(|orgs| call("2027-01-15T09:00:00Z", "ada", orgs))).await;
    assert_eq!(
        lines(&rig, "report --by org", "org parent cost_usd own_cost_usd").await,
        json!([
            ["acme", null, 0.04, 0.01],
            ["engineering", "acme", 0.03, 0],
            ["search", "engineering", 0.02, 0.02],
            [null, null, 0.01, 0.01],
            ["ads", "engineering", 0.01, 0.01]
        ])
    );
    assert!(rig.site.run("report --by org").stderr.contains("own_cost_usd"));
    assert_eq!(
        lines(&rig, "report --by org --where org=engineering", "org calls").await,
        json!([["engineering", 3], ["search", 2], ["ads", 1]])
    );
    assert_eq!(lines(&rig, "report --by own_org --where own_org=acme", "own_org calls").await, json!([["acme", 1]]));
    assert_eq!(rig.site.run("log --org engineering").stdout.lines().count(), 3);
}

#[tokio::test]
async fn policies_in_a_trial_are_compared_by_user() {
    let rig = Rig::start(roomy()).await;
    let under = |(policy, user): (&str, &str)| Row { policy: policy.into(), ..call("2027-01-15T09:00:00Z", user, "") };
    let calls = [("aaaaaa", "ada"), ("aaaaaa", "bob"), ("aaaaaa", "cy"), ("bbbbbb", "di"), ("bbbbbb", "di")];
    record(&rig, calls.map(under)).await;
    assert_eq!(
        lines(&rig, "report --by policy", "policy users cost_usd cost_per_user_usd").await,
        json!([["aaaaaa", 3, 0.03, 0.01], ["bbbbbb", 1, 0.02, 0.02]])
    );
}

#[tokio::test]
async fn a_closed_month_keeps_its_margins() {
    let priced = |price: &str| roomy().and_plan("team", &format!("price: {price}"));
    let rig = Rig::configured(priced("$0.01"), json!({ "retention": "2days" })).await;
    let set_org = |changes: Value| rig.administer("PATCH /admin/orgs/acme", changes);
    let margins = async || lines(&rig, "report --view margins", "month name plan pays_usd").await;
    set_org(json!({ "plan": "team", "seats": 2 })).await;
    rig.chat().naming("org", "acme").await;
    let january = json!(["2027-01", "acme", "team", 0.02]);
    assert_eq!(margins().await, json!([january]));

    rig.set_time("2027-02-10T12:00:00Z");
    rig.change_policy(priced("$0.015"));
    set_org(json!({ "seats": 3 })).await;
    rig.chat().naming("org", "acme").await;
    let both = json!([["2027-02", "acme", "team", 0.045], january]);
    assert_eq!(margins().await, both);
    let version = rig.running.settings.current().policy.version.clone();
    let is_stored = async || stored_policy(&rig.running.db, &version).await.unwrap().is_some();
    eventually("the new policy to be stored", is_stored).await;

    rig.set_time("2027-02-20T12:00:00Z");
    set_org(json!({ "plan": null, "seats": null })).await;
    rig.change_policy(roomy());
    rig.set_time("2027-04-10T12:00:00Z");
    eventually("old rows to go", async || rig.ledger().await.is_empty()).await;
    assert_eq!(margins().await, both);
}

#[tokio::test]
async fn a_customer_with_a_markup_pays_at_least_the_price_of_their_calls() {
    let rig = Rig::start(roomy().and_plan("pro", "price: $0.03")).await;
    let calls = [("free", "ada"), ("pro", "bob"), ("pro", "cy"), ("pro", "cy")].map(|(plan, user)| Row {
        plan: Some(plan.into()),
        markup_percent: "100%".parse().unwrap(),
        ..call("2027-01-15T09:00:00Z", user, "")
    });
    record(&rig, calls).await;
    assert_eq!(
        lines(&rig, "report --view margins", "name plan pays_usd cost_usd").await,
        json!([["ada", "free", 0.02, 0.01], ["cy", "pro", 0.04, 0.02], ["bob", "pro", 0.03, 0.01]])
    );
}

#[tokio::test]
async fn a_company_pays_for_its_teams_and_a_price_is_set_beside_a_whole_month() {
    let rig = Rig::start(roomy().and_plan("company", "price: $0.05")).await;
    rig.administer("PATCH /admin/orgs/acme", json!({ "plan": "company" })).await;
    rig.administer("PATCH /admin/orgs/ads", json!({ "parent": "acme" })).await;
    rig.chat().naming("org", "ads").await;
    rig.set_time("2027-01-25T12:00:00Z");
    rig.chat().naming("org", "acme").await;
    let margins = lines(&rig, "report --view margins --from 2027-01-20", "name pays_usd cost_usd").await;
    assert_eq!(margins, json!([["acme", 0.05, 0.02]]));
}

/// Names that a search of JSON, or `LIKE`, could take for one another.
const ORGS: [&str; 7] = ["a", "A", ",", "x\"a", "%", "é\\", "a\nb"];
const VALUES: [&str; 3] = ["one", "two", ""];
const FIELDS: [&str; 13] = [
    "user", "org", "own_org", "plan", "model", "provider", "policy", "run", "tag:t", "outcome", "hour", "day", "month",
];
const ZONES: [&str; 5] = ["UTC", "America/New_York", "Asia/Kolkata", "Asia/Kathmandu", "Australia/Lord_Howe"];

/// In six days around the end of a month, in which Lord Howe's clocks go back by half an hour.
fn random_time(random: &mut fastrand::Rng) -> Time {
    let (step, ms) = (random.choice([1, 900_000, 3_600_000]).unwrap(), random.i64(0..6 * Time::DAY_MS));
    Time::from_unix_ms(time("2026-03-30T00:00:00Z").unix_ms() + ms / step * step)
}

fn random_row(random: &mut fastrand::Rng) -> Row {
    let mut orgs = ORGS.map(Name::from).to_vec();
    random.shuffle(&mut orgs);
    orgs.truncate(random.usize(0..=5));
    let [user, plan, model, provider, policy, run, tag, passed] =
        [(); 8].map(|()| random.choice(VALUES).filter(|value| !value.is_empty()).map(Name::from));
    let passed =
        passed.map(|name| PassedOver { provider: name.clone(), model: name, rate_limits: 1, ..<_>::default() });
    let time = random_time(random);
    Row {
        id: RowId::new(time, random.u64(..), random.u32(..)),
        time,
        user: Some(user.unwrap_or("three".into())),
        org: orgs.pop(),
        parents: orgs,
        plan,
        model,
        provider,
        policy: policy.unwrap_or_default(),
        run,
        tags: tag.map(|value| ("t".into(), value)).into_iter().collect(),
        passed_over: passed.into_iter().collect(),
        model_requested: Some("\0".into()),
        outcome: random.choice([Outcome::Served, Outcome::ProviderError]).unwrap(),
        cost_usd: Money::from_nanodollars(random.i64(0..1000)),
        markup_percent: random.choice(["0%", "33%"]).unwrap().parse().unwrap(),
        ..call("2026-01-01T00:00:00Z", "", "")
    }
}

/// The values that a row has for a field. Only `org` can have several.
fn values_of(row: &Row, field: &str, zone: &TimeZone) -> Vec<String> {
    let date = |format| row.time.in_zone(zone).strftime(format).to_string();
    let name = |name: Option<&Name>| name.map(Name::to_string).unwrap_or_default();
    let mut values = vec![match field {
        "user" => name(row.user.as_ref()),
        "org" | "own_org" => name(row.org.as_ref()),
        "plan" => name(row.plan.as_ref()),
        "model" => name(row.model.as_ref()),
        "provider" => name(row.provider.as_ref()),
        "policy" => row.policy.to_string(),
        "run" => name(row.run.as_ref()),
        "tag:t" => name(row.tags.get("t")),
        "outcome" => row.outcome.as_str().to_owned(),
        "hour" => date("%FT%H:00%:z"),
        "day" => date("%F"),
        _ => date("%Y-%m"),
    }];
    values.extend(row.parents.iter().filter(|_| field == "org").map(Name::to_string));
    values
}

/// A report, as plain values.
struct Question {
    by: Vec<&'static str>,
    tests: BTreeMap<&'static str, Vec<String>>,
    window: Window,
    zone: TimeZone,
}

impl Question {
    fn random(random: &mut fastrand::Rng) -> Self {
        let mut tests = BTreeMap::<_, Vec<_>>::new();
        for _ in 0..random.usize(0..4) {
            // Users and orgs have sums of their own, so they are asked about most.
            let field = FIELDS[random.usize(..9).min(random.usize(..12))];
            let value = if field.ends_with("org") { random.choice(ORGS) } else { random.choice(VALUES) };
            tests.entry(field).or_default().push(value.filter(|_| random.u8(..8) > 0).unwrap_or("").to_owned());
        }
        let count = random.usize(0..3);
        let mut by = random.choose_multiple(FIELDS, count);
        by.extend(Some("hour").filter(|hour| !by.contains(hour) && random.u8(..3) == 0));
        let [one, other] = [random_time(random), random_time(random)];
        let window =
            if random.u8(..4) == 0 { Window::ALL_TIME } else { Window { start: one.min(other), end: one.max(other) } };
        Self { by, tests, window, zone: TimeZone::get(random.choice(ZONES).unwrap()).unwrap() }
    }

    fn filter(&self) -> Filter {
        let tests = self.tests.iter().flat_map(|(field, values)| values.iter().map(move |it| format!("{field}={it}")));
        Filter::read(&Vec::from_iter(tests)).unwrap()
    }

    fn keeps(&self, row: &Row) -> bool {
        let has = |field, wanted: &Vec<String>| values_of(row, field, &self.zone).iter().any(|it| wanted.contains(it));
        self.window.contains(row.time) && self.tests.iter().all(|(field, wanted)| has(field, wanted))
    }

    /// Each group's figures and its users.
    fn plain_sums(&self, rows: &[Row]) -> BTreeMap<Vec<String>, (Figures, BTreeSet<Option<Name>>)> {
        let mut sums = BTreeMap::<_, (Figures, BTreeSet<_>)>::new();
        for row in rows.iter().cloned().chain(rows.iter().flat_map(rate_limits_elsewhere)).filter(|row| self.keeps(row))
        {
            let mut orgs = values_of(&row, if self.by.contains(&"org") { "org" } else { "own_org" }, &self.zone);
            while orgs.len() > 1 && self.tests.get("org").is_some_and(|tops| !tops.contains(orgs.last().unwrap())) {
                orgs.pop();
            }
            for org in orgs {
                let value =
                    |field| if field == "org" { org.clone() } else { values_of(&row, field, &self.zone).remove(0) };
                let (figures, users) = sums.entry(self.by.iter().copied().map(value).collect()).or_default();
                figures.add(&Figures::of(&row).unwrap(), 1);
                users.extend((row.count > 0).then(|| row.user.clone()));
            }
        }
        sums
    }
}

async fn reports_equal_plain_sums_of_rows(rig: Rig) {
    let mut random = fastrand::Rng::with_seed(18);
    let rows: Vec<_> = (0..600).map(|_| random_row(&mut random)).collect();
    for batch in rows.chunks(200) {
        record(&rig, batch.to_vec()).await;
    }
    let all = History::new(rig.running.db.clone(), rig.running.settings.current());
    for seed in 0..200 {
        let question = Question::random(&mut fastrand::Rng::with_seed(seed));
        let (filter, Question { by, window, zone, .. }) = (question.filter(), &question);
        let history = History { filter: filter.clone(), window: *window, zone: zone.clone(), ..all.clone() };
        let mut expected = question.plain_sums(&rows);
        for line in history.report(&Field::list(&by.join(",")).unwrap()).await.unwrap() {
            let values = Vec::from_iter(line.values.iter().map(|value| value.clone().unwrap_or_default().to_string()));
            let (figures, users) = expected.remove(&values).unwrap_or_else(|| panic!("seed {seed}: {line:?}"));
            assert_eq!(line.figures, figures, "seed {seed}: {values:?}");
            assert!(!by.contains(&"policy") || line.users == users.len() as i64, "seed {seed}: {line:?}");
        }
        assert_eq!(expected, BTreeMap::new(), "seed {seed}");

        let (from, to, conditions) = (Some(window.start), Some(window.end), filter.conditions().collect());
        let query = Query { from, to, conditions, ..Query::default() };
        let found = Reader::new(all.db.clone(), query).next_page().await.unwrap();
        let logged: BTreeSet<_> = found.iter().filter(|row| filter.keeps(row)).map(|row| row.id).collect();
        assert_eq!(logged, rows.iter().filter(|row| question.keeps(row)).map(|row| row.id).collect(), "seed {seed}");
    }
    for org in ORGS {
        let query = Query { org: Some(org.into()), ..Query::default() };
        let within = rows.iter().filter(|row| values_of(row, "org", &TimeZone::UTC).iter().any(|it| it == org));
        assert_eq!(Reader::new(all.db.clone(), query).next_page().await.unwrap().len(), within.count(), "{org}");
    }
}

#[tokio::test]
async fn any_report_equals_a_plain_sum_of_rows() {
    reports_equal_plain_sums_of_rows(Rig::start(roomy()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn any_report_equals_a_plain_sum_of_rows_on_postgres() {
    reports_equal_plain_sums_of_rows(Rig::on_postgres(roomy()).await).await;
}
