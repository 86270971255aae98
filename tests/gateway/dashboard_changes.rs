//! The dashboard's forms: who may send each, and that none acts twice or does other than it said.

use serde_json::{Value, json};

use crate::rig::*;

const ADA: [(&str, &str); 3] = [("kind", "user"), ("id", "ada"), ("back", "/user?id=ada")];
/// Each with the weakest role that may send it.
const ACTIONS: [(&str, &str); 14] = [
    ("/top-up", "billing"),
    ("/take-back", "billing"),
    ("/account", "billing"),
    ("/block", "admin"),
    ("/override", "admin"),
    ("/override/remove", "admin"),
    ("/keys/create", "admin"),
    ("/keys/revoke", "admin"),
    ("/batch/cancel", "admin"),
    ("/at-risk/release", "admin"),
    ("/policy/publish", "policy"),
    ("/policy/roll-back", "policy"),
    ("/policy/draft", "read"),
    ("/policy/discard", "read"),
];

fn with_roles() -> Value {
    let tokens = ["read", "billing", "policy"]
        .map(|role| json!({ "name": role, "secret": format!("{role}-token"), "role": role }));
    json!({ "admin": { "tokens": tokens } })
}

async fn for_ada(browser: &Browser<'_>, path: &str, fields: &[(&str, &str)]) -> Answer {
    browser.send(path, &[&ADA, fields].concat()).await
}

async fn account(rig: &Rig) -> Value {
    rig.administer("GET /admin/users/ada", Value::Null).await.json()
}

#[tokio::test]
async fn every_change_needs_its_role_and_a_form_of_this_session_from_this_site() {
    let rig = Rig::configured(roomy(), with_roles()).await;
    let admin = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let own = admin.form_token().await;
    for role in ["read", "billing", "policy"] {
        let browser = Browser::signed_in(&rig, &format!("{role}-token")).await;
        let others = browser.form_token().await;
        for (path, needed) in ACTIONS {
            assert_eq!(
                browser.send(path, &[]).await.status == 403,
                needed != role && needed != "read",
                "{role} {path}"
            );
            let post = |token: &str| admin.post(path, &[&ADA[..], &[("form_token", token)]].concat());
            for forged in [
                post(""),
                post(&others),
                post(&own).header("sec-fetch-site", "same-site"),
                post(&own).header("origin", "http://elsewhere.invalid"),
            ] {
                assert_eq!(forged.status().await, 403, "{path}");
            }
        }
    }
    let billing = Browser::signed_in(&rig, "billing-token").await;
    assert!(for_ada(&billing, "/account", &[("above", "acme")]).await.outcome().unwrap_err().contains("needs admin"));
    let from_older_tab = [&ADA[..], &[("form_token", "older")]].concat();
    let sent = admin
        .post("/block", &from_older_tab)
        .header("origin", "http://here")
        .header("sec-fetch-site", "same-origin")
        .await;
    assert!(admin.follow(sent).await.outcome().unwrap_err().contains("earlier sign-in"));
    // Looking at a confirmation changes nothing.
    admin.read("/block?kind=user&id=ada").await;
    assert_eq!(rig.administer("GET /admin/audit", Value::Null).await.json(), json!([]));
}

async fn check_sending_twice(rig: Rig) {
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let form = [("form_token", &*browser.form_token().await)];
    let top_up = "/top-up?kind=user&id=ada&budget=monthly&amount=%245&once=1";
    for address in [top_up, "/keys/create?name=app&once=2", "/block?kind=user&id=ada&once=3"] {
        assert_eq!(statuses(&browser.post(address, &form).at_once(4).await), [303; 4]);
    }
    // An old form, sent again, doesn't undo what was done since.
    for_ada(&browser, "/block", &[("lift", "1")]).await;
    browser.post("/block?kind=user&id=ada&once=3", &form).await;
    assert!(browser.read(top_up).await.contains("done already"));
    let again = [("budget", "monthly"), ("amount", "5.00")];
    assert!(for_ada(&browser, "/top-up", &again).await.outcome().unwrap_err().contains("same top-up was added"));
    let log = rig.administer("GET /admin/audit", Value::Null).await.json();
    let done = Vec::from_iter(log.as_array().unwrap().iter().map(|entry| entry["action"].as_str().unwrap()));
    assert_eq!(done, ["update", "update", "create_key", "grant"]);
    assert_eq!(for_ada(&browser, "/top-up", &[again[0], again[1], ("accept", "on")]).await.outcome(), Ok(()));
    assert_eq!(account(&rig).await["grants"].as_array().unwrap().len(), 2);
}

#[tokio::test]
async fn a_form_counts_once_however_it_is_sent_again() {
    check_sending_twice(Rig::start(roomy()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn it_does_on_postgres_too() {
    check_sending_twice(Rig::on_postgres(roomy()).await).await;
}

#[tokio::test]
async fn a_top_up_starts_on_the_budget_that_binds_and_names_its_amount_first() {
    let budgets = "budgets: { disk: { counts: storage, limit: 100MB }, monthly: { limit: $1 } }";
    let rig = Rig::start(plan(budgets).and("credits: { storage: { unit: MB } }")).await;
    rig.spend("storage", 50).await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let first_choice =
        async || between(&browser.read("/user?id=ada").await, "name=\"budget\">", "</option>").to_owned();
    assert!(first_choice().await.ends_with("disk: 50% of 100 MB used"));
    rig.administer(
        "POST /admin/users/ada/adjustments",
        json!({ "budget": "monthly", "amount": "$0.99", "reason": "test" }),
    )
    .await;
    assert!(first_choice().await.ends_with("monthly: 99% of $1.00 used"));

    for (budget, amount, question, is_risky) in [
        ("monthly", "5", "Add $5.00 to monthly?", false),
        ("monthly", "0.004", "Add $0.004 to monthly?", false),
        ("disk", "5", "Add 5 MB to disk?", false),
        ("monthly", "$5m", "Add $5,000,000.00 to monthly?", true),
    ] {
        let page = browser.read(&format!("/top-up?kind=user&id=ada&budget={budget}&amount={amount}")).await;
        assert!(page.contains(question) && page.contains("name=\"accept\"") == is_risky, "{page}");
        let sent = for_ada(&browser, "/top-up", &[("budget", budget), ("amount", amount)]).await;
        assert_eq!(sent.outcome().is_err(), is_risky, "{}", sent.text);
    }
    let larger = for_ada(&browser, "/override", &[("limit", "monthly"), ("size", "$5m")]).await;
    assert!(larger.outcome().unwrap_err().contains("20 times"));
    assert_eq!(account(&rig).await["grants"].as_array().unwrap().len(), 3);
}

#[tokio::test]
async fn an_account_form_changes_only_what_was_edited_in_it() {
    let rig = Rig::start(roomy().and_plan("pro", "")).await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let anchor = "2027-01-03T09:30:00.000Z";
    rig.administer("PATCH /admin/users/ada", json!({ "plan": "pro", "seats": 2, "billing_anchor": anchor })).await;
    let page = browser.read("/user?id=ada").await;
    assert!(page.matches(" selected>").count() == 1 && page.contains("\"pro\" selected>"), "{page}");
    let days = [("anchor", "2027-01-03"), ("anchor_was", "2027-01-03")];
    let stale = [
        ("plan", "free"),
        ("plan_was", "free"),
        ("seats", ""),
        ("seats_was", "2"),
        ("above", "acme"),
        days[0],
        days[1],
    ];
    assert_eq!(for_ada(&browser, "/account", &stale).await.outcome(), Ok(()));
    let now = account(&rig).await;
    assert_eq!(
        json!(["plan", "seats", "org", "billing_anchor"].map(|field| &now[field])),
        json!(["pro", null, "acme", anchor])
    );
    for (field, value) in [("seats", "0"), ("seats", "many"), ("plan", "gold"), ("anchor", "soon")] {
        assert!(for_ada(&browser, "/account", &[(field, value)]).await.outcome().is_err(), "{field}");
    }
}

#[tokio::test]
async fn an_org_lists_members_who_are_stored_and_those_who_only_called() {
    let rig = Rig::start(roomy()).await;
    for number in 0..60 {
        rig.administer(&format!("PATCH /admin/users/stored-{number}"), json!({ "org": "acme" })).await;
    }
    rig.chat().user("caller").naming("org", "acme").await;
    rig.row().await;
    rig.set_time("2027-03-01T00:00:00Z");
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    let members = browser.read("/org?id=acme&csv=members").await;
    assert!(members.lines().count() == 62 && members.contains("caller,named in calls"), "{members}");
    assert!(browser.read("/org?id=acme&members.page=2").await.contains("51 to 61 of 61"));
}

#[tokio::test]
async fn a_change_that_will_not_help_says_so_first() {
    let policy = roomy().and_plan("team", "budgets: { pool: { limit: $9, per: org } }");
    let rig = Rig::start(policy.and("global: { budgets: { backstop: { limit: $0.01 } } }")).await;
    rig.chat().await;
    rig.administer("POST /admin/keys", json!({ "name": "laptop", "user": "ada", "plan": "free" })).await;
    rig.administer("PATCH /admin/users/bob", json!({ "org": "acme", "plan": "team" })).await;
    rig.administer("PATCH /admin/orgs/acme", json!({ "parent": "holding" })).await;
    rig.administer("PATCH /admin/orgs/holding", json!({ "blocked": true })).await;
    rig.administer("PUT /admin/users/ada/limits/monthly", json!({ "limit": "$77" })).await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    for (path, words) in [
        ("/override?kind=user&id=ada&limit=monthly&size=5", "$77.00. Expires: Never"),
        ("/account?kind=user&id=ada&plan=team", "`laptop` has the plan `free`"),
        ("/override?kind=user&id=ada&limit=pool&size=5", "has no such limit"),
        ("/top-up?kind=user&id=ada&budget=monthly&amount=5", "no top-up lifts it"),
        ("/", "no top-up lifts it"),
        ("/user?id=bob", "<bdi>holding</bdi></a> is blocked"),
        ("/user?id=bob", "Top up <b>pool</b> on the page of"),
        ("/calls?field=tag&value=team", "as in team=search"),
        ("/spend?from=2027-01-09&through=2027-01-02", "ends before it starts"),
    ] {
        assert!(browser.read(path).await.contains(words), "{path}");
    }
}
