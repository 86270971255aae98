//! Refusals in the form that each coding agent shows, and the line that says what is left.

use serde_json::json;

use crate::rig::*;

const SPENT: &str = "There is not enough left of your monthly allowance. It resets on 1 February 2027 at 00:00 UTC.";

fn codex(client: &Client) -> Call {
    client.responses().stream().header("originator", "codex_exec")
}

fn claude_code(client: &Client) -> Call {
    client.messages().stream().header("user-agent", "claude-cli/2.1.358 (external, cli)")
}

fn gemini_cli(client: &Client) -> Call {
    client.gemini("gemini:streamGenerateContent?alt=sse").header("user-agent", "GeminiCLI-tui/0.72.0/gemini (linux)")
}

/// A gateway on which Ada has spent her budget, with one call.
async fn spent() -> Rig {
    let rig = Rig::start(budget("limit: $0.01")).await;
    rig.provider().always(Reply::tokens(100));
    assert_eq!(rig.chat().status().await, 200);
    rig
}

fn governed(rate: &str) -> PolicyText {
    plan(&format!("governors: {{ rate: {{ rate: {rate}, burst: 1 }} }}"))
}

#[tokio::test]
async fn codex_gets_the_sentence_as_a_400_and_the_row_keeps_the_402() {
    let rig = spent().await;
    let answer = codex(&rig).await;
    assert_eq!((answer.status, answer.text.as_str()), (400, SPENT));
    assert_eq!(answer.header("content-type"), Some("text/plain; charset=utf-8"));
    assert_eq!(answer.header("x-spendgate-error"), Some("budget_exceeded"));
    let row = rig.rows(2).await.remove(1);
    assert_eq!((row.outcome, row.status), (Outcome::Refused, Some(402)));
    assert_eq!(row.error_code.as_deref(), Some("budget_exceeded"));
}

#[tokio::test]
async fn codex_is_known_by_any_of_its_headers_but_only_on_its_own_route() {
    let rig = spent().await;
    for (name, value) in
        [("originator", "Codex Desktop"), ("user-agent", "codex-tui/0.177.4"), ("x-codex-turn-metadata", "{}")]
    {
        assert_eq!(rig.responses().header(name, value).status().await, 400, "{name}");
        rig.chat().header(name, value).await.fails_with(402, "budget_exceeded");
    }
    rig.responses().header("user-agent", "OpenAI/Python 3.76.1").await.fails_with(402, "budget_exceeded");
}

#[tokio::test]
async fn an_agent_is_left_to_wait_out_a_brief_429_but_not_a_long_one() {
    for (rate, status) in [("6 requests/min", 429), ("1 requests/hr", 400)] {
        let rig = Rig::start(governed(rate)).await;
        assert_eq!(codex(&rig).times(2).await, [200, status], "{rate}");
        let answer = claude_code(&rig).await;
        answer.fails_with(429, "rate_limited");
        assert_eq!(answer.header("x-should-retry"), Some(if status == 429 { "true" } else { "false" }));
    }
}

#[tokio::test]
async fn codex_may_retry_a_providers_failure_but_not_its_lack_of_credit() {
    let rig = Rig::start(roomy()).await;
    rig.provider().always(Reply::garbage());
    codex(&rig).await.fails_with(502, "provider_error");
    rig.provider().always(Reply::error(429, "insufficient_quota"));
    let answer = codex(&rig).await;
    assert_eq!((answer.status, answer.text.as_str()), (400, "The provider refused this service for lack of credit."));
}

#[tokio::test]
async fn claude_code_gets_a_402_where_it_would_try_older_models() {
    let rig = Rig::start(plan("models: [cheap, unpriced]")).await;
    assert_eq!(claude_code(&rig).await.fails_with(402, "forbidden")["type"], "billing_error");
    claude_code(&rig).model("unpriced").await.fails_with(402, "model_not_priced");
    rig.messages().await.fails_with(403, "forbidden");
    // It can mend a body, and fetch another key.
    claude_code(&rig).model("cheap").set("max_tokens", "many").await.fails_with(400, "invalid_request");
    claude_code(&rig).key("sg-unknown").await.fails_with(401, "invalid_api_key");
}

#[tokio::test]
async fn gemini_cli_gets_a_bare_402_for_a_long_wait_and_a_delay_for_a_brief_one() {
    let rig = Rig::with_gemini(governed("1 requests/hr"), json!({})).await;
    assert_eq!(gemini_cli(&rig).status().await, 200);
    let (answer, message) = (gemini_cli(&rig).await, "Calls are coming too fast. Try again in 3600 s.");
    assert_eq!(answer.status, 402);
    assert_eq!(answer.json(), json!({ "error": { "code": 402, "message": message, "status": "RESOURCE_EXHAUSTED" } }));
    assert_eq!(gemini_cli(&rig).without_header("user-agent").status().await, 429);

    rig.pass_seconds(3590);
    let answer = gemini_cli(&rig).await;
    assert_eq!((answer.status, &answer.error()["details"][1]["retryDelay"]), (429, &json!("10.000s")));
}

#[tokio::test]
async fn a_cut_tool_call_ends_with_what_stops_each_agent() {
    let cut = async |agent: fn(&Client) -> Call, tools: serde_json::Value| {
        let rig = Rig::with_gemini(budget("limit: $0.005"), json!({})).await;
        rig.provider().always(Reply::tokens(100));
        let answer = agent(&rig).set("tools", tools).await;
        assert_eq!(rig.row().await.error_code.as_deref(), Some("answer_cut_short"));
        (answer.text.matches("[spendgate] The answer was cut short").count(), answer.events())
    };
    let (notices, events) = cut(codex, json!([{ "type": "function", "name": "look" }])).await;
    assert_eq!((notices, &events[events.len() - 2]["response"]["error"]["code"]), (0, &json!("invalid_prompt")));

    let (notices, events) = cut(gemini_cli, json!([{ "functionDeclarations": [{ "name": "look" }] }])).await;
    assert_eq!((notices, &events[events.len() - 1]["candidates"][0]["finishReason"]), (1, &json!("OTHER")));

    let (notices, events) = cut(claude_code, json!([{ "name": "look", "input_schema": { "type": "object" } }])).await;
    let last_types = [2, 1].map(|back| events[events.len() - back]["type"].as_str().unwrap());
    assert_eq!((notices, last_types), (1, ["content_block_stop", "error"]));
}

#[tokio::test]
async fn the_status_line_has_each_warning_and_then_what_is_left() {
    let budgets = "budgets: {
        monthly: { limit: $0.025, resets: 'monthly:1', warn_at: 60% },
        daily_calls: { limit: 10 requests, resets: daily },
        trial: { limit: $0.001, resets: daily, mode: observe } }";
    let rig = Rig::start(plan(budgets)).await;
    rig.provider().always(Reply::tokens(100));
    rig.chat().await;
    let answer = rig.get("spendgate/allowance?format=text").await;
    assert_eq!(answer.text, "daily calls: 9 of 10 requests left | monthly: $0.01 of $0.025 left\n");
    assert_eq!(answer.header("cache-control"), Some("no-store"));

    rig.chat().await;
    let line = "You have used 80% of your monthly allowance. It resets on 1 February 2027 at 00:00 UTC. \
        | daily calls: 8 of 10 requests left | monthly: $0.005 of $0.025 left";
    assert_eq!(rig.get("spendgate/allowance?format=hook").await.json(), json!({ "systemMessage": line }));
    rig.get("spendgate/allowance?format=xml").await.fails_with(400, "invalid_request");
}

#[tokio::test]
async fn the_status_line_says_so_when_there_is_no_budget() {
    let rig = Rig::start(governed("1 requests/hr")).await;
    assert_eq!(rig.get("spendgate/allowance?format=text").await.text, "No budget applies.\n");
}
