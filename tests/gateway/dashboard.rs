//! The dashboard's guards and figures, and a tour of it in a browser.

use std::process::Command;

use serde_json::json;
use tempfile::TempDir;

use crate::rig::*;

const PAGES: [&str; 7] = ["/", "/spend", "/spend?by=org", "/limits", "/margins", "/policy", "/user?id=ada"];

#[tokio::test]
async fn pages_need_a_session_which_ends_with_signing_out_or_with_time() {
    let rig = Rig::start(roomy()).await;
    rig.chat().await;
    let stranger = Browser { client: &rig, cookie: format!("spendgate_session={ADMIN_TOKEN}") };
    assert_eq!(stranger.post("/sign-in", &[("token", APP_KEY)]).status().await, 401);
    let (one, other) = (Browser::signed_in(&rig, ADMIN_TOKEN).await, Browser::signed_in(&rig, ADMIN_TOKEN).await);
    for page in PAGES {
        assert_eq!([stranger.get(page).status().await, one.get(page).status().await], [401, 200], "{page}");
    }
    assert_eq!(one.get("/admin/keys").status().await, 401);
    one.post("/sign-out", &[("form_token", &one.form_token("/").await)]).await;
    assert_eq!([one.get("/").status().await, other.get("/").status().await], [401, 200]);
    rig.pass_seconds(12 * 3600);
    assert_eq!(other.get("/").status().await, 401);

    for (next, led_to) in [("/user?id=ada", "/user?id=ada"), ("//elsewhere.invalid", "/"), ("/\\x", "/"), ("/\n", "/")]
    {
        let answer = stranger.post("/sign-in", &[("token", ADMIN_TOKEN), ("next", next)]).await;
        assert_eq!(answer.header("location"), Some(led_to));
    }
}

#[tokio::test]
async fn a_top_up_needs_our_own_form_and_the_billing_role_and_counts_once() {
    let tokens = json!({ "admin": { "tokens": [{ "name": "finance", "secret": "only-reads", "role": "read" }] } });
    let rig = Rig::configured(budget("limit: $0.01"), tokens).await;
    let (admin, reader) = (Browser::signed_in(&rig, ADMIN_TOKEN).await, Browser::signed_in(&rig, "only-reads").await);
    let (own, readers) = (admin.form_token("/").await, reader.form_token("/").await);
    let top_up = |browser: &Browser, token: &str| {
        browser
            .post("/user?id=ada", &[("form_token", token), ("once", "1"), ("budget", "monthly"), ("amount", "$0.01")])
    };
    for refused in [
        top_up(&admin, ""),
        top_up(&admin, &readers),
        top_up(&admin, &own).header("sec-fetch-site", "same-site"),
        top_up(&admin, &own).header("origin", "http://elsewhere.invalid"),
        top_up(&reader, &readers),
    ] {
        assert_eq!(refused.status().await, 403);
    }
    assert_eq!(rig.chat().times(2).await, [200, 402]);
    assert_eq!(top_up(&admin, &own).times(2).await, [303; 2]);
    assert_eq!(rig.chat().times(2).await, [200, 402]);
}

#[tokio::test]
async fn callers_text_stays_text() {
    let rig = Rig::start(budget("limit: $0.01")).await;
    let name = "\"><b id=x>&";
    rig.chat().user(name).naming("org", name).times(2).await;
    rig.chat().user(name).naming("org", name).model(name).await;
    rig.rows(3).await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let overview = browser.get("/").await.text;
    let links = ["/user?", "/org?"].map(|path| format!("{path}{}", between(&overview, path, "\"")));
    let searched = format!("/spend?search={}", between(&overview, "/user?id=", "\""));
    let mut pages = vec![overview];
    for path in links.iter().chain([&searched]) {
        pages.push(browser.get(path).await.text);
    }
    let draft =
        [("form_token", &*browser.form_token("/").await), ("days", "1"), ("text", &format!("</textarea>{name}"))];
    pages.push(browser.post("/policy", &draft).await.text);
    assert!(pages.iter().all(|page| page.contains("b id=x") && !page.contains("<b id=x")), "{pages:#?}");
}

async fn check_the_forecast(rig: Rig) {
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    assert!(browser.get("/").await.text.contains("No calls in January 2027 yet"));
    // $1 each noon from the 6th to the 15th, and then 16 days to go.
    for day in 6..=15 {
        rig.set_time(&format!("2027-01-{day:02}T12:00:00Z"));
        rig.chat().cap(10_000).await;
    }
    rig.rows(10).await;
    rig.set_time("2027-01-16T00:00:00Z");
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let page = browser.get("/").await.text;
    let stat = |name: &str| between(&page, &format!("<dt>{name}</dt><dd>"), "<");
    assert_eq!([stat("Spent"), stat("Month-end forecast")], ["$10.00", "$26.00"]);
    assert!(page.contains("Backstop, $2.00 a day"), "{page}");
    assert!(browser.get("/user?id=ada").await.text.contains("15 Jan 12:00"));
}

fn with_backstop() -> PolicyText {
    roomy().and("global: { budgets: { backstop: { limit: $2, resets: daily } } }")
}

#[tokio::test]
async fn the_forecast_carries_on_at_the_last_weeks_pace() {
    check_the_forecast(Rig::start(with_backstop()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn it_does_on_postgres_too() {
    check_the_forecast(Rig::on_postgres(with_backstop()).await).await;
}

#[tokio::test]
#[ignore = "needs `chromium`, and `python3` with the packages in tests/browser/requirements.txt"]
async fn every_page_works_in_a_browser_on_a_laptop_and_a_phone() {
    let home = TempDir::new().unwrap();
    let arguments = ["demo", "--port", "0", "--days", "2"];
    let mut demo = Process::start(spendgate(home.path()).args(arguments), home.path().join("output.txt"));
    eventually("the demo to be ready", async || demo.output().contains("Ctrl-C")).await;
    let output = demo.output();
    let [url, token] = ["Dashboard:", "Token:"].map(|label| between(&output, label, "\n").trim());
    let finished = run(Command::new("python3").args(["tests/browser/dashboard.py", url, token]));
    assert_eq!(finished.code, Some(0), "{}", finished.stderr);
    assert_eq!(demo.stop_with("INT").await, Some(0));
}
