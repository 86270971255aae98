//! One caller gets only a share of memory and of the providers' count routes.

use serde_json::json;

use crate::rig::*;

const MAX_BODY: usize = 32_000_000;

/// Gives the line once the gateway has either asked for the body or refused it.
async fn upload(call: Call, bytes: usize) -> (u16, Line) {
    let mut line = call.header("expect", "100-continue").begin_upload(bytes).await;
    (line.status().await, line)
}

fn with_file(rig: &Rig) -> Call {
    let file = json!([{ "role": "user", "content": [{ "type": "input_file", "file_id": "file_1" }] }]);
    rig.responses().model("reader").set("input", file)
}

#[tokio::test]
async fn unfinished_uploads_fill_only_their_own_users_share() {
    let (rig, mut uploads) = (Rig::start(roomy()).await, Vec::new());
    for _ in 0..9 {
        uploads.push(upload(rig.chat(), MAX_BODY).await);
    }
    assert_eq!(
        Vec::from_iter(uploads.iter().map(|(status, _)| *status)),
        [100, 100, 100, 100, 100, 100, 100, 100, 429]
    );
    assert_eq!(upload(rig.chat().user("bob"), MAX_BODY).await.0, 100);
    assert_eq!(rig.chat().status().await, 200);
    drop(uploads);
    eventually("the share to come back", async || upload(rig.chat(), MAX_BODY).await.0 == 100).await;
}

#[tokio::test]
async fn a_blocked_or_throttled_caller_is_refused_before_the_body() {
    let rig =
        Rig::configured(plan("governors: { rate: { rate: 1 requests/min } }"), json!({ "count_rate": "1/min" })).await;
    let count = rig.post("messages/count_tokens", json!({ "model": "standard", "messages": [] }));
    rig.administer("PATCH /admin/users/eve", json!({ "blocked": true })).await;
    assert_eq!([rig.chat().status().await, count.clone().status().await], [200; 2]);
    for (call, status) in [
        (rig.chat(), 429),
        (rig.chat().anonymous().key(USER_KEY), 429),
        (count.clone(), 429),
        (rig.chat().user("eve"), 403),
        (count.user("eve"), 403),
    ] {
        assert_eq!(upload(call.clone(), 100).await.0, status);
        for bytes in [100, MAX_BODY] {
            assert_eq!(call.clone().begin_upload(bytes).await.status().await, status);
        }
    }
    let throttled = rig.ledger().await.into_iter().filter(|row| row.limit.as_deref() == Some("rate"));
    assert_eq!(throttled.map(|row| row.count).sum::<u64>(), 6);
}

#[tokio::test]
async fn a_limit_on_one_model_or_for_background_work_refuses_nothing_unread() {
    let governors = "governors: { dear: { rate: 1 requests/min, models: [standard] }, jobs: { rate: 1 requests/min, tasks: [job] } }";
    let rig = Rig::start(plan(governors).and("tasks: { job: { background: true } }")).await;
    assert_eq!(rig.chat().task("job").status().await, 200);
    for call in [rig.chat(), rig.chat().task("job")] {
        assert_eq!(upload(call, MAX_BODY).await.0, 100);
    }
}

#[tokio::test]
async fn a_stream_gives_its_prompts_share_back_when_it_begins() {
    let (rig, gate) = (Rig::start(plan("")).await, Gate::default());
    let mut uploads = Vec::new();
    for _ in 0..8 {
        uploads.push(upload(rig.chat(), MAX_BODY).await);
    }
    // That leaves the user room for two such bodies.
    rig.provider().always(Reply::tokens(5).pausing_after(1, &gate));
    let call = rig.chat().model("free").stream().set("padding", " ".repeat(5_000_000));
    let mut streams = Vec::new();
    for _ in 0..5 {
        let mut stream = call.clone().dial().await;
        assert_eq!(stream.status().await, 200);
        streams.push(stream);
    }
}

#[tokio::test]
async fn a_prompt_too_large_to_keep_is_counted_unless_its_model_has_been_reporting_usage() {
    let rig = Rig::configured(plan(""), json!({ "models": { "reader": { "max_input_tokens": 100_000_000 } } })).await;
    rig.provider().always(Reply::tokens(5).without_usage());
    // White space between fields counts toward a body's bytes, and is no text.
    let body = json!({ "model": "reader", "stream": true, "max_tokens": 10, "messages": [{ "role": "user", "content": "Hi." }] });
    let call = rig.chat().raw(&format!("{body}{}", " ".repeat(17 << 20)));
    rig.provider().script([Reply::tokens(5).without_usage(), Reply::tokens(5).input(7, 0)]);
    assert_eq!(call.times(4).await, [200; 4]);
    let rows = rig.rows(4).await;
    let at_risk = Vec::from_iter(rows.iter().map(|row| !row.at_risk.is_none()));
    assert_eq!(at_risk, [false, false, true, false]);
    assert!(rows[2].most_usd() == rows[2].hold_usd && rows[0].input_tokens < 100 && rows[3].input_tokens < 100);
}

#[tokio::test]
async fn counting_has_a_rate_for_each_user() {
    let rig = Rig::start(plan("")).await;
    rig.provider().count_input_as(5);
    let count = rig.post("responses/input_tokens", json!({ "model": "standard" }));
    assert_eq!(count.clone().times(60).await, [200; 60]);
    let refused = count.clone().anonymous().set("user", "ada").await;
    assert_eq!((refused.status, refused.header("retry-after")), (429, Some("1")));
    assert_eq!([count.clone().user("bob").status().await, rig.chat().status().await], [200; 2]);
    rig.pass_seconds(1);
    assert_eq!(count.times(2).await, [200, 429]);
}

#[tokio::test]
async fn nothing_is_counted_for_a_call_that_a_throttle_refuses_even_in_a_burst() {
    let rig = Rig::start(plan("governors: { rate: { rate: 3 requests/min } }")).await;
    rig.provider().count_input_as(10);
    let served = statuses(&with_file(&rig).at_once(20).await).into_iter().filter(|&status| status == 200).count();
    assert_eq!((served, rig.provider().counts().len()), (3, 3));

    for (limits, task) in [
        ("150 tokens/min", ""),
        ("$0.004/min", "max_input_tokens: 1000"),
        ("1 requests/min", "max_input_tokens: 1000, background: true, max_wait: 1ms"),
    ] {
        let governor = format!("governors: {{ rate: {{ rate: {limits} }} }}");
        let rig = Rig::start(plan(&governor).and(&format!("tasks: {{ default: {{ {task} }} }}"))).await;
        rig.provider().count_input_as(10);
        rig.provider().always(Reply::tokens(100).input(10, 0));
        assert_eq!(with_file(&rig).status().await, 200);
        let counts = rig.provider().counts().len();
        assert_eq!((with_file(&rig).status().await, rig.provider().counts().len()), (429, counts), "{limits}");
    }
}

#[tokio::test]
async fn calls_that_a_budget_refuses_are_counted_no_faster_than_the_count_rate() {
    let rig = Rig::configured(budget("limit: $0.01"), json!({ "count_rate": "5/min" })).await;
    rig.provider().count_input_as(90_000);
    assert_eq!(with_file(&rig).times(20).await, [402; 20]);
    assert_eq!(rig.provider().counts().len(), 5);
}
