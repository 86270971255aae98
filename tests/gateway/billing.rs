//! Markups, taking grants back, and what support is told.

use serde_json::{Value, json};

use crate::rig::*;

async fn shown(rig: &Rig, user: &str) -> Value {
    rig.administer(&format!("GET /admin/users/{user}"), Value::Null).await.json()
}

async fn top_up(rig: &Rig, user: &str, budget: &str, amount: &str) -> Value {
    let body = json!({ "budget": budget, "amount": amount });
    rig.administer(&format!("POST /admin/users/{user}/grants"), body).await.json()
}

#[tokio::test]
async fn a_batchs_owner_sees_its_price() {
    for config in [json!({}), without_batch_api()] {
        let rig = Rig::configured(plan("markup: 100%"), config).await;
        let ended = rig.ended(&rig.submit(&chat_lines(2)).await).await;
        let cost: i64 = rig.rows(2).await.iter().map(|row| row.cost_usd.nanodollars()).sum();
        assert_eq!(ended["spendgate"]["cost_usd"], (2 * cost) as f64 / 1e9);
    }
}

#[tokio::test]
async fn a_budget_of_price_spends_the_markup_and_shows_no_cost() {
    let limits = "markup: 100%, budgets: { monthly: { limit: $0.10, counts: price, resets: monthly },
        abuse: { limit: $0.90, resets: daily } }, governors: { burn: { rate: $50/hr } }";
    let rig = Rig::start(plan(limits).and("global: { budgets: { backstop: { limit: $1 } } }")).await;
    assert_eq!(rig.chat().await.cost(), usd("0.02"));
    assert_eq!(statuses(&rig.chat().at_once(11).await)[3..5], [200, 402]);
    let rig = rig.restart().await;
    let allowance = rig.allowance().await.json();
    assert_eq!((allowance["budgets"].as_object().unwrap().len(), &allowance["governors"]), (1, &json!({})));
    assert_eq!(allowance["budgets"]["monthly"]["used"], 0.1);
    assert!(rig.get("spendgate/allowance?format=text").await.text.contains("$0 of $0.10"));

    let ada = shown(&rig, "ada").await;
    assert_eq!([&ada["spend"]["cost_usd"], &ada["spend"]["price_usd"]], [0.05, 0.1]);
    assert_eq!(ada["allowance"]["budgets"]["abuse"]["used"], 0.05);
    let line: Value =
        serde_json::from_str(std::fs::read_to_string(rig.site.path("cost.jsonl")).unwrap().lines().next().unwrap())
            .unwrap();
    assert_eq!([&line["cost_usd"], &line["price_usd"]], [0.01, 0.02]);
}

#[tokio::test]
async fn a_cap_is_what_the_price_buys_and_a_new_markup_reprices_nothing() {
    let marked_up = |markup| plan(&format!("markup: {markup}, {}", monthly("limit: $0.13, counts: price")));
    let rig = Rig::start(marked_up("30%")).await;
    rig.chat().await;
    rig.change_policy(marked_up("17%"));
    rig.chat().cap(5000).await;
    assert_eq!(rig.sent_caps(), [Some(100), Some(1000)]);
    assert_eq!(rig.budget("monthly").await["used"], 0.13);
}

#[tokio::test]
async fn a_providers_own_statement_of_the_charge_is_marked_up() {
    let rig = Rig::start(plan("markup: 50%")).await;
    let usage = json!({ "prompt_tokens": 5, "completion_tokens": 100, "total_tokens": 105, "cost": 0.004 });
    let reply = json!({ "choices": [{ "index": 0, "finish_reason": "stop" }], "usage": usage });
    let events = format!("data: {reply}\n\ndata: [DONE]\n\n");
    rig.provider().script([Reply::json(&reply), Reply::verbatim("text/event-stream", &events)]);
    assert_eq!(rig.chat().await.json()["usage"]["cost"], 0.006);
    let stream = rig.chat().stream().set("stream_options", json!({ "include_usage": true })).await;
    assert_eq!(stream.events().pop().unwrap()["usage"]["cost"], 0.006);
}

#[tokio::test]
async fn revoking_a_grant_takes_back_only_what_is_left() {
    let rig = Rig::start(budget("limit: $0.01")).await;
    let first = top_up(&rig, "ada", "monthly", "$5").await;
    rig.chat().times(3).await;
    top_up(&rig, "ada", "monthly", "$0.01").await;
    rig.pass_seconds(1);
    let revoke = format!("DELETE /admin/users/ada/grants/{}", first["id"].as_str().unwrap());
    let revoked = rig.administer(&revoke, Value::Null).await.json();
    assert_eq!([&revoked["spent"], &revoked["taken_back"], &revoked["balance"]], [0.02, 4.98, 0.0]);
    assert_eq!([&revoked["created_by"], &revoked["revoked_by"]], ["admin", "admin"]);
    assert_eq!(rig.chat().times(2).await, [200, 402]);

    let rig = rig.restart().await;
    rig.set_time("2027-02-02T00:00:00Z");
    assert_eq!(rig.administer(&revoke, Value::Null).await.json(), revoked);
    assert_eq!(rig.chat().times(2).await, [200, 402]);
    let actions = rig.administer("GET /admin/audit?user=ada", Value::Null).await.json();
    assert_eq!([&actions[0]["action"], &actions[1]["action"]], ["revoke_grant", "grant"]);
    assert_eq!(rig.admin(&revoke.replace("ada", "bob"), Value::Null).status().await, 404);
}

#[tokio::test]
async fn a_call_in_flight_still_draws_on_a_grant_that_is_revoked() {
    let rig = Rig::start(budget("limit: $0").and_plan("pro", &monthly("limit: $5"))).await;
    let (grant, gate) = (top_up(&rig, "ada", "monthly", "$1").await, Gate::default());
    rig.provider().script([Reply::tokens(100).behind(&gate)]);
    let slow = rig.chat().in_background();
    rig.provider_has(1).await;
    rig.administer("PATCH /admin/users/ada", json!({ "plan": "pro" })).await;
    let revoke = format!("DELETE /admin/users/ada/grants/{}", grant["id"].as_str().unwrap());
    let revoked = rig.administer(&revoke, Value::Null).await.json();
    assert_eq!([&revoked["taken_back"], &revoked["held"]], [0.99, 0.01]);
    gate.open();
    assert_eq!(slow.await.unwrap().status, 200);
    let grant = shown(&rig, "ada").await["grants"][0].take();
    assert_eq!([&grant["taken_back"], &grant["held"]], [0.99, 0.0]);

    // Later calls that fit the limit hold none of it.
    rig.pass_seconds(7200);
    let gate = Gate::default();
    rig.provider().script([Reply::tokens(100).behind(&gate)]);
    let _later = rig.chat().in_background();
    rig.provider_has(2).await;
    assert_eq!(shown(&rig, "ada").await["grants"][0]["taken_back"], 0.99);
}

#[tokio::test]
async fn a_top_up_that_may_not_help_is_kept_and_says_why() {
    let team = "budgets: { pool: { limit: $0.01, per: org }, seat: { limit: $1 } }";
    let rig = Rig::start(budget("limit: $1").and_plan("team", team)).await;
    let warnings = async |user, budget| top_up(&rig, user, budget, "$5").await["warnings"].to_string();
    rig.chat().await;
    assert_eq!(warnings("ada", "monthly").await, "[]");
    assert!(warnings("adda", "monthly").await.contains("user `adda` had never been seen"));

    rig.chat().user("bob").naming("org", "acme").naming("plan", "team").await;
    assert!(warnings("bob", "monthly").await.contains("Top up `seat` of user `bob` or `pool` of org `acme` instead"));
    assert!(warnings("bob", "pool").await.contains("no budget `pool` of its own"));
    assert!(warnings("bob", "seat").await.contains("`pool` of org `acme`, which is spent"));
    rig.administer("PATCH /admin/users/ada", json!({ "blocked": true })).await;
    assert!(warnings("ada", "monthly").await.contains("user `ada` is blocked"));
}

#[tokio::test]
async fn users_show_has_the_spend_and_the_balance() {
    let mut site = Site::new(budget("limit: $0.02"), json!({})).await;
    let server = site.serve().await;
    let granted = site.run("users grant ada --budget monthly --amount $5 --idempotency-key order-1");
    assert!(granted.stderr.contains("never been seen"), "{granted:?}");
    eventually("the grant to bind", async || server.budget("monthly").await["remaining"] == 5.02).await;
    server.chat().times(3).await;
    let ada = || serde_json::from_str::<Value>(&site.run("users show ada --format json").stdout).unwrap();
    eventually("the calls to show", async || ada()["spend"]["cost_usd"] == 0.03).await;
    assert_eq!([&ada()["allowance"]["budgets"]["monthly"]["remaining"], &ada()["grants"][0]["balance"]], [4.99, 4.99]);
    let table = site.run("users show ada").stdout;
    assert!(table.contains("$0.03") && table.contains("4.99"), "{table}");
    assert!(site.run("users revoke-grant ada order-1").stdout.contains("4.99"));
}

#[tokio::test]
#[ignore = "needs `python3`"]
async fn the_recipe_in_the_docs_follows_a_billing_webhook() {
    const DOCS: &str = include_str!("../../docs/billing.md");
    const TOKEN: &str = "billing-0123456789abcdef";
    let tokens = json!([{ "name": "stripe", "secret": TOKEN, "role": "billing" }]);
    let site = Site::new(roomy(), json!({ "admin": { "tokens": tokens } })).await;
    std::fs::write(site.path("policy.yaml"), between(DOCS, "```yaml\n", "```")).unwrap();
    let rig = Rig::open(site, spendgate::telemetry::Clock::manual(time("2027-01-15T12:00:00Z"))).await;
    let send = async |kind: &str, mut object: Value| {
        object["metadata"] = json!({ "user": "ada/1" });
        let program = format!("{}\nhandle(json.loads(os.environ['EVENT']))", between(DOCS, "```python\n", "```"));
        let mut python = std::process::Command::new("python3");
        python.args(["-c", &program]).env("EVENT", json!({ "type": kind, "data": { "object": object } }).to_string());
        python.env("SPENDGATE_ADMIN_URL", format!("http://{}", rig.admin_address)).env("no_proxy", "*");
        python.env("SPENDGATE_BILLING_TOKEN", TOKEN);
        let finished = tokio::task::spawn_blocking(move || run(&mut python)).await.unwrap();
        assert_eq!(finished.code, Some(0), "{finished:?}");
        finished.stdout
    };
    let monthly = async || rig.allowance().user("ada/1").await.json()["budgets"]["monthly"].take();
    let subscription = |status| {
        let items = json!({ "data": [{ "price": { "lookup_key": "pro" } }] });
        json!({ "status": status, "billing_cycle_anchor": 1_799_573_400, "items": items })
    };

    send("customer.subscription.created", subscription("active")).await;
    assert_eq!(time_in(&monthly().await["resets_at"]), time("2027-02-10T09:30:00Z"));
    let paid = json!({ "mode": "payment", "payment_status": "paid", "amount_subtotal": 505, "payment_intent": "pi_1" });
    for _ in 0..2 {
        assert_eq!(send("checkout.session.completed", paid.clone()).await, "");
    }
    assert_eq!(monthly().await["remaining"], 20.05);
    assert_eq!(rig.chat().user("ada/1").cap(10_000).times(12).await, [200; 12]);

    let refund = |payment| json!({ "refunded": true, "payment_intent": payment });
    for _ in 0..2 {
        assert_eq!(send("charge.refunded", refund("pi_1")).await, "took back $4.45; $0.6 had been spent\n");
    }
    assert_eq!(send("charge.refunded", refund("pi_of_a_subscription")).await, "");
    assert_eq!(monthly().await["remaining"], 0);
    send("customer.subscription.deleted", subscription("canceled")).await;
    assert_eq!(monthly().await["limit"], 0.5);
}

#[tokio::test]
async fn check_warns_of_each_budget_that_would_show_a_customer_the_cost() {
    let policy = budget("limit: $1")
        .and_plan("pro", &format!("markup: 30%, {}", monthly("limit: $5, counts: price")))
        .and_plan("team", "markup: 30%, budgets: { pool: { limit: $5 } }");
    let warnings = Site::new(policy, json!({})).await.run("check").stderr;
    assert!(
        warnings.contains("whoever comes from `pro` sees") && warnings.contains("`pool` counts cost"),
        "{warnings}"
    );
}
