//! Token buckets of requests, tokens and dollars.

use std::time::Duration;

use crate::rig::*;

fn governor(fields: &str) -> PolicyText {
    plan(&format!("governors: {{ rate: {{ {fields} }} }}"))
}

async fn available(rig: &Rig) -> f64 {
    rig.allowance().await.json()["governors"]["rate"]["available"].as_f64().unwrap()
}

#[tokio::test]
async fn a_burst_passes_and_the_rest_are_told_exactly_when_to_return() {
    let rig = Rig::start(governor("rate: 2 requests/s, burst: 5")).await;
    assert_eq!(rig.chat().await.header("x-ratelimit-remaining-requests"), Some("4"));
    assert_eq!(rig.chat().times(5).await, [200, 200, 200, 200, 429]);
    rig.clock.advance(Duration::from_millis(125));
    let answer = rig.chat().await;
    assert_eq!(answer.fails_with(429, "rate_limited")["limit"], "rate");
    assert_eq!((answer.header("retry-after"), answer.header("retry-after-ms")), (Some("1"), Some("375")));
    assert_ne!(answer.header("x-should-retry"), Some("false"));
    assert_eq!(available(&rig).await, 0.25);
    rig.pass_seconds(1);
    assert_eq!(rig.chat().times(3).await, [200, 200, 429]);
    assert_eq!(rig.chat().user("bob").status().await, 200);
}

#[tokio::test]
async fn a_long_wait_tells_the_sdk_not_to_retry() {
    let rig = Rig::start(governor("rate: 1 requests/hr")).await;
    rig.chat().await;
    let answer = rig.chat().await;
    assert_eq!((answer.header("retry-after"), answer.header("x-should-retry")), (Some("3600"), Some("false")));
}

#[tokio::test]
async fn a_forwarded_call_spends_its_request_whatever_the_answer_and_a_refused_one_does_not() {
    let rig = Rig::start(governor("rate: 2 requests/hr")).await;
    assert_eq!(rig.chat().model("unpriced").times(3).await, [400; 3]);
    rig.provider().script([Reply::error(400, "bad")]);
    assert_eq!(rig.chat().times(3).await, [400, 200, 429]);
}

#[tokio::test]
async fn governors_pass_together_or_none_is_touched() {
    let rig = Rig::start(plan("governors: { rate: { rate: 5 requests/hr }, tight: { rate: 1 requests/hr } }")).await;
    assert_eq!(rig.chat().times(4).await, [200, 429, 429, 429]);
    assert_eq!(available(&rig).await, 4.0);
}

#[tokio::test]
async fn neither_a_reset_nor_a_reload_nor_a_clock_set_back_refills_a_bucket() {
    let fields = |limit| format!("governors: {{ rate: {{ rate: 1 requests/hr }} }}, {}", monthly(limit));
    let rig = Rig::start(plan(&fields("limit: $1"))).await;
    rig.set_time("2027-01-31T23:59:59Z");
    assert_eq!(rig.chat().status().await, 200);
    rig.change_policy(plan(&fields("limit: $2")));
    for time in ["2027-02-01T00:00:00Z", "2027-01-31T20:00:00Z", "2027-01-31T20:00:01Z"] {
        rig.set_time(time);
        assert_eq!(rig.chat().status().await, 429, "{time}");
    }
}

#[tokio::test]
async fn an_empty_bucket_refills_at_its_rate_after_the_clock_is_set_back() {
    let rig = Rig::start(governor("rate: 1 requests/hr")).await;
    rig.set_time("2027-01-31T23:00:00Z");
    assert_eq!(rig.chat().status().await, 200);
    rig.set_time("2027-01-31T20:00:00Z");
    assert_eq!(rig.chat().status().await, 429);
    rig.pass_seconds(3601);
    assert_eq!(rig.chat().times(2).await, [200, 429]);
}

#[tokio::test]
async fn a_dollar_governor_takes_the_cap_and_gives_back_what_was_not_used() {
    let (rig, gate) = (Rig::start(governor("rate: $1/hr")).await, Gate::default());
    rig.provider().always(Reply::tokens(100).behind(&gate));
    let call = rig.chat().uncapped().in_background();
    rig.provider_has(1).await;
    assert_eq!((available(&rig).await, rig.sent_caps()), (0.5904, vec![None]));
    gate.open();
    call.await.unwrap();
    assert_eq!(available(&rig).await, 0.99);
}

#[tokio::test]
async fn a_call_bigger_than_the_burst_passes_unchanged_and_leaves_a_debt() {
    let rig = Rig::start(governor("rate: 100 tokens/min")).await;
    rig.provider().always(Reply::default().input(1, 0));
    assert_eq!(rig.chat().cap(299).await.cost(), usd("0.0299"));
    rig.pass_seconds(120);
    assert_eq!(rig.chat().status().await, 429);
    rig.pass_seconds(60);
    assert_eq!(rig.chat().status().await, 200);
}

#[tokio::test]
async fn an_address_has_one_bucket_that_a_user_key_cannot_swap() {
    let rig = Rig::start(governor("rate: 1 requests/hr, per: ip")).await;
    let from = |address| rig.chat().naming("ip", address);
    assert_eq!(from("192.0.2.1").status().await, 200);
    assert_eq!(from("192.0.2.1").user("bob").await.fails_with(429, "rate_limited")["scope"], "ip");
    assert_eq!(from("192.0.2.2").key(USER_KEY).status().await, 200);
    assert_eq!(from("192.0.2.3").key(USER_KEY).status().await, 429);
    assert_eq!(from("192.0.2.2").status().await, 200);
}
