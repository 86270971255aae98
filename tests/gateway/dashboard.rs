//! The dashboard's sessions and guards, and what its pages say of single cases.

use serde_json::json;

use crate::rig::*;

pub const PAGES: [&str; 19] = [
    "/",
    "/spend",
    "/spend?by=org&csv=spend",
    "/calls",
    "/calls?csv=calls",
    "/limits",
    "/margins",
    "/providers",
    "/users",
    "/orgs",
    "/user?id=ada",
    "/org?id=acme",
    "/keys",
    "/batches",
    "/at-risk",
    "/audit",
    "/policy",
    "/policy/history",
    "/policy/version?number=1",
];

/// The figure on the card with this name.
pub fn stat(page: &str, name: &str) -> String {
    let shown = between(page, &format!("<dt>{name}</dt><dd>"), "<small>");
    shown.trim_end_matches("</a>").rsplit('>').next().unwrap().to_owned()
}

#[tokio::test]
async fn pages_need_a_session_which_ends_with_signing_out_or_with_time() {
    let rig = Rig::configured(roomy(), json!({ "admin": { "banner": "Staging" } })).await;
    rig.chat().await;
    let stranger = Browser { client: &rig, cookie: format!("spendgate_session_x={ADMIN_TOKEN}") };
    let refused = stranger.follow(stranger.post("/sign-in", &[("token", APP_KEY)]).await).await;
    assert!(refused.status == 401 && refused.text.contains("not an admin token") && refused.text.contains("Staging"));
    let (one, other) = (Browser::signed_in(&rig, ADMIN_TOKEN).await, Browser::signed_in(&rig, ADMIN_TOKEN).await);
    for page in PAGES {
        assert_eq!([stranger.get(page).status().await, one.get(page).status().await], [401, 200], "{page}");
    }
    assert_eq!(one.get("/admin/keys").status().await, 401);
    assert_eq!(one.post("/sign-out", &[]).header("sec-fetch-site", "cross-site").status().await, 403);
    one.post("/sign-out", &[("form_token", "from an earlier sign-in")]).await;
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
async fn two_installations_on_one_host_have_cookies_of_their_own() {
    let rigs = [Rig::start(roomy()).await, Rig::start(roomy()).await];
    let mut cookies = Vec::new();
    for rig in &rigs {
        let signed_in = Browser::new(rig).post("/sign-in", &[("token", ADMIN_TOKEN)]).header("host", "same").await;
        cookies.push(Browser::given(rig, &signed_in).cookie);
    }
    assert_ne!(between(&cookies[0], "", "="), between(&cookies[1], "", "="));
    let [one, other] = [0, 1].map(|index| Browser { client: &rigs[index], cookie: cookies.join("; ") });
    one.post("/sign-out", &[]).await;
    assert_eq!([one.get("/").status().await, other.get("/").status().await], [401, 200]);
}

#[tokio::test]
async fn a_wrong_address_gets_a_page_and_the_api_keeps_its_json() {
    let rig = Rig::configured(roomy(), json!({ "admin": { "banner": "Staging" } })).await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    for (path, status, words) in [
        ("/spnd", 404, "no page at this address"),
        ("/sign-out", 405, "no page at this address"),
        ("/?from=soon", 400, "`from`"),
        ("/spend?where=colour=red", 400, "colour"),
        ("/users?users.sort=height", 400, "height"),
        ("/calls?only=best", 400, "best"),
        ("/calls?after=x", 400, "`after`"),
        ("/user", 400, "lacks its `id`"),
        ("/user?id=%00", 400, "NUL"),
        ("/call?id=01a2b1bd-ba48-7779-8187-f3813b5e01bc", 404, "has no call"),
    ] {
        let page = browser.get(path).await;
        assert_eq!(page.status, status, "{path}");
        assert!(["<h1>", "Staging", words].iter().all(|part| page.text.contains(part)), "{path}: {}", page.text);
    }
    assert_eq!(browser.get("/admin/user").await.json()["error"]["code"], "not_found");
}

#[tokio::test]
async fn callers_text_stays_text() {
    let rig = Rig::start(budget("limit: $0.01")).await;
    let name = "=1\"><b id=x>&'";
    rig.chat().user(name).naming("org", name).times(2).await;
    rig.chat().user(name).naming("org", name).model(name).await;
    let id = rig.rows(3).await[0].id;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let query = url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>();
    let paths = ["/?", "/calls?", "/users?", "/user?id=", "/org?id=", "/spend?search=", "/limits?where=user="];
    let mut pages = vec![browser.get(&format!("/call?id={id}")).await.text];
    for path in paths.into_iter().chain(["/block?kind=user&id="]) {
        pages.push(browser.get(&format!("{path}{query}")).await.text);
    }
    pages.push(browser.send("/policy/draft", &[("base", "1"), ("text", &format!("</textarea>{name}"))]).await.text);
    assert!(pages.iter().all(|page| page.contains("b id=x") && !page.contains("<b id=x")), "{pages:#?}");
    for path in ["/spend?csv=spend", "/calls?csv=calls", "/users?csv=users"] {
        assert!(browser.get(path).await.text.contains("\"'=1\"\"><b id=x>&'\""), "{path}");
    }
    let command =
        between(&browser.read(&format!("/spend?where=user={query}")).await, "class=\"command\">", "</code>").to_owned();
    assert_eq!(shlex::split(&command).unwrap().last(), Some(&format!("user={name}")));
}

async fn check_the_forecast(rig: Rig) {
    let overview = async |query: &str| Browser::signed_in(&rig, ADMIN_TOKEN).await.read(&format!("/{query}")).await;
    assert!(overview("").await.contains("Point your SDK"));
    // $1 each noon from the 6th to the 15th, and then 16 days to go.
    for day in 6..=15 {
        rig.set_time(&format!("2027-01-{day:02}T12:40:00Z"));
        rig.chat().cap(10_000).await;
        rig.rows(day - 5).await;
        if day == 6 {
            rig.pass_seconds(3 * 3600);
            assert!(overview("").await.contains("At the pace of the last 3 hours, since the first call"));
        }
    }
    rig.set_time("2027-01-16T00:00:00Z");
    let page = overview("").await;
    assert_eq!([stat(&page, "Spent"), stat(&page, "Month-end forecast")], ["$10.00", "$26.00"]);
    assert!(page.contains("Backstop, $2.00 a day") && page.contains("At the pace of the last 7 days<"), "{page}");
    assert!(overview("user?id=ada").await.contains("15 Jan 2027, 12:40"));
    rig.set_time("2027-03-01T00:00:00Z");
    let page = overview("").await;
    assert!(page.contains("No calls: March 2027") && page.contains("January 2027") && !page.contains("Point your SDK"));
}

fn with_backstop() -> PolicyText {
    roomy().and("global: { budgets: { backstop: { limit: $2, resets: daily } } }")
}

#[tokio::test]
async fn the_forecast_carries_on_at_the_pace_that_it_names() {
    check_the_forecast(Rig::start(with_backstop()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn it_does_on_postgres_too() {
    check_the_forecast(Rig::on_postgres(with_backstop()).await).await;
}

#[tokio::test]
async fn calls_that_a_provider_keeps_turning_away_count_as_failed_and_not_as_refused() {
    let retry = json!({ "providers": { "openai": { "retry": { "attempts": 2 } } } });
    let rig = Rig::configured(roomy(), retry).await;
    rig.provider().always(Reply::error(429, "rate_limit_exceeded").header("retry-after-ms", 1));
    assert_eq!(statuses(&rig.chat().at_once(5).await), [503; 5]);
    let attempts = rig.rows(5).await.iter().map(|row| row.attempts).sum::<u32>().to_string();
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    for path in ["/", "/limits", "/spend", "/user?id=ada"] {
        let page = browser.read(path).await;
        assert_eq!(["Calls", "Refused", "Failed"].map(|name| stat(&page, name)), ["5", "0", "5"], "{path}");
    }
    assert!(
        browser
            .read("/limits")
            .await
            .contains(&format!("0 in calls that were then served, {attempts} in calls that failed"))
    );
    let line = &rig.ask("report --view limits").await[0];
    assert_eq!(json!([line["refused"], line["failed"], line["rate_limits"].to_string()]), json!([0, 5, attempts]));
    eventually("the alert", async || browser.read("/providers").await.contains("answered 429 more than")).await;
    // Later, only its last attempt speaks against it.
    rig.pass_seconds(3600);
    assert!(!browser.read("/providers").await.contains("healthy"));
    rig.provider().always(Reply::default());
    rig.chat().await;
    eventually("the pause to end", async || browser.read("/providers").await.contains("healthy")).await;
}

#[tokio::test]
async fn a_user_whom_the_backstop_refused_is_shown_with_their_sentence_and_that_budget() {
    let rig = Rig::start(roomy().and("global: { budgets: { backstop: { limit: $0.01, resets: daily } } }")).await;
    rig.chat().user("bob").await;
    let sentence = rig.chat().await.fails_with(402, "budget_exceeded")["message"].as_str().unwrap().to_owned();
    rig.chat().model("a prompt's secret").await;
    let rows = rig.rows(3).await;
    assert_eq!(rows[2].error_message, None);
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let page = browser.read("/user?id=ada").await;
    assert!(page.contains(&sentence) && page.contains("100% used by everyone"), "{page}");
    assert!(browser.read(&format!("/call?id={}", rows[1].id)).await.contains(&sentence));
}

#[tokio::test]
async fn a_plan_from_a_header_or_a_key_is_shown_in_a_month_with_no_calls() {
    let policy = roomy().and_plan("pro", &monthly("limit: $77")).and_plan("closed", &monthly("limit: $0"));
    let keys = json!([{ "name": "web", "secret": APP_KEY }, { "name": "k", "secret": USER_KEY, "user": "configured", "plan": "pro" }]);
    let rig = Rig::configured(policy, json!({ "keys": keys })).await;
    let make_key = async |fields| rig.administer("POST /admin/keys", fields).await.json();
    rig.chat().user("named").naming("plan", "pro").await;
    rig.chat().user("refused").naming("plan", "closed").await;
    make_key(json!({ "name": "a", "user": "silent", "plan": "pro" })).await;
    let revoked = make_key(json!({ "name": "b", "user": "former", "plan": "pro" })).await;
    rig.administer(&format!("DELETE /admin/keys/{}", revoked["id"].as_str().unwrap()), json!(null)).await;
    rig.administer("PATCH /admin/users/outranked", json!({ "plan": "free" })).await;
    let app = make_key(json!({ "name": "c", "plan": "pro" })).await;
    rig.chat().key(app["secret"].as_str().unwrap()).user("outranked").await;
    // A key that its user doesn't call with changes nothing.
    make_key(json!({ "name": "d", "user": "upgraded", "plan": "free" })).await;
    rig.chat().user("upgraded").await;
    rig.rows(4).await;
    rig.pass_seconds(1);
    rig.administer("PATCH /admin/users/upgraded", json!({ "plan": "pro" })).await;
    make_key(json!({ "name": "e", "user": "upgraded", "plan": "closed", "org": "other" })).await;
    rig.set_time("2027-04-02T00:00:00Z");
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    for user in ["named", "silent", "configured", "outranked", "upgraded", "refused", "former"] {
        let plan =
            [("refused", "closed"), ("former", "free")].into_iter().find(|it| it.0 == user).map_or("pro", |it| it.1);
        let page = browser.read(&format!("/user?id={user}")).await;
        assert_eq!((between(&page, "id=\"plan\">", "<"), page.contains("of $77.00")), (plan, plan == "pro"), "{user}");
    }
}
