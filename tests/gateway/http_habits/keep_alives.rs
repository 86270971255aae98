//! A stream that is silent, before its provider's headers or after them.

use std::future::pending;
use std::time::Duration;

use serde_json::json;
use spendgate::gateway::{Gateway, Server, Tls, handle};
use tokio_util::task::AbortOnDropHandle;

use crate::rig::*;

const COMMENT: &str = ": keep-alive\n\n";

/// A second listener for the rig's meter. It runs on the test's own runtime, whose clock the test can move.
fn listen(rig: &Rig) -> (Client, AbortOnDropHandle<()>) {
    let gateway = Gateway::new(rig.running.settings.clone(), rig.running.meter.clone(), rig.clock.clone()).unwrap();
    let server = Server::bind("127.0.0.1:0".parse().unwrap(), Tls::default()).unwrap();
    let client = Client::new(server.address, rig.admin_address);
    let serving = server.run(move |request, address: &_| handle(&gateway, request, address), pending());
    (client, AbortOnDropHandle::new(tokio::spawn(serving)))
}

async fn pass(seconds: u64) {
    for _ in 0..seconds {
        tokio::time::pause();
        tokio::time::advance(Duration::from_secs(1)).await;
        tokio::time::resume();
    }
}

/// The answer to a stream whose provider gives this reply after so many seconds.
async fn answered_after(seconds: u64, rig: &Rig, call: Call, reply: Reply) -> Answer {
    let (gate, earlier) = (Gate::default(), rig.provider().call_count());
    rig.provider().script([reply.behind(&gate)]);
    let answer = tokio::spawn(call.try_send());
    rig.provider_has(earlier + 1).await;
    pass(seconds).await;
    gate.open();
    patiently("the answer", answer).await.unwrap().unwrap()
}

#[tokio::test]
async fn each_client_gets_its_own_keep_alive_and_then_its_answer() {
    let rig = Rig::with_anthropic(roomy(), json!({})).await;
    let (client, _server) = listen(&rig);
    let calls = [
        (client.chat(), COMMENT),
        (client.responses(), COMMENT),
        (client.responses().header("originator", "codex_cli_rs"), "event: keepalive\n"),
        (client.messages().model("claude"), "event: ping\n"),
        (client.messages(), "event: ping\n"),
    ];
    let mut ids = Vec::new();
    for (call, keep_alive) in calls {
        let answer = answered_after(50, &rig, call.stream(), Reply::default()).await;
        assert_eq!((answer.status, answer.header("content-type")), (200, Some("text/event-stream")));
        assert!(answer.text.starts_with(keep_alive) && answer.text.contains(" word"), "{}", answer.text);
        assert!(answer.text.matches(keep_alive).count() >= 3, "{}", answer.text);
        ids.push(answer.header("x-spendgate-request-id").unwrap().to_owned());
    }
    for (row, id) in rig.rows(5).await.into_iter().zip(ids) {
        assert_eq!((row.id.to_string(), row.outcome, row.most_usd()), (id, Outcome::Served, usd("0.01")));
    }
}

#[tokio::test]
async fn geminis_callers_get_only_blank_lines() {
    let rig = Rig::with_gemini(roomy(), json!({})).await;
    let (client, _server) = listen(&rig);
    let call = client.gemini("gemini:streamGenerateContent?alt=sse");
    let text = answered_after(15, &rig, call, Reply::default()).await.text;
    assert!(text.starts_with("\n\ndata: ") && text.lines().all(|line| line.is_empty() || line.starts_with("data: ")));
}

#[tokio::test]
async fn a_rejection_keeps_its_status_until_the_head_must_go_and_its_words_after_that() {
    let rig = Rig::start(roomy()).await;
    let (client, _server) = listen(&rig);
    for (seconds, status) in [(10, 400), (15, 200)] {
        let rejection = Reply::error_saying(400, "context_length_exceeded", "Shorten it.");
        let answer = answered_after(seconds, &rig, client.chat().stream(), rejection).await;
        assert_eq!(answer.fails_with(status, "context_length_exceeded")["message"], "Shorten it.");
    }
    let answer = answered_after(15, &rig, client.responses().stream(), Reply::error(400, "invalid_prompt")).await;
    answer.fails_with(200, "invalid_prompt");
    assert_eq!(answer.events()[0]["type"], "response.created");
    assert!(answer.events().iter().enumerate().all(|(number, event)| event["sequence_number"] == number));
    for row in rig.rows(3).await {
        assert_eq!((row.outcome, row.status, row.most_usd()), (Outcome::ProviderError, Some(400), usd("0")));
    }
}

#[tokio::test]
async fn a_lost_answer_and_one_that_is_no_stream_become_error_events() {
    let rig = Rig::start(roomy()).await;
    let (client, _server) = listen(&rig);
    for reply in [Reply::reset(), Reply::verbatim("application/json", super::ANSWER)] {
        answered_after(15, &rig, client.chat().stream(), reply).await.fails_with(200, "provider_error");
    }
    let rows = rig.rows(2).await;
    assert!(rows.iter().all(|row| row.error_code.as_deref() == Some("provider_error")), "{rows:#?}");
    assert_eq!((rows[0].at_risk.provider.usd, rows[1].cost_usd), (usd("0.01"), usd("0.001")));
}

#[tokio::test]
async fn a_queued_stream_is_kept_alive_until_it_is_refused_or_its_caller_leaves() {
    let policy = plan("concurrency: { workers: { limit: 1 } }").and("tasks: { job: { background: true } }");
    let rig = Rig::start(policy).await;
    let (client, _server) = listen(&rig);
    rig.provider().script([Reply::default().behind(&Gate::default())]);
    let _occupant = client.chat().dial().await;
    rig.provider_has(1).await;
    let job = || client.chat().task("job").stream();
    let (mut leaves, stays) = (job().dial().await, tokio::spawn(job().try_send()));
    rig.waiting(2).await;

    pass(15).await;
    leaves.read_until(COMMENT, 1).await;
    leaves.hang_up().await;
    rig.waiting(1).await;
    rig.pass_seconds(31);
    pass(16).await;
    let refusal = patiently("the refusal", stays).await.unwrap().unwrap();
    assert_eq!(refusal.fails_with(200, "rate_limited")["limit"], "workers");
    let outcomes: Vec<_> = rig.rows(2).await.iter().map(|row| row.outcome).collect();
    assert!(outcomes.contains(&Outcome::Cancelled) && outcomes.contains(&Outcome::Refused), "{outcomes:?}");
    assert_eq!(rig.provider().call_count(), 1);
}

#[tokio::test]
async fn a_pause_between_events_is_filled_and_a_plain_call_is_left_alone() {
    let rig = Rig::start(roomy()).await;
    let ((client, _server), gate) = (listen(&rig), Gate::default());
    rig.provider().script([Reply::default().pausing_after(5, &gate), Reply::default().behind(&gate)]);
    let mut line = client.chat().stream().dial().await;
    line.read_until(" word", 5).await;
    let plain = tokio::spawn(client.chat().try_send());
    rig.provider_has(2).await;
    pass(15).await;
    line.read_until(COMMENT, 1).await;
    gate.open();
    line.read_until("[DONE]", 1).await;
    assert_eq!(plain.await.unwrap().unwrap().cost(), usd("0.01"));
}
