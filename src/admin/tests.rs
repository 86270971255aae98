use std::collections::BTreeSet;
use std::sync::Arc;

use axum::body::{Body, to_bytes};
use axum::http::{HeaderMap, Request};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::runtime::Handle;

use super::*;
use crate::accounts::{self, Accounts, Customer, NewAdjustment};
use crate::config::{LiveSettings, Settings};
use crate::db::Db;
use crate::ledger::{Query, Reader};
use crate::meter::Meter;
use crate::telemetry::Clock;
use crate::types::Time;

const CONFIG: &str = "
data_dir: data
cost_log: 'off'
keys: [{ name: web, secret: web-0123456789abcdef }]
admin:
  token: admin-0123456789abcdef
  tokens:
    - { name: finance, secret: read-0123456789abcdef, role: read }
    - { name: stripe, secret: billing-0123456789abcdef, role: billing }
    - { name: product, secret: policy-0123456789abcdef, role: policy }
";
const POLICY: &str = "
default_plan: free
plans:
  free:
    budgets:
      monthly: { limit: $1, resets: 'monthly:1' }
      abuse: { limit: 100 requests, grants_apply: false }
      pool: { limit: $20, per: org, per_seat: true }
  pro: { budgets: { monthly: { limit: $10, resets: 'monthly:1' } } }
";

struct Api {
    state: AdminState,
    gateway: Arc<Gateway>,
    folder: TempDir,
}

struct Answer {
    status: u16,
    headers: HeaderMap,
    json: Value,
}

impl Api {
    async fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let settings = Settings::from_text(CONFIG, POLICY, folder.path()).unwrap();
        let clock = Clock::manual(Time::from_unix_ms(1_800_000_000_000));
        let db = Db::open(&settings.config).await.unwrap();
        let accounts = Accounts::open(db.clone(), clock.clone()).await.unwrap();
        let meter = Meter::open(db.clone(), accounts.clone(), &settings.config, clock.clone(), &Handle::current())
            .await
            .unwrap();
        let settings = Arc::new(LiveSettings::new(settings));
        let gateway = Gateway::new(settings.clone(), meter.clone(), clock.clone()).unwrap();
        Self { state: AdminState { settings, accounts, meter, db, clock }, gateway, folder }
    }

    /// Sends a request, and fails unless the answer is JSON. `call` is a method and a path.
    async fn send_with(&self, call: &str, headers: &[(&str, &str)], body: &str) -> Answer {
        let (method, path) = call.split_once(' ').unwrap();
        let request = Request::builder().method(method).uri(path);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let service = TowerToHyperService::new(router(self.state.clone(), self.gateway.clone()));
        let (head, body) = service.call(request.body(Body::from(body.to_owned())).unwrap()).await.unwrap().into_parts();
        let json = serde_json::from_slice(&to_bytes(body, usize::MAX).await.unwrap()).unwrap();
        Answer { status: head.status.as_u16(), headers: head.headers, json }
    }

    async fn send_as(&self, token: &str, call: &str, body: &str) -> Answer {
        self.send_with(call, &[("authorization", &format!("Bearer {token}-0123456789abcdef"))], body).await
    }

    async fn send(&self, call: &str, body: &str) -> Answer {
        self.send_as("admin", call, body).await
    }

    async fn send_once(&self, idempotency_key: &str, call: &str, body: &str) -> Answer {
        let headers = [("authorization", "bearer admin-0123456789abcdef"), ("idempotency-key", idempotency_key)];
        self.send_with(call, &headers, body).await
    }

    async fn budget(&self, customer: &str, name: &str) -> Value {
        self.send(&format!("GET /admin/{customer}"), "").await.json["allowance"]["budgets"][name].take()
    }

    /// One field of every item of a list, following its links.
    async fn column(&self, path: &str, field: &str) -> Vec<Value> {
        let (mut column, mut next) = (Vec::new(), Some(path.to_owned()));
        while let Some(path) = next {
            let page = self.send(&format!("GET {path}"), "").await;
            column.extend(page.json.as_array().unwrap().iter().map(|item| item[field].clone()));
            let link = page.headers.get("link").map(|link| link.to_str().unwrap());
            next = link.map(|link| link[1..].strip_suffix(">; rel=\"next\"").unwrap().to_owned());
        }
        column
    }
}

#[tokio::test]
async fn the_openapi_document_has_exactly_the_routes_served_and_all_but_the_probes_need_a_token() {
    let api = Api::start().await;
    let mut served = BTreeSet::new();
    for (path, _) in routes() {
        for method in ["GET", "POST", "PUT", "PATCH", "DELETE"] {
            let status = api.send_with(&format!("{method} {}", path.replace(['{', '}'], "")), &[], "{}").await.status;
            if status != 405 {
                assert_eq!(status, if path.starts_with("/admin/") { 401 } else { 200 }, "{method} {path}");
                served.insert((path.clone(), method.to_lowercase()));
            }
        }
    }
    let document = api.send("GET /admin/openapi.json", "").await.json;
    let (mut described, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for (path, item) in document["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            described.insert((path.clone(), method.clone()));
            assert!(ids.insert(operation["operationId"].as_str().unwrap()));
        }
    }
    assert_eq!(described, served);
    for reference in document.to_string().split("\"$ref\":\"#").skip(1) {
        let pointer = reference.split('"').next().unwrap();
        assert!(document.pointer(pointer).is_some(), "{pointer}");
    }
}

#[tokio::test]
async fn each_role_may_do_its_own_work_and_no_more() {
    let api = Api::start().await;
    for (call, body, expected) in [
        ("GET /admin/audit", "", [401, 200, 200, 200]),
        ("PATCH /admin/users/ada", r#"{"plan":"pro","seats":2}"#, [401, 403, 200, 200]),
        ("POST /admin/users/ada/grants", r#"{"budget":"monthly","amount":1}"#, [401, 403, 201, 201]),
        ("PATCH /admin/users/ada", r#"{"blocked":false}"#, [401, 403, 403, 200]),
        ("PATCH /admin/users/ada", r#"{"org":null}"#, [401, 403, 403, 200]),
        ("PUT /admin/users/ada/limits/monthly", r#"{"limit":"$9"}"#, [401, 403, 403, 200]),
        ("DELETE /admin/users/ada/limits/monthly", "", [401, 403, 403, 200]),
        ("POST /admin/users/ada/adjustments", r#"{"budget":"monthly","amount":1,"reason":"r"}"#, [401, 403, 403, 201]),
        ("GET /admin/at-risk", "", [401, 200, 200, 200]),
        ("POST /admin/at-risk/release", "{}", [401, 403, 403, 200]),
        ("POST /admin/keys", r#"{"name":"k"}"#, [401, 403, 403, 201]),
        ("DELETE /admin/keys/none", "", [401, 403, 403, 404]),
    ] {
        for (token, status) in
            ["web", "read", "billing", "admin"].into_iter().zip(expected).chain([("policy", expected[1])])
        {
            assert_eq!(api.send_as(token, call, body).await.status, status, "{token}: {call} {body}");
        }
    }
}

#[tokio::test]
async fn bad_input_gets_its_cause_in_json_and_changes_nothing() {
    let api = Api::start().await;
    let (long_id, long_body) = (format!("PATCH /admin/users/{}", "a".repeat(257)), " ".repeat(70_000));
    for (call, body, status, cause) in [
        ("POST /admin/keys", r#"{"name":"k","budgte":1}"#, 400, "`budgte`, expected one of `name`, `user`"),
        ("POST /admin/keys", "{}", 400, "missing field `name`"),
        ("POST /admin/keys", r#"{"name":"k"} x"#, 400, "trailing"),
        ("POST /admin/keys", &long_body, 413, "65536 bytes"),
        ("PATCH /admin/users/ada", "[]", 400, "JSON object"),
        ("PATCH /admin/users/ada", r#"{"seats":-1}"#, 400, "seats"),
        ("PATCH /admin/users/ada", r#"{"billing_anchor":"soon"}"#, 400, "billing_anchor: `soon` is not a time"),
        ("PATCH /admin/users/%FF", "{}", 400, "UTF-8"),
        (&long_id, "{}", 400, "257 bytes"),
        ("POST /admin/users/ada/grants", r#"{"budget":"monthly","amount":true}"#, 400, "amount: expected a number"),
        ("POST /admin/users/ada/grants", r#"{"budget":"abuse","amount":1}"#, 422, "grants_apply"),
        ("POST /admin/users/ada/adjustments", r#"{"budget":"monthly","amount":1,"reason":" "}"#, 400, "reason"),
        ("POST /admin/orgs/acme/adjustments", r#"{"budget":"monthly","amount":1,"reason":"r"}"#, 422, "per user"),
        ("GET /admin/users?orgs=acme", "", 400, "expected one of `org`"),
        ("GET /admin/users?limit=0", "", 400, "from 1 to 1000"),
        ("GET /admin/audit?after=x", "", 400, "after"),
        ("GET /admin/users/ada", "", 404, "never written"),
        ("GET /admin/user", "", 404, "no such route"),
        ("POST /admin/users/ada", "", 405, "POST"),
    ] {
        let answer = api.send(call, body).await;
        let message = answer.json["error"]["message"].as_str().unwrap();
        assert!(answer.status == status && message.contains(cause), "{call}: {} {message}", answer.status);
    }
    assert!(api.column("/admin/audit", "id").await.is_empty() && api.column("/admin/users", "id").await.is_empty());
}

#[tokio::test]
async fn a_secret_is_shown_once() {
    let api = Api::start().await;
    let made = api.send("POST /admin/keys", "\u{feff}{\"name\":\"ci\"}\r\n").await;
    assert_eq!(made.headers["cache-control"], "no-store");
    let (id, secret) = (made.json["id"].as_str().unwrap(), made.json["secret"].as_str().unwrap());
    for call in [&format!("DELETE /admin/keys/{id}"), "GET /admin/keys", "GET /admin/audit"] {
        let text = api.send(call, "").await.json.to_string();
        assert!(text.contains(id) && !text.contains(secret), "{call}: {text}");
    }
}

#[tokio::test]
async fn lists_page_through_any_ids_and_keep_their_filter() {
    let api = Api::start().await;
    let ids = ["a b&c=d", "a/b", "o'; DROP TABLE subjects; --", "zoë@example.com"];
    for id in ids {
        let encoded: String = id.bytes().map(|byte| format!("%{byte:02X}")).collect();
        api.send(&format!("PATCH /admin/users/{encoded}"), r#"{"org":"r&d"}"#).await;
    }
    api.send_as("billing", "PATCH /admin/users/bob", r#"{"plan":"pro"}"#).await;
    assert_eq!(api.column("/admin/users?org=r%26d&limit=1", "id").await, ids);
    assert_eq!(api.column("/admin/orgs", "id").await, ["r&d"]);
    assert_eq!(api.column("/admin/audit?limit=2", "number").await, [5, 4, 3, 2, 1]);

    let entry = &api.send("GET /admin/audit?user=bob", "").await.json[0];
    let change = [&entry["actor"], &entry["details"]["before"]["plan"], &entry["details"]["after"]["plan"]];
    assert_eq!(change, [&json!("stripe"), &Value::Null, &json!("pro")]);
}

#[tokio::test]
async fn grants_overrides_and_seats_show_in_the_allowance_at_once() {
    let api = Api::start().await;
    let grant = async |body| api.send_once("invoice-7", "POST /admin/users/ada/grants", body).await.status;
    let five = r#"{"budget":"monthly","amount":"$5"}"#;
    assert_eq!([grant(five).await, grant(five).await, grant(&five.replace('5', "6")).await], [201, 201, 409]);
    assert_eq!(api.budget("users/ada", "monthly").await["remaining"], 6);
    api.send("PUT /admin/users/ada/limits/monthly", r#"{"from_plan":"pro"}"#).await;
    assert_eq!(api.budget("users/ada", "monthly").await["remaining"], 15);
    let shown = api.send("GET /admin/users/ada", "").await.json;
    assert_eq!((&shown["grants"][0]["amount"], &shown["overrides"][0]["from_plan"]), (&json!(5), &json!("pro")));

    api.send("PATCH /admin/orgs/acme", r#"{"seats":3}"#).await;
    assert_eq!(api.budget("orgs/acme", "pool").await["limit"], 60);
}

#[tokio::test]
async fn an_adjustment_applies_once_however_it_is_repeated() {
    let api = Api::start().await;
    let body = r#"{"budget":"monthly","amount":"$0.25","reason":"used elsewhere"}"#;
    let send = async || api.send_once("ticket-1", "POST /admin/users/ada/adjustments", body).await;
    let (first, second, swept) = tokio::join!(send(), send(), apply_queued_adjustments(&api.state));
    swept.unwrap();
    assert_eq!((first.status, &first.json), (201, &second.json));
    assert_eq!(api.budget("users/ada", "monthly").await["used"], 0.25);
    assert_eq!(api.column("/admin/audit", "action").await, ["adjust"]);

    api.state.meter.flush().await.unwrap();
    let rows = Reader::new(api.state.db.clone(), Query::default()).next_page().await.unwrap();
    assert_eq!(rows.iter().map(|row| json!(row.id)).collect::<Vec<_>>(), [first.json["id"].clone()]);
}

#[tokio::test]
async fn a_queued_adjustment_is_applied_in_its_authors_name_or_refused_if_its_budget_has_gone() {
    let api = Api::start().await;
    let accounts = &api.state.accounts;
    let older = Settings::from_text(CONFIG, &POLICY.replace("abuse", "gone"), api.folder.path()).unwrap().policy;
    let ada = Customer::new(CustomerKind::User, "ada").unwrap();
    let queue = async |budget: &str| {
        let new = NewAdjustment { budget: budget.to_owned(), amount: "1".into(), reason: "why".to_owned() };
        accounts::queue_adjustment(accounts, "cli:grace", &older, &ada, new, None).await.unwrap().ticket
    };
    let (refused, applied) = (queue("gone").await, queue("monthly").await);
    apply_queued_adjustments(&api.state).await.unwrap();

    assert!(accounts::find_adjustment(accounts, &refused).await.unwrap_err().to_string().contains("gone"));
    assert!(accounts::find_adjustment(accounts, &applied).await.unwrap().id.is_some());
    assert!(accounts::waiting_adjustments(accounts).await.unwrap().is_empty());
    assert_eq!(api.column("/admin/audit", "actor").await, ["cli:grace"]);
}
