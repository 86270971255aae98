//! Tokens in place of keys: those that an issuer signs, and those that an app mints.

use futures_util::future::join_all;
use serde_json::{Value, json};

use crate::rig::*;

const ISSUER: &str = "https://id.example";
const SHARED_SECRET: &str = "a-made-up-signing-secret-0123456789";
const ONE_AT_A_TIME: &str = "concurrency: { workers: { limit: 1 } }";

fn entry(changes: Value) -> Value {
    let claims = json!({ "org": "team", "plan": "https://app.example/meta.plan" });
    changed(json!({ "issuer": ISSUER, "audience": "spendgate", "secret": SHARED_SECRET, "claims": claims }), changes)
}

async fn with_secret(policy: PolicyText) -> Rig {
    Rig::configured(policy, changed(without_batch_api(), json!({ "jwt": [entry(json!({}))] }))).await
}

async fn trusting(issuer: &Issuer) -> Rig {
    Rig::configured(roomy(), json!({ "jwt": [{ "issuer": issuer.url, "audience": "spendgate" }] })).await
}

/// Eve's, for an hour.
fn claims(rig: &Rig, changes: Value) -> Value {
    let expiry = rig.clock.now().unix_seconds() + 3600;
    changed(json!({ "iss": ISSUER, "aud": "spendgate", "sub": "eve", "exp": expiry }), changes)
}

fn token(rig: &Rig, changes: Value) -> String {
    Signer::with_secret(SHARED_SECRET).token(&claims(rig, changes))
}

fn signed(rig: &Rig, issuer: &Issuer, signer: &Signer) -> String {
    signer.token(&claims(rig, json!({ "iss": issuer.url })))
}

/// The user, org and plan that a secret is taken for, or else the status.
async fn who(client: &Client, secret: &str) -> Value {
    let answer = client.allowance().naming("org", "named").key(secret).await;
    match answer.status {
        200 => json!(["user", "org", "plan"].map(|field| answer.json()[field].clone())),
        status => json!(status),
    }
}

async fn status(rig: &Rig, secret: &str) -> u16 {
    rig.allowance().key(secret).status().await
}

async fn mint(call: Call) -> String {
    let answer = call.await;
    answer.json()["token"].as_str().unwrap_or_else(|| panic!("{answer:?}")).to_owned()
}

fn minting(client: &Client, body: Value) -> Call {
    client.post("spendgate/tokens", body).anonymous()
}

#[tokio::test]
async fn a_token_is_its_subjects_key_wherever_a_key_may_come() {
    let rig = with_secret(roomy()).await;
    let token = token(&rig, json!({ "team": "search", "groups": vec!["a-long-name"; 2000] }));
    let keyless = rig.chat().user("ada").without_header("authorization");
    let in_headers = ["x-api-key", "api-key", "x-goog-api-key"].map(|name| keyless.clone().header(name, &token));
    let beside_a_placeholder = keyless.clone().key("unused").header("x-api-key", &token);
    let in_query = keyless.clone().at(&format!("/v1/chat/completions?key={token}"));
    for call in in_headers.into_iter().chain([keyless.key(&token), beside_a_placeholder, in_query]) {
        assert_eq!(call.status().await, 200);
    }
    for row in rig.rows(6).await {
        assert_eq!([row.user, row.org, row.key].map(Option::unwrap), ["eve", "search", "user:eve"]);
    }
    assert!(!format!("{:?}", rig.provider().calls()).contains(&token));
    minting(&rig, json!({ "user": "ada" })).key(&token).await.fails_with(403, "forbidden");
}

#[tokio::test]
async fn claims_are_read_as_issuers_write_them_and_a_bad_token_is_a_401() {
    let rig = with_secret(roomy().and_plan("pro", "")).await;
    let (now, eve) = (rig.clock.now().unix_seconds(), json!(["eve", null, "free"]));
    for (changes, expected) in [
        (json!({ "aud": ["other", "spendgate"], "iss": "https://id.example/" }), eve.clone()),
        (json!({ "exp": now - 29, "nbf": now + 30 }), eve.clone()),
        (json!({ "exp": now as f64 + 0.5, "team": "" }), eve.clone()),
        (json!({ "exp": 9_999_999_999_i64, "team": [] }), eve.clone()),
        (json!({ "sub": 42, "team": [7] }), json!(["42", "7", "free"])),
        (json!({ "https://app.example/meta": { "plan": "pro" } }), json!(["eve", null, "pro"])),
        (json!({ "https://app.example/meta.plan": "retired" }), eve.clone()),
    ] {
        assert_eq!(who(&rig, &token(&rig, changes.clone())).await, expected, "{changes}");
    }
    let in_milliseconds = rig.allowance().key(&token(&rig, json!({ "exp": now * 1000 }))).await;
    assert!(in_milliseconds.status == 401 && in_milliseconds.text.contains("milliseconds"), "{in_milliseconds:?}");
    let bad_claims = json!([
        { "exp": now - 30 }, { "exp": null }, { "exp": "9999999999" }, { "nbf": now + 31 }, { "nbf": "0" },
        { "aud": "other" }, { "aud": [] }, { "aud": null }, { "iss": "https://id.example.org" }, { "iss": null },
        { "sub": null }, { "sub": "" }, { "sub": 1.5 }, { "sub": {} }, { "sub": "a\0" }, { "sub": "a".repeat(257) },
        { "sub": "key:web" }, { "team": ["search", "ads"] }, { "padding": "a".repeat(50_000) },
        { "sub": "eve@example.com", "email": "eve@example.com", "email_verified": false },
    ]);
    let (good, usual) = (token(&rig, json!({})), claims(&rig, json!({})));
    let unsigned = Signer::with_secret(SHARED_SECRET).heading(json!({ "alg": "none" })).token(&usual);
    let without_signature = |token: &str| token.trim_end_matches(|it| it != '.').to_owned();
    let forged = [
        Signer::with_secret("another-secret").token(&usual),
        Signer::with_secret(SHARED_SECRET).heading(json!({ "crit": ["x"], "x": 1 })).token(&usual),
        Signer::new("EdDSA", "its-own").token(&usual),
        without_signature(&unsigned),
        without_signature(&good),
        "a.b.c".to_owned(),
    ];
    for bad in bad_claims.as_array().unwrap().iter().map(|changes| token(&rig, changes.clone())).chain(forged) {
        let answer = rig.chat().key(&bad).await;
        answer.fails_with(401, "invalid_api_key");
        assert!(!answer.text.contains(&bad));
    }
    assert_eq!((status(&rig, &good).await, rig.ledger().await.len()), (200, 0));
    rig.pass_seconds(3630);
    assert!(rig.chat().key(&good).await.text.contains("it has expired"));
}

#[tokio::test]
async fn each_algorithm_works_and_none_passes_for_another() {
    let signers = ["RS256", "RS512", "PS256", "ES256", "ES384", "EdDSA"].map(|name| Signer::new(name, name));
    let (published_secret, stranger) = (Signer::with_secret("published"), Signer::new("EdDSA", "stranger"));
    let (issuer, elsewhere) = (Issuer::publishing(&signers.each_ref()), Issuer::publishing(&[&stranger]));
    issuer.state().keys[0]["alg"] = "RS256".into();
    issuer.state().keys.extend([published_secret.jwk.clone(), json!({ "kty": "unheard-of" }), json!(7)]);
    let rig = trusting(&issuer).await;
    for signer in signers.iter().flat_map(|signer| [signer.clone(), signer.heading(json!({ "kid": null }))]) {
        assert_eq!(status(&rig, &signed(&rig, &issuer, &signer)).await, 200, "{}", signer.header);
    }
    for forger in [
        Signer::with_secret(signers[0].jwk["n"].as_str().unwrap()).heading(json!({ "kid": "RS256" })),
        published_secret,
        signers[2].heading(json!({ "kid": "RS256" })),
        signers[3].heading(json!({ "alg": "ES384" })),
        stranger.heading(json!({ "jku": format!("{}/keys", elsewhere.url), "jwk": stranger.jwk })),
    ] {
        assert_eq!(status(&rig, &signed(&rig, &issuer, &forger)).await, 401, "{}", forger.header);
    }
    assert_eq!(elsewhere.state().key_fetches, 0);
}

#[tokio::test]
async fn a_flood_of_unknown_ids_causes_few_fetches_and_a_new_key_still_works() {
    let (old, new) = (Signer::new("EdDSA", "old"), Signer::new("EdDSA", "new"));
    let issuer = Issuer::publishing(&[&old]);
    let rig = trusting(&issuer).await;
    assert_eq!(status(&rig, &signed(&rig, &issuer, &old)).await, 200);
    for _ in 0..4 {
        let unknown = (0..50).map(|id| signed(&rig, &issuer, &new.heading(json!({ "kid": id.to_string() }))));
        assert_eq!(join_all(unknown.map(|token| rig.chat().key(&token).status())).await, [401; 50]);
    }
    assert!(issuer.state().key_fetches <= 3);

    issuer.publish(&[&old, &new]);
    rig.pass_seconds(3);
    assert_eq!(statuses(&rig.chat().key(&signed(&rig, &issuer, &new)).at_once(10).await), [200; 10]);
    assert!(issuer.state().key_fetches <= 4);

    let under_the_same_id = Signer::new("EdDSA", "new");
    issuer.publish(&[&under_the_same_id]);
    rig.pass_seconds(3);
    assert_eq!(status(&rig, &signed(&rig, &issuer, &under_the_same_id)).await, 200);
}

#[tokio::test]
async fn known_keys_outlast_an_outage_and_end_when_withdrawn() {
    let (kept, withdrawn) = (Signer::new("EdDSA", "kept"), Signer::new("ES256", "withdrawn"));
    let issuer = Issuer::publishing(&[&kept, &withdrawn]);
    issuer.state().is_away = true;
    let mut rig = trusting(&issuer).await;
    let [of_kept, of_withdrawn] = [&kept, &withdrawn].map(|signer| signed(&rig, &issuer, signer));
    rig.chat().key(&of_kept).await.fails_with(503, "issuer_unavailable");
    assert_eq!(rig.chat().status().await, 200);

    issuer.state().is_away = false;
    rig.pass_seconds(10);
    assert_eq!([status(&rig, &of_kept).await, status(&rig, &of_withdrawn).await], [200, 200]);

    issuer.state().is_away = true;
    rig.pass_seconds(600);
    assert_eq!(status(&rig, &signed(&rig, &issuer, &Signer::new("EdDSA", "unknown"))).await, 401);
    assert_eq!(status(&rig, &signed(&rig, &issuer, &withdrawn)).await, 200);

    issuer.state().is_away = false;
    issuer.publish(&[&kept]);
    rig.pass_seconds(300);
    eventually("the withdrawal to bind", async || status(&rig, &of_withdrawn).await == 401).await;
    assert_eq!(status(&rig, &of_kept).await, 200);
    rig.reconfigure(json!({ "jwt": [entry(json!({}))] }));
    assert_eq!(status(&rig, &of_kept).await, 401);
}

#[tokio::test]
async fn an_answer_that_is_too_large_leaves_the_known_keys() {
    let (known, new) = (Signer::new("EdDSA", "known"), Signer::new("EdDSA", "new"));
    let issuer = Issuer::publishing(&[&known]);
    let listed = entry(json!({ "issuer": "our-app", "secret": null, "jwks_url": format!("{}/keys", issuer.url) }));
    let rig = Rig::configured(roomy(), json!({ "jwt": [listed] })).await;
    let token = |signer: &Signer, user: &str| signer.token(&claims(&rig, json!({ "iss": "our-app", "sub": user })));
    assert_eq!(status(&rig, &token(&known, "eve")).await, 200);
    issuer.state().keys = vec![new.jwk.clone(), json!("a".repeat(1 << 20))];
    assert_eq!([status(&rig, &token(&new, "eve")).await, status(&rig, &token(&known, "bob")).await], [401, 200]);
}

#[tokio::test]
async fn people_share_no_key_limit_and_an_issuer_names_only_its_own_users() {
    let partner = entry(json!({ "issuer": "partner", "user_prefix": "partner:" }));
    let rotated = entry(json!({ "secret": "the-next-secret" }));
    let config = json!({ "jwt": [entry(json!({})), partner, rotated], "keys": [{ "name": "odd", "secret": "a.b.c" }] });
    let rig = Rig::configured(budget("limit: $0.01, per: key"), config).await;
    let call = async |changes| rig.chat().key(&token(&rig, changes)).status().await;
    assert_eq!([call(json!({})).await, call(json!({ "jti": "another" })).await], [200, 402]);
    assert_eq!([call(json!({ "sub": "odd" })).await, call(json!({ "iss": "partner" })).await], [200, 200]);
    assert_eq!(who(&rig, &token(&rig, json!({ "iss": "partner" }))).await[0], "partner:eve");
    assert_eq!(call(json!({ "sub": "partner:eve" })).await, 401);
    assert_eq!(status(&rig, &Signer::with_secret("the-next-secret").token(&claims(&rig, json!({})))).await, 200);
    assert_eq!(rig.chat().key("a.b.c").status().await, 200);
}

#[tokio::test]
async fn a_token_that_ends_while_its_call_waits_stops_the_call() {
    for is_minted in [false, true] {
        let (rig, gate) =
            (with_secret(plan(ONE_AT_A_TIME).and("tasks: { job: { background: true } }")).await, Gate::default());
        let token =
            if is_minted { mint(minting(&rig, json!({ "user": "eve" }))).await } else { token(&rig, json!({})) };
        rig.provider().always(Reply::default().behind(&gate));
        let job = rig.chat().task("job").key(&token);
        let running = job.clone().in_background();
        rig.provider_has(1).await;
        let queued = job.in_background();
        rig.waiting(1).await;
        rig.pass_seconds(3630);
        gate.open();
        assert_eq!([running.await.unwrap().status, queued.await.unwrap().status], [200, 401]);
    }
}

#[tokio::test]
async fn a_batch_outlives_its_token_and_a_restart() {
    for is_minted in [false, true] {
        let (rig, gate) = (with_secret(plan(ONE_AT_A_TIME)).await, Gate::default());
        let token = match is_minted {
            true => mint(minting(&rig, json!({ "user": "eve" })).naming("org", "search")).await,
            false => token(&rig, json!({ "team": "search" })),
        };
        rig.provider().always(Reply::default().behind(&gate));
        let mut batch = rig.submit_as("mallory", &chat_lines(10), |call| call.key(&token)).await;
        rig.provider_has(1).await;
        rig.pass_seconds(7200);
        assert_eq!(status(&rig, &token).await, 401);
        let (rig, ()) = tokio::join!(rig.restart(), async { gate.open() });
        batch.user = "eve".to_owned();
        assert_eq!(rig.ended(&batch).await["request_counts"]["completed"], 10);
        for row in rig.rows(10).await {
            assert_eq!([row.user, row.org].map(Option::unwrap), ["eve", "search"]);
        }
    }
}

#[tokio::test]
async fn a_batch_waits_while_its_issuer_is_out_of_the_config() {
    let (mut rig, gate) = (with_secret(plan(ONE_AT_A_TIME)).await, Gate::default());
    rig.provider().always(Reply::default().behind(&gate));
    let token = token(&rig, json!({}));
    let batch = rig.submit_as("eve", &chat_lines(10), |call| call.key(&token)).await;
    rig.provider_has(1).await;
    rig.reconfigure(json!({ "jwt": [] }));
    gate.open();
    rig.batch_waiting_for(&batch, "is not in the config").await;
    rig.reconfigure(json!({ "jwt": [entry(json!({}))] }));
    assert_eq!(rig.restart().await.ended(&batch).await["request_counts"]["completed"], 10);
}

#[tokio::test]
async fn a_minted_token_can_do_no_more_than_its_key_would_for_that_user() {
    let policy =
        budget("limit: $0.02, per: key").and_plan("pro", "").and("tasks: { chat: {}, extract: {}, other: {} }");
    let rig = Rig::start(policy.and("credits: { exports: {} }")).await;
    let tenant = json!({
        "name": "tenant", "org": "acme", "tasks": ["chat", "extract"], "models": ["standard"],
        "tags": { "app": "shop" },
    });
    let key = rig.administer("POST /admin/keys", tenant).await.json();
    let secret = key["secret"].as_str().unwrap();
    let for_user = |user: &str| minting(&rig, Value::Null).key(secret).user(user);
    let (token, for_chat) = (mint(for_user("zoë")).await, mint(for_user("bob").task("chat")).await);

    let posing = rig.chat().user("ada").set("user", "ada").naming("plan", "pro").naming("org", "zenith");
    assert_eq!(posing.key(&token).naming("tags", "app=other").status().await, 200);
    assert_eq!(rig.chat().key(&for_chat).task("extract").status().await, 200);
    let [first, second] = <[_; 2]>::try_from(rig.rows(2).await).unwrap();
    assert_eq!([first.user, first.org, first.plan, first.key].map(Option::unwrap), ["zoë", "acme", "free", "tenant"]);
    assert_eq!([&first.tags["app"], &second.task.unwrap()], ["shop", "chat"]);
    assert_eq!(rig.chat().key(&mint(for_user("fresh")).await).status().await, 402);
    for refused in [
        rig.chat().model("cheap"),
        rig.chat().task("other"),
        rig.spend("exports", -1),
        minting(&rig, json!({ "user": "zoë" })),
    ] {
        assert_eq!(refused.key(&token).status().await, 403);
    }

    rig.administer("PATCH /admin/users/bob", json!({ "org": "zenith" })).await;
    assert_eq!([status(&rig, &for_chat).await, for_user("bob").status().await], [403, 403]);
    rig.administer(&format!("DELETE /admin/keys/{}", key["id"].as_str().unwrap()), Value::Null).await;
    assert_eq!(status(&rig, &token).await, 401);
}

#[tokio::test]
async fn a_minted_token_is_stored_nowhere_and_lasts_as_long_as_was_asked() {
    let rig = Rig::start(roomy().and_plan("pro", "")).await;
    let answer = minting(&rig, json!({ "user": "eve" })).naming("plan", "pro").await;
    assert_eq!([&answer.json()["expires_at"], &answer.json()["user"]], ["2027-01-15T12:15:00.000Z", "eve"]);
    let usual = answer.json()["token"].as_str().unwrap().to_owned();
    let long = mint(minting(&rig, json!({ "user": "eve", "expires_in": 86_400 }))).await;
    assert_eq!(rig.administer("GET /admin/audit", Value::Null).await.json(), json!([]));
    for body in json!([
        {}, { "user": "" }, { "user": "key:web" }, { "user": "a\n" }, { "user": "eve", "plan": "pro" },
        { "user": "eve", "expires_in": 0 }, { "user": "eve", "expires_in": 86_401 },
        { "user": "eve", "expires_in": -1 },
    ])
    .as_array()
    .unwrap()
    {
        minting(&rig, body.clone()).await.fails_with(400, "invalid_request");
    }
    assert_eq!(minting(&rig, json!({ "user": "eve" })).user("ada").status().await, 400);
    assert_eq!(minting(&rig, json!({ "user": "ada" })).key(USER_KEY).status().await, 403);

    let mut rig = rig.restart().await;
    assert_eq!(who(&rig, &usual).await, json!(["eve", null, "pro"]));
    let other_gateway = Rig::start(roomy()).await;
    assert_eq!([status(&other_gateway, &usual).await, status(&rig, &usual[..usual.len() - 4]).await], [401, 401]);
    rig.pass_seconds(900);
    assert_eq!([status(&rig, &usual).await, status(&rig, &long).await], [401, 200]);
    assert!(rig.allowance().key(&usual).await.text.contains("it has expired"));
    rig.reconfigure(json!({ "keys": [{ "name": "web", "secret": APP_KEY, "user": "ada" }] }));
    assert_eq!(status(&rig, &long).await, 401);
}

#[tokio::test]
#[ignore = "needs Postgres and Redis"]
async fn a_minted_token_works_on_every_replica() {
    let fleet = Fleet::start(2, Store::Postgres, roomy()).await;
    fleet.all_ready().await;
    let tokens = join_all(fleet.replicas.iter().map(|replica| mint(minting(replica, json!({ "user": "eve" }))))).await;
    for (replica, token) in fleet.replicas.iter().rev().zip(tokens) {
        assert_eq!(who(replica, &token).await[0], "eve");
    }
}
