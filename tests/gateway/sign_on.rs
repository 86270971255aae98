//! Single sign-on for the dashboard, and the page on which people see their own spend and make their own keys.

use std::process::Command;

use serde_json::{Value, json};

use crate::dashboard::PAGES;
use crate::rig::*;

const GRACE: &str = "grace@example.com";
/// Far off, so that it suits a gateway on the system's clock too.
const EXPIRY: i64 = 4_000_000_000;

struct Provider {
    issuer: Issuer,
    signer: Signer,
}

impl Provider {
    fn start() -> Self {
        let signer = Signer::new("EdDSA", "first");
        let issuer = Issuer::publishing(&[&signer]);
        issuer.state().userinfo = json!({ "sub": "g-1" });
        Self { issuer, signer }
    }

    fn config(&self, changes: Value) -> Value {
        let sso = json!({
            "issuer": format!("{}/", self.issuer.url), "client_id": "dashboard", "client_secret": "hush",
            "dashboard_url": "https://spendgate.example", "claims": { "org": "team", "plan": "tier" },
            "roles": { "platform": "admin", "finance": "billing", "product": ["policy"] },
        });
        json!({ "admin": { "sso": changed(sso, changes) } })
    }

    /// Begins a sign-in as Grace. Returns the browser, and where the provider sends it back to.
    async fn approve<'a>(&self, client: &'a Client, next: &str, changes: Value) -> (Browser<'a>, String) {
        let sent = Browser::new(client).get(&format!("/sso/start?next={next}")).await;
        let usual = json!({ "sub": "g-1", "email": GRACE, "email_verified": true, "exp": EXPIRY });
        let back = self.issuer.approve(sent.header("location").unwrap(), &self.signer, changed(usual, changes));
        (Browser::given(client, &sent), back)
    }

    async fn answer(&self, client: &Client, changes: Value) -> Answer {
        let (browser, back) = self.approve(client, "/", changes).await;
        browser.get(&back).await
    }

    async fn sign_in<'a>(&self, client: &'a Client, changes: Value) -> Browser<'a> {
        Browser::given(client, &self.answer(client, changes).await)
    }
}

async fn make_key(browser: &Browser<'_>, label: &str) -> Answer {
    browser.send("/me/create", &[("back", "/me"), ("label", label), ("plan", "pro"), ("name", "web")]).await
}

fn secret_in(page: &Answer) -> &str {
    between(&page.text, "id=\"secret\">", "<")
}

async fn revoke(browser: &Browser<'_>, id: &Value) -> bool {
    browser.send("/me/revoke", &[("back", "/me"), ("key", id.as_str().unwrap())]).await.outcome().is_ok()
}

async fn newest_key(rig: &Rig) -> Value {
    rig.administer("GET /admin/keys", Value::Null).await.json().as_array().unwrap().last().unwrap().clone()
}

async fn top_up(browser: &Browser<'_>) -> u16 {
    let fields = [("kind", "user"), ("id", "ada"), ("budget", "monthly"), ("amount", "$5"), ("accept", "on")];
    browser.send("/top-up", &fields).await.status
}

#[tokio::test]
async fn groups_give_roles_and_changes_are_audited_under_the_person() {
    let provider = Provider::start();
    let rig = Rig::configured(roomy(), provider.config(json!({}))).await;
    rig.chat().await;
    let page = Browser::new(&rig).get("/limits").await;
    assert!(page.text.contains("href=\"https://spendgate.example/sso/start?next=%2Flimits\""), "{page:?}");
    for (groups, status) in [(json!(["product"]), 403), (json!(["finance", "product"]), 200), (json!("platform"), 200)]
    {
        let browser = provider.sign_in(&rig, json!({ "groups": groups })).await;
        assert_eq!([browser.get("/spend").status().await, top_up(&browser).await], [200, status], "{groups}");
        assert_eq!(browser.get("/admin/keys").status().await, 401);
    }
    assert_eq!(rig.administer("GET /admin/audit", Value::Null).await.json()[0]["actor"], format!("sso:{GRACE}"));

    provider.issuer.state().userinfo = json!({ "sub": "g-1", "email": GRACE, "groups": ["finance"] });
    assert_eq!(top_up(&provider.sign_in(&rig, json!({ "email": null })).await).await, 200);
}

#[tokio::test]
async fn an_unverified_address_gives_no_role() {
    let provider = Provider::start();
    let by_address = json!({ "claims": { "user": "sub", "groups": "email" }, "roles": { GRACE: "admin" } });
    let rig = Rig::configured(roomy(), provider.config(by_address)).await;
    for (is_verified, status) in [(true, 200), (false, 403)] {
        let browser = provider.sign_in(&rig, json!({ "email_verified": is_verified })).await;
        assert_eq!(browser.get("/spend").status().await, status);
    }
    // The word that one address is verified says nothing of another.
    provider.issuer.state().userinfo = json!({ "sub": "g-1", "email": "eve@example.com", "email_verified": true });
    let browser = provider.sign_in(&rig, json!({ "email_verified": null })).await;
    assert_eq!(browser.get("/spend").status().await, 403);
}

#[tokio::test]
async fn a_blocked_person_is_shut_out() {
    let provider = Provider::start();
    let rig = Rig::configured(roomy(), provider.config(json!({}))).await;
    let browser = provider.sign_in(&rig, json!({ "groups": "platform" })).await;
    rig.administer(&format!("PATCH /admin/users/{GRACE}"), json!({ "blocked": true })).await;
    assert_eq!([browser.get("/spend").status().await, provider.answer(&rig, json!({})).await.status], [401, 403]);
}

#[tokio::test]
async fn only_the_providers_answer_to_this_browser_signs_it_in() {
    let mut provider = Provider::start();
    let rig = Rig::configured(roomy(), provider.config(json!({ "members": ["staff"] }))).await;
    let staff = || json!({ "groups": ["staff"] });
    let bad_claims = json!([
        { "nonce": "another" }, { "aud": "another" }, { "aud": ["dashboard", "another"] }, { "azp": "another" },
        { "iss": "https://id.example" }, { "exp": 1 }, { "email_verified": false }, { "email_verified": "false" },
        { "email": "" }, { "email": "key:web" }, { "groups": ["guests"] },
    ]);
    for changes in bad_claims.as_array().unwrap() {
        let answer = provider.answer(&rig, changed(staff(), changes.clone())).await;
        assert_eq!((answer.status, answer.header("set-cookie")), (403, None), "{changes}");
    }

    let ((browser, back), (other, others_back)) =
        (provider.approve(&rig, "/", staff()).await, provider.approve(&rig, "/", staff()).await);
    assert_eq!([Browser::new(&rig).get(&back).status().await, other.get(&back).status().await], [400, 400]);
    let with_anothers_code = back.replace(between(&back, "code=", "&"), between(&others_back, "code=", "&"));
    assert_eq!(browser.get(&with_anothers_code).status().await, 403);
    assert!(browser.get(&back.replace("code=", "error=access_denied&x=")).await.text.contains("access_denied"));
    let signed_in = browser.get(&back).await;
    assert!(signed_in.header("set-cookie").unwrap().ends_with("HttpOnly; SameSite=Lax; Secure"));
    assert_eq!(browser.get(&back).status().await, 403);

    let (slow, back) = provider.approve(&rig, "/", staff()).await;
    rig.pass_seconds(600);
    assert_eq!(slow.get(&back).status().await, 400);
    provider.signer = Signer::new("EdDSA", "second");
    assert_eq!(provider.answer(&rig, staff()).await.status, 403);
    provider.issuer.publish(&[&provider.signer]);
    assert_eq!(provider.answer(&rig, staff()).await.status, 303);
}

#[tokio::test]
async fn a_sign_in_leads_only_to_this_site_and_an_absent_provider_locks_no_token_out() {
    let provider = Provider::start();
    provider.issuer.state().is_away = true;
    let rig = Rig::configured(roomy(), provider.config(json!({}))).await;
    assert_eq!(Browser::new(&rig).get("/sso/start").status().await, 502);
    assert_eq!(Browser::signed_in(&rig, ADMIN_TOKEN).await.get("/").status().await, 200);
    provider.issuer.state().is_away = false;
    rig.pass_seconds(3);
    for (next, led_to) in [("/limits", "/limits"), ("//x.invalid", "/"), ("https://x.invalid", "/"), ("/%5Cx", "/")] {
        let (browser, back) = provider.approve(&rig, next, json!({ "groups": ["product"] })).await;
        assert_eq!(browser.get(&back).await.header("location"), Some(led_to));
    }
    assert_eq!(provider.issuer.state().key_fetches, 1);
}

#[tokio::test]
async fn a_session_follows_the_config_and_ends() {
    let provider = Provider::start();
    let mut rig = Rig::configured(roomy(), provider.config(json!({}))).await;
    let client = Client::new(rig.address, rig.admin_address);
    let sign_in = async || provider.sign_in(&client, json!({ "groups": ["finance"] })).await;
    let mut reconfigure = |changes| {
        rig.site.change_config(json!({ "admin": { "sso": null } }));
        rig.reconfigure(provider.config(changes));
    };
    for (changes, statuses) in [
        (json!({ "roles": { "finance": [] } }), [403, 200]),
        (json!({ "roles": { "finance": [] }, "members": [] }), [401, 401]),
        (json!({ "issuer": "https://id.example" }), [401, 401]),
        (json!({ "claims": { "user": "sub" } }), [401, 401]),
    ] {
        let browser = sign_in().await;
        reconfigure(changes);
        assert_eq!([browser.get("/spend").status().await, browser.get("/me").status().await], statuses);
        reconfigure(json!({}));
    }
    let (one, other) = (sign_in().await, sign_in().await);
    one.post("/sign-out", &[("form_token", &one.form_token().await)]).await;
    assert_eq!([one.get("/").status().await, other.get("/").status().await], [401, 200]);
    rig.pass_seconds(12 * 3600);
    assert_eq!(other.get("/").status().await, 401);
}

#[tokio::test]
async fn someone_with_no_role_sees_only_their_own_prices() {
    let provider = Provider::start();
    let budgets = "budgets: { monthly: { limit: $9, counts: price }, guard: { limit: $7 } }";
    let policy = plan(&format!("markup: 100%, {budgets}")).and("global: { budgets: { backstop: { limit: $500 } } }");
    let rig = Rig::configured(policy, provider.config(json!({}))).await;
    rig.chat().user(GRACE).times(13).await;
    rig.chat().model("cheap").await;
    rig.rows(14).await;
    assert_eq!(provider.answer(&rig, json!({})).await.header("location"), Some("/me"));
    let browser = provider.sign_in(&rig, json!({ "groups": ["staff"] })).await;
    let page = browser.get("/me?id=ada").await.text;
    assert!(page.contains("<dd>$0.26") && page.contains("of $9"), "{page}");
    assert!(["0.13", "guard", "cheap", "backstop"].iter().all(|hidden| !page.contains(hidden)), "{page}");

    assert_eq!(browser.get("/").await.header("location"), Some("/me"));
    for path in &PAGES[1..] {
        assert_eq!(browser.get(path).status().await, 403, "{path}");
    }
    assert_eq!([top_up(&browser).await, browser.send("/policy/draft", &[("text", "")]).await.status], [403, 403]);
    assert!(!browser.get("/me?csv=models").await.text.contains("0.13"));
    assert_eq!(Browser::signed_in(&rig, ADMIN_TOKEN).await.get("/me").status().await, 403);
}

async fn check_own_keys(mut rig: Rig) {
    let provider = Provider::start();
    rig.reconfigure(provider.config(json!({})));
    let browser = provider.sign_in(&rig, json!({ "team": "search" })).await;
    assert_eq!(browser.post("/me/create", &[("label", "forged")]).status().await, 403);
    let (first, second) = (make_key(&browser, "<laptop>").await, make_key(&browser, "desktop").await);
    assert!(!first.text.contains("<laptop>") && !browser.get("/me").await.text.contains(secret_in(&first)));
    assert!(make_key(&browser, "desktop").await.outcome().is_err() && make_key(&browser, " ").await.outcome().is_err());
    assert_eq!(rig.chat().key(secret_in(&first)).status().await, 200);
    assert_eq!(rig.chat().key(secret_in(&second)).status().await, 402);
    let row = rig.rows(2).await.remove(0);
    let expected = [GRACE, "search", "free", &format!("user:{GRACE}")];
    assert_eq!([row.user, row.org, row.plan, row.key].map(Option::unwrap), expected);

    let (bob, id) = (provider.sign_in(&rig, json!({ "email": "bob" })).await, newest_key(&rig).await["id"].take());
    assert!(!bob.get("/me").await.text.contains("desktop"));
    assert_eq!([revoke(&bob, &id).await, revoke(&browser, &id).await], [false, true]);
    assert_eq!(rig.chat().key(secret_in(&second)).status().await, 401);

    for count in 2..=11 {
        assert_eq!(make_key(&browser, &count.to_string()).await.outcome().is_ok(), count <= 10);
    }
    for count in 12..=21 {
        revoke(&browser, &newest_key(&rig).await["id"]).await;
        assert_eq!(make_key(&browser, "again").await.outcome().is_ok(), count <= 20);
    }

    rig.running.meter.flush().await.unwrap();
    assert_eq!(rig.site.run_beside(&["users", "erase", GRACE]).await.code, Some(0));
    assert_eq!(browser.get("/me").status().await, 401);
    for list in ["audit", "keys"] {
        assert!(!rig.administer(&format!("GET /admin/{list}"), Value::Null).await.text.contains("grace"));
    }
}

fn a_cent_a_key() -> PolicyText {
    budget("limit: $0.01, per: key").and_plan("pro", "")
}

#[tokio::test]
async fn people_make_and_revoke_a_few_keys_that_share_one_limit() {
    check_own_keys(Rig::start(a_cent_a_key()).await).await;
}

#[tokio::test]
#[ignore = "needs Postgres"]
async fn they_do_on_postgres_too() {
    check_own_keys(Rig::on_postgres(a_cent_a_key()).await).await;
}

#[tokio::test]
async fn an_own_key_keeps_what_binds_its_maker_elsewhere() {
    let provider = Provider::start();
    let policy = budget("limit: $2").and_plan("intern", &monthly("limit: $1")).and_plan("pro", "");
    let rig = Rig::configured(policy, provider.config(json!({}))).await;
    let terms_of = async |user: &str| {
        assert_eq!(make_key(&provider.sign_in(&rig, json!({ "email": user })).await, "laptop").await.outcome(), Ok(()));
        let key = newest_key(&rig).await;
        json!(["org", "plan", "models", "expires_at"].map(|field| &key[field]))
    };
    rig.chat().user("named").naming("org", "ads").naming("plan", "intern").await;
    let made = make_key(&provider.sign_in(&rig, json!({ "email": "named" })).await, "laptop").await;
    let placed = async || {
        let allowance = rig.allowance().key(secret_in(&made)).await.json();
        json!([allowance["org"], allowance["plan"]])
    };
    assert_eq!(placed().await, json!(["ads", "intern"]));
    rig.administer("PATCH /admin/users/named", json!({ "org": "search", "plan": "free" })).await;
    assert_eq!(placed().await, json!(["search", "free"]));
    rig.chat().user("rich").naming("plan", "pro").await;
    let made = make_key(&provider.sign_in(&rig, json!({ "email": "rich" })).await, "laptop").await;
    assert_eq!(rig.allowance().key(secret_in(&made)).await.json()["plan"], "free");

    let soon = "2027-02-01T00:00:00.000Z";
    let given =
        json!({ "name": "k", "user": GRACE, "org": "lab", "plan": "intern", "models": ["cheap"], "expires_at": soon });
    let given = rig.administer("POST /admin/keys", given).await.json();
    assert!(!revoke(&provider.sign_in(&rig, json!({})).await, &given["id"]).await);
    assert_eq!(terms_of(GRACE).await, json!(["lab", "intern", ["cheap"], soon]));
    rig.administer(&format!("DELETE /admin/keys/{}", given["id"].as_str().unwrap()), Value::Null).await;
    assert_eq!(make_key(&provider.sign_in(&rig, json!({})).await, "second").await.outcome(), Ok(()));
    assert_eq!(newest_key(&rig).await["models"], json!(["cheap"]));
    rig.set_time(soon);
    assert!(make_key(&provider.sign_in(&rig, json!({})).await, "late").await.text.contains("has expired"));

    rig.administer("POST /admin/keys", json!({ "name": "user:bob" })).await;
    assert!(make_key(&provider.sign_in(&rig, json!({ "email": "bob" })).await, "laptop").await.outcome().is_err());
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_sign_in_may_begin_on_one_replica_and_end_on_another() {
    let (provider, mut fleet) = (Provider::start(), Fleet::stores().await);
    fleet.add(2, Store::Postgres, roomy(), provider.config(json!({}))).await;
    let [one, other] = [0, 1].map(|index| -> &Client { &fleet.replicas[index] });
    let (browser, back) = provider.approve(one, "/", json!({ "groups": ["product"] })).await;
    let signed_in = Browser { client: other, ..browser }.get(&back).await;
    assert_eq!(Browser::given(one, &signed_in).get("/spend").status().await, 200);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs `node` with the packages in tests/sdk, `chromium`, and `python3` with those in tests/browser"]
async fn a_real_provider_signs_people_in_and_its_tokens_are_taken() {
    let (issuer, admin) = (free_address(), free_address());
    // Another host name makes the way back cross sites, as it does in use.
    let (issuer_url, dashboard) = (format!("http://localhost:{}", issuer.port()), format!("http://{admin}"));
    let sso = json!({
        "issuer": issuer_url, "client_id": "dashboard", "client_secret": "a+secret/with:marks",
        "dashboard_url": dashboard, "roles": { "finance": "billing" },
    });
    let jwt = json!([{ "issuer": issuer_url, "audience": "spendgate" }]);
    let site = Site::new(roomy(), json!({ "admin": { "listen": admin.to_string(), "sso": sso }, "jwt": jwt })).await;
    let mut node = Command::new("node");
    node.args(["tests/sdk/oidc_provider.mjs", &issuer_url, &dashboard]);
    let provider = Process::start(&mut node, site.path("provider.txt"));
    eventually("the provider to listen", async || provider.output().contains("listening")).await;
    let rig = Rig::open(site, spendgate::telemetry::Clock::system()).await;

    let mut python = Command::new("python3");
    python.args(["tests/browser/sign_on.py", &dashboard, &format!("http://{}/v1", rig.address)]);
    let finished = tokio::task::spawn_blocking(move || run(&mut python)).await.unwrap();
    assert_eq!(finished.code, Some(0), "{}{}", finished.stderr, provider.output());

    let asked = Client::new(issuer, issuer).post("", Value::Null).at("/token").without_header("authorization");
    let asked = asked.header("content-type", "application/x-www-form-urlencoded");
    let issued = asked.raw("grant_type=client_credentials&client_id=nightly&client_secret=hush").await.json();
    assert_eq!(rig.chat().key(issued["access_token"].as_str().unwrap()).status().await, 200);
    assert_eq!(Vec::from_iter(rig.rows(2).await.into_iter().filter_map(|row| row.user)), ["grace", "nightly"]);
}
