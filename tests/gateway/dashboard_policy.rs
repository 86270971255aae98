//! The dashboard's policy editor: drafts, replays, publishing and refused reloads.

use serde_json::{Value, json};

use crate::dashboard::stat;
use crate::rig::*;

async fn text_in_force(rig: &Rig) -> String {
    rig.administer("GET /admin/policy", Value::Null).await.json()["text"].as_str().unwrap().to_owned()
}

/// The editor, once the draft's replay has ended.
async fn replayed(browser: &Browser<'_>, base: &str, text: &str) -> String {
    browser.send("/policy/draft", &[("base", base), ("text", text)]).await;
    eventually("the replay", async || !browser.read("/policy").await.contains("id=\"progress\"")).await;
    browser.read("/policy").await
}

/// Presses Publish, and confirms.
async fn publish(browser: &Browser<'_>, base: &str, text: &str, more: &[(&str, &str)]) -> Result<(), String> {
    let asked = browser.send("/policy/draft", &[("base", base), ("text", text), ("intent", "publish")]).await;
    let address = between(&asked.unescaped(), "method=\"post\" action=\"/policy/publish", "\"").to_owned();
    browser.send(&format!("/policy/publish{address}"), more).await.outcome()
}

async fn check_a_draft(rig: Rig) {
    rig.chat().times(6).await;
    rig.rows(6).await;
    // A change since the calls is no saving of the draft's.
    let tighter = text_in_force(&rig).await.replace("$0.09", "$0.04");
    rig.administer("POST /admin/policy/versions", json!({ "text": tighter, "base": 1 })).await;
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    assert!(replayed(&browser, "2", &tighter).await.contains("Nobody would notice"));
    let draft = tighter.replace("$0.04", "$0.03");
    let page = replayed(&browser, "2", &draft.replace('\n', "\r\n")).await;
    assert_eq!([stat(&page, "Saves"), stat(&page, "Refused")], ["$0.01", "3"]);

    std::fs::write(rig.site.path("draft.yaml"), &draft).unwrap();
    let command = between(&page, "class=\"command\">spendgate ", "</code>").replace('\'', "");
    let printed = rig.ask(&command.replace("draft.yaml", rig.site.path("draft.yaml").to_str().unwrap())).await;
    assert_eq!(json!([printed["actual"]["cost_usd"], printed["proposed"]["refused"]]), json!([0.04, 3]));

    rig.pass_seconds(13 * 3600);
    let browser = Browser::signed_in(&rig, ADMIN_TOKEN).await;
    assert!(browser.read("/policy?csv=affected").await.ends_with("ada,1,0,0.01\n"));
    assert_eq!(rig.site.run_beside(&["users", "erase", "ada"]).await.code, Some(0));
    let page = browser.read("/policy").await;
    assert!(page.contains("$0.03") && !page.contains("id=ada"), "{page}");
    assert_eq!(publish(&browser, "2", &draft, &[("reason", "cheaper")]).await, Ok(()));
    assert_eq!(text_in_force(&rig).await, draft);
    assert!(browser.read("/policy").await.contains("Draft, from version 3"));
}

#[tokio::test]
async fn a_draft_is_set_beside_the_policy_in_force_and_outlives_its_session() {
    check_a_draft(Rig::start(budget("limit: $0.09")).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn it_is_on_postgres_too() {
    check_a_draft(Rig::on_postgres(budget("limit: $0.09")).await).await;
}

#[tokio::test]
async fn publishing_stops_at_a_lost_plan_and_at_someone_elses_change() {
    let rig = Rig::start(budget("limit: $1").and_plan("pro", &monthly("limit: $9"))).await;
    rig.chat().naming("plan", "pro").await;
    rig.row().await;
    let (browser, text) = (Browser::signed_in(&rig, ADMIN_TOKEN).await, text_in_force(&rig).await);
    let refusal = publish(&browser, "1", &text.replace("pro", "plus"), &[]).await.unwrap_err();
    assert!(refusal.contains("1 user would lose the plan `pro`"), "{refusal}");
    rig.administer("POST /admin/users/bob/grants", json!({ "budget": "monthly", "amount": "$5" })).await;
    // Bob's plan isn't stored, and the other plan keeps its limit of that name.
    let renamed = text.replacen("monthly: {", "month: {", 1);
    assert!(publish(&browser, "1", &renamed, &[]).await.unwrap_err().contains("up to 1 of that limit"));

    rig.administer("POST /admin/policy/versions", json!({ "text": text.replace("$9", "$8"), "base": 1 })).await;
    let stale = text.replace("$1", "$2");
    assert!(publish(&browser, "1", &stale, &[]).await.unwrap_err().contains("made from version 1"));
    assert_eq!(publish(&browser, "1", &stale, &[("accept", "on")]).await, Ok(()));
    let roll_back = async |base| browser.send("/policy/roll-back", &[("version", "1"), ("base", base)]).await.outcome();
    assert!(roll_back("2").await.unwrap_err().contains("version 3 in force meanwhile"));
    assert_eq!((roll_back("3").await, text_in_force(&rig).await), (Ok(()), text));
}

#[tokio::test]
async fn a_mistake_is_marked_on_its_line_and_a_refused_file_shows_until_it_is_mended() {
    let rig = Rig::start(budget("limit: $1")).await;
    let (browser, good) = (Browser::signed_in(&rig, ADMIN_TOKEN).await, text_in_force(&rig).await);
    let bad = "# first\ndefault_plan: free\nplans:\n  free: { budgets: { monthly: { limit: lots } } }\n";
    assert!(replayed(&browser, "1", bad).await.contains("3\n<mark>4</mark>\n5"));
    for (text, is_refused) in [(bad, true), (&*good, false)] {
        std::fs::write(rig.site.path("policy.yaml"), text).unwrap();
        assert_eq!(rig.running.settings.reload_policy().is_err(), is_refused);
        assert_eq!(browser.read("/policy").await.contains("A reload was refused"), is_refused);
    }
}

#[tokio::test]
async fn a_draft_keeps_its_share_and_outlives_a_look_at_someone_elses() {
    let tokens = json!({ "admin": { "tokens": [{ "name": "product", "secret": "product-token", "role": "read" }] } });
    let rig = Rig::configured(budget("limit: $1"), tokens).await;
    let (admin, product) =
        (Browser::signed_in(&rig, ADMIN_TOKEN).await, Browser::signed_in(&rig, "product-token").await);
    let own =
        admin.send("/policy/draft", &[("base", "1"), ("text", "plans: [oops"), ("share", "10"), ("days", "7")]).await;
    assert!(own.text.contains("name=\"share\" value=\"10%\"") && own.text.contains("value=\"7\" selected"), "{own:?}");

    let text = text_in_force(&rig).await.replace("$1", "$2");
    let shown = between(&replayed(&product, "1", &text).await, "data-draft=\"", "\"").to_owned();
    admin.send("/policy/draft", &[("base", "1"), ("text", &text), ("shown", &shown), ("intent", "publish")]).await;
    admin.send("/policy/discard", &[("draft", &shown)]).await;
    assert!(
        admin.read("/policy").await.contains("plans: [oops")
            && product.read("/policy").await.contains("Draft by product")
    );
}
