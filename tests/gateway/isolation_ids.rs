//! What a provider stores is its owner's alone, and a tenant's key reaches only its own users.

use futures_util::future::join_all;
use serde_json::{Value, json};
use spendgate::db;
use spendgate::gateway::every_route;

use crate::media::form;
use crate::rig::*;

const ACME: &str = "sg-acme-0123456789abcdef";
const ZENITH: &str = "sg-zenith-0123456789abcdef";

fn response(id: &str, output: Value) -> Reply {
    let usage = json!({ "input_tokens": 1, "output_tokens": 1 });
    Reply::json(&json!({ "id": id, "status": "completed", "output": output, "usage": usage }))
}

fn message(id: &str) -> Value {
    json!([{ "type": "message", "id": id, "role": "assistant", "content": [] }])
}

fn naming_file(client: &Client, id: &str) -> Call {
    client.responses().set("input", json!([{ "role": "user", "content": [{ "type": "input_file", "file_id": id }] }]))
}

fn naming_item(client: &Client, id: &str) -> Call {
    client.responses().set("input", json!([{ "type": "item_reference", "id": id }]))
}

fn reached_provider(rig: &Rig, id: &str) -> usize {
    let requests = rig.provider().calls().into_iter().chain(rig.provider().counts());
    requests.filter(|it| it.path.contains(id) || String::from_utf8_lossy(&it.raw).contains(id)).count()
}

/// The ways in which a body can name an id.
fn namings(id: &str) -> Vec<(&'static str, Value)> {
    let turn = |part: Value| json!([{ "role": "user", "content": [part] }]);
    vec![
        ("previous_response_id", json!(id)),
        ("conversation", json!({ "id": id })),
        ("thread", json!({ "type": "continue", "previous_message_id": id })),
        ("container", json!(id)),
        ("cached_content", json!(id)),
        ("extra_body", json!({ "google": { "cached_content": id } })),
        ("voice", json!({ "id": id })),
        ("images", json!([{ "file_id": id }])),
        ("tools", json!([{ "type": "file_search", "vector_store_ids": [id] }])),
        ("input", json!([{ "type": "item_reference", "id": id }])),
        ("input", turn(json!({ "type": "input_image", "file_id": id }))),
        ("messages", turn(json!({ "type": "file", "file": { "file_id": id } }))),
        ("messages", turn(json!({ "type": "document", "source": { "type": "file", "file_id": id } }))),
        ("messages", json!([{ "role": "assistant", "audio": { "id": id } }])),
        ("messages", json!([{ "role": "user", "content": "Hi.", "attachments": [{ "file_id": id }] }])),
        ("a_newer_field", json!({ "file_ids": [id] })),
    ]
}

/// A route's pattern, with a model and a query if it is one of Gemini's methods.
fn path_of(pattern: &str) -> String {
    pattern
        .strip_prefix("models/{model}:")
        .map_or(pattern.to_owned(), |method| format!("models/gemini:{method}?alt=sse"))
}

/// Every request on one route that could carry the id.
fn requests_naming(rig: &Rig, (method, path): (&str, &str), id: &str) -> Vec<Call> {
    let model = match path {
        "embeddings" | "rerank" => "embedder",
        "moderations" => "omni-moderation-latest",
        "audio/speech" => "tts-1",
        _ if path.starts_with("audio/") => "whisper-1",
        _ if path.starts_with("images/") => "gpt-image-2",
        _ if path.starts_with("messages") => "claude",
        _ => "standard",
    };
    let body = match path.rsplit_once(':') {
        Some((_, "embedContent")) => json!({ "content": {} }),
        Some((_, "batchEmbedContents")) => json!({ "requests": [] }),
        Some(_) => json!({ "contents": [] }),
        None if path == "rerank" => json!({ "model": model, "query": "Hello.", "documents": [] }),
        None => json!({ "model": model, "input": "Hello.", "max_tokens": 100 }),
    };
    let path = path_of(path).replace("{id}", id).replace("{model}", id).replace("{credit}", id);
    let call = rig.post(&path, body).method(method);
    let forms = ["file_id", "file_ids[]", "mask[file_id]"]
        .map(|field| form(rig, &path, &[("model", model), ("file", "x"), (field, id)]).method(method));
    namings(id).into_iter().map(|(field, value)| call.clone().set(field, value)).chain(forms).collect()
}

#[tokio::test]
async fn no_route_passes_on_a_stored_id_without_asking_who_owns_it() {
    let rig = Rig::with_vendors(&[Site::add_anthropic, Site::add_gemini], plan(""), json!({})).await;
    rig.provider().count_input_as(10);
    rig.provider().always(response("resp_of_ada", json!([])));
    rig.responses().await;
    // Every route can read this reply, so no breaker opens.
    rig.provider().always(Reply::json(
        &json!({ "usage": { "input_tokens": 1, "output_tokens": 1 }, "usageMetadata": { "promptTokenCount": 1 } }),
    ));
    for route in every_route() {
        let before = reached_provider(&rig, "resp_of_ada");
        join_all(requests_naming(&rig, route, "resp_of_ada").into_iter().map(|call| call.user("bob").status())).await;
        assert_eq!(reached_provider(&rig, "resp_of_ada"), before, "{route:?} passed on another user's id");

        // The same requests do get through for the owner, unless the gateway answers the route itself.
        join_all(requests_naming(&rig, route, "resp_of_ada").into_iter().map(Call::status)).await;
        let is_local = route.0 == "GET" && route.1.starts_with("models")
            || ["spendgate/", "files", "batches", "messages/batches"].iter().any(|start| route.1.starts_with(start));
        assert_eq!(reached_provider(&rig, "resp_of_ada") == before, is_local, "{route:?}");
    }
}

#[tokio::test]
async fn an_id_from_elsewhere_belongs_to_the_first_user_to_name_it_on_any_replica() {
    let rig = Rig::start(plan("")).await;
    let peer = rig.peer().await;
    let racers =
        (0..20).map(|user| naming_file(if user % 2 == 0 { &rig } else { &peer }, "file-1").user(&format!("u{user}")));
    let statuses = join_all(racers.map(Call::status)).await;
    let winners: Vec<_> = (0..20).filter(|&user| statuses[user] != 404).collect();
    assert_eq!((winners.len(), reached_provider(&rig, "file-1")), (1, 1));

    let rig = rig.restart().await;
    let refusal = naming_file(&rig, "file-1").await.fails_with(404, "not_found");
    assert!(refusal["message"].as_str().unwrap().contains("shared_ids"));
    assert_eq!(naming_file(&rig, "file-1").user(&format!("u{}", winners[0])).status().await, 200);
}

#[tokio::test]
async fn shared_ids_open_what_was_made_elsewhere_and_never_what_a_user_made() {
    let mut rig = Rig::start(plan("")).await;
    assert_eq!(naming_file(&rig, "file-handbook").status().await, 200);
    rig.site.change_config(json!({ "shared_ids": ["*"] }));
    let rig = rig.restart().await;
    rig.provider().always(response("resp_1", message("msg_1")));
    for (id, user) in [("file-handbook", "ada"), ("file-handbook", "bob"), ("file-new", "bob"), ("file-new", "eve")] {
        assert_eq!(naming_file(&rig, id).user(user).status().await, 200);
    }
    for call in [naming_item(&rig, "msg_1"), rig.get("responses/resp_1"), rig.get("responses/resp_unknown")] {
        call.user("bob").await.fails_with(404, "not_found");
    }
}

#[tokio::test]
async fn a_response_is_its_owners_at_once_on_another_replica() {
    let rig = Rig::start(plan("")).await;
    let peer = rig.peer().await;
    for call in [rig.responses(), rig.responses().stream()] {
        let answer = call.await;
        let id = format!("resp_{}", between(&answer.text, "\"resp_", "\""));
        let item = format!("msg_{}", between(&answer.text, "\"msg_", "\""));
        let next = peer.responses().set("previous_response_id", id);
        assert_eq!(naming_item(&peer, &item).user("bob").status().await, 404);
        assert_eq!([next.clone().user("bob").status().await, next.status().await], [404, 200]);
    }
}

#[tokio::test]
async fn owners_survive_a_kill() {
    let mut site = Site::new(plan(""), json!({})).await;
    site.provider.always(response("resp_1", message("msg_1")));
    let mut server = site.serve().await;
    server.responses().await;
    server.process.stop_with("KILL").await;
    let server = site.serve().await;
    for call in [naming_item(&server, "msg_1"), server.get("responses/resp_1")] {
        assert_eq!([call.clone().user("bob").status().await, call.status().await], [404, 200]);
    }
}

#[tokio::test]
async fn a_response_that_was_never_made_or_not_stored_cannot_be_continued() {
    let rig = Rig::start(plan("")).await;
    let unstored = rig.responses().set("store", false).await.json()["id"].take();
    assert_eq!(naming_item(&rig, "resp_claimed").await.status, 200);
    for id in [unstored, json!("resp_unknown"), json!("resp_claimed")] {
        rig.responses().set("previous_response_id", id).await.fails_with(404, "not_found");
    }
}

#[tokio::test]
async fn a_container_and_the_items_of_an_unfinished_stream_have_their_owner() {
    let rig =
        Rig::configured(plan(""), json!({ "providers": { "openai": { "holds": { "server_tools": "$1" } } } })).await;
    let item = json!({ "type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1" });
    let events = [
        json!({ "type": "response.created", "response": { "id": "resp_1", "status": "in_progress" } }),
        json!({ "type": "response.output_item.added", "item": item }),
    ];
    rig.provider().script([Reply::verbatim("text/event-stream", &events.map(|it| format!("data: {it}\n\n")).concat())]);
    let using = |container: Value| {
        rig.responses().set("tools", json!([{ "type": "code_interpreter", "container": container }]))
    };
    using(json!({ "type": "auto" })).stream().await;
    for call in [using(json!("cntr_1")), naming_item(&rig, "ci_1")] {
        assert_eq!([call.clone().user("bob").status().await, call.status().await], [404, 200]);
    }
}

#[tokio::test]
async fn the_id_on_a_whole_item_is_refused_only_if_it_is_anothers_alone() {
    let rig = Rig::start(plan("")).await;
    let sending_back = |id| rig.responses().set("store", false).set("input", message(id));
    naming_item(&rig, "mine").user("eve").await;
    assert_eq!([sending_back("mine").status().await, sending_back("mine").user("bob").status().await], [200; 2]);

    rig.provider().always(response("resp_1", message("msg_1")));
    rig.responses().await;
    assert_eq!(sending_back("msg_1").user("bob").status().await, 404);
    // The server gives bob the same id, which then says nothing of whose an item is.
    rig.responses().user("bob").await;
    let rig = rig.restart().await;
    assert_eq!(rig.responses().set("input", message("msg_1")).user("bob").status().await, 200);
    assert_eq!(naming_item(&rig, "msg_1").user("bob").status().await, 404);
}

#[tokio::test]
async fn a_claim_on_an_id_that_is_yet_to_be_made_is_void() {
    let rig = Rig::start(plan("")).await;
    naming_item(&rig, "msg_next").user("bob").await;
    rig.provider().always(response("resp_1", message("msg_next")));
    rig.responses().await;
    let rig = rig.restart().await;
    let call = naming_item(&rig, "msg_next");
    assert_eq!([call.clone().user("bob").status().await, call.status().await], [404, 200]);
}

#[tokio::test]
async fn responses_are_forgotten_after_a_month_and_conversations_are_not() {
    let rig = Rig::start(plan("")).await;
    rig.provider().script([1, 2, 3].map(|turn| response(&format!("resp_{turn}"), message(&format!("msg_{turn}")))));
    rig.responses().await;
    rig.responses().set("conversation", "conv_1").await;
    rig.rows(2).await;
    rig.pass_seconds(32 * 86_400);
    rig.responses().await;
    let owned = async || {
        let query = db::query_scalar::<String>(
            "SELECT id FROM stored_responses WHERE id IN ('resp_1', 'resp_2', 'msg_1', 'msg_2', 'conv_1') ORDER BY id",
        );
        query.fetch_all(rig.running.db.pool()).await.unwrap()
    };
    eventually("old ids to go", async || owned().await == ["conv_1", "msg_2"]).await;
}

#[tokio::test]
async fn claims_and_lookups_have_a_rate_for_each_user() {
    let rig = Rig::configured(plan(""), json!({ "claim_rate": "2/min", "lookup_rate": "1/min" })).await;
    let mut statuses = Vec::new();
    for (id, user) in [("a", "ada"), ("b", "ada"), ("c", "ada"), ("a", "ada"), ("c", "bob")] {
        statuses.push(naming_file(&rig, id).user(user).status().await);
    }
    assert_eq!(statuses, [200, 200, 429, 200, 200]);
    assert_eq!(rig.get("responses/resp_unknown").times(2).await, [404, 429]);
}

#[tokio::test]
async fn a_thread_can_be_continued_only_by_the_user_who_wrote_its_last_message() {
    let rig = Rig::with_anthropic(plan(""), json!({})).await;
    let on_thread = |thread: Value| rig.messages().model("claude").set("thread", thread);
    let message = |id| json!({ "id": id, "content": [], "usage": { "input_tokens": 1, "output_tokens": 1 } });
    let opening = json!({ "type": "message_start", "message": message("msg_2") });
    rig.provider().always(Reply::json(&message("msg_1")));
    rig.provider().script([Reply::verbatim("text/event-stream", &format!("data: {opening}\n\n"))]);
    for (id, stream) in [("msg_2", true), ("msg_1", false)] {
        on_thread(json!({ "type": "create" })).set("stream", stream).await;
        let next = on_thread(json!({ "type": "continue", "previous_message_id": id }));
        assert_eq!([next.clone().user("bob").status().await, next.status().await], [404, 200]);
    }
}

#[tokio::test]
async fn the_items_that_a_stored_response_shows_are_its_owners() {
    let rig = Rig::start(plan("")).await;
    let listing = Reply::json(&json!({ "object": "list", "data": message("msg_in") }));
    rig.provider().script([response("resp_1", json!([])), response("resp_1", message("msg_out")), listing]);
    rig.responses().await;
    rig.get("responses/resp_1").await;
    rig.get("responses/resp_1/input_items").await;
    for call in [naming_item(&rig, "msg_in"), naming_item(&rig, "msg_out")] {
        assert_eq!([call.clone().user("bob").status().await, call.status().await], [404, 200]);
    }
}

#[tokio::test]
async fn a_refused_call_claims_nothing() {
    let rig = Rig::start(plan("").and_plan("spent", &monthly("limit: $0"))).await;
    assert_eq!(naming_file(&rig, "file-1").user("eve").naming("plan", "spent").status().await, 402);
    let too_many = Vec::from_iter((0..1201).map(|number| format!("file-{number}")));
    rig.responses().set("file_ids", too_many).user("eve").await.fails_with(429, "rate_limited");
    assert_eq!((naming_file(&rig, "file-1").status().await, rig.provider().call_count()), (200, 1));
}

async fn with_tenants() -> Rig {
    let tenant = |name, secret| json!({ "name": name, "secret": secret, "org": name });
    let keys = json!([{ "name": "web", "secret": APP_KEY }, tenant("acme", ACME), tenant("zenith", ZENITH)]);
    Rig::configured(roomy().and("credits: { pages: {} }"), json!({ "keys": keys })).await
}

#[tokio::test]
async fn a_tenants_key_cannot_name_another_orgs_user_on_any_route() {
    let rig = with_tenants().await;
    rig.administer("PATCH /admin/users/zoe", json!({ "org": "zenith" })).await;
    // Nothing is stored about this one, who is zenith's by having been named with its key.
    assert_eq!(rig.chat().key(ZENITH).user("zack").status().await, 200);
    for user in ["zoe", "zack", "key:web"] {
        for (method, path) in every_route() {
            let call = rig.post(&path_of(path), json!({ "model": "standard", "amount": 1 })).method(method);
            let answer = call.key(ACME).user(user).await;
            assert!(answer.status == 403 && answer.text.contains(r#""forbidden""#), "{path}: {answer:?}");
        }
        rig.chat().key(ACME).anonymous().set("user", user).await.fails_with(403, "forbidden");
    }
    let rows = rig.ledger().await;
    assert!(rows.iter().all(|row| row.key.as_deref() != Some("acme") || row.user.as_deref() == Some("key:acme")));

    rig.administer("PATCH /admin/users/zack", json!({ "org": "acme" })).await;
    let calls = [(ACME, "zack"), (ZENITH, "zack"), (ZENITH, "zoe"), (APP_KEY, "zoe")];
    assert_eq!(join_all(calls.map(|(key, user)| rig.chat().key(key).user(user).status())).await, [200, 403, 200, 200]);
    assert_eq!(rig.chat().key(ACME).anonymous().status().await, 200);
}

#[tokio::test]
async fn a_tenants_key_takes_no_user_by_asking_and_none_who_has_called_under_another_org() {
    let rig = with_tenants().await;
    rig.allowance().key(ACME).user("zoe").await;
    rig.chat().key(ACME).user("zoe").model("unknown").await;
    assert_eq!(rig.chat().key(ZENITH).user("zoe").status().await, 200);

    for (user, org) in [("of-zenith", "zenith"), ("of-acme", "acme"), ("of-nobody", "")] {
        rig.chat().user(user).naming("org", org).await;
    }
    assert_eq!(rig.chat().key(ACME).user("of-zenith").status().await, 403);
    rig.rows(6).await;
    rig.pass_seconds(200 * 86_400);
    let calls = ["of-zenith", "of-acme", "of-nobody"].map(|user| rig.chat().key(ACME).user(user).status());
    assert_eq!(join_all(calls).await, [403, 200, 403]);
}

#[tokio::test]
async fn a_tenants_key_reads_nothing_that_its_user_made_outside_its_org() {
    let rig = with_tenants().await;
    rig.chat().key(ACME).await;
    rig.provider().always(response("resp_1", json!([])));
    rig.responses().naming("org", "zenith").await;
    rig.get("responses/resp_1").key(ACME).await.fails_with(404, "not_found");
    assert_eq!(rig.get("responses/resp_1").status().await, 200);
}
