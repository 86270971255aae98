//! Each page's figures against `report`'s, and each figure against the calls that it opens, on a ledger of every kind of row.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use serde_json::json;
use spendgate::events::{PassedOver, Row};
use spendgate::types::{AtRisk, Money, Name, Risk, RowId};

use crate::dashboard::stat;
use crate::rig::*;

/// The zone's days begin off the hour, and the ranges cross a month's end.
const RANGES: [&str; 3] =
    ["month=2027-01", "from=2026-12-28&to=2027-01-04", "from=2027-01-02T05:10&to=2027-01-03T01:00"];
const PAGES: [&str; 15] = [
    "/spend?by=user",
    "/spend?by=org",
    "/spend?by=model&where=plan=pro",
    "/spend?by=provider&where=org=holding",
    "/spend?by=key&where=tag:team=ads",
    "/spend?by=tag:team",
    "/spend?by=day&where=limit=monthly",
    "/spend?by=outcome&where=user=",
    "/limits?",
    "/limits?where=task=chat",
    "/margins?",
    "/providers?",
    "/at-risk?",
    "/org?id=holding",
    "/user?id=user-1",
];

type Lines = Vec<BTreeMap<String, String>>;

fn random_row(random: &mut Rng, number: u64) -> Row {
    let time = time("2026-12-20T00:00:00Z") + Duration::from_secs(random.u64(..20 * 86_400));
    let mut pick = |names: &[&str]| Some(Name::from(*random.choice(names).unwrap())).filter(|name| !name.is_empty());
    let (org, model) = (pick(&["", "acme", "globex", "holding"]), pick(&["standard", "cheap"]));
    let asked = Row {
        id: RowId::new(time, number, 1),
        time,
        count: 1,
        key: pick(&["web", "jobs"]),
        user: pick(&["", "user-1", "user-2", "user-3", "user-4"]),
        parents: Vec::from_iter(org.iter().filter(|org| *org == "acme").map(|_| "holding".into())),
        org,
        plan: pick(&["free", "pro"]),
        task: pick(&["chat", "search"]),
        tags: pick(&["", "ads", "maps"]).map(|team| ("team".into(), team)).into_iter().collect(),
        route: "chat".into(),
        model_requested: Some("standard".into()),
        usage_source: UsageSource::None,
        ..Row::default()
    };
    let degraded = Vec::from_iter(model.iter().filter(|model| *model == "cheap").map(|_| "model".into()));
    let (limit, provider) = (degraded.first().map(|_| "monthly".into()), pick(&["openai", "azure"]));
    let deployment = pick(&["azure/east", "azure/west"]).filter(|_| provider.as_deref() == Some("azure"));
    let sent =
        Row { provider, deployment, model, degraded, limit, attempts: 1, first_byte_ms: Some(300), ..asked.clone() };
    let cost_usd = Money::from_nanodollars(random.i64(1..90_000_000));
    let served = Row {
        usage_source: UsageSource::Provider,
        input_tokens: 90,
        cached_input_tokens: 30,
        output_tokens: 7,
        cost_usd,
        ..sent.clone()
    };
    let refused = |code: &str, limit: Option<&str>, count| Row {
        outcome: Outcome::Refused,
        error_code: Some(code.into()),
        limit: limit.map(Into::into),
        count,
        ..asked.clone()
    };
    let passed = PassedOver {
        provider: "vertex".into(),
        model: "thinker".into(),
        rate_limits: 1,
        attempts: 1,
        ..<_>::default()
    };
    let at_risk = AtRisk { provider: Risk { usd: cost_usd, tokens: 5 }, ..AtRisk::default() };
    match random.u8(..16) {
        0 => refused("budget_exceeded", Some("monthly"), 3),
        1 => refused("rate_limited", Some("monthly"), 1),
        2 => refused("rate_limited", Some("rate"), 2),
        3 => refused("forbidden", None, 1),
        4 => refused("rate_limited", None, 1),
        5 => refused("loop_detected", Some("loops"), 1),
        6 => Row { outcome: Outcome::ProviderError, provider_rate_limits: 1, ..sent },
        7 => Row { outcome: Outcome::ProviderError, at_risk, ..sent },
        8 => Row { passed_over: vec![passed], attempts: 2, ..served },
        _ => served,
    }
}

fn lines(csv: &str) -> Lines {
    csv::Reader::from_reader(csv.as_bytes()).deserialize().map(Result::unwrap).collect()
}

fn sum(lines: &Lines, column: &str) -> u64 {
    lines.iter().map(|line| line[column].parse::<u64>().unwrap()).sum()
}

fn printed(rig: &Rig, command: &str) -> Lines {
    let words = shlex::split(command).unwrap();
    let finished = rig.site.run(&format!("{} --format csv", words[1..].join(" ")));
    assert_eq!(finished.code, Some(0), "{command}: {finished:?}");
    lines(&finished.stdout)
}

/// Holds each table that names a command to what that prints, in the columns that both have. Returns how many there were.
async fn check_tables(rig: &Rig, browser: &Browser<'_>, page: &str) -> usize {
    let tables = Vec::from_iter(page.split("<div class=\"under\">").skip(1).map(|under| between(under, "", "</div>")));
    let mut checked = 0;
    for under in tables.into_iter().filter(|under| under.contains("class=\"command\"")) {
        let (download, command) =
            (between(under, "</p>\n    <a href=\"", "\""), between(under, "\"command\">", "</code>"));
        let (shown, printed) = (lines(&browser.read(download).await), printed(rig, command));
        let columns = Vec::from_iter(shown[0].keys().filter(|column| printed[0].contains_key(*column)));
        assert!(columns.len() >= 2, "{command}");
        // Some tables leave out, or add, lines with nothing in their own columns.
        let figures = |lines: &Lines| {
            let values = lines.iter().map(|line| Vec::from_iter(columns.iter().map(|column| line[*column].clone())));
            BTreeSet::from_iter(
                values.filter(|values| values.iter().any(|it| it.parse::<f64>().is_ok_and(|it| it != 0.0))),
            )
        };
        assert_eq!(figures(&shown), figures(&printed), "{download} against {command}, in {columns:?}");
        checked += 1;
    }
    checked
}

/// Follows some of the counts that link to calls, and counts those.
async fn check_drill_downs(browser: &Browser<'_>, page: &str, random: &mut Rng) -> usize {
    let links = page.split("<a href=\"/calls?").skip(1).filter_map(|link| {
        Some((between(link, "", "\""), between(link, ">", "<").replace(',', "").parse::<u64>().ok()?))
    });
    let links = random.choose_multiple(links, 8);
    for (query, count) in &links {
        let calls = lines(&browser.read(&format!("/calls?{query}&csv=calls")).await);
        assert_eq!(sum(&calls, "count"), *count, "{query}");
    }
    links.len()
}

async fn check_figures(rig: Rig) {
    let mut random = Rng::with_seed(19);
    (0..1500).for_each(|number| record_row(&rig.running, random_row(&mut random, number)));
    rig.administer("PATCH /admin/orgs/acme", json!({ "parent": "holding" })).await;
    rig.ledger().await;
    let (browser, mut checked) = (Browser::signed_in(&rig, ADMIN_TOKEN).await, [0, 0]);
    for range in RANGES {
        for path in PAGES {
            let page = browser.read(&format!("{path}&{range}")).await;
            checked[0] += check_tables(&rig, &browser, &page).await;
            checked[1] += check_drill_downs(&browser, &page, &mut random).await;
        }
        let spend = browser.read(&format!("/spend?by=org&{range}")).await;
        let by_org = printed(&rig, between(&spend, "\"command\">", "</code>"));
        let cost: Money = by_org.iter().map(|line| usd(&line["cost_usd"])).sum();
        for path in ["/?", "/spend?by=org", "/limits?"] {
            let page = browser.read(&format!("{path}&{range}")).await;
            for name in ["Calls", "Degraded", "Refused", "Failed"] {
                assert_eq!(stat(&page, name), sum(&by_org, &name.to_lowercase()).to_string(), "{path} {name}");
            }
        }
        let overview = browser.read(&format!("/?{range}")).await;
        let is_near = |shown: f64, most_off: f64| (shown - cost.nanodollars() as f64 / 1e9).abs() <= most_off;
        let dollars = |text: &str| text.rsplit('$').next().unwrap().trim().parse::<f64>().unwrap();
        assert!(is_near(dollars(&stat(&overview, "Spent")), 0.005));
        for ranking in overview.split("<ol class=\"gauges\">").skip(1).map(|rest| between(rest, "", "</ol>")) {
            let amounts = ranking.split("</span></p>").filter(|part| part.contains('$')).map(dollars);
            assert!(is_near(amounts.sum(), 0.04), "{ranking}");
        }
        let bars = between(&overview, "<ol aria-label", "</ol>").split("Spent <b>").skip(1);
        assert!(is_near(bars.map(|bar| dollars(between(bar, "", "<"))).sum(), 0.1));

        let fired = lines(&browser.read(&format!("/limits?{range}&csv=fired")).await);
        let savings = lines(&browser.read(&format!("/margins?{range}&csv=savings")).await);
        assert_eq!(
            [sum(&fired, "refused"), sum(&fired, "degraded")],
            [sum(&by_org, "refused"), sum(&by_org, "degraded")]
        );
        assert_eq!(sum(&savings, "calls"), sum(&by_org, "degraded"));
        assert!(fired.iter().map(|line| line["refused"].parse::<u64>().unwrap()).rev().is_sorted());
    }
    assert!(checked[0] >= 50 && checked[1] >= 200, "{checked:?}");
    check_paging(&rig, &browser).await;
}

/// Each order, page by page, has every call that `log` has, once.
async fn check_paging(rig: &Rig, browser: &Browser<'_>) {
    let first = "/calls?from=0&where=org=holding&where=provider=azure";
    let logged = printed(rig, between(&browser.read(first).await, "\"command\">", "</code>"));
    let ids = |lines: &Lines| Vec::from_iter(lines.iter().map(|line| line["id"].clone()));
    let mut by_cost = logged.clone();
    by_cost.sort_by_key(|line| std::cmp::Reverse((usd(&line["cost_usd"]), line["id"].clone())));
    for (sort, expected) in
        [("time", ids(&logged)), ("-time", ids(&logged).into_iter().rev().collect()), ("-cost_usd", ids(&by_cost))]
    {
        let (mut next, mut found) = (Some(format!("{first}&calls.sort={sort}")), Vec::new());
        while let Some(address) = next {
            let page = browser.read(&address).await;
            found.extend(page.split("href=\"/call?").skip(1).map(|link| between(link, "id=", "\"").to_owned()));
            next = page.split_once("#calls\">Next<").map(|(before, _)| before.rsplit('"').next().unwrap().to_owned());
        }
        assert!(found.len() > 100 && found == expected, "{sort}: {} of {}", found.len(), expected.len());
    }
}

fn policy() -> PolicyText {
    budget("limit: $1").and_plan("pro", "price: $1").and("timezone: Asia/Kolkata")
}

#[tokio::test]
async fn every_page_agrees_with_report_and_with_the_calls_behind_it() {
    check_figures(Rig::start(policy()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn it_does_on_postgres_too() {
    check_figures(Rig::on_postgres(policy()).await).await;
}

#[tokio::test]
async fn a_search_that_has_done_its_share_of_work_goes_on_from_where_it_stopped() {
    let rig = Rig::start(roomy()).await;
    // Folded refusals make each day look as if it had many rows to scan.
    for day in 0..6 {
        let time = time("2027-01-02T10:00:00Z") + Duration::from_hours(24 * day);
        let (run, id) = (Some(if day % 5 == 0 { "wanted" } else { "other" }.into()), RowId::new(time, day, 1));
        let row = Row {
            id,
            time,
            run,
            count: 200_000,
            org: Some("acme".into()),
            user: Some("ada".into()),
            outcome: Outcome::Refused,
            ..Row::default()
        };
        record_row(&rig.running, Row { usage_source: UsageSource::None, ..row });
    }
    rig.ledger().await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    for sort in ["time", "-time"] {
        let (mut next, mut found) = (Some(format!("/calls?where=run=wanted&calls.sort={sort}")), Vec::new());
        while let Some(address) = next {
            let page = browser.read(&address).await;
            found.push(page.matches("href=\"/call?").count());
            next =
                page.split_once("#calls\">Search on<").map(|(before, _)| before.rsplit('"').next().unwrap().to_owned());
        }
        assert_eq!(found, [1, 0, 1]);
    }
    for (filter, calls) in [("run=wanted", 2), ("org=acme", 6)] {
        assert_eq!(lines(&browser.read(&format!("/calls?where={filter}&csv=calls")).await).len(), calls);
    }
}

#[tokio::test]
async fn a_download_gets_past_days_that_are_each_more_than_one_search() {
    let rig = Rig::start(roomy()).await;
    for hour in 0..72 {
        let time = time("2027-01-02T00:10:00Z") + Duration::from_hours(hour);
        let row =
            Row { id: RowId::new(time, hour, 1), time, count: 1_000_000, org: Some("acme".into()), ..Row::default() };
        record_row(&rig.running, Row { outcome: Outcome::Refused, usage_source: UsageSource::None, ..row });
    }
    rig.ledger().await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    for sort in ["time", "-time"] {
        assert_eq!(lines(&browser.read(&format!("/calls?where=org=acme&calls.sort={sort}&csv=calls")).await).len(), 72);
    }
}
